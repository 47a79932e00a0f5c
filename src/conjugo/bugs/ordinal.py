"""Ordinal regression, which BUGS writes as dcat of the differences between cumulative probabilities."""

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution, OrderedLogistic, OrderedProbit
from conjugo.ir import Expr
from conjugo.programs import moves
from conjugo.programs.densities import compact

_FAMILIES = {"expit": OrderedLogistic, "ndtr": OrderedProbit}
_SIGNS = {"add": (1, 1), "subtract": (1, -1), "negative": (-1,)}
_MOST_CATEGORIES, _DEEPEST = 30, 8


class _Term(NamedTuple):
    """In each row, the sign times one element of the source."""

    sign: int
    source: Expr
    positions: np.ndarray

    @property
    def key(self) -> Hashable:
        return self.sign, self.source, self.positions.tobytes()

    @property
    def value(self) -> Expr:
        picked = compact(ir.fold(moves.take(self.source, self.positions)), 0)
        return picked if self.sign > 0 else -picked


def _terms(expr: Expr, positions: np.ndarray, sign: int = 1, depth: int = _DEEPEST) -> list[_Term]:
    source, positions = moves.origin(expr, positions)
    if not depth or not source.variables or source.op not in _SIGNS:
        return [_Term(sign, source, positions)]
    pairs = zip(source.args, _SIGNS[source.op], strict=True)
    return [
        term
        for argument, own in pairs
        for term in _terms(ir.broadcast_to(argument, source.shape), positions, sign * own, depth - 1)
    ]


def _total(terms: list[_Term]) -> Expr:
    return ir.add_all([ir.constant(0), *(term.value for term in terms)])


def _cumulative_terms(chances: Expr) -> list[_Term] | None:
    """For each category but the last, the link whose value is the sum so far, or with a minus, 1 less it."""
    columns, found = moves.positions_in(chances.shape), list[_Term]()
    left, constant = dict[Hashable, _Term](), np.zeros(chances.shape[:-1])
    for at in range(chances.shape[-1]):
        for term in _terms(chances, columns[..., at]):
            if not term.source.variables:
                constant = constant + term.value.value
            elif term.key in left:
                return None
            elif left.pop(term._replace(sign=-term.sign).key, None) is None:
                left[term.key] = term
        if at == chances.shape[-1] - 1:
            return found if not left and (constant == 1).all() else None
        if len(left) != 1 or (constant != ((term := next(iter(left.values()))).sign < 0)).any():
            break
        found.append(term)
    return None


def as_ordinal(chances: Expr) -> Distribution | None:
    """What all the cumulative links share is the predictor, and the rest are the cut points."""
    if not chances.variables or not 2 < chances.shape[-1] <= _MOST_CATEGORIES:
        return None
    links = _cumulative_terms(chances) or []
    operations = {link.source.op for link in links}
    if len(operations) != 1 or not operations <= _FAMILIES.keys():
        return None
    sums = [_terms(link.source.args[0], link.positions, link.sign) for link in links]  # 1 - F(x) = F(-x)
    counts = [Counter(term.key for term in terms) for terms in sums]
    shared = {key for key in counts[0] if all(own[key] == counts[0][key] for own in counts)}
    predictor = _total([term._replace(sign=-term.sign) for term in sums[0] if term.key in shared])
    cuts = [_total([term for term in terms if term.key not in shared]) for terms in sums]
    shape = np.broadcast_shapes(*(cut.shape for cut in cuts))
    cutpoints = ir.fold(ir.stack([ir.broadcast_to(cut, shape) for cut in cuts], -1))
    return _FAMILIES[operations.pop()](predictor, cutpoints)
