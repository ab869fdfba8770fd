"""A git repo on the Hub, as a `Destination`. Each method is a call to the worker."""

import itertools
import time
import weakref
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from uploader import limits
from uploader.disk.sources import SourceChanged, Upload, checked_content, content_of
from uploader.formats.blobs import XET, Blob, Repo, git_hash
from uploader.hub.connection import Connection
from uploader.hub.destination import LATEST, Listed, Staged, StorageTraits, View
from uploader.hub.failures import HubFailure, Kind, local_failure
from uploader.hub.hosted import Hosted
from uploader.hub.messages import CommitRequest, Folder, Head, LastCommit, Page
from uploader.hub.process import Worker
from uploader.hub.retry import commit_seconds
from uploader.hub.storage import Storage
from uploader.lists import chunks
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


class RepoDestination(Hosted):
    traits = StorageTraits(hashes=("sha256", "native"), has_history=True, has_folders=True)

    def __init__(self, connection: Connection, endpoint: str, repo: Repo) -> None:
        super().__init__(connection, endpoint, repo)
        self.has_tree_ids: bool | None = None
        self.storage = Storage(connection, repo)
        self._last_commit_seconds = 0.0
        self._has_lacked_content = False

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

    def folders_among(self, at: View, paths: Collection[str]) -> set[str]:
        return {path for path, found in self.stat(at, sorted(paths)).items() if isinstance(found, Folder)}

    def describes(self, listed: Blob, upload: Upload) -> bool:
        return listed.describes(checked_content(upload))

    def with_hashes(self, uploads: Sequence[Upload]) -> Sequence[Upload]:
        """Only what comes from a bucket lacks git's."""
        return [_with_git_hash(each) if each.blob.native.startswith(XET) else each for each in uploads]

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
                        budget=self.new_budget(LAST_COMMITS_BUDGET_SECONDS),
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

    def at(self, revision: str) -> View:
        """A branch, a tag or a commit."""
        head: Head = self._call(f"looking for {revision} in {self.repo.id}", "head", self.repo, revision)
        return View(self, self.repo, head.commit, head.private, head.id)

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


def _with_git_hash(upload: Upload) -> Upload:
    try:
        native = git_hash(content_of(upload)) if upload.blob.size <= limits.REGULAR_FILE_BYTES else ""
    except SourceChanged as changed:
        raise local_failure(changed.errors) from changed
    return upload._replace(blob=upload.blob._replace(native=native))
