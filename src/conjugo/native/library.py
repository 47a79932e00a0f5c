"""Kernels: Python compiled by Numba once, then loaded as object code without Numba."""

import ctypes
import functools
import os
import re
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from llvmlite.binding import ffi

from conjugo.native import cache
from conjugo.native.machine import Code

_NATIVE = Path(__file__).parent
_C_TYPES: dict[str, Any] = {"float64": ctypes.c_double, "int64": ctypes.c_int64, "void": None}
_EXPORT = re.compile(r"^@export\(.*?^def (\w+)", re.MULTILINE | re.DOTALL)
_building = threading.RLock()
_libraries: dict[str, "Library"] = {}  # never dropped, since compiled programs hold their addresses
_expected: list[tuple[str, str]] = []
_has_compiled = False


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


class _Kernel:
    def __init__(self, content: bytes, name: str) -> None:
        signature, _, object_code = content.partition(b"\n")
        self._code = Code(object_code)
        self.address = self._code.address(f"conjugo_{name}")
        types = [_C_TYPES.get(kind, ctypes.c_void_p) for kind in signature.decode().split()]
        self.function = ctypes.CFUNCTYPE(*types)(self.address)


class Library:
    """The exported kernels of one module. Each is loaded, or compiled, when it is first needed."""

    def __init__(self, module: str) -> None:
        self._module = module
        folder = _NATIVE.parent.joinpath(*module.split(".")[1:-1])
        self._version = cache.version([*folder.glob("*.py"), _NATIVE / "export.py"])
        self._kernels: dict[str, _Kernel] = {}

    def address(self, name: str) -> int:
        return self._kernel(name).address

    def call(self, name: str, *arguments: Any) -> Any:
        """Run a kernel without the GIL. A NumPy array is passed as a pointer, so it must be contiguous."""
        return self._kernel(name).function(*(_pass(argument) for argument in arguments))

    def place(self, name: str) -> Path:
        return cache.place(f"{self._module}.{name}", self._version)

    def request(self, name: str) -> Callable[[], bytes]:
        """Start compiling a kernel unless it is cached. The function returned waits for its code."""
        path = self.place(name)
        if (content := cache.read(path)) is not None:
            return lambda: content
        from conjugo.native import workers  # only a first fit needs processes and queues

        answer = workers.submit(self._module, name, functools.partial(cache.write, path))
        _begin_compiling()
        return answer.result

    def _kernel(self, name: str) -> _Kernel:
        if name not in self._kernels:
            self._kernels.setdefault(name, _Kernel(self.request(name)(), name))
        return self._kernels[name]


def _pass(argument: Any) -> Any:
    if not getattr(argument, "ndim", 0):
        return argument
    if not argument.flags.c_contiguous:
        raise TypeError("a native kernel needs a contiguous array")
    return argument.ctypes.data


def load_library(module: str, *names: str) -> Library:
    """The kernels that `module` exports. Those named are made ready now, side by side."""
    if module not in _libraries:
        _libraries.setdefault(module, Library(module))
    library = _libraries[module]
    missing = [name for name in names if name not in library._kernels]
    for name in missing:
        library.request(name)
    for name in missing:
        library.address(name)
    return library


def expect_kernels(module: str, *names: str) -> None:
    """Say what will soon be needed. If anything else has to be compiled, these are compiled meanwhile."""
    with _building:
        new = [name for name in names if (module, name) not in _expected]
        _expected.extend((module, name) for name in new)
    if _has_compiled:
        for name in new:
            load_library(module).request(name)


def _begin_compiling() -> None:
    global _has_compiled
    with _building:
        if _has_compiled:
            return
        _has_compiled = True
        expected = list(_expected)
    print(
        "conjugo: compiling native code for this processor. This takes a few seconds and happens once.",
        file=sys.stderr,
    )
    for module, name in expected:
        load_library(module).request(name)


def cached_code(name: str, sources: list[Path], build: Callable[[], bytes]) -> bytes:
    """What `build` returns, kept on disk until the processor, LLVM, `sources` or their imports change."""
    path = cache.place(name, cache.version([*sources, _NATIVE / "machine.py"]))
    if (content := cache.read(path)) is None:
        _begin_compiling()
        content = build()
        cache.write(path, content)
    return content


def compile_all_kernels() -> bool:
    """Whether the cache then holds them all."""
    kernels = [(load_library(module), name) for module, names in exported_kernels().items() for name in names]
    for wait in [library.request(name) for library, name in kernels]:
        wait()
    return all(cache.read(library.place(name)) for library, name in kernels)


def exported_kernels() -> dict[str, list[str]]:
    """The names of every kernel, by module. They are read from the source, which spares loading Numba."""
    found = {}
    for source in sorted(_NATIVE.parent.glob("**/kernels/**/*.py")):
        if names := _EXPORT.findall(source.read_text(encoding="utf-8")):
            found[".".join(source.relative_to(_NATIVE.parent.parent).with_suffix("").parts)] = names
    return found
