"""The beta and Dirichlet kernels: probabilities, updated by counts."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from conjugo import ir
from conjugo.distributions import (
    Bernoulli,
    Beta,
    BetaBinomial,
    BetaNegativeBinomial,
    Binomial,
    Categorical,
    Dirichlet,
    DirichletMultinomial,
    Distribution,
    Geometric,
    Multinomial,
    NegativeBinomial,
    Uniform,
)
from conjugo.distributions.algebra import log_beta, log_choose, pick, times
from conjugo.distributions.conditions import columns
from conjugo.distributions.geometric import BetaGeometric
from conjugo.distributions.improper import ImproperBeta, ImproperDirichlet
from conjugo.ir import Expr
from conjugo.reduce.conjugate.forms import NoFormError, as_product, form_of, one_number
from conjugo.reduce.conjugate.links import ONE, ZERO, Link, NotConjugateError, everywhere, may_be_nonzero
from conjugo.reduce.conjugate.rows import Rows
from conjugo.reduce.conjugate.sums import Groups, merged
from conjugo.reduce.conjugate.table import Child, Kernel, Match, Terms, add_up, built


def _unit_interval(terms: Terms) -> tuple[Expr, ...] | None:
    low, high = terms.values()
    fits = not (low.variables or high.variables) and (low.value == 0).all() and (high.value == 1).all()
    return (ONE, ONE) if fits else None


def _is_probability(link: Link, live: np.ndarray | None = None) -> bool:
    """Whether each entry is p or 1 - p."""
    if link.plain:
        return True
    if link.power != 1 or link.scale.variables:
        return False
    scale = link.scale.value
    complement = ir.is_fixed(link.shift) and (scale == -1) & (link.shift.value == 1)
    fits = ((scale == 1) & ~may_be_nonzero(link.shift)) | complement
    return bool(fits.all()) if live is None else everywhere(fits, live)


def _oriented(link: Link, first: Expr, second: Expr) -> tuple[Expr, Expr]:
    """The pair, swapped for the entries that are 1 - p."""
    flipped = ir.fold(link.scale < 0) if link.scale is not ONE else ZERO
    if flipped.literal is not None:
        return (second, first) if flipped.literal else (first, second)
    return ir.where(flipped, second, first), ir.where(flipped, first, second)


def _in_one_probability(chances: Expr) -> Terms:
    """Chances that are each factor * p^successes * (1 - p)^failures, as Hardy and Weinberg's are."""
    if chances.op == "take" and chances.attr + len(chances.args) <= chances.args[0].ndim:
        terms = _in_one_probability(chances.args[0])
        return {**terms, "p": ir.rebuild(chances, [terms["p"], *chances.args[1:]])}
    parts = columns(chances) if chances.op == "concatenate" else []
    nodes = ir.walk(parts, stop=lambda node: ir.is_fixed(node) or not _is_arithmetic(node))
    sources = [node for node in nodes if node.variables and not _is_arithmetic(node)]
    if len(sources) != 1 or sources[0].shape != chances.shape[:-1]:
        raise NoFormError
    products = [as_product(form_of(part, sources[0])) for part in parts]
    factor, successes, failures = np.array([(one_number(one.factor), one.a, one.b) for one in products]).T
    trial = np.array([[0.137], [0.519], [0.873]])
    totals = (factor * trial**successes * (1 - trial) ** failures).sum(-1)
    if min(factor.min(), successes.min(), failures.min()) < 0 or np.abs(totals - 1).max() > 1e-12:
        raise NoFormError
    numbers = {"successes": successes, "failures": failures, "factor": factor}
    return {"p": sources[0], **{name: ir.constant(values) for name, values in numbers.items()}}


def _is_arithmetic(node: Expr) -> bool:
    return node.operation.elementwise or node.operation.broadcasts


def _of_category(y: Expr, terms: Terms) -> tuple[Expr, ...]:
    return pick(terms["successes"], y), pick(terms["failures"], y), ir.log(pick(terms["factor"], y))


