"""Each tool's version of the workloads.

A module has `MODELS` by name, and `run(problem, chains, draws, seed, **mode)`. That gives a `Result`, or
None if the tool has no such model. "trivial" is run first, so that no workload pays for loading the tool.
"""

from typing import NamedTuple

# The package that each tool needs, its module here, and its mode.
TOOLS = {
    "conjugo": ("conjugo", "conjugo", {}),
    "conjugo Gibbs": ("conjugo", "conjugo", {"sampler": "gibbs"}),
    "conjugo Stan": ("conjugo", "conjugo", {"from_stan": True}),
    "stanli": ("stanli", "stanli", {}),
    "stanli fast": ("stanli", "stanli", {"fast_math": True}),
    "nutpie": ("nutpie", "pymc", {}),
    "nutpie low-rank": ("nutpie", "pymc", {"low_rank_modified_mass_matrix": True}),
    "walnutpie": ("walnutpie", "pymc", {"walnuts": True}),
    "NumPyro": ("numpyro", "numpyro", {}),
    "JAGS": ("jags", "jags", {}),
}


class Result(NamedTuple):
    """`values` are shaped (chain, draw, ...). The seconds of `setup` serve any number of chains."""

    values: dict
    seconds: float
    setup: float = 0.0
    divergences: int = 0
    ok: bool | None = None  # the tool's own verdict, if it gives one
