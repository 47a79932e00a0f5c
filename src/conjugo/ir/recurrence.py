"""What a `scan` node holds. The node has no value of its own: `scan_output` nodes pick its results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from conjugo.errors import ConjugoError
from conjugo.ir.expr import Expr, Shape, fresh_numbers, node, variable

Item = TypeVar("Item")

_OPEN = "\0\0"
_numbers = fresh_numbers()


@dataclass(frozen=True, eq=False)
class Recurrence:
    """One step, as a graph whose only variables are `carries`, `items` and `captured`.

    The node's arguments line up with those three: first values, sequences, and what never changes.
    `outputs` begins with the carries themselves, since the derivative needs their history.
    """

    carries: tuple[Expr, ...]
    items: tuple[Expr, ...]
    captured: tuple[Expr, ...]
    following: tuple[Expr, ...]
    outputs: tuple[Expr, ...]
    length: int
    reverse: bool

    @property
    def variables(self) -> tuple[Expr, ...]:
        return (*self.carries, *self.items, *self.captured)

    @property
    def results(self) -> tuple[Expr, ...]:
        return (*self.following, *self.outputs)

    def split(self, args: Sequence[Item]) -> tuple[Sequence[Item], Sequence[Item], Sequence[Item]]:
        """The node's arguments as first values, sequences and captured values."""
        first, second = len(self.carries), len(self.carries) + len(self.items)
        return args[:first], args[first:second], args[second:]


def scan_output(loop: Expr, position: int) -> Expr:
    """The last value of one of `following`, or, counting on from those, every value of one of `outputs`."""
    step = loop.attr
    shape = step.results[position].shape
    return node(
        "scan_output", [loop], position, shape if position < len(step.carries) else (step.length, *shape)
    )


def loop_variable(label: str, shape: Shape, limits: tuple[float, float, bool] | None = None) -> Expr:
    """A variable of a step. Until it has `limits` the step is *open*, and checks of its indices wait."""
    name = f"{_OPEN if limits is None else _OPEN[0]}{next(_numbers)}\0{label}"
    return variable(name, shape, *(limits or ()))


def is_open(expr: Expr) -> bool:
    """Whether it depends on the carry or the item of a step that is still being built."""
    return any(name.startswith(_OPEN) for name in expr.variables)


def check_not_leaked(expr: Expr) -> None:
    if is_open(expr):
        raise ConjugoError(
            f"{expr!r} belongs to the step of a cj.scan, and is used outside it. Return it from the step as "
            "an output, and use what cj.scan returns."
        )
