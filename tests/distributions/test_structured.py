"""Series, maps and processes against dense normal distributions that are built from their definitions."""

import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import conjugo as cj
from conjugo import ir, kernels
from conjugo.distributions import ZeroSum
from conjugo.distributions.stationarity import Stationary
from conjugo.model.sites import approximations
from support.checks import assert_moments

N = 9
PAIRS = [(0, 1), (1, 2), (0, 2), (2, 3), (5, 6), (6, 7), (7, 8)]  # two parts, and 4 is an island
W = np.zeros((N, N))
W[tuple(np.transpose(PAIRS))] = [1, 1, 2, 1, 1, 0.5, 1]
W += W.T
D = np.diag(W.sum(1) + (W.sum(1) == 0))
X = np.array([0, 0.3, 0.9, 1.0, 2.2, 2.9, 3.3, 4.5, 5])
GAPS = abs(X[:, None] - X)


def recurrence(coefficients, sd, start_mean, start_sd, length=N):
    memory = len(coefficients)
    matrix = np.eye(length)
    for time in range(memory, length):
        matrix[time, time - memory : time] = -np.array(coefficients)[::-1]
    root, first = np.linalg.inv(matrix), np.arange(length) < memory
    return root @ (first * start_mean), (root * np.where(first, start_sd, sd) ** 2) @ root.T


def stationary(coefficients, sd, length=N):
    covariance = recurrence(coefficients, sd, 0, 1, 300 + length)[1]
    return covariance[-length:, -length:]


def scaled_field():
    covariance = np.linalg.pinv(D - W, hermitian=True, rtol=1e-10)
    for part in (slice(0, 4), slice(5, 9)):
        covariance[part, part] /= stats.gmean(np.diag(covariance)[part])
    return covariance


def centred(mean, covariance):
    centring = np.eye(N) - 1 / N
    return centring @ mean, centring @ covariance @ centring


def walk_from_slope():
    mean, covariance = recurrence([1], 0.7, 1, 2, N - 1)
    sums = np.tri(N, N - 1, -1)
    return centred(sums @ mean, sums @ covariance @ sums.T)


START = cj.Normal(1, 2)
CASES = {
    "walk": (cj.RandomWalk(0.7, start=START, length=N), *recurrence([1], 0.7, 1, 2)),
    "walk from a number": (cj.RandomWalk(0.7, start=3, length=N), *recurrence([1], 0.7, 3, 0.7)),
    "walk 2": (cj.RandomWalk(0.7, 2, START, length=N), *recurrence([2, -1], 0.7, 1, 2)),
    "centred walk": (cj.RandomWalk(0.7, sum_to_zero=True, length=N), *centred(*recurrence([1], 0.7, 0, 1))),
    "centred walk 2": (cj.RandomWalk(0.7, 2, START, sum_to_zero=True, length=N), *walk_from_slope()),
    "season": (cj.Seasonal(4, 0.3, START, length=N), *recurrence([-1] * 3, 0.3, 1, 2)),
    "ar 1": (cj.AR(-0.8, 0.5, 2, length=N), 2, stationary([-0.8], 0.5)),
    "ar 3": (cj.AR([0.9, -0.5, 0.3], 0.5, X, length=N), X, stationary([0.9, -0.5, 0.3], 0.5)),
    "zero sum": (cj.SumToZeroNormal(2, length=N), *centred(np.zeros(N), 4 * np.eye(N))),
    "icar": (cj.ICAR(W, 2), 0, 4 * np.linalg.pinv(D - W, hermitian=True, rtol=1e-10)),
    "scaled icar": (cj.ICAR(W, 2, scaled=True), 0, 4 * scaled_field()),
    "car": (cj.CAR(W, 0.8, 2), 0, 4 * np.linalg.inv(D - 0.8 * W)),
    "sparse": (cj.MultivariateNormal(X, precision=sparse.csr_array(D - W / 2)), X, np.linalg.inv(D - W / 2)),
    "process": (cj.GaussianProcess(X, kernels.Exponential(2, 3), 1), 1, 9 * np.exp(-GAPS / 2)),
}
FULL_RANK = [name for name, case in CASES.items() if not isinstance(case[0].support, ZeroSum)]