def _of_counts(y: Expr, terms: Terms) -> tuple[Expr, ...]:
    ways = ir.lgamma(terms["n"] + 1) + (times(y, ir.log(terms["factor"])) - ir.lgamma(y + 1)).sum(-1)
    return (y * terms["successes"]).sum(-1), (y * terms["failures"]).sum(-1), ways


def _category_predictive(terms: Terms, a: Expr, b: Expr) -> Distribution:
    a, b, successes, failures = a[..., None], b[..., None], terms["successes"], terms["failures"]
    logs = (
        ir.log_rising(a, successes) + ir.log_rising(b, failures) - ir.log_rising(a + b, successes + failures)
    )
    return built(Categorical, p=terms["factor"] * ir.exp(logs))


class BetaKernel(Kernel):
    """p^a (1 - p)^b. A child's statistics are its successes and failures."""

    suggested = "a Beta prior"
    priors: ClassVar = {
        Beta: lambda terms: (terms["a"], terms["b"]),
        ImproperBeta: lambda terms: (terms["a"], terms["b"]),
        Uniform: _unit_interval,
    }
    children: ClassVar = {
        Bernoulli: Child("p", lambda y, _: (y, 1 - y, ZERO), lambda _, a, b: built(Bernoulli, p=a / (a + b))),
        Binomial: Child(
            "p",
            lambda y, terms: (y, terms["n"] - y, log_choose(terms["n"], y)),
            lambda terms, a, b: built(BetaBinomial, n=terms["n"], a=a, b=b),
        ),
        NegativeBinomial: Child(
            "p",
            lambda y, terms: (terms["r"], y, ir.log_rising(terms["r"], y) - ir.lgamma(y + 1)),
            lambda terms, a, b: built(BetaNegativeBinomial, r=terms["r"], a=a, b=b),
        ),
        Geometric: Child(
            "p",
            lambda y, terms: (ONE, y - terms["minimum"], ZERO),
            lambda terms, a, b: built(BetaGeometric, a=a, b=b, minimum=terms["minimum"]),
            survival=lambda y, terms: (ZERO, y - terms["minimum"], ZERO),
        ),
        Categorical: Child("p", _of_category, _category_predictive),
        Multinomial: Child("p", _of_counts),
    }

    @classmethod
    def terms_of(cls, distribution: Distribution) -> Terms:
        if type(distribution) not in (Categorical, Multinomial):
            return distribution.terms
        try:
            return {**distribution.terms, **_in_one_probability(distribution.terms["p"])}
        except NoFormError:
            raise NotConjugateError(
                f"the probabilities of a {distribution.family} are conjugate to a Beta only if each is a "
                "multiple of p**a * (1 - p)**b, for one p"
            ) from None

    @classmethod
    def check(cls, match: Match) -> None:
        if not _is_probability(match.link, match.groups.live):
            raise match.refusal("it is scaled, shifted or raised to a power; only p or 1 - p is conjugate")

    def update(self, matches: Sequence[Match]) -> Distribution:
        counts = [
            map(match.groups.total, _oriented(match.link, *match.statistics()[:2])) for match in matches
        ]
        self.successes, self.failures = map(add_up, zip(*counts, strict=True))
        a, b = ir.fold(self.prior[0] + self.successes), ir.fold(self.prior[1] + self.failures)
        self.require_proper(matches, (a, "its data have no successes"), (b, "its data have no failures"))
        return built(Beta, a=a, b=b)

    def marginal(self, matches: Sequence[Match]) -> list[Expr | Rows]:
        rest = [match.groups.grand_total(match.statistics()[2]) for match in matches]
        if not self.parameter.distribution.proper:
            return [merged(log_beta(*self.posterior.terms.values()), self.shape), *rest]
        a, b = self.prior
        concentration = self.parameter.distribution.arguments.get("concentration", a + b)
        return [
            merged(ir.log_rising(a, self.successes), self.shape),
            merged(ir.log_rising(b, self.failures), self.shape),
            -merged(ir.log_rising(concentration, ir.fold(self.successes + self.failures)), self.shape),
            *rest,
        ]

    def _picked(self, link: Link) -> tuple[Expr, Expr]:
        return _oriented(link, *map(link.pick, self.posterior.terms.values()))

    def conditional(self, link: Link) -> Distribution | None:
        if not _is_probability(link):
            return None
        a, b = self._picked(link)
        return built(Beta, a=a, b=b)

    def predictive(self, match: Match) -> Distribution | None:
        return match.child.predictive and match.child.predictive(match.terms, *self._picked(match.link))


