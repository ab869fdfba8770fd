"""Fail a round at every request of a multipart LFS transfer in turn, and run it again."""

import itertools

import pytest

from tests.rounds.test_fault_sweep import fail_at, kill
from tests.support import assert_true_record, tensor, texts
from uploader.sandbox import Reply

pytestmark = [pytest.mark.hub, pytest.mark.sweep]

PARTS = 3


def is_transfer(request):
    """A part, or the call that joins them. The first sweep has the batch call and the closing check."""
    return request.kind in ("lfs-put", "lfs-verify") and request.path.startswith("/storage/")


def fail_transfer_at(hub, number, fault):
    hit, counted = fail_at(hub, number, fault), hub.intercept
    hub.intercept = lambda request, proceed: counted(request, proceed) if is_transfer(request) else proceed()
    return hit


def apply_with_fault(hub, machine, fault, number):
    """Whether the transfer had a request of that number, and whether the run passed."""
    if fault == "killed":
        hit = fail_transfer_at(hub, number, lambda proceed: kill(process, proceed))
        process = machine.start("apply")
        process.communicate(timeout=60)
        return hit.is_set(), process.returncode == 0
    hit = fail_transfer_at(
        hub, number, lambda proceed: Reply.gateway(503) if fault == "refused" else proceed() and None
    )
    # Each request gets a retry under one fault and none under the other, so that both ways out are swept.
    may_retry = number % 2 != (fault == "refused")
    result = machine.apply(expect=None, retry_budget=20 if may_retry else 0)
    assert result.exit_code in ((0,) if may_retry else (0, 5))
    return hit.is_set(), result.exit_code == 0


@pytest.mark.parametrize("fault", ["refused", "reply lost", "killed"])
def test_the_same_command_finishes_a_multipart_transfer(hub, pod, fault):
    hub.multipart_from = hub.part_size = len(tensor(0)) // PARTS + 1
    # Each turn is a new round with new bytes. The first turn whose fault is never reached ends the sweep.
    for number in itertools.count():
        files = texts(1) | {"w.safetensors": tensor(number)}
        machine = pod(files, round=f"r{number}")
        hub.requests.clear()
        was_hit, has_passed = apply_with_fault(hub, machine, fault, number)
        if has_passed:
            assert_true_record(hub, machine, files)
        if not was_hit:
            break

        hub.intercept = None
        assert machine.apply().commits == 0 or not has_passed
        assert_true_record(hub, machine, files)
        commits = [commit for commit in hub.commits("lab/data") if f"r{number}/w.safetensors" in commit.added]
        assert len(commits) == 1
        assert any("/__uploader/" in path for commit in commits for path in commit.added)

    assert has_passed
    swept = [request.kind for request in hub.requests if is_transfer(request)]
    assert swept == ["lfs-put"] * PARTS + ["lfs-verify"]
    assert number == len(swept)
