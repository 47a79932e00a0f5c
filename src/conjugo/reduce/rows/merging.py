"""Replacing the rows of each response with fewer that have the same likelihood."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution, Mixture, Truncated
from conjugo.distributions.rows import RowTable, stacked
from conjugo.distributions.sufficient import IDENTICAL, Pooling
from conjugo.ir import Expr
from conjugo.model import Factor, Observation, Structure
from conjugo.model.draft import Draft
from conjugo.model.structure import Term
from conjugo.reduce.plan import Reduction
from conjugo.reduce.rows.cells import find_cells, may_repeat
from conjugo.reduce.rows.template import Lifter, describe, distinct_rows, with_columns

FEWEST_ROWS = 32  # below this, a pass over the rows costs less than the rest of a gradient
LARGEST_SHARE = 0.75  # of the rows, that may be left by a merge worth making


class _MergedRows(NamedTuple):
    observation: Observation
    rows: RowTable
    pooling: Pooling


def _acts_on_rows(distribution: Distribution) -> bool:
    """Whether each argument's leading axes are the rows of the response."""
    others = [value for value in distribution.arguments.values() if not isinstance(value, Expr)]
    if not isinstance(distribution, Mixture | Truncated):
        return not others
    return all(
        _acts_on_rows(part) for value in others for part in (value if type(value) is tuple else [value])
    )


def _separable(observation: Observation, structure: Draft) -> bool:
    # Summing out a vector of discrete unknowns needs the rows as they were written.
    parameters = (structure.parameters[name] for name in observation.distribution.variables)
    tied = any(one.distribution.discrete and one.shape for one in parameters)
    return not tied and _acts_on_rows(observation.distribution)


def _read(observation: Observation, *, deep: bool) -> tuple[Hashable, _MergedRows] | None:
    """The rows that count, and a key that is shared by those they can be pooled with."""
    lifter, event_ndim = Lifter(observation.counts.shape, deep=deep), observation.distribution.event_ndim
    value, weight = lifter.numbers(observation.value, event_ndim), observation.counts.reshape(-1)
    censored = lifter.numbers(ir.constant(0) if observation.censored is None else observation.censored)
    missing = np.isnan(value)
    if missing.any():
        if missing[weight > 0].any():
            return None
        value = np.where(missing, 1.0, value)
    rows = RowTable(observation.distribution.map(lifter.lift, check=False), value, weight, censored)
    pooling = rows.distribution.pooling or IDENTICAL
    ready = pooling.prepare(rows) if pooling.censoring or not censored.any() else None
    rows, pooling = (rows, IDENTICAL) if ready is None else (ready, pooling)
    key, columns = describe(rows.distribution, lifter.columns)
    rows = replace(rows, columns={column: column.value for column in columns})
    return (key, pooling.pool), _MergedRows(observation, rows.counted(), pooling)


def _merged(parts: Sequence[_MergedRows]) -> RowTable | None:
    """Several observations always become one. One alone is replaced only if that pays."""
    rows, pooling = stacked([part.rows for part in parts]), parts[0].pooling
    if not len(rows):
        return rows
    most = LARGEST_SHARE * parts[0].observation.counts.size if len(parts) == 1 else math.inf
    keys = list(rows.columns.values())
    if pooling is IDENTICAL:
        keys += [rows.value, rows.censored] if rows.censored.any() else [rows.value]
    if len(parts) > 1 or may_repeat(keys, len(rows)):
        cells = find_cells(keys, len(rows))
        fewer = pooling.merge(rows, cells) if cells.count <= most else rows
        if len(fewer) <= len(rows) and np.isfinite(fewer.value).all() and math.isfinite(fewer.constant):
            rows = fewer
    return rows if len(rows) <= most and math.isfinite(rows.constant) else None


def _observation(rows: RowTable, name: str) -> Observation:
    distribution = with_columns(rows.distribution, rows.columns)
    arguments = dict(distribution.arguments)
    if rows.trials is not None:
        arguments["n"] = ir.constant(rows.trials)
    if rows.factor is not None and (rows.factor != 1).any():
        same = (rows.factor == rows.factor[0]).all()
        arguments[rows.scaled] *= ir.constant(rows.factor[0] if same else rows.factor)
    return Observation(
        name,
        distribution.from_arguments(arguments, check=False),
        ir.constant(rows.value),
        (None,) * rows.value.ndim,
        None if (rows.weight == 1).all() else ir.constant(rows.weight),
        ir.constant(rows.censored) if rows.censored.any() else None,
    )


def _merge_response(work: Reduction, name: str, observations: Sequence[Observation]) -> None:
    alike: dict[Hashable, list[_MergedRows]] = defaultdict(list)
    for observation in observations:
        found = (
            _read(observation, deep=len(observations) > 1) if _separable(observation, work.draft) else None
        )
        if found:
            alike[found[0]].append(found[1])
    for parts in alike.values():
        rows = _merged(parts)
        if rows is None:
            continue
        old = [part.observation for part in parts]
        new: list[Term] = [_observation(rows, name)] if len(rows) else []
        if rows.constant:
            new.append(Factor(name, ir.constant(rows.constant)))
        before = sum(observation.counts.size for observation in old)
        text = f"{before:,} rows merged into {len(rows):,} by {parts[0].pooling.words}"
        work.exchange(old, new, [], {name: text} if len(rows) < before else {})


def _add_constants(structure: Structure) -> Structure:
    constants = [
        factor for factor in structure.factors if factor.normalised and ir.is_fixed(factor.pointwise)
    ]
    if len(constants) < 2:
        return structure
    total = sum(float(factor.pointwise.value.sum()) for factor in constants)
    return structure.without(constants).adding(Factor(constants[0].name, ir.constant(total)))


def merge_rows(work: Reduction) -> None:
    """Pool the rows that have the same parameters, within and across observations of one name."""
    responses: dict[str, list[Observation]] = defaultdict(list)
    for observation in work.structure.observations:
        responses[observation.name].append(observation)
    with np.errstate(all="ignore"):
        for name, observations in responses.items():
            if len(observations) > 1 or observations[0].counts.size >= FEWEST_ROWS:
                _merge_response(work, name, observations)
    work.structure = _add_constants(work.structure)


def merge_sums(work: Reduction) -> None:
    """Count equal rows once in the terms that sums over discrete unknowns leave, and in added terms."""
    if any(one.symbol.attr.integer for one in work.structure.parameters.values()):
        return
    for factor in work.structure.factors:
        if factor.pointwise.size >= FEWEST_ROWS and factor.pointwise.variables:
            rows, cells = distinct_rows(factor.pointwise, deep=False)
            merged = rows * np.bincount(cells.codes)
            if ir.operations([merged]) < LARGEST_SHARE * ir.operations([factor.pointwise]):
                work.exchange([factor], [Factor(factor.name, merged, factor.normalised)], [], {})
