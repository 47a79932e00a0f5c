"""The shape of the conjugacy table: a kernel, the priors that have it, and the children that keep it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.errors import ConjugoError
from conjugo.ir import Expr
from conjugo.model import Parameter
from conjugo.model.likelihood import log_likelihood
from conjugo.reduce.conjugate.links import ZERO, Link, NotConjugateError, everywhere, leading, may_be_nonzero
from conjugo.reduce.conjugate.rows import Remnant, Rows
from conjugo.reduce.conjugate.sums import Groups

Terms = Mapping[str, Expr]
Statistics = Callable[[Expr, Terms], tuple[Expr, ...]]


@dataclass(frozen=True)
class Child:
    """How one family updates a kernel.

    The variable must enter only the term `role`, and the kernel is in that term to the `power`. From a row's
    value and terms, `statistics` gives what the kernel adds up, then the rest of the log density; `survival`
    does the same for a row censored on the right. `predictive` takes the terms and the kernel's parameters.
    `fit.explain()` calls the same three on symbols, and prints what they return.
    """

    role: str
    statistics: Statistics
    predictive: Callable[..., Distribution] | None = None
    power: float = 1
    survival: Statistics | None = None


@dataclass(frozen=True, eq=False)
class Match:
    """Rows that read a variable through a link that its kernel allows."""

    rows: Rows
    child: Child
    terms: Terms
    link: Link
    groups: Groups

    def statistics(self) -> tuple[Expr, ...]:
        value, censored = self.rows.response, self.rows.censored
        seen = self.child.statistics(value, self.terms)
        if censored is None or self.child.survival is None:
            return seen
        pairs = zip(seen, self.child.survival(value, self.terms), strict=True)
        return tuple(one if one is other else ir.where(censored, other, one) for one, other in pairs)

    def log_likelihood(self, symbol: Expr, value: Expr) -> Expr:
        """Of each element's rows at a value, from densities that stay exact for huge counts.

        Any other variable must be read only by rows that do not count.
        """
        rows = self.rows
        others = {
            leaf: ir.broadcast_to(0.5, leaf.shape)
            for leaf in ir.leaves(rows.distribution.inputs).values()
            if leaf.variables
        }
        known = rows.distribution.map(lambda expr, _: ir.replace([expr], others | {symbol: value})[0], False)
        if isinstance(known, Remnant) or rows.censored is not None:
            return self.groups.total(ir.fold(log_likelihood(known, rows.value, rows.censored)))
        return self.groups.total(ir.constant(known.logpdf(rows.response)))

    def refusal(self, problem: str) -> NotConjugateError:
        return NotConjugateError(f"in the {self.child.role} of {self.rows.label}, {problem}")

    def require_multiple(self) -> None:
        """Refuse all but a positive multiple of a power of the variable."""
        link, live = self.link, self.groups.live
        if link.shift is not ZERO and not everywhere(~may_be_nonzero(link.shift), live):
            raise self.refusal("something is added to it; only a multiple of it is conjugate")
        if ir.is_fixed(link.scale) and not everywhere(link.scale.value >= 0, live):
            raise self.refusal("it is multiplied by a negative number")


class ImproperError(ConjugoError):
    """A posterior with no finite integral. `wrong` flags the elements at fault."""

    prior: Distribution | None = None  # as it was read, if not as it was written

    def __init__(self, wrong: np.ndarray, problem: str) -> None:
        super().__init__(problem)
        self.wrong = wrong


class Kernel(ABC):
    """One block of the table. An instance is the update of one variable by its children.

    `priors` reads the kernel's parameters from each family's terms, or gives None if they do not fit.
    """

    priors: ClassVar[Mapping[type[Distribution], Callable[[Terms], tuple[Expr, ...] | None]]]
    children: ClassVar[Mapping[type[Distribution], Child]]
    event_ndim: ClassVar[int] = 0
    is_location: ClassVar[bool] = False
    suggested: ClassVar[str]  # the prior to name where another was declined

    posterior: Distribution

    def __init__(self, parameter: Parameter, prior: tuple[Expr, ...], matches: Sequence[Match]) -> None:
        self.parameter, self.prior = parameter, prior
        self.rows = [match.rows for match in matches]
        self.shape = leading(parameter.shape, self.event_ndim)
        self.posterior = self.update(matches)

    @classmethod
    def terms_of(cls, distribution: Distribution) -> Terms:
        return distribution.terms

    @classmethod
    def suggestion(cls, match: Match) -> str:
        return cls.suggested

    @classmethod
    def stand_in(cls, symbol: Expr) -> Expr:
        """A valid value of the variable, for rows that then count for nothing."""
        return ir.broadcast_to(0.5, symbol.shape)

    @classmethod
    @abstractmethod
    def check(cls, match: Match) -> None:
        """Raise NotConjugateError unless the link is allowed."""

    @abstractmethod
    def update(self, matches: Sequence[Match]) -> Distribution:
        """The conditional distribution of the variable."""

    @abstractmethod
    def marginal(self, matches: Sequence[Match]) -> list[Expr | Rows]:
        """Terms that sum to the log integral of the prior times these rows' likelihood."""

    @abstractmethod
    def conditional(self, link: Link) -> Distribution | None:
        """The conditional distribution of an expression of the variable."""

    @abstractmethod
    def predictive(self, match: Match) -> Distribution | None:
        """The distribution of each new row, averaged over the variable's conditional distribution."""

    def left_by(self, matches: Sequence[Match], remnant: Distribution) -> Rows:
        """A remnant as one row for each element, named after the rows that it came from."""
        label = " and ".join(match.rows.label for match in matches)
        return Rows(matches[0].rows.name, label, remnant, ir.zeros(self.shape))

    def guards(self, matches: Sequence[Match]) -> list[Expr]:
        """Counts of the ways in which the other unknowns make the prior or a row invalid."""
        found = [(1 - test).sum() for test in _conditions(self.parameter.distribution, self.parameter.name)]
        return found + [
            match.groups.grand_total(ir.logical_not(test))
            for match in matches
            for test in self.conditions(match)
        ]

    def conditions(self, match: Match) -> list[Expr]:
        distribution, name = match.rows.distribution, self.parameter.name
        if distribution.variables <= {name} or isinstance(distribution, Remnant):
            return []
        limits = distribution.support.conditions(match.rows.response) if match.rows.value.size else []
        own = [test for test in limits if test.variables and name not in test.variables]
        return _conditions(distribution, name) + own

    def require_proper(self, matches: Sequence[Match], *needs: tuple[Expr, str]) -> None:
        """Under an improper prior, each element needs data, and each of `needs` must be above 0."""
        if self.parameter.distribution.proper:
            return
        if not all(match.groups.fixed for match in matches):
            raise NotConjugateError(
                "its prior is improper and unknowns choose its rows, so it may be left with none; "
                "give it a proper prior"
            )
        touched = np.logical_or.reduce([match.groups.touched for match in matches])
        if not touched.all():
            raise ImproperError(~touched, "no row informs it")
        for value, problem in needs:
            if ir.is_fixed(value) and (wrong := np.broadcast_to(~(value.value > 0), self.shape)).any():
                raise ImproperError(wrong, problem)


def _conditions(distribution: Distribution, name: str) -> list[Expr]:
    """The tests on those arguments that depend on unknowns, but not on the variable."""
    return [
        test
        for key, value in distribution.arguments.items()
        if isinstance(value, Expr) and value.variables and name not in value.variables
        for test in distribution.domains[key].conditions(value)
    ]


def add_up(terms: Iterable[Expr]) -> Expr:
    return ir.fold(sum(terms, ZERO))


def built(family: type[Distribution], **arguments: Expr) -> Distribution:
    """A distribution, unchecked, with numbers wherever they are known."""
    return family.from_arguments({name: ir.fold(value) for name, value in arguments.items()}, check=False)
