"""Reads a file once for all that is needed of it: its hashes, whether it is text, and its secrets."""

import codecs
import hashlib
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from uploader import limits
from uploader.credentials.known import Credential
from uploader.credentials.scanner import Secret, SecretScanner
from uploader.disk.containers import Inside
from uploader.disk.stamps import stamp_of
from uploader.filetypes import (
    SAMPLE_BYTES,
    has_binary_name,
    is_binary,
    names_weights_or_archive,
    wide_encoding,
)
from uploader.formats.blobs import git_hasher
from uploader.paths import name_of, to_os

_CHUNK_BYTES = 2**21
_LARGEST_BINARY_LOG_BYTES = 100_000_000


class FileChanged(Exception):
    """A file is not the one that was listed or hashed."""


class Digest(NamedTuple):
    """What one reading of a file showed.

    `git` is its git hash, empty if it is too large to be stored outside LFS. `stamp` and `inode` are the
    file's then. `searched_for` is the fingerprint of the known credentials that it was searched for. It
    `is_doubtful` if a process that we cannot see may have had the file open.
    """

    size: int
    sha256: str
    git: str
    is_binary: bool
    stamp: bytes
    secrets: tuple[Secret, ...] = ()
    inode: int = 0
    searched_for: bytes = b""
    is_doubtful: bool = False

    @property
    def is_lfs(self) -> bool:
        """A guess: the Hub decides."""
        return self.is_binary or self.size >= limits.LFS_FROM_BYTES


def open_regular(path: str, dir_fd: int | None = None) -> tuple[int, os.stat_result]:
    """Open for reading without blocking, even if a FIFO has taken the file's place."""
    descriptor = os.open(to_os(path), os.O_RDONLY | os.O_NONBLOCK, dir_fd=dir_fd)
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
    if not hasattr(os, "posix_fadvise"):
        return
    with suppress(OSError):
        descriptor = os.open(to_os(path), os.O_RDONLY | os.O_NONBLOCK)
        try:
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_WILLNEED)
        finally:
            os.close(descriptor)


def read_range(path: str, offset: int, length: int) -> bytes:
    """Fewer bytes come back only where the file ends."""
    descriptor, status = open_regular(path)
    try:
        content = os.pread(descriptor, length, offset)
        while len(content) < min(length, status.st_size - offset):
            if not (more := os.pread(descriptor, length - len(content), offset + len(content))):
                break
            content += more
        return content
    finally:
        os.close(descriptor)


def digest_file(
    path: str,
    *,
    scan: bool,
    known: frozenset[Credential] = frozenset(),
    on_chunk: Callable[[bytes], None] = lambda chunk: None,
    on_credentials: Callable[[set[Credential]], None] = lambda credentials: None,
    dir_fd: int | None = None,
) -> Digest:
    """With `scan`, it looks for credentials: by their shape, and for copies of the `known` ones."""
    descriptor, before = open_regular(path, dir_fd)
    try:
        size, stamp, sha256 = before.st_size, stamp_of(before), hashlib.sha256()
        git = git_hasher(size) if size <= limits.REGULAR_FILE_BYTES else None
        # One byte more than there should be shows a file that is longer than its size says.
        chunk, length = os.read(descriptor, min(size + 1, _CHUNK_BYTES)), 0
        sample = chunk[:SAMPLE_BYTES]
        binary = is_binary(sample)
        scanner = _scanner_for(path, size, sample, binary, known) if scan else None
        while chunk:
            length += len(chunk)
            sha256.update(chunk)
            if git:
                git.update(chunk)
            if scanner:
                scanner.feed(chunk)
            on_chunk(chunk)
            # On NFS and FUSE, a job cannot remove the folder of a deleted file until we have closed it.
            if length < size and stamp_of(os.fstat(descriptor)) != stamp:
                raise FileChanged(path)
            chunk = os.read(descriptor, min(size - length + 1, _CHUNK_BYTES)) if length < size else b""
        secrets: tuple[Secret, ...] = ()
        if scanner:
            secrets = tuple(scanner.finish())
            on_credentials(scanner.credentials)
        if scan and not secrets and (binary or has_binary_name(path)):
            secrets = _secrets_inside(descriptor, path, size, known, on_credentials)
        if length != size or stamp_of(os.fstat(descriptor)) != stamp:
            raise FileChanged(path)
    finally:
        os.close(descriptor)
    return Digest(
        size=size,
        sha256=sha256.hexdigest(),
        git=git.hexdigest() if git else "",
        is_binary=binary,
        stamp=stamp,
        secrets=secrets,
        inode=before.st_ino,
        searched_for=fingerprint(known),
    )


def digest_of_weights(path: str, stamp: bytes, sha256: str, known: frozenset[Credential]) -> Digest | None:
    """The digest of a large file of weights or a large archive, searched anew, with the hash that it had.

    None for any other file, since its scan has to read all of it. `stamp` is the one that it had then.
    """
    descriptor, status = open_regular(path)
    try:
        if stamp_of(status) != stamp:
            raise FileChanged(path)
        size, binary = status.st_size, is_binary(os.read(descriptor, SAMPLE_BYTES))
        if size <= limits.REGULAR_FILE_BYTES or _is_scanned_whole(path, binary):
            return None
        if len(os.pread(descriptor, 2, size - 1)) != 1:
            return None  # It is not as long as its size says.
        secrets = _secrets_inside(descriptor, path, size, known)
    finally:
        os.close(descriptor)
    return Digest(size, sha256, "", binary, stamp, secrets, status.st_ino, fingerprint(known))


def _is_scanned_whole(path: str, binary: bool) -> bool:
    return not (binary and names_weights_or_archive(path))


def _secrets_inside(
    descriptor: int,
    path: str,
    size: int,
    known: frozenset[Credential],
    on_credentials: Callable[[set[Credential]], None] = lambda credentials: None,
) -> tuple[Secret, ...]:
    scanner, inside = SecretScanner(known), Inside()
    with open(descriptor, "rb", closefd=False) as file:
        for text in inside.texts(file, path, size):
            scanner.feed(text)
            scanner.feed(b"\n")
    secrets = dict.fromkeys(secret._replace(line=0) for secret in scanner.finish())
    on_credentials(scanner.credentials)
    by_name = (Secret("a file for credentials", 0, name_of(name)) for name in inside.credential_files[:1])
    return (*secrets, *by_name)


@lru_cache(maxsize=1)
def fingerprint(known: frozenset[Credential]) -> bytes:
    """Tells sets of credentials apart, and is too short to give one away."""
    return hashlib.sha256(b"\0".join(sorted(credential.text for credential in known))).digest()[:6]


def _scanner_for(
    path: str, size: int, sample: bytes, binary: bool, known: frozenset[Credential]
) -> SecretScanner | None:
    if not binary:
        encoding = wide_encoding(sample)
        return _WideScanner(encoding, known) if encoding else SecretScanner(known)
    if not _is_scanned_whole(path, binary):
        return None
    # Shapes are slow to search for, so only in what may be a log, as those of TensorBoard and W&B are.
    may_be_log = size <= _LARGEST_BINARY_LOG_BYTES and not has_binary_name(path)
    return SecretScanner(known, by_shape=may_be_log) if known or may_be_log else None


class _WideScanner(SecretScanner):
    """Scans UTF-16 and UTF-32 as the text that they spell."""

    def __init__(self, encoding: str, known: frozenset[Credential]) -> None:
        super().__init__(known)
        self._decoder = codecs.getincrementaldecoder(encoding)("replace")

    def feed(self, chunk: bytes) -> None:
        super().feed(self._decoder.decode(chunk).encode())
