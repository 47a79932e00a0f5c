"""Each distribution against SciPy, and distributions and functions against JAGS where it is installed."""

import shutil

import numpy as np
import pytest
from scipy import special, stats

import conjugo as cj
from benchmarks.programs.jags import run_jags
from conjugo.bugs.families import FORMS
from support.stan_programs import compiled, log_density, quantity

P = np.array([[2, 0.6], [0.6, 1]])
S = np.linalg.inv(P)
M, W, CUTS = np.array([0.3, -0.2]), np.array([2.0, 1, 5]), np.array([-1, 0.5])
DATA = {"P": P, "m": M, "w": W, "cuts": CUTS, "v": [3, -1.5, 2.5, 0.25], "X": [[1, 2], [3, 5], [-1, 0.5]]}
SHARES, DISTANCE = W / W.sum(), np.hypot(0.5, 1.5)
needs_jags = pytest.mark.skipif(not shutil.which("jags"), reason="JAGS is not installed")

IN_JAGS = [
    ("dnorm(1, 4)", 0.2, stats.norm(1, 0.5)),
    ("dlnorm(1, 4)", 2.2, stats.lognorm(0.5, scale=np.e)),
    ("dt(1, 4, 3)", 0.2, stats.t(3, 1, 0.5)),
    ("ddexp(1, 4)", 0.2, stats.laplace(1, 0.25)),
    ("dlogis(1, 4)", 0.2, stats.logistic(1, 0.25)),
    ("dunif(-1, 4)", 0.2, stats.uniform(-1, 5)),
    ("dbeta(2, 5)", 0.2, stats.beta(2, 5)),
    ("dgamma(2, 5)", 0.2, stats.gamma(2, scale=0.2)),
    ("dexp(5)", 0.3, stats.expon(scale=0.2)),
    ("dchisqr(5)", 1.2, stats.chi2(5)),
    ("df(5, 7)", 1.2, stats.f(5, 7)),
    ("dweib(2, 4)", 0.3, stats.weibull_min(2, scale=0.5)),
    ("dgen.gamma(2, 4, 1.5)", 0.3, stats.gengamma(2, 1.5, scale=0.25)),
    ("dpar(3, 2)", 2.5, stats.pareto(3, scale=2)),
    ("dbern(0.3)", 1, stats.bernoulli(0.3)),
    ("dbin(0.3, 9)", 4, stats.binom(9, 0.3)),
    ("dbetabin(2, 5, 9)", 4, stats.betabinom(9, 2, 5)),
    ("dpois(2.5)", 4, stats.poisson(2.5)),
    ("dnegbin(0.3, 2.5)", 4, stats.nbinom(2.5, 0.3)),
    ("dhyper(8, 6, 7, 2.5)", 4, stats.nchypergeom_fisher(14, 8, 7, 2.5)),
    ("dcat(w)", 3, np.log(5 / 8)),
    ("dmulti(w, 6)", [1, 2, 3], stats.multinomial(6, SHARES)),
    ("ddirch(w)", [0.2, 0.3, 0.5], stats.dirichlet(W)),
    ("dmnorm(m, P)", [1, 0.5], stats.multivariate_normal(M, S)),
    ("dmnorm.vcov(m, P)", [1, 0.5], stats.multivariate_normal(M, P)),
    ("dmt(m, P, 4)", [1, 0.5], stats.multivariate_t(M, S, 4)),
    ("dwish(P, 4)", [[1, 0.2], [0.2, 3]], stats.wishart(4, S)),
    ("dnormmix(cuts, w[1:2], w[2:3])", 0.2, np.log(stats.norm(CUTS, W[:2] ** -0.5).pdf(0.2) @ W[1:] / 6)),
    ("dordered.logit(0.2, cuts)", 2, np.log(np.diff(special.expit(CUTS - 0.2))[0])),
    ("dordered.probit(0.2, cuts)", 3, stats.norm.logsf(0.3)),
    ("dscaled.gamma(2, 3)", 4, np.log(2 * stats.t(3, scale=2).pdf(0.5) / 16)),
    ("dnorm(1, 4) T(0, 2)", 0.2, stats.truncnorm(-2, 2, 1, 0.5)),
    ("dpois(2.5) T(2, 5)", 2, np.log(stats.poisson(2.5).pmf(2) / stats.poisson(2.5).pmf([2, 3, 4, 5]).sum())),
]
ELSEWHERE = [
    ("dnorm(1, sd = 4)", 0.2, stats.norm(1, 4)),
    ("dnorm(var = 4, mean = 1)", 0.2, stats.norm(1, 2)),
    ("dlnorm(1, sdlog = 4)", 2.2, stats.lognorm(4, scale=np.e)),
    ("dlnorm(1, varlog = 4)", 2.2, stats.lognorm(2, scale=np.e)),
    ("dt(1, sigma = 4, df = 3)", 0.2, stats.t(3, 1, 4)),
    ("ddexp(1, scale = 4)", 0.2, stats.laplace(1, 4)),
    ("dbeta(mean = 0.5, sd = 0.25)", 0.2, stats.beta(1.5, 1.5)),
    ("dgamma(2, scale = 5)", 0.2, stats.gamma(2, scale=5)),
    ("dgamma(mean = 6, sd = 3)", 0.2, stats.gamma(4, scale=1.5)),
    ("dinvgamma(2, 5)", 1.2, stats.invgamma(2, scale=5)),
    ("dinvgamma(2, rate = 5)", 1.2, stats.invgamma(2, scale=0.2)),
    ("dexp(scale = 5)", 0.3, stats.expon(scale=5)),
    ("dweib(2, scale = 4)", 0.3, stats.weibull_min(2, scale=4)),
    ("dweib(2, rate = 4)", 0.3, stats.weibull_min(2, scale=0.25)),
    ("dbinom(size = 9, prob = 0.3)", 4, stats.binom(9, 0.3)),
    ("dmnorm(m, cov = P)", [1, 0.5], stats.multivariate_normal(M, P)),
    ("dmvt(m, scale = P, df = 4)", [1, 0.5], stats.multivariate_t(M, P, 4)),
    ("dwish(S = P, df = 4)", [[1, 0.2], [0.2, 3]], stats.wishart(4, P)),
    ("dinvwish(P, 4)", [[1, 0.2], [0.2, 3]], stats.invwishart(4, P)),
    ("T(dnorm(1, sd = 0.5), 0, Inf)", 0.2, stats.truncnorm(-2, np.inf, 1, 0.5)),
    ("dcat(w) T(2, )", 3, np.log(5 / 6)),
    (
        "spatial.exp(m, m, cuts, 4, 0.7, 1.5)",
        [1, 0.5],
        stats.multivariate_normal(M, np.exp(-((0.7 * DISTANCE) ** 1.5) * (1 - np.eye(2))) / 4),
    ),
]
EXPRESSIONS = """
    -2^2; 2^3^0.5; 2^-1; 7 / 2 * 3; sum(v[(2:4)-1]); step(0); step(-0.1); equals(2, 2); round(-2.5);
    round(2.5); trunc(-2.7); 0 * log(0); pow(-2, 3); 1 != 2 && 3 >= 3 || 0; ifelse(v[2] < 0, 4, 5);
    abs(v[2]); mean(X); sd(v); prod(v); min(v, 0.1); max(X, 2); inprod(v[1:3], w); sort(v); rank(v);
    order(v); length(X); dim(X); c(m, X); rep(m, 2); rep(m, w[1:2]); X %*% m; w %*% X; m %*% P %*% m;
    t(X) %*% X; inverse(P); logdet(P); mexp(P); logit(0.2); ilogit(0.2); probit(0.2); phi(0.2);
    cloglog(0.2); icloglog(0.2); loggam(3.5); logfact(4); arcsin(0.2); arccos(0.2); arctan(2);
    arcsinh(2); arccosh(2); arctanh(0.2); cosh(1); tan(1); sqrt(w); interp.lin(0, cuts, m);
    interp.lin(9, cuts, m); X[c(3, 1), 2]; X[, 2] * w; dinterval(0.5, cuts); dround(2.345, 1);
    pnorm(0.2, 1, 4); qnorm(0.2, 1, 4); dnorm(0.2, 1, 4); pgamma(1, 2, 3); qgamma(0.2, 2, 3);
    pt(0.2, 1, 4, 3); pbin(3, 0.3, 9); qpois(0.4, 6); pweib(0.3, 2, 4); logdensity.mnorm(cuts, m, P)"""


