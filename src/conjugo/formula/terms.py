"""What a formula asks for: a response, fixed terms, offsets and group terms (Wilkinson and Rogers, 1973)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from conjugo.errors import ConjugoError, unknown_name
from conjugo.formula.syntax import COMPARISONS, Node, branch, column, parse

Term = tuple[Node, ...]  # variables that multiply; the intercept has none

MOST_COLUMNS = 2000
_ADDITIONS = ("trials", "weights", "cens", "event", "se")


def term_name(term: Term) -> str:
    return ":".join(variable.label for variable in term) or "Intercept"


def _key(term: Term) -> frozenset[str]:
    return frozenset(variable.text for variable in term)


def _distinct(terms: Iterable[Term]) -> list[Term]:
    found: dict[frozenset[str], Term] = {}
    for term in terms:
        found.setdefault(_key(term), tuple({variable.text: variable for variable in term}.values()))
        if len(found) > MOST_COLUMNS:
            raise ConjugoError(f"The formula has over {MOST_COLUMNS:,} terms. Use fewer interactions.")
    return list(found.values())


def _products(left: list[Term], right: list[Term]) -> list[Term]:
    return _distinct(one + other for one in left for other in right)


def _is_bar(node: Node) -> bool:
    return node.kind in ("|", "||")


@dataclass
class _Expander:
    """Expands one side of a bar or tilde. `others` is what a dot stands for."""

    others: Sequence[str] = ()
    intercept: bool = True

    def terms(self, node: Node) -> list[Term]:
        """With the intercept first, then by order of interaction."""
        found = sorted(self._summed(node, True), key=len)
        return [()] * self.intercept + found

    def _summed(self, node: Node, added: bool) -> list[Term]:
        node = node.bare
        if node.kind == "number" and node.value in (0, 1):
            self.intercept = added == (node.value == 1)
            return []
        if node.kind != "sum":
            return self._expand(node)
        found: list[Term] = []
        for sign, part in zip(node.value, node.parts, strict=True):
            terms = self._summed(part, added == (sign == "+"))
            if sign == "+":
                found += terms
            elif offsets := [variable for term in terms for variable in term if variable.calls("offset")]:
                raise ConjugoError(
                    f"{offsets[0].text} cannot be subtracted. Put the sign inside, as in + offset(-x)."
                )
            else:
                removed = set(map(_key, terms))
                found = [term for term in found if _key(term) not in removed]
        return _distinct(found)

    def _factor(self, node: Node) -> list[Term]:
        inner = _Expander(self.others)
        terms = inner._summed(node, True)
        if not terms or not inner.intercept:
            raise _not_a_term(node)
        return terms

    def _expand(self, node: Node) -> list[Term]:
        if node.kind == ".":
            return [(column(name),) for name in self.others]
        if node.kind in ("name", "call", "|", "||", "&", "!", *COMPARISONS):
            return [(node,)]
        if node.kind == "^":
            return self._power(node)
        if node.kind not in (":", "*", "/", "%in%"):
            raise _not_a_term(node)
        left, right = map(self._factor, node.parts)
        if node.kind == "/":
            return _distinct(left + _products([sum(left, ())], right))
        if node.kind == "%in%":
            return _products(left, [sum(right, ())])
        products = _products(left, right)
        return _distinct(left + right + products) if node.kind == "*" else products

    def _power(self, node: Node) -> list[Term]:
        base, order = self._factor(node.parts[0]), node.parts[1]
        if len(base) == 1 or order.kind != "number" or order.value < 1 or not order.value.is_integer():
            raise ConjugoError(
                f"In a formula, ^ crosses terms, as in (a + b + c)^2. For a power, write I({node.text})."
            )
        found = base
        for _ in range(int(min(order.value, len(base))) - 1):
            found = _distinct(found + _products(found, base))
        return found


def _not_a_term(node: Node) -> ConjugoError:
    return ConjugoError(
        f"{node.text} is not a term of a formula. Put arithmetic inside I(), as in I(x/100), and a column's "
        "name in back quotes if it is not a plain word."
    )


@dataclass(frozen=True)
class GroupTerm:
    """`(terms | group)`, or with `||` for effects that are not correlated."""

    terms: list[Term]
    group: Term
    correlated: bool


@dataclass(frozen=True)
class Formula:
    """`additions` holds the argument of each of trials, weights, cens, event and se."""

    response: Node
    additions: dict[str, Node]
    fixed: list[Term] = field(default_factory=list)
    offsets: list[Node] = field(default_factory=list)
    groups: list[GroupTerm] = field(default_factory=list)

    @cached_property
    def variables(self) -> list[Node]:
        """What the fixed terms and the slopes are products of."""
        terms = [*self.fixed, *(term for group in self.groups for term in group.terms)]
        return list({variable.text: variable for term in terms for variable in term}.values())

    @cached_property
    def groupings(self) -> list[Node]:
        return list({variable.text: variable for term in self.groups for variable in term.group}.values())

    @property
    def roots(self) -> list[Node]:
        """Everything that is computed for each row."""
        return [self.response, *self.additions.values(), *self.variables, *self.offsets, *self.groupings]

    @cached_property
    def predictors(self) -> list[str]:
        """The columns that a row needs before it can be predicted."""
        known = [self.additions[name] for name in ("trials", "se") if name in self.additions]
        nodes = [*self.variables, *self.offsets, *self.groupings, *known]
        return list(dict.fromkeys(name for node in nodes for name in node.columns))


def _plain_arguments(node: Node, count: int) -> tuple[Node, ...]:
    if len(node.parts) != count or any(part.kind == "keyword" for part in node.parts):
        raise ConjugoError(
            f"{node.value}() takes {count} unnamed argument{'s' * (count > 1)}: see {node.text}."
        )
    return node.parts


def _response(node: Node) -> tuple[Node, dict[str, Node]]:
    node = node.bare
    if node.kind == "/":
        return node.parts[0].bare, {"trials": node.parts[1]}
    if node.calls("Surv"):
        time, event = _plain_arguments(node, 2)
        return time, {"event": event}
    if node.calls("cbind"):
        successes, failures = _plain_arguments(node, 2)
        total = branch("sum", f"{successes.text} + {failures.text}", ["+", "+"], successes, failures)
        return successes, {"trials": total}
    if node.kind != "|":
        return node, {}
    response, additions = _response(node.parts[0])
    listed = node.parts[1]
    for call in listed.parts if listed.kind == "sum" and "-" not in listed.value else [listed]:
        if not call.calls(*_ADDITIONS):
            name = call.value if call.kind == "call" else call.text
            raise ConjugoError(f"{unknown_name('response option', name, _ADDITIONS)} Write y | weights(w).")
        if call.value in additions or {"cens", "event"} <= {call.value, *additions}:
            raise ConjugoError(f"{call.text} repeats what the response says already. Keep one of the two.")
        (additions[call.value],) = _plain_arguments(call, 1)
    return response, additions


def _group_terms(bar: Node) -> list[GroupTerm]:
    terms, groups = _Expander().terms(bar.parts[0]), _Expander(intercept=False).terms(bar.parts[1])
    inside = [variable for term in terms + groups for variable in term]
    if not terms or not groups or () in groups or any(_is_bar(v) or v.calls("offset") for v in inside):
        raise ConjugoError(
            f"({bar.text}) is not a group term. Write it as (1 | g), (1 + x | g) or (1 | a/b)."
        )
    return [GroupTerm(terms, group, bar.kind == "|") for group in groups]


def _unused(columns: Sequence[str], left: Node, right: Node) -> list[str]:
    """What a dot stands for: the columns that are not in the response, a group or an offset."""
    taken = [left, *(n.parts[-1] for n in right.walk() if n.parts and (_is_bar(n) or n.calls("offset")))]
    used = {name for node in taken for name in node.columns}
    return [name for name in columns if name and name not in used]


def read_formula(source: str, columns: Sequence[str]) -> Formula:
    """`columns` are the table's names, spelt as the formula spells them. A dot stands for some of them."""
    left, right = parse(source, columns)
    if _is_bar(right):
        raise ConjugoError("A group term needs brackets around it, as in 'y ~ x + (1 | group)'.")
    if left.kind == "sum" and len(left.parts) > 1 and "-" not in left.value:
        raise ConjugoError(f"A formula has one response. To model a sum, write I({left.text}).")
    formula = Formula(*_response(left))
    for term in _Expander(_unused(columns, left, right)).terms(right):
        special = [variable for variable in term if _is_bar(variable) or variable.calls("offset")]
        if not special:
            formula.fixed.append(term)
        elif len(term) > 1:
            raise ConjugoError(f"{special[0].text} cannot be part of an interaction. Add it with +.")
        elif _is_bar(term[0]):
            formula.groups.extend(_group_terms(term[0]))
        else:
            formula.offsets.extend(_plain_arguments(term[0], 1))
    if any(variable.text == formula.response.text for variable in formula.variables):
        raise ConjugoError(
            f"{formula.response.label} is on both sides of the formula. Remove it on the right."
        )
    return formula
