"""Averaging an expression over the deviations of new groups, by Gauss-Hermite quadrature.

Normal effects that enter one linear predictor add up to one normal, so the integral has a dimension for each
predictor and not for each effect.
"""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.distributions import Normal
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr
from conjugo.model import Parameter

Values = Callable[[Iterable[str]], dict[str, Array]]  # joint draws by name, each shaped (draw, ...)
Evaluate = Callable[[Mapping[str, Array], int], Array]  # of such draws, and their number

_NORMAL, _OTHER = "\0normal deviation of ", "\0deviation of "
_PILOT_DRAWS, _PILOT_WORK = (16, 256), 10_000_000  # the fewest and the most, and operations
_MOST_NODES, _MOST_PRODUCTS, _MOST_DIMENSIONS = 150, 2500, 5
_NEGLIGIBLE = 1e-7


@dataclass(frozen=True, eq=False)
class Quadrature:
    """The deviations' values at each node, by name, and its weight. By default there are none."""

    nodes: Sequence[tuple[Mapping[str, Array], float]] = (({}, 1.0),)

    @property
    def names(self) -> Collection[str]:
        return self.nodes[0][0].keys()

    def mean(self, function: Evaluate, values: Mapping[str, Array], count: int) -> Array:
        """Of a function of so many draws of the parameters and the deviations."""
        if not self.names:
            return function(values, count)
        total: Any = 0.0
        for node, weight in self.nodes:
            repeated = {name: np.broadcast_to(value, (count, *value.shape)) for name, value in node.items()}
            total += weight * function({**values, **repeated}, count)
        return np.asarray(total)


def deviation(effect: str, number: int, shape: ir.Shape, is_normal: bool) -> Parameter:
    """An effect's distance from its mean: standard normal, or else known only to average zero."""
    return Parameter.declare(f"{_NORMAL if is_normal else _OTHER}{effect}\0{number}", Normal(0, 1), shape)


def deviations(outputs: Sequence[Expr]) -> list[Expr]:
    return [expr for name, expr in ir.leaves(outputs).items() if name.startswith((_NORMAL, _OTHER))]


def _uses(symbols: Iterable[Expr]) -> Callable[[Expr], bool]:
    names = ir.variables_in(symbols)
    return lambda expr: not names.isdisjoint(expr.variables)


def _split(symbols: Sequence[Expr], point: Array) -> dict[str, Array]:
    """The symbols' values, from their elements end to end."""
    parts = np.split(point, np.cumsum([symbol.size for symbol in symbols])[:-1])
    return {one.attr.name: part.reshape(one.shape) for one, part in zip(symbols, parts, strict=True)}


def _at(outputs: Sequence[Expr], symbols: Sequence[Expr], point: Array) -> list[Expr]:
    return ir.substitute(
        outputs, {name: ir.constant(value) for name, value in _split(symbols, point).items()}
    )


def _predictors(outputs: Sequence[Expr], symbols: Sequence[Expr]) -> list[Expr]:
    """The largest parts of the outputs that are affine in the symbols."""
    active, curved = _uses(symbols), set[Expr]()
    nodes = [expr for expr in ir.walk(outputs, stop=lambda expr: not active(expr)) if active(expr)]
    for expr in nodes:
        if expr.args and (ir.linear_positions(expr, active) is None or not curved.isdisjoint(expr.args)):
            curved.add(expr)
    parts = [*outputs, *(arg for expr in nodes if expr in curved for arg in expr.args)]
    return [part for part in dict.fromkeys(parts) if active(part) and part not in curved]


def _core(predictor: Expr, symbols: Sequence[Expr]) -> Expr:
    """Without shifts and multiples, so that eta, -eta and cutpoint - eta are seen to be one predictor."""
    active = _uses(symbols)
    while predictor.operation.elementwise:
        first, *others = filter(active, predictor.args)
        if others or first.shape != predictor.shape:
            break
        predictor = first
    return predictor


def _loadings(predictor: Expr, symbols: Sequence[Expr]) -> list[Expr]:
    """What multiplies each element of the symbols."""
    active, linear = _uses(symbols), dict[Expr, Expr]()
    for expr in filter(active, ir.walk([predictor], stop=lambda expr: not active(expr))):
        args = list(expr.args)
        for at in ir.linear_positions(expr, active) or () if args else ():
            args[at] = linear[args[at]] if active(args[at]) else ir.zeros(args[at].shape)
        linear[expr] = ir.rebuild(expr, args)
    units = np.eye(sum(symbol.size for symbol in symbols))
    return [_at([linear[predictor]], symbols, unit)[0] for unit in units]


