from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import conjugo as cj
from conjugo import ir
from conjugo.api import Fit
from conjugo.api.storage import settings_of
from conjugo.inference.fitting import fit_plan
from conjugo.reduce import make_plan
from support import saved_fits


@cache
def made(case):
    return case()


def reopened(fit, path, **options):
    fit.save(path, **options)
    return cj.load(path)


def assert_same(loaded, fit):
    assert list(loaded) == list(fit)
    for name in fit.plan.model.quantities:
        np.testing.assert_array_equal(loaded[name].draws, fit[name].draws, strict=True)
        assert loaded[name].exact == fit[name].exact
        assert loaded[name].labels == fit[name].labels
    np.testing.assert_array_equal(loaded.summary(), fit.summary())
    assert repr(loaded) == repr(fit)
    assert repr(loaded.plan) == repr(fit.plan)
    assert repr(loaded.diagnostics) == repr(fit.diagnostics)
    assert settings_of(loaded.options) == settings_of(fit.options)
    assert loaded.posterior.sample.stats.keys() == fit.posterior.sample.stats.keys()
    for name, values in fit.posterior.sample.stats.items():
        np.testing.assert_array_equal(loaded.posterior.sample.stats[name], values, strict=True)


@pytest.mark.parametrize("case", saved_fits.CASES)
def test_a_loaded_fit_is_the_same_and_can_be_saved_again(case, tmp_path):
    fit, new = made(case)
    loaded = reopened(reopened(fit, tmp_path / "fit.nc"), tmp_path / "fit.nc")
    assert_same(loaded, fit)
    point = {name: values[0] for name, values in fit.posterior.values(fit.plan.model.parameters).items()}
    for part in ("model", "compact"):
        densities = ir.evaluate([getattr(one.plan, part).log_joint for one in (loaded, fit)], point)
        assert np.isfinite(densities[0])
        assert densities[0] == pytest.approx(densities[1], rel=1e-13)
    if case is not saved_fits.operations:
        before, after = fit.predict(new, seed=2), loaded.predict(new, seed=2)
        for name in before:
            np.testing.assert_allclose(after[name].draws, before[name].draws, rtol=1e-9)
            assert (after[name].exact is None) == (before[name].exact is None)
    if new is not None:
        np.testing.assert_allclose(loaded.update(new).summary(), fit.update(new).summary(), rtol=1e-9)


def test_three_groups_predict_in_closed_form_after_loading(tmp_path):
    prediction = reopened(made(saved_fits.groups)[0], tmp_path / "fit.nc").predict({"g": ["b", "new", "c"]})
    assert prediction["y"].mean() == pytest.approx([7.480132450, 5.960264901, 4.980132450], abs=1e-9)
    assert prediction["y"].var() == pytest.approx([1.665562914, 2.662251656, 1.665562914], abs=1e-9)


@pytest.mark.parametrize("case", [saved_fits.names, saved_fits.slopes])
def test_arviz_opens_the_file(case, tmp_path):
    import arviz

    fit = made(case)[0]
    fit.save(tmp_path / "fit.nc")
    opened = arviz.from_netcdf(tmp_path / "fit.nc")
    variables = list(opened.posterior.data_vars.values())
    for name, variable in zip(fit.plan.model.quantities, variables, strict=True):
        np.testing.assert_array_equal(variable, fit[name].draws)
        assert variable.dims[:2] == ("chain", "draw")
    assert len(arviz.summary(opened, kind="stats")) == sum(variable[0, 0].size for variable in variables)
    if case is saved_fits.names:
        assert set(opened.posterior["a\N{DIVISION SLASH}b"].dims) == {"chain", "draw", "draw_"}
        assert {"3", "007", "🙂", "x%00y"} < set(opened.posterior["draw_"].values)
    else:
        assert opened.sample_stats["diverging"].dtype == bool
        assert opened.posterior["x|g" if "x|g" in fit else "scale(x)|g"]["g"].values.tolist() == list(
            range(12)
        )
        assert opened.observed_data["hit"].shape == (96,)


