"""Warming up and running the chains of the latent sampler.

The chains share their tuning. Warm-up fits the proposal to all of their draws, and hands those draws to the
caller, which may improve the whitening. Then all is frozen, so the chains that follow are exact.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from conjugo.engines.latent.chain import LatentChain, StagedTarget, Tuning
from conjugo.engines.latent.elsewhere import kept_in, run_apart
from conjugo.engines.latent.kernels import layout as at
from conjugo.engines.latent.proposal import Proposal
from conjugo.engines.run import Run
from conjugo.engines.sampling import active_checkpoint
from conjugo.engines.threads import available_cores, run_in_turns
from conjugo.numerics import cost

Refit = Callable[[np.ndarray], None]  # given rows of hyperparameters and latents

_WINDOWS = (60, 120, 240, 600)  # iterations, of all the chains together
_MOST_REPEATS = 12  # of a window, while the hyperparameters drift
_DRIFT = 1.5  # standard deviations of the proposal
_REFIT_DRAWS, _MOST_KEPT = 80, 2_000_000  # and their numbers
_TAILS = 1.25  # tails mix more slowly than the first lag shows, and the more so the slower that is
_STARTS = 50  # tries
_JUDGED = 40  # latents, for the spacing
_TARGET_ACCEPT = 0.8
MOST_IN_DOUBLES = 25_000  # latents; the draws of more are kept in single precision
_RESOLVED = 1e4  # standard deviations from zero, up to which that rounds by under a thousandth of one


@dataclass(frozen=True)
class Settings:
    chains: int
    warmup: int | None = None
    target_accept: float | None = None
    threads: int | None = None
    progress: bool | None = None
    mapper: Any = None


def _autocorrelation_times(draws: np.ndarray) -> np.ndarray:
    """Of each column's ranks, or of their distance from the middle, taken as a first-order autoregression."""
    ranks = draws.reshape(-1, draws.shape[2]).argsort(0).argsort(0).reshape(draws.shape)
    centred = ranks - ranks.mean()
    series = np.stack([centred, np.abs(centred) - np.abs(centred).mean()])
    rates = ((series[:, :, 1:] * series[:, :, :-1]).mean((1, 2)) / series.var((1, 2))).max(0).clip(0, 0.999)
    return np.asarray((1 + rates) / (1 - rates))


