"""Finds the files of an attempt that a root lacks, and tells those that are accounted for from the others."""

import os
from collections.abc import Callable, Iterable
from functools import lru_cache

from uploader.disk.outputs import IDENTITY_FOLDER, Outputs
from uploader.filetypes import names_weights_or_archive
from uploader.formats.record import Entry
from uploader.index.files import Files
from uploader.index.table import Table, table_of_paths
from uploader.manifest.model import Artifact
from uploader.paths import ancestors, folder_of, join, name_of, to_os
from uploader.round.checkpoints import kept_folders, natural_order, outermost, series_of
from uploader.round.ownership import Ownership

_FOLDERS_TO_REMEMBER = 64


class RootContents:
    """Looks at the root as it is now, whatever the scope of a pass."""

    def __init__(self, outputs: Outputs) -> None:
        self._outputs, self._rules = outputs, outputs.rules
        self._names_in: Callable[[str], set[str] | None] = lru_cache(_FOLDERS_TO_REMEMBER)(outputs.names_in)
        self._kept = kept_folders(outputs.rules.manifest)

    def absent(self, paths: Iterable[str]) -> Table[None]:
        """Those that an artifact declares and that are not here. What cannot be looked at is not absent."""

        def look() -> Table[None]:
            return table_of_paths(
                path for path in paths if not self._has(path) and self._rules.declaring(path)
            )

        return self._outputs.watchdog.run("the root was looked at", look)

    def unaccounted(self, ownership: Ownership) -> Files[Entry]:
        """The attempt's files whose absence shows that this root is no longer the one that it worked in."""
        absent = ownership.claims(self.absent(ownership.ledger.current))
        return Files(
            entry for entry in absent if not ownership.why_absent(entry) and not self.is_given_up(entry)
        )

    def is_given_up(self, entry: Entry) -> bool:
        """Whether the root itself shows that the job, `mirror` or `keep_last` has let an absent file go."""
        path, artifact = entry.path, self._rules.declaring(entry.path)
        if artifact and artifact.mirror and self._has_file_of(artifact, folder_of(path)):
            return True
        if artifact and artifact.keep_last and (checkpoint := outermost(self._kept, path)):
            return self._has_later(checkpoint)
        if not entry.origin.is_provisional:
            return False
        gone = next((folder for folder in reversed(list(ancestors(path))) if not self._has(folder)), path)
        if gone != path or names_weights_or_archive(path):
            return self._has_later(gone) or self._has_later(folder_of(path))
        return self._is_in_use(path)

    def _has(self, path: str) -> bool:
        if path in self._outputs.roots.folders:
            return bool(self._names_in(path))
        names = self._names_in(folder_of(path))
        return names is None or name_of(path) in names

    def _has_file_of(self, artifact: Artifact, folder: str) -> bool:
        paths = (join(folder, name) for name in self._names_in(folder) or ())
        return any(self._rules.declaring(path) is artifact and self._size(path) is not None for path in paths)

    def _has_later(self, checkpoint: str) -> bool:
        """Whether one with the same name but for higher numbers is here."""
        parent = folder_of(checkpoint)
        siblings = (join(parent, name) for name in self._names_in(parent) or ())
        same_series = (other for other in siblings if series_of(other) == series_of(checkpoint))
        return any(natural_order(other) > natural_order(checkpoint) for other in same_series)

    def _is_in_use(self, path: str) -> bool:
        """Whether the file's root is still the one that got the identity: not emptied, or made anew."""
        root = "" if "" in self._outputs.roots.folders else path.partition("/")[0]
        return IDENTITY_FOLDER in (self._names_in(root) or ()) and self._holds_bytes(root)

    def _holds_bytes(self, folder: str) -> bool:
        for name in self._names_in(folder) or ():
            path = join(folder, name)
            if self._outputs.is_own(path) or os.path.islink(to_os(self._outputs.local_path(path))):
                continue
            if self._size(path) or self._holds_bytes(path):
                return True
        return False

    def _size(self, path: str) -> int | None:
        """None for what is no file."""
        local = to_os(self._outputs.local_path(path))
        try:
            return os.path.getsize(local) if os.path.isfile(local) else None
        except OSError:
            return None  # It has just gone.
