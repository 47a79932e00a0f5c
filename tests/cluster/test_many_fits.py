"""Segments, chains, calibration runs and candidates give on workers what they give in one process."""

import csv
import json

import numpy as np
import pandas as pd
import pytest

import conjugo as cj
from conjugo.cli import main
from conjugo.cluster import fit_all, mapper
from conjugo.codegen import program
from conjugo.formula import DataWarning

pytestmark = pytest.mark.usefixtures("client")
ESTIMATES = ["parameter", "mean", "sd", "2.5%", "r_hat", "seed"]


def test_each_segment_is_its_own_fit_and_a_failure_is_kept_apart(frame):
    data = frame.assign(x=frame.x.mask(frame.shop == "003", 1.0))
    data = data[data.g < 10]
    with pytest.warns(DataWarning, match="segments could not be fitted"):
        fits = cj.fit_each("y ~ x", pd.concat([data, frame[7:8].assign(shop=None)]), by="shop", seed=1)
    assert fits.shop.fillna("").unique().tolist() == ["000", "001", "002", "003", "004", "005", ""]
    failed = fits[fits.error != ""]
    assert "x is constant" in failed.error.iloc[0]
    assert "no label" in failed.error.iloc[1]
    assert len(failed) == 2
    assert not failed.ok.any()
    own = fits[fits.shop == "004"].set_index("parameter")
    alone = cj.regress("y ~ x", data[data.shop == "004"]).fit(seed=int(own.seed.iloc[0]))
    np.testing.assert_array_equal(own[alone.summary().columns], alone.summary())
    assert own.rows.iloc[0] == (data.shop == "004").sum()
    assert own.min_ess.iloc[0] == alone.diagnostics.min_ess


def test_results_do_not_depend_on_order_company_or_partitions(frame, cut):
    data, by = frame[frame.dose < 2], ["region", "dose"]
    fits = cj.fit_each("y ~ x", data, by, seed=1)
    assert fits.seed.nunique() == 6
    others = cj.fit_each("y ~ x", data[data.region != "EU"].sort_values("dose", kind="stable"), by, seed=1)
    pd.testing.assert_frame_equal(others, fits[fits.region != "EU"].reset_index(drop=True), check_exact=True)
    pd.testing.assert_frame_equal(cj.fit_each("y ~ x", cut(data), by, seed=1), fits, check_exact=True)


def test_a_function_builds_each_model(frame):
    def build(rows):
        model = cj.Model()
        model.observe(
            "won", cj.Bernoulli(model.param("p", cj.Beta(1, 1))), rows["won"] / (rows.region != "SA")
        )
        return model if rows.region.iloc[0] != "NA" else 1 / 0

    with pytest.warns(DataWarning, match="2 of 3 segments"):
        fits = cj.fit_each(build, frame, "region").set_index("region")
    won = frame.won[frame.region == "EU"]
    assert fits["mean"]["EU"] == pytest.approx((won.sum() + 1) / (len(won) + 2), rel=1e-12)
    assert fits.error["NA"].startswith("ZeroDivisionError")


def test_a_mistake_common_to_all_segments_is_raised_at_once(frame):
    with pytest.raises(cj.ConjugoError, match="no column 'z'"):
        cj.fit_each("y ~ z", frame, "region")
    with pytest.raises(cj.ConjugoError, match="no option 'drawz'"):
        cj.fit_each("y ~ x", frame, "region", drawz=10)


def test_segments_of_other_sizes_reuse_the_compiled_code(frame):
    """The code has a few variants, such as for groups of equal size, and no more as segments are added."""
    before = program._compiled.cache_info().misses
    for number in range(20):
        cj.regress("y ~ x + (1 | dose)", frame[100 * number : 300 + 117 * number]).fit(seed=1).summary()
    assert program._compiled.cache_info().misses - before <= 5


