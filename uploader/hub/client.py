"""The Hub as the rest of uploader sees it: one method for each thing that can be asked or done.

Reads retry by themselves. A commit never does, since one that seems to have failed may have landed.
"""

import itertools
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from uploader.formats.blobs import Blob, Repo
from uploader.hub.connection import Connection
from uploader.hub.failures import RETRYABLE, HubFailure, Kind
from uploader.hub.messages import (
    Arrival,
    ClientSetup,
    CommitRequest,
    Folder,
    Head,
    Identity,
    Page,
    RangeRequest,
)
from uploader.hub.process import Worker
from uploader.hub.retry import commit_seconds
from uploader.hub.storage import Storage
from uploader.lists import chunks
from uploader.paths import from_os
from uploader.problems import ExitCode, Problem
from uploader.threads import in_parallel, spawn

PATHS_PER_REQUEST = 500
_EXPANDED_PATHS_PER_REQUEST = 50
# Asking for last commits is slow on a large repo, and nothing depends on the answer.
LAST_COMMITS_TIMEOUT_SECONDS = 10.0
LAST_COMMITS_BUDGET_SECONDS = 2.0

_tickets = itertools.count()


@dataclass
class Prepared:
    """A commit whose LFS files are transferred, and which waits in its worker to be sent or dropped."""

    request: CommitRequest
    lfs_paths: frozenset[str]
    worker: Worker
    ticket: int


