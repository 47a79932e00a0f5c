"""What is checked when a variable is declared, so that a mistake is named before anything is compiled."""

from collections.abc import Iterable

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.distributions.hidden_markov import HiddenMarkov
from conjugo.distributions.markov_fields import MarkovField
from conjugo.distributions.recorded import upper_of
from conjugo.distributions.vectors import Elliptical
from conjugo.errors import ConjugoError
from conjugo.ir import Expr
from conjugo.model.likelihood import filled, partly_missing
from conjugo.model.structure import Declarations, Observation, Parameter


def first_place(wrong: np.ndarray) -> tuple[tuple[int, ...], str]:
    """The first position where `wrong` holds, and words for it."""
    position = tuple(int(at) for at in np.unravel_index(wrong.argmax(), wrong.shape))
    count = int(wrong.sum())
    more = f" (and {count - 1:,} more)" if count > 1 else ""
    return position, f" at row {position[0] if len(position) == 1 else position}{more}" if position else ""


def check_distribution(name: str, distribution: object) -> None:
    if not isinstance(distribution, Distribution):
        raise ConjugoError(f"{name} needs a distribution such as cj.Normal(0, 1), but got {distribution!r}.")


def check_inputs(name: str, expressions: Iterable[Expr], structure: Declarations) -> None:
    """Every variable belongs to this model, no number is missing, and groups index their own dimension."""
    expressions, checked = list(expressions), structure.checked
    for expr in ir.walk(expressions, stop=checked.__contains__):
        if expr in checked:
            continue
        if expr.op in ("variable", "data"):
            ir.check_not_leaked(expr)
            parameter = structure.parameters.get(expr.attr.name)
            own = (
                structure.inputs.get(expr.attr.name) if expr.op == "data" else parameter and parameter.symbol
            )
            if own is not expr:
                raise ConjugoError(f"{name} uses {expr!r} from another model. Declare it on this one.")
        is_here = expr.op in ("constant", "data") and not ir.is_absent(expr)
        if is_here and (missing := np.isnan(expr.value)).any():
            what = repr(expr) if expr.op == "data" else f"an array of shape {expr.shape}"
            raise ConjugoError(
                f"{name} uses {what}, which is missing (NaN){first_place(missing)[1]}. Only a response may "
                "have missing values: drop those rows, fill them in, or model them with a parameter."
            )
        if expr.op == "take":
            _check_group_length(expr, structure)
    checked.update(structure.new_dims(expressions))


def _check_group_length(expr: Expr, structure: Declarations) -> None:
    for axis, index in enumerate(expr.args[1:], expr.attr):
        group, source = index.attr.dimension if index.op == "data" else None, expr.args[0]
        if group is not None and source.shape[axis] != len(structure.dimensions[group]):
            raise ConjugoError(
                f"{source!r} has {source.shape[axis]} values, but is indexed by {index!r}, which has "
                f"{len(structure.dimensions[group])} labels. Declare it with dims={group!r}."
            )


def check_shape(name: str, distribution: Distribution, shape: ir.Shape, remedy: str) -> None:
    batch, event = distribution.batch_shape, distribution.event_shape
    split = len(shape) - len(event)
    if split < 0 or shape[split:] != event or not ir.broadcasts_to(batch, shape[:split]):
        raise ConjugoError(
            f"{name} has shape {shape}, but its distribution {distribution!r} has shape "
            f"{batch + event}. {remedy}"
        )


def check_parameter(parameter: Parameter) -> None:
    name, prior = parameter.name, parameter.distribution
    if isinstance(prior, HiddenMarkov):
        raise ConjugoError(
            f"{name} cannot have a HiddenMarkov prior. Pass it to m.observe with the sequence that was seen; "
            "fit.states gives the hidden states."
        )
    check_shape(
        name, prior, parameter.shape, "shape= and dims= give the full shape, with the event axis last."
    )
    if not parameter.symbol.size:
        raise ConjugoError(f"{name} has shape {parameter.shape}, so it has no elements.")
    if parameter.ordered:
        if not parameter.shape or prior.event_ndim or prior.discrete:
            raise ConjugoError(
                f"{name} cannot be ordered: that needs a vector with a continuous prior for each element, "
                "as in m.param(name, cj.Normal(0, 1), shape=3, ordered=True)."
            )
        parameter.support.free_shape(parameter.shape)


