"""New coordinates for group effects keep the posterior, and remove its funnels."""

import numpy as np
import pytest

import conjugo as cj
from conjugo import ir
from conjugo.inference.fitting import fit_plan
from conjugo.inference.options import Options
from conjugo.model import Space
from conjugo.model.space import split_columns
from conjugo.reduce import Plan
from conjugo.reduce.centring import non_centre
from conjugo.reduce.plan import Reduction
from support.checks import assert_healthy, assert_moments, assert_same_posterior


def planned(model, keep=()):
    """The plan with this rule alone."""
    work = Reduction(model.structure, frozenset(keep))
    non_centre(work)
    return Plan(model.structure, model.structure, work.structure, tuple(work.steps), work.rules)


def rows(groups, each=6):
    return np.repeat(np.arange(groups), each)


def with_counts(model, predictor, level=1.0):
    """Counts around a smooth pattern, so that neighbouring rows are alike."""
    rates = np.exp(level + 0.6 * np.sin(np.linspace(0, 9, len(predictor))))
    model.observe("y", cj.Poisson(log_rate=predictor), np.random.default_rng(0).poisson(rates))
    return model


def one_set(prior, groups=5, link=lambda effect: effect):
    model = cj.Model()
    mean, sd = model.param("mean", cj.Normal(0, 2)), model.param("sd", cj.HalfNormal(1))
    return with_counts(model, link(model.param("effect", prior(mean, sd), shape=groups))[rows(groups)])


def written_non_centred(scaled, shape=(7, 2)):
    model = cj.Model()
    mean, sd = model.param("mean", cj.Normal(0, 2)), model.param("sd", cj.HalfNormal(1), shape=2)
    root = cj.cholesky(model.param("correlation", cj.LKJ(2, 2)))
    return with_counts(model, mean + scaled(model.param("effect", cj.Normal(0, 1), shape=shape), sd, root))


def slopes(pairs):
    return pairs[rows(7), 0] + pairs[rows(7), 1] * np.tile(np.linspace(-1, 1, 6), 7)


def correlated(family, width=2):
    model = cj.Model()
    mean, sd = (
        model.param("mean", cj.Normal(0, 2), shape=width),
        model.param("sd", cj.HalfNormal(1), shape=width),
    )
    covariance = sd[:, None] * model.param("correlation", cj.LKJ(width, 2)) * sd
    effect = model.param("effect", family(mean, covariance), shape=(4, width))
    return with_counts(model, (effect[rows(4)] * np.random.default_rng(1).normal(size=(24, width))).sum(-1))


def nested(outer=3, inner=2):
    model = cj.Model()
    mean, sd = model.param("mean", cj.Uniform(-5, 5)), model.param("sd", cj.Uniform(0, 3), shape=2)
    school = model.param("school", cj.Normal(mean, sd[0]), shape=outer)
    effect = model.param("effect", cj.Normal(school[rows(outer, inner)], sd[1]))
    return with_counts(model, effect[rows(outer * inner, 3)], 2)


def separate_slopes():
    model = cj.Model()
    sd = model.param("sd", cj.HalfNormal(1), shape=2)
    effect, slope = (
        model.param(name, cj.Normal(0, sd[at]), shape=26) for at, name in enumerate(["effect", "slope"])
    )
    return with_counts(model, effect[rows(26)] + slope[rows(26)] * np.tile(np.arange(6) / 3, 26))


def no_successes():
    model = cj.Model()
    mean, sd = model.param("mean", cj.Normal(0, 5)), model.param("sd", cj.HalfCauchy(2))
    effect = model.param("effect", cj.Normal(0, sd), shape=5)
    model.observe("y", cj.Binomial([40, 40, 40, 12, 6], logit=mean + effect), [18, 25, 12, 0, 6])
    return model


def horseshoe():
    model = cj.Model()
    sd = model.param("sd", cj.HalfNormal(1))
    effect = model.param("effect", cj.Normal(0, model.param("local", cj.HalfNormal(sd), shape=4)))
    return with_counts(model, np.random.default_rng(1).normal(size=(30, 4)) @ effect, 0)


def ordinal():
    model = cj.Model()
    cuts = model.param("cuts", cj.Normal(0, 3), shape=2, ordered=True)
    precision = model.param("precision", cj.Gamma(2, rate=1))
    effect = model.param("effect", cj.Normal(0, precision=precision), shape=4)
    model.observe(
        "y", cj.OrderedLogistic(effect[rows(4)], cuts), np.random.default_rng(1).integers(3, size=24)
    )
    return model


def funnel():
    model = cj.Model()
    model.param("effect", cj.Normal(0, cj.exp(model.param("v", cj.Normal(0, 3)) / 2)), shape=9)
    return model


