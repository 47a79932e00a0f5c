"""A posterior read from a file. What it showed comes from the file; what it does next, from today's rules."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr
from conjugo.model import Structure
from conjugo.reduce import Plan, make_plan
from conjugo.results import Diagnostics, Marginal, Posterior, Sample


@dataclass(frozen=True)
class PlanRecord:
    """What a plan did. `rewritten` says whether it removed any variable or changed any coordinates."""

    status: Mapping[str, str]
    explanations: Mapping[str, str]
    reasons: Mapping[str, str]
    rewritten: bool


class RecordedPlan(Plan):
    """It prints as recorded. Its steps and reduced model are those of a plan made when they are needed."""

    def __init__(
        self,
        model: Structure,
        compact: Structure,
        record: PlanRecord,
        exact: Mapping[Expr, Distribution | None],
        current: Callable[[], Plan],
    ) -> None:
        vars(self).update(model=model, compact=compact, rules=record.explanations, reasons=record.reasons)
        vars(self).update(_status=record.status, _reported_status=record.status)
        self.record, self._stored_exact, self._current = record, exact, current

    @property
    def reduced(self) -> Structure:
        return self._current().reduced

    @property
    def steps(self) -> Any:
        return self._current().steps

    def explain(self, name: str) -> str:
        return self.rules.get(name, "")

    def _were_removed(self, names: frozenset[str]) -> bool:
        return all(self._status.get(name) != "sampled" for name in names)

    def closed_form(self, expr: Expr) -> Distribution | None:
        if expr in self._stored_exact:
            return self._stored_exact[expr]
        return self._current().closed_form(expr) if self._were_removed(expr.variables) else None

    def predictive(self, distribution: Distribution) -> Distribution | None:
        return (
            self._current().predictive(distribution) if self._were_removed(distribution.variables) else None
        )


def working_names(plan: Plan) -> list[str]:
    """The sampled variables that are the plan's own, such as standardised effects."""
    return [name for name in plan.reduced.parameters if name not in plan.model.parameters]


def plan_given(model: Structure, compact: Structure, known: Iterable[str]) -> Plan | None:
    """A plan that draws every other parameter exactly, given those that are `known`."""
    known = set(known)
    plan = make_plan(model, keep=known, thorough=True, compact=compact)
    return plan if plan.reduced.parameters.keys() == known else None


def within_bounds(values: Array, symbol: Expr) -> bool:
    """Compiled code trusts a variable's bounds when it indexes."""
    low, high, integer = ir.bounds(symbol)
    if integer:
        return bool(((values >= low) & (values <= high) & (values == np.floor(values))).all())
    return not ((values < low) | (values > high)).any()


class RestoredPosterior(Posterior):
    """`sample.values` has the draws of parameters to compute with, and `shown` those of every quantity.

    `working` has the sampler's draws in the plan's own coordinates. They are used only if today's plan turns
    them into the stored draws, which shows that it is the same plan.
    """

    plan: RecordedPlan
    _OTHER_PLANS = ({"latent": False}, {"thorough": True}, {"thorough": True, "latent": False})

    def __init__(
        self,
        structures: tuple[Structure, Structure],
        record: PlanRecord,
        exact: Mapping[Expr, Distribution | None],
        sample: Sample,
        shown: Mapping[Expr, Array],
        working: Sequence[Array],
        diagnostics: Diagnostics,
    ) -> None:
        super().__init__(RecordedPlan(*structures, record, exact, partial(getattr, self, "_current")), sample)
        self.shown, self.working, self.diagnostics = shown, working, diagnostics

    def _planned(self, **options: Any) -> Plan:
        plan = self.plan
        return make_plan(plan.model, reduce=plan.record.rewritten, compact=plan.compact, **options)

    def _is_recorded(self, plan: Plan) -> bool:
        return plan.sampled == self.plan.sampled and len(working_names(plan)) == len(self.working)

    @cached_property
    def _nearest(self) -> Plan:
        """Of today's plans, one that samples what the recorded one did, if any."""
        ordinary = self._planned()
        if self._is_recorded(ordinary):
            return ordinary
        others = (self._planned(**options) for options in self._OTHER_PLANS)
        return next(filter(self._is_recorded, others), ordinary)

    @cached_property
    def _replay(self) -> Posterior | None:
        """The posterior as it was first made, if today's plan gives the stored draws again."""
        plan, stored = self._nearest, self.sample.values
        names = working_names(plan)
        if len(names) != len(self.working):
            return None
        known = {**stored, **dict(zip(names, self.working, strict=True))}
        for name, parameter in plan.reduced.parameters.items():
            if name not in known or known[name].shape != (self.sample.count, *parameter.shape):
                return None
            if not within_bounds(known[name], parameter.symbol):
                return None
        replay = Posterior(plan, replace(self.sample, values={n: known[n] for n in plan.reduced.parameters}))
        for name, values in stored.items():
            slack = 1e-8 * values.std(axis=0)
            if not np.allclose(replay.values([name])[name], values, rtol=1e-13, atol=slack):
                return None
        return replay

    @cached_property
    def _current(self) -> Plan:
        """Today's plan, in the user's own coordinates unless the stored ones still fit it."""
        plan = self._nearest
        if not working_names(plan) or self._replay:
            return plan
        moved = {name for step in plan.steps if not step.removes for name in step.names}
        plan = self._planned(keep=moved & self.model.parameters.keys())
        return self._planned(keep=self.model.parameters) if working_names(plan) else plan

    @cached_property
    def _rest(self) -> Posterior:
        """Where the parameters that were too large to store come from."""
        if self._replay:
            return self._replay
        if (plan := plan_given(self.model, self.plan.compact, self.sample.values)) is None:
            absent = ", ".join(name for name in self.model.parameters if name not in self.sample.values)
            raise ConjugoError(
                f"The saved fit has no draws of {absent}, nor a way to make them. Fit it again."
            )
        return Posterior(plan, self.sample)

    def values(self, names: Iterable[str]) -> dict[str, Array]:
        names = list(names)
        for name in names:
            if name in self._values:
                continue
            if name in self.model.parameters:
                self._values |= self._rest.values([name])
            elif self._replay:
                self._values |= self._replay.values([name])
        return super().values(names)

    def evaluate(self, expr: Expr) -> Array:
        return self.shown[expr].astype(float, copy=False) if expr in self.shown else super().evaluate(expr)

    def marginal(self, name: str) -> Marginal:
        marginal, expr = super().marginal(name), self.model.quantity(name)
        if expr in self.shown and self.shown[expr].dtype.kind == "i":
            marginal.bounds, marginal.discrete = marginal.bounds._replace(integer=True), True
        return marginal
