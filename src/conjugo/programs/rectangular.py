"""The rectangular format of WinBUGS: a row of headings such as r[,1], rows of numbers, and END."""

import re

import numpy as np

from conjugo.programs import limits
from conjugo.programs.tree import Place, ProgramError

_HEADING = re.compile(r"([A-Za-z][\w.]*)[ \t]*\[[ \t]*((?:,[ \t]*\d{1,9}[ \t]*){0,20})\][ \t]*")
_START = re.compile(rf"^[ \t]*(?={_HEADING.pattern})", re.MULTILINE)
_END = re.compile(r"^[ \t]*END\b|\Z", re.MULTILINE)


def _read(lines: list[str], place: Place) -> dict[str, np.ndarray]:
    def error(offset: int, problem: str) -> ProgramError:
        return ProgramError(place._replace(line=place.line + offset), "in a table", problem)

    first, *rest = (line.partition("#")[0] for line in lines)
    headings = [(name, tuple(map(int, re.findall(r"\d+", at)))) for name, at in _HEADING.findall(first)]
    if _HEADING.sub("", first).strip() or len(set(headings)) < len(headings):
        raise error(0, "Each heading must be like x[] or x[,2], and differ from the others.")
    rows = []
    for offset, words in enumerate(map(str.split, rest), 1):
        if len(words) not in (0, len(headings)):
            raise error(offset, f"There are {len(headings)} headings, but this row has {len(words)} values.")
        try:
            rows += [[np.nan if word == "NA" else float(word) for word in words]] if words else []
        except ValueError:
            raise error(offset, "Each value must be a number or NA.") from None
    columns: dict[str, dict[tuple[int, ...], np.ndarray]] = {}
    for (name, at), column in zip(headings, np.reshape(rows, (-1, len(headings))).T, strict=True):
        columns.setdefault(name, {})[at] = column
    found = {}
    for name, own in columns.items():
        if len(set(map(len, own))) > 1 or any(0 in at for at in own):
            raise error(0, f"The headings of {name} must have the same number of indices, which start at 1.")
        shape = (len(rows), *map(max, zip(*own, strict=True)))
        if np.prod(np.maximum(shape, 1), dtype=float) > limits.MOST_ELEMENTS // len(columns):
            raise error(0, f"It makes more than {limits.MOST_ELEMENTS:,} numbers, which is the limit.")
        found[name] = np.full(shape, np.nan)
        for at, column in own.items():
            np.moveaxis(found[name], 0, -1)[tuple(index - 1 for index in at)] = column
    return found


def split_tables(text: str, file: str) -> tuple[str, dict[str, np.ndarray]]:
    """The text with its tables made blank, and their variables."""
    kept, found, position, line, size = [], dict[str, np.ndarray](), 0, 1, 0
    while start := _START.search(text, position):
        end = _END.search(text, start.start())
        assert end is not None
        before, lines = text[position : start.start()], text[start.start() : end.start()].split("\n")
        place = Place(file, line + before.count("\n"), 1)
        for name, numbers in _read(lines, place).items():
            size += numbers.size
            if found.setdefault(name, numbers) is not numbers or size > limits.MOST_ELEMENTS:
                problem = f"{name} is given twice, or the tables have over {limits.MOST_ELEMENTS:,} numbers."
                raise ProgramError(place, "in a table", problem)
        kept += [before, "\n" * (len(lines) - 1)]
        position, line = end.end(), place.line + len(lines) - 1
    return "".join([*kept, text[position:]]), found
