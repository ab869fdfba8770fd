"""Tells which files some process has open for writing, or has mapped so that it can write to them.

Such a file may be half written, and a write through a mapping need not move any of its times. So its stamp
says nothing about its bytes. The answer comes from /proc, at a cost that follows the number of processes and
not of files. psutil is no help here: it looks each open file up, which hangs on a dead mount.
"""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from uploader.disk.roots import Roots
from uploader.disk.walk import DiskFile
from uploader.paths import from_os, to_os

_PROC = "/proc"
_FIRST_PID_NAMESPACE = "pid:[4026531836]"
_FLAGS = re.compile(rb"^flags:\s*([0-7]+)", re.MULTILINE)
_INODE = re.compile(rb"^ino:\s*(\d+)", re.MULTILINE)
_WRITABLE_MAPPING = re.compile(rb" .w.s \w+ (\w+):(\w+) (\d+) +(/.*)")
_IN_MEMORY = re.compile(rb"^\d+ \d+ (\d+):(\d+) .* - (?:tmpfs|ramfs|hugetlbfs) ", re.MULTILINE)


@dataclass
class OpenFiles:
    """One look at all processes. `blind_spot` says which could not be seen, and is empty if all could.

    With `hides_neighbours`, those are processes of this very machine or container.
    """

    blind_spot: str = ""
    hides_neighbours: bool = False
    _paths: dict[str, set[int]] = field(default_factory=dict)
    _mapped: set[tuple[int, int]] = field(default_factory=set)
    # Ways to each open inode. They are followed only on a match, since one may lead to a dead mount.
    _ways: dict[int, set[str]] = field(default_factory=dict)

    @classmethod
    def look(cls, on_process: Callable[[], None] = lambda: None) -> "OpenFiles":
        found = cls()
        try:
            processes = [name for name in os.listdir(_PROC) if name.isdigit()]
            if os.readlink(f"{_PROC}/self/ns/pid") != _FIRST_PID_NAMESPACE:
                found.blind_spot = "processes outside this container cannot be seen"
        except OSError as error:
            return cls(f"{_PROC} cannot be read ({error.strerror})", hides_neighbours=True)
        if "1" not in processes:
            found.blind_spot, found.hides_neighbours = "the processes of other users are hidden", True
        for process in processes:
            on_process()
            try:
                found._add_descriptors(f"{_PROC}/{process}")
                found._add_mappings(f"{_PROC}/{process}")
            except (FileNotFoundError, ProcessLookupError):
                continue  # It has ended.
            except OSError as error:
                found.blind_spot = f"some processes cannot be looked into ({error.strerror})"
                found.hides_neighbours = True
        return found

    def has(self, local: str, inode: int) -> bool:
        """Whether a file is open, under this name or any other. `local` is a path without links."""
        if to_os(local) in self._paths:
            return True
        if inode not in self._ways:
            return False
        own = _identity(to_os(local))
        return own is not None and (own in self._mapped or own in map(_identity, self._ways[inode]))

    def holders(self, local: str, inode: int) -> set[int]:
        """The ids of the processes that have it open."""
        own = _identity(to_os(local))
        ways = (way for way in self._ways.get(inode, ()) if _identity(way) == own)
        return self._paths.get(to_os(local), set()) | {_process_of(way) for way in ways}

    def among(self, files: Iterable[DiskFile], roots: Roots) -> set[str]:
        """The paths of those files of a walk that are open."""
        named = {roots.path_of(from_os(local)) for local in self._paths}
        suspects = (file for file in files if file.path in named or file.inode in self._ways)
        return {file.path for file in suspects if self.has(roots.local_path(file.path), file.inode)}

    def _add_descriptors(self, process: str) -> None:
        for number in os.listdir(f"{process}/fd"):
            link = f"{process}/fd/{number}"
            try:
                path = os.readlink(link)
                if not path.startswith("/"):
                    continue
                facts = _read(f"{process}/fdinfo/{number}")
                flags, inode = _FLAGS.search(facts), _INODE.search(facts)
                if flags and int(flags[1], 8) & os.O_ACCMODE == os.O_RDONLY:
                    continue
                self._paths.setdefault(path, set()).add(_process_of(link))
                # Linux names the inode since 5.14.
                self._ways.setdefault(int(inode[1]) if inode else os.stat(link).st_ino, set()).add(link)
            except FileNotFoundError:
                continue  # It was closed.

    def _add_mappings(self, process: str) -> None:
        for major, minor, inode, name in _WRITABLE_MAPPING.findall(_read(f"{process}/maps")):
            path = os.fsdecode(name)
            self._paths.setdefault(path, set()).add(_process_of(process))
            self._mapped.add((os.makedev(int(major, 16), int(minor, 16)), int(inode)))
            # On overlayfs and btrfs, `maps` and `stat` disagree about the device.
            self._ways.setdefault(int(inode), set()).add(f"{process}/root{path}")


def memory_devices() -> set[int]:
    """File systems such as /dev/shm, where a file can be mapped, changed and closed with no time moving."""
    try:
        mounts = _read(f"{_PROC}/self/mountinfo")
    except OSError:
        return set()  # They are Linux's, and without /proc `OpenFiles` reports its blind spot.
    return {os.makedev(int(major), int(minor)) for major, minor in _IN_MEMORY.findall(mounts)}


def _process_of(way: str) -> int:
    return int(way.removeprefix(f"{_PROC}/").partition("/")[0])


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None  # Closed or removed since the look.
    return status.st_dev, status.st_ino
