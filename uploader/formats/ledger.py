"""The ledger: the merge of all records of a round, which says what each file's present version is.

The outcome depends on version numbers alone: never on the order of the records, and never on a clock.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import Any

from uploader.formats.blobs import Repo
from uploader.formats.record import ASIDE, Entry, FileSet, GitFile, Record, Reroute, Tombstone
from uploader.lists import grouped
from uploader.threads import chunks


class Ledger:
    """The round as its records tell it.

    `current` has each path's highest version, unless another file has `displaced` it in the repo. `ties` has,
    for each path in conflict, the versions that share the highest number. `removed` has the last tombstone of
    each path, and `forged` the tombstones that fit no recorded file and therefore remove nothing.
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
        self.displaced: dict[str, Entry] = {}
        self.in_git = _last_in_git(file for record in records for file in record.in_git)
        self.seals = [seal for record in records for seal in record.seals]
        self.lifted = {each for record in records for each in record.lifted}
        failures = {failure for record in records for failure in record.failures}
        self.failures = sorted(failure for failure in failures if failure.id not in self.lifted)
        self.removed: dict[str, Tombstone] = {}
        self.forged: list[Tombstone] = []
        self.dead: list[Entry] = []
        self._merge(self._living(entry for record in records for entry in record.entries))

    @cached_property
    def file_sets(self) -> set[FileSet]:
        return file_sets(self.current.values())

    def has_removed(self, path: str) -> bool:
        return path in self.removed and path not in self.current

    def version_of(self, path: str) -> int:
        """The highest that the path has had, or 0."""
        known = (self.current.get(path), self.displaced.get(path), self.removed.get(path))
        return max(each.version if each else 0 for each in known)

    def at_target(self, family: str, target: str) -> Entry | None:
        return self._at_target[family].get(target)

    def rivals_aside(self) -> list[Entry]:
        """The versions that `--keep-going` stored aside, and that have not become current since."""
        return [
            e for e in self.aside if e.path not in self.current or self.current[e.path].sha256 != e.sha256
        ]

    def standing_entries(self) -> Iterator[Entry]:
        """All whose bytes the round needs: the current ones, their rivals, and those stored aside."""
        return chain(self.current.values(), self.aside, *self.ties.values())

    def knows(self, path: str) -> bool:
        return path in self.current or path in self.displaced or path in self.removed

    def next_version(self, path: str, family: str, target: str) -> int:
        rival = self.at_target(family, target)
        return 1 + max(self.version_of(path), rival.version if rival else 0)

    def _living(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        tombstones: dict[str, set[Tombstone]] = defaultdict(set)
        for tombstone in (tombstone for record in self.records for tombstone in record.removed):
            tombstones[tombstone.path].add(tombstone)
        doubtful: dict[str, list[Entry]] = {path: [] for path in tombstones}
        for entry in entries:
            if entry.path in doubtful:
                doubtful[entry.path].append(entry)
            else:
                yield entry
        for path, versions in doubtful.items():
            true = sorted(tombstone for tombstone in tombstones[path] if _fits(tombstone, versions))
            self.forged += sorted(tombstones[path].difference(true))
            if true and true[-1].version != ASIDE:
                self.removed[path] = true[-1]
            for entry in versions:
                if any(_removes(tombstone, entry) for tombstone in true):
                    self.dead.append(entry)
                else:
                    yield entry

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
            self.displaced[entry.path] = self.current.pop(entry.path)


def _last_in_git(files: Iterable[GitFile]) -> dict[str, GitFile]:
    return {file.path: file for file in sorted(files)}


def _removes(tombstone: Tombstone, entry: Entry) -> bool:
    """Other bytes under the same version are another writer's, which the remover had not seen."""
    is_named = (entry.version, entry.sha256) == (tombstone.version, tombstone.sha256)
    return is_named or ASIDE < entry.version < tombstone.version


def _fits(tombstone: Tombstone, versions: list[Entry]) -> bool:
    """It names a recorded version, or could hide nothing: a merge drops versions that were replaced."""
    return not versions or any(
        entry.version > tombstone.version
        or (entry.version, entry.sha256) == (tombstone.version, tombstone.sha256)
        for entry in versions
    )


def file_sets(files: Iterable[Entry]) -> set[FileSet]:
    """What a seal says of these files."""
    counts: Counter[str] = Counter()
    digests: dict[str, Any] = defaultdict(hashlib.sha256)
    for some in chunks(sorted(files, key=attrgetter("path")), 1000):
        for by, entries in grouped(some, attrgetter("by")).items():
            counts[by] += len(entries)
            text = "".join([f"{entry.path}\0{entry.sha256}\0" for entry in entries])
            digests[by].update(text.encode(errors="surrogatepass"))
    return {FileSet(by, count, digests[by].hexdigest()[:24]) for by, count in counts.items()}


def _rank(entry: Entry) -> tuple[object, ...]:
    """Among equal versions any order serves, so long as every reader takes the same."""
    names = entry.path, entry.target, entry.artifact, entry.by, not entry.is_provisional
    return entry.version, entry.sha256, entry.repo, entry.blobs, entry.span or (), names, entry.revision


def merged(records: Iterable[Record]) -> Record:
    """One record that tells what several did, less what later versions, seals and lifts have replaced."""
    whole = Record()
    for record in records:
        whole.entries += record.entries
        whole.discards |= record.discards
        whole.reroutes += record.reroutes
        whole.removed += record.removed
        whole.seals += record.seals
        whole.failures += record.failures
        whole.lifted += record.lifted
        whole.in_git += record.in_git
        whole.params |= record.params
    newest: dict[tuple[str, str, Repo], int] = defaultdict(int)
    for entry in whole.entries:
        key = entry.path, entry.target, entry.repo
        newest[key] = max(newest[key], entry.version)
    # Packed entries all stay: together they are the index of their shard.
    kept = (e for e in whole.entries if e.span or e.version == newest[e.path, e.target, e.repo])
    lifted = set(whole.lifted)
    return Record(
        list(dict.fromkeys(kept)),
        whole.discards,
        sorted(set(whole.reroutes)),
        sorted(set(whole.removed)),
        list({seal.by: seal for seal in sorted(whole.seals)}.values()),
        sorted({failure for failure in whole.failures if failure.id not in lifted}),
        sorted(lifted),
        whole.params,
        list(_last_in_git(whole.in_git).values()),
    )
