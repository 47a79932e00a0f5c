"""Small models with discrete unknowns, and their answers by listing every state."""

import itertools

import numpy as np
from scipy import special

import conjugo as cj
from conjugo import ir
from conjugo.model import Space


def change_point(years, counts):
    m = cj.Model()
    last = m.param("k", cj.DiscreteUniform(years[0], years[-2]))
    early, late = (m.param(name, cj.Gamma(1, rate=1)) for name in ("early", "late"))
    m.observe("counts", cj.Poisson(cj.where(m.data("year", years) <= last, early, late)), counts)
    return m


def change_point_weights(counts):
    """The log joint of the counts and each change point, with the shapes and rates of the two Gammas."""
    before, rows = np.cumsum(counts)[:-1], np.arange(1, len(counts))
    shapes, rates = 1 + np.array([before, counts.sum() - before]), 1 + np.array([rows, len(counts) - rows])
    logs = (special.gammaln(shapes) - shapes * np.log(rates)).sum(0)
    return logs - special.gammaln(counts + 1).sum() - np.log(len(rows)), shapes, rates


def random_model(seed, continuous):
    """A few discrete unknowns of mixed shapes, each prior and response depending on earlier ones."""
    random, m = np.random.default_rng(seed), cj.Model()
    weight = m.param("w", cj.Normal(0.5, 0.5)) if continuous else 0.7
    made, states = [], 1

    def feature(shape):
        if not made:
            return random.normal(size=shape) * weight
        source = made[random.integers(len(made))]
        flat = source.reshape(-1)
        choices = [
            lambda: flat[random.integers(source.size, size=shape)],
            lambda: source.sum(),
            lambda: source if source.shape == shape else flat[-1],
            lambda: cj.take(random.normal(size=5), flat[random.integers(source.size, size=shape)]),
            lambda: cj.where(random.uniform(0, 3, shape) < flat[0], 1.0, -1.0),
            lambda: (random.normal(size=(int(np.prod(shape)), source.size)) @ flat).reshape(shape),
            lambda: cj.cumsum(flat)[random.integers(source.size, size=shape)],
        ]
        return choices[random.integers(len(choices))]() * random.normal(size=shape) * weight

    for number in range(random.integers(1, 5)):
        shape = [(), (), (2,), (3,), (2, 2)][random.integers(5)]
        priors = [
            cj.Bernoulli(logit=feature(shape)),
            cj.Binomial(2, logit=feature(shape)),
            cj.Categorical(logit=cj.stack([feature(shape), feature(shape), np.zeros(shape)], -1)),
            cj.Truncated(cj.Poisson(log_rate=cj.tanh(feature(shape))), low=1, high=3),
            cj.DiscreteUniform(0, made[0].reshape(-1)[0] if made else 3),
        ]
        prior = priors[random.integers(len(priors))]
        bounds = prior.support.bounds()
        if (more := states * (bounds.high - bounds.low + 1) ** np.prod(shape)) <= 7000:
            made.append(m.param(f"z{number}", prior, shape=shape))
            states = more
    for number, shape in enumerate([(3,), (2, 2), (40,)][: random.integers(1, 4)]):
        m.observe(f"y{number}", cj.Normal(feature(shape) + feature(shape), 2), random.normal(size=shape))
    return m


def all_states(structure, given=None):
    """Every joint state of the discrete unknowns, and the log joint at each."""
    whole = [one for one in structure.parameters.values() if one.symbol.attr.integer]
    ranges = [range(int(one.symbol.attr.low), int(one.symbol.attr.high) + 1) for one in whole]
    lists = [list(itertools.product(r, repeat=one.symbol.size)) for one, r in zip(whole, ranges, strict=True)]
    columns = zip(*itertools.product(*lists), strict=True)
    states = {
        one.name: np.array(column, float).reshape(-1, *one.shape)
        for one, column in zip(whole, columns, strict=True)
    }
    count = len(states[whole[0].name])
    point = {name: np.broadcast_to(value, (count, *np.shape(value))) for name, value in (given or {}).items()}
    inside = sum(one.support.contains(one.symbol).mean() for one in whole) == len(whole)
    (logs,) = ir.evaluate_draws([ir.where(inside, structure.log_joint, -np.inf)], states | point, count)
    return states, logs


def random_point(structure, seed=0):
    space = Space(structure.parameters.values())
    position = 0.7 * np.random.default_rng(seed).normal(size=(1, space.dimension))
    return {name: draws[0] for name, draws in space.constrain(position).items()}
