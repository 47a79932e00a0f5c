"""Each chain in a process of its own, with the draws that it would have made beside the others."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

import numpy as np

from conjugo.engines.sampling import Run, sample
from conjugo.engines.targets import Target

Mapper = Callable[..., Iterable[Any]]


@dataclass(frozen=True, eq=False)
class _Gathered(Run):
    _again: Callable[..., Run] = field(repr=False)

    def extend(self, draws: int) -> Run:
        """No worker keeps a chain's state, so the chains start again from their seeds."""
        return self._again(draws=self.positions.shape[1] + draws)


def _one_chain(target: Target, settings: dict[str, Any], index: int) -> dict[str, Any]:
    settings = settings | {"progress": False, "only": index}
    run = sample(target, **settings)
    return {one.name: getattr(run, one.name) for one in fields(run) if not one.name.startswith("_")}


def sample_apart(mapper: Mapper, target: Target, **settings: Any) -> Run:
    """`sample`, with a call of `mapper(function, indices)` to run the chains. A seed must be given."""
    runs = list(mapper(partial(_one_chain, target, settings), range(settings["chains"])))
    each = {name: [run[name] for run in runs] for name in runs[0]}
    return _Gathered(
        positions=np.concatenate(each["positions"]),
        stats={name: np.concatenate([own[name] for own in each["stats"]]) for name in each["stats"][0]},
        held=None if each["held"][0] is None else np.concatenate(each["held"]),
        complete=all(each["complete"]),
        max_depth=each["max_depth"][0],
        metric=max(each["metric"], key=each["metric"].count),
        gradient_evaluations=sum(each["gradient_evaluations"]),
        warmup=max(each["warmup"]),
        independent=sum(each["independent"]),
        _team=None,  # type: ignore[arg-type]
        _again=partial(sample_apart, mapper, target, **settings),
    )
