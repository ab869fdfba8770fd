"""The calls about buckets. A batch is not atomic, and answers 200 also where some of it has failed."""

from __future__ import annotations

import json
import re
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from functools import partial
from itertools import islice
from typing import Any
from urllib.parse import urlencode

from uploader.sandbox import refusals
from uploader.sandbox.api.call import Call, is_true, parsing
from uploader.sandbox.api.reading import asked_range, content_reply
from uploader.sandbox.api.repos import asked_privacy, check_new_id, user_of
from uploader.sandbox.bucket import Bucket, BucketFile, xet_blocks
from uploader.sandbox.link import sleep_until
from uploader.sandbox.messages import Refused, Reply
from uploader.sandbox.store import hub_date

_MOST_PATHS = 1000
_BAD_KEY = re.compile(r"\A\Z|\A/|/\Z|\A\./|\.\.\Z|//|\.\./|[\\\0]")


def create(call: Call) -> Reply:
    namespace, _, name = call.args["repo"].partition("/")
    bucket_id = f"{user_of(call) if namespace == 'me' else namespace}/{name}"
    with parsing():
        private = bool(asked_privacy(call, json.loads(call.request.body or b"{}")))
    check_new_id(call, "bucket", bucket_id)
    url = f"{call.site.endpoint}/buckets/{bucket_id}"
    with call.store.transaction():
        if call.store.find_repo("bucket", bucket_id):
            text = "You already created this bucket"
            return Reply.json({"error": text, "url": url}, 409, {"X-Error-Message": text})
        call.store.add_repo("bucket", bucket_id, private)
    return Reply.json({"url": url})


def info(call: Call) -> Reply:
    repo = call.readable_repo()
    files, size = Bucket(call.store, repo).totals()
    facts = {"id": repo.id, "private": bool(repo.private), "size": size, "totalFiles": files}
    return Reply.json(facts | {"createdAt": hub_date(0)})


def delete(call: Call) -> Reply:
    call.store.delete_repo(call.writable_repo())
    return Reply(200, b"OK")


def batch(call: Call) -> Reply:
    began, link = time.monotonic(), call.settings.link
    with parsing():
        operations = [json.loads(line) for line in call.request.body.splitlines() if line.strip()]
        deletes = [operation["type"] == "deleteFile" for operation in operations]
    if deletes != sorted(deletes):
        return Reply.error(400, "All additions have to come before all deletions")
    repo = call.writable_repo() if all(deletes) else call.repo_with_storage()
    if link:
        sleep_until(began + len(operations) * link.commit_seconds_per_operation)
    failed = []
    with call.store.transaction(), parsing():
        for operation in operations:
            if error := _carry_out(call, Bucket(call.store, repo), operation):
                failed.append({"path": operation["path"], "error": error})
    done = len(operations) - len(failed)
    outcome = {"success": not failed, "processed": len(operations), "succeeded": done, "failed": failed}
    return Reply.json(outcome, 422 if failed and not done else 200)


def _carry_out(call: Call, bucket: Bucket, operation: dict[str, Any]) -> str | None:
    """Returns its error."""
    path = operation["path"]
    if _BAD_KEY.search(path):
        return "Invalid path"
    if error := call.settings.bucket_error(operation["type"], path):
        return error
    if operation["type"] == "deleteFile":
        bucket.delete(path)
        return None
    if operation["type"] not in ("addFile", "copyFile"):
        raise ValueError(f"unknown operation {operation['type']}")
    modified_at = operation["mtime"] / 1000 if "mtime" in operation else None
    return (
        None if bucket.add(path, operation["xetHash"], modified_at, operation.get("mode")) else "Unknown hash"
    )


def tree(call: Call) -> Reply:
    bucket, prefix = Bucket(call.store, call.readable_repo()), call.args.get("prefix", "")
    with parsing():
        limit = min(int(call.parameter("limit") or call.settings.page_size), call.settings.page_size)
        after = urlsafe_b64decode(call.parameter("cursor")).decode()
    entries: list[BucketFile | str]
    if is_true(call.parameter("recursive") or "true"):
        entries = [*bucket.files(prefix, after, limit + 1)]
    else:
        is_a_folder = prefix and bucket.files(f"{prefix}/", limit=1)
        entries = list(islice(bucket.children(f"{prefix}/" if is_a_folder else prefix, after), limit + 1))
    headers = {}
    if len(entries) > limit:
        last = entries[limit - 1]
        cursor = urlsafe_b64encode((last if isinstance(last, str) else last.path).encode()).decode()
        query = urlencode({**call.request.query, "cursor": [cursor]}, doseq=True)
        headers["Link"] = f'<{call.site.endpoint}{call.target.partition("?")[0]}?{query}>; rel="next"'
    return Reply.json(list(map(_describe, entries[:limit])), headers=headers)


def paths_info(call: Call) -> Reply:
    bucket = Bucket(call.store, call.readable_repo())
    with parsing():
        paths = list(dict.fromkeys(map(str, json.loads(call.request.body)["paths"])))
    if len(paths) > _MOST_PATHS:
        return refusals.too_large()
    return Reply.json([_describe(file) for file in map(bucket.file, paths) if file])


def _describe(entry: BucketFile | str) -> dict[str, object]:
    if isinstance(entry, str):
        return {"type": "directory", "path": entry.removesuffix("/")}
    optional = {"mtime": entry.modified_at, "mode": entry.mode}
    return {
        "type": "file",
        "path": entry.path,
        "size": entry.size,
        "xetHash": entry.xet_hash,
        "uploadedAt": entry.uploaded_at,
        **{name: value for name, value in optional.items() if value is not None},
    }


def resolve(call: Call) -> Reply:
    repo = call.readable_repo()
    if call.settings.egress_used_up:
        return refusals.egress_limit()
    if not (file := Bucket(call.store, repo).file(call.args["path"])):
        return refusals.entry_not_found()
    headers = {
        "Location": call.storage_url(repo, file.xet_hash, at_cdn=True),
        **_xet_headers(call, repo.id, file.xet_hash),
        "X-Linked-ETag": f'"{file.xet_hash}"',
        "X-Linked-Size": str(file.size),
    }
    if file.mode is not None:
        headers["X-File-Mode"] = str(file.mode)
    return Reply(302, headers=headers)


def content(call: Call) -> Reply:
    """At the CDN. That shares the Hub's host name here, so client 1.x follows to it for Xet's headers."""
    repo = call.storage_repo()
    xet_hash = call.args["oid"]
    if (terms := call.store.xet_terms(xet_hash)) is None:
        raise Refused(Reply.gateway(403))
    size = sum(term.size for term in terms)
    reply = content_reply(call, size, xet_hash, asked_range(call), partial(xet_blocks, call.store, xet_hash))
    reply.headers.update(_xet_headers(call, repo.id, xet_hash))
    return reply


def _xet_headers(call: Call, bucket_id: str, xet_hash: str) -> dict[str, str]:
    link = f'<{call.site.endpoint}/api/buckets/{bucket_id}/xet-read-token>; rel="xet-auth"'
    return {"Link": link, "X-Xet-Hash": xet_hash}
