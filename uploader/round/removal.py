"""Takes files out of a round: deletes them at the head of their repos, and leaves tombstones in the records.

What is deleted follows from the caller's list and the recorded entries, never from a tombstone. A file's
tombstone is written with its last deletion or after it, so after a crash the same list is found again.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from uploader.errors import UploaderError
from uploader.formats.blobs import Blob, Repo
from uploader.formats.ledger import Ledger
from uploader.formats.record import ASIDE, Entry, Record, Tombstone, records_folder
from uploader.hub.messages import Folder
from uploader.paths import folder_of
from uploader.problems import ExitCode, Problem
from uploader.progress import Say
from uploader.remote.bookkeeping import commit_record, commit_to, homes_for_records
from uploader.remote.chains import ChainRepo
from uploader.remote.records import RecordStore
from uploader.remote.round import RemoteRound
from uploader.text import counted
from uploader.threads import chunks, in_parallel

_DELETES_PER_COMMIT = 900
_PATHS_PER_COMMIT = 10_000
_MOST_ROUNDS_TO_ASK = 50

# A path in a repo, and the hash of the file that it stands for, plain, packed or split.
Place = tuple[Repo, str, str]


@dataclass
class Removal:
    """`deletes` has, for each path, the files on the Hub that go with it. `warnings` name what stays."""

    tombstones: dict[str, list[Tombstone]] = field(default_factory=dict)
    deletes: dict[str, list[tuple[Repo, Blob]]] = field(default_factory=dict)
    warnings: list[Problem] = field(default_factory=list)
    entries: dict[str, Entry] = field(default_factory=dict)
    done: list[str] = field(default_factory=list)
    commits: list[str] = field(default_factory=list)

    def slots_freed(self, paths: Iterable[str]) -> int:
        return sum(len(self.deletes[path]) for path in paths)

    def spare(self, repo: Repo, blob: Blob) -> None:
        """Another writer has replaced one of the files since the plan was made."""
        for path, files in self.deletes.items():
            if (repo, blob) in files:
                files.remove((repo, blob))
                self.warnings.append(_overwritten(repo, blob.path, path))


def plan_removal(
    remote: RemoteRound, reasons: dict[Entry, str], *, asks_every_round: bool = False
) -> Removal:
    """What it takes to remove these entries' paths, with every version and copy that the records know."""
    ledger, removal = remote.ledger, Removal()
    reasons = _displaced_by(remote, reasons) | reasons
    reason_for = {entry.path: reason for entry, reason in reasons.items()}
    versions: dict[str, set[Entry]] = {entry.path: set() for entry in sorted(reasons)}
    for entry in (*reasons, *(entry for record in ledger.records for entry in record.entries)):
        if entry.path in versions:
            versions[entry.path].add(entry)
    removal.entries = {entry.path: entry for entry in sorted(reasons, key=lambda entry: entry.version)}
    for path, entries in versions.items():
        newest = max(entry.version for entry in entries)
        last = {(entry.version, entry.sha256) for entry in entries if entry.version in (newest, ASIDE)}
        removal.tombstones[path] = [Tombstone(path, *version, reason_for[path]) for version in sorted(last)]
        removal.deletes[path] = []
    leaving = [entry for entries in versions.values() for entry in entries]
    ours = {_place(entry) for entry in ledger.standing_entries() if entry.path not in versions}
    with remote.looking_anew():
        theirs = _other_rounds(remote, leaving, removal.warnings, asks_every_round)
        _find_deletes(remote, leaving, ours, theirs, removal)
    return removal


def carry_out(remote: RemoteRound, removal: Removal, notes: Record, say: Say) -> None:
    """`notes` go into each record. `removal.done` grows as the commits land."""
    commit = partial(commit_to, remote, on_other_bytes=removal.spare)
    by_holder: dict[Repo, list[str]] = defaultdict(list)
    for path in removal.tombstones:
        by_holder[removal.entries[path].repo].append(path)
    for holder, paths in by_holder.items():
        for some in _portions(paths, removal):
            deletes: dict[Repo, list[Blob]] = defaultdict(list)
            for repo, blob in (each for path in some for each in removal.deletes[path]):
                deletes[repo].append(blob)
            record = replace(notes, removed=[each for path in some for each in removal.tombstones[path]])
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


def _displaced_by(remote: RemoteRound, reasons: dict[Entry, str]) -> dict[Entry, str]:
    """The files whose places these have taken. Left behind, they would count again, without their bytes."""

    def spot(entry: Entry) -> tuple[str, str]:
        return remote.families.of_repo(entry.repo), entry.target

    reason_for = {entry.path: reason for entry, reason in reasons.items()}
    winners = ((entry, remote.ledger.at_target(*spot(entry))) for entry in remote.ledger.displaced.values())
    return {
        entry: reason_for[winner.path] for entry, winner in winners if winner and winner.path in reason_for
    }


