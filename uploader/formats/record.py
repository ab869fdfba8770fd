"""A record: the file that a commit carries to say which files of the round it adds, and where they are.

The records are what is left of a round once its machine is gone. docs/resolved-manifest.md has the format.
"""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from uploader.formats.blobs import Blob, Repo, RepoType, repo_type
from uploader.formats.fields import MALFORMED, string
from uploader.paths import folder_of, name_of

# The version of a conflicting file that `--keep-going` stored aside; real versions count from 1.
ASIDE = 0


def records_folder(round_name: str) -> str:
    return f"{round_name}/_uploader"


def conflicts_folder(round_name: str) -> str:
    return f"{round_name}/_conflicts"


class Span(NamedTuple):
    """Where a packed file's line lies in its shard."""

    offset: int
    length: int


class Entry(NamedTuple):
    """One version of one file of a round.

    `blobs` is the file itself, or its shard (with `span`), or its
    parts list followed by its parts. `revision` is empty for the commit that added the record.
    """

    path: str
    target: str
    artifact: str
    version: int
    size: int
    sha256: str
    repo: Repo
    revision: str
    blobs: tuple[Blob, ...]
    span: Span | None = None

    @property
    def parts(self) -> tuple[Blob, ...]:
        return self.blobs[1:]

    @property
    def path_in_repo(self) -> str:
        return self.blobs[0].path

    def at(self, repo: Repo, revision: str) -> "Entry":
        return self.stored(repo, revision, self.blobs, self.span)

    def stored(self, repo: Repo, revision: str, blobs: tuple[Blob, ...], span: Span | None = None) -> "Entry":
        """The same version of the file in another place. `_replace` is too slow for a million."""
        return Entry(
            self.path,
            self.target,
            self.artifact,
            self.version,
            self.size,
            self.sha256,
            repo,
            revision,
            blobs,
            span,
        )


class Reroute(NamedTuple):
    source: str
    destination: str
    repo_type: RepoType
    reason: str

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Reroute":
        return cls(
            str(fields["from"]), str(fields["to"]), repo_type(fields["repo_type"]), str(fields["reason"])
        )

    def to_json(self) -> dict[str, str]:
        return {
            "from": self.source,
            "to": self.destination,
            "repo_type": self.repo_type,
            "reason": self.reason,
        }


@dataclass
class Record:
    """The content of one record file. `discards` maps a path to its size."""

    entries: list[Entry] = field(default_factory=list)
    discards: dict[str, int] = field(default_factory=dict)
    reroutes: list[Reroute] = field(default_factory=list)


VERSION = 1
RECORD_NAME = re.compile(r"v(\d+)-([0-9a-f]{20})\.json")

_REPO_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_REVISION = re.compile(r"[0-9a-f]*")


class DamagedRecord(ValueError):
    pass


def record_path(round_name: str, content: bytes) -> str:
    """Named by content, so that writers never collide and sending one twice changes nothing."""
    return f"{records_folder(round_name)}/v{VERSION}-{_short_hash(content)}.json"


def entry_bytes(entry: Entry, packed: bool = False) -> int:
    """At least what the entry adds to a record, but for the head of a shard's group."""
    own = len(entry.path.encode()) + entry.path.count('"') + 110
    if packed or entry.span:
        return own
    return own + len(entry.artifact) + 220 + (2 * len(entry.target.encode()) + 160) * len(entry.blobs)


def encode_record(record: Record, holder: Repo) -> bytes:
    groups: dict[tuple[str, str, str, str, str, Blob | None], list[list[Any]]] = defaultdict(list)
    for entry in record.entries:
        strip, prefix = _mapping(folder_of(entry.path), folder_of(entry.target))
        repo = "" if entry.repo == holder else entry.repo.id
        shard = entry.blobs[0] if entry.span else None
        row = [entry.path[len(strip) :], entry.version, entry.size, entry.sha256, _place(entry)]
        groups[entry.artifact, strip, prefix, repo, entry.revision, shard].append(row)
    names = ("artifact", "strip", "prefix", "repo", "revision", "shard")
    document = {
        "version": VERSION,
        "reroutes": [reroute.to_json() for reroute in record.reroutes],
        "discards": record.discards,
        "groups": [
            _filled(dict(zip(names, key, strict=True))) | {"files": rows} for key, rows in groups.items()
        ],
    }
    return json.dumps(_filled(document), ensure_ascii=False, separators=(",", ":")).encode() + b"\n"


def decode_record(path: str, content: bytes, holder: Repo) -> Record:
    name = RECORD_NAME.fullmatch(name_of(path))
    if not name or name[2] != _short_hash(content):
        raise DamagedRecord("its content does not match the hash in its name")
    try:
        document = json.loads(content)
        return Record(
            entries=[entry for group in document.get("groups", ()) for entry in _entries(group, holder)],
            discards={path: int(size) for path, size in document.get("discards", {}).items()},
            reroutes=[Reroute.from_json(fields) for fields in document.get("reroutes", ())],
        )
    except MALFORMED as error:
        raise DamagedRecord(f"it is not a record ({error})") from error


def _short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


def _filled(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


@lru_cache(maxsize=4096)
def _mapping(local: str, remote: str) -> tuple[str, str]:
    """What is left of two folders without the segments that they end in."""
    while local and remote and name_of(local) == name_of(remote):
        local, remote = folder_of(local), folder_of(remote)
    return local and local + "/", remote and remote + "/"


def _place(entry: Entry) -> object:
    if entry.span:
        return entry.span
    return entry.blobs if entry.parts else entry.blobs[0].git


def _blob(fields: list[Any]) -> Blob:
    path, size, sha256, git = fields
    return Blob(string(path), int(size), string(sha256), string(git))


def _entries(group: dict[str, Any], holder: Repo) -> Iterator[Entry]:
    artifact, strip, prefix = string(group["artifact"]), group.get("strip", ""), group.get("prefix", "")
    repo, revision = Repo(group.get("repo", holder.id), holder.type), group.get("revision", "")
    if not _REPO_ID.fullmatch(repo.id) or not _REVISION.fullmatch(revision):
        raise ValueError("a repo or a commit is misspelt")
    shard = (_blob(group["shard"]),) if "shard" in group else None
    for name, version, size, sha256, place in group["files"]:
        target, span = prefix + name, None
        blobs: tuple[Blob, ...]
        if shard:
            offset, length = place
            blobs, span = shard, Span(int(offset), int(length))
        elif isinstance(place, str):
            blobs = (Blob(target, int(size), sha256, place),)
        else:
            listing, first, *others = map(_blob, place)
            blobs = (listing, first, *others)
        if len(string(sha256)) != 64:
            raise ValueError("a hash is misspelt")
        yield Entry(
            strip + name, target, artifact, int(version), int(size), sha256, repo, revision, blobs, span
        )
