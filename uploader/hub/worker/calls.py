"""The requests that the worker makes for everything but a commit. None of them retries.

They go through the client's session and not `HfApi`, which is slow to load and cannot resume a listing.
"""

import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module, metadata
from typing import Any
from urllib.parse import quote, urlsplit

from huggingface_hub import constants
from huggingface_hub.utils import parse_datetime  # type: ignore[attr-defined]

from uploader import limits
from uploader.disk import partial
from uploader.formats.blobs import Blob, Repo
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.messages import Arrival, ClientSetup, Folder, Head, Identity, LastCommit, Page, RangeRequest
from uploader.hub.worker.machine import describe, proxies_for
from uploader.hub.worker.transport import CLIENT_VERSION, ENDPOINT, headers, session, streamed, token_source

# Storage refuses to give a very large file in one piece.
_RANGE_BYTES = 2**32


def head(repo: Repo, revision: str = "") -> Head:
    """A bucket has no commits, and may differ at each look."""
    wanted = {} if repo.is_bucket else {"expand": ["sha", "private"]}
    url = f"{api_url(repo)}/revision/{quote(revision, safe='')}" if revision else api_url(repo)
    info = json_of(session().get(url, params=wanted, headers=headers()), dict)
    commit = uuid.uuid4().hex if repo.is_bucket else info.get("sha")
    if not commit or info.get("private") is None:
        raise _not_a_hub("names no commit or no visibility")
    return Head(commit, info["private"], info.get("id") or repo.id)


def paths_info(repo: Repo, revision: str, paths: list[str]) -> list[Blob | Folder]:
    return [_entry(row) for row in _paths_info(repo, revision, paths, expand=False)]


def last_commits(repo: Repo, revision: str, paths: list[str], timeout: float | None) -> dict[str, LastCommit]:
    rows = _paths_info(repo, revision, paths, expand=True, timeout=timeout)
    return {row["path"]: _last_commit(row["lastCommit"]) for row in rows if row.get("lastCommit")}


def _last_commit(fields: dict[str, Any]) -> LastCommit:
    try:
        return LastCommit(fields["id"], parse_datetime(fields["date"]).timestamp())
    except (KeyError, ValueError):
        return LastCommit(fields["id"], None)


def offered_objects(repo: Repo, blobs: list[Blob]) -> dict[str, bool]:
    """By hash. An object with any other answer than a download or "not found" is left out."""
    offered = {}
    for row in json_of(lfs_batch(repo, "download", blobs), dict).get("objects", ()):
        if "download" in (row.get("actions") or ()):
            offered[row["oid"]] = True
        elif (row.get("error") or {}).get("code") in (404, 410):
            offered[row["oid"]] = False
    return offered


def lfs_batch(repo: Repo, operation: str, blobs: list[Blob]) -> Any:
    query = {
        "operation": operation,
        "transfers": ["basic", "multipart"],
        "objects": [{"oid": blob.sha256, "size": blob.size} for blob in blobs],
        "hash_algo": "sha256",
        "ref": {"name": "main"},
    }
    media_type = dict.fromkeys(("Accept", "Content-Type"), "application/vnd.git-lfs+json")
    url = f"{ENDPOINT}/{repo.url_path}.git/info/lfs/objects/batch"
    return session().post(url, headers=headers() | media_type, json=query)


def page(repo: Repo, revision: str, folder: str, recursive: bool, cursor: str | None) -> Page:
    folder_path = f"/{quote(folder, safe='')}" if folder else ""
    first = f"{api_url(repo)}/tree/{revision}{folder_path}?recursive={recursive}&expand=False"
    response = session().get(ENDPOINT + cursor if cursor else first, headers=headers())
    return Page([_entry(row) for row in json_of(response, list)], cursor_after(response))


def cursor_after(response: Any) -> str | None:
    following = urlsplit(response.links.get("next", {}).get("url", ""))
    # Without its host, the cursor can lead the token nowhere else.
    path = following.path[following.path.find("/api/") :]
    return f"{path}?{following.query}" if following.path else None


def read(repo: Repo, revision: str, path: str, span: tuple[int, int] | None) -> bytes:
    if span is None:
        return b"".join(_to_the_end(repo, revision, path, 0))
    offset, length = span
    return b"".join(_body(repo, revision, path, offset, length))


def download(repo: Repo, revision: str, blob: Blob, local: str) -> None:
    """Append the blob to a file, from wherever an earlier try stopped."""

    def blocks_from(offset: int) -> Iterator[bytes]:
        if offset >= blob.size:
            return
        for block in _to_the_end(repo, revision, blob.path, offset, is_large=blob.size > _RANGE_BYTES):
            yield block
            if (offset := offset + len(block)) > blob.size:
                return  # It is longer than it should be, which the caller finds.

    with _writing(local):
        partial.append(local, blocks_from)


