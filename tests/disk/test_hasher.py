import hashlib
import marshal
import os
import struct
import threading
import time

import pytest

from tests.disk.helpers import Pass, mapped
from uploader.disk.digest import digest_file
from uploader.disk.hasher import Hasher
from uploader.disk.open_files import OpenFiles, memory_devices
from uploader.disk.walk import walk
from uploader.index.cache import Cache
from uploader.watchdog import Watchdog


def test_on_a_slow_disk_small_files_are_read_side_by_side(tmp_path, monkeypatch):
    readers = set()

    def slowly(path, **options):
        readers.add(threading.get_ident())
        time.sleep(0.001)
        return digest_file(path, **options)

    monkeypatch.setattr("uploader.disk.hasher.digest_file", slowly)
    for number in range(450):
        (tmp_path / str(number)).write_text(str(number))
    hasher = Hasher(tmp_path, Cache(None, print), Watchdog(60), scan=True)
    assert hasher.read(walk(tmp_path).files, lambda size: None) == []
    assert (len({digest.sha256 for digest in hasher.digests.values()}), len(readers) > 1) == (450, True)


def sha256_of(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture(autouse=True)
def on_a_disk(monkeypatch):
    """The temporary folder may be in memory."""
    monkeypatch.setattr("uploader.disk.hasher.memory_devices", set)


def test_the_hash_of_a_mapped_file_is_neither_remembered_nor_trusted_by_the_last_walk(pod):
    machine = pod({"array": bytes(4096), "steady": b"1"})
    with mapped(machine.root / "array") as memory:
        first = Pass(machine)
        assert first.changes() == []
        memory[2] = 2
    second = Pass(machine)
    assert second.read == ["array"]
    assert second.hasher.digests["array"].sha256 == sha256_of(machine.root / "array")
    assert Pass(machine).read == []
    assert first.changes() == [("changed", "array")]


def test_a_hash_taken_while_the_writer_was_unseen_ends_once_it_is_seen(pod, monkeypatch):
    machine = pod({"array": bytes(4096)})
    with mapped(machine.root / "array") as memory:
        with monkeypatch.context() as patch:
            patch.setattr(OpenFiles, "look", lambda on_process: OpenFiles("blind"))
            first = Pass(machine)
        memory[2] = 2
        assert first.hasher.recall([item.file for item in first.disk.declared]) != []
        with monkeypatch.context() as patch:
            patch.setattr(OpenFiles, "look", lambda on_process: OpenFiles("blind"))
            stale = Pass(machine)
        assert stale.changes() == [("changed", "array")]
    assert Pass(machine).read == ["array"]


def test_a_file_that_was_touched_after_the_walk_is_not_remembered(pod):
    machine = pod({"a": b"1"})
    first = Pass(machine)
    os.utime(machine.root / "a", (1, 1))
    assert first.hasher.read([item.file for item in first.disk.declared]) == []
    assert Pass(machine).read == ["a"]


def test_a_binary_file_in_memory_is_read_every_time(pod, monkeypatch):
    machine = pod({"array": bytes(9), "text": b"1"})
    assert os.stat("/dev/shm").st_dev in memory_devices()
    monkeypatch.setattr("uploader.disk.hasher.memory_devices", lambda: {machine.root.stat().st_dev})
    Pass(machine)
    assert Pass(machine).read == ["array"]


def test_what_an_older_release_remembered_is_not_used(pod, monkeypatch):
    machine = pod({"a": b"1"})
    status = (machine.root / "a").stat()
    stamp = struct.pack("<qqqQ", 1, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
    as_in_0_1_0 = marshal.dumps({"a": ("0" * 64, "0" * 40, False, stamp, ())})
    Cache(machine.cache, print).put({f"digests:{marshal.version}:True:{machine.root}/": as_in_0_1_0})
    assert (Pass(machine).read, Pass(machine).read) == (["a"], [])
    monkeypatch.setattr("uploader.disk.hasher.SCAN_VERSION", "next")
    assert Pass(machine).read == ["a"]


def test_another_inode_costs_a_reading_and_is_no_change(pod):
    machine = pod({"same": b"1", "swapped": b"2"})
    first = Pass(machine)
    (machine.root / "swapped").write_bytes(b"3")
    earlier = [item.file for item in first.disk.declared]
    renumbered = [file._replace(inode=file.inode + 1000) for file in earlier]
    pairs = zip(earlier, renumbered, strict=True)
    assert [first.hasher.has_changed(*pair, set()) for pair in pairs] == [False, True]
    first.hasher.recall(renumbered)
    assert not first.hasher.digests
    assert first.hasher.read(renumbered) == []


def test_one_hasher_serves_many_passes_and_keeps_nothing_of_earlier_ones(pod):
    machine = pod({"log": b"", "outside the scope": b"1"})
    hasher, sizes = Pass(machine).hasher, set()
    for step in range(10, 15):
        machine.write({"log": b"%d" % step, f"step-{step}": b"1"})
        Pass(machine, hasher, only=["log", "step-*"])
        assert sorted(hasher.digests) == ["log", f"step-{step}"]
        assert hasher.digests["log"].sha256 == sha256_of(machine.root / "log")
        (machine.root / f"step-{step}").unlink()
        sizes.add(len(Pass(machine, only=["log"]).hasher._remembered.rows))
    assert (sizes, Pass(machine).read) == ({2}, [])
