"""What a chain must keep to go on as if it had never stopped.

It is taken between draws, when no path is under way, so a checkpoint holds no offset for native code to use.
"""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import fields

import numpy as np

from conjugo.engines.chain import Chain, Trace
from conjugo.engines.checkpoints import Arrays, Checkpoint, Key
from conjugo.engines.discrete import Sweep
from conjugo.engines.discrete.kernels import layout as sweep_at
from conjugo.engines.kernels import layout as at
from conjugo.engines.metric import LARGEST_RANK, DenseMetric, LowRankMetric, Metric
from conjugo.engines.warmup import window_trace

SECONDS_BETWEEN = 2.0
_LARGEST_SHARE = 0.05  # of a chain's time that goes on writing
LARGEST_PIECE = 2**23  # numbers in one entry, which SQLite limits to 1 GB
_COUNTS = [at.METHOD, at.STEPS, at.ADAPTING, at.EVALUATIONS]


def _arrays(record: Trace | Metric) -> dict[str, np.ndarray]:
    named = {field.name: getattr(record, field.name) for field in fields(record)}
    return {name: array for name, array in named.items() if array is not None}


def _memory(chain: Chain) -> dict[str, np.ndarray]:
    """Views of the arrays that carry over from one draw to the next, and whose sizes never change."""
    views = {"real": chain.real[: at.CURRENT + at.POSITION + 3 * chain.dimension], "random": chain.random}
    if isinstance(sweep := chain.between, Sweep):
        views |= {"held": sweep.state, "sweeps": sweep._table[sweep_at.SWEEPS :][:1]}
        views |= {f"work {index}": work[sweep_at.ROWS :] for index, work in enumerate(sweep._work)}
    return views


def _snapshot(chain: Chain) -> Arrays:
    stage = [chain.warm, chain.normal, chain.window, chain.warmup_draws, chain.rows, len(chain.trace.stats)]
    numbers = {"stage": np.array(stage, np.int64), "counts": chain.count[_COUNTS]}
    return _memory(chain) | _arrays(chain.metric) | numbers


def _shaped(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if array.shape != shape or array.dtype.kind not in "fiu":
        raise ValueError(f"an array has shape {array.shape} in place of {shape}")
    return array


def _metric(state: Arrays, size: int) -> Metric:
    def read(name: str, *shape: int) -> np.ndarray:
        return _shaped(state[name], shape).astype(float, copy=False)

    if "matrix" in state:
        return DenseMetric(read("matrix", size, size), read("inverse", size, size))
    rank = min(len(state["stretch"]), LARGEST_RANK)
    return LowRankMetric(read("scale", size), read("directions", rank, size), read("stretch", rank))


def _check_held(sweep: Sweep, states: np.ndarray) -> None:
    """Compiled code indexes by these numbers."""
    records = sweep._table[sweep_at.RECORDS :].reshape(-1, sweep_at.RECORD_SIZE)
    for record, work in zip(records, sweep._work, strict=True):
        values = states[..., record[sweep_at.OFFSET] :][
            ..., : record[sweep_at.BLOCKS] * record[sweep_at.LENGTH]
        ]
        inside = (values >= work[sweep_at.LOW]) & (values <= work[sweep_at.HIGH])
        if not (inside & (values == np.floor(values))).all():
            raise ValueError("a discrete unknown is out of range")


class Keeper:
    """Keeps one chain in one call. Draws that the chain had before the call belong to an earlier one."""

    def __init__(self, checkpoint: Checkpoint, key: Key, chain: Chain) -> None:
        self._checkpoint, self._key, self._chain = checkpoint, key, chain
        self._trace = chain.trace if chain.warm else None
        self._rows = chain.rows  # of that trace, that are in the file

    def restore(self, trace: Trace) -> None:
        """Put the chain where the file has it. `trace` is the room for its draws after warm-up."""
        if (state := self._checkpoint.state(self._key)) is None:
            return
        chain, pieces = self._chain, self._checkpoint.draws(self._key)
        try:
            self._recall(state, pieces, trace)
        except (ValueError, LookupError, TypeError, MemoryError) as error:
            raise self._checkpoint.refusal(f"is damaged ({error})") from None
        density = chain.density.values(chain.position[None])[0]
        if not math.isclose(density, chain.real[at.CURRENT + at.LOG_DENSITY], rel_tol=1e-9, abs_tol=1e-6):
            raise self._checkpoint.refusal("was made with a density that differs from this one")
        chain.count[_COUNTS] = state["counts"]

    def _recall(self, state: Arrays, pieces: list[Arrays], trace: Trace) -> None:
        chain = self._chain
        warm, normal, chain.window, chain.warmup_draws, rows, length = map(int, state["stage"])
        chain.warm, chain.normal = bool(warm), bool(normal)
        _shaped(state["counts"], (len(_COUNTS),))
        for name, view in _memory(chain).items():
            view[:] = _shaped(state[name], view.shape)
        chain.use_metric(_metric(state, chain.dimension))
        self._trace = trace if warm else window_trace(chain, length)
        for piece in pieces:
            stop = self._rows + len(piece["stats"])
            for name, array in _arrays(self._trace).items():
                array[self._rows : stop] = _shaped(piece[name], array[self._rows : stop].shape)
            self._rows = stop
        if self._rows != rows or min(rows, chain.window) < 0:
            raise ValueError("some draws are missing")
        if isinstance(chain.between, Sweep):
            _check_held(chain.between, chain.between.state)
            if self._trace.held is not None:
                _check_held(chain.between, self._trace.held[:rows])
        chain.record_in(self._trace, rows)

    def write(self) -> None:
        chain = self._chain
        afresh, arrays = chain.trace is not self._trace, _arrays(chain.trace)
        if not afresh and chain.rows == self._rows:
            return
        step = max(1, LARGEST_PIECE // sum(array.shape[1] for array in arrays.values()))
        pieces = [
            {name: array[start : min(start + step, chain.rows)] for name, array in arrays.items()}
            for start in range(0 if afresh else self._rows, chain.rows, step)
        ]
        self._checkpoint.write(self._key, _snapshot(chain), pieces, afresh=afresh)
        self._trace, self._rows = chain.trace, chain.rows


def keeping(job: Iterator[None], write: Callable[[], None]) -> Iterator[None]:
    """The job, with its chain written down between its turns when that is due, and at its end."""
    due = time.monotonic() + SECONDS_BETWEEN
    for _ in job:
        if (started := time.monotonic()) >= due:
            write()
            due = time.monotonic() + SECONDS_BETWEEN * max(1, (time.monotonic() - started) / _LARGEST_SHARE)
        yield
    write()


def resumed(
    checkpoint: Checkpoint, chains: list[Chain], traces: list[Trace], draws: int, jobs: list[Iterator[None]]
) -> list[Iterator[None]]:
    """The jobs, not yet begun, made to go on from the checkpoint and to write to it."""
    first = chains[0]
    if not isinstance(first.between, Sweep | None):  # its state is unknown, so the call is made afresh
        return jobs
    call = checkpoint.next_call(f"{len(chains)} x {draws} x {first.dimension} by {first.settings}")
    keepers = [Keeper(checkpoint, (call, index), chain) for index, chain in enumerate(chains)]
    for keeper, trace in zip(keepers, traces, strict=True):
        keeper.restore(trace)
    return [keeping(job, keeper.write) for keeper, job in zip(keepers, jobs, strict=True)]
