"""Lets all commands share one worker process, since starting one takes far longer than a command."""

import threading
from contextlib import contextmanager
from dataclasses import replace

from uploader.hub import connection
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.process import Worker


class Lease:
    """One command's use of the worker. Once it has ended, none of its requests is under way."""

    def __init__(self, worker):
        self._worker, self._end, self._calls = worker, None, 0
        self._changed = threading.Condition()
        self.tickets, self.drop = worker.tickets, worker.drop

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
            self._calls += 1
        try:
            return self._worker.call(name, *arguments)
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


@contextmanager
def shared_worker(monkeypatch, environment):
    worker = Worker(environment, 300, lambda news: None)
    monkeypatch.setattr(connection, "Worker", lambda *arguments, **options: Lease(worker))
    try:
        yield
    finally:
        worker.end(HubFailure(Kind.STOPPED, "the search is over"))
