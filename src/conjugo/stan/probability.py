"""Calls of Stan's distributions: densities, distribution functions, truncation and draws."""

import math
import re
from collections.abc import Callable, Sequence

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution, Truncated
from conjugo.distributions.conditions import all_of
from conjugo.errors import ConjugoError
from conjugo.ir import Expr
from conjugo.programs import tree
from conjugo.programs.densities import Density
from conjugo.programs.interpreter import Interpreter
from conjugo.programs.tree import Call
from conjugo.programs.types import REAL, Type
from conjugo.programs.values import (
    Uneven,
    Value,
    an,
    apply,
    common_shape,
    each_element,
    elementwise,
    lane_totals,
    number,
    ragged_lengths,
)
from conjugo.stan.constraints import from_factor
from conjugo.stan.families import FAMILIES, Family
from conjugo.stan.signatures import call_function

_EVENT_AXES = {"r": 0, "i": 0, "v": 1, "c": 1, "m": 2}
_EXPECTED = {"r": "real", "i": "an int", "v": "a vector", "c": "an array of ints", "m": "a matrix"}
_ELEMENTS = {"r": "real", "i": "int", "v": "vector", "c": "int", "m": "matrix"}
# Stan's regressions, each with its family.
_REGRESSIONS = {
    "normal_id_glm": "normal",
    "bernoulli_logit_glm": "bernoulli_logit",
    "binomial_logit_glm": "binomial_logit",
    "poisson_log_glm": "poisson_log",
    "neg_binomial_2_log_glm": "neg_binomial_2_log",
    "categorical_logit_glm": "categorical_logit",
    "ordered_logistic_glm": "ordered_logistic",
}
_SUFFIXES = {
    "_lpdf": "density",
    "_lpmf": "density",
    "_lupdf": "density",
    "_lupmf": "density",
    "_lcdf": "lower",
    "_lccdf": "upper",
    "_cdf": "cdf",
    "_rng": "draw",
    "_cdf_log": "lower",
    "_ccdf_log": "upper",
    "_log": "density",
}
_KEPT_CONSTANTS = (
    "The density on line {} is under a condition on parameters, and keeps its constants. Stan drops them, "
    "which gives another posterior unless each branch has the same. Write target += with _lpdf to agree."
)
NAMES = [
    name + suffix for name in (*FAMILIES, *_REGRESSIONS) for suffix in ("_lpdf", "_lpmf", "_lcdf", "_rng")
]


def split_name(name: str) -> tuple[str, str] | None:
    """The family and what is asked of it."""
    if name.startswith("~ "):
        return (name[2:], "density") if name[2:] in FAMILIES or name[2:] in _REGRESSIONS else None
    for suffix, role in _SUFFIXES.items():
        family = name.removesuffix(suffix)
        if family != name and (family in FAMILIES or family in _REGRESSIONS):
            return family, role
    return None


def _linear_predictor(name: str, values: list[Value], first: int) -> tuple[Family, list[Value]]:
    """A regression's arguments as those of its family. The predictors are at position `first`."""
    if name not in _REGRESSIONS:
        return FAMILIES[name], values
    first += name.startswith("binomial")
    count = 2 if name.startswith("ordered") else 3
    if len(values) < first + count:
        raise ConjugoError("It is given too few arguments.")
    predictors, *intercept, slopes = values[first : first + count]
    predictor = call_function("*", predictors, slopes)
    if name.startswith("categorical"):
        if intercept[0].shape != predictor.shape[-1:]:
            raise ConjugoError("It needs an intercept for each column of the coefficients.")
        rows = predictor.type.rank - 1
        predictor = apply(
            lambda a, b: a + (b[..., None, :] if rows else b), Type("vector", rows), predictor, *intercept
        )
    elif intercept:
        predictor = call_function("+", intercept[0], predictor)
    return FAMILIES[_REGRESSIONS[name]], [*values[:first], predictor, *values[first + count :]]


def _check_types(letters: str, values: Sequence[Value]) -> None:
    if len(letters) != len(values):
        raise ConjugoError(
            f"It takes {len(letters)} arguments, counting any value, but is given {len(values)}."
        )
    for position, (letter, value) in enumerate(zip(letters, values, strict=True), 1):
        element = value.type.element.removeprefix("row_")
        fits = element != "matrix" or not value.type.arrays if letter == "r" else element == _ELEMENTS[letter]
        if not fits or value.type.rank < _EVENT_AXES[letter]:
            raise ConjugoError(f"Argument {position} must be {_EXPECTED[letter]}, but is {an(value.type)}.")


