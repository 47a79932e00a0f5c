"""Choosing what to draw."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from conjugo.errors import ConjugoError, unknown_name
from conjugo.inference.draws import thinned as thinned
from conjugo.inference.questions.predictors import chosen_response
from conjugo.model import Observation, Structure
from conjugo.results import Marginal, Posterior


def has_model(model: Structure) -> bool:
    """False for the draws of a sampler that was run on Python functions, which come with names alone."""
    return bool(model.observations or model.factors) or any(
        p.distribution.proper for p in model.parameters.values()
    )


def size_of(marginal: Marginal) -> int:
    return math.prod(marginal.shape)


def element(marginal: Marginal, at: int) -> Marginal:
    """By its position in row-major order."""
    return marginal.at(*map(int, np.unravel_index(at, marginal.shape))) if marginal.shape else marginal


def locate(model: Structure, name: str) -> tuple[str, int | None]:
    """A variable's name and, if one element is meant, as in alpha[AITKIN], its position."""
    if name in model.quantities:
        return name, None
    for variable, expr in model.quantities.items():
        if expr.shape and name.startswith(f"{variable}["):
            names = model.elements(variable)
            if name not in names:
                raise unknown_name("element", name, names)
            return variable, names.index(name)
    raise unknown_name("parameter or derived quantity", name, model.quantities)


def elements(posterior: Posterior, names: Iterable[str], most: int) -> tuple[list[tuple[str, int]], str]:
    """At most so many, as (variable, position), shared among the names; and a note of what is left out."""
    wanted: list[tuple[str, Sequence[int]]] = []
    for variable, at in (locate(posterior.model, name) for name in names):
        wanted.append((variable, range(posterior.model.quantity(variable).size) if at is None else [at]))
    each = max(n for n in range(1, most + 1) if n == 1 or sum(len(w[:n]) for _, w in wanted) <= most)
    chosen = [(variable, at) for variable, places in wanted for at in places[:each]][:most]
    if not (total := sum(len(places) for _, places in wanted)):
        raise ConjugoError("There is no parameter or derived quantity to draw. Declare one with m.param.")
    return chosen, f"{len(chosen)} of {total:,} elements are shown." if len(chosen) < total else ""


def response(model: Structure, name: str | None) -> Observation:
    """The one that is named, or else the last."""
    if name is None and model.responses:
        return (model.outcomes or model.responses)[-1]
    return chosen_response(model, name)
