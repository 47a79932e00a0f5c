"""The programs in a folder: posteriordb's, or each name.stan with the name.json or name.data.R beside it."""

import json
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from conjugo.programs.data import parse_data


class Case(NamedTuple):
    name: str
    program: Path
    data_file: Path | None
    reference_file: Path | None = None

    def data(self):
        data = {} if self.data_file is None else parse_data(_text(self.data_file), self.data_file.name)
        return {name: _as_json(value) for name, value in data.items()}

    def reference(self):
        """Draws shaped (chain, draw), by element, if there are any."""
        if self.reference_file is None:
            return {}
        chains = json.loads(_text(self.reference_file))
        return {name: np.array([chain[name] for chain in chains]) for name in chains[0]}


def _as_json(value):
    """R's numbers are read as floats, and stanli wants an int written as one."""
    if not isinstance(value, np.ndarray):
        return value
    return (value.astype(int) if np.isfinite(value).all() and (value % 1 == 0).all() else value).tolist()


def _text(path):
    if path.suffix != ".zip":
        return path.read_text()
    with zipfile.ZipFile(path) as archive:
        return archive.read(archive.namelist()[0]).decode()


def _existing(*paths):
    return next((path for path in paths if path.exists()), None)


def _of_posteriordb(root, with_references):
    """Each program once, on its smallest data; or every posterior that has reference draws."""
    found = []
    for path in sorted(root.glob("posteriors/*.json")):
        entry = json.loads(path.read_text())
        data = _existing(root / f"data/data/{entry['data_name']}.json.zip")
        draws = _existing(
            root / f"reference_posteriors/draws/draws/{entry['reference_posterior_name']}.json.zip"
        )
        name = path.stem if with_references else entry["model_name"]
        if data and (draws or not with_references):
            found.append(Case(name, root / f"models/stan/{entry['model_name']}.stan", data, draws))
    found.sort(key=lambda case: -case.data_file.stat().st_size)
    return sorted({case.name: case for case in found}.values())


def cases_in(folder, *, with_references=False):
    root = _existing(Path(folder) / "posterior_database", Path(folder))
    if (root / "posteriors").is_dir():
        return _of_posteriordb(root, with_references)
    return [
        Case(
            str(path.relative_to(root).with_suffix("")),
            path,
            _existing(*(path.with_suffix(end) for end in (".json", ".data.json", ".data.R"))),
        )
        for path in sorted(root.rglob("*.stan"))
    ]
