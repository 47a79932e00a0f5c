"""The promise that a saved fit opens in every later release.

Never write the files in `version_1` or `version_2` again, nor change what is pinned of them.
For a new feature, add a file.
"""

import importlib
import json
import pkgutil
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

import conjugo as cj
from conjugo import distributions, ir, model
from conjugo.distributions import Distribution, Support
from conjugo.inference.options import Options
from conjugo.results import Diagnostics, Sample
from conjugo.storage.families import FAMILIES, SUPPORTS

FOLDER = Path(__file__).parent / "version_1"
VERSION_2 = Path(__file__).parent / "version_2"
PINNED = {
    folder / name: pinned
    for folder in (FOLDER, VERSION_2)
    for name, pinned in json.loads((folder / "pinned.json").read_text()).items()
}
NEW_ROWS = {"x": [-0.5, 1.0], "g": [3, 7], "f": ["q/r", "p"]}


def facts(fit):
    """The text and the numbers of a fit that no later planner or sampler may change."""
    structure, texts, numbers = fit.plan.model, {}, {}
    point = {name: fit[name].draws[0, 0] for name in structure.parameters}
    for name, expr in structure.quantities.items():
        marginal = fit[name]
        texts[name] = [marginal.exact and marginal.exact.family, [list(one or ()) for one in marginal.labels]]
        numbers[name] = [
            np.sum(marginal.draws),
            np.sum(marginal.quantile(0.3)),
            ir.evaluate([expr], point)[0].sum(),
        ]
    texts["the plan"] = [fit.plan.exact, fit.plan.sampled, [fit.plan.explain(name) for name in point]]
    texts["the rest"] = [
        fit.encoder.formula,
        fit.options.seed,
        fit.diagnostics.problems,
        list(fit.posterior.sample.notes),
    ]
    numbers["the densities"] = ir.evaluate([structure.log_joint, fit.plan.compact.log_joint], point)
    if fit.encoder.formula:
        prediction = fit.predict(NEW_ROWS)
        numbers["the prediction"] = prediction.expected(next(iter(prediction))).draws.mean((0, 1))
    return texts, {name: np.array(values, float).tolist() for name, values in numbers.items()}


