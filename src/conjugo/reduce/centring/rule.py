"""Writing the group effects of a model in new coordinates."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from conjugo import ir
from conjugo.distributions import Flat, Interval
from conjugo.distributions.conditions import guarded
from conjugo.ir import Expr
from conjugo.model import Factor, Parameter, Space, Structure
from conjugo.model.structure import Term, total, variables_of
from conjugo.reduce.centring.coordinates import (
    CoordinateBuilder,
    EffectCoordinates,
    LikelihoodVariables,
    Strength,
)
from conjugo.reduce.centring.effects import GroupEffects, find_effects, multiplied
from conjugo.reduce.centring.likelihood import Likelihood
from conjugo.reduce.centring.scales import stretch_scales
from conjugo.reduce.plan import Reduction, Substitution

MOST_SETS = 32  # each set follows all the earlier ones, so the graph grows with the square of their number
MANY_GROUPS = 100


def _is_real(parameter: Parameter) -> bool:
    support = parameter.distribution.support
    return isinstance(support, Interval) and support.low is support.high is None and not support.integer


def _movable(structure: Structure, keep: frozenset[str]) -> tuple[list[GroupEffects], list[Parameter]]:
    """The effects, and the other real parameters. No scale, and no prior that stays, may depend on them."""
    found = {
        effects.name: effects
        for effects in find_effects(structure)
        if effects.scale.variables
        or (effects.size > 1 and effects.parameter.distribution.variables)
        or effects.size > MANY_GROUPS
    }
    held = set(keep).union(*(effects.scale.variables for effects in found.values()))
    for name, parameter in reversed(list(structure.parameters.items())):
        if name in held or not (name in found or _is_real(parameter)):
            held |= {name, *parameter.distribution.variables}
    effects = [effects for name, effects in found.items() if name not in held]
    if not any(one.scale.variables or one.parameter.distribution.variables for one in effects):
        return [], []
    return effects, [
        one for name, one in structure.parameters.items() if name not in held and name not in found
    ]


def _resolved(values: Mapping[str, Expr]) -> dict[str, Expr]:
    """Each value with the earlier ones substituted in it."""
    done: dict[str, Expr] = {}
    for name, value in values.items():
        done[name] = ir.substitute([value], done)[0]
    return done


def _likelihood(structure: Structure, deviations: Mapping[GroupEffects, Expr]) -> Expr:
    """The log density of the data and of the other parameters that bear on them, by the deviations."""
    unscaled = {node: plain for effects in deviations for node, plain in effects.scaled.items()}
    values = {effects.name: effects.value(deviation) for effects, deviation in deviations.items()}
    values = _resolved(dict(zip(values, ir.replace(list(values.values()), unscaled), strict=True)))

    def rewritten(terms: Iterable[Term]) -> Expr:
        # A density may rearrange its arguments, so the scales come out before it is formed.
        plain = (term.map(lambda expr: ir.replace([expr], unscaled)[0]) for term in terms)
        return ir.substitute([total(plain if unscaled else terms)], values)[0]

    density = rewritten([*structure.observations, *structure.factors])
    for name, parameter in reversed(list(structure.parameters.items())):
        child = not parameter.distribution.variables.isdisjoint(values)
        if name not in values and (child or name in density.variables):
            density += rewritten([parameter])
    return density


def _inform(
    work: Reduction, coordinates: EffectCoordinates, density: Expr, informed: dict[GroupEffects, Expr]
) -> bool:
    """Fit the coordinates of the effects that have children, if that can be done."""
    structure = work.structure
    others = [one for name, one in structure.parameters.items() if name in density.variables]
    if len(informed) > MOST_SETS or any(parameter.symbol.attr.integer for parameter in others):
        return False
    space = Space(others)
    pairs = list(zip(space.free, others, strict=True))
    given = {
        symbol: one.support.unconstrain(one.symbol)
        for symbol, one in pairs
        if one.name not in coordinates.free
    }
    shared = {symbol: one.name for symbol, one in pairs if symbol not in given}
    # A kept parameter, such as a period, may be moved much further than a linear term could follow.
    ignored = frozenset(symbol for symbol, one in pairs if one.name in work.keep)
    likelihood = Likelihood(space.log_density(density), list(informed.values()), space.free)
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        builder = CoordinateBuilder(
            likelihood, LikelihoodVariables(informed, given, shared, ignored), coordinates
        )
        # Crossed effects that multiply each other trade off along a curve, which no quadratic follows.
        crossed = any(builder.are_crossed(*pair) for pair in set(multiplied(structure, informed)))
        return builder.build(apart=crossed)
    return False


def _has_local_scales(structure: Structure, effects: GroupEffects) -> bool:
    """Whether each has an unknown scale of its own, as under a horseshoe. Centred, each is then a funnel."""
    sizes = (structure.parameters[name].symbol.size for name in effects.scale.variables)
    return effects.size > 1 and effects.size in sizes


def outnumbers_rows(structure: Structure, size: int) -> bool:
    return size > sum(one.counts.sum() for one in structure.observations) > 0


def _words(strength: Strength | None, informed: bool, reason: str) -> str:
    if strength is None:
        return f"non-centred, as {reason if informed else 'no data bear on it'}"
    share = strength.shares.mean()
    word = "non-centred" if share < 0.2 else "partly centred" if share < 0.8 else "centred"
    return f"{word}, following its scale: the data give about {share:.0%} of its precision"


def _fine_as_written(effects: GroupEffects, strength: Strength | None) -> bool:
    """Many centred effects that the data all pin down have no funnel, and are cheapest as they are."""
    many = effects.shape[0] > MANY_GROUPS
    return many and not effects.scaled and strength is not None and bool(strength.shares.min() > 0.8)


def _rewrite(
    work: Reduction,
    effects: Sequence[GroupEffects],
    shared: Sequence[Parameter],
    coordinates: EffectCoordinates,
    reason: str,
) -> None:
    values, log_jacobian = {}, coordinates.log_jacobian
    for parameter in shared:
        free = coordinates.shifted.get(parameter.name, coordinates.free[parameter.name])
        values[parameter.name], slope = parameter.support.constrain(free, parameter.shape)
        log_jacobian += slope
    # Priors become factors. An effect's is written for its standard variable, which loses no digits.
    factors = [Factor(parameter.name, parameter.pointwise) for parameter in shared]
    factors.append(Factor(effects[0].name, log_jacobian))
    for one in effects:
        standard = coordinates.standard.get(one, coordinates.free[one.name])
        values[one.name] = one.value(standard if one.scaled else one.deviation(standard))
        log_jacobian += one.log_jacobian(values[one.name])
        valid = guarded(ir.constant(0), one.parameter.distribution._conditions())
        factors.append(Factor(one.name, one.standard.log_density(standard).sum() + valid.sum()))
    values = _resolved(values)
    new = [Parameter(symbol, Flat(), (None,) * symbol.ndim) for symbol in coordinates.free.values()]
    structure = work.structure.without(work.structure.parameters[name] for name in values)
    read = variables_of(*structure.observations)
    rules = {one.name: _words(coordinates.strengths.get(one), one.name in read, reason) for one in effects}
    rules |= dict.fromkeys(coordinates.shifted, "moved with the effects that it trades off against")
    step = Substitution(values, ir.substitute([log_jacobian], values)[0])
    work.apply(structure.adding(*new, *factors).substitute(values), [step], rules)


def non_centre(work: Reduction, *, partly: bool = True) -> None:
    """Sample group effects in coordinates that have no funnel, however much or little the data say."""
    structure, keep = work.structure, work.keep
    densities = (term.pointwise for term in structure.terms)
    keep |= ir.variables_in(one for one in densities if not ir.is_twice_differentiable(one))
    read, plain = variables_of(*structure.observations), not partly
    while True:
        effects, shared = _movable(structure, keep)
        if not effects:
            break
        observed = read & {one.name for one in effects}
        if len(observed) > MOST_SETS:
            keep |= observed
            continue
        shapes = {one.name: one.support.free_shape(one.shape) for one in shared}
        shapes |= {one.name: one.shape for one in effects}
        coordinates = EffectCoordinates({name: ir.variable(None, shape) for name, shape in shapes.items()})
        deviations = {one: ir.variable(None, one.shape) for one in effects}
        density = _likelihood(structure, deviations)
        informed = {
            one: symbol for one, symbol in deviations.items() if symbol.variables <= density.variables
        }
        # What the rows say of one such effect, given all the others, is no guide to its posterior.
        plain |= any(
            _has_local_scales(structure, one) and outnumbers_rows(structure, one.size) for one in informed
        )
        if informed and not plain and not _inform(work, coordinates, density, informed):
            if plain := any(_has_local_scales(structure, one) for one in informed):
                continue
            rule = "left as written, as no quadratic describes its likelihood"
            work.apply(structure, [], {one.name: rule for one in informed})
            keep |= {one.name for one in informed}
            continue
        if all(_fine_as_written(one, coordinates.strengths.get(one)) for one in effects):
            work.apply(structure, [], {one.name: "left centred, as the data pin it down" for one in effects})
        else:
            reason = "the scales are local" if partly else "the mean of a curve's effects is scanned"
            _rewrite(work, effects, shared, coordinates, reason)
            stretch_scales(work, coordinates.strengths)
        return
