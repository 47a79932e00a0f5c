"""Arguments as other libraries name them, and improper limits as lecture notes write them."""

import inspect
import math
import pickle

import numpy as np
import pytest
from scipy import stats

import conjugo as cj
from conjugo import ir
from conjugo.distributions.argument_names import _SYNONYMS, _by_word
from conjugo.distributions.base import FAMILIES
from conjugo.errors import ConjugoError

PUBLIC = [
    getattr(cj, name) for name in cj.__all__ if name in FAMILIES and getattr(cj, name) is FAMILIES[name]
]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: cj.Normal(mu=0, sigma=1),
            "no argument mu= or sigma=. Write mean= for mu= and sd= for sigma=",
        ),
        (lambda: cj.Normal("x", mu=0, tau=1), r"precision= for tau=.*m\.param\(name, prior\)"),
        (lambda: cj.Normal("x", 0, 1), r"too many positional arguments.*m\.param"),
        (lambda: cj.Normal(0, 1, observed=[1]), r"m\.observe"),
        (lambda: cj.Normal(0, 1, shape=3), r"shape goes in m\.param"),
        (lambda: cj.Normal(0, 1, lower=0), r"Truncated\(Normal"),
        (lambda: cj.Normal(0, precison=1), "Did you mean precision="),
        (lambda: cj.Gamma(alpha=2, beta=1), "shape= for alpha= and rate= for beta="),
        (lambda: cj.InverseGamma(alpha=2, beta=1), "scale= for beta="),
        (lambda: cj.Gamma(mu=2, sigma=1), r"Gamma\.from_moments\(mean, sd\*\*2\)"),
        (lambda: cj.Uniform(loc=2, scale=1), r"loc \+ scale"),
        (lambda: cj.LogNormal(s=1, scale=2), r"sigma= for s=.*exp\(mu\)"),
        (lambda: cj.Binomial(size=5, prob=0.5), "n= for size= and p= for prob="),
        (lambda: cj.Binomial(p=0.5), "missing a required argument: 'n'"),
        (lambda: cj.Flat(0), "takes no arguments"),
    ],
)
def test_a_call_that_does_not_fit_gets_advice(build, message):
    with pytest.raises(ConjugoError, match=message) as caught:
        build()
    assert isinstance(caught.value, TypeError)


@pytest.mark.parametrize("family", PUBLIC)
def test_every_family_lists_its_arguments(family):
    own = set(inspect.signature(family.__init__).parameters)
    with pytest.raises(ConjugoError, match=f"{family.__name__} has no argument zzz="):
        family(zzz=1)
    synonyms = _SYNONYMS.get(family.__name__, {})
    assert own >= synonyms.keys()
    words = " ".join(synonyms.values()).split()
    assert len(words) == len(set(words)) and own.isdisjoint(words)


@pytest.mark.parametrize(
    ("family", "theirs", "named"),
    [
        ("Normal", stats.norm, {"loc": 1, "scale": 2}),
        ("HalfNormal", stats.halfnorm, {"scale": 2}),
        ("Gamma", stats.gamma, {"a": 3, "scale": 2}),
        ("InverseGamma", stats.invgamma, {"a": 3, "scale": 2}),
        ("Weibull", stats.weibull_min, {"c": 3, "scale": 2}),
        ("Pareto", stats.pareto, {"b": 3, "scale": 2}),
        ("Lomax", stats.lomax, {"c": 3, "scale": 2}),
        ("Poisson", stats.poisson, {"mu": 3}),
        ("NegativeBinomial", stats.nbinom, {"n": 3, "p": 0.2}),
    ],
)
def test_the_advice_gives_the_distribution_that_scipy_means(family, theirs, named):
    renamed = _by_word({words: name for name, words in _SYNONYMS[family].items()})
    ours = getattr(cj, family)(**{renamed.get(name, name): value for name, value in named.items()})
    assert ours.cdf(3) == pytest.approx(theirs(**named).cdf(3), rel=1e-10)


@pytest.mark.parametrize(
    ("build", "printed"),
    [
        (lambda: cj.Gamma(0, rate=0), "PowerLaw(-1)"),
        (lambda: cj.Gamma(0.5, 0), "PowerLaw(-0.5)"),
        (lambda: cj.Gamma(1, scale=math.inf), "HalfFlat()"),
        (lambda: cj.InverseGamma(0, scale=0), "PowerLaw(-1)"),
        (lambda: cj.ScaledInverseChi2(0, var=1), "PowerLaw(-1)"),
        (lambda: cj.ScaledInverseChi2(-1, var=0), "PowerLaw(-0.5)"),
        (lambda: cj.Beta(0, 0), "Beta(0, 0)"),
        (lambda: cj.Beta(a=0, b=1), "Beta(0, 1)"),
        (lambda: cj.Dirichlet(np.zeros(3)), "Dirichlet([0, 0, 0])"),
        (lambda: cj.Normal(0, math.inf), "Flat()"),
        (lambda: cj.Normal(0, precision=0), "Flat()"),
        (lambda: cj.Uniform(-math.inf, math.inf), "Flat()"),
        (lambda: cj.Uniform(0, math.inf), "HalfFlat()"),
    ],
)
def test_improper_limits(build, printed):
    prior = build()
    assert (repr(prior), prior.proper) == (printed, False)
    assert pickle.loads(pickle.dumps(prior)) == prior
    with pytest.raises(ConjugoError, match="improper"):
        prior.mean()


@pytest.mark.parametrize(
    "build",
    [
        lambda: cj.Gamma(-1, rate=0),
        lambda: cj.Gamma(1, scale=0),
        lambda: cj.Gamma(1, rate=0, scale=1),
        lambda: cj.Gamma(1, rate=[1, 0]),
        lambda: cj.Beta(0, -1),
        lambda: cj.Beta(ir.data("a", 0), 1),
        lambda: cj.Dirichlet([0, 1]),
        lambda: cj.Normal(0, math.inf, var=1),
        lambda: cj.Uniform(math.inf, math.inf),
        lambda: cj.Geometric(0.5, minimum=0.5),
    ],
)
def test_other_values_out_of_range_are_still_errors(build):
    with pytest.raises(ConjugoError):
        build()