@pytest.mark.parametrize("path", PINNED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_saved_files_keep_their_values(path):
    texts, numbers = facts(cj.load(path))
    pinned_texts, pinned_numbers = PINNED[path]
    assert texts == pinned_texts
    assert numbers.keys() == pinned_numbers.keys()
    for key, values in pinned_numbers.items():
        assert numbers[key] == pytest.approx(values, rel=1e-8), key


def test_a_version_1_file_predicts_updates_and_gives_its_evidence():
    from scipy.stats import multivariate_normal

    fit = cj.load(FOLDER / "groups.nc")
    prediction = fit.predict({"g": ["b", "new", "c"]})["y"]
    assert prediction.mean() == pytest.approx([7.480132450, 5.960264901, 4.980132450], abs=1e-9)
    assert fit.evidence().log == pytest.approx(multivariate_normal(cov=100 + 2 * np.eye(3)).logpdf([4, 5, 9]))
    assert fit.update({"g": ["d"], "y": [2]})["mu"].mean() == pytest.approx(10 / 2.01)


def test_a_version_1_file_without_its_rows_takes_more():
    fit = cj.load(FOLDER / "absent.nc")
    total = fit["mu"].mean() * (1 / 9 + 100 / 4)
    assert fit.update({"y": [8]})["mu"].mean() == pytest.approx((total + 8 / 4) / (1 / 9 + 101 / 4))


def test_the_draws_that_a_version_1_file_left_out_can_still_be_made():
    fit = cj.load(FOLDER / "left_out.nc")
    assert "alpha" not in fit.posterior.sample.values
    vars(fit.posterior)["_replay"] = None  # as under other rules
    assert fit["alpha"].draws.shape == (*fit["mu"].draws.shape, 30)


def test_a_version_2_file_knows_its_empty_cell_and_its_given_prior():
    fit, cell = cj.load(VERSION_2 / "empty_cell.nc"), {"f": ["p"], "g": [5], "x": [0]}
    with pytest.raises(cj.ConjugoError, match="do not determine"):
        fit.predict(cell)
    updated = fit.update({"f": ["p"] * 40, "g": 5, "x": 0, "y": [2, 4] * 20})
    assert updated.predict(cell).expected("y").mean() == pytest.approx([3], abs=0.1)
    assert updated.encoder.priors["x"] == "Normal(0, 2)"


def test_version_2_files_keep_their_categories_and_their_grid():
    from scipy.stats import binom

    chances = cj.load(VERSION_2 / "ordinal.nc").predict(NEW_ROWS).probabilities("grade")
    assert list(chances.columns) == [1, 2, 3, 4, 5]
    grid = np.array([0.2, 0.5, 0.7])
    weights = [0.5, 0.3, 0.2] * binom.pmf(4, 13, grid)
    assert cj.load(VERSION_2 / "grid.nc")["p"].mean() == pytest.approx(weights @ grid / weights.sum())


def _subclasses(base):
    for module in pkgutil.iter_modules(distributions.__path__):
        importlib.import_module(f"conjugo.distributions.{module.name}")
    found = {kind for child in base.__subclasses__() for kind in (child, *_subclasses(child))}
    return {kind for kind in found if kind.__module__.startswith("conjugo.")}


def test_every_family_can_be_stored():
    importlib.import_module("conjugo.reduce")
    never_in_a_fit = {"Remnant", "NumericalDistribution", "Expansion", "Forecast"}  # with their subclasses
    abstract = (
        "Univariate Discrete Positive Half Symmetric Tabulated BetaMixed Vector Tally Elliptical "
        "WishartFamily ObjectivePrior Ranged Cumulative Wrapper Structured AnyLength MarkovField ListedField "
        "Series Started OnMap LogConcave Stepwise Sequential Waiting Serial"
    )
    families = {
        kind.__name__
        for kind in _subclasses(Distribution)
        if never_in_a_fit.isdisjoint(base.__name__ for base in kind.__mro__)
    }
    assert families - set(abstract.split()) == FAMILIES.keys()
    assert {kind.__name__ for kind in _subclasses(Support)} - {
        "Ordered",
        "Sequences",
        "Stationary",
    } == SUPPORTS.keys()


def test_every_operation_is_in_a_saved_file():
    files = [FOLDER / "operations.nc", *VERSION_2.glob("operations_*.nc")]
    saved = {node.op for node in ir.walk(cj.load(path).plan.model.derived["all"] for path in files)}
    assert {name for name, one in ir.OPERATIONS.items() if one.storable} - {"data"} <= saved


@pytest.mark.parametrize(
    ("kind", "stored"),
    [
        (model.Structure, "dimensions inputs input_dims parameters observations factors derived"),
        (model.Parameter, "symbol distribution dims ordered top_level in_factors"),
        (model.Observation, "name distribution value dims weights censored"),
        (model.Factor, "name pointwise normalised outline"),  # an outline only guides the search for modes
        (
            Sample,  # the last three matter only while a fit is being made and judged
            "chains length entropy method values stats complete max_depth notes findings reason "
            "from_point_estimate refined spacing interrupted",
        ),
        (Diagnostics, "ok max_rhat min_ess divergences problems findings"),
    ],
)
def test_a_new_field_needs_a_place_in_the_file_and_a_default_for_old_files(kind, stored):
    assert [field.name for field in fields(kind)] == stored.split()


def test_no_stored_setting_is_renamed():
    stored = {
        "seed",
        "draws",
        "chains",
        "sampler",
        "reduce",
        "warmup",
        "target_accept",
        "max_depth",
        "steps",
        "repair",
    }
    assert stored <= {field.name for field in fields(Options)}
