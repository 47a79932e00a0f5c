"""The array graph: immutable nodes of float64 values, shared whenever they are built from the same parts."""

from __future__ import annotations

import itertools
import math
import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from conjugo.errors import AbsentRowsError, ConjugoError

if TYPE_CHECKING:
    from conjugo.ir.operation import Operation

Array = NDArray[np.float64]
Shape = tuple[int, ...]

Fact = TypeVar("Fact")

OPERATIONS: dict[str, Operation] = {}
LONGEST_CHAIN = 32  # of terms that are summed one after another


@dataclass(frozen=True)
class Symbol:
    """What is known of a variable before it has a value."""

    name: str
    low: float = -math.inf
    high: float = math.inf
    integer: bool = False


@dataclass(frozen=True, eq=False)
class Stored:
    """The numbers in a constant, or in a named input. `dimension` is set if they index a group."""

    values: Array
    name: str | None = None
    dimension: str | None = None


class Absent(Stored):
    """An input whose rows are not in this process. `source` reaches them, and is never saved or sent."""

    def __init__(self, name: str, dimension: str | None = None, source: Any = None) -> None:
        vars(self).update(name=name, dimension=dimension)
        self.source = source

    @property
    def values(self) -> Array:
        raise AbsentRowsError(
            f"This needs the rows of {self.name}, which are partitioned and never gathered in one place. "
            "Use a model of a sample that fits in memory, such as frame.sample(frac=0.01).compute()."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Absent, (self.name, self.dimension)

    def __repr__(self) -> str:
        return f"Absent({self.name!r})"


def _library() -> Any:
    from conjugo import ir  # the functions are built on this module

    return ir


def _operator(name: str, *, flip: bool = False) -> Callable[[Expr, Any], Expr]:
    def apply(self: Expr, other: Any) -> Expr:
        if not isinstance(other, Expr | int | float):
            if name == "multiply" and _library().is_sparse(other):
                return _library().SparseMatrix.of(other) * self
            if getattr(other, "__array_ufunc__", True) is None:  # NumPy's sign that a class has its own rules
                return NotImplemented
        function: Callable[..., Expr] = getattr(_library(), name)
        return function(other, self) if flip else function(self, other)

    return apply


def _sum_operator(name: str) -> Callable[[Expr, Any], Expr]:
    """A long sum that grows term by term is kept shallow, by merging its last terms as in a binary counter.

    Every node lists its variables, so one chain would take quadratic memory, and linear time to reach a term.
    """
    plain = _operator(name)

    def apply(total: Expr, term: Any) -> Expr:
        op = name
        while len(total.variables) > LONGEST_CHAIN and total.op in ("add", "subtract"):
            first, last = total.args
            count = len(term.variables) if isinstance(term, Expr) else 0
            if not (count and len(last.variables) <= count < len(total.variables)):
                break
            term = _library().apply("add" if op == total.op else "subtract", last, term)
            op, total = total.op, first
        return plain(total, term) if op == name else _library().apply(op, total, term)

    return apply


def _method(name: str) -> Callable[..., Expr]:
    return lambda *inputs, **options: _library().call_for_numpy(name, inputs, options)


def _variables_of(args: tuple[Expr, ...]) -> frozenset[str]:
    """The union, which is an argument's own set wherever that holds the others."""
    names: frozenset[str] = frozenset()
    for position, arg in enumerate(args):
        if names is arg.variables or names <= arg.variables:
            names = arg.variables
        elif not arg.variables <= names:
            return names.union(*(other.variables for other in args[position:]))
    return names


class Expr:
    """An array expression. It follows NumPy: operators, comparisons, `@`, indexing and broadcasting.

    Since `==` builds an expression, compare nodes with `is`. They are safe in sets and as dictionary keys.
    """

    __slots__ = ("__weakref__", "args", "attr", "facts", "op", "shape", "token", "variables")
    __pandas_priority__ = 5000  # so that `series * expr` comes here

    def __init__(self, op: str, args: tuple[Expr, ...], attr: Any, shape: Shape) -> None:
        self.op, self.args, self.attr, self.shape = op, args, attr, shape
        self.variables: frozenset[str] = frozenset([attr.name]) if op == "variable" else _variables_of(args)
        self.facts: dict[Callable[[Expr], Any], Any] = {}  # see `remembered`

    @property
    def operation(self) -> Operation:
        return OPERATIONS[self.op]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def literal(self) -> float | None:
        """The number, if this is a scalar constant."""
        return float(self.attr.values) if self.op == "constant" and not self.shape else None

    @property
    def value(self) -> Array:
        """The value of an expression that has no variables."""
        result: Array = self.attr.values if isinstance(self.attr, Stored) else _library().evaluate([self])[0]
        return result

    __add__, __radd__ = _sum_operator("add"), _operator("add", flip=True)
    __sub__, __rsub__ = _sum_operator("subtract"), _operator("subtract", flip=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", flip=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", flip=True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", flip=True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", flip=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", flip=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", flip=True)
    __lt__, __gt__ = _operator("less"), _operator("less", flip=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", flip=True)
    __and__ = __rand__ = _operator("logical_and")
    __or__ = __ror__ = _operator("logical_or")
    __getitem__ = _operator("index")
    if not TYPE_CHECKING:
        __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __hash__ = object.__hash__

    def __neg__(self) -> Expr:
        return _library().negative(self)

    def __pos__(self) -> Expr:
        return self

    def __abs__(self) -> Expr:
        return _library().absolute(self)

    def __invert__(self) -> Expr:
        return _library().logical_not(self)

    @property
    def T(self) -> Expr:
        return _library().transpose(self)

    def sum(self, axis: int | Shape | None = None, keepdims: bool = False) -> Expr:
        return _library().sum(self, axis, keepdims)

    def mean(self, axis: int | Shape | None = None, keepdims: bool = False) -> Expr:
        return _library().mean(self, axis, keepdims)

    def reshape(self, *shape: Any) -> Expr:
        return _library().reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Expr:
        return _library().transpose(self, (axes[0] if len(axes) == 1 and self.ndim > 1 else axes) or None)

    min, max, cumsum, dot = _method("min"), _method("max"), _method("cumsum"), _method("dot")
    var, std, clip, squeeze = _method("var"), _method("std"), _method("clip"), _method("squeeze")
    ravel = flatten = _method("ravel")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{self!r} is a scalar, so it has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Expr]:
        return (self[position] for position in range(len(self)))

    def __bool__(self) -> bool:
        raise ConjugoError(
            f"{self!r} is an expression, so Python cannot branch on it. Use cj.where(condition, a, b), "
            "and & or | to join conditions."
        )

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        if self.variables:
            raise ConjugoError(
                f"{self!r} has no value until the model is fitted. Use conjugo's functions on it, such as "
                "cj.exp or cj.stack, and index an array by it with cj.take(array, index). Before @, turn a "
                "pandas table into an array with .to_numpy(). Put it before a sparse matrix, as in tau * Q."
            )
        return np.array(self.value, dtype=dtype)

    def __array_ufunc__(self, function: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return _library().call_for_numpy(function if method == "__call__" else method, inputs, options)

    def __array_function__(self, function: Any, _types: Any, inputs: Any, options: Any) -> Any:
        return _library().call_for_numpy(function, inputs, options)

    def __repr__(self) -> str:
        return str(_library().describe(self))

    def __reduce__(self) -> tuple[Any, ...]:
        """A flat list of nodes, however deep the graph. A variable sent out and back is the same object."""
        if self.op == "variable":
            self.token: bytes = getattr(self, "token", None) or os.urandom(16)
            _travelled[self.token] = self
            return _unpickled_variable, (self.token, self.attr, self.shape)
        if isinstance(self.attr, Absent):
            return Expr, (self.op, (), self.attr, self.shape)
        if self.op == "data":
            return data, (self.attr.name, self.attr.values, self.attr.dimension)
        if self.op == "constant":
            return constant, (self.attr.values,)
        positions = {expr: at for at, expr in enumerate(walk([self]))}
        steps = [
            (expr.op, [positions[arg] for arg in expr.args], expr.attr, expr.shape) if expr.args else expr
            for expr in positions
        ]
        return _unpickled_graph, (steps,)


def fresh_numbers() -> Iterator[int]:
    """Numbers for names. Each process starts elsewhere, so that graphs from several can be combined."""
    return itertools.count(10**18 + int.from_bytes(os.urandom(7)))


_nodes: WeakValueDictionary[Hashable, Expr] = WeakValueDictionary()
_adding = threading.RLock()  # two threads that build the same node must get one object
_travelled: WeakValueDictionary[bytes, Expr] = WeakValueDictionary()
_fresh_numbers = fresh_numbers()


def _unpickled_variable(token: bytes, symbol: Symbol, shape: Shape) -> Expr:
    found = _travelled.setdefault(token, Expr("variable", (), symbol, shape))
    found.token = token
    return found


def _unpickled_graph(steps: list[Any]) -> Expr:
    built: list[Expr] = []
    for step in steps:
        if not isinstance(step, Expr):
            op, positions, attr, shape = step
            step = node(op, [built[at] for at in positions], attr, shape)
        built.append(step)
    return built[-1]


def node(op: str, args: Iterable[Expr], attr: Hashable, shape: Shape) -> Expr:
    """The one node with these parts. Nothing is checked or simplified."""
    args = tuple(args)
    key = (op, attr, shape, *map(id, args))
    if (found := _nodes.get(key)) is None:
        with _adding:
            found = _nodes.setdefault(key, Expr(op, args, attr, shape))
    return found


def _frozen(values: Any) -> Array:
    array = np.asarray(values, dtype=np.float64).view()
    array.flags.writeable = False
    return array


def constant(values: Any) -> Expr:
    """A constant. An array is not copied, so the caller must not change it afterwards."""
    array = _frozen(values)
    if array.ndim:
        return Expr("constant", (), Stored(array), array.shape)
    key = float(array).hex()
    if (found := _nodes.get(key)) is None:
        with _adding:
            found = _nodes.setdefault(key, Expr("constant", (), Stored(array), ()))
    return found


def data(name: str, values: Any, dimension: str | None = None) -> Expr:
    """A named input, which `substitute` can replace."""
    array = _frozen(values)
    return Expr("data", (), Stored(array, name, dimension), array.shape)


def absent(name: str, shape: Shape, dimension: str | None = None, source: Any = None) -> Expr:
    """A named input whose values are elsewhere. Reading them is an `AbsentRowsError`."""
    return Expr("data", (), Absent(name, dimension, source), shape)


def variable(
    name: str | None, shape: Shape = (), low: float = -math.inf, high: float = math.inf, integer: bool = False
) -> Expr:
    """An unknown. With no name it gets one that no user's variable can have."""
    name = f"\0{next(_fresh_numbers)}" if name is None else name
    return Expr("variable", (), Symbol(name, low, high, integer), tuple(shape))


def as_expr(value: Any) -> Expr:
    """An expression from an expression, number, array, Series, or a list of any of these."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, int | float):
        return constant(value)
    if _holds_expression(value):
        return _library().stack(value)
    if hasattr(value, "map_partitions") and getattr(value, "ndim", 0) > 0:
        raise ConjugoError("A Dask column would be gathered to serve as a constant. Declare it with m.data.")
    from conjugo.tables import as_numbers

    return constant(as_numbers(getattr(value, "name", None) or "a constant", value))


def _holds_expression(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(
        isinstance(item, Expr) or _holds_expression(item) for item in value
    )


def broadcast_shapes(*args: Expr) -> Shape:
    shapes = {arg.shape for arg in args if arg.shape}
    if len(shapes) <= 1:
        return next(iter(shapes), ())
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        found = " and ".join(f"{arg!r} with shape {arg.shape}" for arg in args if arg.shape)
        raise ConjugoError(
            f"Cannot combine {found}. Give them the same length, or index a group's values by the group, "
            "as in alpha[county]."
        ) from None


def walk(outputs: Iterable[Expr], stop: Callable[[Expr], bool] | None = None) -> list[Expr]:
    """Every node under `outputs`, arguments first. A node where `stop` holds is listed but not entered."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    stack = [(output, False) for output in reversed(list(outputs))]
    while stack:
        current, entered = stack.pop()
        if entered:
            order.append(current)
        elif current not in seen:
            seen.add(current)
            stack.append((current, True))
            if not (stop and stop(current)):
                stack.extend((arg, False) for arg in reversed(current.args))
    return order


def remembered(
    stop: Callable[[Expr], bool] | None = None,
) -> Callable[[Callable[[Expr], Fact]], Callable[[Expr], Fact]]:
    """For a function of a node that calls itself on the arguments, except where `stop` holds.

    Each node keeps its result, so an expression that extends another costs only its new nodes. Arguments go
    first, so the recursion is never deep.
    """

    def decorate(rule: Callable[[Expr], Fact]) -> Callable[[Expr], Fact]:
        @wraps(rule)
        def recall(expr: Expr) -> Fact:
            if rule not in expr.facts:
                for part in walk([expr], lambda part: rule in part.facts or bool(stop and stop(part))):
                    if rule not in part.facts:
                        part.facts[rule] = rule(part)
            fact: Fact = expr.facts[rule]
            return fact

        return recall

    return decorate


@remembered()
def _is_absent(expr: Expr) -> bool:
    return isinstance(expr.attr, Absent) or any(map(_is_absent, expr.args))


def is_absent(*outputs: Expr) -> bool:
    """Whether any of these depends on an input whose values are elsewhere."""
    return any(map(_is_absent, outputs))


def is_fixed(expr: Expr) -> bool:
    """Whether an expression depends on data and constants alone."""
    return not expr.variables
