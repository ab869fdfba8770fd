"""Produces the bytes of an upload from the files that it stands for, and only if they are unchanged."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from uploader.disk.digest import FileChanged, read_range
from uploader.disk.roots import Roots
from uploader.formats.blobs import Blob, Repo
from uploader.formats.pack import pack_line
from uploader.formats.record import Entry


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

    repo: Repo
    revision: str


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
    """A shard is checked member by member; the caller checks the hash of anything else."""
    source, size = upload.source, upload.blob.size
    if isinstance(source, bytes):
        return source
    if isinstance(source, Members):
        errors: dict[str, OSError | FileChanged] = {}
        shard = b"".join(line for _, line in packed_lines(source, source.entries, errors))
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


def packed_lines(
    members: Members, entries: Iterable[Entry], errors: dict[str, OSError | FileChanged]
) -> Iterator[tuple[Entry, bytes]]:
    skip = len(members.prefix) + 1 if members.prefix else 0
    for entry in entries:
        local = members.local(entry.path)
        try:
            content = read_range(local, 0, entry.size + 1)
            if hashlib.sha256(content).hexdigest() != entry.sha256:
                raise FileChanged(local)
        except (OSError, FileChanged) as error:
            errors[local] = error
        else:
            yield entry, pack_line(entry.target[skip:], content, entry.sha256)
