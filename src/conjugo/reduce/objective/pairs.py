"""Splitting a normal-inverse-gamma pair into a variance and a mean, which the other rules can solve."""

from dataclasses import replace

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution, InverseGamma, Normal, NormalInverseGamma, StudentT
from conjugo.ir import Expr
from conjugo.model import Parameter, Structure
from conjugo.reduce.plan import Plan, Reduction, Substitution


class Pair(Substitution):
    """A parameter whose last axis holds a mean and a variance."""

    def __init__(self, symbol: Expr, mean: Expr, variance: Expr) -> None:
        self.symbol, self.parts = symbol, (mean, variance)
        super().__init__({symbol.attr.name: ir.stack(self.parts, -1)}, ir.constant(0))

    def _part(self, pairs: Expr, which: int) -> Expr | None:
        """pairs[..., which], if `pairs` is the parameter or some of its groups."""
        if pairs.op == "variable":
            return self.parts[which] if pairs.attr.name in self.names else None
        if pairs.op == "take" and pairs.attr + len(pairs.args) - 1 < pairs.args[0].ndim:
            source = self._part(pairs.args[0], which)
            return None if source is None else ir.gather(source, pairs.args[1:], pairs.attr)
        return None

    def _picked(self, node: Expr) -> Expr | None:
        if node.op != "take" or node.attr + len(node.args) - 1 != node.args[0].ndim:
            return None
        pairs, *groups, last = node.args
        part = None if last.literal is None else self._part(pairs, int(last.literal) % 2)
        return ir.gather(part, groups, node.attr) if part is not None and groups else part

    def rewrite(self, expr: Expr) -> Expr:
        """The expression in the two new variables, each read directly wherever that is possible."""
        picks = {node: part for node in ir.walk([expr]) if (part := self._picked(node)) is not None}
        return ir.substitute(ir.replace([expr], picks), self.values)[0]

    def closed_form(self, expr: Expr, plan: Plan) -> Distribution | None:
        mean, variance = (self._part(expr, which) for which in (0, 1))
        if mean is None or variance is None:
            return plan.closed_form(self.rewrite(expr))
        centre, spread = plan.closed_form(mean), plan.closed_form(variance)
        if not (isinstance(centre, StudentT) and isinstance(spread, InverseGamma)):
            return None
        shape, scale = (spread.terms[name].value for name in ("shape", "scale"))
        if not np.allclose(centre.df, 2 * shape, rtol=1e-12, atol=0):
            return None
        return NormalInverseGamma(centre.loc, scale / (shape * np.square(centre.scale)), shape, scale)

    def predictive(self, distribution: Distribution, plan: Plan) -> Distribution | None:
        return plan.predictive(distribution.map(lambda expr, _: self.rewrite(expr), check=False))


def _split(structure: Structure, pair: Parameter) -> tuple[Structure, Pair]:
    centre, n0, shape, scale = pair.distribution.terms.values()
    axes = pair.shape[:-1], pair.dims[:-1]
    variance = Parameter.declare(f"the variance in {pair.name}", InverseGamma(shape, scale=scale), *axes)
    mean = Parameter.declare(f"the mean in {pair.name}", Normal(centre, var=variance.symbol / n0), *axes)
    step = Pair(pair.symbol, mean.symbol, variance.symbol)
    parameters = [
        new
        for term in structure.parameters.values()
        for new in ((variance, mean) if term is pair else (term.map(step.rewrite),))
    ]
    changed = replace(
        structure,
        parameters={parameter.name: parameter for parameter in parameters},
        observations=tuple(term.map(step.rewrite) for term in structure.observations),
        factors=tuple(term.map(step.rewrite) for term in structure.factors),
        derived={name: step.rewrite(expr) for name, expr in structure.derived.items()},
    )
    return changed, step


def split_pairs(work: Reduction) -> None:
    for name, parameter in list(work.structure.parameters.items()):
        if isinstance(parameter.distribution, NormalInverseGamma) and name not in work.keep:
            structure, step = _split(work.structure, work.structure.parameters[name])
            work.apply(structure, [step], {name: "split into its variance, and its mean given the variance"})