def test_chains_on_workers_have_the_same_draws(frame):
    model = cj.regress("won ~ x + hours", frame[:200], "bernoulli")
    spread, local = model.fit(300, seed=1, mapper=mapper), model.fit(300, seed=1)
    np.testing.assert_array_equal(spread["x"].draws, local["x"].draws)
    assert spread.diagnostics == local.diagnostics


def test_calibration_runs_and_candidates(frame):
    model = cj.Model()
    model.observe("won", cj.Bernoulli(model.param("p", cj.Beta(2, 2))), frame.won[:20])
    assert str(model.calibrate(20, seed=1, mapper=mapper)) == str(model.calibrate(20, seed=1))
    models = {formula: cj.regress(formula, frame[:100]) for formula in ("y ~ 1", "y ~ x")}
    for name, fit in fit_all(models, seed=1).items():
        np.testing.assert_array_equal(fit["sigma"].draws, models[name].fit(seed=1)["sigma"].draws)


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as stopped:
        main(list(map(str, arguments)))
    return stopped.value.code, *capsys.readouterr()


def test_the_command_line_fits_segments(frame, client, tmp_path, capsys):
    data = frame[["y", "x"]][:120].assign(shop=["007", "=1+1", "7"] * 40).astype({"x": object})
    data.loc[5, "x"] = "oops"
    data.to_csv(tmp_path / "shops.csv", index=False)
    arguments = ["fit", tmp_path / "shops.csv", "y ~ .", "--by", "shop", "--seed", 1]
    arguments += ["--scheduler", client.scheduler.address]
    status, out, err = run(capsys, *arguments, "--json", "--out", tmp_path / "fits.csv")
    assert status == 3
    assert "line 7 of shops.csv has 'oops'" in err
    segments = {one["labels"]["shop"]: one for one in json.loads(out)["segments"]}
    assert list(segments["007"]["parameters"]) == ["Intercept", "x", "sigma"]
    assert not segments[7]["parameters"]
    with open(tmp_path / "fits.csv") as file:
        rows = list(csv.DictReader(file))
    assert {row["shop"] for row in rows} == {"007", "'=1+1", "7"}
    assert float(rows[1]["mean"]) == segments["007"]["parameters"]["Intercept"]["mean"]
    assert "not fitted" in run(capsys, *arguments)[1]


def test_the_command_line_samples_rows_that_do_not_reduce(frame, client, tmp_path, capsys):
    frame.to_parquet(tmp_path / "table", partition_cols=["region"])
    options = [
        "--family",
        "bernoulli",
        "--draws",
        10,
        "--chains",
        2,
        "--seed",
        1,
        "--out",
        tmp_path / "fit.nc",
    ]
    run(capsys, "fit", tmp_path / "table", "won ~ y", *options, "--scheduler", client.scheduler.address)
    expected = cj.regress("won ~ y", frame, "bernoulli").fit(seed=1)["y"]
    found = cj.load(tmp_path / "fit.nc")["y"].mean()
    assert found == pytest.approx(expected.mean(), abs=4.5 * expected.sd())  # even one draw would be as near
    status, _, error = run(capsys, "fit", tmp_path / "model.py", tmp_path / "table")
    assert status == 2
    assert "dask.dataframe.read_parquet" in error


def test_the_command_line_reads_a_folder(frame, client, tmp_path, capsys):
    frame.to_parquet(tmp_path / "table", partition_cols=["region"])
    common = ["--json", "--seed", 1, "--scheduler", client.scheduler.address]
    status, out, _ = run(capsys, "fit", tmp_path / "table", "y ~ x", *common)
    found, (slope, _) = json.loads(out)["parameters"]["x"], np.polyfit(frame.x, frame.y, 1)
    assert status == 0
    assert found["mean"] == pytest.approx(slope, abs=4.5 * found["mcse_mean"] + 1e-4)
    _, out, _ = run(capsys, "rates", tmp_path / "table", "--events", "won", "--by", "region", *common)
    assert json.loads(out)["groups"]["NA"]["events"] == frame.won[frame.region == "NA"].sum()
