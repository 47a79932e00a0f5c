"""Truncation, interval censoring and delayed entry, against SciPy and R's survival package."""

import itertools
import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from scipy.special import expit

import conjugo as cj
from conjugo import ir
from conjugo.cli import main
from conjugo.distributions.hazards import Cox
from conjugo.distributions.skewed import QuantileLoss
from conjugo.model.structure import total
from conjugo.plots.predictive import kaplan_meier
from support.checks import assert_healthy

ROWS = 60
random = np.random.default_rng(3)
x = random.normal(size=ROWS)
eta = 1 + 0.3 * x
mean = np.exp(eta)
FAMILIES = {
    "normal": (stats.norm(eta, 2), {"sigma": 2}),
    "student": (stats.t(4, eta, 2), {"sigma": 2, "nu": 4}),
    "lognormal": (stats.lognorm(0.7, scale=mean), {"sigma": 0.7}),
    "gamma": (stats.gamma(2, scale=mean / 2), {"shape": 2}),
    "weibull": (stats.weibull_min(0.8, scale=mean), {"shape": 0.8}),
    "exponential": (stats.expon(scale=mean), {}),
    "beta": (stats.beta(5 * expit(eta), 5 * expit(-eta)), {"concentration": 5}),
    "poisson": (stats.poisson(mean), {}),
    "negative_binomial": (stats.nbinom(3, 3 / (3 + mean)), {"dispersion": 3}),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_kind_of_row_has_its_likelihood_and_a_finite_gradient(family):
    law, own = FAMILIES[family]
    step = int(hasattr(law, "pmf"))
    lb, y, upper, ub = law.ppf(np.sort(random.uniform(size=(4, ROWS)), axis=0))
    lb[::3], ub[::5], kind = -np.inf if law.support()[0].min() < 0 else 0, np.inf, np.arange(ROWS) % 4 - 1
    data = {"x": x, "y": y, "c": kind, "u": np.where(kind == 2, upper, np.nan), "lb": lb, "ub": ub}
    model = cj.regress("y | cens(c, u) + trunc(lb=lb, ub=ub) ~ x", data, family).structure
    low, high = np.where(kind < 0, lb, y), np.select([kind < 0, kind == 1], [y, ub], upper)
    rows = np.where(kind, law.cdf(high) - law.cdf(low - step), (law.pmf if step else law.pdf)(y))
    expected = np.log(rows / (law.cdf(ub) - law.cdf(lb - step))).sum()
    density = total(model.observations)
    slopes = ir.gradient(density, [one.symbol for one in model.parameters.values()])
    found, *slopes = ir.evaluate([density, *slopes], {"Intercept": 1.0, "x": 0.3} | own)
    assert found == pytest.approx(expected, 1e-9) and np.isfinite(slopes).all()


def test_limits_far_in_a_tail_keep_their_digits():
    data = {"y": [50.0, 50.5], "u": [50.1, 51]}
    model = cj.regress("y | cens(2, u) + trunc(lb=49) ~ 1", data).structure
    logs = stats.norm.logsf([[50, 50.5], [50.1, 51]])
    expected = (logs[0] + np.log(-np.expm1(logs[1] - logs[0])) - stats.norm.logsf(49)).sum()
    found = ir.evaluate([total(model.observations)], {"Intercept": 0.0, "sigma": 1.0})[0]
    assert found == pytest.approx(expected, 1e-12)


def test_extra_zeros_do_not_swamp_the_mass_that_truncation_keeps():
    data, counts = {"y": [2, 5, 3], "c": [0, 0, 2], "u": 4}, stats.poisson(200).logpmf(np.arange(8))
    model = cj.regress(
        "y | cens(c, 4) + trunc(1, 7) ~ 1", pd.DataFrame(data), "zero_inflated_poisson"
    ).structure
    density = total(model.observations)
    slopes = ir.gradient(density, [one.symbol for one in model.parameters.values()])
    found, *slopes = ir.evaluate([density, *slopes], {"Intercept": np.log(200), "zi": 0.3})
    expected = counts[2] + counts[5] + np.logaddexp(*counts[3:5]) - 3 * np.logaddexp.reduce(counts[1:])
    assert found == pytest.approx(expected, 1e-9) and np.isfinite(slopes).all()


@pytest.mark.parametrize("limits", [(0.3, None), (None, 0.8), (0.3, 0.8)])
@pytest.mark.parametrize(
    "base",
    [
        cj.LogNormal(0, 1),
        cj.Gamma(2, rate=3),
        cj.Exponential(rate=2),
        cj.Weibull(0.7, scale=2),
        cj.Beta(2, 3),
    ],
)
def test_a_truncated_mean_is_its_integral(base, limits):
    truncated = cj.Truncated(base, *limits)
    ends = limits[0] or 0, limits[1] or base.support.bounds().high
    assert truncated.closed_mean().value == pytest.approx(
        integrate.quad(lambda y: y * truncated.pdf(y), *ends)[0]
    )


@pytest.mark.parametrize("base", [cj.Poisson(3), cj.NegativeBinomial(mean=3, dispersion=2)])
@pytest.mark.parametrize("limits", [(2, None), (None, 4), (0, 5), (1.5, 6.5)])
def test_a_truncated_mean_of_counts_is_its_sum(base, limits):
    truncated, counts = cj.Truncated(base, *limits), np.arange(300)
    assert truncated.closed_mean().value == pytest.approx(counts @ truncated.pdf(counts))


def visits(rows, seed):
    """Weibull times, known only to lie between two visits or after the last."""
    generator = np.random.default_rng(seed)
    x, start = generator.normal(size=rows), generator.uniform(0, 1.5, rows)
    time = np.exp(1 + 0.5 * x) * generator.weibull(1.5, rows)
    low = np.clip(start + 1.5 * np.floor((time - start) / 1.5), 0, start + 4.5)
    high = np.where(time > start + 4.5, np.nan, np.where(low > 0, low + 1.5, start))
    return pd.DataFrame(
        {"x": x, "low": low, "high": high, "c": np.where(np.isnan(high), "right", "interval")}
    )


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_intervals_agree_with_survreg(tmp_path):
    data = visits(200, 1)
    data.assign(low=data.low.where(data.low > 0)).to_csv(tmp_path / "d.csv", index=False)
    formula = 'Surv(low, high, type="interval2") ~ x'
    script = (
        f'library(survival); for (d in c("weibull", "lognormal")) {{ f <- survreg({formula}, '
        'read.csv("d.csv"), dist=d); '
        'cat(format(c(coef(f), sqrt(vcov(f)[2, 2]), f$loglik[2]), digits=12), "") }'
    )
    run = subprocess.run(["Rscript", "-e", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    if "no package" in run.stderr:
        pytest.skip("needs R's survival package")
    answers = np.array(run.stdout.split(), float).reshape(2, 4)
    for family, theirs in zip(["weibull", "lognormal"], answers, strict=True):
        for left, rows in [(formula, tmp_path / "d.csv"), ("low | cens(c, high) ~ x", data)]:
            best = cj.regress(left, rows, family).mle()
            assert [best["Intercept"], best["x"], best.se["x"], best.objective] == pytest.approx(theirs, 1e-5)


def test_a_fit_to_intervals_is_saved_updated_and_checked(tmp_path):
    data, formula = visits(300, 2), "low | cens(c, high) ~ x"
    cj.regress(formula, data[:250], "weibull").fit(seed=1).save(tmp_path / "fit.nc")
    fit = cj.load(tmp_path / "fit.nc").update(data[250:])
    assert_healthy(fit)
    whole, point = cj.regress(formula, data, "weibull").structure, {"Intercept": 1.0, "x": 0.5, "shape": 1.5}
    assert (
        np.ptp(ir.evaluate([total(one.observations) for one in (whole, fit.posterior.model)], point)) < 1e-9
    )
    lasting = fit.predict({"x": [0.0]}).survival("low", 2.0).draws[..., 0]
    np.testing.assert_allclose(lasting, np.exp(-((2 / np.exp(fit["Intercept"].draws)) ** fit["shape"].draws)))
    checks = fit.check()  # which a right model fails 2% of the time
    assert checks.ok and stats.kstest(checks.pit(), "uniform").pvalue > 0.001 and not fit.loo().problems
    assert not cj.regress("low | cens(c, high) ~ 1", data, "exponential").fit(seed=1).check(data, by="x").ok
    wider = cj.regress(formula, data.assign(high=data.high.where(data.low == 0, data.high + 1)), "weibull")
    with pytest.raises(cj.ConjugoError, match="same intervals"):
        cj.compare({"a": fit, "b": wider.fit(draws=100, seed=1)})


def test_an_interval_by_hand_is_not_taken_for_a_conjugate_or_repeated_row():
    low, high = np.resize([0.5, 0.5, 1, 2], 80), np.resize([1, 3, np.inf, 2.5], 80)
    m = cj.Model()
    rate = m.param("rate", cj.Gamma(2, rate=1))
    m.observe("t", cj.Exponential(rate=rate), low, censored=1, upper=high)
    grid = np.linspace(0.01, 3, 3000)
    weights = stats.gamma(2).pdf(grid) * (np.exp(-np.outer(grid, low)) - np.exp(-np.outer(grid, high))).prod(
        1
    )
    assert m.fit(seed=1)["rate"].mean() == pytest.approx(grid @ weights / weights.sum(), abs=0.006)
    with pytest.raises(cj.ConjugoError, match="must be above"):
        m.observe("u", cj.Exponential(rate=rate), low, censored=1, upper=low)


def cohort(rows, seed):
    generator = np.random.default_rng(seed)
    x, entry = generator.integers(2, size=rows), generator.uniform(0, 3, rows) * (np.arange(rows) % 9 > 0)
    time, end = np.exp(1 - 0.5 * x) * generator.weibull(1.5, rows), entry + generator.uniform(0, 4, rows)
    data = pd.DataFrame({"x": x, "entry": entry, "t": np.minimum(time, end), "e": 1 * (time < end)})
    return data[time > entry]


@pytest.mark.parametrize("left", ["Surv(entry, t, e)", "t | cens(1 - e) + trunc(lb=entry)"])
def test_with_delayed_entry_an_exponential_rate_is_events_over_time_at_risk(left):
    data = cohort(200, 1)
    best = cj.regress(f"{left} ~ 1", data, "exponential").mle()
    assert best["Intercept"] == pytest.approx(np.log((data.t - data.entry).sum() / data.e.sum()), 1e-6)


def test_questions_are_from_time_zero_and_predictions_from_any_entry(tmp_path):
    data = cohort(600, 2)
    cj.regress("Surv(entry, t, e) ~ x", data[50:], "weibull").fit(seed=1).save(tmp_path / "fit.nc")
    with pytest.raises(cj.ConjugoError, match="entry"):
        cj.load(tmp_path / "fit.nc").update(data[:50].drop(columns="entry"))
    fit = cj.load(tmp_path / "fit.nc").update(data[:50])
    shape, scale = fit["shape"].draws, np.exp(fit["Intercept"].draws)
    hazards = (np.array([1, 2])[:, None, None] / scale) ** shape
    np.testing.assert_allclose(fit.effect("x", scale="hazard ratio").draws, np.exp(-shape * fit["x"].draws))
    np.testing.assert_allclose(fit.means(at={"x": 0}, time=2).draws, np.exp(-hazards[1]))
    for new, expected in [({}, -hazards[1]), ({"entry": [1]}, hazards[0] - hazards[1])]:
        np.testing.assert_allclose(
            fit.predict({"x": [0]} | new).survival("t", 2).draws[..., 0], np.exp(expected)
        )
    assert fit.check().ok and not fit.loo().problems and fit.plot("survival", "x").axes


def test_kaplan_meier_counts_a_row_at_risk_only_after_its_entry():
    _, lasting = kaplan_meier(np.array([1.0, 2, 3, 4]), np.array([0, 0, 1, 0]), np.array([0, 0, 1, 2.5]))
    np.testing.assert_allclose(lasting, [1 / 2, 1 / 4, 1 / 4, 0])


def test_a_truncated_response_is_predicted_within_its_limits():
    generator = np.random.default_rng(4)
    data = pd.DataFrame({"x": generator.normal(size=500), "cut": generator.uniform(-1, 1, 500)})
    data = data.assign(y=generator.normal(data.x)).query("cut < y < 2")
    fit = cj.regress("y | trunc(lb=cut, ub=2) ~ x", data).fit(seed=1)
    found = fit.predict({"x": [1], "cut": [0.5]}, seed=1)
    centre, sd = fit["Intercept"].draws + fit["x"].draws, fit["sigma"].draws
    expected = stats.truncnorm.mean((0.5 - centre[0, :20]) / sd[0, :20], (2 - centre[0, :20]) / sd[0, :20])
    np.testing.assert_allclose(found.expected("y").draws[0, :20, 0], centre[0, :20] + sd[0, :20] * expected)
    assert 0.5 < found["y"].draws.min() < found["y"].draws.max() < 2
    assert 0 < fit.effect("x").mean() < fit["x"].mean() / 2 and fit.check().ok


def test_the_shell_reads_intervals(tmp_path, capsys):
    visits(100, 1).to_csv(tmp_path / "d.csv", index=False)
    with pytest.raises(SystemExit, match="0"):
        main(
            [
                "fit",
                str(tmp_path / "d.csv"),
                "low | cens(c, high) ~ x",
                "--family",
                "weibull",
                "--method",
                "mle",
                "--json",
            ]
        )
    printed = capsys.readouterr()
    assert "shape" in json.loads(printed.out)["parameters"] and "to an interval" in printed.err


@pytest.mark.parametrize(
    ("left", "message"),
    [
        ("y | trunc(lb=2)", "y is 1 on row 0.*below its lower limit 2"),
        ("y | trunc(ub=u)", "above its upper limit 2"),
        ("y | trunc()", "needs a limit"),
        ("y | trunc(low=0)", r"trunc\(lb=, ub=\)"),
        ("y | cens(c)", "no upper end"),
        ("y | cens(2, gap)", "no upper end"),
        ("y | cens(2, u)", "above the end of its interval"),
        ("y | cens(1) + trunc(ub=3)", "above its upper limit"),
        ("Surv(u, y, 1)", "below its lower limit"),
        ("Surv(u, y, 1) | trunc(lb=0)", "repeats"),
        ('Surv(y, u, type="left")', "not supported"),
    ],
)
def test_rows_that_contradict_their_limits_are_named(left, message):
    data = {"y": [1, 2, 3], "u": [2, 3, 2], "c": [0, 2, 1], "gap": [4, None, 4]}
    with pytest.raises(cj.ConjugoError, match=message):
        cj.regress(f"{left} ~ 1", data)


@pytest.mark.parametrize(
    ("low", "high"), [(0.7, np.inf), (2.5, np.inf), (6, np.inf), (0, 3), (1.5, 7), (5, 8)]
)
def test_a_truncated_cox_time_keeps_its_restricted_mean(low, high):
    truncated = cj.Truncated(Cox([[0.5, 0.1, 0.3]], [[0, 1, 2]], 0.2, 0, 4), [low], [high])
    points = np.unique(np.clip([0, 1, 2, 4, 400], low, high))
    area = sum(
        integrate.quad(lambda t: min(t, 4) * truncated.pdf(t).item(), *ends)[0]
        for ends in itertools.pairwise(points)
    )
    assert truncated.closed_mean().value == pytest.approx(area)


@pytest.mark.parametrize(("low", "high"), [(0, np.inf), (-np.inf, 0), (-3, 4), (30, 31)])
def test_a_truncated_quantile_regression_expects_its_quantile(low, high):
    truncated = cj.Truncated(QuantileLoss(1, 0.5, 0.75), low, high)
    assert truncated.cdf(truncated.closed_mean().value) == pytest.approx(0.75)
