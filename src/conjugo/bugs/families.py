"""The distributions of BUGS as conjugo's families, and the functions that are named after them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from conjugo import distributions as cj
from conjugo import ir
from conjugo.bugs import spatial
from conjugo.bugs.functions import may_be_zero
from conjugo.bugs.ordinal import as_ordinal
from conjugo.bugs.shapes import dropped, of_rank, with_rank
from conjugo.distributions import Distribution, uncommon
from conjugo.errors import ConjugoError, listed, unknown_name
from conjugo.ir import Expr
from conjugo.programs import limits, moves
from conjugo.programs.types import REAL
from conjugo.programs.values import Value, apply_together, elementwise, size_text
from conjugo.stan import numerical
from conjugo.stan.scalars import normal_quantile

_MOST_COMPONENTS = 100
_ZERO_MEAN = "It is supported only as (adj, weights, num, tau, zero_mean = 1). Use that, with an intercept."


class Family(NamedTuple):
    """`parameters` has their names, with [] after a vector and [,] after a matrix."""

    parameters: str
    build: Callable[..., Distribution]
    rank: int = 0  # of a value
    first: int = 0  # the number of the first category
    weights: int | None = None  # the parameter that is divided by its sum
    zeros: int | None = None  # the parameter whose zeros fix those elements of a value at 0

    @property
    def names(self) -> list[str]:
        return [word.partition("[")[0] for word in self.parameters.split()]

    @property
    def ranks(self) -> list[int]:
        return [word.count("[") + word.count(",") for word in self.parameters.split()]

    def event_shape(self, arguments: Sequence[Value]) -> ir.Shape:
        """That of a value, which the last vector or matrix tells."""
        return [one.shape for one in arguments if one.type.rank][-1][: self.rank] if self.rank else ()

    def distribution(self, arguments: Sequence[Expr], simplexes: set[Expr]) -> Distribution:
        """`simplexes` are the parameters whose rows sum to 1."""
        if self.build is cj.Categorical and (ordinal := as_ordinal(arguments[0])) is not None:
            return ordinal
        pairs = enumerate(arguments)
        return self.build(*(_shares(one, simplexes) if at == self.weights else one for at, one in pairs))

    def arranged(self, values: Sequence[Value], keywords: Sequence[str | None] = ()) -> list[Value]:
        """The arguments in the order of the parameters, each with its parameter's rank."""
        names, keywords = self.names, keywords or [None] * len(values)
        if len(values) != len(names):
            raise ConjugoError(f"It takes ({', '.join(names)}), but is given {len(values)} arguments.")
        named = dict(zip(keywords, values, strict=True))
        for keyword in filter(None, keywords):
            if keyword not in names or keywords.count(keyword) > 1:
                raise ConjugoError(f"{keyword} is given twice, or is not one of {listed(names)}.")
        unnamed = (value for keyword, value in zip(keywords, values, strict=True) if keyword is None)
        pairs = zip(names, self.ranks, strict=True)
        return [with_rank(named.get(name) or next(unnamed), rank, f"Its {name}") for name, rank in pairs]


def _sums_to_one(weights: Expr, simplexes: set[Expr]) -> bool:
    """Whether each row is a whole row of a Dirichlet parameter, whatever index picks it."""
    rows = moves.positions_in(weights.shape).reshape(-1, weights.shape[-1])
    for source, positions, _ in moves.origins(weights, rows):
        if not moves.are_whole_rows(positions, source.shape, 1):
            return False
        picks_rows = source.op == "take" and source.attr + len(source.args) <= source.args[0].ndim
        if source not in simplexes and not (picks_rows and _sums_to_one(source.args[0], simplexes)):
            return False
    return True


def _shares(weights: Expr, simplexes: set[Expr]) -> Expr:
    if not weights.size or (weights.variables and _sums_to_one(weights, simplexes)):
        return weights
    total = weights.sum(-1, keepdims=True)
    return ir.fold(weights / (total if ir.bounds(weights).low >= 0 else abs(total)))


def _root(precision: Expr) -> Expr | None:
    """The sd, if the precision was written as 1 / sd^2."""
    inverse = precision.args[1] if precision.op == "divide" and precision.args[0].literal == 1 else None
    if inverse is not None and inverse.op == "square" and ir.bounds(inverse.args[0]).low >= 0:
        return inverse.args[0]
    return None


