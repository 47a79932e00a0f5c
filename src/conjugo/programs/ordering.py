"""Putting things after their sources, where some may depend on one another."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def postorder(roots: Iterable[T], sources: Callable[[T], Iterable[T]]) -> list[T]:
    """The roots and all that they depend on, each after its sources unless they form a cycle."""
    order: list[T] = []
    seen: set[T] = set()
    for root in roots:
        stack = [] if root in seen else [(root, iter(sources(root)))]
        seen.add(root)
        while stack:
            source = next((one for one in stack[-1][1] if one not in seen), None)
            if source is None:
                order.append(stack.pop()[0])
            else:
                seen.add(source)
                stack.append((source, iter(sources(source))))
    return order


def components(order: list[T], sources: Callable[[T], Iterable[T]]) -> list[list[T]]:
    """The strongly connected components, sources first, from a postorder by Kosaraju's method."""
    readers = defaultdict(list)
    for node in order:
        for source in sources(node):
            readers[source].append(node)
    groups, seen = [], set()
    for first in reversed(order):
        if first not in seen:
            group = [first]
            seen.add(first)
            for node in group:
                fresh = [one for one in dict.fromkeys(readers[node]) if one not in seen]
                seen.update(fresh)
                group += fresh
            groups.append(group)
    return groups[::-1]
