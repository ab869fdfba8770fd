"""The calls that come before a commit: the client asks how to send each file, and sends the large ones.

Large content travels by LFS, whole or in parts, or by Xet. A commit then names it by its SHA-256.
"""

from __future__ import annotations

import json
import re
import secrets
import time
from base64 import b64decode
from pathlib import Path

from uploader.sandbox.api.call import Call, parsing
from uploader.sandbox.messages import Refused, Reply, Upload
from uploader.sandbox.patterns import Gitignore, goes_to_lfs
from uploader.sandbox.settings import Role
from uploader.sandbox.store import Repo, read_blocks
from uploader.sandbox.xet_format import files_in_shard

# Xet's URLs name no repo, so its token does.
XET_TOKEN = r"xet-(?P<right>read|write):(?P<type>\w+):(?P<repo>[^:]+):(?P<signature>\w+)"

_XET_TOKEN_SECONDS = 3600
_LARGEST_PART = 64 * 2**20
_MOST_PARTS = 1000


def preupload(call: Call) -> Reply:
    """Tells the client how to send each file, and what the repo already has at its path."""
    repo, store = call.writable_repo(), call.store
    number = call.revision(repo).number
    with parsing():
        asked = json.loads(call.request.body)
        files = [(str(file["path"]), int(file["size"]), b64decode(file["sample"])) for file in asked["files"]]
    gitignore = Gitignore(asked.get("gitIgnore") or _stored_gitignore(call, repo, number))
    tracked = store.tracked(repo, store.attributes(repo))
    existing = store.entries(repo, number, [path for path, _, _ in files])
    answers = []
    for path, size, sample in files:
        mode = "lfs" if goes_to_lfs(path, size, sample, tracked) else "regular"
        answer = {"path": path, "uploadMode": mode, "shouldIgnore": gitignore.ignores(path)}
        if (entry := existing.get(path)) and not entry.is_folder:
            answer["oid"] = entry.lfs or store.git_id(repo, entry, call.settings.blob_hash)
        answers.append(answer)
    return Reply.json({"files": answers})


def _stored_gitignore(call: Call, repo: Repo, number: int) -> str:
    entry = call.store.file(repo, number, ".gitignore")
    return call.store.read(repo, entry).decode(errors="replace") if entry else ""


def batch(call: Call) -> Reply:
    with parsing():
        asked = json.loads(call.request.body)
        objects = [_object(item) for item in asked["objects"]]
        transfers = list(asked.get("transfers", []))
    if asked.get("operation") == "download":
        repo = call.readable_repo()
        return Reply.json(
            {"transfer": "basic", "objects": [_download(call, repo, *each) for each in objects]}
        )
    repo = call.repo_with_storage()
    if call.settings.xet and "xet" in transfers:
        return Reply.json(
            {"transfer": "xet", "objects": [{"oid": oid, "size": size} for oid, size in objects]}
        )
    takes_parts = "multipart" in transfers
    offers = [_offer(call, repo, oid, size, takes_parts) for oid, size in objects]
    has_parts = takes_parts and any(size > call.settings.multipart_from for _, size in objects)
    return Reply.json({"transfer": "multipart" if has_parts else "basic", "objects": offers})


def put(call: Call) -> Reply:
    return _keep(call, call.storage_repo(), _upload(call))


def put_part(call: Call) -> Reply:
    call.storage_repo()
    upload = _upload(call)
    upload.file.replace(_part_file(call, int(call.args["part"]), str(upload.sha256)))
    return Reply(200, headers={"ETag": f'"{upload.sha256}"'})


def complete(call: Call) -> Reply:
    """Joins the parts that the client lists, each by its number and the ETag that it was given."""
    repo = call.storage_repo()
    with parsing():
        listed = json.loads(call.request.body)["parts"]
        parts = [_part_file(call, int(part["partNumber"]), part["etag"].strip('"')) for part in listed]
    if not all(part.exists() for part in parts):
        # The parts are gone if this is a retry after a lost reply.
        is_done = call.store.object_size(repo, call.args["oid"]) is not None
        return Reply(200) if is_done else Reply.error(400, "One or more of the parts could not be found")
    blocks = (block for part in parts for block in read_blocks(part, 0, part.stat().st_size))
    with call.store.scratch_file() as whole:
        reply = _keep(call, repo, Upload.write(whole, blocks))
    for part in parts:
        part.unlink(missing_ok=True)
    return reply


def verify(call: Call) -> Reply:
    repo = call.writable_repo()
    with parsing():
        oid, size = _object(json.loads(call.request.body))
    if call.store.object_size(repo, oid) != size:
        return Reply.error(404, "Object does not exist")
    return Reply.json({})


def _object(item: dict[str, str]) -> tuple[str, int]:
    return _sha256(item["oid"]), int(item["size"])


