"""The files of one bucket: each path names a file in Xet storage, and has no history."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import NamedTuple

from uploader.sandbox.store import Repo, Store, hub_date
from uploader.sandbox.xet_format import read_terms

_LAST_CHARACTER = "\U0010ffff"


class BucketFile(NamedTuple):
    path: str
    xet_hash: str
    size: int
    modified_at: str | None
    uploaded_at: str
    mode: int | None


_FILE = ", ".join(BucketFile._fields)


class Bucket:
    def __init__(self, store: Store, repo: Repo) -> None:
        self._store, self._key = store, repo.key

    def file(self, path: str) -> BucketFile | None:
        rows = self._store.run(
            f"SELECT {_FILE} FROM bucket_files WHERE repo = ? AND path = ?", self._key, path
        )
        return next(map(BucketFile._make, rows), None)

    def files(self, prefix: str = "", after: str = "", limit: int = -1) -> list[BucketFile]:
        """The prefix is one of text, and need not end with a folder's name."""
        query = (
            f"SELECT {_FILE} FROM bucket_files WHERE repo = ? AND path >= ? AND path > ? AND path < ? "
            "ORDER BY path LIMIT ?"
        )
        rows = self._store.run(query, self._key, prefix, after, prefix + _LAST_CHARACTER, limit)
        return list(map(BucketFile._make, rows))

    def children(self, prefix: str, after: str = "") -> Iterator[BucketFile | str]:
        """The files with this prefix and no later slash, and the others' folders, each with its slash."""
        while found := self.files(prefix, after + _LAST_CHARACTER if after.endswith("/") else after, 1):
            [file] = found
            name, slash, _ = file.path.removeprefix(prefix).partition("/")
            after = prefix + name + slash
            yield after if slash else file

    def add(self, path: str, xet_hash: str, modified_at: float | None, mode: int | None) -> bool:
        """False if Xet storage has no such file."""
        if (terms := self._store.xet_terms(xet_hash)) is None:
            return False
        modified = None if modified_at is None else hub_date(modified_at)
        file = BucketFile(
            path, xet_hash, sum(term.size for term in terms), modified, hub_date(time.time()), mode
        )
        self._store.run("REPLACE INTO bucket_files VALUES (?, ?, ?, ?, ?, ?, ?)", self._key, *file)
        return True

    def delete(self, path: str) -> None:
        self._store.run("DELETE FROM bucket_files WHERE repo = ? AND path = ?", self._key, path)

    def totals(self) -> tuple[int, int]:
        """Its files, and their bytes."""
        [(files, size)] = self._store.run(
            "SELECT count(*), total(size) FROM bucket_files WHERE repo = ?", self._key
        )
        return files, int(size)


def xet_blocks(store: Store, xet_hash: str, start: int, stop: int) -> Iterator[bytes]:
    return read_terms(store.xorbs, store.xet_terms(xet_hash) or (), start, stop)
