"""The ledger: the merge of all records of a round, which says what each file's present version is.

The outcome depends on version numbers alone: never on the order of the records, and never on a clock.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby
from operator import attrgetter
from typing import Any

from uploader.formats.attempts import Attempts, Origin, last_notes
from uploader.formats.blobs import Repo
from uploader.formats.record import ASIDE, Entry, GitFile, Record, Reroute, Tombstone

# A pod that was continued may merge before it finds that out. Its last versions are then late, and the one
# before them has to be there still.
VERSIONS_KEPT = 20


@dataclass
class Share:
    """How many files an attempt has, and how many of those are provisional."""

    files: int = 0
    provisional: int = 0

    def add(self, origin: Origin, files: int) -> None:
        self.files += files
        if origin.is_provisional:
            self.provisional += files


class Ledger:
    """The round as its records tell it. It never changes.

    `current` has each path's highest version, unless another file has `displaced` it in the repo. `ties` has,
    for each path in conflict, the versions that share the highest number. `removed` has the last tombstone of
    each path, and `forged` the tombstones that fit no recorded file and therefore remove nothing.

    `dead` versions have left the round. `dropped` ones no longer count, since their attempt was replaced or
    had been continued, and are still to be deleted.
    """

    def __init__(self, records: Sequence[Record], family_of: Callable[[Repo], str]) -> None:
        self.records = records
        self._origins = {entry.origin for entry in self.entries() if entry.version != ASIDE}
        self.closings = [closing for record in records for closing in record.closings]
        self.attempts = Attempts(
            notes=(note for record in records for note in record.attempts),
            authors={origin.attempt for origin in self._origins},
            ended=(attempt for record in records for attempt in record.ended),
            closings=self.closings,
        )
        replaced = self.attempts.replaced
        discards = sorted(file for record in records for file in record.discards)
        self.discards = {file.path: file.size for file in discards if file.attempt not in replaced}
        in_git = sorted(file for record in records for file in record.in_git)
        self.in_git = {file.path: file for file in in_git if file.attempt not in replaced}
        self.reroutes: list[Reroute] = sorted({reroute for record in records for reroute in record.reroutes})
        self.current: dict[str, Entry] = {}
        self.ties: dict[str, list[Entry]] = {}
        self.aside: list[Entry] = []
        self.displaced: dict[str, Entry] = {}
        self.removed: dict[str, Tombstone] = {}
        self.forged: list[Tombstone] = []
        self.dead: list[Entry] = []
        self.dropped: list[Entry] = []
        self._family_of = family_of
        self._at_target: dict[str, dict[str, Entry]] = defaultdict(dict)
        self._past_versions: dict[str, int] = {}
        self._by_attempt: dict[str, dict[str, Entry]] = {}
        self._merge(self._living())

    def entries(self) -> Iterator[Entry]:
        """Every version that any record names."""
        return chain.from_iterable(record.entries for record in self.records)

    def tombstones(self) -> Iterator[Tombstone]:
        return chain.from_iterable(record.removed for record in self.records)

    def claims(self, path: str) -> list[Entry]:
        """For each attempt that has a part in the file as it is now, its last entry."""
        if path in self.ties:
            return [entry for entry in self.ties[path] if entry.path == path]
        if not (current := self.current.get(path)):
            return []
        if path not in self._by_attempt:
            return [current]
        return [entry for entry in self._by_attempt[path].values() if entry.sha256 == current.sha256]

    @cached_property
    def shares(self) -> dict[str, Share]:
        """Of each live attempt."""
        shared = self.ties.keys() | self._by_attempt.keys()
        alone = Counter(entry.origin for path, entry in self.current.items() if path not in shared)
        shares = {attempt: Share() for attempt in self.attempts.live}
        heirs: dict[str, list[str]] = defaultdict(list)
        for attempt in self.attempts.live.values():
            for author in attempt.lineage:
                heirs[author].append(attempt.id)
        for origin, files in alone.items():
            for heir in heirs[origin.attempt]:
                shares[heir].add(origin, files)
        for path in shared:
            last: dict[str, Origin] = {}
            for claim in sorted(self.claims(path), key=attrgetter("version")):
                last.update(dict.fromkeys(heirs[claim.origin.attempt], claim.origin))
            for heir, origin in last.items():
                shares[heir].add(origin, 1)
        return shares

    @cached_property
    def landed(self) -> dict[str, int]:
        """For each attempt whose last note foresees files, how many of that pass are recorded."""
        passes = {(note.id, note.number) for note in self.attempts.latest.values() if note.files}
        paths: dict[str, set[str]] = {attempt: set() for attempt, _ in passes}
        origins = {origin for origin in self._origins if (origin.attempt, origin.number) in passes}
        if origins:
            for entry in self.entries():
                if entry.origin in origins:
                    paths[entry.origin.attempt].add(entry.path)
        return {attempt: len(some) for attempt, some in paths.items()}

    def has_removed(self, path: str) -> bool:
        """Whether the path has left the round: by a tombstone, or with its attempt."""
        return path in self._past_versions and path not in self.current

    def version_of(self, path: str) -> int:
        """The highest that the path has had, or 0."""
        living = self.current.get(path) or self.displaced.get(path)
        return max(living.version if living else 0, self._past_versions.get(path, 0))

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
        return path in self.current or path in self.displaced or path in self._past_versions

    def next_version(self, path: str, family: str, target: str) -> int:
        rival = self.at_target(family, target)
        return 1 + max(self.version_of(path), rival.version if rival else 0)

    def _living(self) -> Iterator[Entry]:
        tombstones: dict[str, set[Tombstone]] = defaultdict(set)
        for tombstone in self.tombstones():
            tombstones[tombstone.path].add(tombstone)
        doubtful: dict[str, list[Entry]] = {path: [] for path in tombstones}
        void = {origin for origin in self._origins if not self.attempts.counts(origin)}
        if void:
            doubtful.update((entry.path, []) for entry in self.entries() if entry.origin in void)
        for entry in self.entries():
            if entry.path in doubtful:
                doubtful[entry.path].append(entry)
            else:
                yield entry
        for path, versions in doubtful.items():
            true = sorted(tombstone for tombstone in tombstones[path] if _fits(tombstone, versions))
            self.forged += sorted(tombstones[path].difference(true))
            if true and true[-1].version != ASIDE:
                self.removed[path] = true[-1]
                self._past_versions[path] = true[-1].version
            yield from self._sift(versions, true, void)

    def _sift(self, versions: list[Entry], tombstones: list[Tombstone], void: set[Origin]) -> Iterator[Entry]:
        """The versions of a path that count. One that was overwritten stays so if its successor goes."""
        later_hashes: set[str] = set()
        for _, same_version in groupby(sorted(versions, key=_rank, reverse=True), attrgetter("version")):
            gone: set[str] = set()
            for entry in same_version:
                is_overwritten = entry.version != ASIDE and bool(later_hashes - {entry.sha256})
                if any(_removes(tombstone, entry) for tombstone in tombstones):
                    self.dead.append(entry)
                elif entry.origin in void:
                    self.dropped.append(entry)
                elif is_overwritten:
                    self.dead.append(entry)
                else:
                    yield entry
                    continue
                if entry.version != ASIDE:
                    self._past_versions[entry.path] = max(
                        entry.version, self._past_versions.get(entry.path, 0)
                    )
                if not self.attempts.is_late(entry.origin):
                    gone.add(entry.sha256)
            later_hashes |= gone

    def _merge(self, entries: Iterable[Entry]) -> None:
        contested: list[tuple[Entry, Entry]] = []
        for entry in entries:
            if entry.version == ASIDE:
                self.aside.append(entry)
                continue
            self._note_author(entry)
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

    def _note_author(self, entry: Entry) -> None:
        """Keeps each attempt's last version of the few paths that several attempts have recorded."""
        other = self.current.get(entry.path)
        if not other or (other.origin.attempt == entry.origin.attempt and entry.path not in self._by_attempt):
            return
        last = self._by_attempt.setdefault(entry.path, {other.origin.attempt: other})
        last[entry.origin.attempt] = max(entry, last.get(entry.origin.attempt, entry), key=_rank)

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


