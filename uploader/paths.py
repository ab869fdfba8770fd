"""Paths as a round spells them: relative, with / between folders.

A name is its bytes read as UTF-8, whatever the locale. `to_os` and `from_os` stand between such text and the
spelling that `os` and `pathlib` use.
"""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import takewhile


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def ancestors(path: str) -> Iterator[str]:
    """The folders above a path, innermost first, without the root."""
    while path := folder_of(path):
        yield path


def with_ancestors(folders: set[str]) -> set[str]:
    """The folders and all above them, without the root."""
    found: set[str] = set()
    for folder in folders:
        while folder and folder not in found:
            found.add(folder)
            folder = folder_of(folder)
    return found


def common_path(paths: Iterable[str]) -> str:
    """The longest path that each of these is, or lies below. Empty for the root."""
    levels = zip(*(path.split("/") for path in paths), strict=False)
    return "/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))


def is_within(path: str, folder: str) -> bool:
    """Whether an absolute path is the folder, or lies below it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def to_os(text: str) -> str:
    return text if text.isascii() else os.fsdecode(to_bytes(text))


def from_os(name: str) -> str:
    return name if name.isascii() else os.fsencode(name).decode("utf-8", "surrogateescape")


def is_utf8(path: str) -> bool:
    """Bytes of a name that are not UTF-8 arrive as lone surrogates."""
    return path.isascii() or not re.search("[\ud800-\udfff]", path)


StrPath = str | os.PathLike[str]
