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


def _method(options: Options) -> str:
    return "nuts" if options.sampler == "auto" else options.sampler


def engine_settings(options: Options) -> dict[str, Any]:
    """The keywords of `engines.sample`."""
    return {"method": _method(options), **{name: getattr(options, name) for name in _PASSED_ON}}


def sample_of(run: "Run", values: Mapping[str, Array], options: Options) -> Sample:
    """`values` are the parameters at the run's positions."""
    chains, length, _ = run.positions.shape
    method = run.method_name(_method(options))
    return Sample(chains, length, options.seed, method, values, run.stats, run.complete, run.max_depth)
