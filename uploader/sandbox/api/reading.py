"""The calls that read a repo: listings, facts about paths, and downloads."""

from __future__ import annotations

import json
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Iterator
from functools import partial
from urllib.parse import parse_qs, quote, urlencode

from uploader.sandbox import refusals
from uploader.sandbox.api.call import Call, is_true, parsing
from uploader.sandbox.messages import Refused, Reply
from uploader.sandbox.store import Entry, Repo, lfs_entry, lfs_pointer

_MOST_PATHS_IN_A_FORM = 999
_MOST_PATHS_IN_JSON = 2000
# Smaller replies have a plain `body`, which a test can read or damage.
_STREAMED_FROM = 16 * 2**20
_RANGE = re.compile(r"bytes=(?:(?P<first>\d+)-(?P<last>\d*)|-(?P<tail>\d+))")


def paths_info(call: Call) -> Reply:
    repo = call.readable_repo()
    is_json = call.request.headers.get_content_type() == "application/json"
    paths, expand = _asked_paths(call, is_json)
    if len(paths) > (_MOST_PATHS_IN_JSON if is_json else _MOST_PATHS_IN_A_FORM):
        return refusals.too_large()
    found = call.store.entries(repo, call.revision(repo).number, paths)
    entries = [found[path] for path in dict.fromkeys(paths) if path and path in found]
    return Reply.json([_describe(call, repo, entry, expand) for entry in entries])


def tree(call: Call) -> Reply:
    repo = call.readable_repo()
    folder = call.args.get("path", "").strip("/")
    recursive, expand = is_true(call.parameter("recursive")), is_true(call.parameter("expand"))
    number, after = _page_start(call, repo)
    if recursive and not folder and call.settings.whole_repo_listing_fails:
        return Reply.gateway(504)
    page_size = call.settings.page_size
    listing = call.store.below if recursive else call.store.children
    entries = listing(repo, number, folder, after, page_size + 1)
    if folder and not entries:
        return refusals.entry_not_found(f'{folder} does not exist on "{call.args["revision"]}"')
    page = entries[:page_size]
    headers = {"Link": _next_link(call, number, page[-1].path)} if len(entries) > page_size else {}
    return Reply.json([_describe(call, repo, entry, expand) for entry in page], headers=headers)


def _asked_paths(call: Call, is_json: bool) -> tuple[list[str], bool]:
    with parsing():
        if is_json:
            asked = json.loads(call.request.body)
            paths, expand = asked["paths"], bool(asked.get("expand"))
        else:
            form = parse_qs(call.request.body.decode())
            paths, expand = form.get("paths", []), any(map(is_true, form.get("expand", [])))
        return [path.rstrip("/") for path in ([paths] if isinstance(paths, str) else paths)], expand


def _page_start(call: Call, repo: Repo) -> tuple[int, str]:
    """A cursor pins its commit, so that a listing stays whole while others write."""
    cursor = call.parameter("cursor")
    if not cursor:
        return call.revision(repo).number, ""
    with parsing():
        number, _, after = urlsafe_b64decode(cursor).decode().partition(":")
        return call.store.commit(repo, int(number)).number, after


def _next_link(call: Call, number: int, after: str) -> str:
    cursor = urlsafe_b64encode(f"{number}:{after}".encode()).decode()
    query = urlencode({**call.request.query, "cursor": [cursor]}, doseq=True)
    args = call.args
    place = "/".join(quote(args[name], safe="") for name in ("revision", "path") if name in args)
    return f'<{call.site.endpoint}/api/{args["type"]}s/{args["repo"]}/tree/{place}?{query}>; rel="next"'


def _describe(call: Call, repo: Repo, entry: Entry, expand: bool) -> dict[str, object]:
    described: dict[str, object] = {
        "type": "directory" if entry.is_folder else "file",
        "oid": _oid(call, repo, entry),
        "size": entry.size,
        "path": entry.path,
    }
    if entry.lfs:
        pointer_size = len(lfs_pointer(entry.lfs, entry.size))
        described["lfs"] = {"oid": entry.lfs, "size": entry.size, "pointerSize": pointer_size}
    if expand:
        commit = call.store.commit(repo, entry.born)
        described["lastCommit"] = {"id": commit.oid, "title": commit.message, "date": commit.date}
    return described


