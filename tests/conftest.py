import os
import signal
import sys
from pathlib import Path

import pytest

# A job started in the background of a shell ignores Ctrl-C, and the tests that press it would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data, which belongs to other people and is not part of the project."""
    folder = Path(os.environ.get("CONJUGO_REFERENCE_DATA", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip(f"no reference data in {folder}; set CONJUGO_REFERENCE_DATA")
    return folder
