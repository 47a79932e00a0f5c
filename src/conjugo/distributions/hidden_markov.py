"""Sequences whose distribution at each step depends on the hidden state of a Markov chain."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from numbers import Integral
from types import MappingProxyType
from typing import Any, ClassVar, Self

import numpy as np

from conjugo import ir
from conjugo.distributions.base import Distribution
from conjugo.distributions.conditions import guarded, throughout
from conjugo.distributions.domains import SIMPLEX, Domain, first_failure, show
from conjugo.distributions.supports import Support
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Bounds, Expr, Shape, markov

Emission = Distribution | Sequence[Distribution]

_ROWS = Domain(
    "a matrix whose rows are probabilities that sum to 1",
    "Put the state that is left in the row, and the state that is entered in the column.",
    SIMPLEX.elements,
    2,
    lambda matrix: throughout(abs(matrix.sum(-1) - 1) <= 1e-6, 1),
)


class Sequences(Support):
    """Sequences of values that an emission can take."""

    description = "a sequence of values that its emissions can take"

    def __init__(self, parts: Sequence[Support], event_ndim: int) -> None:
        self.parts, self.event_ndim = tuple(parts), event_ndim

    def bounds(self) -> Bounds:
        lows, highs, whole = zip(*(part.bounds() for part in self.parts), strict=True)
        return Bounds(min(lows), max(highs), all(whole))


def _parts(emission: Any) -> tuple[Any, ...]:
    return emission if isinstance(emission, tuple) else (emission,)


def _step_shape(emission: Any) -> Shape:
    """The batch shape of an emission, less its axis of states."""
    if isinstance(emission, tuple):
        return np.broadcast_shapes(*(part.batch_shape for part in emission))
    return tuple(emission.batch_shape[:-1])


def _by_state(emission: Any, x: Expr, function: Callable[[Distribution, Expr], Expr]) -> Expr:
    """`function(distribution, x)` for every state, on a new last axis."""
    if isinstance(emission, tuple):
        return ir.stack([function(part, x) for part in emission], -1)
    return function(emission, ir.expand_dims(x, x.ndim - emission.event_ndim))


def _log_emission(emission: Any, x: Expr) -> Expr:
    def density(part: Distribution, value: Expr) -> Expr:
        return guarded(part.log_density(value), part.support.conditions(value))

    if x.variables or not np.isnan(x.value).any():
        return _by_state(emission, x, density)
    present = throughout(ir.equal(x, x), _parts(emission)[0].event_ndim)
    return ir.where(present[..., None], _by_state(emission, ir.where(ir.equal(x, x), x, 1), density), 0)


class HiddenMarkov(Distribution, stored_as="HiddenMarkov"):
    """A sequence drawn in the states of a Markov chain, which are summed out.

    Values have time last, before the axes of a multivariate emission; earlier axes are separate sequences. A
    NaN is a missing step. For several independent measurements a step, put them in the columns of a (time,
    column) array.

    Args:
        initial: The probability of each first state.
        transition: A matrix whose row i has the probabilities of the state after i.
        emission: A distribution whose last batch axis runs over the states, or a list with one for each
            state.
        *others: The emissions of further columns.
        time_axis: -2 for one emission that broadcasts over the columns.
        length: The number of steps. Only `sample` needs it.
    """

    is_series = True
    domains: ClassVar = {"initial": SIMPLEX, "transition": _ROWS}

    def __init__(
        self,
        initial: Any,
        transition: Any,
        emission: Emission,
        *others: Emission,
        time_axis: int | None = None,
        length: int | None = None,
    ) -> None:
        first, *rest = (tuple(one) if isinstance(one, list | tuple) else one for one in (emission, *others))
        options = {"others": tuple(rest) or None, "time_axis": time_axis, "length": length}
        given = {name: value for name, value in options.items() if value is not None}
        super().__init__(initial=initial, transition=transition, emission=first, **given)

    # Structure

    @property
    def _emissions(self) -> tuple[Any, ...]:
        return (self.arguments["emission"], *self.arguments.get("others", ()))

    @property
    def _nested(self) -> tuple[Distribution, ...]:
        return tuple(part for emission in self._emissions for part in _parts(emission))

    @property
    def _inner_axes(self) -> int:
        """How many of an emission's batch axes lie inside one sequence: time, and perhaps the columns."""
        return 2 if self.arguments.get("time_axis") == -2 and len(self._emissions) == 1 else 1

    @property
    def state_count(self) -> int:
        return int(self.arguments["initial"].shape[-1])

    def _assemble(self, arguments: dict[str, Any], *, check: bool) -> None:
        vars(self)["arguments"] = MappingProxyType(arguments)
        for name, domain in self.domains.items():
            domain.check_shape(self.family, name, arguments[name])
        self._check_structure()
        inner = self._inner_axes
        steps = self._common_shape(
            {"a step": (1,) * inner, **{repr(one): _step_shape(one) for one in self._emissions}}
        )
        initial, transition = arguments["initial"].shape[:-1], arguments["transition"].shape[:-2]
        columns = (len(self._emissions),) if len(self._emissions) > 1 else steps[len(steps) - inner + 1 :]
        event = (arguments.get("length", steps[-inner]), *columns, *self._nested[0].event_shape)
        batches = {"initial": initial, "transition": transition, "emission": steps[:-inner]}
        vars(self).update(
            _steps=steps, _event=event, event_ndim=len(event), batch_shape=self._common_shape(batches)
        )
        if check:
            self._check_values()

    def _check_structure(self) -> None:
        count, transition = self.state_count, self.arguments["transition"]
        if transition.shape[-1] != count:
            raise ConjugoError(
                f"HiddenMarkov has {count} initial probabilities, but its transition has shape "
                f"{transition.shape}. Give it one row and one column for each state."
            )
        for emission in self._emissions:
            self._check_emission(emission)
        time_axis, length = self.arguments.get("time_axis", -1), self.arguments.get("length", 0)
        if time_axis not in (-1, -2) or not isinstance(length, Integral) or length < 0:
            raise ConjugoError(
                "HiddenMarkov takes time_axis=-1 or -2, and a whole number for length=, but got "
                f"{time_axis!r} and {length!r}."
            )
        if (time_axis == -2 or len(self._emissions) > 1) and any(part.event_ndim for part in self._nested):
            raise ConjugoError(
                "HiddenMarkov's emissions for separate columns must be of single numbers. Give a "
                "multivariate emission on its own, with no time_axis=."
            )

    def _check_emission(self, emission: Any) -> None:
        parts, count = _parts(emission), self.state_count
        if not all(isinstance(part, Distribution) and part.proper for part in parts):
            raise ConjugoError(
                f"HiddenMarkov's emission must be made of proper distributions, but is {emission!r}."
            )
        if (len(emission),) != (count,) if parts is emission else emission.batch_shape[-1:] != (count,):
            raise ConjugoError(
                f"HiddenMarkov has {count} states, but its emission {emission!r} does not. Give a list of "
                f"{count} distributions, or one whose parameters have a last axis of length {count}."
            )
        if len({(part.event_shape, part.discrete, part.has_atoms) for part in parts}) > 1:
            raise ConjugoError(
                f"HiddenMarkov's states must emit values of one kind and shape, but {list(parts)!r} do not. "
                "Make them all discrete or all continuous."
            )
        self._common_shape({f"state {at}": part.batch_shape for at, part in enumerate(parts)})

    @property
    def event_shape(self) -> Shape:
        """A length of 1 stretches to that of the values."""
        return tuple(self._event)

    @property
    def discrete(self) -> bool:
        return all(part.discrete for part in self._nested)

    @property
    def support(self) -> Support:
        return Sequences([part.support for part in self._nested], self.event_ndim)

    def map(self, function: Callable[[Expr, int], Expr], check: bool = True) -> Self:
        def mapped(emission: Any) -> Any:
            axes = self._inner_axes + isinstance(emission, Distribution)
            parts = tuple(
                p.map(lambda expr, own: function(expr, own + axes), check) for p in _parts(emission)
            )
            return parts if isinstance(emission, tuple) else parts[0]

        first, *others = map(mapped, self._emissions)
        chain = {
            name: function(self.arguments[name], domain.event_ndim) for name, domain in self.domains.items()
        }
        emissions = {"emission": first, "others": tuple(others)} if others else {"emission": first}
        return self.from_arguments({**self.arguments, **chain, **emissions}, check)

    def __getitem__(self, key: Any) -> Self:
        full = self.map(lambda expr, axes: expr[(None,) * (axes - expr.ndim)], check=False)
        return Distribution.__getitem__(full._stretched(self.batch_shape), key)

    def __repr__(self) -> str:
        emissions = (list(one) if isinstance(one, tuple) else one for one in self._emissions)
        parts = [repr(part) for part in (*self.terms.values(), *emissions)]
        parts += [
            f"{name}={self.arguments[name]}" for name in ("time_axis", "length") if name in self.arguments
        ]
        return f"HiddenMarkov({', '.join(parts)})"

    # Checks of values

    def _batch_with(self, shape: Shape) -> Shape:
        split, inner = len(shape) - self.event_ndim, self._inner_axes
        fits = split >= 0 and shape[split + inner :] == self.event_shape[inner:]
        if not fits or not all(
            ir.broadcasts_to(own, shape[split : split + inner])
            for own in (self._steps[-inner:], self._event[:inner])
        ):
            axes = ["time" if self._event[0] == 1 else self._event[0], *self._event[1:]]
            raise ConjugoError(
                f"A sequence of {self!r} has shape ({', '.join(map(str, axes))}), but these values have "
                f"shape {shape}. Put separate sequences on the axes before those."
            )
        return self._common_shape({"the value": shape[:split], "the batch": self.batch_shape})

    def _columns(self, x: Expr) -> list[tuple[Any, Expr]]:
        emissions = self._emissions
        return [(one, x if len(emissions) == 1 else x[..., at]) for at, one in enumerate(emissions)]

    def emitters(self, value: Expr) -> list[tuple[Distribution, Array]]:
        """Each distribution among the emissions, with the observed values that it may have emitted."""
        return [
            (part, column.value) for emission, column in self._columns(value) for part in _parts(emission)
        ]

    def check_response(self, name: str, value: Expr) -> None:
        """Refuse an observed value whose shape is wrong or unclear, or a step that no state can emit."""
        shape = value.shape
        if self._batch_with(shape) != shape[: len(shape) - self.event_ndim]:
            raise ConjugoError(
                f"{name} has shape {shape}, too few sequences for {self!r}, which has {self.batch_shape}."
            )
        unclear = self.event_ndim == 1 and "time_axis" not in self.arguments and len(self._steps) == 1
        if unclear and len(shape) > 1 and shape[-2] > self._steps[0] > 1:
            raise ConjugoError(
                f"{name} has shape {shape}. If that is {shape[-2]} steps with {shape[-1]} measurements each, "
                f"give HiddenMarkov time_axis=-2; if it is {shape[-2]} sequences of {shape[-1]} steps, "
                "give it time_axis=-1."
            )
        for emission, column in self._columns(value):
            numbers, first = column.value, _parts(emission)[0]
            inside = _by_state(emission, column, lambda part, x: part.support.fixed().contains(x)).value
            valid = inside.any(-1) | np.isnan(numbers).all(tuple(range(-first.event_ndim, 0)))
            if not valid.all():
                at = first_failure(valid)
                raise ConjugoError(
                    f"{name} is {show(numbers[at])} at row {at[0] if len(at) == 1 else at}, but "
                    f"{first.family} needs {first.support.description}. Correct the value, or mark all of it "
                    "missing with NaN."
                )

    # Densities

    def _conditions(self) -> list[Expr]:
        own = [(name, value) for name, value in self.terms.items() if value.variables]
        tests = [test for name, value in own for test in self.domains[name].conditions(value)]
        for emission in self._emissions:
            axes = self._inner_axes + isinstance(emission, Distribution)
            nested = [test for part in _parts(emission) for test in part._conditions()]
            tests += [throughout(test, min(test.ndim, axes)) for test in nested]
        return tests

    def log_factors(self, x: Any) -> list[Expr]:
        """The log initial, transition and emission probabilities, the last as (..., time, state)."""
        x = ir.as_expr(x)
        self._batch_with(x.shape)
        emitted = functools.reduce(ir.add, [_log_emission(*pair) for pair in self._columns(x)])
        return [*map(ir.log, self.terms.values()), emitted.sum(-2) if self._inner_axes == 2 else emitted]

    def _log_density(self, x: Expr, initial: Expr, transition: Expr) -> Expr:
        return markov.operation("markov_likelihood", *self.log_factors(x))

    def logpdf(self, x: Any) -> Any:
        """The log density of each sequence, with missing steps integrated out."""
        return self._compute(
            lambda *_: self.log_density(x).value, shape=self._batch_with(ir.as_expr(x).shape)
        )

    def _given(self, values: Any, compute: Callable[..., Array]) -> Array:
        _ = self._numbers
        result = compute(*ir.evaluate(self.log_factors(values)))
        if np.isnan(result).any():
            raise ConjugoError(f"These values cannot occur under {self!r}, so they have no hidden states.")
        return result

    def state_probabilities(self, values: Any) -> Array:
        """The probability of each state at each step given the whole sequence, as (..., time, state)."""
        return self._given(values, lambda *logs: markov.forward_backward(*logs)[2])

    def transition_counts(self, values: Any) -> Array:
        """The expected number of moves between states given each sequence, as (..., from, to)."""
        return self._given(values, lambda *logs: markov.forward_backward(*logs)[1])

    def most_probable_path(self, values: Any) -> np.ndarray:
        """The Viterbi path of each sequence, as (..., time)."""
        return self._given(values, markov.paths).astype(np.int64)

    # Draws

    def sample(self, size: int | Shape | None = None, seed: Any = None) -> Any:
        if self._event[0] == 1 and "length" not in self.arguments:
            raise ConjugoError(f"{self!r} needs length= to say how many steps to draw.")
        return super().sample(size, seed)

    def draw(self, generator: np.random.Generator, shape: Shape) -> Array:
        shape, (initial, transition) = tuple(shape), self._numbers
        batch = shape[: len(shape) - self.event_ndim]
        if self._batch_with(shape) != batch:
            raise ConjugoError(
                f"{self!r} has batch shape {self.batch_shape}, too large for draws of {shape}."
            )
        with np.errstate(divide="ignore"):
            unseen = np.broadcast_to(0.0, (*batch, shape[len(batch)], self.state_count))
            states = markov.paths(np.log(initial), np.log(transition), unseen, generator=generator)
        return self.emit(generator, states, shape)

    def emit(self, generator: np.random.Generator, states: np.ndarray, shape: Shape) -> Array:
        """Draws at a full shape, given states shaped (..., time)."""
        draws = np.full(shape, np.nan)
        columns = [draws] if len(self._emissions) == 1 else np.moveaxis(draws, -1, 0)
        for emission, column in zip(self._emissions, columns, strict=True):
            for state in range(self.state_count):
                part = emission[state] if isinstance(emission, tuple) else emission[..., state]
                chosen = states == state
                column[chosen] = part.draw(generator, column.shape)[chosen]
        return draws
