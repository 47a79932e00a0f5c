"""Running a Gibbs scheme: warm-up, the choice of how many sweeps make a draw, and the draws."""

import math

import numpy as np

from conjugo.distributions import Mixture
from conjugo.distributions.hidden_markov import HiddenMarkov
from conjugo.engines import gibbs
from conjugo.engines.gibbs import GibbsChain
from conjugo.engines.threads import available_cores
from conjugo.engines.walkers import Walk
from conjugo.errors import ConjugoError, check_count, listed
from conjugo.inference.gibbs.scheme import gibbs_plan
from conjugo.inference.gibbs.starts import first_values
from conjugo.inference.gibbs.sweep import Scheme
from conjugo.inference.options import Options
from conjugo.inference.survey.search import MOST_CLIMBED
from conjugo.numerics import cost
from conjugo.reduce import Plan
from conjugo.reduce.discrete.elimination import is_whole
from conjugo.reduce.discrete.steps import check_room
from conjugo.results import Sample
from conjugo.results.convergence import convergence
from conjugo.results.findings import Finding, Kind

WARMUP = 500
_PILOT, _SHORTEST_PILOT = 250, 100  # draws by which mixing is judged
_ENOUGH, _AIM = 0.35, 0.7  # effective draws per draw
_LARGEST_RISE = 8  # a short pilot cannot measure slower mixing than this would cure
_MOST_JUDGED = 32  # elements of each variable
_RARE_FAILURE = 1e-3


def check_settings(options: Options) -> None:
    """For samplers that make their own moves."""
    for name, least in (("warmup", 0), ("steps", 1), ("threads", 1)):
        if (value := getattr(options, name)) is not None:
            check_count(name, value, least)
    if options.target_accept is not None:
        raise ConjugoError("This sampler has no step size to tune, so leave target_accept out.")


def _efficiency(scheme: Scheme, rows: np.ndarray) -> float:
    """Effective draws per draw, of the slowest element."""
    chains, draws, size = rows.shape
    values = [one.reshape(chains, draws, -1) for one in scheme.values(rows.reshape(-1, size)).values()]
    found = convergence(np.concatenate([one[:, :, :: 1 + one.shape[2] // _MOST_JUDGED] for one in values], 2))
    return float(np.fmin.reduce(np.fmin(found.ess_bulk, found.ess_tail), initial=math.inf) / (chains * draws))


def _warm_up(walk: Walk, scheme: Scheme, warmup: int, options: Options) -> int:
    """The number of sweeps between draws. It is limited by a count of operations, never by the clock."""
    spacing, pilot = options.steps or 1, min(_PILOT, max(options.draws, _SHORTEST_PILOT))
    rows = walk.warm_up(warmup, spacing, pilot)
    if options.steps or warmup < 2 * pilot:
        return spacing
    widest = int(cost.FEW_SECONDS / (scheme.operations * options.chains * max(options.draws, WARMUP) + 1))
    while spacing < widest and (efficiency := _efficiency(scheme, rows)) < _ENOUGH:
        rise = _AIM / max(efficiency, _AIM / _LARGEST_RISE)
        spacing = min(widest, math.ceil(spacing * rise))
        if options.warmup is not None or rise < _LARGEST_RISE / 2:
            break
        rows = walk.warm_up(pilot, spacing, pilot)
    return spacing


def _needs_search(scheme: Scheme) -> bool:
    """Mixtures have poor modes, and slices in several directions are slow to come down a ridge."""
    actions = [action for move in scheme.moves for action in move.actions]
    sliced = sum(action.targets[0].size for action in actions if action.kind == gibbs.Kind.SLICE)
    distributions = [observation.distribution for observation in scheme.structure.observations]
    ridged = sliced > 1 and scheme.size <= MOST_CLIMBED
    return ridged or any(isinstance(one, Mixture | HiddenMarkov) for one in distributions)


def _failures(scheme: Scheme, chains: list[GibbsChain], sweeps: int) -> tuple[Finding, ...]:
    counts = zip(scheme.stages, scheme.owners, np.sum([chain.failures for chain in chains], 0), strict=True)
    names = {
        name for stage, own, count in counts if count > _RARE_FAILURE * sweeps * stage.blocks for name in own
    }
    problem = (
        f"The conditional of {listed(sorted(names), 6)} was often not finite, so its draws leave part of the "
        "posterior out. Use priors that are less vague, or rescale the data."
    )
    return (Finding(Kind.NOT_FINITE, problem, tuple(sorted(names))),) if names else ()


def gibbs_sample(plan: Plan, options: Options) -> Sample:
    """Draws of every variable of an unreduced plan. `options.steps` is the number of sweeps in a draw."""
    check_settings(options)
    scheme = gibbs_plan(plan, summarise=options.reduce).scheme
    if not scheme.size:
        return Sample(options.chains, options.draws, options.seed)
    whole = [one.symbol for one in plan.reduced.parameters.values() if is_whole(one)]
    check_room(whole, options.chains * options.draws)
    values = first_values(plan.reduced, options.chains, options.seed, search=_needs_search(scheme))
    warmup = WARMUP if options.warmup is None else options.warmup
    streams = np.random.SeedSequence(options.seed).spawn(options.chains)
    chains = [
        GibbsChain(scheme.stages, state, scheme.size, min(warmup, WARMUP) // 2, stream)
        for state, stream in zip(scheme.states(values, options.chains), streams, strict=True)
    ]
    walk = Walk(chains, options.threads or available_cores(), options.progress)
    spacing = _warm_up(walk, scheme, warmup, options)
    for chain in chains:
        chain.failures[:] = 0
    rows, complete = walk.sample(options.draws, spacing)
    kept, length, size = rows.shape
    return Sample(
        kept,
        length,
        options.seed,
        "gibbs",
        scheme.values(rows.reshape(-1, size)),
        complete=complete,
        notes=(f"Each draw is {spacing} sweeps after the last.",) if spacing > 1 else (),
        findings=_failures(scheme, chains, kept * length * spacing),
    )
