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
    `by` stands for the machine that recorded it, and is empty where release 0.1.0 did.
    A provisional version was sent while its job ran, and any later pass may replace it.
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
    by: str = ""
    is_provisional: bool = False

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
            self.by,
            self.is_provisional,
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


class Tombstone(NamedTuple):
    """Says that one version of a file has left the round, and with it all earlier ones."""

    path: str
    version: int
    sha256: str
    reason: str


class GitFile(NamedTuple):
    """A file whose home is git, and a commit of the remote that holds it. The highest version counts."""

    path: str
    version: int
    size: int
    sha256: str
    revision: str


class FileSet(NamedTuple):
    """The files that one machine has recorded, as their number and a digest of their paths and hashes."""

    by: str
    files: int
    digest: str


class Seal(NamedTuple):
    """Says that a pass over a whole disk saw these sets of files, and left nothing behind.

    It holds for a set only while the records add up to just that set. So it can be written before all has
    landed, and any later file breaks it. With a `reason`, a person has closed the round instead.
    """

    by: str
    number: int
    saw: tuple[FileSet, ...]
    reason: str = ""


class LeftFile(NamedTuple):
    """A file that a failed pass left on its disk. `name` is its path or, if `is_hashed`, a hash of that.

    `version` is the one that the round had then. `size` and `sha256` are given where just those bytes count.
    """

    name: str
    is_hashed: bool
    version: int
    size: int = -1
    sha256: str = ""
    is_binary: bool = False


class Failure(NamedTuple):
    """Says that a pass over a whole disk failed. If `names_all`, the arrival of `left` makes up for it.

    `job` is a hash of the command of `run`, where that is what failed.
    """

    id: str
    by: str
    cause: str
    left: tuple[LeftFile, ...]
    names_all: bool
    job: str = ""


@dataclass
class Record:
    """The content of one record file.

    `discards` maps a path to its size, and `lifted` has the ids of failures that no longer stand.
    """

    entries: list[Entry] = field(default_factory=list)
    discards: dict[str, int] = field(default_factory=dict)
    reroutes: list[Reroute] = field(default_factory=list)
    removed: list[Tombstone] = field(default_factory=list)
    seals: list[Seal] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    lifted: list[str] = field(default_factory=list)
    params: dict[str, str] = field(default_factory=dict)
    in_git: list[GitFile] = field(default_factory=list)


VERSION = 2
RECORD_NAME = re.compile(r"(?:failed-)?v(?P<version>\d+)-(?P<hash>[0-9a-f]{20})\.json")

_REPO_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_REVISION = re.compile(r"[0-9a-f]*")


class DamagedRecord(ValueError):
    pass


class _GroupHead(NamedTuple):
    """What the entries of a group share, in the names of its fields."""

    artifact: str
    strip: str
    prefix: str
    repo: str
    repo_type: str
    revision: str
    shard: Blob | None
    by: str
    provisional: bool


def encode_record(round_name: str, record: Record, holder: Repo) -> tuple[str, bytes]:
    """Its path and content. It is named by its content, so that writers never collide."""
    groups: dict[_GroupHead, list[list[Any]]] = defaultdict(list)
    for entry in record.entries:
        strip, prefix = _mapping(folder_of(entry.path), folder_of(entry.target))
        head = _GroupHead(
            entry.artifact,
            strip,
            prefix,
            "" if entry.repo == holder else entry.repo.id,
            "" if entry.repo.type == holder.type else entry.repo.type,
            entry.revision,
            entry.blobs[0] if entry.span else None,
            entry.by,
            entry.is_provisional,
        )
        groups[head].append(
            [entry.path[len(strip) :], entry.version, entry.size, entry.sha256, _place(entry)]
        )
    # Release 0.1.0 refuses version 2, so that is written only for what it would misread.
    version = 2 if record.removed or any(head.repo_type for head in groups) else 1
    document = {
        "version": version,
        "params": record.params,
        "reroutes": [reroute.to_json() for reroute in record.reroutes],
        "discards": record.discards,
        "seals": [_filled(seal._asdict()) for seal in record.seals],
        "failures": [
            failure._asdict() | {"left": [_changed_fields(file) for file in failure.left]}
            for failure in record.failures
        ],
        "in_git": record.in_git,
        "lifted": record.lifted,
        "removed": record.removed,
        "groups": [_filled(head._asdict()) | {"files": rows} for head, rows in groups.items()],
    }
    content = json.dumps(_filled(document), ensure_ascii=False, separators=(",", ":")).encode() + b"\n"
    # Release 0.1.0 would drop a failure when it merges records. It leaves a file of this name alone.
    mark = "failed-" if record.failures and not record.entries and version == 1 else ""
    return f"{records_folder(round_name)}/{mark}v{version}-{_short_hash(content)}.json", content


