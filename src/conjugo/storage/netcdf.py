"""The file itself: groups that ArviZ reads, and one more with a JSON document and the numbers it cites."""

import io
import json
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

import h5netcdf
import h5py
import numpy as np

from conjugo import __version__
from conjugo.errors import ConjugoError
from conjugo.files import PathArgument, as_path, write_file
from conjugo.model import Dims
from conjugo.storage.fields import Record, require, text
from conjugo.tables import Label

VERSION = 2
_VERSION_KEY = "conjugo_format_version"
_LONGEST_NAME = 200  # bytes; NetCDF allows 256, and suffixes follow
_UNWRITABLE = re.compile("[\0\ud800-\udfff]")
_UNNAMEABLE = re.compile("[\0-\x1f\x7f\ud800-\udfff]|^[. ]| $|^_(?=nc4_non_coord_)")


def _escaped(pattern: re.Pattern[str], name: str) -> str:
    return pattern.sub(lambda found: "%" + found[0].encode(errors="surrogatepass").hex("%").upper(), name)


def _checksum(values: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).reshape(-1).data)


def _coordinates(labels: Sequence[Label]) -> np.ndarray:
    if all(isinstance(label, int) and abs(label) < 2**63 for label in labels):
        return np.array(labels, np.int64)
    return np.array([_escaped(_UNWRITABLE, str(label)) for label in labels], h5py.string_dtype())


def _put(group: Any, name: str, axes: Sequence[str], values: np.ndarray) -> Record:
    """Write a variable, and say where it is."""
    kept = values.view(np.int8) if values.dtype == bool else values
    variable = group.create_variable(name, tuple(axes), kept.dtype, data=kept)
    if values.dtype == bool:
        variable.attrs["dtype"] = "bool"  # as xarray marks it
    return {"path": f"{group.name}/{name}"}


class Group:
    """Labelled arrays, under names that NetCDF allows and that differ from each other and from the axes."""

    def __init__(
        self, file: Any, name: str, dimensions: Mapping[str, Sequence[Label]], leading: Mapping[str, int]
    ) -> None:
        self._file, self._name, self._dimensions, self._leading = file, name, dimensions, leading
        self._taken = {"chain", "draw", "sample"}
        self._axes: dict[str, str] = {}

    def _claim(self, name: str) -> str:
        name = _escaped(_UNNAMEABLE, name.replace("/", "\N{DIVISION SLASH}"))
        name = name.encode()[:_LONGEST_NAME].decode(errors="ignore").rstrip(" ") or "_"
        tries = chain([name, f"{name}_"], (f"{name}_{number}" for number in count(2)))
        found = next(one for one in tries if one not in self._taken)
        self._taken.add(found)
        return found

    def _add_axis(self, name: str, labels: np.ndarray) -> str:
        group = self._file[self._name]
        group.dimensions[name] = len(labels)
        _put(group, name, [name], labels)
        return name

    def _axis(self, dim: str | None, fallback: str, length: int, used: Sequence[str]) -> str:
        if dim is None:
            return self._add_axis(self._claim(fallback), np.arange(length))
        if dim not in self._axes:
            self._axes[dim] = self._add_axis(self._claim(dim), _coordinates(self._dimensions[dim]))
        if self._axes[dim] in used:
            return self._add_axis(self._claim(fallback), _coordinates(self._dimensions[dim]))
        return self._axes[dim]

    def write(self, arrays: Mapping[str, tuple[np.ndarray, Dims]]) -> dict[str, Record]:
        """Each array has the leading axes and then its dims. Returns what `Source.array` needs for each."""
        if not arrays:
            return {}
        group = self._file.create_group(self._name)
        group.attrs.update(inference_library="conjugo", inference_library_version=__version__)
        for name, length in self._leading.items():
            self._add_axis(name, np.arange(length))
        names, records = {name: self._claim(name) for name in arrays}, {}
        for name, (values, dims) in arrays.items():
            axes = list(self._leading)
            for at, length in enumerate(values.shape[len(axes) :]):
                axes.append(self._axis(dims[at] if dims else None, f"{names[name]}_dim_{at}", length, axes))
            records[name] = _put(group, names[name], axes, values) | {"crc32": _checksum(values)}
        return records


