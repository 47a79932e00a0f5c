"""Functions applied element by element, with the rewrites that keep logarithms accurate in the tails."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from conjugo.ir import flat, special
from conjugo.ir.bounds import Bounds, as_first, hull, interval_product, union
from conjugo.ir.evaluation import with_rank
from conjugo.ir.expr import OPERATIONS, Array, Expr, as_expr, broadcast_shapes, constant, node
from conjugo.ir.operation import Linear, Lowering, Operation
from conjugo.ir.text import Notation, infix


@dataclass(eq=False, repr=False)
class Elementwise(Operation):
    """An operation on each element of its broadcast arguments. Calling the record builds a node.

    It is compiled by `instructions`, or else by `expansion`, or else by the vector function of its name.
    """

    function: Callable[..., Any]  # on NumPy arrays
    # One for each argument: (result, *arguments) to the partial derivative, or None for no such formula.
    partials: Sequence[Callable[..., Expr | float] | None]
    _: KW_ONLY
    doc: str | None = None  # by default that of `function`
    increasing_from: float | None = None  # it never decreases, on a domain that starts here
    instructions: Callable[..., Any] | str | None = None  # on registers, or a vector function's name
    expansion: Callable[..., Expr] | None = None  # in other flat operations
    exact: bool = False  # `instructions` give the same result on Python's floats
    elementwise: bool = True
    core_ndim: int | None = 0
    build: Callable[..., Expr] = field(init=False)
    value: Callable[..., Array] = field(init=False)
    lower: Callable[[Lowering, Expr], Expr] = lambda lowering, expr: _lower(lowering, expr)
    derivative: Callable[[Expr, int, Expr], Expr | None] = lambda *inputs: _chain_rule(*inputs)

    def __post_init__(self) -> None:
        super().__post_init__()
        own = None if isinstance(self.function, np.ufunc) else self.function.__doc__
        summary = (self.doc or own or f"As numpy.{self.name}, for expressions.").strip()
        count = len(self.partials)
        values = (
            "One array or expression." if count == 1 else f"{count} arrays or expressions, which broadcast."
        )
        self.__name__, self.__doc__ = self.name, f"{summary}\n\nArgs:\n    *values: {values}"
        self.build, self.value = lambda _, *args: self(*args), self._value
        if self.increasing_from is not None:
            self.bounds = self._increasing_bounds

    def __call__(self, *values: Any) -> Expr:
        """The node, simplified where that is exact or more accurate."""
        if len(values) != len(self.partials):
            expected = "1 argument" if len(self.partials) == 1 else f"{len(self.partials)} arguments"
            raise TypeError(f"{self.name} takes {expected}, not {len(values)}")
        args = [as_expr(value) for value in values]
        shape = broadcast_shapes(*args)
        literals = [arg.literal for arg in args]
        if self.exact and callable(self.instructions) and None not in literals:
            return constant(self.instructions(*literals))
        simpler = _simplify(self.name, args)
        return (
            simpler if simpler is not None and simpler.shape == shape else node(self.name, args, None, shape)
        )

    def partial(self, result: Expr, position: int) -> Expr | None:
        formula = self.partials[position]
        return None if formula is None else as_expr(formula(result, *result.args))

    def _value(self, expr: Expr, *values: Array) -> Array:
        return np.asarray(self.function(*(with_rank(value, expr.ndim) for value in values)))

    def _increasing_bounds(self, _expr: Expr, inner: Bounds) -> Bounds:
        ends = [self.function(np.float64(max(end, self.increasing_from or 0))) for end in inner[:2]]
        return hull(ends, self is floor)


def elementwise_operation(op: str) -> Elementwise:
    operation = OPERATIONS[op]
    assert isinstance(operation, Elementwise), op
    return operation


def apply(op: str, *values: Any) -> Expr:
    """The elementwise operation of this name."""
    return elementwise_operation(op)(*values)


def _chain_rule(result: Expr, position: int, adjoint: Expr) -> Expr | None:
    partial = elementwise_operation(result.op).partial(result, position)
    return None if partial is None else adjoint * partial


def _lower(lowering: Lowering, expr: Expr) -> Expr:
    args = [lowering.stretched(arg, expr.shape) for arg in expr.args]
    expansion = elementwise_operation(expr.op).expansion
    if expansion and any(arg.op != "constant" for arg in args):
        return expansion(*args)
    return flat.apply(expr.op, *args)


def _simplify(op: str, args: Sequence[Expr]) -> Expr | None:
    if op == "where" and args[0].literal is not None:
        return args[1 if args[0].literal else 2]
    if len(args) == 1:
        return _simplify_function(op, *args)
    return _simplify_arithmetic(op, *args) if len(args) == 2 else None


def _less_one(total: Expr) -> Expr | None:
    """x, if this is 1 + x or x + 1."""
    for one, other in (total.args, total.args[::-1]) if total.op == "add" else ():
        if one.literal == 1:
            return other
    return None


def _simplify_near_one(op: str, left: Expr, right: Expr) -> Expr | None:
    """Sums and ratios with 1 that cancel or overflow as they are written."""
    match op, left.literal, right.literal:
        case "subtract", 1, _ if right.op in ("expit", "ndtr"):
            return apply(right.op, -right.args[0])
        case "subtract", 1, _ if right.op == "exp":
            return -expm1(right.args[0])
        case "subtract", 1, _ if right.op == "subtract" and right.args[0].literal == 1:
            return right.args[1]
        case "subtract", _, 1 if left.op == "exp":
            return expm1(left.args[0])
        case "add", 1, _ if right.op == "expm1":
            return exp(right.args[0])
        case "add", _, 1 if left.op == "expm1":
            return exp(left.args[0])
        case "divide", _, _:
            odds = _less_one(right)
            if odds is not None and odds.op == "exp" and (left is odds or left.literal == 1):
                return expit(odds.args[0] if left is odds else -odds.args[0])
    return None


def _simplify_arithmetic(op: str, left: Expr, right: Expr) -> Expr | None:
    match op, left.literal, right.literal:
        case ("add" | "subtract", _, 0) | ("multiply" | "divide" | "power", _, 1):
            return left
        case ("add", 0, _) | ("multiply", 1, _):
            return right
        case ("subtract", 0, _) | ("multiply", -1, _):
            return -right
        case "multiply" | "divide", _, -1:
            return -left
        case "add" | "subtract", _, _ if right.op == "negative":
            return apply("add" if op == "subtract" else "subtract", left, right.args[0])
        case "multiply", _, _ if left is right:
            return square(left)
        case "power", _, 2:
            return square(left)
        case "power", _, 0.5:
            return sqrt(left)
        case "power", _, 3:
            return square(left) * left
        case "power", _, 4:
            return square(square(left))
        case "power", _, -0.5 | -1 | -2 as exponent:
            return 1 / left**-exponent
        case "masked_multiply", 0, _ if not right.shape:
            return left
        case "masked_multiply", float(mask), _ if mask != 0:
            return left * right
    return _simplify_near_one(op, left, right)


def _simplify_function(op: str, arg: Expr) -> Expr | None:
    match op, arg.op:
        case ("negative", "negative") | ("log", "exp") | ("log1p", "expm1"):
            return arg.args[0]
        case "absolute" | "square", "negative":
            return apply(op, arg.args[0])
        case "log", "expit":
            return -softplus(-arg.args[0])
        case "log", "ndtr":
            return log_ndtr(arg.args[0])
        case "log", "add" if (rest := _less_one(arg)) is not None:
            return log1p(rest)
        case "log1p", "exp":
            return softplus(arg.args[0])
        case "log1p", "negative" if arg.args[0].op in ("expit", "ndtr"):
            return log(1 - arg.args[0])
    return None


def _flat_multiply(left: Expr, right: Expr) -> Expr:
    for factor, other in ((left, right), (right, left)):
        if factor.literal in (1, -1):
            return other if factor.literal == 1 else _flat_negative(other)
    return flat.apply("multiply", left, right)


def _flat_negative(x: Expr) -> Expr:
    return x.args[0] if x.op == "negative" else flat.apply("negative", x)


def _flat_masked_multiply(mask: Expr, value: Expr) -> Expr:
    if mask.op == "constant" and (mask.value != 0).all():
        return _flat_multiply(mask, value)
    if value.op == "constant" and np.isfinite(value.value).all():
        return _flat_multiply(mask, value)
    return flat.apply("where", mask, flat.apply("multiply", mask, value), flat.ZERO)


def _lower_divide(lowering: Lowering, expr: Expr) -> Expr:
    left, right = (lowering.stretched(arg, expr.shape) for arg in expr.args)
    # Multiplying by the reciprocal is quicker, but whole numbers must divide exactly: 49 / 49 is 1.
    if left.ndim > right.ndim and not lowering.is_whole(expr.args[0]):
        return _flat_multiply(left, flat.apply("divide", flat.ONE, right))
    return flat.apply("divide", left, right)


def _quotient_bounds(_expr: Expr, top: Bounds, bottom: Bounds) -> Bounds:
    if bottom.low < 0 or bottom.high <= 0:
        return Bounds()
    return interval_product(top, Bounds(1 / bottom.high, 1 / bottom.low if bottom.low else math.inf))


def _magnitude(x: Bounds) -> Bounds:
    return Bounds(max(x.low, -x.high, 0), max(-x.low, x.high), x.integer)


add = Elementwise(
    "add",
    np.add,
    [lambda *_: 1, lambda *_: 1],
    bounds=lambda _, a, b: hull([a.low + b.low, a.high + b.high], a.integer and b.integer),
    instructions=operator.add,
    exact=True,
    linear=Linear.ALL,
    notation=infix(" + ", 1),
)
subtract = Elementwise(
    "subtract",
    np.subtract,
    [lambda *_: 1, lambda *_: -1],
    bounds=lambda _, a, b: hull([a.low - b.high, a.high - b.low], a.integer and b.integer),
    instructions=operator.sub,
    exact=True,
    linear=Linear.ALL,
    notation=infix(" - ", 1),
)
negative = Elementwise(
    "negative",
    np.negative,
    [lambda *_: -1],
    bounds=lambda _, x: Bounds(-x.high, -x.low, x.integer),
    instructions=operator.neg,
    expansion=_flat_negative,
    exact=True,
    linear=Linear.ALL,
    notation=Notation(lambda expr, show: "-" + show(expr.args[0], 3), 3),
)
multiply = Elementwise(
    "multiply",
    np.multiply,
    [lambda _, a, b: b, lambda _, a, b: a],
    bounds=lambda _, a, b: interval_product(a, b),
    instructions=operator.mul,
    expansion=_flat_multiply,
    exact=True,
    linear=Linear.EACH,
    notation=infix(" * ", 2),
)
masked_multiply = Elementwise(
    "masked_multiply",
    lambda mask, value: np.where(mask == 0, 0.0, mask * value),
    multiply.partials,
    doc="a * b, but 0 wherever a is 0, even if b is not finite.",
    bounds=multiply.bounds,
    expansion=_flat_masked_multiply,
    linear=Linear.AFTER_FIRST,
    masks=True,
)
divide = Elementwise(
    "divide",
    np.divide,
    [lambda _, a, b: 1 / b, lambda y, a, b: -(y * (1 / b))],
    bounds=_quotient_bounds,
    instructions=operator.truediv,
    lower=_lower_divide,
    linear=Linear.FIRST,
    notation=infix(" / ", 2),
)
power = Elementwise(
    "power",
    np.power,
    [lambda _, a, b: masked_multiply(b, a ** (b - 1)), lambda y, a, b: xlogy(y, a)],
    bounds=lambda _, a, b: Bounds(0) if a.low >= 0 else Bounds(),
    instructions="pow",
    notation=infix("**", 4),
)
square = Elementwise(
    "square",
    np.square,
    [lambda _, x: 2 * x],
    bounds=lambda _, x: interval_product(_magnitude(x), _magnitude(x)),
    expansion=lambda x: flat.apply("multiply", x, x),
    notation=Notation(lambda expr, show: show(expr.args[0], 5) + "**2", 4),
)
absolute = Elementwise(
    "absolute", np.absolute, [lambda _, x: sign(x)], bounds=lambda _, x: _magnitude(x), instructions=abs
)
sqrt = Elementwise(
    "sqrt", np.sqrt, [lambda y, _: 0.5 / y], increasing_from=0, instructions=lambda x: x.intrinsic("sqrt")
)
floor = Elementwise(
    "floor", np.floor, [None], increasing_from=-math.inf, instructions=lambda x: x.intrinsic("floor")
)
exp = Elementwise("exp", np.exp, [lambda y, _: y], increasing_from=-math.inf)
expm1 = Elementwise("expm1", np.expm1, [lambda _, x: exp(x)], increasing_from=-math.inf)
log = Elementwise("log", np.log, [lambda _, x: 1 / x], increasing_from=0)
log1p = Elementwise("log1p", np.log1p, [lambda _, x: 1 / (1 + x)], increasing_from=-1)
sin = Elementwise("sin", np.sin, [lambda _, x: cos(x)], bounds=lambda *_: Bounds(-1, 1))
cos: Elementwise = Elementwise("cos", np.cos, [lambda _, x: -sin(x)], bounds=lambda *_: Bounds(-1, 1))
atan = Elementwise("atan", np.atan, [lambda _, x: 1 / (1 + x * x)], increasing_from=-math.inf)
tanh = Elementwise(
    "tanh", np.tanh, [lambda _, x: 4 * expit(2 * x) * expit(-2 * x)], increasing_from=-math.inf
)
stop_gradient = Elementwise(
    "stop_gradient",
    lambda x: x,
    [None],
    doc="The value, treated as a constant by derivatives.",
    bounds=as_first,
    expansion=lambda x: x,
    notation=None,
)


def _comparison(name: str, sign: str, instructions: Callable[..., Any]) -> Elementwise:
    compare = getattr(np, name)
    return Elementwise(
        name,
        lambda left, right: compare(left, right).astype(np.float64),
        [None, None],
        bounds=lambda *_: Bounds(0, 1, True),
        instructions=instructions,
        notation=infix(sign, 0),
        compares=True,
    )


less = _comparison("less", " < ", operator.lt)
less_equal = _comparison("less_equal", " <= ", operator.le)
equal = _comparison("equal", " == ", lambda a, b: a.equals(b))


def _routed(condition: Expr, chosen: bool, adjoint: Expr) -> Expr:
    return where(condition, adjoint, 0) if chosen else where(condition, 0, adjoint)


def _extreme(name: str, pick: Callable[..., float], keeps_first: Callable[..., Any]) -> Elementwise:
    return Elementwise(
        name,
        getattr(np, name),
        [None, None],
        derivative=lambda y, position, adjoint: _routed(equal(y, y.args[0]), position == 0, adjoint),
        bounds=lambda _, a, b: Bounds(pick(a.low, b.low), pick(a.high, b.high), a.integer and b.integer),
        instructions=lambda a, b: (keeps_first(a, b) | a.differs(a)).select(a, b),
        masks=True,
    )


def _flat_where(condition: Expr, chosen: Expr, otherwise: Expr) -> Expr:
    if condition.literal is not None:
        return chosen if condition.literal else otherwise
    return flat.apply("where", condition, chosen, otherwise)


maximum, minimum = _extreme("maximum", max, operator.ge), _extreme("minimum", min, operator.le)
where = Elementwise(
    "where",
    lambda condition, chosen, otherwise: np.where(condition != 0, chosen, otherwise),
    [None, None, None],
    doc="where(condition, a, b), as in NumPy. A NaN in the branch not taken does not reach the gradient.",
    derivative=lambda y, position, adjoint: _routed(y.args[0], position == 1, adjoint) if position else None,
    bounds=lambda _, condition, chosen, otherwise: union(chosen, otherwise),
    expansion=_flat_where,
    linear=Linear.AFTER_FIRST,
    masks=True,
)


def _decay(x: Expr) -> Expr:
    """exp(-|x|), which softplus and expit of x and of -x all share."""
    size = flat.apply("absolute", x.args[0] if x.op == "negative" else x)
    return flat.apply("exp_negative", flat.apply("negative", size))


def _flat_softplus(x: Expr) -> Expr:
    positive_part = flat.apply("where", flat.apply("less", x, flat.ZERO), flat.ZERO, x)
    return flat.apply("add", positive_part, flat.apply("log1p_unit", _decay(x)))


def _flat_expit(x: Expr) -> Expr:
    numerator = flat.apply("where", flat.apply("less", x, flat.ZERO), _decay(x), flat.ONE)
    return flat.apply("divide", numerator, flat.apply("add", flat.ONE, _decay(x)))


softplus = Elementwise(
    "softplus", special.softplus, [lambda _, x: expit(x)], increasing_from=-math.inf, expansion=_flat_softplus
)
expit: Elementwise = Elementwise(
    "expit",
    special.expit,
    [lambda y, x: y * expit(-x)],
    doc="The inverse logit, 1 / (1 + exp(-x)).",
    increasing_from=-math.inf,
    expansion=_flat_expit,
)
ndtr = Elementwise(
    "ndtr",
    special.ndtr,
    [lambda _, x: exp(-0.5 * (x * x)) * (1 / math.sqrt(2 * math.pi))],
    increasing_from=-math.inf,
)
log_ndtr = Elementwise("log_ndtr", special.log_ndtr, [lambda _, x: mills(x)], increasing_from=-math.inf)
mills: Elementwise = Elementwise("mills", special.mills, [lambda y, x: -y * (x + y)])


def logit(probability: Any) -> Expr:
    """log(p / (1 - p)).

    Args:
        probability: Numbers or an expression, between 0 and 1.
    """
    probability = as_expr(probability)
    return probability.args[0] if probability.op == "expit" else log(probability) - log1p(-probability)


def xlogy(weight: Any, value: Any) -> Expr:
    """weight * log(value), and 0 where the weight is 0."""
    return masked_multiply(weight, log(value))


def log1mexp(value: Any) -> Expr:
    """log(1 - exp(x)) for x <= 0 (Maechler 2012)."""
    value = as_expr(value)
    return where(value > -0.6931471805599453, log(-expm1(value)), log1p(-exp(value)))


def logaddexp(left: Any, right: Any) -> Expr:
    """log(exp(a) + exp(b)), without overflow.

    Args:
        left: The first array or expression.
        right: The second.
    """
    left, right = as_expr(left), as_expr(right)
    larger = where(left < right, right, left)
    gap = where(left < right, left, right) - larger
    return where(equal(absolute(larger), np.inf), larger, larger + softplus(gap))


def clip(value: Any, low: Any = None, high: Any = None) -> Expr:
    """As numpy.clip, for expressions.

    Args:
        value: Numbers, an array or an expression.
        low: The lower limit, if there is one.
        high: The upper limit, if there is one.
    """
    raised = as_expr(value) if low is None else maximum(value, low)
    return raised if high is None else minimum(raised, high)


def sign(value: Any) -> Expr:
    """As numpy.sign, for expressions.

    Args:
        value: Numbers, an array or an expression.
    """
    return less(0, value) - less(value, 0)


def tan(value: Any) -> Expr:
    """As numpy.tan, for expressions.

    Args:
        value: Numbers, an array or an expression.
    """
    return sin(value) / cos(value)


def floor_divide(left: Any, right: Any) -> Expr:
    return floor(divide(left, right))


def remainder(left: Any, right: Any) -> Expr:
    return left - floor_divide(left, right) * right


def logical_not(value: Any) -> Expr:
    return equal(value, 0)


def not_equal(left: Any, right: Any) -> Expr:
    return logical_not(equal(left, right))


def _truth(value: Any) -> Expr:
    value = as_expr(value)
    return value if value.operation.compares else not_equal(value, 0)


def logical_and(left: Any, right: Any) -> Expr:
    return where(left, _truth(right), 0)


def logical_or(left: Any, right: Any) -> Expr:
    return where(left, 1, _truth(right))
