"""Fit the approximations in conjugo.codegen.vector_math.coefficients and print that module.

python scripts/fit_coefficients.py | ruff format - > src/conjugo/codegen/vector_math/coefficients.py
"""

import mpmath as mp

mp.mp.dps = 100
SERIES_START = 6
HEADER = f'''"""Near-minimax approximations, lowest power first. Written by scripts/fit_coefficients.py.

Each is a weighted least-squares fit to mpmath at Chebyshev nodes, reweighted by Lawson's rule towards equal
ripple. A pair is a numerator and a denominator. The error quoted is what the fit adds to the final result,
relative to that result or, for a series, to its leading term.
"""

# The gamma functions change from a rational function to an asymptotic series here.
SERIES_START = {SERIES_START}'''


def chebyshev(low, high, count=80):
    return [low + (high - low) * (1 + mp.cospi((k + mp.mpf(0.5)) / count)) / 2 for k in range(count)]


def horner(coefficients, x):
    return mp.fsum(coefficient * x**power for power, coefficient in enumerate(coefficients))


def fit(function, nodes, top, bottom=0, scale=None):
    """P / Q of degrees `top` and `bottom`, and its largest error relative to `scale` or to the function."""
    values = [function(x) for x in nodes]
    sizes = [abs(scale(x) if scale else value) for x, value in zip(nodes, values, strict=True)]
    rows = [
        [x**k for k in range(top + 1)] + [-value * x**k for k in range(1, bottom + 1)]
        for x, value in zip(nodes, values, strict=True)
    ]
    columns = list(zip(*rows, strict=True))
    emphasis, below, best = [1] * len(nodes), [(1 + abs(x)) ** bottom for x in nodes], (mp.inf,)
    for step in range(14):
        weights = [e / (size * q) ** 2 for e, size, q in zip(emphasis, sizes, below, strict=True)]
        weighted = [[w * entry for w, entry in zip(weights, column, strict=True)] for column in columns]
        normal = [[mp.fdot(left, right) for right in columns] for left in weighted]
        solution = list(mp.lu_solve(normal, [mp.fdot(left, values) for left in weighted]))
        numerator, denominator = solution[: top + 1], [1, *solution[top + 1 :]]
        below = [horner(denominator, x) for x in nodes]
        points = zip(nodes, below, values, sizes, strict=True)
        errors = [abs(horner(numerator, x) / q - value) / size for x, q, value, size in points]
        best = min(best, (max(errors), numerator, denominator))
        if step > 2:
            emphasis = [e * error / max(errors) for e, error in zip(emphasis, errors, strict=True)]
    return best


def show(name, meaning, *arguments, **options):
    error, *parts = fit(*arguments, **options)
    numerator, denominator = (tuple(map(float, part)) for part in parts)
    print(f"# {meaning}; error {float(error):.0e}")
    print(f"{name} = {(numerator, denominator) if len(denominator) > 1 else numerator}")


def stirling_error(x):
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def elementary():
    show(
        "EXP",
        "(exp(r) - 1 - r) / r^2 for |r| <= log(2) / 2",
        lambda r: (mp.expm1(r) - r) / r**2,
        chebyshev(-0.3466, 0.3466),
        9,
        scale=lambda r: mp.expm1(r) / r**2,
    )
    show(
        "LOG",
        "(2 atanh(s) / s - 2) / z, where z = s^2 and |s| <= 3 - 2 sqrt(2)",
        lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z,
        chebyshev(0, 0.02944),
        6,
        scale=lambda z: 2 / z,
    )
    show(
        "LOG1P_UNIT",
        "(log1p(x) - x) / x^2 on [0, 1]",
        lambda x: (mp.log1p(x) - x) / x**2,
        chebyshev(0, 1),
        5,
        6,
        scale=lambda x: mp.log1p(x) / x**2,
    )


def gamma():
    root = mp.findroot(mp.digamma, 1.46)
    far = chebyshev(0, mp.mpf(1) / SERIES_START**2)
    print(f"DIGAMMA_ROOT = {float(root), float(root - float(root))}  # the sum of the two")
    show(
        "LGAMMA",
        "lgamma(1 + t) / (t (t - 1)) on [0, SERIES_START - 1]",
        lambda t: mp.loggamma(1 + t) / (t * (t - 1)),
        chebyshev(0, SERIES_START - 1),
        8,
        8,
    )
    show(
        "STIRLING_SERIES",
        "x stirling_error(x) in 1 / x^2, from SERIES_START on",
        lambda u: stirling_error(u**-0.5) * u**-0.5,
        far,
        5,
        scale=lambda u: u**-0.5,
    )
    show(
        "STIRLING_ERROR",
        "x stirling_error(x) in 1 / x, from 1 on",
        lambda u: stirling_error(1 / u) / u,
        chebyshev(0, 1),
        9,
        9,
    )
    show(
        "DIGAMMA",
        "x digamma(x) / (x - root) on [0, SERIES_START]",
        lambda x: x * mp.digamma(x) / (x - root),
        chebyshev(0, SERIES_START),
        8,
        8,
    )
    show(
        "DIGAMMA_SERIES",
        "x^2 (log x - 1 / (2 x) - digamma(x)) in 1 / x^2, from SERIES_START on",
        lambda u: (-mp.log(u) / 2 - mp.sqrt(u) / 2 - mp.digamma(u**-0.5)) / u,
        far,
        6,
        scale=lambda u: 1 / u,
    )
    show(
        "TRIGAMMA_SERIES",
        "x^3 (trigamma(x) - 1 / x - 1 / (2 x^2)) in 1 / x^2, from SERIES_START on",
        lambda u: (mp.psi(1, u**-0.5) - mp.sqrt(u) - u / 2) / u**1.5,
        far,
        6,
        scale=lambda u: 1 / u,
    )


def normal():
    show(
        "NORMAL_TAIL",
        "Phi(-t) exp(t^2 / 2) for t >= 0",
        lambda t: mp.ncdf(-t) * mp.exp(t * t / 2),
        [4 * u / (1 - u) for u in chebyshev(0, 1)],
        10,
        11,
    )


if __name__ == "__main__":
    print(HEADER)
    elementary()
    gamma()
    normal()
