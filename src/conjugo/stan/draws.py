"""A fit's draws in the CSV format of CmdStan."""

import csv
import itertools
from collections.abc import Iterator

import numpy as np

from conjugo import __version__
from conjugo.api import Fit
from conjugo.files import replacing
from conjugo.model.structure import total
from conjugo.stan.program import KEY

CHAIN = "{chain}"
_STATISTICS = {
    "accept_stat__": "acceptance_rate",
    "stepsize__": "step_size",
    "treedepth__": "tree_depth",
    "n_leapfrog__": "n_steps",
    "divergent__": "diverging",
    "energy__": "energy",
}


def chain_paths(path: str, chains: int) -> list[str]:
    """One file for each chain if the name has a place for its number, and else one for all."""
    return [path.replace(CHAIN, str(chain + 1)) for chain in range(chains)] if CHAIN in path else [path]


def _columns(fit: Fit) -> Iterator[tuple[list[str], np.ndarray]]:
    """Names, and their draws shaped (chain, draw, column). The first index runs fastest."""
    posterior = fit.posterior
    shape = posterior.sample.chains, posterior.sample.length
    density = total(term for term in posterior.plan.compact.terms if term.name != KEY)
    yield ["lp__"], posterior.evaluate(density)[..., None]
    for column, name in _STATISTICS.items():
        yield [column], np.broadcast_to(posterior.sample.stats.get(name, 0), shape)[..., None]
    for name in fit:
        draws = fit[name].draws
        places = itertools.product(*(range(1, length + 1) for length in draws.shape[:1:-1]))
        names = [".".join([name, *map(str, place[::-1])]) for place in places]
        yield names, draws.transpose(0, 1, *range(draws.ndim - 1, 1, -1)).reshape(*shape, -1)


def _settings(fit: Fit, chain: int, count: int) -> str:
    """Those that readers of the format look for."""
    return f"""\
# stan_version_major = 2
# stan_version_minor = 37
# stan_version_patch = 0
# model = conjugo_model
# conjugo_version = {__version__}
# method = sample (Default)
#   sample
#     num_samples = {count}
#     num_warmup = 0
#     save_warmup = 0
#     thin = 1
#     algorithm = hmc
#       hmc
#         engine = nuts
#           nuts
#             max_depth = {fit.options.max_depth}
# id = {chain}
# random
#   seed = {fit.posterior.sample.entropy % 2**31}
"""


def write_draws(fit: Fit, path: str) -> None:
    """A statistic that the fit's sampler does not have is 0."""
    names, parts = zip(*_columns(fit), strict=True)
    paths = chain_paths(path, fit.posterior.sample.chains)
    for number, target in enumerate(paths):
        chosen = slice(number, number + 1) if CHAIN in path else slice(None)
        table = np.concatenate([part[chosen] for part in parts], -1, dtype=float)
        with replacing(target) as draft, draft.open("w", newline="", encoding="ascii") as file:
            rows = table.reshape(-1, table.shape[-1])
            file.write(_settings(fit, number + 1, len(rows)))
            csv.writer(file, lineterminator="\n").writerow(itertools.chain(*names))
            np.savetxt(file, rows, "%.15g", ",")
