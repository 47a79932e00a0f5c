"""Each chain in a process of its own, with the draws that it would have made beside the others."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from conjugo.engines.run import Run
from conjugo.engines.sampling import sample
from conjugo.numerics.targets import Target

Mapper = Callable[..., Iterable[Any]]
Stages = tuple[tuple[int, bool], ...]  # the arguments of each call of `Run.resume`


def _one_chain(target: Target, settings: dict[str, Any], stages: Stages, index: int) -> dict[str, Any]:
    settings = settings | {"progress": False, "only": index}
    run = sample(target, **settings)
    for stage in stages:
        run = run.resume(*stage)
    return vars(run) | {"resume": None}


def sample_distributed(mapper: Mapper, target: Target, stages: Stages = (), **settings: Any) -> Run:
    """`sample`, with a call of `mapper(function, indices)` to run the chains. A seed must be given."""
    runs = list(mapper(partial(_one_chain, target, settings, stages), range(settings["chains"])))
    each = {name: [run[name] for run in runs] for name in runs[0]}
    return Run(
        positions=np.concatenate(each["positions"]),
        stats={name: np.concatenate([own[name] for own in each["stats"]]) for name in each["stats"][0]},
        method=each["method"][0],
        gradient_evaluations=sum(each["gradient_evaluations"]),
        # No worker keeps a chain's state, so a longer run starts again from the seeds.
        resume=lambda *stage: sample_distributed(mapper, target, (*stages, stage), **settings),
        held=None if each["held"][0] is None else np.concatenate(each["held"]),
        complete=all(each["complete"]),
        max_depth=each["max_depth"][0],
        metric=max(each["metric"], key=each["metric"].count),
        warmup=max(each["warmup"]),
        independent=sum(each["independent"]),
    )
