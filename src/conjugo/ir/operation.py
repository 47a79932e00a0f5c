"""The record of an operation. Evaluation, derivatives, bounds, lowering, text and files all read it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto
from typing import Any, NewType, Protocol

from conjugo.ir.bounds import Bounds
from conjugo.ir.expr import OPERATIONS, Array, Expr, Shape
from conjugo.ir.text import CALL, Notation

Signed = NewType("Signed", int)  # in the type of an attribute, where `int` means at least 0


class Linear(Enum):
    """The arguments in which an operation is linear, while the others are held still."""

    NONE = auto()
    FIRST = auto()
    AFTER_FIRST = auto()
    ALL = auto()  # together, as a sum is
    EACH = auto()  # one at a time, as a product is


class Lowering(Protocol):
    """What the compiler offers to an operation that writes itself in the nodes of `flat`."""

    def flat(self, expr: Expr) -> Expr:
        """An argument's elements, in row-major order."""

    def stretched(self, expr: Expr, shape: Shape) -> Expr:
        """The same, broadcast to `shape`."""

    def buffer(self, expr: Expr, shape: Shape | None = None) -> Expr:
        """The same, in memory."""

    def lower(self, outputs: Sequence[Expr]) -> list[Expr]:
        """The flat forms of further expressions."""

    def alike(self, expr: Expr) -> list[Expr]:
        """The nodes of the program with the same operation and arguments, which may share their work."""

    def is_whole(self, expr: Expr) -> bool:
        """Whether it depends on no unknowns but whole numbers."""

    def kernel(self, name: str, buffers: Sequence[Expr], numbers: Sequence[int], size: int) -> Expr:
        """A call to one of the compiler's array kernels."""

    def routine(self, name: str, operations: int) -> int:
        """The address of BLAS or LAPACK for a kernel with this much to do, or 0 if loops are quicker."""

    def nested(self, inputs: Mapping[Expr, Expr]) -> "Lowering":
        """A lowering for the body of a loop."""


@dataclass(eq=False, repr=False)
class Operation:
    """All that is known of one kind of node. Making a record enters it in `OPERATIONS`.

    `name` and the meaning of the attribute are part of the file format, so they never change.
    """

    name: str
    _: KW_ONLY
    # (attribute, *arguments) to a node, with shapes and indices checked. Files are read through it too.
    build: Callable[..., Expr]
    # (node, *values of its arguments) to its value. Every value has a leading axis of draws.
    value: Callable[..., Array]
    lower: Callable[[Lowering, Expr], Expr]
    # (node, position of an argument, the node's adjoint) to that argument's share, or None if it has none.
    derivative: Callable[[Expr, int, Expr], Expr | None] = lambda *_: None
    # (node, *bounds of its arguments) to its own.
    bounds: Callable[..., Bounds] = lambda *_: Bounds()
    # Arithmetic for one element of the result, counted in elementwise operations.
    cost: Callable[[Expr], int] = lambda _: 1
    attribute: Any = None  # its type, against which a file is checked
    linear: Linear = Linear.NONE
    notation: Notation | None = CALL  # None shows the first argument in its place
    empty: float | None = 0  # the result if an argument has no elements; None leaves that to `lower`
    core_ndim: int | None = None  # it acts on this many last axes, and broadcasts over the others
    elementwise: bool = False
    compares: bool = False  # the result is 0 or 1
    rearranges: bool = False  # it copies elements of the first argument
    broadcasts: bool = False  # it does so by stretching alone
    reduces: bool = False  # it removes the axes that the attribute lists
    storable: bool = True  # False if its attribute is derived from the data, and has no form in a file
    twice_differentiable: Callable[[Expr], bool] = lambda _: True
    masks: bool = False  # an argument's adjoint can be exactly 0 where that is not finite, and must stay 0

    def __post_init__(self) -> None:
        if OPERATIONS.setdefault(self.name, self) is not self:
            raise ValueError(f"There is already an operation called {self.name}.")

    def __repr__(self) -> str:
        return f"<operation {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)


def _named(name: str) -> Operation:
    return OPERATIONS[name]


def by_driver(*_: Any) -> Any:
    """In the record of a leaf or a loop, for what the pass over the graph does itself."""
    raise TypeError("a leaf or a loop is not applied to arguments in this way")


VARIABLE, DATA, CONSTANT = (
    Operation(name, build=by_driver, value=by_driver, lower=by_driver)
    for name in ("variable", "data", "constant")
)
