"""Makes a commit in two steps: `prepare` transfers its large files, and `send` posts it.

Between them the parent takes a last look for another writer's files, and may `drop` the commit. The client's
`create_commit` has no such pause, and it drops a file whose pointer is there, even if the content is lost.
"""

import json
from collections.abc import Iterator

from pybase64 import b64encode

from uploader import limits
from uploader.formats.blobs import Repo
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.messages import CommitRequest
from uploader.hub.worker.calls import api_url, json_of
from uploader.hub.worker.transfers import additions_for, forget, transfer
from uploader.hub.worker.transport import ENDPOINT, headers, post_stream, session

# A multiple of three, so that the slices' base64 joins up with no padding between.
_SLICE_BYTES = 3 * 2**16


class Body:
    """A commit's JSON Lines. Files are encoded as they are sent, and a redirect may send them twice."""

    def __init__(self, request: CommitRequest, regular: dict[str, bytes]) -> None:
        header = {"summary": request.message, "description": ""}
        if request.parent:
            header["parentCommit"] = request.parent
        self._pieces: list[tuple[bytes, bytes]] = [(_line("header", header), b"")]
        for blob in (upload.blob for upload in request.uploads):
            if blob.path in regular:
                line = _line("file", {"path": blob.path, "encoding": "base64", "content": ""})
                closing = line.rindex(b'"')
                self._pieces += [(line[:closing], regular[blob.path]), (line[closing:], b"")]
            else:
                pointer = {"path": blob.path, "algo": "sha256", "oid": blob.sha256, "size": blob.size}
                self._pieces.append((_line("lfsFile", pointer), b""))
        self._pieces += [(_line("deletedFile", {"path": path}), b"") for path in request.deletes]

    def __len__(self) -> int:
        return sum(len(text) + (len(content) + 2) // 3 * 4 for text, content in self._pieces)

    def __iter__(self) -> Iterator[bytes]:
        waiting = bytearray()
        for text, content in self._pieces:
            waiting += text
            for start in range(0, len(content), _SLICE_BYTES):
                waiting += b64encode(memoryview(content)[start : start + _SLICE_BYTES])
                if len(waiting) >= _SLICE_BYTES:
                    yield bytes(waiting)
                    waiting.clear()
        yield bytes(waiting)


_prepared: dict[int, tuple[CommitRequest, Body]] = {}


def load() -> None:
    """Being called is what imports this module."""


def prepare(ticket: int, request: CommitRequest) -> frozenset[str]:
    """Returns the paths that go by LFS."""
    additions = additions_for(request.repo, request.uploads)
    lfs_paths = {addition.upload.blob.path for addition in additions if addition.was_transferred}
    try:
        transfer(request.repo, additions, lfs_paths)
        # The client transfers no empty file, whichever way the Hub wants it.
        lfs_paths -= {upload.blob.path for upload in request.uploads if not upload.blob.size}
        regular = [addition for addition in additions if addition.upload.blob.path not in lfs_paths]
        if sum(addition.upload.blob.size for addition in regular) > limits.COMMIT_REGULAR_BYTES:
            raise HubFailure(Kind.TOO_LARGE, "the Hub takes these as regular files, too many for one commit")
        contents = {addition.upload.blob.path: addition.content() for addition in regular}
        if "README.md" in contents:
            _check_card(request.repo, contents["README.md"])
    except HubFailure as failure:
        failure.lfs_paths = frozenset(lfs_paths)
        raise
    _prepared[ticket] = request, Body(request, contents)
    return frozenset(lfs_paths)


def send(ticket: int) -> str:
    request, body = _prepared.pop(ticket)
    blobs = [upload.blob for upload in request.uploads]
    content_headers = {"Content-Type": "application/x-ndjson", "Content-Length": str(len(body))}
    try:
        reply = post_stream(f"{api_url(request.repo)}/commit/main", headers() | content_headers, body)
    except HubFailure as failure:
        if failure.kind is Kind.CONTENT_MISSING:
            forget(request.repo, blobs)
        raise
    forget(request.repo, blobs)
    try:
        return str(json_of(reply, dict)["commitOid"])
    except (HubFailure, KeyError) as error:
        raise HubFailure(Kind.TRANSIENT, "the reply to a commit names no commit") from error


def drop(ticket: int) -> None:
    _prepared.pop(ticket, None)


def _line(key: str, value: object) -> bytes:
    return json.dumps({"key": key, "value": value}).encode() + b"\n"


def _check_card(repo: Repo, content: bytes) -> None:
    """The Hub reads the front matter of a root README.md. Its refusal of a commit would name no file."""
    try:
        text = content.decode()
    except UnicodeDecodeError as error:
        raise HubFailure(Kind.BAD_FILE, "a root README.md has to be UTF-8") from error
    session().post(
        f"{ENDPOINT}/api/validate-yaml", json={"content": text, "repoType": repo.type}, headers=headers()
    )
