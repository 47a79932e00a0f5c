"""Reading and writing the Bayesian Interchange Format (BIF), version 0.15."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod

import numpy as np

from conjugo.errors import ConjugoError, unknown_name
from conjugo.network.states import States
from conjugo.network.variable import Variable, given, row_codes, table_shape

QUOTED = r'"(?:[^"\\]|\\.)*+"'
COMMENT = r"//[^\n]*+|/\*.*?\*/"
BLANK = re.compile(rf"(?:\s++|{COMMENT})*+", re.DOTALL)
# Everything up to the next brace or semicolon. A comment that never ends stops the match.
CLAUSE = re.compile(rf'(?:{QUOTED}|{COMMENT}|[^"/{{}};]++|/(?!\*))*+', re.DOTALL)
# Free text: slashes start no comment, and a lone quote is just a character.
PROPERTY = re.compile(r'property\b(?:"[^"\n]*+"|"[^"]*+"(?=\s*;)|[^;])*+;', re.IGNORECASE)
WORD = re.compile(rf'{QUOTED}|[,|]|[^\s,|"]+', re.DOTALL)
KEYWORDS = {"network", "variable", "probability", "property", "type", "discrete", "default", "table"}


@dataclass
class Contents:
    """What a file declares. Tables have an axis for each parent, then one for the variable."""

    name: str = "unknown"
    states: dict[str, States] = field(default_factory=dict)
    parents: dict[str, list[str]] = field(default_factory=dict)
    tables: dict[str, np.ndarray] = field(default_factory=dict)


class _Reader:
    """A cursor over the text. `start` is where the clause in hand began, for error messages."""

    def __init__(self, text: str):
        self.text, self.position, self.start = text, 0, 0

    def more(self, closer: str = "") -> bool:
        """Skip blanks, comments, properties and stray semicolons; False at the closer, which is consumed."""
        while True:
            self.start = self.position = self._end_of(BLANK)
            if match := PROPERTY.match(self.text, self.position):
                self.position = match.end()
            elif self.text.startswith(";", self.position):
                self.position += 1
            elif self.text[self.position : self.position + 1] == closer:
                self.position += len(closer)
                return False
            else:
                return True

    def clause(self, closer: str) -> str:
        """The text up to the closer, without its comments."""
        end = self._end_of(CLAUSE)
        if not self.text.startswith(closer, end):
            found = repr(self.text[end : end + 20]) if end < len(self.text) else "the end of the file"
            raise ConjugoError(
                f"Expected {closer!r}, but found {found}. Check that this is a whole BIF file."
            )
        text, self.position = self.text[self.position : end], end + 1
        return re.sub(f"({QUOTED})|{COMMENT}", lambda match: match[1] or " ", text, flags=re.DOTALL).strip()

    def _end_of(self, pattern: re.Pattern[str]) -> int:
        match = pattern.match(self.text, self.position)
        return match.end() if match else self.position


def parse(text: str, source: str) -> Contents:
    """Read BIF text; `source` names it in errors."""
    reader, contents = _Reader(text), Contents()
    try:
        for start, header, entries in _blocks(reader, contents):
            reader.start = start
            _add_table(reader, contents, header, entries)
    except ConjugoError as error:
        line = text.count("\n", 0, reader.start) + 1
        raise ConjugoError(f"In {source}, line {line}: {error}") from None
    if not contents.states:
        raise ConjugoError(f"There are no variables in {source}. Check that it is in the BIF format.")
    return contents


def _blocks(reader: _Reader, contents: Contents) -> list[tuple[int, str, list[tuple[int, str]]]]:
    """Read the declarations, and return the probability blocks, which may come before them."""
    blocks = []
    while reader.more():
        start = reader.start
        header = re.fullmatch(r"(?is)(network|variable|probability)\b\s*(.*)", reader.clause("{"))
        if not header:
            raise ConjugoError("Expected a block that starts with network, variable or probability.")
        if header[1].lower() == "variable":
            _add_variable(reader, contents, _names(header[2], 1))
            continue
        entries = []
        while reader.more("}"):
            entries.append((reader.start, reader.clause(";")))
        if header[1].lower() == "network":
            contents.name = " ".join(_names(header[2])) or contents.name
        else:
            blocks.append((start, header[2], entries))
    return blocks


def _add_variable(reader: _Reader, contents: Contents, names: Sequence[str]) -> None:
    if len(names) != 1:
        raise ConjugoError("A variable needs one name. Put it in double quotes if it holds a comma.")
    name = names[0]
    while reader.more("}"):
        if name in contents.states:
            raise ConjugoError(f"The variable {name!r} is declared twice. Remove one declaration.")
        kind = re.fullmatch(r"(?i)type\s+discrete\s*\[\s*(\d{1,9})\s*\]", reader.clause("{"))
        if not kind:
            raise ConjugoError(f"Expected 'type discrete [ N ] {{ states }};' for {name!r}.")
        labels = _names(reader.clause("}"), int(kind[1]))
        if len(labels) != int(kind[1]):
            raise ConjugoError(
                f"{name!r} declares {kind[1]} states but lists {len(labels)}. Make them agree."
            )
        contents.states[name] = States(name, labels)
    if name not in contents.states:
        raise ConjugoError(f"The variable {name!r} has no states. Add 'type discrete [ N ] {{ states }};'.")


def _family(header: str, declared: Mapping[str, States]) -> list[States]:
    """The parents and then the child, from `( child | a, b )` or `( child a b )`."""
    inside = re.fullmatch(rf'(?s)\(((?:{QUOTED}|[^"|])*)(?:\|(.*))?\)', header)
    names = []
    for part in inside.groups("") if inside else ():
        whole = _names(part, 1)
        names += whole if all(name in declared for name in whole) else _names(part)
    if not names:
        raise ConjugoError("Expected 'probability ( child | parent, parent )'.")
    for name in names:
        if name not in declared:
            raise unknown_name("variable", name, declared)
    return [declared[name] for name in [*names[1:], names[0]]]


def _add_table(reader: _Reader, contents: Contents, header: str, entries: Sequence[tuple[int, str]]) -> None:
    *parents, own = family = _family(header, contents.states)
    if own.name in contents.tables:
        raise ConjugoError(f"{own.name!r} has two probability blocks. Remove one.")
    shape, block_start = table_shape(family), reader.start
    table, filled, default = np.zeros(shape), np.zeros(shape[:-1], dtype=bool), None
    for start, entry in entries:
        reader.start = start
        parts = re.fullmatch(r"(?is)(?:(table)|(default)|\((.*)\))([^()]*)", entry)
        if not parts:
            raise ConjugoError(f"Expected 'table', 'default' or '(states)' in the table of {own.name!r}.")
        numbers = _numbers(parts[4], prod(shape) if parts[1] else len(own), own.name)
        if parts[2]:
            repeated, default = default is not None, numbers
        elif parts[1]:  # the child varies slowest, and the last parent fastest
            repeated = bool(filled.any())
            table[...], filled[...] = numbers.reshape(len(own), -1).T.reshape(shape), True
        else:
            row = row_codes(parents, own, _names(parts[3], len(parents)))
            repeated = bool(filled[row])
            table[row], filled[row] = numbers, True
        if repeated:
            raise ConjugoError(f"This entry repeats an earlier one in the table of {own.name!r}. Remove one.")
    reader.start = block_start
    if default is not None:
        np.copyto(table, default, where=~filled[..., None])
    elif not filled.all():
        absent = given(parents, [int(code) for code in np.unravel_index(filled.argmin(), filled.shape)])
        raise ConjugoError(f"The table of {own.name!r} has no row{absent}. Add it, or a 'default' entry.")
    contents.parents[own.name] = [states.name for states in parents]
    contents.tables[own.name] = table


def _numbers(text: str, expected: int, name: str) -> np.ndarray:
    try:
        numbers = np.array(text.replace(",", " ").split(), dtype=float)
    except ValueError as error:
        raise ConjugoError(f"The table of {name!r} must hold numbers ({error}).") from None
    if len(numbers) != expected:
        raise ConjugoError(f"This entry in the table of {name!r} has {len(numbers)} numbers, not {expected}.")
    return numbers


def _names(text: str, expected: int | None = None) -> list[str]:
    """Names apart by commas or blanks. Where commas do the separating, a bare name may hold blanks."""
    words = WORD.findall(text)
    joining = "," in words or expected == 1
    names: list[str] = []
    after_bare = False
    for word in words:
        bare = word not in ",|" and not word.startswith('"')
        if bare and after_bare and joining:
            names[-1] += f" {word}"
        elif word not in ",|":
            names.append(word if bare else re.sub(r'\\([\\"])', r"\1", word[1:-1]))
        after_bare = bare
    return names


def render(name: str, variables: Mapping[str, Variable]) -> str:
    """BIF text that reads back to the same numbers."""
    states = {key: [_quote(str(label)) for label in item.states.labels] for key, item in variables.items()}
    lines = [f"network {_quote(name)} {{", "}"]
    for key, labels in states.items():
        kind = f"  type discrete [ {len(labels)} ] {{ {', '.join(labels)} }};"
        lines += [f"variable {_quote(key)} {{", kind, "}"]
    for key, variable in variables.items():
        parents = variable.family[:-1]
        above = f" | {', '.join(map(_quote, parents))}" if parents else ""
        lines.append(f"probability ( {_quote(key)}{above} ) {{")
        rows = variable.table.reshape(-1, len(variable.states)).tolist()
        for labels_above, row in zip(product(*(states[parent] for parent in parents)), rows, strict=True):
            entry = f"({', '.join(labels_above)})" if parents else "table"
            lines.append(f"  {entry} {', '.join(map(repr, row))};")
        lines.append("}")
    return "\n".join([*lines, ""])


def _quote(name: str) -> str:
    if re.fullmatch(r"[\w.-]+", name) and name.lower() not in KEYWORDS:
        return name
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'
