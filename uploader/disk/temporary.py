"""A pass's folder for snapshots, and for files that it has to download in order to move them."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from uploader.disk.lock import FrozenHolder, lock_file
from uploader.disk.roots import Roots
from uploader.disk.state import state_folder
from uploader.errors import UploaderError
from uploader.watchdog import Watchdog

_LOCK_NAME = "in-use"
_LONGEST_STALL = 15.0


@contextmanager
def temporary_folder(roots: Roots, stall_timeout: float) -> Iterator[Path]:
    """It clears away those of passes that were killed. What is wrong with the disk shows on first use."""
    folder = state_folder(roots) / "scratch" / uuid.uuid4().hex
    watchdog, stack = Watchdog(min(stall_timeout, _LONGEST_STALL)), ExitStack()

    def begin() -> None:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        # One at a time, or a folder could be cleared before its own pass has locked it.
        with lock_file(folder.parent / _LOCK_NAME) as clearing:
            clearing.take(lambda: None, on_try=watchdog.step)
            for other in folder.parent.iterdir():
                watchdog.step()
                if other.is_dir() and _is_left_over(other):
                    shutil.rmtree(other, ignore_errors=True)
            stack.enter_context(lock_file(folder / _LOCK_NAME)).try_to_take()

    with suppress(OSError, FrozenHolder, UploaderError):
        watchdog.run("scratch space was made", begin)
    try:
        yield folder
    finally:
        with suppress(OSError, UploaderError):
            watchdog.run("scratch space was cleared", stack.close)


def _is_left_over(folder: Path) -> bool:
    with lock_file(folder / _LOCK_NAME) as lock:
        return lock.try_to_take()
