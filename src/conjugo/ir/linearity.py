"""Where an expression is affine, by what the records of its operations declare."""

from collections.abc import Callable, Sequence

from conjugo.ir.expr import Expr, constant, walk
from conjugo.ir.operation import Linear

Active = Callable[[Expr], bool]  # whether a node depends on what varies


def linear_positions(expr: Expr, active: Active) -> Sequence[int] | None:
    """The arguments in which a node is jointly linear, or None if another of its arguments is active."""
    every = range(len(expr.args))
    if expr.operation.broadcasts:  # the others lend only their shapes
        return [0]
    varying = [position for position in every if active(expr.args[position])]
    positions: Sequence[int]
    match expr.operation.linear:
        case Linear.NONE:
            return None
        case Linear.ALL:
            return every
        case Linear.FIRST:
            positions = every[:1]
        case Linear.AFTER_FIRST:
            positions = every[1:]
        case Linear.EACH:
            positions = varying[:1] or every[-1:]
    return positions if all(position in positions for position in varying) else None


def slope(expr: Expr, position: int) -> Expr:
    """What an elementwise node multiplies one of its linear arguments by."""
    found = expr.operation.derivative(expr, position, constant(1))
    assert found is not None, expr
    return found


def is_affine(expr: Expr, active: Active) -> bool:
    """Whether an expression is affine in its active leaves, while all else is held still."""
    nodes = walk([expr], stop=lambda node: not active(node))
    return all(linear_positions(node, active) is not None for node in nodes if node.args and active(node))
