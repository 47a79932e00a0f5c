"""Integrating out each variable that the table matches, and saying why the others stay."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution, InverseGamma, InverseWishart
from conjugo.ir import Expr, Shape
from conjugo.model import Factor, Observation, Parameter
from conjugo.model.structure import Term
from conjugo.reduce.conjugate import matching
from conjugo.reduce.conjugate.links import ZERO, NotConjugateError
from conjugo.reduce.conjugate.pieces import Piecewise
from conjugo.reduce.conjugate.rows import Remnant, Rows
from conjugo.reduce.conjugate.step import Conjugate, Restored
from conjugo.reduce.conjugate.table import ImproperError, Kernel, Match, add_up
from conjugo.reduce.plan import Reduction, Step

_LONGEST_TEXT = 80  # characters of a distribution that the plan will print
_CANCELLATION = 1e4  # terms this much larger than their sum have lost digits that matter


def _described(distribution: Distribution) -> str:
    nodes = ir.walk(distribution.inputs, ir.is_fixed)
    plain = all(
        node.operation.elementwise or node.op == "broadcast_like" or not node.args
        for node in nodes
        if node.variables
    )
    text = repr(distribution)
    if len(text) <= _LONGEST_TEXT and (plain or not distribution.variables):
        return text
    given = f" given {', '.join(sorted(distribution.variables))}" if distribution.variables else ""
    return f"{distribution.family}(...){given}"


def _rule(prior: Distribution, step: Restored, children: Sequence[Rows]) -> str:
    sources = " and ".join(dict.fromkeys(rows.label for rows in children))
    return f"{_described(prior)} to {_described(step.distribution)}, conjugate to {sources}"


def _evidence_at_mean(kernel: Kernel, matches: Sequence[Match]) -> float:
    """Likelihood times prior over posterior at one point, from densities that stay exact for huge counts."""
    parameter = kernel.parameter
    if not parameter.distribution.proper or any(match.rows.censored is not None for match in matches):
        return math.nan
    point = ir.constant(kernel.posterior.mean())
    total = np.sum(parameter.distribution.logpdf(point) - kernel.posterior.logpdf(point))
    for match in matches:
        if match.rows.variables != {parameter.name}:
            return math.nan
        total += match.log_likelihood(parameter.symbol, point).value.sum()
    return float(total)


def _factors(name: str, terms: Sequence[Expr]) -> list[Factor]:
    """One factor for each shape, so that terms which belong to the same group stay together."""
    by_shape: dict[Shape, Expr] = {}
    for term in terms:
        by_shape[term.shape] = by_shape.get(term.shape, ZERO) + term
    return [Factor(f"marginal of {name}", term) for term in by_shape.values()]


class _Pending:
    """Rows that updates have left, in order and by the variables that they read."""

    def __init__(self) -> None:
        self.rows: dict[Rows, None] = {}
        self.reading: dict[str, dict[Rows, None]] = defaultdict(dict)
        self.in_spread = Counter[str]()

    def add(self, rows: Rows) -> None:
        self.rows[rows] = None
        self.in_spread.update(_spread_variables(rows))
        for name in rows.variables:
            self.reading[name][rows] = None

    def remove(self, rows: Rows) -> None:
        del self.rows[rows]
        self.in_spread.subtract(_spread_variables(rows))
        for name in rows.variables:
            del self.reading[name][rows]


def _spread_variables(rows: Rows) -> frozenset[str]:
    """A remnant's last argument is its precision or covariance, which may yet be conjugate."""
    return rows.distribution.inputs[-1].variables if isinstance(rows.distribution, Remnant) else frozenset()


