"""The ledger: the merge of all records of a round, kept in tables.

formats/merge.py has the rules. A new ledger applies them, a batch at a time, only to the files that differ
from those of the ledger before it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from operator import attrgetter

from uploader.formats.attempts import Attempt, Attempts
from uploader.formats.blobs import Repo
from uploader.formats.merge import Counts, Merge, attempts_of, rank
from uploader.formats.older_records import OlderRecord, notes_for_older
from uploader.formats.record import ASIDE, Entry, GitFile, Tombstone
from uploader.index.table import MOST_ROWS_IN_A_PAGE, Table, table_of_paths
from uploader.index.versions import IndexedRecord, Versions, without_entries
from uploader.lists import chunks, grouped

FamilyOf = Callable[[Repo], str]


@dataclass
class Share:
    """How many files an attempt has, and how many of those are provisional."""

    files: int = 0
    provisional: int = 0


@dataclass
class Merged:
    """What `Merge` tells under the same names, for all files."""

    current: Table[Entry] = field(default_factory=Table)
    displaced: Table[Entry] = field(default_factory=Table)
    split: Table[Entry] = field(default_factory=Table)
    outdated: Table[list[Entry]] = field(default_factory=Table)
    ties: Table[list[Entry]] = field(default_factory=Table)
    claims: Table[list[Entry]] = field(default_factory=Table)
    removed: Table[Tombstone] = field(default_factory=Table)
    forged: Table[list[Tombstone]] = field(default_factory=Table)
    dead: Table[list[Entry]] = field(default_factory=Table)
    dropped: Table[list[Entry]] = field(default_factory=Table)
    past_versions: Table[int] = field(default_factory=Table)
    aside: Table[list[Entry]] = field(default_factory=Table)

    def copy(self) -> "Merged":
        return Merged(**{name: table.copy() for name, table in vars(self).items()})

    def replace(self, old: Merge, new: Merge) -> None:
        for name, table in vars(self).items():
            rows = getattr(new, name)
            for path in sorted(getattr(old, name).keys() - rows.keys()):
                del table[path]
            table.put_all(rows.items())


class Ledger:
    """The round as its records tell it. It never changes: `with_records` gives the next one.

    `records` are outlines, and the entries lie in `versions`.
    """

    def __init__(
        self,
        indexed: Sequence[IndexedRecord],
        versions: Versions,
        merged: Merged,
        counts: Counts,
        family_of: FamilyOf,
    ) -> None:
        self.indexed, self.versions, self.merged, self.counts = indexed, versions, merged, counts
        self.current, self.ties, self.removed = merged.current, merged.ties, merged.removed
        self.records = [record.outline for record in indexed]
        self.attempts = attempts_of(self.records)
        self.closings = [closing for record in self.records for closing in record.closings]
        self.reroutes = sorted({reroute for record in self.records for reroute in record.reroutes})
        self._commits = {record.number: record.commit for record in indexed}
        self._family_of = family_of

    @classmethod
    def empty(cls, family_of: FamilyOf) -> "Ledger":
        return cls([], Versions(), Merged(), Counts(), family_of)

    def with_records(self, records: Sequence[IndexedRecord], versions: Versions) -> "Ledger":
        """The ledger of just these records. `versions` has their entries, and may have others."""
        outlines = [record.outline for record in records]
        if any(isinstance(outline, OlderRecord) for outline in outlines):
            records = [*records, without_entries(notes_for_older(outlines, self._family_of))]
        new = Ledger(records, versions.copy(), self.merged.copy(), self.counts, self._family_of)
        done: set[str] = set()
        for batch in chunks(_paths_that_differ(self, new), MOST_ROWS_IN_A_PAGE):
            paths, before, after = _with_rivals([path for path in batch if path not in done], self, new)
            done.update(paths.difference(batch))
            old_merge, new_merge = self._merge(paths, before), new._merge(paths, after)
            new.merged.replace(old_merge, new_merge)
            new.counts = new.counts.replacing(old_merge.counts, new_merge.counts)
        return new

    @cached_property
    def discards(self) -> dict[str, int]:
        """The size of each file that a rule has given up."""
        files = sorted(file for record in self.records for file in record.discards)
        return {file.path: file.size for file in files if file.attempt not in self.attempts.replaced}

    @cached_property
    def in_git(self) -> dict[str, GitFile]:
        files = sorted(file for record in self.records for file in record.in_git)
        return {file.path: file for file in files if file.attempt not in self.attempts.replaced}

    def entries(self) -> Iterator[Entry]:
        """Every version that any record names."""
        return chain.from_iterable(map(self.entries_of, self.versions.by_path))

    def entries_of(self, path: str) -> list[Entry]:
        entries = []
        for number, entry in self.versions.by_path.get(path) or ():
            commit = self._commits.get(number)
            if commit and not entry.revision and not entry.repo.is_bucket:
                entries.append(entry.at(entry.repo, commit))
            elif commit is not None:
                entries.append(entry)
        return entries

    def entries_at(self, target: str) -> list[Entry]:
        """Every version that has had this path in a repo."""
        paths = self.versions.by_target.get(target) or ()
        return [entry for path in paths for entry in self.entries_of(path) if entry.target == target]

    def tombstones(self) -> Iterator[Tombstone]:
        return chain.from_iterable(record.removed for record in self.records)

    def aside(self) -> Iterator[Entry]:
        return chain.from_iterable(self.merged.aside.values())

    def dead(self) -> Iterator[Entry]:
        return chain.from_iterable(self.merged.dead.values())

    def dropped(self) -> Iterator[Entry]:
        return chain.from_iterable(self.merged.dropped.values())

    def is_past(self, entry: Entry) -> bool:
        """Whether a version is dead or dropped."""
        dead, dropped = self.merged.dead.get(entry.path), self.merged.dropped.get(entry.path)
        return entry in (dead or ()) or entry in (dropped or ())

    def claims(self, path: str) -> list[Entry]:
        """For each attempt that has a part in the file as it is now, its last entry."""
        if self.merged.claims and path in self.merged.claims:
            return self.merged.claims[path]
        current = self.current.get(path)
        return [current] if current else []

    @cached_property
    def shares(self) -> dict[str, Share]:
        """Of each live attempt."""
        shares = {}
        for attempt in self.attempts.live.values():
            share, lineage = Share(), attempt.lineage
            for origins, files in self.counts.by_claims.items():
                own = [origin for origin in origins if origin.attempt in lineage]
                if own:
                    share.files += files
                if own and own[-1].is_provisional:
                    share.provisional += files
            shares[attempt.id] = share
        return shares

    def landed(self, note: Attempt) -> int:
        """How many files of the note's pass are recorded."""
        return self.counts.by_pass[note.id, note.number]

    def has_removed(self, path: str) -> bool:
        """Whether the path has left the round: by a tombstone, or with its attempt."""
        return path in self.merged.past_versions and path not in self.current

    def version_of(self, path: str) -> int:
        """The highest that the path has had, or 0."""
        living = self.current.get(path) or self.merged.displaced.get(path)
        return max(living.version if living else 0, self.merged.past_versions.get(path) or 0)

    def at_target(self, family: str, target: str) -> Entry | None:
        """The newest version that counts at a path in a family's repos."""
        living = []
        for entry in self.entries_at(target):
            if entry.version != ASIDE and self._family_of(entry.repo) == family and not self.is_past(entry):
                living.append(entry)
        return max(living, key=rank) if living else None

    def rivals_aside(self) -> list[Entry]:
        """The versions that `--keep-going` stored aside, and that have not become current since."""
        rivals = []
        for entry in self.aside():
            current = self.current.get(entry.path)
            if not current or current.sha256 != entry.sha256:
                rivals.append(entry)
        return rivals

    def standing_entries(self) -> Iterator[Entry]:
        """All whose bytes the round needs: the current ones, their rivals, and those stored aside."""
        return chain(self.current.values(), self.aside(), *self.ties.values())

    def knows(self, path: str) -> bool:
        return path in self.current or path in self.merged.displaced or path in self.merged.past_versions

    @cached_property
    def _tombstones_by_path(self) -> dict[str, list[Tombstone]]:
        return grouped(self.tombstones(), attrgetter("path"))

    def _merge(self, paths: set[str], entries: list[Entry]) -> Merge:
        tombstones = (each for path in paths for each in self._tombstones_by_path.get(path, ()))
        return Merge(entries, tombstones, self.attempts, self._family_of)


