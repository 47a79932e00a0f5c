"""From sums, crossings and nestings to a list of products (Wilkinson and Rogers, 1973)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from conjugo.errors import ConjugoError
from conjugo.formula.syntax import COMPARISONS, Node, column

Product = tuple[Node, ...]  # variables that multiply; the intercept has none

MOST_COLUMNS = 2000
MOST_SHRUNK = 50_000  # under a shrinkage prior


def term_name(term: Product) -> str:
    return ":".join(variable.label for variable in term) or "Intercept"


def product_key(term: Product) -> frozenset[str]:
    return frozenset(variable.text for variable in term)


def _distinct(terms: Iterable[Product], most: int = MOST_COLUMNS) -> list[Product]:
    found: dict[frozenset[str], Product] = {}
    for term in terms:
        found.setdefault(product_key(term), tuple({variable.text: variable for variable in term}.values()))
        if len(found) > most:
            raise ConjugoError(f"The formula has over {most:,} terms. Use fewer interactions.")
    return list(found.values())


def _products(left: list[Product], right: list[Product]) -> list[Product]:
    return _distinct(one + other for one in left for other in right)


@dataclass
class Expander:
    """Expands one side of a bar or tilde. `others` is what a dot stands for."""

    others: Sequence[str] = ()
    intercept: bool = True
    subtracted: list[Node] = field(default_factory=list)

    def terms(self, node: Node) -> list[Product]:
        """With the intercept first, then by order of interaction."""
        found = sorted(self._summed(node, True), key=len)
        return [()] * self.intercept + found

    def _summed(self, node: Node, added: bool) -> list[Product]:
        node = node.bare
        if node.kind == "number" and node.value in (0, 1):
            self.intercept = added == (node.value == 1)
            return []
        if node.kind != "sum":
            return self._expand(node)
        found: list[Product] = []
        for sign, part in zip(node.value, node.parts, strict=True):
            terms = self._summed(part, added == (sign == "+"))
            if sign == "+":
                found += terms
            elif offsets := [variable for term in terms for variable in term if variable.calls("offset")]:
                raise ConjugoError(
                    f"{offsets[0].text} cannot be subtracted. Put the sign inside, as in + offset(-x)."
                )
            else:
                self.subtracted += [variable for term in terms for variable in term]
                removed = set(map(product_key, terms))
                found = [term for term in found if product_key(term) not in removed]
        return _distinct(found, MOST_COLUMNS + len(self.others))

    def _factor(self, node: Node) -> list[Product]:
        inner = Expander(self.others, subtracted=self.subtracted)
        terms = inner._summed(node, True)
        if not terms or not inner.intercept:
            raise _not_a_term(node)
        return terms

    def _expand(self, node: Node) -> list[Product]:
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

    def _power(self, node: Node) -> list[Product]:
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


def distinct_variables(variables: Iterable[Node]) -> list[Node]:
    return list({variable.text: variable for variable in variables}.values())
