"""BUGS has one type, the array of numbers, and takes no account of axes of length 1."""

import math

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.programs.types import Type
from conjugo.programs.values import Value, apply, size_text
from conjugo.stan.arrays import reshaped


def of_rank(rank: int) -> Type:
    return Type("real", rank)


def plain(value: Value) -> Value:
    return value.typed(of_rank(value.type.rank))


def without_ones(shape: ir.Shape) -> ir.Shape:
    return tuple(length for length in shape if length != 1)


def with_shape(value: Value, shape: ir.Shape) -> Value:
    return plain(value) if value.shape == shape else reshaped(value, of_rank(len(shape)), shape)


def dropped(value: Value) -> Value:
    return plain(value) if value.lengths is not None else with_shape(value, without_ones(value.shape))


def with_rank(value: Value, rank: int, role: str) -> Value:
    """As a single number, a vector or a matrix."""
    shape = without_ones(value.shape)
    if len(shape) != rank and shape:
        expected = ("a single number", "a vector", "a matrix")[rank]
        raise ConjugoError(f"{role} must be {expected}, but has size {size_text(shape)}.")
    return with_shape(value, shape or (1,) * rank)


def flattened(value: Value) -> Value:
    """As a vector, in which the first index runs fastest."""
    rank = value.type.rank
    if rank == 1:
        return plain(value)

    def by_columns(x: ir.Expr) -> ir.Expr:
        lanes = x.ndim - rank
        turned = ir.transpose(x, [*range(lanes), *range(x.ndim - 1, lanes - 1, -1)])
        return turned.reshape((*x.shape[:lanes], math.prod(x.shape[lanes:])))

    return apply(by_columns, of_rank(1), value)
