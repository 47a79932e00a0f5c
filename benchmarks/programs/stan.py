"""Default fits of Stan programs, against reference draws and beside stanli. Reading is counted."""

import numpy as np

import conjugo as cj
from benchmarks.meters import timed_fit
from benchmarks.programs import fits
from benchmarks.programs.stanli_runs import CHAINS, run_stanli
from conjugo.results.convergence import convergence
from conjugo.stan.program import Reading

COLUMNS = ("Program", "Verdict", "Method", "Largest z", "Seconds", "Per 1,000", "stanli", "Chains", "Ratio")
_MOST_WATCHED = 40  # elements of one parameter, evenly spaced
_FIRST_PROGRAM = """
    data { array[30] int y; } parameters { real a; real<lower=0> s; vector[30] b; }
    model { a ~ cauchy(0, 1); s ~ exponential(1); b ~ normal(0, s); y ~ poisson_log(a + b); }"""


def _watched(reading):
    elements = []
    for name, parameter in reading.parameters.items():
        shape, size = parameter.value.shape, parameter.value.size
        for at in np.unique(np.linspace(0, size - 1, _MOST_WATCHED).astype(int)):
            index = ",".join(str(one + 1) for one in np.unravel_index(at, shape))
            elements.append(f"{name}[{index}]" if shape else name)
    return elements


def _varying(draws):
    """Whether each element does, by more than rounding. A correlation matrix's diagonal does not."""
    return np.ptp(draws, axis=(0, 1)) > 1e-12 * np.abs(draws).max((0, 1))


def _fit(case, data, elements, seed):
    fit = cj.from_stan(case.program, data).fit(seed=seed, progress=False)
    ok, draws = fit.diagnostics.ok, fits.columns(lambda name: fit[name].draws, elements)
    return fit.posterior.sample.method, ok, draws


def _can_judge(run):
    """Whether stanli's run may stand in for reference draws."""
    if run is None or run.draws is None or len(run.draws) < CHAINS:
        return False
    found = convergence(run.draws)
    return np.nanmax(found.rhat) < 1.01 and np.nanmin(found.ess_bulk) > 400


def _stanli_cells(run):
    if run is None:
        return ["", ""]
    return [f"> {run.cost:.3g}", 0] if run.draws is None else [f"{run.cost:.3g}", len(run.draws)]


def compare(case, options):
    """The cells of the case's row after its name, and how many times stanli's speed the fit has."""
    data, reference, run = case.data(), case.reference(), None
    try:
        elements = list(reference) or _watched(Reading(case.program, data))
        if options.speed:
            run = run_stanli(case.program.read_text(), data, elements, options.stanli_seconds, options.cache)
            run = run if run.draws is None else run._replace(draws=run.draws[..., _varying(run.draws)])
        with fits.within(options.seconds):
            (method, ok, draws), seconds = timed_fit(lambda: _fit(case, data, elements, options.seed))
    except (cj.ConjugoError, RuntimeError) as error:
        return ["refused" if isinstance(error, cj.ConjugoError) else "failed", str(error)[:150]], None
    except fits.OutOfTime:
        return ["out of time", "", "", f"> {options.seconds:g}", "", *_stanli_cells(run)], None
    score, varying = np.nan, _varying(draws)
    draws = draws[..., varying]
    if reference:
        score = fits.largest_score(draws, np.stack(list(reference.values()), -1)[..., varying])
    elif _can_judge(run) and run.draws.shape[-1] == draws.shape[-1]:
        score = fits.largest_score(draws, run.draws)
    verdict = "not ok" if not ok else "wrong and ok" if score > fits.WRONG else "ok"
    ours = fits.cost(seconds, draws)
    cells = [verdict, method, "" if np.isnan(score) else f"{score:.1f}", f"{seconds:.2f}", f"{ours:.3g}"]
    if run is None:
        return cells, None
    ratio = run.cost / ours
    shown = f"{ratio:.2g}" if ratio < 10 else f"{ratio:,.0f}"
    return [*cells, *_stanli_cells(run), f"> {shown}" if run.draws is None else shown], ratio


def rows(cases, options):
    """A small program is fitted beforehand, which loads the library."""
    for y in (np.arange(30) % 7, np.arange(30) % 3):
        cj.from_stan(_FIRST_PROGRAM, {"y": y}).fit(seed=1, progress=False).summary()
    for case in cases:
        cells, ratio = compare(case, options)
        yield [case.name, *cells, *[""] * (len(COLUMNS) - len(cells) - 1)], ratio
