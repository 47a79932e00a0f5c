"""Drawing a whole model forwards, from its priors to its responses."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution, Multinomial
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr
from conjugo.model import Observation, Parameter, Structure
from conjugo.model.alignment import Alignment
from conjugo.model.growth import Rebuilder

_MOST_TRIED = 1 << 27  # numbers drawn in search of increasing vectors
_BLOCK = 1 << 22


def draw(
    name: str,
    distribution: Distribution,
    shape: ir.Shape,
    values: Mapping[str, Array],
    count: int,
    generator: np.random.Generator,
) -> Array:
    """One draw of a variable for each of `count` draws of those that its distribution depends on."""
    try:
        return distribution.at_draws(values, count, shape).draw(generator, (count, *shape))
    except ConjugoError as error:
        raise ConjugoError(f"{name} cannot be drawn: {error}") from None


def _check_generative(structure: Structure) -> None:
    for name, parameter in structure.parameters.items():
        if not parameter.distribution.proper:
            raise ConjugoError(
                f"{name} has the improper prior {parameter.distribution!r}, which has no draws. "
                "Give it a proper prior, such as a wide Normal or HalfNormal."
            )
    for factor in structure.factors:
        raise ConjugoError(
            f"The model cannot be simulated, since {factor.name} was added with m.add_logp and has no draws. "
            "Write it with m.param or m.observe."
        )


def _has_like_elements(parameter: Parameter) -> bool:
    return all(
        expr.shape[-1:] in ((), (1,)) or (not expr.variables and (expr.value == expr.value[..., :1]).all())
        for expr in parameter.inputs
    )


def _propose(structure: Structure, count: int, generator: np.random.Generator) -> dict[str, Array]:
    """At most `count` draws. Sorting orders like elements; unlike ones are kept only if they increase.

    So are only those at which every distribution exists, as a stationary series may not.
    """
    values: dict[str, Array] = {}
    terms: list[Parameter | Observation] = [*structure.parameters.values(), *structure.observations]
    for term in terms:
        tests = [test for test in term.distribution.existence() if test.variables <= values.keys()]
        values, count = _kept(values, count, ir.evaluate_draws(tests, values, count))
        if count and isinstance(term, Parameter):
            values[term.name] = draw(term.name, term.distribution, term.shape, values, count, generator)
            if term.ordered and _has_like_elements(term):
                values[term.name] = np.sort(values[term.name], axis=-1)
            elif term.ordered:
                values, count = _kept(values, count, [np.diff(values[term.name], axis=-1) >= 0])
        if not count:
            return {}
    return values


def _kept(values: dict[str, Array], count: int, tests: list[np.ndarray]) -> tuple[dict[str, Array], int]:
    if not tests:
        return values, count
    kept = np.logical_and.reduce([test.reshape(count, -1).all(axis=1) for test in tests])
    return {name: draws[kept] for name, draws in values.items()}, int(kept.sum())


def _too_few_kept(structure: Structure, found: int, tried: int) -> ConjugoError:
    if names := [name for name, parameter in structure.parameters.items() if parameter.ordered]:
        return ConjugoError(
            f"The prior of {', '.join(names)} gave an increasing vector in only {found:,} of {tried:,} "
            "tries. Give the elements one prior, or priors whose centres increase."
        )
    return ConjugoError(
        f"The priors gave a stationary series in only {found:,} of {tried:,} tries. Give the coefficients of "
        "each AR a narrower prior."
    )


def draw_parameters(structure: Structure, count: int, generator: np.random.Generator) -> dict[str, Array]:
    """Joint draws from the prior."""
    _check_generative(structure)
    size = max(sum(parameter.symbol.size for parameter in structure.parameters.values()), 1)
    batches, found, tried = [], 0, 0
    while structure.parameters and found < count:
        asked = max(count - found, min(tried, _BLOCK // size))
        if batch := _propose(structure, asked, generator):
            batches.append(batch)
            found += len(next(iter(batch.values())))
        tried += asked
        # Give up as soon as the rate so far, generously counted, cannot reach `count` within the limit.
        if (
            found < count
            and (found + 3 * math.sqrt(found) + 10) * max(_MOST_TRIED / size, 100 * count) < count * tried
        ):
            raise _too_few_kept(structure, found, tried)
    return {name: np.concatenate([batch[name] for batch in batches])[:count] for name in structure.parameters}


def _with_values(structure: Structure, values: Mapping[str, Expr]) -> Structure:
    """With these in place of the responses wherever they are used, except in statistics such as y.mean()."""
    alignment = Alignment(structure)
    axes = {axis for term in structure.observations if (axis := alignment.rows(term)) is not None}
    rebuild = Rebuilder(alignment, axes, lambda expr: expr)
    terms = [term.map(rebuild) for term in structure.observations]
    earlier: dict[Expr, Expr] = {}
    observations: list[Observation] = []
    for at, term in enumerate(terms):
        term = replace(term.map(lambda expr: ir.replace([expr], earlier)[0]), value=values[term.name])
        _check_not_circular(term, terms[: at + 1])
        earlier[terms[at].value] = term.value
        observations.append(replace(term, weights=None, censored=None))
    parameters = {name: term.map(rebuild) for name, term in structure.parameters.items()}
    for parameter in parameters.values():
        _check_not_circular(parameter, terms)
    for term in observations:
        _check_not_circular(term, terms)
    derived = ir.replace([rebuild(expr) for expr in structure.derived.values()], earlier)
    return replace(
        structure,
        parameters=parameters,
        observations=tuple(observations),
        derived=dict(zip(structure.derived, derived, strict=True)),
    )


def _check_not_circular(term: Parameter | Observation, responses: list[Observation]) -> None:
    def is_row_total(expr: Expr) -> bool:  # as a multinomial's number of trials, which simulation keeps
        return type(term.distribution) is Multinomial and expr.op == "sum" and not expr.variables

    used = set(ir.walk(term.distribution.inputs, stop=is_row_total))
    for response in responses:
        if not used.isdisjoint(ir.leaves([response.value]).values()):
            raise ConjugoError(
                f"The model cannot be simulated, since the distribution of {term.name} reads the observed "
                f"values of {response.name}. To hold those fixed, declare a copy with m.data."
            )


def generative(structure: Structure) -> Structure:
    """The model with each response as a variable of the same name, and each flat start of a series at 0.

    With normal rows a flat start is calibrated wherever the truth is, since shifting it changes no rank.
    """
    symbols = {
        term.name: ir.variable(term.name, term.shape, *term.distribution.support.bounds())
        for term in structure.observations
    }
    priors = [
        replace(one, distribution=one.distribution.for_simulation()) for one in structure.parameters.values()
    ]
    return _with_values(structure.adding(*priors), symbols)


def simulate(structure: Structure, count: int, generator: np.random.Generator) -> dict[str, Array]:
    """Joint draws of the parameters, responses and derived quantities, each shaped (count, ...)."""
    model = generative(structure)
    values = draw_parameters(model, count, generator)
    for term in model.observations:
        values[term.name] = draw(term.name, term.distribution, term.shape, values, count, generator)
    derived = ir.evaluate_draws(list(model.derived.values()), values, count)
    return values | dict(zip(model.derived, derived, strict=True))


def with_responses(structure: Structure, values: Mapping[str, Array]) -> Structure:
    """The model with one draw from `simulate` as its responses.

    What was missing, or had weight 0, stays missing. Censoring and other weights go, as the draws have none.
    """
    inputs, dims, data = dict(structure.inputs), dict(structure.input_dims), {}
    for term in structure.observations:
        name = term.value.attr.name if term.value.op == "data" else term.name
        absent = (term.counts == 0).reshape(term.counts.shape + (1,) * term.distribution.event_ndim)
        numbers = np.where(absent | np.isnan(term.value.value), math.nan, values[term.name])
        data[term.name] = inputs[name] = ir.data(name, numbers)
        dims[name] = term.dims or (None,) * numbers.ndim
    return replace(_with_values(structure, data), inputs=inputs, input_dims=dims)
