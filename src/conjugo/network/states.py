"""The finite states of a variable or a chain, and rows of probabilities over them."""

from collections.abc import Callable, Iterable, Mapping, Set
from numbers import Integral
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError, unknown_name
from conjugo.tables import as_numbers, factorize, label_key
from conjugo.tables.labels import distinct_values, is_missing, library_of

MISSING = -1
ROUNDING = 1.001e-3  # admits a row printed as 0.333, 0.333, 0.333


class States:
    """Named states in a fixed order. As with any label, 1, 1.0 and "1" are the same state."""

    def __init__(self, name: str, labels: Iterable[Any]):
        if isinstance(labels, str | Set) or not isinstance(labels, Iterable):
            raise ConjugoError(f"The states of {name!r} must be a list, like ['yes', 'no'], not {labels!r}.")
        self.name = name
        self.labels = tuple(label.item() if isinstance(label, np.generic) else label for label in labels)
        self._codes: dict[str, int] = {}
        for code, label in enumerate(self.labels):
            if is_missing(label) or not label_key(label) or type(label).__hash__ is None:
                raise ConjugoError(f"{name!r} has {label!r} as a state. Use a word or a number.")
            if self._codes.setdefault(label_key(label), code) != code:
                raise ConjugoError(f"{name!r} has the state {label!r} twice. Give each state its own name.")
        if not self.labels:
            raise ConjugoError(f"{name!r} has no states. List at least one.")

    def __len__(self) -> int:
        return len(self.labels)

    def code(self, state: Any) -> int:
        """The position of a state."""
        if type(state) is str and state in self._codes:
            return self._codes[state]
        key = label_key(state)
        # CSV readers turn the states TRUE and FALSE into booleans.
        candidates = [key, key.upper(), key.lower()] if isinstance(state, bool | np.bool_) else [key]
        for candidate in candidates:
            if candidate in self._codes:
                return self._codes[candidate]
        raise unknown_name(f"{self.name!r} state", state, self.labels)

    def encode(self, values: Any, where: str) -> np.ndarray:
        """The position of each value in a column, with MISSING for None, NaN and blank text."""
        codes, found = distinct_values(self.name, values)
        positions = np.full(len(found), MISSING, dtype=np.int32)
        for index, value in enumerate(found):
            try:
                if value is not None and label_key(value):
                    positions[index] = self.code(value)
            except ConjugoError as error:
                row = np.argmax(codes == index)
                raise ConjugoError(f"In row {row} (counting from 0) of {where}: {error}") from None
        return positions[codes]

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """The states at some positions: an array of numbers if they all are, or else of objects."""
        plain = {type(label) for label in self.labels} in ({int}, {float}, {bool})
        return (np.array(self.labels) if plain else np.fromiter(self.labels, dtype=object))[codes]

    def in_order(self, row: Any) -> Any:
        """A row in the order of the states. If it maps states to numbers, those left out get 0."""
        labelled = by_label(row)
        if not isinstance(labelled, Mapping):
            return labelled
        found = {self.code(state): value for state, value in labelled.items()}
        return [found.get(code, 0.0) for code in range(len(self))]


def by_label(values: Any) -> Any:
    """A labelled pandas Series or frame as a dict, so that its labels count and not their order."""
    if library_of(values) != "pandas" or not hasattr(values, "iloc"):
        return values
    rows = [by_label(row) for _, row in values.iterrows()] if values.ndim == 2 else values.tolist()
    if type(values.index).__name__ == "RangeIndex" and list(values.index) == list(range(len(rows))):
        return rows
    if not values.index.is_unique:
        raise ConjugoError(f"The label {values.index[values.index.duplicated()][0]!r} is repeated. Keep one.")
    return dict(zip(values.index, rows, strict=True))


def states_in(name: str, values: Any) -> States:
    """The states of a column: its declared categories, or else the labels that occur, sorted."""
    kind = getattr(values, "dtype", None)
    if kind is not None and type(kind).__name__ in ("CategoricalDtype", "Enum"):  # of pandas, of Polars
        return States(name, kind.categories)
    found = [value for value in distinct_values(name, values)[1] if value is not None and label_key(value)]
    if not found:
        raise ConjugoError(f"{name!r} is never observed, so its states are unknown. List them in states=.")
    if all(isinstance(value, bool | np.bool_) for value in found):
        return States(name, (False, True))
    return States(name, factorize(name, found)[1])


def normalised_rows(values: np.ndarray, describe: Callable[[tuple[int, ...]], str]) -> np.ndarray:
    """Read-only probabilities along the last axis, with any rounding in their sums divided out."""
    valid = (values >= 0) & (values <= 1 + ROUNDING)
    if not valid.all():
        *row, _ = place = tuple(map(int, np.argwhere(~valid)[0]))
        raise ConjugoError(f"{describe(tuple(row))} holds {values[place]:g}. A probability lies in [0, 1].")
    sums = values.sum(axis=-1, keepdims=True)
    wrong = abs(sums - 1) > ROUNDING
    if wrong.any():
        *row, _ = place = tuple(map(int, np.argwhere(wrong)[0]))
        raise ConjugoError(
            f"{describe(tuple(row))} sums to {sums[place]:.6g}, but must sum to 1. "
            "Correct it, and check that rows and columns are not swapped."
        )
    values = values / np.where(abs(sums - 1) < 1e-15, 1, sums)  # so that writing and reading changes no digit
    values.flags.writeable = False
    return values


def concentrations(name: str, prior: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Dirichlet concentrations for every row of a table, from a number, one row or a whole table."""
    values = as_numbers(f"prior of {name}", by_label(prior))
    if values.shape not in ((), shape[-1:], shape):
        raise ConjugoError(
            f"The prior of {name!r} has shape {values.shape}. Give a number, one row of {shape[-1]} "
            f"concentrations, or a table of shape {shape}."
        )
    if not (np.isfinite(values) & (values >= 0)).all():
        raise ConjugoError(f"The prior of {name!r} must hold finite concentrations, none of them negative.")
    return np.broadcast_to(values, shape)


def log_evidence(prior: np.ndarray, counts: np.ndarray) -> float:
    """log p(observations, in their order) with a Dirichlet prior on each row; 0 rules a cell out."""
    from scipy.special import betaln, gammaln

    def log_rising(start: np.ndarray, steps: np.ndarray) -> float:
        # log G(a + n) - log G(a), in a form that does not cancel for a large a
        used = steps > 0
        return float((gammaln(steps[used]) - betaln(start[used], steps[used])).sum())

    if (counts[prior == 0] > 0).any():
        raise ConjugoError("The evidence needs a proper prior. Use positive concentrations, such as prior=1.")
    totals = prior.sum(axis=-1, keepdims=True), counts.sum(axis=-1, keepdims=True)
    return log_rising(prior, counts) - log_rising(*totals)


def draw_rows(concentration: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A Dirichlet draw for each row. Gamma(a) = Gamma(a + 1) U^(1/a), in logs, survives a tiny a."""
    with np.errstate(divide="ignore"):
        logs = (
            np.log(rng.gamma(concentration + 1)) - rng.exponential(size=concentration.shape) / concentration
        )
    weights = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def whole_number(name: str, value: Any, least: int = 0) -> int:
    """A count that the user gave."""
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if not whole or isinstance(value, bool) or value < least:
        raise ConjugoError(f"{name} must be a whole number, at least {least}, not {value!r}.")
    return int(value)