class DirichletKernel(Kernel):
    """The product of p[k]^alpha[k]. A child's statistic is its category, or its count in each."""

    event_ndim = 1
    suggested = "a Dirichlet prior"
    priors: ClassVar = dict.fromkeys((Dirichlet, ImproperDirichlet), lambda terms: (terms["alpha"],))
    children: ClassVar = {
        Categorical: Child(
            "p",
            lambda y, _: (y, ZERO),
            lambda _, alpha: built(Categorical, p=alpha / alpha.sum(-1, keepdims=True)),
        ),
        Multinomial: Child(
            "p",
            lambda y, terms: (y, ir.lgamma(terms["n"] + 1) - ir.lgamma(y + 1).sum(-1)),
            lambda terms, alpha: built(DirichletMultinomial, n=terms["n"], alpha=alpha),
        ),
    }

    @classmethod
    def stand_in(cls, symbol: Expr) -> Expr:
        return ir.broadcast_to(1 / symbol.shape[-1], symbol.shape)

    @classmethod
    def check(cls, match: Match) -> None:
        if not match.link.plain:
            raise match.refusal("it is scaled or mixed with something; only the vector itself is conjugate")

    def _counts(self, match: Match) -> Expr:
        groups, value, shape = match.groups, match.statistics()[0], self.parameter.shape
        if match.rows.distribution.event_ndim:
            return groups.scattered(value, shape[-1:])
        # A row that does not count may hold any number.
        is_checked = groups.weights is ONE and (ir.is_fixed(value) or ir.bounds(value).integer)
        category = value if is_checked else ir.clip(ir.floor(value), 0, shape[-1] - 1)
        return Groups(ir.fold(groups.index * shape[-1] + category), groups.weights, groups.rows, shape).total(
            ONE
        )

    def update(self, matches: Sequence[Match]) -> Distribution:
        self.counts = add_up(map(self._counts, matches))
        alpha = ir.fold(self.prior[0] + self.counts)
        if not self.parameter.distribution.proper:
            self.require_proper(matches, (-ir.max(-alpha, -1), "some category has no count"))
        return built(Dirichlet, alpha=alpha)

    def marginal(self, matches: Sequence[Match]) -> list[Expr | Rows]:
        rest = [match.groups.grand_total(match.statistics()[1]) for match in matches]
        if not self.parameter.distribution.proper:
            alpha = self.posterior.terms["alpha"]
            return [ir.lgamma(alpha).sum(-1) - ir.lgamma(alpha.sum(-1)), *rest]
        (alpha,) = self.prior
        return [
            merged(ir.log_rising(alpha, self.counts), self.parameter.shape),
            -merged(ir.log_rising(alpha.sum(-1), ir.fold(self.counts.sum(-1))), self.shape),
            *rest,
        ]

    def conditional(self, link: Link) -> Distribution | None:
        return built(Dirichlet, alpha=link.pick(self.posterior.terms["alpha"], 1)) if link.plain else None

    def predictive(self, match: Match) -> Distribution | None:
        alpha = match.link.pick(self.posterior.terms["alpha"], 1)
        return match.child.predictive and match.child.predictive(match.terms, alpha)
