import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

REFERENCE = Path(os.environ.get("CONJUGO_REFERENCE_DATA", Path(__file__).parents[3] / "shared"))


@dataclass(frozen=True)
class Problem:
    """Data, with conjugo's `model` and a Stan `program`. Without those, each tool has its own by `name`."""

    data: dict
    model: Callable | None = None
    program: str | None = None
    name: str = ""
    real: bool = True
