"""Response families: the values that each allows, its links, its own parameters and its distribution."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from conjugo import distributions, ir
from conjugo.distributions import Distribution
from conjugo.errors import ConjugoError, unknown_name
from conjugo.ir import Array, Expr

WIDTH = 2.5  # of default priors, in units of the spread of the response on the scale of the link

# From the response's centre and spread on the scale of the link.
DefaultPrior = Callable[[float, float], Distribution]


class Values(NamedTuple):
    description: str
    allows: Callable[[Array], Any]


REAL = Values("finite numbers", np.isfinite)
POSITIVE = Values("numbers above 0", lambda y: y > 0)
NON_NEGATIVE = Values("numbers of at least 0", lambda y: y >= 0)
FRACTIONS = Values("numbers strictly between 0 and 1", lambda y: (y > 0) & (y < 1))
COUNTS = Values("whole numbers of at least 0", lambda y: (y >= 0) & (y == np.floor(y)))
BINARY = Values("0 or 1", lambda y: (y == 0) | (y == 1))
_CHANCE_LINKS = ("logit", "probit", "cloglog")


@dataclass(frozen=True)
class Family:
    """`distribution(predictor, link, **own)` is given `trials` too if the family has them.

    `parameters` maps the name of each of its own to its default prior.
    """

    values: Values
    links: tuple[str, ...]
    distribution: Callable[..., Distribution]
    parameters: Mapping[str, DefaultPrior] = field(default_factory=dict)
    has_trials: bool = False
    has_cutpoints: bool = False
    name: str = ""
    link: str = ""

    @property
    def has_scale(self) -> bool:
        """Whether a parameter of its own sets how far a response lies from its predictor, however near."""
        return self.values in (REAL, POSITIVE, FRACTIONS)

    @property
    def unit(self) -> float:
        """The step on the link's scale that is about one logit, or one unit of a logarithm."""
        return 0.6 if self.link == "probit" else 1.0

    def __reduce__(self) -> tuple[Any, ...]:
        return find_family, (self.name, self.link, self.has_trials)


def _normal(predictor: Expr, link: str, sigma: Expr) -> Distribution:
    return distributions.Normal(predictor, sigma)


def _student(predictor: Expr, link: str, sigma: Expr, nu: Expr) -> Distribution:
    return distributions.StudentT(nu, predictor, sigma)


def _lognormal(predictor: Expr, link: str, sigma: Expr) -> Distribution:
    return distributions.LogNormal(predictor, sigma)


def _gamma(predictor: Expr, link: str, shape: Expr) -> Distribution:
    return distributions.Gamma(shape, rate=shape * ir.exp(-predictor))


def _weibull(predictor: Expr, link: str, shape: Expr) -> Distribution:
    return distributions.Weibull(shape, scale=ir.exp(predictor))


def _exponential(predictor: Expr, link: str) -> Distribution:
    return distributions.Exponential(rate=ir.exp(-predictor))


def _bernoulli(predictor: Expr, link: str) -> Distribution:
    return distributions.Bernoulli(**{link: predictor})


def _binomial(predictor: Expr, link: str, trials: Expr) -> Distribution:
    return distributions.Binomial(trials, **{link: predictor})


def _shapes(predictor: Expr, link: str, concentration: Expr) -> tuple[Expr, Expr]:
    chance = ir.expit if link == "logit" else ir.ndtr
    return concentration * chance(predictor), concentration * chance(-predictor)


def _beta(predictor: Expr, link: str, concentration: Expr) -> Distribution:
    return distributions.Beta(*_shapes(predictor, link, concentration))


def _beta_binomial(predictor: Expr, link: str, trials: Expr, concentration: Expr) -> Distribution:
    return distributions.BetaBinomial(trials, *_shapes(predictor, link, concentration))


def _poisson(predictor: Expr, link: str) -> Distribution:
    return distributions.Poisson(log_rate=predictor)


def _negative_binomial(predictor: Expr, link: str, dispersion: Expr) -> Distribution:
    return distributions.NegativeBinomial(mean=ir.exp(predictor), dispersion=dispersion)


def _ordinal(predictor: Expr, link: str, cutpoints: Expr) -> Distribution:
    return (distributions.OrderedLogistic if link == "logit" else distributions.OrderedProbit)(
        predictor, cutpoints
    )


def _zero_inflated(base: Family) -> Family:
    def distribution(predictor: Expr, link: str, zi: Expr, **own: Expr) -> Distribution:
        return distributions.Mixture(
            ir.stack([zi, 1 - zi]), [distributions.PointMass(0), base.distribution(predictor, link, **own)]
        )

    return replace(
        base,
        distribution=distribution,
        parameters={**base.parameters, "zi": _fixed(distributions.Beta(1, 1))},
    )


def scale_prior(spread: float) -> Distribution:
    """For a standard deviation. A half-normal's tail is so steep in log(sd) that NUTS diverges there."""
    return distributions.HalfStudentT(3, spread)


