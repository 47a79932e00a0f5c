"""Starting points chosen by climbing from many places, as a density may have several modes or poor ones."""

from collections.abc import Container, Iterator

import numpy as np

from conjugo import ir
from conjugo.codegen import Program, compile_density
from conjugo.distributions import Distribution, Mixture
from conjugo.distributions.hidden_markov import HiddenMarkov
from conjugo.engines.discrete import Sweep
from conjugo.engines.scouting import Scout, spread_among_best
from conjugo.inference.discrete import Unknowns, has_many_values, prior_draw
from conjugo.inference.modes import MOST_CLIMBED, invites_modes
from conjugo.inference.typical import Typical, typical_points
from conjugo.ir import Array, Expr
from conjugo.model import Structure
from conjugo.reduce.discrete import sum_out
from conjugo.reduce.discrete.elimination import is_whole
from conjugo.reduce.plan import Reduction

_CLIMBS = 12
_MOST_ROWS = 2000  # of the data, when spreading guesses over it
_POSITION_TRIES = 4
_WIDTHS = (
    2.0,
    0.01,
    5.0,
    10.0,
    30.0,
    100.0,
    1e4,
    1e6,
)  # of the coordinates tried where the first do not serve
_WIDE_CLIMBS = 12
_FAR_BELOW, _MOST_SHRINKINGS = 100.0, 20
_LOCATIONS, _SCALES = ("loc", "rate"), ("scale",)