def _sd(precision: Expr) -> Expr:
    root = _root(precision)
    return ir.fold(1 / ir.sqrt(precision)) if root is None else root


def _normal(mean: Expr, precision: Expr) -> Distribution:
    root = _root(precision)
    return cj.Normal(mean, precision=precision) if root is None else cj.Normal(mean, root)


def _uninverted(matrix: Expr) -> Expr | None:
    """The matrix that this was written as the inverse of."""
    return matrix.args[0] if matrix.op == "solve" and ir.inv(matrix.args[0]) is matrix else None


def _inverse(matrix: Expr) -> Expr:
    found = _uninverted(matrix)
    return ir.fold(ir.inv(matrix)) if found is None else found


def _check_square(mean: Expr, matrix: Expr) -> None:
    if matrix.shape[-2:] != mean.shape[-1:] * 2:
        raise ConjugoError(
            f"The mean has size {mean.shape[-1]}, but the matrix has {size_text(matrix.shape[-2:])}."
        )


def _multivariate_normal(mean: Expr, precision: Expr) -> Distribution:
    _check_square(mean, precision)
    cov = _uninverted(precision)
    return (
        cj.MultivariateNormal(mean, precision=precision) if cov is None else cj.MultivariateNormal(mean, cov)
    )


def _by_covariance(mean: Expr, cov: Expr) -> Distribution:
    _check_square(mean, cov)
    return cj.MultivariateNormal(mean, cov)


def _nonzero(weights: Expr) -> Expr:
    """Without the columns of zeros."""
    if weights.variables:
        return weights
    return ir.constant(weights.value[..., weights.value.reshape(-1, weights.shape[-1]).any(0)])


def _weibull(shape: Expr, rate: Expr) -> Distribution:
    return cj.Weibull(shape, scale=ir.fold(ir.exp(-ir.log(rate) / shape)))


def _negative_binomial(p: Expr, size: Expr) -> Distribution:
    """A size of 0 gives only zeros, as a probability of 1 does. Zero-inflated models count on that."""
    if may_be_zero(size):
        size, p = (ir.fold(ir.where(ir.equal(size, 0), 1, one)) for one in (size, p))
    return cj.NegativeBinomial(size, p)


def _hypergeometric(white: Expr, black: Expr, drawn: Expr, odds: Expr) -> Distribution:
    return uncommon.NoncentralHypergeometric(n=drawn, a=white, b=black, odds=odds)


def _normal_mixture(means: Expr, precisions: Expr, weights: Expr) -> Distribution:
    count = weights.shape[-1]
    if not means.shape[-1] == precisions.shape[-1] == count <= _MOST_COMPONENTS:
        raise ConjugoError(f"It takes three vectors of one length, which is at most {_MOST_COMPONENTS}.")

    def column(vector: Expr, at: int) -> Expr:
        return moves.take(vector, moves.positions_in(vector.shape)[..., at])

    return cj.Mixture(weights, [_normal(column(means, at), column(precisions, at)) for at in range(count)])


def _car_normal(neighbours: Expr, weights: Expr, counts: Expr, tau: Expr, centred: Any = 1) -> Distribution:
    if ir.as_expr(centred).literal != 1:
        raise ConjugoError(_ZERO_MEAN)
    return spatial.intrinsic(neighbours, weights, counts, _sd(tau))


def _reciprocal(x: Expr) -> Expr:
    return ir.fold(1 / x)


def _beta_of_moments(mean: Expr, sd: Expr) -> Distribution:
    total = mean * (1 - mean) / sd**2 - 1
    return cj.Beta(ir.fold(mean * total), ir.fold((1 - mean) * total))


def _with_spreads(parameters: str, spreads: str, build: Callable[..., Distribution]) -> list[Family]:
    """With a precision, an sd or a variance for the second parameter. `build` takes an sd there."""

    def form(spread: str, to_sd: Callable[[Expr], Expr]) -> Family:
        return Family(parameters.format(spread), lambda centre, own, *rest: build(centre, to_sd(own), *rest))

    return list(map(form, spreads.split(), (_sd, ir.fold, lambda variance: ir.fold(ir.sqrt(variance)))))


