"""The answer to a question: a marginal whose axes have names, with a sentence that says what it is."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError, UnknownNameError, unknown_name
from conjugo.graphs.nodes import printable
from conjugo.ir import Array
from conjugo.model import element_names, notebook
from conjugo.results.marginal import Marginal
from conjugo.results.summary import COLUMNS, format_table, row_cells, summarise
from conjugo.tables import Label
from conjugo.tables.labels import label_of

SCALES = ("difference", "ratio", "odds ratio", "hazard ratio")
_ROWS_SHOWN = 100
_MOST_NUMBERS = 1 << 27


@dataclass(frozen=True)
class Axis:
    """One that is `of_response` runs over its categories or times, and not over a predictor."""

    name: str
    labels: tuple[Label, ...]
    is_number: bool = False
    of_response: bool = False

    @classmethod
    def of_numbers(cls, name: str, values: Any, of_response: bool = False) -> Axis:
        return cls(name, tuple(label_of(float(value)) for value in values), True, of_response)

    def text(self, label: Label) -> str:
        return f"{float(label):.6g}" if self.is_number else str(label)


def scale_named(scale: Any) -> str:
    if (name := str(scale).lower().replace("_", " ").replace("-", " ")) not in SCALES:
        raise unknown_name("scale", scale, SCALES)
    return name


def check_scale(means: Array, scale: str, title: str) -> None:
    if scale != "difference" and (means <= 0).any():
        raise ConjugoError(f'A ratio needs {title} to be above 0, and it may not be. Use scale="difference".')


def compared(first: Array, second: Array, scale: str, title: str) -> Array:
    """The first against the second."""
    if scale == "difference":
        return first - second
    check_scale(first, scale, title)
    check_scale(second, scale, title)
    with np.errstate(divide="ignore", invalid="ignore"):
        return first / second * ((1 - second) / (1 - first) if scale == "odds ratio" else 1)


class Answer(Marginal):
    """An effect or a mean. It is NaN where the fitted rows cannot determine it.

    `scale` is None unless it is a comparison. The effect of a factor with two levels has no axis for them,
    but can still be indexed by the second, `level`.
    """

    def __init__(
        self,
        name: str,
        draws: Array,
        axes: Sequence[Axis],
        heading: str,
        notes: Sequence[str],
        origin: Hashable,
        scale: str | None = None,
        level: Label | None = None,
        bounds: ir.Bounds | None = None,
    ) -> None:
        labels = tuple(axis.labels for axis in axes)
        super().__init__(
            name, draws.shape[2:], partial(np.asarray, draws), labels=labels, bounds=bounds, origin=origin
        )
        self.axes, self.heading, self.notes = tuple(axes), heading, tuple(notes)
        self.scale, self.level, self._is_computed = scale, level, True

    def _with(self, draws: Array, axes: Sequence[Axis]) -> tuple[Any, ...]:
        return (
            self.name,
            draws,
            axes,
            self.heading,
            self.notes,
            self.origin,
            self.scale,
            self.level,
            self.bounds,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Answer, self._with(self.draws, self.axes)

    def __getitem__(self, key: Any) -> Marginal:
        try:
            return super().__getitem__(key)
        except UnknownNameError:
            first, *rest = key if isinstance(key, tuple) else (key,)
            if self.level is None or label_of(first) != self.level:
                raise
            return super().__getitem__(tuple(rest)) if rest else self

    def ordered(self, names: Sequence[str]) -> Answer:
        """With the axes that have these names first, in this order."""
        ranks = [
            names.index(axis.name) if axis.name in names and not axis.of_response else len(names)
            for axis in self.axes
        ]
        order = np.argsort(ranks, kind="stable").tolist()
        draws = self.draws.transpose(0, 1, *(2 + at for at in order))
        return Answer(*self._with(draws, [self.axes[at] for at in order]))

    @property
    def neutral(self) -> float | None:
        """The value of a comparison that finds no difference."""
        return None if self.scale is None else float(self.scale != "difference")

    def _compared_axes(self, name: str | None) -> list[int]:
        candidates = [at for at, axis in enumerate(self.axes) if name is not None or not axis.of_response]
        chosen = [at for at in candidates if name in (None, self.axes[at].name)]
        if name is not None and not chosen:
            raise unknown_name(f"axis of {self.name} called", name, [axis.name for axis in self.axes])
        count = math.prod(self.shape[at] for at in chosen)
        if count < 2:
            raise ConjugoError(
                f"{self.name} has nothing to pair. Ask for several, with by= or a list in at=."
            )
        if self.draws.size * (count - 1) / 2 > _MOST_NUMBERS:
            raise ConjugoError(
                f"{count:,} entries make too many pairs. Subtract those that you need: m[a] - m[b]."
            )
        return chosen

    def pairs(self, name: str | None = None, scale: str | None = None) -> Answer:
        """Compare each entry with each later one.

        Args:
            name: An axis to compare along, within the others. By default, all entries are compared.
            scale: As in `Fit.effect`. By default ratios are compared by their ratio, and all else by its
                difference.
        """
        scale = scale_named(scale or ("ratio" if self.neutral else "difference"))
        if scale == "hazard ratio" or (scale == "odds ratio" and self.bounds != ir.Bounds(0, 1)):
            raise ConjugoError(f"{self.name} has no {scale}. Use another scale, or fit.effect(..., scale=).")
        chosen = self._compared_axes(name)
        others = [axis for at, axis in enumerate(self.axes) if at not in chosen]
        moved = np.moveaxis(self.draws, [2 + at for at in chosen], range(2, 2 + len(chosen)))
        draws = moved.reshape(*moved.shape[:2], -1, *(len(axis.labels) for axis in others))
        entries = itertools.product(*(map(self.axes[at].text, self.axes[at].labels) for at in chosen))
        names, sign = [" ".join(entry) for entry in entries], " - " if scale == "difference" else " / "
        first, second = np.triu_indices(len(names), 1)
        labels = tuple(names[a] + sign + names[b] for a, b in zip(first, second, strict=True))
        axis = Axis(" ".join(self.axes[at].name for at in chosen), labels)
        values = compared(draws[:, :, first], draws[:, :, second], scale, self.name)
        heading = f"{scale.capitalize()}s between pairs of: {self.heading[0].lower()}{self.heading[1:]}"
        bounds = None if scale == "difference" else ir.Bounds(0)
        return Answer(
            f"pairs({self.name})",
            values,
            [axis, *others],
            heading,
            self.notes,
            self.origin,
            scale,
            None,
            bounds,
        )

    def entries(self, most: int | None = None) -> list[tuple[tuple[Label, ...], dict[str, float]]]:
        """The labels and the figures of each element, or of the first few."""
        flat = self.draws.reshape(*self.draws.shape[:2], -1)[..., :most]
        known = ~np.isnan(flat[0, 0])
        rows = np.full((len(known), len(COLUMNS)), np.nan)
        if known.any():
            rows[known] = summarise([Marginal("", (int(known.sum()),), lambda: flat[..., known])]).rows
        figures = [dict(zip(COLUMNS, row, strict=True)) for row in rows.tolist()]
        if self.neutral is not None:
            for own, chance in zip(
                figures, np.where(known, (flat > self.neutral).mean((0, 1)), np.nan), strict=True
            ):
                own[f"P(>{self.neutral:g})"] = float(chance)
        return list(zip(itertools.product(*(axis.labels for axis in self.axes)), figures, strict=False))

    def to_dict(self) -> dict[str, Any]:
        names = element_names(self.name, self.shape, self.labels)
        return {
            "description": self.heading,
            "axes": [{"name": axis.name, "labels": axis.labels} for axis in self.axes],
            "parameters": {name: figures for name, (_, figures) in zip(names, self.entries(), strict=True)},
            "notes": self.notes,
        }

    def cells(self) -> list[list[str]]:
        """A header and rows for people to read."""
        entries, size = self.entries(_ROWS_SHOWN), math.prod(self.shape)
        chances = list(entries[0][1])[len(COLUMNS) :]
        lines = [[*([axis.name for axis in self.axes] or [""]), *COLUMNS[:5], *chances, "ess_bulk"]]
        for labels, figures in entries:
            names = [axis.text(label) for axis, label in zip(self.axes, labels, strict=True)] or [self.name]
            numbers = row_cells("", np.array([figures[column] for column in COLUMNS]))
            shares = ["" if math.isnan(figures[title]) else f"{figures[title]:.3f}" for title in chances]
            lines.append([*names, *numbers[1:6], *shares, numbers[6]])
        return lines + (
            [[f"({size - len(entries):,} more are in .summary())"]] if size > len(entries) else []
        )

    def lines(self) -> list[str]:
        return [
            self.heading,
            "",
            *format_table(self.cells()).split("\n"),
            *(f"Note: {note}" for note in self.notes),
        ]

    def __repr__(self) -> str:
        return "\n".join(map(printable, self.lines()))

    def _repr_html_(self) -> str:
        table = notebook.table(self.cells(), numbers=True)
        return notebook.display(notebook.sentences([self.heading]), table, notebook.sentences(self.notes))
