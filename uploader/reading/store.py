"""The cache of what was read: each content once, under its SHA-256, and folders of hard links to those.

    objects/ab/SHA256     whole files and shards, read-only. A name is given only after the hash was checked.
    folders/KEY/PATH      what `fetch_dir` and `fetch_file` hand out. KEY stands for paths and hashes.
    downloads/KEY/        unfinished downloads, which the next call resumes
    blocks/SHA256         the pieces of a file that was read only in part
    set-aside/            what someone else had put into one of the folders, or in an input's place
    leases/               what each process is using, which eviction.py spares

Anyone may have changed a file here, so each is checked again before it is served. Only `folders` is built
from the paths that records give.
"""

import hashlib
import os
import random
import shutil
import stat
import time
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from uploader.disk.atomic import replace
from uploader.disk.lock import FrozenHolder, lock_file
from uploader.disk.state import state_folder
from uploader.paths import ancestors, from_os, to_os
from uploader.progress import Say
from uploader.reading.eviction import BOOKKEEPING, disk_of, evict, lease, note_layout, size_limit

BLOCK_BYTES = 2**14
_CHECKSUM_BYTES = 4
_CHUNK_BYTES = 2**20
# A larger file is hashed again only if the system says that it has changed.
_ALWAYS_HASHED_BYTES = 2**24
# Some file systems keep times in steps of two seconds.
_TIME_STEP_NS = 3 * 10**9
_LOCK_DIGITS = 3
_STEPS_TO_THE_LIMIT, _STEPS_BETWEEN_EVICTIONS = 10_000, 200


def cache_folder() -> Path:
    return state_folder() / "content"


def usage() -> tuple[int, int]:
    """How many files the cache has, and the bytes that they take. Links to one file count once."""
    sizes = {}
    for folder, subfolders, names in os.walk(cache_folder(), onerror=_raise_unless_gone):
        if folder == str(cache_folder()):
            subfolders[:], names = [name for name in subfolders if name not in BOOKKEEPING], []
        for name in names:
            with suppress(FileNotFoundError):  # Another process has just renamed it.
                status = os.lstat(os.path.join(folder, name))
                sizes[status.st_dev, status.st_ino] = min(status.st_size, 512 * status.st_blocks)
    return len(sizes), sum(sizes.values())


def clear() -> None:
    """Each folder goes at a stroke, so that no reader is handed half of one."""
    top = cache_folder()
    if not top.is_dir():
        return
    for folder in list(top.iterdir()):
        leaving = top / f"cleared-{uuid.uuid4().hex}"
        with suppress(FileNotFoundError):  # Another process is clearing it too.
            folder.rename(leaving)
            if leaving.is_dir() and not leaving.is_symlink():
                shutil.rmtree(leaving)
            else:
                leaving.unlink()


def _raise_unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


