"""Holds the pages of a table: the recent ones in memory, and the others in SQLite.

A row of SQLite is a page of files, since a row for each file costs several times as much to read from Python.
The database is private and has no name, so it needs no locks, and goes with its process.
"""

import io
import logging
import os
import pickle
import shutil
import sqlite3
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from enum import Enum
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakSet, WeakValueDictionary, finalize

from uploader.threads import stop_if_abandoned

logger = logging.getLogger(__name__)

# A table that fits stays in memory whole. A larger one is read from end to end, which needs few pages.
PAGES_THAT_FIT = 80
PAGES_OF_A_LARGER_TABLE = 8
# A job may write to the same disk, and must not find it full because of us.
_BYTES_TO_LEAVE_FREE = 10**9


_shared_types: set[type] = set()


def share(kind: type) -> None:
    """Objects of this type are few, and go by their identity. Rows refer to them, and hold no copy."""
    _shared_types.add(kind)


class Encoded(NamedTuple):
    """Keys and values are apart, since many questions need only the keys."""

    keys: bytes
    values: bytes
    text: bytes


class Page:
    """A run of a table's rows. Only its `owner` may change it, and any other table takes a copy first.

    `rows` is None while it is out of memory. `stored` is None from a change until it is next written, and so
    is its name in the cache, `saved_as`, until it is next saved.
    """

    __slots__ = ("__weakref__", "order", "owner", "rows", "saved_as", "size", "store", "stored", "text")

    def __init__(self, store: "PageStore", owner: object, size: int) -> None:
        self.store, self.owner, self.size = store, owner, size
        self.rows: dict[str, Any] | None = None
        self.order: list[str] | None = None
        self.text: bytes | None = None
        self.stored: int | Encoded | None = None
        self.saved_as: str | None = None

    def __del__(self) -> None:
        self.note_change()

    def note_change(self) -> None:
        if isinstance(self.stored, int):
            self.store.free_slots.append(self.stored)
        self.stored = self.saved_as = self.text = None