def download_range(repo: Repo, revision: str, asked: RangeRequest) -> Arrival:
    """Write a stretch of a blob to its place in a partial file."""
    blob, offset, end = asked.blob, asked.start - asked.blob_start, asked.end - asked.blob_start
    if (offset, end) == (0, blob.size) and blob.size <= limits.REGULAR_FILE_BYTES:
        length = None  # Without a range, text may come compressed.
    else:
        # One byte more than there should be shows a blob that is too long.
        length = end - offset + (end == blob.size)
    with _requested(repo, revision, blob.path, offset, length) as (is_range, body), _writing(asked.local):
        if not is_range:
            if (offset, end) != (0, blob.size) and not asked.may_run_on:
                return Arrival.RANGE_IGNORED
            body, end = _cut(body, offset, None), blob.size
        received = offset

        def expected() -> Iterator[bytes]:
            nonlocal received
            for block in body:
                if (received := received + len(block)) > end:
                    return
                yield block

        partial.fill(asked.local, asked.number, asked.start, expected())
    if offset < received < end:
        return Arrival.SOME
    return Arrival.WHOLE if received == end else Arrival.OTHER_SIZE


@contextmanager
def _writing(local: str) -> Iterator[None]:
    """Tells the disk's errors from the network's, which are of the same class."""
    try:
        yield
    except OSError as error:
        if error.errno is None or isinstance(error, ConnectionError | TimeoutError):
            raise
        raise HubFailure(
            Kind.LOCAL_WRITE, f"cannot write to {os.path.dirname(local)} ({error.strerror})"
        ) from error


def client_setup() -> ClientSetup:
    """It asks nothing of the Hub."""
    try:
        token = headers().get("authorization", "").removeprefix("Bearer ")
        source = token_source() if token else ""
    except HubFailure:  # The first request with the token says what is wrong with it.
        token, source = "", token_source()
    is_copied_login = token.startswith("hf_oauth_") and token == os.environ.get("HF_TOKEN", "").strip()
    xet_version = why_no_xet = ""
    if constants.HF_HUB_DISABLE_XET:
        why_no_xet = "HF_HUB_DISABLE_XET is set. Unset it, unless Xet has failed here."
    else:
        try:
            import_module("hf_xet")
            xet_version = metadata.version("hf_xet")
        except ImportError as error:
            why_no_xet = f"hf_xet cannot be loaded ({describe(error)}). Run: pip install --upgrade hf_xet"
    return ClientSetup(
        CLIENT_VERSION, source, is_copied_login, xet_version, os.environ["HF_XET_CACHE"], why_no_xet
    )


def reach() -> None:
    """Prove that a Hub answers, whatever the state of the token."""
    try:
        json_of(session().get(f"{ENDPOINT}/api/whoami-v2"), dict)
    except HubFailure as failure:
        if failure.status != 401:
            raise


def identity() -> Identity:
    found = json_of(session().get(f"{ENDPOINT}/api/whoami-v2", headers=headers()), dict)
    if "name" not in found:
        raise _not_a_hub("names no user")
    orgs = {org["name"].lower(): org for org in found.get("orgs") or ()}
    restricted = {
        name: org["securityRestrictions"] for name, org in orgs.items() if org.get("securityRestrictions")
    }
    closed = {*restricted, *(name for name, org in orgs.items() if org.get("roleInOrg") == "no_access")}
    readable = {found["name"].lower(), *orgs} - closed
    writers = ("admin", "write", "contributor")
    writable = {name for name in readable if orgs.get(name, {}).get("roleInOrg", "write") in writers}
    token = found.get("auth", {}).get("accessToken", {})
    writable_repos = {name for name in _scoped(token, "repo.write") if "/" in name}
    if token.get("role") == "read":
        writable = set()
    elif token.get("role") == "fineGrained":
        writable &= _scoped(token, "repo.write")
        in_scope = _scoped(token, "repo.write") | _scoped(token, "repo.content.read")
        readable = {name for name in in_scope - closed if name.partition("/")[0] not in restricted}
    return Identity(
        found["name"], frozenset(writable), frozenset(readable), restricted, frozenset(writable_repos)
    )


def _scoped(token: dict[str, Any], permission: str) -> set[str]:
    """The users, organizations and repos for which a fine-grained token has a permission."""
    scopes = token.get("fineGrained", {}).get("scoped", ())
    return {scope["entity"].get("name", "").lower() for scope in scopes if permission in scope["permissions"]}