MODELS = {
    "normal": lambda: one_set(cj.Normal),
    "many": lambda: one_set(cj.Normal, 30),
    "student": lambda: one_set(lambda mean, sd: cj.StudentT(3 + sd, mean, sd)),
    "laplace": lambda: one_set(cj.Laplace),
    "logistic": lambda: one_set(cj.Logistic),
    "log normal": lambda: one_set(cj.LogNormal, link=cj.log),
    "walk": lambda: one_set(cj.Normal, 30, cj.cumsum),
    "fixed scale": lambda: one_set(lambda mean, sd: cj.Normal(mean + sd, 0.5)),
    "scaled": lambda: written_non_centred(lambda z, sd, _: z[rows(7)] * sd[0], 7),
    "scaled columns": lambda: written_non_centred(lambda z, sd, _: slopes(z * sd)),
    "right factor": lambda: written_non_centred(lambda z, sd, root: slopes(z @ root.T * sd)),
    "left factor": lambda: written_non_centred(lambda z, sd, root: slopes((root @ z).T * sd), (2, 7)),
    "correlated": lambda: correlated(cj.MultivariateNormal),
    "wide": lambda: correlated(cj.MultivariateNormal, 5),
    "heavy": lambda: correlated(lambda mean, matrix: cj.MultivariateStudentT(5, mean, matrix), 3),
    "nested": nested,
    "nested and large": lambda: nested(105, 2),
    "separate slopes": separate_slopes,
    "no successes": no_successes,
    "horseshoe": horseshoe,
    "ordinal": ordinal,
    "funnel": funnel,
}


def restored(plan, positions):
    """Every variable, old and new, at rows of the sampler's coordinates."""
    values = Space(plan.reduced.parameters.values()).constrain(positions)
    for step in reversed(plan.steps):
        values |= step.draw(values, len(positions), None)
    return values


def free_density(space, structure, position):
    density = space.log_density(structure.log_joint)
    return ir.evaluate_draws([density], split_columns(space.free, position), 1)[0][0]


@pytest.mark.parametrize("name", MODELS)
def test_the_density_is_kept_with_the_true_jacobian(name):
    plan = planned(MODELS[name]())
    assert "effect" not in plan.reduced.parameters
    assert "centred" in plan.explain("effect")
    assert plan.sampled == list(plan.model.parameters)
    old, new = (Space(structure.parameters.values()) for structure in (plan.model, plan.reduced))
    for point in np.random.default_rng(2).normal(0, 0.7, (2, new.dimension)):
        values = restored(plan, point[None])
        parts = [plan.model.log_joint, plan.reduced.log_joint + sum(step.log_density for step in plan.steps)]
        before, after = ir.evaluate_draws(parts, values, 1)
        assert before == pytest.approx(after, rel=1e-9)
        # The determinant by central differences, between the two sets of unconstrained coordinates.
        steps = 1e-5 * np.vstack([np.eye(len(point)), -np.eye(len(point))])
        above, below = np.split(old.unconstrain(restored(plan, point + steps), len(steps)), 2)
        expected = free_density(old, plan.model, old.unconstrain(values, 1))
        expected += np.linalg.slogdet((above - below) / 2e-5)[1]
        assert free_density(new, plan.reduced, point[None]) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", ["student", "nested", "ordinal"])
def test_the_posterior_is_the_same(name):
    model = MODELS[name]()
    assert_same_posterior(model.fit(seed=1), model.fit(seed=2, reduce=False, target_accept=0.95, draws=2000))


def test_neals_funnel_is_explored_to_its_neck():
    posterior = fit_plan(planned(funnel()), Options(seed=1))
    assert posterior.diagnostics.divergences == 0
    assert_moments(posterior.marginal("v"), 0, 3)


def test_a_group_with_no_successes_matches_quadrature():
    model = cj.Model()
    sd = model.param("sd", cj.Uniform(0, 10))
    trials, successes = np.array([40, 40, 12]), np.array([18, 25, 0])
    model.observe("y", cj.Binomial(trials, logit=model.param("effect", cj.Normal(0, sd), shape=3)), successes)
    grid, scores = (np.arange(500) + 0.5) / 50, np.linspace(-7, 7, 2001)
    odds = grid[:, None, None] * scores[:, None]
    likelihood = np.exp(successes * odds - trials * np.logaddexp(0, odds) - scores[:, None] ** 2 / 2)
    weights = likelihood.sum(1).prod(1)
    fit = model.fit(seed=1)
    assert_healthy(fit)
    assert_moments(fit["sd"], np.average(grid, weights=weights))
    assert_moments(fit["effect"], np.average((likelihood * odds).sum(1) / likelihood.sum(1), 0, weights))


@pytest.mark.parametrize(("trials", "word"), [(1, "non-centred"), (5000, "centred")])
def test_the_choice_follows_the_data(trials, word):
    model, rng = cj.Model(), np.random.default_rng(3)
    effect = model.param("effect", cj.Normal(0, model.param("sd", cj.HalfNormal(1))), shape=60)
    chances = 1 / (1 + np.exp(-0.3 * rng.normal(size=60)))
    model.observe("y", cj.Poisson(0.1 * trials * cj.exp(effect)), rng.poisson(0.2 * trials * chances))
    assert planned(model).explain("effect").startswith(word)


