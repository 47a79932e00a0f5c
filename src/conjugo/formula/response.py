"""The left side of a formula: read from its text, and then from a table and checked against the family."""

import numpy as np

from conjugo.errors import ConjugoError, listed
from conjugo.formula.additions import ADDITIONS, INTERVAL, LIMIT, SIDES, with_entry
from conjugo.formula.families import find_family
from conjugo.formula.families.base import ANGLES, BINARY, COUNTS, MEAN, ORDERED, Values
from conjugo.formula.limits import check_limits, settle_intervals, sides_from_ends
from conjugo.formula.syntax import Node
from conjugo.formula.variables import Variables, is_factor, is_logical, rows_text, unwrapped
from conjugo.ir import Array
from conjugo.results.categories import as_numbers
from conjugo.tables import Label, Table

_MOST_CATEGORIES = 200


def _check(name: str, values: Array, allowed: Values, who: str, table: Table, remedy: str) -> None:
    if (wrong := ~allowed.allows(values) & ~np.isnan(values)).any():
        raise ConjugoError(
            f"{name} is {values[wrong.argmax()]:.12g} on {rows_text(table, wrong)}, but {who} needs "
            f"{allowed.description}. {remedy}"
        )


def _sides_in_words(node: Node, table: Table) -> Array:
    words = table.labels(node.value)
    if (wrong := np.array([word is not None and str(word).lower() not in SIDES for word in words])).any():
        raise ConjugoError(
            f"{node.label} is {words[wrong.argmax()]!r} on {rows_text(table, wrong)}, but cens() needs "
            "left, none, right or interval, or else -1, 0, 1 or 2."
        )
    return np.array([np.nan if word is None else SIDES[word.lower()] for word in words])


def _has(table: Table, node: Node) -> bool:
    return all(name in table for name in node.columns)


