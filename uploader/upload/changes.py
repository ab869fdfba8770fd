"""What there is to send, in the units that routing moves.

A change is one file for the Hub. A group holds the changes that belong in one repo, such as a folder's.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum

from uploader.disk.sources import Members, Upload
from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import Entry, Record, entry_bytes

MOST_DELETES = 500


@dataclass(eq=False, slots=True)
class Change:
    """At most one file for the Hub, and what its commit has to record and delete.

    Without an upload, the entries describe bytes that are on the Hub already. `remarks` tell of files
    that do not go to the Hub: discarded ones, and those in git. Of what stands at its path, it replaces only
    the `replaced` files, which the pass has seen there, unless it `is_forced`.
    """

    entries: list[Entry]
    upload: Upload | None = None
    stale: tuple[tuple[Repo, str], ...] = ()
    remarks: Record | None = None
    may_replace: bool = False
    replaced: tuple[Blob, ...] = ()
    is_forced: bool = False
    overwrites_in: tuple[Repo, ...] = ()
    landed_in: Repo | None = None

    @property
    def is_lfs(self) -> bool:
        return self.upload is not None and self.upload.is_lfs

    @property
    def record_bytes(self) -> int:
        remarked = []
        if self.remarks:
            remarked = [file.path for file in self.remarks.discards] + [
                file.path for file in self.remarks.in_git
            ]
        return sum(2 * len(path.encode()) + 180 for path in remarked) + sum(map(entry_bytes, self.entries))

    def stale_in(self, repo: Repo) -> list[str]:
        """What its commit deletes, should it land in this repo."""
        if not self.stale:
            return []
        return [path for holder, path in self.stale_after(repo) if holder == repo][:MOST_DELETES]

    def stale_after(self, repo: Repo) -> list[tuple[Repo, str]]:
        """All that is stale once it has landed in this repo."""
        fresh = {(repo, blob.path) for entry in self.entries[:1] for blob in entry.blobs}
        return [stale for stale in self.stale if stale not in fresh]


class Grouping(Enum):
    """How firmly the changes of a group belong together."""

    LOOSE = "in one repo where they fit in one"
    MODEL = "always in one repo"
    SPLIT = "always in one repo, and worthless unless all land"
    PINNED = "in the group's home or nowhere"


@dataclass(eq=False, slots=True)
class ChangeGroup:
    """A folder's own files, or a split file's parts with their list last.

    `home` is tried first; with `insists`, even if it was full before. `settled` changes are on the Hub,
    and are sent again if the group has to move: a model folder, a split file, or a folder that `is_cut`
    over two commits only to fill the first. A group that `is_unit` goes in one commit if it can.
    """

    waiting: list[Change]
    grouping: Grouping = Grouping.LOOSE
    home: Repo | None = None
    insists: bool = False
    settled: list[Change] = field(default_factory=list)
    private_only: bool = False
    without_record: bool = False
    is_cut: bool = False
    is_unit: bool = False

    @property
    def stays_whole(self) -> bool:
        return self.grouping in (Grouping.MODEL, Grouping.SPLIT)

    @property
    def is_optional(self) -> bool:
        """A remark is worth neither a new repo nor a failed run."""
        return bool(self.waiting) and self.waiting[0].remarks is not None

    def text_of(self, changes: list[Change]) -> list[Change]:
        """What may go ahead of a large transfer. A model's config or a parts list is useless alone."""
        text = [change for change in changes if not change.is_lfs]
        return [] if (self.stays_whole or self.is_unit) and len(text) < len(changes) else text

    def needed_in(self, repo: Repo) -> list[Change]:
        strays = [change for change in self.settled if change.landed_in != repo]
        return strays + self.waiting if strays else self.waiting


@dataclass
class Work:
    """All that one chain has to take. `to_pack` has small files, each set with the repo that it updates."""

    groups: list[ChangeGroup] = field(default_factory=list)
    to_pack: list[tuple[Members, Repo | None]] = field(default_factory=list)
    next_shard_number: int = 0

    @property
    def has_any(self) -> bool:
        return bool(self.groups or self.to_pack)

    def entries(self) -> Iterator[Entry]:
        yield from (entry for group in self.groups for change in group.waiting for entry in change.entries)
        yield from (entry for members, _ in self.to_pack for entry in members.entries)
