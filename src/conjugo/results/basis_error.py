"""Whether the basis functions that stand in for a process are accurate where the posterior is."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from conjugo import ir
from conjugo.distributions import Normal
from conjugo.ir import Array, Expr
from conjugo.model.sites import approximations, weights_name
from conjugo.results.findings import Finding, Kind

if TYPE_CHECKING:
    from conjugo.results.posterior import Posterior

MOST_MISSED = 0.01  # of the process's variance, at any point
_MOST_AS_NOISE = 0.05  # of the variance of normal rows, which would take up what is missed
CHECKED_DRAWS = 64


def some_draws(posterior: "Posterior", expr: Expr) -> Array:
    count = posterior.sample.count
    rows = np.linspace(0, count - 1, min(count, CHECKED_DRAWS)).astype(int)
    values = {name: draws[rows] for name, draws in posterior.values(expr.variables).items()}
    return ir.evaluate_draws([expr], values, len(rows))[0]


def _noise_variances(posterior: "Posterior", name: str) -> Iterator[float]:
    """Of the normal responses that hold a process with no factor on it."""
    weights = weights_name(name)
    for term in posterior.model.observations:
        if type(term.distribution) is Normal and weights in term.distribution.terms["loc"].variables:
            yield float(some_draws(posterior, ir.square(term.distribution.terms["scale"]).mean()).mean())


def basis_findings(posterior: "Posterior") -> Iterator[Finding]:
    for name, (share, variance) in approximations(posterior.model).items():
        shares = some_draws(posterior, share)
        worst, missed = shares.mean(0).max(), np.median(shares, -1, keepdims=True)
        missed = missed.ravel() * some_draws(posterior, ir.broadcast_to(variance, missed.shape[1:])).ravel()
        noise = min(_noise_variances(posterior, name), default=np.inf)
        if worst > MOST_MISSED or missed.mean() > _MOST_AS_NOISE * noise:
            amount = (
                f"{worst:.1%} of its variance" if worst > MOST_MISSED else "detail that is taken for noise"
            )
            size = posterior.model.quantities.get(weights_name(name))
            used = "" if size is None else f" {size.shape[-1]:,}"
            yield Finding(
                Kind.APPROXIMATION,
                f"The{used} basis functions of {name} miss {amount} at the length scale that the data "
                "favour. Declare it again with a larger basis= (k= in a formula), with a prior that covers "
                "that length scale, or with basis=False.",
                (name,),
            )
