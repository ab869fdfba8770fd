import heapq
import random
import threading

import pytest

from uploader.hub import retry
from uploader.hub.failures import HubFailure, Kind


def requests_for_each_commit(writers, commits_each):
    """Writers that start at once, on a Hub that takes 1 s for a commit and refuses others meanwhile."""
    waits = []
    budgets = [retry.RetryBudget(3900, threading.Event(), lambda line: None) for _ in range(writers)]
    for budget in budgets:
        budget.sleep = waits.append
    due = [(0.0, writer, commits_each) for writer in range(writers)]
    busy_until, sent = 0.0, 0
    while due:
        now, writer, left = heapq.heappop(due)
        sent += 1
        if now < busy_until:
            budgets[writer].wait_out(HubFailure(Kind.CONTENDED, "", commit_seconds=retry.commit_seconds(0)))
            heapq.heappush(due, (now + waits.pop(), writer, left))
            continue
        busy_until = now + 1
        budgets[writer].renew()
        if left > 1:
            heapq.heappush(due, (busy_until + 0.1, writer, left - 1))
    return sent / (writers * commits_each)


@pytest.mark.parametrize("commits_each", [1, 5])
def test_sixteen_writers_need_at_most_three_requests_for_each_commit(monkeypatch, commits_each):
    monkeypatch.setattr(retry, "random", random.Random(0))
    assert max(requests_for_each_commit(16, commits_each) for _ in range(100)) <= 3
