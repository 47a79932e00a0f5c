"""From the parts of a log density to a model: priors, observations, and added terms for the rest.

The model's density is the program's, up to a constant. Priors are normalised over their declared ranges.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from conjugo import distributions as families
from conjugo import ir
from conjugo.distributions import Distribution, Interval, Truncated, ZeroSum
from conjugo.distributions.conditions import proved
from conjugo.distributions.zero_sum import SumToZeroNormal
from conjugo.errors import ConjugoError, listed
from conjugo.ir import Expr
from conjugo.model import Factor, Observation, Parameter, Structure, alignment, checks
from conjugo.model.structure import Outline
from conjugo.programs import moves
from conjugo.programs.densities import Density, Part, compact
from conjugo.programs.tree import Place, ProgramError
from conjugo.reduce.objective import PriorFactor

_HALVES = {
    families.Normal: families.HalfNormal,
    families.Cauchy: families.HalfCauchy,
    families.StudentT: families.HalfStudentT,
}

Claim = tuple[Part, np.ndarray]  # a density of elements of one parameter, and their positions in it


def flat_between(low: Expr | None, high: Expr | None) -> Distribution:
    """A constant density on an interval, which is proper if both limits are finite data."""
    interval = Interval(low, high)
    low, high = interval.low, interval.high
    if low is None and high is None:
        return families.Flat()
    if high is None and low is not None and low.literal == 0:
        return families.HalfFlat()
    if all(
        limit is not None and ir.is_fixed(limit) and np.isfinite(limit.value).all() for limit in (low, high)
    ):
        return families.Uniform(low, high)
    return Truncated(families.Flat(), low, high)


def _outline(value: Any) -> Hashable:
    """The same for distributions that differ only in their numbers."""
    if isinstance(value, Distribution):
        return type(value), *((name, _outline(one)) for name, one in value.arguments.items())
    if isinstance(value, tuple):
        return tuple(map(_outline, value))
    return None if isinstance(value, Expr) else value


def _density(part: Part) -> Density:
    assert part.density is not None
    return part.density


def _by_parameter(part: Part) -> list[Part]:
    """A density whose values are joined from several parameters, as one for each."""
    density = part.density
    if density is None or not density.value.variables or not part.node.shape:
        return [part]
    event = density.distribution.event_shape
    value = ir.broadcast_to(density.value, part.node.shape + event)
    groups = list(moves.origins(value, moves.positions_in(value.shape).reshape(-1, *event)))
    if len(groups) == 1 or not all(source.op == "variable" for source, *_ in groups):
        return [part]
    pieces = [(density.at(part.node.shape, rows), part.weights.reshape(-1)[rows]) for *_, rows in groups]
    return [
        Part(part.place, piece.distribution.log_probability(piece.value), weights, piece)
        for piece, weights in pieces
    ]


def _joined(claims: Sequence[Claim], shape: ir.Shape) -> Distribution | None:
    """One distribution for a whole parameter, if the claims cover each of its elements once."""
    first = _density(claims[0][0]).distribution
    event, batch = first.event_shape, shape[: len(shape) - first.event_ndim]
    rows = np.concatenate([positions.reshape(-1, math.prod(event)) for _, positions in claims])
    order = np.argsort(rows[:, 0]).reshape(-1)
    if shape != batch + event or not np.array_equal(rows[order].reshape(-1), np.arange(math.prod(shape))):
        return None
    counts = [part.node.size for part, _ in claims]
    columns = zip(*(alignment.arguments(_density(part).distribution) for part, _ in claims), strict=True)

    def arranged(_: Expr, event_ndim: int) -> Expr:
        pieces = [argument for argument, _ in next(columns)]
        own = pieces[0].shape[pieces[0].ndim - event_ndim :]
        if all(piece is pieces[0] for piece in pieces) and pieces[0].ndim == event_ndim:
            return pieces[0]
        places = [
            np.broadcast_to(moves.positions_in(piece.shape), part.node.shape + own).reshape(-1, *own)
            for piece, (part, _) in zip(pieces, claims, strict=True)
        ]
        positions = np.concatenate(places)[order].reshape(batch + own)
        which = np.repeat(np.arange(len(claims)), counts)[order].reshape(batch + (1,) * event_ndim)
        whole = moves.as_expr(moves.assemble(pieces, np.broadcast_to(which, positions.shape), positions))
        return compact(ir.fold(whole), event_ndim)

    return first.map(arranged, check=False)


def _is_centred(prior: Distribution) -> bool:
    centre = prior.terms["loc"]
    return ir.is_fixed(centre) and not centre.value.any()


def _within(prior: Distribution, declared: Interval) -> Distribution | None:
    """The prior cut down to an interval, if the mass that this removes does not depend on parameters."""
    (low, high), (start, end) = declared.limits, prior.support.limits  # type: ignore[attr-defined]
    cuts_low = declared.low is not None and low is not start and not proved(low <= start)
    cuts_high = declared.high is not None and high is not end and not proved(end <= high)
    if not cuts_low and not cuts_high:
        return prior
    if type(prior) in _HALVES and _is_centred(prior) and low.literal == 0 and not cuts_high:
        return _HALVES[type(prior)](*(term for name, term in prior.terms.items() if name != "loc"))
    if prior.variables or (cuts_low and low.variables) or (cuts_high and high.variables):
        return None
    if type(prior) is families.Uniform:
        return families.Uniform(*prior.support.within(low, high).limits)
    return Truncated(prior, low if cuts_low else None, high if cuts_high else None)  # type: ignore[arg-type]


def _restricted(prior: Distribution, declared: Parameter) -> tuple[Distribution, Expr] | None:
    """The prior on the declared support, and what must be added to the log density to make up for that."""
    support, nothing = declared.distribution.support, ir.constant(0)
    if prior.discrete != declared.distribution.discrete:
        return None
    if type(support) is Interval and not prior.event_ndim:
        found = _within(prior, support)
        return None if found is None else (found, nothing)
    if type(support) is Interval and isinstance(prior.support, Interval):
        unlimited = support.low is None and support.high is None and not declared.ordered
        return (prior, nothing) if unlimited else None
    if isinstance(support, ZeroSum) and type(prior) is families.Normal and _is_centred(prior):
        sd = prior.terms["scale"]
        if not sd.shape:
            return SumToZeroNormal(sd, length=declared.shape[-1]), -math.prod(declared.shape[:-1]) * ir.log(
                sd
            )
    return (prior, nothing) if type(prior.support) is type(support) else None


def _arrangement(value: Expr, members: Sequence[Parameter]) -> list[np.ndarray] | None:
    """Where each parameter's elements are in a value, if that holds each of them once and nothing else."""
    for node in ir.walk([value], stop=ir.is_fixed):
        joins = node.op == "concatenate" and all(part.variables for part in node.args)
        if node.variables and not (joins or node.operation.rearranges or node.op == "variable"):
            return None
    ends = np.cumsum([one.symbol.size for one in members])
    numbers = {
        one.name: end - one.symbol.size + moves.positions_in(one.shape)
        for one, end in zip(members, ends, strict=True)
    }
    found = ir.evaluate([value], numbers)[0].reshape(-1)
    order = np.argsort(found)
    is_whole = np.array_equal(found[order], np.arange(ends[-1]))
    return [order[one] for one in numbers.values()] if is_whole else None


