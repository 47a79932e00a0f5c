"""Restoring a variable that was summed out, and its exact posterior where nothing was sampled."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution, Univariate, variates
from conjugo.distributions.finite import Averaged, Finite
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr
from conjugo.model import Factor, Structure
from conjugo.model.draft import Draft
from conjugo.model.evaluating import Evaluator
from conjugo.numerics import cost
from conjugo.reduce.discrete.elimination import (
    MOST_STATES,
    Elimination,
    bare,
    block_states,
    eliminate,
    exchange,
    surroundings,
    value_count,
)
from conjugo.reduce.plan import USUAL_DRAWS, Plan, Step

_CHUNK_ELEMENTS = 2**21
_MOST_DRAWN = 2**29  # 4 GB
_MANY_STATES = 1000
_NEGLIGIBLE = 1e-30  # of the largest weight, among many states

_marginals: WeakKeyDictionary[Plan, dict[str, Finite]] = WeakKeyDictionary()


def check_room(symbols: Sequence[Expr], count: int) -> None:
    size = sum(symbol.size for symbol in symbols)
    if count * size > _MOST_DRAWN:
        raise ConjugoError(
            f"{count:,} draws of the {size:,} elements of {', '.join(s.attr.name for s in symbols)} would "
            f"take over 4 GB. Fit with at most {_MOST_DRAWN // size:,} draws over all the chains."
        )


def _element_marginals(done: Elimination, table: Array) -> Finite:
    """The distribution of each element, from the probability of each state of each block."""
    symbol = done.blocks.symbol
    values = block_states(symbol, 1)[:, 0]
    places = (done.states.reshape(len(table), -1) - symbol.attr.low).astype(np.intp)
    shares = np.zeros((done.blocks.length, len(values), done.blocks.count))
    for share, place in zip(shares, places.T, strict=True):
        np.add.at(share, place, table / table.sum(0))
    return Finite(values, shares.transpose(2, 0, 1).reshape(*symbol.shape, -1))


def _joint_model(steps: Sequence[SummedOut]) -> Draft:
    """The posterior of variables that depend only on each other, as a model."""
    factors = (Factor(step.names[0], step.log_density) for step in steps)
    return Draft(Structure().adding(*(bare(step.symbol) for step in steps), *factors))


def most_probable(plan: Plan) -> dict[str, Array]:
    """The joint mode of what a plan with nothing to sample summed out, by max-product (Dawid 1992)."""
    steps = [step for step in plan.steps if isinstance(step, SummedOut)]
    model, done = _joint_model(steps), []
    for step in steps:
        part = surroundings(model, step.names[0])
        last = eliminate(part, step.names[0])
        done.append(last)
        sums = [factor for factor in last.structure.factors if factor.pointwise is last.marginal]
        peak = Factor(step.names[0], ir.max(last.table, 0))
        exchange(model, part, last.structure.without(sums[-1:]).adding(peak))
    state: dict[str, Array] = {}
    for step, one in zip(reversed(steps), reversed(done), strict=True):
        (table,) = ir.evaluate([one.table], state)
        state[step.names[0]] = one.states[table.argmax(0)].reshape(step.symbol.shape)
    return state


def _exact_marginals(steps: Sequence[SummedOut]) -> dict[str, Finite]:
    """The distributions of variables that depend only on each other, from one more sum and its gradient.

    A state's probability is the derivative of the log sum by its log weight (Darwiche 2003).
    """
    model, done = _joint_model(steps), []
    for step in steps:
        part = surroundings(model, step.names[0])
        done.append(eliminate(part, step.names[0], tilted=True))
        exchange(model, part, done[-1].structure)
    tilts = [one.tilt for one in done if one.tilt is not None]
    tables = ir.evaluate(
        ir.gradient(model.structure.log_joint, tilts), {tilt.attr.name: 0.0 for tilt in tilts}
    )
    return {
        step.names[0]: _element_marginals(one, table)
        for step, one, table in zip(steps, done, tables, strict=True)
    }


class SummedOut(Step):
    """Each block of a finite variable is drawn from its own table of weights."""

    def __init__(self, elimination: Elimination) -> None:
        self.symbol, self.table = elimination.blocks.symbol, elimination.table
        self.names, self.given = (self.symbol.attr.name,), self.table.variables
        self._states = elimination.states.reshape(len(elimination.states), -1)
        self._marginal = elimination.marginal

    @cached_property
    def _chances(self) -> Evaluator:
        """Shaped (state, block). A point that is itself impossible has no conditional, and gets even ones."""
        weights = ir.where(self._marginal > -math.inf, ir.exp(self.table - self._marginal), 1.0)
        return Evaluator([weights], USUAL_DRAWS)

    def draw(
        self, draws: Mapping[str, Array], count: int, generator: np.random.Generator
    ) -> dict[str, Array]:
        check_room([self.symbol], count)
        result = np.empty((count, self.table.shape[1], self._states.shape[1]))
        chunk = max(1, _CHUNK_ELEMENTS // self.table.size) if self.given else count
        for start in range(0, count, chunk):
            part = result[start : start + chunk]
            known = {name: draws[name][start : start + chunk] for name in self.given}
            weights = np.moveaxis(self._chances(known, len(part) if self.given else 1)[0], 1, -1)
            weights = weights[0, 0] if weights.size == len(self._states) else weights
            part[:] = self._states[variates.categorical(generator, weights, part.shape[:2]).astype(np.intp)]
        return {self.names[0]: result.reshape(count, *self.symbol.shape)}

    @property
    def log_density(self) -> Expr:
        (states, length), blocks = self._states.shape, self.table.shape[1]
        places = ir.constant(value_count(self.symbol) ** np.arange(length)[::-1])
        state = ((self.symbol.reshape(blocks, length) - self.symbol.attr.low) * places).sum(-1)
        picks = [ir.clip(state, 0, states - 1), ir.constant(np.arange(blocks))]
        return (ir.gather(self.table, picks) - self._marginal).sum()

    def _marginal_in(self, plan: Plan) -> Distribution | None:
        if plan not in _marginals:
            closed: dict[str, SummedOut] = {}
            for step in reversed(plan.steps):
                if isinstance(step, SummedOut) and step.given <= closed.keys():
                    closed[step.names[0]] = step
            _marginals[plan] = _exact_marginals([*reversed(closed.values())])
        return _marginals[plan].get(self.names[0])

    @staticmethod
    def _lineage(names: frozenset[str], plan: Plan) -> list[SummedOut] | None:
        """The steps that restore these variables and what they depend on, if all were summed out."""
        steps, wanted = [], set(names)
        for step in plan.steps:
            if isinstance(step, SummedOut) and step.names[0] in wanted:
                steps.append(step)
                wanted = (wanted | step.given) - set(step.names)
        return None if wanted else steps

    def _joint(self, outputs: Sequence[Expr], plan: Plan) -> tuple[Array, dict[str, Array]] | None:
        """The joint states of the outputs' variables with their probabilities, if they are few enough."""
        steps = self._lineage(ir.variables_in(outputs), plan)
        if steps is None:
            return None
        log_count = sum(step.symbol.size * math.log(value_count(step.symbol)) for step in steps)
        density = sum((step.log_density for step in steps), ir.constant(0))
        if log_count > math.log(min(MOST_STATES, cost.EXACT_TABLE / ir.operations([density]))):
            return None
        lists = [block_states(s.symbol, s.symbol.size).reshape(-1, *s.symbol.shape) for s in steps]
        grid = np.indices([len(states) for states in lists]).reshape(len(lists), -1)
        values = {step.names[0]: states[at] for step, states, at in zip(steps, lists, grid, strict=True)}
        weights = np.nan_to_num(np.exp(ir.evaluate_draws([density], values, grid.shape[1])[0]))
        kept = weights > (_NEGLIGIBLE * weights.max() if len(weights) > _MANY_STATES else 0)
        if not 0 < kept.sum() * (1 + ir.operations(outputs)) <= cost.EXACT_TABLE:
            return None
        return weights[kept] / weights[kept].sum(), {name: rows[kept] for name, rows in values.items()}

    def closed_form(self, expr: Expr, plan: Plan) -> Distribution | None:
        if expr is self.symbol:
            return self._marginal_in(plan)
        if (joint := self._joint([expr], plan)) is None:
            return None
        weights, values = joint
        (results,) = ir.evaluate_draws([expr], values, len(weights))
        levels, codes = np.unique(results.reshape(len(weights), -1), return_inverse=True)
        if not np.isfinite(levels).all() or levels.size * expr.size > 4 * MOST_STATES:
            return None
        shares = np.zeros((expr.size, levels.size))
        np.add.at(shares, (np.arange(expr.size), codes.reshape(len(weights), -1)), weights[:, None])
        return Finite(levels, shares.reshape(*expr.shape, -1))

    def predictive(self, distribution: Distribution, plan: Plan) -> Distribution | None:
        scalar = isinstance(distribution, Univariate) and not distribution.event_ndim
        if not scalar or not distribution.proper or (joint := self._joint(distribution.inputs, plan)) is None:
            return None
        weights, values = joint
        if len(weights) * math.prod(distribution.batch_shape) > Averaged.MOST_COMPONENTS:
            return None

        def at_states(expr: Expr, event_ndim: int) -> Expr:
            (rows,) = ir.evaluate_draws([expr], values, len(weights) if expr.variables else 1)
            return ir.constant(np.moveaxis(rows, 0, -1 - event_ndim))

        return Averaged.of(weights, distribution, at_states)
