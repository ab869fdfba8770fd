"""A job runs under `run` as it would alone, and exit 0 needs a quiet disk."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from tests.disk.helpers import mapped
from tests.rounds.reader import one_worker  # noqa: F401
from tests.rounds.test_mid_run import CHECKPOINTS, checkpoint, settled
from tests.rounds.test_run import run, start
from tests.support import before, data_files, everything, named, tensor, tree
from uploader.disk.open_files import OpenFiles

pytestmark = [pytest.mark.hub, pytest.mark.sweep]

LOG = {"artifacts": [{"name": "log", "files": "train.log", "live": True}, *everything(count={"min": 0})]}


def signalled(process, number=signal.SIGTERM):
    assert process.stdout.readline() == "\n"
    process.send_signal(number)
    return process.communicate(timeout=100)[0]


def in_a_shell(machine, line, *words):
    """In the line, the shell's arguments are uploader with these words."""
    command = ["bash", "-o", "pipefail", "-c", line, "bash", sys.executable, "-m", "uploader", *words]
    environment = os.environ | {"XDG_CACHE_HOME": str(machine.cache)}
    machine.root.mkdir(exist_ok=True)
    return subprocess.run(command, cwd=machine.folder, env=environment, capture_output=True, timeout=100)


def test_a_jobs_workers_live_to_see_it_save_and_a_flood_counts_once(hub, pod):
    script = """
        worker, signals = subprocess.Popen(["sleep", "60"]), []
        on_signal(lambda: signals.append(1))
        print(flush=True)
        until(lambda: signals)
        time.sleep(0.7)
        write("saved", f"{worker.poll()} {len(signals)}".encode())
        worker.kill()
    """
    process = start(pod(), script)
    process.stdout.readline()
    while process.poll() is None:
        process.terminate()
        time.sleep(0.05)
    process.communicate()
    assert (process.returncode, hub.read("lab/data", "r/saved")) == (143, b"None 1")


def test_a_save_that_the_job_finishes_after_the_signal_is_sent_and_so_is_all_of_a_log(hub, pod):
    machine = pod(checkpoint(1), artifacts=[CHECKPOINTS, LOG["artifacts"][0]])
    script = f"""
        signals = []
        on_signal(lambda: signals.append(1))
        write("train.log", b"1%\\r2%")
        write("checkpoint-2/state.json", b"2")
        with open("out/checkpoint-2/w.bin", "wb") as file:
            print(flush=True)
            until(lambda: signals)
            time.sleep(0.05)
            file.write({tensor(2)!r})
        sys.exit(143)
    """
    signalled(start(machine, script))
    assert pod().fetched(unfinished=True) == checkpoint(2) | {"train.log": b"1%\r2%"}


def test_a_job_that_ends_on_a_schedulers_hint_is_resumed(hub, pod):
    script = """
        if os.path.exists("out/state"):
            write("state", b"finished")
        else:
            on_signal(lambda: (write("state"), sys.exit(0)), signal.SIGUSR1)
            print(flush=True)
            until(lambda: False)
    """
    machine = pod()
    process = start(machine, script, "--json", "--resume")
    result = json.loads(signalled(process, signal.SIGUSR1))
    assert (process.returncode, result["state"], result["released"]) == (128 + signal.SIGUSR1, "open", False)
    assert (run(machine, script, resume=True).released, pod().fetched()) == (True, {"state": b"finished"})


def test_a_hint_long_before_the_end_means_nothing(hub, pod):
    script = """
        on_signal(lambda: write("state"), signal.SIGUSR2)
        os.kill(os.getppid(), signal.SIGUSR2)
        until(lambda: os.path.exists("out/state"))
        time.sleep(0.6)
    """
    assert run(pod(), script, grace=0.3, every=600).released


def test_a_hint_before_the_command_starts_ends_the_run(hub, pod):
    machine = pod()
    before(hub, "commit", lambda: (process.send_signal(signal.SIGUSR1), time.sleep(0.3)))
    process = start(machine, "write('x')")
    process.communicate(timeout=100)
    assert (process.returncode, machine.root.exists()) == (128 + signal.SIGUSR1, False)


def test_the_status_is_known_where_sigchld_is_ignored(hub, pod):
    earlier = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        result = run(pod(), "write('x'); exit(3)", expect=8)
        assert signal.getsignal(signal.SIGCHLD) is signal.SIG_IGN
    finally:
        signal.signal(signal.SIGCHLD, earlier)
    assert (result.command_exit, result.state) == (3, "failed")


