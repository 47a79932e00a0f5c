"""Stan programs against stanli, or BUGS against JAGS: python -m benchmarks.programs FOLDER [--fit [--speed]]"""

import argparse
import re
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.programs import bugs, densities, fits
from benchmarks.programs.bugs_folder import examples_in
from benchmarks.programs.folder import cases_in
from conjugo.errors import ConjugoError
from conjugo.stan.program import Reading

TOLERANCE, SOLVER_TOLERANCE = 1e-8, 1e-3


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells):
    print_row(*cells)
    print("|---" * len(cells) + "|")


def check_density(case, cache):
    """Whether it matches."""
    data, text, started = case.data(), case.program.read_text(), time.process_time()
    try:
        reading = Reading(case.program, data)
    except ConjugoError as error:
        return print_row(case.name, f"no: {error}", "", "", "", "")
    seconds = f"{time.process_time() - started:.2f}"
    try:
        density, gradient, quantities = densities.errors(reading, densities.cached_values(text, data, cache))
    except (RuntimeError, ValueError) as error:
        return print_row(case.name, f"not compared: {str(error).splitlines()[0]}", seconds, "", "", "")
    tolerance = SOLVER_TOLERANCE if re.search(r"\b(integrate_)?ode_\w+ *\(", text) else TOLERANCE
    matches = max(density, gradient) <= tolerance
    differing = ", ".join(name for name, error in quantities.items() if error > tolerance)
    print_row(
        case.name, "yes" if matches else "differs", seconds, f"{density:.0e}", f"{gradient:.0e}", differing
    )
    return matches


def check_fit(case, seconds_allowed, with_speed):
    """The verdict, and how many times stanli's speed it has."""
    data, reference = case.data(), case.reference() if case.reference_file else {}
    try:
        with fits.within(seconds_allowed):
            fit, ok, elements, draws, seconds, cost = fits.fit_ours(case, data, list(reference))
    except (ConjugoError, fits.OutOfTime) as error:
        verdict = "failed" if isinstance(error, ConjugoError) else "out of time"
        print_row(case.name, f"{verdict} {error}", *[""] * 6)
        return verdict, None
    score = fits.largest_score(draws, np.stack(list(reference.values()), -1)) if reference else np.nan
    verdict = "not ok" if not ok else "wrong and ok" if score > fits.WRONG else "ok"
    theirs = fits.cost_of_stanli(case, data, elements) if with_speed else np.nan
    numbers = [f"{score:.1f}", f"{seconds:.2f}", f"{cost:.3f}", f"{theirs:.3f}", f"{theirs / cost:.1f}"]
    print_row(case.name, verdict, fit.posterior.sample.method, *(one.replace("nan", "") for one in numbers))
    return verdict, theirs / cost if with_speed else None


def print_totals(verdicts, ratios):
    print("\n" + ", ".join(f"{verdicts.count(word)} {word}" for word in sorted(set(verdicts))) + ".")
    if ratios := [ratio for ratio in ratios if ratio]:
        print(f"The ratios have geometric mean {np.exp(np.log(ratios).mean()):.1f}, over {len(ratios)} fits.")


def compare_with_jags(examples, options):
    print_header(*bugs.COLUMNS)
    verdicts, ratios = [], []
    for cells, ratio in bugs.rows(examples, options):
        print_row(*cells)
        verdicts.append(cells[1])
        ratios.append(ratio)
    print_totals(verdicts, ratios)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="posteriordb, or any folder of name.stan or name.bug, with their data")
    parser.add_argument("--only", default="", help="a pattern for the names to run")
    parser.add_argument("--fit", action="store_true", help="fit each, against its reference draws")
    parser.add_argument("--speed", action="store_true", help="with --fit, time stanli too")
    parser.add_argument("--seconds", type=float, default=120, help="processor time allowed for one fit")
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "conjugo-stanli")
    parser.add_argument("--seed", type=int, default=1, help="for the fits of BUGS programs")
    options = parser.parse_args()
    if examples := examples_in(options.folder):
        compare_with_jags(examples, options)
        return
    cases = [
        one
        for one in cases_in(options.folder, with_references=options.fit)
        if re.search(options.only, one.name)
    ]
    if not options.fit:
        print_header("Program", "Matches", "Seconds to read", "Density", "Gradient", "Quantities that differ")
        matched = sum(bool(check_density(case, options.cache)) for case in cases)
        print(f"\n{matched} of {len(cases)} load and match.")
        return
    print_header(
        "Posterior", "Verdict", "Method", "Largest z", "Seconds", "Per 1,000 draws", "stanli", "Ratio"
    )
    verdicts, ratios = zip(*(check_fit(case, options.seconds, options.speed) for case in cases), strict=True)
    print_totals(verdicts, ratios)


if __name__ == "__main__":
    main()
