"""Reads the output of `find ROOT -type f` or of `sha256sum`, which stands in for a disk."""

import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from uploader.disk.walk import DiskFile, Tree
from uploader.errors import usage_error
from uploader.filetypes import wide_encoding
from uploader.index.files import Files
from uploader.paths import folder_of, join, with_ancestors
from uploader.text import one_line

_HASHED = re.compile(r"(\\?)([0-9a-fA-F]{64}) [ *](.+)", re.DOTALL)
_TAGGED = re.compile(r"(\\?)SHA256 \((.+)\) = ([0-9a-fA-F]{64})", re.DOTALL)
_OTHER_TOOL = re.compile(
    r"([0-9a-f]{32}|[0-9a-f]{40}|[0-9a-f]{128}) [ *]|(\s*\d+\s+\d+ )?[-dl][-rwxsStT]{9}[ .+@]|total \d+$"
)
_ESCAPES = {"n": "\n", "r": "\r", "\\": "\\"}
_HOW = "Make it with `find ROOT -type f`, or `find ROOT -type f -exec sha256sum {} +`."


@dataclass
class Listing:
    """The files of a disk that is elsewhere. `hashes` is empty where the listing has names only."""

    tree: Tree
    hashes: dict[str, str]


class _Line(NamedTuple):
    number: int
    path: str
    sha256: str


def read_listing(source: str | os.PathLike[str], spellings: Mapping[str, list[str]]) -> Listing:
    """`spellings` are the ways in which each root, by its name, may be spelt at the start of a line."""
    name = "standard input" if source == "-" else os.fspath(source)
    try:
        content = sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
    except OSError as error:
        raise usage_error(f"cannot read the listing {name}: {error.strerror}. {_HOW}") from error
    lines = [_parse(number, line) for number, line in enumerate(_lines(content), 1) if line.strip()]
    if not lines:
        raise usage_error(f"the listing {name} names no file. {_HOW}")
    in_round = _placer([line.path for line in lines], spellings)
    has_columns = all("\t" in line.path for line in lines)
    has_hashes = bool(lines[0].sha256)
    hashes: dict[str, str] = {}
    for number, path, sha256 in lines:
        relative = in_round(path)
        cause = None
        if has_columns:
            cause = f"has a tab, as all others have: the listing has more columns than the path. {_HOW}"
        elif not sha256 and _OTHER_TOOL.match(path):
            cause = f"is the output of another tool. {_HOW}"
        elif bool(sha256) != has_hashes:
            cause = f"differs from the first in having a hash or none. {_HOW}"
        elif not relative or relative.startswith("/") or ".." in relative.split("/"):
            roots = " or ".join(ways[0] for ways in spellings.values())
            under = f"the root {roots}" if roots else "a known root"
            cause = (
                f"names {one_line(path)}, which is not under {under}. "
                "Pass --root with the folder that was listed."
            )
        elif hashes.setdefault(relative, sha256) != sha256:
            cause = f"gives {one_line(path)} a second hash. List one tree only."
        if cause:
            raise usage_error(f"{name}:{number}: this line {cause}")
    if folder := min(with_ancestors({folder_of(path) for path in hashes}).intersection(hashes), default=None):
        raise usage_error(f"the listing {name} names the folder {one_line(folder)}. {_HOW}")
    return Listing(Tree(Files(DiskFile(path, 0) for path in sorted(hashes))), hashes if has_hashes else {})


def _lines(content: bytes) -> list[str]:
    encoding = wide_encoding(content[:512])
    text = content.decode(encoding, "replace") if encoding else content.decode("utf-8-sig", "surrogateescape")
    if "\0" in text:
        return text.split("\0")
    return re.split(r"\r\n|\n" if "\n" in text else "\r", text)


def _parse(number: int, line: str) -> _Line:
    escaped, sha256, path = "", "", line
    if found := _HASHED.fullmatch(line):
        escaped, sha256, path = found.groups()
    elif found := _TAGGED.fullmatch(line):
        escaped, path, sha256 = found.groups()
    if escaped:
        path = re.sub(r"\\([nr\\])", lambda escape: _ESCAPES[escape[1]], path)
    if "//" in path or "./" in path:
        path = os.path.normpath(path)
    return _Line(number, path, sha256.lower())


def _placer(paths: list[str], spellings: Mapping[str, list[str]]) -> Callable[[str], str]:
    """Gives what the round calls a listed path, or "" if it lies under no root."""
    if not any(spellings):
        prefix = _root_prefix(paths, spellings.get("", []))
        return lambda path: path.removeprefix(prefix) if path.startswith(prefix) else ""
    names = {_as_prefix(way): name for name, ways in spellings.items() for way in ways}
    # A line may also start with a root's name, as in the listing of a folder that `fetch` wrote.
    names = {f"{name}/": name for name in spellings} | names
    prefixes = sorted(names, key=len, reverse=True)

    def in_round(path: str) -> str:
        return next((join(names[p], path.removeprefix(p)) for p in prefixes if path.startswith(p)), "")

    return in_round


def _as_prefix(root: str) -> str:
    return os.path.normpath(root).rstrip("/") + "/"


def _root_prefix(paths: list[str], roots: list[str]) -> str:
    """Lines start with the only root as it is spelt, or are relative to it."""
    prefixes = list(map(_as_prefix, roots))
    if paths[0].startswith("/"):
        return next((prefix for prefix in prefixes if paths[0].startswith(prefix)), "")
    return next((prefix for prefix in prefixes if all(path.startswith(prefix) for path in paths)), "")
