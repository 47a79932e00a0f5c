"""Where the parameters of a nonlinear formula lie, and how far each must move to change the curve.

One curve is fitted to all the rows by least squares on the link's scale, from many starts on the scales that
the data suggest. Where that does not settle a parameter, no default prior is safe, and one is asked for.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.errors import ConjugoError
from conjugo.formula.all_rows import AllRows, Arrays, taken
from conjugo.formula.defaults.latent import latent_rows
from conjugo.formula.families.base import Scale
from conjugo.formula.geometry import unexplained
from conjugo.formula.predictor import Predictor
from conjugo.formula.priors import Priors
from conjugo.formula.terms.curve import Curve
from conjugo.formula.terms.groups import Group
from conjugo.ir import Array, special
from conjugo.tables import factorize

_ROUNDS = ((1000, 100, 20), (200, 100, 30), (40, 2000, 150))  # the starts kept, the rows read and the steps
_MOST_ROWS = 20_000  # that suggest the starts
_TIE = 3.0  # in the log likelihood
_DISTINCT = 4.0  # standard errors
_MOST_RIVALS = 6
_MOST_INFLATION = 1e5
_IQR = 1.349  # of the standard normal


@dataclass(frozen=True)
class _Unknown:
    """A parameter is one number times `carrier`: 1 if it has an intercept, and else its first column."""

    predictor: Predictor
    name: str
    carrier: Array
    prior: Distribution | None
    centre: float = 0.0
    width: float = math.inf

    @property
    def needs_default(self) -> bool:
        return self.prior is None and bool(self.carrier.any())


def _unknown(predictor: Predictor, inputs: dict[str, Array], priors: Priors) -> _Unknown:
    fixed, matrix = predictor.fixed, inputs[predictor.fixed.matrix_name]
    keys = [fixed.prior_keys(column) for column in fixed.all_columns if column.is_intercept]
    keys += [fixed.wider_keys(term.coding.term, True) for term in fixed.wide if term.coding.is_intercept]
    carrier = np.ones(len(matrix)) if keys else matrix[:, :1].sum(axis=1)
    names = next(iter([*keys, *map(fixed.prior_keys, fixed.all_columns)]), [predictor.parameter])
    prior = priors.find(*names) if carrier.any() else None
    if prior is None or not prior.proper or prior.discrete or prior.batch_shape or prior.event_shape:
        return _Unknown(predictor, names[0], carrier, prior)
    low, centre, high = prior.quantile(np.array([0.25, 0.5, 0.75]))
    return _Unknown(predictor, names[0], carrier, prior, centre, (high - low) / _IQR)


class _Problem:
    """Least squares on some rows, at a batch of points. A given prior counts as a normal one of its width."""

    def __init__(
        self,
        curve: Curve,
        unknowns: list[_Unknown],
        inputs: dict[str, Array],
        rows: np.ndarray,
        spread: float,
    ) -> None:
        response, self.rows = curve.predictor.response, rows
        latent = latent_rows(curve.predictor, inputs, response.row_weights(inputs), split=0.0)
        self.value, self.side, weights = (part[rows] for part in latent)
        self.roots, self.spread = np.sqrt(weights / weights.mean()), spread
        self.softness = spread / 10 if response.family.has_scale else response.family.unit
        self.carriers = np.column_stack([one.carrier[rows] for one in unknowns])
        self.centres, self.widths = np.array([(one.centre, one.width) for one in unknowns]).T
        supports = [
            (-np.inf, np.inf) if one.prior is None else one.prior.support.bounds()[:2] for one in unknowns
        ]
        self.bounds = np.array(supports).T
        symbols = {name: ir.variable(name, (len(rows),)) for name in curve.parameters}
        values = curve.expression(symbols, lambda name: ir.constant(inputs[name][rows]))
        self._names = list(symbols)
        self._outputs = [values, *ir.gradient(values.sum(), list(symbols.values()))]

    @property
    def amplitudes(self) -> list[bool]:
        """For each parameter, whether it only multiplies an exponential or a power of the others."""
        return [
            name not in slope.variables
            and any(node.variables and node.op in ("exp", "expm1", "power") for node in ir.walk([slope]))
            for name, slope in zip(self._names, self._outputs[1:], strict=True)
        ]

    def _evaluate(self, outputs: list[ir.Expr], points: Array) -> list[Array]:
        by_row = {name: points[:, at, None] * self.carriers[:, at] for at, name in enumerate(self._names)}
        found = ir.evaluate_draws(outputs, by_row, len(points))
        return [np.broadcast_to(one, (len(points), len(self.rows))) for one in found]

    def slopes(self, points: Array) -> Array:
        """The curve's derivative in each row and in each parameter's value there."""
        return np.nan_to_num(np.stack(self._evaluate(self._outputs[1:], points), axis=-1), posinf=0, neginf=0)

    def residuals(self, points: Array) -> tuple[Array, Array]:
        """With the rate at which each falls as the curve rises. A bound has a logistic deviance residual."""
        gaps = self.value - self._evaluate(self._outputs[:1], points)[0]
        if not self.side.any():
            return self.roots * gaps, np.broadcast_to(self.roots, gaps.shape)
        misses = self.side * gaps / self.softness
        deviances = np.sqrt(2 * special.softplus(misses))
        rates = np.nan_to_num(np.exp(-special.softplus(-misses)) / deviances)
        residuals = np.where(self.side, self.side * self.softness * deviances, gaps)
        return self.roots * residuals, self.roots * np.where(self.side, rates, 1)

    def noise(self, residuals: Array) -> Array:
        return np.asarray(np.sqrt(np.square(residuals).mean(axis=-1) + (1e-9 * self.spread) ** 2))

    def misfit(self, points: Array) -> Array:
        """Minus the log density, with the noise at its best value."""
        penalties = np.square((points - self.centres) / self.widths).sum(axis=1) / 2
        misfits = len(self.rows) * np.log(self.noise(self.residuals(points)[0])) + penalties
        return np.where(np.isfinite(misfits), misfits, np.inf)

    def linearised(self, points: Array) -> tuple[Array, Array, Array]:
        """The information scaled to a unit diagonal, the gradient scaled alike, and the scales."""
        residuals, rates = self.residuals(points)
        noise = self.noise(residuals)[:, None]
        design = self.slopes(points) * self.carriers * (rates / noise)[..., None]
        information = design.mT @ design + np.diag(self.widths**-2.0)
        gradient = (design.mT @ (residuals / noise)[..., None])[..., 0] - (
            points - self.centres
        ) / self.widths**2
        scales = np.nan_to_num(np.diagonal(information, axis1=1, axis2=2) ** -0.5, posinf=0)
        scaled = information * scales[:, :, None] * scales[:, None]
        return np.nan_to_num(scaled, posinf=0, neginf=0), np.nan_to_num(gradient * scales), scales

    def descend(self, points: Array, steps: int) -> Array:
        """The points after Levenberg-Marquardt steps, best first. All move at once, uncompiled."""
        misfits, damping = self.misfit(points), np.full(len(points), 0.1)
        points, moving = points.copy(), np.flatnonzero(np.isfinite(misfits))
        for _ in range(steps):
            if not len(moving):
                break
            information, gradient, scales = self.linearised(points[moving])
            damped = information + damping[moving, None, None] * np.eye(points.shape[1])
            trials = points[moving] + scales * np.linalg.solve(damped, gradient[..., None])[..., 0]
            trials = trials.clip(*self.bounds)
            found = self.misfit(trials)
            gains = misfits[moving] - found
            points[moving[gains > 0]], misfits[moving[gains > 0]] = trials[gains > 0], found[gains > 0]
            damping[moving] = np.maximum(damping[moving] * np.where(gains > 0, 0.2, 6), 1e-12)
            moving = moving[(np.abs(gains) > 1e-6) & (damping[moving] < 1e8)]
        return points[np.argsort(misfits)[: np.isfinite(misfits).sum()]]


def _starts(
    unknowns: list[_Unknown], response: Array, covariates: list[Array], random: np.random.Generator
) -> Array:
    """A parameter may be a place on an axis, a size, a rate, a slope, the logarithm of one, or near 1."""
    count = _ROUNDS[0][0]
    height = float(np.abs(response).max()) or 1.0
    lengths = [float(length) for x in covariates for length in (x.std(), np.median(np.abs(x))) if length]
    sizes = np.array([1.0, height, *(size for x in lengths for size in (x, 1 / x, height / x))])
    columns = []
    for unknown in unknowns:
        size = random.choice(sizes, count) * np.exp(random.normal(size=count))
        signed = size * random.choice([1, 1, -1], count)
        places = random.choice(np.concatenate([response, *covariates]), count)
        kinds = np.array([signed, size, np.log(size), places, random.normal(0.5, 1.5, count)])
        column = kinds[random.integers(len(kinds), size=count), np.arange(count)]
        if unknown.prior is not None and unknown.width < math.inf:
            column = np.where(
                random.random(count) < 0.5, unknown.prior.quantile(random.random(count)), column
            )
        columns.append(column)
    return np.column_stack(columns)


def _needs_prior(unknowns: list[_Unknown], reason: str) -> ConjugoError:
    example = ", ".join(f"{one.name!r}: 'Normal(centre, sd)'" for one in unknowns)
    return ConjugoError(f"{reason}. Say what is plausible, with priors={{{example}}}.")


def _in_words(unknowns: list[_Unknown], point: Array) -> str:
    return ", ".join(
        f"{one.predictor.parameter} = {value:.3g}" for one, value in zip(unknowns, point, strict=True)
    )


def _standard_errors(problem: _Problem, unknowns: list[_Unknown], best: Array) -> Array:
    """It refuses a parameter with no prior that the curve's fit does not bound on both sides."""
    information, _, scales = (part[0] for part in problem.linearised(best[None]))
    inflations = np.sqrt(np.diag(np.linalg.inv(information + 1e-14 * np.eye(len(best)))))
    rises = problem.misfit(best + np.vstack([np.diag(scales), -np.diag(scales)])) - problem.misfit(best[None])
    loose = (rises.reshape(2, -1).min(axis=0) < 0.02) | ~(inflations < _MOST_INFLATION)
    if lacking := [
        one for one, is_loose in zip(unknowns, loose, strict=True) if is_loose and one.needs_default
    ]:
        names = " and ".join(one.predictor.parameter for one in lacking)
        raise _needs_prior(lacking, f"The rows alone do not determine {names}, so no default prior is safe")
    return np.asarray(scales * inflations)


