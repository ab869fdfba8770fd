"""`apply --settled` and `apply --deadline`."""

import mmap
import shutil
import threading
import time

import pytest

from tests.rounds.reader import one_worker  # noqa: F401
from tests.support import (
    MODELS,
    OVERFLOWING,
    before,
    data_files,
    everything,
    fake_token,
    named,
    on,
    requests,
    tensor,
    texts,
)
from uploader.hub.process import Worker
from uploader.idle.alerts import DEADLINE_SECONDS
from uploader.upload.queue import FULL_SIZE

pytestmark = [pytest.mark.hub, pytest.mark.rules]

CHECKPOINTS = {
    "name": "checkpoints",
    "files": "checkpoint-*/",
    "each": {"dir": "checkpoint-*", "has": ["w.bin", "state.json"]},
    "keep_last": {"dir": "checkpoint-*", "count": 1},
}


def checkpoint(step):
    return {f"checkpoint-{step}/w.bin": tensor(step), f"checkpoint-{step}/state.json": b"%d" % step}


def settled(machine, **options):
    return machine.apply(**{"settled": True, "settle": 0} | options)


def test_it_sends_what_has_settled_and_passes_over_the_rest(hub, pod):
    files = {"d/done": b"1", "d/open": b"2", "d/mapped": b"3", "d/leak": fake_token().encode(), "stray": b"4"}
    machine = pod(files, artifacts=[{"name": "d", "files": "d/", "expect": ["d/later"]}])
    assert (settled(machine, settle=600).left_files, requests(hub, "commit")) == (5, [])
    with open(machine.root / "d/mapped", "r+b") as file:
        mapping = mmap.mmap(file.fileno(), 0)
    with open(machine.root / "d/open", "ab"), mapping:
        result = settled(machine)
        assert settled(machine).commits == 0
    assert (result.scope, result.state, result.complete, result.left_files) == ("settled", "open", False, 4)
    assert {(w.kind, w.path) for w in result.warnings} == {("secret", "d/leak"), ("undeclared", "stray")}
    assert (data_files(hub), machine.statuses()["d/open"]) == (["r/d/done"], "pending")
    for flags in ({"delete": True}, {"overwrite": True}, {"require": "d"}, {"settle": -1}):
        settled(machine, expect=2, **flags)


@pytest.mark.parametrize("pack", [False, True])
def test_what_it_sends_may_be_replaced_until_another_pass_confirms_it(hub, pod, pack):
    keys = {"artifacts": everything(pack=pack)}
    machine = pod({"x": b"1", "y": b"1"}, **keys)
    settled(machine)
    machine.write({"x": b"2"})
    settled(machine)
    resumed = pod({"x": b"3", "y": b"1"}, **keys)
    result = resumed.apply()
    assert (result.sent_files, result.commits, result.state, resumed.apply().commits) == (
        1,
        1 + pack,
        "complete",
        0,
    )
    machine.write({"y": b"other"})
    assert named(settled(machine, expect=6), "other-attempt") == [None]
    resumed.write({"y": b"other"})
    assert named(settled(resumed, expect=6), "conflict") == ["y"]
    assert pod(**keys).fetched() == {"x": b"3", "y": b"1"}


def test_a_strangers_bytes_over_a_provisional_file_are_not_replaced(hub, pod):
    machine = pod({"x": b"1"})
    settled(machine)
    hub.put("lab/data", {"r/x": b"theirs"})
    assert named(machine.apply(expect=6), "conflict") == ["x"]


@pytest.mark.parametrize("repos", [OVERFLOWING, MODELS], ids=["dataset", "model"])
def test_a_checkpoint_goes_whole_or_not_at_all_and_only_then_retires_the_last(hub, pod, repos, monkeypatch):
    monkeypatch.setattr("uploader.upload.sender.TEXT_WAITS_SECONDS", 0)
    keys = {"repos": repos, "artifacts": [CHECKPOINTS], "discard": [{"files": "**/*.pt", "reason": "state"}]}
    machine, (spec,) = pod(checkpoint(1), **keys), repos.values()

    def on_the_hub():
        return {path.split("/")[1] for path in data_files(hub, spec["id"], spec.get("type", "dataset"))}

    assert settled(machine).commits == 1
    machine.write({"checkpoint-2/w.bin": tensor(2)})
    assert settled(machine).commits == 0
    machine.write(checkpoint(2) | {"checkpoint-2/optimizer.pt": tensor(9)})
    with open(machine.root / "checkpoint-2/optimizer.pt", "ab"):
        assert settled(machine).commits == 0
    before(hub, "preupload", lambda: machine.write({"checkpoint-2/w.bin": tensor(3)}))
    assert (settled(machine).commits, on_the_hub()) == (0, {"checkpoint-1"})
    assert (len(settled(machine).removed), on_the_hub()) == (2, {"checkpoint-2"})


