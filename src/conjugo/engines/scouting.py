"""Choosing where chains start when a density has poor local modes, by climbing from many points."""

import numpy as np

from conjugo.engines.chain import Chain, Settings
from conjugo.engines.kernels import layout as at
from conjugo.engines.targets import Instance
from conjugo.native import one_blas_thread

RIVAL_GAP = 5.0  # a summit this far below the best in log mass still gets a chain, so R-hat can show it
_NUDGE = 1e-12


class Scout:
    """Climbs one instance of a density."""

    def __init__(self, instance: Instance, dimension: int, seed: np.random.SeedSequence) -> None:
        settings = Settings("nuts", None, None, 1, None)
        self._chain = Chain(instance, None, dimension, settings, seed, np.zeros(1, np.int64))

    def climb(self, position: np.ndarray) -> tuple[np.ndarray, float]:
        """A summit and roughly the log mass round it, which is -inf if the climb ends in a spike."""
        chain, size = self._chain, len(position)
        if not chain.move_to(position):
            return position, -np.inf
        memory = min(2 * size, 20)
        work = np.zeros((at.CLIMB_ROWS + 2 * memory) * size + memory)
        rows = work[: at.CLIMB_ROWS * size].reshape(-1, size)
        rows[[at.CLIMB_POSITION, at.BEST_POSITION]] = position
        rows[[at.CLIMB_SCALE, at.BEST_SCALE]] = 1.0
        with one_blas_thread():
            rise = chain.call("climb", work, chain.random, memory, 200, 0.1)
        summit, scale = rows[at.CLIMB_POSITION].copy(), rows[at.CLIMB_SCALE]
        nudged = summit + _NUDGE * (1 + np.abs(summit))
        (height, beside), (slope, _) = chain.evaluate(np.array([summit, nudged]))
        # A component that closes in on tied rows gains without end, or until rounding stops it.
        with np.errstate(all="ignore"):
            rounded = ((slope * scale) ** 2).sum() < 1 and abs(height - beside) < 1 and rise <= size + 10
        return summit, float(height + np.log(scale).sum()) if rounded else -np.inf


def spread_among_best(points: np.ndarray, masses: np.ndarray, count: int) -> list[int]:
    """The indices of the best point and then of its rivals, each as far as can be from those before."""
    rivals = np.flatnonzero(masses >= masses.max() - RIVAL_GAP)
    scaled = points[rivals] / (1e-2 + points[rivals].std(0))
    chosen, distances = [int(masses[rivals].argmax())], np.full(len(rivals), np.inf)
    while len(chosen) < min(count, len(rivals)):
        distances = np.minimum(distances, ((scaled - scaled[chosen[-1]]) ** 2).sum(1))
        distances[chosen] = -1
        chosen.append(int(distances.argmax()))
    return np.resize(rivals[chosen], count).tolist()
