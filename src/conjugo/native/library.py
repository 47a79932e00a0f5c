"""Kernel libraries: Python compiled by Numba once, then loaded as object code without Numba."""

import ctypes
import hashlib
import json
import os
import re
import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite.binding import ffi

from conjugo.errors import ConjugoError
from conjugo.files import write_file
from conjugo.native.machine import Code, host

_PACKAGE = Path(__file__).parent.parent
_C_TYPES: dict[str, Any] = {"float64": ctypes.c_double, "int64": ctypes.c_int64, "void": None}
_IMPORT = re.compile(r"^ *from conjugo([\w.]*) import (\([^)]*|.*)", re.MULTILINE)
_building = threading.RLock()
_libraries: dict[str, "Library"] = {}  # never dropped, since compiled programs hold their addresses
_BUILD_SCRIPT = """
import sys
from conjugo.native.export import build_library
code = build_library(sys.argv[1])
print("\\n" + code.hex(), end="")
"""


def _pause_compiling() -> None:
    """A child forked while another thread compiles would wait for that thread's locks for ever."""
    _building.acquire()
    ffi.lib._lock.__enter__()


def _resume_compiling() -> None:
    ffi.lib._lock.__exit__()
    _building.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_pause_compiling, after_in_parent=_resume_compiling, after_in_child=_resume_compiling
    )


def _cache_folder() -> Path:
    if chosen := os.environ.get("CONJUGO_CACHE_DIR"):
        return Path(chosen)
    from platformdirs import user_cache_path

    return user_cache_path("conjugo")


def _with_imports(sources: list[Path]) -> dict[Path, str]:
    """The text of these files, and of every module of the package that they import, directly or not."""
    texts: dict[Path, str] = {}
    waiting = list(sources)
    while waiting:
        if (source := waiting.pop()) not in texts:
            texts[source] = source.read_text(encoding="utf-8")
            for dotted, names in set(_IMPORT.findall(texts[source])):
                origin = _PACKAGE.joinpath(*dotted.split("."))
                if not origin.is_dir():
                    waiting.append(origin.with_suffix(".py"))
                    continue
                for name in re.findall(r"(\w+)(?: as \w+)?", names):
                    choices = origin / f"{name}.py", origin / name / "__init__.py", origin / "__init__.py"
                    waiting.append(next(choice for choice in choices if choice.exists()))
    return texts


def _cache_file(name: str, sources: list[Path]) -> Path:
    digest = hashlib.sha256(repr((host(), llvmlite.__version__)).encode())
    builders = [Path(__file__).with_name(f"{module}.py") for module in ("library", "machine", "export")]
    for _, text in sorted(_with_imports([*sources, *builders]).items()):
        digest.update(text.encode())
    return _cache_folder() / f"{name}-{digest.hexdigest()[:24]}.bin"


def _read(path: Path) -> bytes | None:
    """The cached bytes, unless they are absent or damaged: damaged machine code must never run."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    return stored[32:] if hashlib.sha256(stored[32:]).digest() == stored[:32] else None


def _write(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file(path, hashlib.sha256(content).digest() + content)
    except (OSError, ConjugoError):
        print(
            f"conjugo: cannot write to {path.parent}, so every process will compile again. Set "
            "CONJUGO_CACHE_DIR to a folder that has room and that you can write to.",
            file=sys.stderr,
        )


@cache
def _explain_wait() -> None:
    print(
        "conjugo: compiling native code for this processor. This takes a few seconds and happens once.",
        file=sys.stderr,
    )


def cached_code(name: str, sources: list[Path], build: Callable[[], bytes]) -> bytes:
    """What `build` returns, kept on disk until the processor, LLVM, `sources` or their imports change."""
    path = _cache_file(name, sources)
    with _building:
        if (content := _read(path)) is None:
            _explain_wait()
            content = build()
            _write(path, content)
    return content


class Library:
    """The exported kernels of one module, as addresses and as callables that release the GIL."""

    def __init__(self, content: bytes) -> None:
        header, _, object_code = content.partition(b"\n")
        self._code = Code(object_code)
        self._functions = {
            name: ctypes.CFUNCTYPE(*(_C_TYPES.get(kind, ctypes.c_void_p) for kind in signature))(
                self.address(name)
            )
            for name, signature in json.loads(header).items()
        }

    def address(self, name: str) -> int:
        return self._code.address(f"conjugo_{name}")

    def call(self, name: str, *arguments: Any) -> Any:
        """Run a kernel. A NumPy array is passed as a pointer, so it must be contiguous."""
        return self._functions[name](*(_pass(argument) for argument in arguments))


def _pass(argument: Any) -> Any:
    if not getattr(argument, "ndim", 0):
        return argument
    if not argument.flags.c_contiguous:
        raise TypeError("a native kernel needs a contiguous array")
    return argument.ctypes.data


def _build_in_child(module: str) -> bytes:
    """Compile in another process, so that Numba and its settings stay apart from the user's.

    Numba's own optimiser is off: the linked library is optimised once, which takes 40% less time in all.
    """
    import subprocess

    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= {"NUMBA_OPT": "0", "PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))}
    command = [sys.executable, "-P", "-c", _BUILD_SCRIPT, module]
    child = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
    if child.returncode:
        raise RuntimeError(f"could not compile {module}:\n{child.stderr}")
    # A pipe needs no room on disk. The code is the last line, as start-up files may print others.
    return bytes.fromhex(child.stdout.rpartition("\n")[2])


def load_library(module: str) -> Library:
    """The kernels that `module` exports, compiled only if its folder or their imports have changed."""
    if module not in _libraries:
        sources = list(_PACKAGE.joinpath(*module.split(".")[1:-1]).glob("*.py"))
        with _building:
            if module not in _libraries:
                _libraries[module] = Library(cached_code(module, sources, lambda: _build_in_child(module)))
    return _libraries[module]