def _with_rate_or_scale(first: str, build: Callable[..., Distribution]) -> list[Family]:
    """`build` takes a scale last."""
    by_rate = Family(f"{first} rate", lambda *given: build(*given[:-1], _reciprocal(given[-1])))
    return [by_rate, Family(f"{first} scale", build)]


# The first form is that of JAGS and WinBUGS, and NIMBLE's keywords choose another.
_FORMS = {
    "dnorm": [
        Family("mean tau", _normal),
        Family("mean sd", cj.Normal),
        Family("mean var", lambda mean, variance: cj.Normal(mean, var=variance)),
    ],
    "dlnorm": _with_spreads("meanlog {}", "taulog sdlog varlog", cj.LogNormal),
    "dt": _with_spreads("mu {} df", "tau sigma sigma2", lambda mu, sd, df: cj.StudentT(df, mu, sd)),
    "ddexp": _with_rate_or_scale("location", cj.Laplace),
    "dlogis": _with_rate_or_scale("location", cj.Logistic),
    "dunif": [Family("min max", cj.Uniform)],
    "dflat": [Family("", cj.Flat)],
    "dhalfflat": [Family("", cj.HalfFlat)],
    "dbeta": [Family("shape1 shape2", cj.Beta), Family("mean sd", _beta_of_moments)],
    "dgamma": [
        Family("shape rate", lambda a, rate: cj.Gamma(a, rate=rate)),
        Family("shape scale", lambda a, scale: cj.Gamma(a, scale=scale)),
        Family("mean sd", lambda mean, sd: cj.Gamma(ir.fold((mean / sd) ** 2), rate=ir.fold(mean / sd**2))),
    ],
    "dinvgamma": _with_rate_or_scale("shape", lambda a, scale: cj.InverseGamma(a, scale=scale))[::-1],
    "dexp": [
        Family("rate", lambda rate: cj.Exponential(rate=rate)),
        Family("scale", lambda scale: cj.Exponential(scale=scale)),
    ],
    "dchisqr dchisq": [Family("df", lambda df: cj.Gamma(ir.fold(df / 2), rate=0.5))],
    "df": [Family("n m", lambda n, m: cj.BetaPrime(n / 2, m / 2, scale=m / n))],
    "dweib dweibull": [
        Family("shape lambda", _weibull),
        *_with_rate_or_scale("shape", lambda shape, scale: cj.Weibull(shape, scale=scale)),
    ],
    "dgen.gamma dggamma gen.gamma": [
        Family(
            "r lambda b",
            lambda r, rate, b: uncommon.GeneralisedGamma(shape=r, scale=_reciprocal(rate), power=b),
        )
    ],
    "dpar": [Family("alpha c", lambda shape, low: cj.Pareto(low, shape))],
    # The precision of a normal whose sd is s times a half t.
    "dscaled.gamma": [Family("s df", lambda s, df: cj.BetaPrime(df / 2, 0.5, scale=1 / (df * s * s)))],
    "dnormmix": [Family("mu[] tau[] prob[]", _normal_mixture, weights=2)],
    "dbern": [Family("prob", cj.Bernoulli)],
    "dbin dbinom": [Family("prob size", lambda p, n: cj.Binomial(n, p))],
    "dbetabin": [Family("a b size", lambda a, b, n: cj.BetaBinomial(n, a, b))],
    "dpois": [Family("lambda", cj.Poisson)],
    "dnegbin dnbinom": [Family("prob size", _negative_binomial)],
    "dhyper": [Family("n1 n2 m1 psi", _hypergeometric)],
    "dcat": [Family("prob[]", cj.Categorical, first=1, weights=0)],
    "dordered.logit": [Family("mu c[]", cj.OrderedLogistic, first=1)],
    "dordered.probit": [Family("mu c[]", cj.OrderedProbit, first=1)],
    "dmulti dmultinom": [Family("prob[] size", lambda p, n: cj.Multinomial(n, p), 1, weights=0)],
    "ddirch ddirich": [Family("alpha[]", lambda alpha: cj.Dirichlet(_nonzero(alpha)), 1, zeros=0)],
    "dmnorm": [Family("mean[] prec[,]", _multivariate_normal, 1), Family("mean[] cov[,]", _by_covariance, 1)],
    "dmnorm.vcov": [Family("mean[] cov[,]", _by_covariance, 1)],
    "dmt dmvt": [
        Family("mu[] prec[,] df", lambda mu, q, df: cj.MultivariateStudentT(df, mu, _inverse(q)), 1),
        Family("mu[] scale[,] df", lambda mu, scale, df: cj.MultivariateStudentT(df, mu, scale), 1),
    ],
    "dwish dwishart": [
        Family("R[,] df", lambda rate, df: cj.Wishart(df, _inverse(rate)), 2),
        Family("S[,] df", lambda scale, df: cj.Wishart(df, scale), 2),
    ],
    "dinvwish": [
        Family("S[,] df", lambda scale, df: cj.InverseWishart(df, scale), 2),
        Family("R[,] df", lambda rate, df: cj.InverseWishart(df, _inverse(rate)), 2),
    ],
    "car.normal": [Family("adj[] weights[] num[] tau", _car_normal, 1, zeros=2)],
    "dcar_normal": [Family("adj[] weights[] num[] tau zero_mean", _car_normal, 1)],
    "car.proper": [Family("mu[] C[] adj[] num[] M[] tau gamma", spatial.proper, 1)],
    "spatial.exp": [Family("mu[] x[] y[] tau phi kappa", spatial.powered_exponential, 1)],
}
FORMS = {name: forms for names, forms in _FORMS.items() for name in names.split()}
_UNSUPPORTED = ("dnchisqr", "dnt", "dsample", "dscaled.wishart", "dmstate", "dlkj_corr_cholesky", "dCRP")


