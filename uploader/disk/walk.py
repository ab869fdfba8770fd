"""Lists what lies under a root: its files and folders, and the entries that cannot be uploaded."""

import errno
import os
import stat
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from uploader.disk.roots import Roots, real_path
from uploader.disk.stamps import stamp_of
from uploader.formats.traits import EXECUTABLE_BITS, Link
from uploader.index.files import Files
from uploader.index.table import MOST_ROWS_IN_A_PAGE
from uploader.paths import from_os, is_within, join, to_os

LEAVES_ROOT = "is a link that leaves the root. Set `follow_symlinks: true` on the artifact that takes it"
# Links to folders that hold links multiply: 30 levels of two make a billion paths.
MOST_PATHS_TO_A_LINK = 1_000


class Via(Enum):
    """How a file was reached."""

    DIRECT = "direct"
    LINK = "link"
    OUTSIDE_LINK = "outside link"


class DiskFile(NamedTuple):
    """A regular file. `stamp` changes whenever the file does; a listing knows neither it nor the size.

    `real` is where a link leads, as a path of the round. `inode` is apart from the stamp, since FUSE and SMB
    may give an unchanged file another one. `link` is the first on its way, if that stays in the round.
    """

    path: str
    size: int
    stamp: bytes = b""
    via: Via = Via.DIRECT
    real: str = ""
    inode: int = 0
    executable_bits: int = 0
    link: Link | None = None


class Oddity(NamedTuple):
    """An entry that cannot be uploaded as it is. `message` says why, and how to mend it."""

    path: str
    kind: str
    message: str
    may_be_folder: bool


@dataclass
class Tree:
    files: Files[DiskFile] = field(default_factory=Files)
    folders: list[str] = field(default_factory=list)
    oddities: list[Oddity] = field(default_factory=list)
    # Ignored ones too.
    links: list[Link] = field(default_factory=list)


def file_at(roots: Roots, path: str) -> DiskFile | None:
    """None unless a regular file can be found at this path of the round."""
    try:
        status = os.stat(to_os(roots.local_path(path)))
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return DiskFile(path, status.st_size, stamp_of(status), inode=status.st_ino)


@dataclass(frozen=True)
class WalkRules:
    """The walk's questions about a path. By default it follows every link that stays inside the root."""

    enters: Callable[[str], bool] = lambda folder: True
    ignores_link: Callable[[str], bool] = lambda path: False
    may_leave_root: Callable[[str], bool] = lambda folder: False
    is_own: Callable[[str], bool] = lambda path: False
    on_entry: Callable[[], None] = lambda: None


class _Place(NamedTuple):
    path: str
    real: str
    via: Via
    linked_from: tuple[str, ...]
    link: Link | None = None


def walk(root: Path | Roots, rules: WalkRules | None = None) -> Tree:
    """Files come sorted by path. Whatever could not be looked at is an oddity, a sole root under "."."""
    return _Walk(Roots.of(root).resolved(), rules or WalkRules()).run()


