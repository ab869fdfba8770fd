"""Digests many files, in parallel, and remembers each by its size, times and inode."""

import marshal
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from uploader.disk.cache import Cache
from uploader.disk.digest import Digest, FileChanged, digest_file, read_ahead
from uploader.disk.secrets import Secret
from uploader.disk.walk import DiskFile, changed_at_ns, stamp_of
from uploader.disk.watchdog import Watchdog
from uploader.paths import folder_of, name_of
from uploader.problems import ExitCode, Problem
from uploader.threads import chunks, in_parallel

_THREADS = min(8, max(2, os.cpu_count() or 1))
# Below this, threads spend longer passing the interpreter's lock around than they save.
_WORTH_A_THREAD_BYTES = 2**16
_FILES_PER_SHARE = 100
_WAITING_THREADS = 16
_SECOND_NS = 10**9
_FOLDERS_PER_WRITE = 50


def unreadable(path: str, error: OSError | FileChanged) -> Problem:
    if isinstance(error, FileChanged | FileNotFoundError | NotADirectoryError):
        return changed(path, "changed" if isinstance(error, FileChanged) else "vanished")
    message = f"cannot be read ({error.strerror}). Make it readable, then run the same command again."
    return Problem("unreadable", message, ExitCode.DISK, path)


def changed(path: str, verb: str = "changed") -> Problem:
    message = f"{verb} during the run. Run the same command again once its writer is done."
    return Problem("changed", message, ExitCode.DISK, path)


class Hasher:
    def __init__(self, root: Path, cache: Cache, watchdog: Watchdog, *, scan: bool) -> None:
        self.digests: dict[str, Digest] = {}
        self.root = os.path.realpath(root)
        self._cache = cache
        self._watchdog = watchdog
        self._scan = scan

    def local_path(self, path: str) -> str:
        return f"{self.root}/{path}"

    def recall(self, files: Sequence[DiskFile]) -> list[DiskFile]:
        """Take what the cache knows, and return the files that still have to be read."""
        unknown = []
        for folder, members in _by_folder([file for file in files if file.path not in self.digests]):
            remembered = self._remembered(folder)
            for file in members:
                fields = remembered.get(name_of(file.path))
                if fields and fields["stamp"] == file.stamp:
                    secrets = tuple(Secret(**secret) for secret in fields["secrets"])
                    fields.update(size=file.size, stamp=file.stamp, secrets=secrets)
                    self.digests[file.path] = Digest(**fields)
                else:
                    unknown.append(file)
        return unknown

    def read(self, files: Sequence[DiskFile], on_bytes: Callable[[int], None]) -> list[Problem]:
        """Digest the files; those that cannot be read, or keep changing, come back as problems."""
        _outwait_clock_tick(files)

        def on_chunk(size: int) -> None:
            self._watchdog.step()
            on_bytes(size)

        def read_all(share: Sequence[DiskFile]) -> list[Problem]:
            return [problem for file in share if (problem := self._read(file, on_chunk))]

        def read_small() -> list[Problem]:
            """On one thread while the processor is the limit, and on many once the disk is."""
            problems: list[Problem] = []
            waiting = chunks([file for file in files if file.size < _WORTH_A_THREAD_BYTES], _FILES_PER_SHARE)
            for share in waiting:
                began, computed = time.monotonic(), time.thread_time()
                for file in share:
                    self._watchdog.step()
                    read_ahead(self.local_path(file.path))
                problems += read_all(share)
                if time.monotonic() - began > 3 * (time.thread_time() - computed):
                    problems += chain(
                        *in_parallel(read_all, list(islice(waiting, _WAITING_THREADS)), _WAITING_THREADS)
                    )
            return problems

        jobs: list[Callable[[], list[Problem]]] = [
            read_small,
            *(partial(read_all, [file]) for file in files if file.size >= _WORTH_A_THREAD_BYTES),
        ]
        try:
            results = self._watchdog.run(
                "files were hashed", lambda: in_parallel(lambda job: job(), jobs, _THREADS)
            )
        finally:
            self._remember(files)
        return [problem for problems in results for problem in problems]

    def is_unchanged(self, path: str, stamp: bytes | None = None) -> bool:
        """Whether a file still has the bytes that were hashed. A new hard link alone changes a stamp."""
        digest = self.digests[path]
        if (stamp or stamp_of(os.stat(self.local_path(path)))) == digest.stamp:
            return True
        again = digest_file(self.local_path(path), scan=False, on_chunk=lambda size: self._watchdog.step())
        return again.sha256 == digest.sha256

    def _read(self, file: DiskFile, on_chunk: Callable[[int], None]) -> Problem | None:
        self._watchdog.step()
        try:
            digest = digest_file(self.local_path(file.path), scan=self._scan, on_chunk=on_chunk)
            if digest.stamp != file.stamp:
                # It has changed since the walk. That is harmless if it is the same after a clock tick.
                _outwait_clock_tick([file._replace(stamp=digest.stamp)])
                if digest.size != file.size or digest != digest_file(
                    self.local_path(file.path), scan=self._scan, on_chunk=on_chunk
                ):
                    return changed(file.path)
        except (OSError, FileChanged) as error:
            return unreadable(file.path, error)
        # Sharing the walk's size and stamp saves memory in a large round.
        stamp = file.stamp if digest.stamp == file.stamp else digest.stamp
        self.digests[file.path] = digest._replace(size=file.size, stamp=stamp)
        return None

    def _key(self, folder: str) -> str:
        return f"digests-2:{marshal.version}:{self._scan}:{self.root}/{folder}"

    def _remembered(self, folder: str) -> dict[str, dict[str, Any]]:
        stored = self._cache.get(self._key(folder))
        return dict(marshal.loads(stored)) if stored else {}

    def _remember(self, files: Sequence[DiskFile]) -> None:
        values = {}
        for folder, members in _by_folder([file for file in files if file.path in self.digests]):
            remembered = self._remembered(folder)
            for file in members:
                digest = self.digests[file.path]
                secrets = [secret._asdict() for secret in digest.secrets]
                remembered[name_of(file.path)] = digest._asdict() | {"secrets": secrets}
            values[self._key(folder)] = marshal.dumps(remembered)
            if len(values) == _FOLDERS_PER_WRITE:
                self._cache.put(values)
                values.clear()
        self._cache.put(values)


def _by_folder(files: Sequence[DiskFile]) -> Iterator[tuple[str, list[DiskFile]]]:
    folders: dict[str, list[DiskFile]] = defaultdict(list)
    for file in files:
        folders[folder_of(file.path)].append(file)
    return iter(folders.items())


def _outwait_clock_tick(files: Sequence[DiskFile]) -> None:
    """A write within the file system's tick of the last one leaves the stamp as it was, so let it pass."""
    newest = max((changed_at_ns(file.stamp) for file in files), default=0)
    tick = 2 * _SECOND_NS if newest % _SECOND_NS == 0 else _SECOND_NS // 50
    time.sleep(max(0, min(tick, newest + tick - time.time_ns())) / _SECOND_NS)
