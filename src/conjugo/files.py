"""Writing a file so that a failure, at any moment, leaves the old one whole."""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from conjugo.errors import ConjugoError

PathArgument = str | os.PathLike[str]


def as_path(path: PathArgument) -> Path:
    """The path with `~` and links followed."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise ConjugoError(f"Expected the name of a file, such as 'fit.nc', but got {path!r}.")
    return Path(os.path.realpath(os.path.expanduser(path)))


@contextmanager
def _draft(path: PathArgument, mode: int = 0o666) -> Iterator[tuple[Path, Path]]:
    """The file that `path` means, and a new empty one beside it that is gone afterwards."""
    target = as_path(path)
    draft = target.parent / f".conjugo-{os.urandom(8).hex()}.tmp"
    try:
        if os.fspath(path).endswith(os.sep) or (target.exists() and not target.is_file()):
            raise ConjugoError(f"Cannot write {path}: it is a folder or a device. Name an ordinary file.")
        if not target.parent.is_dir():
            raise ConjugoError(f"Cannot write {path}: there is no folder {target.parent}. Create it first.")
        if target.exists() and not os.access(target, os.W_OK):
            raise ConjugoError(f"Cannot write {path}: it is read-only. Choose another name.")
        draft.touch(mode, exist_ok=False)
        try:
            yield target, draft
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise ConjugoError(f"Cannot write {path}: {reason}. Choose another place.") from None


def check_writable(path: PathArgument) -> None:
    """Refuse now a path that could not be written later. Nothing is left on disk."""
    with _draft(path):
        pass


def check_outputs(outputs: Mapping[str, PathArgument | None], inputs: Iterable[PathArgument]) -> None:
    """Each output that is given, by its option, is writable and is neither an input nor another output."""
    taken = {as_path(path): "the input" for path in inputs}
    for option, path in outputs.items():
        if path is not None:
            check_writable(path)
            target = as_path(path)
            for other, role in taken.items():
                if target == other or (target.exists() and other.exists() and target.samefile(other)):
                    raise ConjugoError(f"{option} {path} would overwrite {role}. Choose another name.")
            taken[target] = f"the file of {option}"


@contextmanager
def replacing(path: PathArgument, mode: int | None = None) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` in one step if the block ends well.

    It gets the permissions `mode`, or else those of the file that it replaces.
    """
    with _draft(path, 0o666 if mode is None else mode) as (target, draft):
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if mode is not None:
            draft.chmod(mode)
        elif target.exists():
            draft.chmod(stat.S_IMODE(target.stat().st_mode))
        os.replace(draft, target)


def write_file(path: PathArgument, content: bytes) -> None:
    """Write the whole file, or leave what is there as it was."""
    with replacing(path) as draft:
        draft.write_bytes(content)
