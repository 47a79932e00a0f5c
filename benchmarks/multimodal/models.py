"""Random data and models, written as users write them, each beside the same problem in NumPy."""

import numpy as np
from scipy import special, stats

import conjugo as cj
from benchmarks.multimodal.grid import Axis, Regression
from benchmarks.multimodal.groups import Groups
from benchmarks.multimodal.likelihoods import DiscreteRows, NormalRows


class Draft:
    """A model being written, with the choices made so far."""

    def __init__(self, random):
        self.random, self.model, self.choices = random, cj.Model(), []
        self.readers = {}  # for a quantity that is not a variable: from a fit to its draws

    def choose(self, *options):
        self.choices.append(options[self.random.integers(len(options))])
        return self.choices[-1]

    def log_uniform(self, low, high):
        return float(np.exp(self.random.uniform(np.log(low), np.log(high))))

    def positions(self, most, *others):
        """Between 30 and `most` sorted times or places."""
        rows = round(self.log_uniform(30, most))
        self.choices.append(f"{rows} rows")
        spacing = self.choose("regular", "irregular", "years", *others)
        if spacing == "regular":
            return np.arange(float(rows))
        if spacing == "irregular":
            return np.sort(self.random.uniform(0, self.log_uniform(1, 1000), rows))
        if spacing == "nightly":  # nearly whole days, so each frequency has aliases
            return np.sort(
                self.random.choice(2 * rows, rows, replace=False) + self.random.normal(0, 0.03, rows)
            )
        return 2020 - np.arange(rows)[::-1] / (1 if rows < 150 else 12)

    def strength(self, places):
        """The signal's size in standard errors. A marginal one competes with noise at so many `places`."""
        signal = self.choose("absent", "marginal", "marginal", "marginal", "clear", "overwhelming")
        if signal == "marginal":
            return np.sqrt(2 * np.log(places) + self.random.uniform(0, 6))
        return {"absent": 0.0, "clear": self.log_uniform(6, 12), "overwhelming": self.log_uniform(15, 80)}[
            signal
        ]

    def uniform(self, name, edges, **options):
        low, high = edges[0], edges[-1]
        axis = Axis(name, edges, stats.uniform(low, high - low).logpdf, **options)
        return self.model.param(name, cj.Uniform(low, high)), axis

    def positive(self, name, edges):
        """A parameter with the range of `edges`, under a uniform or a logarithmic prior."""
        low, high = edges[0], edges[-1]
        prior = self.choose(f"uniform {name}", f"log-uniform {name}", f"lognormal {name}")
        if prior.startswith("uniform"):
            return self.uniform(name, edges)
        if prior.startswith("log-uniform"):
            log = self.model.param(f"log_{name}", cj.Uniform(np.log(low), np.log(high)))
            return self.model.derive(name, cj.exp(log)), Axis(name, edges, stats.loguniform(low, high).logpdf)
        centre, sd = np.log(low * high) / 2, np.log(high / low) / 3
        whole, log_kept = stats.lognorm(sd, scale=np.exp(centre)), np.log(1 - 2 * special.ndtr(-1.5))
        value = self.model.param(name, cj.Truncated(cj.LogNormal(centre, sd), low, high))
        return value, Axis(name, edges, lambda x: whole.logpdf(x) - log_kept)


