"""The folder that files are restored to. Nothing is written outside it, whatever a record says.

A folder is checked once for a batch of files, and then held open, so no link that appears later is followed.
"""

import errno
import hashlib
import os
import stat
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from uploader.disk.digest import FileChanged, digest_file
from uploader.disk.outputs import PARTIAL_DOWNLOADS
from uploader.disk.partial import FOLDER_FLAGS, PartialFile, hold, remove, write_at
from uploader.formats.record import Entry
from uploader.paths import ancestors, from_os, is_utf8, to_bytes, to_os
from uploader.problems import ExitCode, Problem

R = TypeVar("R")

_AT_HAND_SUFFIX = ".whole"
_STAND_IN_SUFFIX = ".instead"
_LASTING_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EISDIR)
_TRIES_AGAINST_TIDYING = 10
_UNSAFE_SEGMENTS = frozenset({"", ".", "..", ".git"})
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


class Refusal(Exception):
    """A file may not be written."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.message)
        self.problem = problem


# Whether a local file has the hash that the Hub lists for an entry with no SHA-256.
IsAsListed = Callable[[Entry, Path], bool]


def has_bytes(local: Path, entry: Entry, is_as_listed: IsAsListed) -> bool:
    try:
        if os.path.getsize(local) != entry.size:
            return False
        if not entry.sha256:
            return is_as_listed(entry, local)
        return digest_file(from_os(str(local)), scan=False).sha256 == entry.sha256
    except (FileNotFoundError, FileChanged):
        return False


class TargetFolder:
    def __init__(self, folder: Path, *, overwrite: bool) -> None:
        self.is_as_listed: IsAsListed = lambda entry, local: False
        self.folder = Path(os.path.realpath(folder))
        self.overwrite = overwrite
        # Some file systems take no bits or times. The bytes are right all the same.
        self.unset: Exception | None = None

    def date_folders(self, entries: Iterable[Entry]) -> None:
        """Give each folder the time of its latest file, since some trainers pick a checkpoint by that."""
        latest: dict[str, int] = {}
        for entry in entries:
            for folder in ancestors(entry.path):
                if entry.modified_at_ns > latest.get(folder, 0):
                    latest[folder] = entry.modified_at_ns
        try:
            for folder, time_ns in latest.items():
                os.utime(self.folder / to_os(folder), ns=(time_ns, time_ns))
        except (OSError, OverflowError) as error:
            self.unset = error

    @contextmanager
    def batch(self) -> Iterator["TargetBatch"]:
        """For one thread and a short while. Files of one folder cost least if they follow one another."""
        batch = TargetBatch(self)
        try:
            yield batch
        finally:
            batch.close()

    def lacks(self, entry: Entry) -> bool:
        with self.batch() as batch:
            return batch.lacks(entry)

    def write(self, entry: Entry, content: bytes) -> None:
        with self.batch() as batch:
            batch.write(entry, content)

    def partial(self, entry: Entry) -> Path:
        """A new, empty file, for a caller who copies the entry's bytes there and then calls `publish`."""
        with self.batch() as batch:
            name, descriptor = batch.create(entry)
        os.close(descriptor)
        return self.folder / PARTIAL_DOWNLOADS / name

    def publish(self, entry: Entry, partial: Path) -> None:
        with self.batch() as batch:
            batch.publish(entry, partial.name)

    def tidy(self) -> None:
        with suppress(OSError):  # It was never made, or holds downloads to resume.
            (self.folder / PARTIAL_DOWNLOADS).rmdir()


