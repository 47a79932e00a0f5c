"""Computing deferred values, with a `scan` for each set of them that depends on itself.

The scan's steps are wavefronts (Lamport, 1974): every lane runs as soon as those that it reads have. So the
loops around a recurrence, and separate series within one loop, run side by side in each step.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.ir import Expr
from conjugo.ir.loops import close
from conjugo.ir.recurrence import loop_variable, scan_output
from conjugo.programs import deferred, limits, moves
from conjugo.programs.deferred import Data, Deferred, Gathered, Link, Mapped, Summed
from conjugo.programs.ordering import components

_MOST_WASTE = 8  # padded elements for each real one, beyond which another schedule is tried
_MOST_CARRIES = 24  # of one value

Links = dict[Deferred, list[Link]]
Steps = dict[Deferred, np.ndarray]  # the step at which each lane runs


def settle(data: Data) -> Data:
    """The value, or the same deferred one if it still waits for a loop to end."""
    nodes = deferred.beneath(data)
    if not any(node.awaits for node in nodes):
        for group in components(nodes, lambda node: node.sources):
            if len(group) > 1 or group[0] in group[0].sources:
                _Scan(sorted(group, key=lambda node: node.created)).run()
            else:
                group[0].value = group[0].compute()
    return deferred.current(data)


def _delay(reader: Deferred, source: Deferred) -> int:
    """A step computes its values in the order of the text, so a later one is read from an earlier step."""
    return int(source.created >= reader.created)


def _earliest(links: Links, floors: Steps) -> Steps:
    """The longest path to each lane, by Kahn's method."""
    bounds = np.cumsum([0, *(node.count for node in links)])
    starts = dict(zip(links, bounds, strict=False))
    parts = [
        np.stack([starts[source] + theirs, starts[node] + own, np.full(len(own), _delay(node, source))])
        for node in links
        for source, own, theirs in links[node]
    ]
    edges = np.concatenate(parts, axis=1)
    edges = edges[:, np.append(True, np.diff(edges).any(0))]
    tails, heads, delays = edges[:, np.argsort(edges[0], kind="stable")]
    firsts = np.searchsorted(tails, np.arange(bounds[-1] + 1)).tolist()
    counts = np.bincount(heads, minlength=bounds[-1])
    ready, waiting = np.flatnonzero(counts == 0).tolist(), counts.tolist()
    steps, heads, delays = np.concatenate(list(floors.values())).tolist(), heads.tolist(), delays.tolist()
    for lane in ready:
        for edge in range(firsts[lane], firsts[lane + 1]):
            head, step = heads[edge], steps[lane] + delays[edge]
            if step > steps[head]:
                steps[head] = step
            waiting[head] -= 1
            if not waiting[head]:
                ready.append(head)
    return dict(zip(links, np.split(np.array(steps), bounds[1:-1]), strict=True))


def _postponed(links: Links, steps: Steps) -> Steps:
    """With each lane put off until it is first read, so that few values are carried."""
    never = np.iinfo(np.intp).max
    deadlines = {node: np.full(node.count, never) for node in links}

    def demand(node: Deferred, delay: int) -> None:
        for source, own, theirs in links[node]:
            if _delay(node, source) == delay:
                np.minimum.at(deadlines[source], theirs, steps[node][own] - delay)

    for node in links:
        demand(node, 1)
    for node in reversed(links):
        steps[node] = np.where(deadlines[node] < never, deadlines[node], steps[node])
        demand(node, 0)
    return steps


class _Layout:
    """Where lanes stand in a table with a row for each step."""

    def __init__(self, steps: np.ndarray, length: int) -> None:
        self.steps, self.counts = steps, np.bincount(steps, minlength=length)
        self.width = max(int(self.counts.max()), 1)
        self.slots = np.empty(len(steps), np.intp)
        self.slots[np.argsort(steps, kind="stable")] = moves.ordinals(self.counts)

    def _placed(self) -> np.ndarray:
        lanes = np.full((len(self.counts), self.width), -1)
        lanes[self.steps, self.slots] = np.arange(len(self.steps))
        return lanes

    def table(self) -> np.ndarray:
        """The lanes. A step's first fills its spare slots, so that they hold valid numbers; none is -1."""
        lanes = self._placed()
        return np.where(lanes < 0, lanes[:, :1], lanes)


