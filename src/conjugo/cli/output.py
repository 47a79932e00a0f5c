"""Results go to standard output and all else to standard error. Users' text stays text."""

import json
import math
import os
import re
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from conjugo.errors import ConjugoError
from conjugo.graphs.nodes import printable

if TYPE_CHECKING:
    from conjugo.api import Fit

BAD_INPUT, FAILED_DIAGNOSTICS, INTERRUPTED = 2, 3, 130

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def _write(stream: TextIO | None, text: str) -> None:
    if stream is None:
        return
    encoding = stream.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except OSError as error:
        # What is still buffered would fail again at exit, and change the exit status.
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        if stream is sys.stderr:
            return  # a note that cannot be shown must not cost the results
        if isinstance(error, BrokenPipeError):
            raise
        raise ConjugoError(f"Cannot write the results to standard output: {error.strerror}.") from None


def show(*lines: str) -> None:
    """Print lines of the result, with control characters spelt as escapes."""
    _write(sys.stdout, "\n".join(map(printable, lines)))


def note(line: str) -> None:
    _write(sys.stderr, printable(line))


def notes(lines: Iterable[str]) -> None:
    for line in lines:
        note(f"Note: {line}")


def exit_if_failed(fit: "Fit", results: str = "results", *, interruptible: bool = False) -> None:
    if not fit.diagnostics.ok:
        note(f"Warning: the diagnostics failed, so do not rely on these {results}.")
        raise typer.Exit(INTERRUPTED if interruptible and not fit.complete else FAILED_DIAGNOSTICS)


def _finite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def show_json(answer: Mapping[str, Any]) -> None:
    """Print strict JSON in ASCII, with null for NaN and the infinities."""
    _write(sys.stdout, json.dumps(_finite(answer), indent=2, allow_nan=False))


def in_shell_terms(advice: str) -> str:
    """With m.fit(draws=4000) written as --draws 4000, and read_table(path, skip=2) as --skip 2."""
    advice = advice.replace("read_table(path, keep_totals=True)", "--keep-totals")
    advice = re.sub(r"at=\{'([^']+)': \[1, 2\]\}", r"--at \1=1,2", advice)
    advice = re.sub(r"fit\.means\((--at .+?)\)\.pairs\(\)", r"conjugo means FIT \1 --pairs", advice)
    advice = re.sub(r"\b(with|Leave|leave) (over|response|time|groups)=(?=[. ])", r"\1 --\2", advice)
    advice = re.sub(r"fit\.loo\(refits=(\d+)\)", r"conjugo loo --refits \1", advice)
    advice = advice.replace("fit.kfold()", "--kfold 10")
    advice = re.sub(r"read_table\(path, (\w+)=([^)]+)\)", r"--\1 \2", advice)
    return re.sub(
        r"m\.fit\((\w+)=([\d.]+)\)", lambda call: f"--{call[1].replace('_', '-')} {call[2]}", advice
    )