class Hub:
    """`endpoint` is the Hub's URL, or a label for a sandbox, whose port differs from run to run."""

    def __init__(self, connection: Connection, endpoint: str) -> None:
        self.connection = connection
        self.endpoint = endpoint
        self.storage = Storage(connection)
        self.has_git_tree_ids: dict[Repo, bool] = {}
        self._warnings: dict[tuple[str, Repo], Problem] = {}
        self._identity: Identity | None = None
        self._identity_lock = threading.Lock()
        self._last_commit_seconds = 0.0
        self._lacking_content: set[Repo] = set()

    @property
    def warnings(self) -> list[Problem]:
        """What the calls so far have found that the user should know, each once."""
        return list(self._warnings.values())

    def head(self, repo: Repo, overflow_of: Repo | None = None) -> Head | None:
        """None for a repo that is missing, or hidden from a valid token: the Hub tells them alike.

        A caller with no token learns nothing from "not found", so that is a failure. The exception is an
        overflow of a public repo, which mostly does not exist: it gives None, and a warning.
        """
        try:
            head: Head = self.connection.call(f"looking at {repo.id}", "head", repo)
        except HubFailure as failure:
            if failure.kind is Kind.NO_REPO:
                return None
            if not (failure.had_no_token and overflow_of and self.head(overflow_of)):
                raise
            message = (
                f"with no token, only the public overflow repos of {overflow_of.id} are read. "
                "Set HF_TOKEN if there may be private ones."
            )
            self._warn("no-token", overflow_of, message)
            return None
        if head.id.lower() != repo.id.lower():
            message = (
                f"{repo.id} has been renamed to {head.id}. The old name leads there only until a new repo "
                "takes it, so create none of that name."
            )
            self._warn("renamed", repo, message)
        return head

    def require_sight(self, repo: Repo) -> None:
        """Fail unless the token could see this repo if it were private. Only then is "not found" a loss."""
        with self._identity_lock:
            identity = self._identity or self.identity()
        if not identity.could_see(repo.id):
            hidden = f"{identity.name}'s token cannot see whether {repo.id} exists"
            raise HubFailure(Kind.TOKEN, identity.restriction(repo.id) or hidden)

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
        """The commit that last changed each path, as far as the Hub tells within seconds."""
        failures: list[HubFailure] = []

        def ask(some: Sequence[str]) -> dict[str, str]:
            if failures:
                return {}
            arguments = (repo, revision, list(some), LAST_COMMITS_TIMEOUT_SECONDS)
            try:
                return dict(
                    self.connection.call(
                        f"reading {repo.id}",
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

        answers = in_parallel(ask, list(chunks(paths, _EXPANDED_PATHS_PER_REQUEST)), threads=4)
        if failures:
            self.connection.say(
                f"{repo.id} does not tell its files' commits ({failures[0].text}); using its head"
            )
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

    def download(self, repo: Repo, revision: str, blob: Blob, local: str) -> None:
        """Append a blob to a file, from wherever an earlier try stopped."""

        def size() -> int:
            return os.path.getsize(local) if os.path.exists(local) else 0

        doing = f"downloading {blob.path} from {repo.id}"
        self.connection.call(doing, "download", repo, revision, blob, from_os(local), done=size)

    def download_range(self, repo: Repo, revision: str, left: Callable[[], RangeRequest]) -> Arrival:
        """`left` tells what is still to be asked for, so that each try goes on where the last one stopped."""
        budget, asked = self.connection.new_budget(), left()
        while asked.start < asked.end:
            doing = f"downloading {asked.blob.path} from {repo.id}"
            try:
                arrival: Arrival = self.connection.once(doing, "download_range", repo, revision, asked)
            except HubFailure as failure:
                if asked != (asked := left()):
                    budget.renew()
                budget.wait_out(failure)
                continue
            if arrival is not Arrival.SOME:
                return arrival
            asked = left()
        return Arrival.WHOLE

    def client_setup(self) -> ClientSetup:
        setup: ClientSetup = self.connection.call("starting the client", "client_setup")
        return setup

    def reach(self) -> None:
        """Fail unless a Hub answers. No token is sent."""
        self.connection.call("reaching the Hub", "reach")

    def identity(self) -> Identity:
        identity: Identity = self.connection.call("checking the token", "identity")
        self._identity = identity
        return identity

    def check_write_access(self, repo: Repo) -> bool:
        """Fail if the token may not write. False, with a warning, where this Hub cannot tell."""
        try:
            self.connection.call(f"checking write access to {repo.id}", "check_write_access", repo)
        except HubFailure as failure:
            if failure.kind is not Kind.NO_ROUTE and failure.status != 405:
                raise
            message = (
                f"this Hub cannot tell whether the token may write to {repo.id} ({failure.text}). "
                "`uploader preflight --probe` finds out with a commit."
            )
            self._warn("access-unknown", repo, message)
            return False
        return True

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
                if failure.kind is Kind.NO_ROUTE:
                    raise replace(failure, kind=Kind.REFUSED) from failure  # No such namespace.
                if failure.kind in RETRYABLE and (head := self.head(repo)):
                    return head, True
                budget.wait_out(failure)
        return head, was_created

    def delete_repo(self, repo: Repo) -> None:
        """With all its files and history. One that is gone already is no failure."""
        try:
            self.connection.call(f"deleting {repo.id}", "delete_repo", repo)
        except HubFailure as failure:
            if failure.kind not in (Kind.NO_REPO, Kind.NO_ROUTE) or self.head(repo):
                raise

    def expect_commits(self) -> None:
        """Have the worker load what commits need while files are hashed. A failure shows at the first one."""
        spawn(self.connection.worker().call, "load")

    def prepare(self, request: CommitRequest) -> Prepared:
        """Transfer the LFS files. Nothing in the repo changes until `send`."""
        is_resend = any(self.storage.was_lost(request.repo, upload.blob) for upload in request.uploads)
        if is_resend and self.connection.uses_xet(self.connection.worker()):
            self.connection.pause_xet()  # Xet trusts its cache of what it has sent.
        worker, ticket = self.connection.worker(), next(_tickets)
        worker.tickets.add(ticket)
        try:
            lfs_paths = self.connection.once(
                f"uploading to {request.repo.id}", "prepare", ticket, request, worker=worker
            )
        except HubFailure as failure:
            worker.drop(ticket)
            self.connection.note_transfer_failure(worker, failure)
            raise
        if lfs_paths:
            self.connection.note_transfer(worker)
        prepared = Prepared(request, lfs_paths, worker, ticket)
        # A pass that fails may forget a commit, whose content would stay in the worker's memory.
        weakref.finalize(prepared, worker.drop, ticket)
        return prepared

    def send(self, prepared: Prepared) -> str:
        """The new commit. After a failure that is worth a retry, it may have landed all the same."""
        repo, began = prepared.request.repo, time.monotonic()
        try:
            commit = self.connection.once(
                f"committing to {repo.id}", "send", prepared.ticket, worker=prepared.worker
            )
        except HubFailure as failure:
            failure.lfs_paths = prepared.lfs_paths
            failure.commit_seconds = commit_seconds(self._last_commit_seconds)
            if failure.kind is Kind.CONTENT_MISSING and not self._may_cure(prepared, failure):
                failure.kind = Kind.BAD_FILE
            raise
        finally:
            self.drop(prepared)
        self._last_commit_seconds = time.monotonic() - began
        self._lacking_content.discard(repo)
        self.connection.resume_xet_if_due()
        return str(commit)

    def drop(self, prepared: Prepared) -> None:
        prepared.worker.drop(prepared.ticket)

    def _may_cure(self, prepared: Prepared, failure: HubFailure) -> bool:
        """The Hub lacks a file's content: it is transferred once more, and then by plain LFS.

        Neither helps a regular file whose text is an LFS pointer.
        """
        paths = [upload.blob.path for upload in prepared.request.uploads]
        suspects = [path for path in paths if path in failure.text] or paths
        if prepared.lfs_paths.isdisjoint(suspects):
            return False
        if prepared.request.repo not in self._lacking_content:
            self._lacking_content.add(prepared.request.repo)
            return True
        if by_xet := self.connection.uses_xet(prepared.worker):
            self.connection.pause_xet()
        return by_xet

    def _warn(self, kind: str, repo: Repo, message: str) -> None:
        self._warnings[kind, repo] = Problem(kind, message, ExitCode.OK)
