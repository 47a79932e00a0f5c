"""One formula printed three ways: as plain text, as MathML and as LaTeX."""

import math
import re
import unicodedata
from collections.abc import Sequence
from html import escape

import numpy as np

from conjugo.explanation.formula import Formula
from conjugo.graphs.nodes import printable
from conjugo.ir.text import describe_numbers

_GREEK = frozenset(
    "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi chi psi omega "  # noqa: SIM905
    "Gamma Delta Theta Lambda Sigma Phi Psi Omega".split()
)
_SYMBOL = re.compile(r"([A-Za-z]+)(\d*)('*)")
_LOOSEST, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(6)
_INFIX = {"add": "+", "subtract": "-", "given": "|", "equal": "=", "less": "<", "less_equal": "<="}


def _letter(name: str) -> str:
    """The Greek letter of this name, or else the name."""
    if name not in _GREEK:
        return name
    case = "CAPITAL" if name[0].isupper() else "SMALL"
    return unicodedata.lookup(f"GREEK {case} LETTER {name.upper().replace('LAMBDA', 'LAMDA')}")


def _is_letter(name: str) -> bool:
    return name in _GREEK or (len(name) == 1 and name.isascii() and name.isalpha())


def _is_log_density(formula: Formula) -> bool:
    return formula.text == "log" and formula.args[0].op == "call" and formula.args[0].text == "p"


class Plain:
    """Python's notation. The typeset forms override the pieces, and share the rules for brackets."""

    def write(self, formula: Formula, binding: int = _LOOSEST) -> str:
        """In brackets if it binds less tightly than `binding`."""
        text, strength = self._written(formula)
        return self.brackets(text) if strength < binding else text

    def _written(self, formula: Formula) -> tuple[str, int]:
        args, write = formula.args, self.write
        match formula.op:
            case "number":
                assert formula.expr is not None
                value = formula.expr.value
                return self.array(value), _ATOM if value.ndim else self.strength_of(float(value))
            case "symbol" | "name":
                return self.name(formula), _ATOM
            case "add" | "subtract":
                right = write(args[1], _SUM if formula.op == "add" else _PRODUCT)
                if self._is_negative(args[1]):
                    right = self.brackets(write(args[1]))
                return self.row(write(args[0], _SUM), self.sign(_INFIX[formula.op]), right), _SUM
            case op if op in _INFIX:
                return self.row(write(args[0]), self.sign(_INFIX[op]), write(args[1])), _LOOSEST
            case "negative":
                return self.row(self.minus(), write(args[0], _PRODUCT)), _SUM
            case "multiply" | "matmul":
                return self.product(formula), _PRODUCT
            case "divide":
                return self.fraction(*args)
            case "power":
                return self.power(write(args[0], _ATOM), args[1]), _POWER
            case "transpose":
                return self.transposed(args[0]), _ATOM
            case "commas":
                return self.commas(args), _LOOSEST
            case "list":
                return self.brackets(self.commas(args), "[]"), _ATOM
            case "keyword":
                return self.keyword(formula.text, write(args[0])), _LOOSEST
            case "sum" | "integral":
                return self.large_operator(formula)
            case "distribution":
                return self.row(self.words(formula.text), self.brackets(self.commas(args))), _ATOM
        return self.call(formula)

    def _is_negative(self, formula: Formula) -> bool:
        while formula.op in ("add", "subtract"):
            formula = formula.args[0]
        return formula.op == "negative" or (formula.literal or 0) < 0

    def strength_of(self, value: float) -> int:
        return _SUM if value < 0 else _ATOM

    def row(self, *parts: str) -> str:
        return "".join(parts)

    def words(self, text: str) -> str:
        return printable(text)

    def name(self, formula: Formula) -> str:
        return self.words(formula.text)

    def array(self, value: np.ndarray) -> str:
        return f"[{', '.join(map(self.array, value))}]" if value.ndim else describe_numbers(value + 0.0)

    def sign(self, text: str) -> str:
        return {"propto": " is proportional to ", "approx": " is about "}.get(text, f" {text} ")

    def minus(self) -> str:
        return "-"

    def brackets(self, text: str, pair: str = "()") -> str:
        return pair[0] + text + pair[1]

    def commas(self, args: Sequence[Formula]) -> str:
        return ", ".join(map(self.write, args))

    def keyword(self, key: str, value: str) -> str:
        return f"{key}={value}"

    def product(self, formula: Formula) -> str:
        left, right = formula.args
        sign = "@" if formula.op == "matmul" else "*"
        alike = right.op == formula.op == "multiply"
        return f"{self.write(left, _PRODUCT)} {sign} {self.write(right, _PRODUCT if alike else _SIGN)}"

    def fraction(self, above: Formula, below: Formula) -> tuple[str, int]:
        return f"{self.write(above, _PRODUCT)} / {self.write(below, _SIGN)}", _PRODUCT

    def power(self, base: str, exponent: Formula) -> str:
        return f"{base}**{self.write(exponent, _ATOM)}"

    def transposed(self, matrix: Formula) -> str:
        return f"{self.write(matrix, _ATOM)}.T"

    def large_operator(self, formula: Formula) -> tuple[str, int]:
        body, *over = map(self.write, formula.args)
        return f"{formula.op}({' over '.join([body, *over])})", _ATOM

    def call(self, formula: Formula) -> tuple[str, int]:
        if _is_log_density(formula):
            return f"log {self.write(formula.args[0])}", _PRODUCT
        return f"{self.words(formula.text)}({self.commas(formula.args)})", _ATOM


