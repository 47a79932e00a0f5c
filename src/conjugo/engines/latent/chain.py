"""One chain of the latent sampler, and the calls into native code that advance it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from conjugo.engines.latent.kernels import layout as at
from conjugo.engines.latent.proposal import Proposal
from conjugo.engines.threads import Turns
from conjugo.native import load_library
from conjugo.numerics.targets import StoppedError

_KERNELS = "conjugo.engines.latent.kernels.moves"
_AT_ONCE = 1 << 20  # numbers


@dataclass(frozen=True, eq=False)
class StagedTarget:
    """Two compiled programs. The log density is the sum of their results, less |noise|^2 / 2.

    `prepare` takes the hyperparameters, with `held` beside them, and writes all that `weigh` holds. `weigh`
    takes the noise, and writes its gradient, the latents, and how many of those are beyond their limits.
    It is absent if there are none.
    """

    prepare: Any
    weigh: Any
    held: np.ndarray

    @property
    def sizes(self) -> tuple[int, int, int]:
        """Of the hyperparameters, the noise and the latents."""
        noises, written = (self.weigh.dimension, self.weigh.output_size - 1) if self.weigh else (0, 0)
        return self.prepare.dimension, noises, written - noises


@dataclass(frozen=True, eq=False)
class Tuning:
    """With no hyperparameters there is no `proposal`."""

    proposal: Proposal | None
    step_size: float = 0.6
    walk_size: float = 1.0
    walk_every: int = 1
    spacing: int = 1


class LatentChain:
    def __init__(self, target: StagedTarget, random: np.ndarray, stop: np.ndarray) -> None:
        self.random, self._stop, self._turns = random, stop, Turns()
        (self.hypers, self.noises, self.latents), self.rows = target.sizes, 0
        self._library = load_library(_KERNELS, "drive", "evaluate")
        self._prepare = target.prepare.instance(target.held)
        self._prepared = np.zeros((2, target.prepare.output_size))
        self.table = table = np.zeros(at.TABLE_SIZE, np.int64)
        table[: at.SIDE], table[at.STOP] = target.sizes, stop.ctypes.data
        table[[at.PREPARE, at.PREPARE_CONTEXT]] = self._prepare.address, self._prepare.context
        first = target.weigh and target.weigh.instance(self._prepared[0])
        self._weigh = [first, first.beside(self._prepared[1])] if first else []
        for side, prepared in enumerate(self._prepared):
            table[at.PREPARED + side] = prepared.ctypes.data
        for side, instance in enumerate(self._weigh):
            table[[at.WEIGH, at.WEIGH_CONTEXT + side]] = instance.address, instance.context
        self.real = np.zeros(at.STATE + 3 * self.hypers + 5 * self.noises + 2 * (self.latents + 1))
        self.point = self.real[at.STATE :][: self.hypers + self.noises]

    @property
    def latent_values(self) -> np.ndarray:
        return self.real[at.STATE + self.hypers + 2 * self.noises :][: self.latents]

    @property
    def is_inside(self) -> bool:
        return bool(self.real[at.STATE + self.hypers + 2 * self.noises + self.latents] == 0)

    def evaluate(self) -> float:
        """The log density at `point`, less the noise's part. Call it whenever that or the target changes."""
        value = self._library.call("evaluate", self.table, self.real)
        return value if np.isfinite(value) else -np.inf

    def tune(self, tuning: Tuning, target_accept: float | None = None, power: float | None = None) -> None:
        """With a `target_accept`, the step sizes go on adapting. A `power` tempers the density."""
        if tuning.proposal is not None:
            self._proposal = tuning.proposal.packed()
            self.table[at.COMPONENTS] = len(tuning.proposal.mixture.weights)
            self.table[[at.MIXTURE, at.WARP]] = [one.ctypes.data for one in self._proposal]
        self.table[[at.SPACING, at.WALK_EVERY]] = tuning.spacing, tuning.walk_every
        self.table[[at.ADAPTING, at.TEMPERED]] = target_accept is not None, power is not None
        self.real[: at.PREPARED_VALUE] = tuning.step_size, tuning.walk_size, target_accept or 0, power or 1
        self.real[[at.JUMP_ACCEPTS, at.STEP_ACCEPTS]] = 0

    @property
    def state(self) -> dict[str, np.ndarray]:
        return {"point": self.point, "random": self.random, "counts": self.table[at.ITERATIONS :]}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self.point[:], self.random[:] = state["point"], state["random"]
        if self.evaluate() == -np.inf or not self.random.any():
            raise ValueError("the chain's point has no density")
        self.table[at.ITERATIONS :] = state["counts"]

    def fill(self, positions: np.ndarray, heights: np.ndarray, first: int = 0) -> Iterator[None]:
        """Write draws from the row `first` on, in turns, so that chains on a thread stay level."""
        self.rows, most = first, max(1, _AT_ONCE // positions.shape[1])
        while self.rows < len(heights):
            with self._turns.take(min(most, len(heights) - self.rows)) as count:
                made, self.table[at.ROW] = np.empty((count, positions.shape[1])), 0
                self._library.call(
                    "drive", self.table, self.real, self.random, made, heights[self.rows :], count
                )
            count = int(self.table[at.ROW])
            positions[self.rows : self.rows + count], self.rows = made[:count], self.rows + count
            if self._stop[0]:
                raise StoppedError
            yield
