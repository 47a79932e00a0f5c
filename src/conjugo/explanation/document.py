"""An explanation: sections of sentences, equations and tables, for a terminal, a browser or LaTeX."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape

from conjugo.explanation.formula import Formula
from conjugo.explanation.notation import LATEX, MATHML, PLAIN, latex_text
from conjugo.graphs.nodes import printable
from conjugo.model import notebook
from conjugo.results.summary import format_table

_WIDTH = 100
_LINE = "display:flex;flex-wrap:wrap;align-items:baseline;gap:.4em .1em;margin:.3em 0 .3em 1em;padding:.2em 0"


@dataclass(frozen=True, eq=False)
class Equation:
    """`left`, then `relation`, then `sides` that are equal to one another."""

    left: Formula
    sides: Sequence[Formula]
    relation: str = "="
    note: str = ""

    def _steps(self) -> Iterator[tuple[str, Formula]]:
        """A side that reads the same as the one before it is left out."""
        last = PLAIN.write(self.left)
        for at, side in enumerate(self.sides):
            if (text := PLAIN.write(side)) != last:
                yield "=" if at else self.relation, side
            last = text

    def __str__(self) -> str:
        left = PLAIN.write(self.left)
        steps = [PLAIN.sign(relation) + PLAIN.write(side) for relation, side in self._steps()]
        fits = len(left) + sum(map(len, steps)) <= _WIDTH
        text = left + ("" if fits else "\n" + " " * min(len(left), 24)).join(steps)
        return f"{text}   ({printable(self.note)})" if self.note else text

    def html(self) -> str:
        """Each side is a formula of its own, so that a narrow page breaks the line between them."""
        steps = ["<mrow></mrow>" + MATHML.sign(sign) + MATHML.write(side) for sign, side in self._steps()]
        pieces = [MATHML.write(self.left), *steps]
        body = "".join(f'<math displaystyle="true" style="font-size:1.1em">{one}</math>' for one in pieces)
        if self.note:
            body += f'<span style="opacity:.7;margin-left:1em">{escape(printable(self.note))}</span>'
        return f'<div style="overflow:auto hidden"><div style="{_LINE}">{body}</div></div>'

    def latex(self) -> str:
        steps = [f"{LATEX.sign(relation)} {LATEX.write(side)}" for relation, side in self._steps()]
        body = (" \\\\\n  &" if "\n" in str(self) else " ").join(steps)
        note = rf" \qquad \text{{{latex_text(self.note)}}}" if self.note else ""
        return f"\\begin{{align*}}\n{LATEX.write(self.left)} &{body}{note}\n\\end{{align*}}"


@dataclass(frozen=True)
class Table:
    """A header and rows of numbers."""

    lines: Sequence[Sequence[str]]

    def __str__(self) -> str:
        return format_table(self.lines)

    def html(self) -> str:
        return notebook.table(self.lines, numbers=True)

    def latex(self) -> str:
        body = " \\\\\n".join(" & ".join(map(latex_text, line)) for line in self.lines)
        return f"\\begin{{tabular}}{{l{'r' * (len(self.lines[0]) - 1)}}}\n{body}\n\\end{{tabular}}"


Item = str | Equation | Table


@dataclass
class Section:
    title: str
    items: Sequence[Item] = ()

    def __str__(self) -> str:
        parts = [
            textwrap.fill(printable(item), _WIDTH, break_long_words=False, break_on_hyphens=False)
            if isinstance(item, str)
            else textwrap.indent(str(item), "    ")
            for item in self.items
        ]
        title = printable(self.title)
        return "\n".join([title, "-" * len(title), *parts])

    def html(self) -> str:
        parts = (notebook.sentences([item]) if isinstance(item, str) else item.html() for item in self.items)
        return f"<h3>{escape(printable(self.title))}</h3>\n" + "\n".join(parts)

    def latex(self) -> str:
        parts = ("\n" + latex_text(item) if isinstance(item, str) else item.latex() for item in self.items)
        return "\n".join([f"\\subsection*{{{latex_text(self.title)}}}", *parts])


class Explanation:
    """How an answer was reached, in symbols and then in numbers.

    It prints as plain text, and a notebook typesets it. `html()` and `latex()` give it for other documents.
    """

    def __init__(self, sections: Sequence[Section]) -> None:
        self.sections = [section for section in sections if section.items]

    def html(self) -> str:
        """A fragment with MathML, which needs no script and no network."""
        return "\n".join(section.html() for section in self.sections)

    def latex(self) -> str:
        """The body of a document that loads amsmath."""
        return "\n\n".join(section.latex() for section in self.sections)

    def __repr__(self) -> str:
        return "\n\n".join(map(str, self.sections))

    def _repr_html_(self) -> str:
        return notebook.display(self.html())
