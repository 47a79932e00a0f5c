"""Running a strategy and, within a budget of work, trying the remedies for whatever is found wrong.

Trying until a run happens to look clean would hide bias. So each remedy is tried once, and stays in force.
Only running on is repeated, each time for at least twice as long, and a divergence counts even among the
draws that thinning drops. Unless the earlier draws were merely too few, they become warm-up, so that a poor
start is dropped and not diluted.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from conjugo.engines import Run
from conjugo.engines.jumps import Jumps, jumped
from conjugo.errors import ConjugoError
from conjugo.inference.options import Options
from conjugo.inference.strategies import Strategy
from conjugo.numerics import cost
from conjugo.results import Posterior
from conjugo.results.convergence import convergence
from conjugo.results.diagnostics import ESS_LIMIT
from conjugo.results.findings import Kind, Remedy

_WIDEST_SPACING = 200
_MOST_STORED = 2**27
_MOST_JUDGED = 64  # columns of each kind
_FEWEST_DRAWS = 1.5 * ESS_LIMIT  # fewer could hardly pass, however independent
_AIM = 5 * ESS_LIMIT  # effective draws, at which R-hat seldom fails by chance
_ENOUGH = 0.25  # effective draws per draw
_LEAST_GAIN = 1.2
_NEGLIGIBLE = 30.0  # in log mass
_MISSED = 0.05  # of the draws; by chance it is 2 / draws for each coordinate
_PILOT = 4  # times shorter than a full run


@dataclass(frozen=True, eq=False)
class _Attempt:
    """A run, whose last draws count once they are thinned by `spacing`. `notes` say how it came about."""

    strategy: Strategy
    run: Run
    draws: int
    spacing: int = 1
    notes: tuple[str, ...] = ()
    refined: bool = False

    @cached_property
    def kept(self) -> Run:
        """A draw counts as diverging if any iteration since the last did."""
        run, length = self.run, self.draws * self.spacing
        if not run.complete or run.positions.shape[1] == self.draws:
            return run
        picked = np.s_[:, self.spacing - 1 - length :: self.spacing]
        stats = {name: values[picked].copy() for name, values in run.stats.items()}
        stats["diverging"] = run.stats["diverging"][:, -length:].reshape(-1, self.draws, self.spacing).max(2)
        held = None if run.held is None else run.held[picked].copy()
        return replace(run, positions=run.positions[picked].copy(), held=held, stats=stats)

    @cached_property
    def posterior(self) -> Posterior:
        sample = self.strategy.sample(self.kept, self.strategy.jumps)
        notes = [*sample.notes, *self.notes]
        if self.spacing > 1:
            notes.append(
                f"The chains ran {self.spacing} times as long, and one draw in {self.spacing} was kept."
            )
        sample = replace(
            sample,
            reason=self.strategy.reason,
            notes=tuple(notes),
            refined=self.refined,
            spacing=self.spacing,
        )
        return Posterior(self.strategy.plan, sample)

    def has(self, kind: Kind) -> bool:
        return any(finding.kind is kind for finding in self.posterior.diagnostics.findings)

    @property
    def is_merely_short(self) -> bool:
        """Whether its only fault, if any, is too few effective draws."""
        kinds = {finding.kind for finding in self.posterior.diagnostics.findings}
        return kinds <= {Kind.LOW_ESS, Kind.HIGH_RHAT, Kind.EXPLANATION}

    @property
    def divergent_share(self) -> float:
        return float(self.run.stats["diverging"][:, -self.draws * self.spacing :].mean())

    @cached_property
    def effective_draws(self) -> float:
        """The smallest ESS. Chains with discrete unknowns are judged on a spread of all their columns."""
        if self.kept.held is None:
            return self.posterior.diagnostics.min_ess
        parts = [
            part[:, :, :: 1 + part.shape[2] // _MOST_JUDGED] for part in (self.kept.positions, self.kept.held)
        ]
        found = convergence(np.concatenate(parts, 2))
        return float(np.fmin.reduce(np.fmin(found.ess_bulk, found.ess_tail), initial=math.inf))

    @property
    def faults(self) -> tuple[float, ...]:
        """Lower is better, the gravest first."""
        kinds = (Kind.UNVISITED_MODE, Kind.UNCOVERED_MASS, Kind.SEPARATE_CHAINS, Kind.TRANSIENT)
        ok = self.posterior.diagnostics.ok
        return not ok, *map(self.has, kinds), self.divergent_share, -np.nan_to_num(self.effective_draws)


def _misses(run: Run, earlier: Run) -> bool:
    """Whether many earlier draws lie beyond all of a run's, though their density is as high."""
    low, high = run.positions.min((0, 1)), run.positions.max((0, 1))
    beyond = ((earlier.positions < low) | (earlier.positions > high)).any(2)
    return bool((beyond & (earlier.stats["lp"] > np.quantile(run.stats["lp"], 0.1))).mean() > _MISSED)


