"""Fitting a model: plan it, survey what the plan leaves, choose a strategy, run it, and mend what it finds.

Samplers and the compiler are imported where they are used, so that an exact fit loads neither.
"""

import math
from contextlib import suppress
from dataclasses import replace

from conjugo.inference.options import Options
from conjugo.inference.start_errors import failed_start, impossible_data
from conjugo.model import Structure
from conjugo.model.partitioned import backend, has_absent_rows
from conjugo.numerics import cost
from conjugo.progress import showing
from conjugo.reduce import Plan, make_plan
from conjugo.reduce.discrete.elimination import is_whole
from conjugo.reduce.quadrature import CELLS, CoarseRuleError
from conjugo.results import Posterior, Sample


def fit(structure: Structure, options: Options) -> Posterior:
    """A rule of quadrature that proves too coarse gives way to a finer one, and then to none."""
    with showing("Fitting", wanted=options.progress):
        for cells in CELLS:
            with suppress(CoarseRuleError):
                return fit_plan(make_plan(structure, reduce=options.rewrites, cells=cells), options)
        return fit_plan(make_plan(structure, reduce=options.rewrites), options)


def fit_plan(plan: Plan, options: Options) -> Posterior:
    if has_absent_rows(plan.compact):
        return backend().sample_rows(plan, options)
    if has_absent_rows(plan.model):  # starts and checks read the summary in place of the rows
        found = fit_plan(replace(plan, model=plan.compact), options)
        return Posterior(replace(found.plan, model=plan.model), found.sample)
    if not plan.reduced.parameters:
        return _exact(plan, options)
    if options.sampler in ("gibbs", "laplace") or options.proposal is not None:
        return _by_own_moves(plan, options)
    return _sampled(plan, options)


def _sampled(plan: Plan, options: Options) -> Posterior:
    from conjugo.inference.quadrature_error import check_at_draws, check_at_mode
    from conjugo.inference.repair import run_and_repair
    from conjugo.inference.strategies import by_latent_sampler, choose
    from conjugo.inference.survey.exploring import explore
    from conjugo.native import one_blas_thread

    _expect_kernels(plan)
    with one_blas_thread():  # the matrices are small, and a seed's draws must not depend on the thread count
        if plan.latent and options.may_draw_fewer:
            options = replace(
                options, draws=cost.storable_draws(plan.latent.system.size, options.chains, options.draws)
            )
        if (strategy := by_latent_sampler(plan, options)) is None:
            plan = make_plan(plan.model, compact=plan.compact, latent=False) if plan.latent else plan
            survey = explore(
                plan, options.seed, rewrites=options.rewrites, draws=options.chains * options.draws
            )
            check_at_mode(survey)
            strategy = choose(survey, options)
        posterior = run_and_repair(strategy, options)
        check_at_draws(posterior)
        return posterior


def _expect_kernels(plan: Plan) -> None:
    """Name the large kernels that come late in a fit, so that a first fit compiles them on other cores."""
    from conjugo.native import expect_kernels

    if plan.latent:
        expect_kernels("conjugo.engines.latent.kernels.moves", "drive")
    elif sum(math.prod(parameter.shape) for parameter in plan.reduced.parameters.values()) > 2:  # no grid
        expect_kernels("conjugo.engines.kernels.nuts", "drive")
    expect_kernels("conjugo.results.kernels.mixing", "measure", "normal_scores")


def _exact(plan: Plan, options: Options) -> Posterior:
    """Every unknown was removed. The evidence may still show that the data cannot occur."""
    if plan.model.parameters and not plan.reduced.log_joint.value > -math.inf:
        names = [name for name, parameter in plan.model.parameters.items() if is_whole(parameter)]
        raise impossible_data(names or list(plan.model.parameters), failed_start(plan, {}))
    return Posterior(plan, Sample(options.chains, options.draws, options.seed))


def _by_own_moves(plan: Plan, options: Options) -> Posterior:
    """Gibbs sampling, the normal approximation and a user's proposals, which are not repaired."""
    from conjugo.inference.gibbs import gibbs_plan, gibbs_sample
    from conjugo.inference.laplace import laplace_sample
    from conjugo.inference.proposals import proposal_sample

    if options.sampler == "gibbs":
        plan = gibbs_plan(plan, summarise=options.reduce)
        return Posterior(plan, gibbs_sample(plan, options))
    return Posterior(
        plan, (laplace_sample if options.sampler == "laplace" else proposal_sample)(plan, options)
    )
