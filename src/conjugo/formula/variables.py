"""A formula's variables in each row of a table. Only the functions listed here can be called."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError, unknown_name
from conjugo.formula.syntax import Node
from conjugo.formula.transforms import BASES, SCALINGS, Values
from conjugo.ir import Array
from conjugo.tables import Label, Table, factorize, label_key
from conjugo.tables.labels import as_label

_OPERATORS: dict[str, Callable[..., Any]] = {
    "()": np.positive,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "&": np.logical_and,
    "|": np.logical_or,
}
_FUNCTIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    "I": (1, np.positive),
    "log": (1, np.log),
    "log2": (1, np.log2),
    "log10": (1, np.log10),
    "log1p": (1, np.log1p),
    "exp": (1, np.exp),
    "sqrt": (1, np.sqrt),
    "abs": (1, np.abs),
    "floor": (1, np.floor),
    "sin": (1, np.sin),
    "cos": (1, np.cos),
    "logit": (1, lambda p: np.log(p) - np.log1p(-p)),
    "pmin": (2, np.minimum),
    "pmax": (2, np.maximum),
    "ifelse": (3, np.where),
}
_FACTORS = ("factor", "C", "as.factor", "relevel")
_TRANSFORMS = SCALINGS | BASES
FUNCTION_NAMES = (*_FUNCTIONS, *_TRANSFORMS, *_FACTORS, "offset")


def rows_text(table: Table, wrong: np.ndarray) -> str:
    """Such as "line 17 of radon.csv (and 2 more)"."""
    more = int(wrong.sum()) - 1
    return table.where(int(wrong.argmax())) + f" (and {more:,} more)" * (more > 0)


def _literal(node: Node) -> Any:
    if node.kind == "list":
        return [_literal(part) for part in node.parts]
    if node.kind == "sum" and node.value == ["-"] and node.parts[0].kind == "number":
        return -node.parts[0].value
    if node.kind not in ("number", "string"):
        raise ConjugoError(
            f"{node.text} must be a number, 'text in quotes', TRUE, FALSE or a list such as c(1, 2)."
        )
    return node.value


def _settings(call: Node, names: Sequence[str]) -> dict[str, Any]:
    """The arguments after the first, by name."""
    usage = f"{call.value}({', '.join(['x', *(f'{name}=' for name in names)])})"
    if not 0 < len(call.parts) <= len(names) + 1 or call.parts[0].kind == "keyword":
        raise ConjugoError(f"{call.text} does not match {usage}.")
    found = {}
    for default, part in zip(names, call.parts[1:], strict=False):
        name, value = (part.value, part.parts[0]) if part.kind == "keyword" else (default, part)
        if name not in names or name in found:
            raise ConjugoError(f"{call.text} does not match {usage}.")
        found[name] = _literal(value)
    return found


def compared_text(node: Node) -> tuple[Node, str] | None:
    """The two sides of a test such as arm == "control"."""
    if node.kind in ("==", "!="):
        for variable, text in (node.parts, node.parts[::-1]):
            if text.kind == "string":
                return variable, label_key(text.value)
    return None


def unwrapped(node: Node) -> Node:
    """The x of factor(x), and any other node itself."""
    return node.parts[0] if node.calls(*_FACTORS) and node.parts else node


def is_factor(node: Node, table: Table) -> bool:
    return node.calls(*_FACTORS) or (node.kind == "name" and table.kind(node.value) == "label")


@dataclass
class Variables:
    """What was learnt, as plain values keyed by each variable's text. Only the `learn` methods change it."""

    transforms: dict[str, dict[str, Any]] = field(default_factory=dict)
    levels: dict[str, list[Label]] = field(default_factory=dict)

    def is_unlearnt(self, node: Node) -> bool:
        return node.calls(*_TRANSFORMS) and node.text not in self.transforms

    def learn_transform(self, node: Node, values: Callable[[Node], Values]) -> None:
        """`values` gives the numbers of the transform's argument that are not missing."""
        transform = _TRANSFORMS[node.value]
        settings, x = _settings(node, transform.settings), values(node.parts[0])
        try:
            with np.errstate(all="ignore"):
                self.transforms[node.text] = transform.learn(x, **settings)
        except ConjugoError as error:
            raise ConjugoError(f"In {node.text}, {error}") from None

    def present(self, node: Node, table: Table) -> Array:
        numbers = self.numbers(node, table)
        return numbers[~np.isnan(numbers)]

    def learn_transforms(self, root: Node, table: Table) -> None:
        for node in root.walk():
            if self.is_unlearnt(node):
                self.learn_transform(node, lambda part: Values(self.present(part, table)))
            if compared := compared_text(node):
                known = [label_key(label) for label in self._occurring(compared[0], table)]
                if compared[1] not in known:
                    raise unknown_name(f"{compared[0].label} called", compared[1], known)

    def _occurring(self, node: Node, table: Table) -> list[Label]:
        return list(factorize(node.label, [v for v in set(self.labels(node, table)) if v is not None])[1])

    def learn_levels(self, node: Node, table: Table) -> bool:
        """Record the levels that occur, the reference first. True if their order was declared."""
        settings = _settings(node, ("ref", "levels")) if node.calls(*_FACTORS) else {}
        source = unwrapped(node)
        levels = self._occurring(source, table)
        if isinstance(settings.get("ref"), list):  # factor(x, c("low", "high")), as in R
            settings["levels"] = settings.pop("ref")
        declared = settings.get("levels", table.levels(source.value) if source.kind == "name" else None)
        if declared is not None:
            listed = declared if isinstance(declared, list | tuple) else [declared]
            order = {as_label(label_key(label)): at for at, label in enumerate(listed)}
            if unlisted := [level for level in levels if level not in order]:
                raise ConjugoError(f"The levels of {node.text} leave out {unlisted[0]!r}. List them all.")
            levels.sort(key=order.__getitem__)
        if "ref" in settings:
            if (reference := as_label(label_key(settings["ref"]))) not in levels:
                raise unknown_name(f"{source.label} called", reference, levels)
            levels.sort(key=lambda level: level != reference)
        self.levels[node.text] = levels
        if "levels" in settings or source.kind != "name":
            return declared is not None
        return table.is_ordered(source.value)

    def labels(self, node: Node, table: Table) -> np.ndarray:
        """An object array, with None where missing."""
        if node.calls(*_FACTORS):
            _settings(node, ("ref", "levels"))
            return self.labels(node.parts[0], table)
        if node.kind == "name":
            return table.labels(node.value)
        distinct, codes = np.unique(self.numbers(node, table), return_inverse=True)
        found = [None if np.isnan(value) else as_label(label_key(value)) for value in distinct]
        return np.array(found, dtype=object)[codes]

    def codes(self, node: Node, table: Table) -> Array:
        """Positions among the levels that were learnt, with NaN where missing."""
        levels, labels = self.levels[node.text], self.labels(node, table)
        positions = {None: np.nan} | {level: at for at, level in enumerate(levels)}
        codes = np.array([positions.get(label, -1) for label in labels], dtype=float)
        if (unseen := codes < 0).any():
            hint = unknown_name("level", labels[unseen.argmax()], levels)
            raise ConjugoError(
                f"{node.label} has a level on {rows_text(table, unseen)} that the model was not built with. "
                f"{hint} Only a group, as in (1 | g), can take new labels."
            )
        return codes

    def numbers(self, node: Node, table: Table) -> Array:
        """A finite number for each row, or NaN where a column that it reads is missing."""
        with np.errstate(all="ignore"):
            values = np.array(np.broadcast_to(self._compute(node, table), len(table)), dtype=float)
        missing = np.zeros(len(table), dtype=bool)
        for name in node.columns:
            missing |= table.missing(name)
        if (wrong := ~np.isfinite(values) & ~missing).any():
            row = int(wrong.argmax())
            inputs = [f", where {name} is {table.labels(name)[row]}" for name in node.columns]
            raise ConjugoError(
                f"{node.label} is {values[row]} on {rows_text(table, wrong)}"
                f"{''.join(inputs) * (node.kind != 'name')}, but must be finite. "
                "Correct or remove such rows, or use a transform that allows them."
            )
        values[missing] = np.nan
        return values

    def basis(self, node: Node, table: Table) -> Array:
        """The columns of a polynomial or a spline."""
        with np.errstate(all="ignore"):
            return BASES[node.value].apply(self.numbers(node.parts[0], table), **self.transforms[node.text])

    def extrapolation(self, node: Node, table: Table) -> str | None:
        """A note if some rows lie beyond the ends of a B-spline, where its last piece soon runs wild."""
        if not node.calls("bs"):
            return None
        low, *_, high = self.transforms[node.text]["knots"]
        x, slack = self.numbers(node.parts[0], table), 1e-9 * (high - low)
        if not (outside := (x < low - slack) | (x > high + slack)).any():
            return None
        return (
            f"{node.label} was built on the range {low:g} to {high:g}, and is extrapolated on "
            f"{rows_text(table, outside)}, where it may be far off. ns() goes on in a straight line."
        )

    def _compute(self, node: Node, table: Table) -> Any:
        if node.kind in ("name", "number"):
            return table.numbers(node.value) if node.kind == "name" else np.float64(node.value)
        if compared := compared_text(node):
            return 1.0 * ((self.labels(compared[0], table) == as_label(compared[1])) == (node.kind == "=="))
        if node.calls(*SCALINGS):
            x = self._compute(node.parts[0], table)
            return SCALINGS[node.value].apply(x, **self.transforms[node.text])
        if node.kind not in ("sum", *_OPERATORS) and not node.calls(*_FUNCTIONS):
            raise ConjugoError(
                f"{node.text} is not one number for each row, which is needed where it stands."
            )
        parts = [self._compute(part, table) for part in node.parts]
        if node.kind == "sum":
            return sum(part if sign == "+" else -part for sign, part in zip(node.value, parts, strict=True))
        count, function = (
            _FUNCTIONS[node.value] if node.kind == "call" else (len(parts), _OPERATORS[node.kind])
        )
        if len(parts) != count:
            raise ConjugoError(f"{node.value}() takes {count} argument{'s' * (count > 1)}: see {node.text}.")
        result = np.asarray(function(*parts), dtype=float)
        # A comparison would turn the NaN of log(-1) into a plain 0.
        for part in parts[:1] if node.calls("ifelse") else parts:
            result = np.where(np.isnan(part), np.nan, result)
        return result


def check_functions(root: Node) -> None:
    for node in root.walk():
        if node.calls("s", "te", "cr", "rcs"):
            raise ConjugoError(f"There is no function {node.value!r}. For a smooth curve, write ns(x, df=4).")
        if node.kind == "call" and node.value not in FUNCTION_NAMES:
            raise ConjugoError(
                f"There is no function {node.value!r} in formulas, which can call only "
                f"{', '.join(FUNCTION_NAMES)}. Put a name with brackets in back quotes, as in `dose (mg)`."
            )
