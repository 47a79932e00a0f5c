"""The table of workloads."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from benchmarks.workloads import classic, field, latent
from benchmarks.workloads.problem import Problem


@dataclass(frozen=True)
class Workload:
    """Where the peers are slow they run fewer chains, and keep fewer draws in each."""

    group: str
    load: Callable[[], Problem]
    peer_chains: int = 4
    peer_draws: int = 1000


_GROUPS = {
    "tuned": {name: partial(classic.load, name) for name in classic.TUNED},
    "other": {name: partial(classic.load, name) for name in classic.OTHERS},
    "latent": latent.PROBLEMS,
    "field": {name: partial(field.load, name) for name in field.names() if "__" not in name},
    "spelling": {name: partial(field.load, name) for name in field.names() if "__" in name},
}
_DRAWS_OF_ONE_CHAIN = {
    1000: "radon wells mixture verbagg grouseticks immunisation wheeze epilepsy melanoma scottish-schools "
    "van-deaths brambles tree-rings volatility lotka mth gp_pois lsat occupancy grsm hier_2pl lda "
    "accel_splines state_space horseshoe hier_gp mixture_k bym2 prophet",
    500: "election",
    300: "poisgamma",
    200: "logit100k insteval star",
}
_SHORTER = {name: (1, draws) for draws, names in _DRAWS_OF_ONE_CHAIN.items() for name in names.split()}
WORKLOADS = {
    name: Workload(group, load, *_SHORTER.get(name, ()))
    for group, members in _GROUPS.items()
    for name, load in members.items()
}
