"""Fitting a model: plan it, then draw what the plan leaves."""

import numpy as np

from conjugo import engines, ir
from conjugo.codegen import compile_density
from conjugo.inference.options import Options
from conjugo.inference.starts import start_error
from conjugo.model import Space, Structure
from conjugo.reduce import Plan, make_plan
from conjugo.results import Posterior, Sample


def _failed_start(plan: Plan, values: dict[str, ir.Array], options: Options) -> Exception:
    """The error in terms of the rows and variables that the user wrote."""
    posterior = Posterior(plan, Sample(1, 1, options.seed, values=values))
    with np.errstate(all="ignore"):
        restored = posterior.values(plan.model.parameters)
    return start_error(plan.model, {name: draws[0] for name, draws in restored.items()})


def _run_chains(plan: Plan, options: Options) -> Sample:
    space = Space(plan.reduced.parameters.values())
    method = "nuts" if options.sampler == "auto" else options.sampler
    try:
        run = engines.sample(
            compile_density(space.log_density(plan.reduced.log_joint), space.free),
            method=method,
            chains=options.chains,
            draws=options.draws,
            warmup=options.warmup,
            seed=options.seed,
            target_accept=options.target_accept,
            max_depth=options.max_depth,
            steps=options.steps,
            threads=options.threads,
            progress=options.progress,
        )
    except engines.StartError as error:
        raise _failed_start(plan, space.constrain(error.point[None]), options) from None
    chains, length, dimension = run.positions.shape
    values = space.constrain(run.positions.reshape(-1, dimension))
    return Sample(chains, length, options.seed, method, values, run.stats, run.complete, run.max_depth)


def fit_plan(plan: Plan, options: Options) -> Posterior:
    if plan.reduced.parameters:
        return Posterior(plan, _run_chains(plan, options))
    return Posterior(plan, Sample(options.chains, options.draws, options.seed))


def fit(structure: Structure, options: Options) -> Posterior:
    return fit_plan(make_plan(structure, reduce=options.rewrites), options)
