"""Makes a commit in two steps: `prepare` transfers and encodes it, and `send` lets it go.

Between them the parent takes a last look for another writer's files, and may `drop` the commit. The pause
also lets one commit be prepared while the Hub works on the one before.
"""

import os
import threading
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import cast

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, constants
from huggingface_hub.lfs import LFS_HEADERS

from uploader import limits
from uploader.disk.digest import FileChanged
from uploader.disk.sources import SourceChanged, Upload, WholeFile, changes_behind, content_of
from uploader.disk.walk import stamp_of
from uploader.formats.blobs import Blob, Repo
from uploader.hub.failures import RETRYABLE, HubFailure, Kind, classify
from uploader.hub.messages import CommitRequest
from uploader.hub.worker.machine import describe
from uploader.hub.worker.payload import Body, Payload
from uploader.hub.worker.transport import (
    ENDPOINT,
    HOLD_HEADER,
    NO_TOKEN_YET,
    as_failure,
    headers,
    holds,
    session,
    this_thread,
)
from uploader.threads import spawn

# Without this, a .gitignore on the Hub makes the client drop files in silence.
_IGNORE_NOTHING = "# none\n"
_MOST_TRANSFERS_REMEMBERED = 4 * limits.COMMIT_OPERATIONS


class _InMemoryAdd(CommitOperationAdd):
    """Hands its bytes over to `payload`. A second use fails, and so cannot send an empty file."""

    payload: Payload

    def b64content(self) -> bytes:
        content = cast(bytes, self.path_or_fileobj)
        del self.path_or_fileobj
        return self.payload.encoded(content)


@dataclass
class _Addition:
    """An upload with the client's operation for it. `stamp` is set where the client reads the file itself."""

    upload: Upload
    operation: CommitOperationAdd
    stamp: bytes | None = None
    was_transferred: bool = False


@dataclass
class _Paused:
    """A `create_commit` on a thread of its own, which stands still at its request until `released`."""

    keys: list[tuple[Repo, Blob]]
    reached: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)
    is_dropped: bool = False
    commit: Future[str] = field(default_factory=Future)


_paused: dict[int, _Paused] = {}
# An operation remembers its transfer, which spares a retry on the same repo reading a checkpoint again.
_transferred: dict[tuple[Repo, Blob], CommitOperationAdd] = {}


def load() -> None:
    """Being called is what imports this module."""


def prepare(ticket: int, request: CommitRequest) -> frozenset[str]:
    """Transfer the LFS files and encode the commit. Returns the paths that go by LFS."""
    headers()  # It names a token that cannot be used, which the client would only trip over.
    additions = _additions(request)
    lfs_paths = {addition.upload.blob.path for addition in additions if addition.was_transferred}
    this_thread.lfs_paths = lfs_paths
    try:
        _transfer(request.repo, additions, lfs_paths)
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
        for key in paused.keys:
            _transferred.pop(key, None)
    return paused.commit.result()


def drop(ticket: int) -> None:
    if paused := _paused.pop(ticket, None):
        paused.is_dropped = True
        paused.released.set()


def _additions(request: CommitRequest) -> list[_Addition]:
    additions, errors = [], {}
    for upload in request.uploads:
        try:
            known = _transferred.get((request.repo, upload.blob))
            additions.append(_Addition(upload, known, was_transferred=True) if known else _addition(upload))
        except SourceChanged as changed:
            errors.update(changed.errors)
    if errors:
        raise _local_failure(errors)
    return additions


def _addition(upload: Upload) -> _Addition:
    blob, source = upload.blob, upload.source
    if not (upload.is_lfs and isinstance(source, WholeFile)):
        operation = _InMemoryAdd(blob.path, content_of(upload))
        if operation.upload_info.sha256.hex() != blob.sha256:
            raise changes_behind(upload)
        return _Addition(upload, operation)
    local = source.local
    try:
        stamp = stamp_of(os.stat(local))
        # Left unhashed, so that the hash comes from the bytes that were really transferred.
        return _Addition(upload, CommitOperationAdd(blob.path, local), stamp)
    except (OSError, ValueError) as error:
        raise SourceChanged({local: error if isinstance(error, OSError) else FileChanged(local)}) from error


def _transfer(repo: Repo, additions: list[_Addition], lfs_paths: set[str]) -> None:
    operations = [addition.operation for addition in additions]
    try:
        HfApi(library_name="uploader").preupload_lfs_files(
            repo.id, operations, repo_type=repo.type, gitignore_content=_IGNORE_NOTHING, free_memory=False
        )
    except Exception as error:
        _require_unchanged(additions, with_hashes=False)
        blobs = [addition.upload.blob for addition in additions if addition.upload.blob.path in lfs_paths]
        raise _transfer_failure(repo, error, blobs) from error
    _require_unchanged(additions, with_hashes=True)
    for addition in additions:
        if addition.stamp and addition.upload.blob.path in lfs_paths:
            _transferred[repo, addition.upload.blob] = addition.operation
    for oldest in list(_transferred)[:-_MOST_TRANSFERS_REMEMBERED]:
        _transferred.pop(oldest, None)


def _transfer_failure(repo: Repo, error: Exception, blobs: list[Blob]) -> BaseException:
    if str(error).startswith("LFS batch API returned errors"):
        return classify(422, str(error), {})
    failure = as_failure(error)
    is_native = failure is None or type(error) is ConnectionError
    if not (is_native and blobs) or constants.HF_HUB_DISABLE_XET:
        return failure or error
    # Xet loses the server's text. The LFS batch call gives it, if this is a refusal.
    objects = [{"oid": blob.sha256, "size": blob.size} for blob in blobs[:256]]
    query = {
        "operation": "upload",
        "transfers": ["basic", "multipart"],
        "objects": objects,
        "hash_algo": "sha256",
    }
    url = f"{ENDPOINT}/{repo.url_path}.git/info/lfs/objects/batch"
    try:
        session().post(url, headers=headers() | LFS_HEADERS, json=query | {"ref": {"name": "main"}})
    except HubFailure as refusal:
        if refusal.kind is Kind.RATE_LIMITED or refusal.kind not in RETRYABLE:
            return refusal
    return HubFailure(Kind.XET_FAILED, f"the Xet transfer failed ({describe(error)})")


def _encode(ticket: int, request: CommitRequest, additions: list[_Addition], lfs_paths: set[str]) -> None:
    paused = _Paused([(request.repo, upload.blob) for upload in request.uploads])
    in_memory = [each.operation for each in additions if isinstance(each.operation, _InMemoryAdd)]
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
        _require_unchanged(additions, with_hashes=False)
        if paused.commit.done():
            paused.commit.result()
    except BaseException:
        drop(ticket)
        raise
    for operation in in_memory:
        if operation.path_in_repo in lfs_paths:
            del operation.path_or_fileobj


def _require_unchanged(additions: list[_Addition], *, with_hashes: bool) -> None:
    errors: dict[str, OSError | FileChanged] = {}
    for addition in additions:
        if addition.stamp is None:
            continue
        local = str(addition.operation.path_or_fileobj)
        info, blob = addition.operation.upload_info, addition.upload.blob
        try:
            differs = info.size != blob.size or (with_hashes and info.sha256.hex() != blob.sha256)
            if differs or stamp_of(os.stat(local)) != addition.stamp:
                errors[local] = FileChanged(local)
        except OSError as error:
            errors[local] = error
    if errors:
        raise _local_failure(errors)


def _local_failure(errors: dict[str, OSError | FileChanged]) -> HubFailure:
    return HubFailure(Kind.LOCAL_FILES, "files changed or cannot be read", local_errors=errors)
