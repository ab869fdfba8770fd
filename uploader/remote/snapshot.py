"""What one repo really holds at one commit, seen through packs and parts.

Records only claim that a file is somewhere. A snapshot is what such a claim is checked against.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from uploader.disk.cache import Cache
from uploader.disk.sources import Source
from uploader.formats.blobs import Blob, Repo
from uploader.formats.pack import (
    PACK_FOLDER,
    DamagedPack,
    decode_index,
    encode_index,
    index_path,
    members_of,
    shard_number,
)
from uploader.formats.record import Entry, Span
from uploader.hub.client import Hub
from uploader.hub.compare import Comparer
from uploader.hub.lookup import Lookup
from uploader.paths import folder_of, join, name_of, with_ancestors
from uploader.threads import in_parallel


class Copy(NamedTuple):
    """What one repo holds for a path. `place` says where the bytes are, if they are the file's."""

    repo: Repo
    place: Entry | None


class RepoSnapshot:
    """Call `look` with the paths first; the other methods then mostly need no request."""

    def __init__(
        self,
        hub: Hub,
        repo: Repo,
        revision: str,
        cache: Cache,
        packed: Iterable[Entry] = (),
        listings: Cache | None = None,
    ) -> None:
        self.repo, self.revision = repo, revision
        self.lookup = Lookup(hub, repo, revision, listings or cache)
        self.packs = Packs(hub, repo, revision, cache, packed)
        self._comparer, self._storage = Comparer(hub), hub.storage

    def look(self, paths: Sequence[str]) -> None:
        self.lookup.look(paths)
        self.open_packs_above(path for path in paths if path not in self.lookup.found)

    def open_packs_above(self, paths: Iterable[str]) -> None:
        above = with_ancestors(set(map(folder_of, paths)))
        self.packs.open(
            set(filter(self.lookup.has_folder, (join(folder, PACK_FOLDER) for folder in (*above, ""))))
        )

    def has(self, wanted: Blob, source: Source | None = None) -> bool:
        found = self.lookup.file(wanted.path)
        if found is None:
            return False
        is_only_a_name = not (wanted.sha256 or wanted.git)
        return is_only_a_name or self._comparer.same(self.repo, self.revision, found, wanted, source)

    def copy(self, plain: Entry, source: Source | None = None) -> Copy | None:
        """What stands at a plain entry's path, as a file or as a line of a shard."""
        if self.lookup.file(plain.target):
            is_same = self.has(plain.blobs[0], source)
            return Copy(self.repo, plain.at(self.repo, self.revision) if is_same else None)
        if member := self.packs.members.get(plain.target):
            place = plain.stored(self.repo, self.revision, member.blobs, member.span)
            return Copy(self.repo, place if plain.sha256 in (member.sha256, "") else None)
        return None

    def holding(self, entry: Entry) -> Entry | None:
        """Where this commit lists a recorded file. That is no proof until `is_lost` has denied a loss."""
        if len(entry.blobs) > 1:
            return entry.at(self.repo, self.revision) if all(map(self.has, entry.blobs)) else None
        if self.lookup.file(entry.target):
            if entry.span:
                entry = entry._replace(blobs=(Blob(entry.target, entry.size, entry.sha256, ""),), span=None)
            return entry.at(self.repo, self.revision) if self.has(entry.blobs[0]) else None
        copy = self.copy(entry)
        return copy.place if copy else None

    def is_lost(self, place: Entry) -> bool:
        """Whether storage lacks the content of what `holding` or `copy` has found."""
        listed = [blob for stored in place.blobs if (blob := self._listed(stored.path)) and blob.sha256]
        return bool(listed and self._storage.lost(self.repo, self.revision, listed))

    def ask_storage_ahead(self, paths: Iterable[str]) -> None:
        """Ask in few requests what `is_lost` will need for these paths, and for packed files."""
        listed = [*filter(None, map(self.lookup.file, paths)), *(s.blob for s in self.packs.shards.values())]
        self._storage.lost(self.repo, self.revision, listed)

    def _listed(self, path: str) -> Blob | None:
        shard = self.packs.shards.get(path)
        return shard.blob if shard else self.lookup.file(path)

    def compare_ahead(self, blobs: Iterable[Blob]) -> None:
        """Do in parallel the comparisons that take a download."""
        found = ((self.lookup.file(blob.path), blob) for blob in blobs)
        in_parallel(self.has, [blob for file, blob in found if file and file.same_bytes(blob) is None])


