"""Sampling several modes, or a density with jumps, in few dimensions and with no gradient.

Many walkers move at once. Each alternates an independent proposal from a mixture, which carries it between
modes, with a local step, which takes it where the mixture is thin. Both pass the Metropolis-Hastings rule on
the true density. The mixture is fitted to the walkers during warm-up, and gains components where they stick,
as in Hoogerheide, Opschoor and van Dijk (2012). A chain is the draws of its walkers laid end to end.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from conjugo.engines.run import Run
from conjugo.engines.threads import run_in_turns
from conjugo.numerics.importance import log_sum
from conjugo.numerics.lattice import LogDensity
from conjugo.numerics.mixture import StudentMixture
from conjugo.numerics.modes import Mode

Correction = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from what `StudentMixture.evaluate` gives

MOST_DIMENSIONS = 20
_WALKERS = 256
_EXPLORING_STEPS = 30  # local ones, before any walker can leave its mode
_SWEEPS = 6  # between refits of the mixture
_LEAST_ROUNDS, _MOST_ROUNDS = 6, 24
_BURN_IN = 16  # draws
_MOST_FITTED, _MOST_KEPT = 3000, 400  # points, and sweeps
_STUCK, _FEW_STUCK = 25.0, 0.002  # sweeps that a walker expects to wait, and a share of the walkers
_MOST_STUCK, _MOST_STUCK_WEIGHT = 0.03, 0.12  # in the end; the proposals' weights give a noisier estimate


class _Population:
    def __init__(
        self, density: LogDensity, modes: Sequence[Mode], count: int, seed: np.random.SeedSequence
    ) -> None:
        self._density, self.generator = density, np.random.default_rng(seed)
        self.evaluations, self.spacing, self.rounds = 0, 1, 0
        self._visited, self._proposed = list[np.ndarray](), list[np.ndarray]()  # one entry for each sweep
        self._first = mixture = StudentMixture.over(modes)
        self._swept, self.uncovered = 0, False
        positions = np.array([mode.position for mode in modes])
        self.points = self.generator.choice(positions, count, p=mixture.weights)
        self.heights = self.density(self.points)
        widest = np.maximum(np.linalg.norm(mixture.roots, axis=2).max(0), np.ptp(positions, axis=0))
        self._log_lengths = np.log([0.2 * np.min([mode.scale for mode in modes], 0), 3 * widest])
        self._use(mixture)

    def density(self, points: np.ndarray) -> np.ndarray:
        self.evaluations += len(points)
        return self._density(points)

    def _use(self, mixture: StudentMixture) -> None:
        self.mixture = mixture
        self.logs, self.shares = mixture.evaluate(self.points)

    def _move(self, points: np.ndarray, correction: Correction) -> np.ndarray:
        """One Metropolis-Hastings step for each walker. It gives the proposals' log importance ratios."""
        heights, (logs, shares) = self.density(points), self.mixture.evaluate(points)
        odds = heights - self.heights + correction(logs, shares)
        accepted = odds > -self.generator.exponential(size=len(points))
        self.points[accepted], self.heights[accepted] = points[accepted], heights[accepted]
        self.logs[accepted], self.shares[accepted] = logs[accepted], shares[accepted]
        return np.asarray(heights - logs)

    def _step_locally(self) -> None:
        """A random walk shaped like one of the walker's components, or along one axis on any scale."""
        generator, count, size = self.generator, len(self.points), self.mixture.dimension
        chosen = np.arange(count), (self.shares.cumsum(1)[:, :-1] < generator.random((count, 1))).sum(1)
        noise = generator.standard_normal((count, size))
        lengths = 2.4 / math.sqrt(size) * np.exp(generator.uniform(-2, 0.5, (count, 1)))
        shaped = lengths * np.einsum("nij,nj->ni", self.mixture.roots[chosen[1]], noise)
        shortest, longest = self._log_lengths
        single = noise * np.exp(shortest + (longest - shortest) * generator.random((count, 1)))
        single *= np.arange(size) == generator.integers(size, size=(count, 1))
        is_shaped = generator.integers(2, size=count)
        self._move(
            self.points + np.where(is_shaped[:, None], shaped, single),
            lambda _, shares: is_shaped * np.log(shares[chosen] / self.shares[chosen]),
        )

    def _sweeps(self, count: int) -> Iterator[None]:
        """Move every walker twice in each, and keep the latest points and proposals with their log ratios."""
        self._swept += count
        for _ in range(count):
            self._step_locally()
            proposals = self.mixture.sample(len(self.points), self.generator)
            ratios = self._move(proposals, lambda logs, _: self.logs - logs)
            self._proposed.append(np.column_stack([proposals, ratios]))
            self._visited.append(np.column_stack([self.points, self.heights - self.logs]))
            del self._proposed[:-_MOST_KEPT], self._visited[:-_MOST_KEPT]
            yield

    def _latest(self, sweeps: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows of points and of proposals, each ending in the sweeps that a walker there expects to wait.

        That is about its importance ratio over the mean ratio of the proposals.
        """
        visited, proposed = np.vstack(self._visited[-sweeps:]), np.vstack(self._proposed[-sweeps:])
        mean = log_sum(proposed[:, -1]) - math.log(len(proposed))
        for rows in (visited, proposed):
            rows[:, -1] = np.exp(np.minimum(rows[:, -1] - mean, 50))
        return visited, proposed

    def _refit(self, points: np.ndarray, stuck: np.ndarray) -> None:
        points = self.generator.permutation(points)[:_MOST_FITTED]
        self._use(self.mixture.grown(points, stuck, self.generator, self._first))

    def _explore(self) -> Iterator[None]:
        """Let the walkers spread over their modes, and cover what they reach, however little mass it has."""
        visited = []
        for _ in range(_EXPLORING_STEPS):
            self._step_locally()
            visited.append(self.points.copy())
            yield
        points = np.vstack(visited[_EXPLORING_STEPS // 2 :: 2])
        self._refit(points, points)

    def _adapt(self) -> Iterator[None]:
        """Refit the mixture until hardly any walker sticks, and set the sweeps between draws.

        Walkers reach a region's true share only slowly, so the proposals are fitted too, by their weights.
        """
        if not self.rounds:
            yield from self._explore()
        last = self.rounds + (_LEAST_ROUNDS if self.rounds else _MOST_ROUNDS)
        while True:
            self.rounds += 1
            yield from self._sweeps(_SWEEPS)
            visited, proposed = self._latest(_SWEEPS * math.ceil(self.rounds / 2))
            points, waits = np.hsplit(visited[-_SWEEPS * len(self.points) :], [-1])
            self.spacing = math.ceil(waits.clip(1, _STUCK).mean())
            settled = self.rounds >= _LEAST_ROUNDS and np.mean(waits > _STUCK) < _FEW_STUCK
            if settled or self.rounds == last:
                return
            weights = np.minimum(proposed[:, -1] / len(proposed), 0.02)
            resampled = self.generator.choice(proposed, len(visited), p=weights / weights.sum())
            slowest = np.argsort(waits[:, 0])[-len(waits) // 20 :]
            chances = waits[slowest, 0].clip(1, 10 * _STUCK)
            stuck = self.generator.choice(points[slowest], len(slowest), p=chances / chances.sum())
            self._refit(np.vstack([visited, resampled])[:, :-1], stuck)

    def _stuck(self, sweeps: int) -> tuple[float, float]:
        """The share of the mass where walkers stick, by the walkers and by the proposals' weights."""
        visited, proposed = self._latest(sweeps)
        weights = proposed[:, -1]
        return float(np.mean(visited[:, -1] > _STUCK)), float(np.mean(weights * (weights > _STUCK)))

    def fill(self, rows: np.ndarray) -> Iterator[None]:
        """Write each walker's point and log density in each of the rows.

        Where walkers stick they also arrive late, and so are too few, which R-hat cannot show when they are
        pooled. A little of that is mended by a longer burn-in, and more leaves the run `uncovered`.
        """
        with np.errstate(all="ignore"):
            yield from self._adapt()
            burn_in, first = _BURN_IN * self.spacing, self._swept
            yield from self._sweeps(burn_in)
            if max(self._stuck(burn_in)) > 3 * _FEW_STUCK:
                yield from self._sweeps(int(4 * _STUCK))
            for row in rows:
                yield from self._sweeps(self.spacing)
                row[:] = np.column_stack([self.points, self.heights])
            # Refits draw walkers out of the thin parts, so late warm-up and earlier runs count too.
            by_walkers, by_weights = self._stuck(self._swept - first + _SWEEPS * (self.rounds // 2))
            self.uncovered |= not (by_walkers < _MOST_STUCK and by_weights < _MOST_STUCK_WEIGHT)


def sample_population(
    density: LogDensity,
    modes: Sequence[Mode],
    *,
    chains: int,
    draws: int,
    seed: np.random.SeedSequence,
    progress: bool | None = None,
) -> Run:
    """Draws from a log density, given as a function of rows of points. `modes` come heaviest first."""
    each, stages = math.ceil(_WALKERS / chains), list[np.ndarray]()
    population = _Population(density, modes, chains * each, seed)
    walkers, size = population.points.shape

    def resume(total: int, _refine: bool = False) -> Run:
        wanted, before = total - sum(stage.shape[1] for stage in stages), population.evaluations
        rows = np.empty((math.ceil(wanted / each), walkers, size + 1))

        def status() -> tuple[str, int, int]:
            sweeps = _MOST_ROUNDS * _SWEEPS + population.spacing * len(rows)
            return "Sampling", (population.evaluations - before) // (2 * walkers), sweeps

        run_in_turns([population.fill(rows)], 1, np.zeros(1, np.int64), progress, status)
        stages.append(rows.swapaxes(0, 1).reshape(chains, -1, size + 1)[:, :wanted])
        whole = np.concatenate(stages, 1)
        stats = {"lp": whole[..., -1], "diverging": np.zeros(whole.shape[:2], bool)}
        return Run(
            whole[..., :-1], stats, "mixture", population.evaluations, resume, uncovered=population.uncovered
        )

    return resume(draws)
