"""Covariance functions, in the forms of Rasmussen and Williams (2006), chapter 4."""

from __future__ import annotations

import math
from collections.abc import Iterator
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from conjugo import ir
from conjugo.distributions.domains import POSITIVE
from conjugo.errors import ConjugoError
from conjugo.ir import Expr

Outline = tuple[Any, ...]  # a kernel without its numbers: class, count of settings, columns, parts


def as_points(x: Any) -> Expr:
    """Inputs with a row for each point."""
    points = ir.as_expr(x)
    if points.ndim not in (1, 2) or not points.size:
        raise ConjugoError(
            f"The inputs of a process need a number or a row for each point, but have shape {points.shape}."
        )
    return points[:, None] if points.ndim == 1 else points


def _positive(kernel: str, name: str, value: Any) -> Expr:
    try:
        expr = ir.as_expr(value)
    except ConjugoError:
        raise ConjugoError(
            f"{kernel}'s {name} must be numbers or a model expression, but is {value!r}. Declare an unknown "
            "with m.param and pass the result."
        ) from None
    if ir.is_fixed(expr):
        POSITIVE.check(kernel, name, expr)
    return expr


def _over_pairs(setting: Expr) -> Expr:
    return setting[..., None, None] if setting.shape else setting


class Kernel:
    """A covariance function. Calling it on inputs gives their covariance matrix.

    `settings` are its positive parameters, whose axes run over separate processes. `columns` picks the inputs
    that it reads.
    """

    __array_ufunc__ = None  # so that arrays and expressions leave the arithmetic to this class
    kinds: ClassVar[dict[str, type[Kernel]]] = {}  # by the names that saved fits hold
    names: ClassVar[tuple[str, ...]] = ("sd",)  # of the settings before the length scales

    settings: tuple[Expr, ...] = ()
    columns: tuple[int, ...] = ()
    parts: tuple[Kernel, ...] = ()

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.kinds[cls.__name__] = cls

    def __init__(self, columns: Any, *settings: Any, lengthscale: Any = ()) -> None:
        kind = type(self).__name__
        lengths = _positive(kind, "lengthscale", lengthscale)
        each = [lengths[..., at] for at in range(lengths.shape[-1])] if lengths.shape else [lengths]
        self.settings = (*(_positive(kind, *pair) for pair in zip(self.names, settings, strict=True)), *each)
        picked = [] if columns is None else np.ravel(columns).tolist()
        if not all(isinstance(column, Integral) and int(column) >= 0 for column in picked):
            raise ConjugoError(f"{kind}'s columns must be positions counted from 0, but are {columns!r}.")
        self.columns = tuple(picked)

    def __add__(self, other: Any) -> Kernel:
        if not isinstance(other, Kernel):
            raise ConjugoError(
                f"Only a kernel can be added to a kernel, not {other!r}. See kernels.Constant."
            )
        return Sum(self, other)

    def __mul__(self, other: Any) -> Kernel:
        return Product(self, other) if isinstance(other, Kernel) else Scaled(other, self)

    __radd__, __rmul__ = __add__, __mul__

    def __call__(self, x: Any, other: Any = None) -> Any:
        points = as_points(x)
        matrix = self.between(points, points if other is None else as_points(other))
        return matrix if matrix.variables else matrix.value

    def between(self, points: Expr, others: Expr) -> Expr:
        raise NotImplementedError

    def inputs(self, points: Expr) -> list[Expr]:
        """The columns that it reads."""
        width, lengths = points.shape[1], len(self.settings) - len(self.names)
        if max(self.columns, default=0) >= width:
            raise ConjugoError(
                f"{self!r} reads column {max(self.columns)}, but the inputs have only {width}."
            )
        picked = self.columns or range(width)
        if lengths > 1 and lengths != len(picked):
            raise ConjugoError(
                f"{self!r} has {lengths} length scales for {len(picked)} inputs. Give one, or one for each "
                "input; for one in each of several processes, write lengthscale[:, None]."
            )
        return [points[:, column] for column in picked]

    def lengthscales(self, count: int) -> tuple[Expr, ...]:
        lengths = self.settings[len(self.names) :]
        return lengths * count if len(lengths) == 1 else lengths

    def gaps(self, points: Expr, others: Expr) -> list[Expr]:
        return [
            one[:, None] - other for one, other in zip(self.inputs(points), self.inputs(others), strict=True)
        ]

    def summands(self) -> Iterator[tuple[Expr, Kernel]]:
        """The kernel as a sum of others, each with the variance that multiplies it."""
        yield ir.constant(1), self

    def walk(self) -> Iterator[Kernel]:
        yield self
        for part in self.parts:
            yield from part.walk()

    @property
    def outline(self) -> Outline:
        kind = type(self).__name__
        if self.kinds.get(kind) is not type(self):
            raise ConjugoError(f"{kind} is not one of cj.kernels. Pass its matrix to cj.MultivariateNormal.")
        return kind, len(self.settings), self.columns, *(part.outline for part in self.parts)

    @classmethod
    def from_outline(cls, outline: Outline, settings: Iterator[Expr]) -> Kernel:
        """`settings` come in the order of `walk`."""
        kind, count, columns, *parts = outline
        kernel = object.__new__(cls.kinds[kind])
        kernel.settings = tuple(setting for _, setting in zip(range(count), settings, strict=False))
        kernel.columns, kernel.parts = columns, tuple(cls.from_outline(part, settings) for part in parts)
        return kernel

    def __repr__(self) -> str:
        lengths = list(self.settings[len(self.names) :])
        given = [f"lengthscale={lengths[0] if len(lengths) == 1 else lengths!r}"] if lengths else []
        given += [f"{name}={one!r}" for name, one in zip(self.names, self.settings, strict=False)]
        given += [f"columns={list(self.columns)}"] if self.columns else []
        return f"{type(self).__name__}({', '.join(given)})"


