"""What MkDocs does for this manual: it runs the examples, typesets mathematics and labels tables."""

import html
import itertools
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from latex2mathml.converter import convert
from mkdocs.exceptions import PluginError

# MkDocs loads this file by its path, and restores sys.path afterwards.
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from scripts.manual import examples

FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.S)
TABLE = re.compile(r"<table>.*?</table>", re.S)
PHONE_COLUMNS = 44  # about as many letters as fit across a phone


def on_pre_build(**_):
    if subprocess.run([sys.executable, "-m", examples.__name__], cwd=examples.ROOT).returncode:
        raise PluginError("An example failed: see its traceback above.")


def on_page_markdown(markdown, **_):
    """Mark the place of each example's output, which must not itself be read as Markdown."""
    numbers = itertools.count()

    def marked(block):
        shown = block[0].replace("```bash run", "```bash", 1)
        return f"{shown}\n\n{block['indent']}<!-- output {next(numbers)} -->\n"

    return examples.BLOCK.sub(marked, markdown)


def on_page_content(content, page, **_):
    outputs = examples.outputs_of(page.file.content_string)
    content = label_tables(typeset(content))
    return re.sub(r"<!-- output (\d+) -->", lambda mark: examples.as_html(outputs[int(mark[1])]), content)


def typeset(content):
    """Browsers draw MathML themselves, so the site needs no script or font for it."""

    def mathml(formula):
        latex, is_block = html.unescape(formula[2]).strip(), formula[1] == "div"
        converted = convert(latex, display="block" if is_block else "inline")
        try:
            text = "".join(ElementTree.fromstring(converted).itertext())
        except ElementTree.ParseError as error:
            raise PluginError(f"Cannot typeset {latex}") from error
        if "\\" in text:  # the converter passes on a command that it does not know
            raise PluginError(f"Unknown command in {latex}")
        return f'<div class="formula">{converted}</div>' if is_block else converted

    return FORMULA.sub(mathml, content)


def label_tables(content):
    """A table too wide for a phone is shown there one row at a time, each cell under its column's name."""

    def plain(cell):
        return html.unescape(re.sub(r"<[^>]*>", "", cell))

    def labelled(table):
        names = [plain(cell) for cell in re.findall(r"<th\b[^>]*>(.*?)</th>", table[0], re.S)]
        cells = names + [plain(cell) for cell in re.findall(r"<td\b[^>]*>(.*?)</td>", table[0], re.S)]
        width = sum(max(map(len, cells[at :: len(names)])) + 3 for at in range(len(names)))
        if width <= PHONE_COLUMNS:
            return table[0]
        labels = itertools.cycle(map(html.escape, names))
        marked = re.sub(r"<td\b", lambda _: f'<td data-label="{next(labels)}"', table[0])
        return f'<div class="wide">{marked}</div>'

    return TABLE.sub(labelled, content)
