"""Finding that a derivative written for many systems at once treats each by itself.

A *part* is a node and the axis along which the systems lie in it, or None if they all share the whole node.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from conjugo.ir.expr import Expr, Shape, walk
from conjugo.ir.rewriting import rebuild

Axes = Sequence[int | None]


class Part(NamedTuple):
    expr: Expr
    axis: int | None

    @property
    def shape(self) -> Shape:
        """In one system."""
        return tuple(1 if axis == self.axis else length for axis, length in enumerate(self.expr.shape))


def aligned(arg: Expr, whole: Expr, axis: int | None) -> int | None:
    """The axis of an argument that broadcasts against this axis of the whole, unless it is stretched."""
    if axis is None:
        return None
    own = axis - (whole.ndim - arg.ndim)
    return own if own >= 0 and arg.shape[own] == whole.shape[axis] else None


def _of_take(expr: Expr, axis: int) -> Axes | None:
    source, *indices = expr.args
    after = axis + source.ndim - expr.ndim
    if axis >= expr.attr and after < expr.attr + len(indices):
        return None
    return [axis if axis < expr.attr else after, *[None] * len(indices)]


def _of_matmul(expr: Expr, axis: int) -> Axes | None:
    left, right = expr.args
    if expr.attr:
        return None
    if right.ndim > 1 and axis == expr.ndim - 1:
        return [None, right.ndim - 1]
    if right.ndim == 1 or axis == expr.ndim - 2:
        return [left.ndim - 2, None]
    return [aligned(arg, expr, axis) for arg in expr.args]


def _argument_axes(expr: Expr, axis: int) -> Axes | None:
    """Where the systems lie in each argument, or None if the node may mix them."""
    first, attr = expr.args[0], expr.attr
    if (core := expr.operation.core_ndim) is not None:
        return [aligned(arg, expr, axis) for arg in expr.args] if axis < expr.ndim - core else None
    if expr.operation.reduces:
        return [[own for own in range(first.ndim) if own not in attr][axis]]
    match expr.op:
        case "take":
            return _of_take(expr, axis)
        case "matmul":
            return _of_matmul(expr, axis)
        case "transpose":
            return [attr[axis]]
        case "expand_dims":
            return [None if axis == attr else axis - (axis > attr)]
        case "concatenate" if axis != attr:
            return [axis] * len(expr.args)
        case "slice" | "cumsum" if axis != attr[0]:
            return [axis]
        case "reshape" if axis == 0 and first.shape[:1] == expr.shape[:1]:
            return [0]
        case "reshape" if axis == expr.ndim - 1 and first.shape[-1:] == expr.shape[-1:]:
            return [first.ndim - 1]
    return None


class Separation:
    """The parts under the `outputs`, down to `leaves`. Those are incomplete unless it is `possible`."""

    def __init__(self, outputs: Sequence[Part], is_leaf: Callable[[Expr], bool]) -> None:
        self.outputs, self.possible = outputs, True
        self.leaves: list[Part] = []
        self._inner: list[tuple[Part, list[Part]]] = []
        wanted = defaultdict[Expr, dict[int | None, None]](dict)
        for expr, axis in outputs:
            wanted[expr][axis] = None
        for expr in reversed(walk(list(wanted), stop=is_leaf)):
            for axis in wanted[expr]:
                if is_leaf(expr):
                    self.leaves.append(Part(expr, axis))
                    continue
                axes = [None] * len(expr.args) if axis is None else _argument_axes(expr, axis)
                self.possible &= axes is not None
                parts = list(map(Part, expr.args, axes or ()))
                self._inner.append((Part(expr, axis), parts))
                for arg, own in parts:
                    wanted[arg][own] = None

    def for_one_system(self, leaves: Mapping[Part, Expr]) -> list[Expr]:
        """The outputs, given what stands for each leaf in one system."""
        built = dict(leaves)
        for part, parts in reversed(self._inner):
            expr, args = part.expr, [built[one] for one in parts]
            names_shape = expr.op in ("reshape", "broadcast_to")
            built[part] = expr.operation.build(part.shape, *args) if names_shape else rebuild(expr, args)
        return [built[output] for output in self.outputs]
