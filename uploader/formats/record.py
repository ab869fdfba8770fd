"""A record: the file that a commit carries to say which files of the round it adds, and where they are.

The records are what is left of a round once its machine is gone. docs/resolved-manifest.md has the format.
"""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

from uploader.formats.attempts import Attempt, Closing, Origin
from uploader.formats.blobs import Blob, Repo, RepoType, repo_type
from uploader.formats.fields import MALFORMED, count, filled, name_on_the_hub, string, without
from uploader.formats.traits import PLAIN, Traits
from uploader.paths import folder_of, name_of

# The version of a conflicting file that `--keep-going` stored aside; real versions count from 1.
ASIDE = 0


def records_folder(round_name: str) -> str:
    """`datasets` takes a folder with one underscore for data, and passes over one with two."""
    return f"{round_name}/__uploader"


def conflicts_folder(round_name: str) -> str:
    return f"{records_folder(round_name)}/conflicts"


class Span(NamedTuple):
    """Where a packed file's line lies in its shard."""

    offset: int
    length: int


class Unknown(NamedTuple):
    """What a later release has added to an entry's group and row, as JSON, for a merge to carry along."""

    group: str
    row: str


class Entry(NamedTuple):
    """One version of one file of a round.

    `blobs` is the file itself, or its shard (with `span`), or its
    parts list followed by its parts. `revision` is empty for the commit that added the record.
    `modified_at_ns` is the file's own time when it was recorded, or 0.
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
    origin: Origin = Origin()
    modified_at_ns: int = 0
    traits: Traits = PLAIN
    unknown: Unknown | None = None

    @property
    def parts(self) -> tuple[Blob, ...]:
        return self.blobs[1:]

    @property
    def path_in_repo(self) -> str:
        return self.blobs[0].path

    def at(self, repo: Repo, revision: str) -> "Entry":
        if revision == self.revision and repo == self.repo:
            return self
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
            self.origin,
            self.modified_at_ns,
            self.traits,
            self.unknown,
        )


def unrecorded_entry(target: str, size: int, sha256: str, repo: Repo, blobs: tuple[Blob, ...]) -> Entry:
    """For a file that is known only by its place in a repo."""
    return Entry(
        path=target,
        target=target,
        artifact="",
        version=1,
        size=size,
        sha256=sha256,
        repo=repo,
        revision="",
        blobs=blobs,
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
    """Says that one version of a file has left the round, and with it all earlier ones.

    With an `attempt`, only those that it recorded. `bars` are the attempts that may not send the path again.
    """

    path: str
    version: int
    sha256: str
    reason: str
    attempt: str = ""
    bars: tuple[str, ...] = ()


class GitFile(NamedTuple):
    """A file whose home is git, and a commit of the remote that holds it. The highest version counts."""

    path: str
    version: int
    size: int
    sha256: str
    revision: str
    attempt: str


class Discarded(NamedTuple):
    path: str
    size: int
    attempt: str


class Spread(NamedTuple):
    """Says that the round has records in at least so many `repos`, and names none of them.

    The highest counts. Only a new `version` can lower the number.
    """

    version: int = 0
    repos: int = 0


@dataclass
class Record:
    """The content of one record file.

    `ended` are the attempts of a round that was removed whole. `unknown` has the fields of later releases.
    """

    entries: list[Entry] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    discards: list[Discarded] = field(default_factory=list)
    in_git: list[GitFile] = field(default_factory=list)
    reroutes: list[Reroute] = field(default_factory=list)
    removed: list[Tombstone] = field(default_factory=list)
    closings: list[Closing] = field(default_factory=list)
    ended: list[str] = field(default_factory=list)
    spread: Spread = field(default_factory=Spread)
    unknown: dict[str, Any] = field(default_factory=dict)

    def for_a_repo(self, *, is_private: bool) -> "Record":
        if is_private:
            return self
        return replace(
            self, attempts=[replace(note, provenance=note.provenance.public()) for note in self.attempts]
        )


VERSION = 3
RECORD_NAME = re.compile(r"(?:failed-)?v(?P<version>[0-9]{1,18})-(?P<hash>[0-9a-f]{20})\.json")
_FIELDS = (
    "version",
    "attempts",
    "discards",
    "in_git",
    "reroutes",
    "removed",
    "closings",
    "ended",
    "spread",
    "groups",
)
REPO_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
REVISION = re.compile(r"[0-9a-f]*")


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
    attempt: str
    number: int
    provisional: bool


def encode_record(round_name: str, record: Record, holder: Repo) -> tuple[str, bytes]:
    """Its path and content. It is named by its content, so that writers never collide."""
    document = {
        "version": VERSION,
        "attempts": [attempt.to_json() for attempt in record.attempts],
        "closings": [closing.to_json() for closing in record.closings],
        "ended": record.ended,
        "spread": record.spread if any(record.spread) else None,
        "reroutes": [reroute.to_json() for reroute in record.reroutes],
        "discards": record.discards,
        "in_git": record.in_git,
        "removed": _removals(record.removed),
        "groups": _groups(record.entries, holder),
    }
    text = json.dumps(filled(document) | record.unknown, ensure_ascii=False, separators=(",", ":"))
    content = text.encode(errors="backslashreplace") + b"\n"
    return f"{records_folder(round_name)}/v{VERSION}-{_short_hash(content)}.json", content


def _groups(entries: list[Entry], holder: Repo) -> list[dict[str, Any]]:
    groups: dict[tuple[_GroupHead, str], list[list[Any]]] = defaultdict(list)
    for entry in entries:
        strip, prefix = _mapping(folder_of(entry.path), folder_of(entry.target))
        head = _GroupHead(
            artifact=entry.artifact,
            strip=strip,
            prefix=prefix,
            repo="" if entry.repo == holder else entry.repo.id,
            repo_type="" if entry.repo.type == holder.type else entry.repo.type,
            revision=entry.revision,
            shard=entry.blobs[0] if entry.span else None,
            attempt=entry.origin.attempt,
            number=entry.origin.number,
            provisional=entry.origin.is_provisional,
        )
        row: list[object] = [
            entry.path[len(strip) :],
            entry.version,
            entry.size,
            entry.sha256,
            _place(entry),
            entry.modified_at_ns,
        ]
        if entry.traits != PLAIN or entry.unknown:
            row += entry.traits
        if entry.unknown:
            groups[head, entry.unknown.group].append(row + json.loads(entry.unknown.row))
        else:
            groups[head, "{}"].append(row)
    return [
        filled(head._asdict()) | json.loads(unknown) | {"files": rows}
        for (head, unknown), rows in groups.items()
    ]


def _removals(tombstones: list[Tombstone]) -> list[dict[str, Any]]:
    groups: dict[tuple[str, str, tuple[str, ...]], list[list[Any]]] = defaultdict(list)
    for each in tombstones:
        groups[each.reason, each.attempt, each.bars].append([each.path, each.version, each.sha256])
    return [
        filled({"reason": reason, "attempt": attempt, "bars": bars, "files": rows})
        for (reason, attempt, bars), rows in groups.items()
    ]


def entry_bytes(entry: Entry, packed: bool = False) -> int:
    """At least what the entry adds to a record, but for the head of a shard's group."""
    own = len(entry.path.encode()) + entry.path.count('"') + 130
    if entry.traits != PLAIN:
        own += len(json.dumps(entry.traits))
    if packed or entry.span:
        return own
    return own + len(entry.artifact) + 290 + (2 * len(entry.target.encode()) + 160) * len(entry.blobs)