def _oid(call: Call, repo: Repo, entry: Entry) -> str:
    if not entry.is_folder or call.settings.folder_ids == "git":
        return call.store.git_id(repo, entry, call.settings.blob_hash)
    if call.settings.folder_ids == "empty":
        return ""
    while entry.is_folder:
        [entry] = call.store.children(repo, entry.born, entry.path, limit=1)
    return entry.lfs or entry.oid


def resolve(call: Call) -> Reply:
    """Serves a private regular file, and redirects for the rest: to the CDN for LFS, else to the cache."""
    return _resolve(call, is_cache=False)


def resolve_cache(call: Call) -> Reply:
    return _resolve(call, is_cache=True)


def _resolve(call: Call, is_cache: bool) -> Reply:
    repo = call.readable_repo()
    if call.settings.egress_used_up:
        return refusals.egress_limit()
    commit = call.revision(repo)
    entry = call.store.file(repo, commit.number, call.args["path"])
    if entry is None:
        reply = refusals.entry_not_found()
    elif entry.lfs:
        location = f"{call.storage_url(repo, entry.lfs, at_cdn=True)}&commit={commit.oid}"
        linked = {"X-Linked-ETag": f'"{entry.lfs}"', "X-Linked-Size": str(entry.size)}
        reply = Reply(302, headers={"Location": location, **linked})
    elif repo.private or is_cache:
        etag = call.store.git_id(repo, entry, call.settings.blob_hash)
        reply = content_reply(
            call, entry.size, etag, asked_range(call), partial(call.store.blocks, repo, entry)
        )
    else:
        location = f"/api/resolve-cache/{repo.type}s/{repo.id}/{commit.oid}/{quote(entry.path, safe='')}"
        reply = Reply(307, headers={"Location": location})
    reply.headers["X-Repo-Commit"] = commit.oid
    return reply


def lfs_object(call: Call) -> Reply:
    """The CDN's one call. Its errors are a gateway's, with none of the Hub's words."""
    repo, sha256, headers = call.storage_repo(), call.args["oid"], call.request.headers
    size = call.store.object_size(repo, sha256)
    if size is None:
        return Reply.gateway(403)
    asked = None if "gzip" in headers.get("Accept-Encoding", "") else asked_range(call)
    is_bounded = asked and (asked["last"] or asked["tail"])
    if size > call.settings.max_unbounded_download and call.request.method == "GET" and not is_bounded:
        return Reply.gateway(400)
    blocks = partial(call.store.blocks, repo, lfs_entry("", sha256, size))
    reply = content_reply(call, size, sha256, asked, blocks)
    # 1.x takes another port for the same host, follows the redirect, and looks for the commit at its end.
    if commit := call.parameter("commit"):
        reply.headers["X-Repo-Commit"] = commit
    return reply


def asked_range(call: Call) -> re.Match[str] | None:
    return _RANGE.fullmatch(call.request.headers.get("Range", ""))


def content_reply(
    call: Call,
    size: int,
    etag: str,
    asked: re.Match[str] | None,
    between: Callable[[int, int], Iterator[bytes]],
) -> Reply:
    reply = Reply(200, headers={"ETag": f'"{etag}"', "Accept-Ranges": "bytes"})
    reply.headers["Content-Type"] = "application/octet-stream"
    start, stop = 0, size
    if asked:
        start, stop = bounds(asked, size)
        reply.status = 206
        reply.headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
    blocks = between(start, stop)
    if call.request.method == "HEAD" or stop - start >= _STREAMED_FROM:
        reply.headers["Content-Length"] = str(stop - start)
        reply.stream = blocks
    else:
        reply.body = b"".join(blocks)
    return reply


def bounds(asked: re.Match[str], size: int) -> tuple[int, int]:
    start = max(0, size - int(asked["tail"])) if asked["tail"] else int(asked["first"])
    stop = min(size, int(asked["last"]) + 1) if asked["last"] else size
    if start >= stop:
        raise Refused(Reply.error(416, "Range Not Satisfiable", {"Content-Range": f"bytes */{size}"}))
    return start, stop
