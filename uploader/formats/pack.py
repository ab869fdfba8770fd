"""The pack format: small files as the lines of JSON Lines shards."""

import base64
import hashlib
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from uploader.formats.blobs import Blob
from uploader.formats.fields import MALFORMED, count, string
from uploader.paths import join, name_of

PACK_FOLDER = "packed"
SHARD_NAME = re.compile(r"([0-9]{1,18})-[0-9a-f]+\.jsonl")
INDEX_VERSION = 1
# What a line adds to its content and its `src`, at the least.
LINE_OVERHEAD_BYTES = 125

_ENCODER = json.JSONEncoder(ensure_ascii=False)


class DamagedPack(ValueError):
    pass


class Member(NamedTuple):
    src: str
    size: int
    sha256: str
    offset: int
    length: int


def pack_line(src: str, content: bytes, sha256: str) -> bytes:
    try:
        data, encoding = content.decode(), "text"
    except UnicodeDecodeError:
        data, encoding = base64.b64encode(content).decode(), "b64"
    fields = {"bytes": len(content), "data": data, "enc": encoding, "sha256": sha256, "src": src}
    return _ENCODER.encode(fields).encode() + b"\n"


def unpack_line(line: bytes) -> tuple[str, bytes, str]:
    """A line's `src`, content and hash, once the content is found to have that hash."""
    try:
        fields = json.loads(line)
        data = fields["data"]
        content = data.encode() if fields["enc"] == "text" else base64.b64decode(data, validate=True)
        src, sha256 = string(fields["src"]), fields["sha256"]
    except MALFORMED as error:
        raise DamagedPack(f"a line is not a packed file ({error})") from error
    if hashlib.sha256(content).hexdigest() != sha256:
        raise DamagedPack(f"the line of {src} does not match its hash")
    return src, content, sha256


def members_of(shard: bytes) -> Iterator[Member]:
    offset = 0
    while offset < len(shard):
        end = shard.find(b"\n", offset) + 1 or len(shard)
        src, content, sha256 = unpack_line(shard[offset:end])
        yield Member(src, len(content), sha256, offset, end - offset)
        offset = end


def shard_blob(prefix: str, number: int, content: bytes | memoryview) -> Blob:
    blob = Blob.of("", content)
    return blob._replace(path=join(prefix, f"{PACK_FOLDER}/{number:06d}-{blob.sha256[:16]}.jsonl"))


def shard_number(path: str) -> int | None:
    """None for a path that is not a shard's."""
    found = SHARD_NAME.fullmatch(name_of(path))
    return int(found[1]) if found and f"/{path}".endswith(f"/{PACK_FOLDER}/{found[0]}") else None


def index_path(shard_path: str) -> str:
    return shard_path.removesuffix(".jsonl") + ".index.json"


def encode_index(shard: Blob, members: list[Member]) -> bytes:
    document = {
        "version": INDEX_VERSION,
        "shard": shard._replace(path=name_of(shard.path)),
        "members": members,
    }
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"


def decode_index(shard_path: str, content: bytes) -> tuple[Blob, list[Member]]:
    try:
        document = json.loads(content)
        if document["version"] != INDEX_VERSION:
            raise ValueError("unknown version")
        _, size, sha256, git = document["shard"]
        members = [
            Member(string(s), count(n), string(h), count(o), count(k))
            for s, n, h, o, k in document["members"]
        ]
        shard = Blob(shard_path, count(size), string(sha256), string(git))
    except MALFORMED as error:
        raise DamagedPack(f"the index is not valid ({error})") from error
    if sum(member.length for member in members) != shard.size:
        raise DamagedPack("the index does not cover its shard")
    return shard, members
