"""Integrals and expectations by simulation, each with its standard error."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from conjugo.distributions import Distribution, Normal
from conjugo.errors import ConjugoError
from conjugo.ir import Array, describe_numbers
from conjugo.model import notebook
from conjugo.numerics.importance import effective_size, fit_pareto
from conjugo.tables import as_numbers

Function = Callable[[Any], Any]

MOST_NUMBERS = 200_000_000  # in the draws: 1.6 GB
_FEWEST_EFFECTIVE = 50  # draws that carry the estimate, below which its error is far from normal
_HEAVY = 0.45  # a tail shape of 1/2 or more has no variance; this leaves room for the shape's own error


@dataclass(frozen=True)
class MonteCarlo:
    """An estimate and its standard `error`. `ess` is the effective sample size.

    `tail_shape` is the Pareto shape of the largest terms. Where the weights were self-normalised,
    `log_normaliser` is the log integral of the density.
    """

    value: float
    error: float
    ess: float
    draws: int
    tail_shape: float
    problems: tuple[str, ...]
    log_normaliser: float | None = None

    @property
    def ok(self) -> bool:
        """Whether nothing was found against the standard error."""
        return not self.problems

    def interval(self, p: float = 0.95) -> tuple[float, float]:
        """A confidence interval for the true value.

        Args:
            p: The probability that it holds.
        """
        low, high = Normal(0, 1).interval(p)
        return self.value + low * self.error, self.value + high * self.error

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        sizes = f"{self.draws:,} draws, effective sample size {self.ess:,.0f}"
        return "\n".join([f"{self.value:.6g} with standard error {self.error:.2g} ({sizes})", *self.problems])

    def _repr_html_(self) -> str:
        figures = [f"{self.value:.6g}", f"{self.error:.2g}", f"{self.draws:,}", f"{self.ess:,.0f}"]
        return notebook.view(
            [["estimate", "standard error", "draws", "effective sample size"], figures], *self.problems
        )


def _tail_shape(terms: Array) -> float:
    """The generalised Pareto shape of the largest terms."""
    sizes = np.abs(terms - np.median(terms))
    count = min(len(sizes) // 5, int(3 * math.sqrt(len(sizes))))
    largest = np.sort(np.partition(sizes, -count - 1)[-count - 1 :])
    excess = (largest - largest[0])[largest > largest[0] * (1 + 1e-9)]
    if len(np.unique(excess)) < 10:
        return -math.inf  # a few repeated values, as from an indicator
    return fit_pareto(np.maximum(excess / excess[-1], 1e-199))[0]


@np.errstate(divide="ignore")
def _effective(weights: Array) -> float:
    return effective_size(np.log(weights)) if weights.any() else 0.0


def _problems(terms: Array, shape: float, ess: float) -> tuple[str, ...]:
    carrying = min(ess, _effective(np.abs(terms - np.median(terms))) or (math.inf if terms.any() else 0))
    if shape > _HEAVY:
        return (
            f"Do not trust this standard error: the terms have a heavy tail (Pareto shape {shape:.2f}), so "
            "their variance may be infinite. Use a proposal with more weight where the integrand is large.",
        )
    if carrying < _FEWEST_EFFECTIVE:
        return (
            f"Do not trust this standard error: about {carrying:.0f} of the draws carry the estimate. Use "
            "more draws, or a proposal that puts them where the integrand is large.",
        )
    return ()


def _standard_error(terms: Array) -> float:
    unit = float(np.abs(terms).max()) or 1.0  # the squares of tiny terms would underflow
    return unit * float((terms / unit).std(ddof=1)) / math.sqrt(len(terms))


def _mixes_points(function: Function, points: Array, values: Any) -> bool:
    """Whether a value changes with the other points, as np.sum(x) makes it in a function meant for one."""
    values = np.asarray(values)
    if len(points) < 2 or values.dtype.kind not in "biuf":
        return False
    for at in {0, len(points) - 1, int(values.argmin()), int(values.argmax())}:
        try:
            alone = function(points[at : at + 1])
        except (TypeError, ValueError, IndexError):
            return False
        if np.size(alone) == 1 and not np.allclose(alone, values[at], rtol=1e-6, atol=0, equal_nan=True):
            return np.array_equal(alone, function(points[at : at + 1]))  # or else it is only random
    return False


def _values(name: str, function: Function, points: Array, *, lowest: float = -np.finfo(float).max) -> Array:
    """The function at every point: in one call if it takes arrays, and else one point at a time."""
    if not callable(function):
        raise ConjugoError(f"{name} must be a function, such as lambda x: x**2, but is {function!r}.")
    points.flags.writeable = False
    with np.errstate(all="ignore"):
        try:
            values: Any = function(points) if points.shape[1:] != (len(points),) else None
        except (TypeError, ValueError):
            values = None
        if np.shape(values) != (len(points),) or _mixes_points(function, points, values):
            values = [function(point) for point in points]
    values = as_numbers(name, values)
    if values.ndim != 1:
        raise ConjugoError(
            f"{name} must give one number for each point, not an array of shape {values.shape[1:]}."
        )
    valid = (values >= lowest) & (values < math.inf)
    if not valid.all():
        at = valid.argmin()
        raise ConjugoError(
            f"{name} is {values[at]:g} at {describe_numbers(np.asarray(points[at], float))}. Define it "
            "wherever draws can fall, or narrow the range."
        )
    return values


def _count(draws: Any, size: int) -> int:
    if not isinstance(draws, Integral) or not 100 <= int(draws) <= MOST_NUMBERS // size:
        raise ConjugoError(
            f"draws must be a whole number from 100 to {MOST_NUMBERS // size:,}, not {draws!r}."
        )
    return int(draws)


def _sample(name: str, distribution: Any, draws: int, generator: np.random.Generator) -> Array:
    if not isinstance(distribution, Distribution):
        raise ConjugoError(
            f"{name} must be a distribution such as cj.StudentT(4, 0, 1), but is {distribution!r}."
        )
    shape = distribution.batch_shape + distribution.event_shape
    return distribution.draw(generator, (_count(draws, math.prod(shape) or 1), *shape))


def _joint(distribution: Distribution, points: Array) -> Array:
    """The log density of each point, whose coordinates are independent across the batch."""
    return np.asarray(distribution.logpdf(points)).reshape(len(points), -1).sum(1)


def _estimate(
    function: Function, points: Array, log_weights: Array, self_normalise: bool = False
) -> MonteCarlo:
    inside, peak = log_weights > -math.inf, log_weights.max()
    if not inside.any() or not peak < math.inf:
        raise ConjugoError(
            "The proposal's draws have no usable weights: the density is 0 at all of them, or infinite at "
            "one. Choose a proposal that covers the same values."
        )
    weights, values = np.exp(log_weights - peak), np.zeros(len(points))
    values[inside] = _values("f", function, points[inside])
    terms, ess = weights * values, _effective(weights)
    shape = _tail_shape(terms)
    if self_normalise:
        value, normaliser = float(terms.sum() / weights.sum()), float(peak + np.log(weights.mean()))
        error = _standard_error(weights * (values - value)) / float(weights.mean())
        shape = max(shape, _tail_shape(weights))
        return MonteCarlo(value, error, ess, len(points), shape, _problems(terms, shape, ess), normaliser)
    value, error = (float(np.exp(peak) * part) for part in (terms.mean(), _standard_error(terms)))
    if weights.min() < 1:  # a proposal aimed at f has uneven weights by design, so judge their products
        ess = _effective(np.abs(terms))
    return MonteCarlo(value, error, ess, len(points), shape, _problems(terms, shape, math.inf))


def _box(low: Any, high: Any) -> tuple[Array, Array]:
    low, high = as_numbers("low", low), as_numbers("high", high)
    if max(low.ndim, high.ndim) > 1 or (low.shape and high.shape and low.shape != high.shape):
        raise ConjugoError(
            f"low and high must be numbers, or lists of one length, not {low.shape} and {high.shape}."
        )
    if not (low < high).all():
        raise ConjugoError(
            f"low must be below high, but they are {describe_numbers(low)} and {describe_numbers(high)}."
        )
    low, high = np.broadcast_arrays(low, high)
    return low, high


def integrate(
    f: Function, low: Any, high: Any, *, draws: int = 100_000, proposal: Any = None, seed: Any = None
) -> MonteCarlo:
    """The integral of a function, by Monte Carlo.

    Args:
        f: The function. It gets all the draws at once, one to a row, if it can take them.
        low: The lower limit: a number for an interval, or a list for a box.
        high: The upper limit, likewise.
        draws: The number of draws.
        proposal: A distribution to draw from in place of the uniform. An infinite range needs one.
        seed: Makes the draws repeatable.

    Returns:
        The estimate and its standard error.

    Examples:
        >>> round(cj.integrate(np.sin, 0, np.pi, seed=1).value, 1)
        2.0
    """
    (low, high), generator = _box(low, high), np.random.default_rng(seed)
    if proposal is None:
        if not np.isfinite(high - low).all():
            raise ConjugoError(
                "An infinite range has no uniform draws. Pass a proposal=, such as cj.Cauchy(0, 1)."
            )
        points = generator.uniform(low, high, (_count(draws, low.size or 1), *low.shape))
        return _estimate(f, points, np.full(draws, np.log(high - low).sum()))
    points = _sample("proposal", proposal, draws, generator)
    bounds = proposal.support.bounds()
    covers = bounds.low <= low.min() and bounds.high >= high.max()
    if points.shape[1:] != low.shape or proposal.has_atoms or not covers:
        raise ConjugoError(
            f"The proposal must be continuous, have shape {low.shape} and cover all from "
            f"{describe_numbers(low)} to {describe_numbers(high)}, which {proposal!r} does not."
        )
    inside = ((points > low) & (points < high)).reshape(draws, -1).all(1)
    return _estimate(f, points, np.where(inside, -_joint(proposal, points), -math.inf))


def _check_cover(
    f: Function, target: Distribution, proposal: Distribution, points: Array, everywhere: bool
) -> None:
    """A proposal may leave out only values that add nothing. `points` are draws from the target."""
    missed = points[_joint(proposal, points) == -math.inf]
    if len(missed) and not everywhere:
        missed = missed[_values("f", f, missed) != 0]
    if len(missed):
        raise ConjugoError(
            f"The proposal {proposal!r} never draws {describe_numbers(np.asarray(missed[0]))}, which "
            f"{target!r} does, so the estimate would be biased. Choose a wider proposal."
        )


def expectation(
    f: Function,
    distribution: Any,
    *,
    proposal: Any = None,
    draws: int = 100_000,
    self_normalise: bool = False,
    seed: Any = None,
) -> MonteCarlo:
    """The mean of a function under a distribution, by Monte Carlo.

    Args:
        f: The function. It gets all the draws at once, one to a row, if it can take them.
        distribution: A distribution, or a function that gives a LOG density up to a constant.
        proposal: A distribution to draw from instead, for importance sampling. A log density needs one.
        draws: The number of draws.
        self_normalise: True scales the weights to sum to 1, as is always done for a log density.
        seed: Makes the draws repeatable.

    Returns:
        The estimate and its standard error.

    Examples:
        >>> round(cj.expectation(np.square, cj.Normal(0, 1), seed=1).value, 1)
        1.0
    """
    generator, known = np.random.default_rng(seed), isinstance(distribution, Distribution)
    if proposal is None:
        if callable(distribution):
            raise ConjugoError(
                "A log density cannot be drawn from. Pass a proposal=, such as cj.StudentT(4, 0, 1)."
            )
        return _estimate(f, _sample("distribution", distribution, draws, generator), np.zeros(draws))
    points = _sample("proposal", proposal, draws, generator)
    if known:
        own = _sample("distribution", distribution, draws, generator)
        if own.shape != points.shape or distribution.discrete != proposal.discrete:
            raise ConjugoError(
                f"The proposal {proposal!r} must have the shape of {distribution!r}, and be discrete only if "
                "that is."
            )
        if not distribution.discrete and (distribution.has_atoms or proposal.has_atoms):
            raise ConjugoError(
                f"{distribution!r} cannot be weighted against {proposal!r}, as a point mass has no density. "
                "Leave the proposal out, or take the expectation under each component."
            )
        _check_cover(f, distribution, proposal, own, self_normalise)
    target = (
        _joint(distribution, points)
        if known
        else _values("distribution", distribution, points, lowest=-math.inf)
    )
    with np.errstate(invalid="ignore"):
        log_weights = target - _joint(proposal, points)
    return _estimate(f, points, log_weights, self_normalise or not known)