class _Aligned(_Layout):
    """The terms of sums, each in the slot of its `rank` in its sum. Spare slots are -1, and hold anything."""

    def __init__(self, sums: _Layout, segments: np.ndarray, ranks: np.ndarray) -> None:
        super().__init__(sums.steps[segments], len(sums.counts))
        self.width, self.slots = (
            sums.width * (int(ranks.max()) + 1),
            ranks * sums.width + sums.slots[segments],
        )

    def table(self) -> np.ndarray:
        return self._placed()

    def has_one_lag(self, lanes: np.ndarray, steps: np.ndarray) -> bool:
        """Whether each slot always reads as far back, if these lanes read from these steps."""
        lags, found = self.steps[lanes] - steps, np.zeros(self.width, np.intp)
        found[self.slots[lanes]] = lags
        return bool((found[self.slots[lanes]] == lags).all())


def _aligned(node: Summed, links: Links, layouts: dict[Deferred, _Layout]) -> dict[Deferred, _Layout]:
    """Layouts for the terms of a sum that grows, as a convolution with the whole past does.

    Counted from one end of their sums or the other, they read the same part of the window in every step.
    """
    sums, segments = layouts[node], node.segments
    sizes, steps = np.bincount(segments, minlength=node.count), sums.steps[segments]
    terms = [
        one for one in links if not isinstance(one, Summed) and np.array_equal(layouts[one].steps, steps)
    ]
    if node.inputs[0] not in terms or sizes.min() == sizes.max():
        return {}
    ranks = _Layout(segments, node.count).slots
    reads = [(own, layouts[source].steps[theirs]) for one in terms for source, own, theirs in links[one]]
    for layout in (_Aligned(sums, segments, one) for one in (ranks, sizes[segments] - 1 - ranks)):
        is_narrow = layout.width <= 2 * layouts[node.inputs[0]].width
        if is_narrow and all(layout.has_one_lag(*read) for read in reads):
            return dict.fromkeys(terms, layout)
    return {}


class _Schedule:
    def __init__(self, links: Links, floors: Steps) -> None:
        steps = _postponed(links, _earliest(links, floors))
        self.length = 1 + max(int(one.max()) for one in steps.values())
        self.layouts = {node: _Layout(steps[node], self.length) for node in links}
        self.terms: dict[Deferred, _Layout] = {}  # of the sums whose terms are aligned
        for node in links:
            if isinstance(node, Summed) and (aligned := _aligned(node, links, self.layouts)):
                self.layouts |= aligned
                self.terms[node] = aligned[node.inputs[0]]
        self.lags = dict.fromkeys(links, 0)  # how many steps back each value is read
        for node in links:
            for source, own, theirs in links[node]:
                lag = int((steps[node][own] - steps[source][theirs]).max(initial=0))
                self.lags[source] = max(self.lags[source], lag)
        sizes = (self.layouts[node].width * node.lane_size * (1 + lag) for node, lag in self.lags.items())
        self.size = self.length * sum(sizes)


