"""The Hub's HTTP calls: which function answers a URL, and the `kind` under which it is logged."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import unquote

from uploader.sandbox.api import buckets, commits, objects, reading, repos, uploads, xet_reading
from uploader.sandbox.api.call import Call
from uploader.sandbox.messages import Reply

Handler = Callable[[Call], Reply]

_REPO = r"(?P<repo>[\w.-]+/[\w.-]+)"
_REVISION = r"(?P<revision>[^/]+)"
_API = rf"/api/(?P<type>model|dataset)s/{_REPO}"
_CACHE = rf"/api/resolve-cache/(?P<type>model|dataset)s/{_REPO}"
_WEB = rf"(?:/(?P<type>dataset)s)?/{_REPO}"
_OBJECT = rf"/storage/(?P<type>model|dataset)s/{_REPO}/(?P<oid>[0-9a-f]{{64}})"
_BUCKET = rf"/api/(?P<type>bucket)s/{_REPO}"
_IN_BUCKET = rf"/storage/(?P<type>bucket)s/{_REPO}"
_TRANSFER = rf"{_OBJECT}/(?P<transfer>[0-9a-f]+)"

_TABLE: list[tuple[str, str, str, Handler]] = [
    ("GET", "/api/whoami-v2", "whoami", repos.whoami),
    ("POST", "/api/repos/create", "create-repo", repos.create),
    ("DELETE", "/api/repos/delete", "delete-repo", repos.delete),
    ("POST", "/api/repos/move", "move-repo", repos.move),
    ("PUT", f"{_API}/settings", "repo-settings", repos.update_settings),
    ("POST", f"{_API}/super-squash/{_REVISION}", "squash", repos.squash),
    ("POST", "/api/validate-yaml", "validate-yaml", repos.validate_yaml),
    ("GET", f"{_API}(?:/revision/{_REVISION})?", "repo-info", repos.info),
    ("GET", "/api/(?P<type>model|dataset)s", "list-repos", repos.listing),
    ("GET", f"{_API}/refs", "refs", repos.refs),
    ("POST", f"{_API}/tag/{_REVISION}", "tag", repos.tag),
    ("GET", f"{_API}/commits/{_REVISION}", "history", repos.history),
    ("GET", f"{_API}/lfs-files", "lfs-list", objects.listing),
    ("POST", f"{_API}/lfs-files/batch", "lfs-delete", objects.delete),
    ("GET", f"{_API}/auth-check(?P<write>/write)?", "auth-check", repos.auth_check),
    ("POST", f"{_API}/paths-info/{_REVISION}", "paths-info", reading.paths_info),
    ("GET", f"{_API}/tree/{_REVISION}(?:/(?P<path>.*))?", "tree", reading.tree),
    ("POST", f"{_API}/preupload/{_REVISION}", "preupload", uploads.preupload),
    ("POST", f"{_API}/commit/{_REVISION}", "commit", commits.commit),
    ("POST", rf"{_WEB}\.git/info/lfs/objects/batch", "lfs-batch", uploads.batch),
    ("POST", rf"{_WEB}\.git/info/lfs/objects/verify", "lfs-verify", uploads.verify),
    ("PUT", _OBJECT, "lfs-put", uploads.put),
    ("PUT", rf"{_TRANSFER}/(?P<part>\d+)", "lfs-put", uploads.put_part),
    ("POST", _TRANSFER, "lfs-verify", uploads.complete),
    ("GET", f"{_API}/xet-write-token/.+", "xet-token", uploads.xet_write_token),
    ("GET", "/v1/chunks/.+", "xet-chunk", uploads.unknown_chunk),
    ("POST", "/v1/xorb-grants/.+", "xet-chunk", uploads.unknown_chunk),
    ("POST", "/v1/xorbs/default/(?P<hash>[0-9a-f]{64})", "xet-xorb", uploads.put_xorb),
    ("POST", "/v(?P<version>[12])/shards", "xet-shard", uploads.put_shard),
    ("POST", _BUCKET, "create-bucket", buckets.create),
    ("GET", _BUCKET, "bucket-info", buckets.info),
    ("DELETE", _BUCKET, "delete-bucket", buckets.delete),
    ("PUT", f"{_BUCKET}/settings", "repo-settings", repos.update_settings),
    ("POST", f"{_BUCKET}/batch", "bucket-batch", buckets.batch),
    ("GET", f"{_BUCKET}/tree(?:/(?P<prefix>.*))?", "bucket-tree", buckets.tree),
    ("POST", f"{_BUCKET}/paths-info", "bucket-paths-info", buckets.paths_info),
    ("GET", f"{_BUCKET}/xet-write-token", "xet-token", uploads.xet_write_token),
    ("GET", f"{_BUCKET}/xet-read-token", "xet-token", xet_reading.read_token),
    ("GET", "/v2/reconstructions/(?P<hash>[0-9a-f]{64})", "xet-reconstruction", xet_reading.reconstruction),
    ("GET", rf"/(?P<type>bucket)s/{_REPO}/resolve/(?P<path>.+)", "resolve", buckets.resolve),
    ("GET", f"{_CACHE}/{_REVISION}/(?P<path>.+)", "resolve", reading.resolve_cache),
    ("GET", f"{_WEB}/resolve/{_REVISION}/(?P<path>.+)", "resolve", reading.resolve),
]
_CDN_TABLE: list[tuple[str, str, str, Handler]] = [
    ("GET", _OBJECT, "resolve", reading.lfs_object),
    ("GET", rf"{_IN_BUCKET}/(?P<oid>[0-9a-f]{{64}})", "resolve", buckets.content),
    ("GET", rf"{_IN_BUCKET}/xorbs/(?P<hash>[0-9a-f]{{64}})", "xet-download", xet_reading.xorb),
]


class Route(NamedTuple):
    kind: str
    handler: Handler
    args: dict[str, str]


def find_route(method: str, encoded_path: str, authorization: str, at_cdn: bool) -> Route:
    method = "GET" if method == "HEAD" else method
    for its_method, pattern, kind, handler in _CDN_TABLE if at_cdn else _TABLE:
        if its_method == method and (match := re.fullmatch(pattern, encoded_path, re.ASCII)):
            args = {name: unquote(value) for name, value in match.groupdict().items() if value}
            grant = re.search(uploads.XET_TOKEN, authorization)
            return Route(kind, handler, {"type": "model", **(grant.groupdict() if grant else {}), **args})
    return Route("other", _not_found, {})


def _not_found(call: Call) -> Reply:
    return Reply.error(404, f"The sandbox does not serve {call.request.method} {call.request.path}")
