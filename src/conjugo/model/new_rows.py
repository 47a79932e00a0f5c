"""Matching new values to a model: which tables get rows, and which dimensions get labels."""

from collections.abc import Container, Iterable
from typing import Any

import numpy as np

from conjugo import ir
from conjugo.errors import ConjugoError, listed
from conjugo.ir import Array, Expr
from conjugo.model.alignment import AxisUse, expressions
from conjugo.model.checks import first_place
from conjugo.model.continuing import (
    check_consecutive,
    check_horizon,
    next_labels,
    series_axes,
    series_lengths,
    steps_of,
)
from conjugo.model.demands import Demands, Extension
from conjugo.model.series import is_steps, steps_name, with_steps
from conjugo.model.single_values import is_series, with_rows, with_value_per_row
from conjugo.model.structure import Observation, Structure, Term
from conjugo.model.supplied import Supplied
from conjugo.tables import Label, as_numbers, factorize, label_key


class NewRows(Demands):
    """New values, read and checked. `structure` has a row axis for each single value that now needs one."""

    def __init__(self, structure: Structure, new: Any, *, updating: bool) -> None:
        self._supplied = Supplied(new, structure)
        super().__init__(structure, updating=updating)
        if (timed := with_steps(structure, self.alignment)) is not structure:
            self._adopt(timed)
        self.overrides: dict[str, Array] = {}
        self._unseen: dict[str, dict[Label, int]] = {name: {} for name in structure.dimensions}
        self._row_codes: dict[int, list[np.ndarray]] = {}  # for a dimension, the label of each new row
        self._settle_single_values()
        self.tables = self._choose_tables()
        self.responses = [term for term in self.structure.observations if self._is_wanted(term)]
        order = self._order()
        self.tables = [axis for axis in self.tables if not order[axis]]
        self.continued = {axis: uses for axis in self.tables if (uses := self._ordered_uses(axis))}
        for axis in self._sorted(order):
            if axis in self.tables:
                self._read_table(axis)
            elif axis in self._row_codes or any(map(self._unseen.get, self.alignment.dimensions(axis))):
                self._read_dimension(axis)
        self._lengthen_series()
        self.responses = [term for term in self.responses if self._is_wanted(term)]
        self._check_responses()
        self._read_overrides({*order, *self.extensions})

    def _adopt(self, structure: Structure) -> None:
        """A response with a series along a later axis gets new times, unless its first axis is supplied."""
        super()._adopt(structure)
        alignment, processes = self.alignment, self.alignment.processes
        for term in structure.observations:
            axes = alignment.of(term.value)
            time = next((axis for axis in axes if axis in processes), None)
            if time is None or axes[0] is None:
                continue
            if time == axes[0] or not self._is_supplied(axes[0], time):
                alignment.times.add(time)
            elif self._is_supplied(time, axes[0]):
                raise ConjugoError(
                    f"The new data have both more series and more times for {term.name}. Give one at a time."
                )

    def _is_supplied(self, axis: int, other: int) -> bool:
        """Whether the new data have labels or inputs that run along this axis and not along the other."""
        inputs = (expr.attr.name for expr in self._inputs_on(axis) if other not in self.alignment.of(expr))
        return any(name in self._supplied for name in (*self.alignment.dimensions(axis), *inputs))

    def refusal(self, owner: Expr | Term, axis: int, link: AxisUse) -> ConjugoError:
        names = [name for name in self.alignment.dimensions(axis) if self._unseen[name]]
        which = "".join(f"The fit has no {name} {_listed(self._unseen[name])}. " for name in names)
        return ConjugoError(which + str(super().refusal(owner, axis, link)))

    @property
    def unseen(self) -> dict[str, tuple[Label, ...]]:
        return {name: tuple(labels) for name, labels in self._unseen.items() if labels}

    @property
    def notes(self) -> list[str]:
        notes = list(self._supplied.notes)
        for name, labels in self.unseen.items():
            follows = self.alignment.of_dimension(name) in {*self.alignment.processes, *self.continued}
            follows |= steps_name(name) in self.structure.inputs
            fate = "drawn given the fitted ones" if follows else "drawn from the population"
            fate = "joined the model" if self.updating else fate
            noun = "labels" if len(labels) > 1 else "label"
            notes.append(f"{name}: {len(labels):,} unseen {noun} ({_listed(labels)}), {fate}.")
        series = series_axes(self.structure, self.alignment)
        for axis, uses in self.continued.items():
            if self.extensions[axis].codes is None and (AxisUse.SEQUENCE in uses or axis in series):
                notes.append("The new rows are taken to follow the last fitted one, a step apart.")
        notes += [
            f"Where earlier values of {term.name} are read, its own draws stand in."
            for term in self.simulated
        ]
        return notes

    def _is_wanted(self, term: Observation) -> bool:
        rows = self.alignment.rows(term)
        return rows in self.tables or (rows is None and not self.updating and self._is_asked_for(term))

    def _is_asked_for(self, term: Observation) -> bool:
        return not self.tables or any(name in self._supplied for name in ir.leaves(term.inputs))

    def _settle_single_values(self) -> None:
        supplied, observations = self._supplied, self.structure.observations
        if self.updating:
            observations = tuple(o for o in observations if any(n in supplied for n in ir.leaves([o.value])))
        if self.updating or supplied.length is not None:
            widened = with_rows(self.structure, observations)
            if widened is not self.structure:
                self._adopt(widened)
        for name, expr in self.structure.inputs.items():
            if expr.shape or name not in supplied:
                continue
            values = supplied.numbers(name)
            keeps_old = self.updating or any(map(self._ordered_uses, self._choose_tables()))
            varies = (values != (expr.value if keeps_old else values.ravel()[:1])).any()
            tables = self._choose_tables() if varies else []
            users = (o for o in self.structure.observations if name in ir.leaves(self.ancestors(o.inputs)))
            if rows := [term.value for term in users if self.alignment.rows(term) in tables]:
                self._adopt(with_value_per_row(self.structure, self.alignment, name, rows[0]))

    def _choose_tables(self) -> list[int]:
        alignment, observations = self.alignment, self.structure.observations
        tables = [axis for term in observations if (axis := alignment.rows(term)) is not None]
        if self.updating:  # a likelihood may be written with add_logp
            used = ir.leaves([factor.pointwise for factor in self.structure.factors]).values()
            firsts = (alignment.of(expr)[0] for expr in used if expr.op == "data" and expr.shape)
            tables += [axis for axis in firsts if axis is not None and not alignment.dimensions(axis)]
        tables = list(dict.fromkeys(tables))
        chosen = [t for t in tables if any(expr.attr.name in self._supplied for expr in self._inputs_on(t))]
        if not self.updating:
            others = [table for table in tables if table not in chosen and self._needs_nothing(table)]
            chosen += [table for table in others if not self._has_fixed_length(table, chosen)]
        single = len(observations) > sum(alignment.rows(term) is not None for term in observations)
        return chosen or ([] if single else tables[:1])

    def missing(self, name: str, axis: int) -> ConjugoError:
        # A formula's own inputs start with an underscore, and mean nothing to its user.
        own = [column for column in self._supplied.columns if not str(column).startswith("_")]
        given = f"; it has {_listed(own)}" if own else ""
        if axis in self.continued and name in ir.leaves([term.value for term in self.responses]):
            return ConjugoError(
                f"The new data lack {name!r}, whose earlier values the model reads. For the forecast to use "
                "its own draws, take the response and its lags from one array, as z[1:] and z[:-1] are."
            )
        return ConjugoError(
            f"The new data lack {name!r}, which has a value for each of {self.subject(axis)}{given}. Old "
            "values are never reused: supply it by its name in the formula, m.data, m.group or m.observe."
        )

    def _encode(self, name: str, values: Any, dimension: str) -> Array:
        codes, distinct = factorize(name, values)
        known, unseen = self.structure.dimensions[dimension], self._unseen[dimension]
        wanted = set(distinct)
        found = {label: code for code, label in enumerate(known) if label in wanted}
        for label in distinct:
            if label not in found:
                found[label] = unseen.setdefault(label, len(known) + len(unseen))
        return np.array([found[label] for label in distinct], float)[codes]

    def _column(self, expr: Expr, at: int) -> tuple[Array, bool]:
        """An input's new values with their rows first, and whether one value stands for every row."""
        name = expr.attr.name
        if expr.attr.dimension is not None:
            labels, single = self._supplied.labels(name)
            return self._encode(name, labels, expr.attr.dimension), single
        values, row = self._supplied.numbers(name), expr.shape[:at] + expr.shape[at + 1 :]
        if values.shape == row:
            return values[None], True
        if values.ndim != expr.ndim or values.shape[:at] + values.shape[at + 1 :] != row:
            expected = ", ".join("rows" if axis == at else str(n) for axis, n in enumerate(expr.shape))
            raise ConjugoError(
                f"The new {name} has shape {values.shape}, but must have shape ({expected}). "
                "Give it one entry for each new row; .ravel() flattens a column."
            )
        return np.moveaxis(values, at, 0), False

    def _row_count(self, columns: dict[str, tuple[Array, bool]]) -> int:
        responses = ir.leaves([term.value for term in self.structure.observations]) if self.updating else {}
        lengths = {
            name: len(values) for name, (values, single) in columns.items() if not single or name in responses
        }
        if len(set(lengths.values())) > 1:
            found = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
            raise ConjugoError(f"The new rows differ in number: {found}. Give each one value a row.")
        fallback = 1 if columns or self._supplied.length is None else self._supplied.length
        return next(iter(lengths.values()), fallback)

    def _read_table(self, axis: int) -> None:
        required, responses = self._required(axis), {term.value for term in self.responses}
        if axis in self.continued:
            required, responses = required - self._choose_simulated(axis), set()
        columns = {}
        for expr in self._inputs_on(axis):
            name = expr.attr.name
            if name in self._supplied:
                columns[name] = self._column(expr, self.alignment.of(expr).index(axis))
            elif expr in required and (
                self.updating or not (responses and self._can_be_drawn(expr, responses))
            ):
                raise self.missing(name, axis)
        for term in self.responses if self.updating else ():
            if term.censored is not None and term.censored.op == "data":
                self._supplied.check_censoring(term.censored.attr.name)
        dimension = next(iter(self.alignment.dimensions(axis)), None)
        if dimension is not None and dimension in self._supplied:
            columns[dimension] = (
                self._encode(dimension, self._supplied.labels(dimension)[0], dimension),
                False,
            )
        count = self._row_count(columns)
        if not count and not self.updating:
            raise ConjugoError("The new data have no rows. Give at least one, or call predict() with none.")
        if axis in self.continued:
            check_horizon(count, "The last new row")
        rows = {name: np.broadcast_to(v, (count, *v.shape[1:])) for name, (v, _) in columns.items()}
        codes = None if dimension is None else self._row_labels(dimension, rows.pop(dimension, None), count)
        if dimension is not None and codes is not None and AxisUse.SEQUENCE in self.continued.get(axis, ()):
            known = self.structure.dimensions[dimension]
            labels = (*known, *self._unseen[dimension])
            check_consecutive(dimension, known, [labels[code] for code in np.sort(codes)])
        self._record(axis, Extension(count, rows, codes), required)
        for name, values in rows.items():
            if (target := self.structure.inputs[name].attr.dimension) is not None:
                self._row_codes.setdefault(self.alignment.of_dimension(target), []).append(values.astype(int))

    def _choose_simulated(self, table: int) -> set[Expr]:
        """Those that read their own past, or are read later and were not supplied. Returns their inputs."""
        for position, term in enumerate(self.responses):
            readers = self._readers(term, table) if self.alignment.rows(term) == table else []
            is_supplied = any(name in self._supplied for name in ir.leaves([term.value]))
            if readers and (readers[0] <= position or not is_supplied):
                self.simulated.append(term)
        return set(ir.leaves([term.value for term in self.simulated]).values())

    def _lengthen_series(self) -> None:
        """A series that is indexed past its end gains the steps up to there."""
        inputs, axes = self.structure.inputs, set(self.extensions)
        if not self.alignment.processes:
            return
        new = {
            inputs[name]: values for one in self.extensions.values() for name, values in one.values.items()
        }
        for axis, count in series_lengths(
            self.structure, self.alignment, self.needed(axes), new, axes
        ).items():
            if names := self.alignment.dimensions(axis):
                self._encode(
                    names[0], next_labels(names[0], self.structure.dimensions[names[0]], count), names[0]
                )
                self._read_dimension(axis)
                continue
            extension = self.extensions[axis] = Extension(count, is_table=False)
            required = self._required(axis)
            for expr in required:
                name = expr.attr.name
                if name not in self._supplied:
                    raise self.missing(name, axis)
                extension.values[name] = self._column(expr, self.alignment.of(expr).index(axis))[0]
                if len(extension.values[name]) != count:
                    raise ConjugoError(f"The new {name} needs a value for each of the {count:,} new steps.")
            self._record(axis, extension, required)

    def _row_labels(self, dimension: str, codes: Array | None, count: int) -> np.ndarray | None:
        known = self.structure.dimensions[dimension]
        if codes is None and self.alignment.of_dimension(dimension) in self.continued:
            codes = self._encode(dimension, next_labels(dimension, known, count), dimension)
        if codes is None and self.updating:
            if known != tuple(range(len(known))):
                raise ConjugoError(
                    f"The rows are labelled by {dimension}. Supply {dimension!r} for new ones."
                )
            codes = self._encode(dimension, range(len(known), len(known) + count), dimension)
        if codes is None:
            return None
        if self.updating and len(self._unseen[dimension]) < count:
            repeated = (*known, *self._unseen[dimension])[
                int(codes.min()) if codes.min() < len(known) else np.bincount(codes.astype(int)).argmax()
            ]
            raise ConjugoError(
                f"The model has one row for each {dimension}, so {repeated!r} cannot have a second. "
                "To allow several, declare the labels with m.group and index by it."
            )
        return codes.astype(int)

    def _record(self, axis: int, extension: Extension, required: set[Expr]) -> None:
        """Refuse NaN as a declaration does, put each input's rows back on their axis, and time labels."""
        terms = self.responses if not self.updating else self.structure.terms
        outputs = [
            e for t in terms for e in (t.distribution.inputs if hasattr(t, "distribution") else t.inputs)
        ]
        values_only = {e for term in self.structure.observations for e in ir.walk([term.value])}
        values_only -= set(self.alignment.walk(outputs, [axis]))
        for name, values in extension.values.items():
            expr = self.structure.inputs[name]
            if expr in required and expr not in values_only and (missing := np.isnan(values)).any():
                raise ConjugoError(
                    f"The new {name} is missing (NaN){first_place(missing)[1]}. Only a response may have "
                    "missing values: drop those rows or fill them in."
                )
            placed = np.moveaxis(values, 0, self.alignment.of(expr).index(axis))
            extension.values[name] = np.ascontiguousarray(placed)
        for expr in filter(is_steps, self.structure.inputs.values()):
            (dimension,) = self.structure.input_dims[expr.attr.name]
            if dimension and self.alignment.of(expr) == (axis,) and extension.codes is not None:
                known, unseen = self.structure.dimensions[dimension], tuple(self._unseen[dimension])
                steps = steps_of(dimension, known, unseen, expr.value) if unseen else expr.value
                extension.values[expr.attr.name] = steps[extension.codes]
        self.extensions[axis] = extension

    def _read_dimension(self, axis: int) -> None:
        names = self.alignment.dimensions(axis)
        unseen = [label for name in names for label in self._unseen[name]]
        known = len(self.structure.dimensions[names[0]])
        extension = Extension(len(unseen), codes=np.arange(known, known + len(unseen)), is_table=False)
        required = set()
        if unseen:
            self.extensions[axis] = extension
            if len(names) > 1:
                raise ConjugoError(
                    f"The model ties the dimensions {_listed(names)} together, so the label {unseen[0]!r} "
                    "cannot be added to one of them. Give the groups the same dimension=."
                )
            required = self._required(axis)
        used = set(ir.walk(expressions(self.structure)))
        for expr in self._inputs_on(axis):
            name, group = expr.attr.name, expr.attr.dimension
            if expr not in required and not (expr in used and (name in self._supplied or group is not None)):
                continue
            values = self._group_level(expr, axis, names[0])
            absent = np.isnan(values[known:])
            if absent.any() and all(term.value is not expr for term in self.structure.observations):
                if expr not in required:
                    continue
                raise ConjugoError(
                    f"{name} has no value for the unseen {names[0]} {unseen[first_place(absent)[0][0]]!r}. "
                    f"Supply {name!r}, the name it has in m.data or m.group, as a column or as a dict from "
                    "label to value."
                )
            extension.values[name] = values[known:]
            if group is not None:
                target = self._row_codes.setdefault(self.alignment.of_dimension(group), [])
                target += [values[codes].astype(int) for codes in self._row_codes.get(axis, [])]
        if unseen:
            self._record(axis, extension, required)

    def _given_by_label(self, expr: Expr, axis: int, labels: tuple[Label, ...]) -> tuple[np.ndarray, Array]:
        """The codes of the labels that a group-level input was supplied for, and its values there."""
        name, row_codes = expr.attr.name, self._row_codes.get(axis, [])
        keyed = self._supplied.by_label(name, [len(codes) for codes in row_codes])
        if keyed is not None:
            codes = np.array([at for at, label in enumerate(labels) if label_key(label) in keyed], int)
            given = [keyed[label_key(labels[at])] for at in codes]
            if expr.attr.dimension is not None:
                return codes, self._encode(name, given, expr.attr.dimension)
            return codes, as_numbers(name, given)
        values, single = self._column(expr, self.alignment.of(expr).index(axis))
        fitting = [codes for codes in row_codes if single or len(codes) == len(values)]
        if len(fitting) != 1:
            raise ConjugoError(
                f"The new {name} has {len(values):,} values, which do not match {self.subject(axis)}. "
                "Pass a dict from label to value."
            )
        return fitting[0], np.broadcast_to(values, (len(fitting[0]), *values.shape[1:]))

    def _group_level(self, expr: Expr, axis: int, dimension: str) -> Array:
        """A group-level input at every label, old and unseen, with the labels on the first axis."""
        name, known = expr.attr.name, self.structure.dimensions[dimension]
        labels = (*known, *self._unseen[dimension])
        old = np.moveaxis(expr.value, self.alignment.of(expr).index(axis), 0)
        if len(old) != len(known):
            raise self.refusal(expr, axis, AxisUse.JOINT)
        values = np.concatenate([old, np.full((len(labels) - len(known), *old.shape[1:]), np.nan)])
        if name in self._supplied:
            codes, given = self._given_by_label(expr, axis, labels)
            if len(codes) and given.shape[1:] != old.shape[1:]:
                raise ConjugoError(f"The new {name} must have shape {old.shape[1:]} for each {dimension}.")
            present = ~np.isnan(given).all(tuple(range(1, given.ndim)))
            codes, given = codes[present], given[present].reshape(-1, *old.shape[1:])
            values[codes[codes >= len(known)]] = given[codes >= len(known)]
            differs = ~np.isclose(values[codes], given, rtol=1e-9, atol=0, equal_nan=True)
            if differs.any():
                raise ConjugoError(
                    f"{name} has one value for each {dimension}, but the new data give "
                    f"{labels[codes[first_place(differs)[0][0]]]!r} a second. Correct it or leave it missing."
                )
        return values

    def _check_responses(self) -> None:
        for term in self.structure.observations:
            given = any(name in self._supplied for name in ir.leaves([term.value]))
            is_fixed = is_series(term) and not term.distribution.continues
            if is_fixed and (term in self.responses or (given and self.updating)):
                raise ConjugoError(
                    f"{term.name} is one joint draw from a {term.distribution.family}, so it has no "
                    "independent rows to add to. To continue a series, fit it with NaN at the new times and "
                    "call predict(). For independent repeats, declare it with a first axis of rows."
                )
        if not (self.tables or self.responses):
            names = _listed(ir.leaves([term.value for term in self.structure.observations]))
            raise ConjugoError(
                f"The new data have no rows for any response ({names}). Supply one by its name."
                if names
                else "The model has no response that new rows can be added to. Declare one with m.observe."
            )

    def _read_overrides(self, placed: Container[int]) -> None:
        """Inputs that lie on no table or group. They change only for predictions, and never in a prior."""
        structure, alignment = self.structure, self.alignment
        used = set(ir.walk(expressions(structure)))
        fitted = [p for p in structure.parameters.values() if not alignment.lies_on(p.symbol, self.tables)]
        in_priors = ir.leaves([expr for parameter in fitted for expr in parameter.inputs])
        for name, expr in structure.inputs.items():
            if name not in self._supplied or expr not in used or alignment.lies_on(expr, placed):
                continue
            values = self._supplied.numbers(name) if expr.attr.dimension is None else None
            if values is not None and not expr.shape and len(np.unique(values)) == 1:
                values = values.ravel()[0, ...]
            if values is not None and np.array_equal(values, expr.value, equal_nan=True):
                continue
            if (
                self.updating
                or self.continued
                or name in in_priors
                or values is None
                or values.shape != expr.shape
            ):
                raise ConjugoError(
                    f"{name} does not have a value for each of a response's independent rows, so it stays as "
                    "first fitted. Leave it out; or, for a series or a joint distribution, fit a model that "
                    "has all the values from the start, with NaN for a response to predict."
                )
            if np.isnan(values).any():
                raise ConjugoError(f"The new {name} is missing (NaN). Give it a value, or leave it out.")
            self.overrides[name] = values


def _listed(items: Iterable[object]) -> str:
    return listed(map(repr, items), 6)
