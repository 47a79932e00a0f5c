"""stanli's default sampler, timed a chain at a time in a process that can be stopped, and kept on disk."""

import hashlib
import json
import multiprocessing
import signal
import time
import warnings
from functools import cache
from typing import NamedTuple

import numpy as np

from benchmarks.programs import fits
from benchmarks.programs.densities import stanli_model
from conjugo.files import replacing

CHAINS = 4
_ENOUGH_SECONDS = 1.5  # no further chain starts after this


class Run(NamedTuple):
    """`seconds` has the chains that ended, and their share of the reading. With none, it is the limit."""

    seconds: float
    draws: np.ndarray | None

    @property
    def cost(self):
        """A chain that did not end would have had 1,000 draws, so its cost is at least the limit."""
        return self.seconds if self.draws is None else fits.cost(self.seconds, self.draws)


def _chain(model, seed):
    with warnings.catch_warnings(action="ignore"):
        return model.sample(chains=1, seed=seed, refresh=0)


@cache
def _load_stanli():
    _chain(stanli_model("parameters { real a; } model { a ~ normal(0, 1); }", {}), 1)


def _sample(text, data, elements, limit, path):
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, limit)
    started = time.process_time()
    model = stanli_model(text, data)
    reading, sampling, chains = time.process_time() - started, 0, []
    while len(chains) < CHAINS and sampling < _ENOUGH_SECONDS:
        started = time.process_time()
        fit = _chain(model, 1 + len(chains))
        sampling += time.process_time() - started
        chains.append(fits.columns(fit.draws, elements))
        with replacing(path) as draft, draft.open("wb") as file:
            np.savez(file, seconds=sampling + reading * len(chains) / CHAINS, draws=np.concatenate(chains))


def run_stanli(text, data, elements, limit, folder):
    """Raises a RuntimeError if stanli fails."""
    path = folder / f"run-{hashlib.sha256(json.dumps([text, data, elements]).encode()).hexdigest()}.npz"
    saved = dict(np.load(path)) if path.exists() else {"seconds": 0}
    if "draws" not in saved and saved["seconds"] < limit:
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(path, seconds=0)
        _load_stanli()
        child = multiprocessing.get_context("fork").Process(
            target=_sample, args=(text, data, elements, limit, path)
        )
        child.start()
        child.join()
        saved = dict(np.load(path))
        if "draws" not in saved:
            if child.exitcode != -signal.SIGPROF:
                raise RuntimeError("stanli failed")
            np.savez(path, seconds=limit)
            saved["seconds"] = limit
    return Run(float(saved["seconds"]), saved.get("draws"))
