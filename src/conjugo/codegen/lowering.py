"""Array expressions to the flat graph.

Whatever depends only on data is computed here, once. Every rearrangement becomes a gather by positions, found
by doing the same to an array of positions; what has no simple loop becomes a call to a kernel.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce

import numpy as np

from conjugo import ir
from conjugo.codegen import flat
from conjugo.codegen.flat import apply
from conjugo.codegen.kernels.routines import routine_address
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr, Shape, markov

_LINEAR_ALGEBRA = "conjugo.codegen.kernels.linear_algebra"
_MOST_ELEMENTS = 2**31 - 64  # positions are 32-bit
_SHORT_AXIS = 8  # up to this length, reducing an axis is unrolled
_ZERO, _ONE = ir.constant(0), ir.constant(1)


def _positions(shape: Shape) -> Array:
    return np.arange(math.prod(shape), dtype=np.float64).reshape(shape)


def _decay(x: Expr) -> Expr:
    """exp(-|x|), which softplus and expit of x and of -x all share."""
    return apply("exp_negative", apply("negative", apply("absolute", x.args[0] if x.op == "negative" else x)))


def _softplus(x: Expr) -> Expr:
    return apply("add", apply("where", apply("less", x, _ZERO), _ZERO, x), apply("log1p_unit", _decay(x)))


def _expit(x: Expr) -> Expr:
    numerator = apply("where", apply("less", x, _ZERO), _decay(x), _ONE)
    return apply("divide", numerator, apply("add", _ONE, _decay(x)))


def _multiply(left: Expr, right: Expr) -> Expr:
    for factor, other in ((left, right), (right, left)):
        if factor.literal in (1, -1):
            return other if factor.literal == 1 else _negative(other)
    return apply("multiply", left, right)


def _negative(x: Expr) -> Expr:
    return x.args[0] if x.op == "negative" else apply("negative", x)


def _masked_multiply(mask: Expr, value: Expr) -> Expr:
    if mask.op == "constant" and (mask.value != 0).all():
        return _multiply(mask, value)
    if value.op == "constant" and np.isfinite(value.value).all():
        return _multiply(mask, value)
    return apply("where", mask, apply("multiply", mask, value), _ZERO)


def _where(condition: Expr, chosen: Expr, otherwise: Expr) -> Expr:
    if condition.literal is not None:
        return chosen if condition.literal else otherwise
    return apply("where", condition, chosen, otherwise)


def _untransposed(matrix: Expr) -> Expr:
    """What a transposed matrix was made from, which the kernel can read as it stands."""
    flipped = matrix.op == "transpose" and matrix.variables and ir.matrix_transpose(matrix) is matrix.args[0]
    return matrix.args[0] if flipped else matrix


_EXPANSIONS: dict[str, Callable[..., Expr]] = {
    "softplus": _softplus,
    "expit": _expit,
    "multiply": _multiply,
    "negative": _negative,
    "masked_multiply": _masked_multiply,
    "where": _where,
    "stop_gradient": lambda x: x,
    "square": lambda x: apply("multiply", x, x),
}


class Lowering:
    """The flat form of each node seen so far, in row-major order."""

    def __init__(self, inputs: Mapping[Expr, Expr]) -> None:
        self._flat = dict(inputs)
        self._whole = {symbol.attr.name for symbol in inputs if symbol.attr.integer}
        self._stretches: dict[tuple[Shape, Shape], Expr] = {}
        self.largest_routine = 0  # the operations in the largest call to BLAS or LAPACK

    def lower(self, outputs: Sequence[Expr]) -> list[Expr]:
        order = ir.walk(outputs, stop=lambda expr: ir.is_fixed(expr) or expr in self._flat)
        order = [expr for expr in order if expr not in self._flat]
        if large := [expr for expr in order if expr.size > _MOST_ELEMENTS]:
            raise ConjugoError(
                f"{large[0]!r} has shape {large[0].shape}, over the limit of 2 billion elements. "
                "Check for a column and a row that broadcast against each other by mistake."
            )
        fixed = [expr for expr in order if ir.is_fixed(expr)]
        self._flat.update(zip(fixed, map(flat.constant, ir.evaluate(fixed)), strict=True))
        for expr in order:
            if expr.variables:
                self._flat[expr] = self._operation(expr)
        return [self._flat[output] for output in outputs]

    def _operation(self, expr: Expr) -> Expr:
        if expr.op == "variable":
            ir.check_not_leaked(expr)
            raise ConjugoError(f"{expr!r} is not a variable of this model.")
        if not expr.size or (
            expr.op not in ("concatenate", "scan") and not all(arg.size for arg in expr.args)
        ):
            return ir.constant(-math.inf if expr.op == "max" else 0)
        if expr.op in ir.NUMPY_FUNCTIONS:
            return self._elementwise(expr)
        return _STRUCTURAL[expr.op](self, expr)

    def stretched(self, expr: Expr, shape: Shape) -> Expr:
        value = self._flat[expr]
        if not value.shape or expr.size == math.prod(shape):
            return value
        if (key := (expr.shape, shape)) not in self._stretches:
            self._stretches[key] = flat.constant(np.broadcast_to(_positions(expr.shape), shape))
        return flat.take(value, self._stretches[key])

    def buffer(self, expr: Expr, shape: Shape | None = None) -> Expr:
        shape = expr.shape if shape is None else shape
        return flat.stored(self.stretched(expr, shape), math.prod(shape))

    def _elementwise(self, expr: Expr) -> Expr:
        args = [self.stretched(arg, expr.shape) for arg in expr.args]
        # Multiplying by the reciprocal is quicker, but whole numbers must divide exactly: 49 / 49 is 1.
        if expr.op == "divide" and args[0].ndim > args[1].ndim and not expr.args[0].variables <= self._whole:
            return _multiply(args[0], apply("divide", _ONE, args[1]))
        if expr.op in _EXPANSIONS and any(arg.op != "constant" for arg in args):
            return _EXPANSIONS[expr.op](*args)
        return apply(expr.op, *args)

    def _stretch(self, expr: Expr) -> Expr:
        return self.stretched(expr.args[0], expr.shape)

    def _reshape(self, expr: Expr) -> Expr:
        return self._flat[expr.args[0]]

    def _rearrange(self, expr: Expr) -> Expr:
        positions = ir.apply_operation(expr, [_positions(expr.args[0].shape)[None]])
        return flat.take(self._flat[expr.args[0]], flat.constant(positions))

    def _take(self, expr: Expr) -> Expr:
        (positions,) = self.lower([ir.flat_positions(expr.args[0].shape, expr.args[1:], expr.attr)])
        return flat.take(self._flat[expr.args[0]], positions)

    def _scatter_add(self, expr: Expr) -> Expr:
        (positions,) = self.lower([ir.flat_positions(expr.shape, expr.args[1:], expr.attr[0])])
        return flat.scatter_add(self._flat[expr.args[0]], positions, expr.args[0].size, expr.size)

    def _concatenate(self, expr: Expr) -> Expr:
        joined = flat.concatenate([(self._flat[part], part.size) for part in expr.args])
        starts = np.cumsum([0, *(part.size for part in expr.args)])
        places = [_positions(part.shape) + start for part, start in zip(expr.args, starts, strict=False)]
        return flat.take(joined, flat.constant(np.concatenate(places, expr.attr)))

    def _slices(self, expr: Expr) -> list[Expr]:
        """The parts that a reduction over short axes combines."""
        source = expr.args[0]
        places = np.moveaxis(_positions(source.shape), expr.attr, range(len(expr.attr)))
        return [flat.take(self._flat[source], flat.constant(row)) for row in places.reshape(-1, expr.size)]

    def _sum(self, expr: Expr) -> Expr:
        source, length = expr.args[0], expr.args[0].size // expr.size
        if expr.size == 1 or not self._flat[source].shape:
            return flat.total(self._flat[source], length)
        if length <= _SHORT_AXIS:
            return reduce(lambda left, right: apply("add", left, right), self._slices(expr))
        targets = np.broadcast_to(np.expand_dims(_positions(expr.shape), expr.attr), source.shape)
        return flat.scatter_add(self._flat[source], flat.constant(targets), source.size, expr.size)

    def _along_axis(self, expr: Expr, name: str, *options: int) -> Expr:
        shape, axis = expr.args[0].shape, expr.attr[0]
        sizes = [math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]), *options]
        return flat.kernel(_LINEAR_ALGEBRA, name, [self.buffer(expr.args[0])], sizes, expr.size)

    def _max(self, expr: Expr) -> Expr:
        if expr.args[0].size // expr.size <= _SHORT_AXIS:
            return reduce(lambda left, right: apply("maximum", left, right), self._slices(expr))
        return self._along_axis(expr, "maximum")

    def _cumsum(self, expr: Expr) -> Expr:
        return self._along_axis(expr, "cumsum", expr.attr[1])

    def _matrix_kernel(self, expr: Expr, buffers: list[Expr], sizes: list[int], operations: int) -> Expr:
        """`operations` is 0 for shapes at which plain loops always win."""
        if address := routine_address(expr.op, operations):
            self.largest_routine = max(self.largest_routine, operations)
        numbers = [math.prod(expr.shape[:-2]), *sizes, address]
        return flat.kernel(_LINEAR_ALGEBRA, expr.op, buffers, numbers, expr.size)

    def _matrix_vector(self, matrix: Expr, vector: Expr, vector_first: bool) -> Expr:
        """A product with a data matrix joins the loop over its long axis."""
        wide = matrix.shape[0] < matrix.shape[1]
        rows, columns = max(matrix.shape), min(matrix.shape)
        stored, layout = self._flat[matrix], (matrix.shape, wide)
        if vector_first == wide:
            return ir.node("row_dot", [self.buffer(vector), stored], layout, (rows,))
        weights = flat.filled(self._flat[vector], rows)
        return ir.node("column_dot", [weights, stored], layout, flat.shape_of(columns))

    def _matmul(self, expr: Expr) -> Expr:
        left, right = expr.args
        for matrix, vector in ((left, right), (right, left)):
            if vector.ndim == 1 and self._flat[matrix].op == "constant" and self._flat[matrix].shape:
                return self._matrix_vector(matrix, vector, vector is left)
        sizes = [math.prod(left.shape[-2:-1]), left.shape[-1], right.shape[-1] if right.ndim > 1 else 1]
        sources = [_untransposed(arg) for arg in expr.args]
        flips = [source is not arg for source, arg in zip(sources, expr.args, strict=True)]
        buffers = [self.buffer(source, expr.shape[:-2] + source.shape[-2:]) for source in sources]
        return self._matrix_kernel(expr, buffers, [*sizes, *flips], 2 * math.prod(sizes) * (min(sizes) > 1))

    def _cholesky(self, expr: Expr) -> Expr:
        size = expr.shape[-1]
        return self._matrix_kernel(expr, [self.buffer(expr.args[0])], [size], size**3 // 3)

    def _solve_triangular(self, expr: Expr) -> Expr:
        size, columns = expr.shape[-2:]
        buffers = [self.buffer(arg, expr.shape[:-2] + arg.shape[-2:]) for arg in expr.args]
        return self._matrix_kernel(
            expr, buffers, [size, columns, expr.attr], size * size * columns * (columns > 1)
        )

    def _markov(self, expr: Expr) -> Expr:
        layout = markov.Layout.of(*expr.args)
        buffers = [self.buffer(arg, shape) for arg, shape in zip(expr.args, layout.arguments, strict=True)]
        packed = flat.kernel(markov.KERNELS, "forward_backward", buffers, layout.numbers, layout.starts[-1])
        return flat.window(packed, layout.starts[markov.OPERATIONS.index(expr.op)], expr.size)

    def _scan(self, expr: Expr) -> Expr:
        """The step is lowered on its own, with `bound` nodes for the values that the loop supplies."""
        step, inputs = expr.attr, {}
        if not step.length:
            return _ZERO
        groups: list[dict[Expr, Expr]] = [{}, {}, {}]  # carries, items and captured values
        for position, (symbol, arg) in enumerate(zip(step.variables, expr.args, strict=True)):
            value, size = self._flat[arg], max(symbol.size, 1)
            if position < len(step.carries):
                group, value = groups[0], flat.stored(value, size)
            elif position < len(step.carries) + len(step.items) and value.shape:
                group, value = groups[1], self.buffer(arg)
            elif value.op == "constant":
                inputs[symbol] = value
                continue
            else:
                group, value, size = groups[2], flat.stored(value, value.size), value.size
            inputs[symbol] = ir.node("bound", [], position, flat.shape_of(size))
            group[inputs[symbol]] = value
        values = Lowering(inputs).lower(step.results)
        results = [
            flat.stored(value, max(like.size, 1)) for value, like in zip(values, step.results, strict=True)
        ]
        # Carries change all at once, so an array that is handed on as it stands must first be copied.
        following = tuple(
            ir.node("store", [value], None, value.shape) if value.op == "bound" and value.shape else value
            for value in results[: len(step.carries)]
        )
        carries, items, captured = map(tuple, groups)
        outputs = tuple(results[len(following) :])
        lowered = ir.Recurrence(carries, items, captured, following, outputs, step.length, step.reverse)
        return ir.node("scan", [value for group in groups for value in group.values()], lowered, ())

    def _scan_output(self, expr: Expr) -> Expr:
        loop = expr.args[0]
        if not loop.attr.length:
            return self._flat[loop.args[expr.attr]]
        return ir.node("scan_output", [self._flat[loop]], expr.attr, flat.shape_of(expr.size))


_STRUCTURAL: dict[str, Callable[[Lowering, Expr], Expr]] = {
    "reshape": Lowering._reshape,
    "expand_dims": Lowering._reshape,
    "broadcast_to": Lowering._stretch,
    "broadcast_like": Lowering._stretch,
    "transpose": Lowering._rearrange,
    "slice": Lowering._rearrange,
    "take": Lowering._take,
    "scatter_add": Lowering._scatter_add,
    "concatenate": Lowering._concatenate,
    "sum": Lowering._sum,
    "max": Lowering._max,
    "cumsum": Lowering._cumsum,
    "matmul": Lowering._matmul,
    "cholesky": Lowering._cholesky,
    "solve_triangular": Lowering._solve_triangular,
    "scan": Lowering._scan,
    "scan_output": Lowering._scan_output,
    **dict.fromkeys(markov.OPERATIONS, Lowering._markov),
}
