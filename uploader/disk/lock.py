"""The one lock between processes. Nobody waits for a holder that has stopped, as after Ctrl-Z."""

import fcntl
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from uploader.problems import ExitCode, Problem
from uploader.text import human_duration

logger = logging.getLogger(__name__)

SHORTEST_PATIENCE = 15.0
_PULSE_SECONDS = 1.0
_POLL_SECONDS = 0.02
_UNANNOUNCED_SECONDS = 0.5


class FrozenHolder(Exception):
    """The process that holds a lock has shown no life for so many `seconds`."""

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self.seconds = seconds

    def problem(self, held: object) -> Problem:
        message = (
            f"another uploader holds {held} and has shown no life for {human_duration(self.seconds)}. "
            "Resume or end it, then run the same command again."
        )
        return Problem("locked", message, ExitCode.HUB_FAILING)


class Lock:
    """On an open file, which its holder touches every second. It also keeps out the holder's other threads.

    Its methods raise OSError where the file system has no locks.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._is_resting, self._touching = threading.Event(), threading.Lock()

    def try_to_take(self) -> bool:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        threading.Thread(target=self._beat, daemon=True).start()
        return True

    def take(
        self, on_wait: Callable[[], object], patience: float = 0.0, on_try: Callable[[], None] = lambda: None
    ) -> None:
        """Wait for as long as the holder shows life, and `patience` beyond. A long wait calls `on_wait`."""
        patience = max(patience, SHORTEST_PATIENCE)
        began = seen_at = time.monotonic()
        seen, has_told = None, False
        while not self.try_to_take():
            on_try()
            now = time.monotonic()
            if (pulse := os.fstat(self._descriptor).st_mtime_ns) != seen:
                seen, seen_at = pulse, now
            elif now - seen_at > patience:
                raise FrozenHolder(patience)
            if not has_told and now - began > _UNANNOUNCED_SECONDS:
                has_told = True
                on_wait()
            time.sleep(_POLL_SECONDS)

    def stop_touching(self) -> None:
        """From now on the file's time is left alone."""
        with self._touching:
            self._is_resting.set()

    def release(self) -> None:
        """Closing the file would not do, since a forked child has it open too."""
        self.stop_touching()
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def _beat(self) -> None:
        while not self._is_resting.wait(_PULSE_SECONDS):
            try:
                with self._touching:
                    if not self._is_resting.is_set():
                        os.utime(self._descriptor)
            except OSError as error:
                logger.warning("uploader: cannot show other uploaders that this one is alive (%s)", error)
                return


@contextmanager
def lock_file(path: Path) -> Iterator[Lock]:
    """A lock on a file that is there only for that. It is not taken yet, and is released at the end."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "a+b") as file:
        lock = Lock(file.fileno())
        try:
            yield lock
        finally:
            lock.release()
