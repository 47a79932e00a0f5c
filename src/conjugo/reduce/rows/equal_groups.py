"""Finding the groups whose rows give the same likelihood for the group's own effect."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from conjugo import ir
from conjugo.distributions.rows import Cells
from conjugo.ir import Array, Expr
from conjugo.numerics.dependence import Blocks
from conjugo.reduce.rows.template import distinct_rows


@dataclass(frozen=True, eq=False)
class EqualGroups:
    """`rows` has the log density of each distinct row, and `counts` how often each distinct group has it."""

    groups: Cells
    rows: Expr
    counts: Array  # (row, group)


def _number_in(expr: Expr) -> Expr | None:
    """The scalar that every element equals, if the graph shows one."""
    expr = expr.args[0] if expr.op == "broadcast_to" else expr
    return expr.reshape(()) if expr.size == 1 else None


def _with_value(outputs: Sequence[Expr], symbol: Expr, value: Expr) -> list[Expr]:
    """As `substitute`, but a number that is spread over an array stays so, and no index tells rows apart."""
    built = {symbol: ir.broadcast_to(value, symbol.shape)}
    for expr in ir.walk(outputs, stop=lambda expr: symbol.variables.isdisjoint(expr.variables)):
        if expr is not symbol and symbol.variables <= expr.variables:
            args = [built.get(arg, arg) for arg in expr.args]
            numbers = [
                one
                for one in map(_number_in, args[:1] if expr.operation.rearranges else args)
                if one is not None
            ]
            if expr.operation.rearranges and numbers:
                built[expr] = ir.broadcast_to(numbers[0], expr.shape)
            elif expr.operation.elementwise and len(numbers) == len(args):
                built[expr] = ir.broadcast_to(ir.rebuild(expr, numbers), expr.shape)
            else:
                built[expr] = ir.rebuild(expr, args)
    return [built[output] for output in outputs]


def equal_groups(blocks: Blocks, value: Expr, most: float) -> EqualGroups | None:
    """With every effect at `value`. None if `counts` would have over `most` entries."""
    found = [distinct_rows(piece, deep=True) for piece in _with_value(blocks.pieces, blocks.symbol, value)]
    starts = np.cumsum([0, *(cells.count for _, cells in found)])
    codes = np.concatenate([start + cells.codes for start, (_, cells) in zip(starts, found, strict=False)])
    owners = np.concatenate([one.ravel() for one in blocks.owners]).astype(np.intp)
    # Each distinct row has a random key, and groups with the same sum of keys have the same rows.
    keys = np.random.default_rng(0).integers(2**64, size=starts[-1], dtype=np.uint64)
    sums = np.zeros(blocks.count, np.uint64)
    np.add.at(sums, owners, keys[codes])
    _, examples, kinds = np.unique(sums, return_index=True, return_inverse=True)
    if starts[-1] * len(examples) > most:
        return None
    counts, shown = np.zeros((starts[-1], len(examples))), examples[kinds[owners]] == owners
    np.add.at(counts, (codes[shown], kinds[owners[shown]]), 1)
    return EqualGroups(Cells(kinds, examples), ir.concatenate([rows for rows, _ in found]), counts)
