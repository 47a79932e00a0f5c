"""Machine code kept on disk. It is run only if it is whole and nobody else could have written it."""

import hashlib
import os
import re
import stat
import sys
from functools import cache
from pathlib import Path

import llvmlite

from conjugo.errors import ConjugoError
from conjugo.files import replacing
from conjugo.native.machine import host

_PACKAGE = Path(__file__).parent.parent
_IMPORT = re.compile(r"\n *from conjugo([\w.]*) import (\([^)]*|.*)")
_DIGEST_BYTES = 32


def version(sources: list[Path]) -> str:
    """A hash that changes with the processor, LLVM, `sources` and the modules that they import."""
    digest = hashlib.sha256(repr((host(), llvmlite.__version__)).encode())
    for _, text in sorted(_with_imports(sources).items()):
        digest.update(text)
    return digest.hexdigest()[:24]


def place(name: str, version: str) -> Path:
    return folder() / f"{name}-{version}.bin"


def read(path: Path) -> bytes | None:
    """The cached bytes, unless they are absent, damaged or open to other users."""
    try:
        if not _is_protected(path.parent.stat()):
            return None
        with path.open("rb") as file:
            # The open file is checked, since its name could be given to another in between.
            if not _is_protected(os.fstat(file.fileno())):
                return None
            digest, content = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    return content if digest == _digest(path, content) else None


def write(path: Path, content: bytes) -> None:
    """Keep `content` for every user to read, or say why it cannot be kept."""
    parent = path.parent
    try:
        if not parent.is_dir():
            parent.mkdir(0o755, parents=True, exist_ok=True)
            parent.chmod(0o755)  # whatever the umask
        if not _is_protected(parent.stat()):
            _warn(
                f"another user can write to {parent}, so no code is loaded from it and every process will "
                "compile again. Set CONJUGO_CACHE_DIR to a folder of your own, or, if this one is yours, "
                "run chmod go-w on it."
            )
            return
        with replacing(path, mode=0o644) as draft:
            draft.write_bytes(_digest(path, content) + content)
    except (OSError, ConjugoError):
        _warn(
            f"cannot write to {parent}, so every process will compile again. Set CONJUGO_CACHE_DIR to a "
            "folder that has room and that you can write to."
        )


def folder() -> Path:
    if chosen := os.environ.get("CONJUGO_CACHE_DIR"):
        return Path(chosen)
    from platformdirs import user_cache_path

    return user_cache_path("conjugo")


def _digest(path: Path, content: bytes) -> bytes:
    """With the file's name, so that one kernel's code never runs in place of another's."""
    return hashlib.sha256(path.name.encode() + content).digest()


def _is_protected(status: os.stat_result) -> bool:
    """Whether only its owner can write to it, and that is this user, root or whoever installed conjugo.

    The last two could change conjugo itself. Windows has no such bits: a user's own folder is private there.
    """
    if sys.platform == "win32":
        return True
    owners = os.geteuid(), 0, _PACKAGE.stat().st_uid
    return status.st_uid in owners and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


@cache
def _warn(message: str) -> None:
    print(f"conjugo: {message}", file=sys.stderr)


def _with_imports(sources: list[Path]) -> dict[str, bytes]:
    """The text of these files, and of every module of the package that they import, directly or not."""
    texts: dict[str, bytes] = {}
    waiting = list(map(str, sources))
    while waiting:
        if (source := waiting.pop()) not in texts:
            with open(source, "rb") as file:
                texts[source] = file.read()
            waiting += _imported_files(texts[source], _PACKAGE)
    return texts


@cache
def _imported_files(text: bytes, package: Path) -> list[str]:
    files = []
    for dotted, names in set(_IMPORT.findall("\n" + text.decode())):
        origin = os.path.join(package, *dotted.split(".")[1:])
        if not os.path.isdir(origin):
            files.append(f"{origin}.py")
            continue
        for name in re.findall(r"(\w+)(?: as \w+)?", names):
            choices = [f"{name}.py"], [name, "__init__.py"], ["__init__.py"]
            files.append(next(filter(os.path.exists, (os.path.join(origin, *parts) for parts in choices))))
    return files
