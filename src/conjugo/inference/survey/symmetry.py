"""The symmetry of a mixture, whose K components can be numbered in K! ways that have the same density."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, islice

import numpy as np

from conjugo import ir
from conjugo.distributions import Mixture
from conjugo.distributions.hidden_markov import HiddenMarkov
from conjugo.ir import Array, Expr
from conjugo.model import Observation, Parameter, Space, Structure
from conjugo.model.structure import total
from conjugo.reduce.discrete.elimination import is_whole, value_count
from conjugo.reduce.geometry import weights_summed_by_hand

Values = Mapping[str, Array]

_MOST_COMPONENTS = 50
_MOST_TRIALS = 512


@dataclass(frozen=True)
class Slots:
    """What each component has one of: an `axis` of one parameter, or one parameter each.

    With `mirror`, it is a weight w of two components, and renumbering gives mirror - w.
    """

    names: tuple[str, ...]
    axis: int | None = None
    mirror: float | None = None

    def stacked(self, values: Values) -> Array:
        """Shaped (draw, component, ...)."""
        first = values[self.names[0]]
        if self.axis is not None:
            return np.moveaxis(first, self.axis + 1, 1)
        parts = [values[name] for name in self.names] if self.mirror is None else [first, self.mirror - first]
        return np.stack(parts, 1)

    def renumbered(self, values: Values, orders: np.ndarray) -> dict[str, Array]:
        stacked = self.stacked(values)
        stacked = stacked[np.arange(len(stacked))[:, None], orders]
        if self.axis is not None:
            return {self.names[0]: np.moveaxis(stacked, 1, self.axis + 1)}
        return {name: stacked[:, at] for at, name in enumerate(self.names)}


def renumbered(slots: Sequence[Slots], values: Values, orders: np.ndarray) -> dict[str, Array]:
    moved = dict(values)
    for one in slots:
        moved |= one.renumbered(moved, orders)
    return moved


def _choices(model: Structure) -> Iterator[tuple[int, frozenset[str], list[Sequence[Expr]]]]:
    """Each choice among components: their number, the variables in its weights, and what they each have."""
    terms: list[Parameter | Observation] = [*model.parameters.values(), *model.observations]
    for term in terms:
        family = term.distribution
        if isinstance(family, Mixture):
            parts = family.arguments["components"]
            yield (
                len(parts),
                family.terms["weights"].variables,
                list(zip(*(p.inputs for p in parts), strict=False)),
            )
        elif isinstance(family, HiddenMarkov):
            emission = family.arguments["emission"]
            parts = emission if isinstance(emission, tuple) else ()
            yield family.state_count, frozenset(), list(zip(*(part.inputs for part in parts), strict=False))
        elif isinstance(term, Parameter) and is_whole(term) and value_count(term.symbol) <= _MOST_COMPONENTS:
            yield int(value_count(term.symbol)), family.variables, []
    for weights in weights_summed_by_hand(model):
        if weights.shape[-1] <= _MOST_COMPONENTS:
            yield weights.shape[-1], frozenset([weights.name]), []


def _counterparts(siblings: Sequence[Expr]) -> Iterator[tuple[str, ...]]:
    """Names that hold the same place in each of several expressions."""
    shared = frozenset.intersection(*(expr.variables for expr in siblings))
    own = [[n.attr.name for n in ir.walk([expr]) if n.op == "variable"] for expr in siblings]
    return zip(*([name for name in names if name not in shared] for names in own), strict=False)


def _is_movable(parameter: Parameter) -> bool:
    limits = [limit for limit in vars(parameter.support).values() if isinstance(limit, Expr)]
    return not parameter.ordered and not is_whole(parameter) and all(one.size == 1 for one in limits)


def _all_slots(
    model: Structure, reduced: Structure, count: int, weights: frozenset[str], siblings: list[Sequence[Expr]]
) -> list[Slots]:
    movable = {name: one for name, one in reduced.parameters.items() if _is_movable(one)}
    nodes = ir.walk(expr for term in model.terms for expr in term.inputs)
    branches = [node.args[node.op == "where" :] for node in nodes if node.op in ("where", "concatenate")]
    slots = []
    for name, parameter in movable.items():
        axes = parameter.shape[:-2] if parameter.distribution.event_ndim == 2 else parameter.shape
        slots += [Slots((name,), axis) for axis, length in enumerate(axes) if length == count]
        low, high, _ = ir.bounds(parameter.symbol)
        single = not parameter.distribution.event_ndim  # a simplex is renumbered along its axis
        if count == 2 and single and name in weights and math.isinf(low) == math.isinf(high):
            slots.append(Slots((name,), mirror=0.0 if math.isinf(low) else low + high))
    for group in (group for group in (*siblings, *branches) if len(group) == count):
        for names in _counterparts(group):
            if len(set(names) & movable.keys()) == count:
                kinds = {(movable[name].shape, ir.bounds(movable[name].symbol)) for name in names}
                slots += [Slots(names)] * (len(kinds) == 1)
    return list(dict.fromkeys(slots))


def _invariant(density: Expr, slots: Sequence[Slots], values: Values, count: int) -> list[Slots]:
    """The largest set of slots that can be renumbered together with no change in a density."""
    slots = [one for one in slots if not density.variables.isdisjoint(one.names)]
    few = {name: draws[[0, 0, -1, -1]] for name, draws in values.items()}
    generators = np.array([np.roll(np.arange(count), 1), np.r_[1, 0, 2:count]] * 2)
    (before,) = ir.evaluate_draws([density], few, 4)
    subsets = (subset for size in range(len(slots), 0, -1) for subset in combinations(slots, size))
    for subset in islice(subsets, _MOST_TRIALS):
        (after,) = ir.evaluate_draws([density], renumbered(subset, few, generators), 4)
        if np.isfinite(before).all() and np.allclose(after, before, rtol=1e-11, atol=1e-9):
            return list(subset)
    return []


def _keys(slots: Slots, values: Values) -> Array:
    stacked = slots.stacked(values)
    return stacked.reshape(*stacked.shape[:2], -1)


def orders_of(slots: Slots, column: int, values: Values) -> np.ndarray:
    return _keys(slots, values)[:, :, column].argsort(axis=1)


def best_key(slots: Sequence[Slots], values: Values) -> tuple[Slots, int] | None:
    """The quantity that keeps the components furthest apart."""
    merits = {}
    for one in slots:
        if not any(other != one and other.names == one.names for other in slots):  # not a transition matrix
            gaps = np.diff(np.sort(_keys(one, values), axis=1), axis=1)
            for column, merit in enumerate((gaps.mean(axis=0) / (gaps.std(axis=0) + 1e-300)).min(axis=0)):
                merits[one, column] = merit
    return max(merits, key=merits.__getitem__, default=None)


@dataclass(frozen=True, eq=False)
class Symmetry:
    """The `slots` can be renumbered together in `structure`, which is the model with none of them ordered.

    Components are put in the order of `key`, which the model itself may have `declared` as ordered.
    """

    structure: Structure
    slots: list[Slots]
    key: Slots
    declared: bool

    def is_in_order(self, values: Values) -> np.ndarray:
        return np.asarray((np.diff(_keys(self.key, values)[:, :, 0]) > 0).all(1))

    def in_order(self, values: Values) -> dict[str, Array]:
        return renumbered(self.slots, values, orders_of(self.key, 0, values))

    def relabelled(self, values: Values) -> tuple[dict[str, Array], Slots]:
        """Draws in the declared order, or else in that of whatever best tells the components apart."""
        key, column = (self.key, 0) if self.declared else best_key(self.slots, values) or (self.key, 0)
        return renumbered(self.slots, values, orders_of(key, column, values)), key


def find_symmetry(model: Structure, reduced: Structure) -> Symmetry | None:
    """The symmetry of a reduced model with no discrete unknowns, tested at random points."""
    ordered = [one for one in reduced.parameters.values() if one.ordered]
    if len(ordered) > 1 or any(map(is_whole, reduced.parameters.values())):
        return None
    free = reduced.adding(*(replace(one, ordered=False) for one in ordered))
    for structure, names in dict.fromkeys([(free, tuple(one.name for one in ordered)), (reduced, ())]):
        for _, slots in exchangeable(model, structure, structure.log_joint):
            if (key := _first_key(structure, slots, names)) is not None:
                return Symmetry(structure, slots, key, bool(names))
    return None


def exchangeable(model: Structure, reduced: Structure, density: Expr) -> Iterator[tuple[int, list[Slots]]]:
    """For each choice among components, their number and what can be renumbered in a density."""
    space = Space(one for one in reduced.parameters.values() if not is_whole(one))
    values = space.constrain(np.random.default_rng(0).uniform(-1, 1, (2, space.dimension)))
    for count, weights, siblings in _choices(model):
        slots = _all_slots(model, reduced, count, weights, siblings) if count > 1 else []
        with np.errstate(all="ignore"):
            found = _invariant(density, slots, values, count) if slots else []
        if any(not weights.issuperset(one.names) for one in found):  # weights alone are no components
            yield count, found


def likelihood_of(reduced: Structure) -> Expr:
    return total([*reduced.observations, *reduced.factors])


def swaps(count: int, slots: Sequence[Slots], values: Values) -> dict[str, Array]:
    """Copies of one draw, each with two components swapped."""
    orders = np.tile(np.arange(count), (math.comb(count, 2), 1))
    for order, pair in zip(orders, combinations(range(count), 2), strict=True):
        order[list(pair)] = pair[::-1]
    return renumbered(slots, {name: np.repeat(one, len(orders), 0) for name, one in values.items()}, orders)


def _first_key(structure: Structure, slots: list[Slots], ordered: tuple[str, ...]) -> Slots | None:
    """The ordered vector, or else a location if there is one. A transition matrix will not do."""
    keys = [one for one in slots if sum(other.names == one.names for other in slots) == 1]
    if ordered:
        return next(
            (
                one
                for one in keys
                if one.names == ordered and len(structure.parameters[ordered[0]].shape) == 1
            ),
            None,
        )
    limits = {one: ir.bounds(structure.parameters[one.names[0]].symbol)[:2] for one in keys}
    return min(keys, key=lambda one: np.isfinite(limits[one]).sum(), default=None)
