"""The labels of a dimension as whole steps of time."""

import calendar
import datetime
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.ir import Array
from conjugo.tables import Label
from conjugo.tables.matching import value_of

_SLACK = 0.01  # of a step, for fractions that were rounded, such as 1990.083
_MOST_PARTS = 12  # into which the smallest gap between such fractions may divide
_MOST_STEPS_A_LABEL, _FEW_STEPS = 50, 5000
_COMPACT = re.compile(r"((?:1[6-9]|2[01])\d\d)(0[1-9]|1[0-2])(\d\d)?")
_MONTH = re.compile(r"(\d{4})(?:[-/]| ?M)(\d\d?)")
_QUARTER = re.compile(r"(\d{4})[- ]?Q([1-4])", re.IGNORECASE)
_WEEK = re.compile(r"(\d{4})[- ]?W(\d\d?)")
_NUMBERED = re.compile(r"(\D*)(\d{1,15})")


def _date(label: Label) -> datetime.datetime | None:
    text = str(label)
    try:
        if found := _COMPACT.fullmatch(text):
            return datetime.datetime(int(found[1]), int(found[2]), int(found[3] or 1))
        if found := _MONTH.fullmatch(text):
            return datetime.datetime(int(found[1]), int(found[2]), 1)
        if found := _QUARTER.fullmatch(text):
            return datetime.datetime(int(found[1]), 3 * int(found[2]) - 2, 1)
        if found := _WEEK.fullmatch(text):
            return datetime.datetime.fromisocalendar(int(found[1]), int(found[2]), 1)
    except ValueError:
        return None
    value = value_of(text.partition("/")[0])  # pandas writes a week as its first and last days
    return value if isinstance(value, datetime.datetime) else None


@lru_cache(2)  # each reader asks for them
def _dates(labels: tuple[Label, ...]) -> list[datetime.datetime]:
    """Empty unless they all are."""
    dates = [_date(label) for label in labels] if _date(labels[0]) else [None]
    return [date for date in dates if date] if all(dates) else []


def _months(labels: Sequence[Label]) -> list[float] | None:
    dates = _dates(tuple(labels))
    at_ends = all(date.day == calendar.monthrange(date.year, date.month)[1] for date in dates)
    is_monthly = len({(at_ends or date.day, date.time()) for date in dates}) == 1
    return [12 * date.year + date.month for date in dates] if is_monthly else None


def _days(labels: Sequence[Label]) -> list[float] | None:
    """By the calendar, so that a change to summer time does not shorten a day."""
    dates = _dates(tuple(labels))
    return [date.toordinal() for date in dates] if len({date.time() for date in dates}) == 1 else None