def _vectorised(
    function: Callable[..., Expr], letters: str, values: Sequence[Value]
) -> tuple[Callable[..., Expr], ir.Shape]:
    """The function, for arguments that are each single or in arrays of one shape, and that shape."""
    axes = [_EVENT_AXES[letter] for letter in letters]
    outer = [value.shape[: value.type.rank - own] for value, own in zip(values, axes, strict=True)]
    shape = common_shape(outer)
    short = [value.laned and len(own) < len(shape) for value, own in zip(values, outer, strict=True)]
    key = (slice(None), *[None] * len(shape))

    def aligned(*arguments: Expr) -> Expr:
        return function(
            *(one[key] if flag else one for one, flag in zip(arguments, short, strict=False)),
            *arguments[len(short) :],
        )

    return aligned, shape


def _summed(function: Callable[..., Expr], letters: str, values: Sequence[Value]) -> Value:
    """The sum of a function over all the elements of its arguments."""
    _check_types(letters, values)
    lengths = ragged_lengths(values)
    if lengths is not None:
        pairs = [(value, _EVENT_AXES[letter]) for value, letter in zip(values, letters, strict=True)]
        if any(value.lengths is not None and value.type.rank != axes + 1 for value, axes in pairs):
            raise Uneven(lengths)
        elements = [each_element(value, lengths, axes) for value, axes in pairs]
        return lane_totals(_summed(function, letters, elements), lengths)
    aligned, shape = _vectorised(function, letters, values)
    if not math.prod(shape):
        return number(0)
    return apply(lambda *arguments: aligned(*arguments).sum(tuple(range(-len(shape), 0))), REAL, *values)


def _built(family: Family, x: Expr, arguments: Sequence[Expr]) -> tuple[Distribution, Expr]:
    """The distribution, and the value as it counts."""
    distribution = family.build(*([family.implied(x)] if family.implied else []), *arguments)
    if family.periodic and not distribution.support.conditions(x):
        return distribution, x
    if family.periodic:
        return distribution, ir.fold((x + math.pi) % (2 * math.pi) - math.pi)
    if not family.first:
        return distribution, x
    last = distribution.support.bounds().high + family.first
    if ir.is_fixed(x) and (wrong := ~((x.value >= family.first) & (x.value <= last))).any():
        raise ConjugoError(
            f"A value is {x.value[wrong].flat[0]:g}, but must be from {family.first} to {last:g}."
        )
    return distribution, ir.fold(x - family.first)


def _density(run: Interpreter, node: Call, family: Family, values: list[Value], cuts: Sequence[str]) -> Value:
    """`cuts` names the limits of a truncation, which are the last of the values."""
    count = len(values) - len(cuts) - 1
    if re.search("^~|_lup[dm]f$", node.name) and run.lanes.guard_since(None) is not None:
        run.notes[_KEPT_CONSTANTS.format(node.place.line)] = None

    def log_probability(x: Expr, *arguments: Expr) -> Expr:
        log_jacobian = ir.constant(0)
        if family.factor:
            x, log_jacobian = from_factor(x, run.densities, correlation=family.implied is not None)
        distribution, x = _built(family, x, arguments[:count])
        if cuts:
            limits = {name: limit - family.first for name, limit in zip(cuts, arguments[count:], strict=True)}
            distribution = Truncated(distribution, **limits)  # type: ignore[arg-type]
        density = Density(node.place, tree.root_name(node.arguments[0]), distribution, x)
        return run.densities.log_probability(density) + log_jacobian

    return _summed(log_probability, family.signature + "r" * len(cuts), values)


def _tail(family: Family, role: str, values: list[Value]) -> Value:
    if family.periodic:
        raise ConjugoError("The distribution function of an angle is not supported.")

    def log_tail(x: Expr, *arguments: Expr) -> Expr:
        distribution, x = _built(family, x, arguments)
        tail = distribution.log_survival(x) if role == "upper" else distribution.log_cdf(x)
        return _unless_invalid(distribution, tail)

    total = _summed(log_tail, "r" + family.signature[1:], values)
    return elementwise(ir.exp, REAL, total) if role == "cdf" else total


