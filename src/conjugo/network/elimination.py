"""Variable elimination on tables of log probabilities.

Logs cannot underflow, whereas rescaled probabilities still lose a state that early evidence makes 1e-400
times less likely and later evidence restores. Every table keeps its axes in elimination order, so tables are
aligned by a reshape and the variable to remove is always on the first axis.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from string import ascii_lowercase, ascii_uppercase
from typing import NamedTuple

import numpy as np

Factor = tuple[Sequence[str], np.ndarray]  # the names of the axes, and the values
Bucket = dict[tuple[int, ...], np.ndarray]  # places in the elimination order -> log values

LETTERS = ascii_uppercase + ascii_lowercase  # einsum's names for axes, in sorted order
ONE = np.ones(())


class Step(NamedTuple):
    """One variable's removal: the table formed, whose first axis it is, and what was left of that table."""

    scope: list[str]
    table: np.ndarray
    message: np.ndarray

    def conditional(self) -> np.ndarray:
        """The variable's law given the rest of the scope; zeros where the rest is impossible."""
        return np.exp(self.table - np.where(self.message == -np.inf, 0, self.message))


def log_sum(table: np.ndarray) -> np.ndarray:
    """Sum out the first axis."""
    if table.size < 600:  # one call beats the vectorised exp while overhead dominates
        return np.logaddexp.reduce(table)
    peak = np.maximum(table.max(axis=0), np.finfo(float).min)
    shifted = table - peak
    with np.errstate(divide="ignore"):
        return np.log(np.exp(shifted, out=shifted).sum(axis=0)) + peak


def eliminate(
    factors: Iterable[Factor],
    order: Sequence[str],
    keep: Sequence[str],
    sizes: Mapping[str, int],
    remove: Callable[[np.ndarray], np.ndarray] = log_sum,
    steps: list[Step] | None = None,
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
            steps.append(Step([names[axis] for axis in scope_places], table, message))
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


def contract(factors: Iterable[Factor], order: Sequence[str], keep: Sequence[str]) -> np.ndarray:
    """`eliminate` for at most 52 tables of plain probabilities whose products cannot underflow.

    One einsum does a whole step, which halves the time when tables are so small that only overhead counts.
    """
    letters = LETTERS[: len(order) + len(keep)]
    letter_of = dict(zip([*order, *keep], letters, strict=True)).__getitem__
    kept = letters[len(order) :]
    rest: tuple[list[str], list[np.ndarray]] = [""], [ONE]
    buckets: dict[str, tuple[list[str], list[np.ndarray]]] = {
        letter: ([], []) for letter in letters[: len(order)]
    }
    for scope, values in factors:
        axes = "".join(map(letter_of, scope))
        subscripts, operands = buckets.get(min(axes), rest) if axes else rest
        subscripts.append(axes)
        operands.append(values)
    for subscripts, operands in buckets.values():
        axes = "".join(sorted(set("".join(subscripts))))[1:]
        message = np.einsum(f"{','.join(subscripts)}->{axes}", *operands)
        subscripts, operands = buckets.get(axes[:1], rest)
        subscripts.append(axes)
        operands.append(message)
    return np.einsum(f"{','.join(rest[0])}->{kept}", *rest[1])


def posteriors(steps: Sequence[Step], weights: np.ndarray) -> dict[str, tuple[list[str], np.ndarray]]:
    """For each removed variable, its step's scope and the posterior over it, weighted on the kept axis."""
    found: dict[str, tuple[list[str], np.ndarray]] = {}
    for step in reversed(steps):
        name, *rest = step.scope
        outer = marginal(*found[rest[0]], rest) if rest[0] in found else weights
        found[name] = step.scope, step.conditional() * outer
    return found


def marginal(scope: Sequence[str], table: np.ndarray, wanted: Sequence[str]) -> np.ndarray:
    """Sum a table of probabilities down to the wanted axes, in their order."""
    return np.einsum(table, range(len(scope)), [scope.index(name) for name in wanted])
