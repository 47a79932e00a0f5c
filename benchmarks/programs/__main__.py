"""Stan against stanli, or BUGS against JAGS: python -m benchmarks.programs FOLDER [--fit [--speed]]"""

import argparse
import re
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.programs import bugs, densities, stan
from benchmarks.programs.bugs_folder import examples_in
from benchmarks.programs.folder import cases_in
from benchmarks.tables import print_header, print_row
from conjugo.errors import ConjugoError
from conjugo.stan.program import Reading

TOLERANCE, SOLVER_TOLERANCE = 1e-8, 1e-3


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


def print_totals(verdicts, ratios):
    print("\n" + ", ".join(f"{verdicts.count(word)} {word}" for word in sorted(set(verdicts))) + ".")
    if ratios := [ratio for ratio in ratios if ratio]:
        print(f"The ratios have geometric mean {np.exp(np.log(ratios).mean()):.1f}, over {len(ratios)} fits.")


def print_fits(columns, rows):
    print_header(*columns)
    verdicts, ratios = [], []
    for cells, ratio in rows:
        print_row(*cells)
        verdicts.append(cells[1])
        ratios.append(ratio)
    print_totals(verdicts, ratios)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="posteriordb, or any folder of name.stan or name.bug, with their data")
    parser.add_argument("--only", default="", help="a pattern for the names to run")
    parser.add_argument("--fit", action="store_true", help="fit each, against its reference draws")
    parser.add_argument("--speed", action="store_true", help="with --fit, each program once, beside stanli")
    parser.add_argument("--seconds", type=float, default=120, help="processor time allowed for one fit")
    parser.add_argument("--stanli-seconds", type=float, default=120, help="and for stanli's first chain")
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "conjugo-stanli")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if examples := examples_in(options.folder):
        print_fits(bugs.COLUMNS, bugs.rows(examples, options))
        return
    cases = [
        one
        for one in cases_in(options.folder, with_references=options.fit and not options.speed)
        if re.search(options.only, one.name)
    ]
    if not options.fit:
        print_header("Program", "Matches", "Seconds to read", "Density", "Gradient", "Quantities that differ")
        matched = sum(bool(check_density(case, options.cache)) for case in cases)
        print(f"\n{matched} of {len(cases)} load and match.")
        return
    print_fits(stan.COLUMNS, stan.rows(cases, options))


if __name__ == "__main__":
    main()
