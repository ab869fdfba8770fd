"""The list in which `gc` tells uploaders what it is about to delete: one SHA-256 to a line."""

import re
import uuid
from collections.abc import Iterable

CONDEMNED_FOLDER = "__uploader/condemned"
_PATH = re.compile(rf"{CONDEMNED_FOLDER}/[0-9a-f]{{32}}\.txt")


def new_list_path() -> str:
    return f"{CONDEMNED_FOLDER}/{uuid.uuid4().hex}.txt"


def is_a_list(path: str) -> bool:
    return _PATH.fullmatch(path) is not None


def encode_condemned(hashes: Iterable[str]) -> bytes:
    return "".join(f"{sha256}\n" for sha256 in sorted(hashes)).encode()


def decode_condemned(content: bytes) -> set[str]:
    return set(content.decode(errors="replace").split())