def test_a_checkpoint_above_the_bound_on_transfers_is_still_one_commit(hub, pod, monkeypatch):
    monkeypatch.setattr("uploader.upload.queue.FULL_SIZE", FULL_SIZE._replace(lfs_bytes=4000))
    files = checkpoint(1) | {f"checkpoint-1/ranks/{n}.bin": tensor(10 + n) for n in range(3)}
    assert settled(pod(files, artifacts=[CHECKPOINTS])).commits == 1


def test_a_live_file_goes_as_a_snapshot_and_has_to_hold_still_in_any_other_pass(hub, pod):
    keys = {"artifacts": everything(live=True, pack=True)}
    machine = pod({"metrics.jsonl": b"1\n2\n3", "events": tensor(1), "no_line_yet": b"1"}, **keys)
    with open(machine.root / "metrics.jsonl", "ab", buffering=0) as log:
        before(hub, "preupload", lambda: log.write(b"3\n4"))
        settled(machine, settle=600)
        assert pod(**keys).fetched(unfinished=True) == {"metrics.jsonl": b"1\n2\n", "events": tensor(1)}
        settled(machine, settle=600)
        assert (hub.read("lab/data", "r/metrics.jsonl"), settled(machine).commits) == (b"1\n2\n33\n", 0)
        before(hub, "preupload", lambda: log.write(b"4"))
        assert named(machine.apply(expect=4), "changed") == ["metrics.jsonl"]
    machine.apply()
    assert (settled(machine).commits, hub.read("lab/data", "r/metrics.jsonl")) == (0, b"1\n2\n33\n44")


def test_a_snapshot_does_not_fill_the_disk(hub, pod, monkeypatch):
    machine, usage = (
        pod({"log": b"1\n" * 100, "x": b""}, artifacts=everything(live=True)),
        shutil.disk_usage("/"),
    )
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=300))
    assert [(w.kind, w.path) for w in settled(machine).warnings] == [("local-write", "log")]
    assert (data_files(hub), machine.apply().sent_files) == ([], 2)


def test_mirror_waits_for_the_file_that_replaces_the_others(hub, pod):
    machine = pod({"db/main": b"1", "db/wal": b"2", "db/other": b"3"}, artifacts=everything(mirror=True))
    settled(machine)
    (machine.root / "db/wal").unlink()
    with open(machine.root / "db/main", "ab"):
        assert settled(machine).removed == []
    assert settled(machine).removed == ["db/wal"]


@pytest.mark.parametrize("with_text", [True, False])
def test_a_deadline_sends_the_smallest_first_and_leaves_an_open_round(hub, pod, monkeypatch, with_text):
    monkeypatch.setattr("uploader.upload.send_order._FIRST_WAVE_BYTES", 5000)
    monkeypatch.setattr("uploader.upload.send_order._SHARE_OF_TIME_LEFT", 0)
    machine = pod(texts(1, "earlier"))
    machine.apply()
    small = {"small/w.bin": tensor(1)} | texts(2, "huge") if with_text else {}
    machine.write(small | {"huge/w.bin": tensor(2, 90_000), "larger/w.bin": tensor(3, 99_000)})
    over, stuck = threading.Event(), threading.Event()
    # The shared worker waits for a request that is under way, where a real one would be killed.
    monkeypatch.setattr("uploader.hub.connection.Worker", Worker)
    on(
        hub,
        "lfs-put",
        lambda request, proceed: stuck.set() or (over.wait(60) and None),
        when=lambda r: r.body_size > 50_000,
    )
    # The deadline falls as soon as the large transfer hangs, however slow this machine is.
    monkeypatch.setattr("uploader.upload.making._is_out_of_time", lambda ends_at, fates: stuck.is_set())
    result = machine.apply(expect=5, deadline=600)
    over.set()
    assert (result.problems[0].kind, result.sent_files, result.left_files) == ("deadline", len(small), 2)
    assert data_files(hub) == sorted(f"r/{path}" for path in small | texts(1, "earlier"))
    assert pod().verify(expect=7).state == "open"
    stuck.clear()
    assert machine.apply(deadline=600).state == "complete"


def test_a_deadline_neither_divides_a_folder_in_mid_run_nor_takes_one_that_is_cut_short(hub, pod):
    artifacts = [{key: value for key, value in CHECKPOINTS.items() if key != "keep_last"}]
    machine = pod(checkpoint(1), artifacts=artifacts)
    assert settled(machine, deadline=600).commits == 1
    machine.write(checkpoint(2) | {"checkpoint-2/w.bin": b"PK\x03\x04 cut short"})
    assert named(machine.apply(expect=4, deadline=600), "torn") == sorted(checkpoint(2))


def test_a_deadline_ends_a_run_whose_hub_and_notifier_never_answer(hub, pod):
    over = threading.Event()
    on(hub, "repo-info", lambda request, proceed: over.wait(100) and None, None)
    machine, began = pod(texts(1)), time.monotonic()
    done = machine.cli("apply", "--deadline", 2, "--notify-cmd", "sh -c 'sleep 100'")
    over.set()
    assert (done.returncode, "error[deadline]" in done.stdout) == (5, True)
    assert time.monotonic() - began < DEADLINE_SECONDS, "it waited for the Hub, or for the notifier"