def dense(mean, covariance):
    return stats.multivariate_normal(mean + np.zeros(len(covariance)), covariance, allow_singular=True)


def assert_normal(draws, mean, covariance):
    """Means and covariances within 6 standard errors, which raises a false alarm once in ten million."""
    count, variances = len(draws), np.diag(covariance)
    assert (abs(draws.mean(0) - mean) <= 6 * np.sqrt(variances / count) + 1e-9).all()
    errors = np.sqrt((np.outer(variances, variances) + covariance**2) / count)
    assert (abs(np.cov(draws.T) - covariance) <= 6 * errors + 1e-9).all()


@pytest.mark.parametrize("name", CASES)
def test_density_draws_and_moments(name):
    law, mean, covariance = CASES[name]
    draws = law.sample(4000, seed=1)
    assert law.logpdf(draws[:5]) == pytest.approx(dense(mean, covariance).logpdf(draws[:5]), rel=1e-7)
    assert_normal(draws, mean, covariance)
    assert law.mean() == pytest.approx(mean + np.zeros(N), abs=1e-12)
    if "centred" not in name:
        assert law.var() == pytest.approx(np.diag(covariance))
    assert pickle.loads(pickle.dumps(law)).logpdf(draws[0]) == law.logpdf(draws[0])


@pytest.mark.parametrize("name", FULL_RANK)
def test_missing_values_are_integrated_out_and_drawn_given_the_rest(name):
    law, mean, covariance = CASES[name]
    mean, values = mean + np.zeros(N), law.sample(3, seed=2)
    values[0, [0, 3, 4, 7, 8]] = values[1, [5, 8]] = values[2, 8] = np.nan
    m = cj.Model()
    m.observe("y", law, values)
    expected = [
        dense(mean[at], covariance[at][:, at]).logpdf(row[at]) for row in values for at in [row == row]
    ]
    assert m.structure.observations[0].pointwise.value == pytest.approx(expected, rel=1e-7)

    completed = law.complete(np.broadcast_to(values, (1500, 3, N)), np.random.default_rng(1))
    for row, draws in zip(values, completed.swapaxes(0, 1), strict=True):
        seen = row == row
        gain = covariance[:, seen] @ np.linalg.inv(covariance[seen][:, seen])
        centre, spread = mean + gain @ (row - mean)[seen], covariance - gain @ covariance[seen]
        assert_normal(draws[:, ~seen], centre[~seen], spread[~seen][:, ~seen])
        assert law.complete(row, None) == pytest.approx(centre, abs=1e-6)


def log_joint(model, **values):
    return float(ir.evaluate([model.structure.log_joint], values)[0])


@pytest.mark.parametrize(
    "prior",
    [
        lambda sd: cj.RandomWalk(sd, 2, cj.Normal(sd, 1)),
        lambda sd: cj.Seasonal(3, sd, start=0),
        lambda sd: cj.AR(cj.stack([sd / 4, -0.3], -1), sd, mean=sd[..., None]),
        lambda sd: cj.SumToZeroNormal(sd),
        lambda sd: cj.ICAR(W, sd),
        lambda sd: cj.CAR(W, sd / 4, sd),
        lambda sd: cj.GaussianProcess(X, kernels.Matern32(sd[..., None], sd)),
    ],
)
def test_a_batch_is_its_members_side_by_side(prior):
    m, sds = cj.Model(), np.array([0.5, 3.0])
    x = m.param("x", prior(m.param("sd", cj.Uniform(0.4, 3.1), shape=2)), shape=(2, N))
    values = m.prior_predictive(3, seed=1)["x"].draws[0, 0]
    each = [prior(ir.constant(sd)).logpdf(row) for sd, row in zip(sds, values, strict=True)]
    assert x.shape == (2, N)
    assert log_joint(m, sd=sds, x=values) == pytest.approx(sum(each) - 2 * np.log(2.7))


