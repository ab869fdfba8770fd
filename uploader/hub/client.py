"""The Hub as the rest of uploader sees it: one method for each thing that can be asked or done.

Reads retry by themselves. A commit never does, since one that seems to have failed may have landed.
"""

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from uploader.formats.blobs import Blob, Repo
from uploader.hub.connection import Connection
from uploader.hub.failures import RETRYABLE, HubFailure, Kind
from uploader.hub.messages import CommitRequest, Folder, Head, Identity, Page
from uploader.hub.process import Worker
from uploader.threads import chunks, in_parallel, spawn

PATHS_PER_REQUEST = 500
_EXPANDED_PATHS_PER_REQUEST = 50


@dataclass
class Prepared:
    """A commit whose LFS files are transferred, and which waits in its worker to be sent or dropped."""

    draft: CommitRequest
    lfs_paths: frozenset[str]
    worker: Worker
    ticket: int


class Hub:
    """`endpoint` is the Hub's URL, or a label for a sandbox, whose port differs from run to run."""

    def __init__(self, connection: Connection, endpoint: str) -> None:
        self.connection = connection
        self.endpoint = endpoint
        self._tickets = itertools.count()

    def head(self, repo: Repo) -> Head | None:
        """None for a repo that is missing, or hidden from this token: the Hub tells them alike."""
        try:
            head: Head = self.connection.call(f"looking at {repo.id}", "head", repo)
        except HubFailure as failure:
            is_anonymous = failure.text.startswith("HTTP 401") and "credentials" not in failure.text.lower()
            if failure.kind in (Kind.NO_REPO, Kind.NO_ENTRY) or is_anonymous:
                return None
            raise
        return head

    def paths(self, repo: Repo, revision: str, paths: Sequence[str]) -> dict[str, Blob | Folder]:
        """Paths that hold nothing are left out."""

        def ask(some: Sequence[str]) -> list[Blob | Folder]:
            try:
                return list(
                    self.connection.call(f"reading {repo.id}", "paths_info", repo, revision, list(some))
                )
            except HubFailure as failure:
                if failure.kind is not Kind.TOO_LARGE or len(some) == 1:
                    raise
                return ask(some[: len(some) // 2]) + ask(some[len(some) // 2 :])

        answers = in_parallel(ask, list(chunks(paths, PATHS_PER_REQUEST)), threads=12)
        return {found.path: found for answer in answers for found in answer}

    def paths_once_visible(self, repo: Repo, commit: str, paths: Sequence[str]) -> dict[str, Blob | Folder]:
        """A new commit may take a moment to reach every server."""
        budget = self.connection.new_budget(at_most=30)
        while True:
            try:
                return self.paths(repo, commit, paths)
            except HubFailure as failure:
                if failure.kind is not Kind.NO_REVISION:
                    raise
                budget.wait_out(HubFailure(Kind.TRANSIENT, failure.text, doing=f"verifying commit {commit}"))

    def last_commits(self, repo: Repo, revision: str, paths: Sequence[str]) -> dict[str, str]:
        def ask(some: Sequence[str]) -> dict[str, str]:
            return dict(
                self.connection.call(f"reading {repo.id}", "last_commits", repo, revision, list(some))
            )

        answers = in_parallel(ask, list(chunks(paths, _EXPANDED_PATHS_PER_REQUEST)), threads=4)
        return {path: commit for answer in answers for path, commit in answer.items()}

    def page(
        self,
        repo: Repo,
        revision: str,
        folder: str,
        recursive: bool,
        cursor: str | None = None,
        unless: Kind | None = None,
    ) -> Page:
        doing = f"listing {repo.id}/{folder}"
        page: Page = self.connection.call(
            doing, "page", repo, revision, folder, recursive, cursor, unless=unless
        )
        return page

    def listing(
        self, repo: Repo, revision: str, folder: str, *, recursive: bool = False
    ) -> Iterator[Blob | Folder]:
        """Nothing for a folder that is not there."""
        try:
            page = self.page(repo, revision, folder, recursive)
        except HubFailure as failure:
            if failure.kind is Kind.NO_ENTRY:
                return
            raise
        yield from page.entries
        while page.cursor:
            page = self.page(repo, revision, folder, recursive, page.cursor)
            yield from page.entries

    def read(self, repo: Repo, revision: str, path: str, span: tuple[int, int] | None = None) -> bytes:
        return bytes(
            self.connection.call(f"downloading {path} from {repo.id}", "read", repo, revision, path, span)
        )

    def read_checked(self, repo: Repo, revision: str, blob: Blob) -> bytes:
        """A file that the Hub has listed: other bytes than it listed are a fault of the transfer."""
        budget = self.connection.new_budget()
        while not blob.describes(content := self.read(repo, revision, blob.path)):
            text = f"{blob.path} in {repo.id} arrived with other bytes than the Hub lists"
            budget.wait_out(HubFailure(Kind.CONTENT_MISSING, text))
        return content

    def download(self, repo: Repo, revision: str, blob: Blob, local: str, start: int = 0) -> None:
        def size() -> int:
            return os.path.getsize(local) if os.path.exists(local) else 0

        doing = f"downloading {blob.path} from {repo.id}"
        self.connection.call(doing, "download", repo, revision, blob, local, start, done=size)

    def identity(self) -> Identity:
        identity: Identity = self.connection.call("checking the token", "identity")
        return identity

    def check_write_access(self, repo: Repo) -> None:
        self.connection.call(f"checking write access to {repo.id}", "check_write_access", repo)

    def ensure(self, repo: Repo, *, private: bool) -> tuple[Head, bool]:
        """The repo's head, and whether it had to be created. It looks first, since creation is rationed."""
        budget, was_created = self.connection.new_budget(), False
        while (head := self.head(repo)) is None:
            try:
                if was_created:
                    raise HubFailure(Kind.CONTENDED, f"{repo.id} was created, but does not show yet")
                self.connection.once(f"creating {repo.id}", "create_repo", repo, private)
                was_created = True
            except HubFailure as failure:
                if failure.kind is Kind.EXISTS:
                    if head := self.head(repo):
                        return head, False
                    raise HubFailure(
                        Kind.TOKEN, f"{repo.id} exists, but is hidden from this token"
                    ) from failure
                if failure.kind in RETRYABLE and (head := self.head(repo)):
                    return head, True
                budget.wait_out(failure)
        return head, was_created

    def expect_commits(self) -> None:
        """Have the worker load what commits need while files are hashed. A failure shows at the first one."""
        spawn(self.connection.worker().call, "load")

    def prepare(self, draft: CommitRequest) -> Prepared:
        worker, ticket = self.connection.worker(), next(self._tickets)
        try:
            lfs_paths = self.connection.once(
                f"uploading to {draft.repo.id}", "prepare", ticket, draft, worker=worker
            )
        except HubFailure as failure:
            self.connection.note_transfer_failure(failure)
            raise
        return Prepared(draft, lfs_paths, worker, ticket)

    def send(self, prepared: Prepared) -> str:
        """After a failure that is worth a retry, the commit may have landed all the same."""
        doing = f"committing to {prepared.draft.repo.id}"
        try:
            return str(self.connection.once(doing, "send", prepared.ticket, worker=prepared.worker))
        except HubFailure as failure:
            failure.lfs_paths = prepared.lfs_paths
            raise

    def drop(self, prepared: Prepared) -> None:
        try:
            prepared.worker.call("drop", prepared.ticket)
        except HubFailure:
            if prepared.worker.is_alive:
                raise
