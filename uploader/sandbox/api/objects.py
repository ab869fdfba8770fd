"""The calls about a repo's LFS objects, which are what fills the quota."""

from __future__ import annotations

import json

from uploader.sandbox.api.call import Call, parsing
from uploader.sandbox.messages import Reply
from uploader.sandbox.store import Repo

_MOST_DELETIONS = 1000


def listing(call: Call) -> Reply:
    repo, page_size = call.readable_repo(), call.settings.page_size
    objects = list(call.store.objects(repo, call.parameter("cursor"), page_size + 1).items())
    page, headers = objects[:page_size], {}
    if len(objects) > page_size:
        last, _ = page[-1]
        headers["Link"] = f'<{call.site.endpoint}{call.request.path}?cursor={last}>; rel="next"'
    return Reply.json([_describe(call, repo, sha256, size) for sha256, size in page], headers=headers)


def _describe(call: Call, repo: Repo, sha256: str, size: int) -> dict[str, object]:
    first = call.store.first_use(repo, sha256)
    return {
        "fileOid": sha256,
        "oid": first.oid if first else "",
        "filename": first.path if first else "",
        "size": size,
        "pushedAt": call.store.commit(repo, first.born if first else repo.head).date,
    }


def delete(call: Call) -> Reply:
    """By content, whatever still points to it. A rewrite of history is imitated by a squash."""
    repo = call.writable_repo()
    with parsing():
        asked = json.loads(call.request.body)["deletions"]
        hashes, rewrites = [str(sha256) for sha256 in asked["sha"]], bool(asked.get("rewriteHistory", True))
    if len(hashes) > _MOST_DELETIONS:
        return Reply.error(400, f"At most {_MOST_DELETIONS} objects can be deleted at once")
    with call.store.transaction():
        for sha256 in hashes:
            call.store.delete_object(repo, sha256)
    if rewrites:
        call.store.squash(repo, "rewrite history")
    return Reply(200, b"OK")
