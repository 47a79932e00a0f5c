"""Default fits of BUGS programs, against their published results and beside JAGS. Reading is counted."""

import re
from contextlib import suppress
from functools import partial

import numpy as np

import conjugo as cj
from benchmarks.meters import timed_fit
from benchmarks.programs import fits
from benchmarks.programs.jags import JagsError, TooSlowError, run_jags
from conjugo.bugs.layout import OBSERVABLE
from conjugo.bugs.syntax import parse_program
from conjugo.results.convergence import convergence

COLUMNS = ("Program", "Verdict", "Method", "Published", "Largest z", "Seconds", "Per 1,000", "JAGS", "Ratio")
CLOSE = 0.15  # sds between two means, which is the test that JAGS's own examples apply
_ENOUGH_DRAWS = 400  # effective ones, for a run of JAGS to serve as a reference
_LONGEST_RUN = 10  # seconds; a longer run is cut short, burn-in and all
_PILOT = 200  # iterations, to judge that
_LARGEST_WATCHED = 20
_FIRST = """model {
  for (i in 1:30) { y[i] ~ dpois(exp(a + b[i])); b[i] ~ dnorm(0, t) }
  a ~ dt(0, 1, 3); t ~ dexp(1)
}"""


def _watched(model):
    """Without a script, the small variables."""
    values = {name: one.symbol for name, one in model.structure.parameters.items()} | model.structure.derived
    return [name for name in model.encoder.order if values[name].size <= _LARGEST_WATCHED]


def _varying(run):
    return {name: draws for name, draws in run.draws.items() if np.ptp(draws) > 0}


def _stacked(run):
    return np.stack(list(_varying(run).values()), -1)


def _jags_runs(example, data, monitors, inits, cache):
    """The script's own run, which is timed, and one that is long enough to compare with."""
    settings = {"inits": inits, "modules": example.modules, "cache": cache}
    run = partial(run_jags, example.program.read_text(), data, monitors, **settings)
    pilot = run(burn_in=_PILOT, iterations=_PILOT).seconds / (2 * _PILOT)
    share = min(1, _LONGEST_RUN / (pilot * (example.burn_in + example.iterations)))
    burn_in, iterations = int(share * example.burn_in), int(share * example.iterations)
    try:
        timed = run(burn_in=burn_in, iterations=iterations)
    except TooSlowError:  # a sampler may slow down as it adapts
        timed = run(burn_in=burn_in // 10, iterations=iterations // 10)
        return timed, timed
    effective = np.nanmin(convergence(_stacked(timed)).ess_bulk)
    times = int(min(2 * _ENOUGH_DRAWS / effective, _LONGEST_RUN / timed.seconds))
    if effective >= _ENOUGH_DRAWS or times < 2:
        return timed, timed
    return timed, run(burn_in=burn_in * times, iterations=iterations * times)


def _draws_of(fit, name):
    """JAGS names an array of one element without an index."""
    draws = np.asarray(fit[name].draws)
    return draws.reshape(draws.shape[:2]) if draws[0, 0].size == 1 else draws


def _fit(example, data, seed):
    """With the draws of the variables that are watched."""
    model = cj.from_bugs(example.program, data)
    fit, monitors = model.fit(seed=seed, progress=False), example.monitors or _watched(model)
    draws = {name: _draws_of(fit, name) for name in {one.partition("[")[0] for one in monitors}}
    return fit, fit.diagnostics.ok, monitors, draws


def _start_from(fit, example, data):
    """One of the fit's draws, for the variables whose unobserved elements are all stochastic."""
    relations = parse_program(example.program).model
    logical = {one.name for one in relations if not one.stochastic or one.call.name in OBSERVABLE}
    start = {name: _draws_of(fit, name)[0, -1] for name in fit if name not in logical}
    return {name: np.where(np.isnan(data.get(name, np.nan)), one, np.nan) for name, one in start.items()}


def _score(draws, reference):
    return np.fmax(*(fits.largest_score(sign * draws, sign * reference) for sign in (1, -1)))  # for ties


def compare(example, options):
    """The cells of the example's row after its name, and how many times JAGS's speed the fit has."""
    data = example.data()
    try:
        with fits.within(options.seconds):
            (fit, ok, monitors, whole), seconds = timed_fit(lambda: _fit(example, data, options.seed))
        try:
            timed, long = _jags_runs(example, data, monitors, example.inits(), options.cache)
        except JagsError:  # it may need a start that the data allow
            timed, long = _jags_runs(example, data, monitors, _start_from(fit, example, data), options.cache)
    except (cj.ConjugoError, JagsError) as error:
        return ["JAGS failed" if isinstance(error, JagsError) else "refused", str(error)[:150]], None
    except fits.OutOfTime:
        return ["out of time"], None
    elements = list(_varying(timed))
    draws = fits.columns(whole.__getitem__, elements)
    reference = np.stack([long.draws[name] for name in elements], -1)
    score = _score(draws, reference)
    means, published = dict(zip(elements, draws.mean((0, 1)), strict=True)), example.published()
    gaps = [abs(means[name] - mean) / sd for name, (mean, sd) in published.items() if name in means and sd]
    matches = score <= fits.WRONG or (gaps and max(gaps) <= CLOSE)
    verdict = ("ok" if matches else "wrong and ok") if ok else "not ok"
    if verdict == "wrong and ok":  # unless JAGS's answer depends on where it starts
        with suppress(JagsError):
            _, other = _jags_runs(example, data, monitors, _start_from(fit, example, data), options.cache)
            if _score(np.stack([other.draws[name] for name in elements], -1), reference) > fits.WRONG:
                return ["JAGS does not mix", fit.posterior.sample.method, "", "", f"{seconds:.2f}"], None
    ours, theirs = (
        fits.cost(seconds, draws),
        fits.cost(timed.seconds, _stacked(timed)),
    )
    numbers = [
        f"{max(gaps):.2f}" if gaps else "",
        f"{score:.1f}",
        f"{seconds:.2f}",
        f"{ours:.3f}",
        f"{theirs:.3f}",
    ]
    return [verdict, fit.posterior.sample.method, *numbers, f"{theirs / ours:.1f}"], theirs / ours


def rows(examples, options):
    """Another program is fitted first, which loads the library."""
    examples = [one for one in examples if re.search(options.only, one.name)]
    for y in (np.arange(30) % 7, np.arange(30) % 3):
        cj.from_bugs(_FIRST, {"y": y}).fit(seed=1, progress=False).summary()
    for example in examples:
        cells, ratio = compare(example, options)
        yield [example.name, *cells, *[""] * (len(COLUMNS) - len(cells) - 1)], ratio
