"""The `predict` command: a saved fit's posterior predictive at the rows of a table."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from conjugo.cli import output
from conjugo.cli.show import Json, SavedFit
from conjugo.cli.spreadsheet import check_destination, write_csv
from conjugo.errors import ConjugoError

if TYPE_CHECKING:
    from conjugo.model.encoding import Encoder
    from conjugo.results import Marginal
    from conjugo.results.prediction import Prediction
    from conjugo.results.summary import Summary
    from conjugo.tables import Table

_COLUMNS = ("mean", "sd", "2.5%", "50%", "97.5%")


def predict(
    path: SavedFit,
    data: Annotated[
        str, typer.Argument(metavar="DATA", help="A CSV, Excel or Parquet file, or - for standard input.")
    ],
    expected: Annotated[
        bool, typer.Option("--expected", help="Describe each row's mean, without the noise of a new value.")
    ] = False,
    seed: Annotated[int | None, typer.Option(metavar="N", help="By default, that of the fit.")] = None,
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="The worksheet to read.")] = None,
    out: Annotated[
        str | None, typer.Option(metavar="FILE.csv", help="Write the rows with their predictions here.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Predict the response at new rows, from a saved fit."""
    from conjugo.formula import DataWarning
    from conjugo.results.summary import summarise
    from conjugo.tables import read_table
    from conjugo.tools.loading import load

    for source in (data, path) if out is not None else ():
        check_destination(str(out), source)
    fit, table = load(path), read_table(data, sheet=sheet)
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # they are in the notes
        prediction = fit.predict(table, fit.options.seed if seed is None else seed)
    marginals = [prediction.expected(name) if expected else prediction[name] for name in prediction]
    summary, notes = summarise(marginals), [*table.notes, *prediction.notes]
    chances = _category_chances(fit.encoder, prediction)
    if chances:
        notes.append("The mean and quantiles count the categories from 0. P is the chance of each.")
    for note in notes:
        output.note(f"Note: {note}")
    if out is not None:
        _write(out, table, marginals, summary, chances)
    if as_json:
        rows = summary.to_dict()
        for at, row in enumerate(rows.values()):
            row |= {title: values[at] for title, values in chances.items()}
        output.show_json({"parameters": rows, "unseen": prediction.unseen, "notes": notes})
    elif out is None:
        output.show(*_lines(summary, chances))
    if not fit.diagnostics.ok:
        output.note("Warning: the fit's diagnostics failed, so do not rely on these predictions.")
        raise typer.Exit(output.FAILED_DIAGNOSTICS)


def _category_chances(encoder: "Encoder", prediction: "Prediction") -> dict[str, list[float]]:
    """For an ordinal formula, each row's chance of each category."""
    from conjugo.formula.encoder import FormulaEncoder

    if not isinstance(encoder, FormulaEncoder) or encoder.family.name != "ordinal":
        return {}
    levels, draws = encoder.variables.levels[encoder.parsed.response.text], prediction[encoder.response].draws
    return {
        f"P({level})": (draws == at).mean(axis=(0, 1)).ravel().tolist() for at, level in enumerate(levels)
    }


def _lines(summary: "Summary", chances: dict[str, list[float]]) -> list[str]:
    from conjugo.results.summary import format_number, format_table

    rows = [
        [name, *(format_number(value, (row[4] - row[2]) / 4 or row[1]) for value in row[: len(_COLUMNS)])]
        for name, row in zip(summary.names, summary.rows, strict=True)
    ]
    for at, cells in enumerate(rows):
        cells += [f"{values[at]:.3f}" for values in chances.values()]
    return format_table([["", *_COLUMNS, *chances], *rows]).split("\n") if rows else []


def _cell(label: Any) -> Any:
    """A number where that reads back as the same text, so that 007 is kept and -0.5 is not quoted."""
    with suppress(ValueError):
        if isinstance(label, str) and str(number := float(label)) == label and math.isfinite(number):
            return number
    return "" if label is None else label


def _source_rows(marginals: Sequence["Marginal"], count: int) -> Iterator[int | None]:
    """For each predicted element, the row of the table that it belongs to."""
    for marginal in marginals:
        size = math.prod(marginal.shape)
        yield from (at * count // size if marginal.shape[:1] == (count,) else None for at in range(size))


def _write(
    path: str,
    table: "Table",
    marginals: Sequence["Marginal"],
    summary: "Summary",
    chances: dict[str, list[float]],
) -> None:
    columns = {}
    for name in table.columns:
        with suppress(ConjugoError):  # a name that two columns share, and that the model did not need
            title = f"{name} (data)" if name in ("name", *_COLUMNS, *chances) else name
            columns[title] = list(map(_cell, table.labels(name)))
    rows = (
        [name, *("" if row is None else cells[row] for cells in columns.values()), *figures, *shares]
        for name, row, figures, *shares in zip(
            summary.names,
            _source_rows(marginals, len(table)),
            summary.rows[:, : len(_COLUMNS)].tolist(),
            *chances.values(),
            strict=True,
        )
    )
    write_csv(path, ["name", *columns, *_COLUMNS, *chances], rows)
