"""A table is a sorted dict, whatever becomes of its pages."""

import importlib
import inspect
import os
import pickle
import resource
import signal
import threading
import time
import zlib
from collections import namedtuple
from dataclasses import is_dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from uploader.index import pages, saved
from uploader.index.cache import Cache
from uploader.index.saved import Saved
from uploader.index.table import Table
from uploader.threads import Abandoned, spawn, until

KEYS = st.text(st.sampled_from("ab/.é\udcff\U0010ffff"), max_size=4)
STEPS = st.one_of(
    st.tuples(st.just("put"), st.dictionaries(KEYS, st.integers(), max_size=40)),
    st.tuples(st.sampled_from(["set", "discard", "copy", "only"]), KEYS),
)


def numbered(count):
    return {f"{number:05d}": os.urandom(200) for number in range(count)}


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(STEPS, max_size=25))
def test_a_table_and_each_of_its_copies_answer_as_a_dict_does(steps):
    table, model, copies = Table(), {}, []
    for step, value in steps:
        if step == "put":
            table.put_all(value.items())
            model |= value
        elif step == "set":
            table[value] = model[value] = len(model)
        elif step == "discard":
            table.discard(value)
            model.pop(value, None)
        elif step == "copy":
            copies.append((table.copy(), dict(model)))
        else:
            copies.append((table, model))
            model = {key: row for key, row in model.items() if key >= value or len(key) % 2}
            table = table.only(sorted(model))
    for each, rows in [*copies, (table, model)]:
        assert (list(each.items()), len(each)) == (sorted(rows.items()), len(rows))
        assert [each.get(key) for key in model] == [rows.get(key) for key in model]
        assert list(each.beside(model)) == [(key, rows.get(key)) for key in model]
        assert list(each.below("a")) == sorted(key for key in rows if key.startswith("a/"))
        assert list(each.below("")) == sorted(rows)
        assert list(each.lacking_in(table)) == sorted(rows.keys() - model.keys())
        assert (each == table) == (rows == model)


def test_only_a_few_pages_of_a_large_table_are_in_memory():
    rows = numbered(2000)
    table = Table(rows.items())
    assert table == rows
    _, all_pages = table.pages()
    assert sum(page.rows is not None for page in all_pages) <= pages.PAGES_OF_A_LARGER_TABLE
    assert not any(isinstance(page.stored, pages.Encoded) for page in all_pages)


def test_threads_that_share_a_table_lose_nothing():
    rows, table = numbered(1200), Table()

    def fill(start):
        for key in list(rows)[start::4]:
            table[key] = rows[key]
            assert table[key] == rows[key]

    for filling in [spawn(fill, start) for start in range(4)]:
        filling.result()
    assert dict(table.items()) == rows


def in_a_child(check):
    if not (child := os.fork()):
        try:
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return child


def has_passed(child):
    return os.waitpid(child, 0)[1] == 0


def test_a_volume_that_fills_up_costs_only_memory():
    def fill():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
        rows = numbered(4000)
        table = Table(rows.items())
        kinds = {type(page.stored) for page in table.pages()[1]}
        return dict(table.items()) == rows and kinds >= {int, pages.Encoded}

    assert has_passed(in_a_child(fill))


def test_the_last_gigabyte_of_a_volume_is_left_to_the_job(monkeypatch):
    monkeypatch.setattr(pages.shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(10**8))
    rows = numbered(500)
    table = Table(rows.items())
    assert table == rows
    assert not any(isinstance(page.stored, int) for page in table.pages()[1])


def test_after_a_fork_neither_process_sees_what_the_other_writes():
    rows = numbered(500)
    table, (done, tell) = Table(rows.items()), os.pipe()
    child = in_a_child(lambda: os.read(done, 1) and dict(table.items()) == rows)
    table.put_all((key, b"other") for key in rows)
    os.write(tell, b"1")
    assert has_passed(child)


def test_work_that_nobody_waits_for_ends_at_the_next_page():
    table, is_over = Table(numbered(500).items()), threading.Event()
    is_over.set()
    with until(is_over):
        reading = spawn(lambda: list(table.values()))
    with pytest.raises(Abandoned):
        reading.result()
    assert len(list(table.values())) == 500


@pytest.fixture
def cache(tmp_path):
    said = []
    opened = Cache(tmp_path, said.append)
    yield opened
    opened.close()


def stored(cache):
    return dict(cache._run(lambda database: database.execute("SELECT key, value FROM cache").fetchall()))


def test_saving_writes_only_the_pages_that_have_changed_and_leaves_no_others(cache):
    rows = numbered(300)
    saved.save(cache, "name", Saved({"rows": Table(rows.items()), "empty": Table()}, {"facts": 1}))
    before, loaded = stored(cache), saved.load(cache, "name")
    assert loaded == Saved({"rows": rows, "empty": {}}, {"facts": 1})
    loaded.tables["rows"]["00007"] = rows["00007"] = b"new"
    saved.save(cache, "name", loaded)
    assert (len(stored(cache).keys() - before.keys()), len(stored(cache))) == (1, len(before))
    assert saved.load(cache, "name").tables["rows"] == rows


@pytest.mark.parametrize("damage", ["DELETE FROM cache", "UPDATE cache SET value = x'00'"])
def test_with_one_page_lost_or_altered_nothing_is_loaded(cache, damage):
    saved.save(cache, "name", Saved({"rows": Table(numbered(300).items())}))
    page = next(key for key in stored(cache) if not key.endswith(b"head"))
    cache._run(lambda database: database.execute(f"{damage} WHERE key = ?", (page,)))
    assert saved.load(cache, "name") is None


@pytest.mark.parametrize("value", [os.system, Cache, pages.decode])
def test_a_page_can_name_no_code(value):
    with pytest.raises(pickle.UnpicklingError):
        pages.decode(pickle.dumps(value))


def test_a_process_that_saves_a_shared_table_undoes_nothing_that_another_has_saved(cache):
    first = saved.SharedTable(cache, "name")
    first.rows.put_all({"kept": 1, "distrusted": 1, "dropped": 1, "changed": 1}.items())
    first.save()
    stale, other = saved.SharedTable(cache, "name"), saved.SharedTable(cache, "name")
    del other.rows["distrusted"]
    other.rows.put_all({"theirs": 2, "changed": 2}.items())
    other.save()
    del stale.rows["dropped"]
    stale.rows["ours"] = 3
    stale.save()
    assert saved.SharedTable(cache, "name").rows == {"kept": 1, "theirs": 2, "changed": 2, "ours": 3}


def test_a_fork_waits_for_a_thread_that_uses_a_small_table():
    table, is_held = Table([("a", 1)]), threading.Event()

    def use():
        with table.store.lock:
            is_held.set()
            time.sleep(0.2)

    spawn(use)
    is_held.wait()
    if not (child := os.fork()):
        os._exit(0 if table.store.lock.acquire(timeout=2) else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_the_format_of_saved_tables_is_raised_with_the_fields_of_their_values():
    names = "disk.digest index.versions index.rows problems credentials.scanner"
    names += " formats.record formats.resolved formats.blobs formats.traits formats.merge formats.attempts"
    fields = [
        (kind.__module__, name, list(inspect.get_annotations(kind)))
        for module in (importlib.import_module(f"uploader.{name}") for name in names.split())
        for name, kind in inspect.getmembers(module, inspect.isclass)
        if kind.__module__ == module.__name__ and (issubclass(kind, tuple) or is_dataclass(kind))
    ]
    assert (saved._FORMAT, zlib.crc32(repr(fields).encode())) == (4, 3229409227), (
        "raise _FORMAT, and note both here"
    )