def _misfit_with_terms(
    problem: _Problem, unknowns: list[_Unknown], inputs: dict[str, Array], point: Array
) -> float:
    """Minus the log density once each parameter's columns and groups have taken one Gauss-Newton step."""
    residuals, rates = (part[0] for part in problem.residuals(point[None]))
    slopes, rows = problem.slopes(point[None])[0] * rates[:, None], problem.rows
    gathers = []
    for unknown, slope in zip(unknowns, slopes.T, strict=True):
        columns = inputs[unknown.predictor.fixed.matrix_name][rows].T
        gathers += [(np.zeros(len(rows), int), slope * column) for column in columns]
        groups = [
            name for term in unknown.predictor.terms if isinstance(term, Group) for name in term.indices
        ]
        gathers += [(factorize(name, inputs[name][rows])[0], slope) for name in groups]
    left = unexplained(residuals[:, None], gathers)[:, 0] if gathers else residuals
    given = [
        one.prior.logpdf(value)
        for one, value in zip(unknowns, point, strict=True)
        if one.prior and one.width < math.inf
    ]
    return float(len(rows) * np.log(problem.noise(left)) - sum(given))


def _settled(
    problem: _Problem, unknowns: list[_Unknown], points: Array, misfit: Callable[[Array], float]
) -> Array:
    """The best of the points. It refuses if a distant one is as good, as when two rates can swap."""
    free = np.array([one.needs_default for one in unknowns])
    errors, misfits = _standard_errors(problem, unknowns, points[0]), problem.misfit(points)
    rivals = [points[0]]
    for point in points[misfits < misfits[0] + _TIE]:
        if all((np.abs(point - other) > _DISTINCT * errors)[free].any() for other in rivals):
            rivals.append(point)
    if len(rivals) == 1:
        return rivals[0]
    scores = np.array([misfit(point) for point in rivals[:_MOST_RIVALS]])
    first, second = np.argsort(scores)[:2]
    if scores[second] > scores[first] + _TIE:
        return rivals[first]
    differs = free & (np.abs(rivals[first] - rivals[second]) > _DISTINCT * errors)
    both = " as with ".join(_in_words(unknowns, rivals[at]) for at in (first, second))
    lacking = [one for one, does in zip(unknowns, differs, strict=True) if does]
    raise _needs_prior(lacking, f"The curve fits as well with {both}")