def _combined(outputs: Sequence[Expr], symbols: Sequence[Expr]) -> list[Expr]:
    """With one standard normal for each predictor, if that is fewer, by a Cholesky factor in each row."""
    cores = list(dict.fromkeys(_core(one, symbols) for one in _predictors(outputs, symbols)))
    columns = {one: [one[:, at] for at in range(one.shape[1])] if one.ndim == 2 else [one] for one in cores}
    count, size = sum(map(len, columns.values())), sum(symbol.size for symbol in symbols)
    if count >= size or any(one.ndim > 2 for one in cores):
        return list(outputs)
    fresh = [deviation("a predictor", at, (), True).symbol for at in range(count)]
    directions: list[list[Expr]] = []  # orthonormal, by Gram and Schmidt
    rewritten = {}
    for column in itertools.chain(*columns.values()):
        rest, value = _loadings(column, symbols), _at([column], symbols, np.zeros(size))[0]
        floor = 1e-20 * ir.add_all(map(ir.square, rest)) + 1e-300 if directions else 1e-300
        for direction, symbol in zip(directions, fresh, strict=False):
            share = ir.add_all(a * b for a, b in zip(rest, direction, strict=True))
            rest, value = (
                [a - share * b for a, b in zip(rest, direction, strict=True)],
                value + share * symbol,
            )
        length = ir.sqrt(ir.add_all(map(ir.square, rest)) + floor)
        rewritten[column] = value + length * fresh[len(directions)]
        directions.append([part / length for part in rest])
    joined = {one: [rewritten[column] for column in own] for one, own in columns.items()}
    swaps = {one: ir.stack(own, -1) if one.ndim == 2 else own[0] for one, own in joined.items()}
    return ir.replace(outputs, swaps)


def _spreads(outputs: Sequence[Expr], symbol: Expr, values: Values) -> Array:
    """For each element of a deviation, about the most that it moves any predictor in any row and draw.

    The others are held two sds out on either side, since one on a scale makes the curve in this one steeper.
    """
    others = [one for one in deviations(outputs) if one is not symbol]
    held = [
        ir.replace(outputs, {one: ir.constant(np.full(one.shape, end)) for one in others}) for end in (-2, 2)
    ]
    parts = _predictors([*held[0], *held[1]], [symbol])
    largest = [ir.max(abs(one)) for part in parts for one in _loadings(part, [symbol])]
    count = int(np.clip(_PILOT_WORK // max(ir.operations(largest), 1), *_PILOT_DRAWS))
    draws = values(ir.variables_in(largest))
    pilot = {name: own[np.linspace(0, len(own) - 1, count).astype(int)] for name, own in draws.items()}
    found = np.reshape(ir.evaluate_draws(largest, pilot, count), (-1, symbol.size, count))
    return np.asarray(np.nan_to_num(found).max((0, 2)))


def _rule(spreads: Array) -> tuple[Array, Array]:
    """Nodes and weights. 7 + 4 sd^2 nodes give a logistic or probit curve to about four decimal places."""
    if len(spreads) > _MOST_DIMENSIONS:
        raise ConjugoError(
            f"Averaging over the groups needs an integral in {len(spreads)} dimensions, and the limit is "
            f'{_MOST_DIMENSIONS}. Use groups="typical", or average over the fitted groups.'
        )
    most = min(_MOST_NODES, int(_MOST_PRODUCTS ** (1 / len(spreads))))
    rules = [np.polynomial.hermite_e.hermegauss(int(min(7 + 4 * min(sd, most) ** 2, most))) for sd in spreads]
    nodes = np.array(list(itertools.product(*(rule[0] for rule in rules))))
    weights = np.prod(list(itertools.product(*(rule[1] / math.sqrt(2 * math.pi) for rule in rules))), axis=1)
    # Under a log link a far node counts for more than its weight.
    spreads = np.minimum(spreads, 10)
    kept = np.log(weights) + np.maximum(np.abs(nodes) @ spreads - spreads @ spreads / 2, 0) > math.log(
        _NEGLIGIBLE
    )
    return nodes[kept], weights[kept] / weights[kept].sum()


def prepared(outputs: Sequence[Expr], values: Values) -> tuple[list[Expr], Quadrature]:
    """Outputs with the same means in as few deviations as can be, and the rule that averages over those."""
    for symbol in deviations(outputs):
        if all(ir.is_affine(output, _uses([symbol])) for output in outputs):
            outputs = _at(outputs, [symbol], np.zeros(symbol.size))
    if not (symbols := deviations(outputs)):
        return list(outputs), Quadrature()
    for name in (symbol.attr.name for symbol in symbols if symbol.attr.name.startswith(_OTHER)):
        effect = name.removeprefix(_OTHER).partition("\0")[0]
        raise ConjugoError(
            f"{effect} is not normal and the response is not linear in it, so it cannot be integrated out. "
            'Use groups="typical", average over the fitted groups, or summarise the predicted response.'
        )
    outputs = _combined(outputs, symbols)
    symbols = deviations(outputs)
    nodes, weights = _rule(np.concatenate([_spreads(outputs, symbol, values) for symbol in symbols]))
    return list(outputs), Quadrature([(_split(symbols, n), w) for n, w in zip(nodes, weights, strict=True)])
