"""The rules for latent Gaussian models: integrating them out, or marking them for their own sampler."""

import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution, Normal
from conjugo.distributions.algebra import HALF_LOG_TWO_PI
from conjugo.distributions.areas import OnMap
from conjugo.distributions.markov_fields import MarkovField
from conjugo.ir import Expr
from conjugo.model import Factor, Observation, Parameter, Structure
from conjugo.numerics import cost
from conjugo.reduce.gaussian.linear import TooLarge
from conjugo.reduce.geometry import (
    distributions_within,
    geometry_of,
    has_position,
    has_rival_components,
    is_signed_product,
)
from conjugo.reduce.latent.precision import Precision
from conjugo.reduce.latent.predictors import is_active
from conjugo.reduce.latent.selection import is_boxed, is_unbounded, select, zero_sum_sets
from conjugo.reduce.latent.system import LatentSystem
from conjugo.reduce.latent.whitening import Root, Split, SplitRoot, crossed_blocks
from conjugo.reduce.noise import NoiseStep
from conjugo.reduce.plan import Plan, Reduction

FEW_LATENTS = 8
_MOST_HEAVY_TAILED = 50  # coefficients


def _candidates(work: Reduction, keep: Collection[str], *, exact: bool) -> dict[str, Parameter]:
    held = {*keep, *work.keep}
    return {
        name: one
        for name, one in work.structure.parameters.items()
        if name not in held
        and one.symbol.size
        and (is_unbounded(one) or zero_sum_sets(one) is not None or (not exact and is_boxed(one)))
    }


def _is_long(parameter: Parameter) -> bool:
    """A series or a map counts however short it is, since no other rule takes away its funnel."""
    prior = parameter.distribution
    return parameter.symbol.size > FEW_LATENTS or (
        isinstance(prior, MarkovField | OnMap) and bool(prior.variables)
    )


def long_vectors(work: Reduction) -> set[str]:
    return {name for name, one in _candidates(work, (), exact=False).items() if _is_long(one)}


def latent_system(
    work: Reduction, keep: Collection[str] = (), *, exact: bool, fewest_alone: int = 0
) -> LatentSystem | None:
    """As many of the unknowns not in `keep` as can be latent. With `exact`, they are jointly normal.

    If they are all the unknowns, and under `fewest_alone`, there is none, and no sparse design is made.
    """
    structure, candidates = work.structure, list(_candidates(work, keep, exact=exact).values())
    with suppress(TooLarge, ir.TooMuchFill):
        if (found := select(structure, candidates, work.analyses, exact=exact)) is not None:
            key = found[0].names, *found[0].densities
            if key not in work.systems:
                work.systems[key] = LatentSystem.of(structure, *found)
            system = work.systems[key]
            if system.size < fewest_alone and not _others(structure, system):
                return None
            # An element that no curvature reaches has a flat prior and no data.
            return system if np.bincount(system.pattern[0], minlength=system.size).all() else None
    return None


@dataclass(frozen=True, eq=False)
class LatentRoute:
    """What the latent sampler draws, with the `split` that it uses if an exact factor would fill in."""

    system: LatentSystem
    split: Split | None

    @property
    def sparsity(self) -> ir.Sparsity:
        return (self.split or self.system).sparsity

    def root(self, precision: Precision) -> Root:
        return (
            SplitRoot(self.split, precision)
            if self.split
            else Root(ir.SparseCholesky(self.sparsity, precision.entries))
        )


class Marginalised:
    """A jointly normal system's mean and marginal likelihood, given the other unknowns."""

    def __init__(self, system: LatentSystem) -> None:
        self.system, self.factor = system, ir.SparseCholesky(system.sparsity, system.precision().entries)
        (slope,) = system.at(ir.zeros((system.size,)), system.gradient(system.quadratic_density))
        self.mean = self.factor.solve(slope)
        # The density is level at the mean, so the mean's derivative and its rounding errors drop out.
        (peak,) = system.at(ir.stop_gradient(self.mean), system.density)
        self.log_marginal = peak - self.factor.log_root + system.size * HALF_LOG_TWO_PI

    @cached_property
    def operations(self) -> int:
        return ir.operations([self.log_marginal])


