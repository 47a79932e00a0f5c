"""The location and scale of default priors, chosen so that what the data say lies well within them."""

import math
from dataclasses import dataclass

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.formula.all_rows import AllRows, Arrays
from conjugo.formula.defaults.curve_pilot import locate_curve
from conjugo.formula.defaults.latent import is_shown
from conjugo.formula.defaults.measures import Measures, Moments
from conjugo.formula.defaults.pilot import Pilot, fit_pilot
from conjugo.formula.defaults.redundancy import check_beside_wide, learn_columns
from conjugo.formula.families.base import TIMES, Family, Scale
from conjugo.formula.geometry import Centring, inflations
from conjugo.formula.predictor import Predictor, Role
from conjugo.formula.priors import Priors
from conjugo.formula.response import Response
from conjugo.formula.terms.curve import Curve
from conjugo.formula.terms.offset import OFFSET
from conjugo.ir import Array

_WITHIN_GROUPS = 2.5  # an effect within groups can be several times the one seen across all rows
_TRUNCATED = 3.0  # the top 2% of a normal have a third of its sd

Rows = Arrays | AllRows[Arrays]  # inputs that were encoded before any column was dropped, or as they are now


@dataclass(frozen=True)
class Scales:
    """`centre` and `spread` describe a predictor, less its offset.

    `sizes` has a plausible size for each fixed coefficient, once the columns are centred, and `wide_size` one
    for a wide term.
    """

    centre: float
    spread: float
    sizes: Array
    wide_size: float
    centring: Centring
    measures: Measures

    def of_noise(self, family: Family) -> Scale:
        """The scale on which a family's own parameters, such as sigma, describe the response."""
        if not family.is_log_of_real:
            return Scale(self.centre, self.spread)
        response = self.measures.moments["response"]
        return Scale(response.mean, response.sd or abs(response.mean) or 1.0)


class _Columns:
    """A predictor's fixed columns, once redundant ones are dropped and the rest centred and of unit size."""

    def __init__(self, predictor: Predictor, measures: Measures, priors: Priors) -> None:
        self.predictor, self.measures, fixed = predictor, measures, predictor.fixed
        self.centring = learn_columns(fixed, measures, priors)
        self.sloped = np.array([bool(column.term) for column in fixed.columns], dtype=bool)
        self.intercepts = np.array([column.is_intercept for column in fixed.columns], dtype=bool)
        self.spreads = np.where(self.centring.spreads > 0, self.centring.spreads, 1.0)
        self.to_unit = np.linalg.inv(self.centring.loadings) / self.spreads
        factors = measures.factors[predictor.prefix]
        self.factor = self._in_units(factors.weighted)
        self.inflations, self.confounding = inflations(self.factor), 1.0
        if factors.within is not None and len(self.spreads):
            self._allow_for_wide(self._in_units(factors.within), priors)

    def _in_units(self, factor: Array) -> Array:
        kept = np.delete(factor, self.predictor.fixed.dropped, axis=1)
        return np.asarray(kept @ self.to_unit / math.sqrt(self.measures.weight) * (self.centring.spreads > 0))

    def _allow_for_wide(self, within: Array, priors: Priors) -> None:
        """A column that hardly varies within levels may have a large effect, which theirs must offset."""
        fixed = self.predictor.fixed
        within[:, check_beside_wide(fixed, self.factor, within, priors)] = 0
        alone, self.inflations = self.inflations, np.maximum(self.inflations, inflations(within))
        crossed = {node.text for term in fixed.wide for node in term.coding.term}
        apart = [not {node.text for node in column.term} <= crossed for column in fixed.columns]
        self.confounding = float((self.inflations / alone)[apart].max(initial=1))

    def scales(self, scale: Scale, level: float, slopes: Array | float = 0.0) -> Scales:
        """`level` is how far the intercept may be from the centre, and `slopes` are effects to allow for."""
        predictor, wide = self.predictor, self.predictor.fixed.wide
        has_intercept = self.intercepts.any() or any(term.coding.is_intercept for term in wide)
        # With no intercept, the other terms must reach the predictor's level as well as its spread.
        least = scale.spread if has_intercept else math.hypot(scale.centre, level)
        sizes = np.where(self.intercepts, level, least) * self.inflations
        sizes[self.sloped] = np.maximum(sizes[self.sloped], np.abs(slopes))
        grouped = bool(wide or predictor.fixed.shrunk) or any(
            term.varies_by_group for term in predictor.terms
        )
        sizes *= (_WITHIN_GROUPS if grouped and not predictor.is_of_curve else 1) / self.spreads
        return Scales(*scale, sizes, max(level, least) * self.confounding, self.centring, self.measures)

    def pilot(self, rows: Rows) -> Pilot:
        """From [1, predictors] its basis makes a constant and the centred columns, intercept or none."""
        sloped, fixed = self.sloped, self.predictor.fixed
        basis = np.eye(sloped.sum() + 1)
        basis[1:, 1:] = self.to_unit[np.ix_(sloped, sloped)]
        basis[0, 1:] = self.to_unit[np.ix_(~sloped, sloped)].sum(axis=0)
        current = rows if isinstance(rows, AllRows) else AllRows(fixed.without_dropped(rows))
        pilot = fit_pilot(self.predictor, self.measures, basis, current.total)
        # Cells that stand for the intercept repeat the pilot's own. roots**2 is their share of the rows.
        roots = (self.centring.spreads * self.intercepts)[sloped]
        mean = float(roots @ pilot.slopes)
        return Pilot(pilot.intercept + mean, pilot.slopes - mean * roots, pilot.noise)


