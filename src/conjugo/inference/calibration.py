"""Simulation-based calibration (Talts and others 2018), with the log likelihood (Modrak and others 2023).

Parameters are drawn from the prior and data from the model, which is then fitted. If fits are right, the rank
of each true value among its posterior draws is uniform.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError, check_count
from conjugo.inference.fitting import fit
from conjugo.inference.options import Options
from conjugo.inference.simulation import simulate, with_responses
from conjugo.ir import Array
from conjugo.model import Structure, element_names
from conjugo.model.partitioned import require_rows
from conjugo.model.space import first_draw
from conjugo.model.structure import total
from conjugo.progress import showing
from conjugo.results import Posterior
from conjugo.results.calibration import LOG_LIKELIHOOD, Calibration

_MOST_DRAWS, _FEWEST_DRAWS = 199, 9  # that a true value is ranked among
_EFFECTIVE_PER_DRAW = 2  # so that the draws kept are all but independent
_TIE = 1e-13  # a relative difference that rounding explains


@dataclass(frozen=True)
class Outcome:
    """One simulation. `levels` are ranks on a scale from 0 to 1, and are absent if there is an `error`."""

    levels: dict[str, Array] = field(default_factory=dict)
    ok: bool = False
    error: str | None = None


def level(truth: Array, draws: Array, generator: np.random.Generator) -> Array:
    """The rank of `truth` among `draws` with ties broken at random, spread to be uniform on (0, 1)."""
    tied = np.isclose(draws, truth, rtol=_TIE, atol=0)
    below = ((draws < truth) & ~tied).sum(0)
    return np.asarray((below + generator.random(truth.shape) * (tied.sum(0) + 1)) / (len(draws) + 1))


def _spaced_draws(posterior: Posterior, names: list[str]) -> dict[str, Array]:
    count = posterior.sample.count
    effective = np.fmin(posterior.diagnostics.min_ess / _EFFECTIVE_PER_DRAW, _MOST_DRAWS)
    kept = min(max(int(effective), _FEWEST_DRAWS), count)
    return {name: draws[np.arange(kept) * count // kept] for name, draws in posterior.values(names).items()}


def simulate_and_fit(structure: Structure, options: Options, index: int) -> Outcome:
    """Simulation number `index`. It depends on nothing but its arguments, so any process may run it."""
    generator = np.random.default_rng([options.seed, index])
    names = list(structure.parameters)
    try:
        truth = first_draw(simulate(structure, 1, generator))
        model = with_responses(structure, truth)
        posterior = fit(model, replace(options, seed=int(generator.integers(2**53)), progress=False))
    except ConjugoError as error:
        return Outcome(error=str(error))
    if not posterior.sample.complete or posterior.sample.interrupted:
        raise KeyboardInterrupt
    draws = _spaced_draws(posterior, names)
    joined = {name: np.concatenate([truth[name][None], draws[name]]) for name in names}
    count = len(joined[names[0]])
    joined[LOG_LIKELIHOOD] = ir.evaluate_draws([total(model.observations)], joined, count)[0]
    levels = {name: level(values[0, ...], values[1:], generator) for name, values in joined.items()}
    return Outcome(levels, posterior.diagnostics.ok)


def calibrate(
    structure: Structure, simulations: int, options: Options, mapper: Callable[..., Iterable[Any]] = map
) -> Calibration:
    """`mapper(function, indices)` gives the function's result at each index, in order."""
    check_count("simulations", simulations, 20)
    require_rows(structure, "Calibration")
    if not structure.parameters:
        raise ConjugoError("The model has no parameters to calibrate. Declare one with m.param.")
    simulate(structure, 1, np.random.default_rng(options.seed))  # refuses a model that has no draws
    with showing("Calibrating", simulations, wanted=options.progress) as task:
        outcomes = list(
            task.counting(mapper(partial(simulate_and_fit, structure, options), range(simulations)))
        )
    fitted = [outcome for outcome in outcomes if outcome.error is None]
    errors = [outcome.error for outcome in outcomes if outcome.error is not None]
    if not fitted:
        raise ConjugoError(f"No simulated data could be fitted. The first error was: {errors[0]}")
    levels = {name: np.array([outcome.levels[name] for outcome in fitted]) for name in fitted[0].levels}
    elements = {
        name: element_names(name, parameter.shape, structure.labels(parameter.dims))
        for name, parameter in structure.parameters.items()
    }
    elements[LOG_LIKELIHOOD] = [LOG_LIKELIHOOD]
    return Calibration(levels, elements, sum(not outcome.ok for outcome in fitted), errors, options.seed)