class Response:
    """Rows simulated around a baseline, with a signal of the given shape and strength."""

    def __init__(self, draft, family, shape, strength):
        self.draft, self.family, random = draft, family, draft.random
        size = strength / max(np.linalg.norm(shape - shape.mean()), 1e-9)
        if family == "normal":
            self.noise = draft.log_uniform(0.05, 20)
            baseline, size = random.normal(0, 5 * self.noise), size * self.noise
            self.y = random.normal(baseline + size * shape, self.noise)
            self.baseline_sd = 10 * self.noise
            self.sd = max(size, self.noise / np.abs(shape).max()) * random.uniform(0.7, 3)
        else:
            baseline = random.uniform(-1, 1) if family == "binary" else random.uniform(0, 3)
            information = 0.2 if family == "binary" else np.exp(baseline)
            predictor = baseline + min(size / np.sqrt(information), 2 / np.abs(shape).max()) * shape
            if family == "binary":
                self.y = random.binomial(1, special.expit(predictor)).astype(float)
            else:
                self.y = random.poisson(np.exp(predictor)).astype(float)
            self.baseline_sd, self.sd = 2.5, random.uniform(0.5, 1.5) / np.abs(shape).max()
        self.row = int(np.argmax(np.abs(shape)))

    def coefficient(self, name):
        return self.draft.model.param(name, cj.Normal(0, self.sd))

    def observe(self, signal, axes, columns, *, positive=False, **options):
        """Finish the model. `columns` gives the signal's columns, each with a `coefficient`."""
        m = self.draft.model
        predictor = m.param("baseline", cj.Normal(0, self.baseline_sd)) + signal
        count = len(columns(*[axis.edges[0] for axis in axes]))
        means, sds = np.zeros(count + 1), np.array([self.baseline_sd] + [self.sd] * count)
        if self.family == "normal":
            rows = observe_normal(self.draft, predictor, self.y, self.noise, means, sds, positive)
            if not positive:
                m.derive("fitted", predictor[self.row])
                options["fitted_row"] = self.row
        else:
            rows = DiscreteRows(self.y, means, sds, self.family == "binary")
            linked = self.draft.choose("link", "inverse link") == "link"
            if self.family == "binary":
                distribution = cj.Bernoulli(logit=predictor) if linked else cj.Bernoulli(cj.expit(predictor))
            else:
                distribution = cj.Poisson(log_rate=predictor) if linked else cj.Poisson(cj.exp(predictor))
            m.observe("y", distribution, self.y)
        return Regression(axes, lambda *values: [1.0, *columns(*values)], rows, **options)


def observe_normal(draft, mean, y, noise, means, sds, positive=False):
    m, spread = draft.model, float(y.std())
    if draft.choose("known noise", "unknown noise", "unknown noise") == "known noise":
        m.observe("y", cj.Normal(mean, noise), y)
        return NormalRows(y, means, sds, noise, positive=positive)
    priors = [
        (cj.HalfNormal(2 * spread), stats.halfnorm(scale=2 * spread)),
        (cj.Exponential(rate=1 / spread), stats.expon(scale=spread)),
        (cj.LogNormal(np.log(spread), 1.5), stats.lognorm(1.5, scale=spread)),
    ]
    prior, twin = priors[draft.random.integers(3)]
    m.observe("y", cj.Normal(mean, m.param("sigma", prior)), y)
    return NormalRows(y, means, sds, None, twin.logpdf, positive)


def cycle(draft, family):
    random, m = draft.random, draft.model
    t = draft.positions(2000, "nightly")
    span = np.ptp(t)
    # The most cycles in the record: below the Nyquist rate, but for some nightly series.
    most = min(len(t) * random.uniform(0.15, 0.49), (800_000 if family == "normal" else 150_000) / len(t))
    if "nightly" in draft.choices and len(t) < 200:
        most = 1.3 * span
    fewest = random.uniform(1, 3)
    frequencies = np.linspace(fewest, most, int(4 * most)) / span
    shape = np.sin(2 * np.pi * draft.log_uniform(1.2 * fewest, 0.95 * most) / span * t + random.uniform(0, 7))
    if draft.choose("one cycle", "one cycle", "two cycles") == "two cycles":
        rival = draft.log_uniform(fewest, most) / span
        shape = shape + random.uniform(0.7, 1) * np.sin(2 * np.pi * rival * t + random.uniform(0, 7))
    response = Response(draft, family, shape, draft.strength(most))
    by_period = random.random() < 0.6
    if by_period:
        period, axis = draft.positive("period", 1 / frequencies[::-1])
        angle = 2 * np.pi * m.data("t", t) / period
    else:
        frequency, axis = draft.positive("frequency", frequencies)
        angle = 2 * np.pi * frequency * m.data("t", t)
    if draft.choose("sine and cosine", "sine and cosine", "amplitude and phase") == "sine and cosine":
        signal = response.coefficient("a") * cj.sin(angle) + response.coefficient("b") * cj.cos(angle)
    else:
        # A Rayleigh amplitude with a uniform phase is a pair of independent normal coefficients.
        amplitude = m.param("amplitude", cj.Weibull(2, scale=np.sqrt(2) * response.sd))
        signal = amplitude * cj.sin(angle + m.param("phase", cj.Uniform(0, 2 * np.pi)))

    def columns(value):
        angle = 2 * np.pi * t * (1 / value if by_period else value)
        return [np.sin(angle), np.cos(angle)]

    return response.observe(signal, [axis], columns)


