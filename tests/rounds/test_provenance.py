"""What made a round is in its records, and in `report` and `status`."""

import platform
import socket
import subprocess
import sys

import pytest

from tests.rounds.reader import one_worker, reader_of  # noqa: F401
from tests.support import fake_token

pytestmark = [pytest.mark.hub, pytest.mark.rules]
FILES = {"a.json": b"1"}


def job(machine, *arguments, code=0, **options):
    script = machine.folder / "train.py"
    script.write_text(
        f"import os; os.makedirs({str(machine.root)!r}, exist_ok=True)\n"
        f"open({str(machine.root / 'a.json')!r}, 'w').write('1'); exit({code})\n"
    )
    return machine.run("run", [sys.executable, str(script), *arguments], expect=None, **options)


def attempts(pod, machine):
    return reader_of(pod, machine).run("report", expect=None).to_json()["attempts"]


def everything_in(hub, repo):
    return b"".join(hub.read(repo, path) for path in hub.files(repo)).decode()


def on_the_path(tmp_path, monkeypatch, name, script):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")


@pytest.mark.parametrize("is_dirty", [False, True])
def test_an_attempt_records_its_commit_command_and_machine(hub, pod, tmp_path, monkeypatch, is_dirty):
    on_the_path(
        tmp_path, monkeypatch, "nvidia-smi", 'case "$1" in *=name) echo H100; echo H100;; *) exit 9;; esac'
    )
    machine = pod()
    monkeypatch.chdir(machine.folder)
    git = ["git", "-c", "user.name=n", "-c", "user.email=n@example.org"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "plan"]):
        subprocess.run([*git, *words], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    if is_dirty:
        machine.declare(scratch=False)
    assert job(machine, "--lr", "1e-4").exit_code == 0
    [attempt] = attempts(pod, machine)
    assert (attempt["state"], attempt["commit"], attempt["dirty"]) == ("finished", commit, is_dirty)
    assert (attempt["host"], attempt["gpus"]) == (socket.gethostname(), ["H100", "H100"])
    assert attempt["versions"]["python"] == platform.python_version()
    assert attempt["command"].endswith("train.py --lr 1e-4")
    assert "2020" < attempt["started"] <= attempt["ended"] == machine.run("status").rounds[0].last_upload
    markdown = machine.run("report").markdown
    assert (commit[:12] in markdown, "2 x H100" in markdown) == (True, True)


def test_a_failure_has_its_cause_and_a_rerun_keeps_the_story(hub, pod):
    first = pod()
    job(first, code=3)
    [row] = first.run("status").rounds
    assert (row.state, "3" in row.cause) == ("failed", True)
    second = pod()
    job(second, fresh=True)
    assert sorted(each["state"] for each in attempts(pod, second)) == ["finished", "replaced"]
    assert second.run("status").rounds[0].cause is None


def test_no_secret_of_the_command_is_recorded(hub, pod, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "0123456789abcdef" * 2 + "01234567")
    machine = pod()
    more = ['{"api_key": "in-a-json"}', "--secret-value", "behind-a-long-name"]
    secrets = [fake_token(), "open-sesame", "let-me-in", "0123456789abcdef" * 2 + "01234567"]
    job(
        machine,
        secrets[0],
        "--password",
        secrets[1],
        f"--api-key={secrets[2]}",
        f"id={secrets[3]}",
        *more,
        "--n=4",
    )
    secrets += ["in-a-json", "behind-a-long-name"]
    assert attempts(pod, machine)[0]["command"].endswith("--n=4")
    assert [secret for secret in secrets if secret in everything_in(hub, "lab/data")] == []


def test_a_public_repo_gets_no_command_and_no_host(hub, pod, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "pod-of-the-lab")
    hub.create_repo("lab/open", private=False)
    machine = pod(repos={"data": {"id": "lab/open", "private": False}})
    assert job(machine, "--idea=unpublished").exit_code == 0
    text = everything_in(hub, "lab/open")
    assert [word for word in ("unpublished", "train.py", "pod-of-the-lab") if word in text] == []
    [attempt] = attempts(pod, machine)
    assert (attempt["state"], attempt["command"], bool(attempt["started"])) == ("finished", None, True)


def test_provenance_that_cannot_be_had_fails_nothing_and_costs_no_commit(hub, pod, tmp_path, monkeypatch):
    on_the_path(tmp_path, monkeypatch, "nvidia-smi", "exit 9")
    machine, before = pod(FILES), len(hub.commits("lab/data"))
    assert machine.apply().warnings == []
    machine.apply()
    assert len(hub.commits("lab/data")) == before + 1
    [attempt] = attempts(pod, machine)
    assert (attempt["gpus"], attempt["command"], attempt["host"]) == ([], None, socket.gethostname())
