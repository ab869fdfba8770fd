"""A table: a mapping that is sorted by its keys, and takes little memory however large it grows.

It is fast in the order of its keys. A look-up far from the last ones may have to read a page.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from functools import partial
from itertools import chain, filterfalse, groupby, islice, repeat
from typing import Any, TypeVar

from uploader.index.pages import Page, PageStore
from uploader.lists import chunks, range_starting_with
from uploader.paths import join

V = TypeVar("V")

MOST_ROWS_IN_A_PAGE = 1000
# For work that needs many files in memory at once, such as one request about them all.
BATCH_FILES = 32_000


class Table(MutableMapping[str, V]):
    """Threads may share one. Values must not change: put a new one in place of the old.

    A copy costs next to nothing, since it shares each page until one of the two changes it.
    """

    def __init__(self, rows: Iterable[tuple[str, V]] = (), store: PageStore | None = None) -> None:
        self.store = store or PageStore()
        self._owner = object()
        self._size = 0
        # Page i has the keys from starts[i - 1] up to starts[i]. Readers take both at once, with no lock.
        self._layout: tuple[list[str], list[Page]] = [], [self.store.new_page(self._owner, {})]
        self.put_all(rows)

    @classmethod
    def of_pages(cls, store: PageStore, starts: list[str], pages: list[Page]) -> "Table[V]":
        table = cls(store=store)
        if pages:
            table._layout = starts, pages
            table._size = sum(page.size for page in pages)
        return table

    def pages(self) -> tuple[list[str], list[Page]]:
        """Where all but the first begin, and the pages, which stay as they are from now on."""
        with self.store.lock:
            self._owner = object()
            starts, pages = self._layout
            return starts, list(pages)

    def copy(self) -> "Table[V]":
        return self.of_pages(self.store, *self.pages())

    def __len__(self) -> int:
        return self._size

    def __contains__(self, key: Any) -> bool:
        starts, pages = self._layout
        page = pages[bisect_right(starts, key)]
        rows = page.rows
        if rows is None:
            rows = self.store.rows(page)
        return key in rows

    def get(self, key: str, default: None = None) -> V | None:  # type: ignore[override]
        starts, pages = self._layout
        page = pages[bisect_right(starts, key)]
        rows: dict[str, V] | None = page.rows
        if rows is None:
            rows = self.store.rows(page)
        return rows.get(key, default)

    def get_all(self, keys: Iterable[str]) -> list[V | None]:
        """The value of each key. This is several times faster than `get`, where neighbours share a page."""
        starts, pages = self._layout
        values: list[V | None] = []
        for number, same_page in groupby(keys, partial(bisect_right, starts)):
            values += map(self.store.rows(pages[number]).get, same_page)
        return values

    def beside(self, keys: Iterable[str]) -> Iterator[tuple[str, V | None]]:
        """Each of any number of keys, with its value."""
        for batch in chunks(keys, MOST_ROWS_IN_A_PAGE):
            yield from zip(batch, self.get_all(batch), strict=True)

    def __getitem__(self, key: str) -> V:
        starts, pages = self._layout
        page = pages[bisect_right(starts, key)]
        rows: dict[str, V] | None = page.rows
        if rows is None:
            rows = self.store.rows(page)
        return rows[key]

    def __setitem__(self, key: str, value: V) -> None:
        with self.store.lock:
            page, rows = self._writable(key)
            rows[key] = value
            if len(rows) != page.size:
                self._note_size(page, rows)

    def __delitem__(self, key: str) -> None:
        with self.store.lock:
            page, rows = self._writable(key)
            del rows[key]
            self._note_size(page, rows)

    def put_all(self, rows: Iterable[tuple[str, V]]) -> None:
        """In any order, though large tables fill fastest in theirs."""
        for batch in chunks(rows, MOST_ROWS_IN_A_PAGE):
            values = dict(batch)
            keys, done = sorted(values), 0
            with self.store.lock:
                while done < len(keys):
                    page, held = self._writable(keys[done])
                    starts, _ = self._layout
                    following = bisect_right(starts, keys[done])
                    end = bisect_left(keys, starts[following]) if following < len(starts) else len(keys)
                    for key in keys[done:end]:
                        held[key] = values[key]
                    if len(held) != page.size:
                        self._note_size(page, held)
                    done = end

    def discard(self, key: str) -> None:
        with self.store.lock:
            if key in self:
                del self[key]

    def __iter__(self) -> Iterator[str]:
        _, pages = self._layout
        return chain.from_iterable(map(self.store.keys, pages))

    def values(self) -> Iterator[V]:  # type: ignore[override]
        _, pages = self._layout
        return chain.from_iterable(map(self.store.values, pages))

    def items(self) -> Iterator[tuple[str, V]]:  # type: ignore[override]
        _, pages = self._layout
        return chain.from_iterable(map(self._items_of, pages))

    def texts(self) -> Iterator[bytes]:
        """What its store renders of each page that has rows."""
        _, pages = self._layout
        return (self.store.text(page) for page in pages if page.size)

    def _between(self, first: str, end: str) -> Iterator[str]:
        """The keys from `first` on that come before `end`."""
        starts, pages = self._layout
        for number in range(bisect_right(starts, first), bisect_right(starts, end) + 1):
            keys = self.store.keys(pages[number])
            yield from keys[bisect_left(keys, first) : bisect_left(keys, end)]

    def starting_with(self, start: str) -> Iterator[str]:
        starts, pages = self._layout
        for number in range(bisect_right(starts, start), len(pages)):
            keys = self.store.keys(pages[number])
            found = range_starting_with(keys, start)
            yield from keys[found.start : found.stop]
            if found.stop < len(keys):
                return

    def below(self, folder: str) -> Iterator[str]:
        """The paths in a folder, at any depth."""
        return self.starting_with(join(folder, ""))

    def lacking_in(self, other: "Table[Any]") -> Iterator[str]:
        """The keys that the other table lacks. No values are read."""
        _, pages = self._layout
        for keys in filter(None, map(self.store.keys, pages)):
            theirs = set(other._between(keys[0], keys[-1] + "\0"))
            yield from filterfalse(theirs.__contains__, keys)

    def only(self, keys: Iterable[str]) -> "Table[V]":
        """A table with just these of its keys, which come in order."""
        starts, pages = self.pages()
        kept_starts, kept = [], []
        for number, same_page in groupby(keys, partial(bisect_right, starts)):
            page, wanted = pages[number], list(same_page)
            if len(wanted) < page.size:
                rows = self.store.rows(page)
                page = self.store.new_page(None, {key: rows[key] for key in wanted})
            kept_starts.append(wanted[0])
            kept.append(page)
        return self.of_pages(self.store, kept_starts[1:], kept)

    def without(self, keys: Iterable[str]) -> "Table[V]":
        table = self.copy()
        for key in sorted(keys):
            table.discard(key)
        return table

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping) or len(other) != len(self):
            return False
        _, pages = self._layout
        shared = set(other._layout[1]) if isinstance(other, Table) else set()
        own = chain.from_iterable(self._items_of(page) for page in pages if page not in shared)
        return all(key in other and other[key] == value for key, value in own)

    def __reduce__(self) -> tuple[object, ...]:
        return Table, (list(self.items()),)

    def __repr__(self) -> str:
        return f"Table({list(islice(self.items(), 20))}, {len(self)} rows)"

    def _items_of(self, page: Page) -> Iterator[tuple[str, V]]:
        with self.store.lock:
            values = self.store.values(page)
            return zip(self.store.keys(page), values, strict=True)

    def _writable(self, key: str) -> tuple[Page, dict[str, V]]:
        starts, pages = self._layout
        number = bisect_right(starts, key)
        page = pages[number]
        rows = page.rows
        if rows is None:
            rows = self.store.rows(page)
        if page.owner is not self._owner:
            rows = dict(rows)
            page = pages[number] = self.store.new_page(self._owner, rows)
        elif page.stored is not None or page.text is not None:
            page.note_change()
        return page, rows

    def _note_size(self, page: Page, rows: dict[str, V]) -> None:
        self._size += len(rows) - page.size
        page.size, page.order = len(rows), None
        if page.size > MOST_ROWS_IN_A_PAGE:
            self._split(rows)

    def _split(self, rows: dict[str, V]) -> None:
        keys = sorted(rows)
        number_of_parts = len(keys) // (MOST_ROWS_IN_A_PAGE // 2)
        parts = list(chunks(keys, math.ceil(len(keys) / number_of_parts)))
        new = [self.store.new_page(self._owner, {key: rows[key] for key in part}) for part in parts]
        starts, pages = self._layout
        number = bisect_right(starts, keys[0])
        self._layout = (
            [*starts[:number], *(part[0] for part in parts[1:]), *starts[number:]],
            [*pages[:number], *new, *pages[number + 1 :]],
        )


def table_of_paths(paths: Iterable[str]) -> Table[None]:
    """A sorted set."""
    return Table(zip(paths, repeat(None)))


class Column(Mapping[str, V]):
    """A view of one thing about each row."""

    def __init__(self, table: Table[Any], value_of: Callable[[Any], V]) -> None:
        self._table, self._value_of = table, value_of

    def __getitem__(self, key: str) -> V:
        return self._value_of(self._table[key])

    def __iter__(self) -> Iterator[str]:
        return iter(self._table)

    def __len__(self) -> int:
        return len(self._table)

    def items(self) -> Iterator[tuple[str, V]]:  # type: ignore[override]
        return ((key, self._value_of(row)) for key, row in self._table.items())
