"""The merge of a round's records, which says what each file's present version is.

The outcome depends on version numbers alone: never on the order of the records, and never on a clock.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import Any

from uploader.formats.attempts import Attempts, Origin, last_notes
from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import ASIDE, Entry, GitFile, Record, Tombstone
from uploader.lists import grouped

# A pod that was continued may merge before it finds that out. Its last versions are then late, and the one
# before them has to be there still.
VERSIONS_KEPT = 20


@dataclass
class Counts:
    """Sums over merged files. Those of two merges of different files add up.

    `by_claims` counts the files that have claims of just these origins, from the lowest version up.
    `by_pass` counts the paths that each attempt and number has recorded, and `by_repo` the current files.
    `shard_bytes` says how much of each shard the recorded lines cover.
    """

    by_claims: Counter[tuple[Origin, ...]] = field(default_factory=Counter)
    by_pass: Counter[tuple[str, int]] = field(default_factory=Counter)
    by_repo: Counter[Repo] = field(default_factory=Counter)
    shard_bytes: Counter[tuple[Repo, Blob]] = field(default_factory=Counter)

    def replacing(self, old: "Counts", new: "Counts") -> "Counts":
        sums = {name: own - vars(old)[name] + vars(new)[name] for name, own in vars(self).items()}
        return Counts(**sums)


class Merge:
    """Of any files, so long as those that have shared a path in a repo are merged together. All is by path.

    - `current`: the highest version, unless another file has `displaced` it in the repo. `split` has those of
      them that lie in parts, and `outdated` the packed versions that they have replaced.
    - `ties`: for a path in conflict, the versions that share the highest number.
    - `claims`: each attempt's last entry for the file as it is now, where that is not just the current one.
    - `removed`: the last tombstone. `forged` ones fit no recorded file, and therefore remove nothing.
    - `dead` versions have left the round. `dropped` ones no longer count, since their attempt was replaced or
      had been continued, and are still to be deleted. `past_versions` has the highest number of either.
    - `aside`: what was stored beside the round.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        tombstones: Iterable[Tombstone],
        attempts: Attempts,
        family_of: Callable[[Repo], str],
    ) -> None:
        self.current: dict[str, Entry] = {}
        self.displaced: dict[str, Entry] = {}
        self.ties: dict[str, list[Entry]] = {}
        self.removed: dict[str, Tombstone] = {}
        self.forged: dict[str, list[Tombstone]] = {}
        self.dead: dict[str, list[Entry]] = {}
        self.dropped: dict[str, list[Entry]] = {}
        self.past_versions: dict[str, int] = {}
        self.aside: dict[str, list[Entry]] = {}
        self._attempts, self._family_of = attempts, family_of
        self._at_target: dict[str, dict[str, Entry]] = defaultdict(dict)
        self._by_attempt: dict[str, dict[str, Entry]] = {}
        self._merge(self._living(entries, tombstones))
        self.claims = {path: self._claims(path) for path in self.ties.keys() | self._by_attempt.keys()}
        self.split = {path: entry for path, entry in self.current.items() if len(entry.blobs) > 1}
        self.outdated = grouped(filter(self._is_outdated, entries), attrgetter("path"))
        self.counts = self._count(entries)

    def at_target(self, family: str, target: str) -> Entry | None:
        return self._at_target[family].get(target)

    def _claims(self, path: str) -> list[Entry]:
        if path in self.ties:
            claims = [entry for entry in self.ties[path] if entry.path == path]
        elif path in self.current:
            sha256 = self.current[path].sha256
            claims = [entry for entry in self._by_attempt[path].values() if entry.sha256 == sha256]
        else:
            claims = []
        return sorted(claims, key=rank)

    def _is_outdated(self, entry: Entry) -> bool:
        current = self.current.get(entry.path)
        if not entry.span or not current:
            return False
        return current.version > entry.version and current.target == entry.target

    def _count(self, entries: Sequence[Entry]) -> Counts:
        counts = Counts()
        alone = Counter(entry.origin for path, entry in self.current.items() if path not in self.claims)
        counts.by_claims.update({(origin,): files for origin, files in alone.items()})
        counts.by_claims.update(tuple(entry.origin for entry in claims) for claims in self.claims.values())
        passes = {(entry.path, entry.origin.attempt, entry.origin.number) for entry in entries}
        counts.by_pass.update((attempt, number) for _, attempt, number in passes)
        counts.by_repo.update(entry.repo for entry in self.current.values())
        lines = {(entry.repo, entry.blobs[0], entry.target): entry.span for entry in entries if entry.span}
        for (repo, shard, _), span in lines.items():
            counts.shard_bytes[repo, shard] += span.length
        return counts

    def _living(self, entries: Sequence[Entry], tombstones: Iterable[Tombstone]) -> Iterator[Entry]:
        by_path = grouped(set(tombstones), attrgetter("path"))
        origins = {entry.origin for entry in entries if entry.version != ASIDE}
        void = {origin for origin in origins if not self._attempts.counts(origin)}
        doubtful: dict[str, list[Entry]] = {path: [] for path in by_path}
        doubtful.update((entry.path, []) for entry in entries if entry.origin in void)
        for entry in entries:
            if entry.path in doubtful:
                doubtful[entry.path].append(entry)
            else:
                yield entry
        for path, versions in doubtful.items():
            true = []
            for tombstone in sorted(by_path.get(path, ())):
                if _fits(tombstone, versions):
                    true.append(tombstone)
                else:
                    self.forged.setdefault(path, []).append(tombstone)
            if true and true[-1].version != ASIDE:
                self.removed[path] = true[-1]
                self.past_versions[path] = true[-1].version
            yield from self._sift(versions, true, void)

    def _sift(self, versions: list[Entry], tombstones: list[Tombstone], void: set[Origin]) -> Iterator[Entry]:
        """The versions of a path that count. One that was overwritten stays so if its successor goes."""
        later_hashes: set[str] = set()
        for _, same_version in groupby(sorted(versions, key=rank, reverse=True), attrgetter("version")):
            gone: set[str] = set()
            for entry in same_version:
                is_overwritten = entry.version != ASIDE and bool(later_hashes - {entry.sha256})
                if any(_removes(tombstone, entry) for tombstone in tombstones):
                    self.dead.setdefault(entry.path, []).append(entry)
                elif entry.origin in void and entry.version != ASIDE:
                    self.dropped.setdefault(entry.path, []).append(entry)
                elif is_overwritten:
                    self.dead.setdefault(entry.path, []).append(entry)
                else:
                    yield entry
                    continue
                if entry.version != ASIDE:
                    self.past_versions[entry.path] = max(entry.version, self.past_versions.get(entry.path, 0))
                if not self._attempts.is_late(entry.origin):
                    gone.add(entry.sha256)
            later_hashes |= gone

    def _merge(self, entries: Iterable[Entry]) -> None:
        contested: list[tuple[Entry, Entry]] = []
        for entry in entries:
            if entry.version == ASIDE:
                self.aside.setdefault(entry.path, []).append(entry)
                continue
            self._note_author(entry)
            targets = self._at_target[self._family_of(entry.repo)]
            for index, key in ((self.current, entry.path), (targets, entry.target)):
                rival = index.setdefault(key, entry)
                if rival is not entry:
                    contested.append((rival, entry))
                    if rank(entry) > rank(rival):
                        index[key] = entry
        for entry in {entry for pair in contested for entry in pair}:
            self._note_tie(entry)
        for path in {entry.path for pair in contested for entry in pair}:
            self._drop_if_displaced(self.current[path])
        self.ties = {
            path: sorted(set(tied), key=rank) for path, tied in self.ties.items() if path in self.current
        }

    def _note_author(self, entry: Entry) -> None:
        """Keeps each attempt's last version of the few paths that several attempts have recorded."""
        other = self.current.get(entry.path)
        if not other or (other.origin.attempt == entry.origin.attempt and entry.path not in self._by_attempt):
            return
        last = self._by_attempt.setdefault(entry.path, {other.origin.attempt: other})
        last[entry.origin.attempt] = max(entry, last.get(entry.origin.attempt, entry), key=rank)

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


def rank(entry: Entry) -> tuple[object, ...]:
    """Among equal versions any order serves, so long as every reader takes the same."""
    names = entry.path, entry.target, entry.artifact, not entry.origin.is_provisional, entry.origin
    return entry.version, entry.sha256, entry.repo, entry.blobs, entry.span or (), names, entry.revision


def attempts_of(records: Sequence[Record]) -> Attempts:
    entries = (entry for record in records for entry in record.entries)
    return Attempts(
        notes=(note for record in records for note in record.attempts),
        authors={entry.origin.attempt for entry in entries if entry.version != ASIDE},
        ended=(attempt for record in records for attempt in record.ended),
        closings=[closing for record in records for closing in record.closings],
    )


def merge_of(records: Sequence[Record], family_of: Callable[[Repo], str]) -> Merge:
    """All at once, and in memory."""
    entries = [entry for record in records for entry in record.entries]
    tombstones = (tombstone for record in records for tombstone in record.removed)
    return Merge(entries, tombstones, attempts_of(records), family_of)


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
