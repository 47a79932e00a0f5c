"""The left side of a formula, read from a table and checked against the family."""

import numpy as np

from conjugo.errors import ConjugoError
from conjugo.formula.families import BINARY, COUNTS, NON_NEGATIVE, POSITIVE, Family, Values
from conjugo.formula.syntax import Node
from conjugo.formula.terms import Formula
from conjugo.formula.variables import Variables, is_factor, is_logical, rows_text, unwrapped
from conjugo.ir import Array
from conjugo.results.categories import as_numbers
from conjugo.tables import Label, Table

_SIDES = {"left": -1.0, "none": 0.0, "right": 1.0}
_ALLOWED = {
    "trials": COUNTS,
    "se": POSITIVE,
    "weights": NON_NEGATIVE,
    "event": Values("1 for an event and 0 for censoring", BINARY.allows),
    "cens": Values("-1 (left), 0 (none) or 1 (right)", lambda values: np.isin(values, (-1, 0, 1))),
}
_MOST_CATEGORIES = 200


def learn_categories(node: Node, family: Family, variables: Variables, table: Table) -> None:
    """Fix the labels and order of an ordinal response, or of a binary one that is not written 0 and 1."""
    if family.name == "bernoulli" and is_logical(node, table):
        variables.learn_logical(node, table)
        return
    if not family.has_cutpoints and not (family.name == "bernoulli" and is_factor(node, table)):
        return
    declared = variables.learn_levels(node, table, unused=True)
    if family.name == "bernoulli" and len(variables.levels[node.text]) > 2:
        variables.learn_levels(node, table)  # rows that were filtered to two of the declared levels
    levels = variables.levels[node.text]
    shown = ", ".join(map(repr, levels[:6])) + (", ..." if len(levels) > 6 else "")
    most = _MOST_CATEGORIES if family.has_cutpoints else 2
    if not 2 <= len(levels) <= most:
        raise ConjugoError(
            f"The {family.name} family needs {'2' if most == 2 else f'2 to {most}'} categories, but "
            f"{node.label} has {len(levels):,}: {shown}. Correct the values, or change family."
        )
    if family.has_cutpoints and not declared:
        if is_factor(source := unwrapped(node), table):
            raise ConjugoError(
                f"The order of the categories of {node.label} is not known. List them from lowest to "
                f"highest, by reordering factor({source.text}, levels=c({shown}))."
            )
        variables.numbers(source, table)  # a stray word must not become the top category
        if numbers := as_numbers(tuple(levels)):  # an unordered categorical column lists them in any order
            levels.sort(key=dict(zip(levels, numbers, strict=True)).__getitem__)


def category_labels(node: Node, variables: Variables) -> list[Label]:
    """What the codes 0, 1, ... of the response stand for. It is empty if the response is not coded."""
    return variables.levels.get(node.text, [])


def _check(name: str, values: Array, allowed: Values, who: str, table: Table, remedy: str) -> None:
    if (wrong := ~allowed.allows(values) & ~np.isnan(values)).any():
        raise ConjugoError(
            f"{name} is {values[wrong.argmax()]:.12g} on {rows_text(table, wrong)}, but {who} needs "
            f"{allowed.description}. {remedy}"
        )


def read_addition(option: str, node: Node, variables: Variables, table: Table) -> Array:
    """The values of trials, se, weights, cens or event. The last two both give -1, 0 or 1."""
    kind = table.kind(node.value) if node.kind == "name" else "number"
    if option == "cens" and kind == "boolean":
        raise ConjugoError(
            f"cens() takes -1, 0 or 1, not yes and no: an event flag means the opposite. Write "
            f"event({node.text}) if yes marks an event, or event(1 - {node.text}) if it marks censoring."
        )
    if option == "cens" and kind == "label":
        words = table.labels(node.value)
        if (
            wrong := np.array([word is not None and str(word).lower() not in _SIDES for word in words])
        ).any():
            raise ConjugoError(
                f"{node.label} is {words[wrong.argmax()]!r} on {rows_text(table, wrong)}, but cens() needs "
                "left, none or right, or else -1, 0 or 1."
            )
        return np.array([np.nan if word is None else _SIDES[word.lower()] for word in words])
    values = variables.numbers(node, table)
    remedy = "Correct the value."
    if option == "event":
        remedy = f"Correct the value or, if 2 marks an event, write event({node.text} == 2)."
    _check(node.label, values, _ALLOWED[option], f"{option}()", table, remedy)
    return 1 - values if option == "event" else values


def _remedy(node: Node, family: Family, values: Array) -> str:
    """R's users give proportions and rates, with their denominators as weights."""
    remedy = "Correct the value, leave it empty, or change family."
    if family.values is BINARY:
        remedy += f" For counts, write successes/trials; for two other codes, factor({node.text})."
    if family.values not in (BINARY, COUNTS) or not (values > np.floor(values)).any():
        return remedy
    if family.link == "log":
        return f"{remedy} For a rate, model the count of events and add offset(log(exposure))."
    return f"{remedy} For a proportion of n, write floor({node.text} * n + 0.5) | trials(n), with no weights."


def read_response(
    formula: Formula, family: Family, variables: Variables, table: Table, trials: Array | None
) -> Array:
    node = formula.response
    values = (variables.codes if node.text in variables.levels else variables.numbers)(node, table)
    remedy = _remedy(node, family, values)
    _check(node.label, values, family.values, f"the {family.name} family", table, remedy)
    if (huge := np.abs(values) > 1e150).any():
        raise ConjugoError(f"{node.label} is too large to square on {rows_text(table, huge)}. Rescale it.")
    if trials is not None and (wrong := values > trials).any():
        row = wrong.argmax()
        raise ConjugoError(
            f"{node.label} is {values[row]:.12g} on {rows_text(table, wrong)}, which is more than its "
            f"{trials[row]:.12g} trials. Write the response as successes/trials."
        )
    return values
