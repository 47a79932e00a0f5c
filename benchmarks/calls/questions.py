"""The calls that are made of a model or its fit."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import conjugo as cj
from benchmarks.calls.models import Subject
from benchmarks.calls.timing import Call

_PLOTS = ("posterior", "trace", "rank", "forest", "predictive", "statistics", "residuals", "pit", "effect")


def _drawn(fit: cj.Fit, kind: str) -> None:
    fit.plot(kind).canvas.draw()


def questions(subject: Subject, fit: cj.Fit, folder: Path) -> Iterator[Call]:
    """Results are lazy, so each call goes on to the numbers or the pixels that a user would look at."""
    yield Call("summary", fit.summary)
    yield Call("predict, means", lambda: fit.predict(seed=1).expected("y").mean())
    yield Call("predict, intervals", lambda: fit.predict(subject.later, seed=1)["y"].interval())
    yield Call("update", lambda: repr(fit.update(subject.later)))
    yield Call("loo", fit.loo)
    yield Call("kfold(3)", partial(fit.kfold, 3))
    yield Call("evidence", partial(fit.evidence, seed=1))
    yield Call("effect", lambda: repr(fit.effect("x")))
    yield Call("check", fit.check)
    yield Call("r2", lambda: fit.r2().mean())
    for method in ("mle", "empirical_bayes", "map2"):
        yield Call(method, lambda method=method: repr(getattr(subject.build(), method)()))
    for kind in (*_PLOTS, *subject.plots):
        yield Call(f"plot {kind}", partial(_drawn, fit, kind))
    yield Call("report", partial(fit.report, folder / "fit.html"))
    yield Call("save", partial(fit.save, folder / "fit.nc"))
    yield Call("load", lambda: repr(cj.load(folder / "fit.nc")))
