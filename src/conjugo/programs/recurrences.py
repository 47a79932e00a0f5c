"""Computing deferred values, with a `scan` for each set of them that depends on itself.

The scan's steps are wavefronts (Lamport, 1974): every lane runs as soon as those that it reads have. So the
loops around a recurrence, and separate series within one loop, run side by side in each step.
"""

from collections.abc import Sequence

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

    def table(self) -> np.ndarray:
        """The lanes. A step's first fills its spare slots, so that they hold valid numbers; none is -1."""
        lanes = np.full((len(self.counts), self.width), -1)
        lanes[self.steps, self.slots] = np.arange(len(self.steps))
        return np.where(lanes < 0, lanes[:, :1], lanes)


class _Schedule:
    def __init__(self, links: Links, floors: Steps) -> None:
        steps = _postponed(links, _earliest(links, floors))
        self.length = 1 + max(int(one.max()) for one in steps.values())
        self.layouts = {node: _Layout(steps[node], self.length) for node in links}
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


class _Scan:
    def __init__(self, nodes: Sequence[Deferred]) -> None:
        self.nodes, self.schedule = nodes, _schedule(nodes)
        self.layouts = self.schedule.layouts
        self.items: dict[Expr, Expr] = {}
        self.now: dict[Deferred, Expr] = {}
        self.earlier = {  # the last few steps' values, latest first
            node: loop_variable("carry", (lag * self.layouts[node].width * node.lane_size,))
            for node, lag in self.schedule.lags.items()
            if lag
        }

    def run(self) -> None:
        for node in self.nodes:
            self.now[node] = self._step(node)
        carries = {carry: ir.zeros(carry.shape) for carry in self.earlier.values()}
        following = [self._shifted(self.now[node].reshape(-1), carry) for node, carry in self.earlier.items()]
        loop = close(carries, self.items, following, list(self.now.values()), self.schedule.length, False)
        tables: list[Data] = [scan_output(loop, 2 * len(carries) + at) for at in range(len(self.nodes))]
        if not loop.variables:
            tables = [np.asarray(table, order="C") for table in ir.evaluate(tables)]
        for node, table in zip(self.nodes, tables, strict=True):
            layout = self.layouts[node]
            rows = (layout.steps * layout.width + layout.slots).reshape(-1, *[1] * (len(node.shape) - 1))
            node.value = moves.take(table, rows * node.lane_size + moves.positions_in(node.shape[1:]))

    @staticmethod
    def _shifted(latest: Expr, carry: Expr) -> Expr:
        return latest if latest.size == carry.size else ir.concatenate([latest, carry[: -latest.size]])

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
        inside = [isinstance(deferred.current(piece), Deferred) for piece in pieces]
        own = self._from_steps(pieces, np.where(np.array(inside)[which], which, -1), positions)
        outside = (which >= 0) & ~np.array(inside)[which]
        if not outside.any():
            return own
        first = outside.argmax()
        which, positions = (np.where(outside, table, table.flat[first]) for table in (which, positions))
        return ir.where(self._item(outside), self._item(deferred.gather(pieces, which, positions)), own)

    def _from_steps(self, pieces: Sequence[Data], which: np.ndarray, positions: np.ndarray) -> Expr:
        pool: list[Expr] = []
        table = np.full(which.shape, -1)
        for number in np.unique(which[which >= 0]):
            source, chosen = pieces[number], which == number
            layout, (lanes, elements) = self.layouts[source], np.divmod(positions[chosen], source.lane_size)
            lags = np.nonzero(chosen)[0] - layout.steps[lanes]
            parts = [self.now[source].reshape(-1)] if not lags.all() else []
            first = 0 if parts else 1
            parts += [self.earlier[source]] if lags.any() else []
            slots = (lags - first) * layout.width + layout.slots[lanes]
            table[chosen] = sum(part.size for part in pool) + slots * source.lane_size + elements
            pool += parts
        if not pool:
            return ir.zeros(which.shape[1:])
        joined, steady = ir.concatenate(pool), _steady(table)
        if steady is not None:
            return moves.take(joined, steady)
        return ir.gather(joined, [self._item(np.maximum(table, 0))])
