"""Every wait has an end, and a machine's oddities cost no more than seconds."""

import json
import os
import signal
import subprocess
import sys
import threading

import pytest

import uploader
from tests.support import before, everything, on, refuse, requests, tensor, tree
from uploader.disk import lock
from uploader.sandbox import Access, Reply

pytestmark = pytest.mark.hub

WEIGHTS = {"w.bin": tensor(1)}


@pytest.fixture
def stopped_reader(hub, pod, monkeypatch):
    """Starts a script on a reader's machine, and stops it in the middle of its download."""
    monkeypatch.setattr(lock, "SHORTEST_PATIENCE", 0.3)
    pod(WEIGHTS).apply()
    reader, is_downloading, processes = pod(), threading.Event(), []
    monkeypatch.setenv("XDG_CACHE_HOME", str(reader.cache))

    def stop():
        processes[0].send_signal(signal.SIGSTOP)
        is_downloading.set()

    def start(call):
        before(hub, "resolve", stop, when=lambda request: request.at_cdn)
        processes.append(
            subprocess.Popen([sys.executable, "-c", f"import uploader; {call}"], cwd=reader.folder)
        )
        assert is_downloading.wait(60)
        return reader

    yield start
    processes[0].kill()
    processes[0].wait()


def test_a_reader_goes_on_without_one_that_is_stopped(stopped_reader):
    reader = stopped_reader("uploader.fetch_file('artifacts.yaml', 'w.bin')")
    assert uploader.fetch_file(reader.manifest, "w.bin").read_bytes() == WEIGHTS["w.bin"]


def test_a_fetch_into_the_same_folder_names_the_one_that_is_stopped(stopped_reader):
    reader = stopped_reader("uploader.fetch('artifacts.yaml', 'to')")
    [problem] = reader.run("fetch", reader.folder / "to", expect=5).problems
    assert (problem.kind, problem.path) == ("locked", "w.bin")


def test_a_holder_that_lives_is_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "SHORTEST_PATIENCE", 0.5)
    monkeypatch.setattr(lock, "_PULSE_SECONDS", 0.02)
    waits = []
    with lock.lock_file(tmp_path / "lock") as holder, lock.lock_file(tmp_path / "lock") as waiter:
        assert holder.try_to_take()
        threading.Timer(1.2, holder.release).start()
        waiter.take(lambda: waits.append(1))
    assert waits == [1]


def startup(tmp_path, monkeypatch, code):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(code)
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))
    )


# As under gVisor: TCP_INFO has no byte counts, and each look at the clock costs its thread a tick of 10 ms.
COARSE_KERNEL = """
import socket, time
ticks = [0]
def process_time():
    ticks[0] += 0.01
    return ticks[0]
time.process_time, time.thread_time = process_time, lambda: ticks[0]
socket.socket.getsockopt = lambda self, level, option, size=0: bytes(size) if size else 0
"""


def test_a_request_that_hangs_ends_where_the_kernel_counts_coarsely(hub, pod, tmp_path, monkeypatch):
    startup(tmp_path, monkeypatch, COARSE_KERNEL)
    is_over = threading.Event()
    on(hub, "repo-info", lambda request, proceed: is_over.wait(60) and None, None)
    try:
        assert "stalled" in pod().verify(5, stall_timeout=1, retry_budget=0).problems[0].message
    finally:
        is_over.set()


# As on a frozen volume: reading works, and a write below FROZEN waits for ever.
FROZEN_VOLUME = """
import os, sys, time
def wait(event, arguments):
    is_write = event in ("os.mkdir", "os.rename") or event == "open" and arguments[2] & os.O_ACCMODE
    while is_write and str(arguments[0]).startswith(os.environ["FROZEN"]):
        time.sleep(1)
sys.addaudithook(wait)
"""


@pytest.mark.sweep
def test_a_frozen_volume_is_named_at_once_and_ends_the_pass(hub, pod, tmp_path, monkeypatch):
    machine = pod({"a": b"1"})
    startup(tmp_path, monkeypatch, FROZEN_VOLUME)
    monkeypatch.setenv("FROZEN", str(machine.folder))
    process = machine.start("apply", "--stall-timeout", 3)
    assert any("no answer from the disk" in line for line in process.stderr)
    assert process.poll() is None
    stdout, _ = process.communicate(timeout=100)
    assert (process.returncode, "Check the mount" in stdout) == (4, True)


@pytest.mark.client
def test_xet_has_a_cache_where_the_home_folder_cannot_be_written(hub, xet, pod, tmp_path, monkeypatch):
    (tmp_path / "no-folder").touch()
    monkeypatch.delenv("HF_HOME")
    monkeypatch.setenv("HOME", str(tmp_path / "no-folder"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    machine = pod(WEIGHTS)
    machine.cache = tmp_path / "no-folder/.cache"
    machine.apply()
    assert requests(hub, "xet-xorb")
    assert not requests(hub, "lfs-put")


def test_the_snapshot_of_a_pass_that_was_killed_is_cleared_by_the_next(hub, pod):
    machine = pod({"train.log": b"one\n"}, artifacts=everything(live=True))
    processes, is_killed = [], threading.Event()
    before(hub, "preupload", lambda: (processes[0].kill(), is_killed.set()))
    processes.append(machine.start("apply", "--settled"))
    processes[0].communicate(timeout=60)
    assert b"one\n" in tree(machine.cache / "uploader/scratch").values()
    machine.apply()
    assert [path.name for path in (machine.cache / "uploader/scratch").iterdir()] == ["in-use"]


def test_a_file_that_is_not_pushed_is_left(hub, pod):
    machine = pod(
        {"a": b"1", "b.svg": b"22"}, artifacts=everything(**{"except": "*.svg"}), in_git=[{"files": "*.svg"}]
    )
    result = machine.apply(4)
    assert (result.left_files, result.left_bytes) == (1, 2)


def test_an_organization_that_the_user_has_no_access_to_has_lost_nothing(hub, pod):
    machine = pod(WEIGHTS)
    machine.apply(delete=True)
    hub.tokens = {"a-test-token": Access("ada")}
    refuse(
        hub, "whoami", Reply.json({"name": "ada", "orgs": [{"name": "lab", "roleInOrg": "no_access"}]}), None
    )
    assert [problem.kind for problem in machine.verify(6).problems] == ["token"]


def test_an_exchange_of_tokens_that_is_refused_is_not_tried_again(hub, pod, monkeypatch):
    pytest.importorskip("huggingface_hub._oidc", reason="this client exchanges no tokens")
    monkeypatch.delenv("HF_TOKEN")
    monkeypatch.setenv("HF_OIDC_RESOURCE", "datasets/lab/data")
    monkeypatch.setenv("HF_OIDC_ID_TOKEN", "an-expired-identity")
    exchanges = refuse(hub, "other", Reply(400, json.dumps({"error": "invalid_grant"}).encode()), None)
    [problem] = pod().verify(6).problems
    assert (problem.kind, "invalid_grant" in problem.message) == ("token", True)
    assert {request.path for request in exchanges} == {"/oauth/token"}
