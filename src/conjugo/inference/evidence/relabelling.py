"""Mixtures whose K components can be numbered in K! ways, of which a chain may see only one.

One quantity of each component serves as a key. The evidence is the integral over the points whose keys are
in one order, times the posterior mean there of the density summed over all numberings, over its own.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, islice, permutations

import numpy as np

from conjugo import ir
from conjugo.distributions import Mixture
from conjugo.distributions.hidden_markov import HiddenMarkov
from conjugo.inference.evidence.bridge import mean_error
from conjugo.ir import Array, Expr
from conjugo.model import Observation, Parameter, Structure
from conjugo.model.structure import total
from conjugo.reduce.discrete.elimination import is_whole, value_count

Values = Mapping[str, Array]

_MOST_COMPONENTS = 50
_MOST_UNEQUAL = 6  # components whose priors differ, for which every numbering is evaluated
_MOST_TRIALS = 512


@dataclass(frozen=True)
class _Slots:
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


def _renumbered(slots: Sequence[_Slots], values: Values, orders: np.ndarray) -> dict[str, Array]:
    moved = dict(values)
    for one in slots:
        moved |= one.renumbered(moved, orders)
    return moved


def _choices(model: Structure) -> Iterator[tuple[int, frozenset[str], list[Sequence[Expr]]]]:
    """Each choice among components: their number, the variables in its weights, and what they each have."""
    terms: list[Parameter | Observation] = [*model.parameters.values(), *model.observations]
    for term in terms:
        law = term.distribution
        if isinstance(law, Mixture):
            parts = law.arguments["components"]
            yield (
                len(parts),
                law.terms["weights"].variables,
                list(zip(*(p.inputs for p in parts), strict=False)),
            )
        elif isinstance(law, HiddenMarkov):
            emission = law.arguments["emission"]
            parts = emission if isinstance(emission, tuple) else ()
            yield law.state_count, frozenset(), list(zip(*(part.inputs for part in parts), strict=False))
        elif isinstance(term, Parameter) and is_whole(term) and value_count(term.symbol) <= _MOST_COMPONENTS:
            yield int(value_count(term.symbol)), law.variables, []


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
) -> list[_Slots]:
    movable = {name: one for name, one in reduced.parameters.items() if _is_movable(one)}
    nodes = ir.walk(expr for term in model.terms for expr in term.inputs)
    branches = [node.args[node.op == "where" :] for node in nodes if node.op in ("where", "concatenate")]
    slots = []
    for name, parameter in movable.items():
        axes = parameter.shape[:-2] if parameter.distribution.event_ndim == 2 else parameter.shape
        slots += [_Slots((name,), axis) for axis, length in enumerate(axes) if length == count]
        low, high, _ = ir.bounds(parameter.symbol)
        if count == 2 and name in weights and math.isinf(low) == math.isinf(high):
            slots.append(_Slots((name,), mirror=0.0 if math.isinf(low) else low + high))
    for group in (group for group in (*siblings, *branches) if len(group) == count):
        for names in _counterparts(group):
            if len(set(names) & movable.keys()) == count:
                kinds = {(movable[name].shape, ir.bounds(movable[name].symbol)) for name in names}
                slots += [_Slots(names)] * (len(kinds) == 1)
    return list(dict.fromkeys(slots))


def _invariant(density: Expr, slots: Sequence[_Slots], values: Values, count: int) -> list[_Slots]:
    """The largest set of slots that can be renumbered together with no change in a density."""
    slots = [one for one in slots if not density.variables.isdisjoint(one.names)]
    few = {name: draws[[0, 0, -1, -1]] for name, draws in values.items()}
    generators = np.array([np.roll(np.arange(count), 1), np.r_[1, 0, 2:count]] * 2)
    (before,) = ir.evaluate_draws([density], few, 4)
    subsets = (subset for size in range(len(slots), 0, -1) for subset in combinations(slots, size))
    for subset in islice(subsets, _MOST_TRIALS):
        (after,) = ir.evaluate_draws([density], _renumbered(subset, few, generators), 4)
        if np.allclose(after, before, rtol=1e-11, atol=1e-9):
            return list(subset)
    return []


@dataclass(frozen=True, eq=False)
class Region:
    """The points whose keys have one `order`, with draws of them from `chains` chains.

    `log_factor` takes the integral over the region to that over all points, with the standard error `error`.
    """

    slots: _Slots
    column: int
    order: np.ndarray
    values: Values
    chains: int
    log_factor: float
    error: float = 0.0

    def contains(self, values: Values) -> np.ndarray:
        return (_orders(self.slots, self.column, values) == self.order).all(axis=1)


def _keys(slots: _Slots, values: Values) -> Array:
    stacked = slots.stacked(values)
    return stacked.reshape(*stacked.shape[:2], -1)


def _orders(slots: _Slots, column: int, values: Values) -> np.ndarray:
    return _keys(slots, values)[:, :, column].argsort(axis=1)


def _best_key(slots: Sequence[_Slots], values: Values) -> tuple[_Slots, int] | None:
    """The quantity that keeps the components furthest apart."""
    merits = {}
    for one in slots:
        if not any(other != one and other.names == one.names for other in slots):  # not a transition matrix
            gaps = np.diff(np.sort(_keys(one, values), axis=1), axis=1)
            for column, merit in enumerate((gaps.mean(axis=0) / (gaps.std(axis=0) + 1e-300)).min(axis=0)):
                merits[one, column] = merit
    return max(merits, key=merits.__getitem__, default=None)


def _with_equal_priors(slots: list[_Slots], values: Values, chains: int) -> Region | None:
    """Every numbering has the same mass, so each draw can be moved into the region."""
    if (key := _best_key(slots, values)) is None:
        return None
    orders = _orders(*key, values)
    count = orders.shape[1]
    return Region(*key, np.arange(count), _renumbered(slots, values, orders), chains, math.lgamma(count + 1))


def _with_unequal_priors(slots: list[_Slots], values: Values, chains: int, prior: Expr) -> Region | None:
    """Only the likelihood is symmetric. None if the chains cross between numberings by themselves."""
    if (key := _best_key(slots, values)) is None:
        return None
    flat = _orders(*key, values)
    orders = flat.reshape(chains, -1, flat.shape[1])
    if flat.shape[1] > _MOST_UNEQUAL or (orders != orders[:, :1]).any():
        return None
    order = orders[ir.evaluate_draws([prior], values, len(flat))[0].reshape(chains, -1).mean(1).argmax(), 0]
    inside = (flat == order).all(axis=1)
    kept, size = {name: draws[inside] for name, draws in values.items()}, int(inside.sum())
    logs = [
        ir.evaluate_draws([prior], _renumbered(slots, kept, np.array([one])), size)[0]
        for one in permutations(range(len(order)))
    ]
    ratios = np.logaddexp.reduce(logs) - logs[0]
    shares = np.exp(ratios - ratios.max()).reshape(-1, orders.shape[1])
    log_factor = math.log(shares.mean()) + ratios.max()
    return Region(*key, order, kept, len(shares), log_factor, mean_error(shares) / shares.mean())


def one_numbering(model: Structure, reduced: Structure, values: Values, chains: int) -> Region | None:
    """A region in which the components have one numbering, if renumbering them is a symmetry."""
    prior = total(reduced.parameters.values())
    likelihood = total([*reduced.observations, *reduced.factors])
    for count, weights, siblings in _choices(model):
        slots = _all_slots(model, reduced, count, weights, siblings) if count > 1 else []
        if not slots:
            continue
        if found := _invariant(reduced.log_joint, slots, values, count):
            return _with_equal_priors(found, values, chains)
        if found := _invariant(likelihood, slots, values, count):
            return _with_unequal_priors(found, values, chains, prior)
    return None
