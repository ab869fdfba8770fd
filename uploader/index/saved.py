"""Keeps tables in the cache from one run to the next. Only the pages that have changed are written."""

import hashlib
import pickle
import uuid
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from uploader.index.cache import Cache
from uploader.index.pages import PAGES_OF_A_LARGER_TABLE, Encoded, Page, PageStore, decode
from uploader.index.table import Table
from uploader.lists import chunks

# Raised whenever a value in a saved table changes its fields.
_FORMAT = 1
_HEAD = "head"


class Saved(NamedTuple):
    """`facts` are whatever belongs with the tables."""

    tables: Mapping[str, Table[Any]]
    facts: Any = None


def save(cache: Cache, name: str, saved: Saved) -> None:
    """In place of whatever had this name."""
    if not cache.remembers:
        return
    layouts = {}
    values: dict[str, Callable[[], bytes]] = {}
    for table_name, table in saved.tables.items():
        starts, pages = table.pages() if table else ([], [])
        for page in pages:
            # No page changes once it has a name, so a random one serves as well as a hash.
            page.saved_as = page.saved_as or uuid.uuid4().hex
            values[page.saved_as] = partial(_content, page)
        layouts[table_name] = starts, [(page.saved_as, page.size) for page in pages]
    values[_HEAD] = partial(pickle.dumps, (layouts, saved.facts))
    cache.replace_group(_group(name), values, renewing=_HEAD)


def load(cache: Cache, name: str, new_store: Callable[[], PageStore] = PageStore) -> Saved | None:
    """None unless all of it is there and sound."""
    head = cache.get(f"{_group(name)}{_HEAD}")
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


def _group(name: str) -> str:
    return f"index:{_FORMAT}:{hashlib.sha256(ascii(name).encode()).hexdigest()[:32]}:"


def _content(page: Page) -> bytes:
    return pickle.dumps(tuple(page.store.encoded(page)), pickle.HIGHEST_PROTOCOL)
