"""Responses that are categories: the model holds the codes 0, 1, ..., and users see the labels."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from conjugo.distributions import Categorical, Distribution, Mixture
from conjugo.distributions.categories import Tabulated
from conjugo.errors import ConjugoError, unknown_name
from conjugo.ir import Array
from conjugo.model import Observation, Structure
from conjugo.model.encoding import Encoder
from conjugo.results.marginal import Marginal
from conjugo.tables import Label
from conjugo.tables.matching import match_label

_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)


@dataclass(frozen=True)
class Categories:
    """`labels` name the codes, and `values` are what a draw of each is given as."""

    labels: tuple[Label, ...]
    values: tuple[Label | float, ...]
    ordered: bool

    @property
    def has_mean(self) -> bool:
        return self.ordered and not any(isinstance(value, str) for value in self.values)

    @property
    def are_codes(self) -> bool:
        return self.values == tuple(range(len(self.values)))

    @cached_property
    def array(self) -> np.ndarray:
        words = any(isinstance(value, str) for value in self.values)
        return np.array(self.values, dtype=object if words else float)

    def decode(self, codes: Array) -> np.ndarray:
        """The value of each code. A missing one is NaN among numbers, and empty among words."""
        blank = "" if self.array.dtype == object else np.nan
        places = np.nan_to_num(codes, nan=len(self.values)).astype(np.intp)
        return np.asarray(np.append(self.array, np.array([blank], self.array.dtype))[places])


def as_numbers(labels: tuple[Label, ...]) -> tuple[float, ...] | None:
    """The numbers that labels spell, if they all do."""
    try:
        numbers = tuple(label if isinstance(label, int) else float(label) for label in labels)
    except ValueError:
        return None
    return numbers if np.isfinite(np.array(numbers, dtype=float)).all() else None


def _kinds(distribution: Distribution) -> list[Distribution]:
    parts = distribution.arguments["components"] if isinstance(distribution, Mixture) else None
    return [distribution] if parts is None else [kind for part in parts for kind in _kinds(part)]


def _axis_labels(model: Structure, distribution: Distribution) -> tuple[Label, ...] | None:
    if not isinstance(distribution, Categorical):
        return None
    (argument,) = distribution.inputs
    return model.labels(model.dims_of(argument))[-1]


def categories_of(model: Structure, term: Observation, encoder: Encoder | None = None) -> Categories | None:
    """None unless the response is binary, ordinal or Categorical."""
    distribution, kinds = term.distribution, _kinds(term.distribution)
    low, high, whole = distribution.support.bounds()
    listed = any(isinstance(kind, Tabulated) for kind in kinds)
    if distribution.event_ndim or not whole or low != 0 or not (high == 1 or (listed and high < np.inf)):
        return None
    codes = tuple(range(int(high) + 1))
    given = tuple(encoder.categories(term.name)) if encoder else ()
    ordered = not any(isinstance(kind, Categorical) for kind in kinds)
    if not given and term.value.op == "data" and term.value.attr.dimension:  # observed through m.group
        given = model.dimensions[term.value.attr.dimension]
    if len(given) != len(codes):
        return Categories(_axis_labels(model, distribution) or codes, codes, ordered)
    # A binary response in words stays an indicator, whose mean is the chance of the second.
    return Categories(given, as_numbers(given) or (given if listed else codes), ordered)


def observed_values(model: Structure, term: Observation, encoder: Encoder | None) -> np.ndarray:
    """A response's data, on their own scale."""
    categories = categories_of(model, term, encoder)
    return term.value.value if categories is None else categories.decode(term.value.value)


def observed_numbers(model: Structure, term: Observation, encoder: Encoder | None) -> Array:
    """The same, but with words left as their codes."""
    values = observed_values(model, term, encoder)
    return term.value.value if values.dtype == object else values


def no_mean(name: str, categories: Categories, summary: str = "mean") -> ConjugoError:
    kind = "words" if categories.ordered else "not in any order"
    response = name.partition("[")[0]
    return ConjugoError(
        f"The categories of {name} are {kind}, so it has no {summary}. predicted.probabilities({response!r}) "
        "gives the chance of each."
    )


class CategoryMarginal(Marginal):
    """A marginal with no mean. It has a mode and, if its categories are in order, quantiles."""

    def __init__(self, coded: Marginal, categories: Categories) -> None:
        super().__init__(
            coded.name,
            coded.shape,
            lambda: self._decoded(coded.draws),
            exact=lambda: coded.exact if categories.are_codes else None,
            labels=coded.labels,
            bounds=coded.bounds if categories.are_codes else None,
            discrete=True,
            origin=coded.origin,
        )
        self.coded, self.categories = coded, categories

    def __reduce__(self) -> tuple[Any, ...]:
        return CategoryMarginal, (self.coded, self.categories)

    def _decoded(self, codes: Any) -> Any:
        return codes if self.categories.are_codes else self.categories.array[np.asarray(codes, dtype=np.intp)]

    def mean(self) -> Any:
        raise no_mean(self.name, self.categories)

    def sd(self) -> Any:
        raise no_mean(self.name, self.categories, "sd")

    def hpd(self, p: float = 0.95) -> list[Any]:
        raise no_mean(self.name, self.categories, "highest-density interval")

    def ranks(self) -> Marginal:
        if not self.categories.ordered:
            raise no_mean(self.name, self.categories, "ranks")
        return self.coded.ranks()

    def mode(self) -> Any:
        if self.coded.elementwise is not None:
            return self._decoded(self.coded.mode())
        counts = [(self.coded.draws == code).sum((0, 1)) for code in range(len(self.categories.labels))]
        return self._decoded(np.argmax(counts, axis=0))

    def quantile(self, q: Any) -> Any:
        if not self.categories.ordered:
            raise no_mean(self.name, self.categories, "quantiles")
        return self._decoded(self.coded.quantile(q))

    def cdf(self, x: Any) -> Any:
        return (self <= x).mean()  # x is a label, which a closed form would take for a code

    def _as_codes(self, value: Any) -> Any:
        if isinstance(value, CategoryMarginal) and value.categories == self.categories:
            return value.coded
        labels = self.categories.labels
        if (found := match_label(value, labels)) in labels:
            return labels.index(found)
        if self.categories.are_codes and not isinstance(value, str):
            return value
        raise unknown_name(f"category of {self.name} called", value, labels)

    def __array_ufunc__(self, function: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        """Categories compare by their order, and not by the alphabet."""
        if function not in _COMPARISONS or method != "__call__":
            return super().__array_ufunc__(function, method, *args, **options)
        if not self.categories.ordered and function not in (np.equal, np.not_equal):
            raise no_mean(self.name, self.categories, "lower or higher values")
        return function(*map(self._as_codes, args), **options)

    def _taken(self, axis: int, positions: list[int]) -> Marginal:
        return CategoryMarginal(self.coded._taken(axis, positions), self.categories)

    def at(self, *positions: int | slice) -> Marginal:
        return CategoryMarginal(self.coded.at(*positions), self.categories)

    def __repr__(self) -> str:
        if self.shape or self.exact is not None:
            return super().__repr__()
        return f"{self.name}: a category, most often {self.mode()}"
