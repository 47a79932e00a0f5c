"""A program's text, without its comments and with the files that it includes."""

import os
import re
from pathlib import Path

from conjugo.errors import ConjugoError
from conjugo.files import PathArgument, as_path
from conjugo.programs import limits
from conjugo.programs.parsing import check_length, read_text
from conjugo.programs.tree import Place, ProgramError

_DEEPEST_INCLUDE = 10
_MOST_INCLUDES = 1000
_COMMENT_OR_TEXT = re.compile(r'"[^"\n]*"|//[^\n]*|#[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_INCLUDE = re.compile(r"""#include\s+(?:"([^"]+)"|<([^>]+)>|'([^']+)'|(\S+))\s*(?://.*)?""")


def _is_text(program: str) -> bool:
    return "{" in program and not ("\n" not in program and program.endswith(".stan"))


class Source:
    """`text` keeps each character at its column, and `place` finds a line's own file."""

    def __init__(self, program: PathArgument) -> None:
        if not isinstance(program, str | os.PathLike):
            raise ConjugoError(f"Expected a Stan program's path or text, but got a {type(program).__name__}.")
        self._lines: list[str] = []
        self._origins: list[tuple[str, int]] = []
        self._size = self._includes = 0
        if isinstance(program, str) and _is_text(program):
            self.name, self._folder = "The program", None
            self._add(program.replace("\r\n", "\n"), self.name, ())
        else:
            text = read_text(program, 4 * limits.MOST_CHARACTERS)
            self.name, self._folder = os.path.basename(program), as_path(program).parent
            self._add(text, self.name, (as_path(program),))
        self.text = "\n".join(self._lines)

    def place(self, line: int, column: int) -> Place:
        return Place(*self._origins[min(line, len(self._origins)) - 1], column)

    def _add(self, text: str, name: str, open_files: tuple[Path, ...]) -> None:
        self._size += len(text)
        check_length(self._size, name)
        directives: dict[int, tuple[int, str]] = {}
        line, counted = 1, 0

        def blanked(match: re.Match[str]) -> str:
            nonlocal line, counted
            found = match[0]
            line, counted = line + text.count("\n", counted, match.start()), match.start()
            if found.startswith("#include"):
                directives[line] = match.start() - text.rfind("\n", 0, match.start()), found.rstrip()
            elif found.startswith("/*") and not found[2:].endswith("*/"):
                place = Place(name, line, match.start() - text.rfind("\n", 0, match.start()))
                raise ProgramError(place, "at '/*'", "The comment never ends. Close it with */.")
            return found if found[0] == '"' else re.sub(r"[^\n]", " ", found)

        for number, content in enumerate(_COMMENT_OR_TEXT.sub(blanked, text).split("\n"), 1):
            self._lines.append(content)
            self._origins.append((name, number))
            if number in directives:
                column, directive = directives[number]
                try:
                    self._include(directive, open_files)
                except ProgramError:
                    raise
                except ConjugoError as error:
                    raise ProgramError(Place(name, number, column), "in #include", str(error)) from None

    def _include(self, directive: str, open_files: tuple[Path, ...]) -> None:
        match = _INCLUDE.fullmatch(directive)
        if match is None or "\0" in directive:
            raise ConjugoError("Expected the name of one file.")
        if self._folder is None:
            raise ConjugoError("A program given as text cannot read files. Pass the program's path.")
        name = next(filter(None, match.groups()))
        # Programs in R packages start the name with a slash, and mean their own folder.
        path = Path(os.path.realpath(self._folder / name.lstrip("/")))
        if not path.is_relative_to(self._folder):
            raise ConjugoError(
                f"{name} is outside the program's folder. Only files below it can be included."
            )
        self._includes += 1
        if path in open_files:
            raise ConjugoError(f"{name} includes itself.")
        if len(open_files) > _DEEPEST_INCLUDE or self._includes > _MOST_INCLUDES:
            raise ConjugoError(f"The limits are {_MOST_INCLUDES:,} files, {_DEEPEST_INCLUDE} deep.")
        self._add(read_text(path, 4 * limits.MOST_CHARACTERS), name, (*open_files, path))
