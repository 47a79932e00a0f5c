"""Leave-one-out of rows that stay on a cluster. Each worker scores its own, and sends back their totals."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from conjugo.errors import AbsentRowsError, ConjugoError
from conjugo.inference.loo.estimate import (
    Loo,
    ScoredResponse,
    caveats,
    check_draws,
    failed_diagnostics,
    thinning_notes,
    unreliable_rows,
)
from conjugo.inference.loo.importance import sum_error
from conjugo.inference.refitting import affordable
from conjugo.inference.responses import Pairing, pair
from conjugo.ir import Array
from conjugo.model import Structure
from conjugo.model.encoding import Encoder
from conjugo.model.partitioned import Part, absent_inputs, backend, without_absent_rows
from conjugo.results import Posterior

_BY_PARTITION = "The arrays have an entry for each partition: its totals, and its highest Pareto k."
_REMEDY = "Partitioned rows are never refitted, and their own effects are not integrated out."


class _Sum(NamedTuple):
    """Of some rows' values, with their `squares` about the mean."""

    weight: float
    total: float
    squares: float

    @classmethod
    def of(cls, pointwise: Array, counts: Array) -> "_Sum":
        gaps = pointwise / counts - pointwise.sum() / counts.sum()
        return cls(float(counts.sum()), float(pointwise.sum()), float(counts @ gaps**2))


def _error(sums: Sequence[_Sum]) -> float:
    """`sum_error` of all the rows, from the squares within the parts and those between them."""
    counts, totals, squares = np.array(sums).T
    return math.sqrt(squares.sum() + sum_error(totals, counts) ** 2)


class _Scores(NamedTuple):
    """Of one model in one partition. `worst` is the Pareto k and the name of the worst unreliable row."""

    left_out: _Sum
    fitted: float
    pareto_k: float
    variance: float
    rows: int
    unreliable: int
    worst: tuple[float, str]


class _Outcome(NamedTuple):
    """Of one partition, by the models' names."""

    pairings: dict[str, Pairing]
    scores: dict[str, _Scores]
    differences: dict[tuple[str, str], _Sum]


def _scored(posterior: Posterior, part: Part, thin: bool) -> tuple[_Scores, Array, Array]:
    """With each row's score and count."""
    own = posterior.with_model(part.model)
    responses = [ScoredResponse(own, term, thin) for term in part.model.observations if term.counts.any()]
    counts = np.concatenate([one.counts for one in responses])
    pointwise = counts * np.concatenate([one.scores.left_out for one in responses])
    unreliable = [(float(one.scores.pareto_k[row]), one, row) for one in responses for row in one.unreliable]
    worst = (0.0, "")
    if unreliable:
        shape, response, row = max(unreliable, key=lambda one: one[0])
        worst = shape, f"{response.name(row)} of {part.name}"
    scores = _Scores(
        _Sum.of(pointwise, counts),
        sum(float(one.counts @ one.scores.fitted) for one in responses),
        max(float(one.scores.pareto_k.max()) for one in responses),
        sum(math.sqrt(one.scores.variance) for one in responses) ** 2,
        len(counts),
        len(unreliable),
        worst,
    )
    return scores, pointwise, counts


def _pairings(encoders: Mapping[str, Encoder], parts: Mapping[str, Part]) -> dict[str, Pairing]:
    first = next(iter(parts))
    return {
        name: pair((first, name), (parts[first].model, part.model), (encoders[first], encoders[name]))
        for name, part in parts.items()
    }


@np.errstate(all="ignore")
def _outcomes(
    posteriors: Mapping[str, Posterior], encoders: Mapping[str, Encoder], thin: bool, *given: Part
) -> list[_Outcome]:
    """One, or none if the partition has no response."""
    parts = dict(zip(encoders, given, strict=True))
    if not any(term.counts.any() for part in given for term in part.model.observations):
        return []
    pairings = _pairings(encoders, parts) if len(parts) > 1 else {}
    scores, ordered = {}, {}
    for name, posterior in posteriors.items():
        scores[name], pointwise, counts = _scored(posterior, parts[name], thin)
        if pairings and (order := pairings[name].order) is not None:
            ordered[name] = pointwise[order], counts[order]
    differences = {
        (one, other): _Sum.of(ordered[one][0] - ordered[other][0], ordered[one][1])
        for one, other in itertools.permutations(ordered, 2)
    }
    small = {
        name: one if one.order is None else replace(one, order=np.empty(0)) for name, one in pairings.items()
    }
    return [_Outcome(small, scores, differences)]


