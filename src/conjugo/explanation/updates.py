"""One variable's conjugate update, derived from the table's rows and checked against the kernel's result."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.errors import ConjugoError, listed
from conjugo.explanation import formula as f
from conjugo.explanation.document import Equation, Item
from conjugo.explanation.formula import Formula
from conjugo.explanation.kernels import Leftover, Update, form_of
from conjugo.explanation.reading import names, read_distribution
from conjugo.explanation.rows import SymbolicRows
from conjugo.explanation.workings import Context, NoDerivationError, Workings, expanded
from conjugo.model import element_names
from conjugo.model.structure import variables_of
from conjugo.reduce.conjugate.links import ONE, NotConjugateError
from conjugo.reduce.conjugate.matching import match
from conjugo.reduce.conjugate.rows import Remnant, Rows
from conjugo.reduce.conjugate.sums import Groups
from conjugo.reduce.conjugate.table import Kernel, Match

NOT_DERIVED = (NoDerivationError, NotConjugateError, ConjugoError)
_MOST_CHILDREN = 6


class LeftRows(SymbolicRows):
    """What integrating out a mean left for its variance."""

    def __init__(self, found: Match, work: Workings, leftover: Leftover) -> None:
        groups = found.groups  # a linear-Gaussian block holds its count as a weight
        weights = groups.weights if isinstance(found.rows.distribution, Remnant) else ONE
        super().__init__(
            replace(found, groups=Groups(groups.index, weights, groups.rows, groups.shape)), work
        )
        self.leftover = leftover

    def _carried(self, one: Formula | None) -> Formula:
        if one is None or one.expr is None:
            return f.number(0)
        leaf = self.leaf(one.text, one.expr, one.rank)
        return self.work.name(one.text, leaf, "as above")

    @cached_property
    def statistics(self) -> list[Formula]:
        left = self.leftover
        count, squares, constant = map(self._carried, (left.count, left.squares, left.constant))
        return [count, squares, constant] if squares.rank else [count / 2, squares / 2, constant]


@dataclass(frozen=True, eq=False)
class Derivation:
    kernel: Kernel
    children: Sequence[SymbolicRows]
    update: Update
    work: Workings

    @property
    def responses(self) -> list[Formula]:
        return names(rows.match.rows.name for rows in self.children)

    @property
    def conditions(self) -> list[Formula]:
        """The other unknowns that the result depends on."""
        kernel = self.kernel
        read = kernel.parameter.distribution.variables.union(*(one.variables for one in self.children))
        own = {kernel.parameter.name, *(one.text for one in self.responses)}
        return names(sorted(read - own))

    def scope(self) -> Iterator[Item]:
        parameter, model = self.kernel.parameter, self.work.context.model
        if self.work.shape:
            labels = model.labels(parameter.dims[: len(self.work.shape)])
            first = element_names(
                parameter.name, (1,) * len(self.work.shape), tuple(one and one[:1] for one in labels)
            )
            yield f"Each element is updated by its own rows. The numbers are those of {first[0]}."
        if shared := sorted({one.match.rows.name for one in self.children if one.is_shared}):
            yield f"Only those rows of {listed(shared)} that read {parameter.name} count here."

    @property
    def _declared(self) -> Distribution | None:
        """The user's own prior, if the kernel was given another that is proportional to it."""
        parameter, model = self.kernel.parameter, self.work.context.model
        own = model.parameters.get(parameter.name)
        if own is None or own.distribution.variables or parameter.distribution.variables:
            return None
        is_same = own.distribution == parameter.distribution and parameter.name not in variables_of(
            *model.factors
        )
        return None if is_same else own.distribution

    @property
    def _has_constant(self) -> bool:
        """Whether the kernel's prior has the constant of the user's, and is not just proportional to it."""
        parameter, model = self.kernel.parameter, self.work.context.model
        if parameter.name in model.parameters:
            return parameter.distribution.proper and self._declared is None
        declared = [one.distribution for one in model.parameters.values()]
        return not model.factors and all(one.proper for one in (parameter.distribution, *declared))

    def statement(self, as_written: bool = True) -> Iterator[Item]:
        """The prior and the likelihood."""
        update, parameter, work = self.update, self.kernel.parameter, self.work
        yield from self.scope()
        if as_written and (declared := self._declared) is not None:
            yield Equation(f.named(parameter.name), [read_distribution(declared)], "~")
            added = (
                ", with the terms added to it,"
                if parameter.name in variables_of(*work.context.model.factors)
                else ""
            )
            yield f"Where the likelihood is defined, that prior{added} is proportional to this one:"
        if update.prior is None:
            yield Equation(f.named(parameter.name), [read_distribution(parameter.distribution)], "~")
        else:
            yield work.equation(update.subject, update.prior, relation="~")
            work.shown(update.prior)
            yield from work.where([update.prior])
        yield from self.likelihoods()

    def likelihoods(self) -> Iterator[Item]:
        work = self.work
        for rows in self.children:
            if not (isinstance(rows, LeftRows) or isinstance(rows.match.rows.distribution, Remnant)):
                yield Equation(rows.response, [likelihood := rows.likelihood()], "~")
                yield from work.where([likelihood])

    def posterior(self) -> Iterator[Item]:
        update, work = self.update, self.work
        left = f.given(update.subject, [*self.responses, *self.conditions])
        if update.steps:
            yield from work.where([one.args[0] for one in update.steps])
            yield from map(work.definition, update.steps)
            yield Equation(left, [update.posterior, work.computed(update.posterior)], "~")
        else:
            yield from work.where([whole := expanded(update.posterior)])
            yield work.equation(left, update.posterior, whole, relation="~")

    @cached_property
    def log_marginal(self) -> Formula | None:
        """Of all the elements together."""
        one, shape = self.update.log_marginal, self.work.shape
        carried = [rows.leftover.constant for rows in self.children if isinstance(rows, LeftRows)]
        remnants = sum(isinstance(rows.match.rows.distribution, Remnant) for rows in self.children)
        if one is None or None in carried or remnants > len(carried):
            return None
        whole = f.summed(one, shape) if shape else one
        if self.update.leftover is not None:
            return whole if self.update.leftover.constant is not None else None
        if not self._has_constant:
            return None
        if carried:
            return whole
        terms = self.kernel.marginal([rows.match for rows in self.children])
        own = ir.add_all(term.sum() for term in terms if isinstance(term, ir.Expr))
        return whole if self.work.context.agree([(whole, own)]) else None

    def marginal(self) -> Iterator[Item]:
        name, work, leftover = self.kernel.parameter.name, self.work, self.update.leftover
        if (whole := self.log_marginal) is None:
            if leftover is not None:
                yield f"Integrating {name} out leaves a count and a sum of squares for the variance:"
                yield from work.where([leftover.count, leftover.squares])
            return
        over = ", as a sum over its elements" if work.shape else ""
        yield f"Integrating {name} out of prior times likelihood leaves{over}:"
        yield from work.where([whole])
        left = f.log(f.density(f.listing(self.responses), self.conditions))
        value = work.computed(whole)
        if work.shape or self.conditions:
            yield Equation(left, [whole, value] if value.op == "number" else [whole])
        else:
            yield work.equation(left, whole)

    def predictives(self) -> Iterator[Item]:
        found = []
        for rows in self.children:
            with suppress(*NOT_DERIVED):
                if not isinstance(rows, LeftRows) and (one := self.update.predictive(rows)) is not None:
                    left = f.given(f.new(rows.match.rows.name), [*self.responses, *self.conditions])
                    found += [*self.work.where([one]), Equation(left, [one, self.work.computed(one)], "~")]
        if found:
            yield "Averaging the likelihood over this posterior gives the predictive of a new row:"
            yield from found


def derive(
    kernel: Kernel, children: Iterable[Rows], context: Context, leftovers: dict[Rows, Leftover] | None = None
) -> Derivation:
    """Raises one of `NOT_DERIVED` unless the formulas, on these rows, give the kernel's posterior."""
    matches = [match(type(kernel), kernel.parameter.symbol, rows) for rows in children]
    matches = [one for one in matches if one.groups.live.any()]
    if not 0 < len(matches) <= _MOST_CHILDREN:
        raise NoDerivationError
    work, leftovers, form = Workings(context, kernel.shape), leftovers or {}, form_of(kernel)
    symbolic = [
        LeftRows(one, work, leftovers[one.rows]) if one.rows in leftovers else SymbolicRows(one, work)
        for one in matches
    ]
    update = form.update(kernel, symbolic, work)
    if not context.agree(zip(update.parameters, form.values(kernel), strict=True)):
        raise NoDerivationError
    return Derivation(kernel, symbolic, update, work)
