"""Takes files out of a round: deletes them at the head of their repos, and leaves tombstones in the records.

What is deleted follows from the caller's list and the recorded entries, never from a tombstone. A file's
tombstone is written with its last deletion or after it, so after a crash the same list is found again. In a
bucket it is written before, since no history stands in for a recorded file, and `lingering` finds the rest.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from operator import attrgetter

from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import ASIDE, Entry, Record, Tombstone
from uploader.hub.destination import View
from uploader.lists import chunks, grouped
from uploader.problems import ExitCode, Problem
from uploader.progress import Say
from uploader.remote.bookkeeping import commit_record, commit_to, homes_for_records
from uploader.remote.chains import ChainRepo
from uploader.remote.other_rounds import Place, place_of, places_of_other_rounds
from uploader.remote.round import RemoteRound
from uploader.remote.stale_lines import drop_lines
from uploader.round.ownership import Ownership
from uploader.text import counted

_DELETES_PER_COMMIT = 900
_PATHS_PER_COMMIT = 10_000
REPLACED = "its attempt was replaced"


@dataclass
class Removal:
    """`deletes` has, for each path, the files on the Hub that go with it. `warnings` name what stays.

    `lines` are those of packed files in shards that stay. `witnesses` stand for the versions in scratch of a
    path that a repo has too: scratch forgets them, and their tombstones would then fit nothing.
    """

    tombstones: dict[str, list[Tombstone]] = field(default_factory=dict)
    deletes: dict[str, list[tuple[Repo, Blob]]] = field(default_factory=dict)
    lines: set[Place] = field(default_factory=set)
    warnings: list[Problem] = field(default_factory=list)
    entries: dict[str, Entry] = field(default_factory=dict)
    witnesses: dict[str, list[Entry]] = field(default_factory=dict)
    done: list[str] = field(default_factory=list)
    commits: list[View] = field(default_factory=list)

    def slots_freed(self, paths: Iterable[str]) -> int:
        return sum(len(self.deletes[path]) for path in paths)

    def spare(self, repo: Repo, blob: Blob) -> None:
        """Another writer has replaced one of the files since the plan was made."""
        for path, files in self.deletes.items():
            if (repo, blob) in files:
                files.remove((repo, blob))
                self.warnings.append(_overwritten(repo, blob.path, path))


def plan_removal(remote: RemoteRound, entries: list[Entry], reason: str) -> Removal:
    """For `remove`: these paths go with every version and copy that the records know."""
    bars = tuple(sorted(remote.ledger.attempts.live))
    entries = [*_displaced_by(remote, entries), *entries]
    paths = {entry.path for entry in entries}
    leaving = {*entries, *chain.from_iterable(map(remote.ledger.entries_of, sorted(paths)))}
    tombstones = []
    for path, versions in grouped(leaving, attrgetter("path")).items():
        tombstones += [Tombstone(path, *last, reason, bars=bars) for last in _last_versions(versions)]
    return _planned(remote, leaving, tombstones, asks_every_round=True)


def plan_departure(
    ownership: Ownership, remote: RemoteRound, reasons: dict[str, str], dropped: list[Entry]
) -> Removal:
    """For an attempt: what it takes to let its own versions of these paths go, and the `dropped` files."""
    why = dict.fromkeys(dropped, REPLACED)
    for path, reason in sorted(reasons.items()):
        own = (entry for entry in remote.ledger.entries_of(path) if entry.origin.attempt in ownership.lineage)
        why.update(dict.fromkeys(own, reason))
    why |= dict.fromkeys(_displaced_by(remote, [e for e in why if e.path in reasons]), REPLACED)
    tombstones = []
    for (path, attempt), versions in grouped(why, attrgetter("path", "origin.attempt")).items():
        tombstones += [Tombstone(path, *last, why[versions[0]], attempt) for last in _last_versions(versions)]
    return _planned(remote, set(why), tombstones, asks_every_round=False)


def lingering(remote: RemoteRound) -> list[Entry]:
    """The files that have left the round, and that a crash has left in their buckets."""
    ledger = remote.ledger
    if not any(chain.type == "bucket" for chain in remote.chains):
        return []
    dead = (entry for entry in ledger.dead() if entry.repo.is_bucket and remote.names(entry.repo))
    return [
        entry for entry, held in remote.check(each for each in dead if ledger.has_removed(each.path)) if held
    ]


def _last_versions(versions: list[Entry]) -> list[tuple[int, str]]:
    newest = max(entry.version for entry in versions)
    return sorted({(entry.version, entry.sha256) for entry in versions if entry.version in (newest, ASIDE)})


def _planned(
    remote: RemoteRound, leaving: set[Entry], tombstones: list[Tombstone], *, asks_every_round: bool
) -> Removal:
    ledger, removal = remote.ledger, Removal(tombstones=grouped(sorted(tombstones), attrgetter("path")))
    removal.deletes = {path: [] for path in removal.tombstones}
    in_order = sorted(
        leaving, key=lambda entry: (entry.repo not in remote.scratch, entry.version, entry.sha256)
    )
    removal.entries = {entry.path: entry for entry in in_order}
    for entry in (each for each in in_order if each.repo in remote.scratch):
        if in_a_repo := [each for each in ledger.entries_of(entry.path) if each.repo not in remote.scratch]:
            last = max(in_a_repo, key=attrgetter("version"))
            blob = entry.blobs[0]._replace(path=last.target)
            witness = entry._replace(target=last.target).stored(last.repo, "", (blob,))
            removal.witnesses.setdefault(entry.path, []).append(witness)
    shared = (claim for path in removal.tombstones for claim in ledger.claims(path))
    staying = [entry for entry in (*ledger.standing_entries(), *shared) if entry not in leaving]
    # What lies in scratch only gets its tombstone: remote/emptying.py deletes it.
    leaving = {entry for entry in leaving if entry.repo not in remote.scratch}
    if not leaving:
        return removal
    with remote.looking_anew():
        theirs, removal.warnings = places_of_other_rounds(remote, leaving, asks_every_round=asks_every_round)
        _find_deletes(remote, leaving, staying, theirs, removal)
    return removal


def carry_out(remote: RemoteRound, removal: Removal, notes: Record, say: Say) -> None:
    """`notes` go into each record. `removal.done` grows as the commits land."""
    commit = partial(commit_to, remote, on_other_bytes=removal.spare, chosen_by=remote.ledger)
    in_history = {line for line in removal.lines if remote.destination(line[0]).traits.has_history}
    removal.commits += drop_lines(remote, lambda: in_history)
    by_holder: dict[Repo, list[str]] = defaultdict(list)
    for path in _left_after_scratch(remote, removal, notes, say):
        entry = removal.entries[path]
        by_holder[
            remote.scratch.chain_of(entry).first if entry.repo in remote.scratch else entry.repo
        ].append(path)
    for holder, paths in by_holder.items():
        for some in _portions(paths, removal):
            deletes: dict[Repo, list[Blob]] = defaultdict(list)
            for repo, blob in (each for path in some for each in removal.deletes[path]):
                deletes[repo].append(blob)
            record = replace(
                notes,
                removed=[each for path in some for each in removal.tombstones[path]],
                entries=[each for path in some for each in removal.witnesses.get(path, ())],
            )
            summary = f"remove {counted(len(some), 'file')}"
            is_home = remote.names(holder) and 0 < len(deletes[holder]) <= _DELETES_PER_COMMIT
            with_record = deletes.pop(holder) if is_home else []
            for repo, blobs in deletes.items():
                for part in chunks(blobs, _DELETES_PER_COMMIT):
                    removal.commits.append(commit(repo, None, list(part), summary))
            if with_record:
                removal.commits.append(commit(holder, record, with_record, summary))
            else:
                removal.commits.append(
                    _record_alone(remote, holder, record, [removal.entries[p] for p in some], say)
                )
            removal.done += some
    removal.commits += drop_lines(remote, lambda: removal.lines - in_history)


def _left_after_scratch(remote: RemoteRound, removal: Removal, notes: Record, say: Say) -> list[str]:
    """A file that only scratch has known gets its tombstone there, which takes no commit.

    Not so one that bars attempts, since that has to last.
    """
    own = (
        path
        for path, tombstones in removal.tombstones.items()
        if removal.entries[path].repo in remote.scratch
        and path not in removal.witnesses
        and not any(each.bars for each in tombstones)
    )
    for bound_for, paths in grouped(own, lambda path: remote.scratch.chain_of(removal.entries[path])).items():
        bucket, home = removal.entries[paths[0]].repo, remote.scratch.home_of(bound_for)
        if notes.ended or not remote.scratch.open(bucket, say):
            continue
        record = replace(notes, removed=[each for path in paths for each in removal.tombstones[path]])
        with remote.scratch.pausing(bucket, say):
            commit_to(
                remote, bucket, record, [], "remove files", remote.destination(bucket).new_budget(), home=home
            )
            removal.done += paths
    done = set(removal.done)
    return [path for path in removal.tombstones if path not in done]


def _displaced_by(remote: RemoteRound, entries: list[Entry]) -> list[Entry]:
    """The files whose places these have taken. Left behind, they would count again, without their bytes."""
    ledger, paths = remote.ledger, {entry.path for entry in entries}
    displaced = []
    for entry in ledger.merged.displaced.values():
        winner = ledger.at_target(remote.families.of_repo(entry.repo), entry.target)
        if winner and winner.path in paths:
            displaced.append(entry)
    return displaced


def _record_alone(remote: RemoteRound, holder: Repo, record: Record, entries: list[Entry], say: Say) -> View:
    """In the repo that held the files, if that has room. Elsewhere their entries go with the tombstones."""
    homes = [
        member
        for member in homes_for_records(remote, remote.chains)
        if member.is_private or member.repo == holder or not remote.is_private(holder)
    ]
    homes.sort(key=lambda member: member.repo != holder)

    def record_for(member: ChainRepo) -> Record:
        if member.repo == holder:
            return record
        return replace(
            record, entries=[*record.entries, *(each for each in entries if each.repo not in remote.scratch)]
        )

    return commit_record(remote, homes, record_for, f"remove {counted(len(entries), 'file')}", say)


def _portions(paths: list[str], removal: Removal) -> Iterator[list[str]]:
    some: list[str] = []
    deletes = 0
    for path in paths:
        if some and (
            len(some) == _PATHS_PER_COMMIT or deletes + len(removal.deletes[path]) > _DELETES_PER_COMMIT
        ):
            yield some
            some, deletes = [], 0
        some.append(path)
        deletes += len(removal.deletes[path])
    yield some


def _find_deletes(
    remote: RemoteRound, leaving: set[Entry], staying: list[Entry], theirs: dict[Place, str], removal: Removal
) -> None:
    """`theirs` are the places that other rounds still need."""
    ours = set(map(place_of, staying))
    # Two versions of a split file may share a part, and only this round's parts are known.
    their_paths = {(repo, target) for repo, target, _ in theirs}
    in_use = their_paths | {(repo, target) for repo, target, _ in ours}
    unneeded = set(map(place_of, (*leaving, *remote.ledger.entries()))) - ours - theirs.keys()
    given_up = unneeded.intersection(map(place_of, leaving))
    parts_in_use = {(entry.repo, blob.path) for entry in staying if not entry.span for blob in entry.blobs}
    owner: dict[tuple[Repo, Blob], str] = {}
    shards: dict[tuple[Repo, str], str] = {}
    for entry, held in remote.check(sorted(leaving)):
        snapshot, is_current = remote.snapshot(entry.repo), entry == removal.entries[entry.path]
        if place_of(entry) in theirs and is_current:
            message = f"its bytes stay in {entry.repo.id}, since {theirs[place_of(entry)]}."
            removal.warnings.append(Problem("kept", message, ExitCode.OK, entry.path))
        if not snapshot:
            continue
        for packed in (each for each in (entry, held) if each and each.span):
            shards[entry.repo, packed.path_in_repo] = entry.path
        if entry.span or (entry.repo, entry.target) in (their_paths if entry.parts else in_use):
            continue
        for blob in entry.blobs:
            found = snapshot.lookup.file(blob.path)
            if (
                found
                and (blob.sha256 or blob.native)
                and (entry.repo, blob.path) not in parts_in_use
                and snapshot.has(blob)
            ):
                owner[entry.repo, found] = entry.path
    for snapshot in filter(None, map(remote.snapshot, {repo for repo, _ in shards})):
        repo, packs = snapshot.repo, snapshot.packs
        concerned = (shard for path, shard in packs.shards.items() if (repo, path) in shards)
        for shard, lines in packs.lines_of(concerned).items():
            if lines and unneeded.issuperset(map(place_of, lines)):
                last_member = shards[repo, shard.blob.path]
                owner |= {(repo, blob): last_member for blob in (shard.blob, shard.index_file) if blob}
            else:
                removal.lines |= given_up.intersection(map(place_of, lines))
    for file, path in owner.items():
        removal.deletes[path].append(file)
    for path, entry in removal.entries.items():
        snapshot = remote.snapshot(entry.repo) if entry in leaving else None
        found = snapshot.lookup.file(entry.target) if snapshot else None
        if found and (entry.repo, found) not in owner and (entry.repo, entry.target) not in in_use:
            removal.warnings.append(_overwritten(entry.repo, entry.target, path))


def _overwritten(repo: Repo, target: str, path: str) -> Problem:
    message = f"{target} stays in {repo.id}, since another writer has put a file there."
    return Problem("kept", message, ExitCode.OK, path)
