"""A git repo on the Hub, as a `Destination`. Each method is a call to the worker."""

import itertools
import os
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from uploader.formats.blobs import Blob, Repo
from uploader.hub.connection import Connection
from uploader.hub.destination import LATEST, Listed, Staged, StorageTraits, View
from uploader.hub.failures import RETRYABLE, HubFailure, Kind
from uploader.hub.messages import Arrival, CommitRequest, Head, LastCommit, Page, RangeRequest
from uploader.hub.process import Worker
from uploader.hub.retry import RetryBudget, commit_seconds
from uploader.hub.storage import Storage
from uploader.lists import chunks
from uploader.paths import from_os
from uploader.threads import in_parallel

PATHS_PER_REQUEST = 500
_EXPANDED_PATHS_PER_REQUEST = 50
# Asking for last commits is slow on a large repo, and nothing depends on the answer.
LAST_COMMITS_TIMEOUT_SECONDS = 10.0
LAST_COMMITS_BUDGET_SECONDS = 2.0

# A new commit may take this long to reach every server.
_NEW_COMMIT_SECONDS = 30.0

_MAIN_REF = f"refs/heads/{LATEST}"
_tickets = itertools.count()


@dataclass
class Prepared:
    """A commit that waits in its worker to be sent or dropped."""

    request: CommitRequest
    lfs_paths: frozenset[str]
    worker: Worker
    ticket: int

    def drop(self) -> None:
        self.worker.drop(self.ticket)