def _check_values(observation: Observation) -> None:
    name, distribution, numbers = observation.name, observation.distribution, observation.value.value
    if isinstance(distribution, HiddenMarkov):
        return  # its own check goes step by step
    partial = partly_missing(distribution, numbers)
    if partial.any() and not isinstance(distribution, Elliptical | MarkovField):
        raise ConjugoError(
            f"{name} is partly missing{first_place(partial)[1]}. A {type(distribution).__name__} row must be "
            "whole or wholly NaN."
        )
    support = distribution.support.fixed()
    infinite = np.isinf(numbers).any(axis=tuple(range(-distribution.event_ndim, 0)))
    outside = infinite | ((support.contains(filled(observation.value)).value == 0) & (observation.counts > 0))
    if outside.any():
        position, place = first_place(outside)
        raise ConjugoError(
            f"{name} is {ir.describe_numbers(numbers[position])}{place}, but {type(distribution).__name__} "
            f"needs {support.description}. Correct the value, mark it missing with NaN, or change family."
        )


def _check_per_row(observation: Observation, option: str, expr: Expr, expected: str) -> None:
    label = f"{option}= of {observation.name}"
    rows = observation.shape[: len(observation.shape) - observation.distribution.event_ndim]
    if expr.variables or not ir.broadcasts_to(expr.shape, rows):
        raise ConjugoError(f"{label} must be data of shape {rows}, but is {expr!r} with shape {expr.shape}.")
    numbers = expr.value
    valid = np.isin(numbers, (-1, 0, 1)) if option == "censored" else np.isfinite(numbers) & (numbers >= 0)
    if not valid.all():
        position, place = first_place(~valid)
        raise ConjugoError(f"{label} is {numbers[position]:g}{place}, but must be {expected}.")


def _check_intervals(observation: Observation, upper: Expr) -> None:
    name, values = observation.name, observation.value.value
    if observation.censored is None or upper.variables:
        raise ConjugoError(f"upper= of {name} must be data, and needs censored=1 in the rows that it ends.")
    ends, sides = np.broadcast_to(upper.value, values.shape), observation.censored.value
    empty = ends < values if observation.distribution.discrete else ends <= values
    if (wrong := empty & (sides > 0)).any():
        position, place = first_place(wrong)
        raise ConjugoError(
            f"upper= of {name} is {ends[position]:g}{place}, but must be above {values[position]:g}."
        )


def check_observation(observation: Observation) -> None:
    name, distribution = observation.name, observation.distribution
    if observation.value.variables:
        raise ConjugoError(
            f"The values of {name} must be data, but {observation.value!r} depends on a parameter. "
            "Move the parameter into the distribution, or use m.add_logp."
        )
    if not distribution.proper:
        remedy = " Give it a start=, such as cj.Normal(0, 100)." if "start" in distribution.arguments else ""
        raise ConjugoError(f"{name} cannot be observed from {distribution!r}, which is improper.{remedy}")
    if isinstance(distribution, HiddenMarkov):
        distribution.check_response(name, observation.value)
    else:
        check_shape(
            name, distribution, observation.shape, "Give them the same shape; .ravel() flattens a column."
        )
    if observation.weights is not None:
        _check_per_row(observation, "weights", observation.weights, "a finite number of at least 0")
    if observation.censored is not None:
        _check_per_row(observation, "censored", observation.censored, "-1 (left), 0 (not) or 1 (right)")
        distribution.log_cdf(observation.value)  # a family that has none says so now
    if (upper := upper_of(distribution)) is not None:
        _check_intervals(observation, upper)
    _check_values(observation)
