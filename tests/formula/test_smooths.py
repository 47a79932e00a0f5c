"""Smooths, processes and monotonic effects against mgcv and against their definitions."""

import io
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import conjugo as cj
from conjugo import ir, kernels
from conjugo.model.structure import total

random, ROWS = np.random.default_rng(3), 150
x, z, g = random.uniform(0, 10, ROWS), random.uniform(0, 4, ROWS), np.resize(list("abc"), ROWS)
y = random.normal(np.sin(x) * (1 + (g == "b")) + np.cos(z) * x / 5, 0.4)
DATA = pd.DataFrame({"x": x, "z": z, "g": g, "o": random.choice([1, 2, 4, 5], ROWS), "y": y})
NEW = pd.DataFrame({"x": [-1, 0.3, 5, 9.9, 12], "z": [1, 2, 3, 0.5, 4.5], "g": list("abcab")})
AS_IN_MGCV = [
    "s(x)",
    "s(x, k=25) + s(z, k=5)",
    "s(x, bs='cr')",
    "s(x, bs='cc')",
    f"s(I(x / {np.ptp(x)}), I(z / {np.ptp(x)}))",  # mgcv's basis changes a little with the units
    "g + s(x, by=g)",
    "s(x, by=g)",
    "s(x, by=z)",
    "ordered(g) + s(x) + s(x, by=o_g)",
]


def blocks_of(model, table):
    inputs = model.encoder(table)
    fixed = np.column_stack([np.ones(len(table)), inputs["_predictors"]])
    return fixed, [inputs[name] for name in inputs if name.startswith("_basis")]


def restricted_fit(model, table):
    """Predictions from the model's columns, at the sds that maximise the restricted likelihood."""
    (fixed, blocks), (new_fixed, new_blocks) = blocks_of(model, DATA), blocks_of(model, table)
    columns, sizes = np.hstack([fixed, *blocks]), [block.shape[1] for block in blocks]

    def solved(logs):
        penalties = np.append(np.zeros(fixed.shape[1]), np.repeat(np.exp(logs), sizes))
        precision = columns.T @ columns + np.diag(penalties)
        weights = np.linalg.solve(precision, columns.T @ y)
        misfit = (ROWS - fixed.shape[1]) * np.log(y @ (y - columns @ weights))
        return misfit + np.linalg.slogdet(precision)[1] - logs @ sizes, weights

    best = optimize.minimize(lambda logs: solved(logs)[0], np.zeros(len(blocks)), method="BFGS")
    return np.hstack([new_fixed, *new_blocks]) @ solved(best.x)[1]


@pytest.fixture(scope="module")
def from_mgcv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mgcv")
    DATA.to_csv(folder / "old.csv")
    NEW.to_csv(folder / "new.csv")
    formulas = ", ".join(f"y ~ {right}" for right in [*AS_IN_MGCV, "s(x, bs='ps')", "t2(x, z)"])
    script = (
        "read <- function(file) transform(read.csv(file, stringsAsFactors=TRUE), o_g=ordered(g)); "
        "one <- function(f) unlist(predict(mgcv::gam(f, data=read('old.csv'), method='REML'), "
        f"read('new.csv'), se.fit=TRUE)); write.csv(sapply(c({formulas}), one), row.names=FALSE)"
    )
    if not shutil.which("Rscript"):
        pytest.skip("R is not installed")
    done = subprocess.run(["Rscript", "-e", script], cwd=folder, capture_output=True, text=True, check=False)
    if "no package called" in done.stderr:
        pytest.skip("R's mgcv is not installed")
    return pd.read_csv(io.StringIO(done.stdout)).to_numpy().T.reshape(-1, 2, len(NEW))


@pytest.mark.parametrize("right", AS_IN_MGCV)
def test_the_basis_and_penalty_are_those_of_mgcv(from_mgcv, right):
    model = cj.regress(f"y ~ {right.replace('o_g', 'ordered(g)')}", DATA)
    expected, errors = from_mgcv[AS_IN_MGCV.index(right)]
    assert np.abs((restricted_fit(model, NEW) - expected) / errors).max() < 0.01