def spectral_line(draft):
    random, m = draft.random, draft.model
    known = draft.choose("known width", "unknown width") == "known width"
    x = draft.positions(2000 if known else 400)
    span = np.ptp(x)
    width = span * draft.log_uniform(max(2 / len(x), 0.002 if known else 0.012), 0.08)
    gaussian = draft.choose("Gaussian", "Lorentzian") == "Gaussian"

    def profile(z, exp=np.exp):
        return exp(-0.5 * z**2) if gaussian else 1 / (1 + z**2)

    first, second = x[0] + span * random.uniform(0.05, 0.95, 2)
    shape = profile((x - first) / width)
    if draft.choose("one line", "one line", "two lines") == "two lines":
        shape = shape + random.uniform(0.8, 1) * profile((x - second) / width)
    family = draft.choose("normal", "normal", "normal", "count") if known else "normal"
    response = Response(draft, family, shape, draft.strength(span / width))
    narrowest = width if known else width / 2
    centre, axis = draft.uniform("centre", np.linspace(x[0], x[-1], int(2 * span / narrowest)))
    axes, unknown_width = [axis], width
    if not known:
        unknown_width, axis = draft.positive("width", np.geomspace(narrowest, 4 * width, 7))
        axes.append(axis)
    positive = family == "normal" and draft.choose("either sign", "positive") == "positive"
    height = m.param("height", cj.HalfNormal(response.sd)) if positive else response.coefficient("height")
    signal = height * profile((m.data("x", x) - centre) / unknown_width, cj.exp)
    return response.observe(signal, axes, lambda c, w=width: [profile((x - c) / w)], positive=positive)


def broken_stick(draft):
    random, m = draft.random, draft.model
    family = draft.choose("normal", "normal", "normal", "count")
    x = draft.positions(1000 if family == "normal" else 300)
    shape = np.maximum(x - np.quantile(x, random.uniform(0.15, 0.9)), 0) * random.choice([-1, 1])
    response = Response(draft, family, shape, draft.strength(5))
    # The likelihood has a corner at each row, so each row is an edge.
    knot, axis = draft.uniform("knot", np.union1d(x, np.linspace(x[0], x[-1], 38)[1:-1] + 1e-7 * np.ptp(x)))
    past = m.data("x", x) - knot
    form = draft.choose("flat, then a slope", "a change of slope", "two slopes")
    if form == "flat, then a slope":
        signal = response.coefficient("slope") * cj.maximum(past, 0)
        return response.observe(signal, [axis], lambda c: [np.maximum(x - c, 0)])
    before, after = response.coefficient("before"), response.coefficient("after")
    if form == "two slopes":
        signal = cj.where(past < 0, before * past, after * past)
        return response.observe(signal, [axis], lambda c: [np.minimum(x - c, 0), np.maximum(x - c, 0)])
    signal = before * (x - x.mean()) + after * cj.maximum(past, 0)
    return response.observe(signal, [axis], lambda c: [x - x.mean(), np.maximum(x - c, 0)])


def _distinct(edges):
    """Sorted edges, less those that differ only by rounding."""
    edges = np.sort(edges)
    return edges[np.diff(edges, prepend=-np.inf) > 1e-9 * np.ptp(edges)]


def _log_share_of_band(shortest, longest):
    """For cells of (start, end): the log of the share of each in which end - start is within the limits."""

    def log_share(lows, highs):
        def area_beyond(length):
            corners = [
                (lows[0], highs[1], 1),
                (highs[0], highs[1], -1),
                (lows[0], lows[1], -1),
                (highs[0], lows[1], 1),
            ]
            return sum(sign * np.maximum(end - start - length, 0) ** 2 / 2 for start, end, sign in corners)

        share = (area_beyond(shortest) - area_beyond(longest)) / ((highs[0] - lows[0]) * (highs[1] - lows[1]))
        slack = 1e-9 * longest
        inside = (highs[1] - lows[0] > shortest + slack) & (lows[1] - highs[0] < longest - slack)
        return np.where(inside, np.log(np.clip(share, 1e-300, 1)), -np.inf)

    return log_share


