"""Drawing a remainder of one or two numbers from a grid, which needs no gradient and no warm-up."""

from dataclasses import replace

import numpy as np

from conjugo.codegen import Program
from conjugo.engines.grid import GridRun, sample_from_grid
from conjugo.inference.modes import UnvisitedMode
from conjugo.inference.options import Options
from conjugo.inference.tails import distant_problems
from conjugo.inference.typical import Typical
from conjugo.ir import Array, Expr
from conjugo.model import Space, Structure
from conjugo.results import Sample

_MOST_DRAWS = 1_000_000
_MOST_WORK = 5e9  # some seconds; a longer run goes to NUTS, which shows progress and survives Ctrl-C
_GRID_EVALUATIONS = 6000
_HINTS = {1: 41, 2: 11}  # along each axis, out to five times the prior's interquartile range


def draw_directly(
    model: Structure, space: Space, log_density: Expr, typical: Typical, options: Options
) -> Sample | Array | None:
    """The sample, if a grid suits. Otherwise starts for the chains, if there are several peaks."""
    count = options.chains * options.draws
    if not options.rewrites or space.dimension not in (1, 2) or count > _MOST_DRAWS:
        return None
    program = Program(space.free, log_density, calls=count + _GRID_EVALUATIONS)
    if program.work * (count + _GRID_EVALUATIONS) > _MOST_WORK:
        return None
    instance = program.instance()

    def density(points: Array) -> Array:
        return instance.many(points)[0]

    low, middle, high = np.sort(typical.draws, axis=0)[np.arange(1, 4) * len(typical.draws) // 4]
    hints = middle + np.sinh(np.linspace(-2.3, 2.3, _HINTS[space.dimension]))[:, None] * (high - low)
    for _ in range(2):  # the second time with a hint of the peak that the first one missed
        run = sample_from_grid(density, space.dimension, options.chains, options.draws, options.seed, hints)
        if not isinstance(run, GridRun):
            peaks = [peak.position for peak in run]
            return np.resize(peaks, (options.chains, space.dimension)) if len(peaks) > 1 else None
        positions = run.positions.reshape(count, -1)
        problems = distant_problems(model, space, density, positions)
        if not (problems and isinstance(problems[0], UnvisitedMode)):
            break
        hints = np.vstack([hints, problems[0].position])
    assert isinstance(run, GridRun)
    stats = {"lp": run.log_density, "diverging": np.zeros(run.log_density.shape, dtype=bool)}
    sample = Sample(options.chains, options.draws, options.seed, "grid", space.constrain(positions), stats)
    return replace(sample, problems=problems)