def _fixed(prior: Distribution) -> DefaultPrior:
    return lambda centre, spread: prior


def _concentration_prior(centre: float, spread: float) -> Distribution:
    """The same relative spread about a rare chance p needs a concentration that grows as 1 / p."""
    return distributions.LogNormal(max(2.5, abs(centre)), 2.5)


_SIGMA: dict[str, DefaultPrior] = {"sigma": lambda centre, spread: scale_prior(spread)}
# A Weibull's shape goes as 1 / (relative spread). A gamma's, and a beta's concentration, go as its square.
_WEIBULL_SHAPE = {"shape": _fixed(distributions.LogNormal(0, 2.5))}
_GAMMA_SHAPE = {"shape": _fixed(distributions.LogNormal(0, 5))}
_CONCENTRATION = {"concentration": _fixed(distributions.LogNormal(2.5, 5))}
FAMILIES = {
    "normal": Family(REAL, ("identity",), _normal, _SIGMA),
    # The prior on nu is from Juarez and Steel (2010).
    "student": Family(
        REAL, ("identity",), _student, {**_SIGMA, "nu": _fixed(distributions.Gamma(2, rate=0.1))}
    ),
    "lognormal": Family(POSITIVE, ("log",), _lognormal, _SIGMA),
    "gamma": Family(POSITIVE, ("log",), _gamma, _GAMMA_SHAPE),
    "weibull": Family(POSITIVE, ("log",), _weibull, _WEIBULL_SHAPE),
    "exponential": Family(NON_NEGATIVE, ("log",), _exponential),
    "beta": Family(FRACTIONS, _CHANCE_LINKS[:2], _beta, _CONCENTRATION),
    "bernoulli": Family(BINARY, _CHANCE_LINKS, _bernoulli),
    "binomial": Family(COUNTS, _CHANCE_LINKS, _binomial, has_trials=True),
    "beta_binomial": Family(
        COUNTS, _CHANCE_LINKS[:2], _beta_binomial, {"concentration": _concentration_prior}, has_trials=True
    ),
    "poisson": Family(COUNTS, ("log",), _poisson),
    "negative_binomial": Family(
        COUNTS, ("log",), _negative_binomial, {"dispersion": _fixed(distributions.LogNormal(1, 2.5))}
    ),
    "ordinal": Family(COUNTS, _CHANCE_LINKS[:2], _ordinal, has_cutpoints=True),
}
FAMILIES |= {
    f"zero_inflated_{name}": _zero_inflated(FAMILIES[name])
    for name in ("poisson", "negative_binomial", "binomial")
}
_ALIASES = {name.replace("_", ""): name for name in FAMILIES} | {
    "gaussian": "normal",
    "t": "student",
    "studentt": "student",
    "negbinomial": "negative_binomial",
    "negbin": "negative_binomial",
    "zip": "zero_inflated_poisson",
    "zinb": "zero_inflated_negative_binomial",
    "zeroinflatednegbinomial": "zero_inflated_negative_binomial",
    "cumulative": "ordinal",
    "orderedlogistic": "ordinal",
    "logistic": "bernoulli",
    **dict.fromkeys(_CHANCE_LINKS, "bernoulli"),
}
_WITH_LINK = re.compile(r"""(.*?)\(\s*(?:link\s*=\s*)?["']?(\w*)["']?\s*\)""")


def find_family(text: str, link: str | None, has_trials: bool) -> Family:
    """From a name such as "poisson" or "binomial(probit)". Trials tell a binomial from a Bernoulli."""
    if not isinstance(text, str):
        raise ConjugoError(f"The family must be a name, one of {', '.join(FAMILIES)}, not {text!r}.")
    match = _WITH_LINK.fullmatch(text.strip())
    alias = re.sub(r"[-_\s]", "", match[1] if match else text).lower()
    if alias not in _ALIASES:
        raise unknown_name("family", text, FAMILIES)
    name = _ALIASES[alias]
    if name in ("bernoulli", "binomial"):
        name = "binomial" if has_trials else "bernoulli"
    family = FAMILIES[name]
    asked = {link, match and match[2], alias in _CHANCE_LINKS and alias} - {None, "", False}
    if len(asked) > 1 or not asked <= set(family.links):
        wanted = " and ".join(sorted(map(str, asked)))
        raise ConjugoError(f"The {name} family takes the link {' or '.join(family.links)}, not {wanted}.")
    if has_trials and not family.has_trials:
        raise ConjugoError(
            f"The response is written as successes out of trials, which the {name} family does not take. "
            "Choose the binomial family or, to model a ratio, write I(a/b)."
        )
    if family.has_trials and not has_trials:
        raise ConjugoError(f"The {name} family needs a response written as successes/trials.")
    return replace(family, name=name, link=str(asked.pop()) if asked else family.links[0])
