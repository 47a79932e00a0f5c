"""A partition's rows as a few that have the same likelihood, and such summaries merged."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from conjugo import ir
from conjugo.cluster.binding import partition_model
from conjugo.errors import ConjugoError
from conjugo.ir import Array
from conjugo.model import Factor, Observation, Structure
from conjugo.reduce.plan import Reduction
from conjugo.reduce.planner import SUMMARIES

Terms = tuple[Observation | Factor, ...]

# Beyond a few rows for each unknown, a summary may keep this many whatever it stands for.
_FEW_ROWS, _FEW_ROWS_SO_FAR = 1000, 100_000
_ROWS_PER_UNKNOWN = 4
_LARGEST_SHARE = 0.5
_MOST_ROWS = 2_000_000


class IrreducibleRowsError(ConjugoError):
    """The rows have no small summary, so the likelihood can be evaluated only where they are."""


@dataclass(frozen=True)
class RowSummary:
    """Terms that stand for `count` rows. They are `None` once it is clear that the rows do not reduce."""

    count: int
    terms: Terms | None


def _rows(structure: Structure) -> int:
    """The most rows that any one name has."""
    counts = Counter[str]()
    for term in structure.observations:
        counts[term.name] += len(term.value)
    for factor in structure.factors:
        counts[factor.name] += len(factor.pointwise) if factor.pointwise.shape else 0
    return max(counts.values(), default=0)


def _is_small(structure: Structure, count: int, few: int) -> bool:
    unknowns = sum(parameter.symbol.size for parameter in structure.parameters.values())
    return _rows(structure) <= _ROWS_PER_UNKNOWN * unknowns + max(
        few, min(_LARGEST_SHARE * count, _MOST_ROWS)
    )


def _only(structure: Structure, terms: Terms) -> Structure:
    return replace(structure, observations=(), factors=()).adding(*terms)


def summarise(part: Structure, count: int) -> RowSummary:
    """Of a model whose observations and factors stand for `count` rows."""
    work = Reduction(part)
    for rule in SUMMARIES:
        rule(work)
    terms: Terms = (*work.structure.observations, *work.structure.factors)
    return RowSummary(count, terms if _is_small(work.structure, count, _FEW_ROWS_SO_FAR) else None)


def summary_of_scatter(
    structure: Structure, values: Mapping[str, Array], weights: Array, count: int
) -> RowSummary:
    """From the inputs and the weights of the few rows that stand for a `Scatter`."""
    part = partition_model(structure, values)
    weighted = replace(part.observations[0], weights=ir.constant(weights))
    return summarise(replace(part, observations=(weighted,)), count)


def merge(structure: Structure, *summaries: RowSummary) -> RowSummary:
    count = sum(summary.count for summary in summaries)
    if any(summary.terms is None for summary in summaries):
        return RowSummary(count, None)
    return summarise(_only(structure, tuple(term for one in summaries for term in one.terms or ())), count)


def sufficient_terms(structure: Structure, summary: RowSummary) -> Terms:
    """The terms of the summary of all the rows, if it is small."""
    if summary.terms is None or not _is_small(_only(structure, summary.terms), summary.count, _FEW_ROWS):
        raise IrreducibleRowsError(
            f"The {summary.count:,} partitioned rows do not reduce to a few sufficient statistics, as they "
            "do for a normal response with a linear mean, or for counts whose predictors take few values. "
            "mle(), map() and fit() without a checkpoint still work, by sums over the workers. For anything "
            "else, round or bin the predictors, or use a sample that fits in memory."
        )
    return summary.terms