@pytest.mark.parametrize(("right", "at"), [("s(x, bs='ps')", -2), ("t2(x, z)", -1)])
def test_other_bases_are_near_those_of_mgcv(from_mgcv, right, at):
    """mgcv widens a P-spline's range a little, and splits a margin by its coefficients, not over the rows."""
    expected, errors = from_mgcv[at]
    found = restricted_fit(cj.regress(f"y ~ {right}", DATA), NEW)
    assert np.abs((found - expected) / errors)[1:4].max() < 0.7


@pytest.mark.parametrize(
    "right", ["s(x)", "s(x, bs='cc')", "s(x, z)", "t2(x, z, bs=c('cc', 'tp'), k=c(6, 4))"]
)
def test_a_block_has_its_sd_for_a_size_and_leaves_the_lines_alone(right):
    fixed, blocks = blocks_of(cj.regress(f"y ~ {right}", DATA), DATA)
    for block in blocks:
        assert np.square(block).sum(1).mean() == pytest.approx(1)
        assert np.abs(fixed.T @ block).max() < 1e-8


def test_a_cyclic_smooth_repeats_between_its_knots():
    model = cj.regress("y ~ s(x, bs='cc', knots=c(-1, 11))", DATA)
    (block,) = blocks_of(model, pd.DataFrame({"x": [-1, 11, 3, 15, -9, 4]}))[1]
    np.testing.assert_allclose(block[[0, 2, 2]], block[[1, 3, 4]], atol=1e-12)
    assert np.abs(block[2] - block[5]).max() > 0.01
    with pytest.warns(UserWarning, match=r"knots=c\(0.5, 5.5\)"):
        cj.regress("y ~ s(o, bs='cc')", DATA)


def test_many_rows_have_a_few_hundred_centres():
    points = np.random.default_rng(0).random((2, 5000))
    model = cj.regress("y ~ s(x, z)", {"x": points[0], "z": points[1], "y": points.sum(0) ** 2})
    assert len(model.encoder.parsed.terms[1].state["margins"][0]["basis"]["centres"]) == 400


def test_only_the_sds_are_reported_under_the_names_of_brms():
    model = cj.regress("y ~ x + s(x) + t2(x, z) + gp(z, by=g, k=5); sigma ~ s(log(x))", DATA)
    assert {"x", "sds(sx_1)", "sds(t2xz_3)", "sdgp(gpzgb)", "lscale(gpzgc)", "sds(sigma_slogx_1)"} <= set(
        model.structure.reported
    )
    assert len(model.structure.reported) == 14


def test_an_update_far_beyond_the_range_is_noted():
    fit = cj.regress("y ~ s(x)", DATA[x < 5]).fit(seed=1)
    assert "cannot bend" in fit.update(DATA[x > 5]).encoder.notes[-1]


@pytest.mark.parametrize("length", [0.04, 0.2, 1, 5])
@pytest.mark.parametrize(
    ("name", "kernel", "error"),
    [("exp_quad", kernels.SquaredExponential, 1e-3), ("matern52", kernels.Matern52, 2e-3)],
)
def test_waves_have_the_covariance_of_their_kernel(name, kernel, error, length):
    model = cj.regress(f"y ~ gp(x, cov='{name}')", DATA)
    places = np.linspace(-0.45, 1.45, 60)
    waves = model.encoder({"x": x.min() + np.ptp(x) * places})["_basis(gpx)"]
    prior = model.structure.parameters["_weights(gpx)"].distribution
    (sds,) = ir.evaluate([prior.terms["scale"]], {"sdgp(gpx)": 1.0, "lscale(gpx)": length})
    assert np.abs((waves * sds**2) @ waves.T - np.asarray(kernel(length)(places))).max() < error


def test_a_process_with_too_few_waves_is_not_ok():
    fit = cj.regress("y ~ gp(x, k=6)", DATA.assign(y=np.sin(2 * x) + y / 20)).fit(seed=1)
    assert any("k= in a formula" in problem for problem in fit.diagnostics.problems)


