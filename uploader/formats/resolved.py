"""The resolved manifest: the local file that says what became of each file, and where it is on the Hub.

schema/resolved.schema.json describes it.
"""

import json
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress, groupby
from operator import attrgetter, is_not, itemgetter
from types import NoneType
from typing import Any, BinaryIO, NamedTuple

from uploader.formats.blobs import Blob, Repo, repo_type
from uploader.formats.fields import MALFORMED, count, name_on_the_hub, string
from uploader.formats.record import REPO_ID, REVISION, Entry, Reroute, Span

VERSION = 1
UPLOADED, DISCARDED, UNDECLARED, PENDING, FAILED = "uploaded", "discarded", "undeclared", "pending", "failed"
IN_GIT = "in-git"
_STATUSES = frozenset({IN_GIT, UPLOADED, DISCARDED, UNDECLARED, PENDING, FAILED})
_FILES_LINE = b' "files": ['
_HEAD_FIELDS = {"version": int, "round": str, "complete": bool, "manifest_sha256": str}
_ROWS_AT_ONCE = 1000
_OWN_FIELDS = ("path", "size", "sha256", "path_in_repo", "pack")
_ESCAPED = bytes(range(32)) + b'"\\'
_ENCODER = json.JSONEncoder(ensure_ascii=False)
_ROW_PLACE = attrgetter("artifact", "size", "sha256", "repo", "repo_type", "path_in_repo", "pack")
_ENTRY_PLACE = attrgetter("artifact", "size", "sha256", "repo.id", "repo.type", "path_in_repo", "span")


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
        parts = tuple(Part(b.path, b.size, b.sha256) for b in entry.parts) if len(entry.blobs) > 1 else None
        return cls(
            entry.path,
            UPLOADED,
            entry.artifact,
            entry.size,
            entry.sha256,
            entry.repo.id,
            entry.repo.type,
            entry.revision,
            entry.blobs[0].path,
            entry.span,
            parts,
        )

    def places(self, entry: Entry) -> bool:
        """Whether this is the entry's row, but for the commit."""
        if len(entry.blobs) > 1:
            return FileRow.uploaded(entry)._replace(revision=self.revision) == self
        return self.status == UPLOADED and not self.parts and _ROW_PLACE(self) == _ENTRY_PLACE(entry)

    def as_claim(self, packed_target: str) -> Entry:
        """An `uploaded` row as an entry. A row has no hash of a shard or a parts list."""
        size, sha256, stored = self.size or 0, self.sha256 or "", self.path_in_repo or ""
        parts = [Blob(part.path_in_repo, part.size, part.sha256, "") for part in self.parts or ()]
        is_plain = not parts and not self.pack
        first = Blob(stored, size, sha256, "") if is_plain else Blob(stored, -1, "", "")
        repo = Repo(self.repo or "", repo_type(self.repo_type))
        target, blobs = stored if is_plain else packed_target, (first, *parts)
        return Entry(
            self.path,
            target,
            self.artifact or "",
            1,
            size,
            sha256,
            repo,
            self.revision or "",
            blobs,
            self.pack,
        )

    def to_json(self) -> dict[str, Any]:
        fields: dict[str, Any] = {k: v for k, v in zip(self._fields, self, strict=True) if v is not None}
        if self.pack:
            fields["pack"] = {"offset": self.pack.offset, "length": self.pack.length}
        if self.parts:
            fields["parts"] = [part._asdict() for part in self.parts]
        return fields


class Rows(Mapping[str, FileRow]):
    """The rows of a round, by path. In `held`, an entry stands for its `uploaded` row.

    That row is made only when it is asked for: a million would take seconds, and much memory.
    """

    def __init__(self, held: Mapping[str, FileRow | Entry]) -> None:
        self.held = held

    def __getitem__(self, path: str) -> FileRow:
        return _as_row(self.held[path])

    def __iter__(self) -> Iterator[str]:
        return iter(self.held)

    def __len__(self) -> int:
        return len(self.held)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping) or len(other) != len(self):
            return False
        # Rows that were kept from the other are the very same, and in the same order.
        new = compress(self.held.items(), map(is_not, self.held.values(), _as_held(other).values()))
        return all(other.get(path) == _as_row(row) for path, row in new)


def _as_row(held: FileRow | Entry) -> FileRow:
    return held if isinstance(held, FileRow) else FileRow.uploaded(held)


