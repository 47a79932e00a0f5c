"""Monotone functions of one quantity, read from the graph, and the exact distributions that they give."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from conjugo import ir
from conjugo.distributions import (
    Bernoulli,
    Beta,
    BetaPrime,
    Distribution,
    LogNormal,
    Mixture,
    Normal,
    PointMass,
    StudentT,
    Transformed,
    Univariate,
)
from conjugo.distributions.transformed import Power, Ratio
from conjugo.ir import Expr

_MOST_BY_QUADRATURE = 100  # elements; the moments of more are quicker from draws
_INVERSES = {"exp": "log", "log": "exp", "expit": "logit", "logit": "expit"}


Stage = Ratio | Power | str
_SAME, _ODDS, _COMPLEMENT = Ratio(1, 0), Ratio(1, 0, -1, 1), Ratio(-1, 1)
_NAMED_POWERS: dict[Stage, str] = {Power(0.5): "sqrt", Power(2): "square"}
_FUSED: dict[tuple[Stage, Stage], Stage] = {
    **dict.fromkeys(_INVERSES.items(), _SAME),
    (_ODDS, "log"): "logit",
    ("logit", "exp"): _ODDS,
    ("log", "expit"): _ODDS.inverse,
    ("expit", _ODDS): "exp",
    ("exp", _ODDS.inverse): "expit",
}
_STAGES: dict[str, tuple[Stage, ...]] = {
    "negative": (Ratio(-1, 0),),
    "exp": ("exp",),
    "log": ("log",),
    "expit": ("expit",),
    "expm1": ("exp", Ratio(1, -1)),
    "log1p": (Ratio(1, 1), "log"),
    "softplus": ("exp", Ratio(1, 1), "log"),
    "sqrt": (Power(0.5),),
    "square": (Power(2),),
}


def _applied(stage: Stage, x: Expr) -> Expr:
    if isinstance(stage, str):
        return ir.logit(x) if stage == "logit" else ir.apply(stage, x)
    return stage(x)


def _inverse(stage: Stage) -> Stage:
    if isinstance(stage, Power):
        return Power(1 / stage.exponent)
    return _INVERSES[stage] if isinstance(stage, str) else stage.inverse


def _ratio_image(ratio: Ratio, low: float, high: float) -> tuple[float, float] | None:
    pole = -ratio.d / ratio.c if ratio.c else math.nan
    if low < pole < high or not ratio.determinant or not math.isfinite(ratio.determinant):
        return None
    sign = math.copysign(1, ratio.determinant)

    def image(x: float, side: int) -> float:
        if math.isinf(x) and ratio.c:
            return ratio.a / ratio.c
        if math.isinf(x) or not ratio.c * x + ratio.d:
            return side * sign * math.inf
        return (ratio.a * x + ratio.b) / (ratio.c * x + ratio.d)

    ends = image(low, -1), image(high, 1)
    return min(ends), max(ends)


def _image(stage: Stage, low: float, high: float) -> tuple[float, float] | None:
    """Where a stage takes an interval, or None if it is not monotone throughout."""
    if isinstance(stage, Ratio):
        return _ratio_image(stage, low, high)
    if (low < 0 and stage not in ("exp", "expit")) or (high > 1 and stage == "logit"):
        return None
    with np.errstate(all="ignore"):
        first, last = _applied(stage, ir.constant([low, high])).value
    return float(first), float(last)


def _appended(stages: tuple[Stage, ...], stage: Stage) -> tuple[Stage, ...]:
    last = stages[-1] if stages else None
    if stage in (_SAME, Power(1)):
        return stages
    if isinstance(last, Ratio) and isinstance(stage, Ratio):
        return _appended(stages[:-1], stage.after(last))
    if isinstance(last, Power) and isinstance(stage, Power):
        return _appended(stages[:-1], Power(last.exponent * stage.exponent))
    if last is not None and (last, stage) in _FUSED:
        return _appended(stages[:-1], _FUSED[last, stage])
    return (*stages, stage)


@dataclass(frozen=True, eq=False)
class Chain:
    """`source` taken through monotone `stages`, which leave it from `low` to `high`."""

    source: Expr
    stages: tuple[Stage, ...]
    low: float
    high: float

    @classmethod
    def start(cls, source: Expr) -> Chain:
        return cls(source, (), *ir.bounds(source)[:2])

    def then(self, *stages: Stage) -> Chain | None:
        chain = self
        for stage in stages:
            if (ends := _image(stage, chain.low, chain.high)) is None:
                return None
            chain = Chain(self.source, _appended(chain.stages, stage), *ends)
        return chain

    @property
    def is_complement(self) -> bool:
        return self.stages == (_COMPLEMENT,)

    def applied(self, x: Expr) -> Expr:
        for stage in self.stages:
            x = _applied(stage, x)
        return x

    def undone(self, y: Expr) -> Expr:
        """The source at which the chain gives y."""
        for stage in reversed(self.stages):
            y = _applied(_inverse(stage), y)
        return y

    def log_slope(self, y: Expr) -> Expr:
        """The log Jacobian of `undone`."""
        total = ir.constant(0)
        for stage in reversed(self.stages):
            x = _applied(_inverse(stage), y)
            total, y = total + _log_slope_of_inverse(stage, x, y), x
        return total

    def _last_ratio(self) -> tuple[tuple[Stage, ...], Ratio]:
        last = self.stages[-1] if self.stages else None
        return (self.stages[:-1], last) if isinstance(last, Ratio) else (self.stages, _SAME)


def _log_slope_of_inverse(stage: Stage, x: Expr, y: Expr) -> Expr:
    """log |dx / dy|, where y is the stage at x."""
    if isinstance(stage, Ratio):
        return stage.log_slope_of_inverse(y)
    if isinstance(stage, Power):
        return (1 / stage.exponent - 1) * ir.log(y) - math.log(stage.exponent)
    if stage in ("exp", "expit"):
        return -ir.log(y) if stage == "exp" else -ir.log(y) - ir.log1p(-y)
    return y if stage == "log" else ir.log(x) + ir.log1p(-x)


def _with_number(op: str, chain: Chain, number: float, *, first: bool) -> Chain | None:
    """The chain and a number under an operation. `first` says which argument the chain is."""
    match op:
        case "add":
            return chain.then(Ratio(1, number))
        case "subtract":
            return chain.then(Ratio(1, -number) if first else Ratio(-1, number))
        case "multiply":
            return chain.then(Ratio(number, 0))
        case "divide" if number:
            return chain.then(Ratio(1 / number, 0) if first else Ratio(0, number, 1, 0))
        case "power" if first and number:
            return chain.then(Power(abs(number)), _SAME if number > 0 else Ratio(0, 1, 1, 0))
        case "power" if number > 0:
            return chain.then(Ratio(math.log(number), 0), "exp")
    return None


def _of_two(op: str, left: Chain, right: Chain) -> Chain | None:
    """The ratio of two linear functions of one thing, as odds are, or its logarithm."""
    if left.source is not right.source:
        return None
    if op == "subtract" and left.stages[-1:] == right.stages[-1:] == ("log",):
        ratio = _of_two("divide", *(replace(one, stages=one.stages[:-1]) for one in (left, right)))
        return ratio and ratio.then("log")
    (inner, top), (other, bottom) = left._last_ratio(), right._last_ratio()
    if op != "divide" or inner != other or (top.c, top.d) != (bottom.c, bottom.d):
        return None
    return Chain.start(left.source).then(*inner, Ratio(top.a, top.b, bottom.a, bottom.b).after(_SAME))


def _continued(node: Expr, known: dict[Expr, Chain]) -> Chain | None:
    moving = [known[arg] for arg in node.args if arg.variables]
    if len(moving) == 2 and node.operation.elementwise:
        return _of_two(node.op, *moving)
    if len(moving) != 1:
        return None
    chain, first = moving[0], bool(node.args[0].variables)
    if node.operation.rearranges and first:
        return replace(chain, source=ir.rebuild(node, [chain.source, *node.args[1:]]))
    if node.op in _STAGES:
        return chain.then(*_STAGES[node.op])
    if node.operation.elementwise and len(node.args) == 2 and not node.args[first].shape:
        return _with_number(node.op, chain, float(node.args[first].value), first=first)
    return None


def chains(*outputs: Expr) -> dict[Expr, Chain]:
    """The longest chain that ends at each node that holds an unknown. It may have no stages."""
    known: dict[Expr, Chain] = {}
    for node in ir.walk(outputs, stop=_is_opaque):
        if node.variables:
            known[node] = (None if _is_opaque(node) else _continued(node, known)) or Chain.start(node)
    return known


def _is_opaque(node: Expr) -> bool:
    return not (node.variables and node.args and (node.operation.elementwise or node.operation.rearranges))


def _named(base: Distribution, stage: Stage) -> Distribution | None:
    """The family that a stage takes another to, if there is one."""
    family, terms = type(base), base.terms
    if (family, stage) == (Normal, "exp"):
        return LogNormal(terms["loc"], terms["scale"])
    if (family, stage) == (LogNormal, "log"):
        return Normal(*terms.values())
    if family is PointMass:
        value = ir.fold(_applied(stage, terms["value"]))
        return PointMass(value) if np.isfinite(value.value).all() else None
    if not isinstance(stage, Ratio):
        return None
    if family in (Normal, StudentT) and not stage.c:
        loc, scale = ir.fold(stage(terms["loc"])), ir.fold(abs(stage.a) * terms["scale"])
        return Normal(loc, scale) if family is Normal else StudentT(terms["df"], loc, scale)
    if family is Beta:
        for ratio, shapes in (
            (stage, [*terms.values()]),
            (stage.after(_COMPLEMENT), [*terms.values()][::-1]),
        ):
            if ratio == _SAME:
                return Beta(*shapes)
            if (ratio.b, ratio.c, ratio.d) == (0, -1, 1) and ratio.a > 0:
                return BetaPrime(*shapes, scale=ratio.a)
    return None


def _is_heavy_tailed(base: Distribution) -> bool:
    return base.heavy_tailed or any(map(_is_heavy_tailed, base._nested))


def _through(base: Distribution, stage: Stage) -> Distribution | None:
    if isinstance(base, Mixture):
        parts = tuple(_through(part, stage) for part in base._nested)
        known = all(part is not None for part in parts)
        return Mixture.unchecked(weights=base.terms["weights"], components=parts) if known else None
    if (named := _named(base, stage)) is not None:
        return named
    if base.has_atoms or not isinstance(base, Univariate):
        return None
    if math.prod(base.batch_shape) > _MOST_BY_QUADRATURE and base._moments_on(stage) is None:
        return None
    if stage == "exp" and _is_heavy_tailed(base):  # it has no moments, though quadrature may find some
        return None
    if isinstance(stage, str):
        return Transformed.unchecked(dist=base, function=stage, inverse=None)
    if stage in _NAMED_POWERS:
        return Transformed.unchecked(dist=base, function=_NAMED_POWERS[stage], inverse=None)
    return Transformed.unchecked(dist=base, function=stage, inverse=_inverse(stage))


ClosedForm = Callable[[Expr], Distribution | None]


def _elementwise(expr: Expr, closed_form: ClosedForm) -> Univariate | None:
    joint = closed_form(expr)
    return None if joint is None else joint.marginals()


def _comparison(expr: Expr, closed_form: ClosedForm) -> Distribution | None:
    """Whether a quantity is below, at or above a number."""
    first = bool(expr.args[0].variables)
    quantity, limit = expr.args if first else expr.args[::-1]
    if limit.variables or (base := _elementwise(quantity, closed_form)) is None:
        return None
    atom = np.where(base._at_atom(limit).value, base.pdf(limit.value), 0) if base.has_atoms else 0.0
    if expr.op == "equal":
        chance = atom
    elif first:
        chance = base.cdf(limit.value) - atom * (expr.op == "less")
    else:
        chance = base.survival(limit.value) + atom * (expr.op == "less_equal")
    return Bernoulli(np.clip(chance, 0, 1))


def through_monotone(expr: Expr, closed_form: ClosedForm) -> Distribution | None:
    """The distribution of a monotone function of a quantity that has a closed form."""
    if expr.operation.compares:
        return _comparison(expr, closed_form)
    chain = chains(expr)[expr]
    found: Distribution | None = None if chain.source is expr else _elementwise(chain.source, closed_form)
    for stage in chain.stages:
        found = None if found is None else _through(found, stage)
    return found
