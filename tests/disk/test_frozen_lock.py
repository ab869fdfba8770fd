import fcntl
import threading

import pytest

from uploader.disk.turns import Turn


@pytest.mark.parametrize("frozen", ["acquire", "release"])
def test_a_frozen_volume_holds_up_no_work_and_leaves_no_lock(tmp_path, monkeypatch, frozen):
    monkeypatch.setattr("uploader.disk.turns._LONGEST_STALL", 0.6)
    monkeypatch.setattr("uploader.watchdog._SHORTEST_DEADLINE", 0.6)
    thawed, released, flock = threading.Event(), threading.Event(), fcntl.flock

    def freezing_flock(file, operation):
        is_release = operation == fcntl.LOCK_UN
        if is_release if frozen == "release" else operation & fcntl.LOCK_EX:
            thawed.wait(60)
        flock(file, operation)
        if is_release and thawed.is_set():
            released.set()

    monkeypatch.setattr("fcntl.flock", freezing_flock)
    said = []
    with Turn(tmp_path, "r", said.append).held():
        pass
    assert ["gives no answer" in line for line in said] == [True]
    thawed.set()
    assert released.wait(30)
