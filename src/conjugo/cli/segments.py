"""`conjugo fit --by`: one fit for each segment, printed or written as one table."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from conjugo.cli import output
from conjugo.cli.reading import TableOptions
from conjugo.errors import ConjugoError

if TYPE_CHECKING:
    import pandas

    from conjugo.api import Model

Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="A Dask scheduler. Without it, workers start on this machine."),
]
_FAILURES_SHOWN = 10


@contextmanager
def scheduled(address: str | None) -> Iterator[None]:
    """With the scheduler at this address, if there is one, taking the work."""
    if address is None:
        yield
        return
    from conjugo.cluster import connect

    with connect(address):
        yield


def mapper_for(address: str | None) -> Any:
    """What runs the chains: the scheduler's workers, if one is named."""
    if address is None:
        return None
    from conjugo.cluster import mapper

    return mapper


def open_data(path: str, reading: TableOptions) -> Any:
    """The table in a file. A folder stays a path, for the workers to read."""
    from conjugo.model.partitioned import is_partitioned_table
    from conjugo.tables import read_table

    return path if not reading and is_partitioned_table(path) else read_table(path, **reading)


def _model_in_file(path: Path, frame: "pandas.DataFrame") -> "Model":
    from conjugo.cli.model_file import load_model
    from conjugo.tables import read_table

    return load_model(path, read_table(frame))


def _segments(fits: "pandas.DataFrame") -> list[dict[str, Any]]:
    from conjugo.cluster.many import SEGMENT_COLUMNS
    from conjugo.results.summary import COLUMNS
    from conjugo.tables.labels import is_missing

    by, found = fits.columns[: fits.columns.get_loc("parameter")], dict[tuple[Any, ...], Any]()
    for row in fits.to_dict("records"):
        labels = {name: None if is_missing(row[name]) else row[name] for name in by}
        new = {"labels": labels, "parameters": {}, **{name: row[name] for name in SEGMENT_COLUMNS}}
        segment = found.setdefault(tuple(labels.values()), new)
        if row["parameter"]:
            segment["parameters"][row["parameter"]] = {name: row[name] for name in COLUMNS}
    return list(found.values())


def _title(segment: dict[str, Any]) -> str:
    return ", ".join("(no label)" if label is None else str(label) for label in segment["labels"].values())


def _lines(segments: list[dict[str, Any]]) -> list[str]:
    import numpy as np

    from conjugo.results.summary import HEADER, format_table, row_cells

    cells = [[", ".join(segments[0]["labels"]), "parameter", *HEADER[1:], "diagnostics"]]
    for segment in segments:
        verdict = "not fitted" if segment["error"] else "ok" if segment["ok"] else "failed"
        rows = [row_cells(name, np.array([*row.values()])) for name, row in segment["parameters"].items()]
        cells += [[_title(segment), *row, *[""] * (len(HEADER) - len(row)), verdict] for row in rows or [[]]]
    return format_table(cells).split("\n")


def _report(segments: list[dict[str, Any]]) -> None:
    """Say what went wrong, and exit with the status that it deserves."""
    troubled = [segment for segment in segments if not segment["ok"]]
    for segment in troubled[:_FAILURES_SHOWN]:
        output.note(
            f"Warning: {_title(segment)}: {output.in_shell_terms(segment['error'] or segment['problems'])}"
        )
    if all(segment["error"] for segment in segments):
        raise ConjugoError("No segment could be fitted.")
    if troubled:
        output.note(f"Warning: do not rely on {len(troubled):,} of the {len(segments):,} segments.")
        raise typer.Exit(output.FAILED_DIAGNOSTICS)


def fit_segments(
    model: str | Path,
    source: str,
    reading: TableOptions,
    by: list[str],
    out: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """`model` is a formula, or a Python file that every worker can read."""
    from conjugo.cli.spreadsheet import check_destination, write_csv
    from conjugo.cluster import fit_each
    from conjugo.formula import DataWarning

    if out is not None:
        check_destination(out, source)
    data = open_data(source, reading)
    output.notes(getattr(data, "notes", ()))
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        build = model if isinstance(model, str) else partial(_model_in_file, model.resolve())
        fits = fit_each(build, data, by, **options)
    segments = _segments(fits)
    try:
        if as_json:
            output.show_json({"seed": fits.attrs["seed"], "segments": segments})
        else:
            output.show(*_lines(segments), "", f"Seed {fits.attrs['seed']}.")
    finally:
        if out is not None:
            write_csv(out, list(fits.columns), fits.itertuples(index=False, name=None))
    _report(segments)