def check_write_access(repo: Repo) -> None:
    """What `auth_check(write=True)` asks, which the 0.36 client lacks; or for a bucket's write token."""
    route = "xet-write-token" if repo.is_bucket else "auth-check/write"
    session().get(f"{api_url(repo)}/{route}", headers=headers())


def create_repo(repo: Repo, private: bool) -> None:
    """With `private`, as the 0.36 client asks. Later ones send `visibility`, which some Hubs ignore."""
    if repo.is_bucket:
        session().post(api_url(repo), json={"private": private}, headers=headers())
    else:
        body = _naming(repo) | {"private": private}
        session().post(f"{ENDPOINT}/api/repos/create", json=body, headers=headers())


def delete_repo(repo: Repo) -> None:
    if repo.is_bucket:
        session().request("DELETE", api_url(repo), headers=headers())
    else:
        session().request("DELETE", f"{ENDPOINT}/api/repos/delete", json=_naming(repo), headers=headers())


def _naming(repo: Repo) -> dict[str, object]:
    organization, _, name = repo.id.rpartition("/")
    return {"name": name, "organization": organization or None, "type": repo.type}


def api_url(repo: Repo) -> str:
    return f"{ENDPOINT}/api/{repo.type}s/{repo.id}"


def _paths_info(
    repo: Repo, revision: str, paths: list[str], *, expand: bool, timeout: float | None = None
) -> Any:
    url, form = f"{api_url(repo)}/paths-info/{revision}", {"paths": paths, "expand": expand}
    return json_of(session().post(url, data=form, headers=headers(), timeout=timeout), list)


def json_of(response: Any, shape: type) -> Any:
    try:
        document = response.json()
    except ValueError as error:
        raise _not_a_hub("is not JSON") from error
    if not isinstance(document, shape):
        raise _not_a_hub("has another shape")
    return document


def _not_a_hub(how: str) -> HubFailure:
    settings = " or ".join(["HF_ENDPOINT", *proxies_for(ENDPOINT)])
    return HubFailure(Kind.UNREACHABLE, f"the reply is not a Hub's: it {how}. Check {settings}")


def _entry(row: dict[str, Any]) -> Blob | Folder:
    if row["type"] != "file":
        return Folder(row["path"], row.get("oid") or "")
    # An LFS file's git hash is that of its pointer.
    lfs = row.get("lfs")
    return (
        Blob(row["path"], lfs["size"], lfs["oid"], "")
        if lfs
        else Blob(row["path"], row["size"], "", row["oid"])
    )


def _to_the_end(
    repo: Repo, revision: str, path: str, offset: int, *, is_large: bool = False
) -> Iterator[bytes]:
    """In one request, which may come compressed; or in bounded ranges, where storage insists on them."""
    if not is_large:
        try:
            yield from _body(repo, revision, path, offset, None)
            return
        except HubFailure as failure:
            if failure.status != 400:
                raise
    while True:
        end = offset + _RANGE_BYTES
        for piece in _body(repo, revision, path, offset, _RANGE_BYTES):
            offset += len(piece)
            yield piece
        if offset < end:
            return


def _body(repo: Repo, revision: str, path: str, offset: int, length: int | None) -> Iterator[bytes]:
    with _requested(repo, revision, path, offset, length) as (is_range, body):
        yield from body if is_range else _cut(body, offset, length)


@contextmanager
def _requested(
    repo: Repo, revision: str, path: str, offset: int, length: int | None
) -> Iterator[tuple[bool, Iterator[bytes]]]:
    """Whether the reply is the range, and its body. A server may ignore a range and send everything."""
    wanted = {}
    if offset or length:
        last = offset + length - 1 if length else ""
        wanted = {"Range": f"bytes={offset}-{last}", "Accept-Encoding": "identity"}
    url = f"{ENDPOINT}/{repo.url_of('resolve', revision)}/{quote(path)}"
    with ExitStack() as stack:
        try:
            status, body = stack.enter_context(streamed(url, headers() | wanted))
        except HubFailure as failure:
            if failure.status != 416:
                raise
            status, body = 206, iter(())  # The file ends before the range: the caller finds it too short.
        yield status == 206, body


def _cut(blocks: Iterator[bytes], skip: int, left: int | None) -> Iterator[bytes]:
    for block in blocks:
        kept, skip = block[skip:][:left], max(0, skip - len(block))
        yield kept
        if left is not None and not (left := left - len(kept)):
            return