def test_zero_sum_coordinates_are_orthonormal():
    support = ZeroSum([1, 0, -1, 0, 1, 0, -1, 0])
    assert support.free_shape((3, 8)) == (3, 6)
    basis, log_jacobian = support.constrain(ir.constant(np.eye(6)), (6, 8))
    assert basis.value @ basis.value.T == pytest.approx(np.eye(6))
    assert basis.value @ (support.components[:, None] == [0, 1]) == pytest.approx(0)
    assert support.unconstrain(basis).value == pytest.approx(np.eye(6))
    assert log_jacobian.value == 0
    assert support.contains(basis).value.all()
    assert not support.contains(basis + 0.1).value.any()


def test_an_autoregression_that_is_not_stationary_has_no_density():
    m = cj.Model()
    m.param("x", cj.AR(m.param("phi", cj.Normal(0, 1), shape=3), 1), shape=N)
    for phi in np.random.default_rng(1).normal(0, 0.7, (40, 3)):
        inside = (abs(np.roots([1, *-phi])) < 1).all()
        density = log_joint(m, phi=phi, x=X)
        assert np.isfinite(density) if inside else density == -np.inf
    drawn = m.prior_predictive(50, seed=1)["phi"].draws[0]
    assert all((abs(np.roots([1, *-phi])) < 1).all() for phi in drawn)


@pytest.mark.parametrize("order", [1, 2, 5])
def test_stationary_coordinates_have_their_jacobian(order):
    support, free = Stationary(order), np.random.default_rng(order).normal(size=order)
    value, log_jacobian = (one.value for one in support.constrain(ir.constant(free), (order,)))
    moved = [
        support.constrain(ir.constant(free + h * np.eye(order)), (order,) * 2)[0].value for h in (1e-6, -1e-6)
    ]
    assert log_jacobian == pytest.approx(np.linalg.slogdet(np.subtract(*moved) / 2e-6)[1], abs=1e-6)
    assert support.unconstrain(ir.constant(value)).value == pytest.approx(free)
    assert (abs(np.roots([1, *-value])) < 1).all()


@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_sampler_does_not_run_into_the_edge_of_stationarity(shape):
    """The answer is by importance sampling from the prior, with an error of under 0.005."""
    m = cj.Model()
    m.observe("y", cj.AR(m.param("phi", cj.Normal(0, 1), shape=shape), 1), X)
    draws = np.random.default_rng(1).normal(size=(400_000, *shape))
    weights = np.exp(
        ir.evaluate_draws([m.structure.observations[0].pointwise], {"phi": draws}, len(draws))[0]
    )
    fit = m.fit(seed=1, sampler="nuts", repair=False, progress=False)
    assert fit.diagnostics.divergences <= 20
    assert_moments(fit["phi"], weights @ draws / weights.sum(), mean_error=0.005)


def test_a_car_too_large_for_eigenvalues_has_its_density():
    size = 1200
    ring = np.roll(np.eye(size), 1, 0) + np.roll(np.eye(size), -1, 0)
    x = np.random.default_rng(1).normal(size=size)
    m = cj.Model()
    m.param("x", cj.CAR(sparse.csr_array(ring), m.param("rho", cj.Flat()), 0.5))
    eigenvalues = 4 * (2 - 1.2 * np.cos(2 * np.pi * np.arange(size) / size))  # of a circulant precision
    square = 4 * (2 * x @ x - 0.6 * x @ ring @ x)
    expected = (np.log(eigenvalues / (2 * np.pi)).sum() - square) / 2
    assert log_joint(m, x=x, rho=0.6) == pytest.approx(expected, rel=1e-12)
    assert log_joint(m, x=x, rho=1.2) == -np.inf


def test_a_car_and_sums_of_sparse_matrices_have_the_same_density():
    links, degrees = sparse.csr_array(W), sparse.csr_matrix(D)
    priors = [
        lambda tau, rho: cj.CAR(W, rho, tau**-0.5),
        lambda tau, rho: cj.MultivariateNormal(precision=tau * (degrees - rho * links)),
        lambda tau, rho: cj.MultivariateNormal(0, precision=(D - rho * links) / (1 / tau)),
        lambda tau, rho: cj.MultivariateNormal(0, precision=tau * (degrees - 0.6 * links)),
    ]
    for prior in priors:
        m = cj.Model()
        m.param("x", prior(m.param("tau", cj.HalfFlat()), m.param("rho", cj.Flat())))
        expected = dense(0, np.linalg.inv(3 * (D - 0.6 * W))).logpdf(X)
        assert log_joint(m, tau=3, rho=0.6, x=X) == pytest.approx(expected)
        assert prior is priors[-1] or log_joint(m, tau=3, rho=1.2, x=X) == -np.inf


