"""A fit that falls short runs again or runs on, within a budget of work, and says what it did.

Trying until a run happens to look clean would hide bias. So each fresh attempt is twice as long as the one
before, and any divergence counts, even among draws that thinning drops. A flaw that a first run misses with
probability p then escapes all the attempts with probability below p + p^2 + p^4 + ... A run that is only
made longer keeps its earlier draws.
"""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from conjugo.engines import Run
from conjugo.errors import ConjugoError
from conjugo.inference.frozen import frozen_pairs
from conjugo.inference.modes import UnvisitedMode
from conjugo.inference.options import Options
from conjugo.inference.thinning import effective_draws, thinned
from conjugo.results import Posterior
from conjugo.results.diagnostics import DRIFT, ESS_LIMIT, RHAT_LIMIT

# The budget in operations: so many first runs, within these limits. 1e10 operations take a few seconds.
_FIRST_RUNS, _LEAST_BUDGET, _MOST_BUDGET = 30, 1e10, 2e11
_WIDEST_SPACING = 200
_MOST_STORED = 2**25
_FEWEST_DRAWS = 1.5 * ESS_LIMIT  # fewer could hardly pass, however independent
_CAREFUL = ((0.97, 2.0), (0.995, 3.0))  # acceptance rates, and about how much dearer each makes a draw
_ENOUGH, _AIM = 0.25, 0.5  # effective draws per draw
_LEAST_GAIN = 1.2
_WALLED = 0.5
_MOST_VISITS = 2
_SEPARATE = 1.4  # one chain of four in a mode of its own gives an R-hat above 1.5
_NEGLIGIBLE = 30.0  # in log mass
INTERRUPTED = "Ctrl-C stopped the repair, so these are the draws from before it."


@dataclass(frozen=True)
class Runner:
    """A model that is ready to sample. `run` takes settings that override the fit's own."""

    run: Callable[..., Run]
    posterior: Callable[[Run], Posterior]
    operations: Callable[[Run], float]  # all that a run has done, warm-up included


def _healthy_starts(run: Run) -> tuple[np.ndarray, int] | None:
    """Starts among the other chains' draws, if some are stuck where there is no mass; and how many are."""
    with np.errstate(all="ignore"):
        heights = run.stats["lp"].mean(1)
        masses = heights + np.log(run.positions.std(1)).sum(1)
    best = int(np.where(np.isfinite(masses), masses, -np.inf).argmax())
    gap = _NEGLIGIBLE + 3 * run.stats["lp"][best].std()
    stray = (heights < heights[best] - gap) & (masses < masses[best] - gap)
    if not stray.any() or run.held is not None:
        return None
    chains = np.resize(np.flatnonzero(~stray), len(stray))
    return run.positions[
        chains, np.linspace(0, run.positions.shape[1] - 1, len(stray), dtype=int)
    ], stray.sum()


