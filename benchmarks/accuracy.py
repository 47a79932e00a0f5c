"""mpmath references for the special functions, and the error of both implementations against them.

python -m benchmarks.accuracy      prints the table in docs/accuracy.md
"""

import ctypes
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import mpmath as mp
import numpy as np

from conjugo import native
from conjugo.codegen.builder import Builder
from conjugo.codegen.vector_math import NAMES, emit
from conjugo.ir import special

_NUMPY = {"pow": np.power, "atan": np.arctan, "exp_negative": np.exp, "log1p_unit": np.log1p}


def numpy_twin(name):
    return _NUMPY.get(name) or getattr(special, name, None) or getattr(np, name)


@cache
def compiled(name, count, width, inline):
    """`emit(name)` in a loop over arrays."""
    builder = Builder()
    length, out, *inputs = [builder.argument(kind) for kind in ["i64", *["ptr"] * (count + 1)]]
    with builder.loop(length, width) as position:
        values = [pointer.offset(position).load("double", width) for pointer in inputs]
        out.offset(position).store(emit(name, values, inline=inline))
    source = builder.define("run", [length, out, *inputs], length)
    code = native.Code(native.compile_object("\n".join([*builder.declarations.values(), source])))
    prototype = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, *[ctypes.c_void_p] * (count + 1))

    def run(*arguments):
        size = len(arguments[0])
        padded = [np.resize(np.asarray(argument, float), size + -size % width) for argument in arguments]
        result = np.empty_like(padded[0])
        prototype(code.address("run"))(len(result), *(array.ctypes.data for array in [result, *padded]))
        return result[:size]

    return run


def _log_integral(log_density, mode, scale, end):
    """log of the integral of a log-concave density from -inf to `end`, by quadrature."""
    peak = min(mode, end)
    height = log_density(peak)
    scale = min(scale, 1 / abs(mp.diff(log_density, peak) or 1e-300), 1)
    points = [peak]
    for direction in (-1, 1):
        point, step = peak, scale
        while log_density(point) > height - 60 and (direction < 0 or point < end):
            point, step = min(peak + direction * step, end), 2 * step
            points.append(point)
    with mp.workdps(20):

        def density(t):
            with mp.workdps(50):
                return mp.exp(log_density(peak + t) - height)

        area = mp.quad(density, sorted(point - peak for point in points), method="gauss-legendre")
    return height + mp.log(area)


def _from_smaller(wanted, other):
    value = wanted()
    return value if value < -0.5 else mp.log1p(-mp.exp(other()))


def _log_gamma(a, x, sign):
    """In t = log x, mirrored for the upper tail. mpmath's own series gives up for large a."""

    def tail(sign):
        constant = mp.loggamma(a)
        return _log_integral(
            lambda t: a * sign * t - mp.exp(sign * t) - constant, sign * mp.log(a), a**-0.5, sign * mp.log(x)
        )

    return _from_smaller(lambda: tail(sign), lambda: tail(-sign))


def _log_beta(a, b, x, y):
    """In t = logit x."""

    def tail(a, b, end):
        constant = mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)
        return _log_integral(
            lambda t: a * t - (a + b) * mp.log1p(mp.exp(t)) - constant,
            mp.log(a / b),
            (1 / a + 1 / b) ** 0.5,
            end,
        )

    end = mp.log(x / (1 - x)) if x <= y else mp.log((1 - y) / y)
    return _from_smaller(lambda: tail(a, b, end), lambda: tail(b, a, -end))


def _difference(function):
    def difference(a, n):
        with mp.workdps(50 + int(abs(mp.log10(a / n)))):
            return function(a + n) - function(a)

    return difference


def _stirling_error(x):
    with mp.workdps(50 + 2 * int(abs(mp.log10(x)))):
        return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def _mills(x):
    with mp.workdps(120):
        return mp.npdf(x) / mp.ncdf(x)


