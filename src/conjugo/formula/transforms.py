"""Transforms that depend on the data. Each learns a few numbers once, and is then applied with those."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.ir import Array

_MOST_FUNCTIONS = 200


@dataclass(frozen=True)
class Transform:
    """`learn(x, **settings)` gives plain values, and `apply(x, **those)` a column or a matrix."""

    settings: tuple[str, ...]
    learn: Callable[..., dict[str, Any]]
    apply: Callable[..., Array]


def _count(name: str, value: Any, least: int) -> int:
    if not (isinstance(value, float | int) and least <= value <= _MOST_FUNCTIONS and value == int(value)):
        raise ConjugoError(f"{name} must be a whole number from {least} to {_MOST_FUNCTIONS}.")
    return int(value)


def _need_distinct(x: Array, count: int) -> None:
    if (found := len(np.unique(x))) < count:
        raise ConjugoError(f"it needs {count} distinct values, and there are {found}. Use a simpler term.")


def _learn_centre(x: Array) -> dict[str, Any]:
    return {"centre": float(x.mean()), "spread": 1.0}


def _learn_scale(x: Array) -> dict[str, Any]:
    _need_distinct(x, 2)
    return {"centre": float(x.mean()), "spread": float(x.std(ddof=1))}


def _scale(x: Array, centre: float, spread: float) -> Array:
    return (x - centre) / spread


def _learn_polynomials(x: Array, degree: Any = 1, raw: Any = False) -> dict[str, Any]:
    """Stieltjes's three-term recurrence for polynomials that are orthonormal over the rows."""
    degree = _count("degree", degree, 1)
    _need_distinct(x, degree + 1)
    if raw:
        return {"shifts": [0.0] * degree, "norms": None}
    shifts, norms = [], [float(np.sqrt(len(x)))]
    before, current = np.zeros(len(x)), np.full(len(x), 1 / norms[0])
    for _ in range(degree):
        shifts.append(float(x @ current**2))
        following = (x - shifts[-1]) * current - norms[-1] * before
        norms.append(float(np.linalg.norm(following)))
        before, current = current, following / norms[-1]
    return {"shifts": shifts, "norms": norms}


def _polynomials(x: Array, shifts: list[float], norms: list[float] | None) -> Array:
    if norms is None:
        return x[:, None] ** np.arange(1.0, len(shifts) + 1)
    found = [np.zeros(len(x)), np.full(len(x), 1 / norms[0])]
    for at, shift in enumerate(shifts):
        found.append(((x - shift) * found[-1] - norms[at] * found[-2]) / norms[at + 1])
    return np.column_stack(found[2:])


def _knots(x: Array, df: Any, knots: Any, smallest: int) -> list[float]:
    """The two ends and the knots between, which by default are at evenly spaced quantiles."""
    if knots is None:
        inner = _count("df", smallest if df is None else df, smallest) - smallest
        _need_distinct(x, inner + smallest + 1)
        placed = np.quantile(x, np.linspace(0, 1, inner + 2))
        if (np.diff(placed) <= 0).any():  # ties put quantiles on top of each other
            placed = np.quantile(np.unique(x), np.linspace(0, 1, inner + 2))
        return list(placed.tolist())
    given = knots if isinstance(knots, list) else [knots]
    if df is not None or not all(isinstance(knot, float) and x.min() < knot < x.max() for knot in given):
        raise ConjugoError(f"give either df, or knots strictly between {x.min():g} and {x.max():g}.")
    return [float(x.min()), *sorted(set(given)), float(x.max())]


def _learn_b_splines(x: Array, df: Any = None, knots: Any = None, degree: Any = 3) -> dict[str, Any]:
    degree = _count("degree", degree, 1)
    return {"knots": _knots(x, df, knots, degree), "degree": degree}


def _learn_natural_splines(x: Array, df: Any = None, knots: Any = None) -> dict[str, Any]:
    return {"knots": _knots(x, df, knots, 1)}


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
