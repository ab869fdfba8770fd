"""The stage that compares each hashed file with the Hub, and turns what is left to do into changes.

A file is verified here if its bytes and its record are there already. Otherwise it has to be sent, or only
recorded, or it is in conflict.
"""

from collections import defaultdict
from enum import Enum
from typing import NamedTuple

from uploader.disk.classify import LocalFile
from uploader.disk.digest import Digest
from uploader.disk.hasher import Hasher
from uploader.disk.sources import Members, Upload, WholeFile
from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import ASIDE, Entry, conflicts_folder
from uploader.lists import grouped
from uploader.manifest.model import Chain
from uploader.manifest.rules import Rules
from uploader.paths import folder_of
from uploader.problems import ExitCode, Problem
from uploader.remote.round import RemoteRound
from uploader.remote.snapshot import Copy, RepoSnapshot
from uploader.round.conflicts import collision, other_bytes, race
from uploader.round.fates import Fates
from uploader.round.units import units_of
from uploader.threads import in_parallel
from uploader.upload import attributes
from uploader.upload.changes import Change, ChangeGroup, Work
from uploader.upload.model_folders import keep_together
from uploader.upload.splitting import Splitter


class Need(Enum):
    NOTHING = "it is on the Hub, and recorded"
    RECORD = "it is on the Hub, and no record says so"
    SEND = "it has to be sent"
    CONFLICT = "other bytes hold its path"


def decide(
    sha256: str,
    own: Entry | None,
    newest: Entry | None,
    copies: list[Copy],
    *,
    is_tied: bool,
    may_replace: bool,
) -> tuple[Need, Copy | None]:
    """What a file needs, and the copy that is its own or stands in its way.

    `own` is the file's current entry, and `newest` the latest for its path in the repo.
    """
    recorded = own or newest
    if len(copies) > 1 and recorded:
        copies = sorted(copies, key=lambda copy: copy.repo != recorded.repo)
    same = next((copy for copy in copies if copy.place), None)
    other = next((copy for copy in copies if not copy.place), None)
    # A stale copy in an earlier repo does not make a file current once other bytes have replaced it.
    is_replaced = bool(newest and other and newest.sha256 != sha256 and other.repo == newest.repo)
    is_contested = is_tied or is_replaced
    if same and (may_replace or not is_contested):
        is_recorded = bool(own and own.sha256 == sha256 and own.repo == same.repo and not is_contested)
        return (Need.NOTHING if is_recorded else Need.RECORD, same)
    if (other or is_tied) and not may_replace:
        return (Need.CONFLICT, other or same)
    return (Need.SEND, other)


class Writer(NamedTuple):
    """Who sends, and on what terms. A `provisional` pass confirms nothing, and may itself be replaced."""

    machine: str
    overwrite: bool = False
    provisional: bool = False


def diff(
    remote: RemoteRound, rules: Rules, items: list[LocalFile], hasher: Hasher, fates: Fates, writer: Writer
) -> dict[str, Work]:
    """The work for each chain, by its key."""
    return {
        chain.key: _ChainDiff(remote, rules, chain, hasher, fates, writer).work(members)
        for chain, members in _by_chain(remote, items)
    }


def store_aside(remote: RemoteRound, items: list[LocalFile], hasher: Hasher, fates: Fates) -> dict[str, Work]:
    """The work that keeps the bytes of files in conflict, where they replace nothing."""
    recorded = {entry.target: entry for entry in remote.ledger.aside}
    work: dict[str, Work] = {}
    for chain, members in _by_chain(remote, items):
        changes = {}
        for item in members:
            digest = hasher.digests[item.path]
            target = f"{conflicts_folder(remote.name)}/{digest.sha256}/{item.path}"
            entry = _new_entry(
                item._replace(target=target), digest, ASIDE, Repo(chain.repos[0].id, chain.type), ""
            )
            changes[target] = Change(
                [entry], Upload(entry.blobs[0], WholeFile(hasher.local_path(item.path)), digest.is_lfs)
            )
        for claim, held in remote.check(recorded[target] for target in changes if target in recorded):
            if held:
                fates.verified(held)
                del changes[claim.target]
        work[chain.key] = Work([ChangeGroup([change]) for change in changes.values()])
    return work


def _by_chain(remote: RemoteRound, items: list[LocalFile]) -> list[tuple[Chain, list[LocalFile]]]:
    by_key = grouped(items, lambda item: item.artifact.chain.key)
    return [(chain, by_key[chain.key]) for chain in remote.chains if chain.key in by_key]