def decode_record(path: str, content: bytes, holder: Repo) -> Record:
    return checked_record(path, content, lambda document: _record(document, holder))


def checked_record(path: str, content: bytes, read: Callable[[dict[str, Any]], Record]) -> Record:
    """What `read` makes of a record of any version, once its content is found to fit its name."""
    name = RECORD_NAME.fullmatch(name_of(path))
    if not name or name["hash"] != _short_hash(content):
        raise DamagedRecord("its content does not match the hash in its name")
    try:
        return read(json.loads(content))
    except MALFORMED as error:
        raise DamagedRecord(f"it is not a record ({error})") from error


def _record(document: dict[str, Any], holder: Repo) -> Record:
    record = Record(
        attempts=[Attempt.from_json(fields) for fields in document.get("attempts", ())],
        closings=[Closing.from_json(fields) for fields in document.get("closings", ())],
        ended=[string(attempt) for attempt in document.get("ended", ())],
        reroutes=[Reroute.from_json(fields) for fields in document.get("reroutes", ())],
        in_git=[git_file(row) for row in document.get("in_git", ())],
        spread=Spread(*map(count, document.get("spread", ()))),
        unknown=without(document, _FIELDS),
    )
    for path, size, attempt in document.get("discards", ()):
        record.discards.append(Discarded(string(path), count(size), string(attempt)))
    for group in document.get("removed", ()):
        record.removed += tombstones_of(group)
    for group in document.get("groups", ()):
        record.entries += entries_of(group, holder)
    return record


