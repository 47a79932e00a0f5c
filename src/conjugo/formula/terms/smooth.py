"""s(x) and t2(x, z): penalised splines, as polynomials plus normal weights (Wood 2004)."""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from conjugo import ir
from conjugo.distributions import Normal
from conjugo.errors import ConjugoError
from conjugo.formula import splines
from conjugo.formula.all_rows import AllRows
from conjugo.formula.expansion import MOST_COLUMNS, Product
from conjugo.formula.families.base import WIDTH, scale_prior
from conjugo.formula.points import Points, Projection, distinct_points
from conjugo.formula.syntax import Node, branch
from conjugo.formula.terms.function import Function
from conjugo.formula.variables import asks_for_order, rows_text
from conjugo.ir import Array, Expr
from conjugo.model import Structure
from conjugo.tables import Table

if TYPE_CHECKING:
    from conjugo.formula.building import Builder
    from conjugo.formula.predictor import Predictor

_DEFAULT_SIZES = {1: 10, 2: 30, 3: 100}  # by the number of inputs, as in mgcv
_MARGIN_SIZE, _MOST_FUNCTIONS = 5, 1000
_SLACK = 0.05  # of the fitted range, by which new rows may pass it without a note
_OTHER_BASES = {
    "re": "Write (1 | g) for s(g), or (0 + x | g) for s(g, x).",
    "mrf": 'Write car(area, graph, type="icar").',
    "gp": "Write gp(x).",
    "cp": 'Write bs="cc".',
    **dict.fromkeys(("fs", "sz"), "Write g + s(x, by=g), or (ns(x, df=3) | g) for many groups."),
    **dict.fromkeys(("ts", "cs", "ds", "bs", "ad"), "Leave it out for a thin plate."),
}


class _Margin(NamedTuple):
    """One spline, in the inputs at `places`. Its `size` is None by default."""

    places: list[int]
    kind: str
    size: int | None
    knots: Array | None = None

    def lines(self) -> list[int]:
        """The inputs in which a straight line is not penalised."""
        return [] if self.kind == "cc" else self.places


def _row_products(left: Array, right: Array) -> Array:
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), left.shape[1] * right.shape[1])


def _merged_blocks(*parts: list[Projection]) -> list[Projection]:
    return [Projection.merged(*block) for block in zip(*parts, strict=True)]