class Store:
    """Reads and writes the cache.

    Methods that write raise OSError where they cannot. To those that read, such a file is absent.
    """

    def __init__(self, say: Say) -> None:
        self.folder, self._say = cache_folder(), say
        self._limit = size_limit(self.folder)

    def has_room_for(self, size: int) -> bool:
        """The job that reads it may write to the same disk."""
        return size <= self._limit and 4 * size < disk_of(self.folder).free

    @contextmanager
    def leased(self, keys: Iterable[str]) -> Iterator[None]:
        """These objects and folders are not evicted within the block."""
        with ExitStack() as stack:
            # Where no lease can be written, nothing can be evicted either.
            with suppress(OSError):
                stack.enter_context(lease(self.make("leases"), keys))
            yield

    def set_aside(self, stray: Path, why: str) -> None:
        aside = self.make("set-aside", uuid.uuid4().hex[:8]) / stray.name
        shutil.move(stray, aside)
        self._say(f"{stray} {why}, and was moved to {aside}")

    def make(self, *names: str) -> Path:
        """A folder of the cache. The whole is closed to other users, since rounds are mostly private."""
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        folder = self.folder.joinpath(*names)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    @contextmanager
    def lock(self, key: str) -> Iterator[bool]:
        """Keeps others from the same work. False where the disk has no locks, or the holder has stopped."""
        path = self.folder.with_name("locks") / f"content-{key[:_LOCK_DIGITS]}.lock"

        def announce() -> None:
            self._say("waiting for another reader on this machine to finish its download")

        with ExitStack() as stack:
            try:
                with ExitStack() as taking:
                    taking.enter_context(lock_file(path)).take(announce)
                    stack.push(taking.pop_all())
                is_held = True
            except FrozenHolder:
                self._say("another reader on this machine has stopped in its download; going on without it")
                is_held = False
            except OSError:
                is_held = False
            yield is_held

    def open(self, sha256: str) -> BinaryIO | None:
        """The file with that hash, found to have it still. The caller closes it."""
        path = self._object(sha256)
        with ExitStack() as stack:
            try:
                file = stack.enter_context(open(path, "rb"))
                if not self._is_intact(file, sha256):
                    self._say(f"{path} in the cache was altered, and is downloaded anew")
                    path.unlink(missing_ok=True)
                    return None
            except OSError:
                return None
            stack.pop_all()
        return file

    def has(self, sha256: str) -> bool:
        if file := self.open(sha256):
            file.close()
        return file is not None

    def may_have(self, sha256: str) -> bool:
        """Unchecked."""
        return self._object(sha256).exists()

    def peek(self, sha256: str, offset: int, length: int) -> bytes | None:
        """A piece of a file, unchecked: for a line of a shard, which has a hash of its own."""
        try:
            with open(self._object(sha256), "rb") as file:
                return read_at(file, offset, length)
        except OSError:
            return None

    def put(self, sha256: str, pieces: Iterable[bytes]) -> None:
        """Keep this content, if it has that hash."""
        hasher = hashlib.sha256()
        with self._temporary() as temporary:
            with open(temporary, "xb") as file:
                for piece in pieces:
                    hasher.update(piece)
                    file.write(piece)
            if hasher.hexdigest() == sha256:
                self.adopt(sha256, temporary)

    def adopt(self, sha256: str, checked: Path) -> None:
        """Take over a file whose hash has just been checked."""
        checked.chmod(0o444)
        if checked.stat().st_size > _ALWAYS_HASHED_BYTES:
            with open(checked, "rb") as file:
                os.fsync(file.fileno())  # Or a crash could leave its stamp, and lose its bytes.
            _backdate(checked)
        before = checked.stat()
        self.make("objects", sha256[:2])
        replace(checked, self._object(sha256))
        self._stamp(sha256, before)
        self.drop_blocks(sha256)
        self._note_growth(before.st_size, sha256)

    def lay_out(self, key: str, hashes: Mapping[str, str]) -> Path:
        """A folder with just these files, by their paths. The caller has checked them, and holds `key`."""
        top = self.make("folders", key)
        self._set_strays_aside(top, hashes)
        for path, sha256 in hashes.items():
            final, source = top / to_os(path), self._object(sha256)
            if final.exists() and final.samefile(source):
                continue
            final.parent.mkdir(parents=True, exist_ok=True)
            before = source.stat()
            with self._temporary() as temporary:
                try:
                    os.link(source, temporary)
                except OSError:  # This disk has no hard links, or no more for this file.
                    if final.exists() and _hash_of(final) == sha256:
                        continue
                    shutil.copy(source, temporary)
                replace(temporary, final)
            self._stamp(sha256, before)
        note_layout(top, hashes)
        return top

    def put_blocks(self, sha256: str, offset: int, content: bytes) -> None:
        """`offset` is that of a block. Each has a checksum, so writers need no lock, and a gap shows."""
        first, view = offset // BLOCK_BYTES, memoryview(content)
        blocks = (view[start : start + BLOCK_BYTES] for start in range(0, len(view), BLOCK_BYTES))
        with open(os.open(self.make("blocks") / sha256, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.seek(first * (_CHECKSUM_BYTES + BLOCK_BYTES))
            for number, block in enumerate(blocks, first):
                file.write(_checksum(number, block))
                file.write(block)
        self._note_growth(len(content), sha256)

    def blocks(self, sha256: str, start: int, end: int) -> bytes | None:
        """What `put_blocks` kept, from the start of one block to the end of another."""
        found = []
        try:
            with open(self.folder / "blocks" / sha256, "rb") as file:
                file.seek(start // BLOCK_BYTES * (_CHECKSUM_BYTES + BLOCK_BYTES))
                for offset in range(start, end, BLOCK_BYTES):
                    checksum, block = file.read(_CHECKSUM_BYTES), file.read(min(BLOCK_BYTES, end - offset))
                    if checksum != _checksum(offset // BLOCK_BYTES, block):
                        return None
                    found.append(block)
        except OSError:
            return None
        return b"".join(found)

    def drop_blocks(self, sha256: str) -> None:
        (self.folder / "blocks" / sha256).unlink(missing_ok=True)

    def _note_growth(self, size: int, newest: str) -> None:
        """A walk through the whole cache is due only after it has grown by a share of its limit."""
        with open(self.folder / "growth", "ab") as tally:
            steps = size * _STEPS_TO_THE_LIMIT / max(self._limit, 1)
            tally.write(bytes(min(int(steps + random.random()), _STEPS_BETWEEN_EVICTIONS)))
            if tally.tell() < _STEPS_BETWEEN_EVICTIONS:
                return
            tally.truncate(0)
        try:
            evict(self.folder, self._limit, newest, partial(self.set_aside, why="is no file of the round"))
        except (OSError, ValueError) as error:
            self._say(
                f"cannot keep the cache within its limit ({error}); `uploader cache --clear` empties it"
            )

    def _object(self, sha256: str) -> Path:
        return self.folder / "objects" / sha256[:2] / sha256

    @contextmanager
    def _temporary(self) -> Iterator[Path]:
        path = self.make("downloads") / uuid.uuid4().hex
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    def _is_intact(self, file: BinaryIO, sha256: str) -> bool:
        before = os.fstat(file.fileno())
        if before.st_size > _ALWAYS_HASHED_BYTES:
            with suppress(OSError):  # It has no stamp, or can get none, and is hashed.
                if self._object(sha256).with_suffix(".stamp").read_bytes() == _stamp_of(before):
                    return True
        if _hash(file) != sha256:
            return False
        with suppress(OSError):  # Without a stamp, it is hashed the next time too.
            self._stamp(sha256, before)
        return True

    def _stamp(self, sha256: str, checked: os.stat_result) -> None:
        """Note a large file's times, unless it was written to since it was `checked`, or could be unseen."""
        if checked.st_size <= _ALWAYS_HASHED_BYTES or checked.st_mtime_ns > time.time_ns() - _TIME_STEP_NS:
            return
        now = self._object(sha256).stat()
        if all(getattr(now, name) == getattr(checked, name) for name in ("st_ino", "st_size", "st_mtime_ns")):
            self._object(sha256).with_suffix(".stamp").write_bytes(_stamp_of(now))

    def _set_strays_aside(self, top: Path, files: Mapping[str, str]) -> None:
        """What someone has put into a folder would be loaded with it. It may be their only copy."""
        folders = {folder for path in files for folder in ancestors(path)}
        for folder, subfolders, names in os.walk(top):
            for stray in [Path(folder, name) for name in (*subfolders, *names)]:
                path, mode = from_os(str(stray.relative_to(top))), stray.lstat().st_mode
                if (stat.S_ISREG(mode) and path in files) or (stat.S_ISDIR(mode) and path in folders):
                    continue
                self.set_aside(stray, "is no file of the round")


def read_at(file: BinaryIO, offset: int, length: int) -> bytes:
    """It moves no position, which a forked process would share."""
    pieces = []
    while length > 0 and (piece := os.pread(file.fileno(), min(length, 2**30), offset)):
        pieces.append(piece)
        offset, length = offset + len(piece), length - len(piece)
    return b"".join(pieces)


def _hash(file: BinaryIO) -> str:
    hasher = hashlib.sha256()
    while chunk := file.read(_CHUNK_BYTES):
        hasher.update(chunk)
    file.seek(0)
    return hasher.hexdigest()


def _hash_of(path: Path) -> str:
    with open(path, "rb") as file:
        return _hash(file)


def _backdate(path: Path) -> None:
    """So that any later write changes the file's time, however coarse the disk's clock."""
    past = time.time_ns() - 2 * _TIME_STEP_NS
    os.utime(path, ns=(past, past))


def _stamp_of(status: os.stat_result) -> bytes:
    return b"%d %d %d %d" % (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _checksum(number: int, content: bytes | memoryview) -> bytes:
    return zlib.crc32(content, zlib.crc32(b"block %d" % number)).to_bytes(_CHECKSUM_BYTES, "big")