class _Repair:
    """The latest attempt, and what is left of the budget."""

    def __init__(self, runner: Runner, options: Options) -> None:
        self.options, self.runner, self.run = options, runner, runner.run()
        self.posterior = runner.posterior(self.run)
        self.left = min(max(_FIRST_RUNS * runner.operations(self.run), _LEAST_BUDGET), _MOST_BUDGET)
        self.attempts, self.spacing, self.longest = 1, 1, 1
        self.settings: dict[str, object] = {}
        self.notes: list[str] = []

    @property
    def _divergent_share(self) -> float:
        return float(np.mean(self.posterior.sample.stats.get("diverging", 0)))

    @property
    def diverges(self) -> bool:
        return self._divergent_share > 0

    @property
    def hopeless(self) -> bool:
        """No sampler can represent an improper posterior."""
        drifts = any(DRIFT in problem for problem in self.posterior.diagnostics.problems)
        return drifts or any(not isinstance(one, UnvisitedMode) for one in self.posterior.sample.problems)

    def _widest(self, dearer: float = 1.0) -> int:
        """The widest spacing that the budget and the memory allow."""
        chains, _, size = self.run.positions.shape
        size += 16 + (0 if self.run.held is None else self.run.held.shape[2])
        iteration = (
            dearer * self.runner.operations(self.run) / (self.run.positions.shape[1] + self.run.warmup)
        )
        iterations = min(self.left / iteration, _MOST_STORED / (chains * size))
        return min(int(iterations / self.options.draws), _WIDEST_SPACING)

    def _judged(self, runner: Runner, run: Run) -> Posterior:
        if not run.complete:
            raise KeyboardInterrupt
        return runner.posterior(thinned(run, self.options.draws))

    def again(self, note: str, dearer: float, other: Runner | None = None, **settings: object) -> None:
        """A fresh attempt. One in other coordinates replaces the latest only if it has no divergences."""
        runner, spacing = other or self.runner, 2 * self.longest
        if spacing > self._widest(dearer):
            return
        settings = {**({} if other else self.settings), **settings}
        seed = np.random.SeedSequence([self.options.seed, 0, 2, self.attempts])
        run = runner.run(**settings, draws=spacing * self.options.draws, seed=seed)
        posterior = self._judged(runner, run)
        self.attempts, self.longest = self.attempts + 1, spacing
        self.left -= runner.operations(run)
        if other is None or not run.stats["diverging"].any():
            self.runner, self.run, self.posterior = runner, run, posterior
            self.spacing, self.settings = spacing, settings
            self.notes.append(note)

    def rescue_strays(self) -> None:
        if not self.posterior.diagnostics.ok and (found := _healthy_starts(self.run)):
            note = f"{found[1]} of the chains stuck where the posterior has no mass, so all ran again from"
            self.again(f"{note} the others' draws.", 1.0, starts=found[0])

    def visit_modes(self) -> None:
        """Half of the chains start in a mode that all missed. Those with no mass are then rescued in turn."""
        for _ in range(_MOST_VISITS):
            problems = self.posterior.sample.problems
            if (mode := next((one for one in problems if isinstance(one, UnvisitedMode)), None)) is None:
                return
            starts = self.run.positions[:, -1].copy()
            starts[::2] = mode.position
            self.again(
                "The chains missed a mode, so they ran again with half of them in it.", 1.0, starts=starts
            )
            self.rescue_strays()

    def calm(self, others: Iterable[tuple[str, Runner]]) -> None:
        """Smaller steps, then other coordinates, for as long as there are divergences."""
        careful = _CAREFUL if self.options.target_accept is None else ()
        for accept, dearer in careful:
            # Where most paths still diverge they are meeting a wall, which no step size mends.
            if self.diverges and ("target_accept" not in self.settings or self._divergent_share < _WALLED):
                count = self.posterior.diagnostics.divergences
                note = (
                    f"After {count:,} divergence{'s' * (count > 1)}, the chains ran again with smaller steps"
                )
                self.again(f"{note} (target_accept={accept}).", dearer, target_accept=accept)
        for words, runner in others if self.diverges and 2 * self.longest <= self._widest() else ():
            accept = self.options.target_accept or _CAREFUL[0][0]
            with suppress(ConjugoError):  # it found no start
                self.again(
                    f"After divergences, the chains ran again {words}.", 1.0, runner, target_accept=accept
                )
            if not self.diverges:
                return

    def _shortfall(self) -> float:
        """The effective draws, if more would help: else infinity."""
        options = self.options
        total = options.chains * options.draws
        # Chains that update their unknowns in turn move slowly, so they are always held to a higher standard.
        swept = self.run.held is not None and options.draws >= 100
        if swept and (effective := effective_draws(thinned(self.run, options.draws))) < _ENOUGH * total:
            return effective
        if not _wanted(options) or self.diverges or (found := self.posterior.diagnostics).ok:
            return math.inf
        if found.max_rhat > _SEPARATE:
            return math.inf
        return found.min_ess if found.min_ess < 2 * ESS_LIMIT or found.max_rhat > RHAT_LIMIT else math.inf

    def lengthen(self) -> None:
        """Run on. Chains that gain nothing by it are in different modes, and more would not help."""
        before, aim = 0.0, max(_AIM * self.options.chains * self.options.draws, 2 * ESS_LIMIT)
        while _LEAST_GAIN * before < (effective := self._shortfall()) < math.inf:
            wanted = math.ceil(self.spacing * min(max(aim / effective, 2), 10))
            if (spacing := min(wanted, self.spacing + self._widest(), _WIDEST_SPACING)) <= self.spacing:
                return
            spent = self.runner.operations(self.run)
            run = self.run.extend((spacing - self.spacing) * self.options.draws)
            self.posterior = self._judged(self.runner, run)
            self.run, self.spacing, before = run, spacing, effective
            self.longest = max(self.longest, spacing)
            self.left -= self.runner.operations(run) - spent

    def result(self) -> Posterior:
        spaced = (
            f"The chains ran {self.spacing} times as long as asked, and one draw in {self.spacing} was kept."
        )
        plan, sample = self.posterior.plan, self.posterior.sample
        sample = replace(sample, notes=(*sample.notes, *self.notes, *[spaced] * (self.spacing > 1)))
        if self.run.held is not None and (frozen := frozen_pairs(plan.reduced, sample)):
            return Posterior(plan, replace(sample, problems=(*sample.problems, *frozen)))
        self.posterior.sample = sample
        return self.posterior


def _wanted(options: Options) -> bool:
    return options.repair and options.rewrites and options.chains * options.draws >= _FEWEST_DRAWS


def run_and_repair(runner: Runner, options: Options, others: Iterable[tuple[str, Runner]] = ()) -> Posterior:
    """`others` are the same model in other coordinates, each with words that say how it differs."""
    work = _Repair(runner, options)
    if not options.repair or not work.run.complete:
        return work.result()
    try:
        if _wanted(options):
            work.rescue_strays()
            work.visit_modes()
            if work.hopeless:
                return work.result()
            work.calm(others)
        work.lengthen()
        if _wanted(options) and work.diverges and work.attempts == 1 < work.spacing:  # only the long run did
            work.calm(others)
            work.lengthen()
    except KeyboardInterrupt:
        work.notes.append(INTERRUPTED)
    return work.result()