@dataclass
class Recovery:
    """`declared` has each parameter with a constant density on its support.

    If the parts are `normalised`, they keep every constant, and each parameter's whole prior is among them.
    """

    declared: Mapping[str, Parameter]
    normalised: bool = False
    parameters: dict[str, Parameter] = field(default_factory=dict)
    observations: list[Observation] = field(default_factory=list)
    factors: list[Factor] = field(default_factory=list)
    unmatched: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))  # lines, by parameter
    taken: set[str] = field(default_factory=set)
    joined: dict[str, Expr] = field(default_factory=dict)  # parameters made here, in terms of declared ones
    pieces: dict[Expr, Expr] = field(default_factory=dict)  # and those declared ones, in terms of these

    def structure(self, parts: Sequence[Part], derived: Mapping[str, Expr]) -> Structure:
        self.parameters = dict(self.declared)
        self.taken = {*self.declared, *derived}
        parts = [piece for part in parts for piece in _by_parameter(part)]
        claims = self._claims(parts)
        # By identity, since the densities of two statements may be one node.
        used = {id(part) for name in self.declared for part, _ in self._choose_prior(name, claims[name])}
        unclaimed = {name for name in self.declared if not claims[name]}
        used |= {id(part) for part in parts if self._join_parameters(part, unclaimed)}
        owners = {id(part): name for name, own in claims.items() for part, _ in own}
        for part in sorted(parts, key=lambda part: (part.density or part).place[1:]):
            if id(part) not in used and not self._observe(part):
                self._add_factor(part, owners.get(id(part)))
        inputs = {term.name: term.value for term in self.observations}
        model = Structure(
            {},
            inputs,
            {name: (None,) * value.ndim for name, value in inputs.items()},
            {name: self.parameters[name] for name in self._in_order()},
            tuple(self.observations),
            tuple(self.factors),
            {**{symbol.attr.name: symbol for symbol in self.pieces}, **derived},
        )
        return _with_own_symbols(model, dict(self.pieces))

    def priors(self, model: Structure) -> dict[str, str]:
        """Each in words, with the lines that add to it."""
        found = {}
        for name, parameter in model.parameters.items():
            lines = listed(map(str, sorted(set(self.unmatched[name]))))
            found[name] = f"{parameter.distribution!r}{', ordered' if parameter.ordered else ''}"
            found[name] += f", times the density on line {lines}" if lines else ""
        return found

    def _claims(self, parts: Sequence[Part]) -> dict[str, list[Claim]]:
        claims = defaultdict(list)
        for part in parts:
            if part.density is not None and part.density.value.variables:
                source, positions = moves.origin(part.density.value)
                if source.op == "variable":
                    shape = part.node.shape + part.density.distribution.event_shape
                    claims[source.attr.name].append((part, np.broadcast_to(positions, shape)))
        return claims

    def _ancestors(self, names: frozenset[str]) -> set[str]:
        found, waiting = set(names), list(names)
        while waiting:
            fresh = self.parameters[waiting.pop()].distribution.variables - found
            found |= fresh
            waiting += fresh
        return found

    def _candidates(self, name: str, claims: Sequence[Claim]) -> Iterator[list[Claim]]:
        alike = defaultdict(list)
        for claim in claims:
            distribution = _density(claim[0]).distribution
            if (claim[0].weights == 1).all() and name not in self._ancestors(distribution.variables):
                alike[_outline(distribution), distribution.event_shape].append(claim)
                yield [claim]
        yield from (group for group in alike.values() if len(group) > 1)

    def _choose_prior(self, name: str, claims: Sequence[Claim]) -> list[Claim]:
        """The claims that became the parameter's prior."""
        declared = self.declared[name]
        for group in self._candidates(name, claims):
            try:
                whole = _joined(group, declared.shape)
                found = None if whole is None else _restricted(whole, declared)
                if found is None:
                    continue
                parameter = replace(declared, distribution=found[0])
                checks.check_parameter(parameter)
            except ConjugoError:  # it stays an added term, which is always right
                continue
            self.parameters[name] = parameter
            if found[1].variables:
                self.factors.append(PriorFactor(self._name(None, group[0][0].place), found[1], False))
            return group
        self.parameters[name] = replace(declared, in_factors=self.normalised)
        return []

    def _join_parameters(self, part: Part, unclaimed: set[str]) -> bool:
        """Make one parameter of several that fill the vectors of a multivariate normal between them."""
        density = part.density
        if density is None or type(density.distribution) is not families.MultivariateNormal:
            return False
        prior, value = density.distribution, density.value
        members = [one for name, one in self.parameters.items() if name in value.variables & unclaimed]
        is_free = all(type(one.distribution) is families.Flat and not one.ordered for one in members)
        if not (is_free and len(members) == len(value.variables) > 1 and (part.weights == 1).all()):
            return False
        if not prior.variables <= self.parameters.keys() or value.variables & self._ancestors(
            prior.variables
        ):
            return False
        if value.shape[:-1] != part.node.shape or (places := _arrangement(value, members)) is None:
            return False
        name = self._name("_" + "_".join(one.name for one in members), part.place)
        whole = Parameter.declare(name, prior, value.shape)
        self.joined[whole.name] = value
        for member, positions in zip(members, places, strict=True):
            self.pieces[member.symbol] = moves.take(whole.symbol, positions)
            del self.parameters[member.name]
        self.parameters = {
            name: one.map(lambda expr: ir.replace([expr], self.pieces)[0])
            for name, one in (self.parameters | {whole.name: whole}).items()
        }
        return True

    def _name(self, name: str | None, place: Place) -> str:
        wanted = [f"line {place.line}"] if name is None else [name, f"{name} on line {place.line}"]
        found = next((one for one in wanted if one not in self.taken), None)
        count = 1
        while found is None or found in self.taken:
            count += 1
            found = f"{wanted[-1]}, part {count}"
        self.taken.add(found)
        return found

    def _observe(self, part: Part) -> bool:
        density = part.density
        if density is None or density.value.variables:
            return False
        if not (np.isfinite(part.weights) & (part.weights >= 0)).all():
            return False
        name, shape = (
            self._name(density.name, density.place),
            part.node.shape + density.distribution.event_shape,
        )
        value = ir.data(name, np.array(np.broadcast_to(density.value.value, shape)))
        weights = None if (part.weights == 1).all() else ir.constant(part.weights)
        distribution = density.distribution.map(compact, check=False)
        observation = Observation(name, distribution, value, (None,) * value.ndim, weights, density.censored)
        try:
            if np.isnan(value.value[part.weights > 0]).any():
                raise ConjugoError("A value is NaN. Leave missing values out, or make them parameters.")
            checks.check_observation(observation)
        except ConjugoError as error:
            raise ProgramError(
                density.place, f"in the density of {density.name or 'data'}", str(error)
            ) from None
        self.observations.append(observation)
        return True

    def _add_factor(self, part: Part, owner: str | None) -> None:
        place = (part.density or part).place
        weights = part.weights.flat[0] if (part.weights == part.weights.flat[0]).all() else part.weights
        pointwise = ir.masked_multiply(ir.constant(weights), part.node)
        if owner is not None:
            self.unmatched[owner].append(place.line)
        kind = Factor if owner is None else PriorFactor
        self.factors.append(kind(self._name(None, place), pointwise, self.normalised, part.outline))

    def _in_order(self) -> list[str]:
        """As they were declared, but each after those that its prior reads."""
        order: dict[str, None] = {}
        waiting = list(reversed(self.parameters))
        position = {name: at for at, name in enumerate(self.parameters)}
        while waiting:
            missing = self.parameters[waiting[-1]].distribution.variables - order.keys()
            if missing:
                waiting += sorted(missing, key=position.__getitem__, reverse=True)
            else:
                order[waiting.pop()] = None
        return list(order)


