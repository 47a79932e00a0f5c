"""A posterior as the labelled arrays that ArviZ reads."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from conjugo.model import Dims, Structure
from conjugo.results.posterior import Posterior


def dataset(model: Structure, arrays: Mapping[str, tuple[np.ndarray, Dims]], leading: tuple[str, ...]) -> Any:
    """An xarray Dataset of arrays whose first axes are `leading` and whose others are the given dims."""
    import xarray

    variables, coordinates = {}, {}
    for name, (values, dims) in arrays.items():
        axes = list(leading)
        for axis, dim in enumerate(dims):
            usable = dim is not None and dim not in axes and dim not in arrays
            axes.append(str(dim) if usable else f"{name}_dim_{axis}")
        for axis_name, length, labels in zip(
            axes, values.shape, (None,) * len(leading) + model.labels(dims), strict=True
        ):
            coordinates[axis_name] = np.arange(length) if labels is None else np.array(labels)
        variables[name] = (axes, values)
    return xarray.Dataset(variables, coordinates, {"inference_library": "conjugo"})


def datasets(posterior: Posterior, *, log_likelihood: bool = False) -> dict[str, Any]:
    model, sampled = posterior.model, ("chain", "draw")
    quantities = {
        name: (posterior.marginal(name).draws, model.dims_of(expr)) for name, expr in model.quantities.items()
    }
    groups = {
        "posterior": dataset(model, quantities, sampled),
        "sample_stats": dataset(
            model, {name: (stat, ()) for name, stat in posterior.sample.stats.items()}, sampled
        ),
        "observed_data": dataset(model, {o.name: (o.value.value, o.dims) for o in model.observations}, ()),
    }
    if log_likelihood:
        rows = {
            o.name: (posterior.evaluate(o.pointwise), o.dims[: o.pointwise.ndim]) for o in model.observations
        }
        groups["log_likelihood"] = dataset(model, rows, sampled)
    return {name: group for name, group in groups.items() if group.data_vars}


def to_arviz(groups: Mapping[str, Any]) -> Any:
    """An InferenceData for ArviZ 0.x, which is all that Python 3.11 can install, and a DataTree for 1.x."""
    import arviz
    import xarray

    return (
        arviz.InferenceData(**groups)
        if arviz.__version__.startswith("0.")
        else xarray.DataTree.from_dict(groups)
    )
