"""Every version of every file that a round's records name."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import NamedTuple

from uploader.formats.older_records import OlderRecord
from uploader.formats.record import ASIDE, Entry, Record
from uploader.index.table import MOST_ROWS_IN_A_PAGE, Table
from uploader.lists import chunks


class IndexedRecord(NamedTuple):
    """A record whose entries are in `Versions`, under its `number`.

    The `outline` is the record with only one entry for each origin, repo and commit that it names. `commit`
    stands in for the one that added the record, which the record cannot name, and is empty if not known.
    """

    number: int
    outline: Record
    commit: str = ""


def without_entries(record: Record) -> IndexedRecord:
    """For a record that has only notes."""
    return IndexedRecord(0, record)


@dataclass
class Versions:
    """`by_path` has each entry with its record's number, and `by_record` each record's paths.

    `by_target` has, for a path in a repo, the files that have ever lain there.
    """

    by_path: Table[tuple[tuple[int, Entry], ...]] = field(default_factory=Table)
    by_record: Table[None] = field(default_factory=Table)
    by_target: Table[tuple[str, ...]] = field(default_factory=Table)

    def copy(self) -> "Versions":
        return Versions(self.by_path.copy(), self.by_record.copy(), self.by_target.copy())

    def add(self, number: int, record: Record) -> IndexedRecord:
        for entries in chunks(sorted(record.entries, key=attrgetter("path")), MOST_ROWS_IN_A_PAGE):
            versions: dict[str, tuple[tuple[int, Entry], ...]] = {}
            for entry in entries:
                known = versions.get(entry.path) or self.by_path.get(entry.path) or ()
                versions[entry.path] = (*known, (number, entry))
            self.by_path.put_all(versions.items())
            self.by_record.put_all((f"{number}/{path}", None) for path in versions)
        note_targets(self.by_target, sorted(record.entries, key=attrgetter("target")))
        return IndexedRecord(number, _outline(record))

    def remove(self, number: int) -> None:
        for path in self.paths_of(number):
            del self.by_record[f"{number}/{path}"]
            staying = tuple(version for version in self.by_path[path] if version[0] != number)
            if staying:
                self.by_path[path] = staying
            else:
                del self.by_path[path]

    def paths_of(self, number: int) -> Iterator[str]:
        return (key.partition("/")[2] for key in self.by_record.below(str(number)))


def note_targets(by_target: Table[tuple[str, ...]], entries: Iterable[Entry]) -> None:
    for some in chunks(entries, MOST_ROWS_IN_A_PAGE):
        new: dict[str, tuple[str, ...]] = {}
        for entry in some:
            paths = new.get(entry.target) or by_target.get(entry.target) or ()
            if entry.path not in paths:
                new[entry.target] = (*paths, entry.path)
        by_target.put_all(new.items())


def _outline(record: Record) -> Record:
    if isinstance(record, OlderRecord):
        return record  # Its seals mean something only beside all of its entries.
    samples = {(e.origin, e.repo, e.revision, e.version == ASIDE): e for e in record.entries}
    return replace(record, entries=list(samples.values()))
