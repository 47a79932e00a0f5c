"""The left side of a formula: read from its text, and then from a table and checked against the family."""

from typing import NamedTuple

import numpy as np

from conjugo.errors import ConjugoError, listed
from conjugo.formula.families import find_family
from conjugo.formula.families.base import BINARY, COUNTS, MEAN, NON_NEGATIVE, ORDERED, POSITIVE, Values
from conjugo.formula.syntax import Node, branch, plain_arguments
from conjugo.formula.unsupported import unknown_choice
from conjugo.formula.variables import Variables, is_factor, is_logical, rows_text, unwrapped
from conjugo.ir import Array
from conjugo.results.categories import as_numbers
from conjugo.tables import Label, Table


class Addition(NamedTuple):
    """An option such as y | weights(w). One with a value `if_missing` is not needed to predict."""

    values: Values
    if_missing: float | None = None


ADDITIONS = {
    "trials": Addition(COUNTS),
    "weights": Addition(NON_NEGATIVE, 1.0),
    "cens": Addition(Values("-1 (left), 0 (none) or 1 (right)", lambda x: np.isin(x, (-1, 0, 1))), 0.0),
    "event": Addition(Values("1 for an event and 0 for censoring", BINARY.allows), 0.0),
    "se": Addition(POSITIVE),
}
_SIDES = {"left": -1.0, "none": 0.0, "right": 1.0}
_MOST_CATEGORIES = 200


def _option(call: Node) -> tuple[str, Node]:
    name = call.value.removeprefix("resp_") if call.kind == "call" else call.text
    if call.kind != "call" or name not in ADDITIONS:
        raise ConjugoError(f"{unknown_choice('response option', name, ADDITIONS)} Write y | weights(w).")
    if len(call.parts) > 1:
        raise ConjugoError(f"{call.text} is not supported: {name}() takes one column and no settings.")
    return name, plain_arguments(call, 1)[0]


def read_left_side(node: Node) -> tuple[Node, dict[str, Node]]:
    """The response, and the argument of each of its additions."""
    node = node.bare
    if node.kind == "/":
        return node.parts[0].bare, {"trials": node.parts[1]}
    if node.calls("Surv"):
        if len(node.parts) > 2:
            raise ConjugoError(f"{node.text} is not supported: Surv() takes one time and an event flag.")
        time, event = plain_arguments(node, 2)
        return time, {"event": event}
    if node.calls("cbind"):
        successes, failures = plain_arguments(node, 2)
        total = branch("sum", f"{successes.text} + {failures.text}", ["+", "+"], successes, failures)
        return successes, {"trials": total}
    if node.kind != "|":
        return node, {}
    response, additions = read_left_side(node.parts[0])
    for call in node.parts[1].addends:
        name, argument = _option(call)
        if name in additions or {"cens", "event"} <= {name, *additions}:
            raise ConjugoError(f"{call.text} repeats what the response says already. Keep one of the two.")
        additions[name] = argument
    return response, additions


def _check(name: str, values: Array, allowed: Values, who: str, table: Table, remedy: str) -> None:
    if (wrong := ~allowed.allows(values) & ~np.isnan(values)).any():
        raise ConjugoError(
            f"{name} is {values[wrong.argmax()]:.12g} on {rows_text(table, wrong)}, but {who} needs "
            f"{allowed.description}. {remedy}"
        )


def _sides_in_words(node: Node, table: Table) -> Array:
    words = table.labels(node.value)
    if (wrong := np.array([word is not None and str(word).lower() not in _SIDES for word in words])).any():
        raise ConjugoError(
            f"{node.label} is {words[wrong.argmax()]!r} on {rows_text(table, wrong)}, but cens() needs "
            "left, none or right, or else -1, 0 or 1."
        )
    return np.array([np.nan if word is None else _SIDES[word.lower()] for word in words])


def _has(table: Table, node: Node) -> bool:
    return all(name in table for name in node.columns)