def _new_entry(item: LocalFile, digest: Digest, version: int, repo: Repo, by: str) -> Entry:
    """Its repo and commit are not known yet."""
    blobs = (Blob(item.target, digest.size, digest.sha256, digest.git),)
    return Entry(
        item.file.path,
        item.target,
        item.artifact.name,
        version,
        digest.size,
        digest.sha256,
        repo,
        "",
        blobs,
        by=by,
    )


class _ChainDiff:
    def __init__(
        self,
        remote: RemoteRound,
        rules: Rules,
        chain: Chain,
        hasher: Hasher,
        fates: Fates,
        writer: Writer,
    ) -> None:
        self._remote, self._chain, self._hasher, self._fates = remote, chain, hasher, fates
        self._rules, self._writer = rules, writer
        self._ledger, self._snapshots = remote.ledger, remote.snapshots(chain)
        self._snapshot_of = {snapshot.repo: snapshot for snapshot in self._snapshots}
        self._family = remote.families.of_chain(chain)
        self._first = Repo(chain.repos[0].id, chain.type)
        self._removed = {(entry.target, entry.sha256) for entry in self._ledger.dead}
        self._splitter = Splitter(remote, chain, hasher, hasher.watchdog, fates)
        self._plain: dict[tuple[str, Repo | None], list[Change]] = defaultdict(list)
        self._to_pack: dict[tuple[str, Repo | None], list[Entry]] = defaultdict(list)
        self._to_record: list[Entry] = []
        self._splits: list[ChangeGroup] = []

    def work(self, items: list[LocalFile]) -> Work:
        paths = [*(item.target for item in items), *self._splitter.paths_to_look_at(items), attributes.PATH]
        in_parallel(lambda snapshot: snapshot.look(paths), self._snapshots, threads=4)
        for item in items:
            if self._is_as_recorded(item):
                continue
            if item.may_pack and self._is_new(item):
                self._pack_new(item)
            elif problem := self._sort(item):
                self._fates.fail(item.path, problem)
        homes = self._homes()
        groups = [
            ChangeGroup(changes, home=holder or homes.get(folder), insists=holder is not None)
            for (folder, holder), changes in self._plain.items()
        ]
        if self._chain.type == "model" and groups:
            groups = keep_together(
                self._remote, self._rules, self._chain, self._hasher, groups, self._to_record
            )
        groups = self._join_units(groups, items)
        groups += [
            *record_only(self._remote, self._to_record),
            *self._splits,
            *self._splitter.leftovers(items),
        ]
        to_pack = [
            (Members(self._hasher.roots, prefix, sorted(entries, key=lambda entry: entry.target)), holder)
            for (prefix, holder), entries in self._to_pack.items()
        ]
        return Work(
            groups, to_pack, max((snapshot.packs.next_number for snapshot in self._snapshots), default=0)
        )

    def _join_units(self, groups: list[ChangeGroup], items: list[LocalFile]) -> list[ChangeGroup]:
        """Make one group of the folders of each unit, so that it can land in one commit."""
        artifacts = {item.file.path: item.artifact for item in items} if groups else {}
        units = units_of(self._rules.manifest, artifacts, with_each=self._writer.provisional)
        unit_of = {path: unit for unit, paths in units.items() for path in paths}
        joined: dict[object, ChangeGroup] = {}
        for group in groups:
            paths = (entry.path for change in group.waiting for entry in change.entries)
            unit = next((unit_of[path] for path in paths if path in unit_of), None)
            whole = joined.setdefault(group if unit is None else (unit, group.home, group.insists), group)
            whole.is_unit = unit is not None
            if whole is not group:
                whole.waiting += group.waiting
                whole.settled += group.settled
        return list(joined.values())

    def _is_as_recorded(self, item: LocalFile) -> bool:
        """A short cut past `_sort` for the commonest case of a later run."""
        path, own = item.file.path, self._ledger.current.get(item.file.path)
        if not own or own.sha256 != self._hasher.digests[path].sha256 or path in self._ledger.ties:
            return False
        if own.is_provisional and not self._writer.provisional:
            return False
        snapshot = self._snapshot_of.get(own.repo)
        is_in_place = own.target == item.target and own.artifact == item.artifact.name and len(own.blobs) == 1
        if held := snapshot.holding(own) if snapshot and is_in_place else None:
            self._fates.verified(held)
        return bool(held)

    def _is_new(self, item: LocalFile) -> bool:
        """Whether neither the records nor any repo know its path, and it is read from where it lies."""
        path, target = item.file.path, item.target
        if self._ledger.knows(path) or self._ledger.at_target(self._family, target):
            return False
        for snapshot in self._snapshots:
            if target in snapshot.lookup.found or target in snapshot.packs.members:
                return False
        return path not in self._hasher.snapshots and not self._splitter.concerns(item)

    def _pack_new(self, item: LocalFile) -> None:
        """A short cut past `_sort` for the commonest case of a large round."""
        path, digest, writer = item.file.path, self._hasher.digests[item.file.path], self._writer
        self._fates.to_send(path)
        name, size, sha256 = item.artifact.name, digest.size, digest.sha256
        entry = Entry(
            path,
            item.target,
            name,
            1,
            size,
            sha256,
            self._first,
            "",
            (),
            None,
            writer.machine,
            writer.provisional,
        )
        self._pack(item, entry, None)

    def _pack(self, item: LocalFile, entry: Entry, holder: Repo | None) -> None:
        """The entry has no blob: that is its shard, which is not known yet."""
        self._to_pack[item.artifact.prefix_of(entry.path), holder].append(entry)
        self._hasher.keep_only_hash(entry.path)

    def _sort(self, item: LocalFile) -> Problem | None:
        path, target, digest = item.file.path, item.target, self._hasher.digests[item.file.path]
        if owner := self._splitter.owner_of(target):
            return _in_the_way(f"its path in the repo belongs to the split file {owner}")
        version = self._ledger.next_version(path, self._family, target)
        entry = _new_entry(item, digest, version, self._first, self._writer.machine)
        newest, own = self._ledger.at_target(self._family, target), self._ledger.current.get(path)
        if (
            newest
            and newest.path != path
            and newest.sha256 != digest.sha256
            and self._needs_its_place(newest)
        ):
            return collision(path, newest.path, f"both map to {target} in the repo")
        # `mutable` lets a file replace its own versions, never another file of the round.
        is_own_place = not newest or newest.path == path
        may_replace = self._writer.overwrite or (item.artifact.mutable and is_own_place)
        source, tied = WholeFile(self._hasher.local_path(path)), self._ledger.ties.get(path, [])
        may_replace = may_replace or (is_own_place and self._is_provisional(newest, tied))
        if own and (own.target != target or self._remote.families.of_repo(own.repo) != self._family):
            if own.sha256 != digest.sha256 and not may_replace and not own.is_provisional:
                self._fates.report([_superseding(own)])
            # The manifest sends it to a new place, where the old versions are in nobody's way.
            own, tied = None, []
        copies = [
            copy for snapshot in self._snapshots if (copy := self._copy(snapshot, entry, source, newest))
        ]
        need, copy = decide(digest.sha256, own, newest, copies, is_tied=bool(tied), may_replace=may_replace)
        was_provisional = own is not None and own.is_provisional
        if need is Need.NOTHING and was_provisional and not self._writer.provisional:
            # It is confirmed under a new version, so that a race with a replacement shows.
            need = Need.RECORD
        if need is Need.NOTHING and own and copy and copy.place:
            self._fates.verified(
                copy.place._replace(version=own.version, by=own.by, is_provisional=was_provisional)
            )
        elif need is Need.RECORD and copy and copy.place:
            self._fates.to_record(path)
            self._to_record.append(
                copy.place._replace(is_provisional=was_provisional and self._writer.provisional)
            )
        elif need is Need.CONFLICT:
            return other_bytes(copy.repo, target) if copy and not tied else race(path, tied)
        else:
            self._fates.to_send(path)
            if copy and not newest and not self._writer.overwrite:
                self._fates.report([_replacing_a_stranger(path, target, copy.repo)])
            if self._writer.provisional and (was_provisional or not own or own.sha256 != digest.sha256):
                entry = entry._replace(is_provisional=True)
            change = Change([entry], Upload(entry.blobs[0], source, digest.is_lfs), may_replace=may_replace)
            return self._obstacle(item) or self._queue(item, change, copy.repo if copy else None, newest)
        return None

    def _queue(
        self, item: LocalFile, change: Change, holder: Repo | None, newest: Entry | None
    ) -> Problem | None:
        change.overwrites_in = tuple(
            snapshot.repo for snapshot in self._snapshots if snapshot.lookup.file(item.target)
        )
        if item.may_split and not self._hasher.digests[item.path].is_binary:
            outcome = self._splitter.group(change, newest, holder)
            if isinstance(outcome, Problem):
                return outcome
            self._splits.append(outcome)
        elif problem := self._splitter.replace_with_plain(item, change, newest):
            return problem
        elif (
            item.may_pack
            and item.path not in self._hasher.snapshots
            and not change.overwrites_in
            and not change.stale
        ):
            self._pack(item, change.entries[0].stored(self._first, "", ()), holder)
        else:
            self._plain[folder_of(item.target), holder].append(change)
        return None

    def _is_provisional(self, newest: Entry | None, tied: list[Entry]) -> bool:
        """Whether what lies at the path is a provisional version, and not what a stranger has put over it."""
        if not newest or not all(entry.is_provisional for entry in (newest, *tied)):
            return False
        snapshot = self._snapshot_of.get(newest.repo)
        if not snapshot or not snapshot.lookup.file(newest.target):
            return True
        return any(snapshot.holding(entry) for entry in (newest, *tied) if entry.repo == newest.repo)

    def _needs_its_place(self, rival: Entry) -> bool:
        """Whether another file of the round has no other home than this path in the repo."""
        current = self._ledger.current.get(rival.path)
        is_there = current is not None and current.target == rival.target
        return is_there and not self._fates.get(rival.path) and self._rules.declaring(rival.path) is not None

    def _copy(
        self, snapshot: RepoSnapshot, entry: Entry, source: WholeFile, newest: Entry | None
    ) -> Copy | None:
        if newest and newest.parts and newest.repo == snapshot.repo and snapshot.holding(newest):
            place = entry.stored(snapshot.repo, snapshot.revision, newest.blobs)
            return Copy(snapshot.repo, place if newest.sha256 == entry.sha256 else None)
        copy = snapshot.copy(entry, source)
        # A removed file stays in its shard until all the others have gone, and is in nobody's way.
        member = None if snapshot.lookup.file(entry.target) else snapshot.packs.members.get(entry.target)
        is_removed = (
            member and member.sha256 != entry.sha256 and (entry.target, member.sha256) in self._removed
        )
        return None if is_removed else copy

    def _obstacle(self, item: LocalFile) -> Problem | None:
        for snapshot in () if item.may_pack else self._snapshots:
            if obstacle := snapshot.lookup.obstacle(item.target):
                what = "a folder at" if obstacle == item.target else "a file where this needs the folder"
                return _in_the_way(f"{snapshot.repo.id} has {what} {obstacle}")
        return None

    def _homes(self) -> dict[str, Repo]:
        """Where the folders that get new files have their others."""
        if not self._plain or len(self._snapshots) < 2:
            return {}
        repos = {snapshot.repo for snapshot in self._snapshots}
        held = (*self._ledger.current.values(), *self._to_record)
        return {folder_of(entry.target): entry.repo for entry in held if entry.repo in repos}