class PageStore:
    """`render` gives the text of a page's values, which is then stored with them."""

    def __init__(self, render: Callable[[list[Any]], bytes] | None = None) -> None:
        self._render = render
        self.lock = threading.RLock()
        self.free_slots: list[int] = []
        self._in_memory: WeakValueDictionary[int, Page] = WeakValueDictionary()
        self._numbers = count()
        self._capacity = PAGES_THAT_FIT
        self._database: sqlite3.Connection | None = None
        self._may_write = True
        self._shared: list[object] = []
        with _stores_lock:
            _stores.add(self)

    def new_page(self, owner: object, rows: dict[str, Any]) -> Page:
        page = Page(self, owner, len(rows))
        with self.lock:
            self._admit(page, rows)
        return page

    def restored_page(self, size: int, encoded: Encoded, *, pages_in_all: int) -> Page:
        page = Page(self, None, size)
        with self.lock:
            page.stored = self._write(encoded) if pages_in_all > PAGES_THAT_FIT else encoded
        return page

    def rows(self, page: Page) -> dict[str, Any]:
        with self.lock:
            if page.rows is not None:
                return page.rows
            keys = self.keys(page)
            rows = dict(zip(keys, decode(self._read(page, "values"), self._shared), strict=True))
            self._admit(page, rows)
            page.order = keys
            return rows

    def keys(self, page: Page) -> list[str]:
        """In order. The caller must not change the list."""
        with self.lock:
            if page.rows is not None:
                if page.order is None:
                    page.order = sorted(page.rows)
                return page.order
            stop_if_abandoned()
            keys: list[str] = decode(self._read(page, "keys"))
            return keys

    def text(self, page: Page) -> bytes:
        with self.lock:
            if page.stored is not None:
                return self._read(page, "text")
            if page.text is None:
                page.text = self._render(self.values(page)) if self._render else b""
            return page.text

    def values(self, page: Page) -> list[Any]:
        with self.lock:
            if page.rows is None and isinstance(page.stored, int):
                stop_if_abandoned()
                # Whoever reads a large table from end to end does not come back to this page.
                return list(decode(self._read(page, "values"), self._shared))
            rows = self.rows(page)
            return [rows[key] for key in self.keys(page)]

    def encoded(self, page: Page) -> Encoded:
        with self.lock:
            if page.stored is not None:
                return Encoded(*(self._read(page, column) for column in Encoded._fields))
            values = io.BytesIO()
            pickler = pickle.Pickler(values, pickle.HIGHEST_PROTOCOL)
            pickler.dispatch_table = dict.fromkeys(_shared_types, self._by_reference)
            pickler.dump(self.values(page))
            keys = pickle.dumps(self.keys(page), pickle.HIGHEST_PROTOCOL)
            return Encoded(keys, values.getvalue(), self.text(page))

    def prepare_for_fork(self) -> None:
        """Two processes will have one database, so both only read it, and keep other pages in memory."""
        if self._database:
            self._may_write = False

    def _admit(self, page: Page, rows: dict[str, Any]) -> None:
        while len(self._in_memory) >= self._capacity:
            stop_if_abandoned()
            self._capacity = PAGES_OF_A_LARGER_TABLE
            for number, oldest in list(self._in_memory.items())[:1]:
                if oldest.stored is None:
                    oldest.stored = self._write(self.encoded(oldest))
                oldest.rows = oldest.order = oldest.text = None
                del self._in_memory[number]
        page.rows = rows
        self._in_memory[next(self._numbers)] = page

    def _write(self, encoded: Encoded) -> int | Encoded:
        """Its slot in the database, or the page itself where the disk has no room."""
        if not self._may_write:
            return encoded
        try:
            if shutil.disk_usage(tempfile.gettempdir()).free < _BYTES_TO_LEAVE_FREE:
                return encoded
            slot = self.free_slots.pop() if self.free_slots else next(self._numbers)
            self._connect().execute("REPLACE INTO pages VALUES (?, ?, ?, ?)", (slot, *encoded))
        except (OSError, sqlite3.Error) as error:
            logger.warning("uploader: the index cannot use the disk (%s), so it takes more memory", error)
            self._may_write = False
            return encoded
        return slot

    def _read(self, page: Page, column: str) -> bytes:
        if isinstance(page.stored, Encoded):
            return bytes(getattr(page.stored, column))
        query = f'SELECT "{column}" FROM pages WHERE slot = ?'
        [content] = self._connect().execute(query, (page.stored,)).fetchone()
        return bytes(content)

    def _connect(self) -> sqlite3.Connection:
        if self._database is None:
            with tempfile.NamedTemporaryFile(prefix="uploader-index-") as file:
                address = f"{Path(file.name).as_uri()}?nolock=1"
                database = sqlite3.connect(address, uri=True, isolation_level=None, check_same_thread=False)
                finalize(self, database.close).atexit = False
                database.executescript(
                    "PRAGMA page_size = 65536; PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF;"
                    'CREATE TABLE pages (slot INTEGER PRIMARY KEY, keys BLOB, "values" BLOB, text BLOB)'
                )
            self._database = database
        return self._database

    def _by_reference(self, shared: object) -> tuple[type, tuple[int]]:
        if shared not in self._shared:
            self._shared.append(shared)
        return _Reference, (self._shared.index(shared),)


class _Reference:
    """Stands in a page for a shared object, by its number."""


class _Unpickler(pickle.Unpickler):
    """Pages may come from the cache, so they can name nothing but our own plain values."""

    shared: Sequence[object] = ()

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _Reference.__name__):
            return self.shared.__getitem__
        if (module, name) == ("collections", "Counter"):
            return Counter
        if module.startswith("uploader."):
            found = super().find_class(module, name)
            is_plain = module.startswith(("uploader.formats.", "uploader.problems"))
            is_own_class = isinstance(found, type) and found.__module__ == module
            if is_own_class and (is_plain or issubclass(found, tuple | Enum)):
                return found
        raise pickle.UnpicklingError(f"{module}.{name} has no place in the index")


def decode(content: bytes, shared: Sequence[object] = ()) -> Any:
    unpickler = _Unpickler(io.BytesIO(content))
    unpickler.shared = shared
    return unpickler.load()


_stores: WeakSet[PageStore] = WeakSet()
_stores_lock = threading.Lock()
_forking: list[PageStore] = []


def _before_fork() -> None:
    """A lock that another thread held at the fork would never be released in the child."""
    with _stores_lock:
        stores = list(_stores)
    for store in stores:
        store.lock.acquire()
        store.prepare_for_fork()
        _forking.append(store)
    _stores_lock.acquire()


def _after_fork() -> None:
    _stores_lock.release()
    while _forking:
        _forking.pop().lock.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
