"""Fitting with a checkpoint, which must be that of the same model, data and settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from conjugo import __version__
from conjugo.api.storage import settings_of
from conjugo.engines.checkpoints import checkpointing
from conjugo.errors import ConjugoError
from conjugo.files import PathArgument
from conjugo.inference.options import Options
from conjugo.model import Structure
from conjugo.model.partitioned import summarised
from conjugo.storage import fingerprint


@contextmanager
def resuming(path: PathArgument, model: Structure, options: Options, *, seeded: bool) -> Iterator[Options]:
    """The options to fit with, inside the block. Unless `seeded`, their seed is the checkpoint's."""
    if options.sampler == "gibbs" or options.proposal is not None or options.mapper is not None:
        raise ConjugoError(
            "A checkpoint cannot hold Gibbs sampling, a proposal written in Python, or chains that run "
            "elsewhere. Use another sampler in this process, or leave the checkpoint out."
        )
    identity = fingerprint(summarised(model))
    with checkpointing(path) as checkpoint:
        if (version := checkpoint.settle("version", __version__)) != __version__:
            raise checkpoint.refusal(f"was made by conjugo {version}, whose draws may differ")
        if checkpoint.settle("model", identity) != identity:
            raise checkpoint.refusal("belongs to another model, or to other data")
        recorded = checkpoint.settle("settings", settings_of(options))
        options = options if seeded else replace(options, seed=recorded["seed"])
        for name, value in settings_of(options).items():
            if recorded.get(name) != value:
                raise checkpoint.refusal(f"was made with {name}={recorded.get(name)!r}, not {value!r}")
        yield options
