"""Graphs as DOT and Mermaid source. Nodes get generated identifiers, so names appear only as labels."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from conjugo.graphs.nodes import STYLES, Node, printable


def dot(nodes: Mapping[str, Node], edges: Sequence[tuple[str, str]]) -> str:
    """Graphviz source, with a cluster for each plate."""
    ids = {name: f"n{number}" for number, name in enumerate(nodes)}
    lines = ["digraph {", '  graph [fontname="Helvetica"]', '  node [shape=box, fontname="Helvetica"]']
    for number, (event, name, indent) in enumerate(_outline(nodes)):
        if event == "open":
            lines.append(f"{indent}subgraph cluster_{number} {{")
            lines.append(f'{indent}  label="{_dot_text(name)}"; labelloc=b; labeljust=r; style=rounded')
        elif event == "close":
            lines.append(f"{indent}}}")
        else:
            style = STYLES[nodes[name].role]
            label = "\\n".join(map(_dot_text, _label(name, nodes[name])))
            flags = {"filled": True, "rounded": style.rounded, "dashed": style.dashed}
            outline = ",".join(flag for flag, is_set in flags.items() if is_set)
            lines.append(
                f'{indent}{ids[name]} [label="{label}", style="{outline}", fillcolor="{style.fill}", '
                f'color="{style.stroke}", penwidth={style.width}]'
            )
    lines += [f"  {ids[parent]} -> {ids[child]}" for parent, child in edges]
    return "\n".join([*lines, "}", ""])


def mermaid(nodes: Mapping[str, Node], edges: Sequence[tuple[str, str]]) -> str:
    """A Mermaid flowchart, with a subgraph for each plate."""
    ids = {name: f"n{number}" for number, name in enumerate(nodes)}
    lines = ["flowchart TD"]
    for number, (event, name, indent) in enumerate(_outline(nodes)):
        if event == "open":
            lines.append(f'{indent}subgraph plate{number} ["{_mermaid_text(name)}"]')
        elif event == "close":
            lines.append(f"{indent}end")
        else:
            node = nodes[name]
            label = "<br>".join(map(_mermaid_text, _label(name, node)))
            shape = f'(["{label}"])' if STYLES[node.role].rounded else f'["{label}"]'
            lines.append(f"{indent}{ids[name]}{shape}:::{node.role}")
    lines += [f"  {ids[parent]} --> {ids[child]}" for parent, child in edges]
    for role in dict.fromkeys(node.role for node in nodes.values()):
        style = STYLES[role]
        paint = f"fill:{style.fill},stroke:{style.stroke},stroke-width:{style.width}px,color:#111111"
        dashes = ",stroke-dasharray:5 3" if style.dashed else ""
        lines.append(f"  classDef {role} {paint}{dashes}")
    return "\n".join([*lines, ""])


def _label(name: str, node: Node) -> list[str]:
    """The lines of a label. These formats have no key, so the role is written out."""
    role = "" if node.role == "latent" else f"({STYLES[node.role].meaning})"
    return [name, *filter(None, (node.caption, role))]


def _outline(nodes: Mapping[str, Node]) -> Iterator[tuple[str, str, str]]:
    """(event, name, indent) for plates opening and closing around their nodes.

    Neither format can overlap two plates, so the smaller of a crossed pair is drawn in two pieces.
    """
    sizes = Counter(plate for node in nodes.values() for plate in node.plates)
    rank = {plate: place for place, (plate, _) in enumerate(sizes.most_common())}
    nesting = {name: sorted(node.plates, key=rank.__getitem__) for name, node in nodes.items()}
    opened: list[str] = []
    for name in sorted(nodes, key=nesting.__getitem__):
        while opened != nesting[name][: len(opened)]:
            yield "close", opened.pop(), "  " * (len(opened) + 1)
        for plate in nesting[name][len(opened) :]:
            opened.append(plate)
            yield "open", plate, "  " * len(opened)
        yield "node", name, "  " * (len(opened) + 1)
    while opened:
        yield "close", opened.pop(), "  " * (len(opened) + 1)


def _dot_text(text: str) -> str:
    # Graphviz expands both backslash sequences and HTML entities in a quoted label.
    return printable(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


def _mermaid_text(text: str) -> str:
    # A label may hold HTML, Markdown, icons and directives, so all else becomes a character code.
    # An underscore between two letters or digits starts no emphasis, and is kept for legibility.
    unsafe = r"[^\w ,]|(?<![^\W_])_|_(?![^\W_])|(?<=direction) "
    return re.sub(unsafe, lambda match: f"#{ord(match[0])};", printable(text)) or " "
