"""Verdicts on simulated chains whose health is known."""

import math

import numpy as np
import pytest
from scipy import signal

from conjugo.results.convergence import Convergence, convergence
from conjugo.results.diagnostics import Context, Diagnostics, diagnose, limits
from conjugo.results.findings import Finding, Kind
from conjugo.results.label_switching import label_switching

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def chains(columns, correlation=0.0, length=1000, seed=0):
    noise = np.random.default_rng(seed).normal(size=(4, length, columns))
    noise[:, 1:] *= math.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], noise, axis=1)


def judge(draws, names=None, **options):
    names = names or [f"x[{column}]" for column in range(draws.shape[2])]
    options = {"stats": {}, "max_depth": None, "complete": True, **options}
    verdict = diagnose(names, draws, options.pop("measures", None) or convergence(draws), **options)
    assert verdict.ok == (not verdict.problems)
    return verdict


def kinds(verdict):
    return {finding.kind: finding.variables for finding in verdict.findings}


def with_worst(columns, rhat=1.0, bulk=2000.0, tail=2000.0, names=None):
    """A verdict on columns that are healthy, but for the measures given to the first."""
    arrays = [
        np.r_[first, np.full(columns - 1, rest)] for first, rest in ((rhat, 1), (bulk, 2e3), (tail, 2e3))
    ]
    return judge(chains(columns, length=4), names, measures=Convergence(*arrays, *arrays[:2]))


def test_healthy_and_exact():
    verdict = judge(chains(5))
    assert verdict.ok and verdict.divergences == 0 and verdict.max_rhat < 1.01 and verdict.min_ess > 3000
    assert str(verdict).startswith("Diagnostics ok: largest R-hat 1.00")
    assert Diagnostics.exact() == Diagnostics(True, 1.0, math.inf, 0, [])
    assert "no Markov chain" in str(Diagnostics.exact())


@pytest.mark.parametrize("columns", [1, 5, 100])
def test_few_columns_meet_the_plain_limits(columns):
    assert with_worst(columns, rhat=1.01, bulk=400, tail=400).ok
    for worst in ({"rhat": 1.0101}, {"bulk": 399}, {"tail": 399}):
        (problem,) = with_worst(columns, **worst).problems
        assert "x[0]" in problem and "m.fit(draws=" in problem


def test_the_allowance_grows_slowly_and_never_excuses_a_scalar():
    rhats, sizes = np.array([limits(columns, 4) for columns in (100, 101, 300, 1000, 100_000)]).T
    assert (np.diff(rhats) > 0).all() and (np.diff(sizes) < 0).all()
    assert rhats[1] < 1.0101 and rhats[-1] < 1.03 and sizes[-1] > 300
    assert with_worst(100_000, rhat=1.02, tail=350).ok
    assert not with_worst(5000, rhat=1.011, names=["tau", *(f"a[{i}]" for i in range(4999))]).ok


def test_thousands_of_healthy_columns_pass_until_one_sticks():
    draws = chains(3000, correlation=0.6)  # a true ESS of 1,000, which fails by chance in at most 1% of runs
    verdict = judge(draws)
    assert verdict.ok and verdict.max_rhat > 1.01
    draws[2, :, 1234] = draws[2, 0, 1234]
    verdict = judge(draws)
    assert not verdict.ok and "x[1234]" in verdict.problems[0]
    draws[..., 1234] = chains(1, correlation=0.95)[..., 0]  # a true ESS of 100
    assert "x[1234]" in str(judge(draws))


def test_the_worst_columns_are_named_across_variables():
    draws = chains(6)
    draws[0] += [2, 9, 3, 4, 1, 0]
    problem = judge(draws, ["a[0]", "a[1]", "a[2]", "a[3]", "b", "fine"]).problems[0]
    assert problem.index("a[1]") < problem.index(" b (") < problem.index("a[3]")
    assert "2 more" in problem and "fine" not in problem and "modes" in problem


def test_constant_and_non_finite_columns():
    draws = chains(3)
    draws[..., 1] = 1.0
    assert kinds(judge(draws)) == {Kind.STUCK: ("x",)} and "x[1]" in str(judge(draws))
    discrete = np.array([False, True, True])
    draws[..., 2] = np.arange(1000) == 17
    assert judge(draws, discrete=discrete).ok
    still = judge(draws[..., 1:2], discrete=discrete[1:2])
    assert Kind.STUCK in kinds(still) and "no Markov chain" not in str(still)
    for value in (np.nan, np.inf, -np.inf):
        draws[1, 5, 2] = value
        verdict = judge(draws, discrete=discrete)
        assert kinds(verdict) == {Kind.NOT_FINITE: ("x",)} and "x[2]" in str(verdict)


