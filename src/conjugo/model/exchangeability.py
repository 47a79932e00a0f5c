"""Whether a model's structure gives every order of some rows or groups the same joint distribution.

The units' elements are followed down the graph as `places`: flat positions, with one row for each unit. The
units are exchangeable if all that is met is equal among them, or belongs to each one alone and has a
distribution that passes the same test.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.distributions import MultivariateNormal
from conjugo.errors import ConjugoError, unknown_name
from conjugo.ir import Expr, Shape
from conjugo.model.structure import Observation, Parameter, Structure
from conjugo.tables import label_key

Variable = Parameter | Observation


@dataclass(frozen=True)
class Exchangeability:
    """True where the structure proves exchangeability. `reason` says why it does, or what is in the way."""

    holds: bool
    reason: str

    def __bool__(self) -> bool:
        return self.holds

    def __repr__(self) -> str:
        return self.reason


class _Asymmetry(Exception):
    """What tells the units apart."""


def _grid(shape: Shape) -> np.ndarray:
    return np.arange(math.prod(shape)).reshape(shape)


def _alike(places: np.ndarray) -> np.ndarray:
    """For each column, whether all units agree."""
    return np.asarray((places == places[:1]).all(axis=0))


def _gathered(table: np.ndarray, shape: Shape, places: np.ndarray) -> np.ndarray:
    """The entries at `places` of a table whose leading axes have `shape`, its other axes as more columns."""
    return (table[np.unravel_index(places, shape)] if shape else table[None][places]).reshape(len(places), -1)


def _broadcast(arg: Shape, event_ndim: int, batch: Shape, places: np.ndarray) -> np.ndarray:
    return _gathered(np.broadcast_to(_grid(arg), batch + arg[len(arg) - event_ndim :]), batch, places)


def _matmul_sources(expr: Expr, places: np.ndarray) -> Iterator[tuple[Expr, np.ndarray]]:
    left, right = expr.args
    rows, columns = _grid(left.shape), _grid(right.shape)
    if right.ndim > 1:
        rows, columns = rows[..., None, :], np.swapaxes(columns, -1, -2)
        columns = columns[..., None, :, :] if left.ndim > 1 else columns
    for arg, table in ((left, rows), (right, columns)):
        yield arg, _gathered(np.broadcast_to(table, (*expr.shape, left.shape[-1])), expr.shape, places)


def _joined_sources(expr: Expr, places: np.ndarray) -> Iterator[tuple[Expr, np.ndarray]]:
    parts = [np.full(arg.shape, number) for number, arg in enumerate(expr.args)]
    owners = np.concatenate(parts, expr.attr).ravel()[places]
    inner = np.concatenate([_grid(arg.shape) for arg in expr.args], expr.attr).ravel()[places]
    if not _alike(owners).all():
        raise _Asymmetry(f"they read different parts of {expr!r}")
    return ((arg, inner[:, owners[0] == number]) for number, arg in enumerate(expr.args))


def _sources(expr: Expr, places: np.ndarray) -> Iterable[tuple[Expr, np.ndarray]]:
    """The elements of its arguments from which these elements of an operation are made."""
    first, *others = expr.args
    if expr.operation.elementwise:
        return [(arg, _broadcast(arg.shape, 0, expr.shape, places)) for arg in expr.args]
    if expr.operation.broadcasts:
        return [(first, _broadcast(first.shape, 0, expr.shape, places))]
    if expr.operation.rearranges and all(map(ir.is_fixed, others)):
        moved = ir.rebuild(expr, [ir.constant(_grid(first.shape)), *others]).value
        return [(first, _gathered(moved, expr.shape, places).astype(np.int64))]
    if expr.op == "take" and expr.attr == 0:  # by an unknown index, which may pick any entry
        shape = ir.broadcast_shapes(*others)
        picks, within = np.divmod(places, math.prod(expr.shape[len(shape) :]))
        entries = _grid(first.shape).reshape(-1, math.prod(expr.shape[len(shape) :])).T[within]
        indices = [(index, _broadcast(index.shape, 0, shape, picks)) for index in others]
        return [(first, entries.reshape(len(places), -1)), *indices]
    if expr.operation.reduces:
        table = np.moveaxis(_grid(first.shape), expr.attr, range(-len(expr.attr), 0))
        return [(first, _gathered(table, expr.shape, places))]
    if expr.op in ("matmul", "concatenate"):
        return (_matmul_sources if expr.op == "matmul" else _joined_sources)(expr, places)
    raise _Asymmetry(f"{expr!r} depends on their order")


class _Proof:
    """Raises `_Asymmetry` at the first thing that might tell the units apart."""

    def __init__(self, structure: Structure, subjects: Iterable[Variable]) -> None:
        self.structure = structure
        self.variables: dict[Expr, Variable] = {term.value: term for term in structure.observations}
        self.variables |= {term.symbol: term for term in structure.parameters.values()}
        self.series = {
            leaf: term.name
            for term in subjects
            if isinstance(term, Observation)
            for leaf in ir.leaves([term.value]).values()
        }
        self.own: dict[Variable, list[np.ndarray]] = {}  # the elements that belong to single units
        self.shared: dict[Expr, np.ndarray] = {}
        self._seen: set[tuple[Expr, bytes]] = set()

    def expression(self, expr: Expr, places: np.ndarray) -> None:
        alike = _alike(places)
        if alike.any():
            self.shared[expr] = np.union1d(self.shared.get(expr, places[0, alike]), places[0, alike])
        places = places[:, ~alike]
        key = (expr, places.tobytes())
        if not places.size or key in self._seen:
            return
        self._seen.add(key)
        if expr in self.variables and expr not in self.series:
            self.variable(self.variables[expr], places)
        elif ir.is_fixed(expr):
            self._data(expr, places)
        else:
            for arg, inner in _sources(expr, places):
                self.expression(arg, inner)

    def _data(self, expr: Expr, places: np.ndarray) -> None:
        lagged = expr.op in ("slice", "take", "concatenate", "cumsum")
        if lagged and (own := [self.series[leaf] for leaf in ir.walk([expr]) if leaf in self.series]):
            raise _Asymmetry(f"each depends on other rows of {own[0]}, so their order matters")
        values = _gathered(expr.value, expr.shape, places)
        if not (alike := _alike(values)).all():
            column = values[:, alike.argmin()]
            what = "a known input" if expr.op == "constant" else repr(expr)
            raise _Asymmetry(
                f"{what} differs among them ({column[0]:g} and {column[column != column[0]][0]:g})"
            )

    def variable(self, term: Variable, places: np.ndarray) -> None:
        if isinstance(term, Parameter) and term.ordered and not _alike(places % term.shape[-1]).all():
            raise _Asymmetry(f"{term.name} is ordered")
        self.own.setdefault(term, []).append(places)
        distribution = term.distribution
        batch = term.shape[: len(term.shape) - distribution.event_ndim]
        members, within = np.divmod(places, math.prod(distribution.event_shape))
        if isinstance(term, Observation) and term.weights is not None:
            self._data(term.weights, _broadcast(term.weights.shape, 0, batch, members))
        if not _alike(within).all():
            self._within_event(term, members, within)
            return

        def visit(expr: Expr, event_ndim: int) -> Expr:
            if not distribution.batch_shape:
                self.shared[expr] = np.arange(expr.size)
            elif ir.broadcasts_to(expr.shape[: expr.ndim - event_ndim], batch):
                self.expression(expr, _broadcast(expr.shape, event_ndim, batch, members))
            else:
                raise _Asymmetry(f"{expr!r} may differ among them")
            return expr

        distribution.map(visit, check=False)

    def _within_event(self, term: Variable, members: np.ndarray, within: np.ndarray) -> None:
        """The units are elements of one joint draw."""
        distribution = term.distribution
        known = distribution.has_total or (
            type(distribution) is MultivariateNormal and ir.is_fixed(distribution.terms["chol"])
        )
        if not known or distribution.batch_shape or members.shape[1] > 1:
            raise _Asymmetry(
                f"they are parts of one {distribution.family} draw, in which position can matter"
            )
        for expr in distribution.terms.values():
            if expr.ndim == 1:
                self.expression(expr, within)
            elif expr.ndim == 2:
                root = expr.value[within[:, 0]]
                matrix = root @ root.T
                parts = matrix.diagonal(), matrix[~np.eye(len(matrix), dtype=bool)]
                if any(np.ptp(part) > 1e-12 * matrix.max() for part in parts):
                    raise _Asymmetry(f"the variances or correlations of {term.name} differ among them")

    def finish(self) -> None:
        """No element may belong to two units, or be singled out by something common to all."""
        for term, parts in self.own.items():
            columns = np.column_stack(list({one.tobytes(): one for part in parts for one in part.T}.values()))
            if np.unique(columns).size < columns.size:
                raise _Asymmetry(
                    f"they fall in different groups of {term.name}, and those that share one are more alike"
                )
            self._check_common(term.symbol if isinstance(term, Parameter) else term.value, term.name, columns)

    def _check_common(self, symbol: Expr, name: str, columns: np.ndarray) -> None:
        if np.isin(self.shared.get(symbol, ()), columns).any():
            raise _Asymmetry(f"one of their elements of {name} enters the distribution of all")
        common = {expr: repr(expr) for expr in self.shared if expr is not symbol}
        common |= {factor.pointwise.sum(): factor.name for factor in self.structure.factors}
        for expr, label in common.items():
            if not self._symmetric_in(expr, symbol):
                raise _Asymmetry(f"{label} may treat the elements of {name} differently")

    def _symmetric_in(self, expr: Expr, symbol: Expr) -> bool:
        """Whether the variable enters only through totals of one function of each element."""

        def total(node: Expr) -> bool:
            inner = ir.walk(node.args, stop=lambda part: not part.shape) if node.op == "sum" else []
            return bool(inner) and not node.shape and all(map(uniform, inner))

        def uniform(node: Expr) -> bool:
            if not node.shape:
                return self._symmetric_in(node, symbol)
            return node is symbol or node.operation.core_ndim == 0

        priors = [self.variables[node] for node in ir.walk([expr]) if node.op == "variable"]
        return symbol not in set(ir.walk([expr], stop=total)) and all(
            self._symmetric_in(argument, symbol) for prior in priors for argument in prior.inputs
        )


def _subjects(structure: Structure, name: str) -> tuple[list[tuple[Variable, int]], str | None]:
    """The variables in question, each with the axis of the units, and that axis's dimension."""
    terms: list[Variable] = [*structure.parameters.values(), *structure.observations]
    for term in terms:
        if term.name == name:
            if not term.shape:
                raise ConjugoError(f"{name} is a single number, so it has no rows or groups to exchange.")
            return [(term, 0)], term.dims[0] if term.dims else None
    if name not in structure.dimensions:
        raise unknown_name(
            "response, parameter or dimension", name, [*(t.name for t in terms), *structure.dimensions]
        )
    found = [(term, term.dims.index(name)) for term in terms if name in term.dims]
    if not found:
        raise ConjugoError(f"No variable has the dimension {name}. Declare one with dims={name!r}.")
    return [pair for pair in found if isinstance(pair[0], Parameter)] or found, name


