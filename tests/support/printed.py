"""Evaluates the plain text of an explanation, as a reader with a calculator would.

Only the printed characters are read. Each symbol gets its value from the line that defines it, in symbols.
"""

import ast
import keyword
import re
from functools import partial
from inspect import signature

import numpy as np
from scipy import special

import conjugo as cj
from conjugo.distributions.base import FAMILIES

SIX_DIGITS = 2e-4  # the error that rounding each number to six digits can leave after some cancellation
_PRIMED = re.compile(r"\w+\((\w+=)?\w+'(, (\w+=)?\w+')*\)")  # such as Gamma(a', rate=b')


def _lbeta(*values):
    if len(values) == 2:
        return special.betaln(*values)
    return special.gammaln(values[0]).sum(-1) - special.gammaln(np.sum(values[0], -1))


FUNCTIONS = {
    "pi": np.pi,
    "sum": lambda x: np.sum(x, 0),
    "total": lambda x: np.sum(x, -1),
    "max": lambda *x: np.max(x[0]) if len(x) == 1 else np.maximum(*x),
    "lgamma": special.gammaln,
    "lbeta": _lbeta,
    "log_choose": lambda n, k: np.log(special.comb(n, k)),
    "inv": np.linalg.inv,
    "logdet": lambda x: np.linalg.slogdet(x)[1],
    "outer": lambda x: x[..., :, None] * x[..., None, :],
    **{name: getattr(np, name) for name in ("log", "log1p", "sqrt", "abs", "trace")},
    "exp": lambda x: x.transformed("exp") if isinstance(x, cj.Distribution) else np.exp(x),
}


def _built(family, *values, **named):
    """A family that is not public takes its arguments in the order of its density's."""
    names = [one for one in list(signature(family._log_density).parameters)[2:] if one not in named]
    return family.from_arguments(dict(zip(names, values, strict=True)) | named)


class _Arrays(ast.NodeTransformer):
    """Lists of numbers are arrays."""

    def visit_List(self, node):
        return ast.Call(ast.Name("_array", ast.Load()), [self.generic_visit(node)], [])


def _python(text):
    text = re.sub(r"\b\w+\b", lambda word: word[0] + "_" * keyword.iskeyword(word[0]), text)
    return text.replace("'", "_prime")


def statements(explanation):
    """For each equation: its left side, its relation and its other sides. A new section gives None."""
    text = re.sub(r"   \(.*\)$", "", str(explanation), flags=re.MULTILINE)
    for line in re.sub(r"\n +(?== )", " ", text).split("\n"):
        if line.startswith("--"):
            yield None
        elif found := re.fullmatch(r"    (\S.*?) ([=~]) (.*)", line):
            yield found[1], found[2], found[3].split(" = ")


class Reader:
    """`results` has the value of each left side, from the last side that is written in symbols."""

    def __init__(self, explanation, strict=True, **known):
        self.strict = strict  # otherwise a line whose symbols have no values is passed over
        self.names = {
            **FUNCTIONS,
            **{name: partial(_built, family) for name, family in FAMILIES.items()},
            **{name: getattr(cj, name) for name in cj.__all__ if name[0].isupper()},
        }
        self.names["_array"] = lambda items: (
            items if isinstance(items[0], cj.Distribution) else np.array(items)
        )
        self.names["lmgamma"] = lambda x: special.multigammaln(x, np.shape(known["y"])[-1])
        self.known = {_python(name): np.asarray(value, dtype=float) for name, value in known.items()}
        self.names |= self.known
        self.results, self.compared = {}, 0
        for statement in filter(None, statements(explanation)):
            self._read(*statement)

    def value(self, text):
        tree = ast.fix_missing_locations(_Arrays().visit(ast.parse(_python(text), mode="eval")))
        return eval(compile(tree, "<explanation>", "eval"), self.names)

    def _bind(self, in_symbols, in_numbers):
        """A prior's line, such as Beta(a, b) = Beta(2, 5), defines its bare symbols."""
        calls = [ast.parse(_python(text), mode="eval").body for text in (in_symbols, in_numbers)]
        for symbol, number in zip(
            *([*one.args, *(k.value for k in one.keywords)] for one in calls), strict=True
        ):
            if isinstance(symbol, ast.Name) and symbol.id not in self.known:
                self.names[symbol.id] = self.value(ast.unparse(number))

    def _read(self, left, relation, sides):
        if re.search(r"\bp\(|<.*values>", sides[0]):
            return
        if relation == "~" and " | " not in left:
            if len(sides) > 1:
                self._bind(sides[0], sides[-1])
            return
        if relation == "~" and len(sides) > 2 and "'" not in sides[1] and _PRIMED.fullmatch(sides[0]):
            self._bind(*sides[:2])
        try:
            self.results[left] = first = self.value(sides[0])
        except NameError:
            if self.strict:
                raise
            return
        if relation == "=" and re.fullmatch(r"\w+'?", left):
            self.names[_python(left)] = first
        for side in sides[1:]:
            assert_alike(self.value(side), first, SIX_DIGITS)
            self.compared += 1


def assert_alike(found, expected, tolerance=1e-9):
    if not isinstance(expected, cj.Distribution):
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
        return
    points = expected.sample(5, seed=0)
    np.testing.assert_allclose(
        found.logpdf(points), expected.logpdf(points), rtol=tolerance, atol=20 * tolerance
    )
