"""The Fisher information of a model's parameters, by the chain rule from that of each row's family."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.ir import Expr
from conjugo.model import Observation
from conjugo.model.structure import linked_sets
from conjugo.reduce.objective.roles import positions

MOST_COUPLED = 200  # elements in one dense information matrix
_MOST_ALIGNED = 4  # parameters that are eliminated group by group


@dataclass(frozen=True, eq=False)
class Form:
    """The sum over rows of counts * weight * d(first) * d(second)."""

    first: Expr
    second: Expr
    weight: Expr
    counts: ir.Array

    @property
    def shape(self) -> ir.Shape:
        return self.counts.shape


@dataclass(frozen=True, eq=False)
class InformationBlock:
    """Parameters that inform one another. Their determinant is the product of `pivots`.

    `diagonal` has their own information, with the shape of `pivots`: one row a group, if it goes by groups.
    """

    symbols: tuple[Expr, ...]
    diagonal: Expr
    pivots: Expr
    by_group: bool


def data_as_constants(*expressions: Expr) -> list[Expr]:
    """With all that depends only on data as constants, so that new rows leave it unchanged."""
    fixed = [expr for expr in ir.walk(expressions, stop=ir.is_fixed) if ir.is_fixed(expr)]
    return ir.replace(expressions, {expr: ir.constant(expr.value) for expr in fixed if expr.op != "constant"})


def forms_of(observations: Sequence[Observation], names: frozenset[str]) -> list[Form]:
    """With no row observed, each counts once: the prior is then that of the design."""
    forms = []
    unseen = not any(observation.counts.any() for observation in observations)
    for observation in observations:
        distribution, rows = observation.distribution, observation.counts + unseen
        for first, second, weight, axes in distribution.information(*distribution.terms.values()):
            if first.variables & names and second.variables & names:
                first, second, weight = data_as_constants(first, second, ir.as_expr(weight))
                shape = ir.broadcast_shapes(first, second, weight)
                counts = ir.constant(rows.reshape(rows.shape + (1,) * axes))
                counts = ir.broadcast_to(counts, np.broadcast_shapes(counts.shape, shape))
                forms.append(Form(first, second, weight, ir.summed_to(counts, shape).value))
    return forms


def _slopes(coordinate: Expr, symbol: Expr, directions: Sequence[ir.Array]) -> list[Expr]:
    """Directional derivatives: the pull-back is linear in its seed, and its transpose pushes forward."""
    seed = ir.variable(None, coordinate.shape)
    (back,) = ir.pull_back([(coordinate, seed)], [symbol])
    slopes = [ir.pull_back([(back, ir.constant(direction))], [seed])[0] for direction in directions]
    return data_as_constants(*ir.replace(slopes, {seed: ir.constant(np.ones(seed.shape))}))


def _group_index(form: Form, symbols: Sequence[Expr]) -> np.ndarray | None:
    """The group of each row, if the row reads only that element of each parameter."""
    found = [
        positions(coordinate, symbol.attr.name)
        for coordinate, symbol in product({form.first, form.second}, symbols)
        if symbol.variables <= coordinate.variables
    ]
    spread = [np.broadcast_to(places, form.shape) for places in found if places is not None]
    agree = len(spread) == len(found) and all(np.array_equal(spread[0], other) for other in spread[1:])
    return spread[0] if agree else None


def _by_group(
    forms: Sequence[Form], indices: Sequence[np.ndarray], symbols: Sequence[Expr]
) -> InformationBlock:
    """A small matrix for each group, so that the cost is linear in the number of groups."""
    size, order = symbols[0].size, range(len(symbols))
    matrix = dict.fromkeys(product(order, order), ir.zeros((size,)))
    for form, index in zip(forms, indices, strict=True):
        left, right = (
            [_slopes(coordinate, symbol, [np.ones(symbol.shape)])[0] for symbol in symbols]
            for coordinate in (form.first, form.second)
        )
        for row, column in matrix:
            terms = ir.masked_multiply(ir.constant(form.counts), form.weight * left[row] * right[column])
            matrix[row, column] += (
                terms.sum() if size == 1 else ir.scatter_add(terms, [ir.constant(index)], (size,))
            )
    diagonal = ir.stack([matrix[row, row] for row in order], -1)
    for pivot in order:
        for row, column in product(order[pivot + 1 :], repeat=2):
            matrix[row, column] -= matrix[row, pivot] * matrix[pivot, column] / matrix[pivot, pivot]
    return InformationBlock(
        tuple(symbols), diagonal, ir.stack([matrix[row, row] for row in order], -1), by_group=True
    )


def _jacobian(coordinate: Expr, symbols: Sequence[Expr], shape: ir.Shape) -> Expr:
    """One row for each element of `shape`, and one column for each element of the parameters."""
    columns = [
        ir.broadcast_to(slope, shape).reshape(-1)
        for symbol in symbols
        for slope in _slopes(coordinate, symbol, list(np.eye(symbol.size).reshape(-1, *symbol.shape)))
    ]
    return data_as_constants(ir.stack(columns, -1))[0]


def _whitened(forms: Sequence[Form], jacobians: list[Expr]) -> list[Expr]:
    """Fixed designs in an orthonormal basis, which saves digits and scales the determinant by a constant."""
    if any(jacobian.variables for jacobian in jacobians):
        return jacobians
    pairs = zip(forms, jacobians[::2], strict=True)
    design = np.vstack([np.sqrt(form.counts).reshape(-1, 1) * jacobian.value for form, jacobian in pairs])
    lengths = np.linalg.norm(design, axis=0)
    lengths[lengths == 0] = 1
    _, values, basis = np.linalg.svd(np.linalg.qr(design / lengths, mode="r"))
    if len(values) < len(lengths) or not values[-1] > 1e-12 * values[0]:
        return [ir.zeros(jacobian.shape) for jacobian in jacobians]  # singular, and so reported
    change = basis.T / lengths[:, None] / values
    changed = {jacobian: ir.constant(jacobian.value @ change) for jacobian in set(jacobians)}
    return [changed[jacobian] for jacobian in jacobians]


def _dense(forms: Sequence[Form], symbols: Sequence[Expr]) -> InformationBlock:
    size = sum(symbol.size for symbol in symbols)
    if size > MOST_COUPLED:
        raise ConjugoError(
            f"The Jeffreys prior of {', '.join(map(repr, symbols))} couples {size:,} numbers, and the limit "
            f"is {MOST_COUPLED}. Give the groups a hierarchical prior, or use cj.Flat() for coefficients."
        )
    keys = [(coordinate, form.shape) for form in forms for coordinate in (form.first, form.second)]
    distinct = {(id(expr), shape): expr for expr, shape in keys}
    built = {key: _jacobian(expr, symbols, key[1]) for key, expr in distinct.items()}
    jacobians = _whitened(forms, [built[id(expr), shape] for expr, shape in keys])
    matrix = ir.constant(0)
    for form, left, right in zip(forms, jacobians[::2], jacobians[1::2], strict=True):
        common, varying = (1, form.weight) if form.weight.shape else (form.weight, 1)
        weights = ir.masked_multiply(ir.constant(form.counts), varying).reshape(-1, 1)
        matrix += common * data_as_constants(left.T @ (weights * right))[0]
    return InformationBlock(
        tuple(symbols), ir.diagonal(matrix), ir.diagonal(ir.cholesky(matrix)) ** 2, by_group=False
    )


def _block(forms: Sequence[Form], symbols: Sequence[Expr]) -> InformationBlock:
    sizes = {symbol.size for symbol in symbols}
    if len(symbols) == 1 or (len(sizes) == 1 and sizes != {1} and len(symbols) <= _MOST_ALIGNED):
        indices = [index for form in forms if (index := _group_index(form, symbols)) is not None]
        if len(indices) == len(forms):
            return _by_group(forms, indices, symbols)
    return _dense(forms, symbols)


def information(observations: Sequence[Observation], symbols: Sequence[Expr]) -> list[InformationBlock]:
    """The diagonal blocks of the information matrix, outside which it is zero."""
    names = frozenset(symbol.attr.name for symbol in symbols)
    forms = forms_of(observations, names)
    read = [(form.first.variables | form.second.variables) & names for form in forms]
    leaders = linked_sets(read)
    blocks: dict[str, tuple[list[Form], list[Expr]]] = defaultdict(lambda: ([], []))
    for form, own in zip(forms, read, strict=True):
        blocks[leaders[min(own)]][0].append(form)
    for symbol in (symbol for symbol in symbols if symbol.attr.name in leaders):
        blocks[leaders[symbol.attr.name]][1].append(symbol)
    return [_block(*parts) for parts in blocks.values()]
