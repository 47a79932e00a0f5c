"""What the rows do not determine is refused or wide, and an update that brings such rows fits them."""

import itertools

import numpy as np
import pandas as pd
import pytest

import conjugo as cj
from conjugo import ir

pytestmark = pytest.mark.filterwarnings("ignore::conjugo.formula.DataWarning")

FLAT = {"Intercept": "Flat()", "coefficients": "Flat()", "sigma": "Jeffreys()"}
LEVELS = {"f": list("abc"), "g": list("uvw"), "t": [False, True]}
FORMULAS = ["f*g", "0 + f:g", "f:g", "f/g", "f*g*t", "f*x", "f/x", "t*x", "f*g*x", "f*g + g*t", "f:g:x + t"]


def grid(rows_each, seed, origin=0.0):
    random = np.random.default_rng(seed)
    data = pd.DataFrame(list(itertools.product(*LEVELS.values())) * rows_each, columns=list(LEVELS))
    effects = np.random.default_rng(0).normal(0, 10, (2, len(data) // rows_each))
    x = random.normal(size=len(data))
    y = np.tile(effects[0], rows_each) + np.tile(effects[1], rows_each) * x + random.normal(size=len(data))
    return data.assign(x=x + origin, y=y)


def with_holes(seed, origin=0.0):
    """Two cells of f and g are empty, one more for t, and a level of f and of t has one value of x."""
    random, data = np.random.default_rng(seed), grid(5, seed, origin)
    f, g = (random.permutation(LEVELS[name]) for name in "fg")
    empty = (data.f == f[0]) & (data.g == g[0]) | (data.f == f[1]) & (data.g == g[1])
    data = data[~(empty | (data.f == f[2]) & (data.g == g[2]) & data.t)]
    return data.assign(x=data.x.where((data.f != f[0]) & (data.t != seed % 2), origin + 0.5))


def full_design(right, data, origin=0.0):
    """An indicator, and its product with x, for every cell of every term: written without conjugo."""
    from formulaic import Formula

    columns = []
    for term in Formula(right):
        names = [factor.expr for factor in term.factors if factor.expr != "1"]
        factors = [name for name in names if name != "x"]
        for cell in itertools.product(*(LEVELS[name] for name in factors)):
            inside = (data[factors] == list(cell)).all(axis=1).to_numpy(float)
            columns.append(inside * (data.x - origin) if "x" in names else inside)
    return np.column_stack(columns)


def in_row_space(old, new):
    return np.abs(new - new @ np.linalg.pinv(old, 1e-9) @ old).max(axis=1) < 1e-6


def flat(right):
    return {name: prior for name, prior in FLAT.items() if name != "Intercept" or "0 +" not in right}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("right", FORMULAS)
def test_a_row_is_estimable_if_and_only_if_it_is_in_the_row_space(right, seed):
    old, new = with_holes(seed), pd.concat([grid(1, 9), grid(1, 9).assign(x=0.5)])
    expected = in_row_space(full_design(right, old), full_design(right, new))
    assert expected.any() and not expected.all()
    np.testing.assert_array_equal(cj.regress(f"y ~ {right}", old).encoder.estimable(new), expected)


@pytest.mark.parametrize(("origin", "unit"), [(2000, 1), (1e6, 1), (0, 1e-9), (1.7e3, 1e6)])
@pytest.mark.parametrize("right", ["f*x", "f*g*x"])
def test_the_origin_and_the_units_do_not_change_what_is_estimable(right, origin, unit):
    old, new = with_holes(1, origin), pd.concat([grid(1, 9, origin), grid(1, 9).assign(x=origin + 0.5)])
    expected = in_row_space(full_design(right, old, origin), full_design(right, new, origin))
    encoder = cj.regress(f"y ~ {right}", old.assign(x=old.x * unit)).encoder
    np.testing.assert_array_equal(encoder.estimable(new.assign(x=new.x * unit)), expected)


def three_cells(empty=("b", "v"), **columns):
    means = {("a", "u"): 10, ("a", "v"): 20, ("b", "u"): 30, ("b", "v"): 0}
    rows = [(*cell, mean + e) for cell, mean in means.items() for e in (-1, -0.5, 0, 0.5, 1)]
    data = pd.DataFrame(rows, columns=[*"fgy"]).assign(**columns)
    inside = (data.f == empty[0]) & (data.g == empty[1])
    return data[~inside], data[inside]


@pytest.mark.parametrize("empty", list(itertools.product("ab", "uv")))
@pytest.mark.parametrize("right", ["f*g", "0 + f:g", "f/g", "f:g"])
def test_a_refusal_names_the_cell_and_the_row(tmp_path, right, empty):
    old, new = three_cells(empty)
    cj.regress(f"y ~ {right}", old, priors=flat(right)).fit(seed=1).save(tmp_path / "fit.nc")
    fit = cj.load(tmp_path / "fit.nc")
    np.testing.assert_allclose(
        fit.predict(old).expected("y").mean(), old.groupby([*"fg"]).y.transform("mean"), atol=1e-8
    )
    with pytest.raises(cj.ConjugoError, match=rf"f = {empty[0]}, g = {empty[1]}, on row 1"):
        fit.predict(pd.concat([old[:1], new[:1]], ignore_index=True))


@pytest.mark.parametrize("empty", [("a", "u"), ("b", "v")])
@pytest.mark.parametrize("change", [{"y": np.nan}, {"w": 0}])
def test_a_cell_whose_rows_say_nothing_is_wide(change, empty):
    old, new = three_cells(empty, w=1)
    silent = new.assign(**change)
    at_once = cj.regress("y | weights(w) ~ f*g", pd.concat([old, silent])).fit(seed=1)
    updated = cj.regress("y | weights(w) ~ f*g", old).fit(seed=1).update(silent)
    for fit in (at_once, updated):
        sds = fit.predict(pd.concat([old[:1], new[:1]]), seed=1).expected("y").sd()
        assert sds[0] < 1 and sds[1] > old.y.std()


@pytest.mark.parametrize("right", FORMULAS)
def test_updates_that_fill_cells_give_least_squares_on_all_the_rows(tmp_path, right):
    old, later = with_holes(2), grid(3, 7)
    parts, rows = [later[later.f == "a"], later[later.f != "a"]], old
    fit = cj.regress(f"y ~ {right}", old, priors=flat(right)).fit(draws=20, seed=1)
    for part in parts:
        fit.save(tmp_path / "fit.nc")
        fit, rows = cj.load(tmp_path / "fit.nc").update(part), pd.concat([rows, part])
        design, once = full_design(right, rows), cj.regress(f"y ~ {right}", rows, priors=flat(right))
        np.testing.assert_allclose(
            fit.predict(rows).expected("y").mean(), design @ np.linalg.lstsq(design, rows.y)[0], atol=1e-6
        )
        expected = in_row_space(design, full_design(right, later))
        np.testing.assert_array_equal(fit.encoder.estimable(later), expected)
        assert (list(fit), fit.encoder.notes) == (once.encoder.order, once.encoder.notes)
        once = once.fit(draws=20, seed=1)
        for name in fit:
            np.testing.assert_allclose(fit[name].interval(0.9), once[name].interval(0.9), atol=1e-6)


def log_prior(fit, names, point):
    return sum(ir.evaluate([fit.plan.model.parameters[name].pointwise.sum() for name in names], point))


@pytest.mark.parametrize("empty", [("a", "u"), ("b", "v")])
def test_an_update_keeps_the_first_priors_on_the_cells_that_they_were_for(empty):
    old, new = three_cells(empty)
    first = cj.regress("y ~ f*g", old).fit(draws=20, seed=1)
    before = first.encoder.to_state()
    later, once = first.update(new), cj.regress("y ~ f*g", pd.concat([old, new]))
    point = {"Intercept": 3.0, "f[b]": 5.0, "g[v]": -7.0, "f[b]:g[v]": 11.0, "sigma": 2.0}
    # The additive model that has the same means in the three cells that had rows.
    same = point | ({"Intercept": -8.0, "f[b]": 16.0, "g[v]": 4.0} if empty == ("a", "u") else {})
    assert log_prior(later, list(first), point) == pytest.approx(log_prior(first, list(first), same))
    assert later.encoder.priors["f[b]:g[v]"] == once.encoder.priors["f[b]:g[v]"]
    assert first.encoder.to_state() == before


def test_a_prior_that_the_user_gave_stays_on_the_reported_coefficient():
    old, new = three_cells(("a", "u"))
    fit = cj.regress("y ~ f*g", old, priors={"f": "Normal(1, 2)"}).fit(draws=20, seed=1).update(new)
    assert fit.plan.model.parameters["f[b]"].distribution == cj.Normal(1, 2)


@pytest.mark.parametrize("right", ["f*x", "0 + f/x", "f*x + (1 | g)"])
def test_default_priors_let_a_new_slope_in_far_from_zero(right):
    random = np.random.default_rng(3)
    data = pd.DataFrame(
        {"f": list("aab") * 60, "g": random.integers(6, size=180), "x": random.normal(2000, 3, 180)}
    )
    data.loc[(data.f == "b") & (data.index < 90), "x"] = 2001.0
    data["y"] = np.where(data.f == "a", 1, -4) * (data.x - 2000) + random.normal(size=180)
    fit = cj.regress(f"y ~ {right}", data[:90]).fit(seed=1).update(data[90:])
    inside, at = data[data.f == "b"], np.array([1995.0, 2005.0])
    found = fit.predict({"f": "b", "g": 0, "x": at}, seed=1).expected("y")
    line = np.polynomial.Polynomial.fit(inside.x, inside.y, 1)
    assert (found.sd() < 0.5).all() and (np.abs(found.mean() - line(at)) < found.sd()).all()


@pytest.mark.parametrize("family", ["poisson", "ordinal"])
def test_other_families_fill_a_reference_cell(family):
    random = np.random.default_rng(4)
    data = pd.DataFrame(list(itertools.product("ab", "uv")) * 150, columns=[*"fg"])
    data["y"] = random.binomial(3, np.tile([0.8, 0.3, 0.4, 0.6], 150))
    empty = (data.f == "a") & (data.g == "u")
    fit = cj.regress("y ~ f*g", data[~empty], family).fit(seed=1).update(data[empty])
    once = cj.regress("y ~ f*g", data, family).fit(seed=2)
    # With over 1,000 effective draws in each, a quarter of an sd is over 5 standard errors.
    for name in once:
        assert np.all(np.abs(fit[name].mean() - once[name].mean()) < 0.25 * once[name].sd()), name


def test_an_update_widens_the_description_of_the_predictors():
    data = pd.DataFrame({"x": [1, 2, 2, 3, 0.5, 7], "g": list("bbccaa"), "y": [1.0, 3, 2, 5, 4, 9]})
    updated = cj.regress("y ~ x + (1 | g)", data[:4]).fit(draws=20, seed=1).update(data[4:])
    for name, facts in cj.regress("y ~ x + (1 | g)", data).encoder.predictors.items():
        assert updated.encoder.predictors[name] | {"typical": 0} == facts | {"typical": 0}
