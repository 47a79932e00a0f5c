"""Latent Gaussian models beside R, and at large sizes: python -m benchmarks.latent [r] [large]

Times are processor seconds, from building the model to having its diagnostics.
"""

import argparse
import subprocess
import sys

from benchmarks.latent import with_r
from benchmarks.latent.large import LARGE
from benchmarks.meters import timed
from benchmarks.tables import print_header, print_row
from benchmarks.workloads.latent import grouseticks, volatility

PARTS = ("r", "large")


def beside_r(names, seed):
    print_header(
        "Data",
        "R's fit",
        "Its log likelihood",
        "`empirical_bayes()`",
        "Its log likelihood",
        "1,000 effective draws",
    )
    for name in (one for one in with_r.FORMULAS if not names or one in names):
        if cells := with_r.beside_point_estimate(name, seed):
            print_row(name, *cells)
    if (not names or "volatility" in names) and (other := with_r.stochvol(seed)):
        verdict, seconds = timed(lambda: volatility().model().fit(seed=seed).diagnostics)
        own = 1000 * seconds / verdict.min_ess
        print(f"\nVolatility, 1,000 effective draws: stochvol {other:.2g}, conjugo {own:.2g}.")


def at_large_sizes(names, _seed):
    print_header(
        "Model", "Share of the full size", "Wall seconds", "Processor seconds", "MB", "Smallest ESS", "ok"
    )
    for name in (one for one in LARGE if not names or one in names):
        for share in ("0.1", "1"):
            command = [sys.executable, "-m", "benchmarks.latent.large", name, share]
            print_row(name, share, *subprocess.check_output(command, text=True).split())


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.latent", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--only", nargs="+", default=[])
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    first = grouseticks().model()  # so that imports and the one-time compile are left out
    first.fit(draws=20, repair=False)
    first.empirical_bayes()
    for name, run in zip(PARTS, (beside_r, at_large_sizes), strict=True):
        if name in (arguments.parts or PARTS):
            run(arguments.only, arguments.seed)


if __name__ == "__main__":
    main()
