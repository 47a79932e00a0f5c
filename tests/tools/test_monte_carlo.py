import math

import numpy as np
import pytest
from scipy import stats

import conjugo as cj

NORMAL = cj.Normal(0, 1)
CASES = {
    "interval": (lambda **o: cj.integrate(np.sin, 0, np.pi, **o), 2),
    "box": (lambda **o: cj.integrate(lambda x: x[:, 0] * x[:, 1] ** 2, [0, 1], [2, 4], **o), 42),
    "half line": (
        lambda **o: cj.integrate(lambda x: np.exp(-x * x), 0, np.inf, proposal=cj.Cauchy(), **o),
        math.pi**0.5 / 2,
    ),
    "plain": (lambda **o: cj.expectation(np.square, NORMAL, **o), 1),
    "counts": (lambda **o: cj.expectation(lambda k: k, cj.Poisson(3), proposal=cj.Poisson(4), **o), 3),
    "rare": (
        lambda **o: cj.expectation(
            lambda x: x > 30, NORMAL, proposal=cj.Truncated(cj.Laplace(30, 0.05), low=30), **o
        ),
        stats.norm.sf(30),
    ),
    "unnormalised": (
        lambda **o: cj.expectation(lambda x: x, lambda x: 900 - (x - 1) ** 2, proposal=cj.StudentT(4), **o),
        1,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_intervals_cover_as_often_as_they_claim(case):
    """The binomial bounds have a false-alarm rate of 1e-6."""
    run, truth = CASES[case]
    results = [run(draws=4000, seed=seed) for seed in range(200)]
    low, high = stats.binom.interval(1 - 1e-6, 200, 0.8)
    assert (
        low <= sum(abs(found.value - truth) < stats.norm.ppf(0.9) * found.error for found in results) <= high
    )
    assert sum(found.ok for found in results) >= 190


@pytest.mark.parametrize(
    "run",
    [
        lambda seed: cj.integrate(lambda x: x**-0.8, 0, 1, seed=seed),
        lambda seed: cj.expectation(lambda x: x, cj.Cauchy(), seed=seed),
        lambda seed: cj.expectation(np.square, cj.Normal(0, 3), proposal=NORMAL, seed=seed),
        lambda seed: cj.expectation(lambda x: x > 4, NORMAL, seed=seed),
        lambda seed: cj.expectation(lambda x: x > 9, NORMAL, seed=seed),
    ],
)
def test_an_untrustworthy_error_says_so(run):
    for seed in range(3):
        assert "Do not trust" in repr(run(seed))


def test_effective_size_and_normaliser():
    found = cj.expectation(np.cos, lambda x: 3 - x * x / 2, proposal=cj.Normal(0, 2), seed=1)
    assert found.ess / found.draws == pytest.approx(math.sqrt(7) / 4, abs=0.01)  # 1 / E[weight^2]
    error = math.sqrt((4 / math.sqrt(7) - 1) / found.draws)
    assert found.log_normaliser == pytest.approx(3 + math.log(2 * math.pi) / 2, abs=5 * error)


def test_functions_of_one_point_give_the_same_answer():
    options = {"draws": 500, "seed": 1}
    assert cj.integrate(math.sin, 0, 1, **options).value == pytest.approx(
        cj.integrate(np.sin, 0, 1, **options).value
    )
    by_point, together = (
        cj.integrate(f, [0, 0], 1, **options) for f in (lambda x: x[0] * x[1], lambda x: x.prod(1))
    )
    assert by_point == together
    constant = cj.integrate(lambda x: 2, 1, 4, **options)
    assert (constant.value, constant.error, constant.ok) == (pytest.approx(6), 0, True)


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda: cj.integrate(np.log, -1, 1), "f is nan at"),
        (lambda: cj.integrate(np.sin, 1, 0), "below high"),
        (lambda: cj.integrate(np.sin, 0, np.inf), "proposal="),
        (lambda: cj.integrate(np.sin, -1, 1, proposal=cj.HalfNormal(1)), "cover"),
        (lambda: cj.integrate(np.sin, 0, 1, draws=10**12), "draws must be"),
        (lambda: cj.expectation(np.sin, NORMAL, proposal=cj.HalfNormal(1)), "biased"),
        (lambda: cj.expectation(np.sin, NORMAL, proposal=cj.Poisson(1)), "discrete"),
        (lambda: cj.expectation(np.sin, np.negative), "proposal="),
        (lambda: cj.expectation(np.sin, cj.Flat()), "improper"),
    ],
)
def test_bad_input(run, message):
    with pytest.raises(cj.ConjugoError, match=message):
        run()


def test_a_function_of_one_point_is_not_handed_them_all():
    found = cj.integrate(lambda x: np.sum(x**2) * x, 0, 1, draws=5000, seed=1)
    assert found.value == pytest.approx(0.25, abs=5 * 0.004)  # 5 standard errors


def test_a_point_mass_cannot_be_weighted():
    spiked = cj.Mixture([0.5, 0.5], [cj.PointMass(1), cj.Normal(0, 1)])
    with pytest.raises(cj.ConjugoError, match="point mass"):
        cj.expectation(lambda x: x, spiked, proposal=cj.Normal(0, 3))
