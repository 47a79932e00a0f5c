"""Series against time: a response with its fitted values, or a latent state."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from conjugo import ir
from conjugo.errors import ConjugoError
from conjugo.inference.checks.patterns import is_regular
from conjugo.inference.columns import Column, held_columns
from conjugo.inference.draws import FEWEST_DRAWS, evenly_spaced, generator, thinned, with_draws
from conjugo.inference.rowwise import at_rows
from conjugo.ir import Array
from conjugo.model import Observation, Parameter, Structure
from conjugo.model.alignment import Alignment, AxisUse, expressions
from conjugo.model.encoding import Encoder
from conjugo.plots.layout import BLUE, INK, Plot, drawable, percent
from conjugo.results import Posterior
from conjugo.results.categories import as_numbers
from conjugo.tables import Label

_FEWEST_TIMES, _MOST_TIMES = 8, 1500
_SIZE = (6.4, 3.0)


@dataclass(frozen=True)
class Course:
    """Bands have a low end, a middle and a high end on their first axis."""

    name: str
    time: Column
    band: Array | None = None
    new_rows: Array | None = None
    values: Array | None = None


def _time_axes(model: Structure, alignment: Alignment) -> set[int | None]:
    """Those along which order matters: to a prior or family for series, a recurrence, or a lag."""
    nodes = ir.walk(expressions(model))
    every = {axis for node in nodes for axis in alignment.of(node) if axis is not None}
    links = (link for node in nodes for link in alignment.links(node, every))
    found: set[int | None] = {axis for axis, use in links if use is AxisUse.SEQUENCE}
    for term in model.terms:
        if isinstance(term, Parameter | Observation) and term.distribution.is_series:
            found.add(alignment.of(term.symbol if isinstance(term, Parameter) else term.value)[-1])
    return found


def _rows_have_times(alignment: Alignment, term: Observation, axes: set[int | None]) -> bool:
    """Whether each row reads a time of its own, through a group."""
    indices = (expr for expr in ir.leaves(term.distribution.inputs).values() if expr.op == "data")
    return any(
        index.attr.dimension is not None
        and alignment.of_dimension(index.attr.dimension) in axes
        and len(np.unique(index.value)) == index.size == term.value.size
        for index in indices
    )


def series_names(model: Structure) -> list[str]:
    """The responses, and then the reported quantities, that are one series."""
    if any(ir.is_absent(*term.inputs) for term in model.observations):
        return []
    alignment = Alignment(model)
    axes = _time_axes(model, alignment)

    def runs_in_time(expr: ir.Expr) -> bool:
        return expr.ndim == 1 and expr.size >= _FEWEST_TIMES and alignment.of(expr)[0] in axes

    responses = [
        term.name
        for term in model.observations
        if runs_in_time(term.value) or (term.value.ndim == 1 and _rows_have_times(alignment, term, axes))
    ]
    return responses + [name for name in model.reported if runs_in_time(model.quantity(name))]


def _time_of(name: str | None, labels: tuple[Label, ...] | None, codes: np.ndarray) -> Column:
    numbers = as_numbers(labels) if labels else None
    return Column(name or "time", np.array(numbers)[codes] if numbers else codes, None if numbers else labels)


def _times(model: Structure, encoder: Encoder, term: Observation) -> Column:
    """A column that tells the rows apart, or else their labels or positions."""
    size = term.value.size
    for column in held_columns(model, encoder, term).values():
        if len(np.unique(column.values)) == size and (column.labels or is_regular(column)):
            if column.labels is None:
                return column
            codes = column.as_groups() if column.name in encoder.predictors else column
            return _time_of(column.name, codes.labels, codes.values)
    dims = term.dims or (None,)
    return _time_of(dims[0], model.labels(dims)[0], np.arange(size))


def _response(posterior: Posterior, encoder: Encoder, term: Observation, levels: Array) -> Course:
    time = _times(posterior.model, encoder, term)
    rows = np.argsort(time.values)[evenly_spaced(term.value.size, min(term.value.size, _MOST_TIMES))]
    if term.distribution.event_ndim:  # its family does not give a fitted value for each time
        return Course(term.name, time[rows], values=term.value.value[rows])
    part, posterior = at_rows(term, rows), with_draws(posterior, 2 * FEWEST_DRAWS)
    count = posterior.sample.count
    numeric = part.distribution.at_draws(posterior.values(part.distribution.variables), count, part.shape)
    means, made = numeric.mean(), numeric.draw(generator(posterior), (count, *part.shape))
    band = np.quantile(means, levels, axis=0) if np.isfinite(means).all() else None
    return Course(term.name, time[rows], band, np.quantile(made, levels, axis=0), part.value.value)


def _quantity(posterior: Posterior, encoder: Encoder, name: str, levels: Array) -> Course:
    model, expr = posterior.model, posterior.model.quantity(name)
    if expr.ndim != 1:
        raise ConjugoError(f"{name} has shape {expr.shape}, but a series is one vector.")
    marginal, alignment = thinned(posterior, expr.size).marginal(name), Alignment(model)
    time = _time_of(model.dims_of(expr)[0], marginal.labels[0], np.arange(expr.size))
    for term in model.observations if marginal.labels[0] is None else ():
        if term.shape == expr.shape and alignment.of(term.value) == alignment.of(expr):
            time = _times(model, encoder, term)
    rows = np.argsort(time.values)[evenly_spaced(expr.size, min(expr.size, _MOST_TIMES))]
    return Course(name, time[rows], np.quantile(marginal.draws[..., rows], levels, axis=(0, 1)))


def _panel(course: Course, level: str, axes: Axes) -> None:
    x = course.time.values
    if course.new_rows is not None:
        axes.fill_between(
            x, *course.new_rows[::2], color=BLUE, alpha=0.12, lw=0, label=f"{level} of new rows"
        )
    if course.band is not None:
        axes.fill_between(x, *course.band[::2], color=BLUE, alpha=0.35, lw=0, label=f"{level} interval")
        axes.plot(x, course.band[1], color=BLUE, linewidth=1.2, label="median")
    if course.values is not None:
        style = "-" if course.new_rows is None else "."
        axes.plot(x, course.values, style, color=INK, markersize=3, linewidth=0.8, label="data")
    if labels := course.time.labels:
        ticks = x[evenly_spaced(len(x), 5)]
        axes.set_xticks(ticks, [drawable(labels[at], 12) for at in ticks])
    axes.set(xlabel=drawable(course.time.name), ylabel=drawable(course.name))
    axes.margins(x=0.01)


def series_plot(posterior: Posterior, encoder: Encoder, names: Sequence[str], *, p: float = 0.95) -> Plot:
    """Any response or vector can be named. With no name, the first series in the model."""
    level, levels = percent(p), np.array([(1 - p) / 2, 0.5, (1 + p) / 2])
    terms = {term.name: term for term in posterior.model.responses if term.value.ndim == 1}
    if not (names := names or series_names(posterior.model)[:1]):
        raise ConjugoError('The model has no series. Name what to draw, as in fit.plot("series", "y").')
    courses = [
        _response(posterior, encoder, terms[name], levels)
        if name in terms
        else _quantity(posterior, encoder, name, levels)
        for name in names
    ]
    is_cut = any(len(course.time.values) == _MOST_TIMES for course in courses)
    note = f"{_MOST_TIMES:,} evenly spaced times are shown." if is_cut else ""
    return Plot([partial(_panel, course, level) for course in courses], _SIZE, 1, note)
