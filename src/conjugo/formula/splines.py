"""Penalised spline bases (Wood 2017, chapter 5). Each is learnt as plain values."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.ir import Array

_MOST_KNOTS = 400  # of a thin plate, unless it has over half as many functions
_BLOCK = 1 << 18  # distances at a time

Basis = dict[str, Any]


class Penalised(NamedTuple):
    """Functions that span what a smooth can be, less its polynomials, and their matrix of wiggliness."""

    basis: Basis
    penalty: Array


def evaluate(basis: Basis, points: Array) -> Array:
    """A row of function values for each row of `points`."""
    return _radial(basis, points) if "centres" in basis else _piecewise(basis, points[:, 0])


def combined(basis: Basis, matrix: Array) -> Basis:
    """The basis whose values are those of this one times a matrix."""
    return basis | {"weights": (np.array(basis["weights"]) @ matrix).tolist()}


# Cubic splines in one input


def _spline(basis: Basis) -> Any:
    from scipy.interpolate import BSpline

    extension: Any = "periodic" if basis["cyclic"] else True
    return BSpline(np.array(basis["knots"]), np.array(basis["weights"]), 3, extrapolate=extension)


def _piecewise(basis: Basis, x: Array) -> Array:
    """Beyond its ends a spline repeats, or goes on in a straight line."""
    spline, (low, high) = _spline(basis), (basis["knots"][3], basis["knots"][-4])
    if basis["cyclic"]:
        return np.asarray(spline(x))
    inside = np.clip(x, low, high)
    values, beyond = np.asarray(spline(inside)), np.flatnonzero(x != inside)
    values[beyond] += (x - inside)[beyond, None] * spline(inside[beyond], nu=1)
    return values


def _through(knots: Array, values: Array, *, cyclic: bool = False) -> Basis:
    """The natural or periodic cubic splines through each column of values."""
    from scipy.interpolate import make_interp_spline

    spline = make_interp_spline(knots, values, 3, bc_type="periodic" if cyclic else "natural")
    return {"knots": spline.t.tolist(), "weights": spline.c.tolist(), "cyclic": cyclic}


def _curvature(basis: Basis) -> Array:
    """The integrals of products of second derivatives, for which two Gauss points a piece are exact."""
    knots = np.array(basis["knots"][3:-3])
    middles, halves = (knots[1:] + knots[:-1]) / 2, np.diff(knots) / 2
    nodes = np.concatenate([middles - halves / np.sqrt(3), middles + halves / np.sqrt(3)])
    roots = np.sqrt(np.tile(halves, 2))[:, None] * _spline(basis)(nodes, nu=2)
    return np.asarray(roots.T @ roots)


def _penalised(basis: Basis, penalty: Array, unpenalised: int) -> Penalised:
    values, vectors = np.linalg.eigh(penalty)
    return Penalised(combined(basis, vectors[:, unpenalised:]), np.diag(values[unpenalised:]))


def _placed(distinct: Array, size: int, given: Array | None) -> Array:
    """At quantiles of the distinct values. Two given knots are the ends."""
    if given is None:
        return np.asarray(np.quantile(distinct, np.linspace(0, 1, size)))
    return given if len(given) > 2 else np.linspace(given[0], given[1], size)


def cubic(distinct: Array, size: int, given: Array | None) -> Penalised:
    knots = _placed(distinct[:, 0], size, given)
    basis = _through(knots, np.eye(len(knots)))
    return _penalised(basis, _curvature(basis), 2)


def cyclic(distinct: Array, size: int, given: Array | None) -> Penalised:
    knots = _placed(distinct[:, 0], size, given)
    free = np.eye(len(knots) - 1)
    basis = _through(knots, np.vstack([free, free[:1]]), cyclic=True)
    return _penalised(basis, _curvature(basis), 1)


def p_spline(distinct: Array, size: int, given: Array | None) -> Penalised:
    """Evenly spaced B-splines, with the second differences of their weights penalised (Eilers and Marx)."""
    if size < 4 or (given is not None and len(given) > 2):
        raise ConjugoError("a P-spline needs a k of at least 4, and takes only its two ends as knots.")
    low, high = distinct[[0, -1], 0] if given is None else given
    knots = low + (high - low) * np.arange(-3, size + 1) / (size - 3)
    differences = np.diff(np.eye(size), 2, axis=0)
    basis = {"knots": knots.tolist(), "weights": np.eye(size), "cyclic": False}
    return _penalised(basis, differences.T @ differences, 2)


# Thin plates


def _green(points: Array, centres: Array) -> Array:
    """The thin plate's radial function for second derivatives, up to a positive factor."""
    squares = sum(np.subtract.outer(one, other) ** 2 for one, other in zip(points.T, centres.T, strict=True))
    if points.shape[1] == 2:
        return np.asarray(squares * np.log(squares + (squares == 0)))
    return np.asarray(squares**1.5 if points.shape[1] == 1 else -np.sqrt(squares))


def _radial(basis: Basis, points: Array) -> Array:
    centres, weights = np.array(basis["centres"]), np.array(basis["weights"])
    blocks = np.array_split(points, 1 + len(points) * len(centres) // _BLOCK)
    return np.vstack([_green(block, centres) @ weights for block in blocks])


def _centres(distinct: Array, count: int) -> Array:
    if len(distinct) <= count:
        return distinct
    if distinct.shape[1] == 1:
        return distinct[np.linspace(0, len(distinct) - 1, count).round().astype(int)]
    return distinct[np.random.default_rng(0).choice(len(distinct), count, replace=False)]


def thin_plate(distinct: Array, size: int, given: Array | None) -> Penalised:
    """The best approximation of this rank to the full thin plate spline (Wood 2003)."""
    if given is not None:
        raise ConjugoError('a thin plate has no knots to set. Add bs="cr" or bs="cc".')
    centres = _centres(distinct, max(_MOST_KNOTS, 2 * size))
    green = _green(centres, centres)
    values, vectors = np.linalg.eigh(green)
    largest = np.argsort(-np.abs(values))[:size]
    values, vectors = values[largest], vectors[:, largest]
    polynomials = np.column_stack([np.ones(len(centres)), centres])
    free = np.linalg.qr(vectors.T @ polynomials, mode="complete").Q[:, polynomials.shape[1] :]
    weights, penalty = vectors @ free, free.T @ (values[:, None] * free)
    if centres.shape[1] == 1:  # a natural cubic spline, which is quicker to evaluate as one
        return Penalised(_through(centres[:, 0], green @ weights), penalty)
    return Penalised({"centres": centres.tolist(), "weights": weights.tolist()}, penalty)


# Each takes the distinct points in sorted order, the number of functions, and any knots that were given.
SPLINES: dict[str, Callable[[Array, int, Array | None], Penalised]] = {
    "tp": thin_plate,
    "cr": cubic,
    "cc": cyclic,
    "ps": p_spline,
}


def whitened(spline: Penalised) -> Basis:
    """With the identity for its penalty, so that its weights are independent."""
    values, vectors = np.linalg.eigh(spline.penalty)
    kept = values > 1e-14 * values[-1]
    return combined(spline.basis, vectors[:, kept] / np.sqrt(values[kept]))
