"""R's layouts, the options that settle what is ambiguous, and formulas with no value."""

import io
import itertools
import zipfile

import numpy as np
import openpyxl
import pytest

from conjugo.errors import ConjugoError
from conjugo.tables import read_table


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, **options):
        (tmp_path / "data").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / "data", **options)

    return write_and_read


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize("names", ["123456", ["k7", "b2", "c9", "a1", "z3", "m5"]])
@pytest.mark.parametrize("quote", ['"', ""])
@pytest.mark.parametrize(
    ("separator", "mark"), [pair for pair in itertools.product(" \t,;|", ".,") if pair != (",", ",")]
)
def test_row_names_as_r_writes_them(read, separator, mark, quote, names):
    doses, arms = [1.5, 2.25, 7, 0.5, 4, 3.75], "uvuuvv"
    rows = [["'dose'", "'arm'"]]
    rows += [[f"'{name}'", str(dose), f"'{arm}'"] for name, dose, arm in zip(names, doses, arms, strict=True)]
    text = "".join(separator.join(row) + "\n" for row in rows)
    table = read(text.replace("'", quote).replace(".", mark))
    assert table.numbers("dose").tolist() == doses
    assert "".join(table.labels("arm")) == arms
    assert list(map(str, table.labels("column 1"))) == list(names)


def test_quotation_marks_as_r_escapes_them(read):
    table = read('"g" "x"\n"1" "say \\"hi\\"" 1\n"2" "a\\b" 5\n')
    assert table.labels("g").tolist() == ['say "hi"', "a\\b"]


@pytest.mark.parametrize(
    "text",
    [
        "plot x mass\nA 1,5 20,25\nB 2,5 31,5\n",
        "# made by a b c\nplot x\nA 1.5\nB 2.5\n",
        "Title\nplot,x\nA,1.5\nB,2.5\n",
        "x,y\n1.5,2,\n2.5,4,\n",
    ],
)
def test_layouts_that_resemble_row_names(read, text):
    table = read(text)
    assert table.numbers("x").tolist() == [1.5, 2.5]
    assert "column 1" not in table


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("x,y\n1,250,7\n4,125,9\n", {"decimal": "."}, [250, 125]),
        ("x;y\n1,250;7\n4,125;9\n", {"decimal": ","}, [1.25, 4.125]),
        ("x;y\n1,250;7\n4,125;9\n", {"decimal": "."}, [1250, 4125]),
        ("x;y\n1.250;7\n4.125;9\n", {"decimal": ","}, [1250, 4125]),
        ("x;y\n1.250;7\n4.125;9\n", {"decimal": "."}, [1.25, 4.125]),
        ("x y\nyes a\nno b\n", {"separator": "space"}, [1, 0]),
        ("Site,North\nx,y\n1,2\n", {"skip": 1}, [1]),
        ("x,y\n1,2\nn.d.,3\n4,NA\n", {"missing": "n.d."}, [1, np.nan, 4]),
    ],
)
def test_an_error_names_the_option_that_settles_it(read, text, options, expected):
    with pytest.raises(ConjugoError, match=f"{next(iter(options))}="):
        read(text).numbers("x")
    np.testing.assert_array_equal(read(text, **options).numbers("x"), expected)


def test_a_given_separator_and_skip_keep_the_line_numbers(read):
    table = read('an "odd; title\n\n2019:2020\n1:5\n', separator=":", skip=2)
    assert (table.columns, table.where(0)) == (("2019", "2020"), "line 4 of data")
    table = read(workbook([[], ["a", "b"], ["x", "y"], [1, 2]]), skip=2)
    assert table.columns == ("x", "y")
    assert table.where(0).startswith("row 4 ")


def test_na_among_codes_is_never_guessed(read):
    text = "g,x\nUS,1\nNA,NA\nChile,7\n,3\n"
    with pytest.raises(ConjugoError, match=r"'g' has NA among codes such as 'US'.*missing="):
        read(text).labels("g")
    assert read(text, missing="NA").labels("g").tolist() == ["US", None, "Chile", None]
    assert read(text, missing="").labels("g").tolist() == ["US", "NA", "Chile", None]
    for table in (read(text), read(text, missing=[])):
        np.testing.assert_array_equal(table.numbers("x"), [1, np.nan, 7, 3])


@pytest.mark.parametrize(
    "content",
    ["x\n2.5\n-999\n-999.0\n", "x;y\n2,5;1\n-999,00;1\n.;1\n", workbook([["x"], [2.5], [-999], ["-999"]])],
    ids=range(3),
)
def test_a_number_that_stands_for_no_value(read, content):
    table = read(content, missing=[-999])
    np.testing.assert_array_equal(table.numbers("x"), [2.5, np.nan, np.nan])
    assert table.missing("x").tolist() == [False, True, True]


@pytest.mark.parametrize(
    "options",
    [
        {"separator": ";;"},
        {"separator": 3},
        {"decimal": ";"},
        {"skip": -1},
        {"skip": 0.5},
        {"missing": [None]},
    ],
)
def test_bad_options(read, options):
    with pytest.raises(ConjugoError, match=next(iter(options))):
        read("x\n1\n", **options)


def test_an_option_that_cannot_apply_is_not_ignored(read):
    with pytest.raises(ConjugoError, match="missing does not apply"):
        read_table({"x": [1]}, missing=-999)
    with pytest.raises(ConjugoError, match="separator does not apply"):
        read(workbook([["x"], [1]]), separator=";")


def with_formula_values(content, cell):
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(buffer := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"<v />", b"<v/>").replace(b"<v/>", cell))
    return buffer.getvalue()


def test_a_formula_with_no_value_is_an_error_where_it_is_used(read):
    content = workbook(
        [[], [None, "x", "y", "g"], [None, 1, 5, '=IF(B3>0,"a","b")'], [None, 2, "=B4*2", "b"]]
    )
    for table in (read(content), read(with_formula_values(content, b"<v>0</v>"))):  # the 0 is XlsxWriter's
        assert table.numbers("x").tolist() == [1, 2]
        with pytest.raises(ConjugoError, match="cell C4 of sheet 'Sheet' of data has no stored value"):
            table.numbers("y")
        with pytest.raises(ConjugoError, match="cell D3 "):
            table.labels("g")
    assert read(with_formula_values(content, b"<v>4</v>")).numbers("y").tolist() == [5, 4]


@pytest.mark.parametrize(
    ("rows", "cell"), [([["x"], [1], ["=A2+1"]], "A3"), ([["x", "=A1"], [1, 2]], "B1")], ids=["below", "name"]
)
def test_a_formula_with_no_value_at_the_edge_of_the_table(read, rows, cell):
    with pytest.raises(ConjugoError, match=f"cell {cell} "):
        read(workbook(rows)).numbers("x")


def test_an_opendocument_formula_with_no_value(read):
    cells = ['office:value-type="string" office:string-value="x"', 'table:formula="of:=1+1"']
    rows = "".join(f"<table:table-row><table:table-cell {cell}/></table:table-row>" for cell in cells)
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("table", "office")
    )
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table {spaces} table:name="s">{rows}</table:table>')
    with pytest.raises(ConjugoError, match="cell A2 "):
        read(buffer.getvalue()).numbers("x")
