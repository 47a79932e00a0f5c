from itertools import pairwise

import networkx as nx
import numpy as np
import pytest

from conjugo.errors import ConjugoError
from conjugo.graphs import Graph, Node


def random_graph(rng, size):
    names = [f"v{number}" for number in rng.permutation(size)]
    density = rng.uniform(0.1, 0.5)
    parents = {name: [p for p in names[:place] if rng.random() < density] for place, name in enumerate(names)}
    arcs = nx.DiGraph([(parent, child) for child in parents for parent in parents[child]])
    arcs.add_nodes_from(names)
    return Graph(dict(sorted(parents.items()))), arcs


def is_open(arcs, path, given):
    for before, middle, after in zip(path, path[1:], path[2:], strict=False):
        if arcs.has_edge(before, middle) and arcs.has_edge(after, middle):
            if not ({middle} | nx.descendants(arcs, middle)) & given:
                return False
        elif middle in given:
            return False
    return True


def test_agrees_with_blocking_every_path():
    rng, outcomes = np.random.default_rng(1), []
    for _ in range(600):
        graph, arcs = random_graph(rng, 8)
        x, y, given, _ = map(set, np.split(rng.permutation(graph.order), rng.integers(1, [3, 3, 5]).cumsum()))
        given.pop()
        paths = (path for start in x for path in nx.all_simple_paths(arcs.to_undirected(), start, y))
        lengths = [len(path) for path in paths if is_open(arcs, path, given)]
        outcomes.append(graph.d_separated(x, y, given))
        assert outcomes[-1] is (not lengths)
        if lengths:
            path = graph.open_path(x, y, given)
            assert path[0] in x and path[-1] in y and is_open(arcs, path, given)
            assert len(set(path)) == len(path) == min(lengths)
            assert all(arcs.has_edge(a, b) or arcs.has_edge(b, a) for a, b in pairwise(path))
    assert 80 < sum(outcomes) < 520


def test_blanket_is_what_nothing_else_can_separate():
    rng = np.random.default_rng(2)
    for _ in range(50):
        graph, arcs = random_graph(rng, 8)
        others = set(graph.order) - {"v0"}
        needed = {name for name in others if not nx.is_d_separator(arcs, "v0", name, others - {name})}
        assert graph.markov_blanket("v0") == needed


def test_a_collider_or_its_descendant_opens_a_path():
    graph = Graph({"A": [], "B": [], "C": ["A", "B"], "D": ["C"]})
    assert graph.d_separated("A", "B") is True
    assert graph.open_path("A", "B") is None
    assert graph.d_separated("A", "B", "C") is False
    assert str(graph.open_path("A", "B", given=["D"])) == "A -> C <- B"
    assert graph.factorization() == "p(A) p(B) p(C | A, B) p(D | C)"


def test_an_added_term_is_always_conditioned_on():
    graph = Graph({"a": ["root"], "penalty": ["a", "b"], "c": []}, nodes={"penalty": Node("factor")})
    assert str(graph.open_path("root", "b")) == "root -> a -> penalty <- b"
    assert graph.d_separated("root", "b", "a") and graph.d_separated("a", "c")
    assert graph.markov_blanket("a") == {"root", "b"}
    assert "exp(penalty(a, b))" in graph.factorization()


def test_a_long_chain_needs_no_recursion():
    graph = Graph({f"x{place + 1}": [f"x{place}"] for place in reversed(range(5000))})
    assert len(graph.open_path("x0", "x5000")) == 5001


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: Graph({"A": ["C"], "B": ["A"], "C": ["B"], "D": ["C"]}), "cycle: A -> B -> C -> A"),
        (lambda: Graph({"A": ["A"]}), "cycle: A -> A"),
        (lambda: Graph([("A", "B")]), "mapping"),
        (lambda: Graph({1: []}), "string"),
        (lambda: Graph({"wet": ["rain"]}).markov_blanket("rian"), "Did you mean 'rain'"),
        (lambda: Graph({"B": ["A"]}).d_separated("A", "B", "A"), "more than one"),
        (lambda: Graph({"B": ["A"]}).d_separated([], "B"), "at least one"),
        (lambda: Graph({"f": ["A"]}, nodes={"f": Node("factor")}).d_separated("A", "f"), "term"),
        (lambda: Node("hidden"), "role"),
    ],
)
def test_bad_input(action, message):
    with pytest.raises(ConjugoError, match=message):
        action()