def _ours(call, value):
    model = cj.from_bugs(f"model {{ x ~ {call}\n unused ~ dunif(0, 1) }}", DATA | {"x": value})
    return log_density(model, unused=0.5)


@pytest.mark.parametrize(("call", "value", "expected"), IN_JAGS + ELSEWHERE, ids=lambda one: str(one)[:30])
def test_a_density_is_scipys(call, value, expected):
    if not np.isscalar(expected):
        expected = (expected.logpmf if hasattr(expected, "logpmf") else expected.logpdf)(value)
    assert _ours(call, value) == pytest.approx(expected, abs=1e-10)


def test_every_distribution_is_tested():
    tested = [FORMS.get(call.partition("(")[0]) for call, *_ in IN_JAGS + ELSEWHERE]
    with_the_language = {"car.normal", "car.proper", "dcar_normal", "dflat", "dhalfflat"}
    assert {name for name, forms in FORMS.items() if forms not in tested} == with_the_language


@needs_jags
def test_the_densities_are_those_of_jags():
    """Its multivariate normal, t and Wishart leave out constants, so two values are compared for those."""
    modules = ["dic", "mix", "glm"]
    for call, value, _ in IN_JAGS:
        values = [value, np.multiply(value, 2)] if call.startswith(("dmnorm", "dmt", "dwish")) else [value]
        program = f"model {{ x ~ {call}\n unused ~ dunif(0, 1) }}"
        runs = [
            run_jags(program, DATA | {"x": one}, ["deviance"], modules=modules, burn_in=1, iterations=2)
            for one in values
        ]
        gaps = [
            _ours(call, one) + run.draws["deviance"][0, 0] / 2 for one, run in zip(values, runs, strict=True)
        ]
        assert gaps[0] - sum(gaps[1:]) == pytest.approx(0, abs=1e-4), call