def _microseconds(labels: Sequence[Label]) -> list[float] | None:
    dates = [date if date.tzinfo else date.replace(tzinfo=datetime.UTC) for date in _dates(tuple(labels))]
    return [(date - dates[0]) // datetime.timedelta(microseconds=1) for date in dates] or None


def _numbers(labels: Sequence[Label]) -> list[float] | None:
    values = [value_of(label) for label in labels]
    numbers = [value for value in values if isinstance(value, int | float)]
    return [number - numbers[0] for number in numbers] if len(numbers) == len(values) else None


def _numbered(labels: Sequence[Label]) -> list[float] | None:
    """Such as week1, week2 and week10."""
    found = [one for label in labels if (one := _NUMBERED.fullmatch(str(label)))]
    alike = len(found) == len(labels) and len({one[1] for one in found}) == 1
    return [int(one[2]) for one in found] if alike else None


_READERS: tuple[Callable[[Sequence[Label]], list[float] | None], ...] = (
    _months,
    _days,
    _microseconds,
    _numbers,
    _numbered,
)


def _unit(offsets: Array) -> float | None:
    """The longest step that reaches every one of these sorted times from the first, which is 0."""
    gaps = np.diff(offsets)
    if not len(gaps) or not gaps.all():
        return None
    if not (offsets % 1).any() and offsets[-1] < 2**62:
        return float(np.gcd.reduce(gaps.astype(np.int64)))
    for parts in range(1, _MOST_PARTS + 1):
        unit = offsets[-1] / np.round(gaps / (gaps.min() / parts)).sum()
        if (abs(offsets / unit - np.round(offsets / unit)) <= _SLACK / parts).all():
            return float(unit)
    return None


class Timing(NamedTuple):
    """How a clock reads labels, as plain values: its reader, its earliest label and the length of a step."""

    reader: int
    first: Label
    unit: float | None

    def steps(self, dimension: str, labels: Sequence[Label]) -> Array:
        """From the earliest label. They are whole numbers where they are nearly so, if there is a step."""
        if (times := _READERS[self.reader]((self.first, *labels))) is None:
            odd = next((one for one in labels if not _READERS[self.reader]((self.first, one))), labels[0])
            raise ConjugoError(
                f"The {dimension} {odd!r} is not a time like the fitted ones, such as {self.first!r}. Keep "
                "to their spelling and spacing."
            )
        steps = (np.array(times[1:], float) - times[0]) / (self.unit or 1)
        return np.where(abs(steps - steps.round()) <= _SLACK, steps.round(), steps) if self.unit else steps


class Clock:
    """Places labels in time, at the longest equal step that suits the `known` ones.

    Labels may be numbers, dates, times, months, quarters, weeks, or a word with a number.
    """

    def __init__(self, dimension: str, known: Sequence[Label]) -> None:
        self.dimension, self._known = dimension, tuple(known)
        self._read, self._origin, self._unit = _READERS[0], 0.0, None
        self._times: Array | None = None
        for self._read in _READERS:
            if (times := self._read(self._known)) is not None:
                self._times = np.array(times, float)
                self._origin = self._times.min()
                self._unit = _unit(np.sort(self._times) - self._origin)
                break

    @property
    def is_readable(self) -> bool:
        """Whether the labels say when they are."""
        return self._times is not None

    @property
    def reads_dates(self) -> bool:
        return self.is_readable and self._read in (_months, _days, _microseconds)

    @property
    def steps(self) -> Array | None:
        """Of the known labels, from 0 for the earliest. None if there is no equal step."""
        if self._times is None or self._unit is None:
            return None
        return np.round((self._times - self._origin) / self._unit)

    @property
    def is_even(self) -> bool:
        """Whether there is an equal step, and it is not so short that nearly all are skipped."""
        steps = self.steps
        return steps is not None and steps.max() <= max(_MOST_STEPS_A_LABEL * len(steps), _FEW_STEPS)

    @property
    def timing(self) -> Timing:
        assert self._times is not None
        first = self._known[self._times.argmin()]
        return Timing(_READERS.index(self._read), first, self._unit if self.is_even else None)

    def _offsets(self, labels: Sequence[Label]) -> Array:
        if self._times is None:
            raise ConjugoError(
                f"The labels of {self.dimension} are not numbers or dates, so {labels[0]!r} has no place in "
                "time. List it with m.dimension from the start, or label the times by numbers."
            )
        if (times := self._read((*self._known, *labels))) is None:
            odd = next((one for one in labels if self._read((*self._known, one)) is None), labels[0])
            raise self._between_steps(odd)
        offsets = np.array(times[len(self._known) :], float) - self._origin
        if (offsets < 0).any():
            raise ConjugoError(
                f"The {self.dimension} {labels[offsets.argmin()]!r} is before the series starts, at "
                f"{self._known[self._times.argmin()]!r}. Fit a model that has it, with NaN for the response."
            )
        return offsets

    def _between_steps(self, label: Label) -> ConjugoError:
        return ConjugoError(
            f"The {self.dimension} {label!r} is not a whole number of steps from the fitted ones, such as "
            f"{self._known[0]!r} and {self._known[-1]!r}. Keep to their spelling and spacing."
        )

    def place(self, labels: Sequence[Label], fitted: Array) -> Array:
        """The steps of new labels, where the known ones were given the steps `fitted`.

        If those took no notice of gaps, then nor do these, which follow one another after the last.
        """
        offsets, known = self._offsets(labels), self.steps
        if known is not None and self._unit and np.array_equal(known, fitted):
            steps = np.round(offsets / self._unit)
            wrong = (abs(offsets / self._unit - steps) > _SLACK) | np.isin(steps, known)
        else:
            steps = fitted.max() + 1 + np.argsort(np.argsort(offsets))
            wrong = offsets <= np.ptp(self._times if self._times is not None else 0)
        if wrong.any():
            raise self._between_steps(labels[int(wrong.argmax())])
        return steps
