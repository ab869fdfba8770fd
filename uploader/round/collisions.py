"""Finds files that cannot both be restored: two at one path, or a file where another needs a folder."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from uploader.disk.classify import LocalFile
from uploader.formats.record import Entry
from uploader.index.files import Files
from uploader.index.table import Table
from uploader.manifest.families import Families
from uploader.paths import ancestors, folder_of, with_ancestors

# The paths of two files, and how they clash.
Clash = tuple[str, str, str]


def clashes(
    declared: Files[LocalFile],
    absent: Table[Entry],
    by_target: Table[tuple[str, ...]],
    families: Families,
    sha256_of: Callable[[str], str | None],
) -> Iterator[Clash]:
    """Those of which at least one is `absent`: recorded, and not on this disk."""
    suspects = _suspects(declared, absent, by_target)
    items, entries = declared.among(suspects), Files(table=absent).among(suspects)
    places: dict[str, dict[str, Entry | LocalFile]] = defaultdict(dict)
    for entry in entries:
        places[families.of_repo(entry.repo)][entry.target] = entry
    for item in items:
        rival = places[families.of_chain(item.artifact.chain)].setdefault(item.target, item)
        if isinstance(rival, Entry) and _differs(item, rival, sha256_of(item.path)):
            yield item.path, rival.path, f"both map to {item.target} in the repo"
    local: dict[str, Entry | LocalFile] = {entry.path: entry for entry in entries}
    local.update((item.path, item) for item in items)
    for files in (local, *places.values()):
        yield from _files_against_folders(files)


def _suspects(
    declared: Files[LocalFile], absent: Table[Entry], by_target: Table[tuple[str, ...]]
) -> set[str]:
    """The few paths that may have a part in a clash, found by names alone."""
    suspects: set[str] = set()
    for folder in _both_file_and_folder(lambda: chain(absent, declared.by_path)):
        suspects.update([folder], absent.below(folder), declared.by_path.below(folder))
    blocking = _both_file_and_folder(lambda: chain(by_target, (item.target for item in declared)))
    for folder in blocking:
        for target in (folder, *by_target.below(folder)):
            suspects.update(by_target.get(target) or ())
    for item in declared:
        others = set(by_target.get(item.target) or ()) - {item.path}
        if others or (blocking and not blocking.isdisjoint([item.target, *ancestors(item.target)])):
            suspects.update([item.path], others)
    return suspects


def _both_file_and_folder(paths: Callable[[], Iterable[str]]) -> set[str]:
    return with_ancestors(set(map(folder_of, paths()))).intersection(paths())


def _differs(item: LocalFile, entry: Entry, sha256: str | None) -> bool:
    # A listing gives no sizes.
    if item.file.stamp and entry.size != item.file.size:
        return True
    return bool(sha256) and sha256 != entry.sha256


def _files_against_folders(files: dict[str, Entry | LocalFile]) -> Iterator[Clash]:
    """`files` go by their local paths, or by those in a repo. Two that are both on disk are `layout`'s."""
    blocking = with_ancestors(set(map(folder_of, files))).intersection(files)
    for place, below in files.items():
        for folder in blocking.intersection(ancestors(place)):
            if isinstance(below, Entry) or isinstance(files[folder], Entry):
                yield below.path, files[folder].path, f"{folder} would have to be both a file and a folder"
