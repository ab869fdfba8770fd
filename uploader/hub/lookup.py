"""Looks up many paths at one commit in few requests, without ever listing the repo."""

import marshal
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from uploader.formats.blobs import Blob
from uploader.formats.pack import PACK_FOLDER
from uploader.hub import tree_ids
from uploader.hub.destination import View
from uploader.hub.messages import Folder
from uploader.hub.repo import PATHS_PER_REQUEST
from uploader.index.cache import Cache
from uploader.index.table import Table, table_of_paths
from uploader.lists import grouped
from uploader.paths import ancestors, folder_of, join, name_of, with_ancestors
from uploader.threads import in_parallel

# A directory lists in ten requests at the most, and mostly in far fewer than its names would take.
_LIST_INSTEAD_ABOVE = 1000
# Files in a folder, whose id costs as much to ask for as one of them.
_WORTH_REMEMBERING = 10

# By a file's name: its size, SHA-256 and native hash, or None if it is not there.
_Answers = dict[str, tuple[int, str, str] | None]


class Lookup:
    """What one repo holds at one commit, as far as it has been asked.

    Folders are asked for first: one that is absent, or has not changed, answers for its files.
    """

    def __init__(self, view: View, cache: Cache) -> None:
        self.found: Table[Blob | Folder] = Table()
        self._view = view
        self._cache = cache
        self._asked = table_of_paths(())
        self._has_folders, self._folders_asked = view.destination.traits.has_folders, set[str]()

    def file(self, path: str) -> Blob | None:
        found = self.found.get(path)
        return found if isinstance(found, Blob) else None

    def has_folder(self, path: str) -> bool:
        return not path or isinstance(self.found.get(path), Folder)

    def folders_among(self, paths: Iterable[str]) -> set[str]:
        """Of those that `look` covers. Where folders are only a part of the files' names, it asks now."""
        wanted = set(paths)
        if not self._has_folders and (unknown := wanted - self._folders_asked - {""}):
            self.found.put_all((path, Folder(path, "")) for path in self._view.folders_among(unknown))
            self._folders_asked |= unknown
        return set(filter(self.has_folder, wanted))

    def obstacle(self, path: str) -> str | None:
        """A folder at a file's path, or a file where it needs a folder."""
        if not self._has_folders:
            return None
        if self.has_folder(path):
            return path
        return None if self.has_folder(folder_of(path)) else next(filter(self.file, ancestors(path)), None)

    def look(self, paths: Iterable[str]) -> None:
        """Afterwards `found` has those of the paths, their folders and the packs in these that exist."""
        by_folder: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            if path not in self._asked:
                by_folder[folder_of(path)].append(path)
        if not by_folder:
            return
        if not self._has_folders:
            self._ask([path for some in by_folder.values() for path in some])
            return
        folders = with_ancestors(set(by_folder))
        folders |= {join(folder, PACK_FOLDER) for folder in (*folders, "")}
        folders = {folder for folder in sorted(folders) if folder not in self._asked}
        if len(folders) + sum(map(len, by_folder.values())) <= PATHS_PER_REQUEST:
            self._ask(sorted(folders.union(*by_folder.values())))
            return
        self._look_for_folders(folders)
        self._look_in({folder: files for folder, files in by_folder.items() if self.has_folder(folder)})

    def look_at_new_commit(self, paths: Sequence[str]) -> None:
        """Ask the Hub itself for each path. Its answers are remembered, so the next pass need not ask."""
        by_folder = grouped(paths, folder_of)
        folders = [
            folder
            for folder, files in by_folder.items()
            if folder and self._has_folders and len(files) >= _WORTH_REMEMBERING
        ]
        self.found.put_all(self._view.stat([*paths, *folders]).items())
        held = {folder: by_folder[folder] for folder in folders if self.has_folder(folder)}
        self._cache.put(dict(self._to_remember(held)))

    def _ask(self, paths: Sequence[str]) -> None:
        self.found.put_all(self._view.stat(paths).items())
        self._asked.put_all((path, None) for path in paths)

    def _look_for_folders(self, folders: set[str]) -> None:
        waiting, at_once = sorted(folders, key=lambda folder: (folder.count("/"), folder)), PATHS_PER_REQUEST
        while waiting:
            self._ask(waiting[:at_once])
            waiting = [folder for folder in waiting[at_once:] if not self._is_below_nothing(folder)]
            at_once *= 8

    def _is_below_nothing(self, path: str) -> bool:
        return any(folder in self._asked and not self.has_folder(folder) for folder in ancestors(path))

    def _look_in(self, by_folder: dict[str, list[str]]) -> None:
        remembered = {folder: answers for folder in by_folder if (answers := self._remembered(folder))}
        if remembered and not tree_ids.are_real(self._view, self._by_size(by_folder)):
            remembered = {}
        unknown = {
            folder: left
            for folder, paths in by_folder.items()
            if (left := self._recall(remembered.get(folder, {}), paths))
        }
        wide = [folder for folder, paths in unknown.items() if folder and len(paths) > _LIST_INSTEAD_ABOVE]
        for entries in in_parallel(lambda folder: list(self._view.list(folder)), wide):
            self.found.put_all((entry.path, entry) for entry in entries)
        self._ask([path for folder, paths in unknown.items() if folder not in wide for path in paths])
        self._cache.put(dict(self._to_remember({folder: by_folder[folder] for folder in unknown if folder})))

    def _key(self, folder: str) -> str:
        return f"folder:{marshal.version}:{self._view.destination.address}/{folder}"

    def _remembered(self, folder: str) -> _Answers:
        """What an earlier look found in the folder, if it had the same id then."""
        stored = self._cache.get(self._key(folder)) if folder else None
        if not stored:
            return {}
        answers: _Answers
        tree_id, answers = marshal.loads(stored)
        if not tree_ids.is_well_formed(tree_id or "") or Folder(folder, tree_id) != self.found.get(folder):
            return {}
        is_a_checksum = any(tree_id in fields for fields in answers.values() if fields)
        return {} if is_a_checksum else answers

    def _by_size(self, by_folder: dict[str, list[str]]) -> list[Folder]:
        """The folders that exist, those first that seem to have the fewest entries."""
        entries = Counter(map(folder_of, self.found))
        entries.update({folder: len(paths) for folder, paths in by_folder.items()})
        folders = [found for found in self.found.values() if isinstance(found, Folder)]
        return sorted(folders, key=lambda folder: entries[folder.path])

    def _recall(self, answers: _Answers, paths: list[str]) -> list[str]:
        """Take what is remembered of the paths, and return the others."""
        found, unknown = {}, []
        for path in paths:
            name = name_of(path)
            if name not in answers:
                unknown.append(path)
            elif fields := answers[name]:
                found[path] = Blob(path, *fields)
        self.found.put_all(found.items())
        return unknown

    def _to_remember(self, by_folder: dict[str, list[str]]) -> Iterator[tuple[str, bytes]]:
        for folder, paths in by_folder.items():
            files = ((path, self.file(path)) for path in paths if not self.has_folder(path))
            answers = {name_of(path): blob and (blob.size, blob.sha256, blob.native) for path, blob in files}
            if isinstance(found := self.found[folder], Folder):
                yield self._key(folder), marshal.dumps((found.tree_id, answers))
