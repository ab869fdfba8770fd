"""The requests about a bucket's files, and their transfer by Xet. None of them retries.

The client's own calls are not used: the oldest has none, and the others tell no hash of what they sent.
"""

import json
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any
from urllib.parse import quote, urlencode

from huggingface_hub import constants
from huggingface_hub.utils import parse_datetime  # type: ignore[attr-defined]

from uploader.disk.digest import FileChanged, digest_file
from uploader.disk.sources import SourceChanged, Upload, WholeFile, checked_content
from uploader.disk.stamps import stamp_of
from uploader.formats.blobs import XET, Blob, Repo
from uploader.hub.failures import HubFailure, Kind, local_failure
from uploader.hub.messages import Folder, Page
from uploader.hub.worker.calls import api_url, check_write_access, cursor_after, json_of
from uploader.hub.worker.machine import describe
from uploader.hub.worker.transport import ENDPOINT, headers, post_stream, session
from uploader.lists import grouped
from uploader.threads import in_parallel

# Xet asks for each file whether the Hub has its content, which takes longer than to send a small one.
_WORTH_ASKING_FOR_BYTES = 2**20
_INSTALL = "Run: pip install --upgrade hf_xet"


def bucket_page(bucket: Repo, prefix: str, recursive: bool, limit: int, cursor: str | None) -> Page:
    """`prefix` is one of text, and need not be a folder."""
    below = f"/{quote(prefix, safe='')}" if prefix else ""
    query = urlencode({"recursive": str(recursive).lower(), "limit": limit})
    url = ENDPOINT + cursor if cursor else f"{api_url(bucket)}/tree{below}?{query}"
    response = session().get(url, headers=headers())
    rows = json_of(response, list)
    dates = {row["path"]: row.get("uploadedAt") or row.get("mtime") for row in rows}
    written_at = {path: parse_datetime(date).timestamp() for path, date in dates.items() if date}
    return Page(list(map(_entry, rows)), cursor_after(response), written_at)


def bucket_files(bucket: Repo, paths: list[str]) -> list[Blob | Folder]:
    response = session().post(f"{api_url(bucket)}/paths-info", json={"paths": paths}, headers=headers())
    return list(map(_entry, json_of(response, list)))


def bucket_size(bucket: Repo) -> int:
    return int(json_of(session().get(api_url(bucket), headers=headers()), dict)["size"])


def _entry(row: dict[str, Any]) -> Blob | Folder:
    if row["type"] != "file":
        return Folder(row["path"].rstrip("/"), "")
    return Blob(row["path"], row["size"], "", XET + row["xetHash"])


def bucket_batch(
    bucket: Repo,
    adds: Sequence[Blob],
    deletes: Sequence[str],
    latest_start: float | None,
    timeout: float | None,
) -> dict[str, str]:
    """Returns the error of each path that has failed. `latest_start` is on the wall clock."""
    with_token = headers() | {"Content-Type": "application/x-ndjson"}
    if latest_start and time.time() > latest_start:
        raise HubFailure(Kind.CONTENDED, "the last look at the bucket is too old to write by")
    now = int(time.time() * 1000)
    operations: list[dict[str, object]] = [
        {"type": "addFile", "path": blob.path, "xetHash": blob.native.removeprefix(XET), "mtime": now}
        for blob in adds
    ]
    operations += [{"type": "deleteFile", "path": path} for path in deletes]
    body = "".join(json.dumps(operation) + "\n" for operation in operations).encode()
    try:
        reply = json_of(post_stream(f"{api_url(bucket)}/batch", with_token, body, timeout), dict)
    except HubFailure as failure:
        if failure.status == 409:
            failure.kind = Kind.CONTENDED  # A job of the Hub's own holds the bucket.
        if failure.status != 422 or failure.kind is not Kind.REFUSED:
            raise
        return {str(operation["path"]): failure.text for operation in operations}
    failed = {row["path"]: str(row.get("error")) for row in reply.get("failed") or ()}
    if not failed and not reply.get("success"):
        raise HubFailure(Kind.TRANSIENT, "a part of the batch has failed, and the Hub does not say which")
    return failed


def require_xet() -> None:
    _xet()


def xet_hash(upload: Upload) -> str:
    """With no transfer."""
    try:
        with _as_a_file(upload) as local:
            [hashed] = _xet().hash_files([local])
    except SourceChanged as changed:
        raise local_failure(changed.errors) from changed
    return XET + str(hashed.hash)


