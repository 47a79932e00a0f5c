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
    Multinomial,
    NegativeBinomial,
    Uniform,
)
from conjugo.distributions.algebra import log_choose
from conjugo.ir import Expr
from conjugo.reduce.conjugate.links import ONE, ZERO, Link, everywhere, may_be_nonzero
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


class BetaKernel(Kernel):
    """p^a (1 - p)^b. A child's statistics are its successes and failures."""

    suggested = "a Beta prior"
    priors: ClassVar = {Beta: lambda terms: (terms["a"], terms["b"]), Uniform: _unit_interval}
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
    }

    @classmethod
    def check(cls, match: Match) -> None:
        if not _is_probability(match.link, match.groups.live):
            raise match.refusal("it is scaled, shifted or raised to a power; only p or 1 - p is conjugate")

    def update(self, matches: Sequence[Match]) -> Distribution:
        counts = [
            map(match.groups.total, _oriented(match.link, *match.statistics()[:2])) for match in matches
        ]
        self.successes, self.failures = map(add_up, zip(*counts, strict=True))
        return built(Beta, a=self.prior[0] + self.successes, b=self.prior[1] + self.failures)

    def marginal(self, matches: Sequence[Match]) -> list[Expr | Rows]:
        a, b = self.prior
        concentration = self.parameter.distribution.arguments.get("concentration", a + b)
        return [
            merged(ir.log_rising(a, self.successes), self.shape),
            merged(ir.log_rising(b, self.failures), self.shape),
            -merged(ir.log_rising(concentration, ir.fold(self.successes + self.failures)), self.shape),
            *(match.groups.grand_total(match.statistics()[2]) for match in matches),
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
    priors: ClassVar = {Dirichlet: lambda terms: (terms["alpha"],)}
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
        category = ir.clip(ir.floor(value), 0, shape[-1] - 1) if groups.weights is not ONE else value
        return Groups(ir.fold(groups.index * shape[-1] + category), groups.weights, groups.rows, shape).total(
            ONE
        )

    def update(self, matches: Sequence[Match]) -> Distribution:
        self.counts = add_up(map(self._counts, matches))
        return built(Dirichlet, alpha=self.prior[0] + self.counts)

    def marginal(self, matches: Sequence[Match]) -> list[Expr | Rows]:
        (alpha,) = self.prior
        return [
            merged(ir.log_rising(alpha, self.counts), self.parameter.shape),
            -merged(ir.log_rising(alpha.sum(-1), ir.fold(self.counts.sum(-1))), self.shape),
            *(match.groups.grand_total(match.statistics()[1]) for match in matches),
        ]

    def conditional(self, link: Link) -> Distribution | None:
        return built(Dirichlet, alpha=link.pick(self.posterior.terms["alpha"], 1)) if link.plain else None

    def predictive(self, match: Match) -> Distribution | None:
        alpha = match.link.pick(self.posterior.terms["alpha"], 1)
        return match.child.predictive and match.child.predictive(match.terms, alpha)