REFERENCES = {
    **{name: getattr(mp, name) for name in ("exp", "expm1", "log", "log1p", "sin", "cos", "atan", "tanh")},
    "exp_negative": mp.exp,
    "log1p_unit": mp.log1p,
    "pow": mp.power,
    "softplus": lambda x: mp.log1p(mp.exp(x)),
    "expit": lambda x: 1 / (1 + mp.exp(-x)),
    "lgamma": lambda x: mp.loggamma(x).real,
    "digamma": mp.digamma,
    "trigamma": lambda x: mp.psi(1, x),
    "ndtr": mp.ncdf,
    "log_ndtr": lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)),
    "mills": _mills,
    "stirling_error": _stirling_error,
    "log_rising": _difference(mp.loggamma),
    "digamma_difference": _difference(mp.digamma),
    "log_gamma_lower": lambda a, x: _log_gamma(a, x, 1),
    "log_gamma_upper": lambda a, x: _log_gamma(a, x, -1),
    "log_beta_lower": _log_beta,
}


def even(low, high):
    return lambda random, count: random.uniform(low, high, count)


def wide(low, high, sign=1):
    """Uniform in the logarithm."""
    return lambda random, count: sign * np.exp(random.uniform(np.log(low), np.log(high), count))


def mixed(*parts):
    return lambda random, count: np.choose(
        random.integers(len(parts), size=count), [p(random, count) for p in parts]
    )


def each(*parts):
    return lambda random, count: [part(random, count) for part in parts]


def _deviations(random, count):
    return mixed(even(-2, 2), even(-6, 6), even(-60, 60))(random, count)


def gamma_points(low, high):
    def draw(random, count):
        a = wide(low, high)(random, count)
        return [a, np.maximum(a, 1) * np.exp(_deviations(random, count) / np.sqrt(np.maximum(a, 1)))]

    return draw


def beta_points(low, high):
    def draw(random, count):
        a, b = each(wide(low, high), wide(low, high))(random, count)
        first, second = np.maximum(a, 1), np.maximum(b, 1)
        logit = np.log(first / second) + _deviations(random, count) * np.sqrt(1 / first + 1 / second)
        return [a, b, special.expit(logit), special.expit(-logit)]

    return draw


@dataclass(frozen=True)
class Case:
    """Errors are in ulps of the result, or of `floor` where the result is smaller."""

    name: str
    where: str
    draw: Callable
    native_bound: float
    numpy_bound: float
    floor: float = 0
    slow: bool = False

    def __str__(self):
        return f"{self.name}: {self.where}"