class TargetBatch:
    """Looks at and writes files, through descriptors of the latest one's folder and that of partial files."""

    def __init__(self, destination: TargetFolder) -> None:
        self._destination, self._root, self._overwrite = (
            destination,
            destination.folder,
            destination.overwrite,
        )
        self._folder_path: str | None = None
        self._folder: int | None = None
        self._partials: int | None = None

    def close(self) -> None:
        self._leave_folder()
        self._leave_partials()

    def lacks(self, entry: Entry) -> bool:
        """False if the file is there already. Raises `Refusal` if it may not be written."""
        folder_path, name = _place(entry)
        if folder_path != self._folder_path:
            self._leave_folder()
            with suppress(FileNotFoundError):
                self._folder = self._open_folder(folder_path, entry, create=False)
            self._folder_path = folder_path
        return self._folder is None or self._lacks(entry, self._folder, name)

    def write(self, entry: Entry, content: bytes) -> None:
        """`content` has been checked."""
        temporary, descriptor = self.create(entry)
        try:
            try:
                write_at(descriptor, content, 0)
            finally:
                os.close(descriptor)
            self.publish(entry, temporary)
        except BaseException:
            remove(self._enter_partials(entry), temporary)
            raise

    def create(self, entry: Entry) -> tuple[str, int]:
        """The name and a descriptor of a new partial file, for bytes that are at hand."""
        name = _partial_name(entry) + _AT_HAND_SUFFIX
        try:
            return name, self._in_partials(entry, lambda partials: _create(partials, name))
        except FileExistsError:  # A killed run has left it, or another one is writing it now.
            name = uuid.uuid4().hex + _STAND_IN_SUFFIX
            return name, self._in_partials(entry, lambda partials: _create(partials, name))

    @contextmanager
    def resume(self, entry: Entry, on_wait: Callable[[], None]) -> Iterator[PartialFile]:
        """The same partial file for the same download, so that a later run goes on with it."""
        path = self._root / PARTIAL_DOWNLOADS / _partial_name(entry)
        with ExitStack() as stack:
            yield self._in_partials(
                entry, lambda partials: stack.enter_context(hold(path, partials, on_wait))
            )

    def publish(self, entry: Entry, temporary: str) -> None:
        """Give a checked partial file its name, unless a file has appeared there meanwhile."""
        try:
            self._rename(entry, temporary)
        except OSError as error:
            if error.errno in _LASTING_ERRORS:
                raise
            time.sleep(0.2)  # Network file systems fail a rename now and then.
            self._leave_folder()
            self._rename(entry, temporary)
        if temporary.endswith(_STAND_IN_SUFFIX):
            remove(self._enter_partials(entry), _partial_name(entry) + _AT_HAND_SUFFIX)

    def _rename(self, entry: Entry, temporary: str) -> None:
        (folder, name), partials = self._enter_folder(entry), self._enter_partials(entry)
        if self._lacks(entry, folder, name):
            self._set_bits_and_time(entry, partials, temporary)
            os.replace(temporary, name, src_dir_fd=partials, dst_dir_fd=folder)
        else:
            remove(partials, temporary)

    def _set_bits_and_time(self, entry: Entry, folder: int, name: str) -> None:
        try:
            if bits := entry.traits.executable_bits:
                mode = stat.S_IMODE(os.stat(name, dir_fd=folder).st_mode)
                # Only for those whom the umask lets read it.
                os.chmod(name, mode | (bits & mode >> 2), dir_fd=folder)
            if entry.modified_at_ns:
                os.utime(name, ns=(entry.modified_at_ns, entry.modified_at_ns), dir_fd=folder)
        except (OSError, OverflowError) as error:
            self._destination.unset = error

    def _lacks(self, entry: Entry, folder: int, name: str) -> bool:
        try:
            status = os.lstat(name, dir_fd=folder)
        except FileNotFoundError:
            return True
        if stat.S_ISDIR(status.st_mode):
            message = f"{self._final(entry)} is a folder. Restore this file with --only and another --to."
            raise Refusal(Problem("exists", message, ExitCode.DISK, entry.path))
        if has_bytes(final := self._final(entry), entry, self._destination.is_as_listed):
            return False
        if not self._overwrite:
            message = f"{final} exists with other content. Pass --overwrite, or another --to."
            raise Refusal(Problem("exists", message, ExitCode.DISK, entry.path))
        return True

    def _final(self, entry: Entry) -> Path:
        return self._root / to_os(entry.path)

    def _enter_folder(self, entry: Entry) -> tuple[int, str]:
        """The descriptor of a file's folder, which is made if need be, and the file's name."""
        folder_path, name = _place(entry)
        if folder_path != self._folder_path or self._folder is None:
            self._leave_folder()
            self._folder, self._folder_path = self._open_folder(folder_path, entry, create=True), folder_path
        return self._folder, name

    def _enter_partials(self, entry: Entry) -> int:
        if self._partials is None:
            self._partials = self._open_folder(PARTIAL_DOWNLOADS, entry, create=True)
        return self._partials

    def _in_partials(self, entry: Entry, create: Callable[[int], R]) -> R:
        """Create a file among the partial ones. Another run that ends may remove their folder, if empty."""
        tries = 0
        while True:
            try:
                return create(self._enter_partials(entry))
            except FileNotFoundError:
                self._leave_partials()
                if (tries := tries + 1) == _TRIES_AGAINST_TIDYING:
                    raise

    def _open_folder(self, path: str, entry: Entry, *, create: bool) -> int:
        """Links that stay inside are followed, but only by resolving them and then going down again."""
        try:
            return _descend(self._root, path.split("/") if path else (), create)
        except OSError as error:
            if error.errno not in (errno.ENOTDIR, errno.ELOOP):
                raise
        real = Path(os.path.realpath(self._root / path))
        if not real.is_relative_to(self._root):
            message = (
                f"{self._root / path} leads out of {self._root} through a link. "
                "Remove the link, or pass another --to."
            )
            raise Refusal(Problem("link", message, ExitCode.DISK, entry.path))
        return _descend(self._root, real.relative_to(self._root).parts, create)

    def _leave_folder(self) -> None:
        if self._folder is not None:
            os.close(self._folder)
        self._folder = self._folder_path = None

    def _leave_partials(self) -> None:
        if self._partials is not None:
            os.close(self._partials)
        self._partials = None


