"""Models with some parameters held at given values, or with some priors dropped."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.distributions.finite import Anywhere
from conjugo.errors import ConjugoError
from conjugo.inference.estimates.hierarchy import parents
from conjugo.ir import Array
from conjugo.model import Factor, Observation, Parameter, Space, Structure
from conjugo.model.checks import first_place
from conjugo.model.structure import variables_of
from conjugo.reduce.objective import PriorFactor, resolve_priors
from conjugo.reduce.plan import Reduction
from conjugo.tables import as_numbers, label_key


class HeldPrior(PriorFactor):
    """The prior of a held parameter that only says where others are centred."""


def resolved(structure: Structure) -> Structure:
    """With `Jeffreys()` and `Reference()` replaced by what they stand for."""
    work = Reduction(structure)
    resolve_priors(work)
    return work.structure


def _numbers(structure: Structure, parameter: Parameter, value: Any) -> Array:
    name, labels = parameter.name, structure.labels(parameter.dims)
    if hasattr(value, "items") and len(labels) == 1 and labels[0]:
        keyed = {label_key(key): number for key, number in value.items()}
        if absent := [label for label in labels[0] if label_key(label) not in keyed]:
            raise ConjugoError(f"fixed= has no value of {name} for {absent[0]!r}. Index it by the labels.")
        value = [keyed[label_key(label)] for label in labels[0]]
    numbers = as_numbers(f"the fixed value of {name}", value)
    if not ir.broadcasts_to(numbers.shape, parameter.shape):
        raise ConjugoError(
            f"{name} has shape {parameter.shape}, but its fixed value has shape {numbers.shape}."
        )
    numbers, support = np.broadcast_to(numbers, parameter.shape), parameter.support.fixed()
    if not (inside := support.contains(ir.constant(numbers)).value).all():
        position, place = first_place(inside == 0)
        raise ConjugoError(
            f"{name} cannot be fixed at {ir.describe_numbers(numbers[position])}{place}: "
            f"it must be {support.description}."
        )
    return numbers


def _through_derived(structure: Structure, name: str, value: Any) -> dict[str, Array]:
    """The value of the one free number behind a derived quantity, such as a formula's correlation."""
    expr = structure.derived[name]
    space = Space(structure.parameters[source] for source in expr.variables)
    if space.dimension != 1 or expr.size != 1:
        if any(source.startswith("_") for source in expr.variables):
            raise ConjugoError(
                f"{name} cannot be fixed alone, as it is one of several numbers that are estimated together. "
                "For group effects with no correlation, write separate terms, as in (1 | g) + (0 + x | g)."
            )
        sources = ", ".join(sorted(expr.variables)) or "constants"
        raise ConjugoError(f"{name} is derived from {sources}, so it cannot be fixed. Fix those instead.")
    wanted, ends = as_numbers(f"the fixed value of {name}", value), np.array([-30.0, 30.0])
    for _ in range(9):
        grid = np.linspace(ends[0], ends[1], 101)
        gaps = ir.evaluate_draws([expr], space.constrain(grid[:, None]), len(grid))[0].ravel() - wanted
        crossings = np.flatnonzero((gaps[:-1] < 0) != (gaps[1:] < 0))
        if not len(crossings):
            raise ConjugoError(f"{name} cannot be fixed at {value!r}. Choose a value inside its range.")
        ends = grid[crossings[0] : crossings[0] + 2]
    return space.at(ends[[np.abs(ends).argmin()]])


def fixed_values(structure: Structure, fixed: Mapping[str, Any] | None) -> dict[str, Array]:
    """A user's `fixed=`, checked."""
    if fixed is not None and not isinstance(fixed, Mapping):
        raise ConjugoError(f"fixed= takes names and values, such as {{'sigma': 1.0}}, not {fixed!r}.")
    values = {}
    for name, value in (fixed or {}).items():
        structure.quantity(name)
        if name in structure.parameters:
            values[name] = _numbers(structure, structure.parameters[name], value)
        else:
            values |= _through_derived(structure, name, value)
    return values


def hold(structure: Structure, values: Mapping[str, Array]) -> Structure:
    """With parameters turned into constants. One that has free parents informs them, as a response would."""
    if not values:
        return structure
    constants = {name: ir.constant(value) for name, value in values.items()}
    model = structure.substitute(constants)
    held = [model.parameters[name] for name in values]
    terms: list[Observation | Factor] = []
    for parameter in (one for one in held if one.distribution.variables):
        seen = Observation(parameter.name, parameter.distribution, constants[parameter.name], parameter.dims)
        terms.append(seen if parents(parameter) else HeldPrior(parameter.name, seen.pointwise))
    spent = [term for term in model.factors if isinstance(term, PriorFactor) and ir.is_fixed(term.pointwise)]
    model = model.without([*held, *spent]).adding(*terms)
    named = {one.name: ir.data(one.name, values[one.name]) for one in held}  # inputs keep their labels
    dims = {**model.input_dims, **{one.name: one.dims for one in held}}
    return replace(model, derived={**named, **model.derived}, input_dims=dims)


def check_held(structure: Structure, values: Mapping[str, Array]) -> None:
    """Refuse values, such as an sd of 0, that the distributions which read them do not allow."""
    for term in structure.terms:
        if not isinstance(term, Factor) and (names := sorted(term.distribution.variables & values.keys())):
            try:
                term.distribution.map(lambda expr, _: ir.substitute([expr], values)[0])
            except ConjugoError as error:
                raise ConjugoError(
                    f"With {', '.join(names)} fixed, {term.name} is undefined. {error}"
                ) from None


def without_priors(structure: Structure, names: Collection[str]) -> Structure:
    """With density 1 on the support of each of these parameters."""
    model = structure.without(
        term
        for term in structure.factors
        if isinstance(term, PriorFactor) and variables_of(term) <= set(names)
    )
    for parameter in (model.parameters[name] for name in names):
        prior = parameter.distribution
        model = model.adding(replace(parameter, distribution=Anywhere(prior.support, prior.event_shape)))
    return model


def with_priors(model: Structure, original: Structure) -> Structure:
    """With those of the `original`'s priors that it can have, to guide the starts of a search."""
    priors = [original.parameters[name] for name in model.parameters if name in original.parameters]
    return model.adding(*(one for one in priors if one.distribution.variables <= model.parameters.keys()))


def leaving_out(structure: Structure, names: Collection[str]) -> Structure:
    """Without these parameters, and the derived quantities that need them."""
    model = structure.without(structure.parameters[name] for name in names)
    for parameter in (
        one for one in model.parameters.values() if not one.distribution.variables.isdisjoint(names)
    ):
        prior = Anywhere(parameter.distribution.support.fixed(), parameter.distribution.event_shape)
        model = model.adding(replace(parameter, distribution=prior))
    return replace(
        model, derived={n: expr for n, expr in model.derived.items() if expr.variables.isdisjoint(names)}
    )
