"""Running JAGS from its command line. Results are kept on disk, so each run is made once."""

import hashlib
import resource
import signal
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

CHAINS, MOST_KEPT = 2, 20_000  # in a chain
_MOST_SECONDS = 20


class JagsError(Exception):
    pass


class TooSlowError(JagsError):
    pass


class Run(NamedTuple):
    draws: dict  # shaped (chain, draw), by element
    seconds: float


def dump(data):
    """Numbers by name, in R's dump format."""
    lines = []
    for name, value in data.items():
        array = np.asarray(value, float)
        numbers = ", ".join("NA" if np.isnan(x) else repr(float(x)) for x in array.reshape(-1, order="F"))
        sizes = ", ".join(map(str, array.shape))
        text = f"structure(c({numbers}), .Dim = c({sizes}))" if array.ndim > 1 else f"c({numbers})"
        lines.append(f'"{name}" <- {text}\n')
    return "".join(lines)


def _seconds_of(script, folder):
    (folder / "run.cmd").write_text("\n".join([*script, "exit", ""]))
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(
        ["jags", "run.cmd"],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
        preexec_fn=partial(resource.setrlimit, resource.RLIMIT_CPU, (_MOST_SECONDS, _MOST_SECONDS)),
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode == -signal.SIGKILL:
        raise TooSlowError(f"It ran for over {_MOST_SECONDS} seconds.")
    if done.returncode:
        raise JagsError(" ".join((done.stderr or done.stdout).split())[:200])
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _read_coda(folder):
    chains = np.stack([np.loadtxt(folder / f"CODAchain{at + 1}.txt", usecols=1) for at in range(CHAINS)])
    index = (line.split() for line in (folder / "CODAindex.txt").read_text().splitlines())
    return {name: chains[:, int(first) - 1 : int(last)] for name, first, last in index}


def run_jags(text, data, monitors, *, inits=None, modules=(), burn_in=1000, iterations=10_000, cache=None):
    """The seconds are processor time from start to exit, without that of writing the draws as text."""
    script = [*(f"load {one}" for one in modules), 'model in "model.bug"', 'data in "data.R"']
    script.append(f"compile, nchains({CHAINS})")
    files = {"model.bug": text + "\n", "data.R": dump(data or {"unused": 0})}
    for chain in range(1, CHAINS + 1):
        seed = f'".RNG.name" <- "base::Mersenne-Twister"\n".RNG.seed" <- {chain}\n'
        files[f"inits{chain}.R"] = dump(inits or {}) + seed
        script.append(f'parameters in "inits{chain}.R", chain({chain})')
    script += ["initialize", f"update {burn_in}"]
    script += [f"monitor {one}, thin({-(-iterations // MOST_KEPT)})" for one in monitors]
    script.append(f"update {iterations}")
    key = hashlib.sha256(repr((script, files)).encode()).hexdigest()[:32]
    kept = cache and Path(cache) / f"jags-{key}.npz"
    if kept:
        kept.parent.mkdir(parents=True, exist_ok=True)
    if kept and kept.with_suffix(".slow").exists():
        raise TooSlowError(kept.with_suffix(".slow").read_text())
    if kept and kept.exists():
        saved = dict(np.load(kept))
        seconds = float(saved.pop(" seconds"))
        return Run(saved, seconds)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, content in files.items():
            (folder / file).write_text(content)
        try:
            seconds, draws = _seconds_of([*script, "coda *"], folder), _read_coda(folder)
        except TooSlowError as error:
            if kept:
                kept.with_suffix(".slow").write_text(str(error))
            raise
        if kept and seconds < 1e-5 * sum(one.size for one in draws.values()):  # writing took a tenth or more
            seconds = _seconds_of(script, folder)
    if kept:
        np.savez(kept, **draws, **{" seconds": seconds})
    return Run(draws, seconds)
