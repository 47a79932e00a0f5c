"""Reading which areas are neighbours, from a matrix, a NetworkX graph, pairs of labels or lists of them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from conjugo.distributions.conditions import TOLERANCE
from conjugo.errors import ConjugoError, listed
from conjugo.ir import Array
from conjugo.ir.sparse_matrix import is_sparse
from conjugo.tables import Label, as_numbers
from conjugo.tables.labels import is_missing, label_of, sort_key
from conjugo.tables.matching import match_labels

_FORMS = "an adjacency matrix, a NetworkX graph, pairs of labels, or a dict from each area to its neighbours"


@dataclass(frozen=True, eq=False)
class Adjacency:
    """Links from `first` to `second`, each in both directions. A matrix has no `labels`.

    A graph is `complete` if it has a place for islands, which pairs need not mention.
    """

    size: int
    first: np.ndarray
    second: np.ndarray
    weights: Array
    labels: tuple[Label, ...] | None = None
    complete: bool = True

    def edges(self, labels: Sequence[Label]) -> tuple[np.ndarray, np.ndarray, Array]:
        """Each link once, after checks that call the areas by these labels."""
        from scipy.sparse import csr_array

        def pair(at: int | np.integer) -> tuple[Label, Label]:
            return labels[self.first[at]], labels[self.second[at]]

        if (wrong := ~((self.weights > 0) & np.isfinite(self.weights))).any():
            one, other = pair(wrong.argmax())
            raise ConjugoError(
                f"The graph links area {one!r} to {other!r} with the weight "
                f"{self.weights[wrong.argmax()]:g}. An adjacency matrix holds a positive number for "
                "neighbours, and 0 for the rest."
            )
        if (loops := self.first == self.second).any():
            raise ConjugoError(
                f"The graph makes area {pair(loops.argmax())[0]!r} its own neighbour. Remove that link, or "
                "set the matrix's diagonal to 0."
            )
        if not len(self.first):
            raise ConjugoError("The graph has no links. For independent areas, use cj.Normal.")
        back = csr_array((self.weights, (self.first, self.second)), (self.size,) * 2)[self.second, self.first]
        if (uneven := self.weights - back > TOLERANCE * self.weights).any():
            at = uneven.argmax()
            one, other = pair(at)
            how = f"has the weight {back[at]:g} and not {self.weights[at]:g}" if back[at] else "is absent"
            raise ConjugoError(
                f"The graph is not symmetric: area {one!r} has the neighbour {other!r}, but the link back "
                f"{how}. Give each link both ways, and do not divide the rows by their sums."
            )
        kept = np.flatnonzero(self.first < self.second)
        kept = kept[np.lexsort((self.second[kept], self.first[kept]))]
        return self.first[kept], self.second[kept], self.weights[kept]

    def arranged(self, labels: Sequence[Label], subject: str, islands: int) -> "Adjacency":
        """With its areas in the order of `labels`. The first `islands` of them need not be in any pair."""
        if self.labels is None:
            if self.size != len(labels):
                raise ConjugoError(
                    f"The graph has {self.size:,} areas, but {subject} has {len(labels):,} "
                    f"({listed(map(repr, labels))}). List every area, in the matrix's order, with "
                    "m.dimension."
                )
            return self
        places = {label: place for place, label in enumerate(labels)}
        own = match_labels(self.labels, places)
        known = set(own).union(() if self.complete else labels[:islands])
        absent = [repr(label) for label in labels if label not in known]
        extra = [repr(label) for label in own if label not in places]
        if absent:
            others = f" The graph has {listed(extra)}, which {subject} lacks." if extra else ""
            raise ConjugoError(
                f"The graph lacks the area {listed(absent)} of {subject}.{others} Correct the spelling, or "
                "add it to the graph: among pairs, an island is written (area, None)."
            )
        if extra:
            raise ConjugoError(
                f"The graph has the area {listed(extra)}, which {subject} lacks. Correct the spelling or, if "
                "it has no rows, list every area with m.dimension before m.group, and pass dims=."
            )
        moved = np.array([places[label] for label in own])
        return Adjacency(len(labels), moved[self.first], moved[self.second], self.weights)


def _from_matrix(matrix: Any, labels: tuple[Label, ...] | None = None) -> Adjacency:
    from scipy.sparse import csr_array

    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ConjugoError(f"A graph is {_FORMS}, but this has shape {matrix.shape}.")
    held = csr_array(matrix, dtype=float, copy=True)
    held.sum_duplicates()
    held.eliminate_zeros()
    entries = held.tocoo()
    return Adjacency(matrix.shape[0], entries.row, entries.col, entries.data, labels)


def _from_links(areas: Iterable[Any], links: Mapping[tuple[Label, Label], Any], complete: bool) -> Adjacency:
    names = [label_of(area) for area in areas]
    for label, count in Counter(names).most_common(1):
        if count > 1:
            raise ConjugoError(f"The graph has two areas called {label!r}. Rename one of them.")
    labels = tuple(dict.fromkeys([*names, *(label for link in links for label in link)]))
    places = {label: place for place, label in enumerate(labels)}
    first, second = np.array([[places[one], places[other]] for one, other in links], int).reshape(-1, 2).T
    weights = as_numbers("the graph's weights", list(links.values()))
    return Adjacency(len(labels), first, second, weights, labels, complete)


def _from_neighbours(neighbours: Mapping[Any, Any]) -> Adjacency:
    """Each area's neighbours are a list, or a dict of weights or of NetworkX's attributes."""
    links = {}
    for area, others in neighbours.items():
        if isinstance(others, str) or not isinstance(others, Iterable):
            raise ConjugoError(f"The neighbours of area {area!r} must be a list, but are {others!r}.")
        for other in others:
            weight = others[other] if isinstance(others, Mapping) else 1
            links[label_of(area), label_of(other)] = (
                weight.get("weight", 1) if isinstance(weight, Mapping) else weight
            )
    return _from_links(neighbours, links, complete=True)


def _from_pairs(pairs: list[Any]) -> Adjacency:
    """If most pairs are listed both ways, all must be."""
    for pair in pairs:
        if isinstance(pair, str) or not isinstance(pair, Iterable) or len(list(pair)) != 2:
            raise ConjugoError(f"A graph is {_FORMS}, but this one holds {pair!r}.")
    labelled = [[label_of(area) for area in pair if not is_missing(area)] for pair in pairs]
    links = {(pair[0], pair[1]): 1 for pair in labelled if len(pair) == 2}
    if 2 * sum((other, one) in links for one, other in links) <= len(links):
        links |= {(other, one): 1 for one, other in links}
    areas = sorted({area for pair in labelled for area in pair}, key=sort_key)
    return _from_links(areas, links, complete=False)


def _from_frame(frame: Any) -> Adjacency:
    rows, names = ([label_of(label) for label in labels] for labels in (frame.index, frame.columns))
    if len(set(rows)) == len(names) == len(rows) and set(rows) == set(names):
        order = {name: place for place, name in enumerate(names)}
        matrix = as_numbers("the graph", frame.to_numpy())[:, [order[row] for row in rows]]
        return _from_matrix(matrix, None if rows == list(range(len(rows))) else tuple(rows))
    if len(names) == 2:
        return _from_pairs(frame.to_numpy(object).tolist())
    if rows != list(range(len(rows))):
        odd = min(set(rows) ^ set(names) or rows, key=sort_key)
        raise ConjugoError(f"The graph's rows and columns must name each area once, but do not for {odd!r}.")
    return _from_matrix(as_numbers("the graph", frame.to_numpy()), tuple(names))


def read_graph(graph: Any) -> Adjacency:
    if isinstance(graph, Adjacency):
        return graph
    if is_sparse(graph):
        return _from_matrix(graph)
    if hasattr(graph, "adjacency") and hasattr(graph, "adj"):
        return _from_neighbours(graph.adj)
    if hasattr(graph, "iloc") and hasattr(graph, "columns"):
        return _from_frame(graph)
    if isinstance(graph, Mapping) and not hasattr(graph, "isdisjoint"):  # NetworkX's edges are a set too
        return _from_neighbours(graph)
    if isinstance(graph, str) or not isinstance(graph, Iterable):
        raise ConjugoError(f"A graph is {_FORMS}, and not {graph!r}. The graph comes first.")
    rows = np.asarray(graph) if hasattr(graph, "__array__") else list(graph)
    is_square = len(rows) > 0 and all(np.shape(row) == (len(rows),) for row in rows)
    could_be_pairs = len(rows) == 2 and (isinstance(rows[0], tuple) or np.asarray(rows).dtype.kind in "OUS")
    if is_square and not could_be_pairs:
        return _from_matrix(as_numbers("the graph", rows))
    if isinstance(rows, np.ndarray) and rows.shape[1:] != (2,):
        return _from_matrix(rows)
    return _from_pairs(rows.tolist() if isinstance(rows, np.ndarray) else rows)