def test_names_that_are_not_unicode_and_models_with_nothing_in_them(tmp_path):
    m = cj.Model()
    assert list(reopened(m.fit(), tmp_path / "empty.nc")) == []
    m.dimension("\udc80", ["\udc81", "b"])
    m.param("\ud800", cj.Normal(0, 1), dims="\udc80")
    m.observe("none", cj.Normal(m.data("x", np.empty(0)), 1), np.empty(0))
    m.derive("nothing", m.structure.quantities["\ud800"][:0])
    assert reopened(m.fit(draws=5), tmp_path / "odd.nc")["\ud800"]["\udc81"].sd() == 1


def test_the_summary_of_the_rows_stands_in_for_rows_that_are_absent(tmp_path):
    y, m = np.random.default_rng(0).normal(size=50_000), cj.Model()
    m.observe("y", cj.Normal(m.param("mu", cj.Normal(0, 3)), 2), y)
    whole, rows = m.fit(draws=10, seed=1), {"y": ir.absent("y", (10**10,))}
    model, compact = (replace(one.substitute(rows), inputs=rows) for one in (m.structure, whole.plan.compact))
    fit = Fit(fit_plan(make_plan(model, compact=compact), whole.options), whole.options, whole.encoder)
    loaded = reopened(fit, tmp_path / "fit.nc")
    assert (tmp_path / "fit.nc").stat().st_size < y.nbytes / 10
    precision = 1 / 9 + (len(y) + 1) / 4
    assert loaded.update({"y": [7.0]})["mu"].mean() == pytest.approx((y.sum() + 7) / 4 / precision, rel=1e-9)
    assert loaded.evidence().log == pytest.approx(whole.evidence().log)


def hierarchy():
    random, m = np.random.default_rng(0), cj.Model()
    g = m.group("g", np.arange(90) % 30)
    mu, tau = m.param("mu", cj.Normal(0, 5)), m.param("tau", cj.HalfNormal(1))
    alpha = m.param("alpha", cj.Normal(mu, tau), dims="g")
    m.derive("spread", alpha[0] - mu)
    m.observe("y", cj.Normal(alpha[g], 1), 3 + random.normal(size=90) + np.sin(np.arange(90) % 30))
    return m.fit(draws=500, seed=1)


@pytest.mark.parametrize("same_rules", [True, False])
def test_draws_too_many_to_store_are_made_again(same_rules, tmp_path, monkeypatch):
    import h5py

    monkeypatch.setattr("conjugo.storage.fits.MOST_STORED", 10_000)
    fit = hierarchy()
    loaded = reopened(reopened(fit, tmp_path / "fit.nc"), tmp_path / "fit.nc")
    with h5py.File(tmp_path / "fit.nc") as file:
        assert set(file["posterior"]) == {"chain", "draw", "mu", "tau"}
    if same_rules:
        assert_same(loaded, fit)
        fit.save(tmp_path / "all.nc", all_draws=True)
        with h5py.File(tmp_path / "all.nc") as file:
            assert {"alpha", "spread"} < set(file["posterior"])
        return
    vars(loaded.posterior)["_replay"] = None
    mu, tau = (fit[name].draws[..., None] for name in ("mu", "tau"))
    precision = 3 + tau**-2
    totals = fit.plan.model.inputs["y"].value.reshape(3, 30).sum(0)
    scores = (loaded["alpha"].draws - (totals + mu / tau**2) / precision) * precision**0.5
    # Independent standard normals, given the stored draws. At 5 standard errors, false alarms are 1 in 1e6.
    assert abs(scores.mean()) < 5 / scores.size**0.5
    assert abs(scores.var() - 1) < 5 * (2 / scores.size) ** 0.5
    assert not np.array_equal(loaded["alpha"].draws, fit["alpha"].draws)


@pytest.mark.parametrize(("rules", "other"), [("ELIMINATIONS", ()), ("non_centre", lambda work, **_: None)])
@pytest.mark.parametrize("case", [saved_fits.groups, saved_fits.formula, saved_fits.slopes, saved_fits.pair])
def test_a_file_does_not_depend_on_the_planner(case, rules, other, tmp_path, monkeypatch):
    fit, new = made(case)
    fit.save(tmp_path / "fit.nc")
    monkeypatch.setattr(f"conjugo.reduce.planner.{rules}", other)
    loaded = cj.load(tmp_path / "fit.nc")
    assert_same(loaded, fit)
    for name, marginal in fit.predict(new, seed=2).items():
        np.testing.assert_allclose(loaded.predict(new, seed=2)[name].draws, marginal.draws, rtol=1e-9)
    assert all(map(len, loaded.posterior.values(loaded.plan.reduced.parameters).values()))


