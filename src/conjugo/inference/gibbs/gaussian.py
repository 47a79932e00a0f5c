"""Moves that draw several variables jointly, because together they are normal given the rest."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from conjugo import ir
from conjugo.distributions import Bernoulli, Flat, LogNormal, MultivariateNormal, Normal
from conjugo.engines.gibbs import Kind
from conjugo.errors import listed
from conjugo.inference.gibbs.moves import Action, Move, given, of_noise
from conjugo.ir import Expr
from conjugo.model import Factor, Observation, Parameter, Structure
from conjugo.model.structure import Term
from conjugo.numerics import cost
from conjugo.numerics.dependence import Blocks, split_sum
from conjugo.reduce.discrete.vectorising import NotVectorisedError, over_states
from conjugo.reduce.gaussian.design import is_normal
from conjugo.reduce.gaussian.rule import integrate_gaussian
from conjugo.reduce.gaussian.selection import find_blocks
from conjugo.reduce.latent.rule import LatentStep, Marginalised, latent_system, long_vectors
from conjugo.reduce.latent.whitening import crossed_blocks
from conjugo.reduce.noise import NoiseStep
from conjugo.reduce.plan import Reduction

_PRIORS = (Normal, MultivariateNormal, Flat)
_JOINED = 100  # elements up to which variables share a dense matrix
_LONGEST_RUN = 1000
_FEW = 4  # columns of a precision that are written out one by one
_LARGEST_JOINED, _LARGEST_ALONE = 2**14, 2**22  # arrays of elements by rows, formed in every sweep


def _joint_text(parameters: Sequence[Parameter], others: Iterable[str], length: int) -> str:
    names = [parameter.name for parameter in parameters]
    family = "MultivariateNormal" if length > 1 else "Normal"
    block = f"linear-Gaussian block {listed(sorted(names), 6)}" if len(names) > 1 else "linear-Gaussian"
    return f"{family}(...){given(others)}, {block}"


def _sparse_step(structure: Structure, dense: Collection[str]) -> LatentStep | None:
    """For a series or a map, which the dense rule does not see, with all that is jointly normal with it."""
    work = Reduction(structure)
    if long_vectors(work) <= set(dense) or (system := latent_system(work, exact=True)) is None:
        return None
    return (
        None
        if system.values.keys() <= set(dense) or crossed_blocks(system, cost.PYTHON_STEP)
        else LatentStep(Marginalised(system))
    )


def solved_blocks(structure: Structure) -> Iterator[Move]:
    """The blocks that the Gaussian rules can solve. Their cost grows only linearly with a group's levels."""
    blocks = find_blocks(Reduction(structure))[0]
    if sparse := _sparse_step(structure, [one.name for block in blocks for one in block.parameters]):
        members = sparse.solved.system.parameters
        drawn = {one.symbol: sparse.values[one.name] for one in members}
        yield of_noise(drawn, [sparse.noise], _joint_text(members, sparse.given, sparse.noise.size))
    for block in blocks:
        names = {parameter.name for parameter in block.parameters}
        size = sum(parameter.symbol.size for parameter in block.parameters)
        if size < 2 or (sparse and not names.isdisjoint(sparse.names)):
            continue
        work = Reduction(structure, keep=frozenset(structure.parameters.keys() - names))
        work.may_factorise = True
        integrate_gaussian(work)
        steps = [step for step in reversed(work.steps) if isinstance(step, NoiseStep)]
        values: dict[str, Expr] = {}
        for step in steps:
            values |= zip(step.values, ir.substitute(list(step.values.values()), values), strict=True)
        if names <= values.keys():
            others = frozenset().union(*(step.given for step in steps)) - values.keys()
            drawn = {parameter.symbol: values[parameter.name] for parameter in block.parameters}
            yield of_noise(drawn, [step.noise for step in steps], _joint_text(block.parameters, others, size))


def _is_linear(mean: Expr, names: Collection[str]) -> bool:
    return ir.is_affine(mean, lambda expr: not expr.variables.isdisjoint(names))


def _probit(term: Term) -> Expr | None:
    """The linear predictor of a probit response."""
    if not isinstance(term, Observation) or type(term.distribution) is not Bernoulli:
        return None
    chance = term.distribution.terms["p"]
    plain = term.censored is None and np.isin(term.counts, (0, 1)).all()
    return chance.args[0] if plain and chance.op == "ndtr" else None


def _is_quadratic(term: Term, names: Collection[str]) -> bool:
    """Whether a term's log density, augmented if it is a probit, is quadratic in these variables."""
    if isinstance(term, Factor):
        return False
    if (predictor := _probit(term)) is not None:
        return _is_linear(predictor, names)
    family = type(term.distribution)
    if isinstance(term, Observation) and (term.censored is not None and not is_normal(term)):
        return False
    if family not in (Normal, MultivariateNormal, LogNormal):
        return family is Flat
    mean, scale = term.distribution.terms.values()
    return scale.variables.isdisjoint(names) and _is_linear(mean, names)


def _terms(structure: Structure, members: Sequence[Parameter]) -> list[Term]:
    return list(
        dict.fromkeys([*members, *(term for one in members for term in structure.children(one.name))])
    )


def _is_gaussian(structure: Structure, members: Sequence[Parameter]) -> bool:
    names = {member.name for member in members}
    return all(_is_quadratic(term, names) for term in _terms(structure, members))


