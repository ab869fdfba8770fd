"""Counts a repo's files by prefix, since the Hub has no count and cannot list a large repo whole."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from uploader.formats.census import Tally
from uploader.hub import tree_ids
from uploader.hub.destination import View
from uploader.hub.failures import NOT_FOUND, HubFailure, Kind
from uploader.hub.messages import Folder, Page
from uploader.hub.repo import RepoDestination
from uploader.paths import join, name_of
from uploader.threads import in_parallel

_PAGE_ENTRIES = 1000
# Below this, listing a folder anew costs no more than finding out which part of it changed.
_WORTH_DETAIL_FILES = 2 * _PAGE_ENTRIES


class _Stopped(Exception):
    pass


class FileCounter:
    """Counts one repo at one commit, taking from `earlier` counts the folders that have not changed.

    `tally` is a true lower bound at every moment, and no longer changes after `stop`.
    """

    def __init__(self, destination: RepoDestination, view: View, earlier: list[Tally]) -> None:
        self._destination, self._repo, self._view = destination, view.repo, view
        self.tally, self._earlier = _carried_over(view.revision, earlier), earlier
        self._lock = threading.Lock()
        self._requests = threading.Semaphore(8)
        self._is_stopped = False

    def run(self) -> None:
        with suppress(_Stopped):
            self._count("", self.tally, self._earlier)

    def stop(self) -> None:
        with self._lock:
            self._is_stopped = True

    def _count(self, path: str, tally: Tally, earlier: list[Tally]) -> None:
        has_detail = not path or any(old.folders and old.is_listed for old in earlier)
        if tally.cursor or not (tally.is_listed or has_detail):
            self._list_whole(path, tally)
        elif not tally.is_listed:
            self._list_own(path, tally, earlier)
        unfinished = [name for name, folder in tally.folders.items() if not folder.is_exact]
        in_parallel(
            lambda name: self._count(join(path, name), tally.folders[name], _below(earlier, name)), unfinished
        )

    def _list_own(self, path: str, tally: Tally, earlier: list[Tally]) -> None:
        pages = [self._page(path, recursive=False, cursor=None)]
        while pages[-1].cursor:
            pages.append(self._page(path, recursive=False, cursor=pages[-1].cursor))
        entries = [entry for page in pages for entry in page.entries]
        trees = {name_of(entry.path): entry.tree_id for entry in entries if isinstance(entry, Folder)}
        folders = {name: _carried_over(tree, _below(earlier, name)) for name, tree in trees.items()}
        if not self._may_carry_over(path, folders):
            folders = {name: Tally(tree) for name, tree in trees.items()}
        changed = sum(not folder.is_exact for folder in folders.values())
        if path and earlier and changed > 2 + max(old.total for old in earlier) // _PAGE_ENTRIES:
            self._list_whole(path, tally, may_descend=False)
            return
        with self._changing():
            tally.files, tally.folders, tally.is_listed = len(entries) - len(trees), folders, True

    def _may_carry_over(self, path: str, folders: dict[str, Tally]) -> bool:
        by_size = sorted(folders, key=lambda name: folders[name].total)
        carried = [
            Folder(join(path, name), folders[name].tree)
            for name in by_size
            if folders[name] != Tally(folders[name].tree)
        ]
        return not carried or tree_ids.are_real(self._view, carried)

    def _list_whole(self, path: str, tally: Tally, *, may_descend: bool = True) -> None:
        if tally.cursor and not tally.cursor.lower().startswith(
            f"/api/{self._repo.type}s/{self._repo.id}/tree/".lower()
        ):
            self._restart(tally)
        while not tally.is_listed:
            try:
                page = self._page(path, recursive=True, cursor=tally.cursor, gives_up=may_descend)
            except HubFailure as failure:
                # The folder is too large to list whole, or an earlier count's commit is gone.
                if not may_descend or failure.kind not in (Kind.SLOW, Kind.REFUSED, *NOT_FOUND):
                    raise
                self._restart(tally)
                self._list_own(path, tally, [])
                return
            with self._changing():
                _add(tally, path, page)

    def _restart(self, tally: Tally) -> None:
        with self._changing():
            tally.files, tally.folders, tally.cursor = 0, {}, None

    def _page(self, path: str, *, recursive: bool, cursor: str | None, gives_up: bool = False) -> Page:
        with self._requests:
            if self._is_stopped:
                raise _Stopped
            return self._destination.page(
                self._view, path, recursive, cursor, unless=Kind.SLOW if gives_up else None
            )

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._lock:
            if self._is_stopped:
                raise _Stopped
            yield


def _below(earlier: list[Tally], name: str) -> list[Tally]:
    """While a whole listing is under way, the counts of its subfolders are not final."""
    return [old.folders[name] for old in earlier if old.is_listed and name in old.folders]


def _carried_over(tree: str, earlier: list[Tally]) -> Tally:
    same = (old for old in earlier if old.tree == tree and tree_ids.is_well_formed(tree))
    return max(same, key=lambda old: (old.is_exact, old.total), default=Tally(tree))


def _add(tally: Tally, path: str, page: Page) -> None:
    for entry in page.entries:
        name, slash, _ = entry.path[len(path) + 1 :].partition("/")
        if not slash and not isinstance(entry, Folder):
            tally.files += 1
            continue
        folder = tally.folders.setdefault(name, Tally("", is_listed=True))
        if not isinstance(entry, Folder):
            folder.files += 1
        elif not slash:
            folder.tree = entry.tree_id
    tally.cursor, tally.is_listed = page.cursor, page.cursor is None
    if tally.is_listed and tally.total < _WORTH_DETAIL_FILES:
        tally.files, tally.folders = tally.total, {}
