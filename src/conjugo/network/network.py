"""A discrete Bayesian network, and what is learnt about one from data."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from math import exp, inf, prod
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from conjugo.errors import ConjugoError, unknown_name
from conjugo.files import write_file
from conjugo.graphs.graph import Graph, Names, OpenPath, as_names
from conjugo.network import bif, learning
from conjugo.network.inference import Inference
from conjugo.network.states import States, draw_rows, log_evidence, whole_number
from conjugo.network.variable import MAX_ENTRIES, Variable, make_variable
from conjugo.progress import showing

if TYPE_CHECKING:
    import pandas as pd

Evidence = Mapping[str, Any] | None

MAX_OUTCOMES = 2_000_000  # in the dict that a joint query returns


@dataclass(frozen=True)
class Explanation:
    """The most probable states of the unobserved variables, and their probability given the evidence."""

    states: dict[str, Any]
    log_probability: float

    @property
    def probability(self) -> float:
        return exp(self.log_probability)


class Network:
    """A discrete Bayesian network.

    Start empty and `add` variables, or give them all at once, in any order.

    Args:
        states: Each variable's states.
        parents: Each variable's parents. Roots may be left out.
        tables: Each variable's table, in any form that `add` takes.
        name: The network's name in a BIF file.

    Examples:
        >>> net = cj.Network().add("rain", ["yes", "no"], [0.2, 0.8])
        >>> net = net.add("wet", ["yes", "no"], [[0.9, 0.1], [0.1, 0.9]], parents="rain")
        >>> round(net.query("rain", {"wet": "yes"})["yes"], 3)
        0.692
    """

    def __init__(
        self,
        states: Mapping[str, Iterable[Any]] | None = None,
        parents: Mapping[str, Names] | None = None,
        tables: Mapping[str, Any] | None = None,
        *,
        name: str = "unknown",
    ):
        self.name = name
        self._variables: dict[str, Variable] = {}
        states, parents, tables = ({} if part is None else part for part in (states, parents, tables))
        if not all(isinstance(part, Mapping) for part in (states, parents, tables)):
            raise ConjugoError(
                "states, parents and tables must be dicts. For a file, use Network.read(path)."
            )
        above = {key: as_names(names) for key, names in parents.items()}
        for key in Graph({**dict.fromkeys([*states, *tables], ()), **above}).order:
            if key not in states:
                raise unknown_name("variable", key, states)
            if key not in tables:
                raise ConjugoError(f"{key!r} has no table of probabilities. Give every variable one.")
            self.add(key, states[key], tables[key], parents=above.get(key, ()))

    def add(self, name: str, states: Iterable[Any], table: Any, *, parents: Names = ()) -> Self:
        """Add a variable whose parents are already in the network.

        Args:
            name: The variable.
            states: Its states.
            table: A mapping from the parents' states (a tuple, if there are several) to a row of
                probabilities. Or an array with an axis for each parent and then one for the variable, or that
                array's rows in order.
            parents: The names of its parents.

        Returns:
            This network.
        """
        above = as_names(parents)
        if not isinstance(name, str) or not name:
            raise ConjugoError(f"A variable's name must be a string that is not empty, not {name!r}.")
        if name in self._variables:
            raise ConjugoError(f"The network already has a variable {name!r}. Choose another name.")
        if name in above:
            raise ConjugoError(f"The graph has a cycle: {name} -> {name}. Remove this arc.")
        if len(set(above)) < len(above):
            raise ConjugoError(f"{name!r} lists a parent twice: {', '.join(above)}. List each once.")
        family = [*(self._states(parent) for parent in above), States(name, states)]
        self._variables[name] = make_variable(family, table)
        for stale in ("graph", "_inference"):
            self.__dict__.pop(stale, None)
        return self

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Self:
        """Read a BIF file.

        Args:
            path: The file.
        """
        try:
            text = Path(path).read_bytes().decode("utf-8-sig")
        except OSError as error:
            raise ConjugoError(f"Cannot read {str(path)!r}: {error.strerror}.") from error
        except UnicodeDecodeError as error:
            raise ConjugoError(f"{str(path)!r} is not UTF-8 text. Unpack it, or save it as UTF-8.") from error
        return cls._from_contents(bif.parse(text, repr(str(path))))

    @classmethod
    def from_bif(cls, text: str) -> Self:
        """Read BIF text.

        Args:
            text: A network in the Bayesian Interchange Format.
        """
        return cls._from_contents(bif.parse(text, "the text"))

    @classmethod
    def _from_contents(cls, contents: bif.Contents) -> Self:
        labels = {name: states.labels for name, states in contents.states.items()}
        return cls(labels, contents.parents, contents.tables, name=contents.name)

    def to_bif(self) -> str:
        """The network as BIF text."""
        return bif.render(self.name, self._variables)

    def write(self, path: str | PathLike[str]) -> None:
        """Write a BIF file.

        Args:
            path: The file to write.
        """
        write_file(path, self.to_bif().encode())

    @property
    def variables(self) -> tuple[str, ...]:
        """The names, parents before children."""
        return tuple(self._variables)

    @property
    def states(self) -> dict[str, tuple[Any, ...]]:
        """Each variable's states."""
        return {name: variable.states.labels for name, variable in self._variables.items()}

    @property
    def parents(self) -> dict[str, tuple[str, ...]]:
        """Each variable's parents, in the order of its table's axes."""
        return {name: variable.family[:-1] for name, variable in self._variables.items()}

    @property
    def tables(self) -> dict[str, np.ndarray]:
        """Each variable's read-only table: an axis for each parent, then one for the variable."""
        return {name: variable.table for name, variable in self._variables.items()}

    @property
    def free_parameters(self) -> int:
        """How many probabilities can be chosen freely."""
        return sum(table.size - table.size // table.shape[-1] for table in self.tables.values())

    @cached_property
    def graph(self) -> Graph:
        """The arcs, for drawing and for questions of independence."""
        return Graph(self.parents)

    def d_separated(self, x: Names, y: Names, given: Names = ()) -> bool:
        """Whether `given` blocks every path between `x` and `y`.

        Args:
            x: A name, or several.
            y: Another name, or several.
            given: The names that are conditioned on.
        """
        return self.graph.d_separated(x, y, given)

    def open_path(self, x: Names, y: Names, given: Names = ()) -> OpenPath | None:
        """A shortest path from `x` to `y` that `given` leaves open, or None if they are d-separated.

        Args:
            x: A name, or several.
            y: Another name, or several.
            given: The names that are conditioned on.
        """
        return self.graph.open_path(x, y, given)

    def markov_blanket(self, x: Names) -> set[str]:
        """The parents, children and children's other parents of `x`.

        Args:
            x: A name, or several.
        """
        return self.graph.markov_blanket(x)

    def factorization(self) -> str:
        """The joint probability as a product, such as `p(A) p(B | A)`."""
        return self.graph.factorization()

    def query(self, target: str | Sequence[str], evidence: Evidence = None) -> dict[Any, float]:
        """The exact probability of each state of a variable.

        Args:
            target: The variable. For a list, the answer is joint, and its keys are tuples of states in the
                same order.
            evidence: The observed state of some variables, by name.
        """
        targets, known = as_names(target), self._encode(evidence)
        labels = [self._states(name).labels for name in targets]
        if not targets or len(set(targets)) < len(targets) or isinstance(target, set | frozenset):
            raise ConjugoError(f"The target must be a name or a list of distinct names, not {target!r}.")
        shape = [len(states) for states in labels]
        if prod(shape) > MAX_OUTCOMES or len(shape) > 64:
            raise ConjugoError(
                f"This query is too large for memory: {len(shape)} variables together, with a limit of "
                f"{MAX_OUTCOMES:,} combinations of states. Ask about fewer variables at once."
            )
        logs = self._inference.log_joint(targets, known)
        peak = logs.max()
        self._require_possible(peak, known)
        weights = np.exp(logs - peak)
        table = weights / weights.sum()
        if not known.keys().isdisjoint(targets):  # an observed target is certain
            free, table = table, np.zeros(shape)
            place = tuple(known.get(name, slice(None)) for name in targets)
            table[place] = free.reshape(table[place].shape)
        keys = labels[0] if isinstance(target, str) else product(*labels)
        return dict(zip(keys, table.ravel().tolist(), strict=True))

    def log_probability(self, evidence: Evidence) -> float:
        """The log probability of the evidence: -inf if it is impossible, and otherwise finite.

        Args:
            evidence: The observed state of some variables, by name.
        """
        return min(float(self._inference.log_joint((), self._encode(evidence))), 0.0)

    def probability(self, evidence: Evidence) -> float:
        """The probability of the evidence. Below about 1e-308 only `log_probability` can hold it.

        Args:
            evidence: The observed state of some variables, by name.
        """
        return exp(self.log_probability(evidence))

    def most_probable(self, evidence: Evidence = None) -> Explanation:
        """The most probable explanation: the likeliest states of all unobserved variables together.

        Args:
            evidence: The observed state of some variables, by name.
        """
        known = self._encode(evidence)
        codes, log_joint = self._inference.most_probable(known)
        self._require_possible(log_joint, known)
        states = {name: labels[codes[name]] for name, labels in self.states.items() if name not in known}
        return Explanation(states, min(log_joint - self.log_probability(evidence), 0.0))

    def sample(self, size: int, evidence: Evidence = None, *, seed: Any = None) -> "pd.DataFrame":
        """Independent, exact draws given the evidence, however unlikely it is: a column for each variable.

        Args:
            size: The number of draws.
            evidence: The observed state of some variables, by name.
            seed: Makes the draws repeatable.
        """
        import pandas as pd

        size, known = whole_number("size", size), self._encode(evidence)
        if size * len(self._variables) > 5 * MAX_ENTRIES:
            raise ConjugoError(
                f"{size:,} draws of this network are too large for memory. Draw them in parts."
            )
        draws, log_probability = self._inference.sample(size, known, np.random.default_rng(seed))
        self._require_possible(log_probability, known)
        return pd.DataFrame(
            {name: pd.Categorical.from_codes(draws[name], pd.Index(labels, tupleize_cols=False))
             for name, labels in self.states.items()}
        )  # fmt: skip

    @classmethod
    @showing("Learning the tables")
    def learn(
        cls,
        structure: "Network | Mapping[str, Sequence[str]]",
        data: Any,
        *,
        states: Mapping[str, Iterable[Any]] | None = None,
        prior: Any = 1.0,
    ) -> "NetworkFit":
        """The exact posterior of the tables from complete rows, with a Dirichlet prior on each table row.

        Args:
            structure: A mapping from names to parents, or a network, which lends its arcs and states.
            data: A table with a column for each variable.
            states: Each variable's states. Those not given come from the data.
            prior: Each cell's Dirichlet concentration, or a mapping from name to a number or array.
        """
        problem = learning.Problem(*_structure(structure, states), data)
        priors, counts = problem.priors(prior), problem.counts()
        means = {name: learning.proportions(priors[name] + counts[name]) for name in counts}
        return NetworkFit(cls(problem.labels, problem.parents, means), priors, counts)

    @classmethod
    @showing("EM")
    def em(
        cls,
        structure: "Network | Mapping[str, Sequence[str]]",
        data: Any,
        *,
        states: Mapping[str, Iterable[Any]] | None = None,
        prior: Any = None,
        starts: int = 5,
        seed: Any = 0,
        tolerance: float = 1e-8,
        max_iterations: int = 2000,
    ) -> "NetworkEstimate":
        """Tables by EM from rows with values missing at random: maximum likelihood, or the mode.

        Args:
            structure: A mapping from names to parents, or a network, which lends its arcs, states and first
                tables.
            data: A table. A variable with states but no column is hidden.
            states: Each variable's states. Those not given come from the data.
            prior: Each cell's Dirichlet concentration, or a mapping from name to a number or array.
            starts: The number of starts, of which the best is kept.
            seed: Seeds the starts.
            tolerance: The movement of a table's row, weighted by its share of the data, at which to stop.
            max_iterations: The most steps to take.
        """
        problem = learning.Problem(*_structure(structure, states), data)
        first = structure.tables if isinstance(structure, Network) and not states else None
        starts, limit = whole_number("starts", starts, 1), whole_number("max_iterations", max_iterations, 1)
        best = problem.maximise(prior, first, starts, seed, tolerance, limit)
        network = cls(problem.labels, problem.parents, best.tables)
        return NetworkEstimate(
            network, best.trace[-1], best.log_likelihood, best.converged, tuple(best.trace)
        )

    def _repr_svg_(self) -> str | None:
        return self.graph._repr_svg_()

    def __repr__(self) -> str:
        counts = len(self._variables), len(self.graph.edges), self.free_parameters
        return "<Network of {} variables, {} arcs and {} free parameters>".format(*counts)

    @cached_property
    def _inference(self) -> Inference:
        return Inference(self._variables)

    def _states(self, name: str) -> States:
        if name not in self._variables:
            raise unknown_name("variable", name, self._variables)
        return self._variables[name].states

    def _encode(self, evidence: Evidence) -> dict[str, int]:
        if evidence is None:
            return {}
        if not hasattr(evidence, "items"):
            raise ConjugoError(f"Evidence maps names to states, like {{'smoke': 'yes'}}, not {evidence!r}.")
        return {name: self._states(name).code(state) for name, state in evidence.items()}

    def _require_possible(self, log_probability: float, known: Mapping[str, int]) -> None:
        if log_probability > -inf:
            return
        culprits = self._inference.conflict(known)
        pairs = [f"{name}={self._states(name).labels[known[name]]}" for name in culprits[:12]]
        more = f" and {len(culprits) - 12:,} more" if len(culprits) > 12 else ""
        raise ConjugoError(
            f"The evidence is impossible: {', '.join(pairs)}{more} has probability zero. "
            "Check these observations, and the zeros in the tables."
        )


def _structure(
    structure: Network | Mapping[str, Sequence[str]], states: Mapping[str, Iterable[Any]] | None
) -> tuple[Graph, Mapping[str, Iterable[Any]]]:
    if isinstance(structure, Network):
        return structure.graph, {**structure.states, **(states or {})}
    return Graph(structure), states or {}


@dataclass(frozen=True, eq=False)
class NetworkFit:
    """The posterior of a network's tables: an independent Dirichlet for each row.

    `network` holds the posterior means, so its answers are those of the posterior predictive.
    """

    network: Network
    prior: dict[str, np.ndarray] = field(repr=False)
    counts: dict[str, np.ndarray] = field(repr=False)

    @property
    def concentration(self) -> dict[str, np.ndarray]:
        """The Dirichlet parameters, shaped like the tables."""
        return {name: self.prior[name] + counts for name, counts in self.counts.items()}

    @property
    def log_evidence(self) -> float:
        """The log probability of the rows with the tables integrated out, for comparing structures."""
        if not all(prior.all() for prior in self.prior.values()):
            raise ConjugoError(
                "The evidence needs a proper prior. Use positive concentrations, like prior=1."
            )
        return sum(log_evidence(self.prior[name], counts) for name, counts in self.counts.items())

    def sample(self, size: int, *, seed: Any = None) -> list[Network]:
        """Networks drawn from the posterior."""
        rng, rows = np.random.default_rng(seed), self.concentration
        for name, concentration in rows.items():
            if not concentration.any(axis=-1).all():
                raise ConjugoError(f"A row of {name!r} has neither data nor a prior. Use a positive prior.")
        states, parents = self.network.states, self.network.parents
        return [
            Network(states, parents, {name: draw_rows(rows[name], rng) for name in rows})
            for _ in range(whole_number("size", size))
        ]


@dataclass(frozen=True)
class NetworkEstimate:
    """The best run of EM. `objective` is the log likelihood plus any log prior, constants included."""

    network: Network
    objective: float
    log_likelihood: float
    converged: bool
    trace: tuple[float, ...] = field(repr=False)