class Response:
    """One response with its family. `tag` is its name if there are others, to tell parameters apart."""

    def __init__(
        self, node: Node, additions: dict[str, Node], family: str, link: str | None, variables: Variables
    ) -> None:
        self.node, self.additions, self.variables = node, additions, variables
        self.family = find_family(family, link, "trials" in additions)
        self.name = (node if unwrapped(node) is node else node.parts[0]).label
        self.tag = ""

    @property
    def categories(self) -> list[Label]:
        """What the codes 0, 1, ... stand for. It is empty if the response is not coded."""
        return self.variables.levels.get(self.node.text, [])

    @property
    def means(self) -> list[str]:
        """The parameters that its own formula is for."""
        return self.family.means(self.categories) if self.family.means and self.categories else [MEAN]

    @property
    def known(self) -> list[Node]:
        """The additions that a row needs before it can be predicted."""
        return [node for option, node in self.additions.items() if ADDITIONS[option].if_missing is None]

    def tagged(self, name: str) -> str:
        return f"{name}_{self.tag}" if self.tag else name

    def prior_keys(self, parameter: str) -> list[str]:
        """The names under which one of the family's own parameters may be given a prior, its own first."""
        spellings = [parameter, *self.family.parameters[parameter].aliases]
        return [*map(self.tagged, spellings), *spellings]

    def input_name(self, option: str) -> str:
        """The input for an addition, spelt so that a message about it names the columns. Empty for none."""
        if option in ("cens", "event") and "event" in self.additions:
            return f"cens(1 - {self.additions['event'].text})"
        return f"{option}({self.additions[option].text})" if option in self.additions else ""

    def row_weights(self, inputs: dict[str, Array]) -> Array:
        """How many times each row counts."""
        return np.asarray(~np.isnan(inputs[self.name]) * inputs.get(self.input_name("weights"), 1.0))

    def lacking(self, table: Table) -> dict[str, np.ndarray]:
        """For the columns of its weights and censoring, the rows that have a response and lack a value."""
        if not _has(table, self.node):
            return {}
        observed = ~np.any([table.missing(name) for name in self.node.columns], axis=0)
        nodes = [node for node in self.additions.values() if node not in self.known and _has(table, node)]
        return {name: table.missing(name) & observed for node in nodes for name in node.columns}

    def learn(self, table: Table) -> None:
        """Fix the labels and order of categories, or of a binary response that is not written 0 and 1."""
        node, family, variables = self.node, self.family, self.variables
        if family.values is BINARY and is_logical(node, table):
            variables.learn_logical(node, table)
            return
        if not family.has_categories and not (family.values is BINARY and is_factor(node, table)):
            return
        declared = variables.learn_levels(node, table, unused=True)
        if family.values is BINARY and len(self.categories) > 2:
            variables.learn_levels(node, table)  # rows that were filtered to two of the declared levels
        levels = self.categories
        shown = ", ".join(map(repr, levels[:6])) + (", ..." if len(levels) > 6 else "")
        most = _MOST_CATEGORIES if family.has_categories else 2
        if not 2 <= len(levels) <= most:
            raise ConjugoError(
                f"The {family.name} family needs {'2' if most == 2 else f'2 to {most}'} categories, but "
                f"{node.label} has {len(levels):,}: {shown}. Correct the values, or change family."
            )
        if family.values is ORDERED and not declared:
            if is_factor(source := unwrapped(node), table):
                raise ConjugoError(
                    f"The order of the categories of {node.label} is not known. List them from lowest to "
                    f"highest, by reordering factor({source.text}, levels=c({shown}))."
                )
            variables.numbers(source, table)  # a stray word must not become the top category
            if numbers := as_numbers(tuple(levels)):  # an unordered categorical column has them in any order
                levels.sort(key=dict(zip(levels, numbers, strict=True)).__getitem__)

    def encode(self, table: Table) -> dict[str, Array]:
        """Its inputs. The response, weights and censoring are there only if `table` has them."""
        inputs = {}
        for option, node in self.additions.items():
            if node in self.known or _has(table, node):
                values, fill = self._addition(option, table), ADDITIONS[option].if_missing
                inputs[self.input_name(option)] = values if fill is None else np.nan_to_num(values, nan=fill)
        if _has(table, self.node):
            inputs[self.name] = self._values(table, inputs.get(self.input_name("trials")))
        return inputs

    def _addition(self, option: str, table: Table) -> Array:
        """Both cens and event give -1, 0 or 1."""
        node = self.additions[option]
        kind = table.kind(node.value) if node.kind == "name" else "number"
        if option == "cens" and kind == "boolean":
            raise ConjugoError(
                f"cens() takes -1, 0 or 1, not yes and no: an event flag means the opposite. Write "
                f"event({node.text}) if yes marks an event, or event(1 - {node.text}) if it marks censoring."
            )
        if option == "cens" and kind == "label":
            return _sides_in_words(node, table)
        values = self.variables.numbers(node, table)
        remedy = "Correct the value."
        if option == "event":
            remedy = f"Correct the value or, if 2 marks an event, write event({node.text} == 2)."
        _check(node.label, values, ADDITIONS[option].values, f"{option}()", table, remedy)
        return 1 - values if option == "event" else values

    def _remedy(self, values: Array) -> str:
        """R's users give proportions and rates, with their denominators as weights."""
        text, family = self.node.text, self.family
        remedy = "Correct the value, leave it empty, or change family."
        if family.values is BINARY:
            remedy += f" For counts, write successes/trials; for two other codes, factor({text})."
        if family.values not in (BINARY, COUNTS) or not (values > np.floor(values)).any():
            return remedy
        if family.link == "log":
            return f"{remedy} For a rate, model the count of events and add offset(log(exposure))."
        return f"{remedy} For a proportion of n, write floor({text} * n + 0.5) | trials(n), with no weights."

    def _values(self, table: Table, trials: Array | None) -> Array:
        node, family = self.node, self.family
        values = (self.variables.codes if self.categories else self.variables.numbers)(node, table)
        _check(node.label, values, family.values, f"the {family.name} family", table, self._remedy(values))
        if (huge := np.abs(values) > 1e150).any():
            raise ConjugoError(
                f"{node.label} is too large to square on {rows_text(table, huge)}. Rescale it."
            )
        if trials is not None and (wrong := values > trials).any():
            row = wrong.argmax()
            raise ConjugoError(
                f"{node.label} is {values[row]:.12g} on {rows_text(table, wrong)}, which is more than its "
                f"{trials[row]:.12g} trials. Write the response as successes/trials."
            )
        return values

    def notes(self, counts: dict[str, int]) -> list[str]:
        """How it was understood, where that may not be obvious."""
        name, levels, notes = self.name, self.categories, []
        if levels != list(range(len(levels))):
            if self.family.has_categories:
                notes.append(f"The categories of {name} are, in order: {listed(list(map(str, levels)))}.")
            else:
                notes.append(f"The model gives the chance that {name} is {levels[1]}, not {levels[0]}.")
        if count := counts["missing"]:
            notes.append(
                f"{name} is missing in {count:,} of the rows, which add nothing but can be predicted."
            )
        for side in ("left", "right"):
            if count := counts[side]:
                notes.append(f"{name} is censored on the {side} in {count:,} of {counts['all']:,} rows.")
        return notes
