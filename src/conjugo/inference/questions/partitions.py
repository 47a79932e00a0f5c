"""A question about rows that stay on a cluster.

It is read and checked on a few rows that have every label. Each worker then asks it of its own rows, and
their averages are weighted together.
"""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from conjugo import ir
from conjugo.errors import AbsentRowsError, ConjugoError
from conjugo.inference.questions.predictors import Facts, chosen_response, facts_of, require_facts
from conjugo.inference.questions.question import Question, Request
from conjugo.inference.questions.rows import NoWeightError, describe_fitted
from conjugo.ir import Array
from conjugo.model.encoding import Encoder
from conjugo.model.partitioned import Part, backend, row_source
from conjugo.results import Posterior
from conjugo.results.answers import Axis


class _Sums(NamedTuple):
    """Averages times the `weights` of their subgroups, shaped (draw, any, subgroup, outcome)."""

    sums: Array
    weights: Array
    rows: int
    kept_groups: set[str]


def _merged(*parts: _Sums | None) -> _Sums | None:
    if not (found := [part for part in parts if part is not None]):
        return None
    sums, weights, rows, kept = zip(*found, strict=True)
    return _Sums(np.sum(sums, axis=0), np.sum(weights, axis=0), sum(rows), set().union(*kept))


def _with_rows(posterior: Posterior, encoder: Encoder, part: Part) -> tuple[Posterior, Encoder]:
    encoder = copy.copy(encoder)
    encoder.sources = () if part.sources is None else (part.sources,)
    return posterior.with_model(part.model), encoder


def _partition_sums(
    posterior: Posterior,
    encoder: Encoder,
    ask: Callable[[Posterior, Encoder], Question],
    subgroups: list[Axis],
    average: Callable[[Question], Array],
    part: Part,
) -> _Sums | None:
    if not part.model.observations:
        return None
    try:
        question = ask(*_with_rows(posterior, encoder, part))
    except NoWeightError:
        return None
    question.use_subgroups(subgroups)
    weights, found = question.subgroup_weights, average(question)
    found = found.reshape(len(found), -1, len(weights), found.shape[-1])
    sums = np.where(weights[:, None] > 0, found * weights[:, None], 0)
    return _Sums(sums, weights, int(np.count_nonzero(question.rows.weights)), question.population.kept_groups)


def _is_partitioned(posterior: Posterior, request: Request) -> bool:
    return request.over is None and ir.is_absent(chosen_response(posterior.model, request.response).value)


def predictor_facts(posterior: Posterior, encoder: Encoder, name: str) -> Facts:
    """A formula knows them. For partitioned rows of a model written by hand, a few rows show them."""
    model = posterior.model
    if not encoder.formula and ir.is_absent(*model.inputs.values()):
        model = row_source(model).examples(model).model
    return require_facts(model, encoder, name)


def _check_request(request: Request, hazard: bool) -> None:
    if not isinstance(request.weights, str | None):
        raise AbsentRowsError("The rows are partitioned, so weights must name one of the predictors.")
    if hazard and request.time is None:
        raise AbsentRowsError("The rows are partitioned, so say when the hazard ratio is, with time=.")


class PartitionedQuestion(Question):
    def __init__(
        self,
        posterior: Posterior,
        encoder: Encoder,
        request: Request,
        varied: Mapping[str, Any],
        **kind: Any,
    ) -> None:
        _check_request(request, kind.get("hazard", False))
        few = row_source(posterior.model).examples(posterior.model)
        for name in request.subgroups:
            facts = facts_of(few.model, encoder, name)
            if facts is not None and facts.keys().isdisjoint(["levels", "values"]):
                raise ConjugoError(
                    f"{name} has too many values to define subgroups of partitioned rows. Choose some, as in "
                    f"at={{{name!r}: [1, 2]}}."
                )
        evenly = np.ones(len(chosen_response(few.model, request.response).value))
        example, reader = _with_rows(posterior, encoder, few)
        super().__init__(example, reader, replace(request, weights=evenly), varied, **kind)
        self.posterior = posterior
        ask = partial(Question, request=request, varied=varied, **kind)
        self._work = partial(_partition_sums, posterior, encoder, ask, self._subgroups)

    def averaged(self, average: Callable[[Question], Array]) -> Array:
        model = self.posterior.model
        self.posterior.values(model.parameters)  # what the algebra removed is drawn once for all the workers
        found = backend().fold_parts([model], partial(self._work, average), _merged, sources=True)
        if found is None:
            raise NoWeightError
        self.rows = replace(self.rows, description=describe_fitted(found.rows))
        self.population.kept_groups = found.kept_groups
        with np.errstate(invalid="ignore"):
            means = found.sums / found.weights[:, None]
        return np.asarray(means.reshape(len(means), -1, means.shape[-1]))


def question_of(
    posterior: Posterior, encoder: Encoder, request: Request, varied: Mapping[str, Any], **kind: Any
) -> Question:
    make = PartitionedQuestion if _is_partitioned(posterior, request) else Question
    return make(posterior, encoder, request, varied, **kind)
