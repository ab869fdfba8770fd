"""The requests that the worker makes for everything but a commit. None of them retries.

They go through the client's session and not `HfApi`, which is slow to load and cannot resume a listing.
"""

import os
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlsplit

from uploader.formats.blobs import Blob, Repo
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.messages import Folder, Head, Identity, Page
from uploader.hub.worker.transport import ENDPOINT, headers, session, streamed


def head(repo: Repo) -> Head:
    info = session().get(_api(repo), params={"expand": ["sha", "private"]}, headers=headers()).json()
    if not info.get("sha") or info.get("private") is None:
        raise HubFailure(Kind.TRANSIENT, "the reply names no commit or no visibility")
    return Head(info["sha"], info["private"])


def paths_info(repo: Repo, revision: str, paths: list[str]) -> list[Blob | Folder]:
    return [_entry(row) for row in _paths_info(repo, revision, paths, expand=False)]


def last_commits(repo: Repo, revision: str, paths: list[str]) -> dict[str, str]:
    rows = _paths_info(repo, revision, paths, expand=True)
    return {row["path"]: row["lastCommit"]["id"] for row in rows if row.get("lastCommit")}


def page(repo: Repo, revision: str, folder: str, recursive: bool, cursor: str | None) -> Page:
    folder_path = f"/{quote(folder, safe='')}" if folder else ""
    first = f"{_api(repo)}/tree/{revision}{folder_path}?recursive={recursive}&expand=False"
    response = session().get(ENDPOINT + cursor if cursor else first, headers=headers())
    entries = [_entry(row) for row in response.json()]
    following = urlsplit(response.links.get("next", {}).get("url", ""))
    # Without its host, the cursor can lead the token nowhere else.
    path = following.path[following.path.find("/api/") :]
    return Page(entries, f"{path}?{following.query}" if following.path else None)


def read(repo: Repo, revision: str, path: str, span: tuple[int, int] | None) -> bytes:
    offset, length = span or (0, None)
    return b"".join(_body(repo, revision, path, offset, length))


def download(repo: Repo, revision: str, blob: Blob, local: str, start: int) -> None:
    """Append the blob to a file in which it begins at `start`, from wherever an earlier try stopped."""
    try:
        with open(
            os.open(local, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o666), "ab"
        ) as file:
            done = os.fstat(file.fileno()).st_size - start
            if done < blob.size:
                file.writelines(_body(repo, revision, blob.path, done, None, most=blob.size - done + 1))
    except OSError as error:
        if error.errno is None or isinstance(error, ConnectionError | TimeoutError):
            raise
        raise HubFailure(
            Kind.LOCAL_WRITE, f"cannot write to {os.path.dirname(local)} ({error.strerror})"
        ) from error


def identity() -> Identity:
    found: dict[str, Any] = session().get(f"{ENDPOINT}/api/whoami-v2", headers=headers()).json()
    token = found.get("auth", {}).get("accessToken", {})
    writers = ("admin", "write", "contributor")
    names = {
        found["name"],
        *(org["name"] for org in found.get("orgs", ()) if org.get("roleInOrg", "write") in writers),
    }
    if token.get("role") == "read":
        names = set()
    elif token.get("role") == "fineGrained":
        scoped = token.get("fineGrained", {}).get("scoped", ())
        names &= {scope["entity"].get("name") for scope in scoped if "repo.write" in scope["permissions"]}
    return Identity(found["name"], frozenset(name.lower() for name in names))


def check_write_access(repo: Repo) -> None:
    """What `auth_check(write=True)` asks, which the 0.36 client lacks."""
    session().get(f"{_api(repo)}/auth-check/write", headers=headers())


def _api(repo: Repo) -> str:
    return f"{ENDPOINT}/api/{repo.type}s/{repo.id}"


def _paths_info(repo: Repo, revision: str, paths: list[str], *, expand: bool) -> Any:
    form = {"paths": paths, "expand": expand}
    return session().post(f"{_api(repo)}/paths-info/{revision}", data=form, headers=headers()).json()


def _entry(row: dict[str, Any]) -> Blob | Folder:
    if row["type"] != "file":
        return Folder(row["path"], row["oid"])
    # An LFS file's git hash is that of its pointer.
    lfs = row.get("lfs")
    return (
        Blob(row["path"], lfs["size"], lfs["oid"], "")
        if lfs
        else Blob(row["path"], row["size"], "", row["oid"])
    )


def _body(
    repo: Repo, revision: str, path: str, offset: int, length: int | None, most: int | None = None
) -> Iterator[bytes]:
    wanted = {}
    if offset or length:
        last = offset + length - 1 if length else ""
        wanted = {"Range": f"bytes={offset}-{last}", "Accept-Encoding": "identity"}
    url = f"{ENDPOINT}/{repo.url_path}/resolve/{revision}/{quote(path)}"
    with streamed(url, headers() | wanted) as (status, pieces):
        # A server may ignore the range and send everything.
        skip, left = (0 if status == 206 else offset), length or most
        for piece in pieces:
            kept, skip = piece[skip:][:left], max(0, skip - len(piece))
            yield kept
            if left is not None and not (left := left - len(kept)) and status != 206:
                return
