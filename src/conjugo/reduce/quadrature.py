"""Integrating out one normal effect in each group by the trapezoid rule, once for each distinct group.

On a smooth integrand the rule converges geometrically (Trefethen and Weideman 2014). Its error still depends
on the other unknowns, so a fit must check it at their draws.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conjugo import ir
from conjugo.distributions import Normal
from conjugo.distributions.algebra import HALF_LOG_TWO_PI
from conjugo.distributions.conditions import guarded
from conjugo.ir import Expr
from conjugo.model import Factor, Parameter
from conjugo.numerics import cost
from conjugo.numerics.dependence import Blocks, split_sum
from conjugo.reduce.discrete.vectorising import NotVectorisedError, over_states
from conjugo.reduce.noise import NoiseStep
from conjugo.reduce.plan import Reduction
from conjugo.reduce.rows.equal_groups import EqualGroups, equal_groups

CELLS = (64, 256)  # between the nodes of each rule that is tried; powers of 2, for a binary search
_REACH = 7.0  # prior standard deviations
_FEWEST_GROUPS, _MOST_LEFT = 50, 40
_IMPOSSIBLE = -1e100  # stands for -inf, which a count of 0 would make NaN
_FLOOR = -60.0  # below a group's peak


class CoarseRuleError(Exception):
    """The rule's error is too large somewhere in the posterior."""


@dataclass(frozen=True, eq=False)
class _Rule:
    """`standard` stands for any one effect, less its mean and over its sd."""

    equal: EqualGroups
    standard: Expr
    cells: int
    reach: float = _REACH

    @property
    def step(self) -> float:
        return 2 * self.reach / self.cells

    @cached_property
    def table(self) -> Expr:
        """The log integrand, by node and distinct group. One more node at each end serves to interpolate."""
        nodes = self.step * np.arange(-1, self.cells + 2) - self.reach
        rows = over_states(self.equal.rows, self.standard, nodes)
        totals = ir.where(rows > _IMPOSSIBLE, rows, _IMPOSSIBLE) @ ir.constant(self.equal.counts)
        return totals - (nodes[:, None] ** 2 / 2 + HALF_LOG_TWO_PI)

    @cached_property
    def log_marginal(self) -> Expr:
        logs = ir.logsumexp(self.table, 0) + math.log(self.step)
        return (
            ir.where(logs > _IMPOSSIBLE / 2, logs, -math.inf) * np.bincount(self.equal.groups.codes)
        ).sum()

    def quantiles(self, levels: Expr) -> Expr:
        """Of each group's standard effect. A cell has its mass by Simpson's rule, and a linear logarithm."""
        logs = ir.maximum(self.table - ir.max(self.table, 0), _FLOOR)
        left, right = logs[1:-2], logs[2:-1]
        masses = ir.exp(left) + 4 * ir.exp((9 * (left + right) - logs[:-3] - logs[3:]) / 16) + ir.exp(right)
        masses = masses / masses.sum(0)
        before, kinds = ir.cumsum(masses, 0) - masses, ir.constant(self.equal.groups.codes)
        cell = ir.zeros(levels.shape)
        for width in 2 ** np.arange(int(math.log2(self.cells)))[::-1]:
            cell += int(width) * (ir.gather(before, [cell + int(width), kinds]) < levels)
        start, mass, rise = (ir.gather(one, [cell, kinds]) for one in (before, masses, right - left))
        share, rise = ir.clip((levels - start) / mass, 0, 1), ir.where(abs(rise) > 1e-9, rise, 1e-9)
        return self.step * (cell + ir.clip(ir.log1p(share * ir.expm1(rise)) / rise, 0, 1)) - self.reach


class QuadratureStep(NoiseStep):
    def __init__(self, parameter: Parameter, rule: _Rule, joint: Expr) -> None:
        self._rule, self._joint = rule, joint
        noise, (mean, sd) = ir.variable(None, (parameter.symbol.size,)), parameter.distribution.terms.values()
        standard = rule.quantiles(ir.ndtr(noise)).reshape(parameter.shape)
        super().__init__({parameter.name: mean + sd * standard}, noise)

    @property
    def log_density(self) -> Expr:
        return self._joint - self._rule.log_marginal

    @cached_property
    def error(self) -> Expr:
        """In the log density, against a rule that is twice as fine and reaches further."""
        rule = self._rule
        return (
            rule.log_marginal
            - _Rule(rule.equal, rule.standard, 3 * rule.cells, 1.5 * rule.reach).log_marginal
        )


def _effects(work: Reduction) -> Parameter | None:
    """The one long normal vector, if few other unknowns are left and all are continuous."""
    parameters = work.structure.parameters.values()
    longest = max(parameters, key=lambda one: one.symbol.size, default=None)
    if longest is None or longest.name in work.keep or type(longest.distribution) is not Normal:
        return None
    left = sum(one.symbol.size for one in parameters) - longest.symbol.size
    if longest.symbol.size < _FEWEST_GROUPS or not 0 < left <= _MOST_LEFT:
        return None
    linked = (longest.name in one.distribution.variables or one.symbol.attr.integer for one in parameters)
    return None if any(linked) else longest


def integrate_groups(work: Reduction, cells: int) -> None:
    """If so many groups are equal that it pays."""
    if (parameter := _effects(work)) is None:
        return
    name, prior, children = parameter.name, parameter.distribution, work.structure.children(parameter.name)
    parts = [split_sum(term.pointwise, name) for term in children]
    blocks = Blocks.finest(parameter.symbol, [piece for pieces, _ in parts for piece in pieces])
    if blocks.length > 1 or not blocks.pieces:
        return
    joint = ir.add_all(one.sum() for one in (prior.log_density(parameter.symbol), *blocks.pieces))
    left = sum(one.symbol.size for one in work.structure.parameters.values()) - blocks.count
    budget, standard = cost.quadrature_budget(ir.operations([joint]), left), ir.variable(None)
    mean, sd = prior.terms.values()
    if (equal := equal_groups(blocks, mean + sd * standard, budget / cells)) is None:
        return
    rule = _Rule(equal, standard, cells)
    try:
        if not rule.log_marginal.variables or ir.operations([rule.log_marginal]) > budget:
            return
    except NotVectorisedError:
        return
    rest = ir.add_all([guarded(ir.constant(0), prior._conditions()).sum(), *(one for _, one in parts)])
    normalised = all(term.normalised for term in children if isinstance(term, Factor))
    if work.latent:
        work.rules = {one: text for one, text in work.rules.items() if one not in work.latent.system.values}
        work.latent = None
    work.exchange(
        [parameter, *children],
        [Factor(f"the integral over {name}", rule.log_marginal + rest, normalised)],
        [QuadratureStep(parameter, rule, joint)],
        {name: f"by quadrature, once for each of {equal.groups.count:,} distinct groups of {blocks.count:,}"},
    )
