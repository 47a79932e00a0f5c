"""A file in which the chains of a fit keep their state, so that a run that was killed can go on.

It is an SQLite database, whose transactions survive a kill at any moment. Each call that runs chains has a
number. A chain's state in a call is replaced, and its draws are only ever added, so the cost stays level.
"""

import io
import json
import sqlite3
import threading
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from conjugo.engines.sampling import active_checkpoint
from conjugo.errors import ConjugoError
from conjugo.files import PathArgument, as_path, check_writable

Arrays = Mapping[str, np.ndarray]
Key = tuple[int, int]  # the call and the chain

_APPLICATION = int.from_bytes(b"cjck")
_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION}",
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT)",
    "CREATE TABLE states (call INTEGER, chain INTEGER, arrays BLOB, PRIMARY KEY (call, chain))",
    "CREATE TABLE draws (call INTEGER, chain INTEGER, arrays BLOB)",
    "CREATE INDEX draws_of_chain ON draws (call, chain)",
)


def _packed(arrays: Arrays) -> bytes:
    np.savez(buffer := io.BytesIO(), **arrays)  # type: ignore[arg-type]
    return buffer.getvalue()


def _unpacked(blob: bytes) -> Arrays:
    """The archive carries a checksum of each array."""
    with np.load(io.BytesIO(blob), allow_pickle=False) as archive:
        if sum(entry.file_size for entry in archive.zip.infolist()) > len(blob):
            raise ValueError("its arrays are compressed")
        return dict(archive)


class Checkpoint:
    def __init__(self, connection: sqlite3.Connection, path: PathArgument) -> None:
        self._connection, self.path = connection, path
        self._lock = threading.Lock()
        self._calls = 0

    def refusal(self, reason: str) -> ConjugoError:
        return ConjugoError(f"The checkpoint {self.path} {reason}. Name another file, or delete this one.")

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._connection as connection:
                connection.execute("BEGIN EXCLUSIVE")
                yield connection
        except ConjugoError:
            raise
        except (sqlite3.Error, zipfile.BadZipFile, ValueError, TypeError, EOFError, RuntimeError) as error:
            match getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_").partition("_")[0]:
                case "BUSY":
                    raise ConjugoError(f"The checkpoint {self.path} is in use by another fit.") from None
                case "NOTADB":
                    raise self._foreign() from None
                case "FULL" | "IOERR" | "READONLY" | "CANTOPEN":
                    raise ConjugoError(f"Cannot write the checkpoint {self.path}: {error}.") from None
            raise self.refusal(f"is damaged ({error})") from None

    def _foreign(self) -> ConjugoError:
        return ConjugoError(f"{self.path} is not a checkpoint, and was left as it is. Name another file.")

    def prepare(self) -> None:
        with self._transaction() as connection:
            if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION:
                if connection.execute("SELECT 1 FROM sqlite_master").fetchone():
                    raise self._foreign()
                for statement in _SCHEMA:
                    connection.execute(statement)

    def settle(self, name: str, value: Any) -> Any:
        """What the file says of this. If it says nothing, `value` is recorded."""
        with self._transaction() as connection:
            written = json.dumps(value, default=np.generic.item)
            connection.execute("INSERT OR IGNORE INTO facts VALUES (?, ?)", (name, written))
            return json.loads(
                connection.execute("SELECT value FROM facts WHERE name = ?", [name]).fetchone()[0]
            )

    def next_call(self, description: str) -> int:
        """The number of a call, which must be described as it was the first time."""
        self._calls += 1
        if self.settle(f"call {self._calls}", description) != description:
            raise self.refusal("comes from a run that took another course")
        return self._calls

    def state(self, key: Key) -> Arrays | None:
        with self._transaction() as connection:
            row = connection.execute("SELECT arrays FROM states WHERE call = ? AND chain = ?", key).fetchone()
            return None if row is None else _unpacked(row[0])

    def draws(self, key: Key) -> list[Arrays]:
        with self._transaction() as connection:
            rows = connection.execute(
                "SELECT arrays FROM draws WHERE call = ? AND chain = ? ORDER BY rowid", key
            )
            return [_unpacked(blob) for (blob,) in rows]

    def write(self, key: Key, state: Arrays, draws: Sequence[Arrays], *, afresh: bool) -> None:
        """Replace a chain's state and add to its draws or, if `afresh`, replace those too."""
        with self._transaction() as connection:
            if afresh:
                connection.execute("DELETE FROM draws WHERE call = ? AND chain = ?", key)
            connection.executemany("INSERT INTO draws VALUES (?, ?, ?)", ((*key, _packed(d)) for d in draws))
            connection.execute("INSERT OR REPLACE INTO states VALUES (?, ?, ?)", (*key, _packed(state)))


@contextmanager
def checkpointing(path: PathArgument) -> Iterator[Checkpoint]:
    """Within the block, `sample` and `Run.extend` go on from this file and write to it."""
    check_writable(path)
    options: dict[str, Any] = {"timeout": 1, "isolation_level": None, "check_same_thread": False}
    with closing(sqlite3.connect(as_path(path), **options)) as connection:
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")  # held until the fit ends, or its process does
        checkpoint = Checkpoint(connection, path)
        checkpoint.prepare()
        token = active_checkpoint.set(checkpoint)
        try:
            yield checkpoint
        finally:
            active_checkpoint.reset(token)
