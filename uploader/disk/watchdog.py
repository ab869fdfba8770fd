"""Puts a deadline on work that reads the disk: a dead network mount blocks without an error."""

import time
from collections.abc import Callable
from concurrent.futures import wait
from typing import TypeVar

from uploader.errors import UploaderError
from uploader.problems import ExitCode, Problem
from uploader.text import human_duration
from uploader.threads import spawn

R = TypeVar("R")

_SHORTEST_DEADLINE = 10.0


class Abandoned(Exception):
    """Ends a thread whose work nobody waits for any more."""


class Watchdog:
    def __init__(self, stall_timeout: float) -> None:
        self._deadline = max(stall_timeout, _SHORTEST_DEADLINE)
        self._steps = 0
        self._is_abandoned = False

    def step(self) -> None:
        """The work calls this whenever the disk has answered."""
        if self._is_abandoned:
            raise Abandoned
        self._steps += 1

    def abandon(self) -> None:
        self._is_abandoned = True

    def run(self, doing: str, work: Callable[[], R]) -> R:
        future = spawn(work)
        steps, moved_at = self._steps, time.monotonic()
        while not wait([future], timeout=0.5).done:
            if self._steps != steps:
                steps, moved_at = self._steps, time.monotonic()
            elif time.monotonic() - moved_at > self._deadline:
                message = (
                    f"the disk gave no answer for {human_duration(self._deadline)} while {doing}. "
                    "Check the mount, then run the same command again."
                )
                raise UploaderError.of(Problem("unreadable", message, ExitCode.DISK))
        return future.result()
