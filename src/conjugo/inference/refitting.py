"""Fitting a model again with some of its rows held out."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.inference.draws import thinned
from conjugo.inference.fitting import fit
from conjugo.inference.options import Options
from conjugo.ir import Array
from conjugo.model import Observation, Structure
from conjugo.model.partitioned import require_rows
from conjugo.model.responses import is_measurement
from conjugo.results import Posterior


def observed_terms(model: Structure, what: str, *, joint: bool = True) -> list[Observation]:
    """Unless they are to be `joint`, responses with correlated residuals come one by one."""
    require_rows(model, what)
    terms = (
        [term for term in model.observations if not is_measurement(term.name)] if joint else model.responses
    )
    if not (terms := [term for term in terms if term.counts.any()]):
        raise ConjugoError(f"{what} has no rows to work on. Declare a response with m.observe.")
    return terms


def affordable(posterior: Posterior) -> Posterior:
    """With fewer draws, if the model has so many unknowns that all of theirs would crowd the memory."""
    return thinned(posterior, sum(parameter.symbol.size for parameter in posterior.model.parameters.values()))


def row_name(term: Observation, position: int) -> str:
    place = np.unravel_index(position, term.counts.shape)
    return f"{term.name}[{','.join(map(str, place))}]" if place else term.name


def _without(term: Observation, amounts: Array) -> Observation:
    """There is an amount for each row, or else for each element of the rows, which then goes missing."""
    if amounts.size == term.counts.size:
        return replace(term, weights=ir.constant(term.counts - amounts.reshape(term.counts.shape)))
    return replace(term, value=ir.constant(np.where(amounts.reshape(term.shape), np.nan, term.value.value)))


def refit(
    posterior: Posterior, options: Options, held_out: Mapping[Observation, Array], run: int
) -> Posterior:
    """With the rows' weights lowered by `held_out`. An unknown that has no rows left has its prior."""
    if posterior.sample.from_point_estimate:
        raise ConjugoError("This posterior rests on a point estimate, which cannot be refitted. Use m.fit().")
    model = posterior.model
    terms = tuple(_without(term, held_out[term]) if term in held_out else term for term in model.observations)
    seed = int(np.random.default_rng([posterior.sample.entropy, 22, run]).integers(2**53))
    return fit(replace(model, observations=terms), replace(options, seed=seed, progress=False))
