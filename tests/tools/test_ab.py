import mpmath
import numpy as np
import pytest
from scipy import integrate, stats

import conjugo as cj
from conjugo.tables import read_table
from conjugo.tools.ab.arms import table_arms
from conjugo.tools.grouping import GroupedTable


def exceeds(a, b, c, d):
    """P(Beta(a, b) > Beta(c, d)) for a whole a, as a finite sum."""
    return sum(mpmath.beta(c + i, b + d) / ((b + i) * mpmath.beta(1 + i, b)) for i in range(a)) / mpmath.beta(
        c, d
    )


def test_the_published_example_in_every_spelling():
    table = {"arm": ["A", "B"], "y": [30, 45], "n": [200, 200]}
    units = {"arm": ["B"] * 200 + ["A"] * 200, "y": [1] * 45 + [0] * 155 + [1] * 30 + [0] * 170}
    for result in (
        cj.ab("30/200", "45/200"),
        cj.ab("B = 45 / 200", "A=30/200"),
        cj.ab((30, 200), (45, 200)),
        cj.ab({"A": "30/200", "B": [45, 200]}),
        cj.ab(table, by="arm", events="y", trials="n"),
        cj.ab(units, by="arm", outcome="y"),
    ):
        assert result.p_best["B"] == pytest.approx(0.972215710178, abs=1e-12)
        assert result.expected_loss == pytest.approx({"A": 0.074674044910, "B": 0.000416619168}, abs=1e-12)
        assert result.best == "B"


@pytest.mark.parametrize(
    "arms",
    [
        (0, 1, 0, 1),
        (999, 10**9, 1040, 10**9),
        (0, 10, 0, 10**9),
        (3, 5 * 10**9, 9, 4 * 10**9),
        (7, 7, 10**9, 10**9),
        (60, 100, 3 * 10**9, 5 * 10**9),
    ],
)
def test_two_arms_against_a_finite_sum(arms):
    with mpmath.workdps(50):
        a, b, c, d = arms[0] + 1, arms[1] - arms[0] + 1, arms[2] + 1, arms[3] - arms[2] + 1
        gain = exceeds(a + 1, b, c, d) * a / (a + b) - exceeds(a, b, c + 1, d) * c / (c + d)
        chance, loss = float(exceeds(a, b, c, d)), float(gain)
    result = cj.ab(arms[:2], arms[2:])
    assert result.p_best["A"] == pytest.approx(chance, rel=1e-9)
    assert result.expected_loss["B"] == pytest.approx(loss, rel=1e-9)
    lower = cj.ab(arms[:2], arms[2:], lower_is_better=True)
    assert lower["B"]["p_beats_control"] == pytest.approx(chance, rel=1e-9)
    assert lower.expected_loss["A"] == pytest.approx(loss, rel=1e-9)


@pytest.mark.parametrize(("events", "trials"), [(0, 3), (999, 10**10), (10**6, 10**6)])
def test_an_arms_own_interval(events, trials):
    row = cj.ab((events, trials), (1, 2))["A"]
    below = stats.beta(events + 1, trials - events + 1).cdf([row["low"], row["high"]])
    assert below == pytest.approx([0.025, 0.975], abs=1e-7)


def test_billions_in_both_arms():
    """Both posteriors have the same skewness, so their difference is normal to about 1e-10."""
    result = cj.ab("3,000,000,000/5e9", "3000050000/5e9")
    a, b = result.posterior.values()
    gap = stats.norm(b.mean() - a.mean(), np.hypot(a.sd(), b.sd()))
    assert result.p_best["A"] == pytest.approx(gap.cdf(0), abs=1e-9)
    assert result["B"]["difference_high"] == pytest.approx(gap.ppf(0.975), rel=1e-6)


def test_many_arms_with_no_events_are_a_race_of_exponentials():
    trials = np.arange(1, 13) ** 6
    result = cj.ab(*[(0, n) for n in trials], lower_is_better=True)
    total = (trials + 1).sum()  # the smallest rate is Beta(1, total)
    assert result.columns["p_best"] == pytest.approx((trials + 1) / total, abs=1e-11)
    assert result.columns["expected_loss"] == pytest.approx(1 / (trials + 2) - 1 / (total + 1), rel=1e-9)


def test_the_lift_in_counts_is_an_f_distribution():
    result = cj.ab("4/2.5", "0/10", "300/100", kind="count", level=0.9)
    for arm, (events, exposure) in {"B": (0.5, 10), "C": (300.5, 100)}.items():
        ratio = stats.f(2 * events, 9, scale=events / exposure / (4.5 / 2.5))
        found = [1 + result[arm][name] for name in ("lift_low", "lift", "lift_high")]
        assert found == pytest.approx(ratio.ppf([0.05, 0.5, 0.95]), rel=1e-6)
        assert result[arm]["p_beats_control"] == pytest.approx(ratio.sf(1), abs=1e-10)


def test_the_interval_of_a_difference_between_rates_with_no_events():
    row = cj.ab("0/5", "0/40")["B"]
    below = integrate.quad(
        lambda x: stats.beta(1, 41).pdf(x) * stats.beta(1, 6).sf(x - row["difference_high"]),
        0,
        1,
        points=[row["difference_high"]],
    )
    assert below[0] == pytest.approx(0.975, abs=1e-7)