class RepoDestination:
    traits = StorageTraits(hashes=("sha256", "git"), has_history=True)

    def __init__(self, connection: Connection, endpoint: str, repo: Repo) -> None:
        self.repo, self.address = repo, f"{endpoint}/{repo.url_path}"
        self.has_tree_ids: bool | None = None
        self.storage = Storage(connection, repo)
        self._connection = connection
        self._last_commit_seconds = 0.0
        self._has_lacked_content = False

    def new_budget(self, at_most: float | None = None) -> RetryBudget:
        return self._connection.new_budget(at_most)

    def look(self) -> View | None:
        try:
            head: Head = self._connection.call(f"looking at {self.repo.id}", "head", self.repo)
        except HubFailure as failure:
            if failure.kind is not Kind.NO_REPO:
                raise
            return None
        return View(self, self.repo, head.commit, head.private, head.id)

    def create(self, *, private: bool) -> tuple[View, bool]:
        """It looks first, since creation is rationed."""
        repo, budget, was_created = self.repo, self.new_budget(), False
        while (view := self.look()) is None:
            try:
                if was_created:
                    raise HubFailure(Kind.CONTENDED, f"{repo.id} was created, but does not show yet")
                self._connection.once(f"creating {repo.id}", "create_repo", repo, private)
                was_created = True
            except HubFailure as failure:
                if failure.kind is Kind.EXISTS:
                    if view := self.look():
                        return view, False
                    raise HubFailure(
                        Kind.TOKEN, f"{repo.id} exists, but is hidden from this token"
                    ) from failure
                if failure.kind is Kind.NO_ROUTE:
                    raise replace(failure, kind=Kind.REFUSED) from failure  # No such namespace.
                if failure.kind in RETRYABLE and (view := self.look()):
                    return view, True
                budget.wait_out(failure)
        return view, was_created

    def delete(self) -> None:
        """With all its files and history. One that is gone already is no failure."""
        try:
            self._connection.call(f"deleting {self.repo.id}", "delete_repo", self.repo)
        except HubFailure as failure:
            if failure.kind not in (Kind.NO_REPO, Kind.NO_ROUTE) or self.look():
                raise

    def stat(self, at: View, paths: Sequence[str]) -> dict[str, Listed]:
        budget = self.new_budget(at_most=_NEW_COMMIT_SECONDS)

        def ask(some: Sequence[str]) -> Sequence[Listed]:
            while True:
                try:
                    doing = f"reading {self.repo.id}"
                    return [*self._connection.call(doing, "paths_info", self.repo, at.revision, [*some])]
                except HubFailure as failure:
                    if failure.kind is Kind.TOO_LARGE and len(some) > 1:
                        return [*ask(some[: len(some) // 2]), *ask(some[len(some) // 2 :])]
                    if failure.kind is not Kind.NO_REVISION or not at.is_new:
                        raise
                    budget.wait_out(
                        HubFailure(Kind.TRANSIENT, failure.text, doing=f"verifying commit {at.revision}")
                    )

        answers = in_parallel(ask, [*chunks(paths, PATHS_PER_REQUEST)], threads=12)
        return {found.path: found for answer in answers for found in answer}

    def page(
        self,
        at: View,
        folder: str,
        recursive: bool,
        cursor: str | None = None,
        unless: Kind | None = None,
    ) -> Page:
        doing = f"listing {self.repo.id}/{folder}"
        page: Page = self._connection.call(
            doing, "page", self.repo, at.revision, folder, recursive, cursor, unless=unless
        )
        return page

    def list(self, at: View, folder: str, *, recursive: bool = False) -> Iterator[Listed]:
        try:
            page = self.page(at, folder, recursive)
        except HubFailure as failure:
            if failure.kind is Kind.NO_ENTRY:
                return
            raise
        yield from page.entries
        while page.cursor:
            page = self.page(at, folder, recursive, page.cursor)
            yield from page.entries

    def read(self, at: View, path: str, span: tuple[int, int] | None = None) -> bytes:
        return bytes(
            self._connection.call(
                f"downloading {path} from {self.repo.id}", "read", self.repo, at.revision, path, span
            )
        )

    def download(self, at: View, blob: Blob, local: str) -> None:

        def size() -> int:
            return os.path.getsize(local) if os.path.exists(local) else 0

        doing = f"downloading {blob.path} from {self.repo.id}"
        self._connection.call(doing, "download", self.repo, at.revision, blob, from_os(local), done=size)

    def download_range(self, at: View, left: Callable[[], RangeRequest]) -> Arrival:
        budget, asked = self._connection.new_budget(), left()
        while asked.start < asked.end:
            doing = f"downloading {asked.blob.path} from {self.repo.id}"
            try:
                arrival: Arrival = self._connection.once(
                    doing, "download_range", self.repo, at.revision, asked
                )
            except HubFailure as failure:
                if asked != (asked := left()):
                    budget.renew()
                budget.wait_out(failure)
                continue
            if arrival is not Arrival.SOME:
                return arrival
            asked = left()
        return Arrival.WHOLE

    def added_by(self, at: View, paths: Sequence[str]) -> dict[str, str]:
        failures: deque[HubFailure] = deque()

        def ask(some: Sequence[str]) -> dict[str, LastCommit]:
            if failures:
                return {}
            arguments = (self.repo, at.revision, [*some], LAST_COMMITS_TIMEOUT_SECONDS)
            try:
                return dict(
                    self._connection.call(
                        f"reading {self.repo.id}",
                        "last_commits",
                        *arguments,
                        unless=Kind.SLOW,
                        at_most=LAST_COMMITS_BUDGET_SECONDS,
                    )
                )
            except HubFailure as failure:
                if failure.kind not in (Kind.SLOW, Kind.GAVE_UP, Kind.TOO_LARGE, Kind.REFUSED):
                    raise
                failures.append(failure)
                return {}

        answers = in_parallel(ask, [*chunks(paths, _EXPANDED_PATHS_PER_REQUEST)], threads=4)
        if failures:
            self._connection.say(
                f"{self.repo.id} does not tell its files' commits ({failures[0].text}); using its head"
            )
        return {path: commit.id for answer in answers for path, commit in answer.items()}

    def last_commits(self, at: View, paths: Sequence[str]) -> dict[str, LastCommit]:
        """Of files or folders. Unlike `added_by`, it takes as long as the Hub needs."""

        def ask(some: Sequence[str]) -> dict[str, LastCommit]:
            doing = f"reading the history of {self.repo.id}"
            return dict(self._connection.call(doing, "last_commits", self.repo, at.revision, [*some], None))

        answers = in_parallel(ask, [*chunks(paths, _EXPANDED_PATHS_PER_REQUEST)], threads=4)
        return {path: commit for answer in answers for path, commit in answer.items()}

    def before(self, commit: LastCommit) -> View | None:
        """The repo as it was just ahead of a commit. None for its first."""
        doing = f"reading the history of {self.repo.id}"
        earlier: str | None = self._connection.call(doing, "commit_before", self.repo, commit.id)
        return View(self, self.repo, earlier) if earlier else None

    def other_heads(self) -> set[View]:
        """Those of its tags, its pull requests, and its branches but `main`."""
        commits = self._connection.call(f"listing the refs of {self.repo.id}", "ref_commits", self.repo)
        return {View(self, self.repo, commit) for ref, commit in commits.items() if ref != _MAIN_REF}

    def lost(self, at: View, blobs: Iterable[Blob], *, anew: bool = False) -> set[Blob]:
        return self.storage.lost(at, blobs, anew=anew)

    def was_lost(self, blob: Blob) -> bool:
        return self.storage.was_lost(blob)

    def forget_contents(self) -> None:
        self.storage.forget()

    def stage(self, request: CommitRequest) -> Prepared:
        is_resend = any(self.was_lost(upload.blob) for upload in request.uploads)
        if is_resend and self._connection.uses_xet(self._connection.worker()):
            self._connection.pause_xet()  # Xet trusts its cache of what it has sent.
        worker, ticket = self._connection.worker(), next(_tickets)
        worker.tickets.add(ticket)
        try:
            lfs_paths = self._connection.once(
                f"uploading to {request.repo.id}", "prepare", ticket, request, worker=worker
            )
        except HubFailure as failure:
            worker.drop(ticket)
            self._connection.note_transfer_failure(worker, failure)
            raise
        if lfs_paths:
            self._connection.note_transfer(worker)
        prepared = Prepared(request, lfs_paths, worker, ticket)
        # A pass that fails may forget a commit, whose content would stay in the worker's memory.
        weakref.finalize(prepared, worker.drop, ticket)
        return prepared

    def publish(self, staged: Staged) -> View:
        assert isinstance(staged, Prepared)
        prepared, repo, began = staged, self.repo, time.monotonic()
        try:
            commit = self._connection.once(
                f"committing to {repo.id}", "send", prepared.ticket, worker=prepared.worker
            )
        except HubFailure as failure:
            failure.lfs_paths = prepared.lfs_paths
            failure.commit_seconds = commit_seconds(self._last_commit_seconds)
            if failure.kind is Kind.CONTENT_MISSING and not self._may_cure(prepared, failure):
                failure.kind = Kind.BAD_FILE
            raise
        finally:
            prepared.drop()
        self._last_commit_seconds = time.monotonic() - began
        self._has_lacked_content = False
        self._connection.resume_xet_if_due()
        return View(self, repo, str(commit), is_new=True)

    def _may_cure(self, prepared: Prepared, failure: HubFailure) -> bool:
        """The Hub lacks a file's content: it is transferred once more, and then by plain LFS.

        Neither helps a regular file whose text is an LFS pointer.
        """
        paths = [upload.blob.path for upload in prepared.request.uploads]
        suspects = [path for path in paths if path in failure.text] or paths
        if prepared.lfs_paths.isdisjoint(suspects):
            return False
        if not self._has_lacked_content:
            self._has_lacked_content = True
            return True
        if by_xet := self._connection.uses_xet(prepared.worker):
            self._connection.pause_xet()
        return by_xet
