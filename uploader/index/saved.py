"""Keeps tables in the cache from one run to the next. Only the pages that have changed are written."""

import hashlib
import pickle
import uuid
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from uploader.index.cache import Cache
from uploader.index.pages import PAGES_OF_A_LARGER_TABLE, Encoded, Page, PageStore, decode
from uploader.index.table import Table
from uploader.lists import chunks

V = TypeVar("V")

# Raised whenever a saved value changes its fields or its meaning. A test holds it to the fields.
_FORMAT = 4
_HEAD = "head"


class Saved(NamedTuple):
    """`facts` are whatever belongs with the tables."""

    tables: Mapping[str, Table[Any]]
    facts: Any = None


def save(cache: Cache, name: str, saved: Saved) -> None:
    """In place of whatever had this name."""
    _save(cache, name, saved, lambda head: True)


def _save(cache: Cache, name: str, saved: Saved, may_replace: Callable[[bytes | None], bool]) -> bytes | None:
    """Returns the new head, which names every page. None if `may_replace` refuses the present one."""
    if not cache.remembers:
        return b""
    layouts = {}
    values: dict[str, Callable[[], bytes]] = {}
    for table_name, table in saved.tables.items():
        starts, pages = table.pages() if table else ([], [])
        for page in pages:
            # No page changes once it has a name, so a random one serves as well as a hash.
            page.saved_as = page.saved_as or uuid.uuid4().hex
            values[page.saved_as] = partial(_content, page)
        layouts[table_name] = starts, [(page.saved_as, page.size) for page in pages]
    head = pickle.dumps((layouts, saved.facts))
    values[_HEAD] = lambda: head
    return head if cache.replace_group(_group(name), values, _HEAD, may_replace) else None


def load(cache: Cache, name: str, new_store: Callable[[], PageStore] = PageStore) -> Saved | None:
    """None unless all of it is there and sound."""
    return _load(cache, name, cache.get(f"{_group(name)}{_HEAD}"), new_store)


def _load(cache: Cache, name: str, head: bytes | None, new_store: Callable[[], PageStore]) -> Saved | None:
    if head is None:
        return None
    layouts, facts = decode(head)
    tables: dict[str, Table[Any]] = {}
    for table_name, (starts, listed) in layouts.items():
        store, pages = new_store(), []
        for some in chunks(listed, PAGES_OF_A_LARGER_TABLE):
            contents = cache.get_many([f"{_group(name)}{saved_as}" for saved_as, _ in some])
            for (saved_as, size), content in zip(some, contents, strict=True):
                if content is None:
                    return None
                page = store.restored_page(size, Encoded(*decode(content)), pages_in_all=len(listed))
                page.saved_as = saved_as
                pages.append(page)
        tables[table_name] = Table.of_pages(store, starts, pages)
    return Saved(tables, facts)


class SharedTable(Generic[V]):
    """A saved table that several processes change side by side. None undoes what another has saved."""

    def __init__(self, cache: Cache, name: str) -> None:
        self._cache, self._name = cache, name
        self._head: bytes | None = None
        self.rows: Table[V] = Table()
        self._as_saved: Table[V] = Table()
        self._load()

    def save(self) -> None:
        while True:
            head = _save(self._cache, self._name, Saved({"rows": self.rows}), lambda now: now == self._head)
            if head is not None:
                break
            self._catch_up()
        self._head, self._as_saved = head, self.rows.copy()

    def _catch_up(self) -> None:
        """Make this process's changes again, in the table as it is saved now."""
        before, after = self._as_saved, self.rows
        self._load()
        self.rows.put_all((key, row) for key, row in after.items() if before.get(key) != row)
        for key in before.lacking_in(after):
            self.rows.discard(key)

    def _load(self) -> None:
        self._head = self._cache.get(f"{_group(self._name)}{_HEAD}")
        loaded = _load(self._cache, self._name, self._head, PageStore)
        self.rows = loaded.tables["rows"] if loaded else Table()
        self._as_saved = self.rows.copy()


def _group(name: str) -> str:
    return f"index:{_FORMAT}:{hashlib.sha256(ascii(name).encode()).hexdigest()[:32]}:"


def _content(page: Page) -> bytes:
    return pickle.dumps(tuple(page.store.encoded(page)), pickle.HIGHEST_PROTOCOL)
