"""Running chains on a target, and continuing them."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from conjugo.engines.chain import METHODS, Chain, Settings, Trace
from conjugo.engines.jumps import Jumps, Swaps
from conjugo.engines.kernels import layout as at
from conjugo.engines.run import Run
from conjugo.engines.start import find_starts
from conjugo.engines.threads import available_cores, run_in_turns
from conjugo.engines.warmup import GENERAL_WINDOWS, warm_up
from conjugo.errors import ConjugoError, check_count, unknown_name
from conjugo.native import one_blas_thread
from conjugo.numerics.targets import Between, PythonInstance, PythonTarget, Target

if TYPE_CHECKING:
    from conjugo.engines.checkpoints import Checkpoint

active_checkpoint: ContextVar["Checkpoint | None"] = ContextVar("checkpoint", default=None)
_STAT_TYPES = {"diverging": bool, "tree_depth": np.int64, "n_steps": np.int64}


@dataclass(frozen=True)
class _Team:
    """Chains and how they are run."""

    chains: list[Chain]
    stop: np.ndarray
    threads: int
    progress: bool | None


def sample(
    target: Target,
    *,
    method: str = "nuts",
    chains: int = 4,
    draws: int = 1000,
    warmup: int | None = None,
    seed: int | np.random.SeedSequence | None = None,
    starts: Any = None,
    target_accept: float | None = None,
    max_depth: int = 10,
    steps: int | None = None,
    independent: bool = False,
    refine: bool = False,
    jumps: Jumps | None = None,
    swaps: Swaps | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    between: Callable[[Any], Between] | None = None,
    only: int | None = None,
    prepare: Callable[[Chain], None] | None = None,
) -> Run:
    """Draw from `target`. `steps` is the leapfrog steps (HMC) or proposals (Metropolis) in each draw.

    `independent` lets a chain take its proposals from a normal fit, if the target is very near one.
    `refine` has NUTS split the steps that would diverge, and `jumps` and `swaps` are tried after every draw.
    With `only`, all the chains are set up and that one runs. `prepare` is given each at its start.
    """
    tuned = warmup is not None or target_accept is not None or between is not None or jumps is not None
    settings = Settings(
        method, warmup, target_accept, max_depth, steps, independent and not tuned, refine, jumps, swaps
    )
    _check_settings(settings)
    if threads is None:  # Python functions hold the GIL, and need not be safe on several threads
        threads = 1 if isinstance(target, PythonTarget) else available_cores()
    counts = {"chains": chains, "draws": draws, "threads": threads, "dimension": target.dimension}
    for name, value in counts.items():
        check_count(name, value, 1)
    guesses = None if starts is None else _checked_starts(starts, (chains, target.dimension))
    stop, members = np.zeros(1, np.int64), []
    for stream in _streams(seed, chains):
        instance = target.instance()
        step = None if between is None else between(instance)
        members.append(Chain(instance, step, target.dimension, settings, stream, stop))
    find_starts(members, guesses)
    if prepare is not None:
        for chain in members:
            prepare(chain)
    return _run(_Team(members if only is None else [members[only]], stop, threads, progress), draws)


def _check_settings(settings: Settings) -> None:
    if settings.method not in METHODS:
        raise unknown_name("sampling method", settings.method, METHODS)
    check_count("max_depth", settings.max_depth, 1, 30)
    if settings.warmup is not None:
        check_count("warmup", settings.warmup, 0)
    if settings.steps is not None:
        check_count("steps", settings.steps, 1)
        if settings.method == "nuts":
            raise ConjugoError("NUTS chooses its own number of steps. Leave steps out, or use 'hmc'.")
    accept = settings.target_accept
    if accept is not None and not (isinstance(accept, Real) and 0 < accept < 1):
        raise ConjugoError(f"target_accept must lie between 0 and 1, such as 0.95, but it is {accept!r}.")


def _checked_starts(starts: Any, shape: tuple[int, int]) -> np.ndarray:
    guesses = np.array(starts, float)
    if guesses.shape != shape:
        raise ConjugoError(f"starts must have shape {shape}, one row per chain, but has {guesses.shape}.")
    return guesses


def _streams(seed: int | np.random.SeedSequence | None, chains: int) -> list[np.random.SeedSequence]:
    if isinstance(seed, np.random.SeedSequence):  # spawn from a copy, or reusing it would give other draws
        return np.random.SeedSequence(**seed.state).spawn(chains)
    if seed is not None:
        check_count("seed", seed, 0)
    return np.random.SeedSequence(seed).spawn(chains)


def _chain_job(chain: Chain, trace: Trace, draws: int) -> Iterator[None]:
    with chain.instance if isinstance(chain.instance, AbstractContextManager) else nullcontext():
        if not chain.warm:
            yield from warm_up(chain)
            chain.record_in(trace)
            chain.warm = True
        chain.allow_jumps()
        yield from chain.draw_in_turns(draws)


def _status(chains: list[Chain], draws: int) -> tuple[str, int, int]:
    expected = chains[0].settings.warmup or sum(GENERAL_WINDOWS)
    done = sum(expected + chain.rows if chain.warm else min(chain.warmup_draws, expected) for chain in chains)
    text = "Sampling" if all(chain.warm for chain in chains) else "Warming up"
    return text, done, len(chains) * (expected + draws)


def _make_room(chains: list[Chain], draws: int) -> tuple[Trace, list[Trace]]:
    """Arrays for all the chains, holding what each has drawn already, and each chain's part of them."""
    shape = (len(chains), max(draws, *(chain.rows for chain in chains)))
    between = chains[0].between
    held = None if between is None else np.empty((*shape, between.state.size))
    whole = Trace(np.empty((*shape, chains[0].dimension)), np.empty((*shape, at.STAT_COUNT)), held=held)
    parts = [
        Trace(whole.positions[index], whole.stats[index], held=None if held is None else held[index])
        for index in range(len(chains))
    ]
    for chain, part in zip(chains, parts, strict=True):
        if chain.warm:
            for name in ("positions", "stats") if held is None else ("positions", "stats", "held"):
                getattr(part, name)[: chain.rows] = getattr(chain.trace, name)[: chain.rows]
            chain.record_in(part, chain.rows)
    return whole, parts


