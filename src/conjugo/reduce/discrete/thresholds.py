"""A continuous change point or threshold, which matters only by the pair of data values that it lies between.

Its density has steps that no gradient sees, so the pair becomes a discrete unknown.
"""

import numpy as np

from conjugo import ir
from conjugo.distributions import Categorical, Truncated, Univariate
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr
from conjugo.model import Parameter, Structure
from conjugo.reduce.discrete.elimination import MOST_STATES, replaced
from conjugo.reduce.plan import Conditional, Reduction

_FAR = 2.0**200  # a slope taken over this distance loses no digits to large data, such as timestamps


class _WithinStretch(Conditional):
    removes = False  # the variable counts as sampled if its stretch is


def _cuts(structure: Structure, name: str) -> Array | None:
    """The values at which some comparison turns, if the model reads the variable through nothing else."""

    def compares(expr: Expr) -> bool:
        own = expr.op in ("less", "less_equal") and expr.variables == {name}
        return own and all(ir.is_affine(side, lambda node: bool(node.variables)) for side in expr.args)

    inputs, roots = [expr for term in structure.children(name) for expr in term.inputs], []
    for expr in ir.walk(inputs, stop=lambda expr: name not in expr.variables or compares(expr)):
        if expr is structure.parameters[name].symbol:
            return None
        if compares(expr):
            gap = expr.args[0] - expr.args[1]
            first, second = (ir.evaluate([gap], {name: level})[0] for level in (0.0, _FAR))
            with np.errstate(all="ignore"):
                roots.append(np.ravel(first / ((first - second) / _FAR)))
    return np.unique(np.concatenate(roots)) if roots else None


def _pieces(parameter: Parameter, cuts: Array) -> tuple[Array, Array, Array]:
    """The ends and the prior probability of each stretch between cuts that has any."""
    low, high = parameter.symbol.attr.low, parameter.symbol.attr.high
    edges = np.concatenate([[low], cuts[(cuts > low) & (cuts < high)], [high]])
    prior, points = parameter.distribution, ir.constant(edges[1:-1])
    below = np.concatenate([[0], np.exp(prior.log_cdf(points).value), [1]])
    above = np.concatenate([[1], np.exp(prior.log_survival(points).value), [0]])
    masses = np.where(below[:-1] < 0.5, np.diff(below), -np.diff(above))  # each tail keeps its digits
    return edges[:-1][masses > 0], edges[1:][masses > 0], masses[masses > 0]


def _inside(starts: Array, ends: Array) -> Array:
    with np.errstate(invalid="ignore"):
        middles = np.where(np.isinf(starts), ends - 1 - abs(ends), (starts + ends) / 2)
        return np.where(np.isinf(ends), starts + 1 + abs(starts), middles)


def bin_thresholds(work: Reduction) -> None:
    """Replace each such variable that the integrating rules have declined by the number of its stretch."""
    for name in list(work.structure.parameters):
        structure, parameter = work.structure, work.structure.parameters[name]
        prior, label = parameter.distribution, f"stretch({name})"
        if parameter.shape or name in work.keep or name not in work.reasons or label in structure.quantities:
            continue
        if not isinstance(prior, Univariate) or prior.variables or prior.has_atoms or not prior.proper:
            continue
        if (cuts := _cuts(structure, name)) is None or len(cuts) >= MOST_STATES:
            continue
        try:
            starts, ends, masses = _pieces(parameter, cuts)
        except ConjugoError:  # the prior has no cdf
            continue
        if len(masses) < 2:
            continue
        stretch = Parameter.declare(label, Categorical(masses / masses.sum()), ())
        low, high, level = (ir.constant(one)[stretch.symbol] for one in (starts, ends, _inside(starts, ends)))
        work.apply(
            replaced(structure, name, level, [stretch]),
            [_WithinStretch(parameter.symbol, Truncated(prior, low=low, high=high))],
            {name: f"it matters only by which of {len(masses):,} stretches between the data it is in"},
        )
