"""Elimination orders, and the size of the tables that they lead to."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from heapq import heapify, heappop, heappush
from itertools import combinations
from math import inf, prod

from conjugo.errors import ConjugoError
from conjugo.network.variable import MAX_ENTRIES

CHEAP = 200_000  # entries; below this, looking for a better order costs more than it saves

Links = dict[str, set[str]]


def elimination_order(
    scopes: Sequence[Sequence[str]], sizes: Mapping[str, int], keep: Sequence[str] = ()
) -> tuple[list[str], float]:
    """An order for every variable outside `keep`, and the entries of all the tables it forms.

    The count is infinite if a table would not fit in memory. Taking the smallest table first is quick to
    plan and fine for small problems; for the rest, adding the fewest links is usually much better.
    """
    best = _greedy(scopes, sizes, keep, None)
    if best[1] > CHEAP:
        for score in (_links_added, _weighted_links_added):
            best = min(best, _greedy(scopes, sizes, keep, score), key=lambda result: result[1])
    return best


def too_large(limit: float = MAX_ENTRIES) -> ConjugoError:
    """The refusal of an exact answer that would not fit in memory."""
    return ConjugoError(
        f"This query is too large for memory: exact elimination needs more than {limit:,} table entries. "
        "Ask about fewer variables at once, observe some that have many neighbours, or estimate the answer "
        "from sample() without evidence."
    )


def _links_added(name: str, links: Links, sizes: Mapping[str, int]) -> int:
    return sum(b not in links[a] for a, b in combinations(links[name], 2))


def _weighted_links_added(name: str, links: Links, sizes: Mapping[str, int]) -> int:
    return sum(sizes[a] * sizes[b] for a, b in combinations(links[name], 2) if b not in links[a])


def _links(scopes: Iterable[Sequence[str]]) -> Links:
    """Each variable's neighbours, itself included."""
    links: Links = {}
    for scope in scopes:
        for name in scope:
            if name in links:
                links[name].update(scope)
            else:
                links[name] = set(scope)
    return links


def _greedy(
    scopes: Sequence[Sequence[str]],
    sizes: Mapping[str, int],
    keep: Sequence[str],
    score: Callable[[str, Links, Mapping[str, int]], int] | None,
) -> tuple[list[str], float]:
    """Take the lowest score each time, then the smallest table, then the first name."""
    links, size_of = _links(scopes), sizes.__getitem__
    entries = {name: prod(map(size_of, around)) for name, around in links.items()}

    def priority(name: str) -> tuple[float, int, str]:
        if entries[name] > MAX_ENTRIES:
            return inf, 0, name
        return score(name, links, sizes) if score else 0, entries[name], name

    waiting = {name: priority(name) for name in links if name not in keep}
    heap = list(waiting.values())
    heapify(heap)
    order: list[str] = []
    total = 0
    while waiting:
        first, size, name = entry = heappop(heap)
        if waiting.get(name) is not entry:  # superseded
            continue
        if first == inf:
            return order, inf
        del waiting[name]
        order.append(name)
        total += size
        around = links.pop(name)
        around.remove(name)
        changed = around
        for other in around:
            links[other].remove(name)
            entries[other] //= sizes[name]
            if added := around - links[other]:
                if score:  # a new link also lowers the score of whatever neighbours both its ends
                    changed = changed.union(*(links[other] & links[end] for end in added))
                links[other] |= added
                entries[other] *= prod(map(size_of, added))
        for other in changed:
            if other in waiting:
                waiting[other] = entry = priority(other)
                heappush(heap, entry)
    return order, total
