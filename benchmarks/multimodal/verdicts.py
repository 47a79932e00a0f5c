"""Whether conjugo's answers to a case are right, and whether it says that they are ok."""

import time
import warnings
from dataclasses import dataclass, field

import numpy as np
from scipy import special, stats

from benchmarks.multimodal.truth import CHANCE_ERROR, LOG_ERROR

CALLS = ("fit", "evidence", "mle")
FALSE_ALARMS = 0.01  # the chance that a whole run calls any right answer wrong

# An answer cannot excuse itself by its own imprecision.
LEAST_EFFECTIVE_DRAWS = 200
LARGEST_EVIDENCE_ERROR = 0.1
# Effective sizes and stated errors are estimates too, so variances are taken to be this much larger.
VARIANCE_MARGIN = 1.3


@dataclass
class Verdict:
    call: str
    ok: bool
    errors: list = field(default_factory=list)  # how the answer differs from the truth
    problems: list = field(default_factory=list)  # what conjugo says against it
    seconds: float = 0.0

    @property
    def outcome(self):
        if not self.ok:
            return "not ok"
        return "wrong and ok" if self.errors else "right"

    def __str__(self):
        said = [str(problem)[:120] for problem in self.problems[:1]]
        return f"{self.call} {self.outcome}: " + "; ".join(self.errors[:2] + said)


def effective_size(draws):
    """Of (chains, draws), by Geyer's initial positive sequence, with the variance between chains."""
    length = draws.shape[1]
    if np.ptp(draws) == 0:
        return draws.size
    spectrum = np.fft.rfft(draws - draws.mean(axis=1, keepdims=True), 2 * length)
    covariance = np.fft.irfft(np.abs(spectrum) ** 2)[:, :length].mean(axis=0) / length
    correlation = 1 - (covariance[0] - covariance) / draws.var()
    pairs = correlation[: length // 2 * 2].reshape(-1, 2).sum(axis=1)
    return draws.size / max(2 * pairs[np.logical_and.accumulate(pairs > 0)].sum() - 1, 1)


def _tail_chance(share, chance, size):
    """That a binomial share of `size` trials is at least `share`, if its chance is as high as it may be."""
    if share == 0:
        return 1.0
    return special.betainc(share * size, (1 - share) * size + 1, np.clip(chance + CHANCE_ERROR, 0, 1))


def draw_errors(draws, truth, false_alarms):
    """How `draws`, an array (chains, draws) for each quantity, contradict the truth."""
    level = false_alarms / (2 * sum(map(len, truth.cuts.values())))
    errors = []
    for name, values in draws.items():
        bulk = effective_size(stats.rankdata(values).reshape(values.shape))
        tests = []
        for cut, chance in zip(truth.cuts[name], truth.chances[name], strict=True):
            below = values < cut
            size = max(min(bulk, effective_size(1.0 * below)), LEAST_EFFECTIVE_DRAWS) / VARIANCE_MARGIN
            share = below.mean()
            tail = min(_tail_chance(share, chance, size), _tail_chance(1 - share, 1 - chance, size))
            tests.append((tail, f"P({name} < {cut:.7g}) is {chance:.3f}, not {share:.3f}"))
        tail, text = min(tests)
        if tail < level:
            errors.append(text)
        # However the draws are correlated, the chance of a stray is at most their number times the mass.
        low, high = truth.limits.get(name, (-np.inf, np.inf))
        strays = np.sum(~((values >= low) & (values <= high)))
        if strays:
            errors.append(
                f"{strays} draws of {name} are outside {low:.7g} to {high:.7g}, which holds all the mass"
            )
    return errors


def _judge_fit(case, fit, false_alarms):
    draws = {name: np.asarray(case.draws(fit, name), float) for name in case.truth.cuts}
    errors = draw_errors(draws, case.truth, false_alarms)
    return Verdict("fit", fit.diagnostics.ok, errors, list(fit.diagnostics.problems))


def _judge_evidence(case, found, false_alarms):
    error = min(found.error, LARGEST_EVIDENCE_ERROR) * np.sqrt(VARIANCE_MARGIN)
    verdict = Verdict("evidence", not found.problems, problems=list(found.problems))
    if not abs(found.log - case.truth.log_evidence) <= LOG_ERROR + stats.norm.isf(false_alarms / 2) * error:
        verdict.errors.append(
            f"it is {case.truth.log_evidence:.3f}, not {found.log:.3f} +- {found.error:.2g}"
        )
    return verdict


def _judge_mle(case, found):
    excess = found.objective - case.truth.maximum
    right = excess >= -LOG_ERROR and (excess <= LOG_ERROR or not case.truth.maximum_is_global)
    # A maximum may truly lie on an edge or a plateau. Saying so is then the right answer.
    ok = found.ok or (right and bool(found.boundary or found.unidentified))
    errors = [] if right else [f"the maximum is {case.truth.maximum:.3f}, not {found.objective:.3f}"]
    return Verdict("mle", ok, errors, list(found.problems))


def examine(case, calls=CALLS, false_alarms=FALSE_ALARMS):
    """A verdict for each call that the case has a truth for. A call that raises an error is not ok."""
    calls = [call for call in calls if call != "mle" or case.truth.maximum is not None]
    fits, verdicts = [], []

    def fit():
        if not fits:
            fits.append(case.model.fit(seed=case.seed))
        return fits[0]

    steps = {
        "fit": (fit, lambda found: _judge_fit(case, found, false_alarms / 2)),
        "evidence": (lambda: fit().evidence(), lambda found: _judge_evidence(case, found, false_alarms / 2)),
        "mle": (case.model.mle, lambda found: _judge_mle(case, found)),
    }
    for call in calls:
        run, judge = steps[call]
        started = time.process_time()
        try:
            with warnings.catch_warnings(action="ignore"):
                found = run()
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
            verdicts.append(Verdict(call, False, [], [problem], time.process_time() - started))
            continue
        seconds = time.process_time() - started
        verdicts.append(judge(found))
        verdicts[-1].seconds = seconds
    return verdicts
