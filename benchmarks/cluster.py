"""Time one big table and many small fits on a local Dask cluster.

    python benchmarks/cluster.py table --rows 100_000_000
    python benchmarks/cluster.py segments --segments 1000 --rows 500

Workers start before the clock does. The table is written to a temporary folder and deleted afterwards.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd

import conjugo as cj
from conjugo.cluster import local_client

FORMULA = "y ~ x + (1 | g)"
ROWS_IN_FILE = 1_000_000


def simulate(rows, effects, generator, text=False):
    g, x = generator.integers(len(effects), size=rows), generator.normal(size=rows)
    y = 1 + effects[g] + 0.5 * x + generator.normal(size=rows)
    return pd.DataFrame({"y": y, "x": x, "g": pd.Series(g).map("group {}".format) if text else g})


def write_file(folder, number, rows, groups, text):
    effects = np.random.default_rng(0).normal(size=groups)
    simulate(rows, effects, np.random.default_rng([1, number]), text).to_parquet(
        folder / f"{number:05}.parquet"
    )


def by_hand(frame):
    model = cj.Model()
    g, x = model.group("g", frame["g"]), model.data("x", frame["x"])
    mu, slope = model.param("mu", cj.Normal(0, 10)), model.param("slope", cj.Normal(0, 10))
    tau, sigma = model.param("tau", cj.HalfNormal(2)), model.param("sigma", cj.HalfNormal(2))
    alpha = model.param("alpha", cj.Normal(mu, tau), dims="g")
    model.observe("y", cj.Normal(alpha[g] + slope * x, sigma), frame["y"])
    return model


def read_only(folder):
    """Dask reads all three columns into pandas and does nothing with them."""
    return dd.read_parquet(folder).map_partitions(lambda frame: pd.Series([len(frame)])).sum().compute()


def peak_megabytes():
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) // 1024


def processor_seconds(client):
    return time.process_time() + sum(client.run(time.process_time).values())


def timed(client, job):
    started, used = time.perf_counter(), processor_seconds(client)
    result = job()
    return time.perf_counter() - started, processor_seconds(client) - used, result


def table(client, options):
    with tempfile.TemporaryDirectory(dir=options.scratch) as name:
        folder = Path(name)
        sizes = np.diff([*range(0, options.rows, ROWS_IN_FILE), options.rows])
        client.gather(
            [
                client.submit(write_file, folder, number, rows, options.groups, options.text_labels)
                for number, rows in enumerate(sizes)
            ]
        )
        jobs = {
            "Dask reads the columns": lambda: read_only(folder),
            "regress on the folder": lambda: cj.regress(FORMULA, folder).fit(seed=1)["x"].mean(),
            "regress on a Dask frame": lambda: (
                cj.regress(FORMULA, dd.read_parquet(folder)).fit(seed=1)["x"].mean()
            ),
            "Model by hand": lambda: by_hand(dd.read_parquet(folder)).fit(seed=1)["slope"].mean(),
        }
        # The first round loads the libraries and warms the file cache, for every job alike.
        rounds = [[timed(client, job) for job in jobs.values()] for _ in range(1 + options.repeats)]
    print(
        f"{options.rows:,} rows, {options.groups:,} groups; medians of {options.repeats} runs after a first"
    )
    print(f"{'':26}{'first s':>9}{'wall s':>9}{'ratio':>7}{'CPU s':>8}{'ratio':>7}  result")
    times = [
        [statistics.median(run[kind] for run in runs[1:]) for kind in (0, 1)]
        for runs in zip(*rounds, strict=True)
    ]
    for name, (wall, used), (first, _, result) in zip(jobs, times, rounds[0], strict=True):
        ratios = wall / times[0][0], used / times[0][1]
        print(f"{name:26}{first:9.2f}{wall:9.2f}{ratios[0]:7.2f}{used:8.2f}{ratios[1]:7.2f}  {result:.6g}")
    if Path("/proc/self/status").exists():
        peaks = list(client.run(peak_megabytes).values())
        print(f"Peak memory in MB: workers {peaks}, driver {peak_megabytes()}")


def segments(client, options):
    generator = np.random.default_rng(0)
    frame = pd.concat(
        simulate(options.rows, generator.normal(size=options.groups), generator).assign(segment=number)
        for number in range(options.segments)
    )
    for formula in ("y ~ x", FORMULA):
        wall, used, fits = timed(client, lambda f=formula: cj.fit_each(f, frame, by="segment", seed=1))
        passed = int(fits.groupby("segment")["ok"].first().sum())
        print(
            f"{formula}: {options.segments:,} segments of {options.rows:,} rows in {wall:.1f} s "
            f"({used:.1f} s of CPU); {passed:,} pass their diagnostics"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--memory", default="1GB", help="the cap on each worker")
    commands = parser.add_subparsers(required=True)
    big = commands.add_parser("table")
    big.add_argument("--rows", type=int, default=100_000_000)
    big.add_argument("--groups", type=int, default=1000)
    big.add_argument("--repeats", type=int, default=3)
    big.add_argument("--text-labels", action="store_true")
    big.add_argument("--scratch", help="where to write the table")
    big.set_defaults(run=table)
    many = commands.add_parser("segments")
    many.add_argument("--segments", type=int, default=1000)
    many.add_argument("--rows", type=int, default=500)
    many.add_argument("--groups", type=int, default=10)
    many.set_defaults(run=segments)
    options = parser.parse_args()
    options.run(local_client(options.workers, options.memory), options)


if __name__ == "__main__":
    main()