@contextmanager
def _as_a_file(upload: Upload) -> Iterator[str]:
    """Xet hashes only files. One that is on disk has to hold still, and have the upload's SHA-256 if any."""
    if isinstance(upload.source, WholeFile):
        local, sha256 = upload.source.local, upload.blob.sha256
        try:
            stamp = stamp_of(os.stat(local))
            if sha256 and digest_file(local, scan=False).sha256 != sha256:
                raise FileChanged(local)
            yield local
            if stamp_of(os.stat(local)) != stamp:
                raise FileChanged(local)
        except (OSError, FileChanged) as error:
            raise SourceChanged({local: error}) from error
        return
    content = checked_content(upload)
    try:
        with tempfile.NamedTemporaryFile(prefix="uploader-") as file:
            file.write(content)
            file.flush()
            yield file.name
    except OSError as error:
        raise HubFailure(Kind.LOCAL_WRITE, f"cannot write to the temporary folder ({error})") from error


def transfer_to_bucket(bucket: Repo, uploads: list[Upload]) -> dict[str, str]:
    """Returns the Xet hash of each by its SHA-256. That changes nothing in the bucket."""
    lanes = grouped(uploads, lambda upload: upload.blob.size < _WORTH_ASKING_FOR_BYTES)
    hashes: dict[str, str] = {}
    for some in in_parallel(
        lambda is_small: _transfer(bucket, lanes[is_small], _session(is_small)), [*lanes]
    ):
        hashes |= some
    return hashes


def _transfer(bucket: Repo, uploads: list[Upload], xet_session: Any) -> dict[str, str]:
    xet, with_token = _xet(), headers()
    handles: dict[Blob, Any] = {}
    # Xet reads these itself and takes their SHA-256, which is then that of the bytes that really left.
    files = {
        each.blob: each.source.local for each in uploads if each.is_lfs and isinstance(each.source, WholeFile)
    }
    errors: dict[str, OSError | FileChanged] = {}
    try:
        with xet_session.new_upload_commit(
            token_refresh_url=f"{api_url(bucket)}/xet-write-token", token_refresh_headers=with_token
        ) as transfer:
            for upload in uploads:
                try:
                    if upload.blob in files:
                        handle = transfer.start_upload_file(files[upload.blob], sha256=xet.COMPUTE_SHA256)
                    else:
                        handle = transfer.start_upload_bytes(checked_content(upload), sha256=xet.SKIP_SHA256)
                    handles[upload.blob] = handle
                except SourceChanged as changed:
                    errors |= changed.errors
        sent = {blob: handle.result().xet_info for blob, handle in handles.items()}
    except Exception as error:
        if errors := errors | _unreadable(files):
            raise local_failure(errors) from error
        check_write_access(bucket)  # Xet loses the Hub's text, which this raises.
        raise HubFailure(Kind.XET_FAILED, f"the Xet transfer failed ({describe(error)})") from error
    for blob, local in files.items():
        if (sent[blob].file_size, sent[blob].sha256) != (blob.size, blob.sha256):
            errors[local] = FileChanged(local)
    if errors:
        raise local_failure(errors)
    return {blob.sha256: XET + info.hash for blob, info in sent.items()}


def _unreadable(files: dict[Blob, str]) -> dict[str, OSError | FileChanged]:
    errors: dict[str, OSError | FileChanged] = {}
    for blob, local in files.items():
        try:
            with open(local, "rb") as file:
                if os.fstat(file.fileno()).st_size != blob.size:
                    errors[local] = FileChanged(local)
        except OSError as error:
            errors[local] = error
    return errors


def _xet() -> ModuleType:
    try:
        xet = import_module("hf_xet")
    except ImportError as error:
        text = f"buckets need hf_xet, which cannot be loaded ({describe(error)}). {_INSTALL}"
        raise HubFailure(Kind.NO_BUCKETS, text) from error
    if not all(hasattr(xet, name) for name in ("XetSession", "XetConfig", "COMPUTE_SHA256", "hash_files")):
        raise HubFailure(Kind.NO_BUCKETS, f"this hf_xet is too old for buckets. {_INSTALL}")
    return xet


@cache
def _session(is_for_small_files: bool) -> Any:
    if constants.HF_HUB_DISABLE_TELEMETRY:
        os.environ["HF_XET_TELEMETRY_ENABLED"] = "0"
    config = _xet().XetConfig()
    if is_for_small_files:
        config = config.with_config("deduplication.global_dedup_query_enabled", False)
    return _xet().XetSession(config=config)
