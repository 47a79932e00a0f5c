"""The Plan: a smaller model, the steps that restore what was removed, and the reason for every choice."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.errors import listed
from conjugo.graphs import Graph
from conjugo.ir import Array, Expr
from conjugo.model import Parameter, Structure, notebook
from conjugo.model.draft import Draft, Editor
from conjugo.model.graph import model_graph
from conjugo.model.structure import Term
from conjugo.reduce.monotone import through_monotone

if TYPE_CHECKING:
    from conjugo.reduce.latent.rule import LatentRoute
    from conjugo.reduce.latent.selection import Analyses
    from conjugo.reduce.latent.system import LatentSystem

USUAL_DRAWS = 4000  # by which a step judges whether to compile, since it is asked for them in blocks


class Step(ABC):
    """How removed variables come back: their joint distribution, given the variables left after them.

    The model's log density before the step is that after it plus `log_density`, constants included.
    """

    names: tuple[str, ...]
    given: frozenset[str]
    removes = True  # False if the variables are only written in other coordinates, and still sampled

    @abstractmethod
    def draw(
        self, draws: Mapping[str, Array], count: int, generator: np.random.Generator
    ) -> dict[str, Array]:
        """One draw of each of `names` for each of `count` draws of `given`."""

    @property
    @abstractmethod
    def log_density(self) -> Expr:
        """The log conditional density, in the variables of `names` and `given`."""

    def closed_form(self, expr: Expr, plan: Plan) -> Distribution | None:
        """The posterior of an expression of these variables, if it has a closed form."""
        return None

    def predictive(self, distribution: Distribution, plan: Plan) -> Distribution | None:
        """`distribution` averaged over the posterior of these variables, if that has a closed form."""
        return None

    def update(self, parameter: Parameter, plan: Plan) -> str | None:
        """The prior and the exact posterior in words, where the rule could not yet give them."""
        return None


class Conditional(Step):
    """A variable whose conditional is a `Distribution`."""

    def __init__(self, symbol: Expr, distribution: Distribution) -> None:
        self.symbol, self.distribution = symbol, distribution
        self.names, self.given = (symbol.attr.name,), distribution.variables

    def draw(
        self, draws: Mapping[str, Array], count: int, generator: np.random.Generator
    ) -> dict[str, Array]:
        numeric = self.distribution.at_draws(draws, count, self.symbol.shape)
        return {self.names[0]: numeric.draw(generator, (count, *self.symbol.shape))}

    @property
    def log_density(self) -> Expr:
        return self.distribution.log_density(self.symbol).sum()


class Substitution(Step):
    """Variables that are functions of new ones. `log_density` is minus those functions' log Jacobian."""

    removes = False

    def __init__(self, values: Mapping[str, Expr], log_jacobian: Expr) -> None:
        self.values, self._log_jacobian = dict(values), log_jacobian
        self.names = tuple(values)
        self.given = ir.variables_in(values.values())

    def draw(
        self, draws: Mapping[str, Array], count: int, generator: np.random.Generator
    ) -> dict[str, Array]:
        return dict(zip(self.names, ir.evaluate_draws(list(self.values.values()), draws, count), strict=True))

    @property
    def log_density(self) -> Expr:
        return -self._log_jacobian


