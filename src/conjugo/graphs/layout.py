"""A layered layout with plates: rows by depth, order by barycentres, positions by a linear programme.

The stages are those of Sugiyama's method. Nodes that share the same plates form a band, and bands keep one
left-to-right order in every row, so a plate can be a rectangle that holds its own nodes and no others.
"""

from bisect import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise, permutations
from statistics import fmean

from conjugo.errors import ConjugoError

GAP = 20  # between neighbours in a row
PADDING = 12  # between a plate's edge and what it holds
MAX_POINTS = 10_000


@dataclass(eq=False)
class Vertex:
    """A node, or (with no width) the place where a long arc crosses a row."""

    row: int
    width: float = 0
    plates: frozenset[str] = frozenset()
    above: list["Vertex"] = field(default_factory=list)
    below: list["Vertex"] = field(default_factory=list)
    x: float = 0
    band: float = 0


@dataclass(eq=False)
class Plate:
    """A rectangle over a run of bands. `level` is higher than that of any plate it holds or crosses."""

    name: str
    bands: range
    rows: range
    level: int = 1
    left: Vertex = field(default_factory=lambda: Vertex(0))
    right: Vertex = field(default_factory=lambda: Vertex(0))


@dataclass
class GraphLayout:
    nodes: dict[str, Vertex]
    arcs: list[list[Vertex]]
    plates: list[Plate]


def arrange(
    widths: Mapping[str, float],
    plates: Mapping[str, Sequence[str]],
    edges: Sequence[tuple[str, str]],
    label_widths: Mapping[str, float],
) -> GraphLayout:
    """Place the nodes of `widths`, which lists parents before children, as `edges` lists its children."""
    depth = _depths(list(widths), edges)
    size = len(widths) + sum(depth[child] - depth[parent] for parent, child in edges)
    if size > MAX_POINTS:
        raise ConjugoError(
            f"This graph is too large to lay out ({size:,} nodes and arc segments; the limit is "
            f"{MAX_POINTS:,}). Save it as .dot and draw that with Graphviz."
        )
    nodes = {name: Vertex(depth[name], width, frozenset(plates[name])) for name, width in widths.items()}
    arcs = [_route(nodes[parent], nodes[child]) for parent, child in edges]
    rows: list[list[Vertex]] = [[] for _ in range(max(depth.values(), default=-1) + 1)]
    for point in [*nodes.values(), *(bend for arc in arcs for bend in arc[1:-1])]:
        rows[point.row].append(point)
    _untangle(rows)
    boxes = _gather(rows)
    if nodes:
        _position(rows, boxes, label_widths)
    return GraphLayout(nodes, arcs, boxes)


def _depths(names: Sequence[str], edges: Sequence[tuple[str, str]]) -> dict[str, int]:
    depth, arriving = dict.fromkeys(names, 0), dict.fromkeys(names, 0)
    children: dict[str, list[str]] = {name: [] for name in names}
    for parent, child in edges:
        depth[child] = max(depth[child], depth[parent] + 1)
        children[parent].append(child)
        arriving[child] += 1
    for name in reversed(names):  # sink a node towards its children where that shortens the arcs
        if len(children[name]) > arriving[name]:
            depth[name] = min(depth[child] for child in children[name]) - 1
    return depth


def _route(parent: Vertex, child: Vertex) -> list[Vertex]:
    shared = parent.plates if parent.plates == child.plates else frozenset()
    arc = [parent, *(Vertex(row, plates=shared) for row in range(parent.row + 1, child.row)), child]
    for upper, lower in pairwise(arc):
        upper.below.append(lower)
        lower.above.append(upper)
    return arc


def _untangle(rows: list[list[Vertex]]) -> None:
    """Sweep down and up, sorting each row by the mean place of its neighbours. Sets `x` to that place."""
    for sweep in range(13):
        for row in rows[::-1] if sweep % 2 else rows:
            for point in row:
                neighbours = point.below if sweep % 2 else point.above
                if sweep and neighbours:
                    point.x = fmean(neighbour.x for neighbour in neighbours)
            row.sort(key=lambda point: point.x)
            for place, point in enumerate(row):
                point.x = (place + 0.5) / len(row)


def _gather(rows: list[list[Vertex]]) -> list[Plate]:
    """Sort each row into bands, with loose nodes between them and outside every plate."""
    members: dict[frozenset[str], list[Vertex]] = {}
    for point in (point for row in rows for point in row if point.plates):
        members.setdefault(point.plates, []).append(point)
    centres = {plates: fmean(point.x for point in points) for plates, points in members.items()}
    bands = sorted(members, key=sorted)
    if len(bands) <= 6:  # few enough to try every order for the one that splits the fewest plates
        bands = list(min(permutations(sorted(bands, key=centres.__getitem__)), key=_pieces))
    plates = _plates(bands, members)
    dividers = sorted(centres.values())
    for row in rows:
        for point in row:
            point.band = bands.index(point.plates) if point.plates else bisect(dividers, point.x) - 0.5
            while point.width and not point.plates and (plate := _covering(plates, point)):
                point.band = plate.bands.stop - 0.5
        row.sort(key=lambda point: (point.band, point.x))
    return plates


