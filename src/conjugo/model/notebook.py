"""Tables and sentences as HTML. Everything given is escaped, so users' text stays text."""

from collections.abc import Iterable, Sequence
from html import escape

from conjugo.graphs.nodes import printable


def _text(text: str) -> str:
    return escape(printable(text))


def table(lines: Sequence[Sequence[str]], *, numbers: bool = False) -> str:
    """A header and rows. A row of one cell spans the table, and columns with nothing in them go."""
    full = [line for line in lines[1:] if len(line) > 1]
    kept = [at for at in range(len(lines[0])) if not at or any(line[at] for line in full)]

    def row(line: Sequence[str], tag: str) -> str:
        if len(line) == 1:
            return f'<tr><td colspan="{len(kept)}" style="text-align:left">{_text(line[0])}</td></tr>'
        sides = {at: "right" if numbers and at else "left" for at in kept}
        cells = (f'<{tag} style="text-align:{side}">{_text(line[at])}</{tag}>' for at, side in sides.items())
        return f"<tr>{''.join(cells)}</tr>"

    body = "\n".join(row(line, "td") for line in lines[1:])
    return f"<table><thead>{row(lines[0], 'th')}</thead><tbody>\n{body}\n</tbody></table>" if body else ""


def sentences(lines: Iterable[str], *, code: bool = False) -> str:
    body = "\n".join(map(_text, lines))
    font = ";font-family:monospace" if code else ""
    return f'<p style="white-space:pre-wrap{font}">{body}</p>' if body else ""


def display(*parts: str) -> str:
    """The classes stop a notebook from reading the text between two dollar signs as mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
