"""Making no more draws than a question needs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from conjugo.ir import Array
from conjugo.results import Posterior

NUMBERS = 1 << 22  # in the draws of one variable, unless that leaves too few of them
FEWEST_DRAWS = 400


def evenly_spaced(total: int, count: int) -> np.ndarray:
    return np.linspace(0, total - 1, count).round().astype(int)


def with_draws(posterior: Posterior, count: int) -> Posterior:
    """With `count` draws, evenly spaced through the chains. Only an exact fit can have more than it had."""
    sample = posterior.sample
    if count == sample.count or (posterior.plan.sampled and count > sample.count):
        return posterior
    rows = evenly_spaced(sample.count, count)
    values = {
        name: draws[rows] for name, draws in posterior.values(posterior.plan.reduced.parameters).items()
    }
    return Posterior(posterior.plan, replace(sample, chains=1, length=count, values=values, stats={}))


def thinned(posterior: Posterior, size: int) -> Posterior:
    """With few enough draws to restore so many elements quickly."""
    return with_draws(posterior, min(posterior.sample.count, max(FEWEST_DRAWS, NUMBERS // max(size, 1))))


def generator(posterior: Posterior) -> np.random.Generator:
    """The same fit always gives the same answer, from numbers that the fit itself did not use."""
    return np.random.default_rng([posterior.sample.entropy, 21])


@dataclass(frozen=True)
class Draws:
    """Joint draws of some variables, each shaped (count, ...)."""

    values: Mapping[str, Array]
    count: int

    @classmethod
    def of(cls, posterior: Posterior, names: Iterable[str]) -> "Draws":
        return cls(posterior.values(names), posterior.sample.count)

    def __getitem__(self, rows: slice | np.ndarray) -> "Draws":
        count = len(np.arange(self.count)[rows])
        return Draws({name: draws[rows] for name, draws in self.values.items()}, count)

    def at_most(self, count: int) -> "Draws":
        return self if count >= self.count else self[evenly_spaced(self.count, count)]

    def blocks(self, length: int) -> Iterable["Draws"]:
        length = max(1, length)
        return (self[start : start + length] for start in range(0, self.count, length))
