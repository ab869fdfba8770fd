"""Maps the paths of a round to the folders of this machine, and back."""

import errno
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from uploader.paths import from_os, is_within, join, to_os


@dataclass(frozen=True)
class Roots:
    """Absolute folders by name. Each is a top-level folder of the round; a sole root has the name ""."""

    folders: Mapping[str, str]

    @classmethod
    def of(cls, root: "Path | Roots") -> "Roots":
        return root if isinstance(root, Roots) else cls({"": from_os(os.path.abspath(root))})

    def __str__(self) -> str:
        return ", ".join(f"{name}={folder}" if name else folder for name, folder in self.folders.items())

    def resolved(self) -> "Roots":
        """The same folders, spelt without links."""
        return Roots({name: real_path(folder) for name, folder in self.folders.items()})

    def split(self, path: str) -> tuple[str, str]:
        """The root that a path of the round lies in, and the path below that."""
        if "" in self.folders:
            return self.folders[""], path
        name, _, below = path.partition("/")
        if name not in self.folders:
            raise FileNotFoundError(errno.ENOENT, "no root has this name", name)
        return self.folders[name], below

    def local_path(self, path: str) -> str:
        folder, below = self.split(path)
        return f"{folder.rstrip('/')}/{below}" if below else folder

    def path_of(self, local: str) -> str | None:
        """What the round calls an absolute path, or None if it lies under no root."""
        for name, folder in self.folders.items():
            if local == folder:
                return name
            if is_within(local, folder):
                return join(name, local[len(folder) :].lstrip("/"))
        return None


def real_path(local: str) -> str:
    return from_os(os.path.realpath(to_os(local)))