def record_only(remote: RemoteRound, entries: list[Entry]) -> list[ChangeGroup]:
    """Records for bytes that are on the Hub already. Those of a private repo stay in private ones."""
    changes: dict[Repo, list[Change]] = defaultdict(list)
    for entry in entries:
        changes[entry.repo].append(Change([entry]))
    return [
        ChangeGroup(some, home=holder, private_only=remote.is_private(holder))
        for holder, some in changes.items()
    ]


def _in_the_way(cause: str) -> Problem:
    return Problem(
        "conflict",
        f"{cause}. Rename the file, or give the artifact another `prefix`; "
        "`uploader remove` takes a file of this round out of the way.",
        ExitCode.HUB_REFUSES,
    )


def _superseding(earlier: Entry) -> Problem:
    message = (
        f"had other bytes in this round. They stay at {earlier.path_in_repo} in {earlier.repo.id}, "
        "and the round now gives the new ones."
    )
    return Problem("superseded", message, ExitCode.OK, earlier.path)


def _replacing_a_stranger(path: str, target: str, repo: Repo) -> Problem:
    message = (
        f"is `mutable`, and so replaces {target} in {repo.id}, which this round did not put there. "
        "If another round did, give each a `prefix` of its own; its bytes stay in the repo's history."
    )
    return Problem("replaced", message, ExitCode.OK, path)
