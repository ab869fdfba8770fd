"""The one place that removes a user's file."""

import os
import stat
from contextlib import ExitStack
from pathlib import Path

from uploader.disk.digest import FileChanged
from uploader.disk.hasher import Hasher, unreadable
from uploader.disk.walk import stamp_of
from uploader.problems import ExitCode, Problem


def delete_if_unchanged(root: Path, path: str, hasher: Hasher) -> Problem | None:
    """Remove a file that still has its hashed bytes, opening each folder so that no link is followed."""
    *folders, name = path.split("/")
    try:
        with ExitStack() as stack:
            folder = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, folder)
            for segment in folders:
                folder = os.open(segment, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
                stack.callback(os.close, folder)
            status = os.lstat(name, dir_fd=folder)
            stamp = stamp_of(status)
            is_same = stat.S_ISREG(status.st_mode) and hasher.is_unchanged(path, stamp)
            if not is_same or stamp_of(os.lstat(name, dir_fd=folder)) != stamp:
                raise FileChanged(path)
            os.unlink(name, dir_fd=folder)
    except FileNotFoundError:
        return None  # Another `apply --delete` was quicker, and the file is verified either way.
    except FileChanged as error:
        return unreadable(path, error)
    except OSError as error:
        message = f"is verified on the Hub, but cannot be deleted ({error.strerror}). Delete it by hand."
        return Problem("local-write", message, ExitCode.DISK, path)
    return None
