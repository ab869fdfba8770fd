"""Lets all commands share one worker process, since starting one takes far longer than a command."""

import threading
from contextlib import contextmanager
from dataclasses import replace

from uploader.hub import connection
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.process import Worker

_NOT_FOR_THE_WORKER = ("XDG_CACHE_HOME", "PYTEST_CURRENT_TEST", "UPLOADER_MANIFESTS")


class Lease:
    """One command's use of the worker. Once it has ended, none of its requests is under way."""

    def __init__(self, worker, shared):
        self._worker, self._shared, self._end, self._calls = worker, shared, None, 0
        self._changed = threading.Condition()
        self.tickets = set()

    def drop(self, ticket):
        if ticket in self.tickets:
            self.tickets.discard(ticket)
            self._worker.tickets.add(ticket)
            self._worker.drop(ticket)

    @property
    def is_alive(self):
        return self._end is None

    @property
    def is_idle(self):
        return not self._calls and not self.tickets

    def call(self, name, *arguments):
        with self._changed:
            if self._end:
                raise replace(self._end)
            if name in self._shared.moment and self._shared.before_first_commit:
                self._changed.wait_for(lambda: not self._calls)
                # The lock holds all other calls of this command meanwhile.
                event, self._shared.before_first_commit = self._shared.before_first_commit, None
                if event:
                    event()
            self._calls += 1
        try:
            if name in ("prepare", "transfer_unhashed"):
                self._shared.uncommitted.append(name)
            outcome = self._worker.call(name, *arguments)
            if name == "send":
                self._shared.uncommitted.pop()
            return outcome
        finally:
            with self._changed:
                self._calls -= 1
                self._changed.notify_all()

    def end(self, failure):
        with self._changed:
            self._end = self._end or failure
            self._changed.wait_for(lambda: not self._calls)
        for ticket in list(self.tickets):
            self.drop(ticket)


class SharedWorker:
    """`before_first_commit` happens just before the next call that `moment` names."""

    def __init__(self, workers):
        self.workers, self.before_first_commit, self.moment = workers, None, ("send",)
        # A worker remembers such transfers, which the next test's Hub would not have.
        self.uncommitted = []

    def lease(self, environment, *arguments):
        """A worker reads its settings once, so each set of them has its own."""
        settings = frozenset(item for item in environment.items() if item[0] not in _NOT_FOR_THE_WORKER)
        if settings not in self.workers:
            self.workers[settings] = Worker(environment, 300, lambda news: None)
        return Lease(self.workers[settings], self)


@contextmanager
def shared_worker(monkeypatch, spare=None):
    """It takes its worker from `spare`, and leaves it there if nothing of this test remains in it."""
    shared = SharedWorker({} if spare is None else spare)
    monkeypatch.setattr(connection, "Worker", shared.lease)
    try:
        yield shared
    finally:
        are_clean = all(worker.is_alive and worker.is_idle for worker in shared.workers.values())
        has_used_xet = any("HF_HUB_DISABLE_XET" not in dict(settings) for settings in shared.workers)
        if spare is None or shared.uncommitted or has_used_xet or not are_clean or len(shared.workers) > 1:
            end_all(shared.workers)


def end_all(workers):
    while workers:
        _, worker = workers.popitem()
        worker.end(HubFailure(Kind.STOPPED, "the test is over"))
