"""A plan with draws of what it left, from which every other variable is restored on demand."""

import copy
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from uuid import uuid4

import numpy as np

from conjugo import ir
from conjugo.ir import Array, Expr
from conjugo.model import Structure, element_names
from conjugo.reduce import Plan
from conjugo.reduce.discrete.elimination import is_discrete
from conjugo.results.basis_error import basis_findings
from conjugo.results.convergence import APART, convergence
from conjugo.results.diagnostics import Context, Diagnostics, diagnose
from conjugo.results.findings import Finding
from conjugo.results.label_switching import label_switching
from conjugo.results.marginal import Marginal
from conjugo.results.restoring import draw_in_blocks

POINT_ESTIMATE = "This posterior rests on a point estimate, so it may understate the uncertainty."
# Among more numbers, a variable is judged on so many evenly spread elements.
_MOST_JUDGED, _JUDGED = 3e7, 2000


@dataclass(frozen=True, eq=False)
class Sample:
    """Draws of the reduced model's parameters, each shaped (chain * draw, ...), and how they were made."""

    chains: int
    length: int
    entropy: int  # the seed of everything that is drawn from this sample later
    method: str = "exact"
    values: Mapping[str, Array] = field(default_factory=dict)
    stats: Mapping[str, np.ndarray] = field(default_factory=dict)
    complete: bool = True
    max_depth: int | None = None
    notes: tuple[str, ...] = ()  # what was done, beyond the plan
    findings: tuple[Finding, ...] = ()  # what the method itself found wrong
    reason: str = ""  # for the choice of method
    from_point_estimate: bool = False
    refined: bool = False  # whether NUTS split its unstable steps
    spacing: int = 1  # iterations for each draw, in the longest run that was tried
    interrupted: bool = False  # whether Ctrl-C stopped a repair

    @property
    def count(self) -> int:
        return self.chains * self.length

    @property
    def approximate(self) -> bool:
        """Whether the draws come from a normal distribution that only resembles the posterior."""
        return self.method == "laplace"

    @property
    def holds_estimates(self) -> bool:
        """Whether the model has maximised values in place of its hyperparameters."""
        return self.from_point_estimate and not self.approximate


class Posterior:
    def __init__(self, plan: Plan, sample: Sample) -> None:
        self.plan, self.sample, self.model = plan, sample, plan.model
        self.origin = uuid4()  # marks the marginals whose draws are joint
        self._values = dict(sample.values)
        self._marginals: dict[str, Marginal] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Marginals are made again on demand."""
        return vars(self) | {"_marginals": {}}

    def with_model(self, model: Structure) -> "Posterior":
        """The same draws, for another form of the model or other rows of it."""
        if model is self.model:
            return self
        twin = copy.copy(self)
        twin.model = model
        return twin

    def values(self, names: Iterable[str]) -> dict[str, Array]:
        """Joint draws of variables, shaped (chain * draw, ...)."""
        names, numbers = list(names), self.plan.step_numbers
        waiting = names[::-1]  # a stack, as a chain of steps can be thousands long
        while waiting:
            if (name := waiting[-1]) in self._values or name not in numbers:
                waiting.pop()
            elif missing := [
                one
                for one in self.plan.steps[numbers[name]].given
                if one in numbers and one not in self._values
            ]:
                waiting += missing
            else:
                self._restore(numbers[waiting.pop()])
        return {name: self._values[name] for name in names}

    def _restore(self, number: int) -> None:
        """Each step has its own stream, so that the draws do not depend on the order of asking."""
        step, known = self.plan.steps[number], self.model.parameters
        stream = np.random.SeedSequence([self.sample.entropy, 1, number])
        size = sum(known[name].symbol.size for name in step.names if name in known)
        given = {name: self._values[name] for name in step.given}
        self._values |= draw_in_blocks(step, given, self.sample.count, size, stream)

    def evaluate(self, expr: Expr) -> Array:
        """Draws of an expression, shaped (chain, draw, ...)."""
        values = self.values(expr.variables)
        rows = (
            values[expr.attr.name]
            if expr.op == "variable"
            else ir.evaluate_draws([expr], values, self.sample.count)[0]
        )
        return rows.reshape(self.sample.chains, self.sample.length, *expr.shape)

    def marginal(self, name: str) -> Marginal:
        if name not in self._marginals:
            # A twin that shares the draws, so that no cycle keeps them once the fit is dropped.
            expr, twin = self.model.quantity(name), copy.copy(self)
            self._marginals[name] = Marginal(
                name,
                expr.shape,
                lambda: twin.evaluate(expr),
                exact=lambda: twin.plan.closed_form(expr),
                labels=self.model.labels(self.model.dims_of(expr)),
                bounds=ir.bounds(expr),
                discrete=is_discrete(self.model, expr),
                origin=self.origin,
            )
        return self._marginals[name]

    def _free_elements(self, name: str) -> np.ndarray:
        """Which elements can vary: not the diagonal of a correlation matrix, nor a simplex of one."""
        parameter = self.model.parameters[name]
        if len(parameter.shape) > 1 and parameter.distribution.event_ndim == 2:
            triangle = np.tri(parameter.shape[-1], k=-int(parameter.symbol.attr.high == 1), dtype=bool)
            return np.broadcast_to(triangle, parameter.shape).ravel()
        return np.full(
            parameter.symbol.size,
            parameter.distribution.event_shape != (1,) or parameter.symbol.attr.high != 1,
        )

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """Judged on the sampled variables. Each of the others is drawn exactly, given these."""
        sample, marginals = self.sample, [self.marginal(name) for name in self.plan.sampled]
        findings = (*sample.findings, *basis_findings(self))
        if not marginals:
            return Diagnostics.of(findings)
        names: list[str] = []
        columns, discrete = [], []
        many = sample.count * sum(math.prod(one.shape) for one in marginals) > _MOST_JUDGED
        for marginal in marginals:
            free = self._free_elements(marginal.name)
            if many and free.size > _JUDGED:
                free = free & np.isin(np.arange(free.size), np.linspace(0, free.size - 1, _JUDGED, dtype=int))
            names += np.array(element_names(marginal.name, marginal.shape, marginal.labels), dtype=object)[
                free
            ].tolist()
            flat = marginal.draws.reshape(sample.chains, sample.length, -1)
            columns.append(flat if np.all(free) else flat[:, :, free])
            discrete += [marginal.discrete] * columns[-1].shape[2]
        draws = np.concatenate(columns, axis=2, dtype=float)
        measures = convergence(draws)
        disagree = (measures.rhat > APART).any()
        return diagnose(
            names,
            draws,
            measures,
            stats=sample.stats,
            max_depth=sample.max_depth,
            complete=sample.complete,
            discrete=np.array(discrete),
            extra=findings,
            context=Context(sample.refined, sample.spacing, self.model.surely_proper),
            relabelled=label_switching({m.name: m.draws for m in marginals}) if disagree else (),
        )
