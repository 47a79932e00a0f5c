"""(1 + x | g): effects that vary between groups and are drawn from one population."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.formula.design import Column, code_terms, fill_columns, group_labels, plan_columns
from conjugo.formula.expansion import Expander, Product, distinct_variables, term_name
from conjugo.formula.syntax import Node
from conjugo.formula.terms.base import Term
from conjugo.formula.terms.effects import declare_effects
from conjugo.formula.terms.grouping import Grouping, covariance_root, read_covariance, read_groupings
from conjugo.formula.variables import rows_text
from conjugo.ir import Array, Expr
from conjugo.tables import Label, Table, factorize

if TYPE_CHECKING:
    from conjugo.formula.building import Builder
    from conjugo.formula.predictor import Predictor


class Group(Term):
    """With a known covariance, `state` has the "labels" of its rows."""

    in_partitions = varies_by_group = True

    def __init__(
        self, predictor: "Predictor", text: str, products: list[Product], grouping: Grouping
    ) -> None:
        super().__init__(predictor, text)
        self.products, self.grouping = products, grouping
        self.variables = distinct_variables(node for product in products for node in product)
        self.groupings = distinct_variables(node for member in grouping.members for node in member)
        self.numbers, self.objects = grouping.weights, [grouping.cov] if grouping.cov else []

    @classmethod
    def read(cls, predictor: "Predictor", nodes: list[Node]) -> list[Term]:
        return [term for bar in nodes for term in cls._read_bar(predictor, bar)]

    @classmethod
    def _read_bar(cls, predictor: "Predictor", bar: Node) -> list[Term]:
        left, right = bar.parts
        groupings, correlated = read_groupings(right), bar.kind == "|"
        if left.kind == bar.kind == "|" and left.parts[1].kind in ("name", "number"):  # (1 | id | g)
            groupings = [replace(one, tie=left.parts[1].label) for one in groupings]
            left = left.parts[0]
        products = Expander().terms(left)
        members = [member for one in groupings for member in one.members]
        inside = [node for product in products + members for node in product]
        if not products or not members or () in members or any(n.is_bar or n.calls("offset") for n in inside):
            raise ConjugoError(
                f"({bar.text}) is not a group term. Write it as (1 | g), (1 + x | g) or (1 | a/b)."
            )
        groupings = [replace(one, correlated=one.correlated and correlated) for one in groupings]
        return [cls(predictor, f"({bar.text})", products, one) for one in groupings]

    # Names

    @property
    def _all_groups(self) -> list["Group"]:
        return [term for term in self.predictor.formula.terms if isinstance(term, Group)]

    @cached_property
    def dimension(self) -> str:
        """The grouping's name, with its covariance if another term has the same groups without that."""
        name, cov = self.grouping.name, self.grouping.cov
        rivals = any(one.grouping.name == name and one.grouping.cov != cov for one in self._all_groups)
        return f"gr({name}, cov={cov})" if cov and rivals else name

    @cached_property
    def indices(self) -> dict[str, Product]:
        """The input that holds the labels of each member."""
        members = self.grouping.members
        if len(members) == 1:
            return {self.predictor.formula.index_name(self.dimension): members[0]}
        return {f"_member({at}|{self.dimension})": member for at, member in enumerate(members, 1)}

    @cached_property
    def columns(self) -> list[Column]:
        return plan_columns(code_terms(self.products, self.predictor.variables), self.predictor.variables)

    def slope_name(self, column: Column) -> str:
        return self.predictor.input_name(f"slope({column.name}|{self.dimension})")

    @property
    def measured(self) -> list[str]:
        return [self.slope_name(column) for column in self.columns if column.term]

    @property
    def _weight_names(self) -> list[str]:
        weights = self.grouping.weights
        return [self.predictor.input_name(f"weight({at}|{self.text})") for at in range(1, len(weights) + 1)]

    # Rows

    @property
    def combinations(self) -> Sequence[Product]:
        return self.grouping.members

    def learn(self, table: Table, objects: Mapping[str, Any]) -> None:
        if (cov := self.grouping.cov) is not None:
            labels, matrix = read_covariance(cov, objects)
            self.state["labels"] = labels or self._implied_labels(table, len(matrix))

    def _implied_labels(self, table: Table, count: int) -> list[Label]:
        """For a covariance matrix that has none of its own."""
        labels = list(factorize(self.dimension, np.concatenate(list(self._labels(table).values())))[1])
        if len(labels) != count:
            raise ConjugoError(
                f"{self.grouping.cov} has {count:,} rows and no labels, but {self.grouping.name} has "
                f"{len(labels):,} groups. Pass a data frame whose index and columns are the labels."
            )
        if labels not in (list(range(count)), list(range(1, count + 1))):
            self.predictor.formula.notes.append(
                f"{self.grouping.cov} has no labels, so its rows are taken in the sorted order of "
                f"{self.grouping.name}: {labels[0]}, {labels[min(1, count - 1)]} and so on."
            )
        return labels

    def _labels(self, table: Table) -> dict[str, np.ndarray]:
        variables = self.predictor.variables
        return {name: group_labels(member, variables, table) for name, member in self.indices.items()}

    def encode_labels(self, table: Table) -> dict[str, np.ndarray]:
        found, known = self._labels(table), set(self.state.get("labels", ()))
        for name, labels in found.items() if known else ():
            if (absent := np.array([label not in known for label in labels], dtype=bool)).any():
                raise ConjugoError(
                    f"{term_name(self.indices[name])} is {labels[absent.argmax()]!r} on "
                    f"{rows_text(table, absent)}, but {self.grouping.cov} has no row for it. The matrix must "
                    "have every group from the start, those to be predicted too."
                )
        return found

    def encode(self, table: Table) -> dict[str, Array]:
        slopes = fill_columns([one for one in self.columns if one.term], self.predictor.variables, table)
        inputs = dict(zip(self.measured, slopes.T, strict=True))
        return inputs | dict(zip(self._weight_names, self._weights(table), strict=True))

    def _weights(self, table: Table) -> Array:
        weights = np.array([self.predictor.variables.numbers(node, table) for node in self.grouping.weights])
        if not (len(weights) and self.grouping.scaled):
            return weights
        if (wrong := (weights < 0).any(axis=0) | (weights.sum(axis=0) == 0)).any():
            raise ConjugoError(
                f"The weights of {self.grouping.name} are negative or all 0 on {rows_text(table, wrong)}. "
                "Correct them or, to use them as they are, add scale=FALSE."
            )
        return np.asarray(weights / weights.sum(axis=0))

    # The model

    def declare(self, builder: "Builder") -> Expr:
        if self not in builder.shared:
            self._declare_indices(builder)
            builder.shared |= declare_effects(builder, self._block(), self._root(builder))
        indices = [builder.index(name, self.dimension) for name in self.indices]
        equal = [ir.constant(1 / len(indices))] * len(indices)
        weights = [builder.data(name) for name in self._weight_names] or equal
        total = ir.constant(0)
        for effect, value in builder.shared[self]:
            for index, weight in zip(indices, weights, strict=True):
                total = total + effect[index] * (value * weight)
        return total

    def _block(self) -> list["Group"]:
        """The terms, of any predictor, whose effects are correlated with this one's."""
        if (tie := self.grouping.tie) is None:
            return [self]
        tied = [one for one in self._all_groups if one.grouping.tie == tie]
        own = {one.dimension for one in tied if one.text == self.text}  # several for a/b
        if any(one.dimension not in own for one in tied):
            raise ConjugoError(
                f"The terms marked {tie} have different groups, so their effects cannot be correlated. Give "
                "each grouping a mark of its own."
            )
        return [one for one in tied if one.dimension == self.dimension]

    def _declare_indices(self, builder: "Builder") -> None:
        dimension = self.dimension
        if "labels" in self.state and dimension not in builder.model.structure.dimensions:
            builder.model.dimension(dimension, self.state["labels"])
        indices = [builder.index(name, dimension) for name in self.indices]
        if len(labels := builder.model.structure.dimensions[dimension]) < 2:
            raise ConjugoError(
                f"{dimension} is {labels[0]!r} in every row used, and one group says nothing about how "
                "groups differ. Remove its term from the formula."
            )
        is_plain = len(indices) == 1 and self.grouping.cov is None
        if is_plain and self.predictor.is_mean and not self.columns[0].term:
            self._check_replicated(builder, indices[0])

    def _check_replicated(self, builder: "Builder", index: Expr) -> None:
        response, prefix = self.predictor.response, self.predictor.prefix
        if "sigma" not in response.family.parameters or "se" in response.additions:
            return
        measures, groups = builder.scales[prefix].measures, builder.model.structure.dimensions[self.dimension]
        if measures.counts["used"] > len(groups) or measures.heaviest > 1:
            return
        codes = index.value[response.row_weights(builder.inputs) > 0].astype(int)
        sd, priors = f"sd({prefix}Intercept|{self.dimension})", builder.priors
        has_prior = priors.is_proper(*response.prior_keys("sigma")) or priors.is_proper(sd)
        if np.bincount(codes).max(initial=0) == 1 and not has_prior:
            raise ConjugoError(
                f"Every {self.dimension} has one row, so {sd} cannot be told from sigma. Remove the term or, "
                "if each row has a known standard error, write y | se(column)."
            )

    def _root(self, builder: "Builder") -> Expr | None:
        """The matrix that turns independent effects into those with the known covariance."""
        if (cov := self.grouping.cov) is None:
            return None
        name = f"_root({cov}|{self.dimension})"
        if name not in builder.model.structure.inputs:
            root = covariance_root(cov, read_covariance(cov, builder.objects)[1])
            builder.model.data(name, root, dims=(self.dimension, None))
        return builder.model.structure.inputs[name]
