"""The sparse precision of the latent unknowns, as an expression of the others and of the rows' weights.

A predictor is a constant sparse matrix times *effects*, each of which is one latent element times one
multiplier. So the sums over rows need no unknown but the weights, and are often formed once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.ir import Expr
from conjugo.reduce.gaussian.linear import ONE, Linearisation, TooLarge, effects_form, entries

_MOST_PRODUCTS = 2e9  # in one sum over the rows
_MOST_PAIRS = 3e7  # of effects that share a row
_FEW_WEIGHTS = 4


@dataclass(frozen=True, eq=False)
class Design:
    """`matrix` has a column for each effect, which is the element `latents` times multipliers[ids]."""

    matrix: Any
    latents: np.ndarray
    ids: np.ndarray
    multipliers: Expr

    @classmethod
    def of(cls, predictor: Expr, starts: dict[Expr, int], forms: Linearisation) -> "Design":
        from scipy.sparse import csr_array, hstack

        parts: dict[tuple[Expr, Expr], list[tuple[np.ndarray, ...]]] = {}
        for term in (term for term in forms.form(predictor) if term.leaf in starts):
            parts.setdefault((term.multiplier, term.leaf), []).append(entries(term, predictor.shape))
        multipliers = list(dict.fromkeys([ONE, *(multiplier for multiplier, _ in parts)]))
        firsts = dict(zip(multipliers, np.cumsum([0, *(one.size for one in multipliers)]), strict=False))
        blocks, latents, ids = [csr_array((predictor.size, 0))], [np.empty(0, int)], [np.empty(0, int)]
        for (multiplier, leaf), found in parts.items():
            rows, columns, values, own = map(np.concatenate, zip(*found, strict=True))
            keys = np.arange(leaf.size)
            if multiplier.size > 1:
                keys, columns = np.unique(own * leaf.size + columns, return_inverse=True)
            places = rows.astype(np.int32), columns.astype(np.int32)
            blocks.append(csr_array((values, places), (predictor.size, len(keys))))
            latents.append(starts[leaf] + keys % leaf.size)
            ids.append(firsts[multiplier] + keys // leaf.size)
        matrix = hstack(blocks, format="csr")
        matrix.eliminate_zeros()
        vector = ir.concatenate([one.reshape(-1) for one in multipliers])
        return cls(matrix, np.concatenate(latents).astype(np.int32), np.concatenate(ids), vector)

    def rows(self, picks: np.ndarray) -> "Design":
        return Design(self.matrix[picks], self.latents, self.ids, self.multipliers)

    def times(self, values: Expr, effects: np.ndarray) -> Expr:
        """Values times the multipliers of these effects."""
        ids = self.ids[effects]
        return values * self.multipliers[ids if np.ptp(ids) else int(ids[0])] if ids.any() else values


class Product:
    """A part of the precision: the sum over rows of a weight times the product of two designs' rows.

    With two designs, its mirror image is added. `rows` and `columns` say where its entries lie.
    """

    def __init__(self, left: Design, right: Design | None = None) -> None:
        self.left, self.right = left, right or left
        widths = [np.diff(one.matrix.indptr).astype(float) for one in (self.left, self.right)]
        if (
            widths[0] @ widths[1] > _MOST_PRODUCTS
            or min(widths[0] @ widths[1], len(self.left.ids) * len(self.right.ids))
            > 2 * _MOST_PAIRS + 100 * self.left.matrix.nnz
        ):
            raise TooLarge
        self.products = ir.RowProducts(left.matrix, right and right.matrix)
        first, second = self.products.rows, self.products.columns
        self.rows, self.columns = self.left.latents[first], self.right.latents[second]
        # An entry off the diagonal stands for its mirror image, and one on it must be counted twice.
        self._twice = (self.rows == self.columns) & ((first != second) | (right is not None))

    def _sums(self, weights: Expr) -> Expr:
        """Where the weights are a few unknowns times data, each one's sums are formed once."""
        if weights.op == "multiply" and weights.shape and not weights.args[0].shape:
            return weights.args[0] * self._sums(weights.args[1])
        count = self.products.count
        form = [term.flattened((count,)) for term in effects_form(ir.broadcast_to(weights, (count,)))]
        if sum(term.leaf.size for term in form) > _FEW_WEIGHTS:
            return self.products.entries(weights)
        total = ir.constant(0)
        for term in form:
            for at, factor in enumerate(term.leaf.reshape(-1)):
                data = (term.values * (term.columns == at)).sum(0)
                total += factor * ir.fold(self.products.entries(ir.constant(data)))
        return total

    def entries(self, weights: Expr) -> Expr:
        sums = self._sums(weights) * (ir.constant(1.0 + self._twice) if self._twice.any() else 1)
        return self.right.times(self.left.times(sums, self.products.rows), self.products.columns)


def _without_scalars(values: Expr) -> tuple[Expr, Expr]:
    """As one number times the rest."""
    if values.op == "multiply" and values.shape and not all(arg.shape for arg in values.args):
        scalar, rest = sorted(values.args, key=lambda arg: arg.ndim)
        factor, rest = _without_scalars(rest)
        return scalar * factor, rest
    return ONE, values


@dataclass(frozen=True, eq=False)
class Precision:
    """The entries of each product. A part that is one number times data is never written out whole."""

    products: Sequence[Product]
    parts: Sequence[Expr]

    @property
    def entries(self) -> Expr:
        return ir.concatenate([ir.zeros((0,)), *self.parts])

    def picked(self, places: np.ndarray) -> Expr:
        """The entries at these ascending places."""
        found, start = [ir.zeros((0,))], 0
        for factor, rest in map(_without_scalars, self.parts):
            own = places[np.searchsorted(places, start) : np.searchsorted(places, start + rest.size)] - start
            found += [factor * ir.fold(rest[own])] if len(own) else []
            start += rest.size
        return ir.concatenate(found)

    def times(self, vector: Expr) -> Expr:
        pairs = zip(self.products, map(_without_scalars, self.parts), strict=True)
        return ir.add_all(
            factor * ir.symmetric_product((one.rows, one.columns), rest, vector)
            for one, (factor, rest) in pairs
        )
