"""The instructions for each elementwise operation, on scalars or vectors."""

from collections.abc import Sequence

from conjugo import ir
from conjugo.codegen import vector_math
from conjugo.codegen.builder import Value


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
    if op == "fill":
        return numbers[0]
    operation = ir.OPERATIONS.get(op)  # some vector functions occur only in flat graphs
    instructions = operation.instructions if isinstance(operation, ir.Elementwise) else None
    if callable(instructions):
        return instructions(*numbers)
    return vector_math.emit(instructions or op, numbers, inline=inline)


def as_position(index: Value, size: Value) -> Value:
    """A computed index as an integer, clamped so that even a NaN stays inside the array."""
    last = (size - 1).convert("sitofp", "double").splat(index.width)
    index = as_double(index)
    index = (index > 0).select(index, 0.0)
    return (index < last).select(index, last).convert("fptosi", "i64")
