"""The mean of a distribution whose parameters are unknown, as an expression."""

import math
from collections.abc import Callable

from conjugo import ir
from conjugo.distributions.base import Distribution
from conjugo.distributions.bounded import Beta
from conjugo.distributions.conditions import columns
from conjugo.distributions.counts import NegativeBinomial, Poisson
from conjugo.distributions.hazards import Cox
from conjugo.distributions.mixture import Mixture
from conjugo.distributions.positive import Exponential, Gamma, LogNormal, Weibull
from conjugo.distributions.real import Normal, Symmetric
from conjugo.distributions.skewed import QuantileLoss
from conjugo.distributions.truncated import Truncated, log_between
from conjugo.distributions.univariate import Univariate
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


def _size_biased(base: Distribution) -> tuple[Univariate, Callable[[Expr], Expr]] | None:
    """The distribution with a density proportional to x times this one's, on a scale that x is mapped to."""
    terms = list(base.terms.values())
    match base:
        case LogNormal():
            return LogNormal.unchecked(mu=terms[0] + terms[1] ** 2, sigma=terms[1]), lambda x: x
        case Gamma():
            return Gamma.unchecked(shape=terms[0] + 1, rate=terms[1]), lambda x: x
        case Exponential():
            return Gamma.unchecked(shape=2, rate=terms[0]), lambda x: x
        case Weibull():
            shape, scale = terms
            return Gamma.unchecked(shape=1 + 1 / shape, rate=1), lambda x: (ir.maximum(x, 0) / scale) ** shape
        case Beta():
            return Beta.unchecked(a=terms[0] + 1, b=terms[1]), lambda x: x
        case Poisson():
            return base, lambda x: x - 1
        case NegativeBinomial():
            return NegativeBinomial.unchecked(r=terms[0] + 1, p=terms[1]), lambda x: x - 1
    return None


def _restricted(base: Cox, low: Expr, high: Expr) -> Expr:
    """The mean of the time up to the horizon, given that it lies between two limits."""
    low, horizon = ir.maximum(low, 0), base.terms["horizon"]
    start, end = ir.minimum(low, horizon), ir.minimum(high, horizon)
    lived = base.time_survived(low, end)
    if high.literal == math.inf:
        return start + lived
    log_beyond = base.log_survival(high) - base.log_survival(low)
    return start + (lived - (end - start) * ir.exp(log_beyond)) / -ir.expm1(log_beyond)


def _quantile_between(base: QuantileLoss, low: Expr, high: Expr) -> Expr:
    """Of the same order. Each of its tails is a weighted mean of those at the limits."""
    loc, scale, p = base.terms.values()
    below, above = (
        ir.logaddexp(ir.log1p(-p) + tail(low), ir.log(p) + tail(high))
        for tail in (base.log_cdf, base.log_survival)
    )
    left, right = (below - ir.log(p)) / (1 - p), (ir.log1p(-p) - above) / p
    return loc + scale * ir.where(left < 0, left, right)


def _of_truncated(truncated: Truncated) -> Expr | None:
    base, (low, high) = truncated.arguments["dist"], truncated.terms.values()
    ends = [(sign, end) for sign, end in ((1, low), (-1, high)) if end.literal != -sign * math.inf]
    if not ends:
        return None if base.heavy_tailed else mean_of(base)
    if isinstance(base, Cox):
        return _restricted(base, low, high)
    if isinstance(base, QuantileLoss):
        return _quantile_between(base, low, high)
    if type(base) is Normal:
        mean, sd = base.terms.values()
        return mean + sd**2 * ir.add_all(sign * ir.exp(truncated.log_density(end)) for sign, end in ends)
    lacks_only_zero = base.support.integer and base.support.bounds().low == 0 and low.literal == 1
    if lacks_only_zero and high.literal == math.inf and (whole := mean_of(base)) is not None:
        return whole / ir.exp(base.log_survival(0))
    if (found := _size_biased(base)) is None or (whole := mean_of(base)) is None:
        return None
    biased, mapped = found
    kept = log_between(biased, *(None if cut is None else mapped(cut) for cut in truncated._cuts))
    return whole * ir.exp(kept - truncated._log_mass())


def mean_of(distribution: Distribution) -> Expr | None:
    """None if no closed form is known. For a symmetric family this is its centre, even if it has no mean."""
    if distribution.mean_expression is not None:
        return ir.as_expr(distribution.mean_expression(*distribution.terms.values()))
    if isinstance(distribution, Mixture):
        return _of_mixture(distribution)
    if isinstance(distribution, Truncated):
        return _of_truncated(distribution)
    return location_of(distribution)
