"""What every sampler returns."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from conjugo.errors import check_count


@dataclass(frozen=True, eq=False)
class Run:
    """The draws of several chains. `complete` is False if Ctrl-C cut them short."""

    positions: np.ndarray  # (chain, draw, dimension)
    stats: dict[str, np.ndarray]  # (chain, draw), under ArviZ's names
    method: str
    gradient_evaluations: int  # or those of the density, or for the latent sampler all its operations
    resume: Callable[[int, bool], "Run"] = field(repr=False)  # `extend`, given the draws wanted in all
    held: np.ndarray | None = None  # (chain, draw, size): the state of `between`, if there was one
    complete: bool = True
    max_depth: int | None = None
    metric: str | None = None
    warmup: int = 0  # the most warm-up draws that a chain took
    independent: int = 0  # how many chains took their proposals from a normal fit
    uncovered: bool = False  # whether a fitted mixture proposed too seldom where there is mass

    def extend(self, draws: int, *, refine: bool = False) -> "Run":
        """This run with `draws` more per chain. With `refine`, NUTS starts to split unstable steps."""
        check_count("draws", draws)
        return self.resume(self.positions.shape[1] + draws, refine)
