"""How the posterior moves when one prior is raised to a power (Kallioinen et al. 2023).

Raising a prior to the power a multiplies the posterior by prior^(a - 1), so weighting the draws by that gives
the new posterior without another fit.
"""

import math
from dataclasses import dataclass

import numpy as np

from conjugo import ir
from conjugo.distributions import Normal
from conjugo.errors import ConjugoError
from conjugo.inference.draws import thinned, with_draws
from conjugo.ir import Array
from conjugo.model import Factor, Parameter, Structure, element_names
from conjugo.numerics.importance import effective_size, normalised
from conjugo.reduce.objective.priors import PriorFactor
from conjugo.results import Posterior

POWER = 1.25  # and its reciprocal
NOTABLE = 0.2  # a shift of a mean, in sds; a log sd need change by only half as much
_DOUBLINGS = 2 * math.log2(POWER)
_EXACT_DRAWS = 20_000
_FEWEST_DRAWS = 100
_LEAST_EFFECTIVE = 0.25  # of the draws, once weighted
_MOST_ELEMENTS, _MOST_COLUMNS = 30, 300


@dataclass(frozen=True)
class Sensitivity:
    """For each doubling of a prior's power: the shift of each mean, in sds, and the change in each log sd.

    `error` is roughly the Monte Carlo standard error of both. `excuse` says why they are empty, if they are.
    """

    prior: str
    names: list[str]
    shifts: Array
    stretches: Array
    error: float = 0.0
    excuse: str = ""

    @property
    def moves(self) -> Array:
        return np.maximum(np.abs(self.shifts), 2 * np.abs(self.stretches))

    @property
    def matters(self) -> bool:
        return bool(self.moves.max(initial=0) > NOTABLE + 3 * self.error)


def _non_centred(model: Structure) -> set[str]:
    """Standard normal arrays that are multiplied by another unknown, as z is in mu + tau * z."""
    standard = {
        name
        for name, one in model.parameters.items()
        if one.symbol.size > 1 and type(one.distribution) is Normal and not one.distribution.variables
        if not one.distribution.terms["loc"].value.any()
        and (one.distribution.terms["scale"].value == 1).all()
    }
    nodes = (
        ir.walk([expr for term in model.terms for expr in term.inputs], stop=ir.is_fixed) if standard else ()
    )
    found: set[str] = set()
    for node in (node for node in nodes if node.op == "multiply"):
        for one, other in (node.args, node.args[::-1]):
            if len(one.variables) == 1 and other.variables - standard and ir.bounds(other).low >= 0:
                found |= one.variables & standard
    return found


def _top_priors(model: Structure) -> list[Parameter | Factor]:
    """A population's distribution is part of the model, and is moved through its hyperpriors."""
    population = _non_centred(model)
    parameters = [p for p in model.parameters.values() if p.top_level or not p.distribution.variables]
    parameters = [p for p in parameters if p.name not in population]
    return [*parameters, *(factor for factor in model.factors if isinstance(factor, PriorFactor))]


def _watched(posterior: Posterior, names: list[str]) -> tuple[list[str], Array]:
    """The names and standardised draws of the elements that vary."""
    labels, columns = [], [np.empty((posterior.sample.count, 0))]
    for marginal in map(posterior.marginal, names):
        labels += element_names(marginal.name, marginal.shape, marginal.labels)
        columns.append(marginal.draws.reshape(posterior.sample.count, -1))
    draws = np.hstack(columns)
    spread = draws.std(axis=0)
    kept = np.flatnonzero(np.isfinite(spread) & (spread > 1e-12 * np.abs(draws).max(axis=0)))[:_MOST_COLUMNS]
    return [labels[at] for at in kept], (draws[:, kept] - draws[:, kept].mean(axis=0)) / spread[kept]


def _scaled(name: str, logs: Array, labels: list[str], scores: Array, effective: float) -> Sensitivity:
    def excused(reason: str) -> Sensitivity:
        return Sensitivity(name, [], np.empty(0), np.empty(0), excuse=reason)

    if not np.isfinite(logs).all():
        return excused("unknown: its density is not finite at some draws")
    if np.ptp(logs) < 1e-9:
        return excused("flat, so no power changes it")
    means, log_sds = [], []
    for power in (1 / POWER, POWER):
        if effective_size((power - 1) * logs) < _LEAST_EFFECTIVE * len(logs):
            return excused("unknown: too few draws carry the weight; fit again with another prior")
        weights = normalised((power - 1) * logs)
        means.append(weights @ scores)
        log_sds.append(np.log(weights @ (scores - means[-1]) ** 2) / 2)
    shifts, stretches = ((high - low) / _DOUBLINGS for low, high in (means, log_sds))
    return Sensitivity(name, labels, shifts, stretches, math.log(2) * logs.std() / math.sqrt(effective))


def sensitivities(posterior: Posterior, names: list[str]) -> list[Sensitivity]:
    """For each top-level prior, its effect on those of `names` that are short or have such a prior."""
    model, priors = posterior.model, _top_priors(posterior.model)
    short = [name for name in names if model.quantity(name).size <= _MOST_ELEMENTS]
    long = [prior.name for prior in priors if prior.name in names and prior.name not in short]
    size = sum(parameter.symbol.size for parameter in model.parameters.values())
    effective = posterior.diagnostics.min_ess
    posterior = thinned(with_draws(posterior, max(_EXACT_DRAWS, posterior.sample.count)), size // 4)
    if (count := posterior.sample.count) < _FEWEST_DRAWS:
        raise ConjugoError(f"Weighting needs at least {_FEWEST_DRAWS} draws, and there are {count}.")
    with np.errstate(all="ignore"):
        labels, scores = _watched(posterior, [*short, *long] or names[:1])
        if not labels:
            raise ConjugoError("No estimate varies, so there is nothing for a prior to move.")
        densities = [prior.pointwise.sum() for prior in priors]
        values = posterior.values(ir.variables_in(densities))
        return [
            _scaled(prior.name, logs, labels, scores, float(np.fmin(effective, count)))
            for prior, logs in zip(priors, ir.evaluate_draws(densities, values, count), strict=True)
        ]