class _ConjugatePass:
    """`pending` holds rows until they are used up or go back into the model."""

    def __init__(self, work: Reduction) -> None:
        self.work, self.pending = work, _Pending()
        self.families = {one.name: one.distribution.family for one in reversed(work.model.observations)}
        self.positions = {name: position for position, name in enumerate(work.model.parameters)}
        self.steps_given: dict[str, list[Step]] = defaultdict(list)
        self._index(work.steps)
        self.given_factors = work.structure.factors
        self.reasons: dict[str, str] = {}
        self.labels = {
            name
            for name, parameter in work.structure.parameters.items()
            if parameter.distribution.discrete and parameter.symbol.size > 1
        }

    def _index(self, steps: Sequence[Step]) -> None:
        for step in steps:
            for name in step.given:
                self.steps_given[name].append(step)

    def _remove(
        self, parameter: Parameter, used: Sequence[Term], terms: list[Expr], step: Step, rule: str
    ) -> None:
        self.work.exchange(
            [parameter, *used], _factors(parameter.name, terms), [step], {parameter.name: rule}
        )
        self._index([step])

    def _children(self, parameter: Parameter) -> tuple[list[Observation], list[Rows]]:
        name, observations = parameter.name, []
        if name in self.work.keep:
            raise NotConjugateError("it is kept, to be estimated or sampled as written")
        matching.check_unconstrained(parameter)
        for term in self.work.draft.children(name):
            if isinstance(term, Parameter):
                raise NotConjugateError(
                    f"it is a hyperparameter of {term.name}, which is not observed and is not integrated out"
                )
            if isinstance(term, Factor):
                raise self._in_factor(name, term)
            observations.append(term)
        return observations, list(self.pending.reading[name])

    def _rows(self, observation: Observation) -> Rows:
        """Merged rows may be of another family than the user wrote, and the plan names the user's."""
        rows = Rows.of(observation)
        written = [self.families[rows.name]] if rows.name in self.families else []
        return replace(rows, label=" ".join(["the", *written, rows.name]))

    def _in_factor(self, name: str, factor: Factor) -> NotConjugateError:
        removed = {one for step in self.steps_given[name] for one in step.names if one in self.positions}
        gone = sorted(removed, key=self.positions.__getitem__)
        if not gone or not factor.normalised:
            return matching.in_factor(factor)
        reason = f"with {', '.join(gone)} integrated out, its posterior has no closed form"
        if isinstance(self.work.draft.parameters[name].distribution, InverseGamma | InverseWishart):
            reason += "; a variance is exact with a mean only if the mean's prior is flat or scales with it"
        return NotConjugateError(reason)

    def remove_if_childless(self, parameter: Parameter) -> None:
        """A variable that no row informs keeps its prior, whatever the family."""
        try:
            observations, _ = self._children(parameter)
        except NotConjugateError:
            return
        prior = parameter.distribution
        if any(term.counts.any() for term in observations):
            return
        if not prior.proper:
            raise matching.improper(parameter, self.work.draft, np.asarray(True), "no row informs it")
        if observations and matching.kernels_of(parameter):
            return  # the table also gives it a predictive
        guards = [ir.where(test, 0, -math.inf) for test in prior._conditions()]
        rule = f"{_described(prior)}, its prior, as no row informs it"
        self._remove(parameter, observations, guards, Restored(parameter.symbol, prior), rule)

    def integrate(self, parameter: Parameter) -> None:
        observations, pending = self._children(parameter)
        children = [*map(self._rows, observations), *pending]
        if not children:
            raise NotConjugateError("nothing that is left depends on it")
        for rows in children:
            if labels := sorted(rows.variables & self.labels):
                raise NotConjugateError(
                    f"{rows.label} depends on the labels {labels[0]}, which integrating it would tie together"
                )
        kernel, matches = matching.update(parameter, children, self.work.draft)
        left = [matching.leftover(type(kernel), parameter.symbol, match) for match in matches]
        terms, remnants = self._marginal(kernel, matches)
        for rows in pending:
            self.pending.remove(rows)
        for rows in [*remnants, *filter(None, left)]:
            self.pending.add(rows)
        step = Conjugate(kernel)
        self._remove(parameter, observations, terms, step, _rule(parameter.distribution, step, children))
        self._explain_hyperparameters(parameter)

    def integrate_in_pieces(self, parameter: Parameter) -> None:
        """Where the prior is not in the table as it is written. Added terms count as a part of it."""
        name, prior, terms = parameter.name, parameter.distribution, self.work.draft.children(parameter.name)
        observations = [term for term in terms if isinstance(term, Observation)]
        factors = [term for term in terms if isinstance(term, Factor)]
        pending = list(self.pending.reading[name])
        is_free = not (name in self.work.keep or parameter.ordered or prior.variables)
        if not (is_free and (observations or pending)) or len(observations + factors) < len(terms):
            return
        children = [*map(self._rows, observations), *pending]
        try:
            pieces = Piecewise(parameter, children, factors)
        except NotConjugateError:
            return
        except ImproperError as error:
            written = replace(parameter, distribution=error.prior or prior)
            raise matching.improper(written, self.work.draft, error.wrong, str(error)) from None
        for rows in pending:
            self.pending.remove(rows)
        for match in pieces.matches:
            if rest := matching.leftover(pieces.kind, parameter.symbol, match):
                self.pending.add(rest)
        step = pieces if (kernel := pieces.only_kernel) is None else Conjugate(kernel)
        rule = _rule(kernel.parameter.distribution if kernel else pieces.prior, step, children)
        evidence = ir.constant(pieces.log_evidence.sum())
        self._remove(parameter, [*observations, *factors], [evidence], step, rule)

    def _explain_hyperparameters(self, parameter: Parameter) -> None:
        for name in parameter.distribution.variables:
            # An earlier rule may have said that this variable is in the way.
            self.work.reasons.pop(name, None)
            if not self.pending.in_spread[name]:
                self.reasons[name] = (
                    f"it is a hyperparameter of {parameter.name}, and no prior is conjugate to what is left "
                    "once that is integrated out; a fixed value in its place needs no sampling"
                )

    @cached_property
    def _summarised_constant(self) -> float:
        """What merging the rows took out of the likelihood."""
        return math.fsum(one.pointwise.literal or 0 for one in self.given_factors)

    def _has_cancelled(self, numbers: Sequence[float]) -> bool:
        """Whether the terms' rounding matters to the evidence, of which their sum may be a small part."""
        total = math.fsum(numbers)
        largest = max(map(abs, numbers)) / _CANCELLATION
        return largest > max(abs(total), 1) and largest > abs(total + self._summarised_constant)

    def _marginal(self, kernel: Kernel, matches: Sequence[Match]) -> tuple[list[Expr], list[Rows]]:
        parts = kernel.marginal(matches)
        terms, remnants = [p for p in parts if isinstance(p, Expr)], [p for p in parts if isinstance(p, Rows)]
        unknown = [term for term in terms if term.variables]
        numbers = [float(value.sum()) for value in ir.evaluate([t for t in terms if not t.variables])]
        if not all(map(math.isfinite, numbers)):
            raise NotConjugateError(
                f"some row of {matches[0].rows.name} has no finite density at any value of it"
            )
        if faults := kernel.guards(matches):  # where a term may be NaN, the density is 0
            valid = ir.equal(add_up(faults), 0)
            unknown = [ir.where(valid, term, -math.inf) for term in unknown or [ZERO]]
        constant = math.fsum(numbers)
        if not (unknown or remnants) and self._has_cancelled(numbers):
            precise = _evidence_at_mean(kernel, matches)
            constant = precise if math.isfinite(precise) else constant
        return [*unknown, ir.constant(constant)], remnants


