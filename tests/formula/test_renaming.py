"""What levels are called, and whether a column holds yes and no or other words, never changes the model."""

import numpy as np
import pandas as pd
import pytest

import conjugo as cj
from conjugo import ir

pytestmark = pytest.mark.filterwarnings("ignore::conjugo.formula.DataWarning")

IN_ORDER = [("No", "Yes"), (False, True), ("n", "y"), ("FALSE", "TRUE"), ("F", "T"), ("control", "treated")]
ANY_ORDER = [*IN_ORDER, *(pair[::-1] for pair in IN_ORDER)]


def random_case(seed):
    """Rows with each factor as codes and one cell empty, and the right side of a formula."""
    random = np.random.default_rng(seed)
    sizes = {"a": 3, "s": 2, "t": 2, "g": 6}
    codes = pd.DataFrame({name: random.integers(size, size=200) for name, size in sizes.items()})
    codes = codes.assign(**{name: random.normal(1, 1, 200) for name in "xzy"})
    terms = [
        random.choice([":", "*", "/"]).join(
            random.choice(list("astxz"), random.integers(1, 4), replace=False)
        )
        for _ in range(2)
    ]
    return codes, f"{random.integers(2)} + {' + '.join(terms)}", random


def named(codes, random, pairs, letters):
    names = {"a": letters} | {name: pairs[random.integers(len(pairs))] for name in "st"}
    return codes.assign(**{name: np.array(labels)[codes[name]] for name, labels in names.items()})


def fitted_values(model, data):
    inputs = model.encoder(data)["_predictors"]
    ones = np.ones((len(inputs), len(model.encoder.parsed.terms[0].columns) - inputs.shape[1]))
    design = np.hstack([ones, inputs])
    return design.shape[1], design @ np.linalg.lstsq(design, data.y)[0]


@pytest.mark.parametrize("seed", range(60))
def test_any_names_give_the_same_fitted_values_and_the_same_estimable_rows(seed):
    codes, right, random = random_case(seed)
    kept, found = (codes.a != seed % 3) | (codes.s != seed % 2), []
    for _ in range(3):
        data = named(codes, random, ANY_ORDER, random.permutation(list("pqr")))
        model = cj.regress(f"y ~ {right}", data[kept])
        found.append((*fitted_values(model, data[kept]), model.encoder.estimable(data)))
    for count, values, estimable in found[1:]:
        assert count == found[0][0] and (estimable == found[0][2]).all(), right
        np.testing.assert_allclose(values, found[0][1], atol=1e-8, err_msg=right)


@pytest.mark.parametrize("seed", range(20))
def test_names_in_the_same_order_give_the_same_posterior(seed):
    codes, right, random = random_case(seed)
    slopes, densities = random.choice(["t", "0 + t", "0 + s:x", "s + t"]), []
    for pairs in (IN_ORDER[-1:], IN_ORDER[:-1]):
        data = named(codes, random, pairs, list("pqr"))
        structure = cj.regress(f"y ~ {right} + ({slopes} || g)", data).structure
        values = np.random.default_rng(seed)
        point = {name: values.uniform(0.5, 1, one.shape) for name, one in structure.parameters.items()}
        densities.append(ir.evaluate([structure.log_joint], point)[0])
    assert densities[0] == pytest.approx(densities[1], rel=1e-10)


DATA = {
    "y": [1.0, 5.0, 2.0, 7.0, 3.0, 9.0],
    "x": [0, 1, 2, 3, 5, 8],
    "t": ["no", "Yes", "No", "yes", "no", "Y"],
}


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("t*x", ["Intercept", "t", "x", "t:x"]),
        ("0 + t", ["t[No]", "t[Y]"]),
        ("t/x", ["Intercept", "t", "t[No]:x", "t[Y]:x"]),
        ("I(x > 2)", ["Intercept", "I(x > 2)"]),
        ("0 + I(x > 2)", ["I(x > 2)[False]", "I(x > 2)[True]"]),
        ("0 + I(1 * t)", ["I(1 * t)"]),
        ("ordered(x %% 3)", ["Intercept", "ordered(x %% 3).L", "ordered(x %% 3).Q"]),
    ],
)
def test_names(right, names):
    assert cj.regress(f"y ~ {right}", DATA).encoder.order == [*names, "sigma"]


@pytest.mark.parametrize("yes", ["Yes", "TRUE", "Y", True, 1, 1.0])
def test_new_rows_may_spell_yes_in_any_way(yes):
    assert cj.regress("y ~ 0 + t", DATA).encoder({"t": [yes]})["_predictors"].tolist() == [[0, 1]]


@pytest.mark.parametrize("value", [0.5, 2, "maybe"])
def test_new_rows_must_say_yes_or_no(value):
    with pytest.raises(cj.ConjugoError, match="t has a level on row 0"):
        cj.regress("y ~ t", DATA).encoder({"t": [value]})


def test_a_position_beyond_the_levels_is_refused():
    with pytest.raises(cj.ConjugoError, match=r"position from 1 to 6.*ref='8'"):
        cj.regress("y ~ relevel(factor(x), ref=8)", DATA)


@pytest.mark.parametrize("term", ["ns(x, df=5)", "bs(x, df=7)"])
@pytest.mark.parametrize("tie", [0, 4])
def test_knots_are_spread_out_where_ties_would_leave_too_few(term, tie):
    x = np.append(np.arange(10.0), [tie] * 90)
    encoder = cj.regress(f"y ~ {term}", {"x": x, "y": np.cos(np.arange(100))}).encoder
    knots = encoder.variables.transforms[term]["knots"]
    design = np.column_stack([np.ones(100), encoder({"x": x})["_predictors"]])
    assert np.linalg.matrix_rank(design) == int(term[-2]) + 1
    assert knots == pytest.approx([0, 4, 4, 4, 4, 9] if tie else np.linspace(0, 9, 6))
