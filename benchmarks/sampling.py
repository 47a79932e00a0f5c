"""conjugo beside its peers: `python -m benchmarks.sampling [--tools ...] [--workloads ...] [--chart FILE]`.

The measure is seconds per 1,000 effective draws: the wall time from building a model that the tool has not
seen to having every draw, over the smallest bulk ESS of any parameter. Each fit has a fresh process. One
more fit, with nothing loaded beforehand, gives the time of the whole process and its peak memory.
"""

import argparse
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import tables, workloads
from benchmarks.worker import TOOLS
from conjugo.results.convergence import convergence
from conjugo.results.diagnostics import limits

SLOW_SECONDS = 15  # a fit this slow is not repeated: its loading is then a small part, and so is the noise
LIMIT_SECONDS = 600


def _installed(tool):
    name = TOOLS[tool][0]
    return shutil.which(name) if name == "jags" else importlib.util.find_spec(name)


def _fit(tool, workload, seed, folder, cold):
    command = [sys.executable, "-m", "benchmarks.worker", tool, workload, str(seed), folder, *["cold"] * cold]
    with tempfile.TemporaryDirectory() as cache:  # so that PyMC has not seen the model either
        environment = os.environ | {
            "PYTENSOR_FLAGS": f"base_compiledir={cache},linker=numba",
            "PYTHONDONTWRITEBYTECODE": "",
        }
        started = time.time()
        subprocess.run(
            command, env=environment, check=True, capture_output=True, text=True, timeout=LIMIT_SECONDS
        )
    if not (result := json.loads(Path(folder, "result.json").read_text())):
        return None
    draws = dict(sorted(np.load(Path(folder, "draws.npz")).items()))
    columns = np.concatenate([values.reshape(*values.shape[:2], -1) for values in draws.values()], axis=2)
    found = convergence(columns)
    result |= {
        "process": result["finished"] - started,
        "rhat": float(found.rhat.max()),
        "rhat_limit": limits(columns.shape[2], len(columns))[0],
        "ess": float(found.ess_bulk.min()),
    }
    return result | {
        "cost": 1000 * result["seconds"] / result["ess"],
        "means": columns.mean(axis=(0, 1)),
        "errors": found.mcse_mean,
    }


def measure(tool, workload, seeds, folder):
    """Medians over seeds, or None if the tool has no such model."""
    if TOOLS[tool][0] == "conjugo":  # its samplers are compiled once for each installation
        _fit(tool, workload, 1, folder, cold=True)
    if (cold := _fit(tool, workload, 1, folder, cold=True)) is None:
        return None
    slow = cold["seconds"] > SLOW_SECONDS
    fits = (
        [cold] if slow else [_fit(tool, workload, seed, folder, cold=False) for seed in range(1, seeds + 1)]
    )
    medians = {key: float(np.median([fit[key] for fit in fits])) for key in ("cost", "seconds", "ess")}
    worst = {key: max(fit[key] for fit in fits) for key in ("rhat", "divergences")}
    return cold | medians | worst | {"fits": len(fits)}


def _workload(name, tools, seeds):
    data, real = workloads.load(name)
    row = {}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "data.npz"), **data)
        for tool in tools:
            try:
                if result := measure(tool, name, seeds, folder):
                    row[tool] = result
                    print(f"{name:10} {tool:14} {result['cost']:9.4f} s per 1,000", file=sys.stderr)
            except subprocess.SubprocessError as error:
                print(f"{name} failed in {tool}: {str(error.stderr or error)[-600:]}", file=sys.stderr)
    first = next(iter(row.values()), None)
    for result in row.values():
        result["gap"] = float(
            np.max(np.abs(result["means"] - first["means"]) / np.hypot(result["errors"], first["errors"]))
        )
    return {
        "real": real,
        "tools": {tool: {k: v for k, v in result.items() if np.ndim(v) == 0} for tool, result in row.items()},
    }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--tools", nargs="+", choices=TOOLS, default=[tool for tool in TOOLS if "Gibbs" not in tool]
    )
    parser.add_argument("--workloads", nargs="+", default=workloads.CORE + workloads.EXTRA)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="where to draw the comparison")
    parser.add_argument("--json", type=Path, help="where to keep every figure")
    arguments = parser.parse_args()
    if absent := [tool for tool in arguments.tools if not _installed(tool)]:
        print(f"Not installed, so skipped: {', '.join(absent)}.", file=sys.stderr)
    tools = [tool for tool in arguments.tools if tool not in absent]
    results = {name: _workload(name, tools, arguments.seeds) for name in arguments.workloads}
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1))
    print(tables.markdown(results))
    if arguments.chart:
        tables.chart(results, arguments.chart)


if __name__ == "__main__":
    main()