def _schedule(nodes: Sequence[Deferred]) -> _Schedule:
    links = {node: [link for link in node.links() if link[0] in nodes] for node in nodes}
    if sum(len(link[1]) for own in links.values() for link in own) > limits.MOST_LINKS:
        raise ConjugoError(
            f"This recurrence reads more than {limits.MOST_LINKS:,} values, which is the limit."
        )
    found = _Schedule(links, {node: np.zeros(node.count, np.intp) for node in nodes})
    if found.size > _MOST_WASTE * sum(node.size for node in nodes):
        # Many short series beside a long one are spread over its steps.
        floors = {node: np.arange(node.count) * found.length // node.count for node in nodes}
        found = min(found, _Schedule(links, floors), key=lambda schedule: schedule.size)
    if found.size > limits.MOST_ELEMENTS:
        raise ConjugoError(
            f"This recurrence reaches so far back that it would keep {found.size:,} numbers, and the limit "
            f"is {limits.MOST_ELEMENTS:,}."
        )
    return found


def _steady(table: np.ndarray) -> np.ndarray | None:
    """The row that serves every step, if there is one. An entry of -1 may be anything."""
    row = table.max(0)
    return np.maximum(row, 0) if ((table == row) | (table < 0)).all() else None


class _Window:
    """A node's values in the last few steps, latest first, and the outside elements that it starts with."""

    def __init__(self, lag: int, row: int) -> None:
        # Separate carries stay in registers, and the planner can read them.
        sizes = [row] * lag if lag <= _MOST_CARRIES else [row * lag]
        self.carries = [loop_variable("carry", (size,)) for size in sizes]
        self.pieces: list[Data] = [np.zeros(1)]
        self.which, self.positions = np.zeros((2, lag * row), np.intp)

    def start_with(self, slots: np.ndarray, piece: Data, positions: np.ndarray) -> np.ndarray:
        """Put these elements in slots that are free. Says which of them are then there."""
        number = next((at for at, one in enumerate(self.pieces) if one is piece), len(self.pieces))
        self.pieces[number : number + 1] = [piece]
        free = self.which[slots] == 0
        self.which[slots[free]], self.positions[slots[free]] = number, positions[free]
        return (self.which[slots] == number) & (self.positions[slots] == positions)

    def firsts(self) -> dict[Expr, Expr]:
        parts = zip(*(np.split(one, len(self.carries)) for one in (self.which, self.positions)), strict=True)
        values = (moves.as_expr(deferred.gather(self.pieces, *part)) for part in parts)
        return dict(zip(self.carries, values, strict=True))

    def following(self, latest: Expr) -> list[Expr]:
        if latest.size == self.carries[0].size:
            return [latest, *self.carries[:-1]]
        return [ir.concatenate([latest, self.carries[0][: -latest.size]])]


class _Scan:
    def __init__(self, nodes: Sequence[Deferred]) -> None:
        self.nodes, self.schedule = nodes, _schedule(nodes)
        self.layouts = self.schedule.layouts
        self.items: dict[Expr, Expr] = {}
        self.now: dict[Deferred, Expr] = {}
        self.earlier = {
            node: _Window(lag, self._row(node)) for node, lag in self.schedule.lags.items() if lag
        }

    def _row(self, node: Deferred) -> int:
        return self.layouts[node].width * node.lane_size

    def run(self) -> None:
        for node in self.nodes:
            self.now[node] = self._step(node)
        carries: dict[Expr, Expr] = {}
        following = []
        for node, window in self.earlier.items():
            carries |= window.firsts()
            following += window.following(self.now[node].reshape(-1))
        loop = close(carries, self.items, following, list(self.now.values()), self.schedule.length, False)
        tables: list[Data] = [scan_output(loop, 2 * len(carries) + at) for at in range(len(self.nodes))]
        if not loop.variables:
            tables = [np.asarray(table, order="C") for table in ir.evaluate(tables)]
        for node, table in zip(self.nodes, tables, strict=True):
            layout = self.layouts[node]
            rows = (layout.steps * layout.width + layout.slots).reshape(-1, *[1] * (len(node.shape) - 1))
            node.value = moves.take(table, rows * node.lane_size + moves.positions_in(node.shape[1:]))

    def _item(self, sequence: Data) -> Expr:
        symbol = loop_variable("x", sequence.shape[1:])
        self.items[symbol] = moves.as_expr(sequence)
        return symbol

    def _step(self, node: Deferred) -> Expr:
        lanes = self.layouts[node].table()
        if isinstance(node, Gathered):
            running = (lanes >= 0).reshape(*lanes.shape, *[1] * (len(node.shape) - 1))
            return self._fetch(node.inputs, np.where(running, node.which[lanes], -1), node.positions[lanes])
        if isinstance(node, Summed):
            return self._sum(node)
        assert isinstance(node, Mapped)
        pairs = zip(node.inputs, node.laned, strict=True)
        return node.function(
            *(self._lanes(one, lanes) if laned else moves.as_expr(one) for one, laned in pairs)
        )

    def _lanes(self, data: Data, lanes: np.ndarray) -> Expr:
        inner = moves.positions_in(data.shape[1:])
        lanes = lanes.reshape(*lanes.shape, *[1] * inner.ndim)
        positions = np.maximum(lanes, 0) * inner.size + inner
        if not isinstance(deferred.current(data), Deferred):
            return self._item(deferred.take(data, positions))
        return self._fetch([data], np.broadcast_to(np.minimum(lanes, 0), positions.shape), positions)

    def _sum(self, node: Summed) -> Expr:
        own = self.layouts[node]
        if aligned := self.schedule.terms.get(node):
            lanes = aligned.table()
            values = ir.where(self._item(lanes >= 0), self._lanes(node.inputs[0], lanes), 0)
            return values.reshape((-1, own.width)).sum(0)
        terms = _Layout(own.steps[node.segments], self.schedule.length)
        limits.check_size((self.schedule.length, terms.width))
        values = self._lanes(node.inputs[0], terms.table())
        slots = np.full((self.schedule.length, terms.width), own.width)  # spare terms go to a spare slot
        slots[terms.steps, terms.slots] = own.slots[node.segments]
        steady = _steady(np.where(own.counts[:, None] > 0, slots, -1))
        if steady is not None:
            return moves.segment_sum(values, steady, own.width)
        return ir.scatter_add(values, [self._item(slots)], (own.width + 1,))[: own.width]

    def _fetch(self, pieces: Sequence[Data], which: np.ndarray, positions: np.ndarray) -> Expr:
        """One step's row of a table of elements, which come from this step, earlier ones, or outside."""
        inside = np.array([isinstance(deferred.current(piece), Deferred) for piece in pieces])[which]
        outside = (which >= 0) & ~inside
        pool, table, windows = self._pool(pieces, np.where(inside, which, -1), positions)
        steady = _steady(table)
        if not pool:
            own = ir.zeros(which.shape[1:])
        elif steady is None:
            own = ir.gather(ir.concatenate(pool), [self._item(np.maximum(table, 0))])
        else:
            own = moves.take(ir.concatenate(pool), steady)
            for node, start in windows.items():
                self._start_window(node, table.max(0) - start, outside, pieces, which, positions)
        if not outside.any():
            return own
        start = int(outside.reshape(*outside.shape[:2], -1).any((0, 2)).argmax())  # of the slots that need it
        outside, which, positions = (table[:, start:] for table in (outside, which, positions))
        first = outside.argmax()
        which, positions = (np.where(outside, table, table.flat[first]) for table in (which, positions))
        rest = self._item(outside), self._item(deferred.gather(pieces, which, positions))
        return ir.concatenate([own[:start], ir.where(*rest, own[start:])]) if start else ir.where(*rest, own)

    def _start_window(self, node: Deferred, slots: np.ndarray, outside: np.ndarray, *sources: Any) -> None:
        """Strike from `outside` what the first steps read there, where later ones read the window."""
        pieces, which, positions = sources
        window, places = self.earlier[node], np.nonzero(outside)
        own = slots[places[1:]]
        initial = own - places[0] * self._row(node)
        fits = (initial >= 0) & (own < len(window.which))
        for number in np.unique(which[places][fits]):
            chosen = fits & (which[places] == number)
            placed = window.start_with(initial[chosen], pieces[number], positions[places][chosen])
            outside[tuple(axis[chosen] for axis in places)] = ~placed

    def _pool(
        self, pieces: Sequence[Data], which: np.ndarray, positions: np.ndarray
    ) -> tuple[list[Expr], np.ndarray, dict[Deferred, int]]:
        """The vectors that a step reads, each element's place among them, and where each window begins."""
        pool: list[Expr] = []
        table, windows = np.full(which.shape, -1), {}
        for number in np.unique(which[which >= 0]):
            source, chosen = pieces[number], which == number
            layout, (lanes, elements) = self.layouts[source], np.divmod(positions[chosen], source.lane_size)
            lags = np.nonzero(chosen)[0] - layout.steps[lanes]
            pool += [] if lags.all() else [self.now[source].reshape(-1)]
            start = sum(part.size for part in pool)
            table[chosen] = (
                start + (lags - 1) * self._row(source) + layout.slots[lanes] * source.lane_size + elements
            )
            if lags.any():
                pool += self.earlier[source].carries
                windows[source] = start
        return pool, table, windows