class _Walk:
    def __init__(self, roots: Roots, rules: WalkRules) -> None:
        self._roots = roots
        self._rules = rules
        self._tree = Tree()
        self._waiting: list[_Place] = []
        self._times_followed: Counter[str] = Counter()
        self._is_in_a_maze = False
        self._found: list[DiskFile] = []

    def run(self) -> Tree:
        for name, folder in self._roots.folders.items():
            if not name or self._rules.enters(name):
                self._waiting.append(_Place(name, folder, Via.DIRECT, ()))
        while self._waiting:
            earlier = len(self._waiting) - 1
            self._read(self._waiting.pop())
            # The table fills fastest in the order of the paths.
            self._waiting[earlier:] = reversed(self._waiting[earlier:])
        self._tree.files.add(self._found)
        self._tree.oddities.sort()
        return self._tree

    def _read(self, folder: _Place) -> None:
        try:
            if not_found := self._visit_all(folder):
                self._look_again(folder, not_found)
        except FileNotFoundError as error:
            if folder.path in self._roots.folders:
                self._odd(folder.path or ".", "root", "the root does not exist. Check the mount")
            elif not _was_removed(to_os(folder.real)):
                self._unreadable(folder.path, error)
            return
        except OSError as error:
            self._unreadable(folder.path or ".", error)
        if folder.path:
            self._tree.folders.append(folder.path)

    def _visit_all(self, folder: _Place) -> set[str]:
        """Returns the names that were listed, and then not found."""
        not_found = set()
        for name, may_be_folder in self._list(folder):
            try:
                self._visit(folder, name, may_be_folder)
            except FileNotFoundError:
                not_found.add(name)
        return not_found

    def _look_again(self, folder: _Place, names: set[str]) -> None:
        """An entry that is gone was as good as removed before the walk. One that is still listed is not."""
        for name, may_be_folder in self._list(folder):
            try:
                if name in names:
                    self._visit(folder, name, may_be_folder)
            except FileNotFoundError as error:
                if not _was_removed(to_os(_below(folder, name))):
                    self._unreadable(join(folder.path, name), error)

    def _list(self, folder: _Place) -> Iterator[tuple[str, bool]]:
        """Each name in order, and whether it may be that of a folder."""
        names, folders = [], set()
        with os.scandir(to_os(folder.real)) as entries:
            for entry in entries:
                self._rules.on_entry()
                names.append(entry.name)
                if _may_be_folder(entry):
                    folders.add(entry.name)
        names.sort()
        return ((from_os(name), name in folders) for name in names)

    def _visit(self, folder: _Place, name: str, may_be_folder: bool) -> None:
        self._rules.on_entry()
        path, real = join(folder.path, name), _below(folder, name)
        if self._rules.is_own(path):
            return
        try:
            status = os.lstat(to_os(real))
        except FileNotFoundError:
            raise
        except OSError as error:
            self._unreadable(path, error, may_be_folder=may_be_folder)
            return
        if stat.S_ISREG(status.st_mode) and folder.via is Via.DIRECT:
            self._add_file(path, status, folder.via, "", None)
        elif stat.S_ISLNK(status.st_mode):
            self._follow(folder, path, real)
        else:
            self._add(folder._replace(path=path, real=real), status)

    def _add(self, place: _Place, status: os.stat_result) -> None:
        if stat.S_ISREG(status.st_mode):
            self._add_file(place.path, status, place.via, self._target(place.real), place.link)
        elif not stat.S_ISDIR(status.st_mode):
            message = "is a FIFO, socket or device. Remove it"
            self._odd(place.path, "special-file", message, may_be_folder=False)
        elif self._rules.enters(place.path):
            self._waiting.append(place)

    def _add_file(self, path: str, status: os.stat_result, via: Via, real: str, link: Link | None) -> None:
        bits = status.st_mode & EXECUTABLE_BITS
        self._found.append(
            DiskFile(path, status.st_size, stamp_of(status), via, real, status.st_ino, bits, link)
        )
        if len(self._found) == MOST_ROWS_IN_A_PAGE:
            self._tree.files.add(self._found)
            self._found = []

    def _target(self, real: str) -> str:
        return self._roots.path_of(real) or os.path.relpath(real, min(self._roots.folders.values()))

    def _follow(self, folder: _Place, path: str, link: str) -> None:
        real = real_path(link)
        target = self._roots.path_of(real)
        if target:
            self._tree.links.append(Link(path, target))
        if self._rules.ignores_link(path):
            self._odd(path, "link", "is an ignored link")
            return
        try:
            status = os.stat(to_os(link))
        except OSError as error:
            self._broken_link(path, error)
            return
        leaves = target is None
        links = (*folder.linked_from, folder.real)
        is_folder = stat.S_ISDIR(status.st_mode)
        if is_folder and any(is_within(above, real) for above in links):
            self._odd(path, "link", "is a link to a folder above it. Remove it")
        elif is_folder and leaves and not self._rules.may_leave_root(path):
            self._odd(path, "link", LEAVES_ROOT)
        elif is_folder and self._is_one_too_many(link):
            message = (
                f"is in a maze of links to folders, with over {MOST_PATHS_TO_A_LINK:,} paths to one link, "
                "which is uploader's limit. Remove the links"
            )
            self._odd(path, "too-many-links", message)
        else:
            first = Link(path, target) if target and folder.via is Via.DIRECT else folder.link
            self._add(_Place(path, real, Via.OUTSIDE_LINK if leaves else Via.LINK, links, first), status)

    def _is_one_too_many(self, link: str) -> bool:
        """Once any link is past the limit, none is followed a second time."""
        self._times_followed[link] += 1
        self._is_in_a_maze |= self._times_followed[link] > MOST_PATHS_TO_A_LINK
        return self._is_in_a_maze and self._times_followed[link] > 1

    def _broken_link(self, path: str, error: OSError) -> None:
        cause = {errno.ENOENT: "points at nothing", errno.ELOOP: "loops"}.get(
            error.errno or 0, f"cannot be followed ({error.strerror})"
        )
        self._odd(path, "link", f"is a link that {cause}. Mend or remove it")

    def _unreadable(self, path: str, error: OSError, *, may_be_folder: bool = True) -> None:
        message = f"cannot be read ({error.strerror}). Make it readable"
        self._odd(path, "unreadable", message, may_be_folder=may_be_folder)

    def _odd(self, path: str, kind: str, message: str, *, may_be_folder: bool = True) -> None:
        self._tree.oddities.append(Oddity(path, kind, message, may_be_folder))


def _may_be_folder(entry: os.DirEntry[str]) -> bool:
    """A listing often tells the type of an entry that cannot be looked at."""
    try:
        return not entry.is_file(follow_symlinks=False)
    except OSError:
        return True


def _was_removed(local: str) -> bool:
    """Whether its folder no longer lists it. A failing mount may answer "not found" for what it lists."""
    folder, name = os.path.split(local)
    try:
        return name not in os.listdir(folder)
    except FileNotFoundError:
        return _was_removed(folder)
    except OSError:
        return False


def _below(folder: _Place, name: str) -> str:
    return f"{folder.real.removesuffix('/')}/{name}"
