"""Running a chain of the latent sampler in another process, or from a checkpoint, to the same draws.

Warm-up is short and is always run here. After it, a chain is its point, its random state and its counts.
"""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from conjugo.engines.latent.chain import LatentChain, StagedTarget, Tuning

if TYPE_CHECKING:
    from conjugo.engines.checkpoints import Checkpoint, Key

State = Mapping[str, np.ndarray]


def run_apart(
    target: StagedTarget, tuning: Tuning, draws: int, kind: np.dtype, state: State
) -> tuple[np.ndarray, np.ndarray, State]:
    chain = LatentChain(target, np.zeros(4, np.uint64), np.zeros(1, np.int64))
    chain.tune(tuning)
    chain.restore(state)
    positions, heights = np.empty((draws, chain.hypers + chain.latents), kind), np.empty(draws)
    for _ in chain.fill(positions, heights):
        pass
    return positions, heights, chain.state


def kept_in(
    checkpoint: "Checkpoint", key: "Key", chain: LatentChain, positions: np.ndarray, heights: np.ndarray
) -> Iterator[None]:
    """A job that fills the rows after the chain's own, going on from the checkpoint and writing to it."""
    from conjugo.engines.resuming import LARGEST_PIECE, keeping

    written = chain.rows
    try:
        for piece in checkpoint.draws(key):
            rows = slice(written, written := written + len(piece["heights"]))
            positions[rows], heights[rows] = piece["positions"], piece["heights"]
        if (state := checkpoint.state(key)) is not None:
            chain.restore(state)
    except (KeyError, ValueError, TypeError) as error:
        raise checkpoint.refusal(f"is damaged ({error})") from None

    def write() -> None:
        nonlocal written
        step = max(1, LARGEST_PIECE // positions.shape[1])
        parts = [slice(start, min(start + step, chain.rows)) for start in range(written, chain.rows, step)]
        pieces = [{"positions": positions[part], "heights": heights[part]} for part in parts]
        checkpoint.write(key, chain.state, pieces, afresh=False)
        written = chain.rows

    return keeping(chain.fill(positions, heights, written), write)
