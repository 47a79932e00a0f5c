"""The error for a call that does not fit a family, with the names that PyMC, SciPy, R and NumPyro use."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from conjugo.errors import ArgumentError

# For each family, its own name for an argument, and the names that the same number has elsewhere.
_LOCATION = "mu mean location"
_CHANCE = {"p": "prob probs probability theta", "logit": "logit_p logits"}
_LIMITS = {"low": "lower min minimum a lb", "high": "upper max maximum b ub"}
_DEGREES, _RATE = "nu dof degrees_of_freedom", "lam lambda lambda_ lamda lmbda"
_SHAPES = {"a": "alpha shape1 concentration1", "b": "beta shape2 concentration0"}
_TRIALS, _SHARES = "size N trials total_count", "a concentrations"
_MATRIX = {"df": _DEGREES, "scale": "V S Sigma scale_matrix"}
_ORDERED = {"predictor": "eta", "cutpoints": "c cuts thresholds"}
_SYNONYMS: Mapping[str, Mapping[str, str]] = {
    "Normal": {
        "mean": "mu loc location",
        "sd": "sigma scale std stdev stddev",
        "var": "variance sigma2",
        "precision": "tau prec",
    },
    "HalfNormal": {"sd": "sigma scale std"},
    "LogNormal": {"mu": "meanlog", "sigma": "sdlog s"},
    "StudentT": {"df": _DEGREES, "loc": _LOCATION, "scale": "sigma"},
    "HalfStudentT": {"df": _DEGREES, "scale": "sigma"},
    "Cauchy": {"loc": "alpha mu location x0", "scale": "beta sigma gamma"},
    "HalfCauchy": {"scale": "beta sigma gamma"},
    "Laplace": {"loc": _LOCATION, "scale": "b sigma"},
    "Logistic": {"loc": _LOCATION, "scale": "s sigma"},
    "SkewNormal": {"loc": "mu xi", "scale": "sigma omega", "alpha": "a skewness"},
    "ExGaussian": {"loc": "mu", "beta": "nu"},
    "VonMises": {"loc": _LOCATION, "kappa": "concentration"},
    "Gamma": {"shape": "alpha a k concentration", "rate": f"beta {_RATE}", "scale": "theta"},
    "InverseGamma": {"shape": "alpha a concentration", "scale": "beta b"},
    "ChiSquared": {"df": f"{_DEGREES} k"},
    "ScaledInverseChi2": {"df": _DEGREES, "var": "s2 tau2 sigma2 variance"},
    "Exponential": {"rate": _RATE, "scale": "mean mu"},
    "Weibull": {"shape": "alpha c k concentration", "scale": "beta sigma"},
    "Pareto": {"minimum": "m xm x_m y_min scale", "shape": "alpha b"},
    "Lomax": {"shape": "c alpha", "scale": _RATE},
    "Beta": {**_SHAPES, "mean": "mu", "concentration": "nu kappa phi"},
    "BetaPrime": _SHAPES,
    "Uniform": _LIMITS,
    "DiscreteUniform": _LIMITS,
    "Truncated": {"dist": "base_dist distribution", **_LIMITS},
    "Bernoulli": _CHANCE,
    "Geometric": {"p": _CHANCE["p"]},
    "Binomial": {"n": _TRIALS, **_CHANCE},
    "BetaBinomial": {"n": _TRIALS, **_SHAPES},
    "BetaNegativeBinomial": {"r": "n", **_SHAPES},
    "Poisson": {"rate": f"mu mean {_RATE}"},
    "NegativeBinomial": {"r": "n", "p": "prob", "mean": "mu", "dispersion": "alpha phi theta concentration"},
    "Categorical": _CHANCE,
    "Multinomial": {"n": _TRIALS, **_CHANCE},
    "Dirichlet": {"alpha": _SHARES},
    "DirichletMultinomial": {"n": _TRIALS, "alpha": _SHARES},
    "OrderedLogistic": _ORDERED,
    "OrderedProbit": _ORDERED,
    "MultivariateNormal": {
        "mean": "mu loc",
        "cov": "Sigma sigma covariance covariance_matrix",
        "chol": "scale_tril L",
        "precision": "tau precision_matrix",
    },
    "MultivariateStudentT": {"df": _DEGREES, "loc": "mu mean", "scale": "Sigma shape"},
    "Wishart": _MATRIX,
    "InverseWishart": _MATRIX,
    "LKJ": {"n": "dimension", "eta": "concentration"},
    "Mixture": {"weights": "w p probs", "components": "comp_dists dists distributions"},
    "PointMass": {"value": "c v loc"},
    "Finite": {"values": "xk", "p": "pk prob probs"},
}

# Arguments that elsewhere are another number than any here, so that renaming them would be a mistake.
_MOMENTS = "For a mean and an sd, write {family}.from_moments(mean, sd**2)."
_CONVERSIONS: Mapping[str, Mapping[str, str]] = {
    "Gamma": {"mu mean sigma sd var variance": _MOMENTS},
    "Beta": {"sigma sd var variance": _MOMENTS},
    "HalfNormal": {"tau precision": "For a precision, write sd=precision**-0.5."},
    "StudentT": {
        "lam tau precision": "For a precision, write scale=precision**-0.5.",
        "sd": "Its scale is not its sd, which is scale * sqrt(df / (df - 2)).",
    },
    "LogNormal": {
        "mean sd loc scale": "mu and sigma are the mean and sd of the logarithm. SciPy's scale is exp(mu).",
        "tau precision": "For a precision, write sigma=precision**-0.5.",
    },
    "Uniform": {"loc scale": "SciPy's uniform(loc, scale) is Uniform(loc, loc + scale)."},
    "InverseGamma": {"rate": "The rate of the Gamma whose reciprocal it is goes in scale=."},
    "ScaledInverseChi2": {"s scale sigma sd tau": "var= is s**2, the square of the scale."},
    "Weibull": {
        f"rate {_RATE}": "For the survival function exp(-rate * x**shape), scale=rate**(-1 / shape)."
    },
    "NegativeBinomial": {"size": "R's size is r= beside a probability, and dispersion= beside a mean."},
    "Geometric": {"loc start low": "minimum=0 counts the failures, and minimum=1 the trials."},
}
_ELSEWHERE = {
    "observed obs data": "Data go in m.observe(name, distribution, values).",
    "shape size dims": "A variable's shape goes in m.param(name, prior, shape=...), or dims=.",
    "name": "The name goes in m.param(name, prior).",
    "lower upper lb ub": "For limits, write Truncated({family}(...), low=..., high=...).",
}


def _by_word(table: Mapping[str, str]) -> dict[str, str]:
    return {word: entry for words, entry in table.items() for word in words.split()}


def _advice(family: str, unknown: list[str], own: list[str]) -> list[str]:
    from difflib import get_close_matches

    renamed = _by_word({words: name for name, words in _SYNONYMS.get(family, {}).items()})
    explained = _by_word(_ELSEWHERE) | _by_word(_CONVERSIONS.get(family, {}))
    swaps, sentences = [], []
    for name in unknown:
        if name in renamed:
            swaps.append(f"{renamed[name]}= for {name}=")
        elif name in explained:
            sentences.append(explained[name].format(family=family))
        elif close := get_close_matches(name, own, n=1, cutoff=0.75):
            sentences.append(f"Did you mean {close[0]}=?")
    if swaps:
        sentences.insert(0, f"Write {' and '.join(swaps)}.")
    return list(dict.fromkeys(sentences))


def _misuse(
    family: str, init: Callable[..., None], args: tuple[Any, ...], named: dict[str, Any]
) -> str | None:
    """What is wrong with a call, or None if it fits the signature."""
    signature = inspect.signature(init)
    try:
        signature.bind(None, *args, **named)
    except TypeError as error:
        problem = f"{family} cannot be called that way: {error}."
    else:
        return None
    _, *parameters = signature.parameters.values()
    own = [one.name for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    if unknown := [name for name in named if name not in own]:
        problem = f"{family} has no argument {' or '.join(f'{name}=' for name in unknown)}."
    if args and isinstance(args[0], str):
        unknown.append("name")
    listing = f"Its arguments are {', '.join(own)}." if own else "It takes no arguments."
    return " ".join([problem, *_advice(family, unknown, own), listing])


def explaining_misuse(init: Callable[..., None]) -> Callable[..., None]:
    """A family's `__init__`, with advice in place of Python's error when a call does not fit it."""

    @functools.wraps(init)
    def checked(self: Any, /, *args: Any, **named: Any) -> None:
        try:
            init(self, *args, **named)
        except TypeError:
            if (message := _misuse(type(self).__name__, init, args, named)) is None:
                raise
            raise ArgumentError(message) from None

    # These say what is printed by name.
    checked.__kwdefaults__ = init.__kwdefaults__  # type: ignore[attr-defined]
    return checked
