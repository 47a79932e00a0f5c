"""The distributions of BUGS as conjugo's families, and the functions that are named after them."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from conjugo import distributions as cj
from conjugo import ir
from conjugo.bugs.shapes import dropped, of_rank, with_rank
from conjugo.distributions import Distribution, uncommon
from conjugo.distributions.adjacency import read_graph
from conjugo.distributions.areas import ICAR
from conjugo.errors import ConjugoError, listed, unknown_name
from conjugo.ir import Expr
from conjugo.programs import limits, moves
from conjugo.programs.types import REAL
from conjugo.programs.values import Value, apply_together, elementwise

_MOST_COMPONENTS = 100

Alternatives = Mapping[str, tuple[str, Callable[[Expr], Expr]]]


class Family(NamedTuple):
    """`parameters` has their names, with [] after a vector and [,] after a matrix.

    `alternatives` are NIMBLE's other keywords, each with the parameter that it gives and how.
    """

    parameters: str
    build: Callable[..., Distribution]
    rank: int = 0  # of a value
    first: int = 0  # the number of the first category
    alternatives: Alternatives = {}
    weights: int | None = None  # the parameter that is divided by its sum

    @property
    def names(self) -> list[str]:
        return [word.partition("[")[0] for word in self.parameters.split()]

    @property
    def ranks(self) -> list[int]:
        return [word.count("[") + word.count(",") for word in self.parameters.split()]

    def distribution(self, arguments: Sequence[Expr], simplexes: set[Expr]) -> Distribution:
        """`simplexes` are the parameters whose rows sum to 1."""
        pairs = enumerate(arguments)
        return self.build(*(_shares(one, simplexes) if at == self.weights else one for at, one in pairs))

    def arranged(self, values: Sequence[Value], keywords: Sequence[str | None] = ()) -> list[Value]:
        """The arguments in the order of the parameters, each with its parameter's rank."""
        names, named = self.names, {}
        keywords = keywords or [None] * len(values)
        for keyword, value in zip(keywords, values, strict=True):
            if keyword in self.alternatives:
                keyword, convert = self.alternatives[keyword]
                value = elementwise(convert, value.type, value)
            if keyword is not None and (
                keyword not in names or named.setdefault(keyword, value) is not value
            ):
                raise ConjugoError(f"{keyword} is given twice, or is not one of {listed(names)}.")
        if len(values) != len(names):
            raise ConjugoError(f"It takes ({', '.join(names)}), but is given {len(values)} arguments.")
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


def _multivariate_normal(mean: Expr, precision: Expr) -> Distribution:
    if mean.shape[-1] != precision.shape[-1]:
        raise ConjugoError(
            f"The mean has size {mean.shape[-1]}, but the matrix has {precision.shape[-1]} columns."
        )
    cov = _uninverted(precision)
    return (
        cj.MultivariateNormal(mean, precision=precision) if cov is None else cj.MultivariateNormal(mean, cov)
    )


def _weibull(shape: Expr, rate: Expr) -> Distribution:
    return cj.Weibull(shape, scale=ir.fold(ir.exp(-ir.log(rate) / shape)))


def _hypergeometric(white: Expr, black: Expr, drawn: Expr, odds: Expr) -> Distribution:
    return uncommon.NoncentralHypergeometric(n=drawn, a=white, b=black, odds=odds)


def _normal_mixture(means: Expr, precisions: Expr, weights: Expr) -> Distribution:
    count = weights.shape[-1]
    if not means.shape[-1] == precisions.shape[-1] == count <= _MOST_COMPONENTS:
        raise ConjugoError(f"It takes three vectors of one length, which is at most {_MOST_COMPONENTS}.")

    def column(vector: Expr, at: int) -> Expr:
        return moves.take(vector, moves.positions_in(vector.shape)[..., at])

    return cj.Mixture(weights, [_normal(column(means, at), column(precisions, at)) for at in range(count)])


