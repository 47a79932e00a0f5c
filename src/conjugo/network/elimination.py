"""Variable elimination on tables of log probabilities.

Logs cannot underflow, whereas rescaled probabilities still lose a state that early evidence makes 1e-400
times less likely and later evidence restores. Every table keeps its axes in elimination order, so tables are
aligned by a reshape and the variable to remove is always on the first axis.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import prod
from string import ascii_lowercase, ascii_uppercase
from typing import NamedTuple

import numpy as np

Factor = tuple[Sequence[str], np.ndarray]  # the names of the axes, and the values
Bucket = dict[tuple[int, ...], np.ndarray]  # places in the elimination order -> log values

LETTERS = ascii_uppercase + ascii_lowercase  # einsum's names for axes, in sorted order
SMALL = 5000  # entries in one step; beyond, a good order matters more than overhead
ONE = np.ones(())
LOG_TINY = -690.0  # exp of this is still a normal float


class Elimination(NamedTuple):
    """One variable's removal: the table formed, whose first axis it is, and what was left of that table."""

    scope: list[str]
    table: np.ndarray
    message: np.ndarray

    def conditional(self) -> np.ndarray:
        """The variable's distribution given the rest of the scope; zeros where the rest is impossible."""
        ratios = _ratios(self.table, self.message)
        return np.multiply(ratios, self.table > -np.inf, out=ratios)


def log_sum(table: np.ndarray) -> np.ndarray:
    """Sum out the first axis."""
    if table.size < 600:  # one call beats the vectorised exp while overhead dominates
        return np.logaddexp.reduce(table)
    peak = table.max(axis=0)
    return np.log(_ratios(table, peak).sum(axis=0)) + peak


def _ratios(table: np.ndarray, base: np.ndarray) -> np.ndarray:
    """exp(table - base), raised to at least 1e-300: lost in any sum, and exp is slow where it underflows."""
    shifted = table - np.maximum(base, np.finfo(float).min)
    return np.exp(np.maximum(shifted, LOG_TINY, out=shifted), out=shifted)


def eliminate(
    factors: Iterable[Factor],
    order: Sequence[str],
    keep: Sequence[str],
    sizes: Mapping[str, int],
    remove: Callable[[np.ndarray], np.ndarray] = log_sum,
    steps: list[Elimination] | None = None,
) -> np.ndarray:
    """Remove the variables of `order` from the product of the factors, leaving a table over `keep`.

    Each removal is appended to `steps`, if that is given.
    """
    names = [*order, *keep]
    place_of = {name: place for place, name in enumerate(names)}
    lengths = [sizes[name] for name in names]
    last = len(order)
    buckets: list[Bucket] = [{} for _ in range(last + 1)]

    def store(axes: tuple[int, ...], values: np.ndarray) -> None:
        bucket = buckets[axes[0] if axes and axes[0] < last else last]
        bucket[axes] = bucket[axes] + values if axes in bucket else values

    for scope, values in factors:
        places = [place_of[name] for name in scope]
        axes = sorted(places)
        store(tuple(axes), values if axes == places else values.transpose(list(map(places.index, axes))))
    for place in range(last):
        scope_places, table = _product(buckets[place], lengths)
        buckets[place].clear()
        message = remove(table)
        store(scope_places[1:], message)
        if steps is not None:
            steps.append(Elimination([names[axis] for axis in scope_places], table, message))
    return _product(buckets[last], lengths)[1] if buckets[last] else np.zeros(())


def _product(bucket: Bucket, lengths: Sequence[int]) -> tuple[tuple[int, ...], np.ndarray]:
    if len(bucket) == 1:
        return next(iter(bucket.items()))
    union = tuple(sorted(set().union(*bucket)))
    table = None
    for axes in sorted(bucket, key=len):  # small tables first, so that few sums are of the full size
        values = bucket[axes]
        if axes != union:
            values = values.reshape([lengths[axis] if axis in axes else 1 for axis in union])
        table = values if table is None else np.add(table, values, order="C")
    assert table is not None
    return union, table


def contract(factors: Sequence[Factor], keep: Sequence[str], sizes: Mapping[str, int]) -> np.ndarray | None:
    """The product of at most 52 tables of plain probabilities, summed down to `keep`; None unless it is easy.

    With tiny tables only overhead counts, so a rough order will do and one einsum does a whole step.
    The caller makes sure that no product can underflow.
    """
    load: dict[str, int] = {}
    for scope, values in factors:
        for name in scope:
            load[name] = load.get(name, 0) + values.size
    order = [name for name in sorted(load, key=load.__getitem__) if name not in keep]
    letters = dict(zip([*order, *keep], LETTERS, strict=False))
    length_of = {letter: sizes[name] for name, letter in letters.items()}.__getitem__
    rest: tuple[list[str], list[np.ndarray]] = [""], [ONE]
    buckets: dict[str, tuple[list[str], list[np.ndarray]]] = {letters[name]: ([], []) for name in order}
    for scope, values in factors:
        axes = "".join(map(letters.__getitem__, scope))
        subscripts, operands = buckets.get(min(axes), rest) if axes else rest
        subscripts.append(axes)
        operands.append(values)
    for subscripts, operands in buckets.values():
        union = "".join(sorted(set("".join(subscripts))))
        if prod(map(length_of, union)) > SMALL:
            return None
        message = np.einsum(f"{','.join(subscripts)}->{union[1:]}", *operands)
        subscripts, operands = buckets.get(union[1:2], rest)
        subscripts.append(union[1:])
        operands.append(message)
    kept = LETTERS[len(order) : len(letters)]
    return (
        np.einsum(f"{','.join(rest[0])}->{kept}", *rest[1]) if prod(map(length_of, kept)) <= SMALL else None
    )


class Conditionals:
    """Removes variables as `log_sum` does, and keeps the distribution of each given the rest of its table."""

    def __init__(self) -> None:
        self.tables: list[np.ndarray] = []

    def __call__(self, table: np.ndarray) -> np.ndarray:
        peak = table.max(axis=0)
        ratios = _ratios(table, peak)
        sums = ratios.sum(axis=0)
        ratios *= table > -np.inf
        ratios /= sums
        self.tables.append(ratios)
        return np.asarray(np.log(sums) + peak)

    def posteriors(self, steps: Sequence[Elimination], weights: np.ndarray) -> dict[str, Factor]:
        """For each removed variable, the posterior over its step's scope, weighted on the kept axis."""
        found: dict[str, Factor] = {}
        for step in reversed(steps):
            (name, *rest), table = step.scope, self.tables.pop()
            table *= marginal(*found[rest[0]], rest) if rest[0] in found else weights
            found[name] = step.scope, table
        return found


def marginal(scope: Sequence[str], table: np.ndarray, wanted: Sequence[str]) -> np.ndarray:
    """Sum a table of probabilities down to the wanted axes, in their order."""
    return np.einsum(table, range(len(scope)), [scope.index(name) for name in wanted])
