"""Sends the changes of one chain, commit by commit.

While one commit is under way, the next is transferred and encoded, and the one before is verified.
"""

import logging
import time
from concurrent.futures import Future, wait
from dataclasses import replace
from pathlib import Path

from uploader.disk.turns import Turn
from uploader.formats.record import ASIDE
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.retry import RetryBudget
from uploader.progress import Progress
from uploader.round.fates import Fates
from uploader.threads import spawn
from uploader.upload.changes import Change, ChangeGroup
from uploader.upload.commit import CommitAttempt
from uploader.upload.packing import Packer
from uploader.upload.queue import Batch
from uploader.upload.refusals import Refusals
from uploader.upload.repos import ChainRepos
from uploader.upload.routing import RepoState

logger = logging.getLogger(__name__)

TEXT_WAITS_SECONDS = 25.0
_OPTIONAL_BUDGET_SECONDS = 20.0
_PROOF_WAITS_SECONDS = 0.3
_ABOUT_FILES = (Kind.PUBLIC_STORAGE, Kind.LOCAL_FILES, Kind.TOO_LARGE, Kind.BAD_FILE)


class Sender:
    """Takes batches from the queue until it is empty, and passes each refusal to `Refusals`.

    Text does not wait long behind a slow or failing LFS transfer: that one is `_parked`, and text goes first.
    """

    def __init__(
        self,
        repos: ChainRepos,
        packer: Packer,
        fates: Fates,
        lock: Turn,
        progress: Progress,
        scratch: Path,
    ) -> None:
        self._repos, self._remote, self._fates = repos, repos.remote, fates
        self._lock, self._progress, self._scratch = lock, progress, scratch
        self._refusals = Refusals(repos, packer, fates, progress.say)
        self._queue, self._packer, self._shards = self._refusals.queue, packer, packer.feed()
        self._budget = self._remote.hub.connection.new_budget()
        self._brief_budget = self._remote.hub.connection.new_budget(at_most=_OPTIONAL_BUDGET_SECONDS)
        self._text_deadline: float | None = None
        self._parked: CommitAttempt | None = None
        self._text_is_stuck = False
        self._transferred: set[str] = set()
        self._proofs: list[Future[None]] = []
        self._screened: set[RepoState] = set()

    def send(self, groups: list[ChangeGroup]) -> None:
        self._queue.add(groups)
        self._queue.expect_shards(self._packer.expected_shards())
        try:
            attempt = self._begin()
            while attempt or self._parked:
                if not attempt:
                    # What text is left has no room but beside the large files.
                    self._text_is_stuck = True
                    self._resume_parked()
                attempt = (attempt and self._finish(attempt)) or self._begin()
        finally:
            wait(self._proofs)
        self._raise_failed_proofs()

    def _begin(self, behind: RepoState | None = None) -> CommitAttempt | None:
        """With `behind`, a commit to that repo is under way, and this one is to follow it."""
        if self._parked and self._parked.prepared.done() and not self._parked.prepared.exception():
            self._resume_parked()
        while batch := self._next_batch(behind):
            state = batch.state
            if self._drop_held_back(batch):
                continue
            logger.debug(
                "routing %d changes to %s, past %s", len(batch.changes), state.repo.id, batch.reroutes
            )
            if state.exists and state in self._screened:
                self._queue.note_begun()
                absorbed = [] if behind else self._repos.records_to_absorb(batch)
                notes = self._repos.notes_for(batch)
                return CommitAttempt(self._remote, batch, notes, absorbed, self._scratch)
            self._queue.put_back(batch)
            if state.exists:
                self._refusals.hold_back_bloat(state)
                self._screened.add(state)
            else:
                self._repos.create(state)
        return None

    def _drop_held_back(self, batch: Batch) -> bool:
        """A file may be held back while it waits in the queue, together with another of its folder."""

        def is_held_back(change: Change) -> bool:
            paths = [entry.path for entry in change.entries if entry.version != ASIDE]
            return bool(paths) and not change.landed_in and all(map(self._fates.is_held_back_unsent, paths))

        if not (held_back := set(filter(is_held_back, batch.changes))):
            return False
        self._queue.put_back(batch)
        for group, _ in batch.shares:
            group.waiting = [change for change in group.waiting if change not in held_back]
        return True

    def _next_batch(self, behind: RepoState | None) -> Batch | None:
        while True:
            has_more_shards = self._queue.top_up(self._shards)
            batch = self._queue.next_batch(text_only=bool(self._parked), only_for=behind)
            if batch or behind or not has_more_shards or self._queue.has_shards():
                return batch

    def _finish(self, attempt: CommitAttempt) -> CommitAttempt | None:
        """See an attempt through, and return the one that was prepared behind it."""
        state = attempt.batch.state
        following = (
            self._begin(behind=state) if attempt.batch.precedes_transfer and not state.is_tight else None
        )
        if not self._await_transfer(attempt):
            self._progress.say("a large transfer is slow or failing; sending the text ahead of it")
            self._parked = attempt
            self._put_back(attempt, following)
            return None
        try:
            return self._commit(attempt, following)
        except HubFailure as failure:
            if not attempt.batch.is_optional or failure.kind is Kind.STOPPED:
                raise
            for group, changes in attempt.batch.shares:
                group.waiting = changes
                self._refusals.give_up(group, changes, failure.problem())
            return None

    def _await_transfer(self, attempt: CommitAttempt) -> bool:
        """False if text would otherwise wait behind it."""
        batch = attempt.batch
        if batch.has_lfs:
            self._text_deadline = self._text_deadline or time.monotonic() + TEXT_WAITS_SECONDS
            if self._text_waits(batch):
                if not wait([attempt.prepared], max(0, self._text_deadline - time.monotonic())).done:
                    return False
            elif not wait([attempt.prepared], TEXT_WAITS_SECONDS).done:
                with self._lock.yielded():
                    wait([attempt.prepared])
        failure = attempt.prepared.exception()
        if not isinstance(failure, HubFailure):
            return True
        batch.note_lfs(failure.lfs_paths)
        # One quick retry is better than a folder that lands in two commits, and so perhaps in two repos.
        delay = self._budget.first_wait(failure)
        is_brief = delay is not None and time.monotonic() + delay < (self._text_deadline or 0)
        in_transfer = bool(failure.lfs_paths or failure.stood_still) and batch.has_lfs
        return not in_transfer or is_brief or failure.kind in _ABOUT_FILES or not self._text_waits(batch)

    def _text_waits(self, batch: Batch) -> bool:
        has_text = self._queue.has_text() or any(group.text_of(changes) for group, changes in batch.shares)
        return has_text and not self._parked and not self._text_is_stuck

    def _resume_parked(self) -> None:
        """Its files are back in the queue, and what it transferred need not be transferred again."""
        parked, self._parked = self._parked, None
        if parked is None:
            return
        if not parked.prepared.done():
            with self._lock.yielded():
                wait([parked.prepared])
        parked.abandon()
        failure = parked.prepared.exception()
        if not isinstance(failure, HubFailure):
            parked.prepared.result()
        elif failure.kind not in (*_ABOUT_FILES, Kind.REFUSED):
            self._budget.wait_out(failure)

    def _commit(self, attempt: CommitAttempt, following: CommitAttempt | None) -> CommitAttempt | None:
        state = attempt.batch.state
        try:
            if transferred := attempt.transferred() - self._transferred:
                self._transferred |= transferred
                self._budget.renew()
            self._repos.recheck_visibility(state)
            taken, moot = attempt.look_before()
            if taken or moot or state.barred:
                self._withdraw(attempt, following)
                self._refusals.adjust_to_others(attempt, taken, moot)
                return None
            found = None if attempt.added else attempt.find_landed()
            sending = spawn(lambda: found or attempt.send())
            if not following and not state.is_tight:
                following = self._begin(behind=state)
            is_own, commit = not found, sending.result()
        except HubFailure as failure:
            is_own, commit = False, self._landed_anyway(attempt, failure) or ""
            if not commit:
                self._withdraw(attempt, following)
                self._recover(attempt, failure)
                return None
        self._settle(attempt, commit, following, is_own=is_own)
        return following

    def _landed_anyway(self, attempt: CommitAttempt, failure: HubFailure) -> str | None:
        if not attempt.may_have_landed(failure):
            return None
        if commit := attempt.await_landing(lambda: self._budget_for(attempt).wait_out(failure)):
            self._progress.say(f"{str(failure).rstrip('.')}, but the commit has landed")
        return commit

    def _withdraw(self, attempt: CommitAttempt, following: CommitAttempt | None) -> None:
        self._put_back(attempt, following)
        if not attempt.was_sent:
            attempt.abandon()

    def _put_back(self, attempt: CommitAttempt, following: CommitAttempt | None) -> None:
        if following:
            self._queue.put_back(following.batch)
            if following.batch.has_lfs and not following.prepared.done() and not self._parked:
                self._parked = following
            else:
                following.abandon()
        self._queue.put_back(attempt.batch)

    def _recover(self, attempt: CommitAttempt, failure: HubFailure) -> None:
        logger.debug("%s refused a commit: %s", attempt.repo.id, failure.kind.name)
        attempt.batch.note_lfs(failure.lfs_paths)
        if attempt.may_have_landed(failure):
            self._refusals.note_lost_commit(attempt.batch, failure)
        elif failure.kind is Kind.NO_ENTRY and attempt.deletes:
            # Another writer deleted it first; the look before the next try finds out which.
            self._budget.wait_out(replace(failure, kind=Kind.CONTENDED))
        elif not self._refusals.handle(attempt, failure):
            self._budget_for(attempt).wait_out(failure)

    def _budget_for(self, attempt: CommitAttempt) -> RetryBudget:
        return self._brief_budget if attempt.batch.is_optional else self._budget

    def _settle(
        self, attempt: CommitAttempt, commit: str, following: CommitAttempt | None, *, is_own: bool
    ) -> None:
        batch = attempt.batch
        batch.state.note_landed(attempt.added, len(attempt.deletes))
        attempt.note_record(commit, is_own=is_own)
        self._fates.committed(entry for change in batch.changes for entry in change.entries)
        self._repos.note_commit(batch, commit)
        self._budget.renew()
        self._refusals.note_success()
        self._queue.note_landed(batch)
        if batch.with_record:
            self._proofs.append(spawn(self._prove, attempt, commit, following))
        else:
            records = [Change(entries) for entries in attempt.prove(commit, self._fates)]
            self._queue.add([ChangeGroup(records, private_only=batch.state.private)])
        self._raise_failed_proofs()

    def _prove(self, attempt: CommitAttempt, commit: str, following: CommitAttempt | None) -> None:
        if following and following.prepared.done():
            # The next commit waits for its look, and nothing waits for this proof.
            following.has_looked.wait(_PROOF_WAITS_SECONDS)
        sizes = [entry.size for entries in attempt.prove(commit, self._fates) for entry in entries]
        self._progress.advance(sum(sizes), len(sizes))

    def _raise_failed_proofs(self) -> None:
        for proof in self._proofs:
            if proof.done():
                proof.result()
