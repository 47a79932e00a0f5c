"""A linear-Gaussian block, from its rows to its marginal likelihood and conditional draws."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conjugo import ir
from conjugo.distributions.algebra import HALF_LOG_TWO_PI
from conjugo.errors import ConjugoError
from conjugo.ir import Array, Expr
from conjugo.numerics.scatter import triangular_factor
from conjugo.reduce.gaussian.dense import Dense, Diagonal, Weighted, keeps_products
from conjugo.reduce.gaussian.design import Effects, NormalRows, Reduced, reduce_rows
from conjugo.reduce.gaussian.grouped import GroupedLatents, choose_grouping, no_grouping
from conjugo.reduce.gaussian.latents import Latents, Loadings
from conjugo.reduce.gaussian.linear import Linearisation

# The code for a group grows as the cube of its rows, so a small block with many sds is kept dense.
MOST_GROUPED_SDS, _FEW_LATENTS = 4, 60


def _with_offsets(rows: NormalRows, latents: Latents) -> NormalRows:
    """Where a leaf is linear in the latents but not zero with them, that part becomes a leaf of its own."""
    linearisation, terms = Linearisation(latents.names), list(rows.terms)
    for term in (term for term in rows.terms if term.leaf.variables & latents.names):
        rest = [part for part in linearisation.form(term.leaf) if part.leaf not in latents.spans]
        if any(part.values.any() for part in rest):
            zeros = {z: ir.zeros(z.shape) for z in ir.walk([term.leaf]) if z in latents.spans}
            terms.append(replace(term, leaf=ir.replace([term.leaf], zeros)[0]))
    return replace(rows, terms=terms)


def _typical_residual(matrix: Array, freedom: float) -> float:
    """The root mean square that least squares leaves in the last column; 0 if it fits exactly."""
    if freedom < matrix.shape[1] or len(matrix) < matrix.shape[1]:
        return 0.0
    left = abs(triangular_factor(matrix)[-1, -1])
    return float(left / math.sqrt(freedom)) if left > 1e-14 * np.linalg.norm(matrix[:, -1]) else 0.0


class System:
    """The sizes are known at once, so that the cost can be judged before `solve` does the work."""

    def __init__(self, latents: Latents, sets: Sequence[NormalRows]) -> None:
        self.latents, self.effects = latents, Effects(_with_offsets(rows, latents) for rows in sets)
        self.by_scale: dict[Expr, list[NormalRows]] = defaultdict(list)
        for rows in self.effects.sets:
            self.by_scale[rows.scale].append(rows)
        self.loadings = loadings = Loadings.of(self.effects.starts, self.effects.used, latents)
        self.grouping = choose_grouping(self.effects, latents, loadings)
        if len(self.by_scale) > MOST_GROUPED_SDS and latents.size <= _FEW_LATENTS:
            self.grouping = no_grouping(self.effects, latents)
        direct, flat = np.full(latents.size, -1), np.zeros(latents.size, dtype=bool)
        for symbol, span in latents.spans.items():
            flat[span] = symbol in latents.flat
            if symbol in self.effects.starts:
                direct[span] = self.effects.starts[symbol] + np.arange(symbol.size)
        multiplied = np.zeros(latents.size, dtype=bool)
        multiplied[loadings.latent[loadings.effect != direct[loadings.latent]]] = True
        free = self.grouping.latents.slot < 0
        self.flat, self.scaled_flat = int(flat.sum()), bool((flat & multiplied).any())
        self.plain = np.concatenate([np.flatnonzero(flat), np.flatnonzero(free & ~flat & ~multiplied)])
        self.scaled = np.flatnonzero(free & multiplied)
        self.scaled_effects = np.unique(loadings.effect[np.isin(loadings.latent, self.scaled)])
        self.offsets = self.effects.of(leaf for leaf in self.effects.starts if leaf not in loadings.sources)
        self.layout = self.grouping.effects.with_columns(
            np.concatenate([direct[self.plain], self.scaled_effects, self.offsets])
        )
        self.count = sum(rows.count for rows in sets)
        self.dense_size = len(self.plain) + max(len(self.scaled), len(self.scaled_effects))

    @property
    def is_regression(self) -> bool:
        unknown = [bool(scale.variables) for scale in self.by_scale]
        return unknown == [True] and not self.layout.slots and not self.scaled.size

    @property
    def clique(self) -> int:
        """The most elements of one variable that a row reads, and so links to each other."""
        return max((term.width for rows in self.effects.sets for term in rows.terms), default=0)

    @property
    def operations(self) -> float:
        """Roughly, the floating-point operations in one gradient of the marginal likelihood."""
        size, groups = self.dense_size + 1, self.layout.groups
        if self.is_regression:
            return 20 * size + 8 * self.layout.columns**2 * bool(self.offsets.size)
        rows = self.layout.slots * len(self.by_scale)
        classes = groups if rows > 1 else min(groups, 100)  # with one effect each, groups differ only in size
        products = classes if keeps_products(groups, classes, size) else groups
        return (
            3 * size**3
            + 4 * rows**2 * products * size**2
            + 4 * (groups * rows + self.layout.columns) * len(self.offsets)
        )

    def _loading(self) -> Expr:
        loadings = self.loadings
        own = np.flatnonzero(np.isin(loadings.latent, self.scaled))
        if not own.size:
            return ir.zeros((0,))
        own = own[np.argsort(loadings.latent[own], kind="stable")]
        rows = np.searchsorted(self.scaled_effects, loadings.effect[own])
        columns = np.searchsorted(self.scaled, loadings.latent[own])
        weights = ir.constant(loadings.values[own]) * loadings.multiplier(loadings.ids[own])
        if np.array_equal(rows, np.arange(len(self.scaled))) and np.array_equal(rows, columns):
            return weights
        return ir.scatter_add(
            weights, [ir.constant(rows), ir.constant(columns)], (len(self.scaled_effects), len(self.scaled))
        )

    def _undetermined(self, column: int) -> ConjugoError:
        parameter, position = self.latents.owner(int(self.plain[column]))
        place = f" at position {position}" if parameter.shape else ""
        return ConjugoError(
            f"The posterior is improper: {parameter.name}{place} has a flat prior, and the data do not "
            "determine it, as when its predictor is zero or a combination of the others. Give it a proper "
            "prior or remove it."
        )

    def _noise_size(self, scale: Expr, reduced: Reduced) -> float:
        if ir.is_fixed(scale):
            return float(scale)
        count = sum(rows.count for rows in self.by_scale[scale])
        within = _typical_residual(
            reduced.rest, count - int(np.count_nonzero(np.einsum("ssg->sg", reduced.own)))
        )
        every = np.vstack([*reduced.shared, reduced.rest])
        return within or _typical_residual(every, count) or float(np.abs(every[:, -1]).max(initial=0)) or 1.0

    def _grouped_part(
        self, groups: GroupedLatents, reduced: dict[Expr, Reduced], noise: dict[Expr, float]
    ) -> Weighted:
        blocks = [rows for part in reduced.values() for rows in part.shared]
        typical = [
            groups.by_group(variance).value ** -0.5
            if ir.is_fixed(variance)
            else 1 / max(noise[scale], _typical_residual(rows, len(rows)))
            for rows, scale, variance in zip(blocks, groups.scales, groups.variances, strict=True)
        ]
        return Weighted(blocks, groups.precision, groups.classes, typical)

    def solve(self) -> None:
        """Afterwards the log marginal likelihood is `log_scale - square / 2`."""
        layout = self.layout
        reduced = {scale: reduce_rows(sets, self.effects, layout) for scale, sets in self.by_scale.items()}
        noise = {scale: self._noise_size(scale, part) for scale, part in reduced.items()}
        parts = [
            Weighted([part.rest], [[scale**-2]], np.empty(0, dtype=int), [1 / noise[scale]])
            for scale, part in reduced.items()
        ]
        self.log_scale = self.latents.validity + self.flat * HALF_LOG_TWO_PI
        for scale, sets in self.by_scale.items():
            spare = sum(rows.count for rows in sets) - layout.groups * layout.slots
            self.log_scale += sum(rows.constant for rows in sets) - spare * ir.log(scale)
        self.groups = None
        if layout.groups:
            own = np.concatenate(
                [np.empty((0, layout.slots, layout.groups)), *(part.own for part in reduced.values())]
            )
            self.groups = GroupedLatents(
                self.grouping, self.loadings, own, [scale for scale in reduced for _ in range(layout.slots)]
            )
            self.log_scale -= self.groups.log_root
            parts = [self._grouped_part(self.groups, reduced, noise), *parts] if len(own) else parts
        offsets = self.effects.vector(self.offsets)
        self.dense = (Diagonal if self.is_regression else Dense)(
            parts, len(self.plain), self.flat, self._loading(), offsets, self._undetermined
        )
        self.log_scale, self.square = self.log_scale - self.dense.log_root, self.dense.square

    def _residuals(self, coordinates: Expr) -> list[Expr]:
        return self.dense.residuals(0, coordinates) if self.layout.slots else []

    def draw(self, coordinates: Expr, noise: Expr) -> dict[Expr, Expr]:
        """Every latent, from the dense ones' coordinates and standard normal noise for the groups."""
        dense, places = self.dense.original(coordinates), np.full(self.latents.size, -1)
        places[np.concatenate([self.plain, self.scaled])] = np.arange(self.dense.size)
        values = self.groups.draw(self._residuals(coordinates), noise, self.latents) if self.groups else {}
        spans = self.latents.spans
        return {
            z: values[z] if z in values else dense[places[span].reshape(z.shape)] for z, span in spans.items()
        }

    def log_conditional(self, values: dict[Expr, Expr]) -> Expr:
        """The log density of the latents given the rows."""
        every = ir.concatenate([values[symbol].reshape(-1) for symbol in self.latents.symbols])
        coordinates = self.dense.coordinates(every[np.concatenate([self.plain, self.scaled])])
        grouped = self.groups.log_conditional(self._residuals(coordinates), every) if self.groups else 0
        return self.dense.log_conditional(coordinates) + grouped - self.latents.size * HALF_LOG_TWO_PI