def _recorded_spread(response: Response, measures: Measures, priors: Priors) -> float:
    family, moments = response.family, measures.moments
    if "sigma" not in family.parameters or family.is_log_of_real:
        return max(family.unit, moments["exact"].sd)
    recorded = moments["latent"]
    if "se" in moments:
        return max(recorded.sd, moments["se"].mean)
    if recorded.sd > 1e-14 * abs(recorded.mean):
        return recorded.sd
    if not priors.is_proper(*response.prior_keys("sigma")):
        raise ConjugoError(
            f"{response.name} is the same in every row used, so there is no variation to model. "
            "Check the column, or give sigma a prior."
        )
    return abs(recorded.mean) or 1.0


def _offset(predictor: Predictor, measures: Measures) -> float:
    return measures.moments.get(predictor.input_name(OFFSET), Moments()).mean


def _reach(mean: Predictor, measures: Measures, centre: float) -> float:
    """How far the intercept may be from the centre, where extra zeros or outliers pull the two apart."""
    moments, family, landmarks = measures.moments, mean.response.family, [centre]
    if moments["exact"].weight:
        landmarks.append(moments["exact"].mean)
    is_of_mean = family.link == "log" and not family.is_chance and family.values is not TIMES
    if is_of_mean and "sigma" not in family.parameters and moments["response"].mean:
        landmarks.append(math.log(moments["response"].mean) - _offset(mean, measures))
    return max(abs(landmark - centre) for landmark in landmarks)


def scales_of_mean(mean: Predictor, measures: Measures, priors: Priors, rows: Rows) -> Scales:
    """`rows` are read again only if some give no more than a bound on their linear predictor."""
    if not measures.weight:
        raise ConjugoError(f"{mean.response.name} is missing, or has no weight, in every row used.")
    measures = measures.of(mean)
    spread = _recorded_spread(mean.response, measures, priors) if mean.is_mean else 1.0
    sides, family = measures.moments["side"], mean.response.family
    columns = _Columns(mean, measures, priors)
    pilot = Pilot(measures.moments["latent"].mean, np.zeros(columns.sloped.sum()), 0.0)
    if sides.mean or sides.sd or (family.is_log_of_real and sides.weight < measures.weight):
        pilot = columns.pilot(rows)
    explained = float(np.linalg.norm(columns.factor[:, columns.sloped] @ pilot.slopes))
    if pilot.noise:
        spread = max(spread, math.hypot(explained, pilot.noise))
    if not mean.response.additions.keys().isdisjoint(["lb", "ub", "entry"]):
        spread *= _TRUNCATED
    level = max(spread, explained, _reach(mean, measures, pilot.intercept) if mean.is_mean else 0)
    return columns.scales(Scale(pilot.intercept, spread), level, pilot.slopes)


def learn_scales(
    predictors: list[Predictor], measures: Measures, priors: Priors, rows: Rows
) -> dict[str, Scales]:
    """For each of one response's predictors, by its prefix."""
    found = {one.prefix: scales_of_mean(one, measures, priors, rows) for one in predictors if is_shown(one)}
    mean = predictors[0]
    of_mean, family = found[mean.prefix], mean.response.family
    hidden = [one for one in predictors if one.role is Role.OWN and one.prefix not in found]
    scales = {one: family.parameters[one.parameter].scale(of_mean.of_noise(family)) for one in hidden}
    for term in mean.terms:
        if isinstance(term, Curve):
            scales |= locate_curve(
                term, rows if isinstance(rows, AllRows) else AllRows(rows), priors, of_mean.spread
            )
    for predictor, (centre, spread) in scales.items():
        scale = Scale(centre - _offset(predictor, measures), spread)
        found[predictor.prefix] = _Columns(predictor, measures, priors).scales(scale, spread)
    return found
