"""What a command prints last agrees with its exit code, and a quiet job prints next to nothing."""

import sys

import pytest

from tests.rounds.reader import one_worker  # noqa: F401
from tests.support import everything

pytestmark = [pytest.mark.hub, pytest.mark.rules]


def test_only_a_pass_says_that_the_machine_may_go(hub, pod):
    machine = pod({"a.json": b"1"}, artifacts=everything(files="*.json"))
    assert "may be deleted" in machine.cli("apply").stdout.splitlines()[-2]
    machine.write({"stray.txt": b"1"})
    printed = machine.cli("apply").stdout
    assert printed.splitlines()[-2].startswith("Keep this machine")
    assert ("may be deleted" in printed, "state: complete" in printed) == (False, False)


def test_a_root_that_never_comes_is_announced_once_and_quiet_passes_are_silent(hub, pod, monkeypatch):
    monkeypatch.setattr("uploader.job.supervisor._ROOT_DUE_SECONDS", 0)
    machine = pod()
    notified = machine.folder / "notified"
    job = f"import os, time\nwhile not os.path.exists({str(notified)!r}): time.sleep(0.05)\ntime.sleep(1)"
    notify = f"""sh -c 'echo "$0" >> {notified}'"""
    machine.run("run", [sys.executable, "-c", job], every=0.1, notify_cmd=notify, expect=4)
    assert notified.read_text().count(f"is not being saved: {machine.root}") == 1
    assert len(machine.said) == len(set(machine.said))


def test_locate_says_what_became_of_a_removed_file(hub, pod):
    machine = pod({"a.json": b"1", "b.json": b"2"})
    machine.apply()
    machine.run("remove", only=["a.json"], reason="a bug", yes=True)
    [problem] = machine.run("locate", "a.json", expect=4).problems
    assert (problem.path, "a bug" in problem.message) == ("a.json", True)
