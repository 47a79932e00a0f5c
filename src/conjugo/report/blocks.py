"""The kinds of content that the page's template lays out. All text in them is plain, and is escaped there."""

import base64
import io
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import matplotlib
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine, TightLayoutEngine

from conjugo.errors import ConjugoError
from conjugo.plots.layout import SMALL, Plot, lay_out, settings_lock

# Text stays text, for the browser to set in any script; the salt makes the same fit give the same bytes.
_SETTINGS: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "conjugo",
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
}
_LONGEST_UNBROKEN = 34  # letters, which fit on a phone


@dataclass(frozen=True)
class Text:
    """`style` is plain, code, heading, or missing for the reason why a part could not be made."""

    kind: ClassVar = "text"
    text: str
    style: str = "plain"


@dataclass(frozen=True)
class Table:
    """A header and rows. A row of one cell spans the table. With a `fold`, it opens when that is clicked."""

    kind: ClassVar = "table"
    lines: Sequence[Sequence[str]]
    numeric: Sequence[int] = ()
    flagged: Sequence[int] = ()  # rows, counted from 0 after the header
    fold: str = ""
    is_wide: bool = False

    @property
    def columns(self) -> list[int]:
        """Those with something in them."""
        full = [line for line in self.lines[1:] if len(line) > 1]
        return [at for at in range(len(self.lines[0])) if not at or any(line[at] for line in full)]


def more_rows(count: int, what: str = "more") -> list[list[str]]:
    """A table's last row, if `count` rows were left out."""
    return [[f"({count:,} {what})"]] if count > 0 else []


@dataclass(frozen=True)
class Images:
    """`size` is small or medium for panels that flow in a grid, half or wide for others, or graph."""

    kind: ClassVar = "images"
    sources: Sequence[str]
    caption: str
    size: str = "wide"


@dataclass(frozen=True)
class Algebra:
    """An explanation's own HTML, in which it has escaped all text."""

    kind: ClassVar = "algebra"
    html: str


Block = Text | Table | Images | Algebra


@dataclass
class Section:
    """The verdict repeats its `findings`, which call for care, and its `remarks`, which do not."""

    anchor: str
    title: str
    blocks: list[Block] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def attempt(self, what: str, make: Callable[[], Iterable[Block]]) -> bool:
        """Add a part, or the reason why there is none."""
        try:
            self.blocks += list(make())
        except ConjugoError as error:
            self.blocks.append(Text(f"No {what}. {error}", "missing"))
            return False
        return True


def words(text: str) -> list[tuple[str, bool]]:
    """Text in pieces, each with whether it has brackets that a line should not break in."""
    pieces, depth = [""], 0
    for part in re.split(r"( +)", text):
        if not depth and (part.isspace() or pieces[-1].isspace()):
            pieces.append("")
        pieces[-1] += part
        depth = max(0, depth + sum(map(part.count, "([")) - sum(map(part.count, ")]")))
    return [(piece, len(piece) <= _LONGEST_UNBROKEN and not {"(", "["}.isdisjoint(piece)) for piece in pieces]


def svg_source(svg: bytes) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"


def _settle_layout(figure: Figure) -> None:
    """Left to itself, Matplotlib measures a figure twice, and then draws it twice."""
    FigureCanvasSVG(figure)
    figure.set_dpi(72)  # the unit of SVG
    figure.set_layout_engine(None)
    is_plain = len(figure.axes) == 1 and not figure.legends
    (TightLayoutEngine(pad=0.3) if is_plain else ConstrainedLayoutEngine()).execute(figure)


def _render(drawing: Plot, legend: bool) -> str:
    figure, file = Figure(), io.BytesIO()
    with (
        settings_lock,
        matplotlib.rc_context(_SETTINGS),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        lay_out(drawing, figure, legend=legend)
        _settle_layout(figure)
        figure.savefig(file, format="svg", dpi=110, metadata={"Date": None, "Creator": None})
    return svg_source(file.getvalue())


def images(drawing: Plot, caption: str) -> Images:
    """An image for each panel, so that they rearrange on a narrow screen. Small ones have no legend."""
    small = drawing.size[0] < 4.5
    sources = [_render(replace(drawing, panels=[panel], note=""), not small) for panel in drawing.panels]
    size = "small" if drawing.size == SMALL else "medium" if small else "wide"
    return Images(sources, f"{caption} {drawing.note}".strip(), size)
