"""Time every call on a small input and one a hundredfold larger. It needs Linux and the `peers` extra."""

import argparse
import importlib
import json
import logging
import pkgutil
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

from benchmarks.calls import tools
from benchmarks.calls.arviz_peer import beside_arviz
from benchmarks.calls.models import MODELS, smooth
from benchmarks.calls.networks import networks
from benchmarks.calls.questions import questions
from benchmarks.calls.shell import commands
from benchmarks.calls.table import markdown
from benchmarks.calls.timing import Call, apart
from benchmarks.meters import timed

OTHERS = {
    one.__name__: one
    for one in (
        beside_arviz,
        tools.estimates,
        tools.tables,
        tools.experiments,
        tools.updates,
        networks,
        commands,
    )
}
_LAYERS = ("api", "formula", "inference", "network", "plots", "report", "storage", "tables", "tools")
_LIBRARIES = ("h5netcdf", "jinja2", "narwhals", "clevercsv", "pyarrow.parquet", "scipy.stats", "openpyxl")
_PEERS = {
    "estimates": ("sklearn.mixture", "statsmodels.formula.api"),
    "networks": ("pgmpy.inference", "pgmpy.models", "pgmpy.estimators"),
}


def warm_up(parts: list[str]) -> None:
    """Imports, fonts and the compiler's start are left out of every time but the shell's."""
    for layer in _LAYERS:
        package = importlib.import_module(f"conjugo.{layer}")
        for module in pkgutil.walk_packages(package.__path__, f"conjugo.{layer}."):
            importlib.import_module(module.name)
    for name in (*_LIBRARIES, *(name for part in parts for name in _PEERS.get(part, ()))):
        importlib.import_module(name)
    smooth(50).build().fit(seed=1).plot("effect").canvas.draw()


def calls_of(part: str, scale: int, folder: Path) -> Iterator[tuple[Call, float | None]]:
    """Each call, with the seconds of the fit if that is its baseline."""
    if part in OTHERS:
        return ((call, None) for call in OTHERS[part](scale, folder))
    subject = MODELS[part](1000 * scale)
    (fit, ok), seconds = timed(lambda: (fit := subject.build().fit(seed=1), fit.diagnostics.ok))
    print(f"{part} x{scale}: fitted in {seconds:.2f} s, ok {ok}", file=sys.stderr)
    return ((call, seconds) for call in questions(subject, fit, folder))


def run(arguments: argparse.Namespace, results: dict, folder: Path) -> None:
    for part in arguments.parts:
        for scale in arguments.scales:
            peers = {}
            for call, baseline in calls_of(part, scale, folder):
                if not re.search(arguments.calls, call.name):
                    continue
                found = apart(call.work, arguments.limit)
                if call.peer and call.peer not in peers:
                    peers[call.peer] = apart(call.peer, arguments.limit)["seconds"]
                found["baseline"] = peers.get(call.peer, baseline)
                model = part.replace("_", " ") if part in MODELS else ""
                row = results.setdefault(f"{part}: {call.name}", {"call": call.name, "model": model})
                row |= {"against": call.baseline, str(scale): found}
                figures = ", ".join(f"{key} {value:.3g}" for key, value in found.items())
                print(f"  {call.name} x{scale}: {figures}", file=sys.stderr)
                if arguments.results:
                    arguments.results.write_text(json.dumps(results))


def main() -> None:
    parts, parser = [*MODELS, *OTHERS], argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", choices=parts, default=parts)
    parser.add_argument("--calls", default="", help="a regular expression for the calls to time")
    parser.add_argument("--scales", nargs="+", type=int, default=[1, 100], help="1 is small and 100 large")
    parser.add_argument("--limit", type=int, default=120, help="the processor seconds that a call may take")
    parser.add_argument("--results", type=Path, help="a JSON file to add the results to")
    parser.add_argument("--every-model", action="store_true", help="not only each call's worst")
    arguments = parser.parse_args()
    results = (
        json.loads(arguments.results.read_text()) if arguments.results and arguments.results.exists() else {}
    )
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    if arguments.parts:
        warm_up(arguments.parts)
    with tempfile.TemporaryDirectory() as folder:
        run(arguments, results, Path(folder))
    print(markdown(results.values(), every=arguments.every_model))


if __name__ == "__main__":
    main()
