"""The posterior of a regression with one or two nonlinear parameters, on an adaptive grid."""

from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage, optimize, special

from benchmarks.multimodal.truth import LEVELS, Truth, choose_cuts, cumulative, limits, valleys

TOLERANCE = 2e-5  # the share of the mass by which one cell may be out
CHUNK = 50_000  # points times rows


@dataclass
class Axis:
    """A nonlinear parameter. The cells between `edges` must be too narrow to hide a mode."""

    name: str
    edges: np.ndarray
    log_prior: object
    bounded: bool = True  # whether the edges span the prior's support
    stepwise: bool = False  # whether the likelihood is constant in each cell


@dataclass
class Regression:
    axes: list
    columns: object  # from a (points, 1) array for each axis to the design's columns
    rows: object  # NormalRows or DiscreteRows
    fitted_row: int | None = None  # the row whose mean is the quantity "fitted"
    symmetric: dict = field(default_factory=dict)  # np.minimum or np.maximum of two interchangeable axes
    log_share: object = None  # of each cell that a joint constraint allows, from the cells' ends

    def map(self, function, points):
        """`function` of the design at each of `points`, an array (axes, points), chunk by chunk."""
        size = CHUNK // len(self.rows.y)
        for start in range(0, points.shape[1], size):
            columns = self.columns(*points[:, start : start + size, None])
            yield function(np.stack(np.broadcast_arrays(*columns), axis=1, dtype=float))

    def solve(self, fineness=1, cuts=None):
        grid = Grid(self, fineness)
        grid.refine()
        cuts = cuts or grid.choose_cuts()
        for number, axis in enumerate(self.axes):
            names = self.symmetric or [axis.name]
            grid.insert(number, np.concatenate([cuts[name] for name in names]))
        log_mass = grid.log_mass()
        truth = Truth(float(special.logsumexp(log_mass)), dict(cuts))
        mass, mesh = np.exp(log_mass - truth.log_evidence), grid.mesh()
        if self.symmetric:
            values = {name: function(*mesh) for name, function in self.symmetric.items()}
        else:
            values = {axis.name: value for axis, value in zip(self.axes, mesh, strict=True)}
        for name, value in values.items():
            truth.chances[name] = [float(mass[value < cut].sum()) for cut in cuts[name]]
        for number, axis in enumerate(self.axes):
            masses = grid.by_cell(number, mass)
            truth.modes = max(truth.modes, 1 + len(valleys(grid.edges[number], cumulative(masses))))
            if axis.bounded and not self.symmetric:
                truth.limits[axis.name] = limits(grid.edges[number], masses)
        if self.fitted_row is not None:
            self._add_fitted(truth, mesh[:, mass > 1e-9], mass[mass > 1e-9], fineness)
        truth.maximum = self._maximum(fineness)
        truth.maximum_is_global = all(axis.bounded for axis in self.axes)
        return truth

    def _add_fitted(self, truth, points, mass, fineness):
        """One row's mean is a mixture of normals, over the points and the noise sd."""

        def components(design):
            return np.array(self.rows.conditionals(design, design[..., self.fitted_row], fineness))

        log_weight, mean, sd = np.concatenate(list(self.map(components, points)), axis=1)
        weight = special.softmax(log_weight, axis=1) * mass[:, None] / mass.sum()
        if "fitted" not in truth.cuts:
            random = np.random.default_rng(0)
            picks = random.choice(weight.size, 2000, p=weight.ravel())
            truth.cuts["fitted"] = np.quantile(
                random.normal(mean.flat[picks], sd.flat[picks]), LEVELS
            ).tolist()
        below = [np.sum(weight * special.ndtr((cut - mean) / sd)) for cut in truth.cuts["fitted"]]
        truth.chances["fitted"] = [float(chance) for chance in below]

    def _maximum(self, fineness):
        """The profile likelihood at the middle of each first cell, then polished from its highest peaks."""
        edges = [_subdivide(axis, fineness * (2 if len(self.axes) == 1 else 1)) for axis in self.axes]
        middles = [(one[1:] + one[:-1]) / 2 for one in edges]
        for middle, one in zip(middles, edges, strict=True):  # the maximum may lie on a bound
            middle[[0, -1]] += 0.999 * (one[[0, -1]] - middle[[0, -1]])
        mesh = np.array(np.meshgrid(*middles, indexing="ij"))
        points = mesh.reshape(len(edges), -1)
        heights = np.concatenate(list(self.map(self.rows.maximum, points))).reshape(mesh.shape[1:])
        if self.log_share:
            heights[np.isinf(self.log_share(*_cell_ends(edges)))] = -np.inf
        best = heights.max()
        if self.axes[0].stepwise:
            return float(best)

        def depth(point):
            return -next(self.map(self.rows.maximum, point[:, None]))[0]

        peaks = np.argwhere(heights == ndimage.maximum_filter(heights, 3, mode="nearest"))
        bounds = [(one[0], one[-1]) for one in edges]
        for index in sorted(peaks, key=lambda index: -heights[tuple(index)])[: 4 * fineness]:
            start = mesh[:, *index]
            widths = [one[cell + 1] - one[cell] for one, cell in zip(edges, index, strict=True)]
            simplex = np.vstack([start, start + 0.4 * np.diag(widths)])
            options = {"initial_simplex": simplex, "xatol": min(widths) / 20, "fatol": 1e-4, "maxfev": 200}
            found = optimize.minimize(depth, start, method="Nelder-Mead", bounds=bounds, options=options)
            best = max(best, -found.fun)
        return float(best)


