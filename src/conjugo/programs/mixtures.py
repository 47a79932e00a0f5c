"""Recognising a mixture in log(sum(exp(log weight + log density)))."""

from collections.abc import Sequence

import numpy as np

from conjugo import ir
from conjugo.distributions import Mixture
from conjugo.ir import Expr
from conjugo.programs import moves
from conjugo.programs.densities import Densities, Density, compact

_MOST_COMPONENTS = 50

Elements = tuple[Expr, np.ndarray]  # an expression, and positions in it


def log_sum_exp(densities: Densities, *terms: Expr) -> Expr:
    """Over the last axis of one expression, or between two."""
    if len(terms) == 2:
        shape = ir.broadcast_shapes(*terms)
        columns = [(term, np.broadcast_to(moves.positions_in(term.shape), shape)) for term in terms]
    else:
        positions = moves.positions_in(terms[0].shape)
        columns = [
            (terms[0], positions[..., at]) for at in range(min(terms[0].shape[-1], _MOST_COMPONENTS + 1))
        ]
    is_possible = 2 <= len(columns) <= _MOST_COMPONENTS and columns[0][1].size and ir.variables_in(terms)
    found = _mixture(densities, columns) if is_possible else None
    if found is not None:
        return densities.log_probability(found)
    total = ir.logaddexp(*terms) if len(terms) == 2 else _log_total(terms[0])
    densities.mixed[total] = terms
    return total


def _log_total(logs: Expr) -> Expr:
    """Sums of two logarithms, as in a topic model, need no exponentials."""
    source, positions = moves.origin(logs)
    if source.op == "add" and logs.size:
        terms = [_argument((source, positions), side) for side in (0, 1)]
        if all(node.op == "log" and _is_probability(node.args[0]) for node, _ in terms):
            left, right = (moves.take(node.args[0], places) for node, places in terms)
            return ir.log((moves.as_expr(left) * right).sum(-1))
    return ir.logsumexp(logs, -1)


def _is_probability(expr: Expr) -> bool:
    low, high, _ = ir.bounds(expr)
    return low >= 0 and high <= 1


def _argument(elements: Elements, position: int) -> Elements:
    """The elements of an elementwise node's argument that go into these of the node."""
    node, positions = elements
    return moves.origin(ir.broadcast_to(node.args[position], node.shape), positions)


def _is_plain_prior(density: Density) -> bool:
    """Whether it is a known density of one scalar parameter."""
    return density.value.op == "variable" and not density.value.shape and not density.distribution.variables


def _same(value: Expr, other: Expr) -> bool:
    if value.variables or other.variables:
        return value is other
    return np.array_equal(value.value, other.value)


def _split(densities: Densities, column: Elements) -> tuple[Elements, Density] | None:
    """The log weight and the density."""
    total = moves.origin(*column)
    for side in (0, 1) if total[0].op == "add" else ():
        elements = _argument(total, side)
        density = densities.known.get(elements[0])
        if density is not None and (ir.is_fixed(density.value) or _is_plain_prior(density)):
            return _argument(total, 1 - side), density.at(elements[0].shape, elements[1])
    return None


def _weights(densities: Densities, logs: Sequence[Elements]) -> Expr | None:
    """The weights, if they are sure to sum to 1."""
    if all(ir.is_fixed(node) for node, _ in logs):
        numbers = np.exp(np.stack([moves.take(node.value, positions) for node, positions in logs], -1))
        return compact(ir.constant(numbers), 1) if np.allclose(numbers.sum(-1), 1, 0, 1e-12) else None
    if not all(node.op in ("log", "log1p") for node, _ in logs):
        return None
    inner = [_argument(elements, 0) for elements in logs]
    source, positions = inner[0][0], np.stack([places for _, places in inner], -1)
    if all(node.op == "log" for node, _ in logs) and all(node is source for node, _ in inner):
        is_simplex = source in densities.simplexes and moves.are_whole_rows(positions, source.shape, 1)
        return compact(moves.take(source, positions), 1) if is_simplex else None
    for first, second in ((0, 1), (1, 0)) if len(logs) == 2 else ():
        rest = _complemented(logs[second][0].op, inner[second])
        weight, places = inner[first]
        if logs[first][0].op == "log" and rest and rest[0] is weight and np.array_equal(rest[1], places):
            chance = compact(moves.take(weight, places), 0)
            return ir.stack([chance, 1 - chance][:: 1 - 2 * first], -1)
    return None


def _complemented(logarithm: str, elements: Elements) -> Elements | None:
    """w, in log1p(-w) or log(1 - w)."""
    node = elements[0]
    if logarithm == "log1p":
        return _argument(elements, 0) if node.op == "negative" else None
    return _argument(elements, 1) if node.op == "subtract" and node.args[0].literal == 1 else None


def _mixture(densities: Densities, columns: Sequence[Elements]) -> Density | None:
    pairs = []
    for column in columns:
        pair = _split(densities, column)
        if pair is None:
            return None
        pairs.append(pair)
    logs, parts = zip(*pairs, strict=True)
    first, kind = parts[0], parts[0].distribution
    for part in parts:
        distribution, value = part.distribution, part.value
        same_support = not kind.event_ndim or type(distribution.support) is type(kind.support)
        if (
            distribution.discrete != kind.discrete
            or distribution.event_ndim != kind.event_ndim
            or not same_support
        ):
            return None
        if not _same(value, first.value):
            return None
    weights = _weights(densities, logs)
    if weights is None:
        return None
    return first._replace(distribution=Mixture(weights, [part.distribution for part in parts]))
