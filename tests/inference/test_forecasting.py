"""Forecasts and updates of series and processes, against the conditionals of dense normal distributions.

Hyperparameters are known, so the answers are closed forms. The bounds are those of `support.checks`.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import conjugo as cj
from conjugo import ir, kernels
from conjugo.results.findings import Kind
from support.checks import assert_moments

Y = np.array([1.2, 0.4, 1.9, 2.6, 2.1, 3.4, 2.8, 3.9])
N, NOISE = len(Y), 0.6
STEPS = np.arange(30)
WALK = 4 + 0.25 * np.minimum.outer(STEPS, STEPS)
AR = 0.25 / (1 - 0.64) * 0.8 ** abs(STEPS[:, None] - STEPS)


def walk():
    return cj.RandomWalk(0.5, start=cj.Normal(0, 2))


def recurrence(coefficients, start_sd=2):
    matrix, memory = np.eye(len(STEPS)), len(coefficients)
    for time in STEPS[memory:]:
        matrix[time, time - memory : time] = -np.array(coefficients)[::-1]
    root = np.linalg.inv(matrix) * np.where(memory > STEPS, start_sd, 0.5)
    return root @ root.T


def conditional(covariance, seen, new, y=Y, noise=NOISE, new_noise=NOISE):
    gain = covariance[np.ix_(new, seen)] @ np.linalg.inv(
        covariance[np.ix_(seen, seen)] + noise**2 * np.eye(len(y))
    )
    spread = covariance[np.ix_(new, new)] - gain @ covariance[np.ix_(seen, new)]
    return gain @ y, np.sqrt(np.diag(spread) + new_noise**2)


def fitted(m):
    return m.fit(seed=1, progress=False)


def by_rows(prior, times, y):
    m = cj.Model()
    m.observe("y", cj.Normal(m.param("level", prior, shape=len(y)), NOISE), y)
    return m


def by_index(prior, times, y):
    m = cj.Model()
    t = m.data("year", times)
    m.observe("y", cj.Normal(m.param("level", prior, shape=max(times) - 1999)[t - t.min()], NOISE), y)
    return m


def by_index_into_labels(prior, times, y):
    m = cj.Model()
    m.dimension("step", max(times) - 1999)
    m.observe("y", cj.Normal(m.param("level", prior, dims="step")[m.data("year", times) - 2000], NOISE), y)
    return m


def by_group(prior, times, y):
    m = cj.Model()
    year = m.group("year", times)
    m.observe("y", cj.Normal(m.param("level", prior, dims="year")[year], NOISE), y)
    return m


def by_group_and_shape(prior, times, y):
    m = cj.Model()
    year = m.group("year", times)
    m.observe("y", cj.Normal(m.param("level", prior, shape=len(y))[year], NOISE), y)
    return m


def by_dimension(prior, times, y):
    m = cj.Model()
    m.dimension("year", times)
    m.observe("y", cj.Normal(m.param("level", prior, dims="year"), NOISE), y, dims="year")
    return m


EVERY, SOME = list(range(N)), [0, 1, 2, 5, 6, 9, 10, 11]
SPELLINGS = [
    (by_rows, EVERY, [8, 9, 10]),
    (by_index, SOME, [15, 3, 12]),
    (by_index_into_labels, SOME, [15, 3, 12]),
    (by_group, EVERY, [14, 8, 2, 14]),
    (by_group, SOME, [15, 3, 12]),
    (by_group_and_shape, EVERY, [12, 9]),
    (by_dimension, EVERY, [12, 9]),
    (by_dimension, SOME, [15, 3, 12]),
]


def years(steps):
    return [2000 + step for step in steps]


@pytest.mark.parametrize(("build", "seen", "new"), SPELLINGS)
def test_each_spelling_forecasts_updates_and_is_saved(build, seen, new, tmp_path):
    fitted(build(walk(), years(seen), Y)).save(tmp_path / "fit.nc")
    fit = cj.load(tmp_path / "fit.nc")
    predicted = fit.predict(3 if build is by_rows else {"year": years(new)}, seed=1)
    assert_moments(predicted["y"], *conditional(WALK, seen, new))
    assert_moments(predicted.expected("y"), *conditional(WALK, seen, new, new_noise=0))

    more = np.linspace(3, 5, len(new))
    later = fit.update({"year": years(new), "y": more})
    later.save(tmp_path / "later.nc")
    ahead = [11, 12] if build is by_rows else [17, 20]
    predicted = cj.load(tmp_path / "later.nc").predict({"year": years(ahead)}, seed=2)
    assert_moments(predicted["y"], *conditional(WALK, seen + new, ahead, np.append(Y, more)))
    assert list(later) == ["level"]


@pytest.mark.parametrize(
    ("prior", "covariance"),
    [
        (cj.RandomWalk(0.5), recurrence([1], 1e3)),
        (cj.RandomWalk(0.5, 2, cj.Normal(0, 2)), recurrence([2, -1])),
        (cj.Seasonal(3, 0.5, cj.Normal(0, 2)), recurrence([-1, -1])),
        (cj.AR(0.8, 0.5), AR),
    ],
)
def test_each_series_goes_on_across_gaps(prior, covariance):
    predicted = fitted(by_group(prior, years(SOME), Y)).predict({"year": years([16, 4, 13])}, seed=1)
    assert_moments(predicted["y"], *conditional(covariance, SOME, [16, 4, 13]))
    assert_moments(predicted["level"][2013], *np.ravel(conditional(covariance, SOME, [13], new_noise=0)))


def test_a_walk_that_sums_to_zero_leaves_the_level_to_an_intercept():
    m = cj.Model()
    level = m.param("a", cj.Flat()) + m.param("level", cj.RandomWalk(0.5, sum_to_zero=True), shape=N)
    m.observe("y", cj.Normal(level, NOISE), Y)
    fit = fitted(m)
    assert_moments(fit["a"], Y.mean(), NOISE / N**0.5)
    assert_moments(fit.predict(2, seed=1)["y"], *conditional(recurrence([1], 1e3), EVERY, [8, 9]))


def test_months_are_forecast_by_the_calendar():
    months = pd.date_range("2023-07-31", periods=12, freq="ME")
    fit = fitted(by_group(walk(), months[:N], Y))
    assert_moments(fit.predict({"year": months[[11, 8]]}, seed=1)["y"], *conditional(WALK, EVERY, [11, 8]))
    for label, message in [
        ("2024-04-15", "not a whole number of steps"),
        ("2023-05-31", "before the series"),
    ]:
        with pytest.raises(cj.ConjugoError, match=f"{label}' is {message}"):
            fit.predict({"year": [label]})


def test_a_walk_for_each_group_gains_times_and_groups():
    m = cj.Model()
    shop, year = m.group("shop", ["a"] * N + ["b"] * N), m.group("year", years(EVERY) * 2)
    m.observe("y", cj.Normal(m.param("level", walk(), dims=("shop", "year"))[shop, year], NOISE), [*Y, *-Y])
    predicted = fitted(m).predict({"shop": ["a", "b", "c"], "year": [2010] * 3}, seed=1)
    (mean,), (sd,) = conditional(WALK, EVERY, [10])
    assert_moments(predicted["y"], [mean, -mean, 0], [sd, sd, np.hypot(WALK[10, 10] ** 0.5, NOISE)])


def test_a_wide_table_of_series_is_forecast_in_time():
    m = cj.Model()
    m.observe("y", cj.Normal(m.param("level", walk(), shape=(2, N)), NOISE), [Y, -Y])
    fit, (mean, sd) = fitted(m), conditional(WALK, EVERY, [8, 9, 10])
    assert_moments(fit.predict(3, seed=1)["y"], [mean, -mean], [sd, sd])
    assert fit.update({"y": np.ones((2, 3))})["level"].shape == (2, 11)


def test_an_observed_autoregression_is_forecast_with_its_regression():
    y, x = np.where(np.isin(EVERY, [2, 7]), np.nan, Y), np.sin(STEPS)
    m = cj.Model()
    m.observe("y", cj.AR(0.8, 0.5, mean=m.param("b", cj.Normal(0, 2)) * m.data("x", x[:N])), y)
    fit, covariance, seen = fitted(m), AR + 4 * np.outer(x, x), [0, 1, 3, 4, 5, 6]
    expected = conditional(covariance, seen, [2, 7, 8, 9], y[seen], 0, 0)
    assert_moments(fit.predict({"x": x[8:10]}, seed=1)["y"], *(part[2:] for part in expected))
    assert_moments(fit.predict(seed=1)["y"][7], *(part[1] for part in expected))
    later = fit.update({"x": x[8:10], "y": [1, 2]}).predict({"x": x[10:12]}, seed=1)
    assert_moments(later["y"], *conditional(covariance, [*seen, 8, 9], [10, 11], [*y[seen], 1, 2], 0, 0))


def test_an_observed_series_with_labels_is_forecast_across_gaps():
    m = cj.Model()
    m.dimension("year", years(SOME))
    m.observe("y", cj.AR(0.8, 0.5, m.param("mu", cj.Normal(0, 2))), Y, dims="year")
    predicted = fitted(m).predict({"year": years([14, 4])}, seed=1)
    assert_moments(predicted["y"], *conditional(AR + 4, SOME, [14, 4], Y, 0, 0))
    assert predicted.expected("y").sd()[0] < predicted["y"].sd()[0]


def sliced(m, a):
    y = m.data("y", Y)
    m.observe("y", cj.Normal(a + 0.5 * y[1:-1] + 0.3 * y[:-2], NOISE), y[2:])


def scanned(m, a):
    y = m.data("y", Y[2:])
    means = cj.scan(lambda last, one: ((one, last[0]), a + 0.5 * last[0] + 0.3 * last[1]), (Y[1], Y[0]), y)[1]
    m.observe("y", cj.Normal(means, NOISE), y)


def padded(m, a):
    y = m.data("y", Y[2:])
    first = cj.concatenate([Y[1], y[:-1]])
    m.observe("y", cj.Normal(a + 0.5 * first + 0.3 * cj.concatenate([Y[0], first[:-1]]), NOISE), y)


@pytest.mark.parametrize("declare", [sliced, scanned, padded])
@pytest.mark.parametrize("new", [4, {"y": [np.nan] * 4}, {"y": [50] * 4}])
def test_lags_of_the_response_are_its_own_draws(declare, new, tmp_path):
    m = cj.Model()
    declare(m, m.param("a", cj.Flat()))
    fitted(m).save(tmp_path / "fit.nc")
    residuals, means, impulse = Y[2:] - 0.5 * Y[1:-1] - 0.3 * Y[:-2], list(Y), [0, 1]
    for _ in range(4):
        means.append(residuals.mean() + 0.5 * means[-1] + 0.3 * means[-2])
        impulse.append(0.5 * impulse[-1] + 0.3 * impulse[-2])
    variances = NOISE**2 * (
        np.cumsum(np.square(impulse[1:5])) + np.cumsum(impulse[1:5]) ** 2 / len(residuals)
    )
    assert_moments(cj.load(tmp_path / "fit.nc").predict(new, seed=1)["y"], means[N:], np.sqrt(variances))


def test_two_responses_read_each_others_past():
    m = cj.Model()
    u, v, b = m.data("u", Y), m.data("v", Y[::-1]), m.param("b", cj.Normal(0, 1e-6))
    m.observe("u", cj.Normal(b + 0.5 * v[:-1], 1), u[1:])
    m.observe("v", cj.Normal(u[1:] - u[:-1], 1), v[1:])
    predicted = fitted(m).predict(2, seed=1)
    first = 0.5 * Y[0]
    assert_moments(predicted["u"], [first, 0.5 * (first - Y[-1])], [1, 1.5**0.5])
    assert_moments(predicted["v"][0], first - Y[-1], 2**0.5)


def test_a_chain_of_states_indexes_by_its_own_draws():
    m = cj.Model()
    y = m.data("y", [0, 0, 1, 1, 1, 1, 0, 1])
    m.observe("y", cj.Bernoulli(m.param("p", cj.Beta(1, 1), shape=2)[y[:-1]]), y[1:])
    stay, enter = cj.Beta(4, 2), cj.Beta(3, 2)
    second = stay.var() + stay.mean() ** 2 + (1 - stay.mean()) * enter.mean()
    assert_moments(fitted(m).predict(2, seed=1)["y"], [stay.mean(), second])


def test_a_running_sum_goes_on():
    m = cj.Model()
    m.observe("y", cj.Normal(cj.cumsum(m.param("steps", cj.Normal(0, 0.5), shape=N)), NOISE), Y)
    assert_moments(fitted(m).predict(3, seed=1)["y"], *conditional(WALK - 3.75, EVERY, [8, 9, 10]))


def test_forecasts_that_would_be_wrong_are_refused():
    m = cj.Model()
    m.dimension("year", years(EVERY))
    y = m.data("y", Y, dims="year")
    m.observe("y", cj.Normal(m.param("a", cj.Flat()) + cj.concatenate([0, y[:-1]]), 1), y)
    with pytest.raises(cj.ConjugoError, match="every year after 2007"):
        fitted(m).predict({"year": [2010]})
    m = cj.Model()
    y = m.data("y", Y)
    m.observe("z", cj.Normal(m.param("a", cj.Flat()) + cj.log(y[:-1]), 1), cj.log(y[1:]))
    with pytest.raises(cj.ConjugoError, match="from one array"):
        fitted(m).predict(2)
    with pytest.raises(cj.ConjugoError, match="steps past the end"):
        fitted(by_group(walk(), years(EVERY), Y)).predict({"year": [10**7]})


X = np.array([0, 0.4, 1.1, 1.5, 2.9, 3.0, 4.2, 5, 2.2, 5.7, -0.5, 0.4])
SMOOTH = 4 * np.exp(-0.5 * (X[:, None] - X) ** 2 / 1.5**2)


def process(observed, basis):
    m, kernel = cj.Model(), kernels.SquaredExponential(1.5, 2)
    x, mean = m.data("x", X[:N]), m.param("a", cj.Normal(0, 1))
    if observed:
        m.observe("y", cj.GaussianProcess(x, kernel + kernels.WhiteNoise(NOISE), mean, basis=basis), Y)
    else:
        m.observe("y", cj.Normal(mean + m.param("f", cj.GaussianProcess(x, kernel, basis=basis)), NOISE), Y)
    return m


@pytest.mark.parametrize("observed", [False, True])
@pytest.mark.parametrize("basis", [None, True])
def test_a_process_is_predicted_from_its_conditional(observed, basis, tmp_path):
    fitted(process(observed, basis)).save(tmp_path / "fit.nc")
    fit = cj.load(tmp_path / "fit.nc")
    assert fit.diagnostics.ok
    errors = [1e-5 if basis else 0] * 2  # of the basis itself
    assert_moments(
        fit.predict({"x": X[N:]}, seed=1)["y"], *conditional(SMOOTH + 1, EVERY, [8, 9, 10, 11]), *errors
    )
    later = fit.update({"x": X[8:10], "y": [2, 4]}).predict({"x": X[10:]}, seed=1)
    assert_moments(later["y"], *conditional(SMOOTH + 1, list(range(10)), [10, 11], [*Y, 2, 4]), *errors)


def test_a_process_over_groups_takes_inputs_for_new_ones():
    m = cj.Model()
    site = m.group("site", list("abcdefgh"))
    f = m.param("f", cj.GaussianProcess(m.data("x", X[:N], dims="site"), kernels.SquaredExponential(1.5, 2)))
    m.observe("y", cj.Normal(f[site], NOISE), Y)
    predicted = fitted(m).predict({"site": ["z", "b"], "x": [X[9], X[1]]}, seed=1)
    assert_moments(predicted["y"], *conditional(SMOOTH, EVERY, [9, 1]))
    assert_moments(predicted["f"]["z"], *np.ravel(conditional(SMOOTH, EVERY, [9], new_noise=0)))


def test_a_basis_says_where_it_falls_short():
    fit = fitted(process(False, True))
    with pytest.raises(cj.ConjugoError, match="do not reach as far as the new input 1"):
        fit.predict({"x": [3, 40]})
    for poor in (fit.update({"x": [40], "y": [1]}), fitted(process(False, 4))):
        assert [finding.kind for finding in poor.diagnostics.findings] == [Kind.APPROXIMATION]


def effects(prior, labels, y):
    m = cj.Model()
    area = m.group("area", labels)
    m.observe("y", cj.Normal(m.param("u", prior, dims="area")[area], NOISE), y)
    return m


PATH = sparse.diags_array([np.ones(3)] * 2, offsets=[1, -1]).tocsr()


@pytest.mark.parametrize(
    "prior",
    [
        cj.ICAR(PATH, 1),
        cj.CAR(PATH, 0.5, 1),
        cj.BYM2(PATH, 0.5, 1),
        cj.SumToZeroNormal(1),
        cj.MultivariateNormal(precision=3 * sparse.eye_array(4) - PATH),
    ],
)
def test_a_map_is_saved_and_updated_but_has_no_new_areas(prior, tmp_path):
    labels = list("abcdabcd")
    effects(prior, labels[:5], Y[:5]).fit(seed=1, draws=100).save(tmp_path / "fit.nc")
    fit = cj.load(tmp_path / "fit.nc")
    later, whole = fit.update({"area": labels[5:], "y": Y[5:]}), effects(prior, labels, Y).structure
    values = {name: draws[0] for name, draws in later.posterior.values(whole.parameters).items()}
    assert np.isclose(*ir.evaluate([later.plan.model.log_joint, whole.log_joint], values))
    assert fit.predict({"area": ["c"]}, seed=1)["y"].shape == (1,)
    with pytest.raises(cj.ConjugoError, match="The fit has no area 'z'"):
        fit.predict({"area": ["z"]})


def test_effects_that_sum_to_zero_take_in_a_new_group():
    fit = effects(cj.SumToZeroNormal(1), list("acd"), Y[:3]).fit(seed=1).update({"area": ["b"], "y": Y[3:4]})
    covariance = np.eye(4) - 1 / 4
    assert_moments(fit["u"], *conditional(covariance, [0, 2, 3, 1], [0, 1, 2, 3], Y[:4], new_noise=0))


def test_a_series_with_gaps_and_a_flat_start_is_calibrated():
    """The check raises a false alarm once in a hundred."""
    m = cj.Model()
    t = m.group("t", SOME)
    level = m.param("level", cj.RandomWalk(m.param("sd", cj.Gamma(8, rate=8))), dims="t")
    m.observe("y", cj.Normal(level[t], NOISE), Y)
    assert "flat start" in m.prior_predictive(10, seed=1).notes[0]
    assert m.calibrate(30, seed=1, draws=200, chains=2).ok