def test_a_child_that_still_computes_keeps_the_pod_even_if_it_has_left_all_behind(hub, pod):
    machine = pod()
    script = """
        write("x")
        busy = "import os, time\\nwhile not os.path.exists('done') and time.process_time() < 60: pass"
        subprocess.Popen([sys.executable, "-c", busy], start_new_session=True, env={})
        time.sleep(0.5)
    """
    result = run(machine, script, expect=4, grace=1, every=600)
    (machine.folder / "done").touch()
    assert (named(result, "still-running"), result.released, data_files(hub)) == ([None], False, ["r/x"])


def test_a_file_that_is_open_is_sent_but_not_confirmed(hub, pod):
    machine = pod({"rows.jsonl": b"1\n", "other": b""})
    with open(machine.root / "rows.jsonl", "ab") as file:
        file.write(b"2\n")
        [problem] = machine.apply(expect=4).problems
        assert (problem.kind, f"({os.getpid()})" in problem.message) == ("still-open", True)
        assert pod().verify(expect=7).state == "failed"
    assert (machine.apply().state, pod().fetched()) == ("complete", tree(machine.root))


def test_a_file_that_is_opened_during_the_pass_is_not_confirmed(hub, pod):
    machine, opened = pod({"rows.jsonl": b"1\n"}), []
    before(hub, "commit", lambda: opened.append(os.open(machine.root / "rows.jsonl", os.O_WRONLY)))
    assert named(machine.apply(expect=4, delete=True), "still-open") == ["rows.jsonl"]
    os.close(*opened)
    assert tree(machine.root) == {"rows.jsonl": b"1\n"}


def test_a_write_through_a_mapping_that_cannot_be_seen_is_sent_by_the_last_pass(hub, pod, monkeypatch):
    monkeypatch.setattr(OpenFiles, "look", lambda *arguments: OpenFiles("hidden", hides_neighbours=True))
    machine = pod({"array.npy": bytes(4096)})
    with mapped(machine.root / "array.npy") as memory:
        assert (settled(machine).sent_files, settled(machine).sent_files) == (1, 0)
        memory[2] = 2
    assert (machine.apply().sent_files, pod().fetched()) == (1, tree(machine.root))


@pytest.mark.parametrize(
    "line",
    [
        '"$@" 2>&1 | tee out/train.log',
        '"$@" 2>&1 | cat | tee -a out/train.log',
        'exec &> out/train.log; "$@"; exit',
    ],
)
def test_our_own_log_keeps_no_pod_and_loses_no_line_on_a_new_one(hub, pod, line):
    command = ["sh", "-c", "cat ../part; ! grep -q first ../part"]
    for part, code in (("first", 8), ("second", 0)):
        machine = pod(**LOG)
        (machine.folder.parent / "part").write_text(f"{part} line\n" * 9999)
        done = in_a_shell(machine, line, "run", "artifacts.yaml", "--resume", "--", *command)
        assert done.returncode == code, (machine.root / "train.log").read_text()[-2000:]
    lines = pod(**LOG).fetched()["train.log"].splitlines()
    assert [line for line in lines if line.endswith(b" line")] == [b"first line"] * 9999 + [
        b"second line"
    ] * 9999


@pytest.mark.parametrize("line", ['"$@" > out/not_live', '"$@" 2>&1 | grep -v x | tee out/train.log'])
def test_a_log_that_would_keep_the_pod_keeps_the_command_from_starting(hub, pod, line):
    machine = pod(**LOG)
    done = in_a_shell(machine, line, "run", "artifacts.yaml", "--", "touch", "started")
    assert (done.returncode, (machine.folder / "started").exists()) == (4, False)


def test_our_own_log_is_not_confirmed_while_another_process_has_it(hub, pod):
    machine = pod({"train.log": b""}, **LOG)
    with (
        open(machine.root / "train.log", "ab") as log,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=log),
    ):
        assert machine.cli("apply", stderr=log).returncode == 4


def test_a_result_beside_the_root_keeps_the_pod(hub, pod, monkeypatch):
    machine = pod({"raw_completions.json": b"1"})
    (machine.folder / "input_completions.json").touch()
    monkeypatch.chdir(machine.folder)
    time.sleep(0.05)
    script = "write('../eval/raw_completions.json'); write('../eval/notes.json')"
    result = run(machine, script, expect=4, every=600)
    assert named(result, "outside-root") == [str(machine.folder / "eval/raw_completions.json")]
    assert (result.released, data_files(hub)) == (False, ["r/raw_completions.json"])
    assert not run(machine, "", expect=4, every=600, take_over=True).released
    machine.declare(always_upload=["!eval/raw_completions.json"])
    assert run(machine, "", every=600).released
