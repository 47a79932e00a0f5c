"""Where chains begin that move on the parameters as written."""

from typing import Any

import numpy as np

from conjugo import engines, ir
from conjugo.errors import ConjugoError
from conjugo.inference.start_errors import start_error
from conjugo.inference.survey.discrete_starts import InfeasibleError, discrete_starts
from conjugo.inference.survey.exploring import explore
from conjugo.ir import Array
from conjugo.model import Space, Structure
from conjugo.model.space import first_draw
from conjugo.reduce import Plan


def _searched(structure: Structure, chains: int, seed: int) -> dict[str, Array]:
    """The starts that NUTS would take."""
    survey = explore(Plan(structure, structure, structure), seed, rewrites=False)
    unknowns, target = survey.target.unknowns, survey.target.with_gradient
    try:
        if unknowns.discrete:
            return unknowns.constrain(*discrete_starts(unknowns, target, chains, seed))
        starts = survey.chain_starts(chains)
        settings: dict[str, Any] = {"chains": chains, "draws": 1, "warmup": 0, "steps": 1, "threads": 1}
        run = engines.sample(
            target, method="metropolis", seed=seed, starts=starts, progress=False, **settings
        )
    except InfeasibleError as error:
        values = unknowns.constrain(error.position[None], error.state[None])
        cause = start_error(structure, first_draw(values))
        raise ConjugoError(
            f"No value of {', '.join(error.names)} that was tried is possible. {cause}"
        ) from None
    except engines.StartError as error:
        return unknowns.space.constrain(error.point[None])
    if not run.complete:
        raise KeyboardInterrupt
    return unknowns.space.constrain(run.positions[:, 0])


def _possible(structure: Structure, values: dict[str, Array]) -> bool:
    count = len(next(iter(values.values())))
    return bool(np.isfinite(ir.evaluate_draws([structure.log_joint], values, count)[0]).all())


def first_values(structure: Structure, chains: int, seed: int, *, search: bool) -> dict[str, Array]:
    """A value of every parameter for each chain. Unless told to `search`, a random point is tried first."""
    stream = np.random.SeedSequence([seed, 0, 1])
    with np.errstate(all="ignore"):
        if not (search or any(one.symbol.attr.integer for one in structure.parameters.values())):
            space = Space(structure.parameters.values())
            values = space.constrain(np.random.default_rng(stream).uniform(-2, 2, (chains, space.dimension)))
            if _possible(structure, values):
                return values
        values = _searched(structure, chains, seed)
        if not _possible(structure, values):
            raise start_error(structure, first_draw(values))
    return values
