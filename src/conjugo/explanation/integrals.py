"""A section for each step of a plan that takes an integral over continuous unknowns."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from conjugo import ir
from conjugo.distributions import InverseGamma, ScaledInverseChi2
from conjugo.distributions.algebra import HALF_LOG_TWO_PI
from conjugo.errors import listed
from conjugo.explanation import formula as f
from conjugo.explanation.document import Equation, Item, Section
from conjugo.explanation.formula import Formula
from conjugo.explanation.kernels import Leftover
from conjugo.explanation.pieces import piece_items
from conjugo.explanation.reading import names
from conjugo.explanation.regression import Regression, matrices
from conjugo.explanation.rows import SymbolicRows
from conjugo.explanation.updates import NOT_DERIVED, Derivation, derive
from conjugo.explanation.workings import Context, NoDerivationError
from conjugo.ir import Array
from conjugo.model import Factor, Observation, Parameter
from conjugo.reduce import Plan
from conjugo.reduce.changes import Change
from conjugo.reduce.conjugate.matching import kernels_of, match
from conjugo.reduce.conjugate.means import NormalKernel
from conjugo.reduce.conjugate.pieces import Piecewise
from conjugo.reduce.conjugate.rows import Remnant, Rows
from conjugo.reduce.conjugate.step import Conjugate
from conjugo.reduce.conjugate.table import Kernel
from conjugo.reduce.gaussian.steps import NormalStep, Solution
from conjugo.reduce.gaussian.wide import WideStep
from conjugo.reduce.latent.rule import LatentStep
from conjugo.reduce.objective.pairs import Pair


def normal_kernel(parameter: Parameter, children: Sequence[Rows]) -> Kernel:
    """Raises one of `NOT_DERIVED` unless each row reads one element of a normal or flat variable."""
    for kernel, prior in kernels_of(parameter):
        if kernel is NormalKernel and children:
            return kernel(parameter, prior, [match(kernel, parameter.symbol, rows) for rows in children])
    raise NoDerivationError


@dataclass(frozen=True, eq=False)
class _Waiting:
    """A mean that was integrated out given its variance."""

    response: str
    leftover: Leftover
    source: Derivation | Regression
    rows: Observation | None = None  # where a linear-Gaussian block left it as one

    def is_in(self, rows: Rows) -> bool:
        if self.rows is not None:
            return rows.distribution is self.rows.distribution
        return rows.name == self.response and isinstance(rows.distribution, Remnant)


@dataclass
class Integrals:
    """`pieces` collects the log marginal likelihoods that are numbers, and `solved` the exact posteriors."""

    plan: Plan
    context: Context
    pieces: list[float] = field(default_factory=list)
    solved: set[str] = field(default_factory=set)
    predicted: set[str] = field(default_factory=set)
    _waiting: list[_Waiting] = field(default_factory=list)

    def _as_written(self, responses: Sequence[str], unknowns: set[str]) -> list[Rows]:
        """The user's own rows, in place of any summary of them."""
        found = [term for term in self.plan.model.observations if term.name in responses]
        if any(ir.is_absent(*term.inputs) for term in found):
            return []
        for step in self.plan.steps:
            if isinstance(step, Pair):
                found = [term.map(step.rewrite) for term in found]
            elif isinstance(step, Change):
                found = [
                    replace(term, distribution=step.rewrite_distribution(term.distribution)) for term in found
                ]
        return [Rows.of(term) for term in found if term.distribution.variables & unknowns]

    def _note(self, marginal: Formula | None) -> None:
        if marginal is not None and marginal.expr is not None and ir.is_fixed(marginal.expr):
            self.pieces.append(float(marginal.expr.value))

    def _items(self, found: Derivation, is_whole: bool) -> Iterator[Item]:
        """Summarised rows lack constants, and may be of another family, so they give only the posterior."""
        if not is_whole:
            yield "The rows here are the summarised ones."
        yield from found.statement()
        yield from found.posterior()
        if not found.conditions and found.update.subject.op == "name":
            self.solved.add(found.kernel.parameter.name)
        if is_whole:
            if predictives := list(found.predictives()):
                self.predicted |= {one.text for one in found.responses if not found.conditions}
            yield from predictives
            yield from found.marginal()
            self._note(found.log_marginal)

    def conjugate(self, step: Conjugate) -> Section:
        kernel, name = step.kernel, step.names[0]
        if all(rows.empty for rows in kernel.rows):
            return Section(f"{name}: a conjugate update", ["Every row is missing, so it keeps its prior."])
        waiting: dict[Rows, _Waiting] = {}
        for rows in kernel.rows:
            if one := next((one for one in self._waiting if one.is_in(rows)), None):
                self._waiting.remove(waiting.setdefault(rows, one))
        left = [rows for rows in kernel.rows if rows in waiting or isinstance(rows.distribution, Remnant)]
        written = self._as_written([rows.name for rows in kernel.rows if rows not in left], {name})
        leftovers = {rows: one.leftover for rows, one in waiting.items()}
        try:
            found, is_whole = derive(kernel, [*written, *left], self.context, leftovers), True
            if len(left) < len(kernel.rows) and not self._reads_the_same(
                found.children if written else [], kernel.rows
            ):
                raise NoDerivationError
        except NOT_DERIVED:
            found, is_whole = derive(kernel, kernel.rows, self.context, leftovers), False
        items = list(self._items(found, is_whole))
        if found.update.leftover is not None and is_whole:
            self._waiting.append(_Waiting(kernel.rows[0].name, found.update.leftover, found))
        for one in waiting.values():
            items += self._students(one, found)
        return Section(f"{name}: a conjugate update", items)

    def piecewise(self, step: Piecewise) -> Section:
        name, used = step.names[0], [one.rows for one in step.matches]
        written = self._as_written([rows.name for rows in used], {name})
        children = written if self._reads_the_same(written, used) else used
        items = list(piece_items(step, children, self.context))
        self.solved.add(name)
        kind = "a mixture of conjugate priors" if len(step.pieces) > 1 else "a conjugate update within limits"
        return Section(f"{name}: {kind}", items)

    @staticmethod
    def _reads_the_same(written: Sequence[Rows | SymbolicRows], used: Sequence[Rows]) -> bool:
        mine, theirs = (frozenset().union(*(one.variables for one in rows)) for rows in (written, used))
        return bool(written) and mine <= theirs

    def _students(self, waiting: _Waiting, variance: Derivation) -> Iterator[Item]:
        """A normal whose variance is inverse gamma is Student's t."""
        source, unit = waiting.source, waiting.leftover.variance
        exact = None if unit.expr is None or unit.rank else self.plan.closed_form(unit.expr)
        if exact is None or type(exact) not in (InverseGamma, ScaledInverseChi2):
            return
        a, b = variance.update.parameters
        if not self.context.agree(zip((a, b), exact.terms.values(), strict=True)):
            return
        seen, work = variance.responses, source.work
        yield f"Averaged over {variance.kernel.parameter.name}, each normal above becomes Student's t:"
        if isinstance(source, Regression):
            student = f.distribution("MultivariateStudentT", 2 * a, source.m1, b / a * source.v1)
            yield Equation(f.given(source.subject, seen), [student, work.computed(student)], "~")
            return
        count, mean = source.update.steps
        student = f.distribution("StudentT", 2 * a, mean, f.sqrt(b / (a * count)))
        yield work.equation(f.given(source.update.subject, seen), student, relation="~")
        self.solved.add(source.kernel.parameter.name)
        student = f.distribution("StudentT", 2 * a, mean, f.sqrt(b / a * (1 + 1 / count)))
        for rows in source.children if not work.shape else ():
            known = self.plan.predictive(rows.match.rows.distribution)
            same = (
                known and known.family == "StudentT" and zip(student.args, known.terms.values(), strict=True)
            )
            if same and self.context.agree(same):
                yield work.equation(f.given(f.new(rows.match.rows.name), seen), student, relation="~")
                self.predicted.add(rows.match.rows.name)

    # Linear-Gaussian blocks

    def _means(self, solution: Solution) -> dict[str, Array]:
        """The block's own answer, which is its draw with no noise."""
        steps = [one for one in self.plan.steps if isinstance(one, NormalStep) and one.solution is solution]
        own = {name for one in steps for name in one.names}
        values = dict(self.context.point(frozenset().union(*(one.given for one in steps)) - own))
        for step in reversed(steps):
            found = ir.evaluate(list(step.values.values()), values | {step.noise.attr.name: 0.0})
            values |= dict(zip(step.names, found, strict=True))
        return values

    def gaussian(self, solution: Solution) -> Section:
        parameters = solution.latents.parameters
        own, used = {one.name for one in parameters}, [Rows.of(one) for one in solution.rows]
        written = self._as_written([rows.name for rows in used], own)
        is_whole = self._reads_the_same(written, used)
        children, means = written if is_whole else used, self._means(solution)
        left = next((term for term in solution.left if isinstance(term, Observation)), None)
        with suppress(*NOT_DERIVED):
            if len(parameters) == 1:
                found = derive(normal_kernel(parameters[0], children), children, self.context)
                if self.context.agree([(found.update.parameters[0], ir.constant(means[parameters[0].name]))]):
                    if left is not None and found.update.leftover is not None and is_whole:
                        self._waiting.append(_Waiting(left.name, found.update.leftover, found, left))
                    return Section(
                        f"{parameters[0].name}: a conjugate update", list(self._items(found, is_whole))
                    )
        title = f"{listed([one.name for one in parameters], 4)}: a linear-Gaussian block"
        return Section(title, list(self._block(solution, children, means, left, is_whole)))

    def _block(
        self,
        solution: Solution,
        children: Sequence[Rows],
        means: Mapping[str, Array],
        left: Observation | None,
        is_whole: bool,
    ) -> Iterator[Item]:
        parameters, common = solution.latents.parameters, solution.common
        unit = common.unit if common else None
        found = matrices(parameters, children, {common.name: np.ones(common.symbol.shape)} if common else {})
        block = Regression(parameters, children, self.context, found, unit)
        expected = ir.constant(np.concatenate([np.ravel(means[one.name]) for one in parameters]))
        if found is not None and not self.context.agree([(block.m1, expected)]):
            block = Regression(parameters, children, self.context, None, unit)
        if left is None or common is None:
            yield from self.regression(block, block.log_marginal() if is_whole and not common else None)
            return
        count = float(left.counts)
        constant = sum(float(one.pointwise.value) for one in solution.left if isinstance(one, Factor))
        constant -= count * HALF_LOG_TWO_PI
        leftover = block.leftover(count, count * float(left.value.value) ** 2, constant if is_whole else None)
        self._waiting.append(_Waiting(left.name, leftover, block, left))
        yield from self.regression(block, leftover.log_density, is_whole=leftover.constant is not None)

    def regression(
        self, block: Regression, marginal: Formula | None, is_whole: bool = True
    ) -> Iterator[Item]:
        own = {one.name for one in block.parameters}
        read = frozenset().union(*(one.variables for one in block.children))
        conditions = names(
            sorted(read.union(*(one.distribution.variables for one in block.parameters)) - own)
        )
        if not block.children:
            yield "No rows depend on these, so they keep their prior."
            yield from block.statement(self.context)
            return
        yield from block.statement(self.context)
        yield "The rows are normal, and their mean is linear in the unknowns. Completing the square:"
        yield from block.posterior(conditions)
        if marginal is not None:
            yield f"Integrating them out leaves{'' if is_whole else ', up to a constant'}:"
            yield from block.work.where([marginal])
            left = f.log(f.density(f.listing(block.responses), conditions))
            yield (
                Equation(left, [marginal])
                if conditions or marginal.expr is None
                else block.work.equation(left, marginal)
            )
            self._note(marginal)

    def sparse(self, step: LatentStep) -> Section:
        system = step.solved.system
        terms = [part.term for part in system.terms.parts]
        children = [Rows.of(term) for term in terms if isinstance(term, Observation)]
        block = Regression(list(system.parameters), children, self.context, None)
        items = list(self.regression(block, block.log_marginal_at_mean(names(sorted(step.given)))))
        items.append(
            "The posterior precision is sparse, so a sparse Cholesky factor stands in for its inverse."
        )
        return Section(f"{listed(list(step.names), 4)}: a linear-Gaussian block", items)

    def wide(self, step: WideStep) -> Section:
        children = [Rows.of(term) for term in step.block.observations]
        block = Regression(step.block.parameters, children, self.context, None)
        items = list(self.regression(block, block.log_marginal()))
        items.append(
            "There are fewer rows than unknowns, so the rows' covariance is factorised in its place."
        )
        return Section(f"{listed(list(step.names), 4)}: a linear-Gaussian block", items)
