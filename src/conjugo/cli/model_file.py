"""Running a Python file that the user named, to get the model that it builds."""

import inspect
import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from conjugo.api import Model
from conjugo.errors import ConjugoError
from conjugo.tables import Table

_USAGE = "Assign a cj.Model to the name model, or define a function model(data) that returns one."


@contextmanager
def _as_a_script(path: Path) -> Iterator[None]:
    """Let the file import its neighbours, keep what it prints out of the results, and place its errors."""
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        place = f"Line {lines[-1]} of {path.name}" if lines else path.name
        kind = "" if isinstance(error, ConjugoError) else f"{type(error).__name__}: "
        raise ConjugoError(f"{place}: {kind}{error}") from None
    finally:
        sys.path.remove(folder)


def _frame(table: Table) -> Any:
    import pandas

    def values(name: str) -> Any:
        try:
            return table.numbers(name) if table.kind(name) in ("number", "boolean") else table.labels(name)
        except ConjugoError:  # a stray word matters only if the model uses the column, and is named then
            return table.labels(name)

    frame = pandas.DataFrame({name: values(name) for name in table.columns})
    whole = [
        name
        for name in frame.select_dtypes("float")
        if (frame[name].abs() < 2**53).all() and not (frame[name] % 1).any()
    ]
    return frame.astype(dict.fromkeys(whole, int))


def load_model(path: Path, table: Table | None) -> Model:
    """`model` or `build` in the file, called with the table if it is a function; else its only model."""
    if not path.is_file():
        raise ConjugoError(f"There is no file {str(path)!r}. Check the name and the working folder.")
    with _as_a_script(path):
        names = runpy.run_path(str(path), run_name="conjugo_model")
    models = list({id(value): value for value in names.values() if isinstance(value, Model)}.values())
    named = [
        names[name]
        for name in ("model", "build")
        if isinstance(names.get(name), Model) or inspect.isfunction(names.get(name))
    ]
    if not named and len(models) != 1:
        raise ConjugoError(f"{path.name} builds {len(models) or 'no'} models. {_USAGE}")
    found = (named or models)[0]
    parameters = inspect.signature(found).parameters.values() if inspect.isfunction(found) else ()
    if table is not None and not parameters:
        raise ConjugoError(f"{path.name} takes no data. Leave out the data file, or define model(data).")
    if table is None and any(parameter.default is parameter.empty for parameter in parameters):
        raise ConjugoError(f"{path.name} needs data. Run conjugo fit {path.name} DATA.")
    if inspect.isfunction(found):
        arguments = [] if table is None else [_frame(table)]
        with _as_a_script(path):
            found = found(*arguments)
    if not isinstance(found, Model):
        raise ConjugoError(f"The function in {path.name} returned {type(found).__name__}. {_USAGE}")
    return found
