"""Averaging over models keeps a response's categories."""

import numpy as np
import pandas as pd
import pytest

import conjugo as cj


def test_chances_are_weighted_by_the_probabilities_of_the_models():
    y = pd.Categorical.from_codes([0, 1, 2, 2, 1, 2, 0, 2], ["low", "mid", "high"], ordered=True)
    data = pd.DataFrame({"y": y, "x": np.arange(8.0)})
    fits = {f: cj.regress(f, data, family="ordinal").fit(seed=1, draws=500) for f in ("y ~ 1", "y ~ x")}
    comparison = cj.compare(fits)
    expected = sum(
        p * fits[name].predict().probabilities("y") for name, p in comparison.probabilities.items()
    )
    predicted = comparison.predict(seed=1)
    assert predicted.probabilities("y").to_numpy() == pytest.approx(expected.to_numpy())
    assert set(predicted["y"].draws.ravel()) == {"low", "mid", "high"}
    assert "P(y=mid)[0]" in repr(predicted)
