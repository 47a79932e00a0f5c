"""Which axes of a model must have one length because the graph ties them, whatever their lengths are."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from enum import Enum

from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.ir import Expr
from conjugo.model.dimensions import Dims
from conjugo.model.structure import Factor, Observation, Parameter, Structure, Term

Axes = tuple[int | None, ...]  # None is an axis of length 1 that exists only to broadcast


class AxisUse(Enum):
    """How an operation treats an axis, where it does not treat each position alone and alike."""

    PICK = "picks from them by position"
    POOL = "combines them all"
    SEQUENCE = "depends on their order"
    PROCESS = "draws them together"
    JOINT = "takes them together, at a fixed length"
    CODES = "uses the labels' codes as numbers"


def arguments(distribution: Distribution) -> list[tuple[Expr, int]]:
    """Each argument with the number of its event axes."""
    found: list[tuple[Expr, int]] = []

    def note(expr: Expr, event_ndim: int) -> Expr:
        found.append((expr, event_ndim))
        return expr

    distribution.map(note, check=False)
    return found


def group_of(expr: Expr) -> str | None:
    """The dimension whose codes an expression holds, however they are rearranged."""
    while expr.operation.rearranges:
        expr = expr.args[0]
    return expr.attr.dimension if expr.op == "data" else None


def expressions(structure: Structure) -> list[Expr]:
    return [*(expr for term in structure.terms for expr in term.inputs), *structure.quantities.values()]


class Alignment:
    """Numbers every axis of every node, so that axes tied by the graph share a number."""

    def __init__(self, structure: Structure) -> None:
        self._structure = structure
        self._parents: list[int] = []
        self._axes: dict[Expr, Axes] = {}
        self._links: dict[Expr | Term, list[tuple[int, AxisUse]]] = defaultdict(list)
        self._processes: list[int] = []
        self.times: set[int] = set()  # the axes of processes that count as a response's rows
        self._dimensions = {name: self._new() for name in structure.dimensions}
        for expr in ir.walk([*structure.inputs.values(), *expressions(structure)]):
            self._axes[expr] = self._visit(expr)
        for name, expr in structure.inputs.items():
            self._name(expr, structure.input_dims.get(name, ()))
        for term in structure.terms:
            if not isinstance(term, Factor):
                self._tie(term)

    def of(self, expr: Expr) -> Axes:
        return tuple(None if axis is None else self._root(axis) for axis in self._axes[expr])

    def of_dimension(self, name: str) -> int:
        return self._root(self._dimensions[name])

    def dimensions(self, axis: int | None) -> list[str]:
        return [name for name in self._dimensions if self.of_dimension(name) == axis]

    @property
    def processes(self) -> set[int]:
        """The axes along which a series or a process runs."""
        return set(map(self._root, self._processes))

    def rows(self, observation: Observation) -> int | None:
        """A response's axis among `times`, or else its first, unless it is one draw from its distribution."""
        axes, distribution = self.of(observation.value), observation.distribution
        batch = axes[: len(axes) - distribution.event_ndim]
        timed = [axis for axis in (axes if distribution.continues else batch) if axis in self.times]
        return next(iter([*timed, *batch]), None)

    def links(self, owner: Expr | Term, axes: Container[int]) -> list[tuple[int, AxisUse]]:
        found = ((self._root(axis), link) for axis, link in self._links.get(owner, ()))
        return [(axis, link) for axis, link in found if axis in axes]

    def lies_on(self, expr: Expr, axes: Container[int]) -> bool:
        return any(axis is not None and axis in axes for axis in self.of(expr))

    def is_statistic(self, expr: Expr, axes: Container[int]) -> bool:
        """Whether this summarises data along one of these axes, as a mean or a first value does."""
        if expr.variables or expr.op == "scan" or (expr.op == "take" and ir.leaves(expr.args[1:])):
            return False
        summarises = any(link is not AxisUse.CODES for _, link in self.links(expr, axes))
        return summarises and not self.lies_on(expr, axes)

    def walk(self, outputs: Iterable[Expr], axes: Container[int]) -> list[Expr]:
        """The nodes under `outputs`, leaving out statistics along `axes`, which stay as first fitted."""
        nodes = ir.walk(outputs, stop=lambda expr: self.is_statistic(expr, axes))
        return [expr for expr in nodes if not self.is_statistic(expr, axes)]

    def _new(self) -> int:
        self._parents.append(len(self._parents))
        return self._parents[-1]

    def _root(self, axis: int) -> int:
        while self._parents[axis] != axis:
            self._parents[axis] = self._parents[self._parents[axis]]
            axis = self._parents[axis]
        return axis

    def _join(self, *axes: int | None) -> int | None:
        roots = [self._root(axis) for axis in axes if axis is not None]
        for root in roots:
            self._parents[root] = roots[0]
        return roots[0] if roots else None

    def _link(self, owner: Expr | Term, axes: Iterable[int | None], link: AxisUse) -> None:
        self._links[owner] += [(axis, link) for axis in axes if axis is not None]

    def _name(self, expr: Expr, dims: Dims) -> None:
        for axis, name in zip(self._axes[expr], dims, strict=False):
            if name is not None:
                self._join(self._dimensions[name], axis)

    def _batch(self, expr: Expr, event_ndim: int = 0) -> list[tuple[int | None, int]]:
        return list(zip(self._axes[expr], expr.shape, strict=True))[: max(expr.ndim - event_ndim, 0)]

    def _broadcast(self, parts: Sequence[list[tuple[int | None, int]]], shape: ir.Shape) -> Axes:
        merged = []
        for at in range(-len(shape), 0):
            alike = (part[at][0] for part in parts if len(part) >= -at and part[at][1] == shape[at])
            axis = self._join(*alike)
            merged.append(self._new() if axis is None and shape[at] != 1 else axis)
        return tuple(merged)

    def _tie(self, term: Parameter | Observation) -> None:
        value = term.symbol if isinstance(term, Parameter) else term.value
        parts = [(value, term.distribution.event_ndim), *arguments(term.distribution)]
        if isinstance(term, Observation):
            parts += [(expr, 0) for expr in (term.weights, term.censored) if expr is not None]
        elif term.ordered:
            self._link(term, self._axes[value][-1:], AxisUse.JOINT)
        self._name(value, term.dims)
        self._broadcast([self._batch(*part) for part in parts], value.shape[: value.ndim - parts[0][1]])
        growing = self._tie_elements(term, value)
        for expr, event_ndim in parts:
            event = (axis for axis in self.of(expr)[max(expr.ndim - event_ndim, 0) :] if axis != growing)
            self._link(term, event, AxisUse.JOINT)
        self._note_codes(term, term.inputs)

    def _tie_elements(self, term: Parameter | Observation, value: Expr) -> int | None:
        """The axis of a vector that can grow, which it shares with the arguments along it."""
        distribution = term.distribution
        along = [(distribution.arguments.get(name), at) for name, at in distribution.along.items()]
        alike = [self._axes[e][at] for e, at in along if e is not None and e.shape[at] == value.shape[-1]]
        axis = self._join(self._axes[value][-1], *alike) if alike else None
        self._link(term, [axis], AxisUse.PROCESS)
        self._processes += [axis] if axis is not None and distribution.continues else []
        return axis

    def _note_codes(self, owner: Expr | Term, used: Iterable[Expr]) -> None:
        self._link(owner, (self._dimensions[name] for name in map(group_of, used) if name), AxisUse.CODES)

    def _visit(self, expr: Expr) -> Axes:
        if not expr.args:
            return tuple(self._new() for _ in expr.shape)
        if expr.op == "ode":
            return self._ode(expr)
        if not expr.operation.rearranges:
            self._note_codes(expr, expr.args)
        first, attr = self._axes[expr.args[0]], expr.attr
        match expr.op:
            case "take":
                return self._take(expr)
            case "slice" | "concatenate":
                return self._cut(expr, attr[0] if expr.op == "slice" else attr)
            case "expand_dims":
                return (*first[:attr], None, *first[attr:])
            case "transpose":
                return tuple(first[axis] for axis in attr)
            case "cumsum":
                self._link(expr, [first[attr[0]]], AxisUse.SEQUENCE)
                return first
            case "reshape":
                return self._reshape(expr)
            case "scan":
                return ()
            case "scan_output":
                return self._scan_output(expr)
            case "matmul":
                return self._matmul(expr)
        if expr.operation.reduces:
            self._link(expr, (first[axis] for axis in attr), AxisUse.POOL)
            return tuple(axis for at, axis in enumerate(first) if at not in attr)
        core_ndim = expr.operation.core_ndim
        return self._opaque(expr) if core_ndim is None else self._batched(expr, core_ndim)

    def _batched(self, expr: Expr, core_ndim: int) -> Axes:
        own = tuple(self._new() for _ in range(core_ndim))
        cores = (axis for arg in expr.args for axis in self._axes[arg][arg.ndim - core_ndim :])
        self._link(expr, [*own, *cores], AxisUse.JOINT)
        batches = [self._batch(arg, core_ndim) for arg in expr.args]
        return (*self._broadcast(batches, expr.shape[: expr.ndim - core_ndim]), *own)

    def _opaque(self, expr: Expr) -> Axes:
        own = tuple(self._new() for _ in expr.shape)
        self._link(expr, [*own, *(axis for arg in expr.args for axis in self._axes[arg])], AxisUse.JOINT)
        return own

    def _scan_output(self, expr: Expr) -> Axes:
        loop, own = expr.args[0], [self._new() for _ in expr.shape]
        firsts, sequences, captured = loop.attr.split([self._axes[arg] for arg in loop.args])
        stacked = int(expr.attr >= len(firsts))
        time = self._join(*(axes[0] for axes in sequences), *own[:stacked])
        self._link(expr, [time], AxisUse.SEQUENCE if sequences else AxisUse.JOINT)
        inner = [own[stacked:], *firsts, *captured, *(axes[1:] for axes in sequences)]
        self._link(expr, (axis for axes in inner for axis in axes), AxisUse.JOINT)
        return tuple(own)

    def _ode(self, expr: Expr) -> Axes:
        """Each time is solved for by itself, whatever their order, and so is each system."""
        (systems, columns), (rows,), state = self._axes[expr.args[0]], self._axes[expr.args[1]], self._new()
        self._note_codes(expr, expr.args[:2])
        self._link(expr, [columns, state], AxisUse.JOINT)
        if len(expr.args) == 2:
            return rows, systems, state
        self._pick(expr, expr.args[2], 0)
        return self._join(rows, *self._axes[expr.args[2]]), state

    def _pick(self, expr: Expr, index: Expr, at: int) -> None:
        source = expr.args[0]
        group = group_of(index)
        if group is not None and source.shape[at] == len(self._structure.dimensions[group]):
            self._join(self._dimensions[group], self._axes[source][at])
        else:
            self._note_codes(expr, [index])
            from_end = index.op == "constant" and (index.value < 0).any()
            self._link(expr, [self._axes[source][at]], AxisUse.SEQUENCE if from_end else AxisUse.PICK)

    def _take(self, expr: Expr) -> Axes:
        source, *indices = expr.args
        axes = self._axes[source]
        for at, index in enumerate(indices, expr.attr):
            self._pick(expr, index, at)
        picked = self._broadcast([self._batch(index) for index in indices], ir.broadcast_shapes(*indices))
        return (*axes[: expr.attr], *picked, *axes[expr.attr + len(indices) :])

    def _cut(self, expr: Expr, at: int) -> Axes:
        """A slice such as [1:] or [:-1] grows with its source, as does one part joined to single values."""
        parts = [self._axes[arg] for arg in expr.args]
        axes = [
            None if axis == at else self._join(*(part[axis] for part in parts)) for axis in range(expr.ndim)
        ]
        along = [part[at] for part in parts if part[at] is not None]
        if expr.op == "slice":
            start, stop, step = expr.attr[1]
            grows = step in (None, 1) and (start or 0) >= 0 and (stop is None or stop < 0)
        else:
            longer = [part[at] for part, arg in zip(parts, expr.args, strict=True) if arg.shape[at] > 1]
            grows, along = len(longer) == 1, longer if len(longer) == 1 else along
        axes[at] = along[0] if grows and along else self._new()
        self._link(expr, [axes[at], *along], AxisUse.SEQUENCE if grows else AxisUse.JOINT)
        return tuple(axes)

    def _reshape(self, expr: Expr) -> Axes:
        source = expr.args[0]
        kept = [(axis, length) for axis, length in self._batch(source) if length != 1]
        if source.shape and expr.shape[:1] == source.shape[:1] and source.shape[1:] != expr.shape[1:]:
            rest = tuple(None if length == 1 else self._new() for length in expr.shape[1:])
            self._link(expr, [*rest, *self._axes[source][1:]], AxisUse.JOINT)
            return (self._axes[source][0], *rest)
        if [length for _, length in kept] == [length for length in expr.shape if length != 1]:
            return tuple(None if length == 1 else kept.pop(0)[0] for length in expr.shape)
        return self._opaque(expr)

    def _matmul(self, expr: Expr) -> Axes:
        left, right = (self._axes[arg] for arg in expr.args)
        self._link(expr, [self._join(left[-1], right[-min(len(right), 2)])], AxisUse.POOL)
        outer = (*left[-2:-1], *right[1:][-1:])
        batch = expr.shape[: expr.ndim - len(outer)]
        return (*self._broadcast([self._batch(arg, 2) for arg in expr.args], batch), *outer)