def _as_held(rows: Mapping[str, FileRow]) -> Mapping[str, FileRow | Entry]:
    return rows.held if isinstance(rows, Rows) else rows


def uploaded_sizes(rows: Mapping[str, FileRow]) -> dict[tuple[str, str], list[int]]:
    """The size of each uploaded file, by its artifact and its repo."""
    sizes = defaultdict(list)
    for row in _as_held(rows).values():
        if isinstance(row, Entry):
            sizes[row.artifact, row.repo.id].append(row.size)
        elif row.status == UPLOADED:
            sizes[row.artifact or "", row.repo or ""].append(row.size or 0)
    return sizes


@dataclass
class Resolved:
    round: str
    endpoint: str
    manifest_sha256: str
    complete: bool = False
    reroutes: list[Reroute] = field(default_factory=list)
    ignored: list[dict[str, Any]] = field(default_factory=list)
    files: Mapping[str, FileRow] = field(default_factory=dict)
    state: str | None = None
    params: dict[str, str] = field(default_factory=dict)

    def repos(self) -> set[Repo]:
        named = {(row.repo, row.repo_type) for row in self.claims()}
        return {Repo(repo or "", repo_type(kind)) for repo, kind in named}

    def claims(self) -> Iterator[FileRow]:
        """The rows that place a file on the Hub. One that was lost there is `failed`, and says where."""
        return (row for row in self.files.values() if row.path_in_repo)


def render(resolved: Resolved) -> Iterator[bytes]:
    head = {
        "version": VERSION,
        "round": resolved.round,
        "complete": resolved.complete,
        **({"state": resolved.state} if resolved.state else {}),
        **({"params": resolved.params} if resolved.params else {}),
        "endpoint": resolved.endpoint,
        "manifest_sha256": resolved.manifest_sha256,
        "reroutes": [reroute.to_json() for reroute in resolved.reroutes],
        "ignored": resolved.ignored,
    }
    fields = ",\n ".join(f'"{name}": {_ENCODER.encode(value)}' for name, value in head.items())
    yield _utf8("{" + fields + ',\n "files": [')
    rows = sorted(_as_held(resolved.files).values(), key=attrgetter("path"))
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        same_kind = (list(some) for _, some in groupby(rows[start : start + _ROWS_AT_ONCE], type))
        yield _utf8((",\n" if start else "\n") + ",\n".join(map(_lines, same_kind)))
    yield b"\n]}\n"


def _lines(rows: Sequence[FileRow | Entry]) -> str:
    """The commonest rows are spelt out, so that a million are written soon after a signal."""
    columns = _columns(rows)
    shared = [column for name, column in columns.items() if name not in _OWN_FIELDS]
    if any(column.count(column[0]) < len(rows) for column in shared):
        runs = groupby(zip(zip(*shared, strict=True), rows, strict=True), itemgetter(0))
        return ",\n".join(_lines([row for _, row in run]) for _, run in runs)
    first, own = _as_row(rows[0]), [columns[name] for name in _OWN_FIELDS]
    is_uploaded = first.status == UPLOADED and not first.parts and not first.error
    is_pending = first.artifact and first == FileRow(
        first.path, PENDING, first.artifact, first.size, first.sha256
    )
    if not (is_uploaded or is_pending) or not _need_no_escapes(*own):
        return ",\n".join(_ENCODER.encode(_as_row(row).to_json()) for row in rows)
    head = _ENCODER.encode({"status": first.status, "artifact": first.artifact})[1:-1]
    if is_pending:
        lines = [
            f'{{"path": "{path}", {head}, "size": {size}, "sha256": "{sha256}"}}'
            if sha256
            else f'{{"path": "{path}", {head}, "size": {size}}}'
            for path, size, sha256, _, _ in zip(*own, strict=True)
        ]
        return ",\n".join(lines)
    repo = _ENCODER.encode({"repo": first.repo, "repo_type": first.repo_type, "revision": first.revision})
    place = f'{repo[1:-1]}, "path_in_repo"'
    lines = [
        f'{{"path": "{path}", {head}, "size": {size}, "sha256": "{sha256}", {place}: "{path_in_repo}", '
        f'"pack": {{"offset": {pack[0]}, "length": {pack[1]}}}}}'
        if pack
        else f'{{"path": "{path}", {head}, "size": {size}, "sha256": "{sha256}", {place}: "{path_in_repo}"}}'
        for path, size, sha256, path_in_repo, pack in zip(*own, strict=True)
    ]
    return ",\n".join(lines)


