"""Latent Gaussian models beside their peers: python -m benchmarks.latent [stanli] [r] [large]

Times are processor seconds, from building the model to having its diagnostics.
"""

import argparse
import subprocess
import sys

import numpy as np

from benchmarks.latent import with_r
from benchmarks.latent.large import LARGE
from benchmarks.latent.with_r import timed
from benchmarks.latent.workloads import WORKLOADS, grouseticks
from conjugo.results.convergence import convergence

PARTS = ("stanli", "r", "large")


def _row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def _header(*names):
    print()
    _row(*names)
    print("|---" * len(names) + "|")


def _by_stanli(workload, draws, seed):
    """One chain, which warms up for as many draws as it keeps."""
    import stanli

    def sample():
        model = stanli.Model(stan_code=workload.program, data=workload.fields, fast_math=True)
        return model.sample(seed=seed, chains=1, warmup=draws, samples=draws, refresh=0)

    fit, seconds = timed(sample)
    values = {name: fit.draws(name).reshape(1, draws, -1) for name in fit.variables}
    return 1000 * seconds / convergence(np.concatenate(list(values.values()), 2)).ess_bulk.min(), values


def _gap(fit, values):
    """The largest between the two means of a scale, in standard errors."""
    gaps = []
    for name in (one for one in values if one.startswith(("sd", "sigma"))):
        both = values[name], fit[name].draws[:, :, None]
        gaps.append(
            abs(both[0].mean() - both[1].mean()) / np.hypot(*(convergence(one).mcse_mean[0] for one in both))
        )
    return max(gaps)


def beside_stanli(names, seed):
    _header("Workload", "Latent numbers", "conjugo", "ok", "stanli", "Lead", "Gap")
    leads = []
    for name in (one for one in WORKLOADS if not names or one in names):
        make, draws = WORKLOADS[name]
        workload = make()

        def fitted(workload=workload):
            fit = workload.model().fit(seed=seed)
            return fit, fit.diagnostics

        (fit, verdict), seconds = timed(fitted)
        sampled = [fit[one].draws for one in fit.plan.sampled]
        columns = np.concatenate([one.reshape(*one.shape[:2], -1) for one in sampled], 2)
        own = 1000 * seconds / convergence(columns).ess_bulk.min()
        peer, values = _by_stanli(workload, draws, seed)
        leads.append(peer / own)
        size = sum(one.symbol.size for one in fit.plan.model.parameters.values() if one.shape)
        cells = f"{size:,}", f"{own:.2g}", "yes" if verdict.ok else "no", f"{peer:.3g}", f"{leads[-1]:.0f}x"
        _row(name, *cells, f"{_gap(fit, values):.1f}")
        if name == "volatility" and (other := with_r.stochvol(seed)):
            _row("volatility, beside stochvol", *cells[:3], f"{other:.3g}", f"{other / own:.0f}x", "")
    print(f"\nGeometric mean lead over stanli: {np.exp(np.log(leads).mean()):.0f}x.")


def beside_r(names, seed):
    _header(
        "Data",
        "R's fit",
        "Its log likelihood",
        "`empirical_bayes()`",
        "Its log likelihood",
        "1,000 effective draws",
    )
    for name in (one for one in with_r.FORMULAS if not names or one in names):
        if cells := with_r.beside_point_estimate(name, seed):
            _row(name, *cells)


def at_large_sizes(names, _seed):
    _header(
        "Model", "Share of the full size", "Wall seconds", "Processor seconds", "MB", "Smallest ESS", "ok"
    )
    for name in (one for one in LARGE if not names or one in names):
        for share in ("0.1", "1"):
            command = [sys.executable, "-m", "benchmarks.latent.large", name, share]
            _row(name, share, *subprocess.check_output(command, text=True).split())


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.latent", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--only", nargs="+", default=[])
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    first = grouseticks().model()  # so that imports and the one-time compile are left out
    first.fit(draws=20, repair=False)
    first.empirical_bayes()
    for name, run in zip(PARTS, (beside_stanli, beside_r, at_large_sizes), strict=True):
        if name in (arguments.parts or PARTS):
            run(arguments.only, arguments.seed)


if __name__ == "__main__":
    main()
