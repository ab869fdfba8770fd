"""Produces the bytes of an upload from the files that it stands for, and only if they are unchanged."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from uploader.disk.digest import FileChanged, read_ahead, read_range
from uploader.disk.roots import Roots
from uploader.formats.blobs import Blob
from uploader.formats.pack import pack_line
from uploader.formats.record import Entry

_FILES_TO_READ_AHEAD = 100


class WholeFile(NamedTuple):
    local: str


class Slice(NamedTuple):
    local: str
    offset: int


class Members(NamedTuple):
    """A shard, as the files under `roots` that it is built from whenever it is needed."""

    roots: Roots
    prefix: str
    entries: list[Entry]

    def local(self, path: str) -> str:
        return self.roots.local_path(path)


class HubFile(NamedTuple):
    """A file that has to move with its folder and is not on this disk."""

    entry: Entry


Source = WholeFile | Slice | Members | HubFile | bytes


class Upload(NamedTuple):
    """A file for the Hub, and where its bytes come from. `is_lfs` is a guess until the Hub has said so."""

    blob: Blob
    source: Source
    is_lfs: bool = False


class SourceChanged(Exception):
    """Local files no longer give the bytes of an upload. `errors` has the cause for each."""

    def __init__(self, errors: dict[str, OSError | FileChanged]) -> None:
        super().__init__(errors)
        self.errors = errors


def content_of(upload: Upload) -> bytes:
    """The caller checks its hash. If that differs, `changes_behind` names the files."""
    source, size = upload.source, upload.blob.size
    if isinstance(source, bytes):
        return source
    if isinstance(source, Members):
        errors: dict[str, OSError | FileChanged] = {}
        shard = b"".join(
            _line(source, entry, content) for entry, content in _contents(source, source.entries, errors)
        )
        if errors:
            raise SourceChanged(errors)
        return shard
    if not isinstance(source, WholeFile | Slice):
        raise TypeError(f"{upload.blob.path} has to be downloaded first")
    try:
        if isinstance(source, Slice):
            return read_range(source.local, source.offset, size)
        return read_range(source.local, 0, size + 1)
    except (OSError, FileChanged) as error:
        raise SourceChanged({source.local: error}) from error


def checked_content(upload: Upload) -> bytes:
    """Checked by its SHA-256, if that is known."""
    content = content_of(upload)
    if upload.blob.sha256 and not upload.blob.describes(content):
        raise changes_behind(upload)
    return content


def changes_behind(upload: Upload) -> SourceChanged:
    """For an upload that did not come out with its hash. Only now is each member of a shard hashed."""
    source = upload.source
    errors: dict[str, OSError | FileChanged] = {}
    if isinstance(source, Members):
        intact = {entry.path for entry, _ in packed_lines(source, source.entries, errors)}
        # If all are as they were, one has changed and changed back, and nothing tells which.
        suspects = [] if errors else list(map(source.local, intact))
    else:
        suspects = [source.local if isinstance(source, WholeFile | Slice) else upload.blob.path]
    return SourceChanged(errors | {local: FileChanged(local) for local in suspects})


def packed_lines(
    members: Members,
    entries: Iterable[Entry],
    errors: dict[str, OSError | FileChanged],
    on_file: Callable[[], None] = lambda: None,
) -> Iterator[tuple[Entry, bytes]]:
    """The line of each file that still has its hash. The others go into `errors`."""
    waiting = iter(entries)
    while some := list(islice(waiting, _FILES_TO_READ_AHEAD)):
        for entry in some:
            read_ahead(members.local(entry.path))
            on_file()
        for entry, content in _contents(members, some, errors):
            on_file()
            if hashlib.sha256(content).hexdigest() == entry.sha256:
                yield entry, _line(members, entry, content)
            else:
                errors[members.local(entry.path)] = FileChanged(members.local(entry.path))


def _contents(
    members: Members, entries: Iterable[Entry], errors: dict[str, OSError | FileChanged]
) -> Iterator[tuple[Entry, bytes]]:
    for entry in entries:
        local = members.local(entry.path)
        try:
            content = read_range(local, 0, entry.size + 1)
        except (OSError, FileChanged) as error:
            errors[local] = error
        else:
            yield entry, content


def _line(members: Members, entry: Entry, content: bytes) -> bytes:
    src = entry.target[len(members.prefix) + 1 :] if members.prefix else entry.target
    return pack_line(src, content, entry.sha256)
