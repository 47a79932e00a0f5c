"""One fit by one tool in a fresh process: `python -m benchmarks.worker TOOL WORKLOAD SEED FOLDER [cold]`."""

import importlib
import json
import resource
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.workloads import DRAWS

# The module and the options of each tool.
TOOLS = {
    "conjugo": ("conjugo", {}),
    "conjugo Gibbs": ("conjugo", {"sampler": "gibbs"}),
    "stanli": ("stanli", {}),
    "stanli fast": ("stanli", {"fast_math": True}),
    "NumPyro": ("numpyro", {}),
    "PyMC": ("pymc", {}),
    "JAGS": ("jags", {}),
}


def peak_megabytes():
    """Linux carries ru_maxrss over from the parent process, but not the high-water mark in /proc."""
    status = Path("/proc/self/status")
    own = int(status.read_text().split("VmHWM:")[1].split()[0]) if status.exists() else 0
    return max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) / 1024


def main(tool, workload, seed, folder, cold=False):
    module, options = importlib.import_module(f"benchmarks.tools.with_{TOOLS[tool][0]}"), TOOLS[tool][1]
    result = {}
    if workload in module.MODELS:
        data = dict(np.load(Path(folder, "data.npz")))
        if not cold:
            module.run("trivial", {}, 100, 1, **options)
        started = time.perf_counter()
        draws, divergences, gradient_seconds = module.run(
            workload, data, DRAWS.get(workload, 1000), int(seed), **options
        )
        result = {
            "seconds": time.perf_counter() - started,
            "finished": time.time(),
            "divergences": divergences,
        }
        result |= {"megabytes": peak_megabytes(), "gradient": gradient_seconds() if cold else None}
        np.savez(Path(folder, "draws.npz"), **draws)
    Path(folder, "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
