"""The rule that integrates out linear-Gaussian blocks."""

import math
from contextlib import suppress
from itertools import chain

from conjugo import ir
from conjugo.distributions import Normal
from conjugo.distributions.algebra import HALF_LOG_TWO_PI
from conjugo.model import Factor, Observation, Parameter
from conjugo.model.draft import Draft
from conjugo.model.structure import variables_of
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
from conjugo.reduce.plan import Reduction
from conjugo.reduce.scales import at_one, degree, is_positive_scalar

LARGEST_DENSE = 4000
_LONGEST_INVERTED = 40  # a longer covariance may be nearly singular, and the dense form never inverts it
_CHEAP = 30_000  # operations in a gradient, at which looking for a quicker way would not pay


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


def _check_cost(system: System, repeated: bool, left: int) -> None:
    if system.scaled_flat:
        raise Declined(
            "a variable with a flat prior is multiplied by another unknown; a Normal prior would allow it"
        )
    if system.layout.columns > LARGEST_DENSE:
        raise TooLarge
    slots, sds = system.layout.slots, len(system.by_scale)
    if slots * sds > 12 or (repeated and slots and sds > MOST_GROUPED_SDS):
        raise Declined(f"its groups meet {sds} unknown sds, so sampling it is quicker than integrating it")
    if repeated and not _pays(system, left, system.operations):
        raise _too_many_linked(system.layout.columns)


def _pays(system: System, left: int, operations: float) -> bool:
    terms = [(len(rows.y) * term.width, term) for rows in system.effects.sets for term in rows.terms]
    dense = sum(entries for entries, term in terms if term.columns.shape[1] <= 1)
    gathered = sum(entries for entries, term in terms if term.columns.shape[1] > 1)
    dense += ir.operations(one.pointwise for one in system.latents.parameters)
    return cost.factorising_pays(operations, dense, gathered, left)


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


def _rule(parameter: Parameter, block: GaussianBlock) -> str:
    responses = list(dict.fromkeys(observation.name for observation in block.observations))
    if not responses:
        return "normal, and no data depend on it"
    prior = "normal" if parameter.distribution.proper else "flat"
    return f"linear-Gaussian: a {prior} prior, and linear in the mean of {', '.join(responses[:4])}"


def _by_sparse_factor(work: Reduction, block: GaussianBlock, operations: float) -> bool:
    """Whether the block was integrated out that way, as it is if a gradient then takes fewer operations."""
    if any(math.prod(one.distribution.event_shape) > _LONGEST_INVERTED for one in block.parameters):
        return False
    others = work.draft.parameters.keys() - {one.name for one in block.parameters}
    solved = marginalised(work, others)
    if (
        solved is None
        or len(solved.system.parameters) < len(block.parameters)
        or 3 * solved.operations > operations
    ):
        return False
    apply_marginal(work, solved)
    return True


def _means(block: GaussianBlock, latents: Latents) -> list[ir.Expr]:
    means = [next(iter(one.distribution.terms.values())) for one in block.observations]
    return ir.substitute(means, latents.values)


def _wide_step(block: GaussianBlock, latents: Latents) -> WideStep | None:
    if is_wide(block):
        with suppress(NotVectorisedError, UnsuitableError):
            return WideStep(block, latents, *_means(block, latents))
    return None


def _apply_wide(work: Reduction, step: WideStep) -> None:
    block = step.block
    marginal = Factor(block.observations[0].name, step.log_marginal)
    rules = {one.name: _rule(one, block) for one in block.parameters}
    work.exchange([*block.parameters, *block.observations], [marginal], [step], rules)


def _integrate(work: Reduction, block: GaussianBlock) -> None:
    if not work.thorough:
        _check_cost_of_scalars(block)
    latents = Latents(block.parameters)
    means = _means(block, latents)
    if not (work.keep or work.thorough):  # a point estimate or a conditional needs no proper posterior
        check_group_scales(block, latents, means, work.draft)
    if has_local_scales(block) and (wide := _wide_step(block, latents)):
        _apply_wide(work, wide)
        return
    common = _common_scale(block, latents, means, work.draft)
    system = _system(block, latents, means, common)
    unknowns = any(expr.variables - latents.names for expr in (*system.effects.starts, *system.by_scale))
    # Where a curve multiplies a coefficient, each row is an effect of its own, and the squares can cancel.
    operations = (
        math.inf
        if unknowns and len(system.scaled_effects) > 2 * len(system.scaled) + 2
        else system.operations
    )
    costly = operations > (_CHEAP if unknowns else cost.MOMENT)
    # A row links all its effects, which bounds the work of a sparse factor from below.
    clique = max((term.width for rows in system.effects.sets for term in rows.terms), default=0)

    def by_sparse_factor(most: float) -> bool:
        return costly and clique**3 / 6 < most and _by_sparse_factor(work, block, most)

    # The rows' covariance is not formed where a sparse factor takes fewer operations than it has entries.
    if is_wide(block) and by_sparse_factor(min(operations, system.count**2)):
        return
    wide = _wide_step(block, latents) if costly and unknowns else None
    by_rows = 3 * ir.operations([wide.log_marginal]) if wide else math.inf
    if by_sparse_factor(min(operations, by_rows)):
        return
    left = (
        sum(
            work.draft.parameters[name].symbol.size
            for name in variables_of(*block.parameters, *block.observations)
        )
        - latents.size
    )
    if wide and 2 * by_rows < system.operations and _pays(system, left, by_rows):
        _apply_wide(work, wide)
        return
    _check_cost(system, unknowns and not work.thorough, left)
    system.solve()
    name = (block.observations or block.parameters)[0].name
    marginal = _marginal_terms(name, system, common)
    work.exchange(
        [*block.parameters, *block.observations],
        marginal,
        Solution(system, common, block.observations, marginal).steps(),
        {p.name: _rule(p, block) for p in block.parameters},
    )


def integrate_gaussian(work: Reduction) -> None:
    blocks, reasons = find_blocks(work)
    for block in blocks:
        try:
            _integrate(work, block)
        except TooLarge:
            if _by_sparse_factor(work, block, math.inf):
                continue
            if is_wide(block) and (wide := _wide_step(block, Latents(block.parameters))):
                _apply_wide(work, wide)
                continue
            reason = (
                f"more than {LARGEST_DENSE:,} effects are linked, or their matrix would not fit in memory"
            )
            reasons |= {parameter.name: reason for parameter in block.parameters}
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