def _priority(parameter: Parameter) -> tuple[bool, int]:
    """Means go before their variances. Of two variables that multiply, the larger goes."""
    return not any(kernel.is_location for kernel, _ in matching.kernels_of(parameter)), -parameter.symbol.size


def remove_replicates(work: Reduction) -> None:
    """Variables that nothing reads, such as replicated responses, keep their priors."""
    state = _ConjugatePass(work)
    for parameter in reversed(list(work.structure.parameters.values())):
        if parameter.distribution.variables and not work.draft.children(parameter.name):
            state.remove_if_childless(parameter)


def integrate_conjugate(work: Reduction) -> None:
    """Replace each conjugate variable, its prior and its observed children by their exact marginal."""
    state = _ConjugatePass(work)
    for parameter in reversed(list(work.structure.parameters.values())):
        state.remove_if_childless(parameter)
    continuous = [one for one in work.structure.parameters.values() if not one.distribution.discrete]
    for parameter in sorted(continuous, key=_priority):
        try:
            state.integrate(parameter)
        except NotConjugateError as error:
            state.reasons.setdefault(parameter.name, str(error))
            state.integrate_in_pieces(parameter)
    work.draft.add(*(rows.as_term() for rows in state.pending.rows))
    for parameter in continuous:
        if parameter.name in work.structure.parameters:
            work.decline(parameter.name, state.reasons[parameter.name])
