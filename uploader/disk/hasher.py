"""Digests many files, in parallel, and remembers each digest for as long as the file's stamp vouches for it.

A stamp vouches for a digest only if no process had the file open for writing between the walk and the
reading. Any other file is read again by the last walk, and by the next pass. Where other users' processes
cannot be seen, what was read beside a job is doubtful, and a last pass reads it again.
"""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path

from uploader import limits
from uploader.credentials.known import Credential, own_credentials
from uploader.credentials.shapes import SCAN_VERSION
from uploader.disk.classify import LocalFile
from uploader.disk.digest import (
    Digest,
    FileChanged,
    digest_file,
    digest_of_weights,
    fingerprint,
    read_ahead,
)
from uploader.disk.open_files import OpenFiles, memory_devices
from uploader.disk.roots import Roots
from uploader.disk.stamps import changed_at_ns
from uploader.disk.walk import DiskFile, file_at
from uploader.filetypes import names_weights_or_archive
from uploader.index.cache import Cache
from uploader.index.files import Files
from uploader.index.saved import SharedTable
from uploader.index.table import Table
from uploader.lists import chunks
from uploader.paths import name_of, to_os
from uploader.problems import ExitCode, Problem
from uploader.processors import usable_cores
from uploader.threads import in_parallel
from uploader.watchdog import Watchdog

# Two for each core, since the secret scan holds the interpreter's lock and hashing does not.
THREADS = min(32, 2 * usable_cores())
# Below this, threads spend longer passing the interpreter's lock around than they save.
_WORTH_A_THREAD_BYTES = 2**16
_FILES_PER_SHARE = 100
_WAITING_THREADS = 16
_SECOND_NS = 10**9
_FILES_AT_ONCE = 8_000
# Deleting many files looks at the processes this often.
_OPEN_FILES_FRESH_SECONDS = 0.25


def unreadable(path: str, error: OSError | FileChanged) -> Problem:
    if isinstance(error, FileChanged | FileNotFoundError | NotADirectoryError):
        return changed(path, "changed" if isinstance(error, FileChanged) else "vanished")
    message = f"cannot be read ({error.strerror}). Make it readable, then run the same command again."
    return Problem("unreadable", message, ExitCode.DISK, path)


def changed(path: str, verb: str = "changed") -> Problem:
    message = f"{verb} during the run. Run the same command again once its writer is done."
    return Problem("changed", message, ExitCode.DISK, path)


