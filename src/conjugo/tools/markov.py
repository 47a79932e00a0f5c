"""Finite Markov chains, and the Dirichlet posterior of their transitions."""

from bisect import bisect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from conjugo.distributions import Dirichlet
from conjugo.errors import ConjugoError
from conjugo.network.states import (
    MISSING,
    States,
    by_label,
    concentrations,
    draw_rows,
    log_evidence,
    normalised_rows,
    states_in,
    whole_number,
)
from conjugo.tables import as_numbers

MAX_STATES = 10_000  # the matrix is dense: 800 MB
MAX_STEPS = 200_000_000  # in one simulated path


class MarkovChain:
    """A Markov chain on finitely many states.

    Args:
        transition: A square matrix, a dict of dicts or a labelled pandas frame. Row i has the probabilities
            of the moves out of state i.
        states: The states' names. By default 0, 1 and so on.

    Examples:
        >>> weather = cj.MarkovChain([[0.9, 0.1], [0.4, 0.6]], states=["sun", "rain"])
        >>> round(weather.stationary()["sun"], 3)
        0.8
    """

    def __init__(self, transition: Any, states: Iterable[Any] | None = None):
        transition = by_label(transition)
        if isinstance(transition, list) and transition and isinstance(transition[0], Mapping):
            transition = _name_rows(transition)
        if isinstance(transition, Mapping):
            known = _chain_states(list(transition) if states is None else states)
            rows = {known.code(state): known.in_order(row) for state, row in transition.items()}
            transition, states = (
                [rows.get(code, [0.0] * len(known)) for code in range(len(known))],
                known.labels,
            )
        matrix = as_numbers("transition", transition)
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
            raise ConjugoError(f"transition must be a square matrix, but has shape {matrix.shape}.")
        self._states = _chain_states(range(len(matrix)) if states is None else states)
        if len(self._states) != len(matrix):
            raise ConjugoError(
                f"There are {len(self._states)} states, but transition has {len(matrix)} rows."
            )
        self.transition = normalised_rows(matrix, lambda row: f"The row of state {self.states[row[0]]!r}")

    @property
    def states(self) -> tuple[Any, ...]:
        """The states, in the order of the matrix."""
        return self._states.labels

    def n_step(self, steps: int) -> np.ndarray:
        """The matrix of transitions over some number of steps.

        Args:
            steps: The number of moves.
        """
        remaining = whole_number("steps", steps)
        result, power = np.eye(len(self.transition)), self.transition
        while remaining:
            if remaining % 2:
                result = result @ power
            remaining //= 2
            if remaining:
                power = power @ power
                power /= power.sum(axis=1, keepdims=True)  # each squaring would double the rounding error
        return result

    def distribution(self, steps: int, start: Any) -> dict[Any, float]:
        """The probability of each state some steps after `start`.

        Args:
            steps: The number of moves.
            start: A state, a dict from state to probability, or a row of probabilities.
        """
        steps, current = whole_number("steps", steps), self._start(start)
        if steps > len(current):
            return self._by_state(current @ self.n_step(steps))
        for _ in range(steps):
            current = current @ self.transition
        return self._by_state(current)

    def simulate(self, steps: int, start: Any, *, seed: Any = None) -> np.ndarray:
        """A path of `steps + 1` states, the first of them the start.

        Args:
            steps: The number of moves.
            start: A state, a dict from state to probability, or a row of probabilities.
            seed: Makes the draws repeatable.
        """
        steps, rng = whole_number("steps", steps), np.random.default_rng(seed)
        if steps > MAX_STEPS:
            raise ConjugoError(f"A path is limited to {MAX_STEPS:,} steps. Simulate it in parts.")
        cumulative = np.vstack([self.transition, self._start(start)]).cumsum(axis=1)
        rows = [row.data for row in cumulative / cumulative[:, -1:]]
        path, state = np.empty(steps + 1, dtype=np.int32), -1
        for time, uniform in enumerate(rng.random(steps + 1).data):
            path[time] = state = bisect(rows[state], uniform)
        return self._states.decode(path)

    @property
    def is_irreducible(self) -> bool:
        """Whether every state can reach every other."""
        return len(self._closed[0]) == len(self._states)

    @property
    def closed_classes(self) -> list[tuple[Any, ...]]:
        """The smallest sets of states that are never left. Any other state is transient."""
        return [tuple(self.states[code] for code in members) for members in self._closed]

    def period(self, state: Any = None) -> int:
        """The greatest common divisor of the times at which a state can return, or 0 if it never can.

        Args:
            state: The state. By default, the period that the closed classes share is given. 1 means
                aperiodic.
        """
        if state is not None:
            return self._period(self._states.code(state))
        periods = {self._period(members[0]) for members in self._closed}
        if len(periods) > 1:
            raise ConjugoError(f"The closed classes have periods {sorted(periods)}. Ask for period(state).")
        return periods.pop()

    def stationary(self) -> dict[Any, float]:
        """The stationary distribution. It is an error if there is more than one."""
        if len(self._closed) > 1:
            first, second = (self.states[members[0]] for members in self._closed[:2])
            raise ConjugoError(
                f"The stationary distribution is not unique: there are {len(self._closed)} closed classes "
                f"({first!r} and {second!r} cannot reach each other). stationary_distributions() gives one "
                "for each class, and every mixture of those is stationary."
            )
        return self.stationary_distributions()[0]

    def stationary_distributions(self) -> list[dict[Any, float]]:
        """The stationary distribution of each closed class. The others are the mixtures of these."""
        found = []
        for members in self._closed:
            probabilities = np.zeros(len(self._states))
            probabilities[members] = np.exp(self._log_stationary[members])
            found.append(self._by_state(probabilities / probabilities.sum()))
        return found

    def detailed_balance(self, distribution: Any = None, *, tolerance: float = 1e-9) -> bool:
        """Whether p(i) P(i, j) = p(j) P(j, i) for every pair of states.

        Args:
            distribution: The distribution p. By default every stationary one, which asks whether the chain is
                reversible.
            tolerance: The relative difference that is allowed.
        """
        with np.errstate(divide="ignore"):
            logs = self._log_stationary if distribution is None else np.log(self._start(distribution))
            flows = logs[:, None] + np.log(self.transition)
        return bool(np.allclose(flows, flows.T, rtol=0, atol=tolerance))

    @staticmethod
    def learn(sequences: Any, states: Iterable[Any] | None = None, *, prior: Any = 1.0) -> "ChainFit":
        """The posterior of the transitions, from one sequence or several, given their first states.

        Args:
            sequences: A sequence of states, or a list of them. Missing values may pad their ends.
            states: All the states. By default, those that occur.
            prior: Each cell's Dirichlet concentration: a number, a row or a matrix. 0 rules a move out unless
                it is seen.
        """
        paths = _paths(sequences)
        known = _chain_states(states_in("chain", _pooled(paths)).labels if states is None else states)
        counts = np.zeros((len(known), len(known)))
        for number, path in enumerate(paths):
            codes = known.encode(path, f"sequence {number}")
            present = np.flatnonzero(codes != MISSING)
            gaps = np.diff(present) > 1
            if gaps.any():
                raise ConjugoError(
                    f"Sequence {number} has a gap at position {present[gaps.argmax()] + 1} (counting from "
                    "0), so the posterior is not Dirichlet. Split it there, to ignore moves across the gap."
                )
            np.add.at(counts, (codes[present[:-1]], codes[present[1:]]), 1)
        priors = concentrations("chain", prior, counts.shape)
        totals = (priors + counts).sum(axis=1, keepdims=True)
        if not totals.all():
            state = known.labels[totals.argmin()]
            raise ConjugoError(f"State {state!r} is never left and has no prior. Use a positive prior.")
        return ChainFit(MarkovChain((priors + counts) / totals, known.labels), priors, counts)

    def __repr__(self) -> str:
        return (
            f"MarkovChain({np.array2string(self.transition, separator=', ', prefix=' ' * 12)}, {self.states})"
        )

    def _start(self, start: Any) -> np.ndarray:
        is_state = not isinstance(start, Iterable) or isinstance(start, str)
        if is_state or (isinstance(start, tuple) and start in self.states):
            start = {start: 1.0}
        row = as_numbers("start", self._states.in_order(start))
        if row.shape != (len(self._states),):
            raise ConjugoError(
                f"A distribution needs {len(self._states)} probabilities, not shape {row.shape}."
            )
        return normalised_rows(row, lambda _: "The distribution")

    def _by_state(self, probabilities: np.ndarray) -> dict[Any, float]:
        return dict(zip(self.states, probabilities.tolist(), strict=True))

    @cached_property
    def _moves(self) -> Any:
        from scipy.sparse import csr_array

        return csr_array(self.transition > 0)  # given floats, csgraph would drop the tiny ones

    @cached_property
    def _classes(self) -> np.ndarray:
        from scipy.sparse.csgraph import connected_components

        return connected_components(self._moves, connection="strong")[1]

    @cached_property
    def _closed(self) -> list[np.ndarray]:
        origins, destinations = (self._classes[ends] for ends in self._moves.nonzero())
        closed = np.setdiff1d(self._classes, origins[origins != destinations])
        return sorted(
            (np.flatnonzero(self._classes == label) for label in closed), key=lambda codes: codes[0]
        )

    @cached_property
    def _log_stationary(self) -> np.ndarray:
        """Each closed class's stationary distribution, side by side."""
        logs = np.full(len(self._states), -np.inf)
        for members in self._closed:
            logs[members] = _log_stationary(self.transition[np.ix_(members, members)])
        return logs

    def _period(self, code: int) -> int:
        """The gcd, over the moves i -> j within the state's class, of depth(i) + 1 - depth(j)."""
        from scipy.sparse.csgraph import shortest_path

        depth = shortest_path(self._moves, unweighted=True, indices=code)
        origins, destinations = self._moves.nonzero()
        inside = (self._classes[origins] == self._classes[code]) & (
            self._classes[destinations] == self._classes[code]
        )
        return int(np.gcd.reduce((depth[origins[inside]] + 1 - depth[destinations[inside]]).astype(int)))