class LatentStep(NoiseStep):
    def __init__(self, solved: Marginalised) -> None:
        self.solved, system = solved, solved.system
        noise = ir.variable(None, (system.size,))
        values = system.at(solved.mean + solved.factor.colour(noise), *system.values.values())
        super().__init__(dict(zip(system.values, values, strict=True)), noise)

    @property
    def log_density(self) -> Expr:
        terms = (part.term for part in self.solved.system.terms.parts)
        return ir.add_all(term.pointwise.sum() for term in terms) - self.solved.log_marginal

    def closed_form(self, expr: Expr, plan: Plan) -> Distribution | None:
        """Of each element of a linear expression, if no other unknown bears on the system."""
        system, factor = self.solved.system, self.solved.factor
        if self.given or not expr.variables <= set(self.names) or (linear := system.linear(expr)) is None:
            return None
        with suppress(TooLarge, ir.TooMuchFill):
            mean, variances = ir.evaluate(
                [*system.at(self.solved.mean, linear), system.variances(linear, factor.entries)]
            )
            return Normal(mean, np.sqrt(variances)) if (variances > 0).all() else None
        return None


def _others(structure: Structure, system: LatentSystem) -> list[Parameter]:
    return [one for name, one in structure.parameters.items() if name not in system.values]


def _count(parameters: Collection[Parameter]) -> int:
    return sum(math.prod(one.support.free_shape(one.shape)) for one in parameters)


def _gradient_work(system: LatentSystem) -> float:
    return 2 * ir.operations([system.density]) + cost.CALL


def marginalised(work: Reduction, keep: Collection[str] = ()) -> Marginalised | None:
    """The unknowns not in `keep` that are jointly normal, unless sampling them is better than integrating."""
    structure = work.structure
    if not work.may_factorise or any(one.symbol.attr.integer for one in structure.parameters.values()):
        return None
    if (system := latent_system(work, keep, exact=True)) is None:
        return None
    # A factor has no second derivatives, which Laplace's method and the coordinates of group effects need.
    left = [one for one in _others(structure, system) if one.name not in work.keep]
    if (left and not work.may_leave_latents) or any(
        one.symbol.size > FEW_LATENTS and (is_unbounded(one) or is_boxed(one)) for one in left
    ):
        return None
    gradient = _gradient_work(system)
    if crossed_blocks(system, cost.MOMENT if work.thorough else gradient):
        return None
    with suppress(ir.TooMuchFill):
        if work.thorough or cost.sparse_factor_pays(system.sparsity.work, gradient):
            return Marginalised(system)
    return None


def apply_marginal(work: Reduction, solved: Marginalised) -> None:
    system = solved.system
    terms = [part.term for part in system.terms.parts]
    name = next((one.name for one in terms if isinstance(one, Observation)), terms[0].name)
    normalised = all(one.normalised for one in terms if isinstance(one, Factor))
    rule = f"linear-Gaussian: one of {system.size:,} numbers with a sparse precision"
    work.exchange(
        terms,
        [Factor(name, solved.log_marginal, normalised)],
        [LatentStep(solved)],
        dict.fromkeys(system.values, rule),
    )


def _may_split(distribution: Distribution) -> bool:
    return distribution.heavy_tailed or has_rival_components(distribution)


def heavy_tailed_priors(system: LatentSystem) -> list[Parameter]:
    return [one for one in system.parameters if any(map(_may_split, distributions_within(one.distribution)))]


def _has_signed_loading(structure: Structure, system: LatentSystem) -> bool:
    """Whether the rows multiply latent unknowns by another of either sign, so that both could be negated."""
    signed = frozenset(
        name
        for name, one in structure.parameters.items()
        if name not in system.values and one.distribution.event_ndim < 2 and one.symbol.attr.low < 0
    )
    nodes = ir.walk([one for term in structure.observations for one in term.inputs], stop=ir.is_fixed)
    is_signed, is_latent = partial(is_active, signed), partial(is_active, frozenset(system.values))
    factors = (arg for node in nodes if is_latent(node) and is_signed_product(node) for arg in node.args)
    return any(is_signed(one) and not is_latent(one) and ir.is_affine(one, is_signed) for one in factors)