def _paths_that_differ(old: Ledger, new: Ledger) -> Iterator[str]:
    """In order: those of each record that has come or gone, or whose entries count otherwise now."""

    def weight(attempts: Attempts, record: IndexedRecord) -> list[tuple[bool, bool]]:
        origins = (entry.origin for entry in record.outline.entries if entry.version != ASIDE)
        return [(attempts.counts(origin), attempts.is_late(origin)) for origin in origins]

    paths = table_of_paths(())
    for ledger, other in ((old, new), (new, old)):
        same = {(record.number, record.commit) for record in other.indexed}
        for record in ledger.indexed:
            is_in_both = (record.number, record.commit) in same
            if not is_in_both or weight(old.attempts, record) != weight(new.attempts, record):
                paths.put_all((path, None) for path in ledger.versions.paths_of(record.number))
            if not is_in_both:
                paths.put_all((tombstone.path, None) for tombstone in record.outline.removed)
    return iter(paths)


def _with_rivals(batch: list[str], old: Ledger, new: Ledger) -> tuple[set[str], list[Entry], list[Entry]]:
    """The paths and all that share a place in a repo with one of them; and their entries in each ledger."""
    paths, waiting = set(batch), list(batch)
    before: list[Entry] = []
    after: list[Entry] = []
    for path in waiting:
        earlier, later = old.entries_of(path), new.entries_of(path)
        before += earlier
        after += later
        for entry in earlier + later:
            if new.versions.by_target.get(entry.target) == (path,):
                continue
            for rival in old.entries_at(entry.target) + new.entries_at(entry.target):
                if rival.path not in paths:
                    paths.add(rival.path)
                    waiting.append(rival.path)
    return paths, before, after
