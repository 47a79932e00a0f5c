"""Default priors leave the answer to the data, however awkward those are.

Each of about 150 true values must lie in a 99.99% interval, so a false alarm has a chance under 2%.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, ndtr, softmax

import conjugo as cj
from conjugo import ir
from conjugo.formula.defaults.measures import measure
from conjugo.formula.defaults.pilot import fit_pilot
from conjugo.model.structure import total
from support.checks import assert_healthy

ROWS = 400
random = np.random.default_rng(11)
x = random.normal(size=ROWS)
eta, few, LINE = 10 + 0.7 * x, x[:12], {"Intercept": 10, "x": 0.7}
SCALES = ("sigma", "shape", "concentration", "kappa", "beta")  # whose Wald intervals suit their logarithms
CASES = {}


def case(name, formula, family, truth, **columns):
    CASES[name] = (formula, family, truth, pd.DataFrame({"x": x} | columns))


def happens(chances):
    return (random.random(ROWS) < chances) * 1


def overdispersed(means, dispersion):
    return random.poisson(random.gamma(dispersion, means / dispersion))


for family, y, own in [
    ("normal", random.normal(eta, 1.5), {"sigma": 1.5}),
    ("lognormal", random.lognormal(eta, 1.5), {"sigma": 1.5}),
    ("weibull", np.exp(eta) * random.weibull(0.5, ROWS), {"shape": 0.5}),
    ("exponential", random.exponential(np.exp(eta)), {}),
]:
    low, high = np.quantile(y, [0.04, 0.96])
    case(f"{family}, right", "y | event(e) ~ x", family, LINE | own, y=np.minimum(y, low), e=y < low)
    case(f"{family}, left", "y | cens(c) ~ x", family, LINE | own, y=np.maximum(y, high), c=-1 * (y < high))

visit = random.uniform(7, 9, ROWS)
sides = np.sign(random.normal(eta, 1.5) - visit)
case("no exact value", "y | cens(c) ~ x", "normal", LINE | {"sigma": 1.5}, y=visit, c=sides)

for link, inverse, rare in [
    ("logit", expit, -12),
    ("probit", ndtr, -4.4),
    ("cloglog", lambda z: -np.expm1(-np.exp(z)), -12),
]:
    case(f"steep {link}", "y ~ x", link, {"Intercept": 3, "x": 20}, y=happens(inverse(3 + 20 * x)))
    counts = random.binomial(10_000, inverse(rare + 0.2 * x))
    case(f"rare {link}", "y/n ~ x", f"binomial({link})", {"Intercept": rare}, y=counts, n=10_000)

far, dose, offset = np.append(1e4, x[1:]), random.uniform(0, 100, ROWS), random.uniform(-60, 60, ROWS)
case("one far row", "y ~ x", "logit", {"x": 1}, x=far, y=happens(expit(far)))
case("quick decay", "y ~ x", "poisson", {"x": -1}, x=dose, y=random.poisson(np.exp(2 - dose)))
y = happens(expit(offset + 40))
case("wide offsets", "y ~ 1 + offset(o)", "logit", {"Intercept": 40}, y=y, o=offset)
y = np.digitize(20 * x + random.logistic(size=ROWS), [-20, 0, 15])
case("steep ordinal", "y ~ x", "ordinal", {"x": 20}, y=y)

z = x + 0.01 * random.normal(size=ROWS)
case("collinear", "y ~ x + z", "normal", {"x": 100, "z": -100}, z=z, y=random.normal(100 * (x - z)))
level = np.append("a", np.resize(list("bcdefghijk"), ROWS - 1))
y = random.normal(-20.0 * (level == "a"))
case("rare reference", "y ~ f", "normal", {"Intercept": -20, "f[b]": 20}, y=y, f=level)
case("rare cell", "y ~ 0 + f", "normal", {"f[a]": -20}, y=y, f=level)

y = overdispersed(np.exp(eta), 0.7) * happens(0.05)
case("extra zeros", "y ~ x", "zero_inflated_negative_binomial", LINE | {"zi": 0.95}, y=y)
y = random.gamma(1e8, np.exp(1 + few) / 1e8)
case("tight gamma", "y ~ x", "gamma", {"x": 1, "shape": 1e8}, x=few, y=y)
y = random.beta(1e8 * expit(few - 14), 1e8)
case("tiny fractions", "y ~ x", "beta", {"x": 1, "concentration": 1e8}, x=few, y=y)
y = random.binomial(10**9, random.beta(1e7 * expit(few - 14), 1e7))
case("rare and overdispersed", "y/n ~ x", "beta_binomial", {"concentration": 1e7}, x=few, y=y, n=1e9)

many = random.normal(size=40 * ROWS)
y = random.normal(10 + 0.7 * many, 1.5)
top = np.argsort(y)[-8 * ROWS :][::4]
case(
    "the upper tail alone",
    f"y | trunc(lb={y[top[0]]}) ~ x",
    "normal",
    LINE | {"sigma": 1.5},
    x=many[top],
    y=y[top],
)
y = random.poisson(np.exp(many - 4))
case(
    "rare counts above 0",
    "y | trunc(lb=1) ~ x",
    "poisson",
    {"Intercept": -4, "x": 1},
    x=many[y > 0],
    y=y[y > 0],
)
y, entry = np.exp(4 + 0.05 * many) * random.weibull(8, len(many)), random.uniform(60, 75, len(many))
late, truth = np.flatnonzero(y > entry)[:ROWS], {"Intercept": 4, "x": 0.05, "shape": 8}
case("entry in old age", "Surv(s, y, 1) ~ x", "weibull", truth, x=many[late], y=y[late], s=entry[late])
y = 5 * np.floor(random.normal(eta, 1.5) / 5)
case("coarse intervals", "y | cens(2, y + 5) ~ x", "normal", LINE, y=y)
y = random.multivariate_normal([0, 0], [[1, 0.9999], [0.9999, 1]], ROWS) + eta[:, None]
truth = {"y_x": 0.7, "u_x": 700, "rescor(y,u)": 0.9999}
case(
    "twin responses", "mvbind(y, u) ~ x", "normal", truth, y=y[:, 0], u=np.where(x < 1, 1e3 * y[:, 1], np.nan)
)
y = random.normal(eta, 0.2)
truth = {"y_mi(u)": 0.7, "u_Intercept": 0, "sigma_u": 1}
case("mostly missing", "y ~ mi(u); u | mi() ~ 1", "normal", truth, y=y, u=np.where(y > 10.6, x, np.nan))
case(
    "mostly error",
    "y ~ me(u, 1.2)",
    "normal",
    {"me(u, 1.2)": 0.7},
    y=random.normal(eta),
    u=random.normal(x, 1.2),
)


def shares(*predictors):
    return softmax(np.column_stack([0 * predictors[0], *predictors]), axis=1)


y = random.multinomial(1, shares(10 * x, 3 + 0 * x)).argmax(1)
case("steep categories", "y ~ x", "categorical", {"mu1_x": 10, "mu2_Intercept": 3}, y=y)
y = random.multinomial(1, shares(3.5 + 0 * x, 3.5 + x)).argmax(1)
case("rare reference category", "y ~ x", "categorical", {"mu1_Intercept": 3.5, "mu2_x": 1}, y=y)
y = dict(zip("abc", random.multinomial(10**5, shares(x - 14, x / 5)).T, strict=True))
case("rare counts", "cbind(a, b, c) ~ x", "multinomial", {"mub_Intercept": -14, "mub_x": 1}, **y)
y = dict(
    zip("abc", np.array([random.dirichlet(1e8 * row) for row in shares(few - 12, 4 * few)]).T, strict=True)
)
truth = {"mub_Intercept": -12, "muc_x": 4, "concentration": 1e8}
case("tiny shares", "cbind(a, b, c) ~ x", "dirichlet", truth, x=few, **y)

passed = happens(0.08)
y = passed * random.poisson(np.exp(eta))
case("high hurdle", "y ~ x; hu ~ 1", "hurdle_poisson", LINE | {"hu_Intercept": 2.44}, y=y)
y = cj.Truncated(cj.Poisson(log_rate=-3.5 + x), low=1).sample(seed=random) * happens(0.8)
case("nearly all ones", "y ~ x", "hurdle_poisson", {"Intercept": -3.5, "x": 1}, y=y)
y = happens(expit(-3 - 20 * x)) * random.lognormal(eta, 1.5)
case("steep hurdle", "y ~ x; hu ~ x", "hurdle_lognormal", LINE | {"hu_x": 20, "sigma": 1.5}, y=y)
y = passed * random.gamma(3, np.exp(eta + offset) / 3)
case("hurdle with offsets", "y ~ x + offset(o)", "hurdle_gamma", LINE | {"shape": 3}, y=y, o=offset)
y = np.where(happens(0.85), happens(expit(8 * x)), random.beta(1e6 * expit(x - 9), 1e6))
truth = {"Intercept": -9, "coi_x": 8, "concentration": 1e6}
case("mostly ends", "y ~ x; coi ~ x", "zero_one_inflated_beta", truth, y=y)

steps = 15 * x[:, None] - [-15, 5, 0, 20]
y = cj.ContinuationRatio(logit=steps).sample(seed=random)
case("steep steps", "y ~ x", "cratio", {"x": 15}, y=y)
y = cj.AdjacentCategory(logit=10 * x[:, None] - [-8, 0, 9]).sample(seed=random)
case("steep neighbours", "y ~ x", "acat", {"x": 10}, y=y)

y = 1e6 * (random.exponential(size=ROWS) * np.exp(-1.5 * x)) ** 0.2
low = np.quantile(y, 0.05)
case("few events", "y | event(e) ~ x", "cox", {"x": 1.5}, y=np.minimum(y, low), e=y < low)
case("steep hazards", "y ~ x", "cox", {"x": 6}, y=(random.exponential(size=ROWS) * np.exp(-6 * x)) ** 0.1)
y = (random.exponential(size=ROWS) * np.exp(-x - 50 - offset / 20)) ** 2
case("hazards with offsets", "y ~ x + offset(o)", "cox", {"x": 1}, y=y, o=50 + offset / 20)

y = cj.SkewNormal(mean=eta, sd=1.5, alpha=-7).sample(seed=random)
case("very skewed", "y ~ x", "skew_normal", LINE | {"sigma": 1.5}, y=y)
y = 1e4 * (random.normal(eta - 3, 0.3) + random.exponential(3, ROWS))
case("long tail", "y ~ x", "exgaussian", {"x": 7e3, "sigma": 3e3, "beta": 3e4}, y=y)
y = random.vonmises(2 * np.arctan(12 + 3 * x), 200)
case("angles near pi", "y ~ x", "von_mises", {"Intercept": 12, "x": 3, "kappa": 200}, y=y)
y = random.normal(1e6 * np.exp(-dose / 2), 2e4)
case("decay into noise", "y ~ x", "normal(log)", {"x": -0.5, "sigma": 2e4}, x=dose, y=y)
y = random.binomial(10_000, np.exp(-12 + x))
case("rare risks", "y/n ~ x", "binomial(log)", {"Intercept": -12, "x": 1}, y=y, n=10_000)
y = happens(np.exp(-0.1 - dose / 100))
case("common risks", "y ~ x", "bernoulli(log)", {"Intercept": -0.1, "x": -0.01}, x=dose, y=y)


@pytest.mark.parametrize("name", CASES)
def test_the_posterior_follows_the_likelihood_and_holds_the_truth(name):
    formula, family, truth, data = CASES[name]
    model = cj.regress(formula, data, family)
    fit, best = model.fit(seed=1), model.mle()
    assert_healthy(fit)
    for parameter, value in truth.items():
        low, high = fit[parameter].interval(0.9)
        assert low < best[parameter] < high, parameter
        is_scale = parameter in SCALES
        width = best[parameter] * np.log(high / low) if is_scale else high - low
        assert width > 0.8 * 3.29 * best.se[parameter], parameter
        low, high = fit[parameter].interval(0.9999)
        assert low < value < high, parameter


@pytest.mark.parametrize("side", [-1, 1])
@pytest.mark.parametrize("family", ["student", "gamma", "beta", "poisson", "negative_binomial"])
def test_the_priors_of_other_censored_families_leave_the_maximum_alone(family, side):
    """Nine values in ten are censored."""
    generator, mean = np.random.default_rng(5), 3 + 0.7 * x
    y = {
        "student": mean + 1.5 * generator.standard_t(4, ROWS),
        "gamma": generator.gamma(0.6, np.exp(mean) / 0.6),
        "beta": generator.beta(8 * expit(mean - 3), 8 * expit(3 - mean)),
        "poisson": generator.poisson(np.exp(mean)),
        "negative_binomial": generator.poisson(generator.gamma(2, np.exp(mean) / 2)),
    }[family]
    limit = np.quantile(y, 0.5 - 0.4 * side, method="lower")
    hidden = side * (y - limit) >= 0
    data = {"x": x, "y": np.where(hidden, limit, y), "c": side * hidden}
    flat = {"Intercept": cj.Flat(), "x": cj.Flat()}
    found, free = (cj.regress("y | cens(c) ~ x", data, family, given).map() for given in (None, flat))
    for name in flat:
        assert found[name] == pytest.approx(free[name], abs=0.1 * free.se[name]), name
        assert found.se[name] == pytest.approx(free.se[name], rel=0.05), name


def test_an_effect_within_groups_is_found_beside_the_group_means():
    generator, g = np.random.default_rng(5), np.arange(ROWS) % 40
    within = 0.002 * generator.normal(size=ROWS)
    y = 500 * within + generator.normal(size=40)[g] + 0.1 * generator.normal(size=ROWS)
    data = pd.DataFrame({"g": g, "x": x[g] + within, "y": y})
    model = cj.regress("y ~ x + m + (1 | g)", data.assign(m=data.groupby("g").x.transform("mean")))
    low, high = model.fit(seed=1)["x"].interval(0.9999)
    assert low < 500 < high


def test_ten_failures_among_five_hundred_agree_with_survreg():
    life = np.exp(10 + 1.5 * stats.norm.ppf((np.arange(500) + 0.5) / 500))
    stop = (life[9] + life[10]) / 2
    fit = cj.regress("t | event(e) ~ 1", {"t": np.minimum(life, stop), "e": life < stop}, "lognormal").fit(
        seed=1
    )
    for name, value in {"Intercept": 9.883, "sigma": 1.444}.items():
        low, high = fit[name].interval(0.6)
        assert low < value < high, name


def test_an_outlier_moves_the_mean_as_far_as_the_likelihood_says():
    y = np.append(1e12, np.exp(x[1:]))
    model = cj.regress("y ~ 1", {"y": y}, "gamma")
    assert model.map()["Intercept"] == pytest.approx(np.log(y.mean()), abs=0.1 * model.mle().se["Intercept"])


def test_large_group_effects_do_not_hide_the_effects_within_groups():
    g = np.arange(ROWS) % 50
    effects = 10 * stats.norm.ppf((np.arange(50) + 0.5) / 50)
    y = (np.random.default_rng(1).random(ROWS) < expit(-8 + 5 * x + effects[g])) * 1
    data, flat = {"y": y, "x": x, "g": g}, {"Intercept": cj.Flat(), "x": cj.Flat()}
    found, free = (cj.regress("y ~ x + (1 | g)", data, "logit", given).fit(seed=1) for given in (None, flat))
    for name in flat:
        low, high = found[name].interval(0.8)
        assert low < free[name].median() < high, name


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_a_level_with_no_events_keeps_a_moderate_prior(family):
    data = {"y": [0] * 20 + [0, 1] * 10, "x": [1] * 20 + [0] * 20}
    fit = cj.regress("y ~ x", data, family).fit(seed=1)
    low, high = fit["x"].interval(0.95)
    assert_healthy(fit)
    assert -25 < low < high < -1


@pytest.mark.parametrize("family", ["normal", "weibull"])
def test_censored_priors_move_with_the_units(family):
    formula, _, _, data = CASES[f"{family}, right"]
    stretch, shift = (3600, 0) if family == "normal" else (1, np.log(3600))
    one, other = (
        cj.regress(formula, rows, family).structure.parameters
        for rows in (data, data.assign(y=data.y * 3600, x=data.x / 1000 + 2000))
    )
    assert other["x"].distribution.sd() == pytest.approx(1000 * stretch * one["x"].distribution.sd(), 1e-6)
    centre = one["Intercept"].distribution.terms["loc"], other["Intercept"].distribution.terms["loc"]
    before, after = ir.evaluate(centre, {"x": 0.0})
    assert after == pytest.approx(stretch * before + shift, 1e-6)


def test_censored_rows_count_by_their_weights():
    data = CASES["lognormal, left"][3].assign(w=np.arange(ROWS) % 3)
    weighted = cj.regress("y | cens(c) + weights(w) ~ x", data, "lognormal")
    repeated = cj.regress("y | cens(c) ~ x", data.loc[data.index.repeat(data.w)], "lognormal")
    priors = [total(model.structure.parameters.values()) for model in (weighted, repeated)]
    assert np.ptp(ir.evaluate(priors, LINE | {"sigma": 1.0})) < 1e-8


def test_the_pilot_is_near_the_maximum_and_the_same_from_any_parts():
    formula, family, _, data = CASES["steep logit"]
    model = cj.regress(formula, data, family)
    inputs, mean = model.encoder(data), model.encoder.parsed.predictors["y", "mu"]
    measures = measure([mean], inputs, mean.response.row_weights(inputs))
    parts = [model.encoder(data[start : start + 150]) for start in range(0, ROWS, 150)]
    whole = fit_pilot(mean, measures, np.eye(2), lambda sums: sums(inputs))
    pieces = fit_pilot(mean, measures, np.eye(2), lambda sums: sum(map(sums, parts)))
    np.testing.assert_allclose([pieces.intercept, *pieces.slopes], [whole.intercept, *whole.slopes], 1e-9)
    point = {"Intercept": whole.intercept, "x": whole.slopes[0]}
    assert model.mle().objective - ir.evaluate([total(model.structure.observations)], point)[0] < 1


TRIALS = pd.DataFrame({"k": [1, 4, 2], "n": [5, 9, 7], "size": [5, 9, 7], "s": [0.5, 1, 2], "w": [2, 1, 3]})


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("k/n | weights(n) ~ 1", "binomial"),
        ("k/n | weights(size) ~ 1", "beta_binomial"),
        ("k | trials(n) + weights(n / 7) ~ 1", "binomial(probit)"),
        ("cbind(k, n - k) | weights(n) ~ 1", "zero_inflated_binomial"),
        ("k | trials(10) + weights(10) ~ 1", "binomial"),
        ("k | se(s) + weights(1 / s^2) ~ 1", "normal"),
    ],
)
def test_weights_that_repeat_the_trials_or_the_precisions_are_refused(formula, family):
    with pytest.raises(cj.ConjugoError, match=r"already counts.*Remove weights"):
        cj.regress(formula, TRIALS, family)


@pytest.mark.parametrize("left", ["k/n | weights(w)", "k/n | weights(2)", "k | trials(10) + weights(w)"])
def test_other_weights_repeat_whole_rows(left):
    model = cj.regress(f"{left} ~ 1", TRIALS, "binomial")
    weights, trials = TRIALS.w if "(w)" in left else 2, 10 if "10" in left else TRIALS.n
    chance = (weights * TRIALS.k).sum() / (weights * trials).sum()
    error = ((weights * trials).sum() * chance * (1 - chance)) ** -0.5
    assert model.mle().se["Intercept"] == pytest.approx(error, 1e-6)


def test_the_order_of_the_rows_does_not_move_the_priors_of_cells():
    data = CASES["steep probit"][3].assign(f=np.resize(list("abc"), ROWS))
    one, other = (cj.regress("y ~ 0 + f + x", rows, "probit") for rows in (data, data.sort_values("x")))
    priors = [total(model.structure.parameters.values()) for model in (one, other)]
    assert np.ptp(ir.evaluate(priors, dict.fromkeys(one.structure.parameters, 9.0))) < 1e-9


def test_a_proportion_or_a_rate_with_weights_is_told_what_to_write():
    data = TRIALS.assign(p=TRIALS.k / TRIALS.n)
    with pytest.raises(cj.ConjugoError, match=r"offset\(log\(exposure"):
        cj.regress("p | weights(n) ~ 1", data, "poisson")
    with pytest.raises(cj.ConjugoError, match="with no weights") as refusal:
        cj.regress("p | weights(n) ~ 1", data, "binomial")
    advised = str(refusal.value).split("write ")[-1].removesuffix(", with no weights.")
    found = cj.regress(f"{advised} ~ 1", data, "binomial").mle()
    assert found["Intercept"] == pytest.approx(np.log(7 / 14))
    assert found.se["Intercept"] == pytest.approx((1 / 7 + 1 / 14) ** 0.5, 1e-6)
