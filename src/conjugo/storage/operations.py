"""Reading a node from a file, by the constructor that checks its shapes and indices."""

from collections.abc import Sequence
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from conjugo import ir
from conjugo.ir import Expr
from conjugo.ir.operation import Signed
from conjugo.storage.fields import flag, require, whole


def _attribute(stored: Any, kind: Any) -> Any:
    """A stored attribute as a value of the type that its operation declares."""
    parts = get_args(kind)
    if kind is None or (stored is None and NoneType in parts):
        require(stored is None, "no attribute")
        return None
    if kind is bool:
        return flag(stored)
    if kind in (int, Signed):
        return whole(stored, 0 if kind is int else -(2**63), 2**63)
    if get_origin(kind) is Literal:
        require(stored in parts, f"one of {parts}")
        return stored
    if get_origin(kind) is tuple:
        kinds = parts[:1] * len(stored) if parts[-1] is ... else parts
        return tuple(_attribute(*pair) for pair in zip(stored, kinds, strict=True))
    return _attribute(stored, parts[0])  # of an optional type


def read_node(op: str, attribute: Any, args: Sequence[Expr]) -> Expr:
    require(
        op in ir.OPERATIONS and ir.OPERATIONS[op].storable and args,
        f"a known operation with arguments, not {op!r}",
    )
    operation = ir.OPERATIONS[op]
    return operation.build(_attribute(attribute, operation.attribute), *args)
