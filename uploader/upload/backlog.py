"""What one chain has yet to take. It owns the queue, so it alone changes what is to be sent, and where."""

import logging
from dataclasses import replace

from uploader.disk.digest import FileChanged
from uploader.disk.hasher import unreadable
from uploader.disk.sources import Members, Slice, WholeFile
from uploader.formats.record import ASIDE, Entry
from uploader.hub.destination import latest
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.retry import RetryBudget
from uploader.paths import name_of
from uploader.problems import ExitCode, Problem
from uploader.progress import Say
from uploader.round.conflicts import other_bytes
from uploader.text import counted
from uploader.upload import attributes
from uploader.upload.changes import Change, ChangeGroup, Grouping, Work
from uploader.upload.commit import CommitAttempt
from uploader.upload.packing import Packer
from uploader.upload.queue import Batch, CommitQueue
from uploader.upload.receipts import Problems, Receiver
from uploader.upload.remedies import (
    Adjust,
    Blame,
    DirectoryCap,
    FileCap,
    GiveUp,
    Halve,
    LeaveOut,
    RecordApart,
    WaitOut,
    remedy_for,
)
from uploader.upload.repos import ChainRepos
from uploader.upload.routing import RepoState
from uploader.watchdog import Watchdog

logger = logging.getLogger(__name__)

# Files that fail alone, with no success between them, before the refusal is taken to be about them all.
_MOST_UNEXPLAINED = {Kind.REFUSED: 3, Kind.BAD_FILE: 25}


