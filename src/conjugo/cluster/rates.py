"""Events and trials summed by group, where the rows lie in partitions."""

from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from conjugo.cluster import passes
from conjugo.cluster.partitions import Partition, open_table
from conjugo.cluster.tables import PartitionTable, text_columns
from conjugo.errors import ConjugoError
from conjugo.formula.learning import Losses
from conjugo.tables import factorize, read_table
from conjugo.tools.rates.totals import Totals, total_rows


def _of_partition(by: str, roles: list[str | None], partition: Partition) -> tuple[Totals, Losses]:
    flags = {str(roles[0]): ["yes"]}  # events may be yes and no, and a partition may have only N
    table = PartitionTable(partition.frame, partition.where, text_columns(partition.frame) & {by}, flags)
    unlabelled = table.missing(by)
    lost = np.any([unlabelled, *(table.missing(name) for name in roles if name)], axis=0)
    losses = Losses(len(table), int(lost.sum()), first=table.where(int(lost.argmax())) if lost.any() else "")
    if not lost.all():
        return total_rows(table, str(roles[0]), roles[1], roles[2], by), losses
    labels = factorize(by, table.labels(by)[~unlabelled])[1]
    return Totals(by, labels, np.zeros(len(labels)), np.zeros(len(labels)), roles[2] is None), losses


def _merge(*parts: tuple[Totals, Losses]) -> tuple[Totals, Losses]:
    totals = [part[0] for part in parts]
    codes, labels = factorize(totals[0].by, [label for one in totals for label in one.labels])
    events, sizes = (
        np.bincount(codes, np.concatenate(amounts), len(labels)).astype(float)
        for amounts in zip(*((one.events, one.sizes) for one in totals), strict=True)
    )
    merged = replace(totals[0], labels=labels, events=events, sizes=sizes)
    return merged, reduce(Losses.merged, (part[1] for part in parts))


def total_partitions(
    data: Any, events: str, trials: str | None, exposure: str | None, by: str | None
) -> Totals:
    """What `total_rows` gives for all the rows, in one pass."""
    if by is None or events is None:
        raise ConjugoError("Name the column of events, and that of the groups: partitioned rows are summed.")
    source = open_table(data)
    names = read_table(source.empty)
    by, roles = names.find(by), [name and names.find(name) for name in (events, trials, exposure)]
    columns = list(dict.fromkeys([by, *filter(None, roles)]))
    totals, losses = passes.fold(partial(_of_partition, by, roles), source.partitions(columns), _merge)
    if losses.dropped == losses.rows:
        raise ConjugoError(f"No row has a value for all of {', '.join(columns)}. Check the column names.")
    notes = [f"Rows with missing values were left out: {losses.dropped:,}, starting at {losses.first}."]
    alike = read_table({by: list(totals.labels)}).lookalikes(by)
    similar = [f"{by} has labels that look alike but count as different: {one}." for one in alike[:1]]
    return replace(totals, notes=(*(notes if losses.dropped else ()), *similar))
