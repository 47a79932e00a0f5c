"""The intercept, numbers, factors and their interactions: a matrix, and a coefficient for each column."""

import itertools
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from conjugo import ir
from conjugo.distributions import Normal
from conjugo.distributions.horseshoe import Shrinkage
from conjugo.errors import listed
from conjugo.formula.design import Coding, Column, code_terms, fill_columns, plan_columns, too_many_columns
from conjugo.formula.estimability import Alias
from conjugo.formula.expansion import (
    MOST_COLUMNS,
    MOST_SHRUNK,
    Product,
    distinct_variables,
    product_key,
    term_name,
)
from conjugo.formula.families.base import WIDTH, Baseline
from conjugo.formula.priors import Priors
from conjugo.formula.terms.base import Term, Undetermined
from conjugo.formula.terms.shrunk import declare_columns
from conjugo.formula.terms.wide import WideTerm, is_wide
from conjugo.formula.variables import rows_text
from conjugo.ir import Array, Expr
from conjugo.tables import Table

if TYPE_CHECKING:
    from conjugo.formula.building import Builder
    from conjugo.formula.predictor import Predictor

_CELLS_UNKNOWN = (
    "This fit dropped coefficients, and its file does not say which cells had rows. It knows nothing of a "
    "cell that had none, and treats it as if it were another. Fit the model again to have such rows checked."
)