class Backlog:
    """Hands out batches for repos that exist, and takes back those that have not landed."""

    def __init__(
        self, repos: ChainRepos, work: Work, watchdog: Watchdog, receiver: Receiver, say: Say
    ) -> None:
        self._repos, self._router, self._receiver, self._say = repos, repos.router, receiver, say
        self._packer = Packer(work, watchdog, receiver)
        self._shards = self._packer.feed()
        self._queue = CommitQueue(self._router)
        self._screened: set[RepoState] = set()
        self._unexplained = self._lost_commits = 0
        self._queue.add(work.groups)
        self._queue.expect_shards(self._packer.expected_shards())

    def next_batch(self, *, text_only: bool, only_for: RepoState | None) -> Batch | None:
        while batch := self._fill(text_only, only_for):
            state = batch.state
            if self._drop_held_back(batch):
                continue
            logger.debug(
                "routing %d changes to %s, past %s", len(batch.changes), state.repo.id, batch.reroutes
            )
            if state.exists and state in self._screened:
                self._queue.note_begun()
                return batch
            self._queue.put_back(batch)
            if state.exists:
                self._hold_back_bloat(state)
                self._screened.add(state)
            else:
                self._repos.create(state)
        return None

    def has_text(self) -> bool:
        return self._queue.has_text()

    def put_back(self, batch: Batch) -> None:
        self._queue.put_back(batch)

    def add_records(self, batch: Batch, proven: list[list[Entry]]) -> None:
        """For the files of a batch that has landed without its record."""
        self._queue.add(
            [ChangeGroup([Change(entries) for entries in proven], private_only=batch.state.private)]
        )

    def drop_optional(self, batch: Batch, problem: Problem) -> None:
        for group, changes in batch.shares:
            group.waiting = changes
            self._give_up(group, changes, problem)

    def answer(self, attempt: CommitAttempt, failure: HubFailure, budget: RetryBudget) -> None:
        """The batch is back in the queue by now."""
        batch = attempt.batch
        first_group, _ = batch.shares[0]
        match remedy_for(attempt.refusal(failure)):
            case WaitOut(lasting):
                budget.wait_out(lasting)
            case FileCap() as cap:
                self._file_cap(attempt, cap, failure.commit_seconds)
            case DirectoryCap() as cap:
                self._directory_cap(batch.state, cap, failure.text)
            case LeaveOut(errors):
                self._leave_out(attempt, errors)
            case Halve(shard):
                self._halve(first_group, shard)
            case RecordApart(change):
                _swap(first_group, change, [])
                self._queue.add(
                    [ChangeGroup([change], home=batch.state.repo, insists=True, without_record=True)]
                )
            case GiveUp(change):
                self._give_up(first_group, [change], failure.problem())
            case Blame() as blame:
                self._blame(batch, blame, failure)
            case Adjust.SMALLER_COMMITS:
                self._shrink(batch)
            case Adjust.MERGE_FEWER_RECORDS:
                self._repos.remote.records.may_merge_many = False
            case Adjust.LARGE_FILES_TO_PRIVATE_REPOS:
                self._part_with_large_files(failure.text)

    def note_landed(self, batch: Batch) -> None:
        self._queue.note_landed(batch)
        self._unexplained = self._lost_commits = 0
        self._queue.limit.note_success()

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
                    self._give_up(group, [change], other_bytes(attempt.repo, change.upload.blob.path))
                elif change in taken:
                    message = f"has left {attempt.repo.id} during the run. Run the same command again."
                    self._give_up(group, [change], Problem("not-on-hub", message, ExitCode.HUB_MISMATCH))
            group.waiting = [
                change
                for change in group.waiting
                if change.upload or change.entries or change.stale or change.remarks
            ]
        if any(file.blob.path in moot for file in attempt.absorbed):
            self._repos.reread_records(attempt.batch.state)

    def _fill(self, text_only: bool, only_for: RepoState | None) -> Batch | None:
        while True:
            has_more_shards = self._queue.top_up(self._shards)
            batch = self._queue.next_batch(self._find_no_room, text_only=text_only, only_for=only_for)
            if batch or only_for or not has_more_shards or self._queue.has_shards():
                return batch

    def _drop_held_back(self, batch: Batch) -> bool:
        """A file may be held back while it waits in the queue, together with another of its folder."""

        def is_held_back(change: Change) -> bool:
            paths = [entry.path for entry in change.entries if entry.version != ASIDE]
            return bool(paths) and not change.landed_in and all(map(self._receiver.is_held_back, paths))

        if not (held_back := set(filter(is_held_back, batch.changes))):
            return False
        self._queue.put_back(batch)
        for group, changes in batch.shares:
            if not held_back.isdisjoint(changes):
                self._drop(group, [change for change in changes if change in held_back])
        return True

    def _hold_back_bloat(self, state: RepoState) -> None:
        groups = self._queue.drain()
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
                    self._give_up(group, held, problem)
        self._queue.add(groups)

    def _shrink(self, batch: Batch) -> None:
        if len(batch.changes) > 1:
            self._queue.limit.cut_below(batch.size)
            self._say(f"cutting commits down to {counted(self._queue.limit.size.changes, 'file')}")

    def _give_up(self, group: ChangeGroup, changes: list[Change], problem: Problem) -> None:
        for change in self._drop(group, changes):
            self._receiver.take(Problems.of(change.entries, problem))
            if change.remarks:
                message = (
                    "the discarded files and those in git could not be recorded on the Hub: "
                    f"{problem.message}"
                )
                self._receiver.take(Problems([Problem("discards", message, ExitCode.OK)]))
            elif not change.entries and not change.upload:
                self._receiver.take(Problems([replace(problem, path=path) for _, path in change.stale]))

    def _drop(self, group: ChangeGroup, changes: list[Change]) -> list[Change]:
        """Take the changes out of their group, and return them. A split file goes as a whole."""
        lost = set(group.waiting if group.grouping is Grouping.SPLIT else changes)
        dropped = [change for change in group.waiting if change in lost]
        group.waiting = [change for change in group.waiting if change not in lost]
        if not group.waiting:
            group.settled = []
        return dropped

    def _file_cap(self, attempt: CommitAttempt, cap: FileCap, commit_seconds: float) -> None:
        state = attempt.batch.state
        self._repos.remote.records.tight.add(state.repo)
        state.note_file_cap(cap.would_hold, cap.limit, attempt.net_added)
        if state.room and state.room > 0:
            self._say(f"{state.repo.id} has room for only {counted(state.room, 'more file')} under its cap")
        else:
            self._say(f"{state.repo.id} is full")
        self._repos.follow_others(state, commit_seconds)

    def _directory_cap(self, state: RepoState, cap: DirectoryCap, text: str) -> None:
        now = latest(self._repos.remote.hub.destination(state.repo))
        if not cap.has_named and all(folder in state.wide for folder in cap.folders):
            state.barred = f"{state.repo.id} answers: {text}"
        for folder in cap.folders:
            if folder in state.wide and not state.wide[folder].limit:
                state.barred = f"{state.repo.id} answers: {text}"
            state.note_directory_cap(folder, {name_of(entry.path) for entry in now.list(folder)}, cap.limit)
            self._say(f"the directory {folder}/ of {state.repo.id} is at its cap")

    def _part_with_large_files(self, text: str) -> None:
        self._router.storage_refusal = text
        self._say(f"{text.rstrip('.')}; LFS files need a private repo")
        groups = self._queue.drain()
        for group in groups[:]:
            large = [change for change in group.waiting if change.is_lfs]
            if group.grouping is Grouping.LOOSE and 0 < len(large) < len(group.waiting):
                group.waiting = [change for change in group.waiting if not change.is_lfs]
                groups.append(ChangeGroup(large))
        self._queue.add(groups)

    def _leave_out(self, attempt: CommitAttempt, errors: dict[str, OSError | FileChanged]) -> None:
        for group, changes in attempt.batch.shares:
            for change in changes:
                source = attempt.source_of(change)
                if isinstance(source, WholeFile | Slice) and source.local in errors:
                    self._give_up(group, [change], unreadable("", errors[source.local]))
                elif isinstance(source, Members):
                    self._leave_out_members(group, change, source, errors)
        if all(change in group.waiting for group, changes in attempt.batch.shares for change in changes):
            raise HubFailure(Kind.BUG, f"an upload does not match its hash: {', '.join(errors)}")

    def _leave_out_members(
        self, group: ChangeGroup, shard: Change, members: Members, errors: dict[str, OSError | FileChanged]
    ) -> None:
        kept, problems = [], []
        for entry in members.entries:
            if error := errors.get(members.local(entry.path)):
                problems.append(unreadable(entry.path, error))
            else:
                kept.append(entry)
        if problems:
            self._receiver.take(Problems(problems))
            _swap(group, shard, self._packer.repack(members._replace(entries=kept)))

    def _blame(self, batch: Batch, blame: Blame, failure: HubFailure) -> None:
        for group, changes in batch.shares:
            for change in filter(blame.changes.__contains__, changes):
                if change.can_be_halved:
                    self._halve(group, change)
                    continue
                self._give_up(group, [change], failure.problem())
                self._queue.limit.lift()
                if not blame.are_named:
                    self._unexplained += 1
        if self._unexplained >= _MOST_UNEXPLAINED[failure.kind]:
            raise failure

    def _halve(self, group: ChangeGroup, shard: Change) -> None:
        members = shard.members
        assert members
        middle = len(members.entries) // 2
        first = self._packer.repack(members._replace(entries=members.entries[:middle]))
        second = self._packer.repack(members._replace(entries=members.entries[middle:]))
        _swap(group, shard, first + second)

    def _find_no_room(self, group: ChangeGroup) -> None:
        states = self._router.states
        large = [change for change in group.waiting if change.is_lfs]
        if self._router.storage_refusal and large:
            self._give_up(group, large, no_private_room(states, self._router.storage_refusal))
            self._queue.add([group])
            return
        if not group.waiting:
            # The folder is on the Hub, but in pieces.
            group.waiting, group.settled = group.settled, []
        self._give_up(group, group.waiting, no_room(states, group))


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
