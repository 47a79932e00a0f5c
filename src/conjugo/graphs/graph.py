"""A directed acyclic graph and the independences it implies."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path

from conjugo.errors import ConjugoError, unknown_name
from conjugo.files import write_file
from conjugo.graphs import markup
from conjugo.graphs.nodes import Node

Names = str | Iterable[str]

NOTEBOOK_NODES = 300  # a larger graph is drawn only on request


class OpenPath(tuple[str, ...]):
    """The names along an unblocked path. It prints with its arrows, as in `A -> C <- B`."""

    text: str

    def __repr__(self) -> str:
        return self.text


class Graph:
    """A directed acyclic graph.

    `order` lists the names with parents before children, and otherwise as they were given.

    Args:
        parents: Each node's parents, by name. A name that is only a parent is a root.
        nodes: For the drawing, a `conjugo.graphs.Node` with the role, plates and caption of each node.

    Examples:
        >>> garden = cj.Graph({"wet": ["rain", "sprinkler"]})
        >>> garden.d_separated("rain", "sprinkler"), garden.d_separated("rain", "sprinkler", given="wet")
        (True, False)
    """

    def __init__(self, parents: Mapping[str, Sequence[str]], *, nodes: Mapping[str, Node] | None = None):
        if not isinstance(parents, Mapping):
            raise ConjugoError("Give a graph as a mapping from name to parents, such as {'B': ['A']}.")
        self.parents = {name: tuple(dict.fromkeys(as_names(above))) for name, above in parents.items()}
        for name in as_names([*parents, *(nodes or ()), *(p for ps in self.parents.values() for p in ps)]):
            self.parents.setdefault(name, ())
        self.order = _parents_first(self.parents)
        self.nodes = {name: (nodes or {}).get(name, Node()) for name in self.order}
        self.children: dict[str, list[str]] = {name: [] for name in self.order}
        for parent, child in self.edges:
            self.children[parent].append(child)
        self._factors = {name for name, node in self.nodes.items() if node.role == "factor"}

    @property
    def edges(self) -> list[tuple[str, str]]:
        """Every (parent, child) pair."""
        return [(parent, child) for child in self.order for parent in self.parents[child]]

    def d_separated(self, x: Names, y: Names, given: Names = ()) -> bool:
        """Whether `given` blocks every path between `x` and `y`.

        Args:
            x: A name, or several.
            y: Another name, or several.
            given: The names that are conditioned on.
        """
        return self.open_path(x, y, given) is None

    def open_path(self, x: Names, y: Names, given: Names = ()) -> OpenPath | None:
        """A shortest path from `x` to `y` that `given` leaves open, or None if they are d-separated.

        Args:
            x: A name, or several.
            y: Another name, or several.
            given: The names that are conditioned on.
        """
        starts, ends, known = self._question(x, y, given)
        open_colliders = ancestors(self.parents, known)
        # A state is a node and whether the path points into it. A shortest open walk repeats no node:
        # cutting out a loop would leave a shorter one.
        previous: dict[tuple[str, bool], tuple[str, bool] | None] = {(name, False): None for name in starts}
        queue = deque(previous)
        while queue:
            name, entered = state = queue.popleft()
            if name in ends:
                return _trace(previous, state)
            steps = [] if name in known else [(child, True) for child in self.children[name]]
            may_ascend = name in open_colliders if entered else name not in known
            if may_ascend:
                steps += [(parent, False) for parent in self.parents[name]]
            for step in steps:
                if step not in previous:
                    previous[step] = state
                    queue.append(step)
        return None

    def markov_blanket(self, x: Names) -> set[str]:
        """The variables that shield `x` from all others: its parents, children and children's parents.

        Args:
            x: A name, or several.
        """
        names = self._known(x)
        family = {*names, *(child for name in names for child in self.children[name])}
        return family.union(*(self.parents[name] for name in family)).difference(names, self._factors)

    def factorization(self) -> str:
        """The joint density as a product, such as `p(A) p(B | A)`. An added term `f` is `exp(f(A))`."""
        terms = []
        for name in self.order:
            above = ", ".join(self.parents[name])
            if name in self._factors:
                terms.append(f"exp({name}({above}))")
            else:
                terms.append(f"p({name} | {above})" if above else f"p({name})")
        return " ".join(terms)

    def to_svg(self) -> str:
        """A drawing with plates, and a key to the roles."""
        from conjugo.graphs import svg  # every model has a graph, and few are drawn

        return svg.draw(self.nodes, self.edges)

    def to_dot(self) -> str:
        """The drawing as Graphviz source."""
        return markup.dot(self.nodes, self.edges)

    def to_mermaid(self) -> str:
        """The drawing as a Mermaid flowchart."""
        return markup.mermaid(self.nodes, self.edges)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the drawing in the format that the suffix names: .svg, .dot, .gv, .mmd or .mermaid.

        Args:
            path: The file to write.
        """
        writers = {".svg": self.to_svg, ".dot": self.to_dot, ".gv": self.to_dot}
        writers |= {".mmd": self.to_mermaid, ".mermaid": self.to_mermaid}
        file = Path(path)
        if file.suffix.lower() not in writers:
            raise ConjugoError(f"Cannot draw to {str(file)!r}. End the name with {', '.join(writers)}.")
        write_file(path, writers[file.suffix.lower()]().encode())

    def _repr_svg_(self) -> str | None:
        return self.to_svg() if len(self.order) <= NOTEBOOK_NODES else None

    def __repr__(self) -> str:
        return f"<Graph of {len(self.order)} nodes and {len(self.edges)} arcs>"

    def _known(self, names: Names) -> list[str]:
        listed = as_names(names)
        for name in listed:
            if name not in self.parents:
                raise unknown_name("variable", name, self.order)
        return sorted(listed) if isinstance(names, set | frozenset) else listed

    def _question(self, x: Names, y: Names, given: Names) -> tuple[list[str], set[str], set[str]]:
        starts, ends, known = self._known(x), set(self._known(y)), set(self._known(given))
        if not starts or not ends:
            raise ConjugoError("d-separation needs at least one variable on each side.")
        if terms := self._factors & {*starts, *ends}:
            raise ConjugoError(f"{min(terms)!r} is a term of the log density. Ask about its parents instead.")
        if shared := ends.intersection(starts) | (known & {*starts, *ends}):
            raise ConjugoError(f"{min(shared)!r} is in more than one of x, y and given. Keep it in one.")
        return starts, ends, known | self._factors