def _without_factors(outputs: list[Expr]) -> list[Expr]:
    factors = (one for one in ir.walk(outputs, stop=ir.is_fixed) if one.op == "cholesky" and one.variables)
    return ir.replace(outputs, {one: ir.variable(None, one.shape) for one in factors})


def _has_one_mode(structure: Structure, system: LatentSystem) -> bool:
    """Whether the structure gives no reason to expect several, given the hyperparameters."""
    priors = heavy_tailed_priors(system)
    if _count(priors) > _MOST_HEAVY_TAILED or any(one.distribution.variables for one in priors):
        return False
    parts = [part for one in structure.observations for part in distributions_within(one.distribution)]
    unknown = any(isinstance(part.term, Factor) for part in system.approximated)
    if unknown or any(map(_may_split, parts)) or _has_signed_loading(structure, system):
        return False
    # A decay in a prior, in an added term or under a Cholesky factor is a covariance function.
    rows = geometry_of(Structure(observations=structure.observations).rewritten(_without_factors))
    if rows.curves or geometry_of(replace(structure, factors=())).narrow_parameters:
        return False
    curves = geometry_of(structure).curves
    return not any(has_position(one) for one in curves if one.variables.isdisjoint(system.values))


def nested_system(reduced: Structure, keep: Collection[str]) -> LatentSystem | None:
    """For Laplace's method: all the unknowns not in `keep`, if they have one mode and a factor that fits."""
    work = Reduction(reduced, frozenset(keep))
    system = latent_system(work, exact=False) if long_vectors(work) else None
    if system is None or any(one.name not in keep for one in _others(reduced, system)):
        return None
    if any(map(is_boxed, system.parameters)) or heavy_tailed_priors(system):
        return None
    with suppress(ir.TooMuchFill):
        if (
            _has_one_mode(reduced, system)
            and not crossed_blocks(system, cost.MOMENT)
            and system.sparsity.work
        ):
            return system
    return None


def _are_group_effects(system: LatentSystem) -> bool:
    """Whether their priors link only a few at a time, unlike those of a series, a map or a process."""
    priors = [one.distribution for one in system.parameters]
    return (
        all(value.op == "variable" for value in system.values.values())
        and not any(isinstance(part.term, Factor) for part in system.terms.parts)
        and not any(isinstance(one, MarkovField | OnMap) for one in priors)
        and all(math.prod(one.event_shape) <= FEW_LATENTS for one in priors)
    )


def latent_route(work: Reduction) -> LatentRoute | None:
    """For a model whose latent unknowns are many and whose hyperparameters are few."""
    structure = work.structure
    parameters = structure.parameters.values()
    if any(one.symbol.attr.integer for one in parameters) or not any(map(_is_long, parameters)):
        return None
    candidates = _candidates(work, (), exact=False)
    scales = [one for name, one in structure.parameters.items() if name not in candidates]
    if _count(scales) > cost.MOST_PROPOSED:
        return None
    if (system := latent_system(work, exact=False, fewest_alone=cost.WIDE_REGRESSION)) is None:
        return None
    others = _others(structure, system)
    limits = ir.variables_in(one.support.unconstrain(one.symbol) for one in others)
    if (
        not limits.isdisjoint(system.values)
        or _count(others) > cost.MOST_PROPOSED
        or (system.size <= FEW_LATENTS and not any(map(_is_long, system.parameters)))
    ):
        return None
    spreads = _count([one for one in others if one.symbol.attr.low > -math.inf])  # and no cut points
    by_nuts = cost.nuts_pays_for_groups(system.size, spreads) and _are_group_effects(system)
    if (by_nuts and not work.thorough) or not _has_one_mode(structure, system):
        return None
    gradient = _gradient_work(system)
    route = LatentRoute(system, crossed_blocks(system, gradient))
    with suppress(ir.TooMuchFill):
        return route if cost.sparse_factor_pays(route.sparsity.work, gradient) else None
    return None
