"""Random small models: conjugate pairs, hierarchies, and the near misses that must not be taken for them."""

import numpy as np

import conjugo as cj


class RandomModel:
    def __init__(self, seed):
        self.random, self.m = np.random.default_rng(seed), cj.Model()
        self.rows, self.groups = int(self.random.choice([3, 9, 60])), int(self.random.choice([2, 4, 11]))
        self.index = self.random.integers(self.groups, size=self.rows)
        self.x = self.random.choice([0.5, 1.0, 1.5, 2.0], self.rows)
        self.made = {"real": [], "positive": [], "unit": []}
        for number in range(self.random.integers(1, 3)):
            self.observe(f"y{number}")

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def prior(self, kind, hyper):
        """`hyper(kind, default)` is a number or a parameter."""
        if kind == "real":
            return self.pick(
                lambda: cj.Normal(hyper("real", 0.5), hyper("positive", 1.5)),
                lambda: cj.Normal(hyper("real", -0.5), precision=hyper("positive", 0.8)),
                lambda: cj.Normal(0, var=2 * hyper("positive", 1.0)),
                lambda: cj.Logistic(hyper("real", 0.0), 1),
            )()
        if kind == "positive":
            return self.pick(
                lambda: cj.Gamma(4 + hyper("positive", 1.0), rate=hyper("positive", 4.0)),
                lambda: cj.Gamma(6, scale=0.2),
                lambda: cj.InverseGamma(9, scale=8 * hyper("positive", 1.0)),
                lambda: cj.ScaledInverseChi2(18, var=1.2),
                lambda: cj.LogNormal(0, 0.4),
                lambda: cj.Truncated(cj.Gamma(5, rate=4), low=0.5),
            )()
        return self.pick(
            lambda: cj.Beta(2 + hyper("positive", 1.0), 3),
            lambda: cj.Beta(mean=0.2 + 0.6 * hyper("unit", 0.4), concentration=12),
            lambda: cj.Uniform(0, 1),
            lambda: cj.Uniform(0.1, 0.9),
        )()

    def parameter(self, kind, shape=()):
        same = [symbol for symbol in self.made[kind] if symbol.shape == shape]
        if same and self.random.random() < 0.5:
            return self.pick(*same)

        def hyper(other, default):
            return self.parameter(other) if self.random.random() < (0.5 if shape else 0.15) else default

        prior = self.prior(kind, hyper)
        symbol = self.m.param(f"{kind}{sum(map(len, self.made.values()))}", prior, shape=shape)
        self.made[kind].append(symbol)
        return symbol

    def per_row(self, kind):
        return self.pick(
            lambda: self.parameter(kind),
            lambda: self.parameter(kind),
            lambda: self.parameter(kind, (self.groups,))[self.index],
            lambda: self.parameter(kind, (self.groups,))[::-1][self.index],
            lambda: self.parameter(kind, (self.groups,))[1:][self.index % (self.groups - 1)],
            lambda: cj.where(self.x > 1, self.parameter(kind), self.parameter(kind)),
        )()

    def mean(self):
        value = self.per_row("real")
        return self.pick(
            lambda: value,
            lambda: 1 - value * self.x,
            lambda: value + self.per_row("real") * self.x,
            lambda: value * self.parameter("positive"),
            lambda: value + self.per_row("positive"),
            lambda: value + cj.tanh(value),
        )()

    def positive(self):
        value = self.per_row("positive")
        return self.pick(
            value, value, value * self.x, 1 / cj.sqrt(value), cj.sqrt(value / self.x), 1 / value, value + 0.3
        )

    def chance(self):
        value = self.per_row("unit")
        return self.pick(value, value, 1 - value, value * self.x / 2, value**2)

    def observe(self, name):
        draw, rows = self.random, self.rows
        real, times, counts = draw.normal(1, 1, rows), draw.gamma(3, 0.4, rows), draw.integers(0, 5, rows)
        build, values, censorable = self.pick(
            (lambda: cj.Normal(self.mean(), self.positive()), real, True),
            (lambda: cj.Normal(self.mean(), var=self.positive()), real, True),
            (lambda: cj.Normal(self.mean(), self.x), real, True),
            (lambda: cj.Normal(1, precision=self.positive()), real, True),
            (lambda: cj.Normal(both := self.per_row("positive"), both), real, False),
            (lambda: cj.Truncated(cj.Normal(self.mean(), 1), low=0), times, False),
            (lambda: cj.LogNormal(self.mean(), self.positive()), times, True),
            (lambda: cj.Poisson(self.positive()), counts, True),
            (lambda: cj.Poisson(log_rate=self.mean()), counts, False),
            (lambda: cj.Truncated(cj.Poisson(self.positive()), low=1), counts + 1, False),
            (lambda: cj.Exponential(rate=self.positive()), times, True),
            (lambda: cj.Gamma(3, rate=self.positive()), times, False),
            (lambda: cj.Bernoulli(self.chance()), counts % 2, False),
            (lambda: cj.Binomial(6, self.chance()), counts, True),
            (lambda: cj.NegativeBinomial(3, self.chance()), counts, False),
        )
        values = np.where(draw.random(rows) < self.pick(0, 0, 0.3), np.nan, values)
        censored = self.pick(None, None, None, draw.choice([0, 0, 1], rows), draw.choice([-1, 0, 0, 1], rows))
        weights = self.pick(None, None, None, draw.uniform(0, 2, rows))
        self.m.observe(name, build(), values, censored=censored if censorable else None, weights=weights)
