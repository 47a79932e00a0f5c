"""car(area, graph): effects of areas that are like those of their neighbours."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from conjugo.distributions import Beta, Distribution
from conjugo.distributions.adjacency import Adjacency, read_graph
from conjugo.distributions.areas import BYM2, CAR, ICAR
from conjugo.errors import ConjugoError
from conjugo.formula.families.base import scale_prior
from conjugo.formula.objects import find_object, object_table
from conjugo.formula.syntax import Node
from conjugo.formula.terms.grouping import labelled_matrix
from conjugo.formula.terms.indexed import Indexed
from conjugo.formula.terms.options import Options
from conjugo.formula.variables import rows_text
from conjugo.ir import Expr
from conjugo.tables import Label, Table, factorize
from conjugo.tables.matching import match_labels

if TYPE_CHECKING:
    from conjugo.formula.building import Builder
    from conjugo.formula.predictor import Predictor

_TYPES = ("escar", "car", "icar", "esicar", "bym2")


def _from_table(name: str, table: Table) -> Adjacency:
    """Two columns of neighbours, or a matrix under a line of labels."""
    if len(table.columns) == 2:
        return read_graph(list(zip(*map(table.labels, table.columns), strict=True)))
    labels, matrix = labelled_matrix(name, table)
    return replace(read_graph(matrix), labels=tuple(labels))


def _graph(name: str, objects: Mapping[str, Any]) -> Adjacency:
    """A Laplacian, as mgcv takes, is read as the graph that it comes from."""
    given = find_object(name, objects)
    is_table = isinstance(given, str | os.PathLike | Table)
    graph = _from_table(name, object_table(given)) if is_table else read_graph(given)
    links = graph.first != graph.second
    sums = np.bincount(graph.first, graph.weights)
    if (graph.weights[links] < 0).all() and (abs(sums) <= 1e-6 * abs(graph.weights).max(initial=0)).all():
        return replace(
            graph, first=graph.first[links], second=graph.second[links], weights=-graph.weights[links]
        )
    return graph


class Areas(Indexed):
    """`state` has the "labels" of all the graph's areas, with rows or without, in its order."""

    in_partitions = True

    def __init__(self, predictor: "Predictor", call: Node) -> None:
        super().__init__(predictor, call)
        as_in_brms = any(part.kind == "keyword" and part.value == "gr" for part in call.parts)
        area, graph = ("gr", "M") if as_in_brms else ("area", "graph")
        self.options = options = Options(call, [], [area, graph, "type"])
        if (source := options.node(graph)) is None or source.kind not in ("name", "string"):
            raise options.error("Write car(area, graph), and pass the graph by that name in objects=.")
        self.area, self.objects = options.column(area), [source.value]
        self.groupings = [self.area]
        self.type = options.choice("type", options.value("type", "escar"), _TYPES, {})

    def _implied_labels(self, size: int, areas: list[Label]) -> list[Label]:
        """For a matrix that has none of its own."""
        fitting = [one for one in (range(size), range(1, size + 1)) if all(area in one for area in areas)]
        if len(fitting) == 1:
            return list(fitting[0])
        if len(areas) != size:
            raise self.options.error(
                f"{self.objects[0]} has {size:,} rows and no labels, but {self.area.label} has "
                f"{len(areas):,} areas. Pass a data frame whose index and columns are the labels."
            )
        self.predictor.formula.notes.append(
            f"{self.objects[0]} has no labels, so its rows are taken in the sorted order of "
            f"{self.area.label}: {areas[0]}, {areas[1]} and so on."
        )
        return areas

    def learn(self, table: Table, objects: Mapping[str, Any]) -> None:
        graph = _graph(self.objects[0], objects)
        areas = list(factorize(self.area.label, self.predictor.variables.labels(self.area, table))[1])
        own = graph.labels
        self.state["labels"] = match_labels(own, areas) if own else self._implied_labels(graph.size, areas)

    def encode_labels(self, table: Table) -> dict[str, np.ndarray]:
        labels, known = self.predictor.variables.labels(self.area, table), set(self.state["labels"])
        if not known.issuperset(labels):
            absent = np.array([label not in known for label in labels])
            raise ConjugoError(
                f"{self.area.label} is {labels[absent.argmax()]!r} on {rows_text(table, absent)}, but "
                f"{self.objects[0]} has no such area. The graph must have every area from the start, those "
                "to be predicted too. Among pairs, an island is written (area, None)."
            )
        return {self.index_name(self.area, "area"): labels}

    def _prior(self, builder: "Builder", graph: Adjacency) -> Distribution:
        """Unless the field is scaled, an area's variance given its neighbours is sd^2 over their number."""
        prefix, spread = self.predictor.prefix, builder.scales[self.predictor.prefix].spread
        degree = 1 if self.type == "bym2" else graph.weights.sum() / graph.size
        sd = builder.scalar([f"{prefix}sdcar", "sdcar"], scale_prior(spread * math.sqrt(degree)))
        if self.type in ("icar", "esicar"):
            return ICAR(graph, sd)
        name, family = ("rhocar", BYM2) if self.type == "bym2" else ("car", CAR)
        return family(graph, builder.scalar([prefix + name, name], Beta(1, 1)), sd)

    def declare(self, builder: "Builder") -> Expr:
        labels, name = self.state["labels"], f"{self.predictor.prefix}rcar"
        graph = replace(_graph(self.objects[0], builder.objects), labels=tuple(labels), complete=True)
        graph.edges(labels)  # which checks it
        index = self.index(builder, self.area, "area", labels)
        builder.effects.append(name)
        return builder.model.param(name, self._prior(builder, graph), dims=index.attr.dimension)[index]
