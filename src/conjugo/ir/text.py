"""Expressions as short text, for plans and messages."""

from conjugo.ir.expr import Array, Expr

_INFIX = {
    "less": (" < ", 0),
    "less_equal": (" <= ", 0),
    "equal": (" == ", 0),
    "add": (" + ", 1),
    "subtract": (" - ", 1),
    "multiply": (" * ", 2),
    "divide": (" / ", 2),
    "matmul": (" @ ", 2),
    "power": ("**", 4),
}
_UNSEEN = ("broadcast_to", "broadcast_like", "expand_dims", "reshape", "stop_gradient")


def describe_numbers(values: Array) -> str:
    if not values.ndim:
        whole = abs(values) < 1e15 and values == values.round()
        return f"{float(values):.{15 if whole else 6}g}"
    if values.size <= 6:
        return "[" + ", ".join(describe_numbers(row) for row in values) + "]"
    return f"<{' x '.join(map(str, values.shape))} values>"


def describe(expr: Expr, depth: int = 6, binding: float = 0) -> str:
    """The expression as it might be typed, cut short below `depth` levels."""
    if expr.op in ("variable", "data"):
        name = str(expr.attr.name)  # one made here starts with a null, and may end with a label
        return "..." if name.rfind("\0") == 0 else name.rpartition("\0")[2]
    if expr.op == "constant":
        return describe_numbers(expr.value)
    if expr.op in _UNSEEN or expr.op == "scan_output":
        return describe(expr.args[0], depth, binding)
    if not depth or not expr.args:
        return "..."
    first, depth = expr.args[0], depth - 1
    if expr.op in _INFIX:
        sign, strength = _INFIX[expr.op]
        text = describe(first, depth, strength) + sign + describe(expr.args[1], depth, strength + 0.5)
    elif expr.op == "negative":
        text, strength = "-" + describe(first, depth, 3), 3
    elif expr.op == "square":
        text, strength = describe(first, depth, 5) + "**2", 4
    elif expr.op == "take":
        key = [":"] * expr.attr + [describe(index, depth) for index in expr.args[1:]]
        return f"{describe(first, depth, 5)}[{', '.join(key)}]"
    elif expr.op == "slice":
        limits = ":".join("" if limit is None else str(limit) for limit in expr.attr[1]).removesuffix(":")
        return f"{describe(first, depth, 5)}[{':, ' * expr.attr[0]}{limits}]"
    else:
        return f"{expr.op}({', '.join(describe(arg, depth) for arg in expr.args[:4])})"
    return f"({text})" if strength < binding else text