def dense_blocks(structure: Structure, parameters: Iterable[Parameter]) -> list[list[Parameter]]:
    """Those of the variables that are normal given the rest, joined where they share a term."""
    normal = [one for one in parameters if type(one.distribution) in _PRIORS and not one.ordered]
    blocks: list[list[Parameter]] = []
    for parameter in sorted(normal, key=lambda one: one.symbol.size):
        if not _is_gaussian(structure, [parameter]):
            continue
        joined = [parameter]
        for block in list(blocks):
            small = sum(one.symbol.size for one in (*block, *joined)) <= _JOINED
            linked = small and not set(_terms(structure, block)).isdisjoint(_terms(structure, joined))
            if linked and _is_gaussian(structure, [*block, *joined]):
                blocks.remove(block)
                joined = [*block, *joined]
        blocks.append(joined)
    return blocks


def _augmented(term: Observation, predictor: Expr) -> tuple[Expr, Action]:
    """Albert and Chib (1993): a row is 1 where a normal latent is positive. Its log density, and its draw."""
    latent, seen, used = ir.variable(None, term.shape), term.value.value, term.counts > 0
    limits = np.where(used & (seen == 1), 0, -math.inf), np.where(used & (seen == 0), 0, math.inf)
    draw = Action.draw(Kind.TRUNCATED_NORMAL, latent, (predictor, 1, *map(ir.constant, limits)))
    density = Normal(predictor, 1).log_density(latent)
    return density if used.all() else ir.constant(used) * density, draw


def _curvature(slope: Expr, vector: Expr, largest: float) -> Expr:
    """Minus the derivative of a slope that is linear in `vector`, for each of its independent rows."""
    direction, (count, length) = ir.variable(None, vector.shape), vector.shape
    (change,) = ir.gradient(-(slope * direction), [vector])
    units = np.broadcast_to(np.eye(length)[:, None], (length, count, length))
    if change.variables <= direction.variables:
        columns = ir.constant(ir.evaluate_draws([change], {direction.attr.name: units}, length)[0])
    elif length <= _FEW:
        columns = ir.stack([ir.replace([change], {direction: ir.constant(unit)})[0] for unit in units])
    else:
        columns = over_states(change, direction, units, largest)
    return ir.transpose(columns, (1, 0, 2))


def _newton_draw(densities: Sequence[Expr], vector: Expr, noise: Expr, largest: float) -> Expr | None:
    """One Newton step reaches the mean of a normal distribution, and the curvature is its precision."""
    slopes = [ir.gradient(density, [vector])[0] for density in densities]
    slope = sum(slopes, ir.constant(0))
    try:  # term by term, as the rows' share is often the same in every sweep
        precision = ir.fold(sum((_curvature(one, vector, largest) for one in slopes), ir.constant(0)))
    except NotVectorisedError:
        return None
    if vector.shape[1] == 1:
        return vector + slope / precision[..., 0] + noise / ir.sqrt(precision[..., 0])
    factor = ir.fold(ir.cholesky(precision))
    if ir.is_fixed(factor) and not np.isfinite(factor.value).all():
        return None
    whitened = ir.solve_triangular(factor, slope[..., None]) + noise[..., None]
    return vector + ir.solve_triangular(factor, whitened, transpose=True)[..., 0]


def _run_length(members: Sequence[Parameter], densities: Sequence[Expr]) -> int:
    """The length of the runs of elements that are independent of one another."""
    if len(members) > 1:
        return sum(member.symbol.size for member in members)
    pieces = [piece for density in densities for piece in split_sum(density, members[0].name)[0]]
    return Blocks.finest(members[0].symbol, pieces).length


def dense_move(structure: Structure, members: Sequence[Parameter]) -> Move | None:
    """The joint draw of one of `dense_blocks`, unless its precision takes too long to form."""
    densities, latents = [], {}
    for term in _terms(structure, members):
        densities.append(term.pointwise)
        if isinstance(term, Observation) and (predictor := _probit(term)) is not None:
            densities[-1], latents[term.name] = _augmented(term, predictor)
    if (length := _run_length(members, densities)) > _LONGEST_RUN:
        return None
    present = ir.concatenate([member.symbol.reshape(-1) for member in members]).reshape(-1, length)
    vector, noise = ir.variable(None, present.shape), ir.variable(None, present.shape)
    stops = np.cumsum([member.symbol.size for member in members]).tolist()

    def parts(rows: Expr) -> dict[Expr, Expr]:
        pairs, whole = zip((member.symbol for member in members), stops, strict=True), rows.reshape(-1)
        return {symbol: whole[stop - symbol.size : stop].reshape(symbol.shape) for symbol, stop in pairs}

    largest = _LARGEST_JOINED if len(members) > 1 else _LARGEST_ALONE
    if (drawn := _newton_draw(ir.replace(densities, parts(vector)), vector, noise, largest)) is None:
        return None
    names = ir.variables_in(densities) & structure.parameters.keys()
    text = _joint_text(members, names - {member.name for member in members}, length)
    if latents:
        text += f", after a truncated-normal latent for each row of the probit {listed(sorted(latents), 6)}"
    values = parts(ir.replace([drawn], {vector: present})[0])
    return of_noise(values, [noise], text, list(latents.values()), length)
