"""Recurrences written once, for `cj.scan` on expressions and for a Python loop on arrays."""

import numpy as np

from conjugo import ir


def _mapped(function, *trees):
    if isinstance(trees[0], tuple):
        return tuple(_mapped(function, *parts) for parts in zip(*trees, strict=True))
    return None if trees[0] is None else function(*trees)


def flattened(tree):
    if isinstance(tree, tuple):
        return [leaf for part in tree for leaf in flattened(part)]
    return [] if tree is None else [tree]


def python_scan(step, carry, xs=None, length=None, reverse=False):
    length = len(flattened(xs)[0]) if length is None else length
    outputs = [None] * length
    for row in range(length)[:: -1 if reverse else 1]:
        carry, outputs[row] = step(carry, _mapped(lambda x, row=row: x[row], xs))
    return carry, _mapped(lambda *rows: np.array(rows), *outputs)


def take(array, index):
    return ir.take(array, index) if isinstance(index, ir.Expr) else array[np.asarray(index, int)]


def garch(scan, a, v, w, y):
    return scan(lambda s, x: (a**2 + v[0] ** 2 * (x - v[1]) ** 2 + 0.5 * s, np.sqrt(s)), 1 + a**2, y)


def arma(scan, a, v, w, y):
    def step(carry, x):
        error = x - (a + v[0] * carry[0] + 0.4 * np.tanh(v[1]) * carry[1])
        return (x, error), error

    return scan(step, (v[2], 0.0), y)


def shift_register(scan, a, v, w, y):
    def step(lags, x):
        value = np.tanh(lags @ v) + x
        return np.concatenate([value[None], lags[:-1]]), (value, lags)

    return scan(step, np.zeros(3), w * y)


def swapped(scan, a, v, w, y):
    return scan(lambda c, x: ((c[1], c[0], (c[2][1] * x, c[2][0] + c[0][1])), None), (v, v**2, (a, 1.0)), w)


def state_space(scan, a, v, w, y):
    matrix, rows = np.tanh(v[:, None] * v[::-1] + a) / 3, w[:, None] * [1, 2, 3]

    def step(state, x):
        return matrix @ state + x[0] * x[1], (state[:, None] * x[0], x[0].sum() * a, x[0][-1], a)

    return scan(step, v, (rows, y), reverse=True)


def no_sequence(scan, a, v, w, y):
    return scan(lambda c, _: (np.sin(c) * a + v[[0, -1, 1]], c), np.ones(3), length=len(y))


def indexed(scan, a, v, w, y):
    def step(carry, t):
        total, state = carry
        following = take(np.array([2, 0, 1]), state)
        return (0.5 * total + take(w, t) * take(v, state) + take(v * total / 9, following), following), total

    return scan(step, (0.0, 1), np.arange(len(y))[::-1])


def nested(scan, a, v, w, y):
    def outer(carry, x):
        inner = scan(lambda c, k: (np.sin(c * x) + take(v, k) * carry / 4, c * a), carry, np.arange(3))
        return inner[0], inner[1]

    return scan(outer, a, w)


def chained(scan, a, v, w, y):
    last, levels = scan(lambda c, x: (0.5 * c + x,) * 2, 0.0, w)
    return scan(lambda c, x: (np.cos(c + last) * x[0], c * x[1]), a, (levels, np.ones(len(y))))


def guarded(scan, a, v, w, y):
    """Neither the branch that is not taken nor the unused last carry is a number."""

    def step(c, x):
        return np.where(x[0] > 0, np.log(x[0]) + c, 0.5 * c) + np.sqrt(x[1] * a**2), c

    return scan(step, a, (w, np.append(np.ones(len(y) - 1), -1)))[1]


CASES = [garch, arma, shift_register, swapped, state_space, no_sequence, indexed, nested, chained, guarded]


class Problem:
    """A case's results as expressions of one vector, and as a plain function of it."""

    def __init__(self, case, scan, length):
        random = np.random.default_rng(length)
        self.case, self.y = case, random.normal(size=length)
        self.point, self.symbol = random.normal(size=4 + length), ir.variable("p", (4 + length,))
        self.outputs = self._results(scan, self.symbol)
        self.weights = random.normal(size=sum(output.size for output in self.outputs))
        self.total = ir.concatenate([output.reshape(-1) for output in self.outputs]) @ self.weights

    def _results(self, scan, p):
        return flattened(self.case(scan, p[0], p[1:4], p[4:], self.y))

    def expected(self, point):
        with np.errstate(invalid="ignore"):
            return np.concatenate([np.ravel(part) for part in self._results(python_scan, point)])

    def expected_gradient(self):
        steps = 1e-6 * np.eye(len(self.point))
        return [
            (self.expected(self.point + h) - self.expected(self.point - h)) @ self.weights / 2e-6
            for h in steps
        ]
