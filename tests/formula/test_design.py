"""Columns against formulaic, an independent implementation of R's rules."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import CubicSpline

import conjugo as cj
from conjugo.formula import DataWarning, encoder_from_state


def frame(seed, rows=150):
    random = np.random.default_rng(seed)
    columns = {name: random.normal(2, 1, rows) for name in "yxz"}
    factors = {"a": ["p", "q", "r"], "b": ["u", "v"], "c": ["k", "l"], "n": [1, 2, 10]}
    return pd.DataFrame(
        columns | {name: random.choice(levels, rows) for name, levels in factors.items()}
    ).assign(w=random.uniform(1, 5, rows))


DATA, NEW = frame(0), frame(1, 40)


def design(model, table):
    encoder = model.encoder
    matrix = encoder(table)["_predictors"]
    ones = np.ones((len(matrix), len(encoder.parsed.terms[0].columns) - matrix.shape[1]))
    return pd.DataFrame(
        np.hstack([ones, matrix]), columns=[column.name for column in encoder.parsed.terms[0].columns]
    )


def assert_same_span(one, other):
    rank = np.linalg.matrix_rank
    assert one.shape[1] == rank(one) == rank(other) == rank(np.hstack([one, other]))


@pytest.mark.parametrize(
    "right",
    ["x + z", "a", "a*b", "a*x", "0 + a", "a + b - 1", "0 + a:b", "a/b", "a/x", "x:a", "(x + z + b)**2",
     "a*b*c - a:b:c", "C(n) + log(w)", "0 + x + a", "I(x * z + 1)", "center(x) + scale(z)", "poly(x, 3)",
     "bs(x, df=6)", "bs(x, df=4, degree=1)", "x:z + x:a"],
)  # fmt: skip
def test_columns_match_formulaic_in_old_and_new_rows(right):
    from formulaic import model_matrix

    theirs, model = model_matrix(right, DATA), cj.regress(f"y ~ {right}", DATA)
    inside = NEW[NEW.x.between(DATA.x.min(), DATA.x.max())]
    for table in (DATA, inside):
        expected = theirs.model_spec.get_model_matrix(table).rename(columns=lambda c: c.replace("[T.", "["))
        found = design(model, table)
        assert sorted(found) == sorted(expected)
        np.testing.assert_allclose(found, expected[found.columns], atol=1e-10)


@pytest.mark.filterwarnings("ignore::conjugo.formula.DataWarning")
@pytest.mark.parametrize("seed", range(40))
def test_random_formulas_span_what_their_full_products_span(seed):
    random = np.random.default_rng(seed)
    terms = [random.choice(list("abcxz"), random.integers(1, 4), replace=False) for _ in range(4)]
    intercept = int(random.integers(2))
    full = [np.ones(len(DATA))] * intercept
    for term in terms:
        products = [np.ones(len(DATA))]
        for name in term:
            parts = pd.get_dummies(DATA[name]).to_numpy().T if name in "abc" else [DATA[name].to_numpy()]
            products = [product * part for product in products for part in parts]
        full += products
    model = cj.regress(f"y ~ {intercept} + " + " + ".join(map(":".join, terms)), DATA)
    assert_same_span(design(model, DATA).to_numpy(), np.column_stack(full))


def test_natural_splines_are_natural_and_go_on_straight():
    model = cj.regress("y ~ ns(x, knots=c(1.5, 2, 3))", DATA)
    knots = np.array([DATA.x.min(), 1.5, 2, 3, DATA.x.max()])
    x = np.linspace(-6, 9, 90)
    spline, inside = CubicSpline(knots, np.eye(5), bc_type="natural"), np.clip(x, knots[0], knots[-1])
    expected = spline(inside) + (x - inside)[:, None] * spline(inside, 1)
    assert_same_span(design(model, {"x": x}).to_numpy(), expected)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(-x^2)", -(DATA.x**2)),
        ("I(2^-x + z/4*2)", 2**-DATA.x + DATA.z / 2),
        ("I(x - z - 1)", DATA.x - DATA.z - 1),
        ("I(w^2^0.5)", DATA.w ** (2**0.5)),
        ("I(x > 2 & z <= 2 | b == 'u')", (DATA.x > 2) & (DATA.z <= 2) | (DATA.b == "u")),
        ("sin(2*pi*x)", np.sin(2 * np.pi * DATA.x)),
        ("np.log(w)", np.log(DATA.w)),
        ("pmax(x - 2, 0)", np.maximum(DATA.x - 2, 0)),
        ("ifelse(x > 2, log(x - 2), 0)", np.log((DATA.x - 2).where(DATA.x > 2, 1))),
    ],
)
def test_arithmetic_follows_r(term, expected):
    np.testing.assert_allclose(design(cj.regress(f"y ~ {term}", DATA), DATA).iloc[:, 1], expected * 1.0)


def test_names():
    data = DATA.rename(columns={"x": "Dose (mg)", "z": "sigma", "w": "_w"})
    model = cj.regress("y ~ `dose (mg)` + sigma + _w + factor(a, ref='q') + (1 + n | b/c) + (n || a)", data)
    names = set(model.structure.reported)
    assert {"dose (mg)", "`sigma`", "sigma", "`_w`", "factor(a, ref='q')[p]", "Intercept|b:c", "n|b"} <= names
    assert {"sd(n|b:c)", "cor(Intercept,n|b)", "sd(Intercept|a)", "n|a"} <= names
    assert "cor(Intercept,n|a)" not in names
    assert names == set(model.encoder.order)
    assert model.structure.dimensions["b:c"] == ("u:k", "u:l", "v:k", "v:l")


def test_a_dot_is_the_columns_not_otherwise_used_however_they_are_spelt():
    model = cj.regress("Y | weights(w) ~ . - Z - c + (1 | a)", DATA)
    assert list(design(model, DATA)) == ["Intercept", "x", "b[v]", "n"]


def test_declared_categories_set_the_reference():
    data = DATA.assign(a=pd.Categorical(DATA.a, ["r", "unused", "q", "p"]))
    assert list(design(cj.regress("y ~ a", data), data)) == ["Intercept", "a[q]", "a[p]"]
    assert cj.regress("y ~ a", data).encoder.predictors["a"]["levels"] == ["r", "q", "p"]


def test_nested_labels_that_hold_colons_stay_apart():
    data = {"y": [1, 2, 4, 3], "a": ["p:q", "p:q", "p", "p"], "b": ["r", "r", "q:r", "q:r"]}
    assert len(cj.regress("y ~ (1 | a:b)", data).structure.dimensions["a:b"]) == 2


def test_an_empty_cell_is_dropped_with_a_note():
    with pytest.warns(DataWarning, match=r"Dropped a\[r\]:b\[v\]"):
        model = cj.regress("y ~ a*b", DATA[(DATA.a != "r") | (DATA.b != "v")])
    assert model.encoder.order == ["Intercept", "a[q]", "a[r]", "b[v]", "a[q]:b[v]", "sigma"]


def test_groups_are_indices_not_matrices():
    rows = np.arange(6000)
    model = cj.regress("y ~ x + (x | g)", {"y": np.sin(rows), "x": np.cos(rows), "g": rows // 2})
    assert max(expr.size for expr in model.structure.inputs.values()) == 6000


def test_the_state_survives_json_and_encodes_each_partition_alike():
    formula = "log(w) | weights(w) + cens(n > 2) ~ scale(x)*a + ns(z, 3) + offset(y) + (poly(x, 2) | b:n)"
    encoder = cj.regress(formula, DATA).encoder
    copy = encoder_from_state(json.loads(json.dumps(encoder.to_state(), allow_nan=False)))
    assert (copy.formula, copy.priors, copy.predictors) == (formula, encoder.priors, encoder.predictors)
    whole, parts = encoder(NEW), [copy(NEW[:1]), copy(NEW[1:])]
    for name, values in whole.items():
        joined = np.concatenate([part[name] for part in parts])
        assert (joined == values).all() if values.dtype == object else np.allclose(joined, values, 1e-12)
    described = {"kind": "factor", "typical": DATA.a.mode()[0], "levels": list("pqr"), "numeric": False}
    assert encoder.predictors["a"] == described
    assert (encoder.predictors["x"]["low"], encoder.predictors["n"]["kind"]) == (DATA.x.min(), "group")


def test_b_splines_say_when_they_extrapolate(recwarn):
    x = np.linspace(0, 8, 40)
    fit = cj.regress("y ~ bs(x, df=4)", {"x": x, "y": np.sin(x)}).fit(seed=1)
    assert not fit.predict({"x": [0, 8]}).notes and not recwarn
    with pytest.warns(DataWarning, match="range 0 to 8, and is extrapolated on .* 1 more"):
        assert "extrapolated" in repr(fit.predict({"x": [4, 9, -1]}))