def test_bym2_mixes_a_scaled_field_with_independent_effects():
    covariance = 4 * (0.3 * np.eye(N) + 0.7 * scaled_field())
    m = cj.Model()
    m.param("u", cj.BYM2(W, 0.7, 2))
    assert m.structure.reported == ["u"]
    assert_normal(m.prior_predictive(4000, seed=1)["u"].draws[0], 0, covariance)
    assert_normal(cj.BYM2(W, 0.7, 2).sample(4000, seed=1), 0, covariance)


@pytest.mark.parametrize("slab", [None, 2.0])
def test_the_horseshoe_has_a_local_scale_for_each_element(slab):
    m, local, beta = cj.Model(), np.array([0.2, 30]), np.array([0.1, -4])
    m.param("beta", cj.Horseshoe(0.5, slab=slab), shape=2)
    sd = 0.5 * local if slab is None else ((0.5 * local) ** -2 + slab**-2) ** -0.5
    expected = stats.halfcauchy.logpdf(local).sum() + stats.norm(0, sd).logpdf(beta).sum()
    assert log_joint(m, beta=beta, **{"_local(beta)": local}) == pytest.approx(expected)
    assert m.structure.reported == ["beta"]


NAMES = list("ihgfedcba")
NAMED_PAIRS = [(NAMES[one], NAMES[other]) for one, other in PAIRS]
ONES = (W > 0).astype(int)


def on_map(graph, labels=NAMES):
    m = cj.Model()
    m.group("area", labels)
    m.param("u", cj.ICAR(graph, 1), dims="area")
    return m


@pytest.mark.parametrize(
    "graph",
    [
        ONES[::-1, ::-1].tolist(),
        sparse.coo_matrix(ONES[::-1, ::-1]),
        pd.DataFrame(ONES, NAMES, NAMES),
        nx.relabel_nodes(nx.from_numpy_array(ONES), dict(enumerate(NAMES))),
        [*NAMED_PAIRS, ("e", None)],
        pd.DataFrame(
            [*NAMED_PAIRS, *(pair[::-1] for pair in NAMED_PAIRS), ("e", None)], columns=["from", "to"]
        ),
        {name: np.array(NAMES)[row > 0].tolist() for name, row in zip(NAMES, ONES, strict=True)},
    ],
)
def test_every_form_of_graph_is_matched_to_the_labels(graph):
    law = cj.ICAR(ONES, 1)
    values = law.sample(seed=1)
    assert log_joint(on_map(graph), u=values[::-1]) == pytest.approx(law.logpdf(values))


