"""A slope in each row, as a difference over a step on which the outcome is straight.

Only the encoder knows how a column becomes the model's inputs, so there is no derivative to take. A step is
tested by comparing its two halves. That keeps it off a jump, as in `x + I(x > 3)`, and within a function's
domain, and shortens it where the curve is sharp, as `log(x)` is near zero.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.inference.questions.averages import Summation, Total, stacked
from conjugo.inference.questions.population import BLOCK_ROWS, picked
from conjugo.inference.questions.predictors import Facts
from conjugo.ir import Array

_STEPS = (1e-5, 1e-8, 1e-11)  # as shares of the column's range
_SIDES = ((-1, 1), (0, 1), (-1, 0))
_BESIDE = ((1, 2), (-2, -1))  # a value that has a term of its own, as in I(x == 0)
_TOLERANCE = 1e-3
_ROUNDING = 32 * np.finfo(float).eps


def _is_straight(summation: Summation, total: Total, name: str, low: Array, high: Array) -> np.ndarray:
    """For each row, judged at the first draw."""
    draw, points = {key: own[:1] for key, own in summation.draws.items()}, [low, (low + high) / 2, high]
    verdicts = []
    for start in range(0, len(low), BLOCK_ROWS):
        block = slice(start, start + BLOCK_ROWS)
        rows, x = total.rows[block], np.array([point[block] for point in points])
        settings = [{**picked(total.setting, block), name: own} for own in x]
        values = np.vstack(
            [summation.population.at(rows, one).numbers(draw, 1, len(rows)) for one in settings]
        )
        with np.errstate(all="ignore"):
            lower, upper = np.diff(values, axis=0) / np.diff(x, axis=0)[:, None]
            gentler = np.minimum(np.abs(lower), np.abs(upper))
            usual = np.median(np.nan_to_num(gentler[:, :1000]), axis=1, keepdims=True)
            allowed = _TOLERANCE * (gentler + usual) + _ROUNDING * np.abs(values[1]) / (x[2] - x[0])
            verdicts.append(((np.abs(upper - lower) <= allowed) & np.isfinite(allowed)).all(0))
    return np.concatenate(verdicts)


def _steps(summation: Summation, total: Total, name: str, x: Array, ends: tuple[float, float]) -> Array:
    """The ends of each row's step. Steps beyond the column's range, where it may be undefined, go last."""
    found, span = np.full((2, len(x)), np.nan), ends[1] - ends[0] or abs(ends[0]) or 1.0
    pending = np.arange(len(x))
    tries = [(step, side, True) for step in _STEPS for side in _SIDES]
    tries += [(_STEPS[0], side, True) for side in _BESIDE] + [(_STEPS[0], side, False) for side in _SIDES[1:]]
    for step, (down, up), is_inside in tries:
        low, high = x[pending] + down * step * span, x[pending] + up * step * span
        tried = np.flatnonzero((ends[0] <= low) & (high <= ends[1]) if is_inside else high > low)
        if not tried.size:
            continue
        try:
            good = tried[_is_straight(summation, total.part(pending[tried]), name, low[tried], high[tried])]
        except ConjugoError:  # the column is used as labels, or leaves a function's domain
            continue
        found[:, pending[good]] = low[good], high[good]
        pending = np.delete(pending, good)
    if pending.size:
        raise ConjugoError(
            f"{summation.population.outcome.subject} has no slope where {name} is "
            f"{x[pending[0]]:g}. Compare two values, as in fit.means(at={{{name!r}: [1, 2]}}).pairs()."
        )
    return found


def _column(summation: Summation, total: Total, name: str) -> Array:
    own = (
        total.setting[name]
        if name in total.setting
        else summation.population.sources.columns[name][total.rows]
    )
    return np.broadcast_to(own, len(total.rows))


def is_determined(summation: Summation, total: Total, name: str, facts: Facts) -> bool:
    """A row may be determined although its neighbours are not, as where a cell has only one value."""
    x = _column(summation, total, name)
    nudged = x + 1e-3 * (np.where(x < facts["high"], facts["high"], facts["low"]) - x)
    return bool(summation.population.estimable(total.rows, {**total.setting, name: nudged}).all())


def slopes(summation: Summation, totals: Sequence[Total], name: str, facts: Facts) -> Iterator[Total]:
    """The totals of the outcome's slope in a column. In a series, the column is raised in all rows alike."""
    whole = stacked(totals)
    x = _column(summation, whole, name)
    ends = min(facts["low"], x.min()), max(facts["high"], x.max())
    if summation.population.separate:
        steps = _steps(summation, whole, name, x, ends)
    else:
        steps = np.array([x, x + _STEPS[0] / 100 * (ends[1] - ends[0] or 1.0)])
    parts = np.split(steps, np.cumsum([len(total.rows) for total in totals])[:-1], axis=1)
    for total, (low, high) in zip(totals, parts, strict=True):
        settings = {**total.setting, name: high}, {**total.setting, name: low}
        yield Total(total.rows, total.weights / (high - low), *settings)