@dataclass(frozen=True, eq=False)
class ChainFit:
    """The posterior of a transition matrix: an independent Dirichlet for each row. `chain` is its mean."""

    chain: MarkovChain
    prior: np.ndarray = field(repr=False)
    counts: np.ndarray = field(repr=False)

    @property
    def concentration(self) -> np.ndarray:
        """The Dirichlet parameters, shaped like the matrix."""
        return self.prior + self.counts

    @property
    def log_evidence(self) -> float:
        """The log probability of the sequences given their first states, with the matrix integrated out."""
        return log_evidence(self.prior, self.counts)

    def row(self, state: Any) -> Dirichlet:
        """The posterior of the moves out of a state."""
        concentration = self.concentration[self.chain._states.code(state)]
        if not concentration.all():
            raise ConjugoError(f"Some moves out of {state!r} are ruled out. Use .concentration or .sample().")
        return Dirichlet(concentration)

    def sample(self, size: int, *, seed: Any = None) -> list[MarkovChain]:
        """Chains drawn from the posterior."""
        rng, rows = np.random.default_rng(seed), self.concentration
        return [
            MarkovChain(draw_rows(rows, rng), self.chain.states) for _ in range(whole_number("size", size))
        ]


def _name_rows(rows: list[Mapping[Any, Any]]) -> dict[Any, Any]:
    """Name rows that are only numbered: by number if the columns are those numbers, or else alike."""
    columns = list(rows[0])
    if len(columns) != len(rows):
        raise ConjugoError(f"transition must be square, but has {len(rows)} rows of {len(columns)}.")
    return dict(enumerate(rows) if set(columns) == set(range(len(rows))) else zip(columns, rows, strict=True))


