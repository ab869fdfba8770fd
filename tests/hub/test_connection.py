import gc
import logging
import re
import time
from types import SimpleNamespace

import pytest

from tests.hub.support import DATA, commit, failure_of, from_disk, in_memory, publish, stage
from tests.support import PROJECT, refuse, requests, tensor
from uploader.hub import connection
from uploader.sandbox import Reply

pytestmark = [pytest.mark.hub, pytest.mark.client]


@pytest.fixture
def clock(monkeypatch):
    """The connection's own clock, which moves only when `now` is changed."""
    clock = SimpleNamespace(now=1.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(connection, "time", clock)
    return clock


def test_xet_outlasts_bad_moments_and_comes_back_after_an_outage(hub, xet, connect, tmp_path, clock, caplog):
    caplog.set_level(logging.DEBUG, "uploader")
    client, seeds = connect(retry_budget=3900), iter(range(100))

    def fail_for(seconds):
        draft = from_disk(tmp_path, "w.bin", tensor(next(seeds)))
        refuse(hub, "xet-xorb", Reply.gateway(503), None)
        for passed in (0, seconds / 2, seconds / 2):
            clock.now += passed
            failure_of(stage, client, draft)
        hub.intercept = None

    def goes_by_xet():
        hub.requests.clear()
        commit(client, from_disk(tmp_path, "w.bin", tensor(next(seeds))))
        return not requests(hub, "lfs-put")

    for _ in range(2):
        fail_for(connection.XET_PATIENCE_SECONDS - 2)
        assert goes_by_xet()
    fail_for(connection.XET_PATIENCE_SECONDS)
    assert not goes_by_xet()
    clock.now += connection.XET_PAUSE_SECONDS
    assert [goes_by_xet(), goes_by_xet()] == [False, True]
    events = re.findall(r"worker \d+ (started|ended)", caplog.text)
    assert (events.count("started"), events.count("ended")) == (3, 2)


def test_a_replaced_worker_stays_until_its_commit_is_sent(hub, xet, connect):
    client = connect()
    prepared = stage(client, in_memory({"a": b"1"}))
    client.connection.pause_xet()
    client.look(DATA)
    publish(client, prepared)
    client.look(DATA)
    assert (hub.read("lab/data", "a"), prepared.worker.is_alive) == (b"1", False)


# Lets the test ask the worker what it holds.
CENSUS = """
import sys
sys.path[:0] = [{project!r}]
from uploader.hub.worker import calls, commits, transfers
transfers._MOST_TRANSFERS_REMEMBERED = 2
calls.held = lambda: (len(commits._prepared), len(transfers._transferred))
"""


def test_commits_that_are_never_sent_leave_nothing_to_pile_up(hub, connect, tmp_path):
    client = connect(startup=CENSUS.format(project=str(PROJECT)))
    forgotten = [stage(client, from_disk(tmp_path, f"{seed}.bin", tensor(seed))) for seed in range(4)]
    worker = client.connection.worker()
    assert worker.call("held") == (4, 2)
    forgotten.clear()
    gc.collect()
    deadline = time.monotonic() + 30
    while (held := worker.call("held")) != (0, 2) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert (held, worker.is_idle, requests(hub, "commit")) == ((0, 2), True, [])
