"""Reads one file of a round at any position, fetching little more than what is asked for.

Whoever comes to read all of the file, in whatever order, has it checked by hash before the last bytes are
given, and leaves it in the cache.
"""

import hashlib
import os
from collections.abc import Callable, Iterator
from typing import BinaryIO

from uploader.errors import UploaderError
from uploader.formats.record import Entry
from uploader.problems import ExitCode, Problem
from uploader.reading.cached import CachedReader, OpenRound, mismatch, not_cached
from uploader.reading.store import BLOCK_BYTES, read_at

# Reading on from where the last request ended fetches ahead: first this much, then four times more each time.
_FIRST_AHEAD_BYTES = 2**16
_MOST_AHEAD_BYTES = 2**24


class Ranges:
    """Serves byte ranges of one file.

    `reader` gives that of the present process, since an open file may be carried over a fork.
    """

    def __init__(self, reader: Callable[[], CachedReader], round: OpenRound, entry: Entry) -> None:
        self._reader, self._round, self._entry = reader, round, entry
        self._local: BinaryIO | None = None if entry.span else reader().store.open(entry.sha256)
        self._stamp = _stamp(self._local) if self._local else None
        self._start, self._buffer, self._ahead = 0, b"", _FIRST_AHEAD_BYTES
        self._seen = bytearray(0 if self._local else _blocks_in(entry.size))
        self._hasher, self._hashed = hashlib.sha256(), 0
        self._failure: UploaderError | None = None

    def close(self) -> None:
        self._buffer = b""
        if self._local:
            self._local.close()

    def read(self, start: int, end: int) -> bytes:
        end = min(end, self._entry.size)
        if self._failure:
            raise self._failure
        if start >= end:
            return b""
        if self._local:
            return self._from_cache(self._local, start, end)
        if not (self._start <= start and end <= self._start + len(self._buffer)):
            self._fill(start, end)
        return self._buffer[start - self._start : end - self._start]

    def _from_cache(self, file: BinaryIO, start: int, end: int) -> bytes:
        content = read_at(file, start, end - start)
        if _stamp(file) != self._stamp:
            message = "was altered in the cache while it was being read. Open it again."
            raise UploaderError.of(Problem("changed", message, ExitCode.DISK, self._entry.path))
        return content

    def _fill(self, start: int, end: int) -> None:
        entry, reached = self._entry, self._start + len(self._buffer)
        if entry.span or end - start == entry.size or entry.size <= _FIRST_AHEAD_BYTES:
            self._start, self._buffer = 0, self._reader().content(self._round, entry)
            return
        if self._start <= start <= reached:
            kept, first = self._buffer[start - self._start :], reached
            ahead = 0 if self._round.is_offline else self._ahead
            self._ahead = min(4 * self._ahead, _MOST_AHEAD_BYTES)
        else:
            kept, first, ahead = b"", start - start % BLOCK_BYTES, 0
            self._ahead = _FIRST_AHEAD_BYTES
        last = min(BLOCK_BYTES * _blocks_in(max(end, first + ahead)), entry.size)
        content = self._fetch(first, last)
        self._note(first, content)
        self._start, self._buffer = first - len(kept), kept + content

    def _fetch(self, start: int, end: int) -> bytes:
        """No hash vouches for the blocks that are kept, so they serve only where the Hub cannot."""
        reader, entry = self._reader(), self._entry
        if self._round.is_offline:
            if (content := reader.store.blocks(entry.sha256, start, end)) is None:
                raise not_cached("this part of the file", [entry.path])
            return content
        fetched = reader.piece(self._round, entry, start, end)
        reader.keep(lambda: reader.store.put_blocks(entry.sha256, start, fetched))
        return fetched

    def _note(self, start: int, content: bytes) -> None:
        """Hash what continues the part that is hashed, and check the whole once every block was fetched."""
        entry, blocks = self._entry, _blocks_in(len(content))
        if self._hashed == entry.size:
            return
        if start <= self._hashed < start + len(content):
            self._hasher.update(memoryview(content)[self._hashed - start :])
            self._hashed = start + len(content)
        self._seen[start // BLOCK_BYTES : start // BLOCK_BYTES + blocks] = b"\1" * blocks
        if 0 in self._seen:
            return
        for piece in self._again(self._hashed):
            self._hasher.update(piece)
            self._hashed += len(piece)
        reader = self._reader()
        if self._hasher.hexdigest() != entry.sha256:
            self._failure = mismatch(entry, "what was read does not match its hash")
            reader.keep(lambda: reader.store.drop_blocks(entry.sha256))
            raise self._failure
        reader.keep(lambda: reader.store.put(entry.sha256, self._kept(0)))

    def _again(self, start: int) -> Iterator[bytes]:
        for piece in self._kept(start):
            yield piece
            start += len(piece)
        for first, last in self._steps(start):
            yield self._fetch(first, last)

    def _kept(self, start: int) -> Iterator[bytes]:
        """From the blocks in the cache, as far as they go."""
        for first, last in self._steps(start):
            if (piece := self._reader().store.blocks(self._entry.sha256, first, last)) is None:
                return
            yield piece

    def _steps(self, start: int) -> Iterator[tuple[int, int]]:
        size = self._entry.size
        return (
            (first, min(first + _MOST_AHEAD_BYTES, size)) for first in range(start, size, _MOST_AHEAD_BYTES)
        )


def _blocks_in(size: int) -> int:
    return -(-size // BLOCK_BYTES)


def _stamp(file: BinaryIO) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns
