"""A response with autoregressive errors, in the three forms that fitting, new rows and questions need.

It is fitted as normal rows, each given the earlier ones. Hidden quantities keep the arguments of its `Serial`
family, from which the other forms are made.
"""

from collections.abc import Callable
from dataclasses import replace

from conjugo.distributions import Distribution, Normal
from conjugo.distributions.serial import Serial
from conjugo.ir import Expr
from conjugo.model.structure import Structure


def _name(response: str, argument: str) -> str:
    return f"_serial {argument}({response})"


def hidden_arguments(response: str, serial: Serial) -> dict[str, Expr]:
    return {_name(response, argument): expr for argument, expr in serial.terms.items()}


def serial_responses(structure: Structure) -> list[str]:
    return [term.name for term in structure.observations if _name(term.name, "series") in structure.derived]


def _with_family(structure: Structure, family: Callable[..., Distribution]) -> Structure:
    if not (names := serial_responses(structure)):
        return structure
    derived, observations = dict(structure.derived), list(structure.observations)
    for at, term in enumerate(observations):
        if term.name in names:
            keys = {argument: _name(term.name, argument) for argument in Serial.domains}
            arguments = {argument: derived.pop(key) for argument, key in keys.items() if key in derived}
            observations[at] = replace(term, distribution=family(**arguments))
    return replace(structure, observations=tuple(observations), derived=derived)


def as_series(structure: Structure) -> Structure:
    """With one joint distribution for the rows, which new ones can continue."""
    return _with_family(structure, Serial.unchecked)


def _squeezed(by_row: Expr) -> Expr:
    return by_row if by_row.size > 1 else by_row[0]


def as_single_rows(structure: Structure) -> Structure:
    """With each row's own distribution, given none of the others."""
    return _with_family(structure, lambda mean, sd, **_: Normal(_squeezed(mean), _squeezed(sd)))


def as_fitted(structure: Structure) -> Structure:
    """The inverse of `as_series`."""
    derived, observations = dict(structure.derived), list(structure.observations)
    for at, term in enumerate(observations):
        if isinstance(serial := term.distribution, Serial):
            derived |= hidden_arguments(term.name, serial)
            observations[at] = replace(term, distribution=Normal(*serial.one_step(term.value.value)))
    return replace(structure, observations=tuple(observations), derived=derived)
