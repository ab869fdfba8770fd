"""The resolved manifest: the local file that says what became of each file, and where it is on the Hub.

schema/resolved.schema.json describes it.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, BinaryIO, NamedTuple, TypeVar

from uploader.formats.blobs import Blob, Repo, repo_type
from uploader.formats.fields import MALFORMED, count, filled, name_on_the_hub, string, strings_by_name
from uploader.formats.record import REPO_ID, REVISION, Entry, Reroute, Span
from uploader.lists import chunks

VERSION = 1
UPLOADED, DISCARDED, UNDECLARED, PENDING, FAILED = "uploaded", "discarded", "undeclared", "pending", "failed"
IN_GIT = "in-git"
_STATUSES = frozenset({IN_GIT, UPLOADED, DISCARDED, UNDECLARED, PENDING, FAILED})
_FILES_LINE = b' "files": ['
_HEAD_FIELDS = {"version": int, "round": str, "complete": bool, "manifest_sha256": str}
_ROWS_AT_ONCE = 1000
_ENCODER = json.JSONEncoder(ensure_ascii=False)
R = TypeVar("R")


class DamagedResolved(ValueError):
    pass


class NewerResolved(DamagedResolved):
    pass


class Part(NamedTuple):
    path_in_repo: str
    size: int
    sha256: str


class FileRow(NamedTuple):
    """One file of a round. Fields that do not apply to its status are None."""

    path: str
    status: str
    artifact: str | None = None
    size: int | None = None
    sha256: str | None = None
    repo: str | None = None
    repo_type: str | None = None
    revision: str | None = None
    path_in_repo: str | None = None
    pack: Span | None = None
    parts: tuple[Part, ...] | None = None
    reason: str | None = None
    regen_recipe: str | None = None
    error: str | None = None

    @classmethod
    def uploaded(cls, entry: Entry) -> "FileRow":
        return cls(
            path=entry.path,
            status=UPLOADED,
            artifact=entry.artifact,
            size=entry.size,
            sha256=entry.sha256,
            repo=entry.repo.id,
            repo_type=entry.repo.type,
            revision=None if entry.repo.is_bucket else entry.revision,
            path_in_repo=entry.path_in_repo,
            pack=entry.span,
            parts=_parts_of(entry),
        )

    def places(self, entry: Entry) -> bool:
        """Whether this is the entry's row, but for the commit."""
        return (
            self.status == UPLOADED
            and (self.artifact, self.size, self.sha256) == (entry.artifact, entry.size, entry.sha256)
            and (self.repo, self.repo_type) == entry.repo
            and (self.path_in_repo, self.pack, self.parts)
            == (entry.path_in_repo, entry.span, _parts_of(entry))
        )

    def as_claim(self, packed_target: str) -> Entry:
        """An `uploaded` row as an entry. A row has no hash of a shard or a parts list."""
        size, sha256, stored = self.size or 0, self.sha256 or "", self.path_in_repo or ""
        if self.parts or self.pack:
            parts = [Blob(part.path_in_repo, part.size, part.sha256, "") for part in self.parts or ()]
            target, blobs = packed_target, (Blob.named(stored), *parts)
        else:
            target, blobs = stored, (Blob(stored, size, sha256, ""),)
        return Entry(
            path=self.path,
            target=target,
            artifact=self.artifact or "",
            version=1,
            size=size,
            sha256=sha256,
            repo=Repo(self.repo or "", repo_type(self.repo_type)),
            revision=self.revision or "",
            blobs=blobs,
            span=self.pack,
        )

    def to_json(self) -> dict[str, Any]:
        fields: dict[str, Any] = {k: v for k, v in zip(self._fields, self, strict=True) if v is not None}
        if self.pack:
            fields["pack"] = {"offset": self.pack.offset, "length": self.pack.length}
        if self.parts:
            fields["parts"] = [part._asdict() for part in self.parts]
        return fields


def _parts_of(entry: Entry) -> tuple[Part, ...] | None:
    if len(entry.blobs) == 1:
        return None
    return tuple(Part(blob.path, blob.size, blob.sha256) for blob in entry.parts)


@dataclass
class Summary:
    """All of a resolved manifest but its rows."""

    round: str
    endpoint: str
    manifest_sha256: str
    complete: bool = False
    reroutes: list[Reroute] = field(default_factory=list)
    ignored: list[dict[str, Any]] = field(default_factory=list)
    state: str | None = None
    params: dict[str, str] = field(default_factory=dict)


def render(summary: Summary, rendered_rows: Iterable[bytes]) -> Iterator[bytes]:
    """The rows come from `render_rows`, in the order of their paths."""
    head: dict[str, object] = {"version": VERSION, "round": summary.round, "complete": summary.complete}
    head |= filled({"state": summary.state, "params": summary.params})
    head |= {
        "endpoint": summary.endpoint,
        "manifest_sha256": summary.manifest_sha256,
        "reroutes": [reroute.to_json() for reroute in summary.reroutes],
        "ignored": summary.ignored,
    }
    fields = ",\n ".join(f'"{name}": {_ENCODER.encode(value)}' for name, value in head.items())
    yield _utf8("{" + fields + ",\n") + _FILES_LINE
    separator = b"\n"
    for rows in rendered_rows:
        yield separator
        yield rows
        separator = b",\n"
    yield b"\n]}\n"


