"""Independent pieces of work on the workers: chains, folds, calibration runs and candidate models."""

import tempfile
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from conjugo.api import Fit, Model
from conjugo.cluster import passes
from conjugo.cluster.connection import require_dask
from conjugo.errors import ConjugoError
from conjugo.inference.options import entropy_of
from conjugo.model.partitioned import absent_inputs
from conjugo.tools.loading import load

Result = TypeVar("Result")


def _apply(function: Callable[[Any], Result], item: passes.Shared) -> Result:
    return function(item.value)


def mapper(function: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
    """As `map`, on the cluster. It suits the `mapper=` of `Model.fit`, `Model.calibrate` and `Fit.kfold`.

    Args:
        function: What to call on a worker.
        items: Its argument in each call.
    """
    require_dask()
    return passes.results(passes.each(partial(_apply, function), [(passes.shared(item),) for item in items]))


def _saved_fit(options: Mapping[str, Any], named: tuple[str, Model]) -> bytes:
    """A fit holds machine code, so it travels as the file that `save` writes."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fit.nc")
        try:
            named[1].fit(**options).save(path)
        except ConjugoError as error:
            raise ConjugoError(f"In the model {named[0]!r}: {error}") from None
        return path.read_bytes()


def _opened(content: bytes) -> Fit:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fit.nc")
        path.write_bytes(content)
        return load(path)


def fit_all(models: Mapping[str, Model], *, seed: int | None = None, **options: Any) -> dict[str, Fit]:
    """Fit each of several models on a worker.

    Args:
        models: The models, by name.
        seed: The seed of every fit.
        **options: Passed to each `Model.fit`.

    Returns:
        The fits by name, as `cj.compare` takes them.
    """
    if not isinstance(models, Mapping) or not all(isinstance(model, Model) for model in models.values()):
        raise ConjugoError("fit_all needs models by name, as in fit_all({'small': model, 'large': other}).")
    options = {"seed": entropy_of(seed), "threads": 1, "progress": False, **options}
    sent = {name: model for name, model in models.items() if not absent_inputs(model.structure)}
    saved = dict(zip(sent, mapper(partial(_saved_fit, options), sent.items()), strict=True))
    # A model of partitioned rows uses the whole cluster by itself.
    return {
        name: _opened(saved[name]) if name in saved else model.fit(**options)
        for name, model in models.items()
    }
