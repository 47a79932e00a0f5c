"""conjugo beside its peers: `python -m benchmarks.sampling [WORKLOAD or GROUP ...] [--tools ...]`.

The measure is processor seconds per 1,000 effective draws: the time from building a model that the tool has
not seen to having every parameter's draws, over the smallest bulk ESS. A peer that runs one chain is charged
a quarter of its setup.
"""

import argparse
import importlib
import importlib.util
import json
import shutil
import sys
from pathlib import Path

import numpy as np

from benchmarks import tables
from benchmarks.tools import TOOLS
from benchmarks.workloads import WORKLOADS
from benchmarks.workloads.problem import Problem
from conjugo.results.convergence import convergence
from conjugo.results.diagnostics import limits

CHAINS, DRAWS = 4, 1000


def _installed(tool):
    name = TOOLS[tool][0]
    return shutil.which(name) if name == "jags" else importlib.util.find_spec(name)


def _figures(result):
    columns = np.concatenate([one.reshape(*one.shape[:2], -1) for one in result.values.values()], 2)
    found, chains = convergence(columns.astype(float)), len(columns)
    seconds = result.seconds + result.setup * chains / CHAINS
    scalars = {
        name: one.reshape(*one.shape[:2], 1) for name, one in result.values.items() if one[0, 0].size == 1
    }
    mixed = np.nanmax(found.rhat) <= limits(columns.shape[2], chains)[0]
    return {
        "cost": 1000 * seconds / np.nanmin(found.ess_bulk),
        "seconds": seconds,
        "ok": bool(mixed and not result.divergences) if result.ok is None else result.ok,
        "means": {name: [one.mean(), convergence(one).mcse_mean[0]] for name, one in scalars.items()},
    }


def measure(tool, names, seed):
    """The figures of each workload that the tool has a model for."""
    package, module, mode = TOOLS[tool]
    run = importlib.import_module(f"benchmarks.tools.with_{module}").run
    run(Problem({}, name="trivial"), CHAINS, 100, seed, **mode)
    for name in names:
        workload = WORKLOADS[name]
        problem = workload.load()
        lengths = (CHAINS, DRAWS) if package == "conjugo" else (workload.peer_chains, workload.peer_draws)
        if (result := run(problem, *lengths, seed, **mode)) is not None:
            yield name, _figures(result) | {"real": problem.real}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument(
        "--tools", nargs="*", choices=TOOLS, default=[one for one in TOOLS if one != "conjugo Gibbs"]
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--keep", type=Path, help="a file that figures are added to, so that a run can be made in parts"
    )
    parser.add_argument("--chart", type=Path, help="where to draw the leads")
    arguments = parser.parse_args()
    wanted, kept = set(arguments.workloads), arguments.keep
    names = [name for name, one in WORKLOADS.items() if not wanted or wanted & {name, one.group}]
    records = [json.loads(line) for line in kept.read_text().splitlines()] if kept and kept.exists() else []
    for tool in arguments.tools:
        if not _installed(tool):
            print(f"{tool} is not installed, so it is skipped.", file=sys.stderr)
            continue
        for name, figures in measure(tool, names, arguments.seed):
            records.append({"workload": name, "tool": tool, **figures})
            print(
                f"{name:22} {tool:16} {figures['cost']:9.4f} in {figures['seconds']:.2f} s", file=sys.stderr
            )
            if kept:
                with kept.open("a") as file:
                    print(json.dumps(records[-1]), file=file)
    results = {name: {one["tool"]: one for one in records if one["workload"] == name} for name in names}
    print(tables.markdown(results))
    if arguments.chart:
        tables.chart(results, arguments.chart)


if __name__ == "__main__":
    main()