@needs_jags
def test_the_functions_are_those_of_jags():
    lines = {f"e{at}": one.strip() for at, one in enumerate(EXPRESSIONS.split(";"))}
    body = "\n".join(f"{name} <- zero + ({line})" for name, line in lines.items())
    run = run_jags(f"model {{ {body} }}", DATA | {"zero": 0}, lines, modules=["msm"], burn_in=1, iterations=2)
    model = cj.from_bugs(f"model {{ {body}\n zero ~ dnorm(0, 1) }}", DATA)
    for name, line in lines.items():
        theirs = [draws[0, 0] for element, draws in run.draws.items() if element.partition("[")[0] == name]
        assert quantity(model, name, zero=0.0).reshape(-1, order="F") == pytest.approx(theirs, rel=1e-5), line


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("rank(v[], 3)", 3),
        ("(1 & 0) + 2 * (0 | 1 & 3)", 2),
        ("ranked(v[], 2)", 0.25),
        ("-7 %% 3 + 7 %/% 2", 5),
        ("(X %*% m)[2, 1]", -0.1),
        ("pmin(w, 3)[3] + cube(2) + ceiling(0.2)", 12),
        ("chol(P)[1, 2]", 0.6 / 2**0.5),
        ("asCol(m) %*% asRow(w)", np.outer(M, W)),
    ],
)
def test_functions_of_winbugs_and_nimble(text, expected):
    model = cj.from_bugs(f"model {{ e <- zero + ({text})\n zero ~ dnorm(0, 1) }}", DATA)
    assert quantity(model, "e", zero=0.0) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("call", "twin"),
    [
        ("qgamma(p, a, 2)", lambda a: stats.gamma(a, scale=0.5)),
        ("qbeta(p, a, 3)", lambda a: stats.beta(a, 3)),
        ("qt(p, 1, a, 3)", lambda a: stats.t(3, 1, a**-0.5)),
        ("qweib(p, a, 1)", stats.weibull_min),
        ("qunif(p, -1, a)", lambda a: stats.uniform(-1, a + 1)),
    ],
)
def test_quantiles_of_unknowns(call, twin):
    def model_at(p):
        text = f"model {{ a ~ dunif(0, 2); q <- {call}; y ~ dloglik(sum(q)) }}"
        return cj.from_bugs(text, {"p": p, "y": 0})

    p = np.array([0, 1e-9, 0.3, 0.5, 0.999, 1, 1.5])
    assert quantity(model_at(p), "q", a=0.7) == pytest.approx(twin(0.7).ppf(p), rel=1e-7, abs=0, nan_ok=True)
    slope = (twin(0.70001).ppf(p[2:5]) - twin(0.69999).ppf(p[2:5])).sum() / 2e-5
    assert compiled(model_at(p[2:5]), "a", 0.7)[1] == pytest.approx(slope, rel=1e-6)
