"""One chain's flat state, and the calls into native code that advance it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from conjugo.engines.jumps import Jumps, Swaps
from conjugo.engines.kernels import layout as at
from conjugo.engines.metric import Metric, diagonal
from conjugo.engines.threads import Turns
from conjugo.native import load_library
from conjugo.numerics.density import Density
from conjugo.numerics.targets import Between, Instance

METHODS = {"nuts": at.NUTS, "hmc": at.HMC, "metropolis": at.METROPOLIS}


@dataclass(frozen=True)
class Settings:
    method: str
    warmup: int | None
    target_accept: float | None
    max_depth: int
    steps: int | None
    independent: bool = False  # whether a close normal fit may propose the draws instead
    refine: bool = False  # whether NUTS splits the steps whose energy error is large
    jumps: Jumps | None = None
    swaps: Swaps | None = None


@dataclass(frozen=True)
class Trace:
    """Room for one chain's draws, one to a row."""

    positions: np.ndarray
    stats: np.ndarray
    gradients: np.ndarray | None = None
    held: np.ndarray | None = None

    def stat(self, name: str) -> np.ndarray:
        return self.stats[:, at.STATS.index(name)]


class Chain:
    """The arrays that `kernels.layout` describes, with the density that they are driven over."""

    def __init__(
        self,
        instance: Instance,
        between: Between | None,
        dimension: int,
        settings: Settings,
        seed: np.random.SeedSequence,
        stop: np.ndarray,
    ) -> None:
        self.instance, self.between, self.dimension, self.settings = instance, between, dimension, settings
        self._library = load_library("conjugo.engines.kernels.nuts", "drive")
        self.density = Density(instance, dimension, stop=stop)
        self.generator = np.random.default_rng(seed)
        self.random = self.generator.bit_generator.random_raw(4)
        self.count = np.zeros(at.COUNTS, np.int64)
        self.count[[at.DIMENSION, at.METHOD, at.MAX_DEPTH]] = (
            dimension,
            METHODS[settings.method],
            settings.max_depth,
        )
        self.count[at.REFINING] = settings.refine
        points = at.POINTS * (at.POSITION + 4 * dimension)
        self.real = np.zeros(at.CURRENT + points + (1 + 3 * (settings.max_depth + 2)) * dimension)
        self._links = np.zeros(at.LINKS, np.int64)
        self._links[[at.DENSITY, at.CONTEXT, at.STOP]] = instance.address, instance.context, stop.ctypes.data
        if between is not None:
            self._links[[at.BETWEEN, at.BETWEEN_CONTEXT]] = between.address, between.context
            self._links[[at.HELD_STATE, at.HELD_SIZE]] = between.state.ctypes.data, between.state.size
        if (
            swaps := settings.swaps
        ) is not None:  # from the start, so that the metric sees every place in use
            self._links[[at.SWAPS, at.SWAP_NUMBERS]] = swaps.table.ctypes.data, swaps.numbers.ctypes.data
        self.use_metric(diagonal(np.ones(dimension)))
        self.warmup_draws = 0
        self.warm = False
        self.normal = False  # whether the target looked nearly normal at the start
        self.window = -1  # which window of the warm-up is under way
        self._turns = Turns()

    @property
    def position(self) -> np.ndarray:
        return self.real[at.CURRENT + at.POSITION :][: self.dimension]

    @property
    def independent(self) -> bool:
        return bool(self.count[at.METHOD] == at.INDEPENDENT)

    @property
    def rows(self) -> int:
        """How many draws the present trace holds."""
        return int(self.count[at.ROW])

    def use_metric(self, metric: Metric) -> None:
        self.metric = metric
        self._packed_metric = metric.packed()
        self.count[at.RANK] = metric.rank

    def allow_jumps(self) -> None:
        """They wait until the metric is fixed, which should describe one mode and not the gaps between."""
        if (jumps := self.settings.jumps) is not None:
            self._links[[at.JUMPS, at.JUMP_STEPS]] = jumps.table.ctypes.data, jumps.steps.ctypes.data

    def move_to(self, position: np.ndarray) -> bool:
        """Put the chain at `position`, unless the density or gradient is not finite there."""
        values, gradients = self.density.evaluate(position[None])
        point = np.concatenate([values, [0.0], position, gradients[0]])
        if finite := bool(np.isfinite(point).all()):
            self.real[at.CURRENT : at.CURRENT + len(point)] = point
        return finite

    def record_in(self, trace: Trace, rows: int = 0) -> None:
        """Write draws to `trace` from now on, after the `rows` that it already holds."""
        self.trace = trace
        self.count[at.ROW] = rows
        outputs = (trace.positions, trace.gradients, trace.stats, trace.held)
        self._links[at.POSITIONS_OUT :] = [0 if array is None else array.ctypes.data for array in outputs]

    def draw_until(self, rows: int) -> None:
        arrays = self.count, self._links, self.real, self._packed_metric, self.random
        self._library.call("drive", *arrays, min(rows, len(self.trace.stats)))
        self.density.check()

    def draw_in_turns(self, rows: int) -> Iterator[None]:
        """Yield between draws, so that chains sharing a thread stay level."""
        while self.rows < rows:
            with self._turns.take(rows - self.rows) as count:
                self.draw_until(self.rows + count)
            yield
