"""An input with rows added, which copies the old ones only when something reads them."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from conjugo.ir import Array, Expr
from conjugo.ir.expr import Absent, Stored, absent


class _Piece(NamedTuple):
    values: Array
    codes: Array | None = None  # for a group whose labels have moved: the present code of each stored one

    def read(self) -> Array:
        return self.values if self.codes is None else self.codes[self.values.astype(np.intp)]


class _Joined(Stored):
    def __init__(self, pieces: Sequence[_Piece], axis: int, like: Stored) -> None:
        vars(self).update(name=like.name, dimension=like.dimension)
        self.pieces, self.axis = tuple(pieces), axis

    @cached_property
    def values(self) -> Array:
        joined = np.concatenate([piece.read() for piece in self.pieces], self.axis)
        joined.flags.writeable = False
        self.pieces = (_Piece(joined),)
        return joined


def joined(old: Expr, added: Array | None, axis: int = 0, codes: Array | None = None) -> Expr:
    """The input `old` with `added` after it along an axis. `codes` renumbers its old values, if a group."""
    stored, shape = old.attr, list(old.shape)
    shape[axis] += 0 if added is None else added.shape[axis]
    if isinstance(stored, Absent):  # the whole is not here either, and only its summary grows
        return absent(str(stored.name), tuple(shape), stored.dimension)
    lazy = isinstance(stored, _Joined) and stored.axis == axis
    pieces = list(stored.pieces) if lazy else [_Piece(stored.values)]
    if codes is not None:
        pieces = [
            _Piece(piece.values, codes if piece.codes is None else codes[piece.codes.astype(np.intp)])
            for piece in pieces
        ]
    if added is not None:
        # Merged as in a binary counter, so that there are few pieces and no row is copied often.
        while pieces and pieces[-1].values.size < 2 * added.size:
            added = np.concatenate([pieces.pop().read(), added], axis)
        pieces.append(_Piece(added))
    return Expr("data", (), _Joined(pieces, axis, stored), tuple(shape))