def render_rows(rows: Iterable[FileRow]) -> bytes:
    """One to a line, so that a committed file diffs well, and a large one can be read in pieces."""
    return _utf8(",\n".join(_ENCODER.encode(row.to_json()) for row in rows))


def _utf8(text: str) -> bytes:
    # A name that is not valid UTF-8 becomes the JSON escape of its stand-in.
    return text.encode(errors="backslashreplace")


def parse(file: BinaryIO, collect: Callable[[Iterable[FileRow]], R]) -> tuple[Summary, R]:
    """`collect` gets the rows, which are not all in memory at once unless the file was reformatted."""
    try:
        if head := _head(file):
            with suppress(*MALFORMED):  # Reformatted or damaged: the whole file tells which.
                return _summary(head), collect(map(_row, _fields_by_line(file)))
        file.seek(0)
        document = json.load(file)
        return _summary(document), collect(map(_row, document["files"]))
    except NewerResolved:
        raise
    except KeyError as error:
        raise DamagedResolved(f"it lacks the field {error}") from error
    except MALFORMED as error:
        raise DamagedResolved(str(error)) from error


def _fields_by_line(file: BinaryIO) -> Iterator[dict[str, Any]]:
    file.seek(0)
    first = next(line for line in file if line.startswith(_FILES_LINE))
    for lines in chunks(chain([first.removeprefix(_FILES_LINE)], file), _ROWS_AT_ONCE):
        rows = b"".join(lines).rstrip().removesuffix(b"\n]}").removesuffix(b",")
        if rows != b"]}":
            yield from json.loads(b"[%s]" % rows)


def _summary(document: dict[str, Any]) -> Summary:
    version = document["version"]
    if isinstance(version, int) and version > VERSION:
        raise NewerResolved(f"it has version {version}, and this uploader reads version {VERSION}")
    if version != VERSION or not isinstance(document["files"], list):
        raise ValueError("its version or its list of files is not valid")
    return Summary(
        round=string(document["round"]),
        endpoint=string(document["endpoint"]),
        manifest_sha256=string(document["manifest_sha256"]),
        complete=document["complete"] is True,
        reroutes=[Reroute.from_json(fields) for fields in document["reroutes"]],
        ignored=list(document["ignored"]),
        state=string(document["state"]) if "state" in document else None,
        params=strings_by_name(document.get("params", {})),
    )


def _row(fields: dict[str, Any]) -> FileRow:
    path, status = string(fields["path"]), string(fields["status"])
    if status not in _STATUSES:
        raise ValueError(f"{status!r} is not a status")
    if status != UPLOADED and "path_in_repo" not in fields:
        return FileRow(**{name: _field(name, fields[name]) for name in FileRow._fields if name in fields})
    repo = Repo(fields["repo"], repo_type(fields["repo_type"]))
    revision = None if repo.is_bucket else fields["revision"]
    if not REPO_ID.fullmatch(repo.id) or not (repo.is_bucket or REVISION.fullmatch(fields["revision"])):
        raise ValueError("a repo or a commit is misspelt")
    pack = parts = None
    if fields.get("pack"):
        pack = Span(count(fields["pack"]["offset"]), count(fields["pack"]["length"]))
    if fields.get("parts"):
        parts = tuple(map(_part, fields["parts"]))
    return FileRow(
        path=name_on_the_hub(path),
        status=status,
        artifact=string(fields["artifact"]),
        size=count(fields["size"]),
        sha256=string(fields["sha256"]),
        repo=repo.id,
        repo_type=repo.type,
        revision=revision,
        path_in_repo=name_on_the_hub(fields["path_in_repo"]),
        pack=pack,
        parts=parts,
        error=_field("error", fields.get("error")),
    )


def _part(fields: dict[str, Any]) -> Part:
    return Part(name_on_the_hub(fields["path_in_repo"]), count(fields["size"]), string(fields["sha256"]))


def _field(name: str, value: object) -> Any:
    if value is None:
        return None
    if name in ("pack", "parts"):
        raise ValueError(f"`{name}` stands in a row that has no place in a repo")
    return count(value) if name == "size" else string(value)


def read_head(file: BinaryIO) -> dict[str, Any]:
    """The fields ahead of the list of files, which may be huge. Raises ValueError on a damaged file."""
    return _head(file) or _whole(file)


def _head(file: BinaryIO) -> dict[str, Any] | None:
    """None unless the file is laid out, and ends, as uploader writes it."""
    lines = []
    for line in file:
        if line.startswith(_FILES_LINE):
            break
        lines.append(line)
    else:
        return None
    file.seek(max(0, file.seek(0, os.SEEK_END) - 8))
    if not file.read().rstrip().endswith((b"\n]}", b"[]}")):
        return None
    try:
        return _checked(json.loads(b"".join(lines) + _FILES_LINE + b"]}"))
    except ValueError:
        return None  # Reformatted or damaged: the whole file will tell which.


def _whole(file: BinaryIO) -> dict[str, Any]:
    file.seek(0)
    return _checked(json.load(file))


def _checked(document: object) -> dict[str, Any]:
    if not isinstance(document, dict):
        raise ValueError("it is not a JSON object")
    for key, kind in (_HEAD_FIELDS | {"files": list}).items():
        if type(document.get(key)) is not kind:
            raise ValueError(f"`{key}` is missing or has the wrong type")
        if document["version"] != VERSION:
            break  # Another version may have other fields.
    return document
