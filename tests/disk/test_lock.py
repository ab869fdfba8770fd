import errno

import pytest

from uploader import UploaderError
from uploader.disk.turns import Turn


def test_the_wait_for_a_frozen_process_ends(tmp_path, monkeypatch):
    monkeypatch.setattr("uploader.disk.lock._PULSE_SECONDS", 3600)
    monkeypatch.setattr("uploader.disk.lock.SHORTEST_PATIENCE", 0.1)
    holder, waiter = Turn(tmp_path, "r", print), Turn(tmp_path, "r", print)
    with holder.held(), pytest.raises(UploaderError, match="shown no life"), waiter.held():
        pytest.fail("two held the turn")


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_work_goes_on_where_the_file_system_has_no_locks(tmp_path, monkeypatch, code):
    def flock(file, operation):
        raise OSError(code, "No locks here")

    monkeypatch.setattr("fcntl.flock", flock)
    said = []
    with Turn(tmp_path, "r", said.append).held():
        assert ["No locks here" in line for line in said] == [True]
