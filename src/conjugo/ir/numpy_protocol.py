"""Letting NumPy's own functions, such as `np.exp`, be called on expressions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from conjugo.errors import ConjugoError
from conjugo.ir import arrays, elementwise, indexing, linear_algebra

_OTHER_NAMES: dict[str, Callable[..., Any]] = {
    "greater": lambda left, right: elementwise.less(right, left),
    "greater_equal": lambda left, right: elementwise.less_equal(right, left),
    "bitwise_and": elementwise.logical_and,
    "bitwise_or": elementwise.logical_or,
    "arctan": elementwise.atan,
    "gammaln": elementwise.lgamma,
    "shape": lambda value: value.shape,
    "ndim": lambda value: value.ndim,
    "size": lambda value: value.size,
}


def call_for_numpy(function: Any, inputs: Sequence[Any], options: Mapping[str, Any]) -> Any:
    name = getattr(function, "__name__", function)
    modules = (elementwise, arrays, linear_algebra, indexing)
    found = _OTHER_NAMES.get(name) or next((vars(m)[name] for m in modules if name in vars(m)), None)
    if found is None or "out" in options:
        raise ConjugoError(
            f"NumPy's {name} cannot be applied to a model expression in this way. Write it with operators "
            "and conjugo's functions, or apply it to the numbers before they go into the model."
        )
    return found(*inputs, **options)
