import sqlite3

from uploader.disk.cache import Cache, state_folder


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