def as_names(names: Names) -> list[str]:
    """One name or several, as a list."""
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    for name in listed:
        if not isinstance(name, str):
            raise ConjugoError(f"A variable's name must be a string, not {name!r}.")
    return listed


def ancestors(parents: Mapping[str, Sequence[str]], names: Iterable[str]) -> dict[str, None]:
    """The names and all their ancestors, as an ordered set."""
    found = dict.fromkeys(names)
    pending = list(found)
    for name in pending:
        for parent in parents[name]:
            if parent not in found:
                found[parent] = None
                pending.append(parent)
    return found


def _parents_first(parents: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    """Depth-first order. Unlike graphlib's, it leaves alone an order that is already valid."""
    done: dict[str, None] = {}
    for root in parents:
        trail = {root: iter(parents[root])}
        while trail:
            name = next(reversed(trail))
            parent = next((above for above in trail[name] if above not in done), None)
            if parent is None:
                done[trail.popitem()[0]] = None
            elif parent in trail:
                cycle = [*list(trail)[list(trail).index(parent) :], parent][::-1]
                raise ConjugoError(f"The graph has a cycle: {' -> '.join(cycle)}. Remove one of these arcs.")
            else:
                trail[parent] = iter(parents[parent])
    return tuple(done)


def _trace(previous: Mapping[tuple[str, bool], tuple[str, bool] | None], end: tuple[str, bool]) -> OpenPath:
    states = [end]
    while (state := previous[states[-1]]) is not None:
        states.append(state)
    states.reverse()
    path = OpenPath(name for name, _ in states)
    path.text = path[0] + "".join(f" {'->' if entered else '<-'} {name}" for name, entered in states[1:])
    return path
