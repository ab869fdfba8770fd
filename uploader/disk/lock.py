"""Locks a round, so that one process on this machine commits to it at a time."""

import fcntl
import hashlib
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from uploader.disk.watchdog import Abandoned, Watchdog
from uploader.errors import UploaderError
from uploader.paths import to_bytes
from uploader.problems import ExitCode, Problem
from uploader.text import human_duration

_PULSE_SECONDS = 1.0
_SHORTEST_PATIENCE = 15.0
# A lock only spares the Hub some refused commits, so a disk that is silent for this long is not waited for.
_LONGEST_STALL = 15.0


class _FrozenHolder(Exception):
    """The process that holds the lock shows no life."""


class RoundLock:
    """A lock between processes, held once, that its holder lends out while it has nothing to commit.

    The holder touches a file every second. Others wait for as long as it does, and `patience` beyond.
    Where no lock can be had, work goes on without one, and `failure` says why.
    """

    def __init__(self, folder: Path, name: str, patience: float, say: Callable[[str], object]) -> None:
        from filelock import FileLock  # slow to import, and `plan` takes no lock

        stem = hashlib.sha256(to_bytes(name)).hexdigest()[:24]
        self._pulse = folder / "locks" / f"{stem}.pulse"
        self._file_lock = FileLock(self._pulse.with_suffix(".lock"), thread_local=False)
        self._patience = max(patience, _SHORTEST_PATIENCE)
        self._say = say
        self._mutex = threading.Lock()
        self._working = self._waiting = 0
        self._released = threading.Event()
        self._is_closed = self._is_held = False
        self._watchdog = Watchdog(_LONGEST_STALL)
        self.failure = ""

    @contextmanager
    def held(self) -> Iterator[None]:
        try:
            with self._mutex:
                self._take()
            yield
        finally:
            self._is_closed = True
            with self._mutex:
                self._release()

    @contextmanager
    def working(self) -> Iterator[None]:
        """Marks one of several threads that work while the lock is held."""
        self._count(working=1)
        try:
            yield
        finally:
            self._count(working=-1)

    @contextmanager
    def yielded(self) -> Iterator[None]:
        """This thread has nothing to commit for now. Others go first while that holds for every thread."""
        self._count(waiting=1)
        yield
        self._count(waiting=-1)

    def _count(self, working: int = 0, waiting: int = 0) -> None:
        with self._mutex:
            self._working, self._waiting = self._working + working, self._waiting + waiting
            if self._waiting and self._waiting >= self._working:
                self._release()
            else:
                self._take()

    def _take(self) -> None:
        if not self._is_held and not self._is_closed:
            self._on_disk(self._acquire)

    def _release(self) -> None:
        self._released.set()
        if self._is_held:
            self._is_held = False
            self._on_disk(lambda: self._file_lock.release(force=True))

    def _on_disk(self, work: Callable[[], None]) -> None:
        try:
            self._watchdog.run("a lock was used", work)
            return
        except (OSError, NotImplementedError) as error:
            self.failure = str(error)
        except _FrozenHolder:
            raise self._frozen_holder() from None
        except UploaderError:
            self.failure = f"the disk of {self._pulse.parent} gives no answer"
        self._is_closed = True
        self._say(f"cannot take a lock ({self.failure}); going on without taking turns")

    def _acquire(self) -> None:
        self._pulse.parent.mkdir(parents=True, exist_ok=True)
        with open(self._pulse, "a+b") as probe:
            # Where there are no locks, filelock would wait for ever, or use a file that a crash leaves.
            fcntl.flock(probe, fcntl.LOCK_SH | fcntl.LOCK_NB)
        self._pulse.touch()
        seen, seen_at, has_said = self._pulse.stat().st_mtime_ns, time.monotonic(), False
        while not self._is_closed:
            self._watchdog.step()
            try:
                self._file_lock.acquire(timeout=0.5, poll_interval=0.02)
            except TimeoutError:
                if not has_said:
                    self._say("waiting for another uploader on this machine to finish its turn")
                has_said = True
                if (pulse := self._pulse.stat().st_mtime_ns) != seen:
                    seen, seen_at = pulse, time.monotonic()
                elif time.monotonic() - seen_at > self._patience:
                    raise _FrozenHolder from None
            else:
                self._hold()
                return

    def _hold(self) -> None:
        self._released, self._is_held = threading.Event(), True
        try:
            self._watchdog.step()
        except Abandoned:  # The wait was given up or interrupted, so nobody else would release it.
            self._is_held = False
            self._file_lock.release(force=True)
            raise
        threading.Thread(target=self._beat, args=(self._released,), daemon=True).start()

    def _beat(self, released: threading.Event) -> None:
        try:
            while not released.wait(_PULSE_SECONDS):
                self._pulse.touch()
        except OSError as error:
            self._say(f"cannot show other uploaders that this one is alive ({error})")

    def _frozen_holder(self) -> UploaderError:
        message = (
            f"another uploader holds {self._file_lock.lock_file} and has shown no life for "
            f"{human_duration(self._patience)}. Resume or end it, then run the same command again."
        )
        return UploaderError.of(Problem("locked", message, ExitCode.HUB_FAILING))
