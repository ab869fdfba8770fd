"""A pin: the list of an input's files, each with the place where just those bytes lie.

The round that uses them keeps a copy. Another lies beside the files, where `gc` and `remove` find it.
"""

import hashlib
import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from uploader.formats.blobs import Repo, repo_type
from uploader.formats.fields import MALFORMED, count, name_on_the_hub, string
from uploader.formats.record import REPO_ID, REVISION, Entry, Span, blob_of, records_folder, unrecorded_entry
from uploader.formats.traits import EXECUTABLE_BITS, Traits
from uploader.paths import folder_of

VERSION = 1
PINS_FOLDER = "__uploader/pins"


class DamagedPin(ValueError):
    pass


class Pin(NamedTuple):
    """`user` is the address of the round that uses the files. A public repo does not get a private one's."""

    user: str
    entries: list[Entry]


def digest_of(entries: Iterable[Entry]) -> str:
    """Of the paths and the bytes, wherever they lie."""
    rows = sorted((entry.path, entry.size, entry.sha256 or entry.blobs[0].native) for entry in entries)
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()


def own_copy_path(round_name: str, digest: str) -> str:
    return f"{records_folder(round_name)}/inputs/{digest}.json"


def pins_folder(top: str) -> str:
    """For the files of a round, or below another top-level folder."""
    return f"{PINS_FOLDER}/{top or '__all'}"


def pin_name(user: str, digest: str) -> str:
    return f"{hashlib.sha256(user.lower().encode()).hexdigest()[:16]}-{digest}.json"


def is_a_pin(path: str) -> bool:
    return folder_of(folder_of(path)) == PINS_FOLDER and path.endswith(".json")


def encode_pin(pin: Pin) -> bytes:
    rows = [
        [
            e.path,
            e.size,
            e.sha256,
            e.repo,
            e.revision,
            e.target,
            e.blobs,
            e.span,
            e.traits.executable_bits,
            e.modified_at_ns,
        ]
        for e in pin.entries
    ]
    return json.dumps({"version": VERSION, "user": pin.user, "files": rows}, separators=(",", ":")).encode()


def decode_pin(content: bytes) -> Pin:
    try:
        document = json.loads(content)
        if document["version"] != VERSION:
            raise ValueError("it was written by a newer uploader")
        return Pin(string(document["user"]), list(map(_entry, document["files"])))
    except MALFORMED as error:
        raise DamagedPin(str(error)) from error


def _entry(row: list[Any]) -> Entry:
    path, size, sha256, (repo_id, kind), revision, target, (first, *parts), span, bits, time_ns = row
    if not REPO_ID.fullmatch(repo_id) or not REVISION.fullmatch(revision):
        raise ValueError("a repo or a commit is misspelt")
    blobs = tuple(map(blob_of, (first, *parts)))
    entry = unrecorded_entry(
        name_on_the_hub(target), count(size), string(sha256), Repo(repo_id, repo_type(kind)), blobs
    )
    return entry._replace(
        path=name_on_the_hub(path),
        revision=revision,
        span=Span(*map(count, span)) if span else None,
        traits=Traits(count(bits) & EXECUTABLE_BITS),
        modified_at_ns=count(time_ns),
    )
