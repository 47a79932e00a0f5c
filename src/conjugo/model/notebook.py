"""Tables and sentences as HTML. Everything given is escaped, so users' text stays text."""

from collections.abc import Iterable, Sequence
from html import escape
from itertools import groupby

from conjugo.graphs.nodes import printable

Cell = str | tuple[str, str]  # a pair is a figure, and its interval below it
Part = str | Sequence[Sequence[Cell]]  # a line of text, or a table


def _text(text: str) -> str:
    return escape(printable(text))


def _cell(cell: Cell) -> str:
    return _text(cell) if isinstance(cell, str) else f"{_text(cell[0])}<br><small>{_text(cell[1])}</small>"


def table(lines: Sequence[Sequence[Cell]], *, numbers: bool = False) -> str:
    """A header and rows. A row of one cell spans the table, and columns with nothing in them go.

    Numbers never wrap, so a table that is too wide for the page scrolls.
    """
    full = [line for line in lines[1:] if len(line) > 1]
    kept = [at for at in range(len(lines[0])) if not at or any(line[at] for line in full)]
    wrapping = ";white-space:nowrap" if numbers else ""

    def row(line: Sequence[Cell], tag: str) -> str:
        if len(line) == 1:
            return f'<tr><td colspan="{len(kept)}" style="text-align:left">{_cell(line[0])}</td></tr>'
        styles = {at: f"text-align:{'right' if numbers and at else 'left'}{wrapping}" for at in kept}
        cells = (f'<{tag} style="{style}">{_cell(line[at])}</{tag}>' for at, style in styles.items())
        return f"<tr>{''.join(cells)}</tr>"

    body = "\n".join(row(line, "td") for line in lines[1:])
    # Any style sheet overrides this padding, and some notebooks have none for tables.
    whole = f'<table cellpadding="5"><thead>{row(lines[0], "th")}</thead><tbody>\n{body}\n</tbody></table>'
    return f'<div style="overflow-x:auto;margin:.5em 0">{whole}</div>' if body else ""


def sentences(lines: Iterable[str], *, code: bool = False) -> str:
    body = "\n".join(map(_text, lines))
    font = ";font-family:monospace" if code else ""
    return f'<p style="white-space:pre-wrap{font}">{body}</p>' if body else ""


def display(*parts: str) -> str:
    """The classes stop a notebook from reading the text between two dollar signs as mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def view(*parts: Part) -> str:
    """A result's notebook view, from its lines of text and its tables of numbers. Empty lines go."""
    pieces = []
    for is_text, run in groupby(filter(None, parts), lambda part: isinstance(part, str)):
        if is_text:
            pieces.append(sentences(map(str, run)))
        else:
            pieces += [table(lines, numbers=True) for lines in run]
    return display(*pieces)
