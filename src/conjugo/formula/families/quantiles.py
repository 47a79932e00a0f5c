"""Quantile regression, with the asymmetric Laplace density as a working likelihood."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.distributions.skewed import QuantileLoss
from conjugo.errors import ConjugoError
from conjugo.formula.families.base import REAL, Family
from conjugo.formula.families.continuous import SIGMA
from conjugo.ir import Expr

if TYPE_CHECKING:
    from conjugo.formula.building import Builder
    from conjugo.formula.predictor import Predictor


def _quantile(level: float, predictor: Expr, link: str, sigma: Expr) -> Distribution:
    return QuantileLoss(predictor, sigma, level)


def _calibrated(level: float, builder: "Builder", predictors: list["Predictor"]) -> Mapping[str, Expr]:
    """A sigma that is estimated with the rest gives intervals that do not cover (Yang, Wang and He 2016)."""
    from conjugo.formula.defaults.sandwich import calibrated_scale  # which reads the families

    mean, response = predictors[0], predictors[0].response
    if "se" in response.additions:
        raise ConjugoError("se() gives a standard deviation, which a quantile's sigma is not. Remove it.")
    is_chosen = len(predictors) > 1 or builder.priors.keys(*response.prior_keys("sigma"))
    if is_chosen or (sigma := calibrated_scale(mean, builder.inputs, level)) is None:
        mean.formula.notes.append(
            f"The intervals for this quantile of {response.name} hold only if its errors are asymmetric "
            "Laplace, and can be half as wide as they should be. They are calibrated only for fixed terms, "
            "enough uncensored rows, and no prior or formula for sigma."
        )
        return {}
    builder.described[response.tagged("sigma")] = f"fixed at {sigma:.4g}, so that intervals cover"
    return {"sigma": ir.constant(sigma)}


def _family(level: float) -> Family:
    if not 0 < level < 1:
        raise ConjugoError(f"A quantile lies between 0 and 1, which {level:g} does not. Write quantile(0.9).")
    return Family(
        REAL,
        ("identity",),
        partial(_quantile, level),
        {"sigma": SIGMA},
        ("asym_laplace", "asymmetric_laplace", "quantreg"),
        settle=partial(_calibrated, level),
        at_level=_family,
        in_partitions=False,
        note=f"Expected values, effects and means are of the {level:g} quantile. The model describes nothing "
        "else, so do not rely on draws of new rows.",
    )


FAMILIES = {"quantile": _family(0.5)}
