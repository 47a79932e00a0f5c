"""The instructions for each elementwise operation, on scalars or vectors."""

import operator
from collections.abc import Callable, Sequence

from conjugo.codegen import vector_math
from conjugo.codegen.builder import Value

_DIRECT: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "absolute": abs,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "floor": lambda x: x.intrinsic("floor"),
    "maximum": lambda a, b: ((a >= b) | a.differs(a)).select(a, b),
    "minimum": lambda a, b: ((a <= b) | a.differs(a)).select(a, b),
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": Value.equals,
    "fill": lambda x: x,
}


def as_double(value: Value) -> Value:
    """Comparisons stay masks until they are used as numbers."""
    return value.select(1.0, 0.0) if value.kind == "i1" else value


def is_costly(op: str) -> bool:
    return op in vector_math.NAMES


def emit_operation(op: str, arguments: Sequence[Value], *, inline: bool) -> Value:
    if op == "where":
        condition, chosen, otherwise = arguments
        mask = condition if condition.kind == "i1" else condition.differs(0)
        return mask.select(as_double(chosen), as_double(otherwise))
    numbers = [as_double(argument) for argument in arguments]
    if op in _DIRECT:
        return _DIRECT[op](*numbers)
    return vector_math.emit("pow" if op == "power" else op, numbers, inline=inline)


def as_position(index: Value, size: Value) -> Value:
    """A computed index as an integer, clamped so that even a NaN stays inside the array."""
    last = (size - 1).convert("sitofp", "double").splat(index.width)
    index = as_double(index)
    index = (index > 0).select(index, 0.0)
    return (index < last).select(index, last).convert("fptosi", "i64")
