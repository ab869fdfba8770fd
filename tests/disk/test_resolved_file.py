import os
import threading

import pytest

from uploader import UploaderError
from uploader.disk.resolved_file import ResolvedFile
from uploader.index.rows import Resolved


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr("uploader.watchdog._SHORTEST_DEADLINE", 0.1)
    return ResolvedFile(tmp_path / "resolved.json", "r", None, stall_timeout=0.1)


def test_a_write_that_freezes_ends_and_never_lands_later(file, tmp_path, monkeypatch):
    thawed, threads = threading.Event(), []

    def frozen(descriptor):
        threads.append(threading.current_thread())
        thawed.wait(60)

    monkeypatch.setattr(os, "fsync", frozen)
    [problem] = file.update(lambda previous: Resolved("r", "hub", "0" * 64))
    thawed.set()
    threads[0].join(60)
    assert (problem.exit_code, "gave no answer" in problem.message, os.listdir(tmp_path)) == (4, True, [])


def test_a_read_that_freezes_ends(file):
    os.mkfifo(file.path)
    with pytest.raises(UploaderError, match="while the resolved manifest was read"):
        file.load()
    assert [
        problem.exit_code for problem in file.update(lambda previous: Resolved("r", "hub", "0" * 64))
    ] == [4]
    os.close(os.open(file.path, os.O_WRONLY))