def _sha256(text: str) -> str:
    if not re.fullmatch("[0-9a-f]{64}", text):
        raise ValueError("not a SHA-256 in hex")
    return text


def _download(call: Call, repo: Repo, oid: str, size: int) -> dict[str, object]:
    if call.store.object_size(repo, oid) != size:
        return {"oid": oid, "size": size, "error": {"code": 404, "message": "Object does not exist"}}
    href = call.storage_url(repo, oid, at_cdn=True)
    return {"oid": oid, "size": size, "actions": {"download": {"href": href}}}


def _offer(call: Call, repo: Repo, oid: str, size: int, takes_parts: bool) -> dict[str, object]:
    if call.store.object_size(repo, oid) == size:
        return {"oid": oid, "size": size}
    if size > call.settings.max_file_size:
        message = f"Maximum individual file size is {call.settings.max_file_size} bytes"
        return {"oid": oid, "size": size, "error": {"code": 422, "message": message}}
    in_parts = takes_parts and size > call.settings.multipart_from
    upload = _multipart(call, repo, oid, size) if in_parts else {"href": call.storage_url(repo, oid)}
    check = {"href": f"{call.site.endpoint}{repo.url_path}.git/info/lfs/objects/verify"}
    return {"oid": oid, "size": size, "actions": {"upload": upload, "verify": check}}


def _multipart(call: Call, repo: Repo, oid: str, size: int) -> dict[str, object]:
    transfer = secrets.token_hex(8)
    usual_size = max(min(call.settings.multipart_from, _LARGEST_PART), size // _MOST_PARTS + 1)
    part_size = call.settings.part_size or usual_size
    numbers = range(1, len(range(0, size, part_size)) + 1)
    urls = {f"{number:05}": call.storage_url(repo, oid, transfer, number) for number in numbers}
    return {
        "href": call.storage_url(repo, oid, transfer),
        "header": {"chunk_size": str(part_size), **urls},
    }


def _upload(call: Call) -> Upload:
    assert call.request.upload, "the server sends the body of every lfs-put and xet-xorb to disk"
    return call.request.upload


def _part_file(call: Call, number: int, etag: str) -> Path:
    return call.store.parts / f"{call.args['transfer']}-{number}-{_sha256(etag)}"


def _keep(call: Call, repo: Repo, upload: Upload) -> Reply:
    oid = call.args["oid"]
    if upload.sha256 != oid:
        return Reply.error(400, "The SHA256 you specified did not match the calculated checksum")
    with call.store.transaction():
        call.store.add_lfs_file(repo, oid, upload.file)
    return Reply(200, headers={"ETag": f'"{oid}"'})


def xet_write_token(call: Call) -> Reply:
    return xet_token(call, call.repo_with_storage(), "write")


def xet_token(call: Call, repo: Repo, right: Role) -> Reply:
    subject = f"xet-{right}:{repo.type}:{repo.id}"
    token = f"{subject}:{call.site.sign(subject)}"
    url, expiry = call.site.endpoint, int(time.time()) + _XET_TOKEN_SECONDS
    return Reply.json(
        {"casUrl": url, "exp": expiry, "accessToken": token},
        headers={"X-Xet-Cas-Url": url, "X-Xet-Token-Expiration": str(expiry), "X-Xet-Access-Token": token},
    )


def unknown_chunk(call: Call) -> Reply:
    """There is no deduplication across clients: each sends what it has not sent itself."""
    return Reply(404)


def put_xorb(call: Call) -> Reply:
    """A xorb is kept as it arrives, and decoded only when a file is read."""
    granted_repo(call, "write")
    _upload(call).file.replace(call.store.xorbs / call.args["hash"])
    return Reply.json({"was_inserted": True})


def put_shard(call: Call) -> Reply:
    repo = granted_repo(call, "write")
    with parsing():
        files = files_in_shard(call.request.body)
    for xorb in {term.xorb for file in files for term in file.terms}:
        if not (call.store.xorbs / xorb).exists():
            return Reply.error(400, f"The shard refers to xorb {xorb}, which was not uploaded")
    if not call.settings.xet_forgets_uploads:
        with call.store.transaction():
            call.store.add_xet_files(repo, files)
    if call.args["version"] == "1":
        return Reply.json({"result": 1})
    return Reply(200, b'{"type": "result"}\n', {"Content-Type": "application/x-ndjson"})


def granted_repo(call: Call, right: Role) -> Repo:
    if call.args.get("right") not in (right, "write"):
        raise Refused(Reply.error(401, f"A Xet token that may {right} is required"))
    subject = f"xet-{call.args['right']}:{call.args['type']}:{call.args['repo']}"
    return call.signed_repo(subject, call.args["signature"])
