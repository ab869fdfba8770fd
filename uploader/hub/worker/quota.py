"""The requests about what a repo stores: its LFS objects, and the history that holds on to them."""

import time

from uploader.formats.blobs import Blob, Repo, RepoType
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.messages import StoredObject
from uploader.hub.worker.calls import api_url, cursor_after, json_of, lfs_batch
from uploader.hub.worker.transport import ENDPOINT, headers, session


def stored_objects(repo: Repo, cursor: str | None) -> tuple[list[StoredObject], str | None]:
    url = ENDPOINT + cursor if cursor else f"{api_url(repo)}/lfs-files"
    response = session().get(url, headers=headers())
    rows = json_of(response, list)
    objects = [StoredObject(row["fileOid"], row["size"], row.get("filename") or "") for row in rows]
    return objects, cursor_after(response)


def delete_objects(repo: Repo, hashes: list[str], latest_start: float, timeout: float) -> None:
    """`latest_start` is on the wall clock, which goes on while a laptop sleeps."""
    with_token = headers()
    if time.time() > latest_start:
        raise HubFailure(Kind.CONTENDED, "the last look at the repo is too old to delete by")
    body = {"deletions": {"sha": hashes, "rewriteHistory": False}}
    session().post(f"{api_url(repo)}/lfs-files/batch", json=body, headers=with_token, timeout=timeout)


def ref_commits(repo: Repo) -> dict[str, str]:
    """The commit of each branch, tag and pull request."""
    refs = json_of(session().get(f"{api_url(repo)}/refs", params={"include_prs": 1}, headers=headers()), dict)
    kinds = (refs["branches"], refs["tags"], refs.get("converts") or (), refs.get("pullRequests") or ())
    return {ref["ref"]: ref["targetCommit"] for kind in kinds for ref in kind}


def commit_before(repo: Repo, commit: str) -> str | None:
    response = session().get(f"{api_url(repo)}/commits/{commit}", params={"limit": 2}, headers=headers())
    earlier = (row["id"] for row in json_of(response, list) if row["id"] != commit)
    return next(earlier, None)


def ask_to_store(repo: Repo, blob: Blob) -> None:
    """Fails as an upload would. Nothing is sent."""
    lfs_batch(repo, "upload", [blob])


def repos_of(owner: str, kind: RepoType) -> dict[str, bool]:
    """The first page of them, each with whether it is private."""
    response = session().get(f"{ENDPOINT}/api/{kind}s", params={"author": owner}, headers=headers())
    return {row["id"]: bool(row.get("private")) for row in json_of(response, list)}
