"""How people write numbers, booleans, dates and missing values in a cell."""

import re
from collections.abc import Iterable

# Not a number. Compared in lower case; "none" is left out, since it may mean zero.
_NO_NUMBER = {"", "na", "n/a", "n.a.", "nan", "-nan", "nat", "null", "#n/a", "<na>", "\\n", "missing"}
_NO_NUMBER |= {".", "..", "?", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}
# Not a label. Compared exactly: Na is sodium, Nan a province, None a treatment and "-" a test result.
NO_LABEL = {"NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "\\N", ".", "?"}

TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
LETTER_PAIRS = ({"y": 1.0, "n": 0.0}, {"t": 1.0, "f": 0.0})

_REGIONS = {"EMEA", "APAC", "LATAM"}
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?([-/])\d\d?\2(\d\d|\d{4})|\d\d?\.\d\d?\.\d{4}"
    r"|\d\d?[- ][^\W\d]{3,9}[- ]\d{4}|[^\W\d]{3,9} \d\d?, \d{4})([T ]\d\d?:\d\d.*)?|\d\d?:\d\d:\d\d(\.\d+)?"
)
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}'\N{RIGHT SINGLE QUOTATION MARK}"
_DECORATION = "%$€£¥₹()-" + _SPACES
_EITHER_WAY = re.compile(r"[-+\N{MINUS SIGN}]?[1-9]\d{0,2}[.,]\d{3}")
_OTHER_MARK = {".": ",", ",": "."}
_LAKHS = {".": r"|[1-9]\d?(?:,\d\d)+,\d{3}", ",": ""}  # the Indian 12,34,567
_NUMBER = {
    mark: re.compile(
        rf"[-+\u2212]?(?:(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?|[iI]nf(?:inity)?"
        rf"|(?:[1-9]\d{{0,2}}([{other}{_SPACES}])\d{{3}}(?:\1\d{{3}})*{_LAKHS[mark]})(?:[{mark}]\d*)?)"
    )
    for mark, other in _OTHER_MARK.items()
}
_PLAIN = {
    mark: str.maketrans({mark: ".", "\N{MINUS SIGN}": "-"} | dict.fromkeys(other + _SPACES))
    for mark, other in _OTHER_MARK.items()
}


def means_no_number(text: str) -> bool:
    """Whether a cell among numbers, booleans or dates marks a missing value."""
    return text.lower() in _NO_NUMBER or text == "None"


def is_code_like_na(label: str) -> bool:
    """Whether NA beside this label could be Namibia or North America, as well as R's missing value."""
    return label in _REGIONS or (len(label) == 2 and label.isalpha() and label.isupper() and label != "NA")


def plain_number(text: str, mark: str) -> str | None:
    """A number written with this decimal mark, respelt for float(); None if it is not one."""
    return text.translate(_PLAIN[mark]) if _NUMBER[mark].fullmatch(text) else None


def is_number(text: str) -> bool:
    """Whether a cell is a number with either decimal mark."""
    return bool(_NUMBER["."].fullmatch(text) or _NUMBER[","].fullmatch(text))


def is_decorated_number(text: str) -> bool:
    """Whether a cell is a number but for a symbol, as in 12%, $5 or (3)."""
    return is_number(text.strip(_DECORATION))


def is_date(text: str) -> bool:
    """Whether a cell looks like a date or a time of day."""
    return bool(_DATE.fullmatch(text))


def reads_either_way(text: str) -> bool:
    """Whether a cell such as 1,234 or 1.234 may be either a little over one or over a thousand."""
    return bool(_EITHER_WAY.fullmatch(text))


def decimal_marks(cells: Iterable[str]) -> Iterable[str]:
    """The decimal mark of each cell that is a number in only one of the two conventions."""
    for text in cells:
        if "." in text or "," in text:
            point, comma = _NUMBER["."].fullmatch(text), _NUMBER[","].fullmatch(text)
            if bool(point) != bool(comma):
                yield "." if point else ","