class LatentSampler:
    """After `warm_up`, `draws_apart` is about how many iterations make one effective draw."""

    def __init__(
        self,
        target: StagedTarget,
        proposal: Proposal | None,
        settings: Settings,
        seed: np.random.SeedSequence,
    ) -> None:
        self.target, self.settings, self.tuning = target, settings, Tuning(proposal)
        self.generator, self.stop = np.random.default_rng(seed), np.zeros(1, np.int64)
        streams = (self.generator.bit_generator.random_raw(4) for _ in range(settings.chains))
        self.chains = [LatentChain(target, random, self.stop) for random in streams]
        self.hypers, _, self.latents = target.sizes
        self.warmup, self.draws_apart = 0, 1.0
        self.kind: np.dtype = np.dtype(float)

    def work(self) -> float:
        """Of all that the chains have done."""
        counts = sum(chain.table for chain in self.chains)[[at.FACTORISATIONS, at.GRADIENTS]]  # type: ignore[index]
        steps = self.target.weigh.work + 20 * self.target.weigh.dimension if self.target.weigh else 0
        return float(counts @ [self.target.prepare.work + cost.LEAPFROG, steps])

    @property
    def iteration_work(self) -> float:
        return self.work() / sum(int(chain.table[at.ITERATIONS]) for chain in self.chains)

    def _start(self, chain: LatentChain) -> bool:
        """Scattered by the proposal, and drawn in until the density is not far below that at the centre."""
        proposal, centre = self.tuning.proposal, np.zeros(len(chain.point))
        if proposal is not None:
            centre[: self.hypers] = proposal.origin
        chain.point[:] = centre
        floor = chain.evaluate() - 10 - len(centre)
        for share in np.tile([1.0, 0.5, 0.2], _STARTS):
            point = self.generator.standard_normal(len(centre))
            if proposal is not None:
                point[: self.hypers] = proposal.draw(1, self.generator)[0]
            chain.point[:] = centre + share * (point - centre)
            if chain.evaluate() > floor and chain.is_inside:
                return True
        return False

    def run_jobs(self, jobs: list[Iterator[None]], text: str, length: int) -> None:
        def status() -> tuple[str, int, int]:
            return text, sum(chain.rows for chain in self.chains), len(self.chains) * length

        self.stop[0] = 0
        run_in_turns(
            jobs, self.settings.threads or available_cores(), self.stop, self.settings.progress, status
        )

    def _window(self, iterations: int) -> tuple[np.ndarray, np.ndarray]:
        """The draws of the hyperparameters and a few latents, and some whole rows."""
        length, width = max(5, math.ceil(iterations / len(self.chains))), self.hypers + self.latents
        judged = np.r_[
            : self.hypers, np.linspace(self.hypers, width - 1, min(self.latents, _JUDGED), dtype=int)
        ]
        stretch = max(
            1, min(length // 2, length * len(self.chains) // min(_REFIT_DRAWS, 1 + _MOST_KEPT // width))
        )
        draws = np.empty((len(self.chains), length, len(judged)))
        whole = np.empty((len(self.chains), math.ceil(length / stretch), width))

        def job(number: int, chain: LatentChain) -> Iterator[None]:
            chain.tune(self.tuning, self.settings.target_accept or _TARGET_ACCEPT)
            rows = np.empty((min(length, max(1, _MOST_KEPT // (4 * width))), width))
            for start in range(0, length, len(rows)):
                made = np.arange(start, min(start + len(rows), length))
                yield from chain.fill(rows, np.empty(len(made)))
                draws[number, made] = rows[: len(made), judged]
                whole[number, made // stretch] = rows[: len(made)]

        self.run_jobs([job(*pair) for pair in enumerate(self.chains)], "Warming up", length)
        self.warmup += length
        step, walk = np.exp(np.log([chain.real[: at.TARGET_ACCEPT] for chain in self.chains]).mean(0))
        jumps = np.mean([chain.real[at.JUMP_ACCEPTS] for chain in self.chains]) / length
        self.tuning = replace(
            self.tuning, step_size=step, walk_size=walk, walk_every=1 if jumps < 0.25 else 8
        )
        return draws, whole

    def _fit_proposal(self, draws: np.ndarray, *, last: bool) -> bool:
        """Whether the draws lay where the proposal expected them."""
        if (proposal := self.tuning.proposal) is None:
            return True
        points = draws[:, :, : self.hypers].reshape(-1, self.hypers)
        refitted = (
            proposal.grown(points, self.generator).refitted(points, 4) if last else proposal.refitted(points)
        )
        self.tuning = replace(self.tuning, proposal=refitted)
        return proposal.distance(points) < _DRIFT

    def warm_up(self, refit: Refit | None = None) -> bool:
        """Whether every chain found a point of finite density."""
        if not all(map(self._start, self.chains)):
            return False
        given, repeats = self.settings.warmup, 0
        stretch = (
            cost.latent_warmup(self.hypers) if given is None else given * len(self.chains) / sum(_WINDOWS)
        )
        for iterations in _WINDOWS[:-1]:
            settled = False
            while not settled:
                draws, whole = self._window(int(stretch * iterations))
                repeats += 1
                settled = (
                    self._fit_proposal(draws[:, draws.shape[1] // 4 :], last=False) or repeats > _MOST_REPEATS
                )
                if refit is not None:
                    refit(whole[:, whole.shape[1] // 4 :].reshape(-1, whole.shape[2]))
                    if not all(
                        (chain.evaluate() > -np.inf and chain.is_inside) or self._start(chain)
                        for chain in self.chains
                    ):
                        return False
        stretch = cost.latent_warmup(self.hypers, self.iteration_work) if given is None else stretch
        draws, whole = self._window(int(stretch * _WINDOWS[-1]))
        self.last_draws = whole.reshape(-1, whole.shape[2])
        if (
            self.latents > MOST_IN_DOUBLES
            and (np.abs(whole).max((0, 1)) < _RESOLVED * whole.std((0, 1))).all()
        ):
            self.kind = np.dtype(np.float32)
        self._fit_proposal(draws, last=True)
        hypers, latents = np.split(_autocorrelation_times(draws), [self.hypers])
        self.draws_apart = (
            max(hypers.max(initial=1), np.quantile(latents, 0.9) if len(latents) else 1) ** _TAILS
        )
        return True

    def _fill(self, positions: np.ndarray, heights: np.ndarray, first: int) -> None:
        chains, draws = self.chains, heights.shape[1]
        if (mapper := self.settings.mapper) is not None:
            job = partial(run_apart, self.target, self.tuning, draws - first, positions.dtype)
            for number, (*arrays, state) in enumerate(mapper(job, [chain.state for chain in chains])):
                positions[number, first:], heights[number, first:] = arrays
                chains[number].restore(state)
                chains[number].rows = draws
            return
        members = list(zip(chains, positions, heights, strict=True))
        if (checkpoint := active_checkpoint.get()) is None:
            jobs = [chain.fill(rows, own, first) for chain, rows, own in members]
        else:
            call = checkpoint.next_call(f"{positions.shape} by the latent sampler at {self.tuning.step_size}")
            jobs = [kept_in(checkpoint, (call, number), *member) for number, member in enumerate(members)]
        self.run_jobs(jobs, "Sampling", draws)

    def sample(self, draws: int, earlier: Run | None = None) -> Run:
        """`draws` in each chain, counting those of the `earlier` run."""
        shape, first = (len(self.chains), draws), 0 if earlier is None else earlier.positions.shape[1]
        positions, heights = np.empty((*shape, self.hypers + self.latents), self.kind), np.empty(shape)
        if earlier is None:
            spacing = cost.latent_spacing(self.draws_apart, self.iteration_work, heights.size, self.work())
            self.tuning = replace(self.tuning, spacing=spacing)
        else:
            positions[:, :first], heights[:, :first] = earlier.positions, earlier.stats["lp"]
        for chain in self.chains:
            chain.tune(self.tuning)
            chain.rows = first
        try:
            self._fill(positions, heights, first)
        except KeyboardInterrupt:
            if not min(chain.rows for chain in self.chains):
                raise
        length = min(chain.rows for chain in self.chains)
        run = Run(
            positions[:, :length],
            {"lp": heights[:, :length], "diverging": np.zeros((len(self.chains), length), bool)},
            "latent" if self.latents else "fitted",
            int(self.work()),
            lambda total, _: self.sample(total, run),
            complete=length == draws,
            warmup=self.warmup // self.tuning.spacing,
        )
        return run
