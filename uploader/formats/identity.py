"""An identity: the file in a root that says which attempt the root holds."""

import hashlib
import json
from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from uploader.formats.attempts import Attempt
from uploader.formats.fields import MALFORMED, count, string

VERSION = 1
_HASH_DIGITS = 16


class DamagedIdentity(ValueError):
    pass


class Why(str, Enum):
    """Why a root need not hold one of its attempt's files, or holds one of another's."""

    DELETED = "deleted"
    LEFT_OUT = "left-out"
    HANDED_OVER = "handed-over"
    SEEN_TO_GO = "seen-to-go"
    BORROWED = "borrowed"


class Mark(NamedTuple):
    """It holds for one version of a file, whose hash begins with `digest`."""

    why: Why
    digest: str

    @classmethod
    def of(cls, why: Why, sha256: str) -> "Mark":
        return cls(why, sha256[:_HASH_DIGITS])

    def fits(self, sha256: str) -> bool:
        return sha256.startswith(self.digest)


class Holder(NamedTuple):
    """The process of a run, and the roots as it knows them."""

    process_table: str
    pid: int
    started: str
    roots: str


@dataclass
class Identity:
    """`tokens` are those of the root's passes that the records may name, each with its number.

    `holders` are the runs that may be alive, and `roots` the names of the roots that the file was written to.
    A stand-in in the state folder has in `stands_in_for` the attempts that the unwritable roots name.
    """

    attempt: Attempt
    is_fresh: bool = False
    tokens: dict[str, int] = field(default_factory=dict)
    marks: dict[str, Mark] = field(default_factory=dict)
    holders: dict[str, Holder] = field(default_factory=dict)
    roots: list[str] = field(default_factory=list)
    stands_in_for: list[str] | None = None


def encode(identity: Identity) -> bytes:
    """A checksum on the first line, since a list that is cut short would let files be taken for deleted."""
    marks: dict[str, dict[str, str]] = defaultdict(dict)
    for path, mark in identity.marks.items():
        marks[mark.why.value][path] = mark.digest
    document = vars(identity) | {"version": VERSION, "attempt": identity.attempt.to_json(), "marks": marks}
    body = json.dumps(document).encode() + b"\n"
    return hashlib.sha256(body).hexdigest().encode() + b"\n" + body


def decode(content: bytes) -> Identity:
    checksum, _, body = content.partition(b"\n")
    if checksum != hashlib.sha256(body).hexdigest().encode():
        raise DamagedIdentity("it does not match its checksum")
    try:
        return _identity(json.loads(body))
    except MALFORMED as error:
        raise DamagedIdentity(str(error)) from error


def _identity(document: dict[str, Any]) -> Identity:
    if document["version"] != VERSION:
        raise ValueError("a newer uploader wrote it")
    identity = Identity(
        attempt=Attempt.from_json(document["attempt"]),
        is_fresh=document["is_fresh"] is True,
        tokens={token: count(number) for token, number in document["tokens"].items()},
        roots=[string(name) for name in document["roots"]],
    )
    for name, digests in document["marks"].items():
        why = Why(name)
        identity.marks.update((path, Mark(why, string(digest))) for path, digest in digests.items())
    for run, (process_table, pid, started, roots) in document["holders"].items():
        identity.holders[run] = Holder(string(process_table), count(pid), string(started), string(roots))
    if document["stands_in_for"] is not None:
        identity.stands_in_for = [string(attempt) for attempt in document["stands_in_for"]]
    return identity
