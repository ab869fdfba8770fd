"""Puts a deadline on work that touches the disk: a dead network mount blocks without an error."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from typing import TypeVar

from uploader.errors import UploaderError
from uploader.problems import ExitCode, Problem
from uploader.text import human_duration
from uploader.threads import Abandoned, spawn

logger = logging.getLogger(__name__)

R = TypeVar("R")

DEFAULT_STALL_TIMEOUT = 300.0
_SHORTEST_DEADLINE = 3.0
_UNANNOUNCED_SECONDS = 10.0


class _Watched(threading.local):
    """Set on a thread that `Watchdog.run` started."""

    is_over: threading.Event | None = None


class Watchdog:
    def __init__(self, stall_timeout: float) -> None:
        self._deadline = max(stall_timeout, _SHORTEST_DEADLINE)
        self._steps = 0
        self._is_abandoned = False
        self._thread = _Watched()

    def step(self) -> None:
        """The work calls this whenever the disk has answered."""
        is_over = self._thread.is_over
        if self._is_abandoned or (is_over and is_over.is_set()):
            raise Abandoned
        self._steps += 1

    def __enter__(self) -> "Watchdog":
        return self

    def __exit__(self, *exception: object) -> None:
        self.abandon()

    def abandon(self) -> None:
        self._is_abandoned = True

    def run(self, doing: str, work: Callable[[], R]) -> R:
        """Give up on `work` if it makes no step in time. Inside watched work, this costs no thread."""
        if self._thread.is_over:
            self.step()
            return work()
        is_over = threading.Event()

        def watched() -> R:
            self._thread.is_over = is_over
            return work()

        future = spawn(watched)
        steps, moved_at, has_told = self._steps, time.monotonic(), False
        try:
            while not wait([future], timeout=0.5).done:
                if self._steps != steps:
                    steps, moved_at = self._steps, time.monotonic()
                silence = time.monotonic() - moved_at
                # At once, since all that follows may wait for the same disk, and so may the process's end.
                if not has_told and silence > min(self._deadline, _UNANNOUNCED_SECONDS):
                    has_told = True
                    logger.warning("uploader: no answer from the disk for %.0f s while %s", silence, doing)
                if silence > self._deadline:
                    message = (
                        f"the disk gave no answer for {human_duration(self._deadline)} while {doing}. "
                        "Check the mount, then run the same command again."
                    )
                    raise UploaderError.of(Problem("unreadable", message, ExitCode.DISK))
        finally:
            is_over.set()
        return future.result()
