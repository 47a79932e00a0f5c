"""What a formula asks for: its responses, and a predictor for each parameter that has a part."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from conjugo.errors import ConjugoError, unknown_name
from conjugo.formula.additions import read_left_side
from conjugo.formula.compositions import Composition, with_columns_listed
from conjugo.formula.expansion import distinct_variables
from conjugo.formula.families import FAMILIES
from conjugo.formula.families.base import MEAN
from conjugo.formula.predictor import Predictor, Role
from conjugo.formula.residuals import has_rescor, read_rescor
from conjugo.formula.response import Response
from conjugo.formula.syntax import Node, parse
from conjugo.formula.terms import Term, kind_of
from conjugo.formula.unsupported import check_supported
from conjugo.formula.variables import Variables

MOST_DENSE = 100  # coefficients of a term's factors, beyond which they are one vector that rows index


def _nth(text: str | None, at: int) -> str:
    """Of a family or link that is given for all the responses, or for each of them."""
    choices = (text or "").split(";")
    return choices[min(at, len(choices) - 1)].strip()


class Formula:
    """`predictors` maps (response, parameter) to a predictor. A parameter that has none is one number.

    `columns` are the table's names, spelt as the formula spells them. `notes` collects what was left out.
    """

    def __init__(
        self,
        source: str,
        family: str,
        link: str | None,
        columns: Sequence[str],
        nonlinear: bool = False,
        variables: Variables | None = None,
    ) -> None:
        self.columns, self.nonlinear, self.learnt = list(columns), nonlinear, variables or Variables()
        self.responses: list[Response] = []
        self.notes: list[str] = []
        self.most_dense = MOST_DENSE
        self._sides: dict[Response, dict[str, tuple[str, Node]]] = {}  # by parameter: its spelling and part
        latest: list[Response] = []
        parts, rescor = read_rescor(parse(source, columns))
        for left, right in parts:
            if latest and self._names_parameters(left, latest[0]):
                for response in latest:
                    self._add_parameters(response, left, right)
            else:
                latest = self._add_responses(left, right, family, link)
        self._check_responses(family, link)
        self.plan_predictors()
        self.rescor = has_rescor(self, rescor)

    # Reading the parts

    def _add_responses(self, left: Node, right: Node, family: str, link: str | None) -> list[Response]:
        if len(left.addends) > 1:
            raise ConjugoError(
                f"To model a sum, write I({left.text}). For several responses, write mvbind(y1, y2) ~ x."
            )
        first = len(self.responses)
        written, additions = read_left_side(with_columns_listed(left, _nth(family, first)))
        for at, node in enumerate(written.parts if written.calls("mvbind") else [written], first):
            if not node.columns:
                raise ConjugoError(f"The response {node.text} names no column. Put a name in back quotes.")
            kind = Composition if node.kind == "list" else Response
            self.responses.append(kind(node, additions, _nth(family, at), _nth(link, at), self.learnt))
            self._sides[self.responses[-1]] = {MEAN: (MEAN, right)}
        if first == len(self.responses):
            raise ConjugoError(f"{written.text} names no response. Write mvbind(y1, y2) ~ x.")
        return self.responses[first:]

    def _is_curved(self, response: Response) -> bool:
        """Whether it has the first right side, and that is arithmetic."""
        return self.nonlinear and self._sides[response][MEAN] == self._sides[self.responses[0]][MEAN]

    def _names_parameters(self, left: Node, response: Response) -> bool:
        """Whether a later part is for parameters of `response`, and not for another response."""
        if any(node.kind != "name" for node in left.addends):
            return False
        name = left.addends[0].value
        in_curve = self._is_curved(response) and name in self._sides[response][MEAN][1].names
        is_column = left.kind == "name" and name in self.columns
        return in_curve or response.family.parameter_called(name) is not None or not is_column

    def _add_parameters(self, response: Response, left: Node, right: Node) -> None:
        sides, family = self._sides[response], response.family
        for spelling in (node.value for node in left.addends):
            own, in_mean = family.parameter_called(spelling), spelling in sides[MEAN][1].names
            if in_mean and self._is_curved(response) and (own or spelling == MEAN):
                raise ConjugoError(
                    f"The {family.name} family has a parameter {spelling}. Rename the one in the curve."
                )
            is_known = own or _is_for_category(response, spelling) or (in_mean and self._is_curved(response))
            if not is_known:
                raise self._no_such_parameter(response, spelling)
            if (own or spelling) in sides:
                raise ConjugoError(f"{spelling} has two formulas. Join their terms in one.")
            if own == "sigma" and "se" in response.additions:
                raise ConjugoError("se() stands in for sigma, which so can have no formula. Remove one.")
            sides[own or spelling] = spelling, right

    def _no_such_parameter(self, response: Response, name: str) -> ConjugoError:
        family, mean = response.family, self._sides[response][MEAN][1]
        if name in mean.names:
            return ConjugoError(
                f"{name} has a formula and is used in {mean.text}. If that is arithmetic on parameters, pass "
                "nonlinear=True."
            )
        if self._is_curved(response):
            return ConjugoError(f"{name} has a formula, but is not used in {mean.text}. Correct its name.")
        has = f"has only {', '.join(family.parameters)}" if family.parameters else "has none"
        problem = f"{name} is not a column or a parameter: besides its mean, the {family.name} family {has}."
        if owners := [key for key, other in FAMILIES.items() if other.parameter_called(name)]:
            return ConjugoError(f"{problem} The families with {name} are {', '.join(owners)}.")
        check_supported("parameter", name)
        return ConjugoError(f"{problem} {unknown_name('name', name, [*family.parameters, *self.columns])}")

    def _check_responses(self, family: str, link: str | None) -> None:
        names = [response.name for response in self.responses]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ConjugoError(f"{repeated[0]} has two formulas. Join their terms in one.")
        for kind, text in {"family": family, "link": link or ""}.items():
            if text.count(";") + 1 not in (1, len(names)):
                raise ConjugoError(f"Give one {kind}, or one for each response: {', '.join(names)}.")
        for response in self.responses if len(names) > 1 else ():
            response.tag = response.name

    # The predictors

    def plan_predictors(self) -> None:
        """Call this again once the categories of the responses are known, as each may have a predictor."""
        self.predictors = {
            (response.name, predictor.parameter): predictor
            for response in self.responses
            for predictor in self._predictors(response)
        }
        self.terms: list[Term] = [term for one in self.predictors.values() for term in one.terms]
        self.variables = distinct_variables(node for term in self.terms for node in term.variables)
        self.numbers = distinct_variables(node for term in self.terms for node in term.numbers)
        self.groupings = distinct_variables(node for term in self.terms for node in term.groupings)
        for (name, _), predictor in self.predictors.items():
            used = [node.text for term in predictor.terms for node in term.variables]
            if predictor.response.node.text in used:
                raise ConjugoError(f"{name} is on both sides of the formula. Remove it on the right.")

    def _means(self, response: Response) -> list[str]:
        """Until the categories are known, any part such as muB ~ x is taken to be for one."""
        if response.family.means and self._is_curved(response):
            raise ConjugoError(f"The {response.family.name} family takes no nonlinear formula.")
        written = [name for name in self._sides[response] if _is_for_category(response, name)]
        if not response.parts:
            return [MEAN, *written]
        for name in (name for name in written if name not in response.means):
            error = unknown_name("predictor", name, response.means)
            raise ConjugoError(f"{error} The first category, {response.parts[0]}, has none.")
        return response.means

    def _predictors(self, response: Response) -> Iterator[Predictor]:
        sides, own = self._sides[response], response.family.parameters
        in_curve = [name for name in sides if name != MEAN and name not in own]
        means = self._means(response)
        for name in means:
            parts = [name * (name != MEAN), response.tag]
            predictor = Predictor(self, response, name, Role.MEAN, _prefix(*parts))
            if self._is_curved(response):
                predictor.read_curve(sides[MEAN][1], in_curve)
            else:
                _, right = sides.get(name, sides[MEAN])
                predictor.read_terms(right, self._unused(right))
            yield predictor
        for name, (spelling, right) in list(sides.items())[1:]:
            if name in means:
                continue
            if name in own:
                predictor = Predictor(self, response, name, Role.OWN, _prefix(spelling, response.tag))
            else:
                predictor = Predictor(self, response, name, Role.CURVE, _prefix(response.tag, name))
            predictor.read_terms(right, self._unused(right))
            yield predictor

    def _unused(self, right: Node) -> list[str]:
        """What a dot stands for: the columns that are not in a response, a group or a special term."""
        left = [node for one in self.responses for node in (one.node, *one.additions.values())]
        special = [node.parts[-1] if node.is_bar else node for node in right.walk() if kind_of(node)]
        used = {name for node in [*left, *special] for name in node.names}
        return [name for name in self.columns if name and name not in used]

    def of(self, response: Response) -> list[Predictor]:
        """A response's predictors, that of its mean first."""
        return [predictor for predictor in self.predictors.values() if predictor.response is response]

    # What is read from a table

    @property
    def roots(self) -> list[Node]:
        """Everything that is computed for each row."""
        left = [node for one in self.responses for node in (one.node, *one.additions.values())]
        return [*left, *self.variables, *self.numbers, *self.groupings]

    @property
    def sources(self) -> list[str]:
        """The columns that predictions are made from."""
        known = [node for response in self.responses for node in response.known]
        nodes = [*self.variables, *self.numbers, *self.groupings, *known]
        return list(dict.fromkeys(name for node in nodes for name in node.columns))

    @property
    def required(self) -> list[str]:
        """Those of them that no row may lack."""
        optional = {name for term in self.terms for name in term.may_lack}
        return [name for name in self.sources if name not in optional]

    # Names

    @cached_property
    def reserved(self) -> set[str]:
        """The names that a coefficient of the mean cannot have."""
        names = {"Intercept", "coefficients", "sd", "cor"}
        for response in self.responses:
            family = response.family
            names |= {response.name, *family.parameters, *map(response.tagged, family.parameters)}
            names |= {family.baseline.name} if family.baseline else set()
        others = [predictor for predictor in self.predictors.values() if predictor.prefix]
        return names | {one.prefix + name for one in others for name in one.fixed.plain_names}

    def index_name(self, dimension: str) -> str:
        """The input that holds a group's labels. It has the group's name unless that may be taken."""
        taken = self.reserved - {"coefficients", "sd", "cor"} | {"cutpoints"}
        taken |= {one.prefix + name for one in self.predictors.values() for name in one.fixed.plain_names}
        return f"_group({dimension})" if dimension in taken else dimension


def _is_for_category(response: Response, name: str) -> bool:
    return response.family.means is not None and name.startswith(MEAN) and name != MEAN


def _prefix(*parts: str) -> str:
    return "".join(f"{part}_" for part in parts if part)