def _with_own_symbols(model: Structure, symbols: dict[Expr, Expr]) -> Structure:
    """With these `symbols` replaced, and with others that carry the bounds of their priors."""
    parameters = {}
    for name, old in model.parameters.items():
        prior = (
            old.map(lambda expr: ir.replace([expr], symbols)[0]).distribution if symbols else old.distribution
        )
        new = Parameter.declare(name, prior, old.shape, ordered=old.ordered, in_factors=old.in_factors)
        if new.symbol.attr != old.symbol.attr:
            symbols[old.symbol] = new.symbol
        parameters[name] = new if old.symbol in symbols else replace(old, distribution=prior)
    if not symbols:
        return replace(model, parameters=parameters)
    rest = replace(model, parameters={}).rewritten(lambda old: ir.replace(old, symbols))
    factors = [
        replace(new, outline=old.outline and _rewritten_outline(old.outline, symbols))
        for old, new in zip(model.factors, rest.factors, strict=True)
    ]
    return replace(rest, parameters=parameters, factors=tuple(factors))


def _rewritten_outline(outline: Outline, symbols: dict[Expr, Expr]) -> Outline:
    def changed(expr: Expr, _: int = 0) -> Expr:
        return ir.replace([expr], symbols)[0]

    densities = tuple((one.map(changed, check=False), changed(value)) for one, value in outline.densities)
    return Outline(densities, tuple(map(changed, outline.others)), outline.mixes)
