"""A formula's variables in each row of a table. Only the functions listed here can be called."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from conjugo.errors import ConjugoError, unknown_name
from conjugo.formula.syntax import COMPARISONS, Node, named_arguments
from conjugo.formula.transforms import BASES, SCALINGS, Values
from conjugo.formula.unsupported import check_supported
from conjugo.ir import Array
from conjugo.tables import Label, Table, factorize, label_key
from conjugo.tables.labels import label_of
from conjugo.tables.matching import match_label

_OPERATORS: dict[str, Callable[..., Any]] = {
    "()": np.positive,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "%%": np.mod,
    "%/%": np.floor_divide,
    "!": np.logical_not,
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
    "tan": (1, np.tan),
    "tanh": (1, np.tanh),
    "atan": (1, np.arctan),
    "expm1": (1, np.expm1),
    "logit": (1, lambda p: np.log(p) - np.log1p(-p)),
    "inv_logit": (1, lambda x: 1 / (1 + np.exp(-x))),
    "pmin": (2, np.minimum),
    "pmax": (2, np.maximum),
    "ifelse": (3, np.where),
}
_FACTORS = ("factor", "C", "as.factor", "relevel", "ordered", "as.ordered")
_FACTOR_SETTINGS = ("ref", "levels", "ordered")
_TRUTHS = {"TRUE": True, "True": True, "T": True, "FALSE": False, "False": False, "F": False}
STAND_IN = "stand-in"  # the kind of node for an uncertain variable: as recorded, or typical where missing
_TRANSFORMS = SCALINGS | BASES
FUNCTION_NAMES = (*_FUNCTIONS, *_TRANSFORMS, *_FACTORS, "offset")


def rows_text(table: Table, wrong: np.ndarray) -> str:
    """Such as "line 17 of radon.csv (and 2 more)"."""
    more = int(wrong.sum()) - 1
    return table.where(int(wrong.argmax())) + (f" (and {more:,} more)" if more else "")


def literal(node: Node) -> Any:
    """The value of a setting: a number, text, a truth or a list of them."""
    if node.text in _TRUTHS:
        return _TRUTHS[node.text]
    if node.kind == "list":
        return [literal(part) for part in node.parts]
    if node.kind == "sum" and node.value == ["-"] and node.parts[0].kind == "number":
        return -node.parts[0].value
    if node.kind not in ("number", "string"):
        raise ConjugoError(
            f"{node.text} must be a number, 'text in quotes', TRUE, FALSE or a list such as c(1, 2)."
        )
    return node.value


def _settings(call: Node, names: Sequence[str]) -> dict[str, Any]:
    """The arguments after the first, by name."""
    if call.parts and call.parts[0].kind == "keyword":
        raise ConjugoError(f"{call.text} needs its variable first, with no name.")
    found = named_arguments(call, ["x"], names)
    return {name: literal(value) for name, value in found.items() if name != "x"}


def compared_text(node: Node) -> tuple[Node, str] | None:
    """The two sides of a test such as arm == "control"."""
    if node.kind in ("==", "!="):
        for variable, text in (node.parts, node.parts[::-1]):
            if text.kind == "string":
                return variable, label_key(text.value)
    return None


def _compared_texts(node: Node) -> list[str]:
    """The labels that a test such as arm == "A" or arm %in% c("A", "B") names."""
    if node.kind == "%in%":
        return [label_key(value) for value in _as_list(literal(node.parts[1])) if isinstance(value, str)]
    compared = compared_text(node)
    return [compared[1]] if compared else []


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _as_level(value: Any, known: Sequence[Label]) -> Label:
    """TRUE means the label True where there is one, and else 1."""
    if isinstance(value, bool) and {"True", "False"}.isdisjoint(known):
        return int(value)
    return match_label(value, known)


def _reference(call: Node, given: Any, levels: list[Label]) -> Label:
    """As in R, a number in relevel() is a position."""
    if call.calls("relevel") and isinstance(given, float):
        if given not in range(1, len(levels) + 1):
            raise ConjugoError(
                f"In {call.text}, a number is a position from 1 to {len(levels):,}. Put a level's name in "
                f"quotes, as in ref='{given:g}'."
            )
        return levels[int(given) - 1]
    if (reference := _as_level(given, levels)) not in levels:
        raise unknown_name(f"{unwrapped(call).label} called", reference, levels)
    return reference


def unwrapped(node: Node) -> Node:
    """The x of factor(x) or of relevel(factor(x), 2), and any other node itself."""
    return unwrapped(node.parts[0]) if node.calls(*_FACTORS) and node.parts else node


def is_factor(node: Node, table: Table) -> bool:
    """Whether it is a column of labels, or a call such as factor(x). For yes and no, see `is_logical`."""
    return node.calls(*_FACTORS) or (node.kind == "name" and table.kind(node.value) == "label")


def is_logical(node: Node, table: Table) -> bool:
    """Whether R would hold it as TRUE and FALSE, and so code it as a factor."""
    node = node.bare
    if node.kind == "name":
        return table.kind(node.value) == "boolean"
    if node.calls("I", "ifelse"):
        results = node.parts[1:] if node.calls("ifelse") else node.parts
        return all(is_logical(part, table) for part in results)
    return node.kind in (*COMPARISONS, "&", "|", "!", "%in%") or (
        node.kind == "number" and node.text in _TRUTHS
    )


def asks_for_order(node: Node) -> bool:
    """Whether it is ordered(x) or factor(x, ordered=TRUE), which have polynomial contrasts."""
    if not node.calls(*_FACTORS):
        return False
    return bool(_settings(node, _FACTOR_SETTINGS).get("ordered", node.calls("ordered", "as.ordered")))


@dataclass
class Variables:
    """What was learnt, as plain values keyed by each variable's text. Only the `learn` methods change it.

    `logicals` are the factors whose two `levels` stand for no and yes, however those are spelt.
    """

    transforms: dict[str, dict[str, Any]] = field(default_factory=dict)
    levels: dict[str, list[Label]] = field(default_factory=dict)
    logicals: list[str] = field(default_factory=list)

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
            if node.kind == STAND_IN:
                if not len(seen := np.sort(self.present(node.parts[0], table))):
                    raise ConjugoError(
                        f"{node.parts[0].label} is missing in every row used. Remove {node.text}."
                    )
                self.transforms[node.text] = {"typical": float(seen[len(seen) // 2])}
            if texts := _compared_texts(node):
                variable = next((part for part in node.parts if part.kind != "string"), node.parts[0])
                known = self._occurring(variable, table)
                if unknown := [text for text in texts if match_label(text, known) not in known]:
                    raise unknown_name(f"{variable.label} called", unknown[0], known)

    def _occurring(self, node: Node, table: Table) -> list[Label]:
        return list(factorize(node.label, [v for v in set(self.labels(node, table)) if v is not None])[1])

    def _all_levels(self, node: Node, table: Table, occurring: list[Label]) -> tuple[list[Label], bool]:
        """The levels in order, with declared ones that no row has, and whether someone chose that order."""
        if not node.calls(*_FACTORS):
            declared = table.levels(node.value) if node.kind == "name" else None
            return (occurring, False) if declared is None else (list(declared), table.is_ordered(node.value))
        settings = _settings(node, _FACTOR_SETTINGS)
        levels, is_declared = self._all_levels(node.parts[0], table, occurring)
        if isinstance(settings.get("ref"), list):  # factor(x, c("low", "high")), as in R
            settings["levels"] = settings.pop("ref")
        if "levels" in settings:
            listed = (_as_level(value, occurring) for value in _as_list(settings["levels"]))
            levels, is_declared = list(dict.fromkeys(listed)), True
        if "ref" in settings:
            # R's factor() drops the levels that no row has before relevel() counts them.
            inner = node.parts[0]
            counted = set(occurring if inner.calls("factor") and len(inner.parts) == 1 else levels)
            reference = _reference(node, settings["ref"], [level for level in levels if level in counted])
            if reference not in occurring:
                raise ConjugoError(f"No row used has {reference!r}, the reference level of {node.text}.")
            levels = sorted(levels, key=lambda level: level != reference)
        return levels, is_declared

    def learn_levels(self, node: Node, table: Table, *, unused: bool = False) -> bool:
        """Record the levels that occur, or the `unused` declared ones too. True if the order was declared."""
        occurring = self._occurring(node, table)
        levels, is_declared = self._all_levels(node, table, occurring)
        present, listed = set(occurring), set(levels)
        if unlisted := [level for level in occurring if level not in listed]:
            raise ConjugoError(f"The levels of {node.text} leave out {unlisted[0]!r}. List them all.")
        self.levels[node.text] = [level for level in levels if unused or level in present]
        return is_declared

    def learn_logical(self, node: Node, table: Table) -> None:
        """Its levels are spelt as in the column. Of several spellings, the first in sorted order is taken."""
        values, levels = self.numbers(node, table), list[Label](["False", "True"])
        if node.kind == "name":
            labels = table.labels(node.value)
            levels = [min(set(labels[values == at]), key=str, default=levels[at]) for at in range(2)]
        self.levels[node.text] = levels
        self.logicals = list(dict.fromkeys([*self.logicals, node.text]))

    def labels(self, node: Node, table: Table) -> np.ndarray:
        """An object array, with None where missing."""
        if node.calls(*_FACTORS):
            _settings(node, _FACTOR_SETTINGS)
            return self.labels(node.parts[0], table)
        if node.kind == "name":
            return table.labels(node.value)
        distinct, codes = np.unique(self.numbers(node, table), return_inverse=True)
        found = [None if np.isnan(value) else label_of(value) for value in distinct]
        return np.array(found, dtype=object)[codes]

    def codes(self, node: Node, table: Table) -> Array:
        """Positions among the levels that were learnt, with NaN where missing."""
        is_yes_or_no = node.text in self.logicals
        if is_yes_or_no and (node.kind != "name" or table.kind(node.value) == "boolean"):
            return self.numbers(node, table)
        levels = self.levels[node.text]
        rows, labels = (
            table.coded(node.value)
            if node.kind == "name"
            else (slice(None), self.labels(node, table).tolist())
        )
        positions = {None: np.nan} | {level: at for at, level in enumerate(levels)}
        if is_yes_or_no:  # a few new rows, such as a lone "N" or 1, may not read as yes and no
            positions |= {0: 0, 1: 1, "False": 0, "True": 1}
        codes = np.fromiter(map(positions.get, labels, itertools.repeat(-1)), float, len(labels))[rows]
        if (unseen := codes < 0).any():
            hint = unknown_name("level", self.labels(node, table)[unseen.argmax()], levels)
            raise ConjugoError(
                f"{node.label} has a level on {rows_text(table, unseen)} that the model was not built with. "
                f"{hint} Only a group, as in (1 | g), can take new labels."
            )
        return codes

    def numbers(self, node: Node, table: Table) -> Array:
        """A finite number for each row, or NaN where a column that it reads is missing."""
        if node.kind == STAND_IN:
            return np.nan_to_num(
                self.numbers(node.parts[0], table), nan=self.transforms[node.text]["typical"]
            )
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

    def _is_among(self, node: Node, values: list[Any], table: Table) -> Array:
        if not any(isinstance(value, str) for value in values):
            return np.isin(self.numbers(node, table), values).astype(float)
        wanted = set(map(label_of, values))
        if (source := unwrapped(node)).kind == "name":
            table = table.keeping(source.value, wanted)
        labels = self.labels(node, table)
        return np.asarray(np.any([labels == label for label in wanted], axis=0), dtype=float)

    def _compute(self, node: Node, table: Table) -> Any:
        if node.kind in ("name", "number"):
            return table.numbers(node.value) if node.kind == "name" else np.float64(node.value)
        if node.kind == "codes":  # of a factor, for a term that asks for them
            return self.codes(node.parts[0], table)
        if compared := compared_text(node):
            return 1.0 * (self._is_among(compared[0], [compared[1]], table) == (node.kind == "=="))
        if node.kind == "%in%":
            return self._is_among(node.parts[0], _as_list(literal(node.parts[1])), table)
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
        if node.kind == "call" and node.value not in FUNCTION_NAMES:
            check_supported("function", node.value)
            raise ConjugoError(
                f"There is no function {node.value!r} in formulas, which can call only "
                f"{', '.join(FUNCTION_NAMES)}. Put a name with brackets in back quotes, as in `dose (mg)`."
            )