_SMALL = mixed(wide(1e-20, 1), wide(1e-20, 1, -1))
_POSITIVE = mixed(wide(5e-324, 1e305), even(0, 3), even(0, 12), wide(1, 1e6))
_EXPONENT = mixed(even(-746, 709.78), even(-2, 2), _SMALL)
_NORMAL = mixed(even(-39, 39), even(-4, 4), wide(1, 1e20, -1))
_SHAPE = mixed(wide(1e-300, 1e300), wide(1e-3, 1e4), even(0, 12))
_COUNT = mixed(wide(1e-6, 1e12), even(0, 12))
CASES = [
    Case("exp", "-746 to 709", each(_EXPONENT), 2, 2),
    Case("exp_negative", "-746 to 0", each(mixed(even(-746, 0), even(-3, 0))), 3, 2),
    Case("expm1", "-746 to 709", each(_EXPONENT), 3, 2),
    Case("log", "x > 0", each(mixed(_POSITIVE, even(0.99, 1.01))), 2, 2),
    Case("log1p", "x > -1", each(mixed(_POSITIVE, even(-1, 1), _SMALL)), 3, 2),
    Case("log1p_unit", "0 to 1", each(mixed(even(0, 1), wide(1e-20, 1))), 3, 2),
    Case("tanh", "-25 to 25", each(mixed(even(-25, 25), even(-1, 1), _SMALL)), 4, 3),
    Case("pow", "1e-9 to 1e9, powers to 30", each(wide(1e-9, 1e9), even(-30, 30)), 2, 4),
    *(Case(name, "-1000 to 1000", each(even(-1000, 1000)), 2, 4) for name in ("sin", "cos", "atan")),
    *(Case(name, "-746 to 709", each(_EXPONENT), 0, 4) for name in ("softplus", "expit")),
    Case("lgamma", "x > 0", each(_POSITIVE), 8, 8, floor=0.25),
    Case("lgamma", "-50 to 0", each(even(-50, 0)), 8, 8, floor=8),
    Case("digamma", "x > 0", each(_POSITIVE), 8, 8, floor=0.25),
    Case("digamma", "-50 to 0", each(even(-50, 0)), 8, 8, floor=4),
    Case("trigamma", "x > -50", each(mixed(_POSITIVE, even(-50, 0))), 8, 8),
    Case("stirling_error", "x > 0", each(_POSITIVE), 8, 8, floor=1),
    Case("stirling_error", "x > 10", each(mixed(even(10, 30), wide(10, 1e300))), 4, 4),
    Case("ndtr", "-1e20 to 39", each(_NORMAL), 10, 16),
    Case("log_ndtr", "-1e20 to 39", each(_NORMAL), 10, 16),
    Case("mills", "-1e20 to 39", each(_NORMAL), 10, 16),
    Case(
        "log_rising",
        "a 1e-300 to 1e300, n 1e-6 to 1e12",
        each(_SHAPE, _COUNT),
        16,
        16,
        floor=8,
    ),
    Case(
        "log_rising",
        "a 10 to 1e300, n 0.01 to 1e12",
        each(mixed(wide(10, 1e300), wide(10, 1e6)), wide(0.01, 1e12)),
        6,
        6,
    ),
    Case("digamma_difference", "a 1e-300 to 1e300, n 1e-6 to 1e12", each(_SHAPE, _COUNT), 6, 6),
    *(
        Case(name, where, gamma_points(*limits), 2e3, 2e3, slow=True)
        for name in ("log_gamma_lower", "log_gamma_upper")
        for where, limits in [("a 1e-6 to 100", (1e-6, 100)), ("a 100 to 1e9", (100, 1e9))]
    ),
    Case("log_beta_lower", "a, b 1e-6 to 100", beta_points(1e-6, 100), 2e3, 2e3, slow=True),
    # One ulp of x moves a tail z standard deviations out by z sqrt(a) ulps, and x + y is 1 only to an ulp.
    Case("log_beta_lower", "a, b 0.1 to 1e9", beta_points(0.1, 1e9), 1e6, 1e6, slow=True),
]


@cache
def sample(case, count):
    """Seeded points, and the true values there as the sum of two doubles."""
    points = case.draw(np.random.default_rng(zlib.crc32(str(case).encode())), count)
    with mp.workdps(50):
        exact = [REFERENCES[case.name](*map(mp.mpf, point)) for point in zip(*points, strict=True)]
        high = [float(value) for value in exact]
        return points, np.array(high), np.array([float(e - h) for e, h in zip(exact, high, strict=True)])


def errors(case, function, count=None):
    points, high, low = sample(case, count or (15 if case.slow else 300))
    with np.errstate(all="ignore"):
        found = function(*points)
        size = np.maximum(np.abs(high), case.floor)
        return np.where(np.isinf(high) & (found == high), 0, np.abs(found - high - low) / np.spacing(size))


def main():
    print("| Function | Arguments | Floor | Native | NumPy |\n|---|---|---|---|---|")
    for case in CASES:
        count = 300 if case.slow else 10_000
        twins = [None, numpy_twin(case.name)]
        if case.name in NAMES:
            twins[0] = compiled(case.name, len(sample(case, count)[0]), native.vector_width(), True)
        cells = [f"{errors(case, twin, count).max():,.1f}" if twin else "" for twin in twins]
        print(f"| `{case.name}` | {case.where} | {case.floor or ''} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
