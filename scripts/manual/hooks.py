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
TABLE = re.compile(r"<table(?: cellpadding[^>]*)?>.*?</table>", re.S)
ROW = re.compile(r"<tr\b.*?</tr>", re.S)
CELL = re.compile(r"<t[hd]\b[^>]*>(.*?)</t[hd]>", re.S)
PHONE_COLUMNS, PAGE_COLUMNS = 40, 115  # about as many letters as fit across each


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
    content = re.sub(r"<!-- output (\d+) -->", lambda mark: as_html(outputs[int(mark[1])]), typeset(content))
    return TABLE.sub(lambda table: fit_table(table[0]), content)


def as_html(output):
    """Lines in columns keep their alignment. Sentences wrap, and so do lines too long for any screen."""
    lines = [
        html.escape(line)
        if "  " in line and len(line) <= PAGE_COLUMNS
        else f"<span>{html.escape(line)}</span>"
        for line in output["text"].splitlines()
    ]
    printed = "<pre><code>{}</code></pre>".format("\n".join(lines)) if lines else ""
    shown = printed + output["html"]
    return f'<div class="output" data-search-exclude>{shown}</div>' if shown else ""


def mathml(latex, display):
    # The converter sets one upright letter in italics, and leaves no space around these operators.
    converted = convert(re.sub(r"\\mathrm\{(\w)\}", r"\\text{\1}", latex), display=display)
    converted = converted.replace("<mi>&#x0007E;</mi>", "<mo>&#x0223C;</mo>")
    converted = re.sub(
        r"<m[io]>(log|exp|min|max)</m[io]>", r'<mo lspace="0.1em" rspace="0.15em">\1</mo>', converted
    )
    try:
        text = "".join(ElementTree.fromstring(converted).itertext())
    except ElementTree.ParseError as error:
        raise PluginError(f"Cannot typeset {latex}") from error
    if "\\" in text:  # the converter passes on a command that it does not know
        raise PluginError(f"Unknown command in {latex}")
    return converted


def typeset(content):
    """Browsers draw MathML themselves. They do not break its lines, so a display is split at each \\quad."""

    def replaced(formula):
        latex = html.unescape(formula[2]).strip()
        if formula[1] == "span":
            return mathml(latex, "inline")
        parts = [mathml(part, "block") for part in latex.split(r"\quad")]
        return f'<div class="formula">{"".join(parts)}</div>'

    return FORMULA.sub(replaced, content)


def fit_table(table):
    """A table too wide for a phone is shown there one row at a time, each cell under its column's name."""
    rows = [
        [html.unescape(re.sub(r"<[^>]*>", "", cell)) for cell in CELL.findall(row)]
        for row in ROW.findall(table)
    ]
    columns = itertools.zip_longest(*rows, fillvalue="")
    if "<th" not in table or sum(max(map(len, column)) + 3 for column in columns) <= PHONE_COLUMNS:
        return table

    def labelled(row):
        names = map(html.escape, rows[0])
        return re.sub(r"<td\b", lambda _: f'<td data-label="{next(names, "")}"', row[0])

    def breakable(name):
        return re.sub(r"([._])", r"\1<wbr>", name[0])

    table = re.sub(r"(?<=<code>)[\w.]{24,}", breakable, table)
    return f'<div class="wide">{ROW.sub(labelled, table)}</div>'
