"""What the sender does about each way in which the Hub refuses a commit.

`Refusals.handle` is the place for a new kind. Its handler changes the batch or the route, or gives up the
files that the refusal is about. The batch is back in the queue by then.
"""

import re
from dataclasses import replace

from uploader import limits
from uploader.disk.hasher import unreadable
from uploader.disk.sources import Members, Slice, WholeFile
from uploader.formats.record import ASIDE
from uploader.hub.failures import HubFailure, Kind
from uploader.paths import folder_of, name_of, with_ancestors
from uploader.problems import ExitCode, Problem
from uploader.progress import Say
from uploader.round.conflicts import other_bytes
from uploader.round.fates import Fates
from uploader.text import counted
from uploader.upload import attributes
from uploader.upload.changes import Change, ChangeGroup, Grouping
from uploader.upload.commit import CommitAttempt
from uploader.upload.model_folders import hold_back_broken_folders
from uploader.upload.packing import Packer
from uploader.upload.queue import Batch, CommitQueue
from uploader.upload.repos import ChainRepos
from uploader.upload.routing import RepoState

# Files that fail alone, with no success between them, before the refusal is taken to be about them all.
_MOST_UNEXPLAINED = {Kind.REFUSED: 3, Kind.BAD_FILE: 25}


class Refusals:
    """Holds the chain's queue, since every refusal is answered by changing what is in it."""

    def __init__(self, repos: ChainRepos, packer: Packer, fates: Fates, say: Say) -> None:
        self._repos, self._router, self._repack = repos, repos.router, packer.repack
        self._fates, self._say = fates, say
        self.queue = CommitQueue(self._router, self._find_no_room)
        self._unexplained = self._lost_commits = 0

    def handle(self, attempt: CommitAttempt, failure: HubFailure) -> bool:
        """False for a failure that no change to the batch or its route can mend."""
        handlers = {
            Kind.FILE_CAP: self._file_cap,
            Kind.DIRECTORY_CAP: self._directory_cap,
            Kind.PUBLIC_STORAGE: self._public_storage,
            Kind.LOCAL_FILES: self._local_files,
            Kind.TOO_LARGE: self._too_large,
            Kind.BAD_FILE: self._bad_file,
            Kind.REFUSED: self._bad_file,
        }
        if failure.kind in handlers:
            handlers[failure.kind](attempt, failure)
        return failure.kind in handlers

    def note_success(self) -> None:
        self._unexplained = self._lost_commits = 0
        self.queue.limit.note_success()

    def note_lost_commit(self, batch: Batch, failure: HubFailure) -> None:
        """A gateway may also turn a body away by hanging up on it."""
        self._lost_commits += 1
        if failure.kind is Kind.SLOW or self._lost_commits % 3 == 0:
            self._shrink(batch)

    def adjust_to_others(self, attempt: CommitAttempt, taken: list[Change], moot: list[str]) -> None:
        """Another writer has put other bytes at some paths, or has deleted what this commit was to."""
        gone = {(attempt.repo, path) for path in moot}
        for group, changes in attempt.batch.shares:
            for change in changes:
                change.stale = tuple(stale for stale in change.stale if stale not in gone)
                if change.upload and change in taken:
                    self.give_up(group, [change], other_bytes(attempt.repo, change.upload.blob.path))
            group.waiting = [
                change
                for change in group.waiting
                if change.upload or change.entries or change.stale or change.remarks
            ]
        if any(file.blob.path in moot for file in attempt.absorbed):
            self._repos.reread_records(attempt.batch.state)

    def hold_back_bloat(self, state: RepoState) -> None:
        groups = self.queue.drain()
        large = {
            change: change.upload.blob.path
            for group in groups
            for change in group.waiting
            if change.upload and change.is_lfs
        }
        if bloating := set(self._repos.bloating(state, list(large.values()))):
            problem = attributes_bloat(state, sorted(bloating))
            for group in groups:
                held = [change for change in group.waiting if large.get(change) in bloating]
                if held:
                    self.give_up(group, held, problem)
        self.queue.add(groups)

    def _shrink(self, batch: Batch) -> None:
        if len(batch.changes) > 1:
            self.queue.limit.cut_below(batch.size)
            self._say(f"cutting commits down to {counted(self.queue.limit.size.changes, 'file')}")

    def give_up(self, group: ChangeGroup, changes: list[Change], problem: Problem) -> None:
        for change in self._drop(group, changes):
            for entry in change.entries:
                self._fates.fail(entry.path, problem)
            if change.remarks:
                message = (
                    "the discarded files and those in git could not be recorded on the Hub: "
                    f"{problem.message}"
                )
                self._fates.report([Problem("discards", message, ExitCode.OK)])
            elif not change.entries and not change.upload:
                self._fates.report(replace(problem, path=path) for _, path in change.stale)

    def _drop(self, group: ChangeGroup, changes: list[Change]) -> list[Change]:
        """Take the changes out of their group, and return them. A split file goes as a whole."""
        lost = set(group.waiting if group.grouping is Grouping.SPLIT else changes)
        dropped = [change for change in group.waiting if change in lost]
        group.waiting = [change for change in group.waiting if change not in lost]
        if not group.waiting:
            group.settled = []
        return dropped

    def _file_cap(self, attempt: CommitAttempt, failure: HubFailure) -> None:
        state = attempt.batch.state
        self._repos.remote.records.tight.add(state.repo)
        state.note_file_cap(*failure.file_counts(), attempt.net_added)
        room = max(state.room or 0, 0)
        how_full = f"has room for only {counted(room, 'more file')} under its cap" if room else "is full"
        self._say(f"{state.repo.id} {how_full}")
        self._repos.follow_others(state, failure.commit_seconds)

    def _directory_cap(self, attempt: CommitAttempt, failure: HubFailure) -> None:
        state, paths = attempt.batch.state, [upload.blob.path for upload in attempt.uploads]
        folders = {folder_of(path) for path in paths}
        named = offending_folders(folders, failure.text)
        if not named and all(folder in state.wide for folder in folders):
            state.barred = f"{state.repo.id} answers: {failure.text}"
        for folder in named or folders:
            names = {
                name_of(entry.path) for entry in self._repos.remote.hub.listing(state.repo, "main", folder)
            }
            if folder in state.wide and not state.wide[folder].limit:
                state.barred = f"{state.repo.id} answers: {failure.text}"
            state.note_directory_cap(folder, names, failure.directory_limit() or limits.DIRECTORY_ENTRIES)
            self._say(f"the directory {folder}/ of {state.repo.id} is at its cap")

    def _public_storage(self, attempt: CommitAttempt, failure: HubFailure) -> None:
        if attempt.batch.state.private or not any(change.is_lfs for change in attempt.batch.changes):
            raise failure
        self._router.storage_refusal = failure.text
        self._say(f"{failure.text.rstrip('.')}; LFS files need a private repo")
        groups = self.queue.drain()
        for group in groups[:]:
            large = [change for change in group.waiting if change.is_lfs]
            if group.grouping is Grouping.LOOSE and 0 < len(large) < len(group.waiting):
                group.waiting = [change for change in group.waiting if not change.is_lfs]
                groups.append(ChangeGroup(large))
        self.queue.add(groups)

    def _local_files(self, attempt: CommitAttempt, failure: HubFailure) -> None:
        errors = failure.local_errors
        for group, changes in attempt.batch.shares:
            for change in changes:
                source = attempt.source_of(change)
                if isinstance(source, WholeFile | Slice) and source.local in errors:
                    self.give_up(group, [change], unreadable("", errors[source.local]))
                elif isinstance(source, Members) and (
                    bad := {e.path for e in source.entries if source.local(e.path) in errors}
                ):
                    for path in bad:
                        self._fates.fail(path, unreadable(path, errors[source.local(path)]))
                    kept = [entry for entry in source.entries if entry.path not in bad]
                    _swap(group, change, self._repack(source._replace(entries=kept)))
        if all(change in group.waiting for group, changes in attempt.batch.shares for change in changes):
            raise HubFailure(Kind.BUG, f"an upload does not match its hash: {', '.join(errors)}")
        hold_back_broken_folders(self._fates, self._repos.remote.ledger)
        groups = self.queue.drain()
        for group in groups:
            if held_back := list(filter(self._is_held_back, group.waiting)):
                self._drop(group, held_back)
        self.queue.add(groups)

    def _is_held_back(self, change: Change) -> bool:
        fates = [self._fates.get(entry.path) for entry in change.entries if entry.version != ASIDE]
        return bool(fates) and all(fate and fate.problem and fate.problem.kind == "changed" for fate in fates)

    def _too_large(self, attempt: CommitAttempt, failure: HubFailure) -> None:
        batch = attempt.batch
        group, _ = batch.shares[0]
        change = batch.changes[0]
        if len(batch.changes) > 1:
            self._shrink(batch)
        elif len(attempt.absorbed) > 1:
            self._repos.remote.records.may_merge_many = False
        elif self._halve_shard(group, change):
            return
        elif (
            attempt.was_sent
            and batch.with_record
            and change.upload
            and change.entries
            and not group.stays_whole
        ):
            # The data matters more than that it lands in the same commit as its record.
            _swap(group, change, [])
            self.queue.add([ChangeGroup([change], home=batch.state.repo, insists=True, without_record=True)])
        else:
            self.give_up(group, [change], failure.problem())

    def _bad_file(self, attempt: CommitAttempt, failure: HubFailure) -> None:
        batch = attempt.batch
        named = offending_changes(batch.changes, failure.text)
        if not named and len(batch.changes) > 1:
            self._shrink(batch)
            return
        for group, changes in batch.shares:
            for change in changes:
                if (not named or change in named) and not self._halve_shard(group, change):
                    self.give_up(group, [change], failure.problem())
                    self._unexplained += not named
                    self.queue.limit.lift()
        if self._unexplained >= _MOST_UNEXPLAINED[failure.kind]:
            raise failure

    def _halve_shard(self, group: ChangeGroup, change: Change) -> bool:
        source = change.upload and change.upload.source
        if not isinstance(source, Members) or len(source.entries) < 2:
            return False
        halves = source.entries[: len(source.entries) // 2], source.entries[len(source.entries) // 2 :]
        _swap(
            group,
            change,
            [shard for half in halves for shard in self._repack(source._replace(entries=half))],
        )
        return True

    def _find_no_room(self, group: ChangeGroup) -> None:
        states = self._router.states
        large = [change for change in group.waiting if change.is_lfs]
        if self._router.storage_refusal and large:
            self.give_up(group, large, no_private_room(states, self._router.storage_refusal))
            self.queue.add([group])
            return
        if not group.waiting:
            # The folder is on the Hub, but in pieces.
            group.waiting, group.settled = group.settled, []
        self.give_up(group, group.waiting, no_room(states, group))


def _swap(group: ChangeGroup, old: Change, new: list[Change]) -> None:
    index = group.waiting.index(old)
    group.waiting[index : index + 1] = new


def no_room(states: list[RepoState], group: ChangeGroup) -> Problem:
    what = {Grouping.MODEL: "its whole folder", Grouping.SPLIT: "all its parts"}.get(group.grouping, "it")
    is_open = any(state.number for state in states)
    example = f"{states[0].repo.id}-{'overflow' if is_open else '{n}'}"
    cause = f"no repo has room for {what} and its record: {', '.join(state.repo.id for state in states)}."
    fix = f'Add a repo to the chain in the manifest, as in `overflow: ["{example}"]`, and run again.'
    return _problem("no-room", cause, states, fix)


def no_private_room(states: list[RepoState], quota_text: str) -> Problem:
    cause = f"{quota_text.rstrip('.')}, and no private repo of the chain has room."
    example = f"{{id: {states[0].repo.id}-private, private: true}}"
    return _problem(
        "quota", cause, states, f"Add one under `overflow`, such as {example}, or free public storage."
    )


def attributes_bloat(state: RepoState, paths: list[str]) -> Problem:
    lines = "; ".join(f"`{line}`" for line in attributes.lines_to_add(paths))
    cause = (
        f"the Hub would add a line to the .gitattributes of {state.repo.id} for each of "
        f"{counted(len(paths), 'LFS file')}, which breaks a repo in the end."
    )
    return _problem("gitattributes", cause, [], f"Set `pack: true`, or add to that file: {lines}")


def _problem(kind: str, cause: str, states: list[RepoState], fix: str) -> Problem:
    barred = [state.barred for state in states if state.barred]
    return Problem(kind, " ".join([cause, *barred, fix]), ExitCode.HUB_REFUSES)


def offending_folders(folders: set[str], text: str) -> list[str]:
    listed = text.rpartition("ffending directories:")[2]
    return [f for f in ("", *with_ancestors(folders)) if _names(listed, f"/{f}/" if f else "/")]


def offending_changes(changes: list[Change], text: str) -> list[Change]:
    """The changes that a refusal names. A name that is only the start of a longer one is not meant."""
    blobs = {change: change.upload.blob for change in changes if change.upload}
    named = {
        change: blob.path
        for change, blob in blobs.items()
        if _names(text, blob.path) or _names(text, "/" + blob.path) or blob.sha256 in text
    }
    return [
        change
        for change, path in named.items()
        if not any(other.startswith(path + " ") for other in named.values())
    ]


def _names(text: str, path: str) -> bool:
    return path in text and bool(
        re.search(rf"(^|[\s'\"`:(\[,]){re.escape(path)}($|[\s'\"`,;:)\]]|\.(\s|$))", text)
    )
