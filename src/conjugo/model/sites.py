"""What a structured family may ask of the model in which it is being declared."""

from typing import TYPE_CHECKING

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr, Shape
from conjugo.model.dimensions import Dims
from conjugo.model.draft import Draft
from conjugo.model.series import steps_name
from conjugo.model.structure import Structure
from conjugo.model.times import Clock

if TYPE_CHECKING:
    from conjugo.model.builder import ModelBuilder

_PRIOR_DRAWS = 2000
_ERROR, _VARIANCE = "_error({})", "_variance({})"


def weights_name(name: str) -> str:
    """Of the parameter that holds the weights of a variable's basis functions."""
    return f"_weights({name})"


def approximations(structure: Structure) -> dict[str, tuple[Expr, Expr]]:
    """For each variable in basis functions, the share of its variance that they miss, and that variance."""
    derived = structure.derived
    names = (name[len("_error(") : -1] for name in derived if name.startswith("_error("))
    return {
        name: (derived[_ERROR.format(name)], derived[_VARIANCE.format(name)])
        for name in names
        if _VARIANCE.format(name) in derived
    }


def record_error(builder: "ModelBuilder", name: str, share: Expr, variance: Expr) -> None:
    """Add a variable to the `approximations`."""
    builder.derive(_ERROR.format(name), share)
    builder.derive(_VARIANCE.format(name), variance)


class Declaration:
    """The `Site` of a variable."""

    def __init__(
        self, builder: "ModelBuilder", name: str, dims: Dims, shape: Shape, *, observed: bool
    ) -> None:
        self._builder, self._dims = builder, dims
        self.name, self.shape, self.observed = name, shape, observed
        self.dimension = dims[-1] if dims else None
        self.labels = None if self.dimension is None else self._draft.dimensions[self.dimension]
        self.listed = builder.listed.get(self.dimension or "", 0)

    @property
    def _draft(self) -> Draft:
        return self._builder._draft

    def hidden(self, role: str, prior: Distribution, length: int | None = None) -> Expr:
        name, shape, dims = f"_{role}({self.name})", self.shape, self._dims
        if length is not None:
            shape, dims = (*shape[:-1], length), (*dims[:-1], None)
        return self._builder.param(name, prior, shape=shape, dims=dims)

    def steps(self) -> Expr | None:
        if self.dimension is None or self.labels is None:
            return None
        clock = Clock(self.dimension, self.labels)
        if not clock.is_readable and self.listed == len(self.labels):
            return None
        if not clock.is_readable:
            raise ConjugoError(
                f"{self.name} runs along {self.dimension}, whose labels, such as {self.labels[0]!r}, do not "
                "say which comes first. Use numbers or ISO dates, or list them in order with m.dimension. "
                "Time is the last of the dims."
            )
        steps = clock.steps
        if steps is None or not clock.is_even:
            raise ConjugoError(
                f"{self.name} moves in equal steps, but the labels of {self.dimension} are not evenly "
                f"spaced, even allowing for gaps. Round them, use shape={len(self.labels)} to take them as "
                "one step apart, or use a GaussianProcess."
            )
        if np.array_equal(steps, np.arange(len(steps))):
            return None
        name = steps_name(self.dimension)
        if name not in self._draft.inputs:
            self._draft.add_input(ir.data(name, steps), (self.dimension,))
        return self._draft.inputs[name]

    def runs_over_batch(self, expr: Expr) -> bool:
        name = self._dims[-2] if len(self._dims) > 1 else None
        return name is not None and self._draft.dims_of(expr)[-1:] == (name,)

    def prior_draws(self, expr: Expr) -> Array | None:
        names, parameters = set(expr.variables), self._draft.parameters
        for name in reversed(parameters):
            names |= parameters[name].distribution.variables if name in names else set()
        generator, draws = np.random.default_rng(0), dict[str, Array]()
        for parameter in (one for name, one in parameters.items() if name in names):
            if not parameter.distribution.proper:
                return None
            numeric = parameter.distribution.at_draws(draws, _PRIOR_DRAWS, parameter.shape)
            draws[parameter.name] = numeric.draw(generator, (_PRIOR_DRAWS, *parameter.shape))
        values = ir.evaluate_draws([expr], draws, _PRIOR_DRAWS)[0]
        kept = values[((values > 0) & np.isfinite(values)).reshape(_PRIOR_DRAWS, -1).all(1)]
        return kept if len(kept) else None

    def record_error(self, share: Expr, variance: Expr) -> None:
        record_error(self._builder, self.name, share, variance)
