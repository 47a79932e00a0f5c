"""Time maximum likelihood fits of linear mixed models, against statsmodels' MixedLM.

    python benchmarks/estimates.py [--peer-python PYTHON] [--radon FILE]

The peer runs in its own interpreter, which must have statsmodels. Times are wall times, from a data
frame in memory. To leave out imports, each side first fits another model. `--radon` names a CSV file with
the columns log_radon, floor and county; without it, data of the same size are simulated.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

REPEATS = 5


def radon_like(generator: np.random.Generator) -> pd.DataFrame:
    county = generator.choice(386, 12_573, p=generator.dirichlet(np.full(386, 0.8)))
    floor = generator.binomial(1, 0.35, len(county))
    mean = 1.2 - 0.7 * floor + generator.normal(0, 0.5, 386)[county]
    return pd.DataFrame({"log_radon": generator.normal(mean, 0.9), "floor": floor, "county": county})


def crossed(generator: np.random.Generator) -> pd.DataFrame:
    student, lecturer = (generator.integers(levels, size=75_000) for levels in (3000, 1000))
    x = generator.normal(size=len(student))
    effects = generator.normal(0, 0.4, 3000)[student] + generator.normal(0, 0.6, 1000)[lecturer]
    y = generator.normal(3 + 0.2 * x + effects, 1.2)
    return pd.DataFrame({"y": y, "passed": y > 3, "x": x, "student": student, "lecturer": lecturer})


def ours(frame: pd.DataFrame, fixed: str = "floor") -> float:
    import conjugo as cj

    return cj.regress(f"log_radon ~ {fixed} + (1 | county)", frame).empirical_bayes().objective


def theirs(frame: pd.DataFrame, fixed: str = "floor") -> float:
    from statsmodels.formula.api import mixedlm

    return float(mixedlm(f"log_radon ~ {fixed}", frame, groups=frame["county"]).fit(reml=False).llf)


def timed(side: str, path: str) -> None:
    fit, frame, seconds = {"conjugo": ours, "statsmodels": theirs}[side], pd.read_csv(path), []
    fit(frame[::10], "1")
    for _ in range(1 + REPEATS):
        start = time.perf_counter()
        objective = fit(frame)
        seconds.append(time.perf_counter() - start)
    print(json.dumps({"first": seconds[0], "again": float(np.median(seconds[1:])), "objective": objective}))


def compare(path: str, peer_python: str) -> None:
    found = {}
    for side, python in (("conjugo", sys.executable), ("statsmodels", peer_python)):
        output = subprocess.run(
            [python, __file__, "--side", side, "--radon", path], capture_output=True, text=True
        )
        if output.returncode:
            sys.exit(output.stderr)
        found[side] = one = json.loads(output.stdout)
        print(
            f"{side:12} first {one['first']:.3f} s, again {one['again']:.3f} s, log L {one['objective']:.4f}"
        )
    print(
        ", ".join(
            f"{key}: {found['statsmodels'][key] / found['conjugo'][key]:.1f}x" for key in ("first", "again")
        )
    )


def time_crossed() -> None:
    import conjugo as cj

    frame = crossed(np.random.default_rng(1))
    for response, family in (("y", "normal"), ("passed", "bernoulli")):
        start = time.perf_counter()
        estimate = cj.regress(
            f"{response} ~ x + (1 | student) + (1 | lecturer)", frame, family
        ).empirical_bayes()
        sds = ", ".join(f"{estimate[f'sd(Intercept|{group})']:.3f}" for group in ("student", "lecturer"))
        print(f"crossed, {family}: {time.perf_counter() - start:.1f} s, sds {sds}, ok {estimate.ok}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--radon")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        timed(arguments.side, arguments.radon)
        return
    with tempfile.TemporaryDirectory() as folder:
        radon_like(np.random.default_rng(0)).to_csv(simulated := Path(folder, "radon.csv"))
        compare(arguments.radon or str(simulated), arguments.peer_python)
    time_crossed()


if __name__ == "__main__":
    main()
