"""What a call means in Stan. Functions that need more than their arguments' values are here."""

from collections.abc import Callable, Iterable
from functools import partial, reduce

from conjugo import ir
from conjugo.errors import ConjugoError, unknown_name
from conjugo.ir import Expr
from conjugo.programs import tree
from conjugo.programs.interpreter import Interpreter, Language
from conjugo.programs.mixtures import log_sum_exp
from conjugo.programs.tree import Call, Expression, Number, Range
from conjugo.programs.types import INT, MATRIX, REAL, ROW_VECTOR, VECTOR, Type
from conjugo.programs.values import Value, an, apply, elementwise, number
from conjugo.stan import arrays, diffusion, matrices, probability, scalars, series, solvers  # noqa: F401
from conjugo.stan.families import FAMILIES
from conjugo.stan.signatures import FUNCTIONS, call_function

Form = Callable[[Interpreter, Call], Value]

_OPERATORS = "+ - * / % \\ %/% .* ./ ^ .^ < <= > >= == !="
_MEASURES = ("size", "rows", "cols", "num_elements", "dims")
_WHOLE_OPERATORS = "< <= > >= == != ! % %/%"
_WHOLE_FUNCTIONS = ("int_step", "is_nan", "is_inf", "to_int", "choose", "is true", "hmm_latent_rng")
_POSITIONS = ("rank", "sort_indices_asc", "sort_indices_desc", "csr_extract_u", "csr_extract_v")
_ALWAYS_WHOLE = {*_WHOLE_OPERATORS.split(), *_WHOLE_FUNCTIONS, *_POSITIONS, *_MEASURES}
_ALWAYS_WHOLE |= {f"{start}_int_array" for start in ("zeros", "ones", "linspaced", "one_hot")}
_ALWAYS_WHOLE |= {f"{name}_rng" for name, family in FAMILIES.items() if family.signature[0] in "ic"}
_ARITHMETIC = "+ - * / .* ./ negative abs min max sum prod cumulative_sum rising_factorial falling_factorial"
_REARRANGING = "{...} head tail segment rep_array append_array reverse to_array_1d sort_asc sort_desc"
_KEEPING_WHOLE = {*_ARITHMETIC.split(), *_REARRANGING.split()}
_UNSUPPORTED = (
    *("dae", "integrate_1d_", "wiener", "lkj_cov", "laplace_", "target", "get_lp", "complex", "to_complex"),
    *("bessel", "modified_bessel", "log_modified_bessel", "owens_t", "lambert_w", "hypergeometric_"),
    *("svd", "fft", "inv_fft", "eigendecompose", "eigenvalues", "eigenvectors", "qr", "csr_extract"),
)


def _measure(run: Interpreter, node: Call) -> Value:
    kind, sizes = run.extent(*node.counted(1))
    if node.name == "dims":
        if kind.element in ("vector", "row_vector"):  # as a matrix of one column or one row
            sizes.insert(len(sizes) - (kind.element == "row_vector"), number(1, INT))
        return arrays.array_literal(*sizes) if sizes else call_function("zeros_int_array", number(0, INT))
    if node.name == "size" and kind.arrays:
        return sizes[0]
    if node.name in ("size", "num_elements"):
        return reduce(partial(call_function, "*"), sizes, number(1, INT))
    if kind not in (VECTOR, ROW_VECTOR, MATRIX):
        raise ConjugoError(f"It takes a vector or a matrix, but is given {an(kind)}. Use size.")
    both = {MATRIX: sizes, VECTOR: [*sizes, number(1, INT)], ROW_VECTOR: [number(1, INT), *sizes]}
    return both[kind][node.name == "cols"]


def _part(count: int, indices: Callable[..., list[Expression]], run: Interpreter, node: Call) -> Value:
    """A function that is a way of indexing, so that it reads no more than it returns."""
    base, *given = node.counted(count)
    return run.evaluate(tree.Index(node.place, base, tuple(indices(*given))))


def _run_of(first: Expression | None, count: Expression) -> Range:
    return Range(count.place, first, None, count)


def _on_values(function: Callable[..., Value]) -> Form:
    return lambda run, node: function(*map(run.evaluate, node.arguments))


def _is_true(value: Value) -> Value:
    return call_function("!", call_function("!", value))


def _log_sum_exp(run: Interpreter, node: Call) -> Value:
    values = [run.evaluate(argument) for argument in node.counted(1, 2)]
    if len(values) == 1:
        return arrays.log_sum_exp(partial(log_sum_exp, run.densities), *values)
    return scalars.each(partial(log_sum_exp, run.densities), *values)


