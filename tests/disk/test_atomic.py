import errno
import os

from uploader.disk.atomic import write_atomically


def test_a_rename_that_fails_once_is_tried_again(tmp_path, monkeypatch):
    failures, real = [OSError("stale handle")], os.replace

    def flaky(source, destination):
        if failures:
            raise failures.pop()
        real(source, destination)

    monkeypatch.setattr(os, "replace", flaky)
    write_atomically(tmp_path / "file", [b"whole"])
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("file", b"whole")]


def test_a_mount_that_cannot_sync_is_written_to_all_the_same(tmp_path, monkeypatch):
    def fsync(descriptor):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", fsync)
    write_atomically(tmp_path / "file", [b"whole"])
    assert (tmp_path / "file").read_bytes() == b"whole"
