"""The prior of each row's own effect given every other unknown, from the terms that involve it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from conjugo import ir
from conjugo.distributions.zero_sum import ZeroSum
from conjugo.inference.draws import FEWEST_DRAWS, Draws
from conjugo.inference.loo.own_effects import OwnEffect
from conjugo.ir import Array, Expr
from conjugo.model.evaluating import Evaluator
from conjugo.numerics import cost
from conjugo.numerics.dependence import split_sum
from conjugo.numerics.hessian import tags_read

Curve = Callable[[Array], Array]  # from shifts to log densities, both shaped (draw, element)


@dataclass(frozen=True)
class Conditional:
    """`at` gives the log density at some draws, up to a constant for each draw and element."""

    at: Callable[[Draws], Curve]
    is_normal: bool


def is_quadratic(expr: Expr, shift: Expr, draws: Draws) -> bool:
    """Its gradient must be affine, and as a gradient overlooks steps, a third difference must vanish too."""
    name, slope = shift.attr.name, ir.gradient(expr, [shift])[0]
    plain = dict[Expr, Expr]()  # a guard on other unknowns masks the products below it, which stay products
    for node in ir.walk([slope]):
        args = [plain[arg] for arg in node.args]
        plain[node] = ir.multiply(*args) if node.op == "masked_multiply" else ir.rebuild(node, args)
    if not ir.is_affine(plain[slope], lambda node: name in node.variables):
        return False
    shifts = np.outer([-1, 0, 1, 2], np.random.default_rng(0).normal(0, 100, shift.size))
    (values,) = ir.evaluate_draws([expr.sum()], {**draws[np.zeros(4, int)].values, name: shifts}, 4)
    return bool(abs(np.diff(values, 3)[0]) <= 1e-11 * np.abs(values).max() < np.inf)


def curve_of(expr: Expr, shift: Expr, calls: float) -> Callable[[Draws], Curve]:
    evaluate = Evaluator([expr], calls)
    return lambda draws: lambda shifts: evaluate({**draws.values, shift.attr.name: shifts}, draws.count)[0]


def colouring(times: Callable[[Array], Array], size: int, most: float) -> list[np.ndarray] | None:
    """Sets of elements among which a matrix is diagonal, from its products with vectors; None if too many.

    Each set grows by random proposals until nothing more can join it (Luby 1986).
    """
    random, colours, waiting = np.random.default_rng(0), list[np.ndarray](), np.ones(size, bool)
    first, second = random.uniform(1, 2, (2, size))
    while waiting.any():
        if len(colours) >= most:
            return None
        colour, free, share = np.zeros(size, bool), waiting.copy(), 1.0
        while free.any():
            tickets = np.where(free, random.random(size), np.inf)
            proposed = tickets <= max(share, tickets.min())
            alone = np.isclose(times(proposed * first) / first, times(proposed * second) / second, 1e-9, 0)
            accepted = proposed & (alone | (proposed.sum() == 1))
            share = min(1, share * (2 if 2 * accepted.sum() > proposed.sum() else 0.25))
            colour |= accepted
            free &= ~accepted & (times(accepted * first) == 0)
        colours.append(colour)
        waiting &= ~colour
    return colours


def _keeping_the_sum(effect: OwnEffect, support: ZeroSum, draws: Draws) -> Callable[..., tuple[Array, Array]]:
    """Corrects a slope and a curvature for the n - 1 other elements of the set, which each give way a little.

    Their rows enter to second order. That is exact for normal rows, and otherwise errs by about 1 / n².
    """
    symbol, members = effect.parameter.symbol, ir.constant(support.shares > 0)
    (others,), (rows,) = (ir.gradient(part, [symbol]) for part in (effect.others, effect.term.pointwise))
    (of_others,), (of_rows,) = (ir.pull_back([(slope, members)], [symbol]) for slope in (others, rows))
    share = support.shares / (1 - support.shares + (support.shares == 1))
    slope = share * (others + rows - support.totals(others + rows))
    bend = share**2 * (support.totals(of_others + of_rows) - of_rows) - 2 * share * (1 + share) * of_others
    evaluate = Evaluator([slope[effect.elements], bend[effect.elements]], draws.count)

    def corrected(some: Draws, slopes: Array, curvatures: Array) -> tuple[Array, Array]:
        more_slope, more_bend = evaluate(some.values, some.count)
        return slopes + more_slope, curvatures * (1 + share[effect.elements]) ** 2 + more_bend

    return corrected


def _normal(effect: OwnEffect, draws: Draws) -> Conditional | None:
    """From the gradient and the diagonal of the Hessian."""
    shift, direction = effect.shift, ir.variable(None, effect.shift.shape)
    (slope,) = ir.gradient(effect.rest, [shift])
    (product,) = ir.pull_back([(slope, direction)], [shift])
    outputs = ir.replace([slope, product], {shift: ir.zeros(shift.shape)})
    evaluate, first = Evaluator(outputs, 4 * draws.count), draws[:1]

    def along(some: Draws, vector: Array) -> list[Array]:
        vectors = np.broadcast_to(vector, (some.count, shift.size))
        return evaluate({**some.values, direction.attr.name: vectors}, some.count)

    most = cost.FEW_SECONDS / (FEWEST_DRAWS * max(1, ir.operations(outputs)))
    colours = colouring(lambda vector: along(first, vector)[1][0], shift.size, max(most, 16))
    if colours is None:
        return None
    support = effect.parameter.support
    corrected = _keeping_the_sum(effect, support, draws) if isinstance(support, ZeroSum) else None

    def at(some: Draws) -> Curve:
        curvatures = np.empty((some.count, shift.size))
        for colour in colours:
            slopes, products = along(some, colour.astype(float))
            curvatures[:, colour] = products[:, colour]
        if corrected:
            slopes, curvatures = corrected(some, slopes, curvatures)
        return lambda shifts: shifts * (slopes + curvatures * shifts / 2)

    return Conditional(at, is_normal=True)


def _separable(effect: OwnEffect, calls: float) -> Conditional | None:
    """Where no part of the density involves two of the elements, it is evaluated for all at once."""
    shift, size = effect.shift, effect.shift.size
    pieces, _ = split_sum(effect.rest, shift.attr.name)
    if not pieces or (owners := tags_read(pieces, shift, np.arange(size))) is None:
        return None
    parts = ir.concatenate([piece.reshape(-1) for piece in pieces])
    totals = ir.scatter_add(parts, [ir.constant(owners + 1)], (size + 1,))[1:]
    return Conditional(curve_of(totals, shift, calls), is_normal=False)


def conditional_prior(effect: OwnEffect, draws: Draws, calls: float) -> Conditional | None:
    """None if the elements are linked by a prior that is not normal, or that is too dense."""
    if not effect.is_discrete and is_quadratic(effect.rest, effect.shift, draws):
        return _normal(effect, draws)
    return None if isinstance(effect.parameter.support, ZeroSum) else _separable(effect, calls)
