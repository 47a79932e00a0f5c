"""Statistics of residuals that show a pattern, each in every draw for the data and for their replicate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from conjugo.inference.checks.residuals import Residuals
from conjugo.inference.columns import Column
from conjugo.ir import Array

ROW_ORDER = "the order of the rows"
_MOST_BINS, _ROWS_IN_A_BIN = 8, 10
_FEWEST_TIMES = 10


@dataclass(frozen=True, eq=False)
class Pattern:
    """`values` is shaped (data or replicate, draw). A sum of squares can only be too high.

    `advice` is for a value that is too high, and then for one that is too low. `subject` is a column's name.
    `bound` is a p value from theory, for a statistic whose replicates are far from normal.
    """

    name: str
    values: Array
    advice: tuple[str, ...]
    subject: str = ""
    bound: float | None = None

    @property
    def is_sum_of_squares(self) -> bool:
        return len(self.advice) == 1

    @property
    def observed(self) -> float:
        return float(np.median(self.values[0]))

    @property
    def p_value(self) -> float:
        """From a normal curve fitted to the replicates, unless more of them than that are as extreme."""
        from scipy.special import stdtr

        if self.bound is not None:
            return self.bound
        seen, made = self.observed, self.values[1]
        if self.is_sum_of_squares:
            seen, made = float(np.cbrt(seen)), np.cbrt(made)  # nearly normal (Wilson and Hilferty 1931)
        elif seen < made.mean():
            seen, made = -seen, -made
        if not made.std() > 0:
            return 1.0
        score = (seen - made.mean()) / (made.std(ddof=1) * np.sqrt(1 + 1 / len(made)))
        tail = max(stdtr(len(made) - 1, -score), np.mean(made >= seen))
        return float(min(1, tail * len(self.advice)))


def bins_of(values: Array, most: int = _MOST_BINS) -> np.ndarray:
    """Codes for runs of about equal length along the last axis, with equal values kept together."""
    size = values.shape[-1]
    count = int(np.clip(size // _ROWS_IN_A_BIN, 3, most))
    ordered, codes = np.sort(values), np.zeros(values.shape, np.intp)
    for place in np.arange(1, count) * size // count:
        edge = ordered[..., place, None]
        codes += (values >= edge) & (values > ordered[..., :1])
    return codes


def _between(scores: Array, codes: np.ndarray) -> Array:
    """The sum of squares between groups."""
    draws, width = scores.shape[1], int(codes.max()) + 1
    cells = (codes + width * np.arange(draws)[:, None]).ravel()
    sizes = np.maximum(np.bincount(cells, minlength=draws * width), 1).reshape(draws, width)
    sums = np.stack([np.bincount(cells, one.ravel(), draws * width).reshape(draws, width) for one in scores])
    squares = (sums**2 / sizes).sum(-1) - sums.sum(-1) ** 2 / scores.shape[-1]
    return np.asarray(np.maximum(squares, 0))


def _differences(scores: Array, groupings: Sequence[np.ndarray]) -> Array:
    """As a multiple of its mean among the replicates."""
    squares = np.sum([_between(scores, codes) for codes in groupings], axis=0)
    return np.asarray(squares / (squares[1].mean() or 1))


def _at_two_scales(values: Array) -> list[np.ndarray]:
    """Most departures are smooth, and thirds show those best."""
    return [bins_of(values), bins_of(values, 3)]


def _against(
    found: Residuals, subject: str, codes: list[np.ndarray], name: str, advice: str
) -> Iterator[Pattern]:
    if (codes[0] == codes[0][..., :1]).all():
        return
    response, words = found.term.name, subject or "the fitted value"
    yield Pattern(name, _differences(found.locations, codes), (advice,), subject)
    if not found.is_binary:
        advice = (
            f"The spread of {response} changes with {words} in a way that the model does not allow. Let its "
            "scale depend on the predictors, or use another family."
        )
        yield Pattern(f"spread by {words}", _differences(found.spreads, codes), (advice,), subject)


def against_fitted(found: Residuals) -> Iterator[Pattern]:
    """Each draw has its own fitted values. Their mean would depend on the rows' own residuals."""
    name, fault = (
        "trend with the fitted value",
        f"The residuals of {found.term.name} follow the fitted value.",
    )
    if found.is_binary:
        name, fault = "calibration", f"The chances of {found.term.name} are not calibrated."
    advice = f"{fault} Try a curve, an interaction or another link."
    return _against(found, "", _at_two_scales(found.fitted), name, advice)


