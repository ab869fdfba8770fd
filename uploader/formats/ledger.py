"""The ledger: the merge of all records of a round, which says what each file's present version is.

The outcome depends on version numbers alone: never on the order of the records, and never on a clock.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from uploader.formats.blobs import Repo
from uploader.formats.record import ASIDE, Entry, Record, Reroute


class Ledger:
    """The round as its records tell it.

    `current` has each path's highest version, unless a higher one took its place in the repo. `ties` has,
    for each path in conflict, the versions that share the highest number.
    """

    def __init__(self, records: Sequence[Record], family_of: Callable[[Repo], str]) -> None:
        self.records = records
        self.discards = {path: size for record in records for path, size in record.discards.items()}
        self.reroutes: list[Reroute] = sorted({reroute for record in records for reroute in record.reroutes})
        self.current: dict[str, Entry] = {}
        self.ties: dict[str, list[Entry]] = {}
        self.aside: list[Entry] = []
        self._family_of = family_of
        self._at_target: dict[str, dict[str, Entry]] = defaultdict(dict)
        self._displaced: dict[str, int] = {}
        self._merge(entry for record in records for entry in record.entries)

    def at_target(self, family: str, target: str) -> Entry | None:
        return self._at_target[family].get(target)

    def rivals_aside(self) -> list[Entry]:
        """The versions that `--keep-going` stored aside, and that have not become current since."""
        return [
            e for e in self.aside if e.path not in self.current or self.current[e.path].sha256 != e.sha256
        ]

    def knows(self, path: str) -> bool:
        return path in self.current or path in self._displaced

    def next_version(self, path: str, family: str, target: str) -> int:
        known = (self.current.get(path), self.at_target(family, target))
        return 1 + max(self._displaced.get(path, 0), *(entry.version if entry else 0 for entry in known))

    def _merge(self, entries: Iterable[Entry]) -> None:
        contested: list[tuple[Entry, Entry]] = []
        for entry in entries:
            if entry.version == ASIDE:
                self.aside.append(entry)
                continue
            targets = self._at_target[self._family_of(entry.repo)]
            for index, key in ((self.current, entry.path), (targets, entry.target)):
                rival = index.setdefault(key, entry)
                if rival is not entry:
                    contested.append((rival, entry))
                    if _rank(entry) > _rank(rival):
                        index[key] = entry
        for entry in {entry for pair in contested for entry in pair}:
            self._note_tie(entry)
        for path in {entry.path for pair in contested for entry in pair}:
            self._drop_if_displaced(self.current[path])
        self.ties = {
            path: sorted(set(tied), key=_rank) for path, tied in self.ties.items() if path in self.current
        }

    def _note_tie(self, entry: Entry) -> None:
        newest = self.current[entry.path]
        if entry.version < newest.version:
            return
        for winner in (newest, self._at_target[self._family_of(entry.repo)][entry.target]):
            if (
                winner.version == entry.version == self.current[winner.path].version
                and winner.sha256 != entry.sha256
            ):
                for path in (entry.path, winner.path):
                    self.ties.setdefault(path, []).extend((entry, winner))

    def _drop_if_displaced(self, entry: Entry) -> None:
        winner = self._at_target[self._family_of(entry.repo)][entry.target]
        if winner.version > entry.version and winner.sha256 != entry.sha256:
            self._displaced[entry.path] = self.current.pop(entry.path).version


def _rank(entry: Entry) -> tuple[object, ...]:
    """Among equal versions any order serves, so long as every reader takes the same."""
    names = entry.path, entry.target, entry.artifact
    return entry.version, entry.sha256, entry.repo, entry.blobs, entry.span or (), names, entry.revision


def merged(records: Iterable[Record]) -> Record:
    """One record that tells what several did, less the plain versions that a later one replaced."""
    whole = Record()
    for record in records:
        whole.entries += record.entries
        whole.discards |= record.discards
        whole.reroutes += record.reroutes
    newest: dict[tuple[str, str, Repo], int] = defaultdict(int)
    for entry in whole.entries:
        key = entry.path, entry.target, entry.repo
        newest[key] = max(newest[key], entry.version)
    # Packed entries all stay: together they are the index of their shard.
    kept = (e for e in whole.entries if e.span or e.version == newest[e.path, e.target, e.repo])
    return Record(list(dict.fromkeys(kept)), whole.discards, sorted(set(whole.reroutes)))