def test_a_listed_area_in_no_pair_is_an_island():
    m = cj.Model()
    m.dimension("area", NAMES)
    m.param("u", cj.ICAR(NAMED_PAIRS, 1), dims="area")
    m.param("v", cj.ICAR(np.array(PAIRS), 1), shape=N)
    for parameter in m.structure.parameters.values():
        assert parameter.support.components.tolist() == [0, 0, 0, 0, -1, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (np.triu(ONES), "not symmetric: area 'a' has the neighbour 'b'"),
        (ONES + np.diag(np.arange(N) == 3), "area 'd' its own neighbour"),
        (-ONES, "area 'a' to 'b' with the weight -1"),
        (ONES[:4, :4], "4 areas, but the dimension area has 9"),
        (ONES[:4], "has shape"),
        (NAMED_PAIRS, "lacks the area 'e'"),
        ([*NAMED_PAIRS, ("e", "Atlantis")], "has the area 'Atlantis'"),
        (nx.DiGraph([*NAMED_PAIRS, ("e", "a")]), "not symmetric"),
        ("map.shp", "A graph is"),
    ],
)
def test_a_bad_graph_is_refused_by_the_name_of_the_area(graph, message):
    with pytest.raises(cj.ConjugoError, match=message):
        on_map(graph)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda m: m.param("x", cj.RandomWalk(1)), "no length"),
        (lambda m: m.param("x", cj.RandomWalk(1, 2), shape=2), "needs more values"),
        (lambda m: m.param("x", cj.RandomWalk(np.ones(5)), shape=5), "one number for each series"),
        (lambda m: m.param("x", cj.RandomWalk(1, start=cj.HalfNormal(1)), shape=5), "over all numbers"),
        (lambda m: m.param("x", cj.AR([0.6, 0.5], 1), shape=5), "stationary"),
        (lambda m: m.param("x", cj.AR(0.5, 1, np.zeros(5)), shape=(5, 5)), "could run over either"),
        (lambda m: m.observe("x", cj.RandomWalk(1), X), "start="),
        (lambda m: cj.MultivariateNormal(precision=sparse.csr_array(D - W)), "singular"),
        (
            lambda m: cj.MultivariateNormal(precision=m.param("t", cj.HalfFlat()) * sparse.csr_array(D - W)),
            "sing",
        ),
        (lambda m: cj.MultivariateNormal(precision=sparse.csr_array(D - 2.5 * W)), "positive definite"),
        (lambda m: cj.MultivariateNormal(precision=sparse.csr_array(np.triu(D - W))), "symmetric"),
        (lambda m: cj.GaussianProcess(X, kernels.Matern32([1, 2])), "2 length scales for 1 inputs"),
        (lambda m: kernels.Matern32(-1), "lengthscale must be positive"),
        (
            lambda m: m.param("f", cj.GaussianProcess(np.arange(6000), kernels.RationalQuadratic(1, 1))),
            "5,000",
        ),
    ],
)
def test_refusals(declare, message):
    with pytest.raises(cj.ConjugoError, match=message):
        declare(cj.Model())


def test_a_failed_declaration_leaves_no_hidden_parameter():
    m = cj.Model()
    with pytest.raises(cj.ConjugoError):
        m.param("beta", cj.Horseshoe([1, 2, 3]), shape=2)
    assert not m.structure.parameters


@pytest.mark.parametrize(
    ("labels", "steps"),
    [
        ([2000, 2005, 2020, 2010], [0, 1, 2, 4]),
        (pd.to_datetime(["2020-01-31", "2020-02-29", "2020-05-31"]), [0, 1, 4]),
        (pd.to_datetime(["2020-02-21", "2020-02-28", "2020-03-13"]), [0, 1, 3]),
        (pd.to_datetime(["2020-02-28 23:00", "2020-02-29 00:00", "2020-02-29 03:00"]), [0, 1, 4]),
        (pd.PeriodIndex(["2020Q3", "2020Q4", "2021Q2"], freq="Q"), [0, 1, 3]),
        (["2020-11", "2020-12", "2021-02"], [0, 1, 3]),
        ([202011, 202012, 202102], [0, 1, 3]),
        ([1990.0, 1990.083, 1990.25, 1991.0], [0, 1, 3, 12]),
        (["week1", "week2", "week10"], [0, 9, 1]),
    ],
)
def test_labels_are_placed_in_time(labels, steps):
    m = cj.Model()
    m.group("time", labels)
    m.param("x", cj.RandomWalk(1, start=0), dims="time")
    assert m.structure.reported == ["x"]
    assert_normal(m.prior_predictive(3000, seed=1)["x"].draws[0], 0, 1 + np.minimum.outer(steps, steps))


def test_an_observed_series_may_skip_times():
    times, values = np.array([0, 1, 4, 5, 8]), np.array([1, 0.5, np.nan, 2, 1])
    m = cj.Model()
    m.dimension("time", times)
    m.observe("y", cj.AR([0.5, 0.2], 1), values, dims="time")
    seen = times[values == values]
    expected = dense(0, stationary([0.5, 0.2], 1)[seen][:, seen]).logpdf(values[values == values])
    assert log_joint(m) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["Jan", "Feb", "Mar"], "which comes first"), ([0.1, 0.2371, 0.9113], "evenly spaced")],
)
def test_labels_that_are_not_times_are_refused(labels, message):
    m = cj.Model()
    m.group("time", labels)
    with pytest.raises(cj.ConjugoError, match=message):
        m.param("x", cj.RandomWalk(1), dims="time")


