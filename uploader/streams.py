"""Standard output and error that can neither fail nor hold up the work.

On a pod, output goes to terminals that vanish, logs on full disks, and pipes that nobody reads. So a write
only queues its bytes, and a thread passes them on. It goes around Python's own buffers, since a flush of
those that fails at exit changes the exit code.
"""

import atexit
import io
import os
import select
import sys
import threading
import time
from functools import cache
from itertools import groupby
from queue import SimpleQueue
from typing import Any, NamedTuple, TextIO

# How long the end of a command waits for a stderr that takes nothing.
STDERR_PATIENCE_SECONDS = 2.0
# What stderr may have waiting, so that a log that nobody reads cannot fill the memory.
MOST_WAITING_LINES = 100_000

_GAP = b"uploader: some lines are left out here, because they were not read in time\n"
_LINES_AT_ONCE = 1000
_BYTES_AT_ONCE = 16 * 1024


class _Piece(NamedTuple):
    """Bytes for a descriptor. `reached` is set once all before them are written or lost."""

    descriptor: int
    data: bytes
    reached: threading.Event | None = None


class _Writer:
    """Writes pieces in order, from its own thread. It has no lock, since a signal may cut any call short."""

    def __init__(self) -> None:
        self.queue: SimpleQueue[_Piece] = SimpleQueue()
        self.errors: dict[int, OSError] = {}
        self._writing_since: float | None = None
        threading.Thread(target=self._run, name="uploader-output", daemon=True).start()

    def drain(self, patience: float) -> bool:
        """Wait until nothing is queued. False once a single write has lasted `patience` seconds."""
        reached = threading.Event()
        self.queue.put(_Piece(-1, b"", reached))
        while not reached.wait(0.02):
            since = self._writing_since
            if since is not None and time.monotonic() - since > patience:
                return False
        return True

    def _run(self) -> None:
        while True:
            pieces = [self.queue.get()]
            while len(pieces) < _LINES_AT_ONCE and not self.queue.empty():
                pieces.append(self.queue.get())
            for descriptor, run in groupby(pieces, key=lambda piece: piece.descriptor):
                self._write(descriptor, memoryview(b"".join(piece.data for piece in run)))
            for piece in pieces:
                if piece.reached:
                    piece.reached.set()

    def _write(self, descriptor: int, data: memoryview) -> None:
        while data:
            self._writing_since = time.monotonic()
            try:
                data = data[os.write(descriptor, data[:_BYTES_AT_ONCE]) :]
            except BlockingIOError:
                # Another program has made the pipe or the terminal non-blocking.
                select.select([], [descriptor], [])
            except OSError as error:
                # Later pieces are still tried: a full disk may have room again.
                self.errors[descriptor] = error
                break
        self._writing_since = None


class _QueuedFile(io.RawIOBase):
    def __init__(self, descriptor: int, writer: _Writer) -> None:
        self.writer = writer
        self._descriptor = descriptor
        self._is_dropping = False

    def write(self, data: Any) -> int:
        is_too_far_behind = self._descriptor == 2 and self.writer.queue.qsize() >= MOST_WAITING_LINES
        if not is_too_far_behind:
            self.writer.queue.put(_Piece(self._descriptor, bytes(data)))
        elif not self._is_dropping:
            self.writer.queue.put(_Piece(self._descriptor, _GAP))
        self._is_dropping = is_too_far_behind
        return len(data)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)


def _queued(descriptor: int, writer: _Writer, like: TextIO | None) -> TextIO:
    file: Any = _QueuedFile(descriptor, writer)
    encoding = getattr(like, "encoding", None)
    return io.TextIOWrapper(file, encoding, errors="backslashreplace", write_through=True)


def _writer_of(stream: TextIO | None) -> _Writer | None:
    file = getattr(stream, "buffer", None)
    return file.writer if isinstance(file, _QueuedFile) else None


def stderr() -> TextIO | None:
    """Where progress goes. A stream that the host program has put in place, as a notebook does, is kept."""
    if sys.stderr is not None and sys.stderr is sys.__stderr__:
        return _queued_stderr(os.getpid())
    return sys.stderr


@cache
def _queued_stderr(process_id: int) -> TextIO:
    """One for each process, since a fork leaves the thread behind."""
    return _queued(2, _Writer(), sys.stderr)


def drain_stderr() -> None:
    if writer := _writer_of(stderr()):
        writer.drain(STDERR_PATIENCE_SECONDS)


def take_over() -> None:
    """Queue all that this process prints. For the command line only, and before it opens any file."""
    # A file that took the number of a closed stream would get whatever is printed there.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdin = sys.stdin or open(0, closefd=False)  # noqa: SIM115 - open until the process ends
    writer = _Writer()
    sys.stdout = _queued(1, writer, sys.stdout)
    # In one log the lines keep their order. Apart, a stream that is stuck must not hold up the other.
    sys.stderr = _queued(2, writer if os.path.sameopenfile(1, 2) else _Writer(), sys.stderr)
    atexit.register(drain_stderr)


def drain_stdout(patience: float) -> str | None:
    """Why some of stdout was lost, if it was. A reader that has left, as `head` does, wanted no more."""
    writer = _writer_of(sys.stdout)
    if writer is None:
        return None
    if not writer.drain(patience):
        return "nothing reads it"
    error = writer.errors.get(1)
    return None if error is None or isinstance(error, BrokenPipeError) else error.strerror