def _unless_invalid(distribution: Distribution, value: Expr, axes: int = 0) -> Expr:
    conditions = distribution._conditions()
    return ir.where(all_of(conditions)[(..., *[None] * axes)], value, math.nan) if conditions else value


def _draw(run: Interpreter, family: Family, values: list[Value]) -> Value:
    if family.draw is None:
        raise ConjugoError("Draws from this distribution are not supported.")
    draw, own, letters, size = family.draw, family.signature[0], family.signature[1:], None
    if own == "c":
        letters += "i"
    elif family.implied and values:
        size, values = values[0].count(), values[1:]
    _check_types(letters, values)
    axes = _EVENT_AXES[own]
    sizes = [value.shape[-1] for value, letter in zip(values, letters, strict=True) if _EVENT_AXES[letter]]
    event = (sizes[0] if size is None else size,) * axes if axes else ()

    def drawn(*arguments: Expr) -> Expr:
        given, noise = arguments[: len(letters)], arguments[len(letters) :]
        ordered = given[::-1] if own == "c" else given if size is None else (size, *given)
        return _unless_invalid(family.build(*ordered), draw(*noise, *given), axes)

    aligned, shape = _vectorised(drawn, letters, values)
    kind = Type(_ELEMENTS[own], len(shape) + (own == "c"))
    if not math.prod(shape + event):
        return Value(np.zeros(shape + event), kind)
    return apply(aligned, kind, *values, *(run.uniform(shape + event) for _ in range(family.noise)))


def call_distribution(run: Interpreter, node: Call, name: str, role: str) -> Value:
    values = [run.evaluate(argument) for argument in node.arguments]
    family, values = _linear_predictor(name, values, int(role != "draw"))
    if role == "draw":
        return _draw(run, family, values)
    return _density(run, node, family, values, ()) if role == "density" else _tail(family, role, values)


def truncated(run: Interpreter, node: Call) -> Value:
    call, *ends = node.arguments
    assert isinstance(call, Call)
    cuts = {
        name: end for name, end in zip(("low", "high"), ends, strict=True) if not isinstance(end, tree.Text)
    }
    family = FAMILIES.get(call.name[2:])
    if family is None or user_density(run, call.name):
        return run.evaluate(_truncated_by_functions(run, call, cuts))
    values = [run.evaluate(argument) for argument in (*call.arguments, *cuts.values())]
    return _density(run, call, family, values, list(cuts))


def user_density(run: Interpreter, name: str) -> str | None:
    """The program's own function that a name for a density stands for."""
    if name.startswith("~ "):
        options = [name[2:] + suffix for suffix in ("_lpdf", "_lpmf", "_log")]
    else:
        options = [name.replace("_lupdf", "_lpdf").replace("_lupmf", "_lpmf")]
    return next((option for option in options if option in run.functions), None)


def _truncated_by_functions(
    run: Interpreter, call: Call, cuts: dict[str, tree.Expression]
) -> tree.Expression:
    """The density less the log mass between the limits, by the program's own _lcdf and _lccdf."""
    place, (value, *arguments) = call.place, call.arguments
    if run.extent(value)[0].rank:
        raise ConjugoError("A distribution of the program's own can be truncated for one value at a time.")

    def tail(suffix: str, end: tree.Expression) -> Call:
        return Call(place, call.name[2:] + suffix, (end, *arguments))

    low, high = cuts.get("low"), cuts.get("high")
    before = low
    if low is not None and str(user_density(run, call.name)).endswith("_lpmf"):
        before = tree.Chain(place, (low, tree.Number(place, 1)), ("-",))
    if before is None:
        mass = None if high is None else tail("_lcdf", high)
    else:
        mass = tail("_lccdf", before)
        mass = (
            mass
            if high is None
            else Call(place, "log_diff_exp", (tail("_lcdf", high), tail("_lcdf", before)))
        )
    result: tree.Expression = call if mass is None else tree.Chain(place, (call, mass), ("-",))
    for end, sign in ((low, "<"), (high, ">")):
        if end is not None:
            outside = tree.Chain(place, (value, end), (sign,))
            result = tree.Choice(place, outside, tree.Number(place, -math.inf, False), result)
    return result