class _Typeset(Plain):
    """What MathML and LaTeX have in common, in terms of their primitives."""

    def letter(self, name: str) -> str:
        raise NotImplementedError

    def primed(self, base: str) -> str:
        return base + "'"

    def digits(self, text: str) -> str:
        raise NotImplementedError

    def scripts(self, base: str, below: str = "", above: str = "") -> str:
        raise NotImplementedError

    def stacked(self, above: str, below: str, line: bool = True) -> str:
        raise NotImplementedError

    def root(self, body: str) -> str:
        raise NotImplementedError

    def grid(self, cells: list[list[str]]) -> str:
        raise NotImplementedError

    def strength_of(self, value: float) -> int:
        return (
            _PRODUCT if value > 0 and "e" in super().array(np.asarray(value)) else super().strength_of(value)
        )

    def name(self, formula: Formula) -> str:
        parts = _SYMBOL.fullmatch(formula.text) if formula.op == "symbol" else None
        base, number, primes = parts.groups() if parts else (formula.text, "", "")
        indexed = formula.per_row and not formula.rank
        below = self.row(*[self.digits(number)] * bool(number), *[self.letter("i")] * indexed)
        stem = self.letter(base) if _is_letter(base) else self.words(base)
        return self.scripts(self.primed(stem) if primes else stem, below if number or indexed else "")

    def array(self, value: np.ndarray) -> str:
        if value.ndim:
            cells = [list(map(self.array, line)) for line in np.atleast_2d(value)]
            return self.brackets(self.grid(cells), "[]")
        if value < 0:
            return self.row(self.minus(), self.array(-value))
        if not math.isfinite(value):
            return self.sign("inf") if value > 0 else self.words("NaN")
        digits, _, exponent = describe_numbers(value + 0.0).partition("e")
        if not exponent:
            return self.digits(digits)
        power = self.scripts(self.digits("10"), above=self.array(np.asarray(float(exponent))))
        return self.row(self.digits(digits), self.sign("*"), power)

    def commas(self, args: Sequence[Formula]) -> str:
        return self.row(*[piece for arg in args for piece in (self.sign(","), self.write(arg))][1:])

    def keyword(self, key: str, value: str) -> str:
        return self.row(self.words(key), self.sign("="), value)

    def product(self, formula: Formula) -> str:
        left, right = formula.args
        first = right
        while first.op in ("multiply", "power", "divide"):
            first = first.args[0]
        is_open = left.op == "sum" or (left.op == "multiply" and left.args[1].op == "sum")
        before = self.brackets(self.write(left)) if is_open else self.write(left, _PRODUCT)
        sign = self.sign("*" if first.op == "number" and not first.rank else " ")
        return self.row(before, sign, self.write(right, _PRODUCT))

    def fraction(self, above: Formula, below: Formula) -> tuple[str, int]:
        return self.stacked(self.write(above), self.write(below)), _POWER

    def power(self, base: str, exponent: Formula) -> str:
        return self.scripts(base, above=self.write(exponent))

    def transposed(self, matrix: Formula) -> str:
        return self.scripts(self.write(matrix, _ATOM), above=self.words("T"))

    def large_operator(self, formula: Formula) -> tuple[str, int]:
        body, over = self.write(formula.args[0], _PRODUCT), formula.args[1:]
        if formula.op == "sum":
            index = self.write(over[0]) if over else self.letter("i")
            return self.row(self.scripts(self.sign("sum"), index), body), _PRODUCT
        differential = self.row(self.sign(" "), self.words("d"), self.write(over[0], _ATOM))
        return self.row(self.sign("integral"), body, differential), _PRODUCT

    def call(self, formula: Formula) -> tuple[str, int]:
        name, args = formula.text, formula.args
        inside, first = self.commas(args), self.write(args[0], _ATOM)
        logarithm = self.row(self.words("log"), self.sign(" "))
        after_log = {"lgamma": self.letter("Gamma"), "lbeta": self.words("B"), "logdet": self.words("det")}
        after_log["lmgamma"] = self.scripts(self.letter("Gamma"), self.letter("d"))
        if name in after_log:
            return self.row(logarithm, after_log[name], self.brackets(inside)), _POWER
        match name:
            case "log":
                return self.row(logarithm, first), _POWER
            case "log_choose":
                pair = self.stacked(self.write(args[0]), self.write(args[1]), line=False)
                return self.row(logarithm, self.brackets(pair)), _POWER
            case "sqrt":
                return self.root(inside), _POWER
            case "abs":
                return self.brackets(inside, "||"), _ATOM
            case "inv":
                return self.scripts(first, above=self.array(np.asarray(-1.0))), _POWER
            case "outer":
                return self.row(first, self.transposed(args[0])), _PRODUCT
            case "total":
                return self.row(self.sign("sum"), self.write(args[0], _PRODUCT)), _PRODUCT
            case "new":
                return self.scripts(first, self.words("new")), _ATOM
        return self.row(
            self.letter(name) if _is_letter(name) else self.words(name), self.brackets(inside)
        ), _ATOM