def entry_bytes(entry: Entry, packed: bool = False) -> int:
    """At least what the entry adds to a record, but for the head of a shard's group."""
    own = len(entry.path.encode()) + entry.path.count('"') + 110
    if packed or entry.span:
        return own
    return own + len(entry.artifact) + 265 + (2 * len(entry.target.encode()) + 160) * len(entry.blobs)


def decode_record(path: str, content: bytes, holder: Repo) -> Record:
    name = RECORD_NAME.fullmatch(name_of(path))
    if not name or name["hash"] != _short_hash(content):
        raise DamagedRecord("its content does not match the hash in its name")
    try:
        document = json.loads(content)
        return Record(
            entries=[entry for group in document.get("groups", ()) for entry in _entries(group, holder)],
            discards={path: int(size) for path, size in document.get("discards", {}).items()},
            reroutes=[Reroute.from_json(fields) for fields in document.get("reroutes", ())],
            removed=[_tombstone(row) for row in document.get("removed", ())],
            seals=[_seal(fields) for fields in document.get("seals", ())],
            failures=[_failure(fields) for fields in document.get("failures", ())],
            in_git=[_git_file(row) for row in document.get("in_git", ())],
            lifted=[string(each) for each in document.get("lifted", ())],
            params={name: string(value) for name, value in document.get("params", {}).items()},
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


def _changed_fields(file: LeftFile) -> dict[str, Any]:
    defaults = LeftFile._field_defaults
    return {name: value for name, value in file._asdict().items() if value != defaults.get(name)}


def _tombstone(row: list[Any]) -> Tombstone:
    path, version, sha256, reason = row
    return Tombstone(string(path), int(version), string(sha256), string(reason))


def _git_file(row: list[Any]) -> GitFile:
    path, version, size, sha256, revision = row
    return GitFile(string(path), int(version), int(size), string(sha256), string(revision))


def _seal(fields: dict[str, Any]) -> Seal:
    saw = tuple(
        FileSet(string(by), int(files), string(digest)) for by, files, digest in fields.get("saw", ())
    )
    return Seal(string(fields["by"]), int(fields["number"]), saw, string(fields.get("reason", "")))


def _failure(fields: dict[str, Any]) -> Failure:
    left = tuple(
        LeftFile(
            string(file["name"]),
            file["is_hashed"] is True,
            int(file["version"]),
            int(file.get("size", -1)),
            string(file.get("sha256", "")),
            file.get("is_binary") is True,
        )
        for file in fields["left"]
    )
    return Failure(
        string(fields["id"]),
        string(fields["by"]),
        string(fields["cause"]),
        left,
        fields["names_all"] is True,
        string(fields.get("job", "")),
    )


def _blob(fields: list[Any]) -> Blob:
    path, size, sha256, git = fields
    return Blob(string(path), int(size), string(sha256), string(git))


def _entries(group: dict[str, Any], holder: Repo) -> Iterator[Entry]:
    artifact, strip, prefix = string(group["artifact"]), group.get("strip", ""), group.get("prefix", "")
    repo = Repo(group.get("repo", holder.id), repo_type(group.get("repo_type", holder.type)))
    revision, by = group.get("revision", ""), string(group.get("by", ""))
    is_provisional = group.get("provisional") is True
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
            strip + name,
            target,
            artifact,
            int(version),
            int(size),
            sha256,
            repo,
            revision,
            blobs,
            span,
            by,
            is_provisional,
        )