class Hasher:
    """`digests` holds the files of the present pass. With `scan`, reading also looks for credentials.

    `known` are those that it looks for by their text: this machine's, the `job_credentials`, and any that it
    has learnt.
    """

    def __init__(
        self,
        root: Path | Roots,
        cache: Cache,
        watchdog: Watchdog,
        *,
        scan: bool,
        is_beside_a_job: bool = False,
        job_credentials: frozenset[Credential] = frozenset(),
    ) -> None:
        self.watchdog = watchdog
        self.roots = watchdog.run("the root was looked at", Roots.of(root).resolved)
        self._cache = cache
        self._scan, self._is_beside_a_job = scan, is_beside_a_job
        self._job_credentials = job_credentials
        self._memory_devices = memory_devices()
        self._has_news = False
        self._remembered = SharedTable[Digest](cache, self._name())
        self._start_pass()

    def _start_pass(self) -> None:
        self.digests: Table[Digest] = Table()
        self.snapshots: dict[str, str] = {}
        self._unvouched: set[str] = set()
        self._is_in_doubt = False
        self.known: frozenset[Credential] = frozenset()
        if self._scan:
            self.known = self._job_credentials | self.watchdog.run("stored logins were read", own_credentials)
        self._learned_from: set[str] = set()
        self.with_secrets: set[str] = set()
        self._open_files, self._looked_at = OpenFiles(), -math.inf

    def local_path(self, path: str) -> str:
        """A file that is still growing is read from its copy in `snapshots`."""
        return self.snapshots.get(path) or self.roots.local_path(path)

    def sha256_of(self, path: str) -> str | None:
        """None for a file that this pass has not hashed."""
        digest = self.digests.get(path)
        return digest.sha256 if digest else None

    def unhashed(self, items: Files[LocalFile]) -> Files[LocalFile]:
        return items.only(items.by_path.lacking_in(self.digests))

    def recall(self, files: Iterable[DiskFile]) -> None:
        """Start a pass over these files, with the digests that the cache has for them."""
        self._start_pass()
        seen = self.look_at_processes()
        for batch in chunks(files, _FILES_AT_ONCE):
            open_paths = self.watchdog.run("open files were listed", partial(seen.among, batch, self.roots))
            known = {}
            for file in batch:
                digest = self._remembered.rows.get(file.path)
                if not digest or not _is_of(digest, file) or file.path in open_paths:
                    continue
                if digest.is_doubtful and not self._is_beside_a_job:
                    continue
                known[file.path] = digest
                if digest.secrets:
                    self.with_secrets.add(file.path)
            self.digests.put_all(known.items())

    def drop_removed(self) -> None:
        """After a recall of all files. Otherwise ever more would be remembered where files come and go."""

        def drop() -> None:
            for path in self._remembered.rows.lacking_in(self.digests):
                self.watchdog.step()
                if not file_at(self.roots, path):
                    del self._remembered.rows[path]

        self.watchdog.run("files were looked for", drop)

    def read(
        self, files: Iterable[DiskFile], on_bytes: Callable[[int], None] = lambda size: None
    ) -> list[Problem]:
        """Digest the files; those that cannot be read, or keep changing, come back as problems."""
        problems = []
        try:
            for batch in chunks(files, _FILES_AT_ONCE):
                problems += self._read_batch(batch, on_bytes)
        finally:
            self._save()
        return problems

    def _read_batch(self, files: list[DiskFile], on_bytes: Callable[[int], None]) -> list[Problem]:
        self._begin_reading(files)

        def on_chunk(chunk: bytes) -> None:
            self.watchdog.step()
            on_bytes(len(chunk))

        def read_all(share: Sequence[DiskFile]) -> list[Problem]:
            return [problem for file in share if (problem := self._read(file, on_chunk))]

        def read_small() -> list[Problem]:
            """On one thread while the processor is the limit, and on many once the disk is."""
            problems: list[Problem] = []
            waiting = chunks([file for file in files if file.size < _WORTH_A_THREAD_BYTES], _FILES_PER_SHARE)
            for share in waiting:
                began, computed = time.monotonic(), time.thread_time()
                for file in share:
                    self.watchdog.step()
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
        for file in files:
            self.digests.discard(file.path)
            self.with_secrets.discard(file.path)
        results = self.watchdog.run(
            "files were hashed", lambda: in_parallel(lambda job: job(), jobs, THREADS)
        )
        return [problem for problems in results for problem in problems]

    def learn_credentials(self, files: Iterable[DiskFile]) -> None:
        """Read the text of the credentials in these files, which no digest holds, to know them by."""

        def learn(credentials: set[Credential]) -> None:
            self.known |= credentials

        def read_all() -> None:
            for file in files:
                if file.path not in self._learned_from:
                    self._learned_from.add(file.path)
                    # It is held back for its credential in any case, and the last walk names a change.
                    with suppress(OSError, FileChanged):
                        local = self.local_path(file.path)
                        digest_file(local, scan=True, on_chunk=self._step, on_credentials=learn)

        self.watchdog.run("files were scanned", read_all)

    def not_searched(self) -> Iterator[str]:
        """The clean files that were read before all the credentials known by now were."""
        wanted = fingerprint(self.known)
        return (
            path
            for path, digest in self.digests.items()
            if digest.searched_for != wanted and not digest.secrets
        )

    def search_again(self, files: Iterable[DiskFile]) -> list[Problem]:
        """Large weights keep their hash, since their scan reads only a small part."""
        problems = []

        def is_searched_in_part(file: DiskFile) -> bool:
            try:
                digest = digest_of_weights(
                    self.local_path(file.path), file.stamp, self.digests[file.path].sha256, self.known
                )
                if digest:
                    self._keep(file, digest)
            except (OSError, FileChanged) as error:
                problems.append(unreadable(file.path, error))
                return True
            return digest is not None

        def needs_reading(file: DiskFile) -> bool:
            if file.size <= limits.REGULAR_FILE_BYTES:
                return True
            return not self.watchdog.run("files were opened", partial(is_searched_in_part, file))

        return self.read(filter(needs_reading, files)) + problems

    def has_changed(self, earlier: DiskFile, file: DiskFile, open_paths: set[str]) -> bool:
        """Whether a file of a later walk has other bytes than were hashed after the `earlier` one."""
        is_same = (file.stamp, file.inode) == (earlier.stamp, earlier.inode)
        if is_same and file.path not in self._unvouched and file.path not in open_paths:
            return False
        return file.path in self.digests and not self.has_hashed_bytes(file.path)

    def has_hashed_bytes(self, path: str, dir_fd: int | None = None) -> bool:
        """Read a file again, trusting no stamp. `dir_fd` is its folder, if that is open."""
        local = self.local_path(path) if dir_fd is None else name_of(path)
        again = digest_file(local, scan=False, on_chunk=self._step, dir_fd=dir_fd)
        return again.sha256 == self.sha256_of(path)

    def forget(self, paths: Iterable[str]) -> None:
        """These files were found to differ from their digests, so the next pass has to read them."""
        for path in paths:
            if path in self.digests:
                self._distrust(path)
        self._save()

    def is_open(self, path: str, inode: int) -> bool:
        """Whether some process had a file open for writing a moment ago."""
        if time.monotonic() - self._looked_at > _OPEN_FILES_FRESH_SECONDS:
            self._open_files = self.look_at_processes()
            self._looked_at = time.monotonic()
        return self._open_files.has(self.local_path(path), inode)

    def look_at_processes(self) -> OpenFiles:
        return self.watchdog.run("open files were listed", lambda: OpenFiles.look(self.watchdog.step))

    def open_among(self, files: Iterable[DiskFile]) -> set[str]:
        """The paths of those files that some process has open for writing."""
        return self.watchdog.run(
            "open files were listed", lambda: self.look_at_processes().among(files, self.roots)
        )

    def _step(self, chunk: bytes) -> None:
        self.watchdog.step()

    def _begin_reading(self, files: Sequence[DiskFile]) -> None:
        _outwait_clock_tick(files)
        seen = self.look_at_processes()
        self._unvouched |= self.watchdog.run("open files were listed", lambda: seen.among(files, self.roots))
        self._is_in_doubt = seen.hides_neighbours and self._is_beside_a_job

    def _read(self, file: DiskFile, on_chunk: Callable[[bytes], None]) -> Problem | None:
        self.watchdog.step()
        local = self.local_path(file.path)
        try:
            digest = digest_file(local, scan=self._scan, known=self.known, on_chunk=on_chunk)
            if digest.stamp != file.stamp:
                # It has changed since the walk. That is harmless if it is the same after a clock tick.
                _outwait_clock_tick([file._replace(stamp=digest.stamp)])
                again = digest_file(local, scan=False, on_chunk=self._step)
                if (digest.size, digest.stamp, digest.sha256) != (file.size, again.stamp, again.sha256):
                    return changed(file.path)
            self._keep(file, digest)
        except (OSError, FileChanged) as error:
            return unreadable(file.path, error)
        return None

    def _keep(self, file: DiskFile, digest: Digest) -> None:
        # Programs map arrays and databases, not text.
        local = self.local_path(file.path)
        is_in_memory = digest.is_binary and os.stat(to_os(local)).st_dev in self._memory_devices
        # Nobody writes weights through a mapping, and they are most of a job's bytes.
        if self._is_in_doubt and not names_weights_or_archive(file.path):
            digest = digest._replace(is_doubtful=True)
        self.digests[file.path] = digest
        if digest.secrets:
            self.with_secrets.add(file.path)
        if is_in_memory or file.path in self._unvouched or not _is_of(digest, file):
            self._distrust(file.path)
        elif self._cache.remembers and file.path not in self.snapshots:
            self._remembered.rows[file.path] = digest
            self._has_news = True

    def _distrust(self, path: str) -> None:
        self._unvouched.add(path)
        if path in self._remembered.rows:
            self._remembered.rows.discard(path)
            self._has_news = True

    def _save(self) -> None:
        if self._has_news:
            self._has_news = False
            self._remembered.save()

    def _name(self) -> str:
        return f"digests:{SCAN_VERSION if self._scan else ''}:{self.roots}"


def _is_of(digest: Digest, file: DiskFile) -> bool:
    """Whether it is of the file as the walk saw it."""
    return digest.stamp == file.stamp and digest.inode == file.inode


def _outwait_clock_tick(files: Sequence[DiskFile]) -> None:
    """A write within the file system's tick of the last one leaves the stamp as it was, so let it pass."""
    newest = max((changed_at_ns(file.stamp) for file in files), default=0)
    tick = 2 * _SECOND_NS if newest % _SECOND_NS == 0 else _SECOND_NS // 50
    time.sleep(max(0, min(tick, newest + tick - time.time_ns())) / _SECOND_NS)
