"""Excel and OpenDocument workbooks, read by calamine."""

import io
import zipfile
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np

from conjugo.errors import ConjugoError, unknown_name
from conjugo.tables.cells import UNCALCULATED
from conjugo.tables.layout import HEAD_ROWS, Origin, build_table, find_header, title_notes
from conjugo.tables.options import FileOptions
from conjugo.tables.table import Table
from conjugo.tables.uncalculated import Cell, address, uncalculated_cells


def read_workbook(data: bytes, name: str, options: FileOptions) -> Table:
    """The table on the named sheet, or else on the first visible sheet that holds anything."""
    page, formulas, visible = _open(data, name, options.sheet)
    origin = Origin(f"sheet {page.name!r} of {name}", "row")
    cells, corner = _cells(page, formulas, origin)
    numbers = np.arange(len(cells)) + corner[0] + 1
    start = max((options.skip or 0) - corner[0], 0)
    head = cells[start : start + HEAD_ROWS].tolist()
    top = find_header(head, origin, is_first=options.skip is not None)
    below = start + top + 1
    notes = title_notes(head, top, numbers[below - 1], origin)
    if options.sheet is None and (others := [other for other in visible if other != page.name]):
        notes.append(f"Read {origin.name}, which also has {', '.join(map(repr, others))}.")
    _fill_merged(page, cells, corner, below)
    return build_table(head[top], cells[below:], numbers[below:], origin, notes, options)


def _open(data: bytes, name: str, sheet: str | None) -> tuple[Any, list[Cell], list[str]]:
    """The sheet to read, its formulas that have no value, and the names of all visible sheets."""
    import python_calamine as calamine

    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
        visible = [
            each.name
            for each in book.sheets_metadata
            if each.visible == calamine.SheetVisibleEnum.Visible
            and each.typ == calamine.SheetTypeEnum.WorkSheet
        ]
        if sheet is not None and sheet not in book.sheet_names:
            raise unknown_name("sheet", sheet, book.sheet_names)
        pages = (_load(book, title) for title in (visible if sheet is None else [sheet]))
        page = next((page for page in pages if page.start is not None), None)
        formulas = [] if page is None else uncalculated_cells(data, page.name)
    except (calamine.CalamineError, OSError, zipfile.BadZipFile, ParseError, KeyError) as error:
        raise ConjugoError(
            f"{name} cannot be read as a workbook ({error}). It may be damaged, have a password or a stray "
            "cell far from the table, or be another kind of archive. Save the table as .xlsx or CSV."
        ) from None
    if page is None:
        raise ConjugoError(f"{name} is empty. It needs a row of column names and rows of data.")
    return page, formulas, visible


def _load(book: Any, title: str) -> Any:
    from python_calamine import MergedCellsNotSupported

    try:
        return book.get_sheet_by_name(title, load_merged_cells=True)
    except MergedCellsNotSupported:  # OpenDocument
        return book.get_sheet_by_name(title, load_merged_cells=False)


def _cells(page: Any, formulas: list[Cell], origin: Origin) -> tuple[np.ndarray, Cell]:
    """The grid of values, and where on the sheet it starts."""
    from python_calamine import CellError

    def tidy(cell: object) -> object:
        if isinstance(cell, CellError):  # by default #DIV/0! would pass for an empty cell
            return cell.value
        return cell.strip() if isinstance(cell, str) else cell

    cells = np.array([list(map(tidy, row)) for row in page.to_python(preserve_errors=True)], dtype=object)
    corner, end = np.min([page.start, *formulas], axis=0), np.max([page.end, *formulas], axis=0)
    margins = np.transpose([page.start - corner, end - page.end])
    cells = np.pad(cells, margins, constant_values="") if margins.any() else cells
    for cell in formulas:
        cells[tuple(cell - corner)] = f"{UNCALCULATED}cell {address(cell)} of {origin.name}"
    return cells, (int(corner[0]), int(corner[1]))


def _fill_merged(page: Any, cells: np.ndarray, corner: Cell, first_row: int) -> None:
    """A label merged down several rows belongs to each of them, but is stored only in the first."""
    from python_calamine import MergedCellsNotSupported

    try:
        ranges = page.merged_cell_ranges
    except MergedCellsNotSupported:
        return
    for start, end in ranges or ():
        (top, left), (bottom, _) = np.subtract(start, corner), np.subtract(end, corner)
        if first_row <= top < len(cells) and 0 <= left < cells.shape[1]:
            cells[top : bottom + 1, left] = cells[top, left]
