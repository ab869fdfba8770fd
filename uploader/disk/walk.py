"""Lists what lies under a root: its files and folders, and the entries that cannot be uploaded."""

import errno
import os
import stat
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import NamedTuple

LEAVES_ROOT = (
    "is a link that leaves the root. Set `follow_symlinks: true` on the artifact that takes it, "
    "or add it to `ignore`."
)


class Via(Enum):
    """How a file was reached."""

    DIRECT = "direct"
    LINK = "link"
    OUTSIDE_LINK = "outside link"


class DiskFile(NamedTuple):
    """A regular file. `stamp` changes whenever the file does; a listing knows neither it nor the size.

    `real` is where a link leads, relative to the root.
    """

    path: str
    size: int
    stamp: bytes = b""
    via: Via = Via.DIRECT
    real: str = ""


class Oddity(NamedTuple):
    """An entry that cannot be uploaded as it is. `message` says why, should no rule ignore it."""

    path: str
    kind: str
    message: str
    may_be_folder: bool


@dataclass
class Tree:
    files: list[DiskFile] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    oddities: list[Oddity] = field(default_factory=list)


_STAMP = struct.Struct("<qqqQ")


def stamp_of(status: os.stat_result) -> bytes:
    # Times wrap, so that a file dated centuries ahead still fits.
    return _STAMP.pack(status.st_size, status.st_mtime_ns % 2**63, status.st_ctime_ns % 2**63, status.st_ino)


def changed_at_ns(stamp: bytes) -> int:
    _size, _modified, changed, _inode = _STAMP.unpack(stamp)
    return int(changed)


@dataclass(frozen=True)
class WalkRules:
    """The walk's questions about a path. By default it follows every link that stays inside the root."""

    enters: Callable[[str], bool] = lambda folder: True
    ignores_link: Callable[[str], bool] = lambda path: False
    may_leave_root: Callable[[str], bool] = lambda folder: False
    is_own: Callable[[str], bool] = lambda path: False
    on_entry: Callable[[], None] = lambda: None


class _Folder(NamedTuple):
    prefix: str
    real: str
    via: Via
    linked_from: tuple[str, ...]


def walk(root: Path, rules: WalkRules | None = None) -> Tree:
    """Files come sorted by path."""
    return _Walk(os.path.realpath(root), rules or WalkRules()).run()


def _is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


class _Walk:
    def __init__(self, root: str, rules: WalkRules) -> None:
        self._root = root
        self._rules = rules
        self._tree = Tree()
        self._waiting = [_Folder("", root, Via.DIRECT, ())]

    def run(self) -> Tree:
        while self._waiting:
            self._read(self._waiting.pop())
        self._tree.files.sort()
        self._tree.oddities.sort()
        return self._tree

    def _read(self, folder: _Folder) -> None:
        try:
            with os.scandir(folder.real) as entries:
                for entry in entries:
                    self._rules.on_entry()
                    self._visit(folder, entry)
        except OSError as error:
            self._unreadable(folder.prefix.rstrip("/") or ".", error)

    def _visit(self, folder: _Folder, entry: os.DirEntry[str]) -> None:
        path = folder.prefix + entry.name
        if self._rules.is_own(path):
            return
        try:
            status = entry.stat(follow_symlinks=False)
        except OSError as error:
            self._unreadable(path, error)
            return
        if stat.S_ISLNK(status.st_mode):
            self._follow(folder, path, entry.path)
        else:
            self._add(path, entry.path, status, folder.via, folder.linked_from)

    def _add(self, path: str, real: str, status: os.stat_result, via: Via, links: tuple[str, ...]) -> None:
        if stat.S_ISREG(status.st_mode):
            target = "" if via is Via.DIRECT else os.path.relpath(real, self._root)
            self._tree.files.append(DiskFile(path, status.st_size, stamp_of(status), via, target))
        elif not stat.S_ISDIR(status.st_mode):
            self._odd(path, "special-file", "is a FIFO, socket or device. Remove it, or add it to `ignore`.")
        elif self._rules.enters(path):
            self._tree.folders.append(path)
            self._waiting.append(_Folder(path + "/", real, via, links))

    def _follow(self, folder: _Folder, path: str, link: str) -> None:
        if self._rules.ignores_link(path):
            self._odd(path, "link", "is an ignored link.")
            return
        try:
            status = os.stat(link)
        except OSError as error:
            self._broken_link(path, error)
            return
        real = os.path.realpath(link)
        leaves = not _is_within(real, self._root)
        links = (*folder.linked_from, folder.real)
        is_folder = stat.S_ISDIR(status.st_mode)
        if is_folder and any(_is_within(above, real) for above in links):
            self._odd(path, "link", "is a link to a folder above it. Remove it, or add it to `ignore`.")
        elif is_folder and leaves and not self._rules.may_leave_root(path):
            self._odd(path, "link", LEAVES_ROOT)
        else:
            self._add(path, real, status, Via.OUTSIDE_LINK if leaves else Via.LINK, links)

    def _broken_link(self, path: str, error: OSError) -> None:
        cause = {errno.ENOENT: "points at nothing", errno.ELOOP: "loops"}.get(
            error.errno or 0, f"cannot be followed ({error.strerror})"
        )
        self._odd(path, "link", f"is a link that {cause}. Mend or remove it, or add it to `ignore`.")

    def _unreadable(self, path: str, error: OSError) -> None:
        # What is gone was as good as removed before the walk; the last walk finds it if it was renamed.
        if not isinstance(error, FileNotFoundError):
            self._odd(
                path, "unreadable", f"cannot be read ({error.strerror}). Make it readable, or ignore it."
            )

    def _odd(self, path: str, kind: str, message: str) -> None:
        self._tree.oddities.append(Oddity(path, kind, message, may_be_folder=kind != "special-file"))