@pytest.mark.parametrize("shift", [0, 1e9])
def test_unequal_variances_and_heavy_tails(shift):
    a, b = np.array([9.5, 10.25, 10.5]), np.array([4.0, 19, 12, 15.5, 8, 14])
    result = cj.ab(
        {"g": ["old"] * 3 + ["new"] * 6, "y": np.r_[a, b] + shift}, by="g", outcome="y", control="old"
    )
    old, new = (stats.t(len(y) - 1, y.mean(), stats.sem(y)) for y in (a, b))

    def area(function):
        return sum(integrate.quad(function, *ends, epsabs=1e-12)[0] for ends in [(-np.inf, 10), (10, np.inf)])

    tolerance, row = 1e-9 + 1e-16 * shift, result["new"]
    assert row["p_best"] == pytest.approx(area(lambda x: old.pdf(x) * new.sf(x)), abs=tolerance)
    assert row["expected_loss"] == pytest.approx(area(lambda x: new.cdf(x) * old.sf(x)), abs=tolerance)
    assert area(lambda x: old.pdf(x) * new.cdf(x + row["difference_low"])) == pytest.approx(0.025, abs=1e-6)
    below = area(lambda x: old.pdf(x) * new.cdf(x + (x + shift) * row["lift_high"]))
    assert below == pytest.approx(0.975, abs=1e-6)


def test_summaries_of_arms_equal_their_rows():
    y, g = np.random.default_rng(0).normal(size=40), np.arange(40) % 4
    parts = {
        "g": [0, 1, 0, 1],
        "m": [y[g == k].mean() for k in range(4)],
        "s": [y[g == k].std(ddof=1) for k in range(4)],
        "n": [10] * 4,
    }
    rows, summaries = (
        cj.ab({"g": g % 2, "y": y}, by="g", outcome="y"),
        cj.ab(parts, by="g", mean="m", sd="s", n="n"),
    )
    np.testing.assert_allclose(rows.to_frame(), summaries.to_frame(), rtol=1e-8)
    assert np.isnan(rows.lift[1])
    assert "no relative lift" in repr(rows)


def test_overdispersed_counts_get_the_sampling_error_of_their_mean():
    random = np.random.default_rng(1)
    exposure = random.uniform(0.5, 3, 4000)
    y, g = random.poisson(exposure * random.gamma(0.3, 10, 4000)), np.arange(4000) % 2
    result = cj.ab({"g": g, "y": y, "t": exposure}, by="g", outcome="y", exposure="t")
    resampled = random.choice(np.flatnonzero(g == 0), (2000, 2000))
    bootstrap = np.std(y[resampled].sum(1) / exposure[resampled].sum(1))
    assert result.posterior[0].sd() == pytest.approx(
        bootstrap, rel=5 / np.sqrt(2 * 2000)
    )  # 5 standard errors


def test_the_kind_and_the_control_follow_the_data():
    arms = ["blue", "Control"] * 4
    outcomes = {
        "binary": [1, 0, 0, 1] * 2,
        "count": [0, 7, 5, 0, 1, 2, 0, 0],
        "continuous": [4, 5, 5, 3, 4, 4, 3, 5],
    }
    for kind, y in outcomes.items():
        result = cj.ab({"g": arms, "y": y}, by="g", outcome="y")
        assert (result.kind, result.control) == (kind, "Control")


def test_a_prior_counts_as_data():
    assert cj.ab("3/20", "0/0", prior="Beta(2, 11)").p_best == cj.ab("4/31", "1/11").p_best


def rows(y):
    return ({"g": ["a", "b"] * (len(y) // 2), "y": y},)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (["30/200"], {}, "from 2 to"),
        (["200/30", "1/2"], {}, "more events than trials"),
        (["0.15/200", "1/2"], {}, "whole number of events"),
        (["0/0", "1/2"], {}, "has no trials"),
        (["30 of 200", "1/2"], {}, "not an arm"),
        (["B=1/3", "1/2"], {}, "given twice"),
        (["1/3", "1/2"], {"control": "C"}, "no arm 'C'"),
        (["1/3", "1/2"], {"kind": "cont"}, "Did you mean"),
        (["1/3", "1/2"], {"prior": "Gamma(1, rate=1)"}, "like Beta"),
        (["1/0", "1/2"], {"kind": "count"}, "exposure above 0"),
        (["visits.csv"], {}, "naming its column"),
        (rows([0.1, 2, 0.1, 3, 0.1, 4]), {"by": "g", "outcome": "y"}, "'a' has the same value"),
        (rows([1.5, 2, 1, 3]), {"by": "g", "outcome": "y"}, "fewer than 3"),
        (rows([30, 45]), {"by": "g", "outcome": "y"}, "one row"),
        (rows([30, 45]), {"by": "g", "mean": "y"}, "mean, sd and n"),
        (rows([1, 2]), {"by": "g", "outcome": "y", "kind": "binary"}, "0 or 1"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(cj.ConjugoError, match=message):
        cj.ab(*data, **options)


@pytest.mark.parametrize(
    ("rows", "draw"),
    [
        (2, lambda random, size: random.normal(1000, 300, size).clip(0)),
        (50, lambda random, size: random.lognormal(4, 1, size)),
        (300, lambda random, size: (random.random(size) < 0.1) * random.lognormal(3.5, 1, size)),
    ],
    ids=["measurements", "seconds", "revenue"],
)
def test_whole_numbers_from_equal_arms_seldom_show_a_winner(rows, draw):
    """About 5% should. The bound has a false alarm in 10,000 even at 6%."""
    random, count, winners = np.random.default_rng(1), 300, 0
    for _ in range(count):
        table = read_table({"g": np.arange(2 * rows) % 2, "y": draw(random, 2 * rows).round()})
        arms = table_arms(GroupedTable(table, "g", events="y"), "count", None)
        first, second = (
            arm.distribution.sample(2000, seed=random.integers(2**32)) for arm in arms.posteriors
        )
        winners += abs((first > second).mean() - 0.5) > 0.475
    assert winners <= stats.binom(count, 0.06).isf(1e-4)
