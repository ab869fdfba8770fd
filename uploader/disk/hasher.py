"""Digests many files, in parallel, and remembers each digest for as long as the file's stamp vouches for it.

A stamp vouches for a digest only if no process had the file open for writing between the walk and the
reading. Any other file is read again by the last walk, and by the next pass. Where other users' processes
cannot be seen, what was read beside a job is doubtful, and a last pass reads it again.
"""

import marshal
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice, starmap
from pathlib import Path
from typing import Any

from uploader import limits
from uploader.credentials.known import Credential, own_credentials
from uploader.credentials.scanner import Secret
from uploader.credentials.shapes import SCAN_VERSION
from uploader.disk.cache import Cache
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
from uploader.disk.walk import DiskFile, changed_at_ns
from uploader.disk.watchdog import Watchdog
from uploader.filetypes import names_weights_or_archive
from uploader.paths import folder_of, from_os, join, name_of, to_os
from uploader.problems import ExitCode, Problem
from uploader.processors import usable_cores
from uploader.threads import chunks, in_parallel

# Two for each core, since the secret scan holds the interpreter's lock and hashing does not.
THREADS = min(32, 2 * usable_cores())
# Below this, threads spend longer passing the interpreter's lock around than they save.
_WORTH_A_THREAD_BYTES = 2**16
_FILES_PER_SHARE = 100
_WAITING_THREADS = 16
_SECOND_NS = 10**9
_FOLDERS_AT_ONCE = 50
# Deleting many files looks at the processes this often.
_OPEN_FILES_FRESH_SECONDS = 0.25