def window(draft):
    random, m = draft.random, draft.model
    known = draft.choose("known length", "unknown length") == "known length"
    hard = draft.choose("hard", "soft") == "hard"
    x = draft.positions(1000 if known else 150)
    span, data = np.ptp(x), m.data("x", x)
    length = span * draft.log_uniform(max(4 / len(x), 0.02) if known else 0.12, 0.3)
    softness = length / (8 if known else 5)

    def inside(start, end):
        if hard:
            return (x > start) & (x < end)
        return special.expit((x - start) / softness) * special.expit((end - x) / softness)

    first = x[random.integers(1, 0.65 * len(x))] - 1e-6 * span
    family = draft.choose("normal", "normal", "count", "binary") if known else "normal"
    response = Response(draft, family, 1.0 * inside(first, first + length), draft.strength(3 * span / length))
    steps = np.concatenate([x, x[x - length > x[0]] - length]) if known else x
    edges = _distinct(steps) if hard else np.linspace(x[0], x[-1], int(1.5 * span / softness))
    start, axis = draft.uniform("start", edges, stepwise=hard)
    axes, duration, options = [axis], length, {}
    shortest, longest = length / 3, 2 * length
    if not known and hard:
        duration = m.param("length", cj.Uniform(shortest, longest))
        m.derive("end", start + duration)
        log_density = -np.log(longest - shortest)
        axes.append(Axis("end", np.append(x, x[-1] + longest), lambda _: log_density, stepwise=True))
        options["log_share"] = _log_share_of_band(shortest, longest)
    elif not known:
        duration, axis = draft.positive("length", np.linspace(shortest, longest, 12))
        axes.append(axis)
    effect = response.coefficient("effect")
    if hard:
        signal = cj.where((data > start) & (data < start + duration), effect, 0)
    else:
        signal = effect * cj.expit((data - start) / softness) * cj.expit((start + duration - data) / softness)
    if options:
        return response.observe(signal, axes, lambda start, end: [inside(start, end)], **options)
    return response.observe(signal, axes, lambda start, length=length: [inside(start, start + length)])


