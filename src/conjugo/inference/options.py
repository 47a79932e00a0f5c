"""The settings of a fit, checked once."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError, check_count, unknown_name

SAMPLERS = ("auto", "nuts", "hmc", "gibbs", "metropolis", "laplace")


def entropy_of(seed: int | None) -> int:
    """The seed itself, or a fresh one that is short enough to print and pass back."""
    if seed is None:
        return int(np.random.default_rng().integers(2**53))
    check_count("seed", seed, 0)
    return int(seed)


@dataclass(frozen=True)
class Options:
    """See `Model.fit`."""

    seed: int
    draws: int = 1000
    chains: int = 4
    sampler: str = "auto"
    reduce: bool = True
    progress: bool | None = None
    warmup: int | None = None
    target_accept: float | None = None
    max_depth: int = 10
    steps: int | None = None
    threads: int | None = None
    repair: bool = True
    proposal: Any = None
    mapper: Any = None
    may_draw_fewer: bool = False  # than `draws`, if so many would not fit in a gigabyte

    def __post_init__(self) -> None:
        if self.sampler not in SAMPLERS:
            raise unknown_name("sampler", self.sampler, SAMPLERS)
        check_count("draws", self.draws)
        check_count("chains", self.chains)
        # An exact fit or a grid would ignore these, and a mistake in them should not depend on the plan.
        for name, least in {"warmup": 0, "max_depth": 1, "steps": 1, "threads": 1}.items():
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), least)
        if (accept := self.target_accept) is not None and not (isinstance(accept, Real) and 0 < accept < 1):
            raise ConjugoError(f"target_accept must lie between 0 and 1, such as 0.95, but it is {accept!r}.")
        if self.proposal is not None and self.sampler != "metropolis":
            raise ConjugoError('Only Metropolis-Hastings takes a proposal. Add sampler="metropolis".')

    @property
    def rewrites(self) -> bool:
        """A sampler that is named runs on the model as written."""
        return self.reduce and self.sampler == "auto"
