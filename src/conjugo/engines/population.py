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
from conjugo.numerics.importance import normalised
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
_MOST_FITTED = 3000  # points
_STUCK, _FEW_STUCK = 25.0, 0.002  # sweeps that a walker expects to wait, and a share of the walkers


class _Population:
    def __init__(
        self, density: LogDensity, modes: Sequence[Mode], count: int, seed: np.random.SeedSequence
    ) -> None:
        self._density, self.generator = density, np.random.default_rng(seed)
        self.evaluations, self.spacing, self.rounds = 0, 1, 0
        self._visited, self._proposed = list[np.ndarray](), list[np.ndarray]()
        mixture = StudentMixture.over(modes)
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

    def sweep(self) -> np.ndarray:
        """Move every walker twice. It gives the independent proposals, each with its log importance ratio."""
        self._step_locally()
        proposals = self.mixture.sample(len(self.points), self.generator)
        return np.column_stack([proposals, self._move(proposals, lambda logs, _: self.logs - logs)])

    def _refit(self, points: np.ndarray, stuck: np.ndarray) -> None:
        self._use(
            self.mixture.grown(self.generator.permutation(points)[:_MOST_FITTED], stuck, self.generator)
        )

    def _explore(self) -> Iterator[None]:
        """Let the walkers spread over their modes, and cover what they reach, however little mass it has."""
        visited = []
        for _ in range(_EXPLORING_STEPS):
            self._step_locally()
            visited.append(self.points.copy())
            yield
        points = np.vstack(visited[_EXPLORING_STEPS // 2 :: 2])
        self._refit(points, points)

    def _round(self) -> Iterator[None]:
        """Sweep, and keep each walker's points and each proposal, with their log importance ratios."""
        self.rounds += 1
        visited, proposed = [], []
        for _ in range(_SWEEPS):
            proposed.append(self.sweep())
            visited.append(np.column_stack([self.points, self.heights - self.logs]))
            yield
        self._visited.append(np.vstack(visited))
        self._proposed.append(np.vstack(proposed))

    def adapt(self) -> Iterator[None]:
        """Refit the mixture until hardly any walker sticks, and set the sweeps between draws.

        Walkers reach a region's true share only slowly, so the proposals are fitted too, by their weights.
        """
        if not self.rounds:
            yield from self._explore()
        last = self.rounds + (_LEAST_ROUNDS if self.rounds else _MOST_ROUNDS)
        while True:
            yield from self._round()
            visited, proposed = (
                np.vstack(rows[self.rounds // 2 :]) for rows in (self._visited, self._proposed)
            )
            weights = normalised(proposed[:, -1])
            # A walker waits for about its importance ratio over the mean ratio of the proposals.
            points, ratios = self._visited[-1][:, :-1], self._visited[-1][:, -1]
            waits = np.exp(ratios - np.logaddexp.reduce(proposed[:, -1]) + math.log(len(proposed)))
            self.spacing = math.ceil(np.clip(waits, 1, _STUCK).mean())
            settled = self.rounds >= _LEAST_ROUNDS and np.mean(waits > _STUCK) < _FEW_STUCK
            if settled or self.rounds == last:
                break
            weights = np.minimum(weights, 0.02)
            resampled = self.generator.choice(proposed, len(visited), p=weights / weights.sum())
            self._refit(np.vstack([visited, resampled])[:, :-1], points[ratios >= np.quantile(ratios, 0.95)])
        # A mixture that was fitted to the walkers lets them leave its thin parts too readily.
        for _ in range(_BURN_IN * self.spacing):
            self.sweep()
            yield

    def fill(self, rows: np.ndarray) -> Iterator[None]:
        """Write each walker's point and log density in each of the rows."""
        with np.errstate(all="ignore"):
            yield from self.adapt()
            for row in rows:
                for _ in range(self.spacing):
                    self.sweep()
                    yield
                row[:] = np.column_stack([self.points, self.heights])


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
        return Run(whole[..., :-1], stats, "mixture", population.evaluations, resume)

    return resume(draws)
