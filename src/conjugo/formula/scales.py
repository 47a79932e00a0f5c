"""The location and scale of default priors."""

from dataclasses import dataclass

from conjugo.errors import ConjugoError
from conjugo.formula.encoder import FormulaEncoder
from conjugo.formula.geometry import Centring
from conjugo.formula.learning import learn_columns
from conjugo.formula.measures import Measures, typical_predictor
from conjugo.formula.priors import Priors


@dataclass(frozen=True)
class Scales:
    """What default priors are made from."""

    centre: float
    spread: float
    fixed: Centring
    measures: Measures


def _typical_response(encoder: FormulaEncoder, measures: Measures, priors: Priors) -> tuple[float, float]:
    centre, spread = typical_predictor(encoder.family, measures)
    if "se" in measures.moments:
        return centre, max(spread, measures.moments["se"].mean)
    if spread > 1e-14 * abs(centre):
        return centre, spread
    if not priors.is_proper("sigma"):
        raise ConjugoError(
            f"{encoder.response} is the same in every row used, so there is no variation to model. "
            "Check the column, or give sigma a prior."
        )
    return centre, abs(centre) or 1.0


def learn_scales(encoder: FormulaEncoder, measures: Measures, priors: Priors) -> Scales:
    if not measures.weight:
        raise ConjugoError(f"{encoder.response} is missing, or has no weight, in every row used.")
    centre, spread = _typical_response(encoder, measures, priors)
    return Scales(centre, spread, learn_columns(encoder, measures, priors), measures)
