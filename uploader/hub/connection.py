"""Keeps a worker process at hand, and makes calls through it with deadlines and retries."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

from uploader.hub.failures import HubFailure, Kind
from uploader.hub.messages import Window
from uploader.hub.process import Worker
from uploader.hub.retry import Pace, RetryBudget
from uploader.progress import Progress

_XET_FAILURES_TOLERATED = 1


class Connection:
    """One for each command or session. A worker that has died or frozen is replaced at the next call."""

    def __init__(
        self, environment: Mapping[str, str], retry_budget: float, stall_timeout: float, progress: Progress
    ) -> None:
        self._environment = dict(environment)
        self._retry_budget = retry_budget
        self._stall_timeout = stall_timeout
        self._progress = progress
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._workers: list[Worker] = []
        self._current: Worker | None = None
        self._api_pace, self._download_pace = Pace(), Pace()
        self._xet_failures = 0
        self.worker()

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
                self._current = Worker(
                    self._environment, self._stall_timeout, self._progress.moved, self._note_window
                )
                self._workers = [*(worker for worker in self._workers if worker.is_alive), self._current]
            return self._current

    def new_budget(self, at_most: float | None = None) -> RetryBudget:
        budget = self._retry_budget if at_most is None else min(at_most, self._retry_budget)
        return RetryBudget(budget, self._stopped, self._progress.say)

    def once(self, doing: str, name: str, *arguments: object, worker: Worker | None = None) -> Any:
        """Call the worker's function `name` with no retry. `doing` opens the text of a failure."""
        pace = self._download_pace if name in ("read", "download") else self._api_pace
        try:
            with pace.admit(self.new_budget(), is_brief=worker is None):
                return (worker or self.worker()).call(name, *arguments)
        except HubFailure as failure:
            failure.doing = doing
            raise

    def call(
        self,
        doing: str,
        name: str,
        *arguments: object,
        done: Callable[[], object] = lambda: None,
        unless: Kind | None = None,
    ) -> Any:
        """Retry a call that is safe to repeat, `unless` it fails so. A change in `done` is progress."""
        budget, reached = self.new_budget(), done()
        while True:
            try:
                return self.once(doing, name, *arguments)
            except HubFailure as failure:
                if failure.kind is unless:
                    raise
                if reached != (reached := done()):
                    budget.renew()
                budget.wait_out(failure)

    def note_transfer_failure(self, failure: HubFailure) -> None:
        """After a stall or repeated failures of Xet, go on over plain LFS, which takes a new process."""
        self._xet_failures += failure.kind is Kind.XET_FAILED
        is_hopeless = failure.stood_still or self._xet_failures > _XET_FAILURES_TOLERATED
        with self._lock:
            is_disabled = self._environment.get("HF_HUB_DISABLE_XET", "").upper() in (
                "1",
                "ON",
                "YES",
                "TRUE",
            )
            if is_hopeless and not is_disabled:
                self._environment["HF_HUB_DISABLE_XET"] = "1"
                self._current = None
                self._progress.say("large files go over plain LFS from here on, instead of Xet")

    def _note_window(self, window: Window) -> None:
        (self._download_pace if window.is_for_downloads else self._api_pace).note(window)
