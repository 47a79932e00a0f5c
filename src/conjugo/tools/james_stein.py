"""James-Stein shrinkage of normal means and of proportions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError, unknown_name
from conjugo.ir import Array
from conjugo.model import notebook
from conjugo.tables import as_numbers
from conjugo.tables.labels import library_of

_ROWS_SHOWN = 30


@dataclass(frozen=True, eq=False)
class Shrinkage:
    """The `estimates` keep `factor` of each value's distance from `centre`, on the scale of the method."""

    estimates: Any
    factor: float
    centre: Any

    def __getitem__(self, key: Any) -> Any:
        return self.estimates[key]

    def __iter__(self) -> Any:
        return iter(self.estimates)

    def __len__(self) -> int:
        return len(self.estimates)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.array(
            list(self.estimates.values()) if type(self.estimates) is dict else self.estimates, dtype
        )

    def __repr__(self) -> str:
        return f"James-Stein estimates, with shrinkage factor {self.factor:.4g}:\n{self.estimates}"

    def _repr_html_(self) -> str:
        values = np.ravel(np.asarray(self))
        labels = self.estimates.keys() if hasattr(self.estimates, "keys") else range(len(values))
        rows = [
            [str(label), f"{value:.6g}"] for label, value in zip(labels, values[:_ROWS_SHOWN], strict=False)
        ]
        more = [[f"({len(values) - len(rows):,} more)"]] if len(values) > len(rows) else []
        heading = f"James-Stein estimates, with shrinkage factor {self.factor:.4g}:"
        return notebook.view(heading, [["", "estimate"], *rows, *more])


def _require(name: str, numbers: Array, valid: Any, expected: str) -> None:
    if not np.all(valid):
        row = int(np.argmin(valid))
        place = f" at row {row} (counting from 0)" if numbers.size > 1 else ""
        raise ConjugoError(f"{name} is {numbers.flat[row]:g}{place}, but must be {expected}.")


def _numbers(name: str, given: Any, values: Any) -> Array:
    """One finite number, or one for each value: by label where both have labels."""
    if hasattr(given, "keys") and hasattr(values, "keys"):
        labels, keyed = list(values.keys()), dict(given.items())
        if absent := [label for label in labels if label not in keyed]:
            raise ConjugoError(f"{name} has nothing for {absent[0]!r}. Give it the labels of the values.")
        in_order = list(given.keys()) == labels  # which may repeat
        given = [item for _, item in given.items()] if in_order else [keyed[label] for label in labels]
    numbers = as_numbers(name, given)
    if numbers.shape not in ((), (len(values),)):
        raise ConjugoError(f"{name} has shape {numbers.shape}, but must hold one number or {len(values)}.")
    _require(name, numbers, np.isfinite(numbers), "a finite number")
    return numbers


def _shrink(x: Array, variance: Array, centre: Array | None, positive: bool) -> tuple[Array, float, Array]:
    spare = len(x) - (3 if centre is None else 2)
    if spare < 1:
        raise ConjugoError(
            f"James-Stein shrinkage needs at least 4 values, or 3 with towards=, but got {len(x)}. With "
            "fewer, the values themselves cannot be beaten."
        )
    if centre is None:
        centre = x[0] + np.average(x - x[0], weights=np.broadcast_to(1 / variance, x.shape))
    distance = float(((x - centre) ** 2 / variance).sum())
    factor = 1 - spare / distance if distance else 0.0
    factor = max(factor, 0.0) if positive else factor
    return centre + factor * (x - centre), factor, centre


def _proportions(
    shares: Array, trials: Array, centre: Array | None, method: str, positive: bool
) -> tuple[Array, float, Array]:
    for name, numbers in (("values", shares), ("towards", np.zeros(1) if centre is None else centre)):
        _require(name, numbers, (numbers >= 0) & (numbers <= 1), "a proportion: divide successes by trials")
    pooled = np.average(shares, weights=np.broadcast_to(trials, shares.shape)) if shares.size else 0.0
    if method == "normal":
        variance = pooled * (1 - pooled) or 1e-100  # all 0 or all 1: no noise, so nothing to shrink
        estimates, factor, centre = _shrink(shares, variance / trials, centre, positive)
        return estimates.clip(0, 1), factor, centre

    def angle(share: Array) -> Array:  # Anscombe's, whose variance is close to 1 / (4 trials + 2)
        return np.arcsin(np.sqrt((trials * share + 0.375) / (trials + 0.75)))

    def share(angle: Array) -> Array:
        return np.clip(((trials + 0.75) * np.sin(np.clip(angle, 0, np.pi / 2)) ** 2 - 0.375) / trials, 0, 1)

    target = None if centre is None else angle(centre)
    estimates, factor, target = _shrink(angle(shares), 1 / (4 * trials + 2), target, positive)
    return share(estimates), factor, share(target) if centre is None else centre


def _labelled(estimates: Array, values: Any) -> Any:
    if library_of(values) == "pandas" and hasattr(values, "keys"):
        return type(values)(estimates, index=values.index, name=values.name)
    return dict(zip(values, estimates.tolist(), strict=True)) if hasattr(values, "keys") else estimates


def james_stein(
    values: Any,
    sd: Any = None,
    *,
    var: Any = None,
    trials: Any = None,
    method: str = "normal",
    towards: Any = None,
    positive: bool = True,
) -> Shrinkage:
    """Shrink independent estimates towards their mean, by the James-Stein rule.

    Args:
        values: The estimates. A Series or dict keeps its labels.
        sd: Their known standard deviation: one number, or one for each.
        var: Their known variance, in place of `sd`.
        trials: For proportions, the number of trials behind each, in place of `sd`.
        method: For proportions, the scale to shrink on: "normal" or "arcsine".
        towards: A centre fixed in advance, in place of their mean.
        positive: Whether a negative factor becomes 0, so that no estimate is pushed past the centre.

    Returns:
        The estimates, the factor and the centre.

    Examples:
        >>> print(cj.james_stein([-2, -1, 0, 1, 2], sd=1).estimates)
        [-1.6 -0.8  0.   0.8  1.6]
    """
    noise = {
        name: given for name, given in (("sd", sd), ("var", var), ("trials", trials)) if given is not None
    }
    if len(noise) != 1:
        raise ConjugoError(
            "james_stein needs one of sd= or var= for normal means, or trials= for proportions."
        )
    if method not in ("normal", "arcsine"):
        raise unknown_name("method", method, ("normal", "arcsine"))
    if method == "arcsine" and trials is None:
        raise ConjugoError("The arcsine method is for proportions. Give trials= in place of sd= or var=.")
    x = as_numbers("values", list(values.values()) if isinstance(values, dict) else values)
    if x.ndim != 1:
        raise ConjugoError(f"values must hold one number for each group, but has shape {x.shape}.")
    _require("values", x, np.isfinite(x), "a finite number")
    ((name, given),) = noise.items()
    size = _numbers(name, given, values)
    _require(name, size, size > 0, "above 0")
    centre = None if towards is None else _numbers("towards", towards, values)
    if trials is None:
        estimates, factor, centre = _shrink(x, size if sd is None else size**2, centre, positive)
    else:
        estimates, factor, centre = _proportions(x, size, centre, method, positive)
    return Shrinkage(_labelled(estimates, values), factor, centre if np.ndim(centre) else float(centre))