class Reduction(Editor):
    """A plan in the making. Rules change `structure`, and never remove the variables in `keep`.

    With `thorough`, they integrate whatever they can, even where sampling it would be quicker.
    """

    def __init__(
        self,
        structure: Structure,
        keep: frozenset[str] = frozenset(),
        thorough: bool = False,
        rules: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(structure)
        self.model = structure  # as the user wrote it
        self.keep, self.thorough = keep, thorough
        self.steps: list[Step] = []
        self.rules: dict[str, str] = dict(rules or {})
        self.reasons: dict[str, str] = {}
        self.may_factorise = self.may_leave_latents = False  # see `reduce.latent`
        self.analyses: Analyses = {}
        self.systems: dict[tuple, LatentSystem] = {}  # by their variables and terms
        self.latent: LatentRoute | None = None

    @property
    def draft(self) -> Draft:
        """The model so far. A rule that goes variable by variable reads this, as `structure` is a copy."""
        return self._draft

    def apply(self, structure: Structure, steps: Iterable[Step], rules: Mapping[str, str]) -> None:
        """Record a rewrite. `rules` says, for each variable or response that it touched, what was done."""
        self.structure = structure
        self._record(steps, rules)

    def exchange(
        self, old: Iterable[Term], new: Iterable[Term], steps: Iterable[Step], rules: Mapping[str, str]
    ) -> None:
        """The same for a rewrite of a few terms, in a time that does not grow with the model."""
        self.draft.remove(old)
        self.draft.add(*new)
        self._record(steps, rules)

    def _record(self, steps: Iterable[Step], rules: Mapping[str, str]) -> None:
        self.steps += steps
        for name, rule in rules.items():
            self.rules[name] = f"{self.rules[name]}; {rule}" if name in self.rules else rule

    def branch(self) -> Reduction:
        """A copy on which to try some rules."""
        other = copy(self)
        other.steps, other.rules, other.reasons = list(self.steps), dict(self.rules), dict(self.reasons)
        return other

    def adopt(self, other: Reduction) -> None:
        """Go on from where a branch ended."""
        self.structure, self.steps = other.structure, other.steps
        self.rules, self.reasons = other.rules, other.reasons

    def decline(self, name: str, reason: str) -> None:
        """Say why a variable stays, and what change would allow its removal. The first reason stands."""
        self.reasons.setdefault(name, reason)


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """What happens to each variable. `exact`, `integrated` and `sampled` list their names.

    `reduced` has the marginal density of what remains, with every constant, and `steps` are in the order of
    removal. `compact` is the model with its rows summarised but no variable removed. `latent` is set if what
    remains is a latent Gaussian model, for the sampler of those.
    """

    model: Structure
    compact: Structure
    reduced: Structure
    steps: tuple[Step, ...] = ()
    rules: Mapping[str, str] = field(default_factory=dict)
    reasons: Mapping[str, str] = field(default_factory=dict)
    latent: LatentRoute | None = None

    @cached_property
    def step_numbers(self) -> dict[str, int]:
        """For each variable that was removed, the position of the step that restores it."""
        return {name: at for at, step in enumerate(self.steps) for name in step.names}

    @cached_property
    def _first_removal(self) -> dict[str, int]:
        return {name: at for at, step in reversed(list(enumerate(self.steps))) for name in step.names}

    def first_step(self, names: Iterable[str]) -> Step | None:
        """The first step that removed one of these variables."""
        positions = [self._first_removal[name] for name in names if name in self._first_removal]
        return self.steps[min(positions)] if positions else None

    def step_of(self, name: str) -> Step | None:
        return self.steps[self.step_numbers[name]] if name in self.step_numbers else None

    @cached_property
    def _status(self) -> dict[str, str]:
        status = dict.fromkeys(self.reduced.parameters, "sampled")
        for step in reversed(self.steps):
            given = {status[name] for name in step.given}
            if given <= {"exact"}:
                word = "exact"
            else:
                word = "integrated" if step.removes or "sampled" not in given else "sampled"
            status |= dict.fromkeys(step.names, word)
        vars(self)["_status"] = status  # the steps consult it as they look for their closed forms
        self._demote_mixtures(status)
        return status

    def _demote_mixtures(self, status: dict[str, str]) -> None:
        """A posterior that is a mixture over discrete unknowns is exact only if it can be written down."""
        mixed = {name for name, one in self.model.parameters.items() if one.symbol.attr.integer}
        for step in reversed(self.steps):
            if mixed.isdisjoint(step.given):
                continue
            mixed.update(step.names)
            for name in step.names:
                known = self.model.parameters.get(name)
                if status[name] == "exact" and known and step.closed_form(known.symbol, self) is None:
                    status[name] = "integrated"

    @cached_property
    def _reported_status(self) -> dict[str, str]:
        """Only a variable with a closed form is called exact. Finding one takes time, so this is put off."""
        return {
            name: "integrated"
            if self._status[name] == "exact" and self.closed_form(one.symbol) is None
            else self._status[name]
            for name, one in self.model.parameters.items()
        }

    def _with_status(self, word: str) -> list[str]:
        return [name for name, status in self._reported_status.items() if status == word]

    @property
    def exact(self) -> list[str]:
        """The variables whose posterior has a closed form."""
        return self._with_status("exact")

    @property
    def integrated(self) -> list[str]:
        """The variables that are integrated out, and drawn afterwards from their conditional distribution."""
        return self._with_status("integrated")

    @property
    def sampled(self) -> list[str]:
        """The variables that are left to the sampler."""
        return [name for name in self.model.parameters if self._status[name] == "sampled"]

    @property
    def graph(self) -> Graph:
        """The model's dependency graph, with each variable marked exact, integrated or sampled."""
        return model_graph(self.model, self._reported_status)

    def closed_form(self, expr: Expr) -> Distribution | None:
        """The posterior of an expression in closed form, if it has one."""
        if (step := self._exact_step(expr.variables)) is None:
            return None
        if expr.op != "variable":
            return step.closed_form(expr, self) or through_monotone(expr, self.closed_form)
        if expr not in self._closed_forms:
            self._closed_forms[expr] = step.closed_form(expr, self)
        return self._closed_forms[expr]

    @cached_property
    def _closed_forms(self) -> dict[Expr, Distribution | None]:
        return {}

    def predictive(self, distribution: Distribution) -> Distribution | None:
        """The posterior predictive of a distribution in closed form, if it has one."""
        step = self._exact_step(distribution.variables)
        if step is not None:
            return step.predictive(distribution, self)
        return None if distribution.variables else distribution

    def _exact_step(self, names: frozenset[str]) -> Step | None:
        """The first step, provided that all of these variables are exact."""
        if any(self._status.get(name) != "exact" for name in names):
            return None
        return self.first_step(names)

    def explain(self, name: str) -> str:
        """What was done to a variable and by which rule or, if it is sampled, why.

        Args:
            name: The variable.
        """
        reason = self.reasons.get(name) if self._status.get(name) == "sampled" else None
        step = self.step_of(name)
        update = (
            step.update(self.model.parameters[name], self) if step and name in self.model.parameters else None
        )
        return "; ".join(filter(None, [update, self.rules.get(name), reason]))

    def rows(self) -> list[tuple[str, str, str]]:
        """A (name, status, explanation) for each variable, and for each response that was rewritten."""
        words = {"integrated": "integrated out"}
        rows = [
            (name, words.get(status, status), self.explain(name))
            for name, status in self._reported_status.items()
        ]
        return rows + [
            (term.name, "observed", self.rules[term.name])
            for term in self.model.observations
            if term.name in self.rules
        ]

    def headline(self) -> str:
        parts = {"exact": self.exact, "integrated out": self.integrated, "sampled": self.sampled}
        return (
            "; ".join(f"{word}: {listed(names, 8)}" for word, names in parts.items() if names)
            or "no unknowns"
        )

    def __repr__(self) -> str:
        rows = self.rows()
        widths = [max((len(row[column]) for row in rows), default=0) for column in (0, 1)]
        lines = [
            f"{name:<{widths[0]}}  {status:<{widths[1]}}  {text}".rstrip() for name, status, text in rows
        ]
        return "\n".join(lines) or "The model has no unknowns."

    def _repr_html_(self) -> str:
        table = notebook.table([("variable", "treatment", "how, or why"), *self.rows()])
        return notebook.display(table or notebook.sentences([repr(self)]))
