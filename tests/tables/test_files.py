import contextlib
import datetime
import gzip
import io
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from conjugo.errors import ConjugoError
from conjugo.tables import read_table

CLEAN = "région,dose µg,ok,code\nMálaga,1.5,yes,007\nÎle de Ré,,no,012\nMálaga,-20.25,yes,120\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
ROWS = [
    ["région", "dose µg", "ok", "code"],
    ["Málaga", 1.5, True, "007"],
    ["Île de Ré", None, False, "012"],
    ["Málaga", -20.25, True, 120],
]
VARIANTS = {
    "clean": CLEAN,
    "decimal commas": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "declared separator": "sep=;\n" + SEMICOLONS,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "padded": CLEAN.replace(",", " , "),
    "quoted": '"' + CLEAN.replace(",", '", "').replace("\n", '"\n"')[:-1],
    "title": "Doses, spring 2024\n\n" + CLEAN,
    "padded title": "Doses, spring;;;\nExported;2024-05-01;;\n;;;\n" + SEMICOLONS,
    "comments": "# a, b, c, d, e\n# by: lab\n" + CLEAN,
    "group names": "Place,Values,,\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("012\n", "012\n\n  \n,,,\n") + ",,,\n\n",
    "empty columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "footnotes": CLEAN + "\nSource: the lab\nAll doses are rounded\n",
    "padded with NUL": (CLEAN + " " * 200).replace("Ré", "Ré\0"),
    "capitals": CLEAN.replace("région,dose", " RE\N{COMBINING ACUTE ACCENT}GION ,Dose"),
    "saved index": pd.read_csv(io.StringIO(CLEAN), dtype=str).to_csv(),
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, **options)

    return write_and_read


def workbook(merge=None, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        if merge:
            sheet.merge_cells(merge)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def assert_clean(table):
    assert table.labels("région").tolist() == ["Málaga", "Île de Ré", "Málaga"]
    np.testing.assert_array_equal(table.numbers("dose µg"), [1.5, np.nan, -20.25])
    assert table.numbers("ok").tolist() == [1, 0, 1]
    assert table.labels("code").tolist() == ["007", "012", 120]
    assert [table.kind(name) for name in ROWS[0]] == ["label", "number", "boolean", "label"]


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_layouts_give_the_clean_result(read, text):
    assert_clean(read(text))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(read, encoding):
    assert_clean(read(SEMICOLONS.encode(encoding)))


def test_utf8_that_is_cut_inside_its_last_letter(read):
    assert read("x,g\n1,Zürich\n2,Café".encode()[:-1]).labels("g")[0] == "Zürich"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_accent_at_the_end_of_a_long_file(read, encoding):
    table = read(("g,x\n" + ("a" * 50 + ",1\n") * 30_000 + "Zürich,2\n").encode(encoding))
    assert table.labels("g")[-1] == "Zürich"
    assert table.where(-1) == "line 30002 of data.csv"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n1,5\n2,25\n", [1.5, 2.25]),
        ("Heights of plants\n\nx\n1\n2\n", [1, 2]),
        ("Site,12\nRun,3\n\nx,y\n1,2\n", [1]),
        ("  x   y\n  1   2 \n 10  20\n", [1, 10]),
        ("Doses, spring\n\nsize, cm;x\n1,5;2\n2,5;3\n", [2, 3]),
        ("x;mass, kg\n1,5;2,5\n3,5;5,25\n", [1.5, 3.5]),
        ("age, y\tmass, kg\tx\n1,5\t2,5\t0,5\n3,5\t5,25\t1,5\n", [0.5, 1.5]),
        ("g,x\n#1,2\n'a,3\nb',4\n", [2, 3, 4]),
        ("g,x\na;b,1\nc;d,2\n", [1, 2]),
        ("x,2019,2020\n1,2,3\n", [1]),
        ("x,,y,z\n1,2,3,4\n5,6,7,8\n", [1, 5]),
        ("x,y,\n1,2\n3,4,,\n", [1, 3]),
        ("PAR1,x\n1,2\n", [2]),
    ],
)
def test_awkward_small_files(read, text, expected):
    assert read(text).numbers("x").tolist() == expected


def test_one_column_of_names_is_not_split_at_spaces(read):
    assert read("home town\nNew York\nLos Angeles\n").labels("home town").tolist() == [
        "New York",
        "Los Angeles",
    ]


