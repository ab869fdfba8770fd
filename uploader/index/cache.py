"""What this machine remembers between runs: hashes of its files, and what it has read from the Hub.

It only saves time, so losing it is announced and never fails a run.
"""

import sqlite3
import threading
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from uploader.errors import UploaderError
from uploader.paths import to_bytes
from uploader.threads import stop_if_abandoned
from uploader.watchdog import DEFAULT_STALL_TIMEOUT, Watchdog

R = TypeVar("R")

_LARGEST_BYTES = 4_000_000_000
_SELECT = "SELECT value, crc FROM cache WHERE key = ?"


class Cache:
    """Checksummed values by key, shared between processes. With no folder it remembers nothing."""

    def __init__(
        self,
        folder: Path | None,
        say: Callable[[str], object],
        stall_timeout: float = DEFAULT_STALL_TIMEOUT,
        *,
        file_name: str = "cache-v2.sqlite",
    ) -> None:
        self._path = folder and folder / file_name
        self._say = say
        self._watchdog = Watchdog(stall_timeout)
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._was_rebuilt = False

    @classmethod
    def forgetful(cls) -> "Cache":
        return cls(None, lambda line: None)

    @property
    def remembers(self) -> bool:
        return self._path is not None

    def get(self, key: str) -> bytes | None:
        [value] = self.get_many([key])
        return value

    def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        raw_keys = list(map(to_bytes, keys))
        rows = self._run(lambda db: [db.execute(_SELECT, (raw,)).fetchone() for raw in raw_keys])
        if rows is None:
            return [None] * len(keys)
        return [row and self._checked(raw, row) for raw, row in zip(raw_keys, rows, strict=True)]

    def _checked(self, raw: bytes, row: tuple[object, object]) -> bytes | None:
        value, checksum = row
        if isinstance(value, bytes) and _checksum(raw, value) == checksum:
            return value
        self._say("an entry of the local cache is damaged; rebuilding it")
        return None

    def put(self, values: Mapping[str, bytes]) -> None:
        rows = [(raw := to_bytes(key), value, _checksum(raw, value)) for key, value in values.items()]

        def write(db: sqlite3.Connection) -> None:
            with db:
                db.executemany("REPLACE INTO cache VALUES (?, ?, ?)", rows)

        if rows:
            self._run(write)

    def replace_group(
        self,
        start: str,
        values: Mapping[str, Callable[[], bytes]],
        renewing: str,
        may_replace: Callable[[bytes | None], bool],
    ) -> bool:
        """Leave just these keys with this start. Of those that are there, only `renewing` is written.

        `may_replace` is asked with the present value of that key. Returns False if it refuses.
        """
        first, renewed = to_bytes(start), to_bytes(start + renewing)

        def write(db: sqlite3.Connection) -> bool:
            wanted = {to_bytes(start + key): value_of for key, value_of in values.items()}
            with db:
                db.execute("BEGIN IMMEDIATE")
                row = db.execute(_SELECT, (renewed,)).fetchone()
                if not may_replace(row and self._checked(renewed, row)):
                    return False
                db.execute("DELETE FROM cache WHERE key = ?", (renewed,))
                listed = db.execute(
                    "SELECT key FROM cache WHERE key BETWEEN ? AND ?", (first, first + b"\xff")
                )
                present = {raw for (raw,) in listed}
                db.executemany("DELETE FROM cache WHERE key = ?", [(raw,) for raw in present - wanted.keys()])
                for raw, value_of in wanted.items():
                    if raw not in present:
                        stop_if_abandoned()
                        self._watchdog.step()
                        value = value_of()
                        db.execute("INSERT INTO cache VALUES (?, ?, ?)", (raw, value, _checksum(raw, value)))
            return True

        return self._run(write) is not False

    def close(self) -> None:
        def disconnect() -> None:
            self._disconnect()
            self._path = None

        self._exclusively(disconnect)

    def _run(self, action: Callable[[sqlite3.Connection], R]) -> R | None:
        def attempt() -> R | None:
            while path := self._path:
                try:
                    return action(self._connect(path))
                except (sqlite3.Error, OSError, UnicodeError) as error:
                    self._recover(path, error)
            return None

        return self._exclusively(attempt)

    def _exclusively(self, work: Callable[[], R]) -> R | None:
        def locked() -> R:
            with self._lock:
                self._watchdog.step()
                return work()

        if not (path := self._path):
            return None
        try:
            return self._watchdog.run("the cache was used", locked)
        except UploaderError:
            self._say(f"the disk of the local cache {path} gives no answer; going on without it")
            self._path = None
            return None

    def _connect(self, path: Path) -> sqlite3.Connection:
        if self._connection is None:
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            if path.exists() and path.stat().st_size > _LARGEST_BYTES:
                path.unlink(missing_ok=True)
            self._connection = sqlite3.connect(path, timeout=10, check_same_thread=False)
            # A crash may then damage the file, which the checksums notice.
            self._connection.execute("PRAGMA synchronous = OFF")
            self._connection.execute("PRAGMA page_size = 16384")
            self._connection.execute(
                "CREATE TABLE IF NOT EXISTS cache (key BLOB PRIMARY KEY, value BLOB, crc INT)"
            )
        return self._connection

    def _recover(self, path: Path, error: Exception) -> None:
        self._disconnect()
        if not isinstance(error, OSError | sqlite3.OperationalError) and not self._was_rebuilt:
            self._was_rebuilt = True
            self._say(f"the local cache {path} is damaged ({error}); rebuilding it")
            try:
                path.unlink(missing_ok=True)
                return
            except OSError as unlink_error:
                error = unlink_error
        self._say(f"cannot use the local cache {path} ({error}); going on without it")
        self._path = None

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None


def _checksum(key: bytes, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key))
