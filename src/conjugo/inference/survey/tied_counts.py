"""Finding discrete unknowns that stood still only because each is held in place by another."""

import itertools

import numpy as np

from conjugo import ir
from conjugo.model import Structure
from conjugo.reduce.discrete.elimination import checked_density, is_whole
from conjugo.results import Sample
from conjugo.results.findings import Finding, Kind

_MOST_ELEMENTS = 8
_MOVES = [(one, other) for one in (1, -1, 2, -2, 3, -3) for other in (1, -1, 2, -2, 3, -3)]
_LEAST_ODDS = 0.01


def tied_counts(model: Structure, sample: Sample) -> tuple[Finding, ...]:
    """A problem if two elements that never moved have other likely values, which they can reach together."""
    still = [
        (name, at)
        for name, parameter in sorted(model.parameters.items(), key=lambda item: item[1].symbol.size)
        if is_whole(parameter) and sample.count
        for at in np.flatnonzero(np.ptp(sample.values[name].reshape(sample.count, -1), axis=0) == 0)
    ]
    if len(still) < 2:
        return ()
    joint = sum((checked_density(term).sum() for term in model.terms), ir.constant(0))
    moves = np.array([(0, 0), *_MOVES])
    for pair in itertools.combinations(still[:_MOST_ELEMENTS], 2):
        values = {name: np.repeat(draws[-1:], len(moves), 0) for name, draws in sample.values.items()}
        allowed = np.ones(len(moves), bool)
        for (name, at), steps in zip(pair, moves.T, strict=True):
            column, limits = values[name].reshape(len(moves), -1)[:, at], model.parameters[name].symbol.attr
            allowed &= (column + steps >= limits.low) & (column + steps <= limits.high)
            column += steps * allowed
        with np.errstate(all="ignore"):
            (heights,) = ir.evaluate_draws([joint], values, len(moves))
        if (heights[allowed][1:] > heights[0] + np.log(_LEAST_ODDS)).any():
            names = tuple(dict.fromkeys(name for name, _ in pair))
            text = (
                f"The draws of {' and '.join(names)} never move, though other values are likely if two "
                "change together, as when their sum is known. Declare one, and compute the other from it."
            )
            return (Finding(Kind.STUCK, text, names),)
    return ()
