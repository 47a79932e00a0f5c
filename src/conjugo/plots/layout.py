"""What every plot shares: its colours, its text, and how its panels are laid on a figure."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from textwrap import fill
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from conjugo.errors import ConjugoError
from conjugo.graphs.nodes import printable

# From the palette of Okabe and Ito, whose colours stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999933")
BLUE, ORANGE, GREY, INK = *COLOURS[:2], "#777777", "#222222"
SMALL, WIDE = (3.3, 2.2), (5.6, 3.6)  # inches
_MOST_TICKS = 40
# rcParams and warning filters are the whole process's: changes that overlap would restore each other's.
settings_lock = threading.RLock()

STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-4, 6),
    "legend.frameon": False,
    "text.usetex": False,
    "text.parse_math": True,  # which is what turns an escaped dollar sign back into a plain one
}

Panel = Callable[[Axes], None]


@dataclass(frozen=True)
class Plot:
    """Panels of one `size`. The `note` says what a reader could not tell from them."""

    panels: Sequence[Panel]
    size: tuple[float, float] = WIDE
    columns: int = 1
    note: str = ""


def drawable(label: object, longest: int = 40) -> str:
    """A label that Matplotlib draws as it is written, cut in the middle if it is long."""
    text = printable(str(label))
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
    return text.replace("$", r"\$")


def name_ticks(axes: Axes, labels: Sequence[object], room: int = 75) -> None:
    """Name the places 0, 1, ... along the x axis, or as many as fit. It has `room` for so many letters."""
    places = range(0, len(labels), math.ceil(len(labels) / _MOST_TICKS))
    names = [drawable(labels[at], 16) for at in places]
    crowded = len(names) * (max(map(len, names)) + 1) > room
    axes.set_xticks(places, names, rotation=90 if crowded else 0)
    axes.set_xlim(-0.5, len(labels) - 0.5)


def percent(probability: Any) -> str:
    if isinstance(probability, bool) or not isinstance(probability, float) or not 0 < probability < 1:
        raise ConjugoError(f"p must be a probability between 0 and 1, such as 0.95, not {probability!r}.")
    return f"{100 * probability:g}%"


def lay_out(drawing: Plot, figure: Figure, *, legend: bool = True) -> None:
    """Draw the panels in a grid, with one legend above them and the note below."""
    columns = min(drawing.columns, len(drawing.panels))
    rows = math.ceil(len(drawing.panels) / columns)
    alone = legend and columns * drawing.size[0] < 4  # a small panel needs more room under a legend
    width, height = (4.8, 3.0) if alone else drawing.size
    handles: dict[str, Any] = {}
    with settings_lock, matplotlib.rc_context(STYLE):
        figure.set_layout_engine("constrained")
        for at, panel in enumerate(drawing.panels):
            axes = figure.add_subplot(rows, columns, at + 1)
            panel(axes)
            handles |= {label: one for one, label in zip(*axes.get_legend_handles_labels(), strict=True)}
        if legend and handles:
            across = max(1, int(columns * width / (0.6 + 0.065 * max(map(len, handles)))))
            figure.legend(handles.values(), handles, loc="outside upper right", ncols=across)
        note = fill(drawable(drawing.note, 1000), int(15 * columns * width))
        if note:
            figure.supxlabel(note, x=0.01, ha="left", fontsize=8, color="#555555")
    figure.set_size_inches(columns * width, rows * height + 0.25 * legend + 0.14 * len(note.splitlines()))
