import json

import numpy as np
import pytest

import conjugo as cj
from conjugo.cli import main

GROUPS, EACH = 8, 6
MIXED = "y ~ 1 + (1 | g)"


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    g, x = np.repeat(np.arange(GROUPS), EACH), random.normal(size=GROUPS * EACH)
    y = random.normal(3 + random.normal(0, 2, GROUPS)[g])
    table = np.column_stack([y, x, g, x > 0])
    np.savetxt("d.csv", table, delimiter=",", header="y,x,g,split", comments="")
    return y, x


@pytest.fixture
def run(capsys, rows):
    def invoke(formula, *arguments, status=0):
        with pytest.raises(SystemExit) as ended:
            main(["fit", "d.csv", formula, *arguments])
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return json.loads(printed.out) if "--json" in arguments else printed.out + printed.err

    return invoke


def mean_squares(y):
    table = y.reshape(GROUPS, EACH)
    return EACH * table.mean(1).var(ddof=1), table.var(1, ddof=1).mean()


@pytest.mark.parametrize("method", ["mle", "em"])
def test_maximum_likelihood_is_least_squares(run, rows, method):
    answer = run("y ~ x", "--method", method, "--json")
    assert answer["method"] == method
    assert answer["parameters"]["x"]["estimate"] == pytest.approx(np.polyfit(rows[1], rows[0], 1)[0])
    assert answer["parameters"]["x"]["mean"] == answer["parameters"]["x"]["estimate"]


def test_a_mode_with_a_held_scale(run, rows):
    answer = run(
        "y ~ 1", "--method", "map", "--prior", "Intercept=Normal(0, 1)", "--fixed", "sigma=1", "--json"
    )
    assert answer["parameters"]["Intercept"]["estimate"] == pytest.approx(rows[0].sum() / (len(rows[0]) + 1))
    assert answer["fixed"] == ["sigma"]


def test_ml_and_reml_of_a_balanced_design(run, rows):
    between, within = mean_squares(rows[0])
    scales = ["--hyper", "sigma", "--hyper", "sd(Intercept|g)", "--prior", "Intercept=Flat()"]
    for options, share in (([], 1 - 1 / GROUPS), (scales, 1)):
        found = run(MIXED, "--method", "empirical-bayes", *options, "--json")["parameters"]
        assert found["sd(Intercept|g)"]["estimate"] ** 2 == pytest.approx((share * between - within) / EACH)


def test_the_files_of_an_estimate_say_what_they_rest_on(run, tmp_path):
    assert "MAP-II" in run(MIXED, "--method", "map2", "--out", "e.nc", "--report", "e.html")
    loaded = cj.load("e.nc")
    assert "rests on a point estimate" in repr(loaded)
    loaded.report("again.html")
    for name in ("e.html", "again.html"):
        page = (tmp_path / name).read_text(encoding="utf-8")
        assert "rests on a point estimate" in page and "The posterior is exact" not in page


def test_separation_has_status_three(run):
    answer = run("split ~ x", "--family", "bernoulli", "--method", "mle", "--json", status=3)
    assert "x" in answer["boundary"] and answer["parameters"]["x"]["estimate"] is None


def test_an_unbounded_mode_writes_no_file(run, tmp_path):
    printed = run(MIXED, "--method", "map", "--out", "e.nc", status=3)
    assert "unbounded" in printed and "no file was written" in printed and not (tmp_path / "e.nc").exists()


def test_the_ladder(run, rows):
    answer = run(MIXED, "--method", "ladder", "--seed", "1", "--json")
    assert list(answer["levels"]) == ["mle", "map", "empirical-bayes", "map2", "full"]
    sigma = answer["levels"]["empirical-bayes"]["parameters"]["sigma"]["estimate"]
    assert sigma**2 == pytest.approx(mean_squares(rows[0])[1])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--method", "mlle"], "Did you mean 'mle'"),
        (["--method", "mle", "--hyper", "sigma"], "--hyper does not go with --method mle"),
        (["--method", "map", "--sampler", "nuts"], "only with full"),
        (["--fixed", "sigma=1"], "--fixed does not go with --method full"),
        (["--method", "map", "--fixed", "sigma"], "a name and a number"),
    ],
)
def test_refusals(run, options, words):
    assert words in run("y ~ x", *options, status=2)