def files_at(snapshots: Iterable[RepoSnapshot], path: str) -> tuple[Blob, ...]:
    return tuple(file for snapshot in snapshots if (file := snapshot.lookup.file(path)))


def paths_of(entry: Entry) -> list[str]:
    return [blob.path for blob in entry.blobs] if entry.parts else [entry.target]


class Shard(NamedTuple):
    blob: Blob
    index_file: Blob | None
    members: Collection[Entry]


class Packs:
    """What a repo's shards hold, learnt from the round's records, from an index, or by reading them.

    `members` has the winning line for each path: that of the last shard by name.
    """

    def __init__(
        self, hub: Hub, repo: Repo, revision: str, cache: Cache, recorded: Iterable[Entry] = ()
    ) -> None:
        self.members: dict[str, Entry] = {}
        self.damaged: dict[str, DamagedPack] = {}
        self.next_number = 0
        self.shards: dict[str, Shard] = {}
        self._hub, self._repo, self._revision, self._cache = hub, repo, revision, cache
        self._opened: set[str] = set()
        self._recorded: dict[Blob, dict[str, Entry]] = defaultdict(dict)
        for entry in recorded:
            self._recorded[entry.blobs[0]][entry.target] = entry
        self._recorded_at = {shard.path: shard for shard in self._recorded}

    def open(self, folders: set[str]) -> None:
        """List these `packed` folders, and read their shards."""
        folders = folders - self._opened
        listings = in_parallel(
            lambda f: list(self._hub.listing(self._repo, self._revision, f)), sorted(folders)
        )
        self.add([entry for listing in listings for entry in listing if isinstance(entry, Blob)])
        self._opened |= folders

    def add(self, files: list[Blob]) -> None:
        by_path = {blob.path: blob for blob in files}
        numbers = {blob: number for blob in files if (number := shard_number(blob.path)) is not None}
        self.next_number = max(self.next_number, max(numbers.values(), default=-1) + 1)

        def read(blob: Blob) -> Shard:
            index = by_path.get(index_path(blob.path))
            return Shard(blob, index, self._entries(blob, index))

        for shard in in_parallel(read, list(numbers), 4):
            self.shards[shard.blob.path] = shard
            for entry in shard.members:
                rival = self.members.setdefault(entry.target, entry)
                if rival is not entry and name_of(entry.path_in_repo) >= name_of(rival.path_in_repo):
                    self.members[entry.target] = entry

    def _entries(self, shard: Blob, index: Blob | None) -> Collection[Entry]:
        known = self._recorded_at.get(shard.path)
        if known and shard.same_bytes(known):
            recorded = self._recorded[known].values()
            if sum(entry.span.length for entry in recorded if entry.span) == shard.size:
                return recorded
        try:
            blob, members = decode_index(shard.path, self._index_of(shard, index))
        except DamagedPack as error:
            self.damaged[shard.path] = error
            return ()
        prefix, blobs = folder_of(folder_of(shard.path)), (blob,)
        targets = ((join(prefix, member.src), member) for member in members)
        return [
            Entry(target, target, "", 0, m.size, m.sha256, self._repo, "", blobs, Span(m.offset, m.length))
            for target, m in targets
        ]

    def _index_of(self, shard: Blob, index: Blob | None) -> bytes:
        key = f"shard:{shard.sha256 or shard.git}"
        if remembered := self._cache.get(key):
            return remembered
        content = self._hub.read_checked(self._repo, self._revision, index) if index else None
        if content is None or not _describes(content, shard):
            lines = self._hub.read_checked(self._repo, self._revision, shard)
            content = encode_index(Blob.of(shard.path, lines), list(members_of(lines)))
        self._cache.put({key: content})
        return content


def _describes(index: bytes, shard: Blob) -> bool:
    try:
        return shard.same_bytes(decode_index(shard.path, index)[0]) is True
    except DamagedPack:
        return False  # The shard itself is read instead.
