"""A model rebuilt at its new size, and at its new rows alone."""

from collections.abc import Callable, Container, Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.ir import Array, Expr
from conjugo.ir.bounds import union
from conjugo.model.alignment import Alignment, AxisUse, expressions
from conjugo.model.continuing import unsliced
from conjugo.model.joining import joined
from conjugo.model.new_rows import NewRows
from conjugo.model.structure import Change, Observation, Parameter, Structure
from conjugo.tables import Label, factorize


def _same_length(_: int | None, length: int) -> int:
    return length


class Rebuilder:
    """Maps expressions, given a rule for leaves and one for lengths. Statistics along `axes` are held."""

    def __init__(
        self,
        alignment: Alignment,
        axes: Container[int],
        leaf: Change,
        length: Callable[[int | None, int], int] = _same_length,
        *,
        check: bool = True,
    ) -> None:
        self._alignment, self._axes, self._leaf, self._length = alignment, axes, leaf, length
        self._check, self._built = check, dict[Expr, Expr]()

    def __call__(self, output: Expr) -> Expr:
        def is_done(expr: Expr) -> bool:
            return expr in self._built or self._alignment.is_statistic(expr, self._axes)

        for expr in ir.walk([output], stop=is_done):
            if expr not in self._built:
                self._built[expr] = ir.fold(expr) if is_done(expr) else self._node(expr)
        return self._built[output]

    def assume(self, expr: Expr, built: Expr) -> None:
        self._built[expr] = built

    def shape(self, expr: Expr) -> ir.Shape:
        return tuple(map(self._length, self._alignment.of(expr), expr.shape))

    def distribution(self, distribution: Distribution) -> Distribution:
        return distribution.map(lambda expr, _: self(expr), check=self._check)

    def _node(self, expr: Expr) -> Expr:
        if not expr.args:
            return self._leaf(expr)
        args, shape = [self._built[arg] for arg in expr.args], self.shape(expr)
        if expr.op == "take" and not self._check:  # checking an index would read every row
            return ir.node("take", args, expr.attr, shape)
        if expr.op in ("reshape", "broadcast_to") and shape != expr.shape:
            return ir.node(expr.op, args, shape, shape)
        return ir.rebuild(expr, args)


def _at_rows(expr: Expr, axis: int, rows: np.ndarray) -> Expr:
    """These positions along an axis counted from the last, picked before any arithmetic on them."""

    def has_rows(node: Expr) -> bool:
        return node.ndim >= -axis and node.shape[axis] == expr.shape[axis]

    def is_arithmetic(node: Expr) -> bool:
        return has_rows(node) and node.operation.elementwise

    built: dict[Expr, Expr] = {}
    for node in ir.walk([expr], stop=lambda node: not is_arithmetic(node)):
        if is_arithmetic(node):
            built[node] = ir.rebuild(node, [built[arg] for arg in node.args])
        else:
            built[node] = ir.gather(node, [ir.constant(rows)], node.ndim + axis) if has_rows(node) else node
    return built[expr]


class Tail(Rebuilder):
    """Maps an expression to some of its values over the old and new rows, which are counted from the end."""

    def __init__(self, whole: Rebuilder, axis: int, from_end: np.ndarray) -> None:
        def length(other: int | None, old: int) -> int:
            return len(from_end) if other == axis else whole._length(other, old)

        super().__init__(whole._alignment, whole._axes, whole, length)
        self._axis, self._from_end = axis, from_end

    def __call__(self, output: Expr) -> Expr:
        whole, axes = self._leaf(output), self._alignment.of(output)
        if self._axis not in axes:
            return whole
        at = axes.index(self._axis) - len(axes)
        return _at_rows(whole, at, whole.shape[at] + self._from_end)


