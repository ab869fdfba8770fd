"""Reads a file once for all that is needed of it: its hashes, whether it is text, and its secrets."""

import codecs
import hashlib
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from uploader import limits
from uploader.disk.secrets import Secret, SecretScanner
from uploader.disk.walk import stamp_of
from uploader.filetypes import SAMPLE_BYTES, is_binary, wide_encoding
from uploader.formats.blobs import git_hasher

_CHUNK_BYTES = 2**21


class FileChanged(Exception):
    """A file is not the one that was listed or hashed."""


class Digest(NamedTuple):
    """What one reading of a file showed.

    `git` is its git hash, empty if it is too large to be stored outside LFS. `stamp` is the file's then.
    """

    size: int
    sha256: str
    git: str
    is_binary: bool
    stamp: bytes
    secrets: tuple[Secret, ...] = ()

    @property
    def is_lfs(self) -> bool:
        """A guess: the Hub decides."""
        return self.is_binary or self.size >= limits.LFS_FROM_BYTES


def _open(path: str) -> tuple[int, os.stat_result]:
    """Open for reading without blocking, even if a FIFO has taken the file's place."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise FileChanged(path)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor, status


def read_ahead(path: str) -> None:
    """Let the disk start on a file. It is only a hint: what is wrong with the file shows when it is read."""
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError, FileChanged):
            descriptor, _ = _open(path)
            try:
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_WILLNEED)
            finally:
                os.close(descriptor)


def read_range(path: str, offset: int, length: int) -> bytes:
    """Fewer bytes come back only where the file ends."""
    descriptor, status = _open(path)
    try:
        content = os.pread(descriptor, length, offset)
        while len(content) < min(length, status.st_size - offset):
            if not (more := os.pread(descriptor, length - len(content), offset + len(content))):
                break
            content += more
        return content
    finally:
        os.close(descriptor)


def digest_file(path: str, *, scan: bool, on_chunk: Callable[[int], None] = lambda size: None) -> Digest:
    descriptor, before = _open(path)
    try:
        size, stamp, sha256 = before.st_size, stamp_of(before), hashlib.sha256()
        git = git_hasher(size) if size <= limits.REGULAR_FILE_BYTES else None
        # One byte more than there should be shows a file that is longer than its size says.
        chunk, length = os.read(descriptor, min(size + 1, _CHUNK_BYTES)), 0
        sample = chunk[:SAMPLE_BYTES]
        binary = is_binary(sample)
        scanner = _scanner_for(sample) if scan and not binary else None
        while chunk:
            length += len(chunk)
            sha256.update(chunk)
            if git:
                git.update(chunk)
            if scanner:
                scanner.feed(chunk)
            on_chunk(len(chunk))
            chunk = os.read(descriptor, min(size - length + 1, _CHUNK_BYTES)) if length < size else b""
        if length != size or stamp_of(os.fstat(descriptor)) != stamp:
            raise FileChanged(path)
    finally:
        os.close(descriptor)
    secrets = tuple(scanner.finish()) if scanner else ()
    return Digest(size, sha256.hexdigest(), git.hexdigest() if git else "", binary, stamp, secrets)


def _scanner_for(sample: bytes) -> SecretScanner:
    encoding = wide_encoding(sample)
    return _WideScanner(encoding) if encoding else SecretScanner()


class _WideScanner(SecretScanner):
    """Scans UTF-16 and UTF-32 as the text that they spell."""

    def __init__(self, encoding: str) -> None:
        super().__init__()
        self._decoder = codecs.getincrementaldecoder(encoding)("replace")

    def feed(self, chunk: bytes) -> None:
        super().feed(self._decoder.decode(chunk).encode())
