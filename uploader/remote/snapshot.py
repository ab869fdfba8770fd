"""What one repo really holds at one commit, seen through packs and parts.

Records only claim that a file is somewhere. A snapshot is what such a claim is checked against.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from uploader.disk.sources import Source
from uploader.formats.blobs import Blob, Repo
from uploader.formats.pack import (
    PACK_FOLDER,
)
from uploader.formats.record import Entry
from uploader.hub.compare import Comparer
from uploader.hub.destination import View
from uploader.hub.lookup import Lookup
from uploader.index.cache import Cache
from uploader.index.ledger import Ledger
from uploader.paths import folder_of, join, with_ancestors
from uploader.remote.packs import Packs
from uploader.threads import in_parallel


class Copy(NamedTuple):
    """What one repo holds for a path. `place` says where the bytes are, if they are the file's."""

    repo: Repo
    place: Entry | None


class RepoSnapshot:
    """Call `look` with the paths first; the other methods then mostly need no request."""

    def __init__(
        self,
        view: View,
        cache: Cache,
        ledger: Ledger | None = None,
        listings: Cache | None = None,
    ) -> None:
        self.view, self.repo = view, view.repo
        self.lookup = Lookup(view, listings or cache)
        self.packs = Packs(view, cache, ledger or Ledger.empty(str))
        self._comparer = Comparer(view)

    def look(self, paths: Sequence[str]) -> None:
        self.lookup.look(paths)
        self.open_packs_above(path for path in paths if path not in self.lookup.found)

    def open_packs_above(self, paths: Iterable[str]) -> None:
        if folders := set(map(folder_of, paths)):
            above = (*with_ancestors(folders), "")
            self.packs.open(self.lookup.folders_among(join(folder, PACK_FOLDER) for folder in above))

    def has(self, wanted: Blob, source: Source | None = None) -> bool:
        found = self.lookup.file(wanted.path)
        if found is None:
            return False
        is_only_a_name = not (wanted.sha256 or wanted.native)
        return is_only_a_name or self._comparer.same(found, wanted, source)

    def copy(self, plain: Entry, source: Source | None = None) -> Copy | None:
        """What stands at a plain entry's path, as a file or as a line of a shard."""
        if found := self.lookup.file(plain.target):
            if not self.has(plain.blobs[0], source):
                return Copy(self.repo, None)
            listed = plain.blobs[0]._replace(native=found.native or plain.blobs[0].native)
            return Copy(self.repo, self.view.place(plain._replace(blobs=(listed,))))
        if member := self.packs.member(plain.target):
            place = self.view.place(plain, member)
            return Copy(self.repo, place if plain.sha256 in (member.sha256, "") else None)
        return None

    def find(self, entries: list[Entry]) -> Iterator[Entry | None]:
        """Where each recorded file is: listed with its hash, and with its content in storage."""
        paths = [path for entry in entries for path in paths_of(entry)]
        self.look(paths)
        self.compare_ahead(blob for entry in entries if not entry.span for blob in entry.blobs)
        self.ask_storage_ahead(paths)
        for entry in entries:
            held = self.holding(entry)
            yield None if held and self.is_lost(held) else held

    def holding(self, entry: Entry) -> Entry | None:
        """Where this commit lists a recorded file. That is no proof until `is_lost` has denied a loss."""
        if len(entry.blobs) > 1:
            return self.view.place(entry) if all(map(self.has, entry.blobs)) else None
        if self.lookup.file(entry.target):
            if entry.span:
                entry = entry._replace(blobs=(Blob(entry.target, entry.size, entry.sha256, ""),), span=None)
            return self.view.place(entry) if self.has(entry.blobs[0]) else None
        copy = self.copy(entry)
        return copy.place if copy else None

    def is_lost(self, place: Entry) -> bool:
        """Whether storage lacks the content of what `holding` or `copy` has found."""
        listed = [blob for stored in place.blobs if (blob := self._listed(stored.path)) and blob.sha256]
        return bool(listed and self.view.lost(listed))

    def ask_storage_ahead(self, paths: Iterable[str]) -> None:
        """Ask in few requests what `is_lost` will need for these paths, and for packed files."""
        listed = [*filter(None, map(self.lookup.file, paths)), *(s.blob for s in self.packs.shards.values())]
        self.view.lost(listed)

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