class Growth:
    """The parameters and inputs of a model once it has its new labels and, in an update, its new rows.

    In a prediction, rows without labels stand apart from the old ones, with `fresh` parameters of their own,
    unless they continue the old ones. A response that is then simulated is a variable, one of the `paths`.
    """

    def __init__(self, rows: NewRows) -> None:
        self.rows, self.alignment, structure = rows, rows.alignment, rows.structure
        self.axes = set(rows.extensions)
        self.added = {axis: self._added(axis) for axis in self.axes}
        self._grown = {axis for axis, count in self.added.items() if count}
        self.dimensions = dict(structure.dimensions)
        self._moved: dict[int, np.ndarray] = {}  # the final code of each label, where some have moved
        for name, unseen in rows.unseen.items():
            self._extend(name, unseen)
        self.parameters: dict[str, Parameter] = {}  # those that have grown
        self.fresh: dict[str, Parameter] = {}  # by the name of the parameter or response that they stand for
        self._parts: dict[int | None, Rebuilder] = {}
        self.whole = Rebuilder(
            self.alignment,
            self.axes,
            self._whole_leaf,
            self._whole_length,
            check=not (rows.updating and self.separable),
        )
        self.paths: dict[Observation, Expr] = {}
        for term in rows.simulated:
            source = unsliced(term.value)
            bounds = union(ir.bounds(source), term.distribution.support.bounds())
            self.paths[term] = ir.variable(None, self.whole.shape(source), *bounds)
            self.whole.assume(source, self.paths[term])

    @property
    def continues(self) -> bool:
        """Whether anything new depends on the old elements beside it."""
        return bool(self.rows.continued or self._grown & self.alignment.processes)

    def is_longer(self, name: str) -> bool:
        """Whether a parameter is a series or a process that has gained elements."""
        new, old = self.parameters.get(name), self.rows.structure.parameters.get(name)
        return bool(new and old and new.distribution.continues and new.shape[-1] > old.shape[-1])

    def _added(self, axis: int) -> int:
        extension = self.rows.extensions[axis]
        if extension.codes is None:
            joins = self.rows.updating or axis in self.rows.continued or not extension.is_table
            return extension.count if joins else 0
        return len(self.rows.unseen.get(self.alignment.dimensions(axis)[0], ()))

    def _links(self, outputs: Iterable[Expr]) -> set[tuple[int, AxisUse]]:
        nodes = self.alignment.walk(outputs, self.axes)
        return {found for expr in nodes for found in self.alignment.links(expr, self.axes)}

    @cached_property
    def separable(self) -> bool:
        """Whether the log density is that of the old rows, unchanged, plus that of the new ones."""
        structure = self.rows.structure
        terms = [*(term.value for term in structure.observations), *(f.pointwise for f in structure.factors)]
        links = self._links(expr for term in structure.terms for expr in term.inputs)
        joint = {found for term in structure.terms for found in self.alignment.links(term, self._grown)}
        links |= {(axis, link) for axis, link in joint if link is AxisUse.PROCESS}
        return all(link is AxisUse.PICK and axis not in self.rows.tables for axis, link in links) and all(
            sum(axis in self.axes for axis in self.alignment.of(expr)) <= 1 for expr in terms
        )

    def _extend(self, name: str, unseen: tuple[Label, ...]) -> None:
        """Labels that were sorted stay so in an update, unless the model refers to them by position."""
        axis, known = self.alignment.of_dimension(name), self.dimensions[name]
        self.dimensions[name] = (*known, *unseen)
        links = {link for linked, link in self._links(expressions(self.rows.structure)) if linked == axis}
        if not self.rows.updating or (AxisUse.PICK in links and AxisUse.SEQUENCE not in links):
            return
        codes, labels = factorize(name, list(self.dimensions[name]))
        if (np.diff(codes[: len(known)]) < 0).any():
            return
        self.dimensions[name] = labels
        if (np.diff(codes) < 0).any():
            self._moved[axis] = codes

    def _final(self, axis: int | None, codes: np.ndarray) -> np.ndarray:
        return self._moved[axis][codes.astype(int)] if axis in self._moved else codes

    def old_positions(self, axis: int | None, length: int) -> np.ndarray:
        return self._final(axis, np.arange(length))

    def _new_positions(self, axis: int, length: int) -> np.ndarray:
        extension = self.rows.extensions[axis]
        codes = np.arange(length, length + extension.count) if extension.codes is None else extension.codes
        return self._final(axis, codes)

    def _group_axis(self, expr: Expr) -> int | None:
        return None if expr.attr.dimension is None else self.alignment.of_dimension(expr.attr.dimension)

    def _values(self, expr: Expr, axis: int) -> Array:
        values = self.rows.extensions[axis].values
        if expr.attr.name not in values:
            raise self.rows.missing(expr.attr.name, axis)
        return np.asarray(self._final(self._group_axis(expr), values[expr.attr.name]), dtype=float)

    def _whole_length(self, axis: int | None, length: int) -> int:
        return length if axis is None else length + self.added.get(axis, 0)

    def _whole_leaf(self, expr: Expr) -> Expr:
        axes = self.alignment.of(expr)
        grown = [axis for axis in axes if axis is not None and axis in self._grown]
        if expr.op == "variable":
            return self.parameter(expr.attr.name).symbol if grown else expr
        if expr.op == "constant":
            for axis in grown:
                self.rows.check_constants([expr], axis)
            return expr
        group = self._group_axis(expr)
        codes = self._moved[group].astype(float) if group in self._moved else None
        if not grown:
            return expr if codes is None else joined(expr, None, codes=codes)
        axis, at = grown[0], axes.index(grown[0])
        added, labels = self._values(expr, axis), self.rows.extensions[axis].codes
        if labels is not None:  # one value for each unseen label, in the order of their codes
            found, first = np.unique(labels, return_index=True)
            added = added.take(first[len(found) - self.added[axis] :], at)
        whole = joined(expr, added, at, codes)
        if axis not in self._moved:
            return whole
        return ir.data(
            expr.attr.name, whole.value.take(np.argsort(self._moved[axis]), at), expr.attr.dimension
        )

    def parameter(self, name: str) -> Parameter:
        """A parameter at its new size."""
        if name not in self.parameters:
            old = self.rows.structure.parameters[name]
            self.parameters[name] = self._declared(name, old, self.whole)
        return self.parameters[name]

    @staticmethod
    def _declared(name: str | None, old: Parameter, rebuild: Rebuilder) -> Parameter:
        prior = rebuild.distribution(old.distribution)
        symbol = ir.variable(name, rebuild.shape(old.symbol), *prior.support.bounds())
        return replace(old, symbol=symbol, distribution=prior)

    def part(self, axis: int | None) -> Rebuilder:
        """Maps an expression to its values at the new positions of one axis."""
        if axis is not None and axis in self.rows.continued:
            return self.tail(axis, self.from_end(axis))
        if axis not in self._parts:
            leaf, length = partial(self._part_leaf, axis=axis), partial(self._part_length, axis)
            self._parts[axis] = Rebuilder(self.alignment, self.axes, leaf, length)
        return self._parts[axis]

    def from_end(self, axis: int) -> np.ndarray:
        """The positions of the new rows of a table that they continue, as negative indices."""
        codes = self.rows.extensions[axis].codes
        if codes is None:
            return np.arange(-self.added[axis], 0)
        return codes - len(self.dimensions[self.alignment.dimensions(axis)[0]])

    def tail(self, axis: int, from_end: np.ndarray) -> Tail:
        return Tail(self.whole, axis, from_end)

    def _part_length(self, axis: int | None, other: int | None, old: int) -> int:
        if axis is not None and other == axis:
            return self.rows.extensions[axis].count
        return self._whole_length(other, old)

    def _part_leaf(self, expr: Expr, axis: int | None) -> Expr:
        axes, name = self.alignment.of(expr), expr.attr.name
        if expr.op == "data" and name in self.rows.overrides:
            return ir.data(name, self.rows.overrides[name])
        if axis is None or axis not in axes:
            return self.whole(expr)
        self.rows.check_constants([expr], axis)
        extension = self.rows.extensions[axis]
        if expr.op == "data":
            drawn = [term for term in self.rows.responses if term.value is expr]
            if name in extension.values or not drawn:
                return ir.data(name, self._values(expr, axis), expr.attr.dimension)
            name, old = drawn[0].name, Parameter(expr, drawn[0].distribution, ())
        elif self.rows.updating or extension.codes is not None:
            at = axes.index(axis)
            return ir.gather(self.whole(expr), [ir.constant(self._new_positions(axis, expr.shape[at]))], at)
        else:
            old = self.rows.structure.parameters[name]
        self.fresh[name] = replace(self._declared(None, old, self.part(axis)), dims=(None,) * expr.ndim)
        return self.fresh[name].symbol

    def carry(self, compact: Structure, parameters: Iterable[Parameter]) -> Structure:
        """Old terms, summarised or not, with each grown parameter cut back to the elements they knew."""
        cuts: dict[Expr, tuple[Expr, dict[int, np.ndarray]]] = {}
        for name, grown in self.parameters.items():
            old = compact.parameters[name].symbol
            pairs = enumerate(zip(self.alignment.of(old), old.shape, strict=True))
            cuts[old] = (
                grown.symbol,
                {at: self.old_positions(*pair) for at, pair in pairs if pair[0] in self._grown},
            )
        built: dict[Expr, Expr] = {}
        terms = [term for term in compact.terms if term.name not in self.parameters]
        for expr in ir.walk([e for term in terms for e in term.inputs] if cuts else [], stop=ir.is_fixed):
            if expr in cuts:
                built[expr] = _cut_back(*cuts[expr])
            elif expr.op == "take" and expr.args[0] in cuts and all(map(ir.is_fixed, expr.args[1:])):
                built[expr] = _renumbered(expr, *cuts[expr.args[0]])
            else:
                built[expr] = ir.rebuild(expr, [built[arg] for arg in expr.args]) if expr.variables else expr

        def carried(term: Any) -> Any:
            unchanged = all(built.get(expr, expr) is expr for expr in term.inputs)
            return term if unchanged or term.name in self.parameters else term.map(built.__getitem__)

        return replace(
            compact,
            dimensions=self.dimensions,
            parameters={name: carried(term) for name, term in compact.parameters.items()},
            observations=tuple(map(carried, compact.observations)),
            factors=tuple(map(carried, compact.factors)),
            derived={},
        ).adding(*parameters)


def _cut_back(symbol: Expr, positions: dict[int, np.ndarray]) -> Expr:
    for at, kept in positions.items():
        symbol = ir.gather(symbol, [ir.constant(kept)], at)
    return symbol


def _renumbered(take: Expr, symbol: Expr, positions: dict[int, np.ndarray]) -> Expr:
    """One index in place of an index into an index, so that the graph does not deepen with each update."""
    indices = dict(enumerate(take.args[1:], take.attr))
    source = _cut_back(symbol, {at: kept for at, kept in positions.items() if at not in indices})
    for at in positions.keys() & indices.keys():
        indices[at] = ir.constant(positions[at][indices[at].value.astype(np.intp)])
    return ir.gather(source, list(indices.values()), take.attr)
