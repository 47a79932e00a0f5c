"""A NormalInverseGamma variable, updated as the mean and the variance that it holds."""

from collections.abc import Sequence
from dataclasses import replace

from conjugo import ir
from conjugo.distributions import Distribution, InverseGamma, Normal, NormalInverseGamma
from conjugo.ir import Expr
from conjugo.model import Parameter, Structure
from conjugo.reduce.conjugate.links import NotConjugateError
from conjugo.reduce.conjugate.step import Conjugate
from conjugo.reduce.conjugate.sums import origin
from conjugo.reduce.conjugate.table import built
from conjugo.reduce.plan import Conditional, Plan


class Halves:
    """The mean and the variance of a NormalInverseGamma parameter, as parameters of their own."""

    def __init__(self, pair: Parameter) -> None:
        mean, n0, shape, scale = pair.distribution.terms.values()
        self.pair, axes = pair, (pair.shape[:-1], pair.dims[:-1])
        self.variance = Parameter.declare(f"{pair.name}[1]", InverseGamma(shape, scale=scale), *axes)
        self.mean = Parameter.declare(f"{pair.name}[0]", Normal(mean, var=self.variance.symbol / n0), *axes)

    def rewritten(self, expr: Expr) -> Expr:
        """The expression in terms of the halves."""
        symbol, replacements = self.pair.symbol, dict[Expr, Expr]()
        for node in ir.walk([expr], stop=lambda node: not node.variables or origin(node)[0] is symbol):
            if node.variables and (found := origin(node))[0] is symbol:
                sides = set((found[1] % 2).flat)
                if len(sides) != 1:
                    raise NotConjugateError(
                        f"{node!r} mixes its mean and variance; pick one with [..., 0] or [..., 1]"
                    )
                half = (self.variance if sides.pop() else self.mean).symbol
                replacements[node] = ir.gather(half.reshape(-1), [ir.constant(found[1] // 2)])
        return ir.replace([expr], replacements)[0]

    def in_place(self, structure: Structure) -> Structure:
        """The model with the halves for the pair, whose children must be observations."""
        observations = tuple(
            term.map(self.rewritten) if self.pair.name in term.distribution.variables else term
            for term in structure.observations
        )
        return replace(structure.without([self.pair]), observations=observations).adding(
            self.variance, self.mean
        )


class JointPair(Conditional):
    """The pair's conditional law, from the steps that removed its mean and then its variance."""

    def __init__(self, halves: Halves, steps: Sequence[Conjugate]) -> None:
        self.halves, self.steps = halves, tuple(steps)
        mean, variance = (step.distribution.terms for step in steps)
        unit = ir.broadcast_to(1, halves.variance.shape)
        (n0,) = ir.substitute([mean["scale"] ** -2], {halves.variance.name: unit})
        super().__init__(halves.pair.symbol, built(NormalInverseGamma, mean=mean["loc"], n0=n0, **variance))

    def _inner(self, plan: Plan) -> Plan:
        """The plan from here on, with the halves in place of the pair."""
        earlier = plan.steps[: plan.steps.index(self) + 1]
        gone = {name for step in earlier for name in step.names}
        kept = {name: term for name, term in plan.model.parameters.items() if name not in gone}
        model = Structure(parameters=kept).adding(self.halves.variance, self.halves.mean)
        return replace(plan, model=model, steps=self.steps + plan.steps[len(earlier) :])

    def law(self, expr: Expr, plan: Plan) -> Distribution | None:
        if expr is self.symbol:
            return plan.predictive(self.distribution)
        try:
            return self._inner(plan).law(self.halves.rewritten(expr))
        except NotConjugateError:
            return None

    def predictive(self, distribution: Distribution, plan: Plan) -> Distribution | None:
        try:
            return self._inner(plan).predictive(
                distribution.map(lambda expr, _: self.halves.rewritten(expr), False)
            )
        except NotConjugateError:
            return None
