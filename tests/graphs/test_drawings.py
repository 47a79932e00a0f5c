import re
import shutil
import subprocess
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest

from conjugo.errors import ConjugoError
from conjugo.graphs import Graph, Node
from conjugo.graphs.nodes import STYLES

SVG = "{http://www.w3.org/2000/svg}"
ODD = [
    'say "hi"',
    "<script>x</script>",
    "a&amp;b",
    "back\\N\\",
    "end",
    '"]; x --> y',
    "`*_a_*`",
    "%%{x}%%",
    "日本",
]


def odd_graph():
    parents = {name: ODD[:place][-2:] for place, name in enumerate(ODD)}
    return Graph(parents, nodes={name: Node("sampled", (name,), name) for name in ODD})


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter(f"{SVG}text")]


def boxes(root, kind):
    for group in root.iter(f"{SVG}g"):
        if group.get("class", "").startswith(kind):
            x, y, width, height = (
                float(group.find(f"{SVG}rect").get(k)) for k in ("x", "y", "width", "height")
            )
            yield group.find(f".//{SVG}text").text, (x, y, x + width, y + height)


def overlap(a, b):
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def inside(a, b):
    return b[0] <= a[0] and b[1] <= a[1] and a[2] <= b[2] and a[3] <= b[3]


@pytest.mark.parametrize("seed", range(80))
def test_plates_hold_their_nodes_and_no_others(seed):
    rng = np.random.default_rng(seed)
    names = [f"v{number}" + "x" * rng.integers(9) for number in range(rng.integers(1, 16))]
    plates = ["rows", "a plate with a long name", "k", "j"][: rng.integers(5)]
    nodes = {name: Node(plates=tuple(p for p in plates if rng.random() < 0.35)) for name in names}
    graph = Graph(
        {n: [p for p in names[:i] if rng.random() < 0.25] for i, n in enumerate(names)}, nodes=nodes
    )
    root = ElementTree.fromstring(graph.to_svg())
    drawn, frames = dict(boxes(root, "node")), list(boxes(root, "plate"))
    x, y, width, height = map(float, root.get("viewBox").split())
    assert all(inside(box, (x, y, x + width, y + height)) for _, box in [*drawn.items(), *frames])
    assert not any(overlap(a, b) for a, b in combinations(drawn.values(), 2))
    assert all(drawn[parent][3] < drawn[child][1] for parent, child in graph.edges)
    assert sum(group.get("class") == "arc" for group in root) == len(graph.edges)
    for name, node in nodes.items():
        for test in (inside, overlap):
            assert {plate for plate, frame in frames if test(drawn[name], frame)} == set(node.plates)


def test_every_role_is_marked():
    graph = Graph({}, nodes={role: Node(role) for role in STYLES})
    for drawing in (graph.to_svg(), graph.to_dot(), graph.to_mermaid()):
        assert all(style.fill in drawing and style.meaning in drawing for style in STYLES.values())


def test_odd_names_stay_text_in_svg():
    found = texts(odd_graph().to_svg())
    assert [found.count(name) for name in ODD] == [3] * len(ODD)
    assert texts(Graph({"a\x00\nb\ud800": []}).to_svg()) == ["a\\x00\\nb\\ud800"]


def test_odd_names_stay_text_in_mermaid():
    labels = re.findall(r'"([^"]*)"', odd_graph().to_mermaid())
    lines = [line for label in labels for line in label.split("<br>")]
    assert all(re.fullmatch(r"(?:[^\W_]| |#\d+;)+", line) for line in lines)
    decoded = [re.sub(r"#(\d+);", lambda match: chr(int(match[1])), line) for line in lines]
    assert [decoded.count(name) for name in ODD] == [3] * len(ODD)


def test_odd_names_stay_inside_dot_strings():
    bare = re.sub(r'"(?:[^"\\]|\\.)*"', "", odd_graph().to_dot())
    assert not set(bare) & set('"\\<&%`') and bare.count("->") == len(odd_graph().edges)


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_shows_odd_names_unchanged():
    done = subprocess.run(
        ["dot", "-Tsvg"], input=odd_graph().to_dot().encode(), capture_output=True, check=True
    )
    assert [texts(done.stdout).count(name) for name in ODD] == [3] * len(ODD)


def test_save_goes_by_suffix(tmp_path):
    graph = odd_graph()
    for name, text in {
        "a.SVG": graph._repr_svg_(),
        "a.dot": graph.to_dot(),
        "a.mmd": graph.to_mermaid(),
    }.items():
        graph.save(tmp_path / name)
        assert (tmp_path / name).read_text(encoding="utf-8") == text
    for name, message in {"a.png": r"\.svg", "absent/a.svg": "Cannot write"}.items():
        with pytest.raises(ConjugoError, match=message):
            graph.save(tmp_path / name)


def test_empty_and_huge_graphs():
    assert texts(Graph({}).to_svg()) == []
    huge = Graph({f"x{place + 1}": [f"x{place}"] for place in range(6000)})
    assert huge._repr_svg_() is None
    with pytest.raises(ConjugoError, match="Graphviz"):
        huge.to_svg()
