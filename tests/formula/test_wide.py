"""Factors with many levels, against the same formulas coded as columns."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import conjugo as cj
from conjugo import ir
from conjugo.formula import DataWarning, specification

pytestmark = pytest.mark.filterwarnings("ignore::conjugo.formula.DataWarning")


def rows(seed, count=400):
    """About a third of the cells of a and b are empty."""
    random = np.random.default_rng(seed)
    cells = random.permutation([(a, b) for a in "pqrstu" for b in "klmno"])[:21]
    data = pd.DataFrame(cells[random.integers(21, size=count)], columns=["a", "b"])
    numbers = {name: random.normal(size=count) for name in "xzy"}
    return data.assign(c=random.choice(list("ij"), count), **numbers)


def design(model):
    """The derivative of the mean in each coefficient, by name."""
    model, found = model.structure, {}
    zeros = {name: np.zeros(parameter.shape) for name, parameter in model.parameters.items()}
    for name in zeros.keys() - {"sigma"}:
        for element, unit in zip(model.elements(name), np.eye(zeros[name].size), strict=True):
            point = zeros | {name: unit.reshape(zeros[name].shape)}
            found[element] = ir.evaluate([model.observations[0].distribution.terms["loc"]], point)[0]
    return pd.DataFrame(found)


def both_ways(monkeypatch, formula, data, most=3):
    dense = cj.regress(formula, data)
    monkeypatch.setattr(specification, "MOST_DENSE", most)
    wide = cj.regress(formula, data)
    assert any(parameter.shape for parameter in wide.structure.parameters.values())
    return dense, wide


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "right",
    [
        "a + x",
        "0 + a + b",
        "a*b",
        "a/b",
        "a:b",
        "a*x",
        "a/poly(x, 2)",
        "a*c + b",
        "a*b*x",
        "a*ordered(c)",
        "a + a:b:c",
        "a:b + c:b:a",
    ],
)
def test_the_coefficients_are_those_of_the_columns(monkeypatch, right, seed):
    dense, wide = map(design, both_ways(monkeypatch, f"y ~ {right}", rows(seed)))
    weights = np.random.default_rng(0).random(len(dense))
    ours, theirs = np.sort(weights @ wide), np.sort(weights @ dense)
    np.testing.assert_allclose(ours, theirs)


def test_one_factor_keeps_the_names_and_the_priors_of_its_columns(monkeypatch):
    dense, wide = both_ways(monkeypatch, "y ~ a", rows(0))
    names = wide.structure.elements("a")
    expected = [dense.structure.parameters[name].distribution.sd() for name in names]
    np.testing.assert_allclose(wide.structure.parameters["a"].distribution.sd(), expected)
    found, best = wide.mle(), dense.mle()
    for name in names:
        assert (found[name], found.se[name]) == pytest.approx((best[name], best.se[name]), abs=1e-6)


@pytest.mark.parametrize("right", ["a*x", "0 + a + x", "a + z", "a/x"])
def test_default_priors_leave_far_and_nearly_confounded_slopes_to_the_data(monkeypatch, right):
    data = rows(1)
    level = data.a.map(ord)
    data = data.assign(x=data.x + 2000, z=level + data.z / 500, y=data.y / 10 + data.z + (level % 3) * data.x)
    dense, wide = both_ways(monkeypatch, f"y ~ {right}", data)
    columns = design(dense)
    name, best = right[-1], dict(zip(columns, np.linalg.lstsq(columns, data.y)[0], strict=True))
    found = wide.map()
    for key in {name, "a[q]", "Intercept"} & set(best):
        assert abs(found[key] - best[key]) < 0.1 * found.se[key], key


def test_what_the_rows_do_not_determine_is_refused_or_noted(monkeypatch):
    data = rows(0)
    dense, wide = both_ways(monkeypatch, "y ~ a*b", data)
    cells = pd.DataFrame([(a, b) for a in "pqrstu" for b in "klmno"], columns=["a", "b"])
    np.testing.assert_array_equal(wide.encoder.estimable(cells), dense.encoder.estimable(cells))
    with pytest.raises(cj.ConjugoError, match="do not determine a prediction for a = "):
        wide.encoder(cells)
    with pytest.raises(cj.ConjugoError, match="z is collinear with a"):
        cj.regress("y ~ a + z", data.assign(z=data.a.map(ord)))
    with pytest.warns(DataWarning, match="6 sets of levels"):
        cj.regress("y ~ a + d", data.assign(d=data.a + data.b))


@pytest.mark.parametrize("right", ["factor(g)", "x * factor(g) + factor(h)", "factor(g):factor(h)"])
def test_memory_is_linear_in_the_levels(right):
    random, peaks = np.random.default_rng(0), []
    for levels in (150, 300, 3000):  # the first warms the imports
        g = np.repeat(np.arange(levels), 3)
        data = {"g": g, "h": random.permutation(g), "x": random.normal(size=len(g)), "y": np.sin(g)}
        tracemalloc.start()
        cj.regress(f"y ~ {right}", data)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 15 * peaks[1]