def _subdivide(axis, parts):
    if axis.stepwise:
        return axis.edges
    cells = len(axis.edges) - 1
    return np.interp(np.arange(cells * parts + 1) / parts, np.arange(cells + 1), axis.edges)


def _cell_ends(edges):
    return np.ix_(*[one[:-1] for one in edges]), np.ix_(*[one[1:] for one in edges])


class Grid:
    """A product of composite two-point Gauss-Legendre rules; the midpoint rule on a stepwise axis."""

    def __init__(self, problem, fineness):
        self.problem, self.fineness = problem, fineness
        self.edges = [_subdivide(axis, fineness) for axis in problem.axes]
        self.log_density = self._evaluate(self.mesh())

    def rule(self, number):
        """The nodes and weights on one axis."""
        edges = self.edges[number]
        nodes, weights = np.polynomial.legendre.leggauss(1 if self.problem.axes[number].stepwise else 2)
        half = np.diff(edges)[:, None] / 2
        return (edges[:-1, None] + half * (1 + nodes)).ravel(), (half * weights).ravel()

    def mesh(self):
        return np.array(np.meshgrid(*[self.rule(k)[0] for k in range(len(self.edges))], indexing="ij"))

    def _evaluate(self, mesh):
        problem, points = self.problem, mesh.reshape(len(mesh), -1)
        parts = problem.map(lambda design: problem.rows.log_marginal(design, self.fineness), points)
        log_prior = sum(axis.log_prior(values) for axis, values in zip(problem.axes, points, strict=True))
        return (np.concatenate(list(parts)) + log_prior).reshape(mesh.shape[1:])

    def log_mass(self):
        log_mass = self.log_density + sum(np.ix_(*[np.log(self.rule(k)[1]) for k in range(len(self.edges))]))
        if self.problem.log_share:
            return log_mass + self.problem.log_share(*_cell_ends(self.edges))
        return log_mass

    def by_cell(self, number, values):
        return np.moveaxis(values, number, 0).reshape(len(self.edges[number]) - 1, -1).sum(axis=1)

    def insert(self, number, edges):
        """Add edges to an axis, and evaluate only the new nodes."""
        old, (low, high) = self.rule(number)[0], self.edges[number][[0, -1]]
        self.edges[number] = np.union1d(self.edges[number], np.clip(edges, low, high))
        nodes = self.rule(number)[0]
        source = np.minimum(np.searchsorted(old, nodes), len(old) - 1)
        self.log_density = np.take(self.log_density, source, axis=number)
        new = (slice(None),) * number + (old[source] != nodes,)
        if new[-1].any():
            self.log_density[new] = self._evaluate(self.mesh()[:, *new])

    def _cells_to_split(self, number):
        log_mass = self.log_mass()
        log_share = log_mass - special.logsumexp(log_mass)
        heavy = self.by_cell(number, np.exp(log_share)) > 0.1 / self.fineness
        if self.problem.axes[number].stepwise:
            return heavy
        before = np.diff(self.log_density, axis=number, prepend=np.take(self.log_density, [0], number))
        after = np.diff(self.log_density, axis=number, append=np.take(self.log_density, [-1], number))
        step = np.maximum(np.abs(before), np.abs(after))
        # The rule's relative error for an exponential that changes by `step` between nodes.
        error = self.by_cell(number, np.exp(log_share) * step**4 / 270)
        # A peak that the nodes do not resolve may be far higher than they show.
        unresolved = (before >= 0) & (after <= 0) & (step > 2) & (log_share + step > np.log(TOLERANCE))
        beside_peak = ndimage.binary_dilation(self.by_cell(number, unresolved) > 0)
        return heavy | beside_peak | (error > TOLERANCE / self.fineness**4)

    def refine(self):
        for _ in range(40):
            size = self.log_density.size
            for number, edges in enumerate(self.edges):
                middles = (edges[1:] + edges[:-1]) / 2
                self.insert(number, middles[self._cells_to_split(number)])
            if self.log_density.size == size:
                return
        raise ArithmeticError("the grid did not settle")

    def choose_cuts(self):
        mass = special.softmax(self.log_mass())
        if self.problem.symmetric:
            return {
                name: np.quantile(
                    function(*self.mesh()), LEVELS, weights=mass, method="inverted_cdf"
                ).tolist()
                for name, function in self.problem.symmetric.items()
            }
        return {
            axis.name: choose_cuts(self.edges[number], cumulative(self.by_cell(number, mass)))
            for number, axis in enumerate(self.problem.axes)
        }