@pytest.mark.parametrize("kept", ["mean", "sd", "school", "effect"])
def test_kept_parameters_stay_and_parents_come_first(kept):
    model = nested()
    reduced = planned(model, [kept]).reduced
    assert reduced.parameters[kept].symbol is model.structure.parameters[kept].symbol
    for at, parameter in enumerate(reduced.parameters.values()):
        assert parameter.distribution.variables <= set(list(reduced.parameters)[:at])


def test_a_scale_that_can_be_negative_is_still_refused_there():
    model = cj.Model()
    effect = model.param("effect", cj.Normal(0, model.param("sd", cj.Normal(1, 1))), shape=4)
    reduced = planned(with_counts(model, effect[rows(4)])).reduced
    assert ir.evaluate([reduced.log_joint], dict.fromkeys(reduced.parameters, -0.5))[0] == -np.inf


def test_a_rate_that_must_be_positive_is_fitted_from_a_valid_start():
    model = cj.Model()
    mean, sd = model.param("mean", cj.Normal(10, 5)), model.param("sd", cj.HalfNormal(2))
    effect = model.param("effect", cj.Normal(mean, sd), shape=8)
    model.observe("y", cj.Poisson(effect[rows(8)]), np.random.default_rng(4).poisson(10, 48))
    assert "centred" in planned(model).explain("effect")


def test_what_a_quadratic_cannot_describe_is_left_alone():
    model = cj.Model()
    effect = model.param("effect", cj.Normal(0, model.param("sd", cj.HalfNormal(100))), shape=5)
    model.observe("y", cj.Laplace(effect[rows(5)], 10), 100 * np.sin(np.arange(30) / 5))
    assert not planned(model).steps


def test_a_model_with_no_hierarchy_is_left_alone():
    model = cj.Model()
    assert not planned(with_counts(model, model.param("effect", cj.Normal(0, 1), shape=200)[rows(200)])).steps


def test_election_is_clean(shared):
    table, model = np.genfromtxt(shared / "data" / "election88.csv", delimiter=",", names=True), cj.Model()
    black, female = table["black"], table["female"]
    design = np.column_stack([np.ones(len(table)), black, female, black * female, table["v_prev"]])
    predictor = design @ model.param("beta", cj.Normal(0, 100), shape=5)
    groups = {name: table[name] for name in ("age", "edu", "state", "region")}
    for name, labels in (groups | {"both": 4 * table["age"] + table["edu"]}).items():
        index, sd = model.group(name, labels), model.param(f"sd_{name}", cj.Uniform(0, 100))
        predictor += model.param(f"by_{name}", cj.Normal(0, sd), dims=name)[index]
    model.observe("bush", cj.Bernoulli(logit=predictor), table["bush"])
    diagnostics = model.fit(seed=1).diagnostics
    assert diagnostics.divergences == 0
    assert diagnostics.max_rhat < 1.01
    assert diagnostics.min_ess > 400


def item_responses(predictor, items, people):
    model, random = cj.Model(), np.random.default_rng(0)
    sd = model.param("sd", cj.HalfNormal(1), shape=2)
    item = model.param("item", cj.Normal(0, sd[0]), shape=items)[:, None]
    person = model.param("person", cj.Normal(0, sd[1]), shape=people)
    model.observe("y", predictor(item, person), random.integers(2, size=(items, people)))
    return model


@pytest.mark.parametrize("items, people", [(6, 30), (30, 30)])
def test_crossed_effects_that_multiply_follow_their_own_scales(items, people):
    product = item_responses(lambda item, person: cj.Bernoulli(logit=cj.exp(item) * person), items, people)
    assert all("following its scale" in planned(product).rules[name] for name in ("item", "person"))
    rates = item_responses(lambda item, person: cj.Poisson(cj.exp(item) * cj.exp(person)), items, people)
    assert {"item", "person"} <= planned(rates).rules.keys()


def test_effects_of_one_group_may_multiply():
    model = cj.Model()
    sd = model.param("sd", cj.HalfNormal(1), shape=2)
    level, rate = (model.param(name, cj.Normal(0, sd[at]), shape=8)[rows(8)] for at, name in enumerate("ab"))
    with_counts(model, (1 + level) * cj.exp(-rate * np.tile(np.linspace(0, 1, 6), 8)))
    assert {"a", "b"} <= planned(model).rules.keys()


def test_effects_that_the_data_pin_down_do_not_move_with_their_correlation():
    model, random = cj.Model(), np.random.default_rng(0)
    factor = cj.cholesky(model.param("correlation", cj.LKJ(2, 2)))
    effect = model.param("effect", cj.MultivariateNormal(np.zeros(2), chol=factor), shape=(7, 2))
    model.observe("y", cj.Poisson(log_rate=8 + slopes(effect)), random.poisson(np.exp(8), 42))
    plan = planned(model)
    space = Space(plan.reduced.parameters.values())
    own = np.array([one.name == "correlation" for one in space.parameters])[space.owners]
    positions = np.where(own, [[-1.0], [1.0]], 5 * random.normal(size=space.dimension))
    first, second = restored(plan, positions)["effect"]
    assert np.abs(first - second).max() < 0.01 * first.std()