def _record_alone(remote: RemoteRound, holder: Repo, record: Record, entries: list[Entry], say: Say) -> str:
    """In the repo that held the files, if that has room. Elsewhere their entries go with the tombstones."""
    homes = [
        member
        for member in homes_for_records(remote, remote.chains)
        if member.is_private or not remote.is_private(holder)
    ]
    homes.sort(key=lambda member: member.repo != holder)

    def record_for(member: ChainRepo) -> Record:
        return record if member.repo == holder else replace(record, entries=entries)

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


def _place(entry: Entry) -> Place:
    return entry.repo, entry.target, entry.sha256


def _find_deletes(
    remote: RemoteRound, leaving: list[Entry], ours: set[Place], theirs: dict[Place, str], removal: Removal
) -> None:
    """`ours` and `theirs` are the places that this round and other rounds still need."""
    # Two versions of a split file may share a part, so nothing goes at a path that is still in use.
    in_use = {(repo, target) for repo, target, _ in (*ours, *theirs)}
    past = (entry for record in remote.ledger.records for entry in record.entries)
    unneeded = {_place(entry) for entry in (*leaving, *past)} - ours - theirs.keys()
    parts_in_use = {
        (entry.repo, blob.path)
        for entry in remote.ledger.current.values()
        if entry.path not in removal.tombstones
        for blob in entry.blobs
        if not entry.span
    }
    owner: dict[tuple[Repo, Blob], str] = {}
    shards: dict[tuple[Repo, str], str] = {}
    for entry, held in remote.check(sorted(leaving)):
        snapshot, is_current = remote.snapshot(entry.repo), entry == removal.entries[entry.path]
        if _place(entry) in theirs and is_current:
            message = f"its bytes stay in {entry.repo.id}, since {theirs[_place(entry)]}."
            removal.warnings.append(Problem("kept", message, ExitCode.OK, entry.path))
        if not snapshot:
            continue
        for packed in (each for each in (entry, held) if each and each.span):
            shards[entry.repo, packed.path_in_repo] = entry.path
        if (entry.repo, entry.target) in in_use or entry.span:
            continue
        for blob in entry.blobs:
            found = snapshot.lookup.file(blob.path)
            if (
                found
                and (blob.sha256 or blob.git)
                and (entry.repo, blob.path) not in parts_in_use
                and snapshot.has(blob)
            ):
                owner[entry.repo, found] = entry.path
    for (repo, path), last_member in shards.items():
        snapshot = remote.snapshot(repo)
        shard = snapshot.packs.shards.get(path) if snapshot else None
        if shard and shard.members and all((repo, m.target, m.sha256) in unneeded for m in shard.members):
            owner |= {(repo, blob): last_member for blob in (shard.blob, shard.index_file) if blob}
    for file, path in owner.items():
        removal.deletes[path].append(file)
    for path, entry in removal.entries.items():
        snapshot = remote.snapshot(entry.repo)
        found = snapshot.lookup.file(entry.target) if snapshot else None
        if found and (entry.repo, found) not in owner and (entry.repo, entry.target) not in in_use:
            removal.warnings.append(_overwritten(entry.repo, entry.target, path))


def _overwritten(repo: Repo, target: str, path: str) -> Problem:
    message = f"{target} stays in {repo.id}, since another writer has put other bytes there."
    return Problem("kept", message, ExitCode.OK, path)


def _other_rounds(
    remote: RemoteRound, leaving: list[Entry], warnings: list[Problem], asks_every_round: bool
) -> dict[Place, str]:
    """The places that other rounds in these repos record, or may record, each with the reason to keep it.

    It costs a request for each round, so among many it is done only for files outside the round's own folder.
    """
    hub = remote.hub
    places: dict[Place, str] = {}
    heads = {
        repo: head
        for repo in {*remote.heads, *(e.repo for e in leaving)}
        if remote.snapshot(repo) and (head := remote.heads[repo])
    }
    repos_of: dict[str, list[Repo]] = defaultdict(list)
    for repo, head in heads.items():
        tops = [each.path for each in hub.listing(repo, head.commit, "") if isinstance(each, Folder)]
        for folder in hub.paths(
            repo, head.commit, [records_folder(top) for top in tops if top != remote.name]
        ):
            repos_of[folder_of(folder)].append(repo)
    shared = [entry for entry in leaving if not entry.target.startswith(remote.name + "/")]
    if len(repos_of) > _MOST_ROUNDS_TO_ASK and not (shared or asks_every_round):
        return {}

    def read(name: str) -> None:
        store = RecordStore(hub, name, remote.cache)
        try:
            for repo in repos_of[name]:
                store.read(repo, heads[repo].commit)
            unread = store.damage(ExitCode.OK)
        except UploaderError as error:
            unread = error.problems
        for problem in unread:
            message = f"cannot tell whether the round {name} records the removed files too: {problem.message}"
            warnings.append(Problem(problem.kind, message, ExitCode.OK, problem.path))
        ledger = Ledger([file.record for files in store.files.values() for file in files.values()], str)
        if unread:
            doubt = f"the round {name} may record them too"
            for entry in shared:
                places.setdefault(_place(entry), doubt)
        places.update(
            dict.fromkeys(map(_place, ledger.standing_entries()), f"the round {name} records them too")
        )

    in_parallel(read, sorted(repos_of))
    return places
