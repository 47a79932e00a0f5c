"""A file that Arrow splits must read exactly as it does when `csv` splits it, errors included."""

import numpy as np
import pytest

from conjugo.errors import ConjugoError
from conjugo.tables import delimited, long_files
from conjugo.tables.cells import read_plain_numbers
from conjugo.tables.options import FileOptions

COLUMNS = [
    ["1", "20", "-3", "0", "+4", "1e3"],
    ["0.5", "-12.25", "3", "", "NA", ".5", "7."],
    ['"1,5"', '"2,25"', "3"],
    ["007", "12", "120"],
    ["north", " Île de Ré ", '"a, ""b"""', "", "NA", "\u00a0x"],
    ["NA", "EU", "US"],
    ["yes", "no"],
    ["2024-01-05", "2023-12-31"],
]
FAULTS = ['"open', 'a"b', '"a"b', ' "q"', '"two\nlines"', "1,2", "\n", "\0", "n/a", "1.2.3", "1e", "total"]
ENDINGS = ["\n", "", "\n\n", "\n,,\n", "\n\nSource: a survey\n"]


def random_file(random):
    pools = [COLUMNS[at] for at in random.integers(len(COLUMNS), size=3)]
    rows = [[pool[random.integers(len(pool))] for pool in pools] for _ in range(random.choice([9, 230]))]
    if random.random() < 0.5:
        rows[random.integers(len(rows) // 2, len(rows))][random.integers(3)] = FAULTS[random.integers(12)]
    text = random.choice(["", "A title\n\n"]) + "\n".join(map(",".join, [["a", "b", "c"], *rows]))
    text = (text + random.choice(ENDINGS)).replace("\n", random.choice(["\n", "\r\n"]))
    return text.encode(random.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))


def outcome(read, *arguments):
    try:
        found = read(*arguments)
    except ConjugoError as error:
        return str(error)
    return repr(found.tolist()) if isinstance(found, np.ndarray) else found


def everything(data):
    table = delimited.read_delimited(data, "file", FileOptions(separator=","))
    readers = table.kind, table.numbers, table.labels, table.missing
    columns = [[outcome(read, name) for read in readers] for name in table.columns]
    return table.columns, table.notes, table.where(len(table) - 1), columns


def test_random_files_read_alike_by_either_route(monkeypatch):
    random, grids, split = np.random.default_rng(1), [], long_files.regular_rows
    monkeypatch.setattr(long_files, "regular_rows", lambda *given: grids.append(split(*given)) or grids[-1])
    for _ in range(150):
        data = random_file(random)
        monkeypatch.setattr(delimited, "_LONG_FILE", 10**9)
        expected = outcome(everything, data)
        monkeypatch.setattr(delimited, "_LONG_FILE", 0)
        assert outcome(everything, data) == expected, data
    assert 40 < sum(grid is not None for grid in grids) < 130


@pytest.mark.parametrize("decimal", [None, ".", ","])
def test_arrow_takes_for_plain_numbers_only_what_python_does(decimal):
    import pyarrow as pa

    random, taken = np.random.default_rng(2), 0
    for _ in range(1500):
        cells = ["".join(random.choice(list("001239.,-+e"), random.integers(6))) for _ in range(2)]
        found = long_files.ArrowCells(pa.array(cells, pa.large_string())).plain_numbers(decimal)
        if found is not None:
            expected, taken = read_plain_numbers(cells, decimal), taken + 1
            assert expected is not None and found.mark == expected.mark, cells
            np.testing.assert_array_equal(found.numbers, expected.numbers)
    assert taken > 100