def test_kernels_follow_their_formulas():
    from scipy.special import gamma, kv

    def matern(smoothness, r):
        r = np.sqrt(2 * smoothness) * np.maximum(r, 1e-12)
        return 2 ** (1 - smoothness) / gamma(smoothness) * r**smoothness * kv(smoothness, r)

    points = np.column_stack([X, X[::-1] ** 2])
    scaled = np.hypot(GAPS / 2, (points[:, 1, None] - points[:, 1]) / 9)
    for kernel, smoothness in ((kernels.Exponential, 0.5), (kernels.Matern32, 1.5), (kernels.Matern52, 2.5)):
        assert kernel([2, 9], 3)(points) == pytest.approx(9 * matern(smoothness, scaled))
    mixed = 2 * kernels.SquaredExponential(3, columns=0) * kernels.Periodic(
        2, 0.7, columns=0
    ) + kernels.Linear(2)
    periodic = np.exp(-2 * np.sin(np.pi * GAPS / 2) ** 2 / 0.49)
    assert mixed(points) == pytest.approx(2 * np.exp(-(GAPS**2) / 18) * periodic + 4 * points @ points.T)
    rest = kernels.RationalQuadratic(2, 3) + kernels.WhiteNoise(2) + kernels.Constant(3)
    assert rest(X) == pytest.approx((1 + GAPS**2 / 24) ** -3 + 4 * np.eye(N) + 9)
    assert rest(X, X[:2]) == pytest.approx((1 + GAPS[:, :2] ** 2 / 24) ** -3 + 9)


@pytest.mark.parametrize(
    ("kernel", "width"),
    [
        (lambda length: kernels.SquaredExponential(length, 2), 1),
        (lambda length: 4 * kernels.Matern32(length), 1),
        (lambda length: kernels.Matern52(length) + kernels.Linear(0.3) + kernels.Constant(), 1),
        (lambda length: kernels.Periodic(1.7, length, 2), 1),
        (lambda length: kernels.SquaredExponential([length, 2 * length], 2), 2),
    ],
)
def test_basis_functions_have_the_kernels_covariance_across_the_prior(kernel, width):
    points = np.column_stack([X, X[::-1]])[:, :width]
    m = cj.Model()
    f = m.param("f", cj.GaussianProcess(points, kernel(m.param("length", cj.LogNormal(0, 0.3))), basis=True))
    weights = [one for name, one in m.structure.parameters.items() if name != "length"]
    zeros = {one.name: 0 for one in weights}
    for length in (0.5, 1, 2) if width == 1 else (0.85, 1, 1.2):  # a basis in two dimensions covers less
        blocks = []
        for one in weights:
            sds = np.diag(ir.evaluate([one.distribution.terms["scale"]], {"length": length})[0])
            others = {name: np.zeros((len(sds), *m.structure.quantity(name).shape)) for name in zeros}
            blocks.append(ir.evaluate_draws([f], others | {one.name: sds}, len(sds))[0])
        covariance, exact = np.vstack(blocks).T @ np.vstack(blocks), kernel(length)(points)
        assert covariance == pytest.approx(exact, abs=4e-3)
        share, variance = ir.evaluate(approximations(m.structure)["f"], {"length": length})
        assert share * variance == pytest.approx(abs(np.diag(exact - covariance)), abs=1e-9)


def test_long_series_and_large_maps_need_no_dense_matrix():
    grid = sparse.diags_array([np.ones(99)] * 2, offsets=[1, -1])
    m = cj.Model()
    sd, rho = m.param("sd", cj.HalfNormal(1)), m.param("rho", cj.Beta(1, 1))
    m.dimension("time", 100_000)
    m.param("walk", cj.RandomWalk(sd, 2), dims="time")
    m.param("field", cj.BYM2(sparse.kronsum(grid, grid), rho, sd))
    m.param("proper", cj.CAR(sparse.kronsum(grid, grid), rho, sd))
    assert max(node.size for node in ir.walk([m.structure.log_joint])) < 500_000