def exponentials(draft):
    random, m = draft.random, draft.model
    rows, slow = round(draft.log_uniform(30, 150)), draft.log_uniform(0.01, 3)
    draft.choices.append(f"{rows} rows")
    regular = draft.choose("regular", "geometric") == "regular"
    t = (np.linspace(0, 4, rows) if regular else np.geomspace(0.02, 5, rows)) / slow
    second = draft.choose("one decay", "close rates", "distant rates", "rise and fall")
    fast = slow * (random.uniform(1.5, 3) if second == "close rates" else random.uniform(4, 15))
    size = draft.log_uniform(1, 100)
    weight = {"one decay": 0, "rise and fall": -1}.get(second, random.uniform(0.4, 1.5))
    noise = size * draft.log_uniform(0.02, 0.3)
    y = random.normal(size * (np.exp(-slow * t) + weight * np.exp(-fast * t)), noise)
    form = draft.choose("shared prior", "ordered", "own priors")
    centres = np.log(slow) + (np.array([0.0, 2.0]) if form == "own priors" else np.ones(2))
    sd = random.uniform(0.8, 1.3)
    if form == "ordered":
        both = m.param("k", cj.LogNormal(centres[0], sd), shape=2, ordered=True)
        rates = [both[0], both[1]]
    else:
        rates = [m.param(f"k{i + 1}", cj.LogNormal(centres[i], sd)) for i in range(2)]
    steps = sd * np.linspace(-5.5, 5.5, 34)
    axes = [
        Axis(
            f"k{i + 1}", np.exp(centre + steps), stats.lognorm(sd, scale=np.exp(centre)).logpdf, bounded=False
        )
        for i, centre in enumerate(centres)
    ]
    symmetric = {}
    if form != "own priors":
        m.derive("slow", cj.minimum(*rates))
        m.derive("fast", cj.maximum(*rates))
        symmetric = {"slow": np.minimum, "fast": np.maximum}
    time, prior = m.data("t", t), cj.Normal(size / 2, size)
    mean = m.param("a1", prior) * cj.exp(-rates[0] * time) + m.param("a2", prior) * cj.exp(-rates[1] * time)
    m.derive("fitted", mean[rows // 4])
    likelihood = observe_normal(draft, mean, y, noise, np.full(2, size / 2), np.full(2, size))
    return Regression(
        axes, lambda k1, k2: [np.exp(-k1 * t), np.exp(-k2 * t)], likelihood, rows // 4, symmetric
    )


def _group_data(draft, cauchy_means, most):
    """Rows by group, and their scale. The last groups have rows that disagree, or an outlying mean."""
    random = draft.random
    count, replicates = round(draft.log_uniform(15, most)), random.choice([2, 2, 4])
    odd, scale = random.choice([0, 1, 1, 2, 3]), draft.log_uniform(0.1, 10)
    draft.choices.append(f"{count} groups of {replicates}, {odd} odd")
    spread = scale * (draft.log_uniform(0.15, 0.6) if cauchy_means else draft.log_uniform(3, 20))
    y = random.normal(0, spread, (count, 1)) + random.normal(0, scale, (count, replicates))
    for group in range(count - odd, count):
        if cauchy_means:
            y[group] += scale * random.uniform(3, 5) / np.sqrt(replicates) - y[group].mean()
        else:
            y[group, replicates // 2 :] += scale * draft.log_uniform(6, 40) * random.choice([-1, 1])
    return y + random.normal(0, 3 * spread), scale


def heavy_tailed_groups(draft):
    form = draft.choose("formula", "centred", "non-centred")
    tails = (
        "Student rows" if form == "formula" else draft.choose("Student rows", "Cauchy rows", "Cauchy means")
    )
    cauchy_means = tails == "Cauchy means"
    y, scale = _group_data(draft, cauchy_means, 40 if form == "formula" else 100)
    labels, spread = np.repeat(np.arange(len(y)), y.shape[1]), float(y.std())
    mu, tau, sigma = cj.Normal(0, 10 * spread), cj.HalfNormal(2 * spread), cj.HalfNormal(3 * scale)
    log_priors = {
        "mu": stats.norm(0, 10 * spread).logpdf,
        "tau": stats.halfnorm(scale=2 * spread).logpdf,
        "sigma": stats.halfnorm(scale=3 * scale).logpdf,
        "nu": stats.gamma(2, scale=10).logpdf,
    }
    watched = {f"mean[{group}]": group for group in range(len(y) - 3, len(y))}
    known = {}
    if form == "formula":
        priors = {"Intercept": mu, "sd": tau, "sigma": sigma, "nu": cj.Gamma(2, rate=0.1)}
        draft.model = cj.regress(
            "y ~ 1 + (1 | g)", {"y": y.ravel(), "g": labels}, family="student", priors=priors
        )
    else:
        m = draft.model
        known["nu"] = {"Student rows": float(draft.random.integers(2, 5)), "Cauchy rows": 1.0}.get(
            tails, np.inf
        )
        group, mu, tau = m.group("g", labels), m.param("mu", mu), m.param("tau", tau)
        family = cj.Cauchy if cauchy_means else cj.Normal
        if form == "centred":
            means = m.param("mean", family(mu, tau), dims="g")
        else:
            means = m.derive("mean", mu + tau * m.param("z", family(0, 1), dims="g"))
        if draft.choose("known noise", "unknown noise") == "known noise":
            known["sigma"] = sigma = scale
        else:
            sigma = m.param("sigma", sigma)
        rows = {"Cauchy rows": cj.Cauchy, "Cauchy means": cj.Normal}.get(tails)
        noise = rows(means[group], sigma) if rows else cj.StudentT(known["nu"], means[group], sigma)
        m.observe("y", noise, y.ravel())

    def read(fit, group):
        if form == "formula":
            return fit["Intercept"].draws + fit["Intercept|g"].draws[..., group]
        return fit["mean"].draws[..., group]

    draft.readers = {name: lambda fit, group=group: read(fit, group) for name, group in watched.items()}
    return Groups(y, scale, log_priors, known, cauchy_means, watched)
