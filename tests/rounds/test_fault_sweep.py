"""Fail a round with text, LFS and an overflow at every request in turn, and run it again."""

import itertools
import threading

import pytest

from tests.rounds.reader import one_worker  # noqa: F401
from tests.support import assert_each_in_one_repo, assert_true_record, leave_room, record_files, tensor, texts
from uploader.sandbox import Reply

pytestmark = [pytest.mark.hub, pytest.mark.sweep]

FILES = texts(2, "fits") | texts(3, "spills") | {"spills/w.safetensors": tensor(1)}
# What a clean run of FILES takes on any client; the last test keeps this honest.
REQUESTS = 49


def kill(process, proceed):
    proceed()
    process.kill()
    process.wait()


def fail_at(hub, number, fault):
    counter, hit = itertools.count(), threading.Event()

    def intercept(request, proceed):
        if next(counter) != number:
            return proceed()
        hit.set()
        return fault(proceed)

    hub.intercept = intercept
    return hit


@pytest.mark.parametrize("number", range(REQUESTS))
@pytest.mark.parametrize("fault", ["refused", "reply lost", "killed"])
def test_the_same_command_finishes_the_job(hub, pod, fault, number):
    leave_room(hub, 4)
    machine = pod(FILES)
    if fault == "killed":
        hit = fail_at(hub, number, lambda proceed: kill(process, proceed))
        process = machine.start("apply")
        process.communicate(timeout=60)
        has_passed = process.returncode == 0
    else:
        hit = fail_at(
            hub, number, lambda proceed: Reply.gateway(503) if fault == "refused" else proceed() and None
        )
        # Odd requests get no retry, so that both ways out of a failure are swept.
        result = machine.apply(expect=None, retry_budget=0 if number % 2 == (fault == "refused") else 20)
        assert result.exit_code in (0, 5)
        has_passed = result.exit_code == 0
    assert hit.is_set()
    if has_passed:
        assert_true_record(hub, machine, FILES)

    hub.intercept = None
    assert machine.apply().commits == 0 or not has_passed
    assert_true_record(hub, machine, FILES)
    assert_each_in_one_repo(hub)
    assert any(b'"spread"' in hub.read("lab/data", path) for path in record_files(hub))
    sent = [path for _, repo in hub.repos() for commit in hub.commits(repo) for path in commit.added]
    assert sorted(path for path in sent if path.startswith(("r/fits", "r/spills"))) == sorted(
        f"r/{path}" for path in FILES
    )
    commits = [
        commit
        for _, repo in hub.repos()
        for commit in hub.commits(repo)[1:]
        if "several repos" not in commit.message
    ]
    assert all(
        len(commit.added) > 1 and any("/__uploader/" in path for path in commit.added) for commit in commits
    )


def test_the_sweep_reaches_every_request(hub, pod):
    leave_room(hub, 4)
    pod(FILES).apply()
    assert len(hub.requests) == REQUESTS
