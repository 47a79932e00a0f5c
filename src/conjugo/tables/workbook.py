"""Excel and OpenDocument workbooks, read by calamine."""

import io
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError, unknown_name
from conjugo.tables.layout import HEAD_ROWS, Origin, build_table, find_header, title_notes
from conjugo.tables.table import Table


def read_workbook(data: bytes, name: str, sheet: str | None) -> Table:
    """The table on the named sheet, or else on the first visible sheet that holds anything."""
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
    except (calamine.CalamineError, OSError) as error:
        raise ConjugoError(
            f"{name} cannot be read as a workbook ({error}). It may be damaged, have a password or a stray "
            "cell far from the table, or be another kind of archive. Save the table as .xlsx or CSV."
        ) from None
    if page is None:
        raise ConjugoError(f"{name} is empty. It needs a row of column names and rows of data.")
    origin = Origin(f"sheet {page.name!r} of {name}", "row")
    cells = _cells(page)
    head = cells[:HEAD_ROWS].tolist()
    numbers = np.arange(len(cells)) + (page.start or (0, 0))[0] + 1
    top = find_header(head, origin)
    notes = title_notes(head, top, numbers[top], origin)
    if sheet is None and (others := [other for other in visible if other != page.name]):
        notes.append(f"Read {origin.name}, which also has {', '.join(map(repr, others))}.")
    _fill_merged(page, cells, top + 1)
    return build_table(head[top], cells[top + 1 :], numbers[top + 1 :], origin, notes)


def _load(book: Any, title: str) -> Any:
    from python_calamine import MergedCellsNotSupported

    try:
        return book.get_sheet_by_name(title, load_merged_cells=True)
    except MergedCellsNotSupported:  # OpenDocument
        return book.get_sheet_by_name(title, load_merged_cells=False)


def _cells(page: Any) -> np.ndarray:
    from python_calamine import CellError

    def tidy(cell: object) -> object:
        if isinstance(cell, CellError):  # by default #DIV/0! would pass for an empty cell
            return cell.value
        return cell.strip() if isinstance(cell, str) else cell

    return np.array([list(map(tidy, row)) for row in page.to_python(preserve_errors=True)], dtype=object)


def _fill_merged(page: Any, cells: np.ndarray, first_row: int) -> None:
    """A label merged down several rows belongs to each of them, but is stored only in the first."""
    from python_calamine import MergedCellsNotSupported

    try:
        ranges = page.merged_cell_ranges
    except MergedCellsNotSupported:
        return
    for start, end in ranges or ():
        (top, left), (bottom, _) = np.subtract(start, page.start), np.subtract(end, page.start)
        if first_row <= top < len(cells) and 0 <= left < cells.shape[1]:
            cells[top : bottom + 1, left] = cells[top, left]