def test_lines_count_titles_gaps_and_breaks_inside_cells(read):
    table = read('Title\n\ng,x\n"two\nlines",1\n\nb,2\n')
    assert [table.where(row) for row in range(2)] == ["line 4 of data.csv", "line 7 of data.csv"]
    assert "line 3" in table.notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n ,,\n", "is empty"),
        ("x,y\n", "no rows of data"),
        ("1,2\n3,4\n", "not column names"),
        ("1,2,3\n4,5,6\n", "not column names.*skip=0"),
        ("x,y\n1,2\n3,4,5\n6,7\n", "3 values on line 3"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "decimal comma"),
        ("x,y\n1.5,2,7\n3.5,5,8\n", "3 values on line 2"),
        ("x,y,z\n1,2,3\n4,5\n", "2 values on line 3"),
        ('x,y\n1,a\n2,"b\n3,c\n', "line 3 .* quotation mark"),
        ("g,x\na,14\nb,27\nTotal,41\n", "line 4 .* totals"),
        ("x,y\n1,2\n\nx,y\n3,4\n", "line 4 of data.csv has 'x'"),
        ("Site,North\nx,y\n1,2\n", "column names are on line 2"),
        ("x,x,y\n1,2,3\n", "2 columns match 'x'"),
        ('[{"x": 1}]', "JSON"),
        (gzip.compress(b"x,y\n1,2\n"), "not text"),
        ("x,y\n1,2\n".encode("utf-32"), "not text"),
        ("x,y\n1,2\n".encode("utf-16-le"), "not text"),
        (b"PK\x03\x04 and no more", "workbook"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), "workbook"),
        (b"PAR1" + bytes(50), "damaged Parquet"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_bad_files_name_the_cause(read, content, message):
    with pytest.raises(ConjugoError, match=message):
        read(content).numbers("x")


def test_random_edits_never_end_in_another_exception(read):
    generator = np.random.default_rng(3)
    texts = list(VARIANTS.values())
    for _ in range(400):
        characters = list(texts[generator.integers(len(texts))])
        for position in generator.integers(len(characters), size=4):
            characters[position] = generator.choice(['"', ",", ";", "\n", "\r", "\t", " ", "", "1", "."])
        with contextlib.suppress(ConjugoError):
            table = read("".join(characters[: generator.integers(1, 2 * len(characters))]))
            for name in table.columns[::-1]:
                assert len(table.labels(name)) == len(table.numbers(name)) == len(table)


def test_paths_are_literal_and_local(read, tmp_path):
    assert_clean(read(CLEAN, "a [1].txt"))
    for path, message in [(tmp_path, "folder"), (tmp_path / "a [[]1].txt", "no file"), ("x://y", "local")]:
        with pytest.raises(ConjugoError, match=message):
            read_table(path)


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(SEMICOLONS.encode("cp1252"))))
    table = read_table("-")
    assert_clean(table)
    assert table.where(0) == "line 2 of standard input"


def test_parquet(read):
    frame = pd.DataFrame(ROWS[1:], columns=ROWS[0]).astype({"code": str})
    assert_clean(read(frame.to_parquet(), "data.parquet"))


def test_a_workbook_with_a_title_and_margins(read):
    rows = [[], [None, "Doses"], [], *([None, *row] for row in ROWS)]
    content = workbook(doses=rows, more=[["x"], [1.234]])
    table = read(content, "data.xlsx")
    assert_clean(table)
    assert table.where(0) == "row 5 of sheet 'doses' of data.xlsx"
    assert "'more'" in table.notes[-1]
    assert read(content, sheet="more").numbers("x").tolist() == [1.234]
    with pytest.raises(ConjugoError, match="Did you mean 'doses'"):
        read(content, sheet="dose")


def test_opendocument(read):
    row = '<table:table-row><table:table-cell office:value-type="{}" office:{}="{}"/></table:table-row>'
    rows = row.format("string", "string-value", "x") + row.format("float", "value", 1.5)
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="s">{rows}</table:table>')
    assert read(buffer.getvalue(), "data.ods").numbers("x").tolist() == [1.5]


def test_workbook_errors_dates_and_merged_labels(read):
    day = datetime.date(2024, 1, 5)
    table = read(
        workbook("A2:A3", s=[["g", "x", "y", "day"], ["a", 1, "#N/A", day], [None, "#DIV/0!", "2", day]])
    )
    assert table.labels("g").tolist() == ["a", "a"]
    np.testing.assert_array_equal(table.numbers("y"), [np.nan, 2])
    assert (table.kind("day"), table.labels("day")[0]) == ("date", "2024-01-05")
    with pytest.raises(ConjugoError, match=r"row 3 of sheet 's' .* '#DIV/0!'"):
        table.numbers("x")


def test_reference_files_read_as_pandas_reads_them(shared):
    paths = [path for path in shared.rglob("*.csv") if path.stat().st_size < 200_000]
    assert paths
    for path in paths:
        table, frame = read_table(path), pd.read_csv(path)
        assert table.columns == tuple(frame.columns)
        for name in frame.select_dtypes("number"):
            np.testing.assert_allclose(table.numbers(name), frame[name], rtol=1e-12)


def test_the_separator_is_found_among_cells_that_hold_other_marks(tmp_path):
    generator, path = np.random.default_rng(5), tmp_path / "data.csv"
    cells = ["1", "2.5", "-3e4", "", "Big Stone", '"a, b"', '"x;y"', "O'Neil", "2020-01-02 10:30", "é", '"q"']
    for separator in generator.choice(list(",;|\t"), 200):
        rows = generator.choice(cells, (generator.integers(1, 8), generator.integers(2, 5)))
        names = tuple("abcd"[: rows.shape[1]])
        path.write_text("\n".join(map(separator.join, [names, *rows, ["1"] * len(names)])), "utf-8")
        assert read_table(path).columns == names, rows