def family_named(name: str, keywords: Sequence[str | None] = ()) -> Family:
    if name == "dcar_normal" and "zero_mean" not in keywords:  # whose fifth argument is otherwise c
        raise ConjugoError(_ZERO_MEAN)
    if name in FORMS:
        fitting = (form for form in FORMS[name] if {None, *form.names} >= set(keywords))
        return next(fitting, FORMS[name][0])
    if name in _UNSUPPORTED or name.startswith(("car.", "dcar_", "mv.car", "spatial.")):
        raise ConjugoError("This distribution is not supported.")
    raise unknown_name("distribution", name, FORMS)


def _log_density(family: Family, distribution: Distribution, x: Expr) -> Expr:
    return distribution.log_probability(x - family.first)


def _quantile(family: Family, distribution: Distribution, chance: Expr) -> Expr:
    if isinstance(distribution, cj.Normal):
        return distribution.terms["loc"] + distribution.terms["scale"] * normal_quantile(chance)
    limits.check_size((100, chance.size, math.prod(distribution.batch_shape)))  # it may be searched for
    if distribution.variables or chance.variables:
        return numerical.quantile(distribution, chance) + family.first
    return ir.constant(distribution.quantile(chance.value) + family.first)


_QUESTIONS: dict[str, Callable[[Family, Distribution, Expr], Expr]] = {
    "logdensity.": _log_density,
    "d": lambda *given: ir.exp(_log_density(*given)),
    "p": lambda family, distribution, x: ir.exp(distribution.log_cdf(x - family.first)),
    "q": _quantile,
}


def function_named(name: str) -> Callable[..., Value] | None:
    """Such as dnorm, pnorm, qnorm and logdensity.norm, whose first argument is a value or a probability."""
    start = next((start for start in _QUESTIONS if name.startswith(start)), None)
    if start is None or (own := "d" + name.removeprefix(start)) not in FORMS:
        return None
    family = family_named(own)
    if family.rank and start in ("p", "q"):
        return None

    def answer(x: Expr, *arguments: Expr) -> Expr:
        return _QUESTIONS[start](family, family.distribution(arguments, set()), x)

    def function(*values: Value) -> Value:
        if len(values) != len(family.names) + 1:
            expected = ", ".join(["x", *family.names])
            raise ConjugoError(f"It takes ({expected}), but is given {len(values)} arguments.")
        if family.rank or any(family.ranks):
            first = with_rank(values[0], family.rank, "Its first argument")
            return apply_together(answer, REAL, first, *family.arranged(values[1:]))
        values = tuple(map(dropped, values))
        return elementwise(answer, of_rank(max(value.type.rank for value in values)), *values)

    return function
