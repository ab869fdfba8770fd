"""Turns uploads into the client's operations, and transfers those that go by LFS, if they are unchanged."""

import os
from dataclasses import dataclass

from huggingface_hub import CommitOperationAdd, HfApi, constants

from uploader import limits
from uploader.disk.digest import FileChanged
from uploader.disk.sources import (
    SourceChanged,
    Upload,
    WholeFile,
    changes_behind,
    checked_content,
    content_of,
)
from uploader.disk.stamps import stamp_of
from uploader.formats.blobs import Blob, Repo
from uploader.hub.failures import RETRYABLE, HubFailure, Kind, classify, local_failure
from uploader.hub.worker.calls import lfs_batch
from uploader.hub.worker.machine import describe
from uploader.hub.worker.transport import as_failure, headers, this_thread

# Without this, a .gitignore on the Hub makes the client drop files in silence.
_IGNORE_NOTHING = "# none\n"
_MOST_TRANSFERS_REMEMBERED = 4 * limits.COMMIT_OPERATIONS


@dataclass
class Addition:
    """An upload with the client's operation for it. `stamp` is set where the client reads the file itself."""

    upload: Upload
    operation: CommitOperationAdd
    stamp: bytes | None = None
    was_transferred: bool = False

    def content(self) -> bytes:
        """For a file that goes in the commit itself."""
        if isinstance(self.operation.path_or_fileobj, bytes):
            return self.operation.path_or_fileobj
        try:
            return checked_content(self.upload)
        except SourceChanged as changed:
            raise local_failure(changed.errors) from changed


# An operation remembers its transfer, which spares a later try on the same repo reading a checkpoint again.
_transferred: dict[tuple[Repo, Blob], CommitOperationAdd] = {}


def additions_for(repo: Repo, uploads: list[Upload]) -> list[Addition]:
    additions, errors = [], {}
    for upload in uploads:
        try:
            known = _transferred.get((repo, upload.blob))
            additions.append(Addition(upload, known, was_transferred=True) if known else _addition(upload))
        except SourceChanged as changed:
            errors.update(changed.errors)
    if errors:
        raise local_failure(errors)
    return additions


def transfer(repo: Repo, additions: list[Addition], lfs_paths: set[str]) -> None:
    """`lfs_paths` gains those that the Hub wants by LFS."""
    _preupload(repo, additions, lfs_paths)
    _require_unchanged(additions, with_hashes=True)
    _remember(repo, additions, lfs_paths)


def forget(repo: Repo, blobs: list[Blob]) -> None:
    for blob in blobs:
        _transferred.pop((repo, blob), None)


def _require_unchanged(additions: list[Addition], *, with_hashes: bool) -> None:
    if errors := _changes(additions, with_hashes=with_hashes):
        raise local_failure(errors)


def _changes(additions: list[Addition], *, with_hashes: bool) -> dict[str, OSError | FileChanged]:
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
    return errors


def _preupload(repo: Repo, additions: list[Addition], lfs_paths: set[str]) -> None:
    headers()  # It names a token that cannot be used, which the client would only trip over.
    operations, this_thread.lfs_paths = [addition.operation for addition in additions], lfs_paths
    try:
        HfApi(library_name="uploader").preupload_lfs_files(
            repo.id, operations, repo_type=repo.type, gitignore_content=_IGNORE_NOTHING, free_memory=False
        )
    except Exception as error:
        _require_unchanged(additions, with_hashes=False)
        blobs = [addition.upload.blob for addition in additions if addition.upload.blob.path in lfs_paths]
        raise _transfer_failure(repo, error, blobs) from error


def _remember(repo: Repo, additions: list[Addition], lfs_paths: set[str]) -> None:
    for addition in additions:
        if addition.stamp and addition.upload.blob.path in lfs_paths:
            _transferred[repo, addition.upload.blob] = addition.operation
    for oldest in list(_transferred)[:-_MOST_TRANSFERS_REMEMBERED]:
        _transferred.pop(oldest, None)


def _addition(upload: Upload) -> Addition:
    blob, source = upload.blob, upload.source
    if not (upload.is_lfs and isinstance(source, WholeFile)):
        operation = CommitOperationAdd(blob.path, content_of(upload))
        if operation.upload_info.sha256.hex() != blob.sha256:
            raise changes_behind(upload)
        return Addition(upload, operation)
    local = source.local
    try:
        stamp = stamp_of(os.stat(local))
        # Left unhashed, so that the hash comes from the bytes that were really transferred.
        return Addition(upload, CommitOperationAdd(blob.path, local), stamp)
    except (OSError, ValueError) as error:
        raise SourceChanged({local: error if isinstance(error, OSError) else FileChanged(local)}) from error


def _transfer_failure(repo: Repo, error: Exception, blobs: list[Blob]) -> BaseException:
    if str(error).startswith("LFS batch API returned errors"):
        return classify(422, str(error), {})
    failure = as_failure(error)
    is_native = failure is None or type(error) is ConnectionError
    if not (is_native and blobs) or constants.HF_HUB_DISABLE_XET:
        return failure or error
    return _refusal_of(repo, blobs) or HubFailure(
        Kind.XET_FAILED, f"the Xet transfer failed ({describe(error)})"
    )


def _refusal_of(repo: Repo, blobs: list[Blob]) -> HubFailure | None:
    """Xet loses the server's text. The LFS batch call gives it, if its failure was a refusal."""
    try:
        lfs_batch(repo, "upload", blobs[:256])
    except HubFailure as refusal:
        if refusal.kind is Kind.RATE_LIMITED or refusal.kind not in RETRYABLE:
            return refusal
    return None
