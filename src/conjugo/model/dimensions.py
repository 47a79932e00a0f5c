"""Named axes: which ones an expression has, and what its elements are called."""

import itertools
from collections.abc import Sequence

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.ir import Expr
from conjugo.tables import Label

Dims = tuple[str | None, ...]  # one entry an axis; None has no labels


def broadcast_dims(parts: Sequence[tuple[Expr, Dims]], shape: ir.Shape) -> Dims:
    merged: list[str | None] = [None] * len(shape)
    for expr, dims in parts:
        for axis in range(-min(expr.ndim, len(shape)), 0):
            if dims[axis] is not None and expr.shape[axis] == shape[axis]:
                merged[axis] = merged[axis] or dims[axis]
    return tuple(merged)


def _check_group_index(expr: Expr, source: Dims) -> None:
    for axis, index in enumerate(expr.args[1:], expr.attr):
        group = index.attr.dimension if index.op == "data" else None
        if group is not None and source[axis] not in (None, group):
            raise ConjugoError(
                f"{expr.args[0]!r} has one value for each {source[axis]}, but is indexed by {index!r}, which "
                f"counts {group}. Index it by its own group, or give both groups the same dimension=."
            )


def operation_dims(expr: Expr, parts: list[Dims]) -> Dims:
    """The named axes of a node, given those of its arguments."""
    first, attr = parts[0], expr.attr
    match expr.op:
        case "take":
            _check_group_index(expr, first)
            picked = broadcast_dims(
                list(zip(expr.args, parts, strict=True))[1:], ir.broadcast_shapes(*expr.args[1:])
            )
            return (*first[:attr], *picked, *first[attr + len(parts) - 1 :])
        case "slice" | "concatenate":
            axis = attr[0] if expr.op == "slice" else attr
            return (*first[:axis], None, *first[axis + 1 :])
        case "expand_dims":
            return (*first[:attr], None, *first[attr:])
        case "transpose":
            return tuple(first[axis] for axis in attr)
        case "sum" | "max":
            return tuple(name for axis, name in enumerate(first) if axis not in attr)
        case "scan":  # its one entry names the steps, for the outputs to use
            return tuple(dims[0] for dims in attr.split(parts)[1][:1]) or (None,)
        case "scan_output" if attr >= len(expr.args[0].attr.split(expr.args[0].args)[0]):
            return (*first, *(None,) * (expr.ndim - 1))
        case "ode":
            return (parts[1][0] or parts[2][0], None) if len(parts) > 2 else (parts[1][0], first[0], None)
        case "cumsum" | "cholesky" | "expm":
            return first
        case "solve" | "slogdet" | "eigh":
            return (*(first[:-2] if len(first) == expr.ndim else (None,) * (expr.ndim - 2)), None, None)
        case "matmul" if max(map(len, parts)) == 2:
            return (*first[:-1], *parts[1][1:])
        case _ if expr.operation.core_ndim == 0:
            return broadcast_dims(list(zip(expr.args, parts, strict=True)), expr.shape)
    return (None,) * expr.ndim


def element_names(name: str, shape: ir.Shape, labels: Sequence[Sequence[Label] | None]) -> list[str]:
    """Such as `alpha[AITKIN]` or `beta[0,2]`, in row-major order."""
    if not shape:
        return [name]
    axes = [range(length) if given is None else given for length, given in zip(shape, labels, strict=True)]
    return [f"{name}[{','.join(map(str, key))}]" for key in itertools.product(*axes)]