class Response:
    """One response with its family. `tag` is its name if there are others, to tell parameters apart."""

    def __init__(
        self, node: Node, additions: dict[str, Node], family: str, link: str | None, variables: Variables
    ) -> None:
        self.family = find_family(family, link, "trials" in additions)
        self.node, self.additions, self.variables = node, with_entry(additions, self.family.name), variables
        self.name = (node if unwrapped(node) is node else node.parts[0]).label
        self.tag = ""

    @property
    def categories(self) -> list[Label]:
        """What the codes 0, 1, ... stand for. It is empty if the response is not coded."""
        return self.variables.levels.get(self.node.text, [])

    @property
    def parts(self) -> list[Label]:
        """The categories that a family may have a predictor for."""
        return self.categories

    @property
    def means(self) -> list[str]:
        """The parameters that its own formula is for."""
        return self.family.means(self.parts) if self.family.means and self.parts else [MEAN]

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
        if option == "cens" and "cens" not in self.additions and "upper" in self.additions:
            return f"cens({self.node.text}, {self.additions['upper'].text})"
        return f"{option}({self.additions[option].text})" if option in self.additions else ""

    def first_column(self, inputs: dict[str, Array]) -> Array:
        values = inputs[self.name]
        return values[:, 0] if values.ndim > 1 else values

    def row_weights(self, inputs: dict[str, Array]) -> Array:
        """How many times each row counts."""
        return np.asarray(~np.isnan(self.first_column(inputs)) * inputs.get(self.input_name("weights"), 1.0))

    def lacking(self, table: Table) -> dict[str, np.ndarray]:
        """For the columns of its weights and censoring, the rows that have a response and lack a value."""
        if not _has(table, self.node):
            return {}
        observed = ~np.any([table.missing(name) for name in self.node.columns], axis=0)
        needed = [node for option, node in self.additions.items() if option != "upper"]
        nodes = [node for node in needed if node not in self.known and _has(table, node)]
        return {name: table.missing(name) & observed for node in nodes for name in node.columns}

    def learn(self, table: Table) -> None:
        """Fix the labels and order of categories, or of a binary response that is not written 0 and 1."""
        node, family, variables = self.node, self.family, self.variables
        if family.values is BINARY and is_logical(node, table):
            variables.learn_logical(node, table)
            return
        if not family.has_categories and not (family.values is BINARY and is_factor(node, table)):
            return
        declared = variables.learn_levels(node, table, unused=not family.means)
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
        found = {"mi": np.zeros(len(table))} if "mi" in self.additions else {}  # exact unless it says
        for option, node in self.additions.items():
            if node in self.known or _has(table, node):
                found["cens" if option == "event" else option] = self._addition(option, table)
        inputs = {self.name: self._values(table, found)} if _has(table, self.node) else {}
        for option, values in found.items():
            fill = ADDITIONS[option].if_missing
            inputs[self.input_name(option)] = (
                values if fill is None else np.where(np.isnan(values), fill, values)
            )
        return inputs

    def _limits(self, node: Node, table: Table) -> Array:
        """A column of them may hold Inf."""
        return table.numbers(node.value) if node.kind == "name" else self.variables.numbers(node, table)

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
            sides = _sides_in_words(node, table)
            if "upper" not in self.additions and (wrong := sides == INTERVAL).any():
                raise self._no_upper_end(table, wrong)
            return sides
        if ADDITIONS[option].values is LIMIT:
            return self._limits(node, table)
        values = self.variables.numbers(node, table)
        if option == "cens" and "upper" not in self.additions and (wrong := values == INTERVAL).any():
            raise self._no_upper_end(table, wrong)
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
        if family.values is ANGLES:
            remedy = f"For degrees, write I(({text} + 180) %% 360 * pi / 180 - pi); for radians from 0, "
            remedy += f"I(({text} + pi) %% (2 * pi) - pi)."
        if family.values not in (BINARY, COUNTS) or not (values > np.floor(values)).any():
            return remedy
        if family.link == "log" and not family.is_chance:
            return f"{remedy} For a rate, model the count of events and add offset(log(exposure))."
        return f"{remedy} For a proportion of n, write floor({text} * n + 0.5) | trials(n), with no weights."

    def _no_upper_end(self, table: Table, rows: np.ndarray) -> ConjugoError:
        kind = self.additions["cens"].text
        return ConjugoError(
            f"{kind} marks an interval on {rows_text(table, rows)}, which has no upper end. Give a column of "
            f"them, as in cens({kind}, upper), or mark the row as censored on the right with 1."
        )

    def _intervals(self, table: Table, found: dict[str, Array]) -> Array:
        """The values. The censoring and the upper ends in `found` are changed to go with them."""
        low, high = self._limits(self.node, table), found["upper"]
        sides = found["cens"] if "cens" in found else sides_from_ends(low, high)
        if (wrong := (sides == INTERVAL) & np.isnan(high) & ~np.isnan(low)).any():
            raise self._no_upper_end(table, wrong)
        if "cens" in found:
            high = np.where(np.isnan(low), np.nan, high)
        names = self.node.label, self.additions["upper"].label
        values, found["cens"], found["upper"] = settle_intervals(
            names, low, sides, high, self.family.values, table
        )
        return values

    def _values(self, table: Table, found: dict[str, Array]) -> Array:
        """`found` has the additions, by option."""
        node, family, trials = self.node, self.family, found.get("trials")
        if self.categories and not self.additions.keys().isdisjoint(["upper", "lb", "ub", "entry"]):
            raise ConjugoError(f"{node.label} holds categories, so it takes no trunc() or intervals.")
        if "upper" in found and ("cens" in found or "cens" not in self.additions):
            values = self._intervals(table, found)
        else:
            values = (self.variables.codes if self.categories else self.variables.numbers)(node, table)
        limits = {side: found[key] for key, side in {"lb": -1, "entry": -1, "ub": 1}.items() if key in found}
        sides = found.get("cens", np.zeros(1)) * (family.values is not COUNTS)
        check_limits(node.label, values, sides, limits, table)
        _check(node.label, values, family.allowed, f"the {family.name} family", table, self._remedy(values))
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

    def notes(self, counts: dict[str, int], is_imputed: bool = False) -> list[str]:
        """How it was understood, where that may not be obvious."""
        name, levels, notes = self.name, self.categories, [self.family.note] if self.family.note else []
        if self.family.means:
            notes.append(f"Each category of {name} is compared with {self.parts[0]}.")
        elif levels != list(range(len(levels))):
            if self.family.has_categories:
                notes.append(f"The categories of {name} are, in order: {listed(list(map(str, levels)))}.")
            else:
                notes.append(f"The model gives the chance that {name} is {levels[1]}, not {levels[0]}.")
        if count := counts["missing"]:
            fate = (
                f"where _true({name}) estimates it"
                if is_imputed
                else "which add nothing but can be predicted"
            )
            notes.append(f"{name} is missing in {count:,} of the rows, {fate}.")
        for side, where in {
            "left": "on the left",
            "right": "on the right",
            "interval": "to an interval",
        }.items():
            if count := counts[side]:
                notes.append(f"{name} is censored {where} in {count:,} of {counts['all']:,} rows.")
        if "entry" in self.additions:
            notes.append(
                f"Rows enter late, at {self.additions['entry'].label}. Effects and means are from time 0, "
                "and predictions are given the entry where the rows have one."
            )
        return notes