def _run(team: _Team, draws: int, refine: bool = False) -> Run:
    chains = team.chains
    for chain in chains:
        chain.count[at.REFINING] |= refine
    whole, parts = _make_room(chains, draws)
    jobs = [_chain_job(chain, part, draws) for chain, part in zip(chains, parts, strict=True)]
    team.stop[0] = 0
    if (checkpoint := active_checkpoint.get()) is not None:
        from conjugo.engines.resuming import resumed

        jobs = resumed(checkpoint, chains, parts, draws, jobs)
    try:
        with nullcontext() if isinstance(chains[0].instance, PythonInstance) else one_blas_thread():
            run_in_turns(jobs, team.threads, team.stop, team.progress, lambda: _status(chains, draws))
    except KeyboardInterrupt:
        if not any(chain.warm and chain.rows for chain in chains):
            raise
    indices = [index for index, chain in enumerate(chains) if chain.warm and chain.rows]
    kept = [chains[index] for index in indices]
    length = min(draws, *(chain.rows for chain in kept))
    chosen: Any = (slice(None) if len(kept) == len(chains) else indices, slice(length))
    columns = zip(at.STATS, np.moveaxis(whole.stats[chosen], -1, 0), strict=True)
    names = [chain.metric.name for chain in kept]
    return Run(
        positions=np.ascontiguousarray(whole.positions[chosen]),
        stats={name: column.astype(_STAT_TYPES.get(name, float)) for name, column in columns},
        held=None if whole.held is None else whole.held[chosen],
        complete=length == draws and len(kept) == len(chains),
        max_depth=chains[0].settings.max_depth,
        metric=max(names, key=names.count),
        method=chains[0].settings.method,
        gradient_evaluations=sum(int(chain.count[at.EVALUATIONS]) for chain in chains),
        warmup=max(chain.warmup_draws for chain in kept),
        independent=sum(chain.independent for chain in kept),
        resume=partial(_run, _Team(kept, team.stop, team.threads, team.progress)),
    )
