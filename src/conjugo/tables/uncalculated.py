"""Formulas whose values a workbook does not hold, because a script wrote it. calamine gives them as empty."""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_FORMULA = re.compile(rb"[<:]f[\s>/]")

Cell = tuple[int, int]  # the row and the column, from 0


def uncalculated_cells(data: bytes, sheet: str) -> list[Cell]:
    """Those of one sheet. The binary formats, xls and xlsb, always hold a value."""
    if not data.startswith(b"PK"):
        return []
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if "xl/workbook.xml" in archive.namelist():
            return list(_in_excel(archive, sheet))
        if "content.xml" in archive.namelist():
            return list(_in_opendocument(archive.read("content.xml"), sheet))
    return []


def address(cell: Cell) -> str:
    """Such as B7."""
    letters, column = "", cell[1] + 1
    while column:
        column, last = divmod(column - 1, 26)
        letters = chr(ord("A") + last) + letters
    return f"{letters}{cell[0] + 1}"


def _column_of(reference: str) -> int:
    letters = reference.rstrip("0123456789").upper()[::-1]
    return sum((ord(letter) - ord("A") + 1) * 26**place for place, letter in enumerate(letters)) - 1


def _in_excel(archive: zipfile.ZipFile, sheet: str) -> Iterator[Cell]:
    book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    entry = next(one for one in book.iterfind("{*}sheets/{*}sheet") if one.get("name") == sheet)
    link = next(value for key, value in entry.items() if key.endswith("}id"))
    target = next(one.attrib["Target"] for one in links if one.get("Id") == link)
    content = archive.read(posixpath.normpath(posixpath.join("/xl", target)).lstrip("/"))
    if not _FORMULA.search(content):
        return
    # XlsxWriter stores 0 for every formula, and asks for them all to be calculated on opening.
    is_stale = any(one.get("fullCalcOnLoad") in ("1", "true") for one in book.iterfind("{*}calcPr"))
    row = 0
    for _, element in ElementTree.iterparse(io.BytesIO(content)):
        if element.tag.endswith("}row"):
            row, column = int(element.get("r", row + 1)), -1
            for cell in element.iterfind("{*}c"):
                column = _column_of(cell.attrib["r"]) if "r" in cell.attrib else column + 1
                if cell.find("{*}f") is not None and not _has_value(cell, is_stale):
                    yield row - 1, column
            element.clear()


def _has_value(cell: ElementTree.Element, is_stale: bool) -> bool:
    value = cell.findtext("{*}v")
    if value:
        return not (is_stale and value == "0")
    return cell.get("t") == "inlineStr" or (cell.get("t") == "str" and value is not None)  # as from =""


def _in_opendocument(content: bytes, sheet: str) -> Iterator[Cell]:
    if b":formula=" not in content:
        return
    tables = ElementTree.fromstring(content).iter(f"{_TABLE}table")
    row = 0
    for line in next(one for one in tables if one.get(f"{_TABLE}name") == sheet).iter(f"{_TABLE}table-row"):
        column = 0
        for cell in line:
            if (
                f"{_TABLE}formula" in cell.attrib
                and f"{_OFFICE}value-type" not in cell.attrib
                and not len(cell)
            ):
                yield row, column
            column += int(cell.get(f"{_TABLE}number-columns-repeated", 1))
        row += int(line.get(f"{_TABLE}number-rows-repeated", 1))
