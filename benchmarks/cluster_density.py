"""Time a logistic regression whose rows stay on a local Dask cluster, with one worker and with two.

    python benchmarks/cluster_density.py --rows 4_000_000 --predictors 10

Workers start before the clock does, and make their own rows. The round trip is timed on a table so small
that its rows cost nothing. `fit` and `mle` include reading and compiling the rows.
"""

import argparse
import statistics
import time

import dask.dataframe as dd
import numpy as np
import pandas as pd

import conjugo as cj
from conjugo.cluster import RowObjective, local_client
from conjugo.inference.estimates.coordinates import Coordinates

CHAINS = 4


def simulate(number, rows, predictors):
    generator = np.random.default_rng([1, number])
    x = generator.normal(size=(rows, predictors))
    chance = 1 / (1 + np.exp(-x @ np.linspace(-0.5, 0.5, predictors)))
    return pd.DataFrame(x).add_prefix("x").assign(y=(generator.random(rows) < chance).astype(float))


def logistic(frame):
    model = cj.Model()
    x = model.data("x", frame[list(frame.columns[:-1])])
    level = model.param("level", cj.Normal(0, 2))
    slopes = model.param("slopes", cj.Normal(0, 2), shape=x.shape[1])
    model.observe("y", cj.Bernoulli(logit=level + x @ slopes), frame["y"])
    return model


def partitioned(rows, options):
    each, predictors = rows // options.partitions, options.predictors
    meta = simulate(0, 0, predictors)
    return logistic(dd.from_map(simulate, range(options.partitions), args=[each, predictors], meta=meta))


def seconds(job):
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


def pass_seconds(model, points, repeats):
    """The median time of one round trip with this many points."""
    structure = model.structure
    rows = RowObjective(structure, Coordinates(structure.parameters.values())).rows
    batch = np.random.default_rng(0).normal(size=(points, rows.space.dimension)) / 10
    rows.many(batch)
    times = [seconds(lambda: rows.many(batch)) for _ in range(repeats)]
    rows.team.close()
    return statistics.median(times)


def measure(workers, options):
    with local_client(workers, options.memory) as client, client.cluster:
        client.wait_for_workers(workers)
        small, large = partitioned(100 * options.partitions, options), partitioned(options.rows, options)
        times = {
            "round trip, no work": pass_seconds(small, CHAINS, 10 * options.repeats),
            "gradient at 1 point": pass_seconds(large, 1, options.repeats),
            f"gradients at {CHAINS} points": pass_seconds(large, CHAINS, options.repeats),
            "plan (a first pass)": seconds(large.plan),
            "mle": seconds(large.mle),
        }
        if options.draws:
            name = f"fit, {CHAINS} x {options.draws} draws"
            times[name] = seconds(lambda: large.fit(options.draws, CHAINS, seed=1, repair=False))
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--predictors", type=int, default=10)
    parser.add_argument("--partitions", type=int, default=16)
    parser.add_argument("--draws", type=int, default=200, help="0 leaves sampling out")
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--memory", default="3GB", help="the cap on each worker")
    options = parser.parse_args()
    one, two = measure(1, options), measure(2, options)
    print(f"{options.rows:,} rows, {options.predictors} predictors, {options.partitions} partitions")
    print(f"{'seconds':26}{'1 worker':>10}{'2 workers':>11}{'speed-up':>10}")
    for name in one:
        print(f"{name:26}{one[name]:10.4f}{two[name]:11.4f}{one[name] / two[name]:10.2f}")


if __name__ == "__main__":
    main()
