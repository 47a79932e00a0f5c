"""Tables, pictures and shell commands."""

import csv
import json

import numpy as np
import pytest

import conjugo as cj
from conjugo.cli import main


def test_an_answer_says_what_it_is_and_keeps_labels_as_text(table):
    rows = table.assign(arm=table.arm.replace("b", "<b>"))
    effect = cj.regress("y ~ arm", rows).fit(seed=1).effect("arm")
    heading, _, header, first, _ = repr(effect).split("\n")
    assert (
        heading == "Difference in the mean of y at each arm against <b>, averaged over the 120 fitted rows."
    )
    assert header.split()[:2] == ["arm", "mean"]
    assert float(first.split()[6]) == pytest.approx((effect["a"] > 0).mean(), abs=5e-4)
    assert "<b>" not in effect._repr_html_() and "&lt;b&gt;" in effect._repr_html_()


def test_pictures_draw_the_answer(logistic):
    means, curve = logistic.means("arm"), logistic.effect("smokes", at={"x": [3, 1, 2]})
    points, line, density = logistic.plot(means, curve, means["a"] - means["b"]).axes
    np.testing.assert_allclose(points.lines[-1].get_xdata(), means.median())
    np.testing.assert_allclose(
        line.lines[0].get_xydata(), np.column_stack([[1, 2, 3], curve.median()[[1, 2, 0]]])
    )
    assert density.get_title("left") == "mean(ill)[a] - mean(ill)[b]"


def test_survival_curves_are_adjusted_means(fitted, table):
    fit = fitted("t | event(seen) ~ x + smokes", "weibull")
    no, _, steps, _ = fit.plot("survival", "smokes").axes[0].lines
    np.testing.assert_allclose(no.get_ydata(), fit.means("smokes", time=no.get_xdata())["no"].median())
    np.testing.assert_allclose(steps.get_xdata()[1:], np.sort(table.t[table.smokes == "no"]))
    assert len(fit.plot("survival", "x").axes[0].lines) == 3
    assert len(fit.plot(fit.predict(table[:2]).survival("t", [1, 2, 3])).axes[0].lines) == 2


def test_the_data_lie_under_an_effect(fitted, logistic, table):
    dots = fitted("y ~ ns(x, 3)").plot("effect", "x").axes[0].lines[0]
    np.testing.assert_allclose(np.sort(dots.get_xdata()), np.sort(table.x))
    shares = logistic.plot("effect", "arm").axes[0].lines[0]
    totals = table.assign(ill=table.ill * table.w).groupby("arm")[["ill", "w"]].sum()
    np.testing.assert_allclose(shares.get_ydata(), totals.ill / totals.w)


@pytest.fixture
def shell(capsys, tmp_path, monkeypatch, table):
    monkeypatch.chdir(tmp_path)
    cj.regress("t ~ x + arm + (1 | clinic)", table, "lognormal").fit(seed=1).save("fit.nc")
    table[["x", "arm", "n"]][:6].to_csv("new.csv", index=False)

    def run(command, status=0):
        with pytest.raises(SystemExit) as ended:
            main(command.split())
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed.err if status else printed.out

    return run


def test_the_shell_gives_the_same_answers(shell, table, tmp_path):
    fit, new = cj.load("fit.nc"), table[:6]
    assert shell("effect fit.nc arm --at x=1,2 --scale ratio").strip() == repr(
        fit.effect("arm", at={"x": [1, 2]}, scale="ratio")
    )
    found = json.loads(shell("effect fit.nc x --by arm --time 2 --json"))["parameters"]["effect(x)[b]"]
    assert found["mean"] == pytest.approx(fit.effect("x", by="arm", time=2)["b"].mean())
    shell(
        "means fit.nc --by arm --over new.csv --weights n --groups average --pairs --out m.csv --plot m.png"
    )
    expected = fit.means("arm", new, "n", groups="average").pairs()
    rows = list(csv.DictReader((tmp_path / "m.csv").read_text().splitlines()))
    assert [row["arm"] for row in rows] == list(expected.labels[0])
    np.testing.assert_allclose([float(row["mean"]) for row in rows], expected.mean())
    assert (tmp_path / "m.png").read_bytes().startswith(b"\x89PNG")
    found = json.loads(shell("predict fit.nc new.csv --groups typical --time 2 --json"))["parameters"]["t[1]"]
    assert found["P(>2)"] == pytest.approx(fit.predict(new, groups="typical").survival("t", 2).mean()[1])
    table.to_csv("rows.csv", index=False)
    found = json.loads(shell("fit rows.csv y~x+arm --effect x --means arm --json"))
    assert list(found["answers"][1]["parameters"]) == ["mean(y)[a]", "mean(y)[b]", "mean(y)[c]"]
    assert found["answers"][0]["parameters"]["effect(x)"]["mean"] == pytest.approx(
        found["parameters"]["x"]["mean"]
    )
    assert "no predictor" in shell("fit rows.csv y~x --effect arm", 2)
    assert "--at x=1,2" in shell("means fit.nc --by x", 2)
    assert "NAME=VALUE" in shell("effect fit.nc x --at x", 2)
    assert "needs numbers" in shell("effect fit.nc x --at x=low", 2)
    assert "new.csv" in shell("means fit.nc --over new.csv --out new.csv", 2)
