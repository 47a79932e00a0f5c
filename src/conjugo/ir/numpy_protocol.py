"""Letting NumPy's own functions, such as `np.exp`, be called on expressions."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.ir import arrays, elementwise, gamma, indexing, linear_algebra, matrix_functions, reductions
from conjugo.ir.expr import Expr, as_expr, constant


def _along(value: Expr, axis: int, part: slice) -> Expr:
    return value[(slice(None),) * (axis % value.ndim) + (part,)]


def _diff(value: Expr, n: int = 1, axis: int = -1) -> Expr:
    for _ in range(n):
        value = _along(value, axis, slice(1, None)) - _along(value, axis, slice(-1))
    return value


def _var(value: Expr, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Expr:
    squares = (value - value.mean(axis, keepdims=True)) ** 2
    count = arrays.broadcast_like(constant(1), value).sum(axis, keepdims)
    return squares.sum(axis, keepdims) / (count - ddof)


def _std(value: Expr, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Expr:
    return elementwise.sqrt(_var(value, axis, ddof=ddof, keepdims=keepdims))


def _concatenate(values: Sequence[Any], axis: int | None = 0) -> Expr:
    flat = axis is None
    return arrays.concatenate([arrays.reshape(one, -1) if flat else one for one in values], axis or 0)


def _at_least(rank: int, values: Sequence[Any]) -> list[Expr]:
    return [one[(None,) * max(rank - one.ndim, 0)] for one in map(as_expr, values)]


def _hstack(values: Sequence[Any]) -> Expr:
    parts = _at_least(1, values)
    return arrays.concatenate(parts, min(parts[0].ndim - 1, 1))


def _column_stack(values: Sequence[Any]) -> Expr:
    return arrays.concatenate([one[:, None] if one.ndim == 1 else one for one in _at_least(1, values)], 1)


def _take(value: Any, indices: Any, axis: int | None = None) -> Expr:
    return indexing.take(arrays.reshape(value, -1) if axis is None else value, indices, axis or 0)


def _moving(function: Callable[..., Any]) -> Callable[..., Expr]:
    """A function that only moves elements about, which is seen from what it does to their positions."""

    def moved(value: Any, *others: Any, **options: Any) -> Expr:
        value = as_expr(value)
        others = tuple(np.asarray(one).astype(int) if isinstance(one, Expr) else one for one in others)
        return value.reshape(-1)[function(np.arange(value.size).reshape(value.shape), *others, **options)]

    return moved


_OTHER_NAMES: dict[str, Callable[..., Any]] = {
    "greater": lambda left, right: elementwise.less(right, left),
    "greater_equal": lambda left, right: elementwise.less_equal(right, left),
    "bitwise_and": elementwise.logical_and,
    "bitwise_or": elementwise.logical_or,
    "arctan": elementwise.atan,
    "gammaln": gamma.lgamma,
    "log10": lambda value: elementwise.log(value) / math.log(10),
    "log2": lambda value: elementwise.log(value) / math.log(2),
    "sinh": lambda value: (elementwise.expm1(value) - elementwise.expm1(-value)) / 2,
    "cosh": lambda value: (elementwise.exp(value) + elementwise.exp(-value)) / 2,
    "ceil": lambda value: -elementwise.floor(-value),
    "reciprocal": lambda value: 1 / value,
    "shape": lambda value: value.shape,
    "ndim": lambda value: value.ndim,
    "size": lambda value: value.size,
    "diff": _diff,
    "var": _var,
    "std": _std,
    "trace": lambda matrix: linear_algebra.diagonal(arrays.transpose(matrix)).sum(-1).T,
    "kron": matrix_functions.kron_over,
    "take": _take,
    "ravel": lambda value: value.reshape(-1),
    "concatenate": _concatenate,
    "append": lambda first, second, axis=None: _concatenate([first, second], axis),
    "hstack": _hstack,
    "vstack": lambda values: arrays.concatenate(_at_least(2, values)),
    "column_stack": _column_stack,
    **{
        name: _moving(getattr(np, name)) for name in ("tile", "repeat", "roll", "flip", "squeeze", "swapaxes")
    },
}


def _accepts(function: Callable[..., Any], inputs: Sequence[Any], options: Mapping[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*inputs, **options)
    except TypeError:
        return False
    return True


def call_for_numpy(function: Any, inputs: Sequence[Any], options: Mapping[str, Any]) -> Any:
    name = getattr(function, "__name__", function)
    modules = (elementwise, gamma, arrays, reductions, linear_algebra, matrix_functions, indexing)
    found = _OTHER_NAMES.get(name) or next((vars(m)[name] for m in modules if name in vars(m)), None)
    if found is None or "out" in options or (options and not _accepts(found, inputs, options)):
        raise ConjugoError(
            f"NumPy's {name} cannot be applied to a model expression in this way. Write it with operators "
            "and conjugo's functions, or apply it to the numbers before they go into the model."
        )
    return found(*inputs, **options)
