"""Observed sums, through dsum. One term is the sum less the others, and keeps its density."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from conjugo import ir
from conjugo.bugs.censoring import in_lanes
from conjugo.bugs.graph import check_fits
from conjugo.bugs.nodes import Nodes, Piece
from conjugo.bugs.shapes import dropped
from conjugo.errors import ConjugoError
from conjugo.ir import Expr
from conjugo.programs import moves
from conjugo.programs.interpreter import Interpreter
from conjugo.programs.values import Value


class Sum(NamedTuple):
    piece: Piece
    nodes: Nodes
    terms: list[Value]

    def solved(self, symbols: Collection[Expr]) -> tuple[Expr, Expr]:
        """A parameter that is one of the terms, and its value in terms of the others."""
        totals = np.reshape(self.nodes.at(self.piece.addresses), -1)
        terms = [in_lanes(self.piece, term).reshape(-1) for term in self.terms]
        for at in reversed(range(len(terms))):
            source, positions = moves.origin(terms[at])
            others = ir.add_all([ir.constant(0), *terms[:at], *terms[at + 1 :]])
            is_whole = np.array_equal(np.sort(positions), np.arange(source.size))
            if source in symbols and is_whole and not source.variables & others.variables:
                if source.attr.integer and (not ir.bounds(others).integer or (totals % 1).any()):
                    continue
                return source, moves.take(totals - others, np.argsort(positions).reshape(source.shape))
        raise ConjugoError(
            "An observed sum needs a term that is a stochastic node with a relation of its own, and that is "
            "continuous unless all of them are whole numbers."
        )


def read_sum(run: Interpreter, piece: Piece, nodes: Nodes) -> Sum:
    terms = [dropped(run.evaluate(one)) for one in piece.relation.call.arguments]
    for term in terms:
        check_fits(piece, term.shape)
    if not nodes.given[piece.addresses].all() or piece.relation.cut:
        raise ConjugoError("A sum must be whole or wholly NA, and has no limits.")
    return Sum(piece, nodes, terms)