def against_column(found: Residuals, column: Column, is_used: bool) -> Iterator[Pattern]:
    """`is_used` says whether the model has the column already."""
    name, response = column.name, found.term.name
    if column.is_number or column.ordered:
        advice = f"The residuals of {response} follow {name}. Try a curve in {name}, such as a spline."
        return _against(found, name, _at_two_scales(column.values), f"trend with {name}", advice)
    codes = np.unique(column.values, return_inverse=True)[1]
    if codes.max() + 1 == len(codes):  # groups of one row
        return iter(())
    remedy = f"Give each {name} an effect, as in (1 | {name})."
    if is_used:
        remedy = f"Let slopes or the spread vary by {name} too, or try another family."
    advice = f"The residuals of {response} differ by {name}. {remedy}"
    return _against(found, name, [codes], f"differences by {name}", advice)


def overall(found: Residuals) -> Iterator[Pattern]:
    if found.is_binary:
        return
    name = found.term.name
    advice = (
        f"{name} is more dispersed than the model allows. Use a family with a free scale, such as the "
        "negative binomial for counts, or add an effect for each row.",
        f"{name} is more concentrated than the model allows, outliers aside. Try another family.",
    )
    yield Pattern("dispersion", found.spreads.mean(-1), advice)
    sums = np.stack([found.components(degree).sum(-1) for degree in (3, 4)])
    squares = (sums**2 / np.maximum((sums[:, 1:] ** 2).mean(-1, keepdims=True), 1e-300)).mean(0)
    shape = f"The residuals of {name} have the wrong skewness or tails. Try another family."
    yield Pattern("shape of the residuals", squares, (shape,))
    yield _largest(found)


def _largest(found: Residuals) -> Pattern:
    """Bonferroni's test for an outlier, in normal scores. The other statistics bound what one row can add."""
    from scipy.special import ndtr, ndtri

    tails = np.stack([np.minimum(one.high, 1 - one.low) for one in (found.observed, found.replicated)])
    scores = -ndtri(np.clip(tails.min(-1), 1e-16, 0.5))
    name, row = found.term.name, found.rows[np.median(tails[0], axis=0).argmin()]
    place = ", ".join(map(str, np.unravel_index(row, found.term.shape)))
    advice = (
        f"{name} has outliers. The worst is {name}[{place}], counting from 0. Check it for a slip, or use a "
        "family with heavier tails, such as student or negative_binomial."
    )
    bound = min(1.0, 2 * len(found.rows) * float(ndtr(-np.median(scores[0]))))
    return Pattern("largest residual", scores, (advice,), bound=bound)


def autocorrelations(found: Residuals, order: np.ndarray, lags: Sequence[int]) -> Array:
    """Shaped (lag, data or replicate, draw)."""
    scores = found.locations[..., order]
    scores -= scores.mean(-1, keepdims=True)
    pairs = ((scores[..., lag:], scores[..., : len(order) - lag]) for lag in (0, *lags))
    products = [np.einsum("...i,...i", *pair) for pair in pairs]
    return np.asarray(np.stack(products[1:]) / np.maximum(products[0], 1e-300))


def serial(found: Residuals, name: str, order: np.ndarray) -> Pattern:
    start = f"Residuals of {found.term.name} that are neighbours in {name}"
    unless = ", unless the rows were sorted by the response" if name == ROW_ORDER else ""
    advice = (
        f"{start} are alike, so intervals are too narrow{unless}. Model the series, or a group or curve "
        "that they share.",
        f"{start} tend to have opposite signs. Model the series.",
    )
    return Pattern(f"autocorrelation in {name}", autocorrelations(found, order, [1])[0], advice, name)


def time_order(time: Column, columns: Sequence[Column]) -> tuple[np.ndarray, bool]:
    """The rows by time, within the groups that make it one row a time if there are such; and whether so."""
    keys = [np.zeros(len(time.values)), *(one.values for one in columns if not one.is_number)]
    for key in keys:
        order = np.lexsort([time.values, key])
        new_series = np.diff(key[order]) != 0
        if (new_series | (np.diff(time.values[order]) != 0)).all() and 3 * new_series.sum() < len(key):
            return order, True
    return np.argsort(time.values, kind="stable"), False


def is_regular(column: Column) -> bool:
    """Whether it looks like the times of a series: many values, at mostly equal steps."""
    steps = np.diff(np.unique(column.values))
    if not column.is_number or len(steps) + 1 < _FEWEST_TIMES:
        return False
    return bool(np.mean(np.abs(steps / np.median(steps) - 1) < 0.12) > 0.8)


def is_sorted(values: Array, columns: Sequence[Column]) -> bool:
    """Whether the values nearly always move one way: from row to row, or among rows that are alike."""
    steps = np.sign(np.diff(values))
    alike = steps[np.all([steps != 0, *(np.diff(column.values) == 0 for column in columns)], axis=0)]
    if abs(steps.sum()) >= 0.95 * np.abs(steps).sum():
        return True
    return len(alike) >= _FEWEST_TIMES and abs(alike.mean()) >= 0.6
