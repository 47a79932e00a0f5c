"""What an `ode` node holds: one system's derivative as a closed graph, with its sensitivities."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.ir import arrays
from conjugo.ir.derivatives import pull_back
from conjugo.ir.expr import Array, Expr, constant, walk
from conjugo.ir.recurrence import loop_variable
from conjugo.ir.rewriting import replace
from conjugo.ir.scan import scan

Item = TypeVar("Item")

_MOST_STATES, _MOST_EQUATIONS, _MOST_STEPS = 1000, 1_000_000, 10**9
_MOST_UNROLLED = 3000  # nodes, over all directions


@dataclass(frozen=True)
class Control:
    """How steps are chosen. A `forced` system reads the time, so a long step could miss a pulse."""

    rtol: float
    atol: float | None
    max_steps: int
    forced: bool

    def __post_init__(self) -> None:
        if not (isinstance(self.rtol, Real) and 1e-14 <= self.rtol <= 0.1):
            raise ConjugoError(f"The rtol of cj.ode must be from 1e-14 to 0.1, but is {self.rtol!r}.")
        if self.atol is not None and not (isinstance(self.atol, Real) and 0 <= self.atol < math.inf):
            raise ConjugoError(f"The atol of cj.ode must be None or at least 0, but is {self.atol!r}.")
        if not (isinstance(self.max_steps, Integral) and 1 <= self.max_steps <= _MOST_STEPS):
            raise ConjugoError(
                f"The max_steps of cj.ode must be a whole number from 1 to {_MOST_STEPS:,}, but is "
                f"{self.max_steps!r}."
            )


def push_forward(output: Expr, symbol: Expr, direction: Expr) -> Expr:
    """The derivative along a direction, in which an element that stays still counts for nothing."""
    seed = loop_variable("adjoint", output.shape)
    (back,) = pull_back([(output, seed)], [symbol], masked_seeds=True)
    (pushed,) = pull_back([(back, direction)], [seed], masked_seeds=True)
    return replace([pushed], {seed: arrays.broadcast_to(1, seed.shape)})[0]


@dataclass(frozen=True, eq=False)
class System:
    """`rate` is the derivative of the state, and its one variable is `point`.

    That holds the state, a 0 or 1 for each of the `switches` that says whether its time has passed, the
    parameters, and the time. A node gives each system a row of values: the initial state, the times of the
    switches, and the parameters. With a `base`, the state is that system's, followed by its derivative in
    each of these `columns` of the row.
    """

    point: Expr
    rate: Expr
    switches: int
    control: Control
    base: "System | None" = None
    columns: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if self.base is None and self.size > _MOST_STATES:
            raise ConjugoError(
                f"cj.ode has {self.size:,} linked equations, over the limit of {_MOST_STATES:,}. If they "
                "are many separate systems, put those on the first axis of the state, and do not index it."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return System, tuple(getattr(self, field.name) for field in fields(self))

    def kept(self, key: Any, make: Callable[[], Item]) -> Item:
        """Made once, and alive for as long as this is, since compiled code holds addresses within it."""
        store = vars(self).setdefault("_kept", {})
        found: Item = store[key] if key in store else store.setdefault(key, make())
        return found

    @property
    def size(self) -> int:
        return self.rate.size

    @property
    def lineage(self) -> list["System"]:
        """From the system as it was written to this one."""
        return [*(self.base.lineage if self.base else ()), self]

    @property
    def written(self) -> "System":
        return self.lineage[0]

    @property
    def width(self) -> int:
        return self.written.point.size - 1

    @property
    def seeds(self) -> Array:
        """The first values of the sensitivities."""
        if self.base is None:
            return np.empty(0)
        own = np.equal.outer(self.columns, np.arange(self.base.size))
        own[:, self.written.size :] = False
        return np.concatenate([self.base.seeds, own], None)

    @property
    def jumps(self) -> list[int]:
        """For each switch, where the sensitivity to its time starts in the state, or 0."""
        length = self.size // (1 + len(self.columns))
        starts = {column: (1 + position) * length for position, column in enumerate(self.columns)}
        return [starts.get(self.written.size + switch, 0) for switch in range(self.switches)]

    def slopes(self, point: Expr, of_state: Expr, of_others: Array) -> Expr:
        """The derivative of the rate at a point, along a direction for each row of the other two."""
        direction = loop_variable("direction", self.point.shape)
        pushed = replace([push_forward(self.rate, self.point, direction)], {self.point: point})

        def along(parts: Sequence[Expr]) -> Expr:
            return replace(pushed, {direction: arrays.concatenate(parts)})[0]

        sequences = of_state, constant(of_others)
        if len(of_others) * len(walk(pushed)) <= _MOST_UNROLLED:
            return arrays.stack([along(parts) for parts in zip(*sequences, strict=True)])
        rows: Expr = scan(lambda _, parts: (None, along(parts)), None, sequences)[1]
        return rows

    @property
    def jacobian(self) -> Expr:
        """Transposed."""
        still = np.zeros((self.size, self.point.size - self.size))
        return self.slopes(self.point, constant(np.eye(self.size)), still)

    def with_sensitivities(self, columns: tuple[int, ...]) -> "System":
        return self.kept(columns, lambda: self._extended(columns))

    def _extended(self, columns: tuple[int, ...]) -> "System":
        size, others = (1 + len(columns)) * self.size, self.point.size - self.size
        if any(self.jumps):
            raise ConjugoError(
                "This needs second derivatives, which cj.ode lacks where the time is compared with an "
                "unknown. Use fit(), or smooth the step with cj.expit."
            )
        if size + len(columns) * others > _MOST_EQUATIONS:
            raise ConjugoError(
                f"The derivatives of cj.ode need {size:,} equations here, for {len(columns):,} unknowns. "
                "If there are many separate systems, put those on the first axis of the state, and do not "
                "index it."
            )
        point = loop_variable("point", (size + others,))
        own = arrays.concatenate([point[: self.size], point[size:]])
        moved = np.equal.outer(columns, self.written.size + np.arange(others))
        moved[:, : self.switches] = False
        slopes = self.slopes(own, point[self.size : size].reshape(len(columns), self.size), moved)
        rate = arrays.concatenate([*replace([self.rate], {self.point: own}), slopes.reshape(-1)])
        return System(point, rate, self.switches, self.control, self, columns)
