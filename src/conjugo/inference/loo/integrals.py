"""A row's likelihood with its own effect integrated out (Li, Qiu, Zhang and Feng 2016)."""

import math
from collections.abc import Iterator

import numpy as np

from conjugo import ir
from conjugo.inference.draws import Draws
from conjugo.inference.loo.conditionals import Curve, conditional_prior, curve_of, is_quadratic
from conjugo.inference.loo.own_effects import OwnEffect
from conjugo.inference.rowwise import Elements
from conjugo.ir import Array

_BLOCK = 1 << 17  # draws times rows
_EVALUATIONS = 30  # in a typical integral
_MOST_STEPS, _MOST_HALVINGS = 30, 5
_STEP, _LONGEST_REACH = 0.6, 9.0
_TOLERANCE = 0.02  # between a rule and the one before. The error of the later one is about its square.


def _peak(curve: Curve, scale: Array, *, quadratic: bool) -> tuple[Array, Array]:
    """The mode and the width there, from parabolas through three points a width apart.

    Where a parabola cannot be trusted, the search moves to the highest of the three and changes their width.
    """
    centre = np.zeros_like(scale)
    for _ in range(_MOST_STEPS):
        below, here, above = curve(centre - scale), curve(centre), curve(centre + scale)
        bend = 2 * here - below - above
        step, ratio = (above - below) / (2 * bend), bend**-0.5
        settled = (bend > 1e-6) & (bend < 1e6) if quadratic else (bend > 0.25) & (bend < 4) & (abs(step) < 1)
        if not quadratic:
            best = np.fmax(below, above)
            uphill = (best > here) * np.where(best == above, 1, -1)
            step = np.where(settled, step, uphill)
            in_place, moving = np.fmin(np.fmax(ratio, 0.25), 3), np.where(bend > 4, 0.7, 2)
            ratio = np.where(settled | (uphill == 0), in_place, moving)
        centre, scale = centre + step * scale, scale * ratio
        if (settled | ~np.isfinite(here)).mean() > 0.999:
            break
    return centre, scale


def _by_trapezoids(curve: Curve, centre: Array, scale: Array, top: Array) -> Array:
    """Of exp(curve - top), in t where shift = centre + 2 scale sinh t. NaN for a row that does not settle.

    The rule converges geometrically, even for skewed curves and heavy tails.
    """

    def height(t: float) -> Array:
        return np.nan_to_num(np.exp(curve(centre + 2 * math.sinh(t) * scale) - top)) * (2 * math.cosh(t))

    total, ends = height(0), []
    for side in (-1, 1):
        for count in range(1, round(_LONGEST_REACH / _STEP) + 1):
            total += (last := height(side * count * _STEP))
            if (last / total).mean(0).max() < 1e-4:
                break
        ends.append(side * count * _STEP)
    step = _STEP
    for _ in range(_MOST_HALVINGS):
        middles = sum(map(height, np.arange(ends[0] + step / 2, ends[1], step)), np.zeros_like(total))
        errors = (np.abs(middles - total) / (middles + total)).mean(0)
        total, step = total + middles, step / 2
        if not (errors > _TOLERANCE / 2).any():
            break
    return np.where(errors > _TOLERANCE / 2, np.nan, total * step)


def log_integral(curve: Curve, scale: Array, *, quadratic: bool) -> Array:
    """Of exp(curve) over the whole line, for each draw and row. `scale` is a first guess at the width."""
    centre, scale = _peak(curve, scale, quadratic=quadratic)
    top = curve(centre)
    area = math.sqrt(2 * math.pi) if quadratic else _by_trapezoids(curve, centre, scale, top)
    return np.asarray(top + np.log(scale * area))


def _log_sum(curve: Curve, shifts: list[Array]) -> Array:
    return np.asarray(np.logaddexp.reduce([curve(shift) for shift in shifts]))


def _current(effect: OwnEffect, draws: Draws) -> Array:
    """The draws of the effects, on the scale of the shift."""
    free = effect.parameter.support.unconstrain(effect.state) if effect.is_transformed else effect.state
    return ir.evaluate_draws([free.reshape(-1)[effect.elements]], draws.values, draws.count)[0]


def _blocks(effect: OwnEffect, values: Elements, draws: Draws) -> Iterator[Array]:
    calls, rows = _EVALUATIONS * draws.count, effect.rows(values)
    if (prior := conditional_prior(effect, draws, calls)) is None:
        yield np.full((draws.count, rows.size), np.nan)
        return
    closed = prior.is_normal and is_quadratic(rows, effect.shift, draws)
    likelihood = curve_of(rows, effect.shift, calls / 7 if closed else calls)
    widths, limits = _current(effect, draws.at_most(100)).std(0), effect.parameter.symbol.attr
    for some in draws.blocks(_BLOCK // rows.size):
        before, own = prior.at(some), likelihood(some)

        def after(shifts: Array, before: Curve = before, own: Curve = own) -> Array:
            return before(shifts) + own(shifts)

        if effect.is_discrete:
            current = _current(effect, some)
            shifts = [value - current for value in np.arange(limits.low, limits.high + 1)]
            yield _log_sum(after, shifts) - _log_sum(before, shifts)
        else:
            scale = np.tile(np.where(widths > 0, widths, 1), (some.count, 1))
            below = log_integral(before, scale, quadratic=prior.is_normal)
            yield log_integral(after, scale, quadratic=closed) - below


@np.errstate(all="ignore")
def integrated(effect: OwnEffect, values: Elements, draws: Draws) -> Array:
    """The log mean of exp(values) over each effect's conditional prior, by draw and row; NaN if unknown."""
    return np.concatenate(list(_blocks(effect, values, draws)))