def _start(strategy: Strategy, draws: int, seed: np.random.SeedSequence, **settings: object) -> Run:
    if strategy.jumps:  # the step size that suits one mode may be too long for another
        settings |= {"jumps": Jumps(list(strategy.jumps.values())), "refine": True}
    return strategy.run(draws=draws, seed=seed, **settings)


class _Repair:
    """Remedies build on the `latest` attempt, and the `best` is what the fit returns."""

    def __init__(self, strategy: Strategy, options: Options) -> None:
        run = _start(strategy, options.draws, np.random.SeedSequence(options.seed))
        self.options, self.latest = (
            options,
            _Attempt(strategy, run, options.draws, refined=bool(strategy.jumps)),
        )
        self.best, self.left = self.latest, cost.repair_budget(strategy.work(run))
        self._first = self.latest
        self._seeds = np.random.SeedSequence([options.seed, 0, 2])
        self._tried: set[Remedy] = set()

    def _widest_spacing(self) -> int:
        """Of a further run that the budget and the memory allow."""
        run, strategy = self.latest.run, self.latest.strategy
        chains, length, size = run.positions.shape
        size += 16 + (0 if run.held is None else run.held.shape[2])
        iterations = min(
            self.left * (length + run.warmup) / strategy.work(run), _MOST_STORED / (chains * size)
        )
        return min(int(iterations / self.options.draws), _WIDEST_SPACING)

    def _paid(self, strategy: Strategy, run: Run, earlier: float = 0.0) -> Run:
        if not run.complete:
            raise KeyboardInterrupt
        self.left -= strategy.work(run) - earlier
        return run

    def _afresh(self, strategy: Strategy, note: str, **settings: object) -> _Attempt:
        run = _start(strategy, self.options.draws, self._seeds.spawn(1)[0], **settings)
        notes = (*self.latest.notes, note)
        return _Attempt(
            strategy, self._paid(strategy, run), self.options.draws, 1, notes, bool(strategy.jumps)
        )

    def _continued(self, attempt: _Attempt, spacing: int, *, pooled: bool = False) -> _Attempt:
        strategy, run = attempt.strategy, attempt.run
        more = (spacing - attempt.spacing if pooled else spacing) * attempt.draws
        longer = self._paid(strategy, run.extend(more, refine=True), strategy.work(run))
        return replace(attempt, run=longer, spacing=spacing, refined=True)

    def _restart(self) -> Iterator[_Attempt]:
        run = self.latest.kept
        if run.held is not None or run.max_depth is None:
            return
        with np.errstate(all="ignore"):
            heights = run.stats["lp"].mean(1)
            masses = heights + np.log(run.positions.std(1)).sum(1)
        best = int(np.where(np.isfinite(masses), masses, -np.inf).argmax())
        gap = _NEGLIGIBLE + 3 * run.stats["lp"][best].std()
        if (stray := (heights < heights[best] - gap) & (masses < masses[best] - gap)).any():
            chains = np.resize(np.flatnonzero(~stray), len(stray))
            starts = run.positions[chains, np.linspace(0, self.options.draws - 1, len(stray), dtype=int)]
            note = f"{stray.sum()} of the chains stuck where the posterior has no mass, so all ran again."
            yield self._afresh(self.latest.strategy, note, starts=starts)

    def _jump(self) -> Iterator[_Attempt]:
        """Half of the chains start in each mode, so that R-hat shows it if the jumps fail."""
        findings, strategy = self.latest.posterior.diagnostics.findings, self.latest.strategy
        found = {line: steps for finding in findings for line, steps in finding.jumps.items()}
        if not found:
            return
        starts = np.repeat(self.latest.kept.positions[-1:, -1], self.options.chains, 0)
        for at, steps in enumerate(found.values()):
            starts[at % 2 :: 2] = jumped(starts[at % 2 :: 2], steps[0])
        note = "The draws had other modes beside them, so the chains ran again with jumps."
        self._tried.discard(Remedy.JUMP)  # only new lines are ever found
        yield self._afresh(replace(strategy, jumps={**strategy.jumps, **found}), note, starts=starts)

    def _refine(self) -> Iterator[_Attempt]:
        if not self.latest.refined:
            count = self.latest.posterior.diagnostics.divergences
            note = (
                f"After divergences in {count:,} of the draws, the chains went on with unstable steps split."
            )
            yield self._continued(replace(self.latest, notes=(*self.latest.notes, note)), self.latest.spacing)

    def _alternative(self, remedy: Remedy) -> Iterator[_Attempt]:
        """Another strategy gets a full run only if a short pilot diverges less."""
        draws, share = self.options.draws, self.latest.divergent_share
        for strategy in self.latest.strategy.alternatives.get(remedy, list)():
            try:
                settings = {"refine": True} if remedy is Remedy.OTHER_COORDINATES else {}
                pilot = _start(strategy, draws // _PILOT, self._seeds.spawn(1)[0], **settings)
            except ConjugoError:  # it found no start
                continue
            if self._paid(strategy, pilot).stats["diverging"].mean() <= share / 2:
                attempt = self._continued(_Attempt(strategy, pilot, draws), 1)
                narrower = remedy is Remedy.OTHER_SAMPLER and _misses(attempt.kept, self.latest.kept)
                if attempt.faults < self.latest.faults and not narrower:
                    yield attempt

    def _run_longer(self) -> Iterator[_Attempt]:
        """Chains that gain nothing by it are in different modes, and more would not help."""
        latest, total = self.latest, self.options.chains * self.options.draws
        diagnostics, swept = latest.posterior.diagnostics, latest.run.held is not None
        if (not swept and diagnostics.divergences) or latest.has(Kind.UNCOVERED_MASS):
            return
        aim = 2 * _ENOUGH * total if swept else _AIM
        factor = np.clip(aim / latest.effective_draws, 2, 10)
        spacing = min(math.ceil(latest.spacing * np.nan_to_num(factor, nan=2)), self._widest_spacing())
        if spacing > latest.spacing:
            longer = self._continued(latest, spacing, pooled=latest.is_merely_short)
            if longer.effective_draws > min(_LEAST_GAIN * latest.effective_draws, total / 2):
                self._tried.discard(Remedy.RUN_LONGER)
            yield longer

    def _next_remedy(self) -> Remedy | None:
        options, latest = self.options, self.latest
        total, remedies = options.chains * options.draws, set[Remedy]()
        if options.rewrites and total >= _FEWEST_DRAWS:
            remedies = {
                remedy for finding in latest.posterior.diagnostics.findings for remedy in finding.remedies
            }
        if remedies and latest.is_merely_short and latest.effective_draws >= ESS_LIMIT:
            remedies.discard(Remedy.OTHER_SAMPLER)  # a little more is the surer cure
        # A higher standard holds for a second attempt, which had a second chance to pass by luck, and for
        # chains that update their unknowns in turn, which move slowly.
        swept = latest.run.held is not None and options.draws >= 100
        if (swept or latest is not self._first) and latest.effective_draws < _ENOUGH * (
            total if swept else min(total, 2 * _AIM)
        ):
            remedies.add(Remedy.RUN_LONGER)
        hopeless = latest.has(Kind.IMPROPER) or latest.has(Kind.UNFINISHED_SEARCH)
        if not remedies or hopeless or self._widest_spacing() < 1:
            return None
        return next((remedy for remedy in Remedy if remedy in remedies - self._tried), None)

    def mend(self) -> None:
        attempts: dict[Remedy, Callable[[], Iterator[_Attempt]]] = {
            Remedy.RESTART: self._restart,
            Remedy.JUMP: self._jump,
            Remedy.REFINE: self._refine,
            Remedy.OTHER_SAMPLER: lambda: self._alternative(Remedy.OTHER_SAMPLER),
            Remedy.OTHER_COORDINATES: lambda: self._alternative(Remedy.OTHER_COORDINATES),
            Remedy.RUN_LONGER: self._run_longer,
        }
        while (remedy := self._next_remedy()) is not None:
            self._tried.add(remedy)
            if (attempt := next(attempts[remedy](), None)) is not None:
                # A run that passed by luck gives way to its own continuation, whatever that shows.
                superseded = self.best is self.latest and self.best.posterior.diagnostics.ok
                self.latest = attempt
                self.best = attempt if superseded else min(attempt, self.best, key=lambda one: one.faults)


def run_and_repair(strategy: Strategy, options: Options) -> Posterior:
    work = _Repair(strategy, options)
    try:
        if options.repair and work.latest.run.complete:
            work.mend()
    except KeyboardInterrupt:
        sample = work.best.posterior.sample
        notes = (*sample.notes, "Ctrl-C stopped the repair, so these are the draws from before it.")
        return Posterior(work.best.strategy.plan, replace(sample, notes=notes, interrupted=True))
    best, latest = work.best, work.latest
    if best is latest or best.posterior.diagnostics.ok:
        return best.posterior
    # The advice must go beyond all that was tried, and not only beyond the attempt that is returned.
    spacing, refined = max(best.spacing, latest.spacing), best.refined or latest.refined
    return Posterior(best.strategy.plan, replace(best.posterior.sample, spacing=spacing, refined=refined))
