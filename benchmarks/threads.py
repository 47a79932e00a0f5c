"""The time of one gradient of a logistic regression: whole, and in blocks of rows on some threads.

python benchmarks/threads.py --rows 400_000 1_000_000
"""

import argparse
import time

import numpy as np

import conjugo as cj
from conjugo.codegen import compile_density
from conjugo.engines.threads import available_cores
from conjugo.inference.discrete import Unknowns
from conjugo.inference.row_blocks import BlockedTarget, row_blocks
from conjugo.numerics.density import Density

PREDICTORS, CALLS, ROUNDS = 10, 10, 15


def logistic(rows):
    generator, model = np.random.default_rng(1), cj.Model()
    x = model.data("x", generator.normal(size=(rows, PREDICTORS)))
    slopes = model.param("slopes", cj.Normal(0, 1), shape=PREDICTORS)
    model.observe("y", cj.Bernoulli(logit=x @ slopes), generator.integers(2, size=rows))
    return Unknowns(model.structure)


def milliseconds(target):
    """The quickest of several rounds, by the wall clock and in processor time."""
    density, points = Density(target.instance(), PREDICTORS), np.full((CALLS, PREDICTORS), 0.1)
    rounds = []
    for _ in range(ROUNDS):
        start = np.array([time.perf_counter(), time.process_time()])
        density.evaluate(points)
        rounds.append([time.perf_counter(), time.process_time()] - start)
    wall, processor = np.min(rounds, axis=0) * 1000 / CALLS
    return f"{wall:.2f} ms ({processor:.2f} ms of processor time)"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[400_000, 1_000_000])
    for rows in parser.parse_args().rows:
        unknowns = logistic(rows)
        whole = compile_density(unknowns.log_density, unknowns.space.free)
        start = time.process_time()
        blocks = row_blocks(unknowns, whole.work)
        print(f"{rows:,} rows: {len(blocks)} blocks, made in {time.process_time() - start:.2f} s")
        print(f"  whole: {milliseconds(whole)}")
        for threads in sorted({1, 2, available_cores()}) if blocks else ():
            print(f"  threads={threads}: {milliseconds(BlockedTarget(blocks, threads=threads))}")


if __name__ == "__main__":
    main()
