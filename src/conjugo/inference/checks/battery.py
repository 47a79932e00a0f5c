"""Every check that suits a response, judged together so that a right model seldom fails any."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.inference.checks import patterns
from conjugo.inference.checks.patterns import ROW_ORDER, Pattern
from conjugo.inference.checks.replicates import Replicates, Statistic, replicate, statistics
from conjugo.inference.checks.residuals import Residuals, residuals
from conjugo.inference.columns import Column, chosen_columns, held_columns, reads
from conjugo.model import Observation
from conjugo.model.encoding import Encoder
from conjugo.results import Posterior
from conjugo.results.summary import format_number

# Shared among the checks of a response's residuals. With few rows, each is conservative by a factor of two.
_RESIDUAL_ALARMS, _WITH_FEW_ROWS, _FEW_ROWS = 0.01, 0.03, 1000
FALSE_ALARMS = 0.02  # of all its checks together, as scripts/check_rates.py measures them
_MOST_COLUMNS = 40


@dataclass(frozen=True)
class Check:
    """A number from the data, the range of 95% of its replicates, and the chance of one as extreme."""

    response: str
    name: str
    fails: bool
    observed: float
    low: float
    high: float
    p: float
    advice: str = ""
    subject: str | None = None  # the column whose residuals show it; empty for the fitted value

    def cells(self) -> list[str]:
        numbers = [self.observed, self.low, self.high]
        whole = all(number.is_integer() for number in numbers)
        scale = 100 if whole else self.high - self.low or abs(self.observed - self.low)
        seen, low, high = (format_number(number, scale) for number in numbers)
        chance = "<0.0001" if self.p < 1e-4 else f"{self.p:.{4 if self.p < 0.01 else 2}f}"
        return [self.name, "fails" if self.fails else "passes", seen, f"{low} to {high}", chance]


def in_words(names: list[str]) -> str:
    names = [*names[:5], f"{len(names) - 5:,} more"] if len(names) > 6 else names
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


@dataclass(eq=False)
class Examination:
    """The checks of one response, and what their pictures need. `orders` has the rows by each time.

    `used` names the factors and groups that the response depends on already.
    """

    term: Observation
    checks: list[Check] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    replicates: Replicates | None = None
    residuals: Residuals | None = None
    columns: list[Column] = field(default_factory=list)
    orders: dict[str, np.ndarray] = field(default_factory=dict)
    used: frozenset[str] = frozenset()

    @property
    def problems(self) -> list[str]:
        failed = [check for check in self.checks if check.fails]
        # Groups that differ in their means also look as if they differed in spread.
        groups = {check.subject for check in failed if check.name.startswith("differences")}
        echoes = {f"{start} {name}" for name in groups for start in ("spread by", "trend with")}
        problems = [check.advice for check in failed if check.advice and check.name not in echoes]
        if names := [check.name for check in failed if not check.advice]:
            problems.append(f"The model does not reproduce the {in_words(names)} of {self.term.name}.")
        return problems

    @property
    def note(self) -> str:
        return next((part.note for part in (self.residuals, self.replicates) if part), "")

    def table(self) -> list[list[str]]:
        header = [f"check of {self.term.name}", "result", "observed", "95% of replicates", "p"]
        return [header, *(check.cells() for check in self.checks)]


def _range(replicated: np.ndarray) -> list[float]:
    return np.quantile(replicated, [0.025, 0.975], method="inverted_cdf").tolist()


def _of_statistic(response: str, statistic: Statistic) -> Check:
    (low, high), seen = _range(statistic.replicated), float(np.median(statistic.observed))
    return Check(response, statistic.name, statistic.fails, seen, low, high, min(1, 2 * statistic.tail))


def _of_pattern(response: str, pattern: Pattern, level: float) -> Check:
    (low, high), seen, p = _range(pattern.values[1]), pattern.observed, pattern.p_value
    advice = pattern.advice[0 if seen > pattern.values[1].mean() else -1]
    return Check(response, pattern.name, p < level, seen, low, high, p, advice, pattern.subject)


def _may_be_labels(column: Column) -> bool:
    """Whole numbers that repeat, as the numbers of subjects or schools do."""
    values = column.values
    return column.is_number and (values == values.round()).all() and 2 * len(np.unique(values)) <= len(values)


def _orders(found: Residuals, columns: list[Column], times: list[Column]) -> dict[str, np.ndarray]:
    """By the times that were named, or else by predictors that look like times and by the rows' own order."""
    if len(np.unique(found.rows)) < len(found.rows):  # the copies of a row have no order
        return {}
    if times:
        return {time.name: patterns.time_order(time, columns)[0] for time in times}
    tried = ((one.name, *patterns.time_order(one, columns)) for one in columns if patterns.is_regular(one))
    orders = {name: order for name, order, is_series in tried if is_series}
    is_new = all(np.mean(np.abs(np.diff(order)) == 1) < 0.8 for order in orders.values())
    if is_new:
        orders[ROW_ORDER] = np.arange(len(found.rows))
    return orders


