"""The parent's handle on one worker process: passes calls to it, and ends it when it stops moving."""

import itertools
import logging
import pickle
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from dataclasses import replace
from queue import SimpleQueue
from typing import IO, Any

from uploader.hub.failures import HubFailure, Kind
from uploader.hub.launch import launch
from uploader.hub.messages import Call, Exchange, Frame, Moved, Ready, Reply, Window
from uploader.text import human_duration, one_line, redact
from uploader.threads import spawn

log = logging.getLogger(__name__)

_START_SECONDS = 120.0


class Worker:
    """Calls share the process. It is ended only once none of them has moved for `stall_timeout`."""

    def __init__(
        self,
        environment: Mapping[str, str],
        stall_timeout: float,
        on_moved: Callable[[int], None],
        on_window: Callable[[Window], None],
    ) -> None:
        self._process = launch(environment)
        log.debug("worker %d started", self._process.pid)
        self._stall_timeout = stall_timeout
        self._on_moved, self._on_window = on_moved, on_window
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._pending: dict[int, Future[Any]] = {}
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._last_words: deque[bytes] = deque(maxlen=20)
        self._active_at = time.monotonic()
        self._is_ready = False
        self._end: HubFailure | None = None
        self._stderr = _start(self._keep_last_words, self._process.stderr)
        _start(self._write, self._process.stdin)
        _start(self._listen, self._process.stdout)

    @property
    def is_alive(self) -> bool:
        return self._end is None

    def call(self, name: str, *arguments: object) -> Any:
        future: Future[Any] = Future()
        with self._lock:
            if self._end and self._end.stood_still:
                raise replace(self._end, kind=Kind.TRANSIENT, stood_still=0)  # Another call stalled.
            if self._end:
                raise replace(self._end)
            number = next(self._numbers)
            self._pending[number] = future
            self._active_at = time.monotonic()
        self._outbox.put(pickle.dumps(Call(number, name, arguments)))
        while not wait([future], timeout=0.2).done:
            deadline = self._stall_timeout if self._is_ready else _START_SECONDS
            if time.monotonic() - self._active_at > deadline:
                text = f"stalled: no progress for {human_duration(deadline)}"
                self.end(HubFailure(Kind.SLOW, text, stood_still=deadline))
        return future.result()

    def end(self, failure: HubFailure) -> None:
        with self._lock:
            if self._end is None:
                self._end = failure
                log.debug("worker %d ended: %s", self._process.pid, one_line(failure.text))
            pending, self._pending = self._pending, {}
        self._process.kill()
        self._outbox.put(None)
        # A process that waits on a dead mount outlives even SIGKILL.
        wait([spawn(self._process.wait)], timeout=2)
        for future in pending.values():
            future.set_exception(replace(self._end))

    def _write(self, pipe: IO[bytes]) -> None:
        try:
            with pipe:
                while frame := self._outbox.get():
                    pipe.write(frame)
                    pipe.flush()
        except BrokenPipeError:
            return  # The worker is dead, which `_listen` reports.

    def _listen(self, pipe: IO[bytes]) -> None:
        with pipe:
            try:
                while True:
                    self._receive(pickle.load(pipe))
            except (EOFError, pickle.UnpicklingError):
                status = self._process.wait()
        self._stderr.join(timeout=1)
        words = redact(b"".join(self._last_words).decode(errors="replace").strip())
        # One that fails by itself before it is ready would do so again.
        kind = Kind.TRANSIENT if self._is_ready or status < 0 else Kind.BUG
        self.end(
            HubFailure(kind, f"the process that talks to the Hub ended with status {status}. {words}".strip())
        )

    def _receive(self, frame: Frame) -> None:
        self._active_at = time.monotonic()
        match frame:
            case Ready(client_version=version):
                self._is_ready = True
                log.debug("worker %d is ready, with huggingface_hub %s", self._process.pid, version)
            case Moved(size=size):
                self._on_moved(size)
            case Window():
                self._on_window(frame)
            case Exchange():
                status = frame.status or "no answer"
                log.debug(
                    "%s %s%s: %s in %.3f s", frame.method, frame.host, frame.path, status, frame.seconds
                )
            case Reply():
                self._settle(frame)

    def _settle(self, reply: Reply) -> None:
        with self._lock:
            future = self._pending.pop(reply.number, None)
        if future and isinstance(reply.outcome, HubFailure):
            future.set_exception(reply.outcome)
        elif future:
            future.set_result(reply.outcome)

    def _keep_last_words(self, pipe: IO[bytes]) -> None:
        with pipe:
            for line in pipe:
                self._last_words.append(line)


def _start(serve: Callable[[Any], None], pipe: IO[bytes] | None) -> threading.Thread:
    thread = threading.Thread(target=serve, args=(pipe,), daemon=True)
    thread.start()
    return thread