def test_working_coordinates_are_used_only_where_they_give_the_stored_draws(tmp_path):
    fit = counts()[0]
    loaded = reopened(fit, tmp_path / "fit.nc")
    pairs = zip(
        *(one.posterior.values(one.plan.reduced.parameters).values() for one in (loaded, fit)), strict=True
    )
    for after, before in pairs:
        np.testing.assert_allclose(after, before, rtol=1e-14)
    changed = cj.load(tmp_path / "fit.nc")
    assert changed.posterior.working
    changed.posterior.working = [2 * values for values in changed.posterior.working]
    assert changed.plan.reduced.parameters.keys() <= changed.plan.model.parameters.keys()


def counts():
    m = cj.Model()
    alpha = m.param("alpha", cj.Normal(0, m.param("tau", cj.HalfNormal(1))), shape=4)
    m.observe("y", cj.Poisson(log_rate=alpha), [1, 0, 4, 2])
    return m.fit(seed=1), None


@pytest.mark.parametrize(("case", "method"), [(saved_fits.groups, "exact"), (counts, "bridge")])
def test_evidence_and_leave_one_out_are_unchanged(case, method, tmp_path, monkeypatch):
    monkeypatch.setitem(saved_fits.QUICK, "draws", 500)
    fit = case()[0]
    loaded = reopened(fit, tmp_path / "fit.nc")
    before, after = fit.evidence(), loaded.evidence()
    assert before.method == after.method == method
    assert after.log == pytest.approx(before.log, abs=1e-6)
    assert loaded.loo().elpd == pytest.approx(fit.loo().elpd, abs=1e-6)


def _walk(m):
    return m.fit(
        draws=30,
        seed=1,
        sampler="metropolis",
        proposal=lambda now: {k: cj.Normal(v, 0.3) for k, v in now.items()},
    )


@pytest.mark.parametrize(
    "method",
    [
        *(lambda m, name=name: m.fit(draws=30, seed=1, sampler=name) for name in ("gibbs", "hmc")),
        lambda m: m.fit(draws=30, seed=1, reduce=False),
        lambda m: m.mle().posterior,
        lambda m: m.empirical_bayes().posterior,
        _walk,
    ],
)
def test_other_methods_are_saved_as_they_are(method, tmp_path):
    m = cj.Model()
    mu = m.param("mu", cj.Normal(0, 5))
    theta = m.param("theta", cj.Normal(mu, 1), shape=3)
    m.observe("y", cj.Normal(theta, 1), [1, 2, 4])
    fit = method(m)
    loaded = reopened(fit, tmp_path / "fit.nc")
    assert_same(loaded, fit)
    np.testing.assert_allclose(loaded.predict(seed=1).summary(), fit.predict(seed=1).summary(), rtol=1e-9)


def test_draws_from_python_functions_are_saved_without_a_model(tmp_path):
    fit = cj.gibbs({"k": lambda state, generator: generator.poisson(3)}, {"k": 1}, draws=30, seed=1)
    loaded = reopened(fit, tmp_path / "fit.nc")
    assert_same(loaded, fit)
    for method in (loaded.predict, loaded.evidence, loaded.loo, lambda: loaded.update({"y": [1]})):
        with pytest.raises(cj.ConjugoError):
            method()


def test_the_supports_of_a_likelihood_estimate_are_kept(tmp_path):
    m = cj.Model()
    p, spread = m.param("p", cj.Dirichlet([1, 1, 1])), m.param("spread", cj.InverseWishart(4, np.eye(2)))
    m.observe("k", cj.Multinomial(12, p), [3, 4, 5])
    centre = m.param("centre", cj.Uniform(-4, 4))
    m.observe(
        "y", cj.MultivariateNormal([centre, 0], cov=spread), np.random.default_rng(0).normal(size=(20, 2))
    )
    fit = m.mle().posterior
    loaded = reopened(fit, tmp_path / "fit.nc")
    assert_same(loaded, fit)
    for name, parameter in fit.plan.model.parameters.items():
        assert loaded.plan.model.parameters[name].support.description == parameter.support.description
