"""Latent unknowns as one flat vector, with the sparse second derivatives of the log density in it."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from conjugo import ir
from conjugo.ir import Expr
from conjugo.model import Parameter, Structure
from conjugo.model.structure import total
from conjugo.reduce.gaussian.linear import Linearisation, normalised
from conjugo.reduce.latent.precision import Design, Precision, Product
from conjugo.reduce.latent.predictors import Rows, affine_nodes
from conjugo.reduce.latent.selection import Part, Terms, analysed, zero_sum_sets
from conjugo.reduce.latent.sums import Sums, long_sums, zero_sums

Weights = Mapping[tuple[Rows, int, int], Expr]  # for two predictors of a term that is not quadratic


class LatentSystem:
    """`values` has the `parameters` as functions of `symbols`, in which their terms add up to `density`.

    That includes the Jacobian. The terms in `approximated` are not quadratic.
    """

    def __init__(
        self, parameters: Sequence[Parameter], terms: Terms, found: Mapping[Part, Rows | None]
    ) -> None:
        self.parameters, self.terms, self.found = list(parameters), terms, found
        self.symbols, self.values = list(terms.symbols.values()), terms.values
        stops = np.cumsum([symbol.size for symbol in self.symbols]).tolist()
        self.starts = {symbol: stop - symbol.size for symbol, stop in zip(self.symbols, stops, strict=True)}
        self.size = stops[-1]
        self.density = ir.add_all(one.sum() for one in terms.densities) + terms.log_jacobian
        self.approximated = {part: rows for part, rows in found.items() if rows and not rows.quadratic}

    @classmethod
    def of(cls, structure: Structure, terms: Terms, found: Mapping[Part, Rows | None]) -> "LatentSystem":
        """In a basis that keeps long sums from linking their elements."""
        parameters = [structure.parameters[name] for name in terms.symbols]
        sums = {
            one.symbol: zero_sums(one.symbol, sets)
            for one in parameters
            if (sets := zero_sum_sets(one)) is not None
        }
        others = [symbol for symbol in terms.symbols.values() if symbol not in sums]
        # Sums in a quadratic are seen best once its rows are cut at their predictors.
        roots = [one for rows in found.values() if rows for one in rows.predictors]
        if roots and any(True for _ in long_sums(roots, others)):
            sums |= {one.symbol: one for one in long_sums(terms.densities, others)}
        if not sums:
            return cls(parameters, terms, found)
        terms = terms.changed(_basis_changes(parameters, terms, list(sums.values())))
        return cls(parameters, terms, analysed(terms))

    def _parts(self) -> Iterator[tuple[Product, Expr | tuple[Rows, int, int]]]:
        forms = Linearisation(self.terms.names)
        for part, rows in self.found.items():
            if rows is None:
                yield self._multivariate(part, forms)
                continue
            designs = [Design.of(predictor, self.starts, forms) for predictor in rows.predictors]
            for (first, second), weight in rows.weights.items():
                product = Product(designs[first], None if first == second else designs[second])
                yield product, weight if rows.quadratic else (rows, first, second)

    def _multivariate(self, part: Part, forms: Linearisation) -> tuple[Product, Expr]:
        assert part.gap is not None and part.precision is not None
        length, batch = (
            part.gap.shape[-1],
            np.broadcast_shapes(part.gap.shape[:-1], part.precision.shape[:-2]),
        )
        design = Design.of(ir.broadcast_to(part.gap, (*batch, length)).reshape(-1), self.starts, forms)
        first, second = np.tril_indices(length)
        starts = np.arange(0, design.matrix.shape[0], length)[:, None]
        weights = part.precision[..., first, second] * np.where(first == second, 0.5, 1.0)
        product = Product(design.rows((starts + first).ravel()), design.rows((starts + second).ravel()))
        return product, ir.broadcast_to(weights, (*batch, len(first))).reshape(-1)

    @cached_property
    def products(self) -> list[tuple[Product, Expr | tuple[Rows, int, int]]]:
        """Each with its weights, or with their key if they are an approximation's."""
        return [(product, weights) for product, weights in self._parts() if len(product.rows)]

    @cached_property
    def pattern(self) -> tuple[np.ndarray, np.ndarray]:
        empty, products = np.empty(0, np.int32), [product for product, _ in self.products]
        rows, columns = [one.rows for one in products], [one.columns for one in products]
        return np.concatenate([empty, *rows]), np.concatenate([empty, *columns])

    @cached_property
    def sparsity(self) -> ir.Sparsity:
        return ir.Sparsity(*self.pattern, self.size)

    @cached_property
    def largest_group(self) -> int:
        """Of elements that are linked, directly or through others."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        links = coo_array((np.ones(len(self.pattern[0])), self.pattern), (self.size,) * 2)
        return int(np.bincount(connected_components(links, directed=False)[1]).max())

    @cached_property
    def weights(self) -> Weights:
        """The approximated terms' own, at the symbols."""
        found = self.approximated.values()
        return {(rows, *pair): rows.at([one])[0] for rows in found for pair, one in rows.weights.items()}

    def whole_density(self, structure: Structure) -> Expr:
        """With the structure's other terms."""
        own = {part.term for part in self.terms.parts}
        return self.density + total(term for term in structure.terms if term not in own)

    def precision(self, weights: Weights | None = None) -> Precision:
        """Its entries lie on the `pattern`. With no `weights`, it is minus the Hessian at the symbols."""
        weights = self.weights if weights is None else weights
        parts = [
            ir.broadcast_to(
                product.entries(own if isinstance(own, Expr) else weights[own]), product.rows.shape
            )
            for product, own in self.products
        ]
        return Precision([product for product, _ in self.products], parts)

    @cached_property
    def quadratic_density(self) -> Expr:
        """The terms that are not approximated."""
        parts = (part for part in self.found if part not in self.approximated)
        return ir.add_all(part.density.sum() for part in parts)

    def variances(self, expr: Expr, entries: Expr) -> Expr:
        """Of the elements of a linear expression, where the precision has these entries.

        They are how the log determinant grows if each element is observed, with a weight that is still 0.
        """
        product = Product(Design.of(expr.reshape(-1), self.starts, Linearisation(self.terms.names)))
        weights, (rows, columns) = ir.variable(None, (expr.size,)), self.pattern
        sparsity = ir.Sparsity(np.r_[rows, product.rows], np.r_[columns, product.columns], self.size)
        log_root = ir.SparseCholesky(sparsity, ir.concatenate([entries, product.entries(weights)])).log_root
        return 2 * ir.replace(ir.gradient(log_root, [weights]), {weights: ir.zeros(weights.shape)})[
            0
        ].reshape(expr.shape)

    def linear(self, expr: Expr) -> Expr | None:
        """An expression of the parameters in the symbols, if it is linear in those."""
        found = normalised(self.terms.express(expr))
        return found if found in affine_nodes([found], self.terms.names)[1] else None

    def gradient(self, density: Expr) -> Expr:
        return normalised(ir.concatenate([one.reshape(-1) for one in ir.gradient(density, self.symbols)]))

    def at(self, vector: Expr, *expressions: Expr) -> list[Expr]:
        """Expressions of the symbols, where those are the parts of a flat vector."""
        parts = {
            one: vector[start : start + one.size].reshape(one.shape) for one, start in self.starts.items()
        }
        return ir.replace(expressions, parts)


def _basis_changes(parameters: Sequence[Parameter], terms: Terms, sums: Sequence[Sums]) -> list:
    """Partial sums follow the order in which the elements would be eliminated if the sums were known."""
    known = terms.replaced(
        {one.node: ir.variable(None, one.node.shape) for one in sums if one.node is not None}
    )
    system = LatentSystem(parameters, known, analysed(known))
    rows, columns = system.pattern
    changes = []
    for one in sums:
        start, size = system.starts[one.symbol], one.symbol.size
        inside = (np.minimum(rows, columns) >= start) & (np.maximum(rows, columns) < start + size)
        changes.append(
            one.change(np.argsort(ir.Sparsity(rows[inside] - start, columns[inside] - start, size).order))
        )
    return changes
