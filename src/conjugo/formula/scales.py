"""The location and scale of default priors, chosen so that what the data say lies well within them."""

import math
from dataclasses import dataclass

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.formula.encoder import FormulaEncoder
from conjugo.formula.geometry import Centring
from conjugo.formula.learning import learn_columns
from conjugo.formula.measures import Measures
from conjugo.formula.pilot import Pilot, Total, fit_pilot
from conjugo.formula.priors import Priors
from conjugo.ir import Array

_COLLINEAR = 1e-7  # of the largest singular value
_WITHIN_GROUPS = 2.5  # an effect within groups can be several times the one seen across all rows


@dataclass(frozen=True)
class Scales:
    """`centre` and `spread` describe the response on the link's scale, less its offset.

    `sizes` has a plausible size for each fixed coefficient, once the columns are centred.
    """

    centre: float
    spread: float
    sizes: Array
    fixed: Centring
    measures: Measures


def _recorded_spread(encoder: FormulaEncoder, measures: Measures, priors: Priors) -> float:
    family, moments = encoder.family, measures.moments
    if "sigma" not in family.parameters:
        return max(family.unit, moments["exact"].sd)
    recorded = moments["latent"]
    if "se" in moments:
        return max(recorded.sd, moments["se"].mean)
    if recorded.sd > 1e-14 * abs(recorded.mean):
        return recorded.sd
    if not priors.is_proper("sigma"):
        raise ConjugoError(
            f"{encoder.response} is the same in every row used, so there is no variation to model. "
            "Check the column, or give sigma a prior."
        )
    return abs(recorded.mean) or 1.0


def _inflations(factor: Array) -> Array:
    """The roots of the variance inflation factors, for columns of unit length. Exact collinearity adds none.

    A least-squares coefficient is at most its inflation times the sd of the response.
    """
    return np.asarray(np.maximum(np.linalg.norm(np.linalg.pinv(factor, _COLLINEAR), axis=1), 1))


def _pilot_basis(to_unit: Array, sloped: np.ndarray) -> Array:
    """From [1, predictors] to a constant and the centred columns, whether or not there is an intercept."""
    basis = np.eye(sloped.sum() + 1)
    basis[1:, 1:] = to_unit[np.ix_(sloped, sloped)]
    basis[0, 1:] = to_unit[np.ix_(~sloped, sloped)].sum(axis=0)
    return basis


def _with_cells_centred(pilot: Pilot, roots: Array) -> Pilot:
    """Cells that stand for the intercept repeat the pilot's own. `roots`**2 is their share of the rows."""
    mean = float(roots @ pilot.slopes)
    return Pilot(pilot.intercept + mean, pilot.slopes - mean * roots, pilot.noise)


def _reach(encoder: FormulaEncoder, measures: Measures, centre: float) -> float:
    """How far the intercept may be from the centre, where extra zeros or outliers pull the two apart."""
    moments, landmarks = measures.moments, [centre]
    if moments["exact"].weight:
        landmarks.append(moments["exact"].mean)
    if encoder.family.link == "log" and "sigma" not in encoder.family.parameters and moments["response"].mean:
        landmarks.append(math.log(moments["response"].mean) - moments["offset"].mean)
    return max(abs(landmark - centre) for landmark in landmarks)


def learn_scales(encoder: FormulaEncoder, measures: Measures, priors: Priors, total: Total) -> Scales:
    """`total` is called only if some rows give no more than a bound on their linear predictor."""
    if not measures.weight:
        raise ConjugoError(f"{encoder.response} is missing, or has no weight, in every row used.")
    spread, sides = _recorded_spread(encoder, measures, priors), measures.moments["side"]
    fixed = learn_columns(encoder, measures, priors)
    sloped = np.array([bool(column.term) for column in encoder.fixed_columns], dtype=bool)
    intercepts = np.array([column.is_intercept for column in encoder.fixed_columns], dtype=bool)
    spreads = np.where(fixed.spreads > 0, fixed.spreads, 1.0)
    to_unit = np.linalg.inv(fixed.loadings) / spreads
    factor = np.delete(measures.factor, encoder.dropped, axis=1) @ to_unit / math.sqrt(measures.weight)
    factor *= fixed.spreads > 0

    pilot = Pilot(measures.moments["latent"].mean, np.zeros(sloped.sum()), 0.0)
    if sides.mean or sides.sd:
        pilot = fit_pilot(encoder, measures, _pilot_basis(to_unit, sloped), total)
        pilot = _with_cells_centred(pilot, (fixed.spreads * intercepts)[sloped])
    explained = float(np.linalg.norm(factor[:, sloped] @ pilot.slopes))
    if pilot.noise:
        spread = max(spread, math.hypot(explained, pilot.noise))

    level = max(spread, explained, _reach(encoder, measures, pilot.intercept))
    # With no intercept, the other terms must reach the response's level as well as its spread.
    least = spread if intercepts.any() else math.hypot(pilot.intercept, level)
    sizes = np.where(intercepts, level, least) * _inflations(factor)
    sizes[sloped] = np.maximum(sizes[sloped], np.abs(pilot.slopes))
    sizes *= (_WITHIN_GROUPS if encoder.parsed.groups else 1) / spreads
    return Scales(pilot.intercept, spread, sizes, fixed, measures)
