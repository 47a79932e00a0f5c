"""A posterior as the labelled arrays that ArviZ reads."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from conjugo.model import Dims, Observation, Structure
from conjugo.model.encoding import Encoder
from conjugo.model.partitioned import absent_inputs, require_rows
from conjugo.results.categories import observed_values
from conjugo.results.posterior import Posterior

_MOST_UNASKED = 1 << 25  # numbers in a log likelihood
_RESERVED = frozenset(  # ArviZ's own dimensions and groups, and what a DataTree reads as a path
    ["chain", "draw", "sample", "posterior", "sample_stats", "observed_data", "log_likelihood", ".", ".."]
)


def _drawable(text: str) -> str:
    """With a look-alike for each dollar sign, if Matplotlib would fail to read the text as mathematics."""
    if text.count("$") > 1:
        from matplotlib.mathtext import MathTextParser

        try:
            MathTextParser("path").parse(text)
        except ValueError:
            return text.replace("$", "\N{FULLWIDTH DOLLAR SIGN}")
    return text


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def _allowed(names: Iterable[str], taken: set[str]) -> dict[str, str]:
    """A distinct name that ArviZ accepts for each. Those that need no change have first choice."""
    changed = {name: _drawable(name).replace("/", "\N{DIVISION SLASH}") for name in names}
    order = sorted(changed, key=lambda name: changed[name] != name or name in taken)
    return {name: _unused(changed[name], taken) for name in order}


class _Naming:
    """Names of variables and axes that agree across the groups of one export."""

    def __init__(self, model: Structure) -> None:
        self._model, self._taken = model, set(_RESERVED)
        variables = [*model.quantities, *(term.name for term in model.observations)]
        self._variables = _allowed(variables, self._taken)
        self._dimensions = _allowed(model.dimensions, self._taken)

    def _axes(self, name: str, dims: Dims) -> list[str]:
        axes: list[str] = []
        for at, dim in enumerate(dims):
            shared = dim is not None and self._dimensions[dim] not in axes
            axes.append(self._dimensions[str(dim)] if shared else _unused(f"{name}_dim_{at}", {*self._taken}))
        return axes

    def array(self, name: str, values: np.ndarray, dims: Dims, leading: tuple[str, ...] = ()) -> Any:
        """An xarray DataArray whose first axes are `leading` and whose others are `dims`."""
        import xarray

        name, labels = self._variables[name], (None,) * len(leading) + self._model.labels(dims)
        coordinates = [
            np.arange(length) if given is None else [_drawable(x) if isinstance(x, str) else x for x in given]
            for length, given in zip(values.shape, labels, strict=True)
        ]
        axes = [*leading, *self._axes(name, dims)]
        return xarray.DataArray(values, dict(zip(axes, map(np.array, coordinates), strict=True)), axes, name)


def _log_likelihood(posterior: Posterior, term: Observation, naming: _Naming) -> Any:
    """Missing rows are left out, and the others are numbered by their positions."""
    draws, present = posterior.evaluate(term.pointwise), term.counts > 0
    if not present.all():
        flat = naming.array(term.name, draws.reshape(*draws.shape[:2], -1), (None,), ("chain", "draw"))
        return flat[:, :, present.ravel()]
    return naming.array(term.name, draws, term.dims[: present.ndim], ("chain", "draw"))


def datasets(
    posterior: Posterior, encoder: Encoder | None = None, *, log_likelihood: bool | None = None
) -> dict[str, Any]:
    """ArviZ's groups. With None, the log likelihood is among them if it takes little memory."""
    import xarray

    model, sample, naming = posterior.model, posterior.sample, _Naming(posterior.model)
    sampled = {"chain": np.arange(sample.chains), "draw": np.arange(sample.length)}
    if log_likelihood:
        require_rows(model, "The log likelihood")
    present = [] if absent_inputs(model) else model.observations
    groups = {
        "posterior": [
            naming.array(name, posterior.marginal(name).draws, model.dims_of(expr), tuple(sampled))
            for name, expr in model.quantities.items()
        ],
        "sample_stats": [
            xarray.DataArray(stat, sampled, tuple(sampled), n) for n, stat in sample.stats.items()
        ],
        "observed_data": [
            naming.array(term.name, observed_values(model, term, encoder), term.dims) for term in present
        ],
    }
    seen = [term for term in present if term.counts.any()]
    if log_likelihood is None:
        log_likelihood = sample.count * sum(term.counts.size for term in seen) <= _MOST_UNASKED
    if log_likelihood:
        groups["log_likelihood"] = [_log_likelihood(posterior, term, naming) for term in seen]
    return {group: _dataset(arrays) for group, arrays in groups.items() if arrays}


def _dataset(arrays: list[Any]) -> Any:
    import xarray

    return xarray.Dataset({array.name: array for array in arrays}, attrs={"inference_library": "conjugo"})


def to_arviz(groups: Mapping[str, Any]) -> Any:
    """An InferenceData for ArviZ 0.x, which is all that Python 3.11 can install, and a DataTree for 1.x."""
    import arviz
    import xarray

    return (
        arviz.InferenceData(**groups)
        if arviz.__version__.startswith("0.")
        else xarray.DataTree.from_dict(groups)
    )
