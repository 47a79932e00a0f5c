"""The BUGS programs in a folder, each with what a JAGS script beside it says, if one names it."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from conjugo.programs.data import parse_data

_MOST_ITERATIONS = 50_000


def _read(path):
    return {} if path is None or not path.exists() else parse_data(path.read_text(), path.name)


class Example(NamedTuple):
    name: str
    program: Path
    data_file: Path | None
    inits_file: Path | None = None
    results_file: Path | None = None
    monitors: tuple = ()
    modules: tuple = ()
    burn_in: int = 1000
    iterations: int = 10_000

    def data(self):
        return _read(self.data_file)

    def inits(self):
        return _read(self.inits_file)

    def published(self):
        """Each element's mean and sd, from a summary by R's coda."""
        table = _read(self.results_file).get("benchstats")
        if table is None:
            return {}
        names = re.findall(r'"([^"]+)"', self.results_file.read_text().partition("imnames")[2])
        rows = zip(names or self.monitors, np.atleast_2d(table), strict=False)
        return {name: (row[0], row[1]) for name, row in rows}


def _scripted(example, script):
    text = re.sub(r"(?s)/\*.*?\*/", "", script.read_text())

    def named(pattern):
        found = re.search(rf'(?m)^(?:{pattern}) in "?([^\s",]+)', text)
        return found and script.with_name(found[1])

    if named("model") != example.program:
        return None
    *burn_in, iterations = map(int, re.findall(r"(?m)^update\s+(\d+)", text) or [example.iterations])
    monitors = re.findall(r"(?m)^monitor\s+([\w.]+(?:\[[\d,]+\])?)", text)
    return example._replace(
        data_file=named("data"),
        inits_file=named("inits|parameters"),
        results_file=script.with_name(f"bench-{script.stem.removeprefix('no')}.R"),
        monitors=tuple(one for one in monitors if one != "deviance"),
        modules=tuple(one for one in re.findall(r"(?m)^load\s+(\w+)", text) if one != "dic"),
        burn_in=sum(burn_in) or example.burn_in,
        iterations=min(iterations, _MOST_ITERATIONS),
    )


def _example(program):
    beside = [program.with_name(program.stem + end) for end in (".json", ".data.R", "-data.R", ".R")]
    data = next((path for path in [*beside, *sorted(program.parent.glob("*-data.R"))] if path.exists()), None)
    example = Example(
        f"{program.parent.name}/{program.stem}", program, data, program.with_name(f"{program.stem}-inits.R")
    )
    scripts = sorted(program.parent.glob("*.cmd"), key=lambda path: (not path.stem.startswith("test"), path))
    return next(filter(None, (_scripted(example, script) for script in scripts)), example)


def examples_in(folder):
    return sorted(_example(path) for path in Path(folder).rglob("*.bug"))
