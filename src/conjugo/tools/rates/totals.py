"""Events and trials summed by group, which is all that the hierarchy needs of the rows."""

from dataclasses import dataclass
from typing import Any

from conjugo.errors import ConjugoError
from conjugo.ir import Array
from conjugo.model.partitioned import backend, is_partitioned_table
from conjugo.tables import Label, Table, read_table
from conjugo.tools.grouping import GroupedTable


@dataclass(frozen=True, eq=False)
class Totals:
    """For each label, its events and its size: trials if `binomial`, and otherwise exposure."""

    by: str
    labels: tuple[Label, ...]
    events: Array
    sizes: Array
    binomial: bool
    notes: tuple[str, ...] = ()

    @property
    def size_name(self) -> str:
        return "trials" if self.binomial else "exposure"


def total_rows(table: Table, events: str, trials: str | None, exposure: str | None, by: str | None) -> Totals:
    if trials is not None and exposure is not None:
        raise ConjugoError(
            "Give trials, if each ends in at most one event, or exposure, such as time at risk, but not both."
        )
    if events is None or (by is None and trials is None and exposure is None):
        raise ConjugoError("Name the column of events, and those of the groups and the trials or exposure.")
    groups = GroupedTable(table, by, events=events, trials=trials, exposure=exposure)
    counts, sizes = groups.events_in_trials() if exposure is None else groups.events_in_exposure()
    return Totals(
        groups.name,
        groups.labels,
        groups.total(counts),
        groups.total(sizes),
        exposure is None,
        tuple(groups.notes),
    )


def total_any_rows(data: Any, *columns: Any) -> Totals:
    """`total_rows` of a table in any form. Partitioned rows are summed where they are."""
    partitioned = is_partitioned_table(data)
    return (
        backend().total_partitions(data, *columns) if partitioned else total_rows(read_table(data), *columns)
    )