def _joined(*parts: list[_Outcome]) -> list[_Outcome]:
    return list(itertools.chain(*parts))


def _with_draws(posterior: Posterior, thin: bool) -> Posterior:
    """What the algebra removed is drawn here, once for all the workers."""
    used = affordable(posterior) if thin else posterior
    used.values(used.model.parameters)
    return used


class PartitionedScores:
    """Of fits to the same partitions, from one pass in which their rows are also paired."""

    def __init__(
        self, posteriors: Mapping[str, Posterior], encoders: Mapping[str, Encoder], *, thin: bool = True
    ) -> None:
        models: list[Structure] = [one.model for one in posteriors.values()]
        if gathered := [name for name, one in posteriors.items() if not absent_inputs(one.model)]:
            raise AbsentRowsError(
                f"The rows of {gathered[0]!r} are in memory, and those of another fit are partitioned and "
                "never gathered. Fit every model to the same partitioned table."
            )
        self._posteriors, self._refusals, scored = posteriors, dict[str, ConjugoError](), {}
        for name, posterior in posteriors.items():
            try:
                check_draws(posterior)
            except ConjugoError as error:
                self._refusals[name] = error
            else:
                scored[name] = _with_draws(posterior, thin)
        work = partial(_outcomes, scored, encoders, thin)
        self._outcomes = backend().fold_parts(models, work, _joined)
        self._outcomes += work(*(Part(without_absent_rows(model), "the rows in memory") for model in models))
        if not self._outcomes:
            raise ConjugoError("Leave-one-out has no rows to work on. Declare a response with m.observe.")

    def pairing(self, name: str) -> Pairing:
        """Its `order` is empty if the rows could be paired in every partition."""
        found = [one.pairings[name] for one in self._outcomes if one.pairings]
        return Pairing(
            {ours: theirs for one in found for ours, theirs in one.names.items()},
            all(one.same_rows for one in found),
            None if any(one.order is None for one in found) else np.empty(0),
            all(one.same_scale for one in found),
        )

    def difference_error(self, name: str, other: str) -> float:
        return _error([one.differences[name, other] for one in self._outcomes])

    def loo(self, name: str) -> Loo:
        if name in self._refusals:
            raise self._refusals[name]
        posterior, parts = self._posteriors[name], [one.scores[name] for one in self._outcomes]
        counts, pointwise, _ = np.array([one.left_out for one in parts]).T
        problems = failed_diagnostics(posterior)
        if unreliable := sum(one.unreliable for one in parts):
            shape, row = max(one.worst for one in parts)
            problems.append(unreliable_rows(unreliable, sum(one.rows for one in parts), row, shape, _REMEDY))
        # What fewer draws add to one partition's total is mostly taken back by the others.
        error, elpd = math.sqrt(sum(one.variance for one in parts)), float(pointwise.sum())
        return Loo(
            elpd,
            _error([one.left_out for one in parts]),
            sum(one.fitted for one in parts) - elpd,
            pointwise,
            np.array([one.pareto_k for one in parts]),
            counts,
            problems + caveats(posterior.model),
            [_BY_PARTITION, *thinning_notes(error)],
            error,
            *np.zeros((2, len(parts)), bool),
        )


def partitioned_loo(posterior: Posterior, refits: int | None, *, thin: bool) -> Loo:
    if refits:
        raise AbsentRowsError(
            "Partitioned rows are never gathered, so none can be refitted. Leave refits out."
        )
    check_draws(posterior)
    return PartitionedScores({"": posterior}, {"": Encoder()}, thin=thin).loo("")
