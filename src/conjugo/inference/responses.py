"""Whether two models describe the same data, so that their probabilities can be compared."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from conjugo import ir
from conjugo.distributions.recorded import upper_ends
from conjugo.errors import ConjugoError
from conjugo.ir import Array
from conjugo.model import Observation, Structure
from conjugo.model.encoding import Encoder
from conjugo.results.categories import observed_numbers

_KINDS = ("a density", "a density with point masses", "a probability mass")
_VALUE, _CENSORED, _COUNT, _KIND, _UPPER = range(5)


def _elements(term: Observation) -> Array:
    """The value, censoring, count, kind of measure and upper end of each element. A missing one counts 0."""
    distribution, values = term.distribution, term.value.value
    by_row = (..., *(None,) * distribution.event_ndim)
    censored = 0 if term.censored is None else term.censored.value[by_row]
    counts = np.where(np.isnan(values), 0, term.counts[by_row])
    kind, upper = distribution.has_atoms + distribution.discrete, upper_ends(distribution).value
    columns = np.broadcast_arrays(values, censored, counts, kind, np.where(censored > 0, upper, np.inf))
    return np.column_stack([column.ravel() for column in columns])


def _same(first: Array, second: Array) -> np.ndarray:
    return np.isclose(first, second, rtol=1e-13, atol=0)


@dataclass(frozen=True, eq=False)
class Responses:
    """The responses of the model called `label`, in some order."""

    label: str
    terms: tuple[Observation, ...]

    @cached_property
    def everything(self) -> Array:
        return np.vstack([np.empty((0, 5)), *map(_elements, self.terms)])

    @cached_property
    def present(self) -> Array:
        return self.everything[self.everything[:, _COUNT] > 0]

    @property
    def sorted(self) -> Array:
        return self.present[np.lexsort(self.present.T[::-1])]

    @property
    def row_sizes(self) -> np.ndarray:
        """How many values each row holds, for the rows that are present."""
        sizes = [
            (~np.isnan(term.value.value)).sum(tuple(range(-term.distribution.event_ndim, 0)))[term.counts > 0]
            for term in self.terms
        ]
        return np.concatenate([np.empty(0, int), *sizes])

    def __str__(self) -> str:
        return f"{self.label!r} ({', '.join(term.name for term in self.terms) or 'no response'})"


def _difference(first: Responses, second: Responses) -> str | None:
    """How the two differ, taken in order, and what to do about it."""
    ours, theirs = first.present, second.present
    if len(first.everything) == len(second.everything):
        gaps = [one.everything[:, _COUNT] == 0 for one in (first, second)]
        if (gaps[0] != gaps[1]).any():
            at = (gaps[0] != gaps[1]).argmax()
            return f"row {at}, counting from 0, is missing in only one. Fit both to the same rows."
    if len(ours) != len(theirs):
        return (
            f"one has {len(ours):,} values and the other {len(theirs):,}. Fit both to the same rows, "
            "recorded in the same way: totals are other data than the trials that make them up."
        )
    if (same := _same(ours, theirs)).all():
        return None
    column = int(same.all(axis=0).argmin())
    at = int(same[:, column].argmin())
    if _same(first.sorted, second.sorted).all():
        return "they hold the same values in different orders. If these are the same rows, sort both alike."
    one, other = ours[at, column], theirs[at, column]
    if column == _KIND:
        return (
            f"one gives {_KINDS[int(one)]} and the other {_KINDS[int(other)]}, which have different units. "
            "Use discrete families in both, or continuous ones in both."
        )
    what, remedy = {
        _VALUE: ("is", "To compare y with log y, model y itself, as with cj.LogNormal."),
        _CENSORED: ("has censored=", "Give both the same censoring."),
        _UPPER: ("has the upper end", "Give both the same intervals."),
        _COUNT: ("has weight", "Give both the same weights."),
    }[column]
    return f"value {at}, counting from 0, {what} {one:.10g} in one and {other:.10g} in the other. {remedy}"


def _matched(first: Responses, second: Responses) -> Responses:
    """`second`, with its responses in the order of their twins in `first`, if each has one."""
    waiting, ordered = list(second.terms), []
    for term in first.terms:
        own = Responses("", (term,))
        twins = [other for other in waiting if _difference(own, Responses("", (other,))) is None]
        if not twins:
            return second
        ordered.append(next((twin for twin in twins if twin.name == term.name), twins[0]))
        waiting.remove(ordered[-1])
    return Responses(second.label, (*ordered, *waiting))


@dataclass(frozen=True, eq=False)
class Pairing:
    """How a model's data correspond to those of the first model.

    `names` maps the first model's responses to their twins. `same_rows` says whether leaving out a row
    means the same in both, and `order`, if it is known, lists this model's rows in the first one's order.
    """

    names: dict[str, str]
    same_rows: bool
    order: np.ndarray | None
    same_scale: bool = True  # False if categories agree in their order alone, as 1 and 2 do with no and yes


def _row_order(model: Structure, responses: Responses) -> np.ndarray:
    sizes = [int(np.count_nonzero(term.counts)) for term in model.observations]
    places = dict(zip(model.observations, np.split(np.arange(sum(sizes)), np.cumsum(sizes)), strict=False))
    return np.concatenate([np.empty(0, int), *(places[term] for term in responses.terms)])


def _pair(labels: tuple[str, str], reference: Structure, model: Structure) -> Pairing:
    """Refuse models of different data. Names play no part."""
    first = Responses(labels[0], reference.observations)
    second = _matched(first, Responses(labels[1], model.observations))
    sizes = first.row_sizes, second.row_sizes
    if (difference := _difference(first, second)) is None:
        pairs = list(zip(first.terms, second.terms, strict=False))
        twins = len(first.terms) == len(second.terms) and all(
            np.count_nonzero(one.counts) == np.count_nonzero(other.counts) for one, other in pairs
        )
        same_rows = np.array_equal(*sizes)
        names = {one.name: other.name for one, other in pairs if twins}
        return Pairing(names, same_rows, _row_order(model, second) if same_rows else None)
    # One response in one model may be several in the other, such as the arms of a trial.
    split = len(first.terms) != len(second.terms) and len(first.present) == len(second.present)
    if split and _same(first.sorted, second.sorted).all():
        return Pairing({}, all((size == 1).all() for size in sizes), None)
    raise ConjugoError(
        f"The fits {first} and {second} are of different data, so they cannot be compared: {difference}"
    )


def _decoded(model: Structure, encoder: Encoder) -> Structure:
    terms = (
        replace(term, value=ir.constant(observed_numbers(model, term, encoder)))
        for term in model.observations
    )
    return replace(model, observations=tuple(terms))


def pair(labels: tuple[str, str], models: Sequence[Structure], encoders: Sequence[Encoder]) -> Pairing:
    """Two models' data must agree on their own scale or, for categories, in their codes."""
    try:
        return _pair(labels, *map(_decoded, models, encoders))
    except ConjugoError:
        with suppress(ConjugoError):
            return replace(_pair(labels, *models), same_scale=False)
        raise