def _scales(problem: _Problem, best: Array) -> list[Scale]:
    """A spread is the change that moves the curve by the response's, after the others have made up for it."""
    slopes = problem.slopes(best[None])[0] * problem.roots[:, None] / problem.spread
    design = slopes * problem.carriers / math.sqrt(len(slopes))
    information = design.T @ design + np.diag(problem.widths**-2.0)
    units = np.nan_to_num(np.diag(information) ** -0.5, posinf=0)
    inflations = np.sqrt(np.diag(np.linalg.pinv(information * np.outer(units, units), 1e-12)))
    sizes = np.sqrt(np.square(problem.carriers).mean(axis=0))
    alone = np.nan_to_num(np.square(slopes).mean(axis=0) ** -0.5, posinf=0)
    spreads = np.maximum(units * inflations * sizes, alone)
    centres = best * sizes
    # An amplitude is centred at 0, since any other mean times a huge exponential would swamp the rows.
    spreads = np.where(problem.amplitudes, np.hypot(centres, spreads), spreads)
    centres = np.where(problem.amplitudes, 0.0, centres)
    return [
        Scale(float(centre), float(spread) or 1.0) for centre, spread in zip(centres, spreads, strict=True)
    ]


def _informative(curve: Curve, inputs: Arrays) -> Arrays:
    weights = curve.predictor.response.row_weights(inputs)
    return taken(inputs, np.flatnonzero(latent_rows(curve.predictor, inputs, weights, split=0.0).weight))


