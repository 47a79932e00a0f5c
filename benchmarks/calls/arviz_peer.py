"""The calls that ArviZ has too, on the same draws of the normal mixed model."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import conjugo as cj
from benchmarks.calls.models import normal_mixed
from benchmarks.calls.timing import Call


def _loaded(path: Path) -> object:
    import arviz

    return arviz.from_netcdf(path).posterior.load()


def beside_arviz(scale: int, folder: Path) -> Iterator[Call]:
    """ArviZ is handed every draw, which conjugo has still to restore. Its leave-one-out needs every row's log
    likelihood at every draw, so that is timed on a tenth of the rows.
    """
    import arviz

    model, ours, theirs = normal_mixed(1000 * scale).build(), folder / "ours.nc", folder / "theirs.nc"
    fit, draws = model.fit(seed=1), model.fit(seed=1).to_arviz(log_likelihood=False)
    yield Call("summary", fit.summary, "ArviZ", partial(arviz.summary, draws))
    yield Call(
        "save, every draw", partial(fit.save, ours, all_draws=True), "ArviZ", partial(draws.to_netcdf, theirs)
    )
    yield Call("load, every draw", partial(cj.load, ours), "ArviZ", partial(_loaded, theirs))
    model = normal_mixed(100 * scale).build()
    fit, draws = model.fit(seed=1), model.fit(seed=1).to_arviz(log_likelihood=True)
    yield Call("loo", fit.loo, "ArviZ", partial(arviz.loo, draws))