def is_safe_path(path: str) -> bool:
    segments = path.split("/")
    is_unsafe = not _UNSAFE_SEGMENTS.isdisjoint(segments) or segments[0] == PARTIAL_DOWNLOADS
    return not is_unsafe and "\0" not in path and is_utf8(path)


def _place(entry: Entry) -> tuple[str, str]:
    """A file's folder and name, as the system spells them."""
    if not is_safe_path(entry.path):
        message = "a record gives this path, which is not safe to write. Look into who wrote to the repo."
        raise Refusal(Problem("unsafe-name", message, ExitCode.HUB_MISMATCH, entry.path))
    folder, _, name = to_os(entry.path).rpartition("/")
    return folder, name


def _partial_name(entry: Entry) -> str:
    return hashlib.sha256(to_bytes(f"{entry.path}\0{entry.sha256 or entry.blobs[0].native}")).hexdigest()


def _create(folder: int, name: str) -> int:
    return os.open(name, _NEW_FILE, 0o666, dir_fd=folder)


def _descend(root: Path, names: Sequence[str], create: bool) -> int:
    """A descriptor of a folder below the root, reached through no link."""
    try:
        folder = os.open(root, FOLDER_FLAGS)
    except FileNotFoundError:
        if not create:
            raise
        root.mkdir(parents=True, exist_ok=True)
        folder = os.open(root, FOLDER_FLAGS)
    for depth, name in enumerate(names, start=1):
        above = folder
        try:
            folder = _open_below(above, name, create)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(root.joinpath(*names[:depth]))) from error
        finally:
            os.close(above)
    return folder


def _open_below(folder: int, name: str, create: bool) -> int:
    try:
        return os.open(name, FOLDER_FLAGS, dir_fd=folder)
    except FileNotFoundError:
        if not create:
            raise
    with suppress(FileExistsError):
        os.mkdir(name, dir_fd=folder)
    return os.open(name, FOLDER_FLAGS, dir_fd=folder)
