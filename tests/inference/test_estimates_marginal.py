"""Empirical Bayes and MAP-II, against lme4, closed forms and brute-force integrals."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import conjugo as cj
from conjugo import ir
from conjugo.inference.estimates.coordinates import Coordinates
from conjugo.inference.estimates.nested import NestedLaplace
from support.checks import assert_moments

FLAT = dict.fromkeys(["Intercept", "coefficients"], cj.Flat())
FORMULAS = {
    "sleepstudy": "reaction ~ days + (days | subject)",
    "dyestuff": "yield ~ 1 + (1 | batch)",
    "dyestuff2": "yield ~ 1 + (1 | batch)",
    "penicillin": "diameter ~ 1 + (1 | plate) + (1 | sample)",
    "radon_mn": "log_radon ~ floor + (1 | county)",
}
# The coefficients, the group sds and any correlation, the residual sd, and the log likelihood.
LME4 = [
    ("sleepstudy", False, [251.405, 10.467], [23.781, 5.7168, 0.0813, 25.592], -875.9697),
    ("sleepstudy", True, [251.405, 10.467], [24.740, 5.9221, 0.0656, 25.592], -871.8141),
    ("dyestuff", False, [1527.5], [37.260, 49.510], -163.6635),
    ("dyestuff", True, [1527.5], [42.001, 49.510], -159.8271),
    ("dyestuff2", False, [5.6656], [0, 3.6532], -81.437),
    ("dyestuff2", True, [5.6656], [0, 3.7157], -80.914),
    ("penicillin", False, [22.972], [0.8456, 1.7706, 0.5499], -166.0942),
    ("penicillin", True, [22.972], [0.8467, 1.9316, 0.5499], -165.4303),
    ("radon_mn", False, [1.4612, -0.69264], [0.32446, 0.75516], -1081.825),
    ("radon_mn", True, [1.4616, -0.69299], [0.32822, 0.75559], -1085.653),
]


def by_formula(name, data):
    slope = {"sleepstudy": ["days"], "radon_mn": ["floor"]}.get(name, [])
    m = cj.regress(FORMULAS[name], data, priors=FLAT if slope else {"Intercept": cj.Flat()})
    return (
        m,
        ["Intercept", *slope],
        [name for name in m.encoder.order if name.startswith(("sd(", "cor(", "sigma"))],
    )


def sleepstudy_by_hand(data):
    m = cj.Model()
    subject = m.group("subject", data.subject)
    means = cj.stack([m.param(name, cj.Flat()) for name in "ab"])
    sds = cj.stack([m.param(name, cj.HalfNormal(50)) for name in ("sd_a", "sd_b")])
    correlations = m.param("correlations", cj.LKJ(2, 2))
    m.derive("rho", correlations[0, 1])
    z = m.param("z", cj.Normal(0, 1), dims=("subject", 2))
    own = means + z @ (sds[:, None] * cj.cholesky(correlations)).T
    m.observe(
        "y",
        cj.Normal(own[subject, 0] + own[subject, 1] * data.days, m.param("sigma", cj.HalfFlat())),
        data.reaction,
    )
    return m, ["a", "b"], ["sd_a", "sd_b", "rho", "sigma"]


def by_hand(name, data):
    if name == "sleepstudy":
        return sleepstudy_by_hand(data)
    m, response, *_ = cj.Model(), *FORMULAS[name].split()
    groups = [column for column in ("batch", "plate", "sample", "county") if column in data]
    mean = m.param("mu", cj.Flat())
    for at, group in enumerate(groups):
        index, sd = m.group(group, data[group]), m.param(f"sd_{group}", cj.HalfCauchy(1))
        if at:
            mean = mean + sd * m.param("z", cj.Normal(0, 1), dims=group)[index]
        else:
            mean = m.param("alpha", cj.Normal(mean, sd), dims=group)[index]
    if "floor" in data:
        mean = mean + m.param("beta", cj.Flat()) * data.floor
    m.observe("y", cj.Normal(mean, m.param("sigma", cj.HalfNormal(1))), data[response])
    return m, ["mu", "beta"][: 1 + ("floor" in data)], [*(f"sd_{group}" for group in groups), "sigma"]


@pytest.mark.parametrize("build", [by_formula, by_hand])
@pytest.mark.parametrize("name, restricted, coefficients, scales, height", LME4)
def test_lme4(shared, build, name, restricted, coefficients, scales, height):
    m, means, spreads = build(name, pd.read_csv(shared / f"data/{name}.csv"))
    est = m.empirical_bayes(spreads if restricted else None)
    assert [est[one] for one in means + spreads] == pytest.approx(coefficients + scales, rel=1e-4, abs=1e-4)
    assert est.objective == pytest.approx(height, abs=6e-4) and est.marginal == "exact"
    assert est.boundary == spreads[: name == "dyestuff2"] and est.ok == (name != "dyestuff2")


@pytest.mark.parametrize(
    "method, answer, tolerance",
    [
        (
            "laplace",
            [-1.3983, -0.9919, -1.1282, -1.5798, 0.6421, -92.027],
            8e-4,
        ),  # lme4's inner mode is rough
        ("quadrature", [-1.3992, -0.9914, -1.1278, -1.5795, 0.6475, -91.9834], 6e-5),
    ],
)
def test_cbpp(shared, method, answer, tolerance):
    m = cj.regress("incidence/size ~ factor(period) + (1 | herd)", shared / "data/cbpp.csv", "binomial")
    est = m.empirical_bayes(method=method)
    assert [*est.summary()["estimate"][:5], est.objective] == pytest.approx(answer, abs=tolerance)
    assert est.marginal == method and method in str(est).lower() and est.integrated == ["Intercept|herd"]


def test_election(shared):
    est = cj.regress(
        "bush ~ black + female + (1 | state)", shared / "data/election88.csv", "bernoulli"
    ).empirical_bayes()
    assert est.summary()["estimate"][:4].tolist() == pytest.approx(
        [0.43318, -1.8157, -0.11557, 0.40956], rel=1e-4
    )
    assert est.objective == pytest.approx(-7572.611, abs=1e-3)


def rates(successes, trials):
    m = cj.Model()
    a, b = (m.param(name, cj.Exponential(rate=0.5)) for name in "ab")
    m.derive("mean", a / (a + b))
    m.observe("y", cj.Binomial(trials, m.param("theta", cj.Beta(a, b), shape=len(successes))), successes)
    return m


def test_rat_tumours(shared):
    data = pd.read_csv(shared / "data/rat_tumours.csv")
    est = rates(data.tumours, data.rats).empirical_bayes()
    assert (est["a"], est["b"], est.objective) == pytest.approx((2.3416, 14.115, -156.5689), rel=4e-5)
    assert (est.maximised, est.integrated) == (["a", "b"], ["theta"]) and est.posterior.diagnostics.ok
    last = stats.beta(est["a"] + 4, est["b"] + 10)
    assert (est["theta"][70], est.se["theta"][70]) == pytest.approx((last.mean(), last.std()))
    assert est.posterior["theta"][70].interval(0.9) == pytest.approx(last.interval(0.9))


def test_pumps_at_both_levels(shared):
    data, m = pd.read_csv(shared / "data/pumps.csv"), cj.Model()
    alpha, beta = m.param("alpha", cj.Exponential(rate=1)), m.param("beta", cj.Gamma(2, rate=1))
    m.observe(
        "y", cj.Poisson(m.param("theta", cj.Gamma(alpha, rate=beta), shape=10) * data.time), data.failures
    )
    est = m.empirical_bayes()
    assert (est["alpha"], est["beta"]) == pytest.approx((0.82297, 1.2617), rel=5e-5)

    def loss(point):
        marginal = stats.nbinom.logpmf(data.failures, point[0], point[1] / (point[1] + data.time)).sum()
        return point[0] - stats.gamma.logpdf(point[1], 2) - marginal

    best, est = optimize.minimize(loss, [1, 1], method="Nelder-Mead", tol=1e-11), m.map2()
    assert (est["alpha"], est["beta"], est.objective) == pytest.approx((*best.x, -best.fun), rel=1e-6)


def test_missouri_has_no_finite_optimum(shared):
    data = pd.read_csv(shared / "data/missouri_cancer.csv")
    est = rates(data.deaths, data.at_risk).empirical_bayes()
    assert est.boundary == ["a", "b"] and est["a"] == est["b"] == math.inf
    assert est.objective == pytest.approx(
        stats.binom.logpmf(data.deaths, data.at_risk, 71 / 71478).sum(), abs=1e-7
    )
    assert [est["mean"], *est.posterior["theta"].mean()] == pytest.approx([71 / 71478] * 21, rel=1e-6)


def test_missouri_by_full_bayes(shared):
    data, m = pd.read_csv(shared / "data/missouri_cancer.csv"), cj.Model()
    logit_mean, log_size = m.param("logit_mean", cj.Flat()), m.param("log_size", cj.Logistic(0, 1))
    theta = m.param("theta", cj.Beta(mean=cj.expit(logit_mean), concentration=cj.exp(log_size)), shape=20)
    m.observe("y", cj.Binomial(data.at_risk, theta), data.deaths)
    mode, fit = m.map2(), m.fit(seed=1)
    assert (mode["logit_mean"], mode["log_size"]) == pytest.approx((-6.818794, 7.57452), rel=2e-6)
    assert_moments(fit["logit_mean"], -6.815394, 0.294206)
    assert_moments(fit["log_size"], 7.939316, 1.426752)


@pytest.mark.parametrize("successes, trials, height", [(5, 50, -6.751228398835), (0, 25, 0.0)])
def test_identical_groups_pool_completely_with_no_false_interval(successes, trials, height):
    est = rates([successes] * 4, [trials] * 4).empirical_bayes()
    assert est.boundary[:2] == ["a", "b"] and est.objective == pytest.approx(height, abs=1e-9)
    assert est["theta"] == pytest.approx([successes / trials] * 4, abs=1e-8)
    assert np.isnan([est.se["theta"], *est.interval("theta")]).all()
    assert not est.posterior.diagnostics.ok and "complete pooling" in str(est.posterior)


def test_covariates_in_a_group_level_mean():
    random, m = np.random.default_rng(0), cj.Model()
    w = random.normal(size=60)
    y = random.binomial(40, random.beta(12 * special.expit(w - 1), 12 * special.expit(1 - w)))
    b, k = m.param("b", cj.Normal(0, 3), shape=2), m.param("k", cj.HalfCauchy(10))
    m.observe(
        "y", cj.Binomial(40, m.param("theta", cj.Beta(mean=cj.expit(b[0] + b[1] * w), concentration=k))), y
    )

    def loss(point):
        mean = special.expit(point[0] + point[1] * w)
        return -stats.betabinom.logpmf(y, 40, mean * point[2], (1 - mean) * point[2]).sum()

    best, est = optimize.minimize(loss, [-1, 1, 12], method="Nelder-Mead", tol=1e-10), m.empirical_bayes()
    assert [*est["b"], est["k"], est.objective] == pytest.approx([*best.x, -best.fun], rel=1e-5)


@pytest.mark.parametrize("seed", range(30))
def test_one_way_layouts_in_any_units(seed):
    """The group sd is often zero or barely above it, and must be found either way."""
    random, unit = np.random.default_rng(seed), 10.0 ** (seed % 5 * 4 - 8)
    y = (random.normal(size=(8, 5)) + random.normal(100, 0.2, (8, 1))) * unit
    est = cj.regress("y ~ 1 + (1 | g)", {"y": y.ravel(), "g": np.repeat(np.arange(8), 5)}).empirical_bayes()
    within = y.var(1, ddof=1).mean()
    between = max(y.mean(1).var() - within / 5, 0)
    expected = (between**0.5, within**0.5 if between else y.std())
    assert (est["sd(Intercept|g)"], est["sigma"]) == pytest.approx(expected, rel=1e-7, abs=0)
    assert est.ok == (between > 0)


def test_a_correlation_can_be_fixed(shared):
    data = pd.read_csv(shared / "data/sleepstudy.csv")
    est = cj.regress(FORMULAS["sleepstudy"], data).empirical_bayes(fixed={"cor(Intercept,days|subject)": 0})
    assert est.objective == pytest.approx(
        cj.regress("reaction ~ days + (days || subject)", data).empirical_bayes().objective
    )


@pytest.mark.parametrize("restricted", [False, True])
def test_large_crossed_factors_match_the_dense_formula(restricted):
    random = np.random.default_rng(1)
    g, h = random.integers(300, size=1200), random.integers(200, size=1200)
    y = random.normal(5 + random.normal(0, 1, 300)[g] + random.normal(0, 0.7, 200)[h])
    m = cj.regress("y ~ 1 + (1 | g) + (1 | h)", {"y": y, "g": g, "h": h}, priors={"Intercept": cj.Flat()})
    names = ["sd(Intercept|g)", "sd(Intercept|h)", "sigma"]
    est = m.empirical_bayes(names if restricted else None)
    parts = [g[:, None] == g, h[:, None] == h, np.eye(1200)]
    inverse = np.linalg.inv(sum(est[name] ** 2 * part for name, part in zip(names, parts, strict=True)))
    assert est["Intercept"] == pytest.approx(inverse.sum(0) @ y / inverse.sum(), rel=1e-9)
    gaps = y - est["Intercept"]
    height = (np.linalg.slogdet(inverse)[1] - gaps @ inverse @ gaps - 1200 * math.log(2 * math.pi)) / 2
    assert est.objective == pytest.approx(
        height + restricted * math.log(2 * math.pi / inverse.sum()) / 2, rel=1e-11
    )
    projection = inverse - restricted * np.outer(inverse.sum(0), inverse.sum(0)) / inverse.sum()
    for part in parts:  # the score equations
        assert gaps @ inverse @ part @ inverse @ gaps == pytest.approx((projection * part).sum(), rel=1e-8)
    assert est.marginal == "exact"


def counts_model(kind):
    random, m = np.random.default_rng(2), cj.Model()
    g, h, x = np.arange(150) % 30, random.integers(12, size=150), random.normal(size=150)
    b, sd = m.param("b", cj.Flat(), shape=2), m.param("sd", cj.HalfFlat(), shape=2)
    if kind == "slopes":
        u = m.param(
            "u", cj.MultivariateNormal(b, chol=sd[:, None] * np.array([[1, 0], [0.6, 0.8]])), shape=(30, 2)
        )
        predictor = u[g, 0] + u[g, 1] * x
    elif kind == "series":
        u = m.param("u", cj.Normal(0, sd[0]), shape=30)
        predictor = b[0] + b[1] * x + u[g] + sd[1] * u[(g + 1) % 30]
    elif kind == "positive":
        predictor = b[0] + b[1] * x + cj.log1p(m.param("u", cj.Gamma(1 + sd[0], rate=sd[1]), shape=30))[g]
    else:
        predictor = b[0] + b[1] * x + m.param("u", cj.Normal(0, sd[0]), shape=30)[g]
        predictor += (
            sd[1] * m.param("v", cj.StudentT(6, 0, 1), shape=12)[h] + m.param("w", cj.Normal(0, 1)) * x**2
        )
    m.observe("y", cj.Poisson(log_rate=predictor), random.poisson(2, 150))
    return m.structure, Coordinates([m.structure.parameters[name] for name in ("b", "sd")])


def differences(function, point, step=1e-5):
    return np.array(
        [function(point + step * unit) - function(point - step * unit) for unit in np.eye(len(point))]
    ) / (2 * step)


POINT = np.array([0.4, 0.1, -0.5, -0.9])


@pytest.mark.parametrize("kind", ["slopes", "series", "positive", "crossed"])
def test_sparse_laplace_matches_a_dense_one(kind):
    structure, outer = counts_model(kind)
    nested = NestedLaplace(structure, outer)
    value, gradient = nested(POINT)
    assert gradient == pytest.approx(differences(lambda point: nested(point)[0], POINT), rel=1e-6, abs=1e-6)
    plain = Coordinates(one for one in structure.parameters.values() if one.name not in outer.values)
    (density,) = ir.substitute(
        [plain.log_density(structure.log_joint)], {n: v[0] for n, v in outer.constrain(POINT[None]).items()}
    )
    slopes = ir.gradient(density, plain.free)

    def slope(point):
        return np.concatenate([part.ravel() for part in ir.evaluate(slopes, plain.split(point))])

    mode = optimize.root(slope, np.zeros(plain.dimension), tol=1e-13).x
    volume = np.linalg.slogdet(differences(slope, mode) / (2 * math.pi))[1]
    assert value == pytest.approx(ir.evaluate([density], plain.split(mode))[0] - volume / 2, abs=1e-6)


@pytest.mark.parametrize("kind", ["slopes", "positive"])
def test_quadrature_has_exact_gradients_and_one_node_is_laplace(kind):
    structure, outer = counts_model(kind)
    nested = NestedLaplace(structure, outer)
    nested.use_nodes(3)
    assert nested(POINT)[1] == pytest.approx(
        differences(lambda point: nested(point)[0], POINT), rel=1e-6, abs=1e-6
    )
    point, arrow = nested.mode(POINT)
    assert nested.groups.integral(point, arrow, 1)[0] == pytest.approx(nested.joint(point)[0])


def test_quadrature_matches_a_fine_grid():
    y, m = np.array([0, 1, 4, 9, 2, 10, 0]), cj.Model()
    u = m.param("u", cj.Normal(m.param("mu", cj.Flat()), m.param("tau", cj.HalfFlat())), shape=7)
    m.observe("y", cj.Binomial(10, logit=u), y)
    est, grid = m.empirical_bayes(method="quadrature", nodes=80), np.linspace(-40, 40, 8001)
    joint = stats.binom.pmf(y[:, None], 10, special.expit(grid)) * stats.norm.pdf(grid, est["mu"], est["tau"])
    assert est.objective == pytest.approx(np.log(joint.sum(1) * 0.01).sum(), abs=1e-7)
    assert_moments(est.posterior["u"], joint @ grid / joint.sum(1))


def test_a_generalised_model_at_the_boundary_is_the_pooled_one():
    data = {"y": [3, 4, 3, 4] * 6, "g": np.repeat(np.arange(12), 2)}
    est = cj.regress("y ~ 1 + (1 | g)", data, "poisson").empirical_bayes()
    assert est.boundary == ["sd(Intercept|g)"] and est["Intercept"] == pytest.approx(math.log(3.5))
    assert est.objective == pytest.approx(stats.poisson.logpmf(data["y"], 3.5).sum(), abs=1e-9)
    assert (est["Intercept|g"] == 0).all() and np.isnan(est.se["Intercept|g"]).all()


@pytest.mark.parametrize(
    "options, message",
    [
        ({"hyper": ["sdd"]}, "Did you mean 'sd'"),
        ({"hyper": 3}, "takes names"),
        ({"method": "laplacian"}, "Did you mean 'laplace'"),
        ({"nodes": 5}, "goes with"),
        ({"hyper": ["b", "sd"], "method": "quadrature"}, "one grouping factor"),
        ({"starts": 0}, "starts must be"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(cj.ConjugoError, match=message):
        cj.Model(counts_model("crossed")[0]).empirical_bayes(**options)
