"""The posterior of group means with heavy tails, in the rows or in the means.

Given the shared parameters the groups are independent, so each group's integral is a sum over one grid of
means. The shared parameters take the midpoint rule, on a box that is shrunk around their mass.
"""

from dataclasses import dataclass

import numpy as np
from scipy import interpolate, special

from benchmarks.multimodal.truth import Truth, choose_cuts, cumulative, valleys


def _edges(middles):
    step = middles[1] - middles[0]
    return np.append(middles, middles[-1] + step) - step / 2


@dataclass
class Groups:
    y: np.ndarray  # (groups, replicates)
    scale: float  # roughly the rows' scale, which sets the step
    log_priors: dict  # of those of mu, tau, sigma and nu that are unknown
    known: dict  # the values of the others; nu is infinite for normal rows
    cauchy_means: bool
    watched: dict  # the group that each quantity is the mean of

    def _rule(self, name, box, count):
        """Nodes and log weights, prior included. The box holds the log of sigma and nu, and tau's root."""
        if name in self.known:
            return np.array([self.known[name]]), np.zeros(1)
        low, high = box[name]
        step = (high - low) / count
        nodes = low + step * (np.arange(count) + 0.5)
        if name in ("sigma", "nu"):
            return np.exp(nodes), self.log_priors[name](np.exp(nodes)) + nodes + np.log(step)
        if name == "tau":
            return nodes**2, self.log_priors[name](nodes**2) + np.log(2 * nodes * step)
        return nodes, self.log_priors[name](nodes) + np.log(step)

    def _likelihood(self, means, sigma, nu):
        """(groups, means) over its largest value in each group, and the log of the product of those."""
        squares = ((self.y.T[..., None] - means) / sigma) ** 2
        if np.isinf(nu):
            log, constant = -0.5 * squares.sum(axis=0), -0.5 * np.log(2 * np.pi)
        else:
            log = -(nu + 1) / 2 * np.log(np.prod(1 + squares / nu, axis=0))
            constant = -special.betaln(nu / 2, 0.5) - 0.5 * np.log(nu)
        top = log.max(axis=1, keepdims=True)
        return np.exp(np.maximum(log - top, -200)), top.sum() + self.y.size * (constant - np.log(sigma))

    def _prior(self, means, mu, tau):
        """The weight of each of `means`, (mu and tau, means): the mass of its cell."""
        z = ((_edges(means) - mu[:, None, None]) / tau[:, None]).reshape(-1, len(means) + 1)
        if self.cauchy_means:
            return np.diff(np.arctan(z), axis=1) / np.pi
        tail = np.diff(special.ndtr(-np.abs(z)) * np.sign(-z), axis=1)
        return np.maximum(tail + np.diff(np.sign(z), axis=1) / 2, 1e-100)

    def _integrate(self, box, counts, means):
        """The log mass (sigma, nu, mu, tau), and the density of each watched group's mean."""
        names = "sigma", "nu", "mu", "tau"
        (sigma, nu, mu, tau), log_weights = zip(*[self._rule(k, box, counts[k]) for k in names], strict=True)
        prior, watched = self._prior(means, mu, tau), list(self.watched.values())
        log_mass = sum(np.ix_(*log_weights))
        densities, log_scales = [], []
        for i, j in np.ndindex(len(sigma), len(nu)):
            likelihood, constant = self._likelihood(means, sigma[i], nu[j])
            # A cell's mean is its middle value plus a 24th of the second difference. The prior is already a
            # mean, so the whole integral takes that term off the likelihood, and one cell's mass adds it.
            bend = np.pad(np.diff(likelihood, 2, axis=1), [(0, 0), (1, 1)]) / 24
            integrals = np.maximum((likelihood - bend) @ prior.T, 1e-200)
            log_mass[i, j] += np.log(integrals).sum(axis=0).reshape(len(mu), len(tau)) + constant
            log_scales.append(log_mass[i, j].max())
            logs = log_mass[i, j].ravel() - log_scales[-1]
            weights = np.exp(np.maximum(logs, -200)) * (logs > -200)  # a floor would outweigh a tiny integral
            densities.append((likelihood + bend)[watched] * ((weights / integrals[watched]) @ prior))
        return log_mass, np.tensordot(special.softmax(log_scales), densities, 1)

    def _means(self, fineness):
        step = self.scale / (fineness * (36 if self.cauchy_means else 6))
        margin = (6 if self.cauchy_means else 25) * self.scale
        return np.arange(self.y.min() - margin, self.y.max() + margin, step)

    def _box(self, fineness):
        spread, centre, log_scale = self.y.std(), np.median(self.y), np.log(self.scale)
        box = {
            "sigma": (log_scale - 3, np.log(2 * spread)),
            "nu": (np.log(0.2), np.log(200)),
            "mu": (centre - 3 * spread, centre + 3 * spread),
            "tau": (0.0, np.sqrt(6 * spread)),
        }
        count = 12
        for _ in range(3):
            log_mass, _ = self._integrate(box, dict.fromkeys(box, count), self._means(0.3))
            held = np.nonzero(log_mass > log_mass.max() - 9 - 3 * fineness)
            for (name, (low, high)), cells in zip(list(box.items()), held, strict=True):
                step = (high - low) / count
                box[name] = max(low, low + (cells.min() - 0.5) * step), low + (cells.max() + 1.5) * step
        return box

    def solve(self, fineness=1, cuts=None):
        means = self._means(fineness)
        counts = {"sigma": 24, "nu": 14, "mu": 48 if self.cauchy_means else 28, "tau": 36}
        finer = {name: count * (1 + fineness) // 2 for name, count in counts.items()}
        log_mass, densities = self._integrate(self._box(fineness), finer, means)
        truth = Truth(float(special.logsumexp(log_mass)))
        edges = _edges(means)
        for name, density in zip(self.watched, densities, strict=True):
            below = cumulative(density)
            truth.cuts[name] = cuts[name] if cuts else choose_cuts(edges, below)
            truth.chances[name] = interpolate.CubicSpline(edges, below)(truth.cuts[name]).tolist()
            truth.modes = max(truth.modes, 1 + len(valleys(edges, below)))
        return truth
