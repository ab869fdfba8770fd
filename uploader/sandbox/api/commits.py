"""The commit call: reads the client's operations, refuses what the Hub would, and lands the rest as one."""

from __future__ import annotations

import io
import json
import re
import time
from collections.abc import Callable
from typing import Any

from pybase64 import b64decode

from uploader.sandbox import refusals
from uploader.sandbox.api.call import Call, parsing
from uploader.sandbox.committing import Delete, Operation, apply_commit
from uploader.sandbox.link import sleep_until
from uploader.sandbox.messages import Refused, Reply
from uploader.sandbox.patterns import LARGEST_REGULAR
from uploader.sandbox.store import MAIN, Entry, Pack, Repo, lfs_entry

_LONGEST_PATH = 1000
_FORBIDDEN_SEGMENTS = frozenset(["", ".", "..", ".git"])
_LFS_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\noid sha256:[0-9a-f]{64}\nsize \d+\n?"
)

# Refusals that name their files, with those files, in the order in which they are checked.
_Offenders = dict[Callable[..., Reply], list[str]]


def commit(call: Call) -> Reply:
    began, repo, link = time.monotonic(), call.writable_repo(), call.settings.link
    if call.settings.max_body is not None and len(call.request.body) > call.settings.max_body:
        return refusals.too_large()
    if call.args["revision"] not in MAIN:
        return refusals.revision_not_found(call.args["revision"])
    if call.parameter("create_pr"):
        return Reply.error(400, "The sandbox has no pull requests")
    store = call.store
    with store.try_lock(f"commit-{repo.key}") as is_first, store.new_pack() as pack:
        # By default a commit takes no time to speak of, so writers just queue for the transaction.
        if (link or call.settings.one_commit_at_a_time) and not is_first:
            raise Refused(refusals.commit_in_progress())
        with parsing():
            message, parent, operations = _read(call, repo, pack)
        if link:
            sleep_until(began + link.commit_duration(len(operations)))
        with store.transaction():
            repo = call.writable_repo()
            if not store.commit(repo, repo.head).oid.startswith(parent):
                raise Refused(refusals.stale_parent())
            oid = apply_commit(store, repo, pack, message, operations, caps=call.settings).oid
    url = f"{call.site.endpoint}{repo.url_path}/commit/{oid}"
    return Reply.json({"success": True, "commitOid": oid, "commitUrl": url, "hookOutput": ""})


def _read(call: Call, repo: Repo, pack: Pack) -> tuple[str, str, list[Operation]]:
    """The message, the parent that was asked for, and the operations. Regular content goes into the pack."""
    message = parent = ""
    operations: list[Operation] = []
    offenders: _Offenders = {
        refusals.too_big_regular: [],
        refusals.binary_regular: [],
        refusals.missing_lfs_object: [],
        refusals.secret: [],
    }
    for item in (json.loads(line) for line in io.BytesIO(call.request.body) if not line.isspace()):
        if item["key"] == "header":
            message = str(item["value"]["summary"])
            parent = (item["value"].get("parentCommit") or "").lower()
        else:
            operations.append(_operation(call, repo, pack, item["key"], item["value"], offenders))
    if not message:
        raise Refused(Reply.error(400, "A commit needs a header with a summary"))
    lfs_files = sum(isinstance(operation, Entry) and bool(operation.lfs) for operation in operations)
    if lfs_files > call.settings.max_lfs_files_per_commit:
        raise Refused(refusals.too_large())
    for refusal, paths in offenders.items():
        if paths:
            raise Refused(refusal(*paths))
    return message, parent, operations


def _operation(
    call: Call, repo: Repo, pack: Pack, key: str, value: dict[str, Any], offenders: _Offenders
) -> Operation:
    match key:
        case "file":
            path, is_base64 = _checked(value["path"]), value.get("encoding") == "base64"
            content = b64decode(value["content"]) if is_base64 else value["content"].encode()
            if len(content) > LARGEST_REGULAR:
                offenders[refusals.too_big_regular].append(path)
            elif b"\0" in content:
                offenders[refusals.binary_regular].append(path)
            elif _LFS_POINTER.fullmatch(content):
                offenders[refusals.missing_lfs_object].append(path)
            elif any(secret.encode() in content for secret in call.settings.live_secrets):
                offenders[refusals.secret].append(path)
            return pack.add(path, content)
        case "lfsFile":
            path, sha256 = _checked(value["path"]), str(value["oid"])
            size = call.store.object_size(repo, sha256)
            # A copy within the repo comes without a size.
            if size is None or value.get("size") not in (None, size):
                offenders[refusals.missing_lfs_object].append(path)
            return lfs_entry(path, sha256, size or 0)
        case "deletedFile":
            return Delete(_checked(value["path"]))
        case "deletedFolder":
            return Delete(_checked(value["path"].rstrip("/")), is_folder=True)
        case _:
            raise ValueError(f"unknown operation {key}")


def _checked(path: str) -> str:
    path.encode()  # refuses the lone surrogates that JSON can carry
    if len(path) > _LONGEST_PATH or "\0" in path or not _FORBIDDEN_SEGMENTS.isdisjoint(path.split("/")):
        raise Refused(Reply.error(400, f"Invalid path: {path}"))
    return path
