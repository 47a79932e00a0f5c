"""A prior that is a mixture of conjugate ones, has point masses, or is cut to limits."""

from collections.abc import Iterator, Sequence

import numpy as np

from conjugo import ir
from conjugo.distributions import Distribution
from conjugo.explanation import formula as f
from conjugo.explanation.document import Equation, Item, Table
from conjugo.explanation.reading import names, read_distribution
from conjugo.explanation.updates import derive
from conjugo.explanation.workings import Context, Workings
from conjugo.ir.text import describe_numbers
from conjugo.reduce.conjugate.matching import match
from conjugo.reduce.conjugate.pieces import Piece, Piecewise
from conjugo.reduce.conjugate.rows import Rows

_MOST_PIECES = 4


def _log_evidence(piece: Piece, step: Piecewise, children: Sequence[Rows]) -> float:
    """Of the first element, on these rows: summarised ones lack a constant that all pieces share."""
    symbol = step.symbol
    point = ir.constant(np.broadcast_to(step.distribution.mean(), symbol.shape))
    written = sum(match(step.kind, symbol, rows).log_likelihood(symbol, point).value for rows in children)
    used = sum(one.log_likelihood(symbol, point).value for one in step.matches)
    with np.errstate(invalid="ignore"):
        return float(np.ravel(piece.log_evidence + written - used)[0])


def _weights(step: Piecewise, children: Sequence[Rows], context: Context) -> Iterator[Item]:
    work, seen = Workings(context), f.listing(names(rows.name for rows in children))
    k = work.name("k")
    state = f.written("equal", f.named("piece"), k)
    joint = f.density(state) * f.density(seen, [state])
    yield "Each piece's weight is multiplied by its evidence, the likelihood averaged over that piece:"
    yield Equation(f.density(state, [seen]), [joint / f.written("sum", joint, k)])
    after = step.weights.value.reshape(-1, len(step.pieces))[0]
    lines = [
        [
            str(at),
            *(
                describe_numbers(np.asarray(one))
                for one in (np.ravel(piece.weight)[0], _log_evidence(piece, step, children), share)
            ),
        ]
        for at, (piece, share) in enumerate(zip(step.pieces, after, strict=True), 1)
    ]
    yield Table([["piece", "prior weight", "log evidence", "posterior weight"], *lines[: 3 * _MOST_PIECES]])


def piece_items(step: Piecewise, children: Sequence[Rows], context: Context) -> Iterator[Item]:
    subject, is_mixture = f.named(step.names[0]), len(step.pieces) > 1
    after = f.given(subject, names(rows.name for rows in children))

    def line(left: f.Formula, distribution: Distribution) -> Equation:
        return Equation(left, [read_distribution(distribution)], "~")

    yield line(subject, step.prior)
    for at, piece in enumerate(step.pieces[:_MOST_PIECES], 1):
        if piece.kernel is None:
            yield f"Piece {at} is a point mass, which the data do not move."
            continue
        is_cut = piece.posterior is not piece.kernel.posterior
        found = derive(piece.kernel, children, context)
        what = f"Piece {at}" if is_mixture else "The prior"
        yield f"{what} is conjugate{', but for its limits' if is_cut else ''}:"
        yield from found.statement(as_written=False)
        yield from found.posterior()
        if is_cut:
            yield "The same limits then cut this posterior."
    if is_mixture:
        yield from _weights(step, children, context)
        yield "The posterior is the mixture with these weights:"
    yield line(after, step.distribution)
