"""The rule that integrates out linear-Gaussian blocks."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

from conjugo import ir
from conjugo.distributions import Normal
from conjugo.distributions.algebra import HALF_LOG_TWO_PI
from conjugo.model import Factor, Observation, Parameter
from conjugo.model.draft import Draft
from conjugo.model.structure import Term, variables_of
from conjugo.numerics import cost
from conjugo.reduce.discrete.vectorising import NotVectorisedError
from conjugo.reduce.gaussian.design import rows_of, scale_of
from conjugo.reduce.gaussian.latents import Latents
from conjugo.reduce.gaussian.linear import Linearisation, TooLarge
from conjugo.reduce.gaussian.propriety import check_group_scales
from conjugo.reduce.gaussian.recasting import recast
from conjugo.reduce.gaussian.selection import GaussianBlock, find_blocks, is_candidate
from conjugo.reduce.gaussian.steps import CommonScale, Solution
from conjugo.reduce.gaussian.system import MOST_GROUPED_SDS, System
from conjugo.reduce.gaussian.wide import UnsuitableError, WideStep, has_local_scales, is_wide
from conjugo.reduce.latent.rule import apply_marginal, marginalised
from conjugo.reduce.plan import Reduction, Step
from conjugo.reduce.scales import at_one, degree, is_positive_scalar

LARGEST_DENSE = 4000
_LONGEST_INVERTED = 40  # a longer covariance may be nearly singular, and the dense form never inverts it
_CHEAP = 30_000  # operations in a gradient, at which looking for a quicker way would not pay
_ANALYSIS = 100 * cost.PYTHON_STEP  # finding one variable's part in a sparse precision


class Declined(Exception):
    """The reason why a block stays."""


def _common_scale(
    block: GaussianBlock, latents: Latents, means: list[ir.Expr], structure: Draft
) -> CommonScale | None:
    """The one unknown, if there is one, of which every sd in the block is the same power."""
    scales = [scale_of(observation) for observation in block.observations]
    others = ir.variables_in((*means, *scales, *latents.values.values())) - latents.names
    if len(others) != 1 or not scales:
        return None
    symbol = structure.parameters[next(iter(others))].symbol
    if not is_positive_scalar(symbol):
        return None
    name = symbol.attr.name
    powers = {degree(scale, name) for scale in scales}.union(
        *(latents.scale_degree(mean, name) for mean in means)
    )
    power = powers.pop()
    freedom = sum(o.counts.sum() for o in block.observations) - sum(z.size for z in latents.flat)
    return CommonScale(symbol, power) if power and not powers and freedom >= 0 else None


def _system(
    block: GaussianBlock, latents: Latents, means: list[ir.Expr], common: CommonScale | None
) -> System:
    sets, forms = [], Linearisation()  # shared, as each mean of a recurrence builds on the last
    for observation, mean in zip(block.observations, means, strict=True):
        scale = scale_of(observation)
        terms = at_one([mean, scale], common.symbol) if common else [mean, scale]
        if (rows := rows_of(observation, terms[0], terms[1], forms)) is None:
            raise Declined(
                f"{observation.name} has a value or a predictor at which its density is not finite"
            )
        sets.append(rows)
    return System(latents, sets)


def _check_cost_of_scalars(block: GaussianBlock) -> None:
    """Scalars form no groups, so their cost is known without the design, which for a chain is quadratic."""
    size = len(block.parameters)
    if any(parameter.symbol.size > 1 for parameter in block.parameters):
        return
    read = variables_of(*block.observations)
    terms: list[Parameter | Observation] = [one for one in block.parameters if one.name in read]
    sources = {scale_of(term).variables for term in terms + block.observations if term.distribution.proper}
    repeated = len(sources) > 1  # no scale is common to all
    entries = size * sum(observation.value.size for observation in block.observations)
    if repeated and not cost.factorising_pays(3 * size**3, entries):
        raise _too_many_linked(size)


def _too_many_linked(count: int) -> Declined:
    return Declined(
        f"it could be integrated out, but {count:,} effects would remain linked, and "
        "sampling them is quicker than factorising their matrix at every step"
    )


def _marginal_terms(name: str, system: System, common: CommonScale | None) -> list[Factor | Observation]:
    if common is None:
        return [Factor(name, ir.fold(system.log_scale - system.square / 2))]
    # What the rows say of the scale is what `freedom` normal values with this sum of squares would say.
    freedom, square = system.count - system.flat, float(system.square)
    square = square if square > (1e-14 * system.dense.response_length) ** 2 else 0.0
    constant = Factor(name, ir.fold(system.log_scale + freedom * HALF_LOG_TWO_PI))
    if not freedom:
        return [constant]
    value = ir.constant(math.sqrt(square / freedom))
    return [constant, Observation(name, Normal(0, common.unit), value, (), ir.constant(freedom))]


def _rules(block: GaussianBlock) -> dict[str, str]:
    responses = ", ".join(list(dict.fromkeys(one.name for one in block.observations))[:4])

    def rule(parameter: Parameter) -> str:
        if not responses:
            return "normal, and no data depend on it"
        prior = "normal" if parameter.distribution.proper else "flat"
        return f"linear-Gaussian: a {prior} prior, and linear in the mean of {responses}"

    return {one.name: rule(one) for one in block.parameters}


class _Form(NamedTuple):
    """A way to integrate a block out, with the operations in a gradient of what it leaves."""

    operations: float
    apply: Callable[[], None]


class _Forms:
    """Of one block: dense algebra, a sparse factor of the precision, and the covariance of the rows."""

    def __init__(self, work: Reduction, block: GaussianBlock) -> None:
        self.work, self.block, self.latents = work, block, Latents(block.parameters)
        means = [next(iter(one.distribution.terms.values())) for one in block.observations]
        self.means = ir.substitute(means, self.latents.values)

    def candidates(self) -> list[tuple[float, Callable[[], _Form | None]]]:
        """A lower bound on the operations of each form that is worth a look, and what builds that form."""
        if has_local_scales(self.block) and self._wide_step:
            return [(0, lambda: _Form(0, self._apply_wide))]
        cheap = _CHEAP if self._has_unknowns else max(cost.MOMENT, _ANALYSIS * len(self.block.parameters))
        if (dense := self._dense()) and dense.operations <= cheap:
            return [(0, self._dense)]
        rows = sum(one.value.size for one in self.block.observations)
        return [
            (0, self._dense),
            ((self._system.clique if self._system else 0) ** 3 / 6, self._sparse),
            # It gives no closed forms, so it is the last resort for a block that is solved only once.
            (rows**2 if self._has_unknowns else math.inf, self._row_covariance),
        ]

    @cached_property
    def _common(self) -> CommonScale | None:
        return _common_scale(self.block, self.latents, self.means, self.work.draft)

    @cached_property
    def _system(self) -> System | None:
        with suppress(TooLarge):
            return _system(self.block, self.latents, self.means, self._common)
        return None

    @cached_property
    def _has_unknowns(self) -> bool:
        """Whether the system is known to change with other variables."""
        if self._system is None:
            return False
        read = ir.variables_in([*self._system.effects.starts, *self._system.by_scale])
        return not read <= self.latents.names

    @cached_property
    def _fitting_system(self) -> System | None:
        """The system, unless its dense part is too large."""
        system = self._system
        if system is None or system.layout.columns > LARGEST_DENSE:
            return None
        return system if all(map(system.layout.fits, system.effects.sets)) else None

    @cached_property
    def _wide_step(self) -> WideStep | None:
        if is_wide(self.block):
            with suppress(NotVectorisedError, UnsuitableError):
                return WideStep(self.block, self.latents, *self.means)
        return None

    def _dense(self) -> _Form | None:
        if (system := self._fitting_system) is None:
            return None
        # Where a curve multiplies a coefficient, each row is an effect of its own, and squares can cancel.
        cancels = self._has_unknowns and len(system.scaled_effects) > 2 * len(system.scaled) + 2
        return _Form(math.inf if cancels else system.operations, partial(self._apply_dense, system))

    def _sparse(self) -> _Form | None:
        parameters = self.block.parameters
        if any(math.prod(one.distribution.event_shape) > _LONGEST_INVERTED for one in parameters):
            return None
        solved = marginalised(self.work, self.work.draft.parameters.keys() - self.latents.values.keys())
        if solved is None or len(solved.system.parameters) < len(parameters):
            return None
        return _Form(3 * solved.operations, partial(apply_marginal, self.work, solved))

    def _row_covariance(self) -> _Form | None:
        if self._wide_step is None:
            return None
        operations, system = 3 * ir.operations([self._wide_step.log_marginal]), self._fitting_system
        if system and 2 * operations >= system.operations:
            return None

        def apply() -> None:
            if system:
                self._check_pays(system, operations)
            self._apply_wide()

        return _Form(operations, apply)

    def _check_pays(self, system: System, operations: float) -> None:
        """That integrating at this work a gradient is quicker than sampling."""
        if self.work.thorough or not self._has_unknowns:
            return
        terms = [(len(rows.y) * term.width, term) for rows in system.effects.sets for term in rows.terms]
        dense = sum(entries for entries, term in terms if term.columns.shape[1] <= 1)
        gathered = sum(entries for entries, term in terms if term.columns.shape[1] > 1)
        dense += ir.operations(one.pointwise for one in self.block.parameters)
        read = variables_of(*self.block.parameters, *self.block.observations)
        left = sum(self.work.draft.parameters[name].symbol.size for name in read) - self.latents.size
        if not cost.factorising_pays(operations, dense, gathered, left):
            raise _too_many_linked(system.layout.columns)

    def _apply_dense(self, system: System) -> None:
        if system.scaled_flat:
            raise Declined(
                "a variable with a flat prior is multiplied by another unknown; a Normal prior would allow it"
            )
        slots, sds = system.layout.slots, len(system.by_scale)
        repeated = self._has_unknowns and not self.work.thorough
        if slots * sds > 12 or (repeated and slots and sds > MOST_GROUPED_SDS):
            raise Declined(
                f"its groups meet {sds} unknown sds, so sampling it is quicker than integrating it"
            )
        self._check_pays(system, system.operations)
        system.solve()
        name = (self.block.observations or self.block.parameters)[0].name
        marginal = _marginal_terms(name, system, self._common)
        self._exchange(marginal, Solution(system, self._common, self.block.observations, marginal).steps())

    def _apply_wide(self) -> None:
        assert self._wide_step is not None
        self._exchange(
            [Factor(self.block.observations[0].name, self._wide_step.log_marginal)], [self._wide_step]
        )

    def _exchange(self, marginal: Iterable[Term], steps: Iterable[Step]) -> None:
        block = self.block
        self.work.exchange([*block.parameters, *block.observations], marginal, steps, _rules(block))


def _integrate(work: Reduction, block: GaussianBlock) -> None:
    """By the cheapest form. One is not built if its lower bound is above the best so far."""
    if not work.thorough:
        _check_cost_of_scalars(block)
    forms, best = _Forms(work, block), None
    if not (work.keep or work.thorough):  # a point estimate or a conditional needs no proper posterior
        with suppress(TooLarge):
            check_group_scales(block, forms.latents, forms.means, work.draft)
    for least, build in sorted(forms.candidates(), key=itemgetter(0)):
        form = build() if best is None or least < best.operations else None
        if form and (best is None or form.operations < best.operations):
            best = form
    if best is None:
        raise Declined(
            f"more than {LARGEST_DENSE:,} effects are linked, or their matrix would not fit in memory"
        )
    best.apply()


def integrate_gaussian(work: Reduction) -> None:
    blocks, reasons = find_blocks(work)
    for block in blocks:
        try:
            _integrate(work, block)
        except Declined as declined:
            reasons |= {parameter.name: str(declined) for parameter in block.parameters}
    for name, reason in reasons.items():
        work.decline(name, reason)


def integrate_recast(work: Reduction) -> None:
    """The same, for responses with a covariance matrix or several sds."""
    normal = {name for name, one in work.structure.parameters.items() if is_candidate(one, work)}
    pieces = {
        observation: found
        for observation in work.structure.observations
        if not normal.isdisjoint(variables_of(observation)) and (found := recast(observation))
    }
    if not pieces:
        return
    work.exchange(pieces, chain(*pieces.values()), [], {})
    earlier, work.reasons = work.reasons, {}
    integrate_gaussian(work)
    work.reasons = earlier | work.reasons
    left = set(work.structure.observations)
    for observation, found in pieces.items():
        if all(piece in left for piece in found if isinstance(piece, Observation)):
            work.exchange(found, [observation], [], {})
