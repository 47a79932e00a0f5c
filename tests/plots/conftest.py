import pytest
from matplotlib import pyplot


@pytest.fixture(autouse=True)
def headless():
    pyplot.switch_backend("Agg")
