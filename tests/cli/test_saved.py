import csv
import json
from pathlib import Path

import numpy as np
import pytest

import conjugo as cj

LABELS = ["=1+1", "+a", "-b", "@c", "007"]
FORMULA = "y ~ x + (1 | g)"


@pytest.fixture
def run(invoke, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    x = random.normal(size=60).round(3)
    y = (2 * x + np.arange(60) % 5 + random.normal(size=60)).round(3)
    Path("d.csv").write_text("\n".join(["y,x,g", *(f"{y[at]},{x[at]},{LABELS[at % 5]}" for at in range(60))]))
    Path("new.csv").write_text("\n".join(["x,g,mean", *(f"-0.5,{label},1" for label in [*LABELS, "=new"])]))
    return invoke


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_show_prints_what_fit_did(run, form):
    fitted = run("fit", "d.csv", FORMULA, "--seed", "1", "--out", "fit.nc", *form)
    assert run("show", "fit.nc", *form).out == fitted.out


def test_failed_diagnostics_follow_the_fit(run):
    run("fit", "d.csv", FORMULA, "--draws", "20", "--sampler", "metropolis", "--out", "fit.nc", status=3)
    run("show", "fit.nc", status=3)
    assert "y[0]" in run("predict", "fit.nc", "new.csv", status=3).out


def test_predictions_match_the_library_and_labels_stay_text(run):
    run("fit", "d.csv", FORMULA, "--seed", "1", "--out", "fit.nc")
    printed = run("predict", "fit.nc", "new.csv", "--json", "--out", "p.csv")
    answer, wanted = json.loads(printed.out), cj.load("fit.nc").predict("new.csv", seed=1)
    assert [row["mean"] for row in answer["parameters"].values()] == wanted["y"].mean().tolist()
    assert answer["unseen"] == {"g": ["=new"]}
    assert "=new" in printed.err
    rows = list(csv.DictReader(Path("p.csv").read_text().splitlines()))
    assert [row["g"] for row in rows] == ["'=1+1", "'+a", "'-b", "'@c", "007", "'=new"]
    assert {(row["x"], row["mean (data)"]) for row in rows} == {("-0.5", "1")}
    assert [float(row["sd"]) for row in rows] == wanted["y"].sd().tolist()
    means = json.loads(run("predict", "fit.nc", "new.csv", "--json", "--expected").out)["parameters"]
    assert [row["sd"] for row in means.values()] == wanted.expected("y").sd().tolist()
    assert len(run("predict", "fit.nc", "d.csv").out.splitlines()) == 61


def test_compare_matches_the_library(run):
    run("fit", "d.csv", "y ~ x", "--seed", "1", "--out", "a.nc")
    run("fit", "d.csv", FORMULA, "--seed", "1", "--out", "b.nc")
    fits = {
        "a.nc": cj.regress("y ~ x", "d.csv").fit(seed=1),
        "b.nc": cj.regress(FORMULA, "d.csv").fit(seed=1),
    }
    models = json.loads(run("compare", "a.nc", "b.nc", "--json").out)["models"]
    for name, fit in fits.items():
        assert models[name]["log_evidence"] == pytest.approx(fit.evidence().log, abs=1e-6)
        assert models[name]["elpd"] == pytest.approx(fit.loo().elpd, abs=1e-6)
    assert "b.nc" in run("compare", "a.nc", "b.nc").out
    assert "two or more" in run("compare", "a.nc", status=2).err


def test_a_checkpoint_repeats_a_fit_that_had_no_seed(run):
    arguments = ("fit", "d.csv", "y ~ x", "--sampler", "nuts", "--checkpoint", "run.db", "--json")
    assert run(*arguments).out == run(*arguments).out
    assert "draws=1000" in run(*arguments, "--draws", "50", status=2).err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--out", "absent/fit.nc"], "no folder"),
        (["--out", "."], "a folder"),
        (["--out", "./d.csv"], "overwrite the input"),
        (["--out", "a", "--checkpoint", "a"], "overwrite the file of --checkpoint"),
        (["--checkpoint", "new.csv"], "not a checkpoint"),
    ],
)
def test_a_bad_path_is_caught_before_fitting(run, monkeypatch, options, cause):
    monkeypatch.setattr("conjugo.inference.fitting.fit", None)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in run("fit", "d.csv", FORMULA, *options, status=2).err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_bad_input_is_named(run):
    assert "no file absent.nc" in run("show", "absent.nc", status=2).err
    assert "not a saved fit" in run("predict", "d.csv", "new.csv", status=2).err
    run("fit", "d.csv", FORMULA, "--out", "fit")
    assert "overwrite" in run("predict", "fit", "new.csv", "--out", "fit", status=2).err
    Path("lacking.csv").write_text("x,z\n1,2\n")
    assert "'g'" in run("predict", "fit", "lacking.csv", status=2).err


@pytest.mark.parametrize("option", ["--out", "--report"])
def test_a_fit_or_a_page_never_takes_the_place_of_a_table(run, option):
    before = Path("new.csv").read_bytes()
    assert "not a table" in run("fit", "d.csv", FORMULA, option, "new.csv", status=2).err
    assert "not a table" in run("show", "fit.nc", "--report", "new.csv", status=2).err
    assert Path("new.csv").read_bytes() == before


def test_ordinal_predictions_give_the_chance_of_each_category(run):
    counts = {"a": (600, 300, 100), "b": (100, 300, 600)}  # proportional odds fit these nearly exactly
    levels = ("low", "mid", "high")
    cells = [f"{arm},{level},{n}" for arm in counts for level, n in zip(levels, counts[arm], strict=True)]
    Path("d.csv").write_text("\n".join(["arm,y,n", *cells]))
    Path("new.csv").write_text("arm\nb\na\n")
    formula = f"factor(y, levels=c{levels}) | weights(n) ~ arm"
    run("fit", "d.csv", formula, "--family", "ordinal", "--seed", "1", "--out", "fit.nc")
    answer = json.loads(run("predict", "fit.nc", "new.csv", "--json", "--out", "p.csv").out)
    for rows in (answer["parameters"].values(), csv.DictReader(Path("p.csv").read_text().splitlines())):
        chances = [[float(row[f"P({level})"]) for level in levels] for row in rows]
        # 5 standard errors of a share of 4,000 draws
        np.testing.assert_allclose(chances, [[0.1, 0.3, 0.6], [0.6, 0.3, 0.1]], atol=0.04)
    assert run("predict", "fit.nc", "new.csv").out.split()[:4] == ["P(low)", "P(mid)", "P(high)", "y[0]"]


def test_an_ordinal_number_is_predicted_on_its_own_scale(run):
    Path("d.csv").write_text("y,n\n0,1000\n10,2000\n25,1000\n")
    run("fit", "d.csv", "y | weights(n) ~ 1", "--family", "ordinal", "--seed", "1", "--out", "fit.nc")
    row = json.loads(run("predict", "fit.nc", "d.csv", "--json", "--expected").out)["parameters"][
        "mean(y)[0]"
    ]
    assert [row["mean"], row["P(10)"]] == pytest.approx([11.25, 0.5], rel=0.01)
    row = json.loads(run("predict", "fit.nc", "d.csv", "--json").out)["parameters"]["y[0]"]
    assert [row["2.5%"], row["50%"], row["97.5%"]] == [0, 10, 25]
