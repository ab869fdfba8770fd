import os
import queue
import sqlite3
import threading
import time

import pytest

from uploader import UploaderError
from uploader.disk.atomic import write_atomically
from uploader.disk.cache import Cache, state_folder
from uploader.disk.digest import digest_file
from uploader.disk.hasher import Hasher
from uploader.disk.lock import RoundLock
from uploader.disk.walk import walk
from uploader.disk.watchdog import Watchdog
from uploader.progress import Progress


def test_a_cached_value_that_was_altered_is_not_used(tmp_path):
    said = []
    cache = Cache(tmp_path, said.append)
    cache.put({"a": b"true", "b": b"fine"})
    with sqlite3.connect(next(tmp_path.glob("*.sqlite"))) as database:
        database.execute("UPDATE cache SET value = ? WHERE value = ?", (b"false", b"true"))
    assert (cache.get("a"), cache.get("b"), len(said)) == (None, b"fine", 1)


def test_state_never_lies_under_the_root(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    assert state_folder(tmp_path / "out") == tmp_path / ".cache/uploader"
    assert not state_folder(tmp_path).is_relative_to(tmp_path)


def test_a_rename_that_fails_once_is_tried_again(tmp_path, monkeypatch):
    failures, real = [OSError("stale handle")], os.replace

    def flaky(source, destination):
        if failures:
            raise failures.pop()
        real(source, destination)

    monkeypatch.setattr(os, "replace", flaky)
    write_atomically(tmp_path / "file", [b"whole"])
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("file", b"whole")]


def test_the_wait_for_a_frozen_process_ends(tmp_path, monkeypatch):
    monkeypatch.setattr("uploader.disk.lock._PULSE_SECONDS", 3600)
    monkeypatch.setattr("uploader.disk.lock._SHORTEST_PATIENCE", 0.1)
    holder, waiter = RoundLock(tmp_path, "r", 0, print), RoundLock(tmp_path, "r", 0, print)
    with holder.held(), pytest.raises(UploaderError, match="shown no life"), waiter.held():
        pytest.fail("two held the turn")


def test_progress_keeps_talking_while_nothing_happens(monkeypatch):
    monkeypatch.setattr("uploader.progress.LONGEST_SILENCE_SECONDS", 0)
    lines = queue.SimpleQueue()
    with Progress(lines.put) as progress:
        progress.stage("hashing [phase=x]", 1, 2000)
        assert any(
            lines.get(timeout=30).startswith("uploader: hashing [phase\\x3dx]: 0 B of 2.0 kB")
            for _ in range(2)
        )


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
