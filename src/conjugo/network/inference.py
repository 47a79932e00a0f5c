"""Exact answers and exact draws from a network, with states given by their positions."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from math import prod

import numpy as np

from conjugo.graphs.graph import ancestors
from conjugo.network.elimination import LETTERS, LOG_TINY, Elimination, Factor, contract, eliminate, log_sum
from conjugo.network.ordering import elimination_order, too_large
from conjugo.network.variable import MAX_ENTRIES, Variable

EVERY_STATE = slice(None)
MAX_WORK = 20 * MAX_ENTRIES  # over all the tables of a query that discards each in turn
MAX_KEPT = 2 * MAX_ENTRIES  # over all the tables of a query that goes back through them


class Inference:
    """Queries on variables listed with parents before children."""

    def __init__(self, variables: Mapping[str, Variable]):
        self.variables = variables
        self.parents = {name: variable.family[:-1] for name, variable in variables.items()}
        self.sizes = {name: len(variable.states) for name, variable in variables.items()}
        # Fixing these keeps axes of length 1 from counting against NumPy's limit on dimensions.
        self.constants = {name: 0 for name, size in self.sizes.items() if size == 1}

    def log_joint(self, targets: Sequence[str], evidence: Mapping[str, int]) -> np.ndarray:
        """log p(targets, evidence), with an axis for each target that is neither observed nor constant."""
        known = {**self.constants, **evidence}
        keep = [name for name in targets if name not in known]
        relevant = ancestors(self.parents, [*targets, *evidence])  # any other variable's table sums to 1
        floor = sum([self.variables[name].log_floor for name in relevant])
        if len(relevant) <= len(LETTERS) and floor > LOG_TINY:
            table = contract(self._factors(relevant, known, logs=False), keep, self.sizes)
            if table is not None:
                with np.errstate(divide="ignore"):
                    return np.log(table)
        factors = self._factors(relevant, known)
        return eliminate(factors, self._order(factors, keep, MAX_WORK), keep, self.sizes)

    def most_probable(self, evidence: Mapping[str, int]) -> tuple[dict[str, int], float]:
        """The most probable states of all variables, and the log of their joint probability."""
        known = {**self.constants, **evidence}
        factors, steps = self._factors(self.variables, known), list[Elimination]()
        order = self._order(factors, (), MAX_KEPT)
        best = eliminate(factors, order, (), self.sizes, partial(np.max, axis=0), steps)
        for (name, *rest), table, _ in reversed(steps):
            known[name] = int(table[(EVERY_STATE, *(known[other] for other in rest))].argmax())
        return known, float(best)

    def sample(
        self, size: int, evidence: Mapping[str, int], rng: np.random.Generator
    ) -> tuple[dict[str, np.ndarray], float]:
        """Independent draws given the evidence, and its log probability.

        The evidence's ancestors are drawn in the reverse order of their elimination, then the rest forwards.
        """
        known = {**self.constants, **evidence}
        factors, steps = self._factors(ancestors(self.parents, evidence), known), list[Elimination]()
        order = self._order(factors, (), MAX_KEPT)
        total = eliminate(factors, order, (), self.sizes, log_sum, steps)
        draws = {name: np.broadcast_to(code, size) for name, code in known.items()}
        for step in reversed(steps):
            name, *rest = step.scope
            draws[name] = _pick(step.conditional(), [draws[other] for other in rest], rng.random(size))
        for name, variable in self.variables.items():
            if name not in draws:
                above = [draws[parent] for parent in self.parents[name]]
                draws[name] = _pick(np.moveaxis(variable.table, -1, 0), above, rng.random(size))
        return draws, float(total)

    def conflict(self, evidence: Mapping[str, int]) -> list[str]:
        """The observations to blame for impossible evidence: those that one table rules out, or else all."""
        for name in evidence:
            variable = self.variables[name]
            if not variable.table[
                tuple(evidence.get(member, EVERY_STATE) for member in variable.family)
            ].any():
                return [member for member in variable.family if member in evidence]
        return list(evidence)

    def _factors(self, names: Iterable[str], known: Mapping[str, int], logs: bool = True) -> list[Factor]:
        factors: list[Factor] = []
        for name in names:
            variable = self.variables[name]
            family, table = variable.family, variable.log_table if logs else variable.table
            if known.keys().isdisjoint(family):
                factors.append((family, table))
            else:
                index = tuple([known.get(member, EVERY_STATE) for member in family])
                factors.append(([member for member in family if member not in known], table[index]))
        return factors

    def _order(self, factors: Sequence[Factor], keep: Sequence[str], limit: int) -> list[str]:
        order, entries = elimination_order([scope for scope, _ in factors], self.sizes, keep)
        if entries == np.inf or prod(self.sizes[name] for name in keep) > MAX_ENTRIES:
            raise too_large()
        if entries > limit:
            raise too_large(limit)
        return order


def _pick(probabilities: np.ndarray, given: Sequence[np.ndarray], uniforms: np.ndarray) -> np.ndarray:
    """Draw along the first axis, in the columns that `given` picks, by inverting the cumulative sums."""
    cumulative = probabilities.cumsum(axis=0).reshape(len(probabilities), -1)
    column = np.ravel_multi_index(tuple(given), probabilities.shape[1:]) if given else 0
    thresholds = uniforms * cumulative[-1][column]
    codes = np.zeros(len(uniforms), dtype=np.int32)
    for level in cumulative[:-1]:
        codes += level[column] <= thresholds
    return codes
