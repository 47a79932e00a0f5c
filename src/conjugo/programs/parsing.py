"""Reading files as text, and text by a grammar."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from conjugo.errors import ConjugoError, listed
from conjugo.files import PathArgument, as_path
from conjugo.programs import limits, tree
from conjugo.programs.tree import Place, ProgramError


def read_text(path: PathArgument, most_bytes: int) -> str:
    file = as_path(path)
    try:
        if not file.is_file():
            raise ConjugoError(f"There is no file {str(path)!r}. Check the name and the working folder.")
        if file.stat().st_size > most_bytes:
            raise ConjugoError(f"{path} is larger than the limit of {most_bytes:,} bytes.")
        content = file.read_bytes()
    except OSError as error:
        raise ConjugoError(f"Cannot read {path}: {error.strerror}.") from None
    encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    # Only comments and messages can hold other than ASCII, so a wrong guess there does no harm.
    return content.decode(encoding, "replace").replace("\r\n", "\n").replace("\r", "\n")


def check_length(characters: int, file: str) -> None:
    if characters > limits.MOST_CHARACTERS:
        problem = f"The program has more than {limits.MOST_CHARACTERS:,} characters, which is the limit."
        raise ProgramError(Place(file, 1, 1), "at the start", problem)


def new_parser(grammar: Path, **options: Any) -> Any:
    import lark

    return lark.Lark(grammar.read_text("utf-8"), parser="lalr", **options)


def _expected(parser: Any, names: set[str]) -> str:
    def shown(name: str) -> str:
        if name == "$END":
            return "the end"
        pattern = parser.get_terminal(name).pattern
        return repr(pattern.value) if pattern.type == "str" else f"a {name.lower().replace('_', ' ')}"

    return listed(sorted(map(shown, names)), 8)


class TokenError(Exception):
    """A fault at a token, which `parse` gives its place."""

    def __init__(self, token: Any, problem: str) -> None:
        self.token, self.problem = token, problem


def parse(parser: Any, text: str, transformer: Any, place: Callable[[int, int], Place]) -> Any:
    """The text's tree, transformed. `place` turns a line and a column of the text into those of a file."""
    from lark.exceptions import UnexpectedCharacters, UnexpectedToken, VisitError

    try:
        try:
            return transformer.transform(parser.parse(text))
        except VisitError as error:
            raise error.orig_exc from None
    except UnexpectedCharacters as error:
        where = place(error.line, error.column)
        raise ProgramError(where, f"at {error.char!r}", "It is not allowed here.") from None
    except UnexpectedToken as error:
        token, problem = error.token, f"Expected one of {_expected(parser, error.expected)}."
    except TokenError as error:
        token, problem = error.token, error.problem
    found = "the end" if token.type == "$END" else repr(str(token)[:40])
    raise ProgramError(place(token.line or 1, token.column or 1), f"at {found}", problem)


def check_depth(root: tree.Node) -> None:
    for node, depth in tree.descendants(root):
        if depth > limits.DEEPEST:
            problem = f"It is nested more than {limits.DEEPEST} deep, which is the limit."
            raise ProgramError(node.place, tree.construct(node), problem)