class MathML(_Typeset):
    """Only MathML Core, which current browsers set with no script and no network."""

    _SIGNS = {  # noqa: RUF012
        "-": "&minus;",
        "*": "&times;",
        "~": "&sim;",
        "<": "&lt;",
        "<=": "&le;",
        "propto": "&prop;",
        "approx": "&asymp;",
        "inf": "&infin;",
        "sum": "&sum;",
        "integral": "&int;",
    }

    def row(self, *parts: str) -> str:
        return f"<mrow>{''.join(parts)}</mrow>"

    def words(self, text: str) -> str:
        return f'<mi mathvariant="normal">{escape(printable(text))}</mi>'

    def letter(self, name: str) -> str:
        is_capital = name in _GREEK and name[0].isupper()
        return self.words(_letter(name)) if is_capital else f"<mi>{_letter(name)}</mi>"

    def primed(self, base: str) -> str:
        """The glyph is raised already, and as a superscript it all but vanishes in a text font."""
        return self.row(base, self.words("\N{PRIME}"))

    def digits(self, text: str) -> str:
        return f"<mn>{text}</mn>"

    def sign(self, text: str) -> str:
        if text == " ":
            return '<mspace width="0.17em"></mspace>'
        if text == "|":
            return '<mo stretchy="false" lspace="0.25em" rspace="0.25em">|</mo>'
        return f"<mo>{self._SIGNS.get(text, text)}</mo>"

    def minus(self) -> str:
        return '<mo form="prefix">&minus;</mo>'

    def brackets(self, text: str, pair: str = "()") -> str:
        tall = any(tag in text for tag in ("<mfrac", "<mtable", "&sum;"))
        opening, closing = (f'<mo stretchy="{str(tall).lower()}">{one}</mo>' for one in pair)
        return self.row(opening, text, closing)

    def scripts(self, base: str, below: str = "", above: str = "") -> str:
        if not (below or above):
            return base
        tag = "msubsup" if below and above else "msub" if below else "msup"
        return f"<{tag}>{base}{below}{above}</{tag}>"

    def stacked(self, above: str, below: str, line: bool = True) -> str:
        opening = "<mfrac>" if line else '<mfrac linethickness="0">'
        return f"{opening}{above}{below}</mfrac>"

    def root(self, body: str) -> str:
        """Without a mathematical font, the sign cannot grow to hold a fraction."""
        if "<mfrac" in body:
            return self.scripts(self.brackets(body), above=self.digits("1/2"))
        return f"<msqrt>{body}</msqrt>"

    def grid(self, cells: list[list[str]]) -> str:
        lines = ("".join(f"<mtd>{cell}</mtd>" for cell in line) for line in cells)
        return f"<mtable>{''.join(f'<mtr>{line}</mtr>' for line in lines)}</mtable>"