def _log_mix(run: Interpreter, node: Call) -> Value:
    values = [run.evaluate(argument) for argument in node.counted(2, 3)]
    if len(values) == 3:
        return scalars.each(
            lambda weight, a, b: log_sum_exp(run.densities, ir.log(weight) + a, ir.log1p(-weight) + b),
            *values,
        )
    weights, logs = values
    if weights.type.rank != 1 or logs.type.rank not in (1, 2) or logs.shape[-1:] != weights.shape:
        raise ConjugoError("It takes probabilities, and as many log densities or an array of such vectors.")

    def mixed(chances: Expr, terms: Expr) -> Expr:
        if logs.type.rank == 1:
            return log_sum_exp(run.densities, ir.log(chances) + terms)
        return log_sum_exp(run.densities, ir.log(chances)[..., None, :] + terms).sum(-1)

    return apply(mixed, REAL, weights, logs)


def _wiener(run: Interpreter, node: Call) -> Value:
    if len(node.arguments) > 5:
        raise ConjugoError("The forms with variation between trials are not supported.")
    values = [run.evaluate(argument) for argument in node.counted(5)]
    if max(value.type.rank for value in values) > 1:
        raise ConjugoError("Each argument must be a real, or a vector or an array of them.")

    def log_density(*arguments: Expr) -> Expr:
        total = diffusion.log_density(*arguments)
        run.densities.unnamed[total] = arguments
        return total

    if any(value.type.rank for value in values):
        return arrays.total(elementwise(log_density, VECTOR, *values))
    return elementwise(log_density, REAL, *values)


_FORMS: dict[str, Form] = {
    **dict.fromkeys(_MEASURES, _measure),
    **solvers.FORMS,
    "head": partial(_part, 2, lambda count: [_run_of(Number(count.place, 1), count)]),
    "tail": partial(_part, 2, lambda count: [_run_of(None, count)]),
    "segment": partial(_part, 3, lambda first, count: [_run_of(first, count)]),
    "row": partial(_part, 2, lambda row: [row, Range(row.place)]),
    "col": partial(_part, 2, lambda column: [Range(column.place), column]),
    "sub_row": partial(_part, 4, lambda row, first, count: [row, _run_of(first, count)]),
    "sub_col": partial(_part, 4, lambda first, column, count: [_run_of(first, count), column]),
    "block": partial(_part, 5, lambda top, left, rows, columns: [_run_of(top, rows), _run_of(left, columns)]),
    "{...}": _on_values(arrays.array_literal),
    "[...]": _on_values(arrays.row_literal),
    "for each": _on_values(arrays.for_each),
    "is true": _on_values(_is_true),
    "T[,]": probability.truncated,
    "log_sum_exp": _log_sum_exp,
    "log_mix": _log_mix,
    "hmm_latent_rng": series.draw_states,
    **dict.fromkeys(("~ wiener", "wiener_lpdf", "wiener_lupdf", "wiener_log"), _wiener),
}


def _built_in(run: Interpreter, node: Call) -> Value:
    name = node.name
    if name in FUNCTIONS:
        return call_function(name, *map(run.evaluate, node.arguments))
    family = "~" + name.removeprefix("~ ").removesuffix("_lpdf").removesuffix("_lupdf")
    if family in FUNCTIONS and family[1:] != name:
        return call_function(family, *map(run.evaluate, node.arguments))
    if name in _FORMS:
        return _FORMS[name](run, node)
    if parts := probability.split_name(name):
        return probability.call_distribution(run, node, *parts)
    if name.removeprefix("~ ").startswith(_UNSUPPORTED):
        raise ConjugoError("This function of Stan's is not supported.")
    if name.startswith("~ "):
        raise unknown_name("distribution", name[2:], FAMILIES)
    raise unknown_name("function", name, [*run.functions, *FUNCTIONS, *_FORMS, *probability.NAMES])


def _is_overloaded(run: Interpreter, name: str, node: Call) -> bool:
    """Whether one of the program's functions of this name takes the call's arguments."""
    kinds = [run.extent(argument)[0] for argument in node.arguments]
    signatures = ([kind for kind, _ in one.parameters] for one in run.functions[name])
    return any(len(own) == len(kinds) and all(map(Type.accepts, own, kinds)) for own in signatures)


def _call(run: Interpreter, node: Call) -> Value | None:
    own = probability.user_density(run, node.name)
    if own is None:
        return _built_in(run, node)
    if own not in FUNCTIONS:
        if probability.split_name(node.name) and not _is_overloaded(run, own, node):
            return _built_in(run, node)
        return run.call(own, node.arguments)
    # The program adds a signature to one of Stan's functions.
    values = [run.evaluate(argument) for argument in node.arguments]
    kinds = [value.type for value in values]
    if any([kind for kind, _ in one.parameters] == kinds for one in run.functions[own]):
        return run.call(own, values)
    try:
        return call_function(own, *values)
    except ConjugoError:
        return run.call(own, values)


def _is_whole(name: str, arguments: Iterable[bool]) -> bool:
    return name in _ALWAYS_WHOLE or name.startswith("logical_") or (name in _KEEPING_WHOLE and all(arguments))


STAN = Language(
    _call,
    {sign: partial(call_function, sign) for sign in _OPERATORS.split()},
    _MEASURES,
    lambda name: name.endswith("_rng"),
    _is_whole,
)