def _components(model: Structure) -> Iterator[tuple[Distribution, Array]]:
    """Each law that a response may have come from, if there is a choice, with that response's rows."""
    whole = {name for name, parameter in model.parameters.items() if is_whole(parameter)}
    for observation in model.observations:
        law = observation.distribution
        if isinstance(law, HiddenMarkov):
            choices = law.emitters(observation.value)
        elif isinstance(law, Mixture):
            choices = [(part, observation.value.value) for part in law.arguments["components"]]
        else:
            choices = [(law, observation.value.value)] if law.variables & whole else []
        for part, values in choices:
            rows = values.reshape(-1, *part.event_shape)
            rows = rows[np.isfinite(rows).reshape(len(rows), -1).all(1)]
            yield part, rows[:: 1 + len(rows) // _MOST_ROWS]


def _sources(expr: Expr) -> list[Expr]:
    """The variables that an expression only picks from."""
    if expr.op in ir.REARRANGEMENTS:
        return _sources(expr.args[0])
    if expr.op in ("where", "concatenate"):
        return [source for arg in expr.args[expr.op == "where" :] for source in _sources(arg)]
    return [expr] if expr.op == "variable" else []


def _spread_rows(rows: Array, count: int, generator: np.random.Generator) -> Array:
    """Rows that tend to lie far apart, as in k-means++ (Arthur and Vassilvitskii 2007)."""
    scaled = (rows / (rows.std(0) + 1e-100)).reshape(len(rows), -1)
    chosen, distances = [], np.full(len(rows), 1e100)
    for _ in range(count):
        chosen.append(generator.choice(len(rows), p=distances / distances.sum()))
        distances = np.minimum(distances, ((scaled - scaled[chosen[-1]]) ** 2).sum(1) + 1e-12)
    return rows[chosen]


def _from_data(model: Structure, names: Container[str], generator: np.random.Generator) -> dict[str, Array]:
    """Components placed on rows of the data, each narrower than the data as a whole."""
    guesses: dict[str, Array] = {}
    for law, rows in _components(model):
        for role, expr in law.terms.items() if len(rows) else ():
            for symbol in (s for s in _sources(expr) if s.attr.name in names and s.attr.name not in guesses):
                event = rows.shape[1:]
                if role in _LOCATIONS and symbol.shape[symbol.ndim - len(event) :] == event:
                    picked = _spread_rows(rows, symbol.size // rows[0].size, generator)
                    picked = picked + 1e-2 * rows.std(0) * generator.random(
                        picked.shape
                    )  # off ties and edges
                    guesses[symbol.attr.name] = picked.reshape(symbol.shape)
                elif role in _SCALES and not event:
                    guesses[symbol.attr.name] = np.full(
                        symbol.shape, rows.std() * generator.uniform(0.1, 0.5)
                    )
    return guesses


def _candidate(model: Structure, unknowns: Unknowns, kind: int, generator: np.random.Generator) -> Array:
    """Coordinates from the data (kinds 0 and 1), from the priors (2) or near zero (3)."""
    space = unknowns.space
    position = generator.uniform(-2, 2, (1, space.dimension)) * (0.25 if kind < 2 else 1)
    if kind == 3:
        return position[0]
    values = space.constrain(position)
    guesses = _from_data(model, values, generator) if kind < 2 else {}
    for parameter in space.parameters:
        guess = prior_draw(parameter, values, generator) if kind == 2 else guesses.get(parameter.name)
        if guess is not None and guess.shape == parameter.shape:
            values[parameter.name] = (np.sort(guess) if parameter.ordered else guess)[None]
    moved = space.unconstrain(values, 1)
    return np.where(np.isfinite(moved), moved, position)[0]


def mixture_starts(
    model: Structure, unknowns: Unknowns, target: Program, chains: int, seed: np.random.SeedSequence
) -> Array | None:
    """The best summits of a continuous density that comes from a mixture. None if it has no need of them."""
    if unknowns.space.dimension > MOST_CLIMBED or next(_components(model), None) is None:
        return None
    generator = np.random.default_rng(seed)
    scout = Scout(target.instance(), target.dimension, seed.spawn(1)[0])
    climbs = max(_CLIMBS, min(2 * target.dimension, 4 * _CLIMBS))
    found = [scout.climb(_candidate(model, unknowns, at % 4, generator)) for at in range(climbs)]
    summits, masses = map(np.array, zip(*found, strict=True))
    return summits[spread_among_best(summits, masses, chains)] if masses.max() > -np.inf else None


def _reined_in(starts: Array, centre: Array, target: Program) -> Array:
    """Starts moved towards the centre until their density is not vastly lower, as it is at exp(2 * year)."""
    instance = target.instance()
    if not np.isfinite(height := instance(centre)[0]):
        return starts
    floor = height - _FAR_BELOW * (10 + abs(height))
    for start in starts:
        for _ in range(_MOST_SHRINKINGS):
            if instance(start)[0] > floor:
                break
            start += 0.8 * (centre - start)
    return starts


def continuous_starts(
    model: Structure,
    unknowns: Unknowns,
    target: Program,
    typical: Typical,
    chains: int,
    seed: np.random.SeedSequence,
) -> Array:
    """Points that are typical of the priors or, where there may be several modes, the best summits."""
    if (summits := mixture_starts(model, unknowns, target, chains, seed)) is not None:
        return summits
    generator = np.random.default_rng(seed)
    starts = _reined_in(typical.starts(chains, generator), typical.centre, target)
    if target.dimension > MOST_CLIMBED or not invites_modes(model):
        return starts
    scout = Scout(target.instance(), target.dimension, seed.spawn(1)[0])
    found = [scout.climb(point) for point in (*starts[:4], *typical.far_and_wide(_WIDE_CLIMBS, generator))]
    summits, masses = map(np.array, zip(*found, strict=True))
    # Where the near starts all end in a spike, as in a funnel, a rounded summit far away proves nothing.
    return summits[spread_among_best(summits, masses, chains)] if masses[:4].max() > -np.inf else starts


def _summed_starts(unknowns: Unknowns, chains: int, seed: np.random.SeedSequence) -> Array | None:
    """Starts found with the labels summed out, since a climb with the labels held cannot move a component."""
    if not any(blocks.count > 1 for blocks in unknowns.blocks) or not unknowns.space.dimension:
        return None
    work = Reduction(unknowns.structure)
    sum_out(work)
    if any(map(is_whole, work.structure.parameters.values())):
        return None
    summed = Unknowns(work.structure)
    target = compile_density(summed.log_density, summed.space.free)
    return mixture_starts(unknowns.structure, summed, target, chains, seed)


class InfeasibleError(Exception):
    """No values of the variables `names` gave a finite density. The point is the best that was found."""

    def __init__(self, names: list[str], position: Array, state: Array) -> None:
        super().__init__(names)
        self.names, self.position, self.state = names, position, state


def _feasible(
    unknowns: Unknowns, position: Array, level: float | None, generator: np.random.Generator
) -> tuple[Array, Array]:
    dimension = unknowns.space.dimension
    for _ in range(_POSITION_TRIES):
        state = unknowns.first_state(position, generator, level)
        if not (names := unknowns.repair(position, state, generator)):
            return position, state
        offsets = np.repeat(_WIDTHS, 4)[:, None] * generator.uniform(-1, 1, (4 * len(_WIDTHS), dimension))
        others = np.stack([offsets, abs(offsets), -abs(offsets)], 1).reshape(3 * len(offsets), dimension)
        position = others[unknowns.fault_counts(others, state).argmin()]
    raise InfeasibleError(names, position, state)


def _best_pairs(
    unknowns: Unknowns,
    target: Program,
    pairs: list[tuple[Array, Array]],
    chains: int,
    seed: np.random.SeedSequence,
) -> list[tuple[Array, Array]]:
    """The states under which the continuous parameters can climb highest, with those summits."""
    instance = target.instance()
    scout, found = Scout(instance, target.dimension, seed), []
    for position, state in pairs:
        instance.held[:] = state
        found.append(scout.climb(position))
    summits, masses = map(np.array, zip(*found, strict=True))
    if masses.max() == -np.inf:
        return pairs
    return [(summits[at], pairs[at][1]) for at in spread_among_best(summits, masses, chains)]


def discrete_starts(
    unknowns: Unknowns, target: Program, chains: int, seed: np.random.SeedSequence
) -> tuple[Array, Array]:
    """For each chain, coordinates and a state at which the density is finite."""
    generator, (summing, climbing) = np.random.default_rng(seed), seed.spawn(2)
    summits = _summed_starts(unknowns, chains, summing)
    # A count and a rate often trade off along a ridge, which a chain takes long to come down.
    ridged = summits is None and 0 < unknowns.space.dimension <= MOST_CLIMBED
    ridged = ridged and any(map(has_many_values, unknowns.discrete))
    levels = [None] * chains + ([None, None, 1.0, 8.0, 64.0, 512.0] if ridged else [])
    if summits is None and unknowns.space.dimension:
        guesses = list(typical_points(unknowns.space, generator).starts(len(levels), generator))
    else:
        guesses = [np.empty(0)] * len(levels) if summits is None else list(summits)
    pairs, failure = [], None
    for guess, level in zip(guesses, levels, strict=True):
        try:
            pairs.append(_feasible(unknowns, guess, level, generator))
        except InfeasibleError as error:
            if failure and not pairs:
                break
            failure = error
    if failure and not pairs:
        raise failure
    pairs = _best_pairs(unknowns, target, pairs, chains, climbing) if ridged else pairs
    positions, states = (np.array([pairs[at % len(pairs)][side] for at in range(chains)]) for side in (0, 1))
    for position, state in zip(positions, states, strict=True) if summits is not None else ():
        Sweep(unknowns.updates, state)(position, generator.bit_generator.random_raw(4))
    return positions, states