def _removes(tombstone: Tombstone, entry: Entry) -> bool:
    """Other bytes under the same version are another writer's, which the remover had not seen."""
    if tombstone.attempt not in ("", entry.origin.attempt):
        return False
    is_named = (entry.version, entry.sha256) == (tombstone.version, tombstone.sha256)
    return is_named or ASIDE < entry.version < tombstone.version


def _fits(tombstone: Tombstone, versions: list[Entry]) -> bool:
    """It names a recorded version, or could hide nothing: a merge drops versions that were replaced."""
    concerned = [entry for entry in versions if tombstone.attempt in ("", entry.origin.attempt)]
    return not concerned or any(
        entry.version > tombstone.version
        or (entry.version, entry.sha256) == (tombstone.version, tombstone.sha256)
        for entry in concerned
    )


def _rank(entry: Entry) -> tuple[object, ...]:
    """Among equal versions any order serves, so long as every reader takes the same."""
    names = entry.path, entry.target, entry.artifact, not entry.origin.is_provisional, entry.origin
    return entry.version, entry.sha256, entry.repo, entry.blobs, entry.span or (), names, entry.revision


def merged(records: Iterable[Record]) -> Record:
    """One record that tells what several did, less what an attempt has long replaced of its own."""
    whole = Record()
    for record in records:
        whole.entries += record.entries
        whole.attempts += record.attempts
        whole.discards += record.discards
        whole.in_git += record.in_git
        whole.reroutes += record.reroutes
        whole.removed += record.removed
        whole.closings += [closing for closing in record.closings if closing not in whole.closings]
        whole.ended += record.ended
        whole.spread = max(whole.spread, record.spread)
        for name, value in record.unknown.items():
            whole.unknown[name] = _joined(whole.unknown.get(name), value)
    newest: dict[tuple[str, str, Repo, str], int] = defaultdict(int)
    for entry in whole.entries:
        newest[_slot(entry)] = max(newest[_slot(entry)], entry.version)
    # Packed entries all stay: together they are the index of their shard.
    kept = (e for e in whole.entries if e.span or e.version > newest[_slot(e)] - VERSIONS_KEPT)
    in_git: dict[tuple[str, str], GitFile] = {
        (file.path, file.attempt): file for file in sorted(whole.in_git)
    }
    return Record(
        entries=list(dict.fromkeys(kept)),
        attempts=list(last_notes(whole.attempts).values()),
        discards=sorted(set(whole.discards)),
        in_git=list(in_git.values()),
        reroutes=sorted(set(whole.reroutes)),
        removed=sorted(set(whole.removed)),
        closings=whole.closings,
        ended=sorted(set(whole.ended)),
        spread=whole.spread,
        unknown=whole.unknown,
    )


def _slot(entry: Entry) -> tuple[str, str, Repo, str]:
    return entry.path, entry.target, entry.repo, entry.origin.attempt


def _joined(one: Any, other: Any) -> Any:
    """Two values of a field that this release does not know: lists are joined, and objects key by key."""
    if isinstance(one, list) and isinstance(other, list):
        return one + [item for item in other if item not in one]
    if isinstance(one, dict) and isinstance(other, dict):
        return one | {name: _joined(one.get(name), value) for name, value in other.items()}
    return other
