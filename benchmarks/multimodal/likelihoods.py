"""Likelihoods of a linear predictor, with its coefficients integrated out under independent normal priors.

A design has shape (points, coefficients, rows): one matrix for each value of the nonlinear parameters.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import special

LOG_TWO_PI = np.log(2 * np.pi)


def _gram(design):
    return design @ design.transpose(0, 2, 1)


def _solve(matrices, vectors):
    return np.linalg.solve(matrices, vectors[..., None])[..., 0]


def _unit_columns(design):
    return design / np.maximum(np.linalg.norm(design, axis=-1, keepdims=True), 1e-150)


@dataclass
class NormalRows:
    """The coefficients go in closed form, and an unknown noise sd by the trapezoid rule in its logarithm."""

    y: np.ndarray
    means: np.ndarray
    sds: np.ndarray
    noise: float | None  # None if it is unknown
    noise_log_prior: object = None
    positive: bool = False  # whether the last coefficient is half-normal

    def _noise_nodes(self, values, projections, total, fineness):
        """Nodes (points, nodes) for the sd, around its conditional mode, and their log weights."""
        if self.noise is not None:
            return np.full((len(values), 1), self.noise), 0.0
        rows = len(self.y)
        variance = total[:, None] * 1e-8
        for _ in range(4):
            explained = np.sum(projections**2 * (values + 2 * variance) / (values + variance) ** 2, axis=1)
            freedom = rows - np.sum(values / (values + variance), axis=1)
            variance = ((total - explained) / freedom)[:, None]
        step = 1 / (fineness * np.sqrt(2 * rows))
        sd = np.sqrt(variance) * np.exp(step * np.arange(-6 * fineness**2, 8 * fineness**2 + 1))
        return sd, self.noise_log_prior(sd) + np.log(sd * step)

    def conditionals(self, design, functional, fineness):
        """For each point and noise sd: the log weight, and the mean and sd of `functional` @ coefficients."""
        scaled = design * self.sds[:, None]
        residual = self.y - self.means @ design
        values, vectors = np.linalg.eigh(_gram(scaled))
        values = np.maximum(values, 0)
        projections = np.einsum("pkj,pk->pj", vectors, np.einsum("pkn,pn->pk", scaled, residual))
        total = np.einsum("pn,pn->p", residual, residual)
        sd, log_weight = self._noise_nodes(values, projections, total, fineness)
        variance = sd**2
        inverse = 1 / (values[:, None] + variance[..., None])
        squares = total[:, None] - np.einsum("psj,pj->ps", inverse, projections**2)
        rows, size = len(self.y), len(self.sds)
        log_determinant = (rows - size) * np.log(variance) - np.log(inverse.prod(axis=-1))
        log_weight = log_weight - 0.5 * (rows * LOG_TWO_PI + log_determinant + squares / variance)
        rotated = np.einsum("pkj,pk->pj", vectors, functional * self.sds)
        mean = (functional @ self.means)[:, None] + np.einsum("psj,pj->ps", inverse, rotated * projections)
        return log_weight, mean, np.sqrt(variance * np.einsum("psj,pj->ps", inverse, rotated**2))

    def log_marginal(self, design, fineness):
        last = np.broadcast_to(np.eye(len(self.sds))[-1], design.shape[:2])
        log_weight, mean, sd = self.conditionals(design, last, fineness)
        if self.positive:
            log_weight = log_weight + np.log(2) + special.log_ndtr(mean / sd)
        top = log_weight.max(axis=1)
        return top + np.log(np.exp(log_weight - top[:, None]).sum(axis=1))

    def _least_squares(self, design):
        design = _unit_columns(design)
        found = _solve(_gram(design) + 1e-12 * np.eye(design.shape[1]), design @ self.y)
        residual = self.y - (found[:, None] @ design)[:, 0]
        return found, np.einsum("pn,pn->p", residual, residual)

    def maximum(self, design):
        found, squares = self._least_squares(design)
        if self.positive:
            squares = np.where(found[:, -1] > 0, squares, self._least_squares(design[:, :-1])[1])
        variance = squares / len(self.y) if self.noise is None else self.noise**2
        return -0.5 * (len(self.y) * (LOG_TWO_PI + np.log(variance)) + squares / variance)


@dataclass
class DiscreteRows:
    """Poisson rows (log link) or binary rows (logit link), by adaptive Gauss-Hermite quadrature."""

    y: np.ndarray
    means: np.ndarray
    sds: np.ndarray
    binary: bool

    def _log_likelihood(self, predictor):
        odds = np.exp(np.minimum(predictor, 300))
        if self.binary:
            return predictor @ self.y - np.log1p(odds).sum(axis=-1)
        return predictor @ self.y - odds.sum(axis=-1) - special.gammaln(self.y + 1).sum()

    def _mode(self, design, means, precision, start):
        """Newton's method, with no step that moves a row's predictor by more than 2."""
        found = np.zeros(design.shape[:2])
        found[:, 0] = start
        curvature = np.empty(design.shape[:2] + design.shape[1:2])
        active = np.arange(len(design))
        for _ in range(2000):  # nearly separated rows can have a maximum in the thousands
            part = design[active]
            mean = weight = np.exp(np.minimum((found[active, None] @ part)[:, 0], 300))
            if self.binary:
                mean = mean / (1 + mean)
                weight = mean * (1 - mean)
            slope = np.einsum("pkn,pn->pk", part, self.y - mean) - precision * (found[active] - means)
            curvature[active] = (part * weight[:, None]) @ part.transpose(0, 2, 1) + np.diag(precision)
            step = _solve(curvature[active], slope)
            change = np.abs(step[:, None] @ part).max(axis=-1)
            found[active] += step / np.maximum(change / 2, 1)
            active = active[np.sum(step * slope, axis=1) > 1e-4]
            if not len(active):
                break
        return found, curvature

    def _typical(self):
        mean = (self.y.sum() + 0.5) / (len(self.y) + 1)
        return special.logit(mean) if self.binary else np.log(mean)

    def log_marginal(self, design, fineness):
        size = len(self.sds)
        mode, curvature = self._mode(design, self.means, self.sds**-2.0, self._typical())
        root = np.linalg.cholesky(np.linalg.inv(curvature))
        # The posterior is the nearer to normal, the more events there are.
        events = min(self.y.sum(), np.sum(1 - self.y)) if self.binary else self.y.sum()
        order = 2 + np.searchsorted([-400, -100, -40, -20], -events) + 2 * (fineness - 1)
        nodes, weights = np.polynomial.hermite_e.hermegauss(order)
        terms = []
        for index in map(list, itertools.product(range(order), repeat=size)):
            point = mode + root @ nodes[index]
            log_prior = -0.5 * np.sum(((point - self.means) / self.sds) ** 2, axis=1)
            log_weight = np.sum(np.log(weights[index]) + nodes[index] ** 2 / 2)
            terms.append(self._log_likelihood((point[:, None] @ design)[:, 0]) + log_prior + log_weight)
        constant = np.linalg.slogdet(root)[1] - np.log(self.sds).sum() - size * LOG_TWO_PI / 2
        return np.logaddexp.reduce(terms, axis=0) + constant

    def maximum(self, design):
        design = _unit_columns(design)
        start = self._typical() * np.sqrt(len(self.y))  # the first column is the intercept's
        found, _ = self._mode(design, 0.0, np.full(len(self.sds), 1e-10), start)
        return self._log_likelihood((found[:, None] @ design)[:, 0])
