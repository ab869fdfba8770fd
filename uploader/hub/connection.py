"""Keeps a worker process at hand, makes calls through it with retries, and chooses between Xet and plain LFS.

Xet is the faster way for large files. The client reads that choice at import, so a change takes a new worker.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakSet

from uploader.hub.failures import HubFailure, Kind
from uploader.hub.messages import Exchange, Frame, Moved, Window
from uploader.hub.process import Worker
from uploader.hub.retry import Pace, RetryBudget
from uploader.progress import Progress

# How long Xet may go on failing before plain LFS takes over, and for how long; that doubles each time.
XET_PATIENCE_SECONDS = 30.0
XET_PAUSE_SECONDS = 600.0
_LONGEST_XET_PAUSE_SECONDS = 6 * 3600.0
# As the client reads its settings.
_MEANS_TRUE = ("1", "ON", "YES", "TRUE")


class Connection:
    """One for each command or session. A worker that has died or frozen is replaced at the next call."""

    def __init__(
        self, environment: Mapping[str, str], retry_budget: float, stall_timeout: float, progress: Progress
    ) -> None:
        self._environment = dict(environment)
        self.retry_budget = retry_budget
        self._stall_timeout = stall_timeout
        self._progress = progress
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._workers: list[Worker] = []
        self._current: Worker | None = None
        self._api_pace, self._download_pace = Pace(), Pace()
        self._has_worked = False
        # The last refusal for a rate limit, for a caller that paces itself.
        self.rate_limited: HubFailure | None = None
        self._hosts_heard: deque[str] = deque(maxlen=32)
        self.is_xet_allowed = environment.get("HF_HUB_DISABLE_XET", "").upper() not in _MEANS_TRUE
        self._xet_workers: WeakSet[Worker] = WeakSet()
        self._xet_failing_since: float | None = None
        self._xet_paused_until: float | None = None
        self._xet_pause = XET_PAUSE_SECONDS
        self.say = progress.say
        self.worker()

    @property
    def is_closed(self) -> bool:
        return self._stopped.is_set()

    def close(self) -> None:
        with self._lock:
            self._stopped.set()
        for worker in self._workers:
            worker.end(HubFailure(Kind.STOPPED, "the run was stopped"))

    def worker(self) -> Worker:
        with self._lock:
            if self._stopped.is_set():
                raise HubFailure(Kind.STOPPED, "the run was stopped")
            if not (self._current and self._current.is_alive):
                settings = {} if self._xet_paused_until is None else {"HF_HUB_DISABLE_XET": "1"}
                self._current = Worker(self._environment | settings, self._stall_timeout, self._note)
                self._workers.append(self._current)
                if self.is_xet_allowed and not settings:
                    self._xet_workers.add(self._current)
            for worker in self._workers:
                if worker is not self._current and worker.is_alive and worker.is_idle:
                    worker.end(HubFailure(Kind.TRANSIENT, "another worker has taken over"))
            self._workers = [worker for worker in self._workers if worker.is_alive]
            return self._current

    def new_budget(self, at_most: float | None = None) -> RetryBudget:
        budget = self.retry_budget if at_most is None else min(at_most, self.retry_budget)
        return RetryBudget(budget, self._stopped, self._progress.say)

    def quiet_budget(self, seconds: float) -> RetryBudget:
        """For work that has another way. A rate limit holds for that too, and gets the whole budget."""
        return RetryBudget(
            min(seconds, self.retry_budget), self._stopped, lambda line: None, self.new_budget()
        )

    def once(self, doing: str, name: str, *arguments: object, worker: Worker | None = None) -> Any:
        """Call the worker's function `name` with no retry. `doing` opens the text of a failure."""
        pace = self._download_pace if name in ("read", "download", "download_range") else self._api_pace
        try:
            with pace.admit(self.new_budget(), is_brief=worker is None):
                outcome = (worker or self.worker()).call(name, *arguments)
        except HubFailure as failure:
            failure.doing = doing
            if failure.kind is Kind.RATE_LIMITED:
                self.rate_limited = failure
            # The set-up is not to blame for a way that has worked before.
            if failure.host in self._hosts_heard or (failure.kind is Kind.UNREACHABLE and self._has_worked):
                failure.kind = Kind.TRANSIENT
            raise
        self._has_worked = True
        return outcome

    def call(
        self,
        doing: str,
        name: str,
        *arguments: object,
        done: Callable[[], object] = lambda: None,
        unless: Kind | None = None,
        budget: RetryBudget | None = None,
    ) -> Any:
        """Retry a call that is safe to repeat, `unless` it fails so. A change in `done` is progress."""
        budget, reached = budget or self.new_budget(), done()
        while True:
            try:
                return self.once(doing, name, *arguments)
            except HubFailure as failure:
                if failure.kind is unless:
                    raise
                if reached != (reached := done()):
                    budget.renew()
                budget.wait_out(failure)

    def uses_xet(self, worker: Worker) -> bool:
        return worker in self._xet_workers

    def note_transfer(self, worker: Worker) -> None:
        if self.uses_xet(worker):
            self._xet_failing_since, self._xet_pause = None, XET_PAUSE_SECONDS

    def note_transfer_failure(self, worker: Worker, failure: HubFailure) -> None:
        """Plain LFS takes over after a stall, or while enough of the retry budget is left for it."""
        if not self.uses_xet(worker):
            self.resume_xet_if_due()
        elif failure.stood_still:
            self.pause_xet()
        elif failure.kind is Kind.XET_FAILED or (failure.kind is Kind.TRANSIENT and not worker.is_alive):
            now = time.monotonic()
            self._xet_failing_since = self._xet_failing_since or now
            if now - self._xet_failing_since >= min(XET_PATIENCE_SECONDS, self.retry_budget / 4):
                self.pause_xet()

    def pause_xet(self) -> None:
        with self._lock:
            if self._xet_paused_until is not None:
                return
            self._xet_paused_until, self._current = time.monotonic() + self._xet_pause, None
            self._xet_pause = min(2 * self._xet_pause, _LONGEST_XET_PAUSE_SECONDS)
        self.say("large files go over plain LFS for now, instead of Xet")

    def resume_xet_if_due(self) -> None:
        """For moments at which no finished transfer waits for its commit: a new worker would repeat it."""
        with self._lock:
            if self._xet_paused_until is None or time.monotonic() < self._xet_paused_until:
                return
            self._xet_paused_until = self._xet_failing_since = self._current = None
        self.say("large files go over Xet again")

    def _note(self, news: Frame) -> None:
        match news:
            case Moved(size=size):
                self._progress.moved(size)
            case Window():
                (self._download_pace if news.is_for_downloads else self._api_pace).note(news)
            case Exchange(host=host, status=status) if status and host not in self._hosts_heard:
                self._hosts_heard.append(host)
