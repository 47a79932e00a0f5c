"""Graphs as self-contained SVG. It uses no identifiers or style sheets, so many can share a page."""

import unicodedata
from collections.abc import Mapping, Sequence
from html import escape
from itertools import pairwise

from conjugo.graphs.layout import PADDING, GraphLayout, Vertex, arrange
from conjugo.graphs.nodes import STYLES, Node, Style, printable

MARGIN = 12
NAME_SIZE, SMALL_SIZE = 14, 11
PLATE_FOOT = 22  # room for a plate's name
ARROW = 8
INK = "#444444"


def draw(nodes: Mapping[str, Node], edges: Sequence[tuple[str, str]]) -> str:
    """The SVG document for nodes listed with parents before children."""
    widths = {
        name: max(20, _width(name, NAME_SIZE), _width(node.caption, SMALL_SIZE)) + 24
        for name, node in nodes.items()
    }
    labels = {plate: _width(plate, SMALL_SIZE) for node in nodes.values() for plate in node.plates}
    layout = arrange(widths, {name: node.plates for name, node in nodes.items()}, edges, labels)
    height = 44 if any(node.caption for node in nodes.values()) else 32
    tops, bottom = _row_tops(layout, height)
    parts = [_arc(arc, tops, height) for arc in layout.arcs] + _plates(layout, tops, height)
    parts += [
        _node(name, nodes[name], point, tops[point.row], height) for name, point in layout.nodes.items()
    ]
    key, key_width = _key({node.role for node in nodes.values()}, bottom + 16)
    points = [point for arc in layout.arcs for point in arc] + [plate.right for plate in layout.plates]
    right = max([key_width, *(point.x + point.width / 2 for point in [*points, *layout.nodes.values()])])
    wide, high = right + 2 * MARGIN, bottom + 2 * MARGIN + (30 if key else 0)
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{wide:.0f}" height="{high:.0f}" role="img" '
        f'viewBox="{-MARGIN} {-MARGIN} {wide:.0f} {high:.0f}" '
        'font-family="Helvetica, Arial, DejaVu Sans, sans-serif">'
    )
    paper = f'<rect x="{-MARGIN}" y="{-MARGIN}" width="{wide:.0f}" height="{high:.0f}" fill="#ffffff"/>'
    return "\n".join([head, paper, *parts, *key, "</svg>", ""])


def _width(text: str, size: int) -> float:
    """A generous estimate, since the viewer picks the font."""
    return size * sum(
        1.0 if c in "MWmw@%" or unicodedata.east_asian_width(c) in "WF" else 0.74 if c.isupper() else 0.6
        for c in printable(text)
    )


def _row_tops(layout: GraphLayout, height: int) -> tuple[list[float], float]:
    """Where each row starts and where the last ends, with room for the plates that open or close there."""
    reach: dict[int, float] = {}
    for upper, lower in (step for arc in layout.arcs for step in pairwise(arc)):
        reach[lower.row] = max(reach.get(lower.row, 0), abs(upper.x - lower.x))
    tops, y = [], 0.0
    for row in range(max((point.row for point in layout.nodes.values()), default=-1) + 1):
        y += min(30 + reach[row] / 8, 160) if row in reach else 0  # keeps long arcs from lying flat
        y += PADDING * max((plate.level for plate in layout.plates if plate.rows[0] == row), default=0)
        tops.append(y)
        y += height
        y += PLATE_FOOT * max((plate.level for plate in layout.plates if plate.rows[-1] == row), default=0)
    return tops, y


def _plates(layout: GraphLayout, tops: Sequence[float], height: int) -> list[str]:
    parts = []
    for plate in layout.plates:
        top = tops[plate.rows[0]] - PADDING * plate.level
        bottom = tops[plate.rows[-1]] + height + PLATE_FOOT * plate.level
        parts.append(
            f'<g class="plate"><rect x="{plate.left.x:.1f}" y="{top:.1f}" rx="6" fill="none" stroke="#888" '
            f'width="{plate.right.x - plate.left.x:.1f}" height="{bottom - top:.1f}"/>'
            '<g stroke="#ffffff" stroke-width="4" paint-order="stroke">'  # a halo over any arc beneath
            f"{_text(plate.name, plate.right.x - 6, bottom - 6, SMALL_SIZE, 'end')}</g></g>"
        )
    return parts


def _port(point: Vertex, other: Vertex, neighbours: Sequence[Vertex]) -> float:
    """Where an arc meets a node: arcs spread along its side in the order of their far ends."""
    place = sum(neighbour.x < other.x for neighbour in neighbours)
    spacing = min(14, max(point.width - 24, 0) / len(neighbours))
    return point.x + spacing * (place - (len(neighbours) - 1) / 2)


def _arc(arc: Sequence[Vertex], tops: Sequence[float], height: int) -> str:
    """Arcs bend only between rows and run straight down through them, so they never cross a node."""
    path = ""
    for upper, lower in pairwise(arc):
        start, end = _port(upper, lower, upper.below), _port(lower, upper, lower.above)
        top, bottom = tops[upper.row] + height, tops[lower.row] - ARROW
        middle = (top + bottom) / 2
        path += f"{'L' if path else 'M'}{start:.1f},{top:.1f}"
        path += f"C{start:.1f},{middle:.1f} {end:.1f},{middle:.1f} {end:.1f},{bottom:.1f}"
    return (
        f'<g class="arc"><path d="{path}" fill="none" stroke="{INK}"/>'
        f'<path d="M{end - 3.5:.1f},{bottom:.1f}h7l-3.5,{ARROW}z" fill="{INK}"/></g>'
    )


def _node(name: str, node: Node, point: Vertex, top: float, height: int) -> str:
    middle = top + height / 2
    label = _text(name, point.x, middle + (-2 if node.caption else 5), NAME_SIZE)
    if node.caption:
        label += _text(node.caption, point.x, middle + 13, SMALL_SIZE)
    style = STYLES[node.role]
    box = _box(style, point.x - point.width / 2, top, point.width, height)
    return f'<g class="node {node.role}"><title>{style.meaning}</title>{box}{label}</g>'


def _key(roles: set[str], top: float) -> tuple[list[str], float]:
    parts, x = [], 0.0
    for role, style in STYLES.items():
        if role in roles and roles != {"latent"}:
            parts.append(
                _box(style, x, top, 22, 14) + _text(style.meaning, x + 27, top + 11, SMALL_SIZE, "start")
            )
            x += 37 + _width(style.meaning, SMALL_SIZE)
    return parts, x


def _box(style: Style, x: float, y: float, width: float, height: float) -> str:
    dashes = ' stroke-dasharray="5 3"' if style.dashed else ""
    return (
        f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height}" '
        f'rx="{min(16, height / 2) if style.rounded else 0}" fill="{style.fill}" stroke="{style.stroke}" '
        f'stroke-width="{style.width}"{dashes}/>'
    )


def _text(text: str, x: float, y: float, size: int, anchor: str = "middle") -> str:
    return (
        f'<text x="{x:.1f}" y="{y:.1f}" font-size="{size}" text-anchor="{anchor}" fill="#111111">'
        f"{escape(printable(text))}</text>"
    )