def _further_columns(
    posterior: Posterior, encoder: Encoder, term: Observation, data: Any, by: Any, time: Any
) -> tuple[list[Column], list[Column]]:
    named = chosen_columns(posterior.model, encoder, term, by, data, "by")
    times = chosen_columns(posterior.model, encoder, term, time, data, "time")
    for column in times:
        if not (column.is_number or column.ordered):
            raise ConjugoError(f"{column.name} holds labels with no order. Give time as numbers or dates.")
    return [*(column.as_groups() for column in named if _may_be_labels(column)), *named], times


def with_residuals(
    posterior: Posterior,
    encoder: Encoder,
    term: Observation,
    data: Any = None,
    by: Any = None,
    time: Any = None,
) -> Examination:
    """With no checks yet. A fault in the columns is an error, but a response with no residuals is skipped."""
    named, times = _further_columns(posterior, encoder, term, data, by, time)
    try:
        found = residuals(posterior, term)
    except ConjugoError as error:
        return Examination(term, skipped=[f"No checks of residuals. {error}"])
    own = list(held_columns(posterior.model, encoder, term).values())
    distinct = {(one.name, one.is_number): one for one in [*named, *times, *own[:_MOST_COLUMNS]]}
    columns = [column[found.rows] for column in distinct.values()]
    columns = [column for column in columns if np.isfinite(column.values).all()]
    orders = _orders(found, columns, [column[found.rows] for column in times])
    rest = [column.name for column in own[_MOST_COLUMNS:]]
    skipped = [f"No checks against {in_words(rest)}. Name any of them with by=."] if rest else []
    if ROW_ORDER in orders and patterns.is_sorted(term.value.value.ravel()[found.rows], columns):
        del orders[ROW_ORDER]
        skipped.append(f"No check of autocorrelation. The rows look sorted by {term.name}, so give time=.")
    labelled = (one.name for one in own if not one.is_number)
    used = frozenset(name for name in labelled if reads(encoder, term, name))
    return Examination(term, skipped=skipped, residuals=found, columns=columns, orders=orders, used=used)


def _patterns(found: Residuals, examination: Examination) -> Iterator[Pattern]:
    yield from patterns.against_fitted(found)
    made: set[str] = set()
    for column in examination.columns:
        for pattern in patterns.against_column(found, column, column.name in examination.used):
            if pattern.name not in made:  # a column may serve both as numbers and as groups
                made.add(pattern.name)
                yield pattern
    yield from (patterns.serial(found, name, order) for name, order in examination.orders.items())
    yield from patterns.overall(found)


def examine(
    posterior: Posterior,
    encoder: Encoder,
    term: Observation,
    data: Any = None,
    by: Any = None,
    time: Any = None,
) -> Examination:
    examination = with_residuals(posterior, encoder, term, data, by, time)
    if examination.residuals is not None:
        found = list(_patterns(examination.residuals, examination))
        level = _WITH_FEW_ROWS if len(examination.residuals.rows) <= _FEW_ROWS else _RESIDUAL_ALARMS
        examination.checks += [_of_pattern(term.name, one, level / len(found)) for one in found]
    try:
        examination.replicates = replicate(posterior, term, encoder)
    except ConjugoError as error:
        if not any(str(error) in reason for reason in examination.skipped):
            examination.skipped.append(f"No checks against replicates. {error}")
    else:
        examination.checks += [_of_statistic(term.name, one) for one in statistics(examination.replicates)]
    return examination
