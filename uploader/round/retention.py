"""Which files `mirror` and `keep_last` take out of a round, and what has to be verified first."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import islice
from typing import NamedTuple

from uploader.lists import grouped
from uploader.manifest.globs import GlobSet
from uploader.manifest.model import Artifact
from uploader.manifest.rules import Rules
from uploader.paths import ancestors, folder_of
from uploader.round.missing import lacking

_DIGITS = re.compile(r"([0-9]+)")


class Departure(NamedTuple):
    """`paths` leave once every file of `after` is verified. `keep_last` retires `folders` for the `kept`."""

    artifact: Artifact
    reason: str
    paths: list[str]
    after: list[str]
    folders: frozenset[str] = frozenset()
    kept: frozenset[str] = frozenset()


def natural_order(name: str) -> tuple[list[str | int], str]:
    """checkpoint-9 comes before checkpoint-10."""
    return [int(part) if index % 2 else part for index, part in enumerate(_DIGITS.split(name))], name


def outermost(globs: GlobSet, path: str) -> str | None:
    """The highest folder above a path that the globs match."""
    return next(filter(globs.matches, reversed(list(ancestors(path)))), None)


def mirrored(artifact: Artifact, on_disk: list[str], recorded_only: list[str]) -> Iterator[Departure]:
    here, absent = grouped(on_disk, folder_of), grouped(recorded_only, folder_of)
    for folder in sorted(here.keys() & absent.keys()):
        yield Departure(artifact, "mirror: no longer on disk", absent[folder], here[folder])


def retired(
    rules: Rules, artifact: Artifact, files: Mapping[str, Artifact], folders: Iterable[str]
) -> Iterator[Departure]:
    """`files` are the declared files of the round, here or recorded, and `folders` those on this disk."""
    if not (keep_last := artifact.keep_last):
        return
    wanted = GlobSet([keep_last.dir])
    holder = cache(lambda folder: outermost(wanted, f"{folder}/"))
    below = grouped(files, lambda path: holder(folder_of(path)))
    candidates = {folder for folder in (*below, *map(holder, folders)) if folder}

    def own(folder: str) -> list[str]:
        return [
            path for path in below.get(folder, ()) if files[path] is artifact and not rules.must_upload(path)
        ]

    def is_whole(folder: str) -> bool:
        return bool(own(folder)) and not lacking(artifact, folder, below[folder])

    for siblings in grouped(sorted(candidates, key=natural_order), folder_of).values():
        kept = list(islice(filter(is_whole, reversed(siblings)), keep_last.count))
        if kept and (older := siblings[: siblings.index(kept[-1])]):
            paths = [path for folder in older for path in own(folder)]
            # What makes a folder whole may belong to another artifact.
            after = [path for folder in kept for path in below[folder]]
            reason = "keep_last: newer folders replace it"
            yield Departure(artifact, reason, paths, after, frozenset(older), frozenset(kept))
