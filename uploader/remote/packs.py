"""What the shards of one repo hold at one commit."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from uploader.formats.blobs import Blob
from uploader.formats.pack import (
    DamagedPack,
    decode_index,
    encode_index,
    index_path,
    members_of,
    shard_number,
)
from uploader.formats.record import Entry, Span, unrecorded_entry
from uploader.hub.destination import View
from uploader.index.cache import Cache
from uploader.index.ledger import Ledger
from uploader.index.table import Table
from uploader.lists import chunks
from uploader.paths import folder_of, join, name_of
from uploader.threads import in_parallel

_SHARDS_AT_ONCE = 4


class Shard(NamedTuple):
    blob: Blob
    index_file: Blob | None


class Packs:
    """It learns a shard's lines from the round's records, from an index, or by reading the shard."""

    def __init__(self, view: View, cache: Cache, ledger: Ledger) -> None:
        self.damaged: dict[str, DamagedPack] = {}
        self.next_number = 0
        self.shards: dict[str, Shard] = {}
        self._view, self._repo, self._cache = view, view.repo, cache
        self._ledger = ledger
        self._opened: set[str] = set()
        self._described: set[Blob] = set()
        self._read_lines: Table[tuple[Entry, ...]] = Table()

    def lines_at(self, target: str) -> list[Entry]:
        """One for each shard that has a line for this path."""
        lines = list(self._read_lines.get(target) or ())
        if self._described:
            lines += filter(self._is_a_line, self._ledger.entries_at(target))
        return lines

    def member(self, target: str) -> Entry | None:
        """The line that counts: that of the last shard by name."""
        lines = self.lines_at(target)
        return max(lines, key=lambda line: name_of(line.path_in_repo)) if lines else None

    def targets(self) -> Iterator[str]:
        """Those of the shards that no records describe."""
        return iter(self._read_lines)

    def lines_of(self, shards: Iterable[Shard]) -> dict[Shard, list[Entry]]:
        by_path = {shard.blob.path: shard for shard in shards}
        lines: dict[Shard, dict[str, Entry]] = {shard: {} for shard in by_path.values()}
        if lines:
            for line in chain(filter(self._is_a_line, self._ledger.entries()), *self._read_lines.values()):
                if shard := by_path.get(line.path_in_repo):
                    lines[shard][line.target] = line
        return {shard: list(by_target.values()) for shard, by_target in lines.items()}

    def open(self, folders: set[str]) -> None:
        """List these `packed` folders, and read their shards."""
        folders = folders - self._opened
        listings = in_parallel(lambda f: list(self._view.list(f)), sorted(folders))
        self.add([entry for listing in listings for entry in listing if isinstance(entry, Blob)])
        self._opened |= folders

    def add(self, files: list[Blob]) -> None:
        by_path = {blob.path: blob for blob in files}
        described = {
            blob.path: blob
            for (repo, blob), covered in self._ledger.counts.shard_bytes.items()
            if repo == self._repo and covered == blob.size
        }
        unknown = []
        for blob in files:
            if (number := shard_number(blob.path)) is None:
                continue
            self.next_number = max(self.next_number, number + 1)
            self.shards[blob.path] = shard = Shard(blob, by_path.get(index_path(blob.path)))
            if blob.path in described and blob.same_bytes(described[blob.path]):
                self._described.add(described[blob.path])
            else:
                unknown.append(shard)
        for some in chunks(unknown, _SHARDS_AT_ONCE):
            for line in chain.from_iterable(in_parallel(self._read, some)):
                others = self._read_lines.get(line.target) or ()
                self._read_lines[line.target] = (line, *others)

    def _is_a_line(self, entry: Entry) -> bool:
        return entry.span is not None and entry.repo == self._repo and entry.blobs[0] in self._described

    def _read(self, shard: Shard) -> list[Entry]:
        path = shard.blob.path
        try:
            blob, members = decode_index(path, self._index_of(shard.blob, shard.index_file))
        except DamagedPack as error:
            self.damaged[path] = error
            return []
        lines = []
        for member in members:
            target = join(folder_of(folder_of(path)), member.src)
            line = unrecorded_entry(target, member.size, member.sha256, self._repo, (blob,))
            lines.append(line._replace(span=Span(member.offset, member.length)))
        return lines

    def _index_of(self, shard: Blob, index: Blob | None) -> bytes:
        key = f"shard:{shard.sha256 or shard.native}"
        if remembered := self._cache.get(key):
            return remembered
        content = self._view.read_checked(index) if index else None
        if content is None or not _describes(content, shard):
            lines = self._view.read_checked(shard)
            content = encode_index(Blob.of(shard.path, lines), list(members_of(lines)))
        self._cache.put({key: content})
        return content


def _describes(index: bytes, shard: Blob) -> bool:
    try:
        return shard.same_bytes(decode_index(shard.path, index)[0]) is True
    except DamagedPack:
        return False  # The shard itself is read instead.
