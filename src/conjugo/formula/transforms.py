"""Transforms that depend on the data. Each learns a few numbers once, and is then applied with those."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.formula.all_rows import AllRows
from conjugo.ir import Array

_MOST_FUNCTIONS = 200
_MOST_CHECKED = 2000  # values at which a basis is checked for full rank


class Values(AllRows[Array]):
    """The numbers that a transform learns from."""

    def smallest(self, count: int) -> Array:
        """The lowest distinct values, at most `count` of them."""
        return np.asarray(
            self.fold(lambda x: np.unique(x)[:count], lambda *parts: np.unique(np.concatenate(parts))[:count])
        )

    @cached_property
    def ends(self) -> tuple[float, float]:
        low, high = self.fold(
            lambda x: (x.min(initial=np.inf), x.max(initial=-np.inf)),
            lambda *parts: (min(part[0] for part in parts), max(part[1] for part in parts)),
        )
        return float(low), float(high)

    def quantiles(self, levels: Array) -> Array:
        return np.asarray(np.quantile(self._whole, levels))

    def distinct(self) -> Array:
        return np.unique(self._whole)


@dataclass(frozen=True)
class Transform:
    """`learn(values, **settings)` gives plain values, and `apply(x, **those)` a column or a matrix."""

    settings: tuple[str, ...]
    learn: Callable[..., dict[str, Any]]
    apply: Callable[..., Array]


def _count(name: str, value: Any, least: int) -> int:
    if not (isinstance(value, float | int) and least <= value <= _MOST_FUNCTIONS and value == int(value)):
        raise ConjugoError(f"{name} must be a whole number from {least} to {_MOST_FUNCTIONS}.")
    return int(value)


def _need_distinct(x: Values, count: int) -> None:
    if (found := len(x.smallest(count))) < count:
        raise ConjugoError(f"it needs {count} distinct values, and there are {found}. Use a simpler term.")


def _count_and_mean(values: Values) -> tuple[float, float]:
    count, total = values.total(lambda x: np.array([len(x), x.sum()]))
    return float(count), float(total / count)


def _learn_centre(values: Values) -> dict[str, Any]:
    return {"centre": _count_and_mean(values)[1], "spread": 1.0}


def _learn_scale(values: Values) -> dict[str, Any]:
    if values.ends[0] >= values.ends[1]:
        _need_distinct(values, 2)
    count, mean = _count_and_mean(values)
    squares = values.total(lambda x: np.square(x - mean).sum())
    return {"centre": mean, "spread": float(np.sqrt(squares / (count - 1)))}


def _scale(x: Array, centre: float, spread: float) -> Array:
    return (x - centre) / spread


def _learn_polynomials(values: Values, degree: Any = 1, raw: Any = False) -> dict[str, Any]:
    """Stieltjes's three-term recurrence for polynomials that are orthonormal over the rows."""
    degree = _count("degree", degree, 1)
    _need_distinct(values, degree + 1)
    if raw:
        return {"shifts": [0.0] * degree, "norms": None}
    count, mean = _count_and_mean(values)
    shifts, norms = [mean], [float(np.sqrt(count))]

    def sums(x: Array) -> Array:
        squares = _polynomials(x, shifts, [*norms, 1.0])[:, -1] ** 2
        return np.array([squares.sum(), x @ squares])

    for _ in range(degree):
        squares, moment = values.total(sums)
        norms.append(float(np.sqrt(squares)))
        shifts.append(float(moment / squares))
    return {"shifts": shifts[:-1], "norms": norms}


def _polynomials(x: Array, shifts: list[float], norms: list[float] | None) -> Array:
    if norms is None:
        return x[:, None] ** np.arange(1.0, len(shifts) + 1)
    found = [np.zeros(len(x)), np.full(len(x), 1 / norms[0])]
    for at, shift in enumerate(shifts):
        found.append(((x - shift) * found[-1] - norms[at] * found[-2]) / norms[at + 1])
    return np.column_stack(found[2:])


def polynomial_contrasts(count: int) -> Array:
    """Orthonormal polynomials over equally spaced levels, with a column for each degree from 1."""
    scores = np.arange(float(count))
    return _polynomials(scores, **_learn_polynomials(Values(scores), count - 1))


def _has_full_rank(basis: Array) -> bool:
    return bool(np.linalg.matrix_rank(basis - basis.mean(axis=0), rtol=1e-7) == basis.shape[1])


def _quantile_knots(x: Values, count: int, basis: Callable[[Array, list[float]], Array]) -> list[float]:
    """Ties may repeat a knot, as in R. If that makes a useless basis, each distinct value counts once."""
    levels = np.linspace(0, 1, count)
    knots: list[float] = x.quantiles(levels).tolist()
    if len(set(knots)) == count:
        return knots
    distinct = x.distinct()
    spread_out = np.quantile(distinct, np.linspace(0, 1, _MOST_CHECKED), method="nearest")
    if knots[0] < knots[1] and knots[-2] < knots[-1] and _has_full_rank(basis(spread_out, knots)):
        return knots
    return list(np.quantile(distinct, levels).tolist())


def _knots(
    x: Values, df: Any, knots: Any, smallest: int, basis: Callable[[Array, list[float]], Array]
) -> list[float]:
    """The two ends and the knots between, which by default are at evenly spaced quantiles."""
    if knots is None:
        inner = _count("df", smallest if df is None else df, smallest) - smallest
        _need_distinct(x, inner + smallest + 1)
        return _quantile_knots(x, inner + 2, basis)
    low, high = x.ends
    given = knots if isinstance(knots, list) else [knots]
    if df is not None or not all(isinstance(knot, float) and low < knot < high for knot in given):
        raise ConjugoError(f"give either df, or knots strictly between {low:g} and {high:g}.")
    return [low, *sorted(given), high]


def _learn_b_splines(x: Values, df: Any = None, knots: Any = None, degree: Any = 3) -> dict[str, Any]:
    degree = _count("degree", degree, 1)
    return {"knots": _knots(x, df, knots, degree, partial(_b_splines, degree=degree)), "degree": degree}


def _learn_natural_splines(x: Values, df: Any = None, knots: Any = None) -> dict[str, Any]:
    return {"knots": _knots(x, df, knots, 1, _natural_splines)}


def _basis(knots: list[float], degree: int) -> Any:
    """The B-splines without the first, whose place the intercept takes."""
    from scipy.interpolate import BSpline

    padded = np.pad(knots, degree, mode="edge")
    return BSpline(padded, np.eye(len(padded) - degree - 1)[:, 1:], degree)


def _b_splines(x: Array, knots: list[float], degree: int) -> Array:
    return np.asarray(_basis(knots, degree)(x))


def _natural_splines(x: Array, knots: list[float]) -> Array:
    """The cubic splines with no curvature at either end, continued in straight lines."""
    basis, inside = _basis(knots, 3), np.clip(x, knots[0], knots[-1])
    straight = np.linalg.qr(basis([knots[0], knots[-1]], nu=2).T, mode="complete").Q[:, 2:]
    return np.asarray((basis(inside) + (x - inside)[:, None] * basis(inside, nu=1)) @ straight)


SCALINGS = {
    **dict.fromkeys(("center", "centre"), Transform((), _learn_centre, _scale)),
    **dict.fromkeys(("scale", "standardize"), Transform((), _learn_scale, _scale)),
}
BASES = {
    "poly": Transform(("degree", "raw"), _learn_polynomials, _polynomials),
    "bs": Transform(("df", "knots", "degree"), _learn_b_splines, _b_splines),
    "ns": Transform(("df", "knots"), _learn_natural_splines, _natural_splines),
}