_IN_MATH = {"\\": r"\backslash{}", "^": r"\wedge{}", "~": r"\sim{}", "'": r"\prime{}"}
_IN_TEXT = {"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "<": "$<$", ">": "$>$", "|": "$|$"}


def latex_text(text: str) -> str:
    """Safe in a paragraph or a table's cell."""
    escaped = {one: "\\" + one for one in "#$%&_{}"} | {"[": "{[}", "]": "{]}"} | _IN_TEXT
    return "".join(escaped.get(one, one) for one in printable(text))


class LaTeX(_Typeset):
    _SIGNS = {  # noqa: RUF012
        " ": r"\,",
        "*": r"\times",
        "~": r"\sim",
        "|": r"\mid",
        "<=": r"\leq",
        "propto": r"\propto",
        "approx": r"\approx",
        "inf": r"\infty",
        "sum": r"\sum",
        "integral": r"\int",
    }

    def row(self, *parts: str) -> str:
        return " ".join(parts)

    def words(self, text: str) -> str:
        escaped = {one: "\\" + one for one in "#$%&_{} "} | _IN_MATH
        return r"\mathrm{" + "".join(escaped.get(one, one) for one in printable(text)) + "}"

    def letter(self, name: str) -> str:
        return "\\" + name if name in _GREEK else name

    def digits(self, text: str) -> str:
        return text

    def sign(self, text: str) -> str:
        return self._SIGNS.get(text, text)

    def brackets(self, text: str, pair: str = "()") -> str:
        return rf"\left{pair[0]}{text}\right{pair[1]}"

    def scripts(self, base: str, below: str = "", above: str = "") -> str:
        text = f"{{{base}}}" if (below or above) and base.endswith(("}", "'")) else base
        return text + (f"_{{{below}}}" if below else "") + (f"^{{{above}}}" if above else "")

    def stacked(self, above: str, below: str, line: bool = True) -> str:
        command = r"\frac" if line else r"\genfrac{}{}{0pt}{}"
        return f"{command}{{{above}}}{{{below}}}"

    def root(self, body: str) -> str:
        return rf"\sqrt{{{body}}}"

    def grid(self, cells: list[list[str]]) -> str:
        return r"\begin{matrix}" + r" \\ ".join(" & ".join(line) for line in cells) + r"\end{matrix}"


PLAIN, MATHML, LATEX = Plain(), MathML(), LaTeX()
