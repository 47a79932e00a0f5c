"""How an expression depends on one variable: which element each entry reads, and through what function."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from conjugo import ir
from conjugo.ir import Expr, Shape

ZERO, ONE = ir.constant(0), ir.constant(1)
_PARTS = ("index", "used", "scale", "shift")


class NotConjugateError(Exception):
    """Why a variable has no conjugate update, in words for the plan."""


def leading(shape: Shape, event_ndim: int) -> Shape:
    return shape[: len(shape) - event_ndim]


def trailing(expr: Expr, count: int) -> Expr:
    """With `count` more axes of length 1 at the end. A scalar broadcasts as it is."""
    return expr.reshape(expr.shape + (1,) * count) if expr.shape and count else expr


def raised(base: Expr, exponent: float) -> Expr:
    return base if base is ONE else base**exponent


def everywhere(condition: np.ndarray | np.bool_, rows: np.ndarray | np.bool_) -> bool:
    """Whether a condition holds on all of the rows that are flagged."""
    return bool(condition.all() or (condition | ~rows).all())


@dataclass(frozen=True, eq=False)
class Link:
    """Where `used` is 1 the expression is shift + scale * x[index]**power, and elsewhere it is free of x.

    If `logged`, it is shift + power * log(x[index]). `index` counts the flattened batch of x, whose shape is
    `batch`. The parts broadcast to the expression, and mean nothing where `used` is 0.
    """

    batch: Shape
    index: Expr
    used: Expr = ONE
    scale: Expr = ONE
    shift: Expr = ZERO
    power: float = 1.0
    logged: bool = False

    @property
    def fixed(self) -> bool:
        return not any(getattr(self, part).variables for part in _PARTS)

    @property
    def plain(self) -> bool:
        """Whether it only picks elements."""
        return self.scale is ONE and self.shift is ZERO and self.power == 1 and not self.logged

    def to_power(self, exponent: float) -> Link:
        return replace(self, scale=raised(self.scale, exponent), power=self.power * exponent)

    def pick(self, values: Expr, event_ndim: int = 0) -> Expr:
        """For each entry, the one of `values` that belongs to the element it reads."""
        if not self.batch:
            return values
        event = values.shape[values.ndim - event_ndim :]
        whole = ir.broadcast_to(values, self.batch + event)
        if self.index.op == "constant" and self.index.shape == self.batch and _in_order(self.index):
            return ir.fold(whole)
        return ir.fold(ir.node("take", [whole.reshape(-1, *event), self.index], 0, self.index.shape + event))


def _in_order(index: Expr) -> bool:
    return bool((index.value.ravel() == np.arange(index.size)).all())


def _same(one: Expr, other: Expr) -> bool:
    return one is other or (not (one.variables or other.variables) and bool((one.value == other.value).all()))


def _times(left: Expr, right: Expr) -> Expr:
    return ZERO if left is ZERO else left * right


class _Tracer:
    """Finds the Link of each node from those of its arguments."""

    def __init__(self, symbol: Expr, event_ndim: int) -> None:
        self.symbol, self.name, self.event_ndim = symbol, symbol.attr.name, event_ndim

    def _bent(self, node: Expr) -> NotConjugateError:
        return NotConjugateError(f"it enters through {node!r}, which is not a conjugate function of it")

    def _mixed(self, node: Expr) -> NotConjugateError:
        return NotConjugateError(f"{node!r} combines or separates its elements")

    def link(self, node: Expr, args: Sequence[Link | Expr]) -> Link | Expr:
        if node.op == "variable":
            batch = leading(node.shape, self.event_ndim)
            positions = np.arange(math.prod(batch)).reshape(batch)
            return Link(batch, trailing(ir.constant(positions), self.event_ndim))
        first = args[0]
        if node.op == "broadcast_like" and isinstance(first, Expr):
            return ir.broadcast_to(first, node.shape)
        free = [arg for arg in args if isinstance(arg, Expr)]
        if len(free) == len(args):
            return ir.rebuild(node, free)
        if node.operation.rearranges:
            return self._rearranged(node, args)
        if node.op == "concatenate":
            return self._joined(node, args)
        if node.op == "where":
            return self._chosen(node, *args)
        if node.op == "matmul":
            return self._selected(node, *args)
        if not node.operation.elementwise:
            raise self._mixed(node)
        return self._elementwise(node, args)

    def _keeps_events(self, node: Expr) -> bool:
        source, count = node.args[0], self.event_ndim
        limit = source.ndim - count
        match node.op:
            case "take":
                return bool(node.attr + len(node.args) - 1 <= limit)
            case "slice":
                return bool(node.attr[0] < limit)
            case "concatenate":
                return bool(node.attr < limit)
            case "transpose":
                return bool(node.attr[limit:] == tuple(range(limit, source.ndim)))
        if node.operation.broadcasts or node.op in ("reshape", "expand_dims"):
            return node.shape[node.ndim - count :] == source.shape[limit:]
        return not count

    def _spread(self, part: Expr, over: Expr) -> Expr:
        """A part at the batch shape of a node, with event axes of its own."""
        event = ((1,) * self.event_ndim + part.shape)[part.ndim :]
        return ir.broadcast_to(part, leading(over.shape, self.event_ndim) + event)

    def _rearranged(self, node: Expr, args: Sequence[Link | Expr]) -> Link:
        link, indices = args[0], [arg for arg in args[1:] if isinstance(arg, Expr)]
        if not isinstance(link, Link) or (node.op == "take" and len(indices) < len(args) - 1):
            raise self._bent(node)
        if not self._keeps_events(node):
            raise self._mixed(node)
        if node.operation.broadcasts:
            return link

        def moved(part: Expr) -> Expr:
            if not part.shape:
                return part
            whole = self._spread(part, node.args[0])
            shape = leading(node.shape, self.event_ndim) + whole.shape[whole.ndim - self.event_ndim :]
            return ir.node(node.op, [whole, *indices], shape if node.op == "reshape" else node.attr, shape)

        return replace(link, **{name: moved(getattr(link, name)) for name in _PARTS})  # type: ignore[arg-type]

    def _merged(self, node: Expr, args: Sequence[Link | Expr], join: Callable[[list[Expr]], Expr]) -> Link:
        """The link of a node that takes each entry from one of `args`."""
        links = [arg for arg in args if isinstance(arg, Link)]
        if len({(link.power, link.logged) for link in links}) > 1:
            raise self._bent(node)
        parts = {}
        for name, filler in zip(_PARTS, (ZERO, ZERO, ONE, ZERO), strict=True):
            pieces = [getattr(arg, name) if isinstance(arg, Link) else filler for arg in args]
            distinct = set(pieces if name == "used" else (getattr(link, name) for link in links))
            shared = len(distinct) == 1 and (node.op == "where" or not next(iter(distinct)).shape)
            parts[name] = distinct.pop() if shared else join(pieces)
        return replace(links[0], **parts)  # type: ignore[arg-type]

    def _joined(self, node: Expr, args: Sequence[Link | Expr]) -> Link:
        if not self._keeps_events(node):
            raise self._mixed(node)

        def join(pieces: list[Expr]) -> Expr:
            spread = [self._spread(piece, arg) for piece, arg in zip(pieces, node.args, strict=True)]
            event = np.broadcast_shapes(*(part.shape[part.ndim - self.event_ndim :] for part in spread))
            whole = [ir.broadcast_to(part, leading(part.shape, self.event_ndim) + event) for part in spread]
            return ir.concatenate(whole, node.attr)

        return self._merged(node, args, join)

    def _selected(self, node: Expr, matrix: Link | Expr, vector: Link | Expr) -> Link:
        """A matrix of data with at most one number in each row, as dummies and summarised rows have."""
        is_data = isinstance(matrix, Expr) and ir.is_fixed(matrix) and matrix.ndim == 2
        if not is_data or node.args[1].ndim != 1 or self.event_ndim:
            raise self._mixed(node)
        values = node.args[0].value
        if (
            np.count_nonzero(values[:8], axis=1).max(initial=0) > 1
            or (np.count_nonzero(values, axis=1) > 1).any()
        ):
            raise self._mixed(node)
        columns = ir.constant((values != 0).argmax(1))
        picked = self._rearranged(ir.node("take", [node.args[1], columns], 0, node.shape), [vector, columns])
        if picked.used is not ONE:
            raise self._mixed(node)
        return self._scaled(node, picked, ir.constant(values.sum(1)))

    def _chosen(self, node: Expr, *args: Link | Expr) -> Link:
        condition = args[0]
        if isinstance(condition, Link):
            raise self._bent(node)
        return self._merged(node, args[1:], lambda pieces: ir.where(condition, *pieces))

    def _monomial(self, node: Expr, link: Link) -> Link:
        # sqrt(x**2) is x only for a positive x, and powers of vectors are taken element by element.
        if link.logged or link.shift is not ZERO or self.symbol.attr.low < 0 or self.event_ndim:
            raise self._bent(node)
        return link

    def _elementwise(self, node: Expr, args: Sequence[Link | Expr]) -> Link:
        kept = [new if isinstance(new, Expr) else old for new, old in zip(args, node.args, strict=True)]
        freed = ir.node(node.op, kept, None, node.shape)  # a slope must not hold the variable for its shape
        if (positions := ir.linear_positions(freed, lambda arg: self.name in arg.variables)) is not None:
            return self._sum(node, [(args[at], ir.slope(freed, at)) for at in positions])
        match node.op, *args:
            case _, Link() as link:
                return self._function(node, link)
            case "power", Link() as base, Expr() as power if (exponent := ir.fold(power).literal) is not None:
                return self._monomial(node, base).to_power(exponent)
            case "multiply", Link() | Expr() as left, Link() as right:
                return self._product(node, left, right)
            case "divide", Link() | Expr() as left, Link() as right:
                return self._product(node, left, self._monomial(node, right).to_power(-1))
        raise self._bent(node)

    def _function(self, node: Expr, link: Link) -> Link:
        match node.op:
            case "sqrt" | "square":
                return self._monomial(node, link).to_power(0.5 if node.op == "sqrt" else 2)
            case "log":
                shift = ZERO if self._monomial(node, link).scale is ONE else ir.log(link.scale)
                return replace(link, scale=ONE, shift=shift, logged=True)
            case "exp" if link.logged:
                scale = ONE if link.shift is ZERO else ir.exp(link.shift)
                return replace(link, scale=scale, shift=ZERO, logged=False)
        raise self._bent(node)

    def _scaled(self, node: Expr, link: Link, factor: Expr) -> Link:
        if not link.logged:
            return replace(link, scale=link.scale * factor, shift=_times(link.shift, factor))
        if (number := ir.fold(factor).literal) is None:
            raise self._bent(node)
        return replace(link, power=link.power * number, shift=_times(link.shift, factor))

    def _check_aligned(self, node: Expr, left: Link, right: Link) -> None:
        if not (_same(left.index, right.index) and _same(left.used, right.used)):
            raise self._mixed(node)

    def _sum(self, node: Expr, terms: Sequence[tuple[Link | Expr, Expr]]) -> Link:
        """Of arguments times their slopes."""
        total, *others = (self._scaled(node, arg, slope) for arg, slope in terms if isinstance(arg, Link))
        for link in others:
            self._check_aligned(node, total, link)
            if total.logged or link.logged or total.power != link.power:
                raise self._bent(node)
            total = replace(total, scale=total.scale + link.scale, shift=total.shift + link.shift)
        free = (arg * slope for arg, slope in terms if isinstance(arg, Expr))
        return replace(total, shift=sum(free, total.shift))

    def _product(self, node: Expr, left: Link | Expr, right: Link) -> Link:
        if isinstance(left, Expr):
            return self._scaled(node, right, left)
        self._check_aligned(node, left, right)
        scale = self._monomial(node, left).scale * self._monomial(node, right).scale
        return replace(left, scale=scale, power=left.power + right.power)

    def without_events(self, expr: Expr, link: Link) -> Link:
        """With one index, mask and scale for each vector or matrix. The shift keeps its event axes."""
        if expr.shape[-self.event_ndim :] != self.symbol.shape[-self.event_ndim :]:
            raise self._mixed(expr)
        parts = {}
        for name in ("index", "used", "scale"):
            part = getattr(link, name)
            kept = max(part.ndim - self.event_ndim, 0)
            if math.prod(part.shape[kept:]) > 1:
                raise self._mixed(expr)
            parts[name] = part.reshape(part.shape[:kept])
        return replace(link, **parts)


def trace(expr: Expr, symbol: Expr, event_ndim: int = 0) -> Link:
    """The link from a variable to an expression that holds it. The last `event_ndim` axes must stay whole."""
    tracer, known = _Tracer(symbol, event_ndim), dict[Expr, Link | Expr]()
    for node in ir.walk([expr], stop=lambda node: tracer.name not in node.variables):
        inside = tracer.name in node.variables
        known[node] = tracer.link(node, [known[arg] for arg in node.args]) if inside else node
    link = known[expr]
    if isinstance(link, Expr):
        return Link(leading(symbol.shape, event_ndim), ZERO, used=ZERO)
    if link.logged:
        raise NotConjugateError(f"it enters through {expr!r}, which is not a conjugate function of it")
    link = tracer.without_events(expr, link) if event_ndim else link
    return replace(link, **{name: ir.fold(getattr(link, name)) for name in _PARTS})  # type: ignore[arg-type]


def may_be_nonzero(expr: Expr) -> np.ndarray:
    """False where data make an expression 0 whatever the unknowns are, as in (1 - treated) * rate."""
    if ir.is_fixed(expr):
        return np.asarray(expr.value != 0)
    if expr.op in ("multiply", "add", "subtract"):
        left, right = map(may_be_nonzero, expr.args)
        return np.asarray(left & right if expr.op == "multiply" else left | right)
    return np.asarray(True)


def fixed_ratio(one: Expr, other: Expr, rows: np.ndarray, event_ndim: int = 0) -> Expr | None:
    """one / other on the flagged entries, if both are multiples of the same power of the same elements."""
    if one is other:
        return ONE
    for name, symbol in ir.leaves([one]).items():
        if name not in other.variables:
            continue
        try:
            top, bottom = trace(one, symbol, event_ndim), trace(other, symbol, event_ndim)
        except NotConjugateError:
            continue
        if top.fixed and bottom.fixed and top.power == bottom.power and top.shift is bottom.shift is ZERO:
            alike = (top.used.value * bottom.used.value != 0) & (top.index.value == bottom.index.value)
            if everywhere(alike, rows):
                return ir.fold(top.scale / bottom.scale)
    return None


def removed(expr: Expr, symbol: Expr, stand_in: Expr) -> Expr:
    """An expression that is free of a variable, and equal to `expr` in the entries that do not read it."""
    name, built, gone = symbol.attr.name, dict[Expr, Expr](), set[Expr]()
    for node in ir.walk([expr], stop=lambda node: name not in node.variables):
        if name not in node.variables:
            built[node] = node
        elif node.op == "variable":
            built[node] = stand_in
            gone.add(node)
        elif node.op == "where" and len(kept := [arg for arg in node.args[1:] if arg not in gone]) == 1:
            built[node] = ir.broadcast_to(built[kept[0]], node.shape)
        else:
            built[node] = ir.rebuild(node, [built[arg] for arg in node.args])
            if node.operation.rearranges and node.args[0] in gone:
                gone.add(node)
    return built[expr]
