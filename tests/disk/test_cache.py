import sqlite3
import threading

from uploader.disk.state import state_folder
from uploader.index.cache import Cache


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


def test_a_cache_on_a_frozen_disk_is_done_without(tmp_path, monkeypatch):
    said, over = [], threading.Event()
    monkeypatch.setattr("uploader.watchdog._SHORTEST_DEADLINE", 0.1)
    monkeypatch.setattr(sqlite3, "connect", lambda *arguments, **options: over.wait(60))
    cache = Cache(tmp_path, said.append, stall_timeout=0.1)
    cache.put({"a": b"1"})
    assert (cache.get("a"), cache.close(), len(said)) == (None, None, 1)
    over.set()
