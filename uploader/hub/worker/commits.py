"""Makes a commit in two steps: `prepare` transfers and encodes it, and `send` lets it go.

Between them the parent takes a last look for another writer's files, and may `drop` the commit. The pause
also lets one commit be prepared while the Hub works on the one before.
"""

import threading
from concurrent.futures import Future
from dataclasses import dataclass, field

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

from uploader import limits
from uploader.formats.blobs import Blob, Repo
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.messages import CommitRequest
from uploader.hub.worker.payload import Body, Payload
from uploader.hub.worker.transfers import (
    Addition,
    InMemoryAdd,
    additions_for,
    forget,
    require_unchanged,
    transfer,
)
from uploader.hub.worker.transport import (
    HOLD_HEADER,
    NO_TOKEN_YET,
    holds,
)
from uploader.threads import spawn


@dataclass
class _Paused:
    """A `create_commit` on a thread of its own, which stands still at its request until `released`."""

    repo: Repo
    blobs: list[Blob]
    reached: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)
    is_dropped: bool = False
    commit: Future[str] = field(default_factory=Future)


_paused: dict[int, _Paused] = {}


def load() -> None:
    """Being called is what imports this module."""


def prepare(ticket: int, request: CommitRequest) -> frozenset[str]:
    """Transfer the LFS files and encode the commit. Returns the paths that go by LFS."""
    additions = additions_for(request.repo, request.uploads)
    lfs_paths = {addition.upload.blob.path for addition in additions if addition.was_transferred}
    try:
        transfer(request.repo, additions, lfs_paths)
        regular = sum(upload.blob.size for upload in request.uploads if upload.blob.path not in lfs_paths)
        if regular > limits.COMMIT_REGULAR_BYTES:
            raise HubFailure(Kind.TOO_LARGE, "the Hub takes these as regular files, too many for one commit")
        _encode(ticket, request, additions, lfs_paths)
    except HubFailure as failure:
        failure.lfs_paths = frozenset(lfs_paths)
        raise
    return frozenset(lfs_paths)


def send(ticket: int) -> str:
    paused = _paused.pop(ticket)
    paused.released.set()
    error = paused.commit.exception()
    if error is None or (isinstance(error, HubFailure) and error.kind is Kind.CONTENT_MISSING):
        forget(paused.repo, paused.blobs)
    return paused.commit.result()


def drop(ticket: int) -> None:
    if paused := _paused.pop(ticket, None):
        paused.is_dropped = True
        paused.released.set()


def _encode(ticket: int, request: CommitRequest, additions: list[Addition], lfs_paths: set[str]) -> None:
    paused = _Paused(request.repo, [upload.blob for upload in request.uploads])
    in_memory = [each.operation for each in additions if isinstance(each.operation, InMemoryAdd)]
    payload = Payload()
    for operation in in_memory:
        operation.payload = payload

    def pause(written: bytes) -> Body | None:
        body = payload.body_for(written)
        paused.reached.set()
        paused.released.wait()
        if paused.is_dropped:
            raise HubFailure(Kind.STOPPED, "the commit was dropped")
        return body

    def commit() -> str:
        held = HfApi(library_name="uploader", token=NO_TOKEN_YET, headers={HOLD_HEADER: str(ticket)})
        operations: list[CommitOperationAdd | CommitOperationDelete] = [
            *(a.operation for a in additions),
            *(CommitOperationDelete(path, is_folder=False) for path in request.deletes),
        ]
        try:
            return held.create_commit(
                request.repo.id,
                operations,
                repo_type=request.repo.type,
                commit_message=request.message,
                parent_commit=request.parent,
            ).oid
        except UnicodeDecodeError as error:
            raise HubFailure(Kind.BAD_FILE, "a root README.md has to be UTF-8") from error
        finally:
            del holds[str(ticket)]

    holds[str(ticket)] = pause
    paused.commit = spawn(commit)
    paused.commit.add_done_callback(lambda _: paused.reached.set())
    paused.reached.wait()
    _paused[ticket] = paused
    try:
        require_unchanged(additions, with_hashes=False)
        if paused.commit.done():
            paused.commit.result()
    except BaseException:
        drop(ticket)
        raise
    for operation in in_memory:
        # The client encodes an empty file, whichever way the Hub wants it.
        if operation.path_in_repo in lfs_paths and operation.upload_info.size:
            del operation.path_or_fileobj
