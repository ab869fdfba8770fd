"""Turns small files into shards, numbered after every shard that the chain has."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator

from uploader import limits
from uploader.disk.digest import FileChanged
from uploader.disk.hasher import unreadable
from uploader.disk.sources import Members, Upload, packed_lines
from uploader.formats.pack import LINE_OVERHEAD_BYTES, shard_blob
from uploader.formats.record import Entry, Span, entry_bytes
from uploader.threads import ahead
from uploader.upload.changes import Change, ChangeGroup, Work
from uploader.upload.queue import SHARDS_PER_BATCH
from uploader.upload.receipts import Problems, Receiver
from uploader.watchdog import Watchdog


def plan_shards(
    members: Members,
    waiting: Iterable[Entry],
    numbers: Iterator[int],
    on_file: Callable[[], None],
    receiver: Receiver,
) -> Iterator[Change]:
    """Build each shard once, to learn its name and its members' places, and keep none of its bytes.

    `members` says where the `waiting` files lie, and where their shards go.
    """
    errors: dict[str, OSError | FileChanged] = {}
    buffer = bytearray()
    spans: list[tuple[Entry, Span]] = []
    size = record_size = 0
    for entry, line in packed_lines(members, waiting, errors, on_file):
        length = len(line)
        if size + length > limits.SHARD_BYTES or record_size > limits.RECORD_BYTES // 2:
            yield _shard(members, next(numbers), spans, memoryview(buffer)[:size])
            spans, size, record_size = [], 0, 0
        buffer[size : size + length] = line
        spans.append((entry, Span(size, length)))
        size, record_size = size + length, record_size + entry_bytes(entry, packed=True)
    if spans:
        yield _shard(members, next(numbers), spans, memoryview(buffer)[:size])
    if errors:
        paths = {members.roots.path_of(local) or local: error for local, error in errors.items()}
        receiver.take(Problems([unreadable(path, error) for path, error in paths.items()]))


def _shard(members: Members, number: int, spans: list[tuple[Entry, Span]], content: memoryview) -> Change:
    with content:
        blobs = (shard_blob(members.prefix, number, content),)
    entries = [entry.stored(entry.repo, "", blobs, span) for entry, span in spans]
    return Change(entries, Upload(blobs[0], members._replace(entries=entries)))


_DOING = "files were packed"


class Packer:
    def __init__(self, work: Work, watchdog: Watchdog, receiver: Receiver) -> None:
        self._orders, self._numbers = work.to_pack, itertools.count(work.next_shard_number)
        self._watchdog, self._receiver = watchdog, receiver

    def expected_shards(self) -> int:
        """A low guess: it leaves out what JSON has to escape."""
        sizes = (
            sum(e.size + len(e.path) + LINE_OVERHEAD_BYTES for e in entries)
            for _, _, entries in self._orders.sets()
        )
        return sum(math.ceil(size / limits.SHARD_BYTES) for size in sizes)

    def feed(self) -> Iterator[ChangeGroup]:
        """The ordered shards, planned in the background while the first ones are on their way.

        Planning keeps only one commit ahead, so that sending finds the files in the page cache.
        """
        groups = (
            ChangeGroup([shard], home=holder, insists=holder is not None)
            for prefix, holder, entries in self._orders.sets()
            for shard in self._shards(Members(self._orders.roots, prefix, []), entries)
        )
        planned = ahead(groups, SHARDS_PER_BATCH) if self._orders else iter(())
        while group := self._watchdog.run(_DOING, lambda: next(planned, None)):
            yield group

    def repack(self, members: Members) -> list[Change]:
        return self._watchdog.run(_DOING, lambda: list(self._shards(members, members.entries)))

    def _shards(self, members: Members, entries: Iterable[Entry]) -> Iterator[Change]:
        return plan_shards(members, entries, self._numbers, self._watchdog.step, self._receiver)