def _columns(rows: Sequence[FileRow | Entry]) -> dict[str, Sequence[Any]]:
    """The values of each field. Rows that agree in all but `_OWN_FIELDS` are spelt alike."""
    columns: dict[str, Sequence[Any]] = dict(zip(rows[0]._fields, zip(*rows, strict=True), strict=True))
    if isinstance(rows[0], FileRow):
        return columns
    blobs = columns["blobs"]
    return {
        **{name: columns[name] for name in ("path", "size", "sha256", "artifact", "repo", "revision")},
        "path_in_repo": [first.path for first in map(itemgetter(0), blobs)],
        "pack": columns["span"],
        "parts": list(map(itemgetter(slice(1, None)), blobs)),
    }


def _need_no_escapes(
    paths: Sequence[str], sizes: Sequence[Any], hashes: Sequence[Any], places: Sequence[Any], _: object
) -> bool:
    """A row that was read from the earlier file may hold anything."""
    if set(map(type, sizes)) != {int} or not set(map(type, hashes)) <= {str, NoneType}:
        return False
    texts = _utf8("".join(filter(None, (*paths, *hashes, *set(places)))))
    return len(texts.translate(None, _ESCAPED)) == len(texts)


def _utf8(text: str) -> bytes:
    # A name that is not valid UTF-8 becomes the JSON escape of its stand-in.
    return text.encode(errors="backslashreplace")


def parse(content: bytes) -> Resolved:
    try:
        # Rows shrink as they are read: a million dicts would take a gigabyte.
        document = json.loads(content, object_hook=_row_or_fields)
        version = document["version"]
        if isinstance(version, int) and version > VERSION:
            raise NewerResolved(f"it has version {version}, and this uploader reads version {VERSION}")
        if version != VERSION or not all(isinstance(row, FileRow) for row in document["files"]):
            raise ValueError("its version or one of its files is not valid")
        return Resolved(
            round=sys.intern(document["round"]),
            endpoint=sys.intern(document["endpoint"]),
            manifest_sha256=sys.intern(document["manifest_sha256"]),
            complete=document["complete"] is True,
            reroutes=[Reroute.from_json(fields) for fields in document["reroutes"]],
            ignored=list(document["ignored"]),
            files={row.path: row for row in document["files"]},
            state=string(document["state"]) if "state" in document else None,
            params={name: string(value) for name, value in document.get("params", {}).items()},
        )
    except NewerResolved:
        raise
    except KeyError as error:
        raise DamagedResolved(f"it lacks the field {error}") from error
    except MALFORMED as error:
        raise DamagedResolved(str(error)) from error


def _row_or_fields(fields: dict[str, Any]) -> object:
    """`sys.intern` shares the strings that repeat, and rejects what is not a string."""
    # A parameter may be named `status` too.
    if "status" not in fields or "path" not in fields:
        return fields
    path, status = string(fields["path"]), sys.intern(fields["status"])
    if status not in _STATUSES:
        raise ValueError(f"{status!r} is not a status")
    if status != UPLOADED and "path_in_repo" not in fields:
        return FileRow(**{name: _field(name, fields[name]) for name in FileRow._fields if name in fields})
    if not REPO_ID.fullmatch(fields["repo"]) or not REVISION.fullmatch(fields["revision"]):
        raise ValueError("a repo or a commit is misspelt")
    pack, parts = fields.get("pack"), fields.get("parts")
    return FileRow(
        name_on_the_hub(path),
        status,
        sys.intern(fields["artifact"]),
        count(fields["size"]),
        string(fields["sha256"]),
        sys.intern(fields["repo"]),
        repo_type(fields["repo_type"]),
        sys.intern(fields["revision"]),
        sys.intern(name_on_the_hub(fields["path_in_repo"])),
        Span(count(pack["offset"]), count(pack["length"])) if pack else None,
        tuple(Part(name_on_the_hub(p["path_in_repo"]), count(p["size"]), string(p["sha256"])) for p in parts)
        if parts
        else None,
        error=_field("error", fields.get("error")),
    )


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
