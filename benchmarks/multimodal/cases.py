"""From a seed to a model and its truth, which is cached on disk."""

import hashlib
import json
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from benchmarks.multimodal import grid, groups, likelihoods, models, truth

KINDS = {
    "normal-cycle": partial(models.cycle, family="normal"),
    "count-cycle": partial(models.cycle, family="count"),
    "binary-cycle": partial(models.cycle, family="binary"),
    "spectral-line": models.spectral_line,
    "broken-stick": models.broken_stick,
    "window": models.window,
    "heavy-tailed-groups": models.heavy_tailed_groups,
    "exponentials": models.exponentials,
}


def _cache_folder():
    """A folder named after all that a truth depends on."""
    sources = [Path(module.__file__).read_text() for module in (grid, groups, likelihoods, models, truth)]
    digest = hashlib.sha256(repr([sources, list(KINDS), np.__version__]).encode()).hexdigest()
    return user_cache_path("conjugo-benchmarks") / f"multimodal-{digest[:12]}"


@dataclass
class Case:
    seed: int
    kind: str
    description: str
    model: object
    problem: object  # the same posterior in NumPy
    readers: dict

    @cached_property
    def truth(self):
        path = _cache_folder() / f"{self.seed}.json"
        try:
            return truth.Truth(**json.loads(path.read_text()))
        except (FileNotFoundError, json.JSONDecodeError):
            found = self.problem.solve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(found)))
        return found

    def draws(self, fit, name):
        return self.readers[name](fit) if name in self.readers else fit[name].draws


def kind_of(seed):
    return list(KINDS)[seed % len(KINDS)]


def seeds_of(kind, count):
    """The first seeds of a kind."""
    return [seed for seed in range(count * len(KINDS)) if kind_of(seed) == kind]


def case(seed):
    draft = models.Draft(np.random.default_rng(seed))
    problem = KINDS[kind_of(seed)](draft)
    return Case(seed, kind_of(seed), ", ".join(draft.choices), draft.model, problem, draft.readers)
