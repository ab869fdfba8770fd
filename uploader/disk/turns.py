"""Lets the processes of one machine take turns, as in committing to a round."""

import hashlib
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from uploader.disk.lock import FrozenHolder, lock_file
from uploader.errors import UploaderError
from uploader.paths import to_bytes
from uploader.watchdog import Watchdog

# Taking turns only spares the Hub some refused commits, so a disk that is silent for this long is given up.
_LONGEST_STALL = 15.0


class Turn:
    """A lock, held once, that its holder lends out while it has nothing to commit.

    Where no lock can be had, work goes on without one, and `failure` says why.
    """

    def __init__(
        self,
        folder: Path,
        name: str,
        say: Callable[[str], object],
        *,
        patience: float = 0.0,
        stall_timeout: float = _LONGEST_STALL,
    ) -> None:
        self._path = folder / "locks" / f"{hashlib.sha256(to_bytes(name)).hexdigest()[:24]}.lock"
        self._patience, self._say = patience, say
        self._mutex = threading.Lock()
        self._working = self._waiting = 0
        self._held: ExitStack | None = None
        self._is_closed = False
        self._watchdog = Watchdog(min(stall_timeout, _LONGEST_STALL))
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
        if not self._held and not self._is_closed:
            self._on_disk(self._acquire)

    def _release(self) -> None:
        held, self._held = self._held, None
        if held:
            self._on_disk(held.close)

    def _on_disk(self, work: Callable[[], None]) -> None:
        try:
            self._watchdog.run("a lock was used", work)
            return
        except OSError as error:
            self.failure = str(error)
        except FrozenHolder as frozen:
            raise UploaderError.of(frozen.problem(self._path)) from None
        except UploaderError:
            self.failure = f"the disk of {self._path.parent} gives no answer"
        self._is_closed = True
        self._say(f"cannot take a lock ({self.failure}); going on without taking turns")

    def _acquire(self) -> None:
        def announce() -> None:
            self._say("waiting for another uploader on this machine to finish its turn")

        with ExitStack() as stack:
            stack.enter_context(lock_file(self._path)).take(announce, self._patience, self._go_on)
            self._go_on()
            self._held = stack.pop_all()

    def _go_on(self) -> None:
        """Raises once the wait was given up or interrupted, since nobody would release the lock then."""
        if self._is_closed:
            self._watchdog.abandon()
        self._watchdog.step()
