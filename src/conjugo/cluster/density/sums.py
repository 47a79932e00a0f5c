"""Sums over numbered partitions in one fixed binary tree, so that rounding is the same whoever holds them."""

from collections.abc import Iterable, Mapping
from functools import reduce
from operator import add
from typing import Any

Nodes = Mapping[tuple[int, int], Any]  # (width, k) has the sum of partitions k * width up to (k + 1) * width


def joined(nodes: Nodes) -> Nodes:
    """With siblings added together wherever both are here. A run of n partitions leaves about 2 log n."""
    done: dict[tuple[int, int], Any] = {}
    for (width, index), value in nodes.items():
        while (width, index ^ 1) in done:
            value, width, index = done.pop((width, index ^ 1)) + value, 2 * width, index // 2
        done[width, index] = value
    return done


def grand_total(parts: Iterable[Nodes]) -> Any:
    nodes = joined({place: value for part in parts for place, value in part.items()})
    return reduce(add, (nodes[place] for place in sorted(nodes)))
