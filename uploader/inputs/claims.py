"""Keeps an input's folder as it is while a job reads it, by a lock on the folder itself."""

import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from uploader.errors import UploaderError
from uploader.problems import ExitCode, Problem

logger = logging.getLogger(__name__)


class FolderClaim:
    """It lasts as long as `held`. Any number of jobs may share a folder whose files they agree on."""

    def __init__(self, folder: Path, held: ExitStack) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._descriptor = folder, os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        held.callback(os.close, self._descriptor)
        self._lock(fcntl.LOCK_SH)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """For taking a file away."""
        self._lock(fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
        self._lock(fcntl.LOCK_SH)

    def _lock(self, how: int) -> None:
        try:
            fcntl.flock(self._descriptor, how)
        except BlockingIOError:
            message = (
                f"another input or a running job uses {self._folder}, with other files. Give each a `to` of "
                "its own; it may have parameters."
            )
            raise UploaderError.of(Problem("input-in-use", message, ExitCode.DISK)) from None
        except OSError as error:
            logger.debug("%s takes no lock: %s", self._folder, error)
