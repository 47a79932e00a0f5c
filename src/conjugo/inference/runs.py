"""From a fit's options to the engine's settings, and from the engine's run to a sample."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from conjugo.inference.options import Options
from conjugo.ir import Array
from conjugo.results import Sample

if TYPE_CHECKING:
    from conjugo.engines import Run

_PASSED_ON = (
    "chains",
    "draws",
    "warmup",
    "seed",
    "target_accept",
    "max_depth",
    "steps",
    "threads",
    "progress",
)


def engine_settings(options: Options) -> dict[str, Any]:
    """The keywords of `engines.sample`."""
    method = "nuts" if options.sampler == "auto" else options.sampler
    return {"method": method, **{name: getattr(options, name) for name in _PASSED_ON}}


def sample_of(run: "Run", values: Mapping[str, Array], options: Options) -> Sample:
    """`values` are the parameters at the run's positions."""
    chains, length, _ = run.positions.shape
    method = run.method
    if run.independent:
        method = "independent" if run.independent == chains else f"independent or {method}"
    return Sample(chains, length, options.seed, method, values, run.stats, run.complete, run.max_depth)
