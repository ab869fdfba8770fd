"""Downloads one recorded file into a partial file, in several pieces at once if it is large or split.

The worker process writes, and this one hashes what has arrived so far, so little is left to do at the end.
"""

import hashlib
import threading
from concurrent.futures import wait
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from uploader.disk.partial import PartialFile, Piece
from uploader.disk.sources import SourceChanged, Upload, WholeFile
from uploader.formats.blobs import Blob
from uploader.formats.record import Entry
from uploader.hub.destination import Destination, View
from uploader.hub.messages import Arrival, RangeRequest
from uploader.paths import from_os
from uploader.threads import in_parallel, spawn

# For all large files together.
CONNECTIONS = 8
# Up to here, a file's time is that of waiting for the reply.
SMALL_FILE_BYTES = 2**20
# Each range counts against the Hub's limit on requests, and waits for two replies before its first byte.
SMALLEST_RANGE_BYTES = 2**25
# The hash follows the ranges in order, and should find them still in the page cache.
_LARGEST_RANGE_BYTES = 2**28
_RANGES_PER_CONNECTION = 4
# Whatever size a record claims.
_MOST_RANGES = 4096
_HASHED_AT_ONCE_BYTES = 2**20
_LOOK_EVERY_SECONDS = 0.05


class _Range(NamedTuple):
    """A piece of the file, and the blob that holds it, which begins at `blob_start` of the file."""

    piece: Piece
    blob: Blob
    blob_start: int


def download(view: View, entry: Entry, partial: PartialFile, connections: threading.Semaphore) -> bool:
    """Whether the partial file now has the entry's bytes. If not, it is empty."""
    ranges = _ranges(entry)
    # What an earlier run left may be the damaged part, so a mismatch gets one more try from the start.
    for _ in range(2):
        partial.divide([each.piece for each in ranges])
        if _Attempt(view, entry, partial, ranges, connections).gives_the_file():
            return True
        partial.empty()
    return False


def is_as_listed(destination: Destination, entry: Entry, local: Path) -> bool:
    """For a file with no record, of which only the hash that the Hub lists is known."""
    listed = entry.blobs[0]
    try:
        return destination.describes(
            listed, Upload(listed._replace(native=""), WholeFile(from_os(str(local))))
        )
    except SourceChanged:
        return False


def _ranges(entry: Entry) -> list[_Range]:
    """They depend on the record alone, so that the marks of an earlier run fit."""
    ranges: list[_Range] = []
    blob_start = 0
    for blob in entry.parts or entry.blobs:
        aim = blob.size // (CONNECTIONS * _RANGES_PER_CONNECTION)
        aim = min(max(aim, SMALLEST_RANGE_BYTES), _LARGEST_RANGE_BYTES)
        count = min(max(blob.size // aim, 1), _MOST_RANGES)
        for n in range(count):
            start, end = (blob_start + blob.size * edge // count for edge in (n, n + 1))
            ranges.append(_Range(Piece(len(ranges), start, end), blob, blob_start))
        blob_start += blob.size
    return ranges


class _Attempt:
    """One try at what a partial file lacks."""

    def __init__(
        self,
        view: View,
        entry: Entry,
        partial: PartialFile,
        ranges: list[_Range],
        connections: threading.Semaphore,
    ) -> None:
        self._view, self._entry, self._partial = view, entry, partial
        self._ranges, self._connections = ranges, connections
        self._begin_hashing()
        self._arrivals: set[Arrival] = set()
        self._failures: list[Exception] = []
        self._is_abandoned = False

    def gives_the_file(self) -> bool:
        if self._entry.size <= SMALL_FILE_BYTES:
            self._transfer()
        else:
            self._transfer_while_hashing()
        if Arrival.RANGE_IGNORED in self._arrivals:
            self._begin_hashing()  # The one stream may have written over bytes that were hashed.
        while self._hash_a_block():
            continue
        return (
            Arrival.OTHER_SIZE not in self._arrivals
            and self._hashed_bytes == self._partial.size == self._entry.size
            and self._has_its_hash()
        )

    def _has_its_hash(self) -> bool:
        if self._entry.sha256:
            return self._hash.hexdigest() == self._entry.sha256
        return is_as_listed(self._view.destination, self._entry, self._partial.path)

    def _transfer_while_hashing(self) -> None:
        transfer = spawn(self._transfer)
        try:
            while not transfer.done():
                if not self._hash_a_block():
                    wait([transfer], _LOOK_EVERY_SECONDS)
        finally:
            self._is_abandoned = True
        transfer.result()

    def _begin_hashing(self) -> None:
        self._hash = hashlib.sha256()
        self._hashed_bytes = self._arrived_bytes = 0

    def _hash_a_block(self) -> bool:
        """False if there is none yet."""
        if self._hashed_bytes >= self._arrived_bytes:
            self._arrived_bytes = self._partial.unbroken_bytes()
        length = min(self._arrived_bytes - self._hashed_bytes, _HASHED_AT_ONCE_BYTES)
        block = self._partial.read(self._hashed_bytes, length) if length > 0 else b""
        self._hash.update(block)
        self._hashed_bytes += len(block)
        return bool(block)

    def _transfer(self) -> None:
        entry = self._entry
        if len(self._ranges) == 1:
            with self._connections if entry.size > SMALL_FILE_BYTES else nullcontext():
                self._view.destination.download(self._view, self._ranges[0].blob, str(self._partial.path))
            return
        in_parallel(self._bring_beside_others, self._ranges, CONNECTIONS)
        if Arrival.RANGE_IGNORED in self._arrivals:
            # Every range would cost all the bytes before it, so one stream takes the rest.
            for each in self._ranges:
                self._bring(each, may_run_on=True)
        if self._failures:
            raise self._failures[0]

    def _bring_beside_others(self, each: _Range) -> None:
        if Arrival.RANGE_IGNORED not in self._arrivals:
            self._bring(each, may_run_on=False)

    def _bring(self, each: _Range, *, may_run_on: bool) -> None:
        """A failure is kept until the other ranges have ended, since they write to the same file."""
        piece, local = each.piece, from_os(str(self._partial.path))

        def left() -> RangeRequest:
            start = self._partial.reached(piece)
            return RangeRequest(each.blob, each.blob_start, local, piece.number, start, piece.end, may_run_on)

        with self._connections:
            if self._is_abandoned or self._failures or Arrival.OTHER_SIZE in self._arrivals:
                return
            try:
                self._arrivals.add(self._view.destination.download_range(self._view, left))
            except Exception as error:  # noqa: BLE001 - `_transfer` raises it
                self._failures.append(error)
