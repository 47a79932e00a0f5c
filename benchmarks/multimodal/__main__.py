"""Models with several modes, against quadrature: python -m benchmarks.multimodal [--cases 500]"""

import argparse
import sys
import time
from collections import defaultdict

import numpy as np

from benchmarks.multimodal.cases import KINDS, case, kind_of
from benchmarks.multimodal.truth import CHANCE_ERROR, LOG_ERROR
from benchmarks.multimodal.verdicts import CALLS, FALSE_ALARMS, examine

OUTCOMES = ("right", "not ok", "wrong and ok")  # a case takes the last that any of its calls has


def print_table(header, rows):
    print("\n|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for row in rows:
        print("|", " | ".join(map(str, row)), "|")


def examine_all(seeds, calls):
    results = defaultdict(list)
    for one in map(case, seeds):
        verdicts = examine(one, calls, FALSE_ALARMS / len(seeds))
        if not verdicts:
            continue
        outcome = max((verdict.outcome for verdict in verdicts), key=OUTCOMES.index)
        seconds = sum(verdict.seconds for verdict in verdicts)
        results[one.kind].append((outcome, seconds))
        if outcome != "right":
            faults = " | ".join(str(verdict) for verdict in verdicts if verdict.outcome != "right")
            print(f"{one.seed} {one.kind} ({one.description}) {seconds:.1f} s: {faults}", flush=True)
    results["all"] = [result for kind in results.values() for result in kind]
    rows = []
    for kind, found in results.items():
        outcomes, seconds = [outcome for outcome, _ in found], [spent for _, spent in found] or [0]
        rows.append(
            [kind, *map(outcomes.count, OUTCOMES), f"{np.median(seconds):.1f}", f"{max(seconds):.1f}"]
        )
    print_table(["Kind", "Right", "Not ok", "Wrong and ok", "Median CPU seconds", "Worst"], rows)
    print(f"\nThe chance that this run calls any right answer wrong is at most {FALSE_ALARMS}.")
    _, right, _, wrong, *_ = rows[-1]
    return wrong == 0 and right >= 0.95 * len(results["all"])


def check_truths(seeds):
    """Solve each case again with half the step, and compare."""
    results, agree = defaultdict(list), True
    for one in map(case, seeds):
        started = time.process_time()
        truth = one.truth
        seconds = time.process_time() - started
        finer = one.problem.solve(2, truth.cuts)
        chance = max(
            np.abs(np.subtract(truth.chances[name], finer.chances[name])).max() for name in truth.cuts
        )
        evidence = abs(truth.log_evidence - finer.log_evidence)
        maximum = abs(truth.maximum - finer.maximum) if truth.maximum_is_global else 0.0
        results[one.kind].append((truth.modes > 1, chance, evidence, maximum, seconds))
        if not (chance <= CHANCE_ERROR and evidence <= LOG_ERROR and maximum <= LOG_ERROR):
            agree = False
            changes = f"chance {chance:.2g}, evidence {evidence:.2g}, maximum {maximum:.2g}"
            print(f"{one.seed} {one.kind} ({one.description}): {changes}", flush=True)
    rows = []
    for kind, found in results.items():
        several, *changes, seconds = np.transpose(found)
        worst = [f"{change.max():.1g}" for change in changes]
        rows.append([kind, len(found), int(several.sum()), *worst, f"{seconds.mean():.2f}"])
    header = ["Kind", "Cases", "With several modes", "Largest change: chance", "Log evidence", "Maximum"]
    print_table([*header, "Mean CPU seconds"], rows)
    return agree


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.multimodal", description=__doc__)
    parser.add_argument("--cases", type=int, default=500, help="how many seeds, of which --kinds keeps some")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--calls", nargs="+", choices=CALLS, default=CALLS)
    parser.add_argument(
        "--truths", action="store_true", help="check the truths by halving the step, and fit nothing"
    )
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.cases)
    seeds = [seed for seed in seeds if kind_of(seed) in arguments.kinds]
    if not seeds:
        parser.error("none of these seeds is of those kinds")
    passed = check_truths(seeds) if arguments.truths else examine_all(seeds, arguments.calls)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