class Smooth(Function):
    """The product of its margins, of which s() has one.

    Each margin is split into polynomials and penalised functions. The product of the polynomials goes among
    the fixed columns, and each other product is a block with an sd (Wood, Scheipl and Faraway 2013). Over the
    fitted rows a block is orthogonal to the polynomials, and its prior root mean square is that sd.
    """

    in_partitions = True
    option_names = ("k", "bs", "knots")

    def __init__(self, predictor: "Predictor", call: Node) -> None:
        super().__init__(predictor, call)
        self.margins = self._read_margins()
        self._centred = [branch("call", f"linear({x.text})", "center", x) for x in self.numbers]
        self.variables = [*self._centred, *self.variables]

    def _margin(self, places: list[int], kind: Any, size: Any) -> _Margin:
        kind = self.options.choice("bs", kind, list(splines.SPLINES), _OTHER_BASES)
        if len(places) > 1 and kind != "tp":
            raise self.options.error("Only a thin plate takes several inputs. Write t2(x, z, bs=).")
        least = len(places) + 2
        size = None if size in (None, -1) else self.options.whole("k", size, least, _MOST_FUNCTIONS)
        return _Margin(places, kind, size)

    def _read_margins(self) -> list[_Margin]:
        options = self.options
        margin = self._margin(list(range(len(self.numbers))), options.value("bs", "tp"), options.value("k"))
        return [margin._replace(knots=self._knots(options.value("knots"), margin))]

    def _knots(self, given: Any, margin: _Margin) -> Array | None:
        if given is None:
            return None
        are_numbers = isinstance(given, list) and all(isinstance(knot, float) for knot in given)
        if not are_numbers or not 1 < len(given) <= _MOST_FUNCTIONS or (np.diff(given) <= 0).any():
            raise self.options.error("knots must be the two ends, or every knot, in rising order.")
        if len(given) > 2 and margin.size not in (None, len(given)):
            raise self.options.error("k must be the number of knots. Leave it out.")
        return np.array(given)

    @property
    def copies(self) -> dict[str, int | None]:
        """As in mgcv, the smooths of an ordered factor are differences from that of its first level."""
        return dict(list(super().copies.items())[self.state.get("differences", 0) :])

    @property
    def unpenalised(self) -> list[Product]:
        choices = [[(), *((self._centred[at],) for at in margin.lines())] for margin in self.margins]
        raw = {centred.text: x for centred, x in zip(self._centred, self.numbers, strict=True)}
        written = [{node.text for node in product} for product in self.predictor.fixed.products]
        by = (self.by,) if self.by else ()
        # Only a smooth that a number multiplies keeps its constant.
        first = int(self.by is None or self.is_by_factor)
        products = [sum(parts, ()) + by for parts in itertools.product(*choices)][first:]
        return [one for one in products if {raw.get(node.text, node).text for node in one} not in written]

    # Learning

    def learn(self, table: Table, objects: Mapping[str, Any]) -> None:
        self.state["differences"] = int(self._gives_differences(table))

    def learn_from_all(self, rows: AllRows[Table]) -> None:
        points = self.described(rows, [margin.places for margin in self.margins])
        self.state |= {"unit": self.unit(rows), "ends": [points.low.tolist(), points.high.tolist()]}
        pairs = zip(self.margins, points.distinct, strict=True)
        self.state["margins"] = [self._learn_margin(*pair, points, rows) for pair in pairs]
        self._check_size()
        blocks = rows.fold(self._projections, _merged_blocks)
        self.state["shares"] = [block.shares.tolist() for block in blocks]
        # The root mean square of a block's sum with standard normal weights.
        self.state["sizes"] = [math.sqrt(block.squares.sum() / points.count) for block in blocks]

    def _projections(self, table: Table) -> list[Projection]:
        polynomials, blocks = self._products(self.points(table))
        return [Projection.of(polynomials, block) for block in blocks]

    def _gives_differences(self, table: Table) -> bool:
        if (by := self.by) is None or not self.is_by_factor:
            return False
        plain = [term for term in self.predictor.terms if isinstance(term, Smooth) and term.by is None]
        has_reference = any([x.text for x in one.numbers] == [x.text for x in self.numbers] for one in plain)
        return has_reference and (asks_for_order(by) or (by.kind == "name" and table.is_ordered(by.value)))

    def _check_size(self) -> None:
        pairs = zip(self.margins, self.state["margins"], strict=True)
        size = math.prod(len(own["basis"]["weights"][0]) + len(one.lines()) + 1 for one, own in pairs)
        if (size := size * len(self.copies)) > MOST_COLUMNS:
            raise self.options.error(f"It has {size:,} weights, and the limit is {MOST_COLUMNS:,}. Lower k.")

    def _function_count(self, margin: _Margin, distinct: int) -> int:
        default = _MARGIN_SIZE if len(self.margins) > 1 else _DEFAULT_SIZES[len(margin.places)]
        size = margin.size or max(min(default, distinct), len(margin.places) + 2)
        if size > distinct and margin.knots is None:
            names = " and ".join(self.numbers[at].label for at in margin.places)
            raise self.options.error(
                f"It needs {size} distinct values of {names}, and there are {distinct}. "
                + ("Lower k." if margin.size else "Use a straight line or a factor.")
            )
        return size

    def _learn_margin(
        self, margin: _Margin, distinct: Array, points: Points, rows: AllRows[Table]
    ) -> dict[str, Any]:
        """Its inputs share one scale, so that a thin plate stays isotropic."""
        places = margin.places
        low, scale = points.low[places], float((points.high - points.low)[places].max())
        # Rounded, since the order in which a mean was summed must not flip the sign of an eigenvector.
        centre = low + scale * ((points.mean[places] - low) / scale).round(9)
        distinct = distinct_points(((distinct - centre) / scale).round(9))
        knots = None if margin.knots is None else (margin.knots - centre) / scale
        size = self._function_count(margin, len(distinct))
        try:
            basis = splines.whitened(splines.SPLINES[margin.kind](distinct, size, knots))
        except ConjugoError as error:
            raise ConjugoError(f"In {self.text}, {error}") from None
        if margin.kind == "cc" and knots is None and points.whole[places[0]]:
            self._note_ends(points.low[places[0]], points.high[places[0]])
        sds = np.sqrt(points.variance[places]) / scale
        learnt = {"centre": centre.tolist(), "scale": scale, "sds": sds.tolist(), "basis": basis}
        if len(self.margins) == 1:
            return learnt
        projection = rows.fold(
            lambda table: Projection.of(*self._parts(margin, learnt, self.points(table))), Projection.merged
        )
        return learnt | {"shares": projection.shares.tolist()}

    def _note_ends(self, low: float, high: float) -> None:
        self.predictor.formula.notes.append(
            f"{self.text} takes {low:g} and {high:g} for the same point of the cycle. If they are a step "
            f"apart, give its ends, as in knots=c({low - 0.5:g}, {high + 0.5:g})."
        )

    # Rows

    def _parts(self, margin: _Margin, learnt: Mapping[str, Any], points: Array) -> tuple[Array, Array]:
        """A margin's polynomials and its penalised functions."""
        x = (points[:, margin.places] - learnt["centre"]) / learnt["scale"]
        polynomials = np.column_stack([np.ones(len(x)), (x / learnt["sds"])[:, : len(margin.lines())]])
        functions = splines.evaluate(learnt["basis"], x)
        return polynomials, functions - polynomials @ learnt["shares"] if "shares" in learnt else functions

    def _products(self, points: Array) -> tuple[Array, Sequence[Array]]:
        pairs = zip(self.margins, self.state["margins"], strict=True)
        parts = [self._parts(margin, learnt, points) for margin, learnt in pairs]
        polynomials, *blocks = (reduce(_row_products, chosen) for chosen in itertools.product(*parts))
        return polynomials, blocks[::-1]

    def encode(self, table: Table) -> dict[str, Array]:
        polynomials, blocks = self._products(self.points(table))
        multipliers, inputs = self.multipliers(table), {}
        for at, block in enumerate(blocks):
            columns = (block - polynomials @ self.state["shares"][at]) / self.state["sizes"][at]
            for name, factor in multipliers.items():
                inputs[f"_basis({name}_{at + 1})"] = columns * factor[:, None] if self.by else columns
        return inputs

    def extend(self, model: Structure, table: Table) -> Structure:
        lines = [at for margin in self.margins for at in margin.lines()]
        (low, high), points = np.array(self.state["ends"])[:, lines], self.points(table)[:, lines]
        slack = _SLACK * (high - low)
        if (beyond := ((points < low - slack) | (points > high + slack)).any(axis=1)).any():
            self.predictor.formula.notes.append(
                f"{self.text} cannot bend beyond the range that it was built on, as on "
                f"{rows_text(table, beyond)} of the update. To let it, fit all the rows together."
            )
        return model

    # The model

    def declare(self, builder: "Builder") -> Expr:
        prefix, total = self.predictor.prefix, ir.constant(0)
        default = scale_prior(WIDTH * builder.scales[prefix].spread / self.state["unit"])
        for copy, at in itertools.product(self.copies, range(len(self.state["sizes"]))):
            name = f"{copy}_{at + 1}"
            sd = builder.scalar([f"sds({name})", f"{prefix}sds", "sds"], default)
            columns = builder.data(f"_basis({name})")
            total += columns @ builder.model.param(f"_weights({name})", Normal(0, sd), shape=columns.shape[1])
        return total


class TensorSmooth(Smooth):
    """t2(x, z): a margin for each input, so that their units do not matter."""

    def _read_margins(self) -> list[_Margin]:
        options, count = self.options, len(self.numbers)
        kinds, sizes = options.values("bs", count), options.values("k", count)
        margins = [self._margin([at], kinds[at] or "cr", sizes[at]) for at in range(count)]
        knots = options.value("knots")
        if knots is not None and "cc" not in kinds:
            raise options.error("knots gives the ends of a cyclic margin, and there is none.")
        return [one._replace(knots=self._knots(knots, one)) if one.kind == "cc" else one for one in margins]