def _pieces(bands: Sequence[frozenset[str]]) -> int:
    return sum(len(band - before) for before, band in pairwise([frozenset[str](), *bands]))


def _covering(plates: Sequence[Plate], point: Vertex) -> Plate | None:
    return next((p for p in plates if point.row in p.rows and p.bands[0] < point.band < p.bands[-1]), None)


def _plates(bands: Sequence[frozenset[str]], members: Mapping[frozenset[str], list[Vertex]]) -> list[Plate]:
    plates = []
    for name in sorted({name for band in bands for name in band}):
        for inside, run in groupby(range(len(bands)), key=[name in band for band in bands].__getitem__):
            if inside:
                places = list(run)
                rows = [point.row for place in places for point in members[bands[place]]]
                plates.append(Plate(name, range(places[0], places[-1] + 1), range(min(rows), max(rows) + 1)))
    plates.sort(key=lambda plate: len(plate.bands))
    for place, plate in enumerate(plates):
        plate.level += max((p.level for p in plates[:place] if _overlap(p.bands, plate.bands)), default=0)
    return plates


def _overlap(first: range, second: range) -> bool:
    return first.start < second.stop and second.start < first.stop


def _separations(
    rows: list[list[Vertex]], plates: list[Plate], label_widths: Mapping[str, float]
) -> list[tuple[Vertex, Vertex, float]]:
    """(left, right, least distance). Each agrees with the order of the bands, so all can hold at once."""
    apart = [(a, b, (a.width + b.width) / 2 + GAP) for row in rows for a, b in pairwise(row)]
    for plate in plates:
        apart.append((plate.left, plate.right, label_widths[plate.name] + 2 * PADDING))
        for point in (point for row in plate.rows for point in rows[row]):
            reach = point.width / 2 + PADDING
            if point.band < plate.bands[0]:
                apart.append((point, plate.left, reach))
            elif point.band > plate.bands[-1]:
                apart.append((plate.right, point, reach))
            else:
                apart += [(plate.left, point, reach), (point, plate.right, reach)]
    for plate, other in permutations(plates, 2):
        if plate.bands.stop <= other.bands.start and _overlap(plate.rows, other.rows):
            apart.append((plate.right, other.left, PADDING))
        elif plate.level > other.level and _overlap(plate.bands, other.bands):
            if plate.bands.start <= other.bands.start:
                apart.append((plate.left, other.left, PADDING))
            if plate.bands.stop >= other.bands.stop:
                apart.append((other.right, plate.right, PADDING))
    return apart


def _wishes(points: list[Vertex], plates: list[Plate]) -> list[tuple[Vertex, list[Vertex], float]]:
    """(point, others, weight): the point would like to be at the mean position of the others."""
    wishes = [(plate.left, [plate.right], 1.0) for plate in plates]
    for point in points:
        wishes += [(point, [lower], 1.0 if point.width or lower.width else 4.0) for lower in point.below]
        wishes += [(point, others, 0.5) for others in (point.above, point.below) if len(others) > 1]
    return wishes


def _position(rows: list[list[Vertex]], plates: list[Plate], label_widths: Mapping[str, float]) -> None:
    """Minimise the weighted distances from the wishes, subject to the separations."""
    from scipy.optimize import linprog
    from scipy.sparse import coo_array

    points = [point for row in rows for point in row]
    wishes = _wishes(points, plates)
    points += [side for plate in plates for side in (plate.left, plate.right)]
    column = {point: place for place, point in enumerate(points)}
    limits = [([(0, -1.0)], 0.0)]  # each is (terms, bound) for sum(terms) <= bound
    for left, right, distance in _separations(rows, plates, label_widths):
        limits.append(([(column[left], 1.0), (column[right], -1.0)], -distance))
    for slack, (point, others, _) in enumerate(wishes, len(points)):
        for sign in (1.0, -1.0):
            mean = [(column[other], -sign / len(others)) for other in others]
            limits.append(([(column[point], sign), *mean, (slack, -1.0)], 0.0))
    entries = [(line, *term) for line, (terms, _) in enumerate(limits) for term in terms]
    lines, columns, values = zip(*entries, strict=True)
    costs = [1e-4] * len(points) + [weight for *_, weight in wishes]  # the slight pull packs loose parts
    matrix = coo_array((values, (lines, columns)), shape=(len(limits), len(costs)))
    solution = linprog(costs, A_ub=matrix, b_ub=[bound for _, bound in limits]).x
    margin = min(solution[column[point]] - point.width / 2 for point in points)
    for point in points:
        point.x = float(solution[column[point]] - margin)
