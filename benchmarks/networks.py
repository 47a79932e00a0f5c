"""Time exact queries on discrete Bayesian networks against pgmpy's variable elimination.

    python benchmarks/networks.py [FILE.bif ...]

With no files, alarm and hepar2 come from the folder named by CONJUGO_REFERENCE_DATA. Each query has a random
target and evidence taken from a random draw, and is timed once, so nothing is asked twice. "first" is the
median over freshly read networks of the very first query, with whatever set-up it needs. Times are
processor times, and leave out reading the file.
"""

import os
import sys
from functools import cache
from pathlib import Path
from statistics import median
from time import process_time

import numpy as np

from conjugo.network import Network

QUERIES = 500
BLOCK = 25
FRESH_NETWORKS = 15
OBSERVED = (0, 1, 3, 5, 10)


def questions(network):
    rng = np.random.default_rng(1)
    for number, row in enumerate(network.sample(QUERIES, seed=1).to_dict("records")):
        target, *observed = rng.permutation(network.variables).tolist()
        yield target, {name: row[name] for name in observed[: OBSERVED[number % len(OBSERVED)]]}


def conjugo_engine(path):
    """Reads the file, untimed, and returns a function that sets up and returns the query function."""
    network = Network.read(path)
    return lambda: network.query


@cache
def pgmpy_model(path):
    from pgmpy.readwrite import BIFReader

    return BIFReader(str(path)).get_model()


def pgmpy_engine(path):
    from pgmpy.inference import VariableElimination

    model = pgmpy_model(path).copy()

    def prepare():
        engine = VariableElimination(model)

        def query(target, evidence):
            factor = engine.query([target], evidence, show_progress=False)
            return dict(zip(factor.state_names[target], factor.values, strict=True))

        return query

    return prepare


def measure(path, asked):
    """For each engine: the answers, the mean seconds per query, and the median seconds to a first answer.

    The engines take turns, so that a change in the machine's load falls on both.
    """
    engines = conjugo_engine, pgmpy_engine
    firsts, totals, answers = ([], []), [0.0, 0.0], ([], [])
    for question in asked[:FRESH_NETWORKS]:
        for side, engine in enumerate(engines):
            prepare = engine(path)
            start = process_time()
            prepare()(*question)
            firsts[side].append(process_time() - start)
    queries = [engine(path)() for engine in engines]
    for block in range(0, len(asked), BLOCK):
        for side, query in enumerate(queries):
            start = process_time()
            answers[side].extend(query(*question) for question in asked[block : block + BLOCK])
            totals[side] += process_time() - start
    return [(answers[side], totals[side] / len(asked), median(firsts[side])) for side in (0, 1)]


def main(paths):
    print(f"{'network':<12}{'query':<7}{'conjugo ms':>11}{'pgmpy ms':>10}{'ratio':>7}{'largest gap':>13}")
    for path in paths:
        asked = list(questions(Network.read(path)))
        (ours, *our_times), (theirs, *their_times) = measure(path, asked)
        gap = max(abs(a[state] - b[state]) for a, b in zip(ours, theirs, strict=True) for state in a)
        for kind, mine, other in zip(("mean", "first"), our_times, their_times, strict=True):
            print(
                f"{path.stem:<12}{kind:<7}{mine * 1e3:>11.3f}{other * 1e3:>10.3f}"
                f"{other / mine:>7.1f}{gap:>13.1e}"
            )


if __name__ == "__main__":
    folder = Path(os.environ.get("CONJUGO_REFERENCE_DATA", Path(__file__).parents[2] / "shared")) / "networks"
    main([Path(name) for name in sys.argv[1:]] or [folder / "alarm.bif", folder / "hepar2.bif"])
