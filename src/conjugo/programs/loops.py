"""Running a loop: all its iterations at once, after any data that steer it have been worked out in order."""

from __future__ import annotations

import itertools
from collections.abc import Generator, Mapping
from contextlib import closing
from typing import TYPE_CHECKING

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.programs import limits, moves
from conjugo.programs.analysis import RANDOM, LoopAnalysis
from conjugo.programs.history import History
from conjugo.programs.jumps import with_fixed_length
from conjugo.programs.tree import AddToTarget, Call, For, Name, Reject, While, descendants
from conjugo.programs.types import INT
from conjugo.programs.values import Carried, Lanes, Uneven, Value, an
from conjugo.programs.variables import Variable

if TYPE_CHECKING:
    from conjugo.programs.interpreter import Interpreter

_UNKNOWN_CONDITION = (
    "The number of iterations depends on parameters, which is not supported in the density. Write a for "
    "loop of a fixed length, and leave it with break."
)
_FEW_TRIES = (
    "The while loop on line {} runs at most {} times. A draw that needs more has NaN for what is generated."
)


class Loop:
    """One run of a loop, in the interpreter's present lanes."""

    def __init__(self, run: Interpreter, node: For | While) -> None:
        self.run, self.node, self.outer = run, node, run.lanes
        self.analysis = run.analysis(node)
        self.assigned = self._variables(self.analysis)
        self.low = self.counts = np.zeros(self.outer.count, np.intp)
        self._attempt: Lanes | None = None
        scope = ((name, run.frame.find(name)) for name in self.analysis.reads)
        sources = {name for name, variable in scope if variable is not None and variable.unknown}
        sources |= {
            name
            for name, variable in self.assigned.items()
            if variable.unknown or self.outer.guard_since(variable.lanes)
        }
        if RANDOM in self.analysis.reads and run.key.known() is None:
            sources.add(RANDOM)
        self.unknown = self.analysis.affected_by(sources)

    def _variables(self, analysis: LoopAnalysis) -> dict[str, Variable]:
        """Those from outside the loop that it assigns to."""
        found = {name: self.run.frame.find(name) for name in analysis.last_write}
        return {name: variable for name, variable in found.items() if variable is not None}

    def execute(self) -> None:
        carried: set[str] = set()
        if isinstance(self.node, While):
            carried = self.analysis.names_in(self.node.proceed)
            if carried & self.unknown:
                self._bounded(self.node)
                return
        elif not self._count(self.node):
            return
        while True:
            mark = len(self.run.terms)
            try:
                self._with_carried(carried)
                return
            except Carried as needed:
                if needed.loop is not self._attempt:
                    raise
                del self.run.terms[mark:]
                carried |= needed.names

    def _bounded(self, loop: While) -> None:
        """Among random draws, a fixed number of tries stands in. A density would be changed by that."""
        if self.run.key.known() is not None:
            raise ConjugoError(_UNKNOWN_CONDITION)
        self.run.notes[_FEW_TRIES.format(loop.place.line, limits.MOST_TRIES)] = None
        with self.run.frame.repeating(loop):
            self.run.block(with_fixed_length(loop, limits.MOST_TRIES))

    def _count(self, node: For) -> bool:
        """Whether there are any iterations."""
        if changed := self.analysis.names_in(node.high) & self.analysis.replaced & self.assigned.keys():
            raise ConjugoError(f"The loop assigns to {min(changed)}, which sets its end. Use while.")
        ends = [self.run.evaluate(end) for end in (node.low, node.high)]
        for end in ends:
            if end.type.rank:
                raise ConjugoError(f"The end of a loop must be an int, but is {an(end.type)}.")
        low, high = (np.broadcast_to(end.whole("The end of a loop"), self.outer.count) for end in ends)
        self.low, self.counts = low, np.maximum(high - low + 1, 0)
        return bool(self.counts.any())

    def _with_carried(self, carried: set[str]) -> None:
        if not carried and isinstance(self.node, For) and not self._may_end_early():
            self._at_once(self.analysis, {})
            return
        part = self.run.analysis(self.node, frozenset(carried))
        if carried and self._are_counters(part):
            starts, finals = self._counted(part)
        elif not self.unknown and not any(variable.history for variable in self.assigned.values()):
            if not self._speculate():
                self._in_order()
            return
        elif carried or isinstance(self.node, While):
            starts, finals = self._recorded(part, carried & self.assigned.keys())
        else:
            starts, finals = {}, {}
        if self.counts.any():
            self._at_once(self.analysis, starts)
        for name, value in finals.items():
            self.run.assign(self.assigned[name], [], value)

    def _may_end_early(self) -> bool:
        return self.node.proceed is not None

    def _at_once(self, analysis: LoopAnalysis, starts: Mapping[str, Value]) -> dict[str, Value]:
        """Run every iteration. Each has its own copy of the variables in `starts`, which is returned."""
        if self.counts.sum(dtype=float) > limits.MOST_ITERATIONS:
            raise ConjugoError(
                f"With the loops around it, it has {self.counts.sum(dtype=float):,.0f} iterations, and the "
                f"limit is {limits.MOST_ITERATIONS:,}."
            )
        rows = np.repeat(np.arange(self.outer.count), self.counts)
        lanes = self._attempt = Lanes(self.outer, rows, loop=True)
        self.run.budget.spend(work=lanes.count)
        shared = [one for name, one in self._variables(analysis).items() if name not in starts]
        restore = [_Saved(variable) for variable in shared]
        for variable in shared:
            self._open(variable, analysis, lanes)
        try:
            with self.run.on(lanes), self.run.frame.scope() as scope:
                scope |= {name: Variable.holding(name, value, lanes) for name, value in starts.items()}
                self._bind(self.low[rows] + moves.ordinals(self.counts))
                self.run.block(analysis.body)
                ends = {name: self.run.evaluate(Name(self.node.place, name)) for name in starts}
        except Exception:
            for saved in restore:
                saved.restore()
            raise
        histories = [saved.variable for saved in restore if saved.history is not saved.variable.history]
        for variable in histories:
            assert variable.history is not None
            variable.history.match_reads()
        for variable in histories:
            variable.close_history()
        for saved in restore:
            if saved.increments is not saved.variable.increments:
                saved.variable.close_increments(self.outer)
        return ends

    def _open(self, variable: Variable, analysis: LoopAnalysis, lanes: Lanes) -> None:
        name, frame = variable.name, self.run.frame
        if variable.increments is not None:
            return
        if analysis.only_adds_to(name):
            variable.increments = []
        elif variable.history is None:

            def is_complete() -> bool:
                places = (analysis.order.get(one, len(analysis.order)) for one in frame.repeated)
                return (
                    min(analysis.order.get(frame.statement, -1), *places, 1 << 62) > analysis.last_write[name]
                )

            variable.history = History(
                name, lanes, variable.sources, is_complete, unknown=name in self.unknown
            )

    def _bind(self, numbers: np.ndarray) -> None:
        if isinstance(self.node, For):
            value = Value(numbers.astype(np.float64), INT, bool(numbers.ndim))
            self.run.let(self.node.name, value, "the counter of a loop")

    def _iterations(self, *, stop_early: bool) -> Generator[Lanes, None, None]:
        """Each iteration in turn, with the lanes that reach it, which the interpreter is then in."""
        running, is_for = np.ones(self.outer.count, bool), isinstance(self.node, For)
        if is_for and not stop_early and self.counts.max() > limits.MOST_STEPS:
            raise ConjugoError(f"It must run in order, for which the limit is {limits.MOST_STEPS:,} steps.")
        for step in itertools.count():
            running &= step < self.counts if is_for else True
            if self.node.proceed is not None and (stop_early or not is_for) and running.any():
                with self.run.on(self.outer.where(running)):
                    condition = self.run.condition(self.node.proceed).known()
                if condition is None:
                    raise ConjugoError(_UNKNOWN_CONDITION)
                running[running] = condition != 0
            if not running.any():
                return
            if not is_for and step >= limits.MOST_REPEATS:
                raise ConjugoError(
                    f"It has not ended after {limits.MOST_REPEATS:,} iterations, which is the limit. "
                    "Check its condition, or write a for loop."
                )
            lanes = self.outer.where(running)
            self.run.budget.spend(work=self.outer.count)
            with self.run.on(lanes), self.run.frame.scope():
                self._bind(self.low[running] + step if lanes.loops else np.asarray(self.low[0] + step))
                yield lanes

    def _speculate(self) -> bool:
        """Try a loop on data as a recurrence that takes both branches of its conditions, and say if it ran.

        Rows that do not depend on one another then run side by side. A branch may fail where its condition
        does not hold, as with an index out of range, so the attempt is made on copies.
        """
        run = self.run
        if run.speculating or run.frame.repeated or self.outer.loops or not self._only_computes():
            return False
        copies = {
            name: Variable.holding(name, self._in_outer(self._present(name)), self.outer)
            for name in self.assigned
        }
        run.speculating = True
        try:
            with run.frame.scope() as scope:
                scope |= copies
                self._at_once(self.analysis, {})
                finals = {name: self._in_outer(self._present(name)) for name in copies}
        except (ConjugoError, Carried, Uneven):
            return False
        finally:
            run.speculating = False
        for name, value in finals.items():
            run.assign(self.assigned[name], [], value)
        return True

    def _only_computes(self) -> bool:
        """Whether it has a fixed length, and no effect but on variables that have their sizes."""
        return (
            not self._may_end_early()
            and RANDOM not in self.analysis.reads
            and all(variable.is_sized for variable in self.assigned.values())
            and not any(
                isinstance(part, While | Reject | AddToTarget)
                or (isinstance(part, Call) and part.name in self.run.functions)
                for part, _ in descendants(self.node)
            )
        )

    def _in_order(self) -> None:
        steps = self._iterations(stop_early=self._may_end_early())
        with self.run.frame.repeating(self.node), closing(steps):
            for _ in steps:
                self.run.block(self.node.body)

    def _are_counters(self, part: LoopAnalysis) -> bool:
        """Whether the variables only gain amounts that do not depend on them."""
        variables = self._variables(part)
        simple = all(part.only_adds_to(name) and not one.type.rank for name, one in variables.items())
        return simple and isinstance(self.node, For) and RANDOM not in part.reads

    def _present(self, name: str) -> Value:
        """A variable's numbers, in each of the present lanes."""
        value = self.run.evaluate(Name(self.node.place, name))
        numbers = value.known()
        if numbers is None:
            raise ConjugoError(f"{name} steers the loop, so it must not depend on parameters.")
        return Value(np.broadcast_to(numbers, (self.run.lanes.count, *value.shape)), value.type, True)

    def _in_outer(self, value: Value) -> Value:
        return value if self.outer.loops else Value(value.data[0], value.type)

    def _counted(self, part: LoopAnalysis) -> tuple[dict[str, Value], dict[str, Value]]:
        """Counters at the start of each iteration and at the end, by running sums of what they gain."""
        firsts = {name: self._present(name) for name in self._variables(part)}
        mark = len(self.run.terms)
        with self.run.frame.repeating(self.node):
            gains = self._at_once(
                part, {name: Value(np.float64(0), one.type) for name, one in firsts.items()}
            )
        del self.run.terms[mark:]
        starts, finals = {}, {}
        stops = np.cumsum(self.counts)
        for name, first in firsts.items():
            totals = np.append(0, np.cumsum(np.broadcast_to(gains[name].known(), stops[-1])))
            base = first.data - totals[stops - self.counts]
            starts[name] = Value(np.repeat(base, self.counts) + totals[:-1], first.type, True)
            finals[name] = self._in_outer(Value(base + totals[stops], first.type, True))
        return starts, finals

    def _recorded(self, part: LoopAnalysis, names: set[str]) -> tuple[dict[str, Value], dict[str, Value]]:
        """The same for any variables, by running the part of the body that computes them, on copies."""
        copies = {
            name: Variable.holding(name, self._in_outer(self._present(name)), self.outer)
            for name in self._variables(part)
        }
        mark, size = len(self.run.terms), 0
        rows: list[np.ndarray] = []
        records: dict[str, list[np.ndarray]] = {name: [] for name in sorted(names)}
        with self.run.frame.repeating(self.node), self.run.frame.scope() as scope:
            scope |= copies
            with closing(self._iterations(stop_early=False)) as steps:
                for lanes in steps:
                    rows.append(lanes.numbers_in(self.outer))
                    for name, record in records.items():
                        record.append(self._present(name).data)
                        size += record[-1].size
                    limits.check_size([size])
                    self.run.block(part.body)
            finals = {name: self._in_outer(self._present(name)) for name in records}
        del self.run.terms[mark:]
        owners = np.concatenate([np.zeros(0, np.intp), *rows])
        self.counts, order = (
            np.bincount(owners, minlength=self.outer.count),
            np.argsort(owners, kind="stable"),
        )
        if not rows:
            return {}, finals
        starts = {
            name: Value(np.concatenate(one)[order], copies[name].type, True) for name, one in records.items()
        }
        return starts, finals


class _Saved:
    """A variable's state before a loop, to go back to if the loop must start again."""

    def __init__(self, variable: Variable) -> None:
        self.variable, self.history, self.increments = variable, variable.history, variable.increments
        writes = self.history.writes if self.history else None
        self._logs = [log for log in (writes, self.increments) if log is not None]
        self._lengths = [len(log) for log in self._logs]

    def restore(self) -> None:
        self.variable.history, self.variable.increments = self.history, self.increments
        for log, length in zip(self._logs, self._lengths, strict=True):
            del log[length:]
