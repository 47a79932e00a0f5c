"""Any work on each partition's rows, done with the code for rows in memory."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from conjugo.cluster import passes
from conjugo.cluster.partitions import Partition
from conjugo.cluster.rows import PartitionedRows, changed_error, naming_partition
from conjugo.errors import ConjugoError
from conjugo.model import Structure
from conjugo.model.partitioned import Part, row_source

Result = TypeVar("Result")


def _of_partition(
    function: Callable[..., Result], readers: Sequence[Callable[[Partition], Part]], *partitions: Partition
) -> tuple[list[int], Result]:
    parts = [read(partition) for read, partition in zip(readers, partitions, strict=True)]
    with naming_partition(partitions[0]):
        return [part.count for part in parts], function(*parts)


def _merged(merge: Callable[..., Result], *found: tuple[list[int], Result]) -> tuple[list[int], Result]:
    counts, results = zip(*found, strict=True)
    return list(map(sum, zip(*counts, strict=True))), merge(*results)


def fold_parts(
    models: Sequence[Structure],
    function: Callable[..., Result],
    merge: Callable[..., Result],
    *,
    sources: bool = False,
) -> Result:
    """`merge` of `function(*parts)` over the partitions, with a `Part` of each model."""
    rows: list[Any] = list(map(row_source, models))
    assert all(isinstance(one, PartitionedRows) for one in rows)
    tasks, readers = zip(
        *(one.parts(model, sources) for one, model in zip(rows, models, strict=True)), strict=True
    )
    if len(sizes := sorted(set(map(len, tasks)))) > 1:
        raise ConjugoError(
            f"One model's rows are in {sizes[0]:,} partitions and another's in {sizes[-1]:,}, so they cannot "
            "be paired. Fit every model to the same partitioned table."
        )
    each = passes.each(partial(_of_partition, function, readers), list(zip(*tasks, strict=True)))
    counts, result = passes.merged(each, partial(_merged, merge))
    for source, count in zip(rows, counts, strict=True):
        if count != source.count:
            raise changed_error(f"it had {source.count:,} rows and now has {count:,}")
    return result
