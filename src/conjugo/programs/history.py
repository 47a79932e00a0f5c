"""The reads and writes of a variable in a loop. Indices are data, so each read is matched to its write."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from conjugo.programs import deferred
from conjugo.programs.deferred import Data, Gathered
from conjugo.programs.values import Lanes

_LATEST = 1 << 34  # times are renumbered beyond this, so that an address times a time fits in 63 bits

Sources = tuple[list[Data], np.ndarray, np.ndarray]  # pieces, and each element's piece and position in it


class Access(NamedTuple):
    """`addresses` has a first axis of lanes. `moment` orders accesses within one iteration."""

    addresses: np.ndarray
    lanes: Lanes
    moment: int


class Write(NamedTuple):
    access: Access
    data: Data
    positions: np.ndarray  # in the data, of what goes to each address


def _joined(times: list[np.ndarray], digits: Sequence[np.ndarray | int]) -> list[np.ndarray]:
    """The times with one more digit, of lower rank."""
    radix = 1 + max(int(np.max(digit)) for digit in digits)
    times = [time * radix + digit for time, digit in zip(times, digits, strict=True)]
    if max(time.max() for time in times) < _LATEST:
        return times
    ranks = np.unique(np.concatenate(times), return_inverse=True)[1]
    return np.split(ranks, np.cumsum([len(time) for time in times])[:-1])


def _times(accesses: Sequence[Access], outermost: int) -> list[np.ndarray]:
    """For each lane of each access, a number that rises in the order in which the program runs them."""
    times = [np.zeros(access.lanes.count, np.intp) for access in accesses]
    for depth in range(outermost, max(len(access.lanes.loops) for access in accesses)):
        iterations: list[np.ndarray | int] = []
        moments = []
        for access in accesses:
            loops = access.lanes.loops[depth:]
            iterations.append(access.lanes.numbers_in(loops[0]) if loops else 0)
            moments.append(loops[1].created if len(loops) > 1 else access.moment)
        times = _joined(_joined(times, iterations), np.unique(moments, return_inverse=True)[1].tolist())
    return times


def _spread(time: np.ndarray, access: Access) -> np.ndarray:
    return np.repeat(time, access.addresses.size // len(time))


class History:
    """`is_complete` says whether the present statement comes after all that assign to the variable."""

    def __init__(
        self,
        name: str,
        loop: Lanes,
        before: Callable[[np.ndarray], Sources],
        is_complete: Callable[[], bool],
        *,
        unknown: bool,
    ) -> None:
        self.name, self.loop, self.unknown = name, loop, unknown
        self._before, self._is_complete = before, is_complete
        self.writes: list[Write] = []
        self._waiting: list[tuple[Access, Gathered]] = []

    def read(self, addresses: np.ndarray, lanes: Lanes) -> Data:
        if not addresses.size:
            return np.zeros(addresses.shape)
        access = Access(addresses, lanes, next(deferred.clock))
        if self.writes or self._is_complete():
            sources, is_fresh = self._seen_by(access)
            if is_fresh or self._is_complete():
                return deferred.gather(*sources)
        result = Gathered(addresses.shape)
        result.awaits = self
        self._waiting.append((access, result))
        return result

    def _seen_by(self, read: Access) -> tuple[Sources, bool]:
        """The last write to each element, and whether all of these were in the read's own iteration."""
        addresses = read.addresses.reshape(-1)
        pieces, which, positions = self._before(addresses)
        is_fresh = False
        if self.writes:
            (now, began), keys, writers, places = self._sorted([read, read._replace(moment=0)])
            last = np.searchsorted(keys, now) - 1
            written = (last >= 0) & (keys[last] // _LATEST == addresses)
            is_fresh = bool((written & (keys[last] > began)).all())
            which = np.where(written, len(pieces) + writers[last], which)
            positions = np.where(written, places[last], positions)
            pieces = [*pieces, *(write.data for write in self.writes)]
        return (
            pieces,
            which.reshape(read.addresses.shape),
            positions.reshape(read.addresses.shape),
        ), is_fresh

    def _sorted(self, reads: list[Access]) -> tuple[list[np.ndarray], np.ndarray, np.ndarray, np.ndarray]:
        """Keys by address and then time: the reads', and the writes' in order, with their data's places."""
        accesses = [*reads, *(write.access for write in self.writes)]
        times = _times(accesses, len(self.loop.loops) - 1)
        keys = [
            access.addresses.reshape(-1) * _LATEST + _spread(time, access)
            for access, time in zip(accesses, times, strict=True)
        ]
        written = np.concatenate(keys[len(reads) :])
        order = np.argsort(written, kind="stable")
        writers = np.repeat(np.arange(len(self.writes)), [write.positions.size for write in self.writes])
        places = np.concatenate([write.positions.reshape(-1) for write in self.writes])
        return keys[: len(reads)], written[order], writers[order], places[order]

    def match_reads(self) -> None:
        for access, result in self._waiting:
            result.fill(*self._seen_by(access)[0])

    def last_writes(self) -> list[tuple[np.ndarray, Data, np.ndarray]]:
        """The addresses, data and positions of what is not written over."""
        if not self.writes:
            return []
        _, keys, writers, places = self._sorted([])
        addresses = keys // _LATEST
        last = np.append(addresses[1:] != addresses[:-1], True)
        kept = [(last & (writers == number), write) for number, write in enumerate(self.writes)]
        return [(addresses[chosen], write.data, places[chosen]) for chosen, write in kept if chosen.any()]