class Sum(Kernel):
    def __init__(self, *parts: Kernel) -> None:
        self.parts = parts

    def between(self, points: Expr, others: Expr) -> Expr:
        return ir.add(*(part.between(points, others) for part in self.parts))

    def summands(self) -> Iterator[tuple[Expr, Kernel]]:
        for part in self.parts:
            yield from part.summands()

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))


def _factor_text(kernel: Kernel) -> str:
    return f"({kernel!r})" if isinstance(kernel, Sum) else repr(kernel)


class Product(Kernel):
    def __init__(self, *parts: Kernel) -> None:
        self.parts = parts

    def between(self, points: Expr, others: Expr) -> Expr:
        return ir.multiply(*(part.between(points, others) for part in self.parts))

    def __repr__(self) -> str:
        return " * ".join(map(_factor_text, self.parts))


class Scaled(Kernel):
    def __init__(self, variance: Any, kernel: Kernel) -> None:
        self.settings, self.parts = (_positive("A kernel", "factor", variance),), (kernel,)

    def between(self, points: Expr, others: Expr) -> Expr:
        return _over_pairs(self.settings[0]) * self.parts[0].between(points, others)

    def summands(self) -> Iterator[tuple[Expr, Kernel]]:
        return ((self.settings[0] * variance, kernel) for variance, kernel in self.parts[0].summands())

    def __repr__(self) -> str:
        return f"{ir.describe(self.settings[0], binding=2)} * {_factor_text(self.parts[0])}"


class Radial(Kernel):
    """sd^2 times a function of the distance r, in length scales. There may be one of those for each input.

    The spectrum of a Matern kernel is a Student t density with `degrees` of freedom, twice its smoothness.
    """

    degrees: ClassVar[float | None] = None

    def __init__(self, lengthscale: Any, sd: Any = 1, *, columns: Any = None) -> None:
        super().__init__(columns, sd, lengthscale=lengthscale)

    def correlation(self, distance: Expr, square: Expr) -> Expr:
        raise NotImplementedError

    def between(self, points: Expr, others: Expr) -> Expr:
        gaps = self.gaps(points, others)
        lengths = [_over_pairs(length) for length in self.lengthscales(len(gaps))]
        if len(set(lengths)) == 1 and ir.is_fixed(gaps[0]):
            total = ir.add_all(map(ir.square, gaps))
            distance, square = ir.sqrt(total) * (1 / lengths[0]), total * (1 / ir.square(lengths[0]))
        else:
            square = ir.add_all(ir.square(gap / length) for gap, length in zip(gaps, lengths, strict=True))
            distance = ir.sqrt(square + 1e-40)  # the root has no slope at 0
        return ir.square(_over_pairs(self.settings[0])) * self.correlation(distance, square)


class SquaredExponential(Radial):
    """sd^2 exp(-r^2 / 2), for very smooth functions.

    Args:
        lengthscale: The distance over which the function changes: one number, or one for each input.
        sd: The standard deviation of the function's values.
        columns: The inputs that the kernel reads. By default, all.
    """

    degrees = math.inf

    def correlation(self, distance: Expr, square: Expr) -> Expr:
        return ir.exp(-0.5 * square)


class Exponential(Radial):
    """sd^2 exp(-r): the Matern kernel of smoothness 1/2, and in time an Ornstein-Uhlenbeck process.

    Args:
        lengthscale: The distance over which the function changes: one number, or one for each input.
        sd: The standard deviation of the function's values.
        columns: The inputs that the kernel reads. By default, all.
    """

    degrees = 1

    def correlation(self, distance: Expr, square: Expr) -> Expr:
        return ir.exp(-distance)


