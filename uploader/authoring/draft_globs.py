"""Turns the paths of one run into globs that also fit the next: other seeds, more cells, more shards."""

import re
from collections.abc import Callable, Iterable
from typing import TypeVar

from uploader.manifest.globs import escape
from uploader.paths import name_of

_MOST_KINDS = 8
_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)*")
_EXTENSION = re.compile(r"\.([A-Za-z][A-Za-z0-9]{0,11})\Z")

T = TypeVar("T")
K = TypeVar("K")


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def exact(path: str) -> str:
    """A glob for the path, with ? for each character that a manifest could not show."""
    visible = "".join(c if c.isprintable() else "?" for c in escape(path))
    return re.sub(r"\A~", r"\\~", re.sub(r"\A | \Z", "?", visible))


def shape(name: str) -> str:
    """A glob for the name, whatever its numbers."""
    return _NUMBER.sub("[0-9]*", exact(name))


def label(name: str) -> str:
    return "_".join(re.findall("[A-Za-z]+", name))[:40].lower()


def folder_glob(folders: list[str]) -> str:
    """One glob for folders that play the same part in several cells."""
    rows = [folder.split("/") for folder in folders]
    last = _common([row[-1] for row in rows])
    if len({len(row) for row in rows}) > 1:
        return f"**/{last}"
    above = [
        _common(list(names)) if len(rows) > 1 else "*" for names in zip(*(r[:-1] for r in rows), strict=True)
    ]
    return "/".join([*above, last])


def _common(names: list[str]) -> str:
    if len(set(names)) == 1 and not names[0].startswith("checkpoint"):
        return exact(names[0])
    shapes = set(map(shape, names))
    return shapes.pop() if len(shapes) == 1 else "*"


def name_globs(paths: Iterable[str]) -> list[str]:
    """Globs for the kinds of file among the paths: by extension where there is one."""
    extensions, others = set(), set()
    for name in set(map(name_of, paths)):
        if found := _EXTENSION.search(name, 1):
            extensions.add(found[1])
        else:
            others.add(shape(name))
    if len(extensions) > _MOST_KINDS or len(others) > 2:
        return ["*"]
    listed = ",".join(sorted(extensions))
    by_extension = [f"*.{{{listed}}}" if len(extensions) > 1 else f"*.{listed}"] if extensions else []
    return by_extension + sorted(others)
