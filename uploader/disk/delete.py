"""The one place that removes a user's file or folder."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from uploader.disk.digest import FileChanged
from uploader.disk.hasher import Hasher, unreadable
from uploader.disk.outputs import Outputs
from uploader.disk.roots import Roots
from uploader.disk.stamps import stamp_of
from uploader.paths import folder_of, name_of, to_os
from uploader.problems import ExitCode, Problem

_FOLDER_NOT_LINK = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_NO_EMPTY_FOLDER = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENOTEMPTY, errno.EEXIST)


def delete_if_unchanged(root: Path | Roots, path: str, hasher: Hasher) -> Problem | None:
    """Hash a file once more, and remove it if it has the verified bytes. None means that it is gone.

    A file that is open for writing stays, with a warning.
    """
    try:
        return hasher.watchdog.run("a file was deleted", lambda: _delete(Roots.of(root), path, hasher))
    except FileNotFoundError:
        return None  # Another `apply --delete` was quicker, and the file is verified either way.
    except FileChanged as error:
        hasher.forget([path])
        return unreadable(path, error)
    except OSError as error:
        message = f"is verified on the Hub, but cannot be deleted ({error.strerror}). Delete it by hand."
        return Problem("local-write", message, ExitCode.DISK, path)


def _delete(roots: Roots, path: str, hasher: Hasher) -> Problem | None:
    name = to_os(name_of(path))
    with _parent_of(roots, path) as folder:
        status = os.lstat(name, dir_fd=folder)
        if not stat.S_ISREG(status.st_mode) or not hasher.has_hashed_bytes(path, dir_fd=folder):
            raise FileChanged(path)
        if hasher.is_open(path, status.st_ino):
            message = (
                "is verified on the Hub, but was not deleted, since a process has it open for writing. "
                "Run the same command again once its writer is done."
            )
            return Problem("still-open", message, ExitCode.OK, path)
        if stamp_of(os.lstat(name, dir_fd=folder)) != stamp_of(status):
            raise FileChanged(path)
        hasher.watchdog.step()  # A disk that wakes up after the run has failed deletes nothing.
        os.unlink(name, dir_fd=folder)
    return None


def remove_emptied_folder(outputs: Outputs, folder: str) -> Problem | None:
    """Remove a folder that holds nothing but empty folders. Any other stays whole, and so does a root."""

    def remove() -> None:
        _, below = outputs.roots.split(folder)
        if below:
            name = to_os(name_of(folder))
            with _parent_of(outputs.roots, folder) as parent:
                if _holds_only_folders(parent, name):
                    _remove_folders(parent, name)

    try:
        outputs.watchdog.run("a folder was removed", remove)
    except OSError as error:
        if error.errno not in _NO_EMPTY_FOLDER:
            message = f"was emptied, but cannot be removed ({error.strerror}). Remove it by hand."
            return Problem("local-write", message, ExitCode.OK, folder + "/")
    return None


def _holds_only_folders(parent: int, name: str) -> bool:
    with _opened(parent, name) as folder, os.scandir(folder) as entries:
        return all(
            entry.is_dir(follow_symlinks=False) and _holds_only_folders(folder, entry.name)
            for entry in entries
        )


def _remove_folders(parent: int, name: str) -> None:
    """Only `rmdir`, which spares whatever has appeared since the look."""
    with _opened(parent, name) as folder:
        for inner in os.listdir(folder):
            _remove_folders(folder, inner)
    os.rmdir(name, dir_fd=parent)


@contextmanager
def _parent_of(roots: Roots, path: str) -> Iterator[int]:
    """Open the folder that holds a path, one level at a time, so that no link is followed."""
    root, below = roots.split(path)
    if not {"", ".", ".."}.isdisjoint(below.split("/")):
        raise ValueError(f"{path!r} is not a path below a root")
    with ExitStack() as stack:
        folder = os.open(to_os(root), os.O_RDONLY | os.O_DIRECTORY)
        stack.callback(os.close, folder)
        for name in filter(None, folder_of(below).split("/")):
            folder = stack.enter_context(_opened(folder, to_os(name)))
        yield folder


@contextmanager
def _opened(parent: int, name: str) -> Iterator[int]:
    folder = os.open(name, _FOLDER_NOT_LINK, dir_fd=parent)
    try:
        yield folder
    finally:
        os.close(folder)
