"""Roots, quantiles and integrals, as expressions of a fixed size. Each is NaN where it fails its check."""

import math
from collections.abc import Callable

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution, Univariate
from conjugo.distributions.conditions import all_of
from conjugo.errors import ConjugoError
from conjugo.ir import Expr
from conjugo.ir.scan import scan

MOST_EQUATIONS = 50
NEWTON_STEPS = 60
_GROWTH = 4  # of a step, beside the last that was taken
_RESIDUAL = 1e-6  # Stan's default, for the norm of the equations at a root

_HALVINGS = 64
_REACH = 700  # whose sinh is near the largest float

_STEP = 1 / 64
_NODES = np.arange(-288, 289) * _STEP
_AGREEMENT = 1e-3  # with every other node. Halving the step doubles the correct digits.
_FAR = 2.0  # nodes beyond this are hundreds of units out on an infinite range


def _length(vector: Expr) -> Expr:
    return ir.sqrt(ir.square(vector).sum())


def root(function: Callable[[Expr], Expr], guess: Expr) -> Expr:
    """By Newton's method, halving a step until it lowers the residuals."""
    point = ir.variable(None, guess.shape)
    residuals = function(point)
    slopes = ir.stack([ir.gradient(residuals[at], [point])[0] for at in range(guess.size)])

    def step(state: tuple[Expr, ...], _: None) -> tuple[tuple[Expr, ...], None]:
        best, move, least = state
        trial = best - move
        gaps, jacobian = ir.replace([residuals, slopes], {point: trial})
        size = _length(gaps)
        whole = ir.solve(jacobian, gaps)
        share = ir.where(least < math.inf, _GROWTH * _length(move) / _length(whole), 1)
        taken, halved = (trial, whole * ir.where(share < 1, share, 1), size), (best, move / 2, least)
        return tuple(ir.where(size < least, *pair) for pair in zip(taken, halved, strict=True)), None

    (found, _, least), _ = scan(step, (guess, ir.zeros(guess.shape), math.inf), length=NEWTON_STEPS)
    found = ir.stop_gradient(found)
    jacobian = ir.stop_gradient(ir.replace([slopes], {point: found})[0])
    # Each further step from the root makes one more order of its derivatives exact.
    for _ in range(2):
        found -= ir.solve(jacobian, ir.replace([residuals], {point: found})[0])
    return ir.where(least <= _RESIDUAL, found, math.nan)


def quantile(distribution: Distribution, chance: Expr) -> Expr:
    """By bisection, and then Newton's steps, which give the derivatives as they do for a root."""
    if not isinstance(distribution, Univariate) or distribution.has_atoms:
        raise ConjugoError("A quantile of a discrete distribution is supported only for data.")
    shape, support = np.broadcast_shapes(chance.shape, distribution.batch_shape), distribution.support
    logs = ir.log(chance)

    def at(place: Expr) -> Expr:
        return support.constrain((ir.exp(place) - ir.exp(-place)) / 2, shape)[0]

    def halved(place: Expr, width: Expr) -> tuple[Expr, None]:
        return place + ir.where(distribution.log_cdf(at(place)) < logs, width, -width), None

    found = ir.stop_gradient(at(scan(halved, ir.zeros(shape), _REACH / 2.0 ** np.arange(1, _HALVINGS))[0]))
    slope = ir.stop_gradient(ir.exp(distribution.log_probability(found) - logs))
    for _ in range(2):
        move = (distribution.log_cdf(found) - logs) / slope
        found -= ir.where(abs(move) < math.inf, move, 0)
    low, high = support.limits
    found = ir.where(ir.equal(chance, 0), low, ir.where(ir.equal(chance, 1), high, found))
    return ir.where(all_of([*distribution._conditions(), chance >= 0, chance <= 1]), found, math.nan)


def _nodes(low: Expr | None, high: Expr | None) -> tuple[Expr, Expr, Expr]:
    """The points, their distances to the nearer limit, and the weights."""
    inner = math.pi / 2 * np.sinh(_NODES)
    weights, unknown = _STEP * math.pi / 2 * np.cosh(_NODES), ir.constant(np.full(len(_NODES), math.nan))
    if low is not None and high is not None:
        shares = 1 / (1 + np.exp(2 * np.abs(inner)))
        gaps = (high - low) * np.where(_NODES < 0, -shares, shares)
        return (
            ir.where(_NODES < 0, low, high) - gaps,
            gaps,
            (high - low) * (weights / 2 / np.cosh(inner) ** 2),
        )
    if low is not None:
        return low + np.exp(inner), unknown, ir.constant(weights * np.exp(inner))
    if high is not None:
        return high - np.exp(inner), unknown, ir.constant(weights * np.exp(inner))
    return ir.constant(np.sinh(inner)), unknown, ir.constant(weights * np.cosh(inner))


def integral(function: Callable[[Expr, Expr], Expr], low: Expr | None, high: Expr | None) -> Expr:
    """By the double exponential rules (Takahasi and Mori, 1974). A limit of None is infinite.

    The function is given all the points, and their distances to the nearer limit.
    """
    points, gaps, weights = _nodes(low, high)
    # Far out, a point may round to a singular limit, or a vanishing product or its slope overflow.
    sizes = abs(function(points, gaps))
    usable = ir.logical_or((sizes > 0) * (sizes < math.inf), np.abs(_NODES) < _FAR)
    points, gaps = (ir.where(usable, one, one[len(_NODES) // 2]) for one in (points, gaps))
    terms = usable * weights * function(points, gaps)
    total = terms.sum()
    error = abs(total - 2 * terms[::2].sum()) + (abs(terms[0]) + abs(terms[-1])) / _STEP**2
    return ir.where(error <= _AGREEMENT * abs(terms).sum(), total, math.nan)
