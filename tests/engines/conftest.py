import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest


@pytest.fixture(scope="session")
def densities():
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("densities.py"))))


def _assert_mean(values, expected, precision):
    """Batch means: 10 batches from each of 4 chains give a t statistic with 39 degrees of freedom.

    It passes 6 by chance once in 2 million. `precision` caps the standard error, so a stuck chain fails.
    """
    batches = values.reshape(40, -1, *values.shape[2:]).mean(axis=1)
    error = batches.std(axis=0, ddof=1) / np.sqrt(40)
    assert np.max(error) < precision
    assert np.max(np.abs(batches.mean(axis=0) - expected) / error) < 6


@pytest.fixture(scope="session")
def assert_mean():
    return _assert_mean
