"""Implementations of protocols that a lower layer defines. The package's `__init__` registers them."""

from collections.abc import Callable
from typing import Any

loaders: dict[str, Callable[[], Any]] = {}
