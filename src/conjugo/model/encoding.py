"""From the new rows that a user gives to the named inputs of a model."""

from typing import Any


class Encoder:
    """For a model written by hand, columns are inputs already. A formula's encoder applies its transforms."""

    def __call__(self, new: Any) -> Any:
        return new