def _intrinsic(neighbours: Expr, weights: Expr, counts: Expr, precision: Expr) -> Distribution:
    """The car.normal of GeoBUGS, whose effects sum to zero."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    if any(one.variables or one.ndim > 1 for one in (neighbours, weights, counts)):
        raise ConjugoError("Its first three arguments must be data that no loop changes.")
    size, areas = counts.size, neighbours.value - 1
    counted = (counts.value >= 0).all() and not (counts.value % 1).any() and counts.value.sum() == areas.size
    if not counted or weights.shape != areas.shape or not np.isin(areas, np.arange(size)).all():
        raise ConjugoError(f"adj and weights need sum(num) elements each, and adj must be from 1 to {size}.")
    owners = np.repeat(np.arange(size), counts.value.astype(np.intp))
    graph = coo_array((weights.value, (owners, areas.astype(np.intp))), (size, size))
    if (graph.data <= 0).any() or connected_components(graph, directed=False)[0] > 1:
        raise ConjugoError("Only a connected map with positive weights is supported.")
    first, second, own = read_graph(graph).arranged(range(size), "adj", size).edges(range(size))
    return ICAR.from_arguments(
        {"sd": _sd(precision), "scaled": 0, "first": first, "second": second, "weights": own, "areas": size}
    )


def _reciprocal(x: Expr) -> Expr:
    return ir.fold(1 / x)


_SPREADS: Alternatives = {"sd": ("tau", lambda sd: sd**-2), "var": ("tau", _reciprocal)}
_SCALE: Alternatives = {"scale": ("rate", _reciprocal)}

_FAMILIES = {
    "dnorm": Family("mean tau", _normal, alternatives=_SPREADS),
    "dlnorm": Family(
        "meanlog taulog",
        lambda mean, tau: cj.LogNormal(mean, _sd(tau)),
        alternatives={f"{name}log": ("taulog", how) for name, (_, how) in _SPREADS.items()},
    ),
    "dt": Family(
        "mu tau df",
        lambda mu, tau, df: cj.StudentT(df, mu, _sd(tau)),
        alternatives={"sigma": _SPREADS["sd"], "sigma2": _SPREADS["var"]},
    ),
    "ddexp": Family("location rate", lambda at, rate: cj.Laplace(at, _reciprocal(rate)), alternatives=_SCALE),
    "dlogis": Family(
        "location rate", lambda at, rate: cj.Logistic(at, _reciprocal(rate)), alternatives=_SCALE
    ),
    "dunif": Family("min max", cj.Uniform),
    "dflat": Family("", cj.Flat),
    "dhalfflat": Family("", cj.HalfFlat),
    "dbeta": Family("shape1 shape2", cj.Beta),
    "dgamma": Family("shape rate", lambda a, rate: cj.Gamma(a, rate=rate), alternatives=_SCALE),
    "dexp": Family("rate", lambda rate: cj.Exponential(rate=rate), alternatives=_SCALE),
    "dchisqr dchisq": Family("df", lambda df: cj.Gamma(ir.fold(df / 2), rate=0.5)),
    "df": Family("n m", lambda n, m: cj.BetaPrime(n / 2, m / 2, m / n)),
    "dweib dweibull": Family("shape lambda", _weibull),
    "dgen.gamma dggamma": Family(
        "r lambda b", lambda r, rate, b: uncommon.GeneralisedGamma(shape=r, scale=_reciprocal(rate), power=b)
    ),
    "dpar": Family("alpha c", lambda shape, low: cj.Pareto(low, shape)),
    # The precision of a normal whose sd is s times a half t.
    "dscaled.gamma": Family("s df", lambda s, df: cj.BetaPrime(df / 2, 0.5, 1 / (df * s * s))),
    "dnormmix": Family("mu[] tau[] prob[]", _normal_mixture, weights=2),
    "dbern": Family("prob", cj.Bernoulli),
    "dbin dbinom": Family("prob size", lambda p, n: cj.Binomial(n, p)),
    "dbetabin": Family("a b size", lambda a, b, n: cj.BetaBinomial(n, a, b)),
    "dpois": Family("lambda", cj.Poisson),
    "dnegbin dnbinom": Family("prob size", lambda p, r: cj.NegativeBinomial(r, p)),
    "dhyper": Family("n1 n2 m1 psi", _hypergeometric),
    "dcat": Family("prob[]", cj.Categorical, first=1, weights=0),
    "dordered.logit": Family("mu c[]", cj.OrderedLogistic, first=1),
    "dordered.probit": Family("mu c[]", cj.OrderedProbit, first=1),
    "dmulti": Family("prob[] size", lambda p, n: cj.Multinomial(n, p), 1, weights=0),
    "ddirch ddirich": Family("alpha[]", cj.Dirichlet, 1),
    "dmnorm": Family("mean[] prec[,]", _multivariate_normal, 1),
    "dmnorm.vcov": Family("mean[] cov[,]", lambda mean, cov: _multivariate_normal(mean, ir.inv(cov)), 1),
    "dmt": Family("mu[] prec[,] df", lambda mu, q, df: cj.MultivariateStudentT(df, mu, _inverse(q)), 1),
    "dwish": Family("R[,] df", lambda rate, df: cj.Wishart(df, _inverse(rate)), 2),
    "car.normal": Family("adj[] weights[] num[] tau", _intrinsic, 1),
}
FAMILIES = {name: family for names, family in _FAMILIES.items() for name in names.split()}
_UNSUPPORTED = ("dnchisqr", "dnt", "dsample", "dscaled.wishart", "dmstate", "dloglik")


def family_named(name: str) -> Family:
    if name in FAMILIES:
        return FAMILIES[name]
    if name in _UNSUPPORTED or name.startswith(("car.", "mv.car", "spatial.")):
        raise ConjugoError("This distribution is not supported.")
    raise unknown_name("distribution", name, FAMILIES)


def _log_density(family: Family, distribution: Distribution, x: Expr) -> Expr:
    return distribution.log_probability(x - family.first)


def _quantile(family: Family, distribution: Distribution, chance: Expr) -> Expr:
    if isinstance(distribution, cj.Normal):
        from conjugo.stan.scalars import normal_quantile

        return distribution.terms["loc"] + distribution.terms["scale"] * normal_quantile(chance)
    if distribution.variables or chance.variables:
        raise ConjugoError("Apart from qnorm, a quantile is supported only for arguments that are data.")
    limits.check_size((100, chance.size, math.prod(distribution.batch_shape)))  # it may be searched for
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
    family = None if start is None else FAMILIES.get("d" + name.removeprefix(start))
    if start is None or family is None or (family.rank and start in ("p", "q")):
        return None

    def answer(x: Expr, *arguments: Expr) -> Expr:
        return _QUESTIONS[start](family, family.distribution(arguments, set()), x)

    def function(*values: Value) -> Value:
        if family.rank or any(family.ranks):
            first = with_rank(values[0], family.rank, "Its first argument")
            return apply_together(answer, REAL, first, *family.arranged(values[1:]))
        if len(values) != len(family.names) + 1:
            raise ConjugoError(
                f"It takes ({', '.join(['x', *family.names])}), but is given {len(values)} arguments."
            )
        values = tuple(map(dropped, values))
        return elementwise(answer, of_rank(max(value.type.rank for value in values)), *values)

    return function
