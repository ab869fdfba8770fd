"""A file that is being downloaded, and how much of it has arrived, such that a later run can go on.

A file that comes in one piece grows at its end, so its size tells. One that comes in several at once has
marks beside it: for each piece, the offset up to which it is written. A mark follows its bytes, so a kill
costs only a few of them. Marks are never proof: the hash of the whole file is.
"""

import errno
import os
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from uploader.disk.lock import Lock

# A link fails to open. O_PATH needs no right to list the folder.
FOLDER_FLAGS = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW

_MARK = struct.Struct("<Q")
_MARKS_SUFFIX = ".marks"
_BYTES_PER_MARK = 2**20
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EINVAL)


class Piece(NamedTuple):
    """The bytes from `start` to `end` of a file, which one request is to bring. `number` is its mark's."""

    number: int
    start: int
    end: int


class PartialFile:
    """Held by one download at a time, in whatever process. `folder` is a descriptor of the path's folder."""

    def __init__(self, path: Path, folder: int, file: IO[bytes], files: ExitStack, lock: Lock) -> None:
        self.path, self._folder = path, folder
        self._file, self._files, self._lock = file, files, lock
        self._marks: IO[bytes] | None = None
        self._pieces: list[Piece] = []

    @property
    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def divide(self, pieces: list[Piece]) -> None:
        """Expect these pieces, and keep what an earlier run has brought."""
        if len(pieces) == 1:
            return
        self._pieces = pieces
        self._marks = self._marks or self._files.enter_context(
            _open(self._folder, self.path.name + _MARKS_SUFFIX, os.O_CREAT)
        )
        has_marks = os.fstat(self._marks.fileno()).st_size == len(pieces) * _MARK.size
        if not has_marks or max(self._read_marks()) > self.size:
            self._marks.truncate(0)
            marks = _MARK.pack(self.size).ljust(len(pieces) * _MARK.size, b"\0")
            write_at(self._marks.fileno(), marks, 0)

    def reached(self, piece: Piece) -> int:
        """The offset up to which a piece is written. An earlier one may have run on into it."""
        return max(piece.start, *self._read_marks()[: piece.number + 1])

    def unbroken_bytes(self) -> int:
        """How much has arrived from the start on, with no gap."""
        if self._marks is None:
            return self.size
        reached = 0
        for piece, mark in zip(self._pieces, self._read_marks(), strict=True):
            if reached < piece.start:
                break
            reached = max(reached, mark)
        return reached

    def read(self, offset: int, length: int) -> bytes:
        return os.pread(self._file.fileno(), length, offset)

    def empty(self) -> None:
        self._file.truncate(0)

    def finish(self) -> None:
        """It has all its bytes, and may now be given its time and its name."""
        self._lock.stop_touching()
        if self._marks is not None:
            remove(self._folder, self.path.name + _MARKS_SUFFIX)

    def remove(self) -> None:
        self.finish()
        remove(self._folder, self.path.name)

    def _read_marks(self) -> list[int]:
        assert self._marks is not None
        marks = os.pread(self._marks.fileno(), len(self._pieces) * _MARK.size, 0)
        return [mark for (mark,) in _MARK.iter_unpack(marks)]


@contextmanager
def hold(path: Path, folder: int, on_wait: Callable[[], None]) -> Iterator[PartialFile]:
    """Create or reopen a partial file, once no other download has it. An empty one is not left behind."""
    with ExitStack() as files:
        while True:
            file = files.enter_context(_open(folder, path.name, os.O_CREAT))
            lock = Lock(file.fileno())
            if _is_ours(lock, files, on_wait):
                break
            files.close()
        partial = PartialFile(path, folder, file, files, lock)
        try:
            yield partial
        except BaseException:
            if not partial.size:
                partial.remove()
            raise


def _is_ours(lock: Lock, files: ExitStack, on_wait: Callable[[], None]) -> bool:
    """False after a wait, since the other download has then probably renamed or removed this file."""
    try:
        if not (is_ours := lock.try_to_take()):
            on_wait()
            lock.take(lambda: None)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        return True
    files.callback(lock.release)
    return is_ours


def append(path: str, blocks_from: Callable[[int], Iterable[bytes]]) -> None:
    """Add to a file that comes in one piece. `blocks_from` is given the size that it has."""
    with _folder_of(path) as folder, _open(folder, os.path.basename(path), os.O_CREAT) as file:
        size = file.seek(0, os.SEEK_END)
        for block in blocks_from(size):
            size = write_at(file.fileno(), block, size)


def fill(path: str, number: int, offset: int, blocks: Iterable[bytes]) -> None:
    """Write from `offset` on, under the mark of piece `number`."""
    name = os.path.basename(path)
    with (
        _folder_of(path) as folder,
        _open(folder, name) as file,
        _open(folder, name + _MARKS_SUFFIX) as marks,
    ):
        marked = offset
        try:
            for block in blocks:
                offset = write_at(file.fileno(), block, offset)
                if offset - marked >= _BYTES_PER_MARK:
                    write_at(marks.fileno(), _MARK.pack(marked := offset), number * _MARK.size)
        finally:
            if offset > marked:
                write_at(marks.fileno(), _MARK.pack(offset), number * _MARK.size)


def write_at(descriptor: int, content: bytes, offset: int) -> int:
    """Returns the offset after it. A disk that fills up takes a part at first, and fails only on the rest."""
    written = 0
    while written < len(content):
        written += os.pwrite(descriptor, content[written:], offset + written)
    return offset + written


def remove(folder: int, name: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)


@contextmanager
def _folder_of(path: str) -> Iterator[int]:
    descriptor = os.open(os.path.dirname(path), FOLDER_FLAGS)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _open(folder: int, name: str, flags: int = 0) -> IO[bytes]:
    return open(os.open(name, os.O_RDWR | os.O_NOFOLLOW | flags, 0o666, dir_fd=folder), "r+b", buffering=0)