# The digests of one folder, by the name of the file: each as a plain tuple, and whether it is doubtful.
_Remembered = dict[str, tuple[tuple[Any, ...], bool]]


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
        self.digests: dict[str, Digest] = {}
        self.watchdog = watchdog
        self.roots = watchdog.run("the root was looked at", Roots.of(root).resolved)
        self._cache = cache
        self._scan, self._is_beside_a_job = scan, is_beside_a_job
        self._job_credentials = job_credentials
        self._memory_devices = memory_devices()
        self._start_pass()

    def _start_pass(self) -> None:
        self.digests.clear()
        self._bare_hashes: dict[str, str] = {}
        self.snapshots: dict[str, str] = {}
        self._unvouched: set[str] = set()
        self._doubtful: set[str] = set()
        self.known: frozenset[Credential] = frozenset()
        if self._scan:
            self.known = self._job_credentials | self.watchdog.run("stored logins were read", own_credentials)
        self._learned_from: set[str] = set()
        self._open_files, self._looked_at = OpenFiles(), -math.inf

    def local_path(self, path: str) -> str:
        """A file that is still growing is read from its copy in `snapshots`."""
        return self.snapshots.get(path) or self.roots.local_path(path)

    def sha256_of(self, path: str) -> str | None:
        """None for a file that this pass has not hashed."""
        digest = self.digests.get(path)
        return digest.sha256 if digest else self._bare_hashes.get(path)

    def keep_only_hash(self, path: str) -> None:
        """Free the rest of a digest that has served its purpose, since a round may have a million."""
        self._bare_hashes[path] = self.digests.pop(path).sha256
        if not self.digests:
            self.digests.clear()  # Only this frees its table.

    def recall(self, files: Sequence[DiskFile]) -> list[DiskFile]:
        """Start a pass over these files. Take what the cache knows, and return those still to be read."""
        self._start_pass()
        open_paths, unknown = self.open_among(files), []
        by_folder = _by_folder(files)
        for folders in chunks(list(by_folder), _FOLDERS_AT_ONCE):
            for folder, remembered in self._remembered(folders).items():
                for file in by_folder[folder]:
                    fields, is_doubtful = remembered.get(name_of(file.path), ((), False))
                    is_trusted = file.path not in open_paths and (self._is_beside_a_job or not is_doubtful)
                    if fields and is_trusted and (digest := _digest_of(fields, file)):
                        self.digests[file.path] = digest
                        if is_doubtful:
                            self._doubtful.add(file.path)
                    else:
                        unknown.append(file)
        return unknown

    def read(
        self,
        files: Sequence[DiskFile],
        on_bytes: Callable[[int], None] = lambda size: None,
        threads: int = THREADS,
    ) -> list[Problem]:
        """Digest the files; those that cannot be read, or keep changing, come back as problems."""
        if not files:
            return []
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
            self.digests.pop(file.path, None)
            self._bare_hashes.pop(file.path, None)
        try:
            results = self.watchdog.run(
                "files were hashed", lambda: in_parallel(lambda job: job(), jobs, threads)
            )
        finally:
            self._remember(files)
        return [problem for problems in results for problem in problems]

    def hand_out(self, files: Sequence[DiskFile]) -> list[DiskFile]:
        """Those of the files that another reader may hash and send, since their scan is done and clean."""

        def is_clean(file: DiskFile) -> bool:
            try:
                digest = self._digest_of_weights(file, "")
                return digest is not None and not digest.secrets
            except (OSError, FileChanged):
                return False  # It is left to `read`, which names the cause.

        if chosen := self.watchdog.run("files were opened", lambda: list(filter(is_clean, files))):
            self._begin_reading(chosen)
        return chosen

    def take_back(self, hashes: Mapping[DiskFile, str | None]) -> list[Problem]:
        """Take the hashes of files that were handed out, where they got one. A change is a problem."""

        def take(file: DiskFile, sha256: str | None) -> Problem | None:
            try:
                if (digest := self._digest_of_weights(file, sha256 or "")) and sha256:
                    self._keep(file, digest)
            except (OSError, FileChanged) as error:
                return unreadable(file.path, error)
            return None

        problems = self.watchdog.run("files were opened", lambda: list(starmap(take, hashes.items())))
        self._remember(list(hashes))
        return list(filter(None, problems))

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

    def not_searched(self) -> set[str]:
        """The clean files that were read before all the credentials known by now were."""
        wanted = fingerprint(self.known)
        return {
            path
            for path, digest in self.digests.items()
            if digest.searched_for != wanted and not digest.secrets
        }

    def search_again(self, files: Sequence[DiskFile]) -> list[Problem]:
        """Large weights keep their hash, since their scan reads only a small part."""
        large = [file for file in files if file.size > limits.REGULAR_FILE_BYTES]
        problems = self.take_back({file: self.digests[file.path].sha256 for file in large})
        left = self.not_searched() - {problem.path for problem in problems} if large else None
        return problems + self.read([file for file in files if left is None or file.path in left])

    def is_unchanged(self, earlier: DiskFile, file: DiskFile, open_paths: set[str]) -> bool:
        """Whether a file of a later walk still has the bytes that were hashed after the `earlier` one."""
        is_same = (file.stamp, file.inode) == (earlier.stamp, earlier.inode)
        if is_same and file.path not in self._unvouched and file.path not in open_paths:
            return True
        return self.has_hashed_bytes(file.path)

    def has_hashed_bytes(self, path: str, dir_fd: int | None = None) -> bool:
        """Read a file again, trusting no stamp. `dir_fd` is its folder, if that is open."""
        local = self.local_path(path) if dir_fd is None else name_of(path)
        again = digest_file(local, scan=False, on_chunk=self._step, dir_fd=dir_fd)
        return again.sha256 == self.sha256_of(path)

    def forget(self, paths: Iterable[str]) -> None:
        """These files were found to differ from their digests, so the next pass has to read them."""
        files = [DiskFile(path, 0) for path in paths if self.sha256_of(path)]
        self._unvouched.update(file.path for file in files)
        self._remember(files)

    def is_open(self, path: str, inode: int) -> bool:
        """Whether some process had a file open for writing a moment ago."""
        if time.monotonic() - self._looked_at > _OPEN_FILES_FRESH_SECONDS:
            self._open_files = self.look_at_processes()
            self._looked_at = time.monotonic()
        return self._open_files.has(self.local_path(path), inode)

    def look_at_processes(self) -> OpenFiles:
        return self.watchdog.run("open files were listed", lambda: OpenFiles.look(self.watchdog.step))

    def open_among(self, files: Sequence[DiskFile]) -> set[str]:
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
        if seen.hides_neighbours and self._is_beside_a_job:
            # Nobody writes these through a mapping, and they are most of a job's bytes.
            self._doubtful.update(file.path for file in files if not names_weights_or_archive(file.path))

    def _digest_of_weights(self, file: DiskFile, sha256: str) -> Digest | None:
        self.watchdog.step()
        return digest_of_weights(self.local_path(file.path), file.stamp, sha256, self.known)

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
        if not is_in_memory and (vouched := _digest_of(digest, file)):
            digest = vouched
        else:
            self._unvouched.add(file.path)
        self.digests[file.path] = digest

    def _key(self, folder: str) -> str:
        scan = SCAN_VERSION if self._scan else ""
        return f"digests-5:{marshal.version}:{scan}:{self.local_path(folder)}"

    def _remembered(self, folders: Sequence[str]) -> dict[str, _Remembered]:
        stored = self._cache.get_many([self._key(folder) for folder in folders])
        return {
            folder: marshal.loads(value) if value else {}
            for folder, value in zip(folders, stored, strict=True)
        }

    def _remember(self, files: Sequence[DiskFile]) -> None:
        by_folder = _by_folder([file for file in files if self.sha256_of(file.path)])
        for folders in chunks(list(by_folder), _FOLDERS_AT_ONCE):
            values = {}
            for folder, remembered in self._remembered(folders).items():
                self._drop_removed(folder, remembered)
                for file in by_folder[folder]:
                    if file.path in self._unvouched:
                        remembered.pop(name_of(file.path), None)
                    else:
                        remembered[name_of(file.path)] = (
                            _fields_of(self.digests[file.path]),
                            file.path in self._doubtful,
                        )
                values[self._key(folder)] = marshal.dumps(remembered)
            self._cache.put(values)

    def _drop_removed(self, folder: str, remembered: _Remembered) -> None:
        """Otherwise a folder whose files come and go would be remembered with ever more of them."""
        outside_pass = {name for name in remembered if not self.sha256_of(join(folder, name))}
        if outside_pass:
            local = to_os(self.local_path(folder))
            with suppress(OSError):  # Then all of them go, which only costs time.
                names = self.watchdog.run("a folder was listed", lambda: os.listdir(local))
                outside_pass.difference_update(map(from_os, names))
        for name in outside_pass:
            del remembered[name]