def _chosen(name: str, among: Any, length: int, labels: Any) -> np.ndarray:
    """The positions of the units: given by label where there are labels, else by number, or by a mask."""
    if among is None:
        return np.arange(length)
    items = [among] if isinstance(among, str) or not isinstance(among, Iterable) else list(among)
    if items and all(isinstance(item, bool | np.bool_) for item in items) and len(items) == length:
        return np.flatnonzero(items)
    if labels is not None:
        positions = {label_key(label): position for position, label in enumerate(labels)}
        if absent := [item for item in items if label_key(item) not in positions]:
            raise unknown_name(f"label of {name}", absent[0], labels)
        return np.unique([positions[label_key(item)] for item in items])
    for item in items:
        if isinstance(item, bool) or not isinstance(item, Integral) or not 0 <= int(item) < length:
            raise ConjugoError(
                f"among= takes row numbers of {name} from 0 to {length - 1}, or {length} booleans, but has "
                f"{item!r}."
            )
    return np.unique(items)


def exchangeable(structure: Structure, name: str, among: Any = None) -> Exchangeability:
    """Whether a response's rows, or the groups of a parameter or dimension, are exchangeable before the data.

    `among` picks some of them, by label, row number or mask. A dimension stands for its parameters together.
    """
    subjects, dimension = _subjects(structure, name)
    first, axis = subjects[0]
    chosen = _chosen(name, among, first.shape[axis], structure.labels((dimension,))[0])
    units = f"{'The' if among is None else 'These'} {len(chosen):,} "
    units += f"{'rows' if isinstance(first, Observation) else 'groups'} of {name}"
    if len(chosen) < 2:
        raise ConjugoError(f"Exchangeability needs at least two rows or groups of {name}, not {len(chosen)}.")
    proof = _Proof(structure, (term for term, _ in subjects))
    try:
        for term, axis in subjects:
            proof.variable(term, np.moveaxis(_grid(term.shape), axis, 0)[chosen].reshape(len(chosen), -1))
        proof.finish()
    except _Asymmetry as asymmetry:
        return Exchangeability(False, f"{units} are not treated as exchangeable: {asymmetry}.")
    common = ir.variables_in(proof.shared)
    given = ", ".join(other for other in structure.parameters if other in common)
    own = ", ".join(term.name for term in proof.own if term.name != name)
    condition = f"given {given}, " if given else ""
    parts = f", each with its own {own}" if own else ""
    reason = f"{condition}every order of them has the same distribution{parts}"
    return Exchangeability(True, f"{units} are exchangeable: {reason}.")