@contextmanager
def creating(path: PathArgument) -> Iterator[Any]:
    """The file is put together in memory, because HDF5 crashes the process after a write that fails."""
    image = io.BytesIO()
    # From HDF5 1.8 on, the file's own bookkeeping carries checksums.
    with h5netcdf.File(image, "w", libver=("v108", "v108")) as file:
        file.attrs[_VERSION_KEY] = np.int32(VERSION)
        yield file
    write_file(path, image.getvalue())


def to_json(document: Record) -> bytes:
    return json.dumps(document, separators=(",", ":"), default=np.generic.item).encode("ascii")


def write_document(file: Any, document: Record, numbers: np.ndarray) -> None:
    group = file.create_group("conjugo")
    for name, values in {"document": np.frombuffer(to_json(document), np.uint8), "numbers": numbers}.items():
        group.dimensions[f"{name}_position"] = len(values)
        _put(group, name, [f"{name}_position"], values)
        group[name].attrs["crc32"] = np.int64(_checksum(values))


@dataclass
class Source:
    """An open file. It gives no more bytes than it holds, and none from another file or through a filter."""

    file: h5py.File
    unread: int

    def _dataset(self, path: str) -> h5py.Dataset:
        place = self.file
        for name in path.strip("/").split("/"):
            require(isinstance(place.get(name, getlink=True), h5py.HardLink), f"the variable {path}")
            place = place[name]
        require(place.dtype.kind in "fiu" and not place.is_virtual and not place.external, "plain numbers")
        require(not place.size or not place.chunks, f"{path} to be uncompressed")
        return place

    def array(self, record: Record) -> np.ndarray:
        dataset = self._dataset(text(record["path"]))
        self.unread -= dataset.nbytes
        require(self.unread >= 0, "no more numbers than the file has room for")
        values = dataset[...] if dataset.size else np.empty(dataset.shape, dataset.dtype)
        require(_checksum(values) == record["crc32"], f"the checksum of {record['path']} to match")
        return values

    def own(self, name: str) -> np.ndarray:
        path = f"/conjugo/{name}"
        return self.array({"path": path, "crc32": self._dataset(path).attrs["crc32"].item()})


def _check_version(file: h5py.File, path: PathArgument) -> None:
    if _VERSION_KEY not in file.attrs:
        raise ConjugoError(
            f"{path} is a NetCDF or HDF5 file, but not a fit that conjugo saved. If it holds draws from "
            "another program, open it with arviz.from_netcdf."
        )
    if (version := int(np.asarray(file.attrs[_VERSION_KEY]).item())) > VERSION:
        raise ConjugoError(
            f"{path} was saved by a newer conjugo, in format version {version}, and conjugo {__version__} "
            f"reads up to version {VERSION}. Upgrade conjugo to open it."
        )
    require(version >= 1, "a format version of at least 1")


@contextmanager
def opening(path: PathArgument) -> Iterator[Source]:
    """Whatever goes wrong in the block is reported as damage to the file."""
    place, explained = as_path(path), True
    try:
        if not place.is_file():
            raise ConjugoError(f"There is no file {path}. Give the name that the fit was saved under.")
        place.open("rb").close()
    except OSError as error:
        raise ConjugoError(f"Cannot read {path}: {error.strerror}.") from None
    try:
        if not h5py.is_hdf5(place):
            raise ConjugoError(
                f"{path} is not a saved fit, or is damaged. fit.save and conjugo fit --out write such files."
            )
        with h5py.File(place, "r", locking=False) as file:
            _check_version(file, path)
            explained = False
            yield Source(file, place.stat().st_size)
    except MemoryError:
        raise ConjugoError(f"There is not enough memory to open {path}.") from None
    except Exception as error:
        if explained and isinstance(error, ConjugoError):
            raise
        cause = f"no entry {error}" if type(error) is KeyError else error
        raise ConjugoError(
            f"{path} is damaged or incomplete ({cause}). Use another copy, or fit the model again."
        ) from None