def _short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


@lru_cache(maxsize=4096)
def _mapping(local: str, remote: str) -> tuple[str, str]:
    """What is left of two folders without the segments that they end in."""
    while local and remote and name_of(local) == name_of(remote):
        local, remote = folder_of(local), folder_of(remote)
    return local and local + "/", remote and remote + "/"


def _place(entry: Entry) -> object:
    if entry.span:
        return entry.span
    return entry.blobs if entry.parts else entry.blobs[0].native


def tombstones_of(group: dict[str, Any]) -> Iterator[Tombstone]:
    reason, attempt = string(group.get("reason", "")), string(group.get("attempt", ""))
    bars = tuple(map(string, group.get("bars", ())))
    for path, version, sha256 in group["files"]:
        yield Tombstone(string(path), count(version), string(sha256), reason, attempt, bars)


def git_file(row: list[Any]) -> GitFile:
    path, version, size, sha256, revision, attempt = row
    return GitFile(
        string(path), count(version), count(size), string(sha256), string(revision), string(attempt)
    )


def blob_of(fields: list[Any]) -> Blob:
    path, size, sha256, git = fields
    return Blob(name_on_the_hub(path), count(size), string(sha256), string(git))


def entries_of(group: dict[str, Any], holder: Repo) -> Iterator[Entry]:
    artifact, strip, prefix = string(group["artifact"]), group.get("strip", ""), group.get("prefix", "")
    repo = Repo(group.get("repo", holder.id), repo_type(group.get("repo_type", holder.type)))
    revision = group.get("revision", "")
    if not REPO_ID.fullmatch(repo.id) or not REVISION.fullmatch(revision):
        raise ValueError("a repo or a commit is misspelt")
    origin = Origin(
        attempt=string(group.get("attempt", "")),
        number=count(group.get("number", 0)),
        is_provisional=group.get("provisional") is True,
    )
    unknown_fields = without(group, (*_GroupHead._fields, "files"))
    shard = (blob_of(group["shard"]),) if "shard" in group else None
    for name, version, size, sha256, place, modified_at_ns, *more in group["files"]:
        traits, unknown_columns = more[: len(PLAIN)], more[len(PLAIN) :]
        target, span, unknown = name_on_the_hub(prefix + name), None, None
        blobs: tuple[Blob, ...]
        if shard:
            offset, length = place
            blobs, span = shard, Span(count(offset), count(length))
        elif isinstance(place, str):
            blobs = (Blob(target, count(size), sha256, place),)
        else:
            listing, first, *others = map(blob_of, place)
            blobs = (listing, first, *others)
        if len(string(sha256)) != 64:
            raise ValueError("a hash is misspelt")
        if unknown_fields or unknown_columns:
            unknown = Unknown(json.dumps(unknown_fields), json.dumps(unknown_columns))
        yield Entry(
            path=strip + name,
            target=target,
            artifact=artifact,
            version=count(version),
            size=count(size),
            sha256=sha256,
            repo=repo,
            revision=revision,
            blobs=blobs,
            span=span,
            origin=origin,
            modified_at_ns=count(modified_at_ns),
            traits=Traits.from_columns(traits) if traits else PLAIN,
            unknown=unknown,
        )
