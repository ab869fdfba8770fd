"""The parent's handle on one worker process: passes calls to it, and ends it when it stops moving."""

import errno
import itertools
import logging
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from dataclasses import replace
from queue import SimpleQueue
from typing import IO, Any

from uploader.hub.failures import HubFailure, Kind
from uploader.hub.launch import launch
from uploader.hub.messages import Call, Exchange, Frame, Moved, Ready, Reply, Unusable, Window
from uploader.text import human_duration, one_line, redact
from uploader.threads import spawn

log = logging.getLogger(__name__)

_START_SECONDS = 120.0
_LAST_WORDS_BYTES = 2000


class Worker:
    """Calls share the process. It is ended only once none of them has moved for `stall_timeout`."""

    def __init__(
        self, environment: Mapping[str, str], stall_timeout: float, on_news: Callable[[Frame], None]
    ) -> None:
        """`on_news` gets the frames that answer no call."""
        try:
            launched = launch(environment)
        except OSError as error:
            kind = Kind.TRANSIENT if error.errno in (errno.EAGAIN, errno.ENOMEM) else Kind.SETUP
            text = (
                f"cannot start {sys.executable!r}, the Python that is to talk to the Hub ({error.strerror})"
            )
            raise HubFailure(kind, text) from error
        self._process = launched.process
        # The prepared commits that wait in it.
        self.tickets: set[int] = set()
        log.debug("worker %d started", self._process.pid)
        self._stall_timeout = stall_timeout
        self._on_news = on_news
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._pending: dict[int, Future[Any]] = {}
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._last_words = b""
        self._active_at = time.monotonic()
        self._is_ready = False
        self._end: HubFailure | None = None
        self._output = _start(self._keep_last_words, self._process.stdout)
        _start(self._write, launched.calls)
        _start(self._listen, launched.frames)

    @property
    def is_alive(self) -> bool:
        return self._end is None

    @property
    def is_idle(self) -> bool:
        return not self._pending and not self.tickets

    def drop(self, ticket: int) -> None:
        """Forget a prepared commit. It takes no lock and awaits no reply, so a finalizer may call it."""
        if ticket in self.tickets:
            self._outbox.put(pickle.dumps(Call(next(self._numbers), "drop", (ticket,))))
            self.tickets.discard(ticket)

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
        self._output.join(timeout=1)
        last_line = self._last_words.decode(errors="replace").strip().rpartition("\n")[2]
        text = f"the process that talks to the Hub ended with status {status}"
        if last_line:
            text += f" ({one_line(redact(last_line))})"
        if self._is_ready or status < 0:
            self.end(HubFailure(Kind.TRANSIENT, text))
        else:
            # One that fails by itself before it is ready would do so again.
            fix = "Check what this Python runs at its start: sitecustomize, .pth files and PYTHONPATH"
            self.end(HubFailure(Kind.SETUP, f"{text}. {fix}"))

    def _receive(self, frame: Frame) -> None:
        self._active_at = time.monotonic()
        match frame:
            case Ready(client_version=version):
                self._is_ready = True
                log.debug("worker %d is ready, with huggingface_hub %s", self._process.pid, version)
            case Unusable(text=text):
                self.end(HubFailure(Kind.SETUP, text))
            case Moved() | Window():
                self._on_news(frame)
            case Exchange():
                self._on_news(frame)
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
            while printed := os.read(pipe.fileno(), 2**16):
                self._last_words = (self._last_words + printed)[-_LAST_WORDS_BYTES:]


def _start(serve: Callable[[Any], None], pipe: IO[bytes] | None) -> threading.Thread:
    thread = threading.Thread(target=serve, args=(pipe,), daemon=True)
    thread.start()
    return thread