def _chain_states(labels: Iterable[Any]) -> States:
    states = States("chain", labels)
    if len(states) > MAX_STATES:
        raise ConjugoError(f"The chain has {len(states):,} states; the limit is {MAX_STATES:,}. Merge some.")
    return states


def _paths(sequences: Any) -> list[Any]:
    if (
        isinstance(sequences, str | Mapping)
        or hasattr(sequences, "columns")
        or not isinstance(sequences, Iterable)
    ):
        raise ConjugoError(
            f"sequences must be a list of states, or a list of such lists, not a {type(sequences).__name__}. "
            "For a text of one-letter states, pass list(text)."
        )
    items = sequences if hasattr(sequences, "shape") else list(sequences)
    first = next(iter(items), None)
    several = isinstance(first, Iterable) and not isinstance(first, str | bytes)
    if several and getattr(items, "shape", ())[1:] == (1,):
        raise ConjugoError(
            "sequences has one column, so each row would be a sequence with no moves. For one "
            "sequence, pass sequences.ravel()."
        )
    return list(items) if several else [items]


def _pooled(paths: list[Any]) -> Any:
    return paths[0] if len(paths) == 1 else list(chain.from_iterable(paths))


def _log_stationary(transition: np.ndarray) -> np.ndarray:
    """The log stationary distribution of an irreducible chain, by Grassmann, Taksar and Heyman's method.

    It never subtracts, so every probability keeps its relative accuracy however weakly the parts are linked.
    """
    try:
        with np.errstate(under="raise", over="raise", divide="ignore"):
            reduced = np.log(_censor(transition.copy(), np.add, np.multiply, np.divide, 0))
    except FloatingPointError:  # the same steps on logs, which are slower but have the range
        with np.errstate(divide="ignore"):
            reduced = _censor(np.log(transition), np.logaddexp, np.add, np.subtract, -np.inf)
    logs = np.zeros(len(transition))
    for state in range(1, len(logs)):
        logs[state] = np.logaddexp.reduce(logs[:state] + reduced[:state, state])
    return logs - np.logaddexp.reduce(logs)


def _censor(
    matrix: np.ndarray, add: np.ufunc, multiply: np.ufunc, divide: np.ufunc, zero: float
) -> np.ndarray:
    """Remove the states from last to first, passing each one's arrivals on to where it leads."""
    for state in range(len(matrix) - 1, 0, -1):
        arrivals, departures = matrix[:state, state], matrix[state, :state]
        divide(arrivals, add.reduce(departures), out=arrivals)
        top, left = np.argmax(arrivals != zero), np.argmax(departures != zero)  # a banded chain stays cheap
        block = matrix[top:state, left:state]
        add(block, multiply.outer(arrivals[top:], departures[left:]), out=block)
    return matrix
