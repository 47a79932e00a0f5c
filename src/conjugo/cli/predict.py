"""The `predict` command: a saved fit's posterior predictive at the rows of a table."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from conjugo.cli import output
from conjugo.cli.output import Json
from conjugo.cli.questions import Groups, Times
from conjugo.cli.reading import TableOptions, reads_table
from conjugo.cli.show import SavedFit
from conjugo.cli.spreadsheet import check_destination, write_csv
from conjugo.errors import ConjugoError

if TYPE_CHECKING:
    from conjugo.results.prediction import Prediction
    from conjugo.tables import Table

_COLUMNS = ("mean", "sd", "2.5%", "50%", "97.5%")


class _Row(NamedTuple):
    """One predicted element, and the row of the table that it belongs to."""

    name: str
    source: int | None
    figures: dict[str, float]

    def number(self, title: str) -> float:
        return self.figures.get(title, math.nan)


@reads_table
def predict(
    path: SavedFit,
    data: Annotated[
        str, typer.Argument(metavar="DATA", help="A CSV, Excel or Parquet file, or - for standard input.")
    ],
    expected: Annotated[
        bool, typer.Option("--expected", help="Describe each row's mean, without the noise of a new value.")
    ] = False,
    groups: Groups = None,
    time: Times = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="By default, that of the fit.")] = None,
    out: Annotated[
        str | None, typer.Option(metavar="FILE.csv", help="Write the rows with their predictions here.")
    ] = None,
    as_json: Json = False,
    *,
    reading: TableOptions,
) -> None:
    """Predict the response at new rows, from a saved fit."""
    from conjugo.formula import DataWarning
    from conjugo.tables import read_table
    from conjugo.tools.loading import load

    for source in (data, path) if out is not None else ():
        check_destination(str(out), source)
    fit, table = load(path), read_table(data, **reading)
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # they are in the notes
        prediction = fit.predict(table, fit.options.seed if seed is None else seed, groups=groups)
    rows = list(_predicted_rows(prediction, expected, len(table), time or [], as_json))
    notes = [*table.notes, *prediction.notes]
    output.notes(notes)
    try:
        if as_json:
            figures = {row.name: row.figures for row in rows}
            output.show_json({"parameters": figures, "unseen": prediction.unseen, "notes": notes})
        elif out is None:
            output.show(*_lines(rows))
    finally:
        if out is not None:
            _write(out, table, rows)
    output.exit_if_failed(fit, "predictions")


def _predicted_rows(
    prediction: "Prediction", expected: bool, count: int, times: list[float], mixing: bool
) -> Iterator[_Row]:
    """A response with no mean has only chances, and a plain 0 or 1 needs none beside its mean."""
    from conjugo.model import element_names
    from conjugo.results.summary import COLUMNS, summarise

    for name in prediction:
        marginal, chances = prediction[name], prediction.chances.get(name)
        names = element_names(name, marginal.shape, marginal.labels)
        figures: dict[str, dict[str, float]] = {element: {} for element in names}
        if chances is None or chances.categories.has_mean:
            summary = summarise([prediction.expected(name) if expected else marginal], mixing=mixing)
            pairs = zip(summary.names, summary.rows.tolist(), strict=True)
            figures = {element: dict(zip(COLUMNS, row, strict=True)) for element, row in pairs}
        if chances is not None and not (chances.categories.has_mean and chances.categories.labels == (0, 1)):
            titles = [f"P({label})" for label in chances.categories.labels]
            for row, shares in zip(figures.values(), chances.table().reshape(len(names), -1), strict=True):
                row.update(zip(titles, shares.tolist(), strict=True))
        if times:
            lasting = prediction.survival(name, times).mean().reshape(len(names), -1).tolist()
            for row, shares in zip(figures.values(), lasting, strict=True):
                row.update(zip((f"P(>{time:g})" for time in times), shares, strict=True))
        for at, (element, row) in enumerate(figures.items()):
            yield _Row(element, at * count // len(names) if marginal.shape[:1] == (count,) else None, row)


def _titles(rows: Sequence[_Row]) -> list[str]:
    found = dict.fromkeys(title for row in rows for title in row.figures)
    return [title for title in _COLUMNS if title in found] + [t for t in found if t.startswith("P(")]


def _lines(rows: Sequence[_Row]) -> list[str]:
    from conjugo.results.summary import format_number, format_table

    titles, lines = _titles(rows), []
    for row in rows:
        scale = (row.number("97.5%") - row.number("2.5%")) / 4 or row.number("sd")
        cells = (format_number(row.number(title), scale if title in _COLUMNS else 0.1) for title in titles)
        lines.append([row.name, *cells])
    return format_table([["", *titles], *lines]).split("\n") if lines else []


def _cell(label: Any) -> Any:
    """A number where that reads back as the same text, so that 007 is kept and -0.5 is not quoted."""
    with suppress(ValueError):
        if isinstance(label, str) and str(number := float(label)) == label and math.isfinite(number):
            return number
    return "" if label is None else label


def _write(path: str, table: "Table", rows: Sequence[_Row]) -> None:
    titles, columns = _titles(rows), {}
    for name in table.columns:
        with suppress(ConjugoError):  # a name that two columns share, and that the model did not need
            title = f"{name} (data)" if name in ("name", *titles) else name
            as_written = table.keeping(name, ["NA"]) if table.kind(name) == "label" else table
            columns[title] = list(map(_cell, as_written.labels(name)))
    lines = (
        [
            row.name,
            *("" if row.source is None else cells[row.source] for cells in columns.values()),
            *map(row.number, titles),
        ]
        for row in rows
    )
    write_csv(path, ["name", *columns, *titles], lines)
