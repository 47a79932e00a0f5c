"""Square roots of the latent covariance: exact, or with the links between large crossed factors left out."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conjugo import ir
from conjugo.ir import Expr
from conjugo.numerics import cost
from conjugo.reduce.latent.precision import Precision
from conjugo.reduce.latent.system import LatentSystem

_LARGE = 150  # elements; a smaller variable is kept with every factor


class Root:
    """`colour(noise)` has the covariance inverse(P), for standard normal noise of this `size`.

    The log density of the result is `log_root - |noise|^2 / 2 + surplus(noise)`, less its 2 pi terms.
    """

    def __init__(self, factor: ir.SparseCholesky) -> None:
        self.factor, self.size, self.log_root = factor, factor.sparsity.size, factor.log_root

    def colour(self, noise: Expr) -> Expr:
        return self.factor.colour(noise)

    def surplus(self, noise: Expr) -> Expr:
        return ir.constant(0)

    def solve(self, vector: Expr) -> Expr:
        noise = ir.variable(None, (self.size,))
        (whitened,) = ir.pull_back([(self.colour(noise), vector)], [noise])
        return self.colour(whitened)


@dataclass(frozen=True, eq=False)
class Split:
    """Latent elements in `blocks` that are factorised apart, each with its own copy of the border, -1."""

    system: LatentSystem
    blocks: np.ndarray

    @cached_property
    def border(self) -> np.ndarray:
        return np.flatnonzero(self.blocks < 0)

    @cached_property
    def count(self) -> int:
        return int(self.blocks.max()) + 1

    def place(self, elements: np.ndarray, block: int) -> np.ndarray:
        """The first block has the border itself, and the other copies come after all the elements."""
        copies = self.system.size + (block - 1) * len(self.border) + np.searchsorted(self.border, elements)
        return np.where((self.blocks[elements] < 0) & (block > 0), copies, elements)

    def within(self, block: int) -> np.ndarray:
        """The entries of the precision among a block and the border."""
        inside = (self.blocks == block) | (self.blocks < 0)
        return np.flatnonzero(inside[self.system.pattern[0]] & inside[self.system.pattern[1]])

    @cached_property
    def sparsity(self) -> ir.Sparsity:
        rows, columns = (
            np.concatenate([self.place(side[self.within(block)], block) for block in range(self.count)])
            for side in self.system.pattern
        )
        return ir.Sparsity(rows, columns, self.system.size + (self.count - 1) * len(self.border))


class SplitRoot(Root):
    """The blocks are independent once the border is integrated out, and the border is exact given them.

    This is the partial factorisation of Goplerud, Papaspiliopoulos and Zanella (2025). The border holds the
    intercept and whatever else the factors trade off against, so little dependence is left to correct.
    """

    def __init__(self, split: Split, precision: Precision) -> None:
        entries = ir.concatenate([precision.picked(split.within(block)) for block in range(split.count)])
        super().__init__(ir.SparseCholesky(split.sparsity, entries))
        self.split, self.precision, self._border = split, precision, None
        if size := len(split.border):
            own = split.within(-1)
            rows, columns = (np.searchsorted(split.border, side[own]) for side in split.system.pattern)
            self._border = ir.SparseCholesky(ir.Sparsity(rows, columns, size), precision.picked(own))
            self.log_root -= (split.count - 1) * self._border.log_root

    def _pull(self, values: Expr, block: int) -> Expr:
        """The precision between the border and a block, times the block's values."""
        split, (rows, columns) = self.split, self.split.system.pattern
        sides = split.blocks[rows], split.blocks[columns]
        picks = np.flatnonzero((np.minimum(*sides) < 0) & (np.maximum(*sides) == block))
        first = sides[0][picks] < 0
        inner, outer = (
            np.where(first, columns[picks], rows[picks]),
            np.where(first, rows[picks], columns[picks]),
        )
        places = ir.constant(np.searchsorted(split.border, outer))
        return ir.scatter_add(self.precision.picked(picks) * values[inner], [places], split.border.shape)

    def colour(self, noise: Expr) -> Expr:
        split, values = self.split, self.factor.colour(noise)
        if self._border is None:
            return values
        pull = ir.add_all(self._pull(values, block) for block in range(1, split.count))
        shift = ir.scatter_add(self._border.solve(pull), [ir.constant(split.border)], (split.system.size,))
        return values[: split.system.size] - shift

    def surplus(self, noise: Expr) -> Expr:
        """Minus the log density of the spare copies of the border, each given its block."""
        split, values, total = self.split, self.factor.colour(noise), ir.constant(0)
        for block in range(1, split.count) if self._border else ():
            assert self._border is not None
            slope = self._border.times(values[split.place(split.border, block)]) + self._pull(values, block)
            total += (self._border.whiten(slope) ** 2).sum() / 2
        return total


def _crossing_work(first: np.ndarray, second: np.ndarray) -> float:
    """About the multiplications that links between the levels of two factors add to a factorisation.

    Nested levels form a forest and add none. Otherwise the levels of the smaller factor all become linked.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    offset = first.max(initial=0) + 1
    size = offset + second.max(initial=0) + 1
    graph = csr_array((np.ones(len(first), bool), (first, offset + second)), (size, size))
    cycles = graph.nnz - size + connected_components(graph, directed=False)[0]
    degrees = sorted(
        (np.diff(graph.indptr)[:offset], np.bincount(graph.indices)[offset:]), key=np.count_nonzero
    )
    linked = min(cycles, np.count_nonzero(degrees[0]))
    return linked**3 / 6 + (float((degrees[1].astype(float) ** 2).sum()) / 2 if cycles else 0)


def crossed_blocks(system: LatentSystem, gradient_work: float) -> Split | None:
    """A split, if some factors cross so much that correcting for their links is quicker than factorising."""
    large = sorted((one for one in system.symbols if one.size > _LARGE), key=lambda one: -one.size)
    if len(large) < 2:
        return None
    owners, levels = np.full(system.size, -1, np.int16), np.zeros(system.size, np.int32)
    for number, symbol in enumerate(large):
        span = slice(system.starts[symbol], system.starts[symbol] + symbol.size)
        axis = int(np.argmax(symbol.shape))
        owners[span], levels[span] = number, np.indices(symbol.shape)[axis].ravel()
    rows, columns = system.pattern
    crossed = set()
    for first, second in itertools.combinations(range(len(large)), 2):
        ahead, behind = (
            (owners[a] == first) & (owners[b] == second) for a, b in ((rows, columns), (columns, rows))
        )
        ends = np.r_[rows[ahead], columns[behind]], np.r_[columns[ahead], rows[behind]]
        width = large[first].size * large[second].size / (max(large[first].shape) * max(large[second].shape))
        if not cost.crossed_factor_pays(
            width**1.5 * _crossing_work(levels[ends[0]], levels[ends[1]]), gradient_work
        ):
            crossed.add((first, second))
    blocks: list[int] = []
    for number in range(len(large)):
        taken = {blocks[other] for other in range(number) if (other, number) in crossed}
        blocks.append(min(set(range(number + 1)) - taken))
    return Split(system, np.array([*blocks, -1])[owners]) if crossed else None