@np.errstate(all="ignore")
def locate_curve(
    curve: Curve, fitted: AllRows[Arrays], priors: Priors, spread: float
) -> dict[Predictor, Scale]:
    """The scale of each parameter's predictor. `spread` is the response's, on the link's scale."""
    inputs = fitted.sample(partial(_informative, curve), _MOST_ROWS)
    unknowns = [_unknown(predictor, inputs, priors) for predictor in curve.predictors]
    latent = latent_rows(curve.predictor, inputs, curve.predictor.response.row_weights(inputs), split=0.0)
    random = np.random.default_rng(0)
    rows = random.permutation(np.flatnonzero(latent.weight))
    if not len(rows):
        raise ConjugoError(f"No row of {curve.predictor.response.name} says anything about {curve.text}.")
    covariates = [inputs[curve.input_name(node)][rows] for node in curve.numbers]
    points = _starts(unknowns, latent.value[rows], covariates, random)
    for count, most_rows, steps in _ROUNDS:
        problem = _Problem(curve, unknowns, inputs, rows[:most_rows], spread)
        points = problem.descend(points[:count].clip(*problem.bounds), steps)
        if not len(points):
            raise _needs_prior(unknowns, f"No values were found at which {curve.text} is finite in every row")
    best = _settled(
        problem, unknowns, points, lambda point: _misfit_with_terms(problem, unknowns, inputs, point)
    )
    return dict(zip(curve.predictors, _scales(problem, best), strict=True))
