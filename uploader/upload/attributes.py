"""Keeps a round from breaking a repo's `.gitattributes`.

The Hub adds a line to it for each LFS file that no pattern covers, and refuses commits once it has 10 MiB.
"""

from collections import Counter
from collections.abc import Iterable

from uploader.manifest.globs import GlobError, GlobSet, escape
from uploader.paths import folder_of, name_of

PATH = ".gitattributes"

_LARGEST_BYTES = 9_500_000
# Other rounds share the file, so one run may not take most of it.
_MOST_GROWTH_BYTES = 4_000_000
_TRACKED = " filter=lfs diff=lfs merge=lfs -text"


def uncovered(attributes: str, paths: Iterable[str]) -> list[str]:
    patterns = [line.split()[0] for line in attributes.splitlines() if "filter=lfs" in line.split()[1:]]
    exact = {pattern.lstrip("/") for pattern in patterns}
    globs = [glob for pattern in patterns if "*" in pattern and (glob := _as_glob(pattern))]
    return [path for path in paths if path not in exact and not any(glob.matches(path) for glob in globs)]


def is_safe(size: int, paths: list[str]) -> bool:
    """Whether a file of this size can take a line for each of the paths."""
    growth = sum(len(path.encode()) + len(_TRACKED) + 1 for path in paths)
    return not growth or (growth <= _MOST_GROWTH_BYTES and size + growth <= _LARGEST_BYTES)


def lines_to_add(paths: list[str]) -> list[str]:
    """Patterns for the commonest kinds of file, kept to the folders that they are in."""
    kinds = Counter(_pattern(path) for path in paths)
    return [pattern + _TRACKED for pattern, _ in kinds.most_common(5)]


def _pattern(path: str) -> str:
    stem, dot, suffix = name_of(path).rpartition(".")
    pattern = f"{escape(path.partition('/')[0])}/**/*.{escape(suffix)}" if stem and dot else None
    return (pattern or f"{escape(folder_of(path))}/*").replace(" ", "?")


def _as_glob(pattern: str) -> GlobSet | None:
    """None for a pattern that cannot be read, which then covers nothing: the safe side."""
    try:
        return GlobSet([pattern.lstrip("/") if "/" in pattern else f"**/{pattern}"])
    except GlobError:
        return None