def test_drift_is_told_from_large_units():
    assert judge(chains(2) * 1e30).ok
    assert Kind.IMPROPER in kinds(judge(np.cumsum(chains(2), axis=1) * 1e30))
    assert Kind.IMPROPER in kinds(judge(chains(2) * 1e300))
    assert Kind.IMPROPER not in kinds(judge(np.cumsum(chains(2), axis=1)))


def test_divergences_are_counted_and_located():
    draws = chains(3)
    diverging = draws[..., 1] < -2.5
    verdict = judge(draws, ["mu", "tau", "z"], stats={"diverging": diverging})
    assert verdict.divergences == diverging.sum()
    assert "where tau is low" in verdict.problems[0] and "target_accept=0.95" in verdict.problems[0]
    (problem,) = judge(draws, stats={"diverging": np.arange(4000).reshape(4, -1) == 9}).problems
    assert problem.startswith("1 of 4,000 draws diverged, so")


def test_advice_allows_for_what_was_tried_and_what_cannot_be():
    stats = {"diverging": np.arange(4000).reshape(4, -1) == 9}
    assert "target_accept" not in str(judge(chains(2), stats=stats, context=Context(refined=True)))
    assert "draws=80000" in judge(chains(2, 0.97), context=Context(spacing=20)).problems[0]
    verdict = judge(chains(2) * 1e300, context=Context(proper=True))
    assert Kind.NOT_FINITE in kinds(verdict) and "improper" not in str(verdict)


def test_a_few_draws_from_before_a_chain_arrived_are_found():
    heights = -np.random.default_rng(0).chisquare(5, (4, 1000)) / 2
    assert judge(chains(2), stats={"lp": heights}).ok
    heights[2, :3] -= 500
    assert [one.kind for one in judge(chains(2), stats={"lp": heights}).findings] == [Kind.TRANSIENT]


def test_energy_and_depth_explain_problems_but_are_none_alone():
    options = {
        "stats": {"energy": chains(1, 0.95)[..., 0], "tree_depth": np.full((4, 1000), 10)},
        "max_depth": 10,
    }
    assert judge(chains(2), **options).ok
    text = str(judge(chains(2, 0.99), **options))
    assert "E-BFMI" in text and "100% of draws reached the maximum tree depth of 10" in text
    calm = {"energy": chains(1)[..., 0], "tree_depth": np.full((4, 1000), 3)}
    text = str(judge(chains(2, 0.99), stats=calm, max_depth=10))
    assert "E-BFMI" not in text and "depth" not in text


def test_incomplete_short_and_extra():
    assert kinds(judge(chains(2), complete=False)) == {Kind.INCOMPLETE: ()}
    assert judge(chains(2), extra=[Finding(Kind.OTHER, "Something else.")]).problems == ["Something else."]
    for length in (0, 1, 3):
        verdict = judge(chains(2)[:, :length], stats={"energy": np.zeros((4, length))})
        assert Kind.TOO_FEW_DRAWS in kinds(verdict) and "nan" not in str(verdict)


def test_companions_follow_the_labels_but_other_modes_do_not():
    draws = chains(4) + np.array([-8, 8, 5, 0])
    draws[1, :, :3] *= -1
    names = ["mu[0]", "mu[1]", "theta", "other"]
    assert kinds(judge(draws, names, relabelled=["mu"])) == {Kind.LABEL_SWITCHING: ("mu",)}
    draws[2, :, 3] += 20
    assert kinds(judge(draws, names, relabelled=["mu"]))[Kind.SEPARATE_CHAINS] == ("other",)


@pytest.mark.parametrize("count", [2, 3])
def test_components_written_as_scalars(count):
    means = chains(count) + 8 * np.arange(count)
    means[1] = np.roll(means[1], 1, axis=-1)
    scalars = {f"mu{at}": means[..., at] for at in range(count)}
    apart = chains(1)[..., 0] + 9 * np.arange(4)[:, None]
    assert label_switching({"apart": apart, **scalars}) == list(scalars)


def test_label_switching():
    means = chains(3) + np.array([-8, 0, 8])
    swapped = means.copy()
    swapped[1] = means[1, :, ::-1]
    apart = means + np.arange(4)[:, None, None]
    matrix = np.stack([swapped, -swapped], axis=-1)
    variables = {"fine": means, "mu": swapped, "apart": apart, "matrix": matrix, "scalar": apart[..., 0]}
    assert label_switching({**variables, "slow": chains(8, 0.995)}) == ["mu", "matrix"]
    (problem,) = judge(swapped, ["mu[0]", "mu[1]", "mu[2]"], relabelled=["mu"]).problems
    assert "mu" in problem and "ordered=True" in problem
