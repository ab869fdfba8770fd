"""Lists every file of a repo, and those that are new between two of its commits. Only `gc` needs that."""

from collections.abc import Iterator

from uploader.formats.blobs import Blob
from uploader.hub import tree_ids
from uploader.hub.destination import View
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.messages import Folder
from uploader.hub.repo import RepoDestination


def files_below(repo: RepoDestination, at: View, folder: str = "") -> Iterator[Blob]:
    """A folder that is too large to list at once is listed by its subfolders. It has to exist."""
    try:
        page = repo.page(at, folder, recursive=True, unless=Kind.SLOW)
    except HubFailure as failure:
        if failure.kind is not Kind.SLOW:
            raise
        for entry in _entries(repo, at, folder):
            yield from _files_of(repo, at, entry)
        return
    while True:
        yield from (entry for entry in page.entries if isinstance(entry, Blob))
        if not page.cursor:
            return
        page = repo.page(at, folder, recursive=True, cursor=page.cursor)


def new_files(repo: RepoDestination, earlier: View, at: View, folder: str = "") -> Iterator[Blob]:
    """At least those that the earlier commit lacks. Only git's id of a folder lets it be passed over."""
    if earlier == at:
        return
    before = {entry.path: entry for entry in _entries(repo, earlier, folder)}
    entries = list(_entries(repo, at, folder))
    folders = [entry for entry in entries if isinstance(entry, Folder)]
    has_real_ids = bool(folders) and tree_ids.are_real(at, folders)
    for entry in entries:
        was = before.get(entry.path)
        if entry == was and (has_real_ids or isinstance(entry, Blob)):
            continue
        if has_real_ids and isinstance(entry, Folder) and isinstance(was, Folder):
            yield from new_files(repo, earlier, at, entry.path)
        else:
            yield from _files_of(repo, at, entry)


def _files_of(repo: RepoDestination, at: View, entry: Blob | Folder) -> Iterator[Blob]:
    if isinstance(entry, Blob):
        yield entry
    else:
        yield from files_below(repo, at, entry.path)


def _entries(repo: RepoDestination, at: View, folder: str) -> Iterator[Blob | Folder]:
    """Unlike `View.list`, it fails for a folder that the Hub does not find."""
    page = repo.page(at, folder, recursive=False)
    yield from page.entries
    while page.cursor:
        page = repo.page(at, folder, recursive=False, cursor=page.cursor)
        yield from page.entries
