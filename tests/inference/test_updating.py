"""Updates against one fit to all the rows: the same density at random points, constants included."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import conjugo as cj
from conjugo import ir
from conjugo.inference.simulation import draw_parameters
from conjugo.model import joining
from conjugo.results import Posterior
from support.checks import assert_moments, assert_same_posterior


def table(seed, rows=40):
    generator = np.random.default_rng(seed)
    g, h = generator.choice(list("abcdefghijkl"), rows), generator.integers(8, 13, rows)
    level = np.array([ord(label) - 100 for label in g])
    return pd.DataFrame(
        {
            "g": g,
            "h": h,
            "x": generator.normal(size=rows),
            "y": np.where(generator.random(rows) < 0.1, np.nan, generator.normal(size=rows)),
            "k": generator.poisson(3, rows),
            "n": generator.integers(15, 20, rows),
            "w": generator.integers(0, 3, rows),
            "censored": generator.integers(0, 2, rows),
            "height": level / 4,
            "region": level % 3,
        }
    )


def crossed(data):
    m = cj.Model()
    g, h = m.group("g", data["g"]), m.group("h", data["h"])
    a = m.param("a", cj.Normal(m.param("mu", cj.Normal(0, 3)), 1), dims="g")
    c = m.param("c", cj.Normal(0, 1), shape=data["h"].nunique())
    mean = m.derive("mean", a[g] + c[h] + m.param("b", cj.Normal(0, 1)) * m.data("x", data["x"]))
    m.observe("y", cj.Normal(mean, 1), data["y"], weights=m.data("w", data["w"]))
    return m


def rates(data):
    m = cj.Model()
    g, h = m.group("g", data["g"]), m.group("h", data["h"])
    p = m.param("p", cj.Beta(2, 3), dims=("g", "h"))
    m.observe("k", cj.Binomial(m.data("n", data["n"]), p[g, h]), data["k"])
    return m


def lifetimes(data):
    m = cj.Model()
    g = m.group("g", data["g"])
    rate = m.param("rate", cj.Gamma(2, rate=1), dims="g")
    censored = m.data("censored", data["censored"])
    m.observe("time", cj.Exponential(rate=rate[g]), m.data("n", data["n"]) / 10, censored=censored)
    return m


def nested(data):
    m, groups = cj.Model(), data.groupby("g").first()
    g, region = m.group("g", data["g"]), m.group("region", groups["region"])
    top = m.param("top", cj.Normal(0, 2), dims="region")
    a = m.param("a", cj.Normal(top[region] + m.data("height", groups["height"], dims="g"), 1), dims="g")
    m.observe("y", cj.Normal(a[g], 1), data["y"])
    return m


def per_row(data):
    m = cj.Model()
    rate = m.param("rate", cj.Gamma(2, rate=cj.exp(m.data("x", data["x"]))))
    m.observe("k", cj.Poisson(rate * m.data("n", data["n"])), data["k"])
    return m


def sum_to_zero(data):
    m = cj.Model()
    g = m.group("g", data["g"])
    a = m.param("a", cj.Normal(0, 1), dims="g")
    m.observe("y", cj.Normal((a - a.mean())[g], 1), data["y"])
    return m


def autoregression(data):
    m = cj.Model()
    x = m.data("x", data["x"])
    m.observe("next", cj.Normal(m.param("rho", cj.Normal(0, 1)) * x[:-1], 1), x[1:])
    return m


def assert_same_density(updated, whole):
    assert updated.posterior.model.dimensions == whole.dimensions
    points = draw_parameters(whole, 5, np.random.default_rng(0))
    densities = [whole.log_joint, updated.posterior.model.log_joint, updated.plan.compact.log_joint]
    expected, *found = ir.evaluate_draws(densities, points, 5)
    np.testing.assert_allclose(found, [expected] * 2, rtol=1e-9)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("build", [crossed, rates, lifetimes, nested, per_row, autoregression])
def test_updates_equal_one_fit(build, seed):
    data = table(seed)
    fit = first = build(data[:14]).fit(seed=1, draws=20)
    before = repr(first)
    for start, stop in [(14, 15), (15, 15), (15, 22), (22, 40)]:
        fit = fit.update(data[start:stop])
    whole = build(data).fit(seed=1, draws=20)
    assert_same_density(fit, whole.posterior.model)
    assert fit.plan.exact == whole.plan.exact == list(whole.posterior.model.parameters)
    assert_same_posterior(fit, whole)
    assert repr(first) == before


def test_effects_that_are_tied_together_are_fitted_again():
    data = table(0)
    fit = sum_to_zero(data[:6]).fit(seed=1, draws=20).update(data[6:])
    assert_same_density(fit, sum_to_zero(data).structure)


def test_a_sampled_fit_goes_on_from_its_summary():
    def build(data):
        m = cj.Model()
        g = m.group("g", data["g"])
        a = m.param("a", cj.Normal(0, m.param("tau", cj.HalfNormal(1))), dims="g")
        m.observe("y", cj.Normal(a[g], m.param("sigma", cj.HalfNormal(1))), data["y"])
        return m

    data = table(3, 200).sort_values("g", ascending=False)
    fit = build(data[:120]).fit(seed=1).update(data[120:])
    assert_same_density(fit, build(data).structure)
    assert_same_posterior(fit, build(data).fit(seed=2))


def test_a_recurrence_goes_on_after_the_old_rows():
    def build(data):
        m = cj.Model()
        keep = m.param("keep", cj.Uniform(0, 1))
        _, level = cj.scan(lambda level, x: (keep * level + x, level), 0.0, m.data("x", data["x"]))
        m.observe("y", cj.Normal(level, 1), data["y"])
        return m

    data = table(2)
    fit = build(data[:30]).fit(seed=1, draws=20).update(data[30:])
    assert_same_density(fit, build(data).structure)
    assert "new rows last" in repr(fit)


def test_a_joint_series_is_not_taken_for_a_row():
    m = cj.Model()
    trend = m.param("b", cj.Normal(0, 1)) * np.array([1, 2])
    m.observe("y", cj.MultivariateNormal(trend, cov=[[2, 1], [1, 2]]), [1, 2])
    fit = m.fit(seed=1, draws=20)
    for go_on in (fit.update, fit.predict):
        with pytest.raises(cj.ConjugoError, match="one joint draw"):
            go_on({"x": [3, 4], "y": [3, 4]})


def test_a_response_of_the_groups_grows_with_them():
    def build(data):
        m = cj.Model()
        g = m.group("g", data["g"])
        a = m.param("a", cj.Normal(0, 1), dims="g")
        m.observe("y", cj.Normal(a[g], 1), data["y"])
        m.observe("height", cj.Normal(a, 0.5), data.groupby("g")["height"].first(), dims="g")
        return m

    data = table(1)
    assert_same_density(build(data[:5]).fit(seed=1).update(data[5:]), build(data).structure)


def test_the_order_of_the_rows_does_not_matter():
    data = table(4)
    fit = crossed(data[20:]).fit(seed=1).update(data[:20][::-1])
    whole = crossed(data).fit(seed=1)
    for name in ("a", "c", "b"):
        assert fit[name].labels == whole[name].labels
        assert_moments(fit[name], whole[name].mean(), whole[name].sd())


def test_a_sampled_fit_is_refitted_with_its_options():
    data = table(5)
    fit = nested(data[:10]).fit(seed=1, reduce=False, chains=2).update(data[10:])
    assert fit["a"].draws.shape[0] == 2
    assert fit.plan.sampled == ["top", "a"]
    assert "unseen labels" in repr(fit)
    assert_same_posterior(fit, nested(data).fit(seed=1))


def line(x, y, centre=lambda x: x):
    m = cj.Model()
    mean = centre(m.data("x", x)) * m.param("b", cj.Normal(0, 1))
    m.observe("y", cj.Normal(mean, m.data("sd", 1)), y)
    return m


@pytest.mark.parametrize("start", [0, 1])
def test_one_row_at_a_time(start):
    x, y = [3, 1, 2], [7, 2, 3]
    fit = line(x[:start], y[:start]).fit(seed=1)
    for row in range(start, 3):
        fit = fit.update({"x": x[row], "y": y[row]})
    assert_moments(fit["b"], 29 / 15, np.sqrt(1 / 15))


def test_statistics_stay_as_first_fitted():
    fit = line([1, 3], [0, 1], lambda x: x - x.mean()).fit(seed=1)
    fit = fit.update({"x": [5], "y": [2]}).update({"x": [12], "y": [3]})
    assert_moments(fit["b"], (1 + 6 + 30) / 112, np.sqrt(1 / 112))


def test_a_scalar_input_changes_only_for_the_new_rows():
    fit = line([1, 2], [2, 3]).fit(seed=1).update({"x": [3], "y": [7], "sd": 3})
    assert_moments(fit["b"], (8 + 21 / 9) / 7, np.sqrt(1 / 7))


def test_a_single_count_becomes_the_first_row():
    m = cj.Model()
    m.observe("k", cj.Binomial(m.data("n", 10), m.param("p", cj.Beta(1, 1))), 7)
    fit = m.fit(seed=1).update({"k": 3}).update({"k": [1, 2], "n": [5, 6]})
    assert fit["p"].exact == cj.Beta(14, 19)


def test_labelled_rows_need_new_labels():
    m = cj.Model()
    m.dimension("school", ["c", "a"])
    theta = m.param("theta", cj.Normal(m.param("mu", cj.Normal(0, 10)), 1), dims="school")
    m.observe("y", cj.Normal(theta, 1), [4, 5], dims="school")
    fit = m.fit(seed=1)
    updated = fit.update({"school": ["b"], "y": [9]})
    assert updated["theta"].labels == (("c", "a", "b"),)
    assert_moments(updated["theta"]["b"], 7.480132450, np.sqrt(0.665562914))
    for new, message in [({"y": [9]}, "Supply 'school'"), ({"y": [9], "school": ["a"]}, "'a' cannot have")]:
        with pytest.raises(cj.ConjugoError, match=message):
            fit.update(new)


def test_a_position_keeps_its_label():
    m = cj.Model()
    g = m.group("g", ["m", "n"])
    a = m.param("a", cj.Normal(0, 1), dims="g")
    m.observe("y", cj.Normal(a[g], 1), [2, 4])
    m.derive("first", a[0])
    fit = m.fit(seed=1).update({"g": ["a"], "y": [10]})
    assert_moments(fit["first"], 1)
    assert_moments(fit["a"]["a"], 5)


def test_the_summary_stays_small_and_old_rows_are_not_read(monkeypatch):
    data = table(6, 600)
    fit = crossed(data[:500]).fit(seed=1)

    def size(fit):
        return sum(e.size for e in ir.walk([fit.plan.compact.log_joint]) if e.op in ("data", "constant"))

    before = size(fit)
    with monkeypatch.context() as patch:
        patch.setattr(joining._Joined, "values", property(lambda _: pytest.fail("the old rows were read")))
        for row in range(500, 600, 2):
            fit = fit.update(data[row : row + 2].assign(h=7 if row == 550 else 8))
        fit["b"].mean()
        fit.predict({"g": ["a", "new"], "h": 8, "x": 1})["y"].mean()
    assert size(fit) < 3 * before


def test_a_fit_that_kept_only_its_summary_can_go_on():
    data = table(7, 400)
    fit = crossed(data[:300]).fit(seed=1)
    model = fit.posterior.model
    empty = {name: ir.data(name, [], expr.attr.dimension) for name, expr in model.inputs.items()}
    plan = replace(fit.plan, model=replace(model.substitute(empty), inputs=empty))
    slim = type(fit)(Posterior(plan, fit.posterior.sample), fit.options, fit.encoder).update(data[300:])
    whole, new = crossed(data).fit(seed=1), {"g": ["a", "new"], "h": 9, "x": 1}
    assert_moments(slim["a"], whole["a"].mean(), whole["a"].sd())
    np.testing.assert_allclose(slim.predict(new)["y"].sd(), whole.predict(new)["y"].sd(), rtol=1e-9)


@pytest.mark.parametrize(
    ("build", "change", "message"),
    [
        (rates, lambda new: new.drop(columns="k"), "lack 'k'"),
        (rates, lambda new: new.assign(k=[1, 2.5]), "In the new rows: k is 2.5 at row 1"),
        (rates, lambda new: new.assign(k=[1, 99]), "k is 99 at row 1"),
        (crossed, lambda new: new.drop(columns="w"), "lack 'w'"),
        (crossed, lambda new: new.assign(w=[1, -1]), "weights= of y is -1 at row 1"),
        (crossed, lambda new: new.assign(x=[np.nan, 1]), r"x is missing \(NaN\) at row 0"),
        (crossed, lambda new: {**new, "y": 1}, "differ in number"),
        (crossed, lambda new: None, "needs new rows"),
        (lifetimes, lambda new: new.assign(censored=[0, 2]), "censored= of time is 2 at row 1"),
        (lifetimes, lambda new: new.assign(censored=[True, False]), "not booleans"),
        (autoregression, lambda new: new.assign(x=[np.nan, 1]), "missing"),
    ],
)
def test_new_rows_are_checked_as_declared_ones_are(build, change, message):
    data = table(8)
    with pytest.raises(cj.ConjugoError, match=message):
        build(data).fit(seed=1, draws=20).update(change(data[:2]))


def test_a_constant_with_a_value_for_each_row_is_refused():
    m = cj.Model()
    m.observe("y", cj.Normal(m.param("mu", cj.Normal(0, 1)), 1), [1, 2], weights=[1, 2])
    fit = m.fit(seed=1)
    assert fit.predict(3)["y"].shape == (3,)
    with pytest.raises(cj.ConjugoError, match=r"plain array.*m\.data"):
        fit.update({"y": [3, 4]})


@pytest.mark.parametrize("prior", [cj.Jeffreys(), cj.Reference()])
def test_the_plan_still_says_which_prior_was_derived(prior):
    m = cj.Model()
    m.observe("y", cj.Poisson(m.param("rate", prior)), [1, 4])
    fit = m.fit(seed=1).update({"y": [2]}).update({"y": [3]})
    assert fit["rate"].mean() == pytest.approx(10.5 / 4)
    assert fit.plan.explain("rate").count(f"{prior.family} prior: PowerLaw(-0.5)") == 1