class Matern32(Radial):
    """sd^2 (1 + sqrt(3) r) exp(-sqrt(3) r), for functions with one derivative.

    Args:
        lengthscale: The distance over which the function changes: one number, or one for each input.
        sd: The standard deviation of the function's values.
        columns: The inputs that the kernel reads. By default, all.
    """

    degrees = 3

    def correlation(self, distance: Expr, square: Expr) -> Expr:
        return (1 + math.sqrt(3) * distance) * ir.exp(-math.sqrt(3) * distance)


class Matern52(Radial):
    """sd^2 (1 + sqrt(5) r + 5 r^2 / 3) exp(-sqrt(5) r), for functions with two derivatives.

    Args:
        lengthscale: The distance over which the function changes: one number, or one for each input.
        sd: The standard deviation of the function's values.
        columns: The inputs that the kernel reads. By default, all.
    """

    degrees = 5

    def correlation(self, distance: Expr, square: Expr) -> Expr:
        return (1 + math.sqrt(5) * distance + 5 / 3 * square) * ir.exp(-math.sqrt(5) * distance)


class RationalQuadratic(Radial):
    """sd^2 (1 + r^2 / (2 alpha))^-alpha: a mixture of squared exponentials, which it nears as alpha grows.

    Args:
        lengthscale: The distance over which the function changes: one number, or one for each input.
        alpha: The smaller it is, the more varied the length scales.
        sd: The standard deviation of the function's values.
        columns: The inputs that the kernel reads. By default, all.
    """

    names = ("sd", "alpha")

    def __init__(self, lengthscale: Any, alpha: Any, sd: Any = 1, *, columns: Any = None) -> None:
        Kernel.__init__(self, columns, sd, alpha, lengthscale=lengthscale)

    def correlation(self, distance: Expr, square: Expr) -> Expr:
        alpha = _over_pairs(self.settings[1])
        return ir.exp(-alpha * ir.log1p(square / (2 * alpha)))


class Periodic(Kernel):
    """sd^2 exp(-2 sin^2(pi d / period) / lengthscale^2) at a gap d, so the length scale has no units.

    Args:
        period: The length of a cycle.
        lengthscale: The smaller it is, the more the function changes within a cycle.
        sd: The standard deviation of the function's values.
        columns: The inputs that the kernel reads. By default, all.
    """

    names = ("sd", "period")

    def __init__(self, period: Any, lengthscale: Any = 1, sd: Any = 1, *, columns: Any = None) -> None:
        super().__init__(columns, sd, period, lengthscale=lengthscale)

    def between(self, points: Expr, others: Expr) -> Expr:
        gaps, (sd, period) = self.gaps(points, others), map(_over_pairs, self.settings[:2])
        pairs = zip(gaps, map(_over_pairs, self.lengthscales(len(gaps))), strict=True)
        total = ir.add_all(
            ir.square(ir.sin(math.pi * gap / period)) / ir.square(length) for gap, length in pairs
        )
        return ir.square(sd) * ir.exp(-2 * total)


class Linear(Kernel):
    """sd^2 x'x: lines through the origin with Normal(0, sd) slopes.

    Args:
        sd: The standard deviation of the slope.
        columns: The inputs that the kernel reads. By default, all.
    """

    def __init__(self, sd: Any = 1, *, columns: Any = None) -> None:
        super().__init__(columns, sd)

    def between(self, points: Expr, others: Expr) -> Expr:
        pairs = zip(self.inputs(points), self.inputs(others), strict=True)
        return ir.square(_over_pairs(self.settings[0])) * ir.add_all(
            one[:, None] * other for one, other in pairs
        )


class Constant(Kernel):
    """sd^2 everywhere: a Normal(0, sd) level.

    Args:
        sd: The standard deviation of the function's values.
    """

    def __init__(self, sd: Any = 1) -> None:
        super().__init__(None, sd)

    def between(self, points: Expr, others: Expr) -> Expr:
        return ir.square(_over_pairs(self.settings[0])) * np.ones((len(points), len(others)))


class WhiteNoise(Kernel):
    """Independent Normal(0, sd) noise at each point, even where two have the same input.

    Args:
        sd: The standard deviation of the function's values.
    """

    def __init__(self, sd: Any = 1) -> None:
        super().__init__(None, sd)

    def between(self, points: Expr, others: Expr) -> Expr:
        return ir.square(_over_pairs(self.settings[0])) * (
            np.eye(len(points), len(others)) * (points is others)
        )
