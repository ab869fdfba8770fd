"""What counts as a job's code."""

import os
import subprocess

import pytest

from uploader.disk.roots import Roots
from uploader.job.code import code_of
from uploader.manifest.load import load_manifest

TRACKED = ("lib.py", "data.csv", "out/tracked.py")


@pytest.fixture
def folder(pod, monkeypatch):
    machine = pod({"a": b""})
    monkeypatch.chdir(machine.folder)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    return machine.folder


def code(folder, *argv):
    said = []
    digests = code_of(argv, load_manifest(folder), Roots.of(folder / "out").resolved(), said.append)
    assert said == []
    return digests


def git(*arguments):
    identity = ["-c", "user.name=pod", "-c", "user.email=pod@example.com"]
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("argv", "file", "is_code"),
    [
        (["python", "train.py"], "train.py", True),
        (["python", "-m", "lab.train"], "lab/train.py", True),
        (["train", "--config=conf/a.yaml"], "conf/a.yaml", True),
        (["sh", "-c", "python 'my train.py' > run.log"], "my train.py", True),
        (["sh", "-c", "python train.py > run.log"], "run.log", False),
        (["train", "rows.jsonl"], "rows.jsonl", False),
        (["train", "out/state.json"], "out/state.json", False),
        (["python", "train.py"], "unnamed.py", False),
    ],
)
def test_the_scripts_and_configurations_that_the_command_names(folder, argv, file, is_code):
    (folder / file).parent.mkdir(exist_ok=True)
    (folder / file).write_text("before")
    before = code(folder, *argv)
    (folder / file).write_text("after")
    assert (code(folder, *argv) != before) == is_code


@pytest.mark.parametrize(
    ("file", "is_code"),
    [
        ("lib.py", True),
        ("data.csv", True),
        ("out/tracked.py", False),
        ("untracked.py", False),
        ("artifacts.yaml", False),
    ],
)
def test_the_content_of_tracked_files_whether_or_not_it_is_committed(folder, file, is_code):
    for name in TRACKED:
        (folder / name).write_text("before\n")
    git("init")
    git("add", "artifacts.yaml", *TRACKED)
    git("commit", "-m", "first")
    before = code(folder, "train")
    with open(folder / file, "a") as edited:
        edited.write("\n# edited\n")
    after = code(folder, "train")
    assert (after != before) == is_code
    git("commit", "--allow-empty", "-am", "second")
    assert code(folder, "train") == after
