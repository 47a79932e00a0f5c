"""NumPy's functions and methods give the same values on expressions as on arrays."""

import numpy as np
import pandas as pd
import pytest

import conjugo as cj
from conjugo import ir

VALUES, OTHER = np.random.default_rng(0).normal(size=(2, 3, 4))
PICKS = np.array([2, 0, 0, 1])
CASES = [
    lambda w: np.clip(w, None, 0),
    lambda w: w.clip(0),
    lambda w: np.take(w, PICKS),
    lambda w: np.take(w, PICKS, 1),
    lambda w: np.concatenate([w, OTHER], None),
    lambda w: np.concatenate([w, OTHER], axis=-1),
    lambda w: w.reshape(2, 3, 2).transpose(1, 2, 0),
    lambda w: w.transpose((1, 0)) + w.transpose(),
    lambda w: w.var(1) + np.std(w, ddof=1),
    lambda w: w.max(1) - w.min(),
    lambda w: w.cumsum() + w.ravel() * w.flatten(),
    lambda w: w.dot(OTHER[0]),
    lambda w: np.diff(w),
    lambda w: np.diff(w, 2, axis=0),
    lambda w: np.trace(w @ w.T),
    lambda w: np.trace(w.reshape(2, 2, 3)),
    lambda w: np.hstack([w, OTHER]),
    lambda w: np.hstack([0, w[0], w[1, 1]]),
    lambda w: np.vstack([w[0], w]),
    lambda w: np.column_stack([w[0], w.T]),
    lambda w: np.append(w, 1),
    lambda w: np.tile(w[0], (2, 2)),
    lambda w: np.repeat(w, [1, 0, 2], axis=0),
    lambda w: np.roll(w, 1) + np.flip(w, 0),
    lambda w: np.swapaxes(w, 0, 1) + w[:1].squeeze()[:, None],
    lambda w: np.log10(abs(w)) + np.log2(w**2),
    lambda w: np.sinh(w) + 2 * np.cosh(w) + np.ceil(w) + np.reciprocal(w),
]


@pytest.mark.parametrize("function", CASES)
def test_the_same_values(function):
    (found,) = ir.evaluate([function(ir.variable("w", VALUES.shape))], {"w": VALUES})
    np.testing.assert_allclose(found, function(VALUES), strict=True)


def test_what_cannot_be_done_says_so():
    w = ir.variable("w", (4,))
    with pytest.raises(cj.ConjugoError, match="NumPy's sum"):
        np.sum(w, dtype=int)
    with pytest.raises(cj.ConjugoError, match="to_numpy"):
        pd.DataFrame(OTHER) @ w
