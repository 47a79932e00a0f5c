"""The model: each group's rate is drawn from a population with a `mean` and a `spread`.

The spread is the coefficient of variation of gamma rates, and about the sd of the log odds of beta rates.
It has no units, and the two agree for rare events.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from conjugo.api import Model
from conjugo.distributions import Beta, Binomial, Distribution, Gamma, Lomax, Poisson
from conjugo.errors import ConjugoError, unknown_name
from conjugo.formula.priors import read_prior
from conjugo.tools.rates.totals import Totals

_TAPER = 10  # the prior of the mean fades at this many times the highest rate seen


def _default_mean(totals: Totals) -> Distribution:
    """Jeffreys' prior for one rate, tapered. Untapered, a few groups leave the gamma's mean improper."""
    seen = totals.sizes > 0
    events, sizes = totals.events[seen], totals.sizes[seen]
    if not totals.binomial:
        return Gamma(0.5, scale=_TAPER * np.max((events + 0.5) / sizes))
    highest = (np.max((count + 0.5) / (sizes + 1)) for count in (sizes - events, events))
    return Beta(*(max(0.5, 1 / (_TAPER * rate)) for rate in highest))


def hyperpriors(totals: Totals, given: Mapping[str, Any] | None) -> dict[str, Distribution]:
    # Near 0 the spread's prior is like Exponential(1), but its tail is a power, which data can outweigh.
    priors = {"mean": _default_mean(totals), "spread": Lomax(3, 3)}
    if not isinstance(given, Mapping | None):
        raise ConjugoError('priors must be a dict, such as {"spread": cj.HalfNormal(0.5)}.')
    for name, prior in (given or {}).items():
        if name not in priors:
            raise unknown_name("hyperparameter", name, priors)
        priors[name] = chosen = read_prior(name, prior)
        low, high, _ = chosen.support.bounds()
        top = 1 if name == "mean" and totals.binomial else math.inf
        is_scalar = not chosen.batch_shape + chosen.event_shape
        if low < 0 or high > top or chosen.discrete or not is_scalar or not chosen.proper:
            raise ConjugoError(
                f"The prior of {name} must be a proper density of one number from 0 to {top}, but it is "
                f"{chosen!r}. The default here is {hyperpriors(totals, None)[name]!r}."
            )
    return priors


def population(binomial: bool, mean: Any, spread: Any) -> tuple[Any, Any]:
    """The beta's a and b, for which 1/a + 1/b = spread^2; or the gamma's shape and rate."""
    return 1 / (spread**2 * (1 - mean) if binomial else spread**2), 1 / (spread**2 * mean)


def hierarchy(totals: Totals, priors: Mapping[str, Distribution]) -> Model:
    model = Model()
    taken = ("mean", "spread", "rate", "events", totals.size_name)
    name = "group" if totals.by in taken or not totals.by.strip() else totals.by
    group, sizes = model.group(name, totals.labels), model.data(totals.size_name, totals.sizes)
    a, b = population(totals.binomial, *(model.param(key, prior) for key, prior in priors.items()))
    rate = model.param("rate", Beta(a, b) if totals.binomial else Gamma(a, rate=b), dims=name)[group]
    model.observe(
        "events", Binomial(sizes, rate) if totals.binomial else Poisson(rate * sizes), totals.events
    )
    return model