class Fixed(Term):
    """Products whose factors have many levels are `wide`, and have no columns.

    In `state`, "dropped" lists redundant columns by position, and "aliases" what each was equal to, if that
    is known. Where any were dropped, "given" has the user's priors, as text by parameter. "shrunk" lists
    those of the planned columns that have a shrinkage prior, and which are not among `all_columns`.
    """

    in_partitions = True

    def __init__(self, predictor: "Predictor", products: list[Product]) -> None:
        super().__init__(predictor, " + ".join(map(term_name, products)))
        self.products, self.matrix_name = products, predictor.input_name("predictors")
        self.shrunk_name = predictor.input_name("shrunk")
        self.variables = distinct_variables(itertools.chain(*products))
        self.state = {"dropped": [], "aliases": [], "given": {}, "cells": {}}

    # Columns

    @property
    def baseline(self) -> Baseline | None:
        return self.predictor.response.family.baseline if self.predictor.is_mean else None

    @cached_property
    def _hidden(self) -> dict[frozenset[str], Product]:
        """The products that other terms add, unless the formula has them already."""
        added = [product for term in self.predictor.terms for product in term.unpenalised]
        written = set(map(product_key, self.products))
        return {product_key(one): one for one in added if product_key(one) not in written}

    @cached_property
    def _codings(self) -> list[tuple[Coding, bool]]:
        """A baseline spans an intercept, whether or not the formula asks for one."""
        products = [(), *self.products] if self.baseline and () not in self.products else self.products
        products = sorted([*products, *self._hidden.values()], key=len)
        variables, most = self.predictor.variables, self.predictor.formula.most_dense
        return [(coding, is_wide(coding, variables, most)) for coding in code_terms(products, variables)]

    @cached_property
    def _planned(self) -> list[Column]:
        codings = [coding for coding, wide in self._codings if not wide]
        return plan_columns(codings, self.predictor.variables, MOST_SHRUNK)

    @cached_property
    def shrunk(self) -> list[Column]:
        return [self._planned[at] for at in self.state.get("shrunk", ())]

    @cached_property
    def all_columns(self) -> list[Column]:
        shrunk = set(self.state.get("shrunk", ()))
        columns = [column for at, column in enumerate(self._planned) if at not in shrunk]
        if len(columns) > MOST_COLUMNS:
            raise too_many_columns(*Counter(one.term for one in columns).most_common(1)[0], MOST_COLUMNS)
        return columns

    def choose_shrunk(self, priors: Priors) -> None:
        """Call this once the levels are known."""
        found = (priors.find(*self.prior_keys(one)) if one.term else None for one in self._planned)
        if shrunk := [at for at, prior in enumerate(found) if isinstance(prior, Shrinkage)]:
            self.state["shrunk"] = shrunk
            for cached in ("shrunk", "all_columns"):
                vars(self).pop(cached, None)

    @cached_property
    def wide(self) -> list[WideTerm]:
        return [WideTerm(self, coding) for coding, wide in self._codings if wide]

    def wider_than(self, most: int) -> list[str]:
        """The names of the products whose factors have more than so many coefficients."""
        variables = self.predictor.variables
        return [term_name(coding.term) for coding, _ in self._codings if is_wide(coding, variables, most)]

    @property
    def dropped(self) -> list[int]:
        return list(self.state["dropped"])

    @property
    def aliases(self) -> dict[int, Alias]:
        """By the position of the dropped column."""
        return {at: Alias(**one) for at, one in zip(self.dropped, self.state["aliases"] or [], strict=False)}

    @property
    def columns(self) -> list[Column]:
        dropped = set(self.dropped)
        return [column for at, column in enumerate(self.all_columns) if at not in dropped]

    @property
    def slope_positions(self) -> list[int]:
        """Where the columns of the matrix, which lacks the intercept, are among `all_columns`."""
        dropped = set(self.dropped)
        return [at for at, column in enumerate(self.all_columns) if column.term and at not in dropped]

    @property
    def dropped_note(self) -> str:
        names = listed([self.predictor.prefix + self.all_columns[at].name for at in self.dropped])
        return f"Dropped {names}: in these rows they add nothing to the other columns."

    # Names

    @property
    def plain_names(self) -> list[str]:
        return [*(column.name for column in self._planned), *(n for one in self.wide for n in one.names)]

    def quoted(self, name: str) -> str:
        """With the prefix. A name that is taken, or would pass for a hidden one, is put in back quotes."""
        prefix = self.predictor.prefix
        taken = ("Intercept", "coefficients", "sd") if prefix else self.predictor.formula.reserved
        return f"{prefix}`{name}`" if name in taken or (prefix + name).startswith("_") else prefix + name

    def name_of(self, column: Column) -> str:
        if product_key(column.term) in self._hidden:
            return f"_{self.predictor.prefix}{column.name}"
        return self.quoted(column.name) if column.term else f"{self.predictor.prefix}Intercept"

    def wider_keys(self, term: Product, is_intercept: bool) -> list[str]:
        """The names under which a prior covers a term's coefficients, the most specific first."""
        predictor = self.predictor
        own = [predictor.prefix.removesuffix("_")] if predictor.is_of_curve and is_intercept else []
        if not term:
            return own
        return [self.quoted(term_name(term)), *own, f"{predictor.prefix}coefficients", "coefficients"]

    def prior_keys(self, column: Column) -> list[str]:
        if self.baseline and not column.term:
            return [self.predictor.prefix + self.baseline.name]
        return [self.name_of(column), *self.wider_keys(column.term, column.is_intercept)]

    # Rows

    def learn(self, table: Table, objects: Mapping[str, Any]) -> None:
        places = {term: term.learn(table) for term in self.wide}
        for one, other in itertools.combinations(self.wide, 2):
            self.predictor.formula.notes += one.confounding(other, places[one], places[other])

    def encode(self, table: Table) -> dict[str, Array]:
        # Even with no columns, the matrix says how many rows there are.
        slopes = [column for column in self.columns if column.term]
        inputs = {self.matrix_name: fill_columns(slopes, self.predictor.variables, table)}
        if self.shrunk:
            inputs[self.shrunk_name] = fill_columns(self.shrunk, self.predictor.variables, table)
        for term in self.wide:
            inputs |= term.encode(table)
        return inputs

    def without_dropped(self, inputs: dict[str, Array]) -> dict[str, Array]:
        """Inputs that were encoded before it was known which columns to drop, as they would be now."""
        if not self.dropped:
            return inputs
        places = [at for at, column in enumerate(self.all_columns) if column.term]
        return inputs | {self.matrix_name: inputs[self.matrix_name][:, ~np.isin(places, self.dropped)]}

    def cautions(self, table: Table) -> list[str]:
        return [_CELLS_UNKNOWN] if self.state["aliases"] is None else []

    def _broken_aliases(self, table: Table) -> list[Undetermined]:
        """For each dropped column, the rows that break what held in the fitted ones."""
        aliases, found = self.aliases, []
        design = fill_columns(self.all_columns if aliases else [], self.predictor.variables, table)
        for at, alias in aliases.items():
            if (rows := ~alias.holds(design, at)).any():
                involved = [self.all_columns[other] for other in [at, *alias.sources]]
                names = dict.fromkeys(name for one in involved for node in one.term for name in node.columns)
                cell = ", ".join(f"{name} = {table.labels(name)[rows.argmax()]}" for name in names)
                reason = (
                    f"The fitted rows do not determine a prediction for {cell}, on {rows_text(table, rows)}: "
                    f"they have none like it to estimate {self.name_of(involved[0])} from. Leave it out, add "
                    "such rows with update, or fit again with a proper prior for "
                    f"{self.quoted(term_name(involved[0].term))}."
                )
                found.append(Undetermined(rows, reason))
        return found

    @property
    def has_gaps(self) -> bool:
        return bool(self.dropped) or any(len(term.factors) > 1 for term in self.wide)

    def undetermined(self, table: Table) -> Undetermined | None:
        found = [*self._broken_aliases(table), *filter(None, (term.unseen(table) for term in self.wide))]
        if not found:
            return None
        first = min(found, key=lambda one: one.rows.argmax())
        return Undetermined(np.any([one.rows for one in found], axis=0), first.reason)

    # The model

    def declare(self, builder: "Builder") -> Expr:
        columns, loadings = self.columns, builder.scales[self.predictor.prefix].centring.loadings
        kept = {*columns, *self.shrunk}
        builder.described |= {self.prior_keys(column)[0]: "" for column in self._planned if column in kept}
        shrunk, level = declare_columns(builder, self) if self.shrunk else (ir.constant(0), None)
        symbols: dict[int, Expr] = {}

        def declared(at: int) -> Expr:
            """After the coefficients that its default prior is centred on."""
            if at not in symbols:
                later = [int(other) for other in np.flatnonzero(loadings[at]) if other != at]
                shift = (
                    ir.stack([declared(other) for other in later]) @ loadings[at, later] if later else None
                )
                if level is not None and columns[at].is_intercept:
                    shift = level if shift is None else shift + level
                if self.baseline and not at:
                    symbols[at] = self.baseline.declare(builder, self.predictor, shift)
                else:
                    symbols[at] = self._coefficient(builder, columns[at], at, shift)
            return symbols[at]

        slopes = [declared(at) for at, column in enumerate(columns) if column.term]
        total = builder.data(self.matrix_name) @ ir.stack(slopes) if slopes else ir.constant(0)
        if self.baseline:
            builder.baselines[self.predictor.prefix] = declared(0)
        elif len(slopes) < len(columns):
            total = declared(0) + total
        return sum((term.declare(builder) for term in self.wide), total + shrunk)

    def _coefficient(self, builder: "Builder", column: Column, at: int, shift: Expr | None) -> Expr:
        name, scales = self.name_of(column), builder.scales[self.predictor.prefix]
        if (prior := builder.priors.find(*self.prior_keys(column))) is not None:
            return builder.param(name, prior)
        centre, width = scales.centre if column.is_intercept else 0.0, WIDTH * scales.sizes[at]
        if shift is None:
            return builder.param(name, Normal(centre, width))
        symbol = builder.param(name, Normal(centre - shift, width))
        builder.mark_top_level(name)
        where = (
            "at the mean of the predictors"
            if column.is_intercept
            else "averaged over the terms that contain it"
        )
        builder.described[name] = f"{Normal(centre, width)!r}, {where}"
        return symbol