def test_a_process_of_several_inputs_has_a_length_scale_for_each():
    model = cj.regress("y ~ gp(x, z, iso=FALSE, scale=FALSE, by=o)", DATA[:20]).structure
    point = {"sdgp(gpxzo)": 0.7, "lscale(gpxzox)": 2.0, "lscale(gpxzoz)": 0.5, "_gpxzo": y[:20]}
    points = np.column_stack([x / 2, z / 0.5])[:20]
    covariance = 0.49 * np.exp(-np.square(points[:, None] - points).sum(-1) / 2)
    (found,) = ir.evaluate([total([model.parameters["_gpxzo"]])], point)
    assert found == pytest.approx(stats.multivariate_normal(cov=covariance).logpdf(y[:20]), rel=1e-4)


def test_monotonic_effects_follow_their_definition():
    """The level 3 has no rows, and is a step all the same."""
    model = cj.regress("y ~ mo(o) * z", DATA).structure
    steps, others = np.array([0.1, 0.2, 0.3, 0.4]), np.array([0.7, 0.1, 0.1, 0.1])
    point = {"Intercept": 1, "z": 0.5, "moo": 2, "moo:z": -1, "moo1": steps, "moo:z1": others, "sigma": 1}
    rises = [4 * np.append(0, one.cumsum())[DATA.o - 1] for one in (steps, others)]
    (found,) = ir.evaluate([model.observations[0].distribution.terms["loc"]], point)
    np.testing.assert_allclose(found, 1 + 0.5 * z + 2 * rises[0] - rises[1] * z, atol=1e-12)


def test_the_maximum_on_the_edge_of_a_simplex_is_that_of_isotonic_regression():
    data = DATA.assign(o=np.arange(ROWS) % 5, y=y + np.arange(ROWS) % 5 // 3)
    passed, plain = data.o.to_numpy()[:, None] > np.arange(4), np.column_stack([np.ones(ROWS), z])

    def left(columns):
        return columns - plain @ np.linalg.lstsq(plain, columns)[0]

    signed = (np.hstack([a * passed, b * passed * z[:, None]]) for a in (1, -1) for b in (1, -1))
    least = min(optimize.nnls(left(columns), left(data.y.to_numpy()))[1] for columns in signed)
    best = cj.regress("y ~ mo(o) * z", data).mle()
    assert best["sigma"] == pytest.approx(least / np.sqrt(ROWS), rel=1e-5)
    assert "unfinished" not in str(best) and "edge" in str(best)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("s(g, bs='re')", r"\(1 \| g\)"),
        ("s(x, bs='xx')", "one of 'tp'"),
        ("s(x, m=1)", "argument 'm'"),
        ("s(x, 5)", "k=10"),
        ("s(x, k=2)", "from 3"),
        ("s(o, k=8)", "8 distinct values of o, and there are 4"),
        ("s(I(0 * x))", "in every row"),
        ("s(x, z, bs='cr')", "t2"),
        ("s(x, knots=c(0, 9))", "no knots"),
        ("s(x, bs='cc', knots=c(9, 0))", "rising"),
        ("s(x, by=factor(z))", "by= allows 50"),
        ("t2(x, z, k=c(5, 5, 5))", "one for each input"),
        ("t2(x, z, k=50)", "limit is 2,000"),
        ("te(x, z)", "t2"),
        ("s(x):g", "interaction"),
        ("log(s(x))", "term of its own"),
        ("(mo(o) | g)", "term of its own"),
        ("mo(g)", "levels in order"),
        ("mo(x)", "limit is 100"),
        ("gp(x, cov='cauchy')", "exp_quad"),
        ("gp(x, c=0.1)", "above 0.5"),
    ],
)
def test_refusals(right, message):
    with pytest.raises(cj.ConjugoError, match=message):
        cj.regress(f"y ~ {right}", DATA)


def test_a_process_refuses_rows_beyond_its_reach():
    with pytest.raises(cj.ConjugoError, match="c=3"):
        cj.regress("y ~ gp(x)", DATA).encoder({"x": [30]})
    assert cj.regress("y ~ gp(x, c=3)", DATA).encoder({"x": [30]})["_basis(gpx)"].shape[0] == 1
