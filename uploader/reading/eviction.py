"""Keeps the cache of read files within its limit. What was used longest ago goes first.

A process leases what it uses, by a file that lists it and that it keeps locked. So a lease ends with it.
"""

import fcntl
import json
import os
import re
import shutil
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from uploader.errors import usage_error
from uploader.paths import from_os

LIMIT_VARIABLE = "UPLOADER_CACHE_SIZE"
BOOKKEEPING = ("leases", "layouts")
_LARGEST_DEFAULT_BYTES = 200 * 10**9
_SIZE = re.compile(r"\s*([0-9]{1,15}(?:\.[0-9]+)?)\s*([kmgt]?)(i?)b?\s*", re.IGNORECASE)
# The leases of the folders that were handed out, which last as long as this process.
_for_good: dict[Path, IO[bytes]] = {}
_until_exit = ExitStack()


class Disk(NamedTuple):
    total: int
    free: int


class _Item(NamedTuple):
    used_at: float
    key: str
    path: Path
    size: int


def disk_of(folder: Path) -> Disk:
    """It need not exist yet."""
    usage = shutil.disk_usage(next(each for each in (folder, *folder.parents) if os.path.exists(each)))
    return Disk(usage.total, usage.free)


def size_limit(cache: Path) -> int:
    if not (text := os.environ.get(LIMIT_VARIABLE, "").strip()):
        return min(disk_of(cache).total // 4, _LARGEST_DEFAULT_BYTES)
    if not (size := _SIZE.fullmatch(text)):
        raise usage_error(f"{LIMIT_VARIABLE} takes a size such as 50GB, or a number of bytes.")
    return int(float(size[1]) * (1024 if size[3] else 1000) ** " kmgt".index(size[2].lower() or " "))


@contextmanager
def lease(folder: Path, keys: Iterable[str]) -> Iterator[IO[bytes]]:
    """If it ends badly, the next eviction deletes its file."""
    with ExitStack() as stack:
        with _turn(folder):
            file = stack.enter_context(open(folder / uuid.uuid4().hex, "xb"))
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write("\n".join(keys).encode())
            file.flush()
        yield file
        Path(file.name).unlink(missing_ok=True)


def note_layout(top: Path, hashes: Mapping[str, str]) -> None:
    """For a folder that is handed out. It is leased until this process ends."""
    cache = top.parent.parent
    for name in BOOKKEEPING:
        (cache / name).mkdir(exist_ok=True)
    (cache / "layouts" / top.name).write_text(json.dumps(hashes))
    # Where the disk has no locks, nothing can be evicted either.
    with suppress(OSError):
        if cache not in _for_good or not os.path.exists(_for_good[cache].name):
            _for_good[cache] = _until_exit.enter_context(lease(cache / "leases", []))
        _for_good[cache].write(f"\n{top.name}".encode())
        _for_good[cache].flush()


def evict(cache: Path, limit: int, newest: str, set_aside: Callable[[Path], None]) -> None:
    """An object that a folder links to goes only after that folder."""
    (cache / "leases").mkdir(exist_ok=True)
    with _turn(cache / "leases"):
        in_use = _leased(cache / "leases") | {newest}
        contents = {item.path: item for item in _items([*cache.glob("objects/*/*"), *cache.glob("blocks/*")])}
        excess = sum(item.size for item in contents.values()) - limit
        if excess <= 0:
            return
        layouts = {
            item: json.loads(item.path.read_text() or "{}") for item in _items(cache.glob("layouts/*"))
        }
        links = Counter(sha256 for hashes in layouts.values() for sha256 in set(hashes.values()))
        objects = {item.key: item for item in contents.values()}

        def remove(item: _Item) -> int:
            if item.key in in_use or links[item.key] or contents.pop(item.path, None) is None:
                return 0
            item.path.unlink(missing_ok=True)
            item.path.with_suffix(".stamp").unlink(missing_ok=True)
            return item.size

        for item in sorted([*contents.values(), *layouts]):
            if excess <= 0:
                return
            if item not in layouts:
                excess -= remove(item)
            elif item.key not in in_use:
                _remove_folder(cache / "folders" / item.key, layouts[item], set_aside)
                item.path.unlink()
                links.subtract(set(layouts[item].values()))
                excess -= sum(
                    remove(objects[sha256]) for sha256 in layouts[item].values() if sha256 in objects
                )


def _items(paths: Iterable[Path]) -> Iterator[_Item]:
    for path in paths:
        with suppress(FileNotFoundError):  # Another process has just replaced it.
            status = path.stat()
            if not path.suffix:
                size = min(status.st_size, 512 * status.st_blocks)
                yield _Item(max(status.st_atime, status.st_ctime), path.name, path, size)


def _remove_folder(top: Path, files: Mapping[str, str], set_aside: Callable[[Path], None]) -> None:
    for path in top.rglob("*"):
        if not path.is_dir() and from_os(str(path.relative_to(top))) not in files:
            set_aside(path)
    if top.exists():
        shutil.rmtree(top)


def _leased(folder: Path) -> set[str]:
    keys = set()
    for path in folder.iterdir():
        with suppress(FileNotFoundError), open(path, "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                keys.update(file.read().decode().split())
            else:
                path.unlink()
    return keys


@contextmanager
def _turn(leases: Path) -> Iterator[None]:
    """No lease begins during an eviction."""
    with open(leases.with_name("eviction.lock"), "ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
