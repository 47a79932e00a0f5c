"""The columns that a formula's fitted rows were encoded from."""

from collections.abc import Sequence

import numpy as np

from conjugo.storage.fields import NumberReader, NumberWriter, Record, require, whole
from conjugo.tables.coded import CodedRows


def write_sources(parts: Sequence[CodedRows], numbers: NumberWriter) -> Record | None:
    if not parts:
        return None
    rows = CodedRows.joined(parts)
    columns = {name: numbers.add(values.astype(float, copy=False)) for name, values in rows.columns.items()}
    return {"count": rows.count, "columns": columns, "labels": rows.labels}


def read_sources(record: Record | None, numbers: NumberReader) -> tuple[CodedRows, ...]:
    if record is None:
        return ()
    count, labels = whole(record["count"]), {name: list(own) for name, own in record["labels"].items()}
    columns: dict[str, np.ndarray] = {name: numbers.read(place) for name, place in record["columns"].items()}
    require(all(values.shape == (count,) for values in columns.values()), "a predictor's value in each row")
    for name, own in labels.items():
        require(all(isinstance(label, int | str | None) for label in own), f"the labels of {name}")
        require(np.isin(columns[name], np.arange(len(own))).all(), f"a label of {name} in each row")
        columns[name] = columns[name].astype(np.int64)
    return (CodedRows(count, columns, labels),)