def _fields_of(digest: Digest) -> tuple[Any, ...]:
    """`marshal` takes no named tuple."""
    size, sha256, git, is_binary, stamp, secrets, inode, searched_for = digest
    return size, sha256, git, is_binary, stamp, tuple(map(tuple, secrets)), inode, searched_for


def _digest_of(fields: tuple[Any, ...], file: DiskFile) -> Digest | None:
    """None unless it is of the file as the walk saw it. It shares the walk's objects, to save memory."""
    _, sha256, git, is_binary, stamp, secrets, inode, searched_for = fields
    if stamp != file.stamp or inode != file.inode:
        return None
    found = tuple(map(Secret._make, secrets)) if secrets else ()
    return Digest(file.size, sha256, git, is_binary, file.stamp, found, file.inode, searched_for)


def _by_folder(files: Sequence[DiskFile]) -> dict[str, list[DiskFile]]:
    folders: dict[str, list[DiskFile]] = defaultdict(list)
    for file in files:
        folders[folder_of(file.path)].append(file)
    return folders


def _outwait_clock_tick(files: Sequence[DiskFile]) -> None:
    """A write within the file system's tick of the last one leaves the stamp as it was, so let it pass."""
    newest = max((changed_at_ns(file.stamp) for file in files), default=0)
    tick = 2 * _SECOND_NS if newest % _SECOND_NS == 0 else _SECOND_NS // 50
    time.sleep(max(0, min(tick, newest + tick - time.time_ns())) / _SECOND_NS)
