"""NumPy's functions of marginals, applied within each draw."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.tables import Label
from conjugo.tables.labels import label_of, library_of

if TYPE_CHECKING:
    from conjugo.results.marginal import Marginal

Labels = tuple[tuple[Label, ...] | None, ...]

_LONGEST_NAME = 70
_SIGNS: dict[Any, str] = {
    np.add: "+",
    np.subtract: "-",
    np.multiply: "*",
    np.divide: "/",
    np.floor_divide: "//",
    np.remainder: "%",
    np.power: "**",
    np.matmul: "@",
    np.less: "<",
    np.less_equal: "<=",
    np.greater: ">",
    np.greater_equal: ">=",
    np.equal: "==",
    np.not_equal: "!=",
    np.logical_and: "&",
    np.logical_or: "|",
    np.logical_xor: "^",
}
# Yes and no are held as 1 and 0, so the operators & | ^ ~ must not work on their bits.
LOGICAL: dict[Any, Any] = {
    np.bitwise_and: np.logical_and,
    np.bitwise_or: np.logical_or,
    np.bitwise_xor: np.logical_xor,
    np.invert: np.logical_not,
}
_ELEMENTWISE = (np.where, np.clip, np.round, np.around, np.nan_to_num, np.isclose)
_ALONG_AN_AXIS = (np.cumsum, np.cumprod)
_REDUCTIONS = (np.sum, np.prod, np.mean, np.average, np.std, np.var, np.median, np.max, np.min, np.ptp)
_CHOICES = (np.argmax, np.argmin, np.any, np.all)
_SUMMARIES = (*_REDUCTIONS, np.quantile, np.percentile)


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """With `function` applied to whatever is not a list or a tuple."""
    if type(value) in (list, tuple):
        return type(value)(_mapped(function, part) for part in value)
    return function(value)


def _flattened(value: Any) -> Iterator[Any]:
    if type(value) in (list, tuple):
        for part in value:
            yield from _flattened(part)
    else:
        yield value


def _as_operand(draws: np.ndarray) -> np.ndarray:
    """Whole numbers would overflow, and refuse negative powers."""
    return draws if draws.dtype == object else np.asarray(draws, dtype=float)


@dataclass(frozen=True, eq=False)
class Call:
    """A call of a NumPy function, some of whose arguments are of the class `kind`."""

    function: Any
    args: Sequence[Any]
    options: Mapping[str, Any]
    kind: type[Marginal]

    @property
    def marginals(self) -> list[Marginal]:
        given = _flattened([*self.args, *self.options.values()])
        return [one for one in given if isinstance(one, self.kind)]

    @property
    def is_elementwise(self) -> bool:
        is_plain_ufunc = isinstance(self.function, np.ufunc) and self.function.signature is None
        return is_plain_ufunc or self.function in _ELEMENTWISE

    def check(self) -> None:
        first, *others = self.marginals
        for other in others:
            if other.origin != first.origin:
                raise ConjugoError(
                    f"{first.name} and {other.name} come from different fits, so their draws do not go "
                    "together. Put both in one model or, if they are independent, shuffle the .draws of one."
                )
        if self.function in _SUMMARIES and isinstance(self.args[0], self.kind) and not first.shape:
            raise ConjugoError(
                f"np.{self.function.__name__} works on the elements within each draw, and {first.name} has "
                "only one. To summarise its draws, use its own .mean(), .sd() or .quantile(q)."
            )
        if "out" in self.options:
            raise ConjugoError(f"{first.name} is a marginal, which cannot be written into an array.")
        self._check_order()

    def _check_order(self) -> None:
        """Elements are matched by position, which must not contradict their labels."""
        orders = [labels for one in self.marginals for labels in one.labels[-1:] if labels]
        series = [one for one in self.args if library_of(one) == "pandas" and np.ndim(one) == 1]
        orders += [tuple(map(label_of, getattr(one, "index", ()))) for one in series if orders]
        for other in orders[1:] if self.is_elementwise else ():
            if other != orders[0] and set(other) == set(orders[0]):
                raise ConjugoError(
                    f"In {self.name}, the same labels are in different orders. Index both by one list."
                )

    @property
    def name(self) -> str:
        def text(value: Any) -> str:
            if isinstance(value, self.kind):
                return value.name
            if type(value) in (list, tuple):
                return f"[{', '.join(map(text, value[:3]))}{', ...' if value[3:] else ''}]"
            return f"{value:g}" if isinstance(value, float) else "[...]" if np.ndim(value) else str(value)

        parts = [text(arg) for arg in self.args]
        if self.function in _SIGNS:
            name = f" {_SIGNS[self.function]} ".join(f"({part})" if " " in part else part for part in parts)
        else:
            name = f"{self.function.__name__}({', '.join(parts)})"
        return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."

    def _applied(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """With these in place of the marginals. A comparison with an unknown value is unknown too."""
        following = iter(values)

        def filled(value: Any) -> Any:
            if isinstance(value, self.kind):
                return next(following)
            return np.asarray(value) if library_of(value) in ("pandas", "polars") else value

        numbers = [value for value in values if value.dtype != object]
        if len(numbers) < len(values) and self.function not in (np.equal, np.not_equal, np.isin):
            raise ConjugoError(f"{self.name} cannot be computed, since the categories are words.")
        args = _mapped(filled, list(self.args))
        options = {key: _mapped(filled, value) for key, value in self.options.items()}
        with np.errstate(all="ignore"):
            result = self.function(*args, **options)
        if isinstance(result, tuple | list):
            raise ConjugoError(f"{self.name} has several results. Apply it to the .draws.")
        result = np.asarray(result)
        if self.function in (*_CHOICES, np.where):
            return self._masked(result, numbers[:1] if isinstance(self.args[0], self.kind) else [])
        is_test = result.dtype == bool and self.function not in (np.isnan, np.isfinite)
        return self._masked(result, numbers) if is_test and self.is_elementwise else result

    def _masked(self, result: np.ndarray, sources: Sequence[np.ndarray]) -> np.ndarray:
        for unknown in (np.isnan(source) for source in sources):
            if unknown.any():
                if not self.is_elementwise:
                    unknown = np.reshape(unknown.any(self._axis), result.shape)
                result = np.where(unknown, np.nan, result)
        return result

    @property
    def _axis(self) -> Any:
        return self.options.get("axis", self.args[1] if len(self.args) > 1 else None)

    def at_each(self, draws: Sequence[Iterator[np.ndarray]]) -> Iterator[np.ndarray]:
        """The result at one draw after another."""
        for values in zip(*draws, strict=True):
            yield self._applied([_as_operand(np.asarray(value)) for value in values])

    def at_first(self) -> np.ndarray:
        try:
            return next(self.at_each([one.each_draw() for one in self.marginals]))
        except ConjugoError:
            raise
        except ValueError as error:
            raise ConjugoError(f"{self.name} cannot be computed: {str(error).strip()}.") from None

    def at_all(self, shape: tuple[int, ...]) -> np.ndarray:
        """The results, each of this shape, as (chain, draw, ...)."""
        draws = [one.draws for one in self.marginals]
        layout = draws[0].shape[:2]
        if self.is_elementwise and not any(type(arg) in (list, tuple) for arg in self.args):
            spare = [(1,) * (len(shape) + 2 - one.ndim) for one in draws]
            pairs = zip(draws, spare, strict=True)
            return self._applied(
                [_as_operand(one).reshape(*layout, *ones, *one.shape[2:]) for one, ones in pairs]
            )
        results = list(self.at_each([one.each_draw() for one in self.marginals]))
        if any(result.shape != shape for result in results):
            raise ConjugoError(f"{self.name} has another shape in each draw. Apply it to the .draws.")
        return np.array(results).reshape(*layout, *shape)

    def labels(self, shape: tuple[int, ...]) -> Labels | None:
        """Those of the axes that the function is known to leave as they are."""
        first = self.marginals[0]
        if self.is_elementwise:
            return tuple(self._shared_labels(axis, shape[axis]) for axis in range(-len(shape), 0))
        if first is not self.args[0]:
            return None
        if self.function in _ALONG_AN_AXIS and shape == first.shape:
            return first.labels
        if self.function is np.transpose and len(self.args) == 1 and not self.options:
            return first.labels[::-1]
        if self.function in (*_REDUCTIONS, *_CHOICES) and isinstance(self._axis, Integral):
            gone = int(self._axis) % len(first.shape)
            kept = first.labels[:gone] + first.labels[gone + 1 :]
            return kept if len(kept) == len(shape) else None
        return None

    def _shared_labels(self, axis: int, length: int) -> tuple[Label, ...] | None:
        along = (one for one in self.marginals if len(one.shape) >= -axis and one.shape[axis] == length)
        found = {one.labels[axis] for one in along} - {None}
        return found.pop() if len(found) == 1 else None
