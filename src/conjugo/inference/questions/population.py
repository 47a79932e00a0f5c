"""The rows that a question averages over, and the outcome in any of them once some columns are changed."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError, listed
from conjugo.inference.questions.latent import alone
from conjugo.inference.questions.outcomes import Outcome
from conjugo.inference.questions.predictors import columns_of
from conjugo.ir import Array, Expr
from conjugo.model import Observation, Structure
from conjugo.model.alignment import Alignment, AxisUse
from conjugo.model.encoding import Encoder
from conjugo.model.growth import Rebuilder
from conjugo.numerics.hashing import row_hashes
from conjugo.tables import Label, Table
from conjugo.tables.coded import CodedRows
from conjugo.tables.labels import label_of

Setting = Mapping[str, Any]  # for some columns, a number or a label's code: one for all rows, or one for each

BLOCK_ROWS = 1 << 16
_FEW_ROWS = 100  # whose labels are quick to read
_SAMPLED = 4096  # rows in which to look for repeats
_SUBJECT = "a row with the values asked about"


def _first_column(expr: Expr) -> Expr:
    return expr[(slice(None), *[0] * (expr.ndim - 1))]


class Population:
    """`sources` are a formula's columns. Those of a model written by hand are its inputs.

    Unless rows are `separate`, as they are not in a series, the outcome is had only for all of them at once.
    `blocked` inputs cannot be changed, because of the prior of the parameter that each maps to.
    """

    def __init__(
        self,
        model: Structure,
        term: Observation,
        outcome: Outcome,
        encoder: Encoder | None = None,
        sources: CodedRows | None = None,
        blocked: Mapping[str, str] | None = None,
    ) -> None:
        self.outcome, self.count, self._dimensions = outcome, term.shape[0], model.dimensions
        self._encoder, self._blocked = encoder if sources else None, blocked or {}
        own = outcome.expressions if outcome.distribution is None else ()
        # These tie the outcome's rows to the response's.
        ties = [_first_column(expr) + _first_column(term.value) for expr in own]
        self._alignment = alignment = Alignment(alone(model, term, [*outcome.expressions, *ties]))
        axis = alignment.rows(term)
        self._axis = -1 if axis is None else axis
        nodes = alignment.walk(outcome.expressions, {self._axis})
        links = {link for expr in nodes for _, link in alignment.links(expr, {self._axis})}
        self.separate = links <= {AxisUse.CODES}
        self._leaves = [expr for expr in nodes if not expr.args and self._axis in alignment.of(expr)]
        sources = sources or self._own_columns()
        self.sources = replace(sources, labels={name: list(own) for name, own in sources.labels.items()})
        self.kept_groups: set[str] = set()  # where a changed row would have had a label never fitted

    def _is_column(self, expr: Expr) -> bool:
        is_first = self._alignment.of(expr)[0] == self._axis and expr.shape[0] == self.count
        return expr.op == "data" and expr.ndim <= 2 and is_first

    def _own_columns(self) -> CodedRows:
        columns: dict[str, np.ndarray] = {}
        labels = {}
        for expr in filter(self._is_column, self._leaves):
            for name, values in columns_of(expr).items():
                columns[name] = values
                if expr.attr.dimension is not None:
                    columns[name], labels[name] = (
                        values.astype(np.int64),
                        self._dimensions[expr.attr.dimension],
                    )
        return CodedRows(self.count, columns, labels)

    def code(self, name: str, value: Label | float) -> float:
        """A column's value as a `Setting` holds it."""
        if name in self._blocked:
            raise self._refusal(name)
        if name not in self.sources.columns:
            raise ConjugoError(
                f"{self.outcome.subject} does not depend on a value of {name} in each row. Declare "
                "it with m.data or m.group, with one value for each row or each group."
            )
        labels: Any = self.sources.labels.get(name)
        if labels is None:
            return float(value)
        if value not in labels:
            labels.append(value)
        return int(labels.index(value))

    def _refusal(self, name: str) -> ConjugoError:
        return ConjugoError(
            f"{name} enters the prior of {self._blocked[name]} other than by shifting it, so the fitted rows "
            f"cannot be given other values of it. Use new rows, as in fit.means({name!r}, over=rows)."
        )

    def _table(self, rows: np.ndarray, setting: Setting) -> Table:
        return self.sources.take(rows, setting).to_table(_SUBJECT)

    def estimable(self, rows: np.ndarray, setting: Setting) -> np.ndarray:
        """Whether the fitted rows determine the outcome in each of these."""
        if self._encoder is None or not self._encoder.has_gaps:
            return np.ones(len(rows), bool)
        parts = [rows[start : start + BLOCK_ROWS] for start in range(0, len(rows), BLOCK_ROWS)]
        starts = range(0, len(rows), BLOCK_ROWS)
        settings = (picked(setting, slice(start, start + BLOCK_ROWS)) for start in starts)
        tables = map(self._table, parts, settings)
        return np.concatenate([np.broadcast_to(self._encoder.estimable(one), len(one)) for one in tables])

    def _encoded(self, encoder: Encoder, rows: np.ndarray, setting: Setting) -> dict[str, Any]:
        """Groups that stay as they are get one label, or each block would read the labels of them all."""
        idle = encoder.idle_columns(setting) & self.sources.labels.keys() if len(rows) > _FEW_ROWS else set()
        taken = self.sources.take(rows, {**setting, **dict.fromkeys(idle, 0)})
        labels = {name: [self.sources.labels[name][self.sources.columns[name][rows[0]]]] for name in idle}
        with warnings.catch_warnings(action="ignore"):  # of extrapolation, which the question notes
            inputs = dict(encoder(replace(taken, labels={**taken.labels, **labels}).to_table(_SUBJECT)))
        kept = {name for name, one in encoder.group_inputs().items() if not idle.isdisjoint(one.columns)}
        return {name: values for name, values in inputs.items() if name not in kept}

    def _inputs(self, rows: np.ndarray, setting: Setting) -> Mapping[str, Any]:
        """The inputs that may have changed."""
        if not setting:
            return {}
        if self._encoder is not None:
            return self._encoded(self._encoder, rows, setting)
        inputs = {}
        for expr in filter(self._is_column, self._leaves):
            if not (columns := columns_of(expr)).keys().isdisjoint(setting):
                changed = CodedRows(self.count, columns).take(rows, setting).columns
                inputs[expr.attr.name] = np.column_stack([*changed.values()]).reshape(-1, *expr.shape[1:])
        return inputs

    @cached_property
    def _labels(self) -> dict[str, np.ndarray]:
        used = {expr.attr.dimension for expr in self._leaves if expr.op == "data"} - {None}
        return {name: np.array(self._dimensions[name], dtype=object) for name in used}

    def _group_codes(self, dimension: str, labels: np.ndarray, own: Array) -> Array:
        """A row whose new label was never fitted keeps its own."""
        known, codes = self._labels[dimension], own.copy()
        if (moved := np.flatnonzero(known[own.astype(np.intp)] != labels)).size:
            places = {label: code for code, label in enumerate(known)}
            found = {label: places.get(label_of(label), -1) for label in set(labels[moved])}
            new = np.fromiter(map(found.__getitem__, labels[moved]), float, len(moved))
            codes[moved] = np.where(new < 0, own[moved], new)
            self.kept_groups |= {dimension} if (new < 0).any() else set()
        return codes

    def at(self, rows: np.ndarray, setting: Setting) -> Outcome:
        """The outcome in these rows. Statistics of the data, such as x.mean(), stay as they were fitted."""
        inputs = self._inputs(rows, setting)

        def leaf(expr: Expr) -> Expr:
            axes = self._alignment.of(expr)
            if self._axis not in axes:
                return expr
            at, name = axes.index(self._axis), expr.attr.name
            if expr.op == "variable":
                return ir.gather(expr, [ir.constant(rows)], at) if self.separate else expr
            if name not in inputs:
                return ir.constant(expr.value.take(rows, at)) if self.separate else expr
            if self._encoder is not None and expr.attr.dimension is not None:
                return ir.constant(self._group_codes(expr.attr.dimension, inputs[name], expr.value[rows]))
            return ir.constant(inputs[name])

        def length(axis: int | None, old: int) -> int:
            return len(rows) if axis == self._axis and self.separate else old

        return self.outcome.map(Rebuilder(self._alignment, {self._axis}, leaf, length))

    def check_changes(self, setting: Setting) -> None:
        """Refuse a setting that changes what a formula's prior reads, as a Gaussian process does."""
        if self._encoder is not None and self._blocked:
            rows = np.arange(min(self.count, _SAMPLED))
            same = {name: self.sources.columns[name][rows] for name in setting}
            before, after = self._inputs(rows, same), self._inputs(rows, setting)
            for name in self._blocked.keys() & after.keys():
                if not np.array_equal(before[name], after[name]):
                    raise ConjugoError(
                        f"{listed(setting)} cannot be changed in the fitted rows, since an exact Gaussian "
                        "process has values only there. Give gp() a k=, or predict at new rows."
                    )

    def _keys(self, ignored: Collection[str]) -> list[np.ndarray] | None:
        """The columns that tell rows apart, or None if each row has something of its own."""
        if not self.separate or any(expr.op == "variable" for expr in self._leaves):
            return None
        made = {expr.attr.name for expr in self._leaves if self._is_column(expr)}
        if self._encoder is not None:
            first = np.flatnonzero(self.estimable(np.arange(self.count), {}))[:1]
            name, values = next(iter(self.sources.columns.items()), ("", np.zeros(self.count)))
            made = set(self._inputs(first, {name: values[first]})) if name and len(first) else set()
        others = (expr for expr in self._leaves if expr.attr.name not in made)
        arrays = (np.moveaxis(one.value, self._alignment.of(one).index(self._axis), 0) for one in others)
        own = [values for name, values in self.sources.columns.items() if name not in ignored]
        return own + [column for values in arrays for column in values.reshape(self.count, -1).T]

    def distinct(
        self, rows: np.ndarray, ignored: Collection[str] = (), cells: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """One of each set of these rows that are alike and in one cell, and the set that each belongs to."""
        if (columns := self._keys(ignored)) is None:
            return rows, np.arange(len(rows))
        columns += [] if cells is None else [cells]
        if len(rows) > 4 * _SAMPLED:
            sample = rows[np.random.default_rng(0).choice(len(rows), _SAMPLED, replace=False)]
            # If every row had a twin, this many pairs would be expected in the sample.
            if _SAMPLED - len(np.unique(row_hashes(columns, sample))) < _SAMPLED**2 / (2 * len(rows)):
                return rows, np.arange(len(rows))
        keys = row_hashes(columns, rows)
        sets = np.searchsorted(distinct := np.unique(keys), keys)
        chosen = np.empty(len(distinct), np.intp)
        chosen[sets] = rows
        return chosen, sets


def picked(setting: Setting, picks: Any) -> Setting:
    """The setting of some of its rows."""
    return {name: value[picks] if np.ndim(value) else value for name, value in setting.items()}
