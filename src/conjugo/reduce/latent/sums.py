"""A basis in which a sum over many elements is one coordinate, so that it links none of them.

The coordinates are partial sums, in an order that keeps neighbours together, and each element is the
difference of two. A sum that must be zero loses its last coordinate.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from conjugo import ir
from conjugo.ir import Array, Expr
from conjugo.reduce.gaussian.linear import ONE, Linearisation, entries
from conjugo.reduce.latent.predictors import affine_nodes
from conjugo.reduce.latent.states import Change

_LONG = 32  # elements; a shorter sum fills little
_LIKE = 100.0  # weights further than this factor from the usual one would cost digits


@dataclass(frozen=True, eq=False)
class Sums:
    """Element i of `symbol` is in the sum numbered sets[i], or in none if that is -1, with its weight.

    With a `node`, there is one sum, and that node is it plus `rest`. Otherwise every sum is zero.
    """

    symbol: Expr
    sets: np.ndarray
    weights: Array
    node: Expr | None = None
    rest: Expr | None = None

    def change(self, ranks: np.ndarray) -> Change:
        """`ranks` orders the elements."""
        order = np.lexsort((ranks, self.sets))
        sets, size = self.sets[order], len(order)
        follows = (sets >= 0) & (np.diff(sets, prepend=-2) == 0)
        last = (sets >= 0) & ~np.append(follows[1:], False)
        kept = ~last if self.node is None else np.ones(size, bool)
        new, places = ir.variable(None, (int(kept.sum()),)), np.maximum(np.cumsum(kept) - 1, 0)
        back, weights = np.argsort(order), np.where(self.sets >= 0, self.weights, 1.0)
        value = new[places[back]] * (kept[back] / weights) - new[np.roll(places, 1)[back]] * (
            follows[back] / weights
        )
        replacements = {self.symbol: value.reshape(self.symbol.shape)}
        if self.node is None or self.rest is None:
            # The differences of n - 1 partial sums span a volume of sqrt(n) in the subspace.
            log_jacobian = np.log(np.bincount(sets[sets >= 0]).clip(1)).sum() / 2
        else:
            log_jacobian = -np.log(np.abs(weights)).sum()
            total = new[size - 1] + ir.replace([self.rest], replacements)[0]
            replacements[self.node] = total.reshape(self.node.shape)
        return Change(self.symbol, new, replacements, ir.constant(log_jacobian))


def zero_sums(symbol: Expr, components: np.ndarray) -> Sums:
    """Along the last axis, for each place on the others."""
    offsets = (components.max() + 1) * np.arange(symbol.size // len(components))[:, None]
    return Sums(symbol, np.where(components >= 0, components + offsets, -1).ravel(), np.ones(symbol.size))


def long_sums(roots: Sequence[Expr], symbols: Sequence[Expr]) -> Iterator[Sums]:
    """For each variable, the first single number that adds up many of its elements with known weights."""
    for symbol in (one for one in symbols if one.size > _LONG):
        nodes, affine = affine_nodes(roots, symbol.variables)
        for node in (one for one in nodes if one in affine and one.size == 1 and one.op in ("sum", "matmul")):
            if node.variables == symbol.variables and (found := _sum_at(node, symbol)):
                yield found
                break


def _sum_at(node: Expr, symbol: Expr) -> Sums | None:
    weights = np.zeros(symbol.size)
    for term in Linearisation(symbol.variables).form(node):
        if term.leaf is symbol and term.multiplier is ONE:
            _, columns, values, _ = entries(term, node.shape)
            weights += np.bincount(columns, values, symbol.size)
    sizes = np.abs(weights)
    usual = np.median(sizes[sizes > 0]) if sizes.any() else 0.0
    members = (sizes > usual / _LIKE) & (sizes < usual * _LIKE)
    if members.sum() <= _LONG:
        return None
    others = np.flatnonzero(~members & (sizes > 0))
    (offset,) = ir.replace([node.reshape(())], {symbol: ir.zeros(symbol.shape)})
    rest = ir.fold(offset) + ((symbol.reshape(-1)[others] * weights[others]).sum() if len(others) else 0)
    return Sums(symbol, members - 1, weights, node, rest)
