"""The mean of a distribution whose parameters are unknown, as an expression."""

import math

from conjugo import ir
from conjugo.distributions.base import Distribution
from conjugo.distributions.conditions import columns
from conjugo.distributions.mixture import Mixture
from conjugo.distributions.real import Normal, Symmetric
from conjugo.distributions.truncated import Truncated
from conjugo.distributions.vectors import Elliptical
from conjugo.ir import Expr


def location_of(distribution: Distribution) -> Expr | None:
    """The centre of a symmetric family, which only shifts it."""
    return list(distribution.terms.values())[-2] if isinstance(distribution, Symmetric | Elliptical) else None


def _of_mixture(mixture: Mixture) -> Expr | None:
    means = [mean for part in mixture.arguments["components"] if (mean := mean_of(part)) is not None]
    weights = columns(mixture.terms["weights"])
    if len(means) < len(weights) or mixture.event_ndim:
        return None
    return ir.add_all(weight * mean for weight, mean in zip(weights, means, strict=True))


def _of_truncated(truncated: Truncated) -> Expr | None:
    base, (low, high) = truncated.arguments["dist"], truncated.terms.values()
    if type(base) is Normal:
        mean, sd = base.terms.values()
        ends = [(sign, end) for sign, end in ((1, low), (-1, high)) if end.literal != -sign * math.inf]
        return mean + sd**2 * ir.add_all(sign * ir.exp(truncated.log_density(end)) for sign, end in ends)
    lacks_only_zero = base.support.integer and base.support.bounds().low == 0 and low.literal == 1
    if lacks_only_zero and high.literal == math.inf and (whole := mean_of(base)) is not None:
        return whole / ir.exp(base.log_survival(0))
    return None


def mean_of(distribution: Distribution) -> Expr | None:
    """None if no closed form is known. For a symmetric family this is its centre, even if it has no mean."""
    if distribution.mean_expression is not None:
        return ir.as_expr(distribution.mean_expression(*distribution.terms.values()))
    if isinstance(distribution, Mixture):
        return _of_mixture(distribution)
    if isinstance(distribution, Truncated):
        return _of_truncated(distribution)
    return location_of(distribution)
