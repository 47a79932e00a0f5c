"""Which code stands for each function, and the precompiled copies that calls go to."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from conjugo import native
from conjugo.codegen.builder import Builder, Value
from conjugo.codegen.vector_math import elementary, gamma, normal, reflection, trigonometric

_INLINED: dict[str, Callable[..., Value]] = {
    "exp": elementary.exp,
    "exp_negative": elementary.exp_negative,
    "expm1": elementary.expm1,
    "log": elementary.log,
    "log1p": elementary.log1p,
    "log1p_unit": elementary.log1p_unit,
    "lgamma": gamma.lgamma,
    "digamma": gamma.digamma,
    "log_rising": gamma.log_rising,
    "digamma_difference": gamma.digamma_difference,
    "log_ndtr": normal.log_ndtr,
    "mills": normal.mills,
}
# Inlined, these cover no negative argument and leave those to the precompiled copy.
_REFLECTED = {"lgamma": reflection.lgamma, "digamma": reflection.digamma}
_PRECOMPILED: dict[str, Callable[..., Value]] = {
    **_INLINED,
    **_REFLECTED,
    "trigamma": reflection.trigamma,
    "stirling_error": gamma.stirling_error,
    "ndtr": normal.ndtr,
    "tanh": elementary.tanh,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
}
_C_LIBRARY = ("pow", "atan")
_COMMON = (*_PRECOMPILED, *_C_LIBRARY)
# These need Numba to build, so each has a library of its own.
_KERNELS = ("log_gamma_lower", "log_gamma_upper", "log_beta_lower")
_ARGUMENT_COUNTS = {
    **dict.fromkeys(["pow", "log_rising", "digamma_difference", "log_gamma_lower", "log_gamma_upper"], 2),
    "log_beta_lower": 4,
}

NAMES = frozenset([*_COMMON, *_KERNELS])

# Two threads may both load a library, and the addresses from each must stay valid.
_loaded: list[native.Code | native.Library] = []


def emit(name: str, arguments: Sequence[Value], *, inline: bool) -> Value:
    """The function `name` of doubles of one width.

    With `inline`, the common functions are written in place, which runs faster and compiles more slowly.
    Otherwise the result is a single call.
    """
    if not inline or name not in _INLINED:
        return _call(name, arguments)
    result = _INLINED[name](*arguments)
    if name not in _REFLECTED:
        return result
    slot = result.builder.variable(result)
    with result.builder.when((arguments[0] < 0).any()):
        slot.store(_call(name, arguments))
    return slot.load("double", result.width)


def link_all() -> None:
    """Load every function at every width that a loop may have, compiling those that are not cached."""
    for width in (1, native.vector_width(), 2 * native.vector_width()):
        for name in NAMES:
            _link(name, width)


def _symbol(name: str, width: int) -> str:
    return f"conjugo_{name}_{width}"


def _call(name: str, arguments: Sequence[Value]) -> Value:
    width = arguments[0].width
    _link(name, width)
    return arguments[0].builder.call(_symbol(name, width), arguments, "double", width)


@cache
def _link(name: str, width: int) -> None:
    """Make a function callable by name from code loaded later."""
    if name in _KERNELS:
        kernels = native.load_library("conjugo.codegen.kernels.incomplete")
        _loaded.append(kernels)
        llvm.add_symbol(f"conjugo_{name}", kernels.address(name))
    library = _library((name,) if name in _KERNELS else _COMMON, width)
    llvm.add_symbol(_symbol(name, width), library.address(_symbol(name, width)))


@cache
def _library(names: tuple[str, ...], width: int) -> native.Code:
    folder = Path(__file__).parent
    sources = [*folder.glob("*.py"), folder.parent / "builder.py"]
    label = f"conjugo.codegen.vector_math.{'common' if names == _COMMON else names[0]}.{width}"
    code = native.Code(native.cached_code(label, sources, lambda: _compile(names, width)))
    _loaded.append(code)
    return code


def _compile(names: Sequence[str], width: int) -> bytes:
    definitions, declarations = [], {}
    for name in names:
        builder = Builder()
        arguments = [builder.argument("double", width) for _ in range(_ARGUMENT_COUNTS.get(name, 1))]
        if name in _PRECOMPILED:
            result = _PRECOMPILED[name](*arguments)
        else:
            result = reflection.lane_by_lane(name if name in _C_LIBRARY else f"conjugo_{name}", arguments)
        definitions.append(builder.define(_symbol(name, width), arguments, result))
        declarations.update(builder.declarations)
    return native.compile_object("\n".join([*declarations.values(), *definitions]))
