"""Which files leave a round by themselves, and what has to be verified first.

Three things let a file go: `mirror`, `keep_last`, and the job, by deleting a file that is still provisional.
"""

import heapq
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

from uploader.disk.classify import LocalFile
from uploader.disk.walk import modified_at_ns
from uploader.formats.record import Entry
from uploader.lists import grouped
from uploader.manifest.globs import GlobSet
from uploader.manifest.model import Artifact, KeepLast
from uploader.manifest.rules import Rules
from uploader.paths import ancestors, folder_of, name_of
from uploader.round.missing import lacking

MIRRORED = "mirror: no longer on disk"
_DIGITS = re.compile(r"([0-9]+)")
_NEWER_FOLDERS = "keep_last: newer folders replace it"


class Departure(NamedTuple):
    """`paths` leave once every file of `after` is verified, or else only `at_the_finish` of their attempt.

    `keep_last` retires `folders` for the `kept`. A path that `must_be_absent` stays if it is on disk after
    all.
    """

    reason: str
    paths: list[str]
    after: list[str]
    artifact: Artifact | None = None
    folders: frozenset[str] = frozenset()
    kept: frozenset[str] = frozenset()
    must_be_absent: bool = True
    at_the_finish: bool = False


def natural_order(name: str) -> tuple[list[str | int], str]:
    """checkpoint-9 comes before checkpoint-10."""
    return [int(part) if index % 2 else part for index, part in enumerate(_DIGITS.split(name))], name


def series_of(path: str) -> tuple[str, str]:
    """Equal for checkpoints in one folder whose names differ only by their numbers."""
    return folder_of(path), _DIGITS.sub("0", name_of(path))


def outermost(globs: GlobSet, path: str) -> str | None:
    """The highest folder above a path that the globs match."""
    return next(filter(globs.matches, reversed(list(ancestors(path)))), None)


def mirrored(on_disk: list[str], absent: list[str]) -> Iterator[Departure]:
    here, gone = grouped(on_disk, folder_of), grouped(absent, folder_of)
    for folder in sorted(here.keys() & gone.keys()):
        yield Departure(MIRRORED, gone[folder], here[folder])


@dataclass
class _Checkpoint:
    """A folder that `keep_last` names. `here` and `absent` are the files that would leave with it."""

    folder: str
    here: list[str]
    absent: list[Entry]
    counting: list[str]
    is_whole: bool
    written_at: int


def retired(
    rules: Rules,
    artifact: Artifact,
    on_disk: Iterable[LocalFile],
    folders: Iterable[str],
    staying: Iterable[str] = (),
    removable: Iterable[Entry] = (),
    taken: Iterable[Entry] = (),
) -> Iterator[Departure]:
    """What `keep_last` gives up, among the `folders` on this disk and those that the job has deleted.

    Of the recorded files that are not on this disk, the `staying` ones count toward a whole folder, and the
    `removable` ones may leave. Those that `--delete` has `taken` rank as if they were still here.
    """
    if not (keep_last := artifact.keep_last):
        return
    wanted = GlobSet([keep_last.dir])
    holder = cache(lambda folder: outermost(wanted, f"{folder}/"))
    items = grouped(on_disk, lambda item: holder(folder_of(item.path)))
    recorded = grouped(staying, lambda path: holder(folder_of(path)))
    absent = grouped(removable, lambda entry: holder(folder_of(entry.path)))
    cleared = grouped(taken, lambda entry: holder(folder_of(entry.path)))
    present = {*items, *cleared, *map(holder, folders)}

    may_leave = partial(_may_leave, rules, artifact)

    def checkpoint(folder: str) -> _Checkpoint:
        own = [item for item in items.get(folder, ()) if may_leave(item.path)]
        gone = [entry for entry in absent.get(folder, ()) if may_leave(entry.path)]
        # What makes a folder whole may belong to another artifact, or to another pod.
        counting = [*(item.path for item in items.get(folder, ())), *recorded.get(folder, ())]
        if folder not in present:
            counting = sorted({*counting, *(entry.path for entry in absent[folder])})
        times = [modified_at_ns(item.file.stamp) for item in own]
        times += [entry.modified_at_ns for entry in cleared.get(folder, ()) if may_leave(entry.path)]
        has_files = bool(times) if folder in present else bool(gone)
        return _Checkpoint(
            folder=folder,
            here=[item.path for item in own],
            absent=gone,
            counting=counting,
            is_whole=has_files and not lacking(artifact, folder, counting),
            written_at=max(times, default=0),
        )

    names = sorted(filter(None, {*present, *absent}), key=natural_order)
    for series in grouped(names, series_of).values():
        here = [checkpoint(folder) for folder in series if folder in present]
        deleted = [checkpoint(folder) for folder in series if folder not in present]
        yield from _of_one_series(artifact, keep_last, here, deleted)


def remnants(rules: Rules, artifact: Artifact, paths: Iterable[str]) -> set[str]:
    """The earlier folders of which the round has just what `keep_last` never takes, such as completions."""
    if not artifact.keep_last:
        return set()
    wanted = GlobSet([artifact.keep_last.dir])
    holder = cache(lambda folder: outermost(wanted, f"{folder}/"))
    below = grouped(paths, lambda path: holder(folder_of(path)))
    found = set()
    for series in grouped(sorted(filter(None, below), key=natural_order, reverse=True), series_of).values():
        has_later = False
        for folder in series:
            if any(_may_leave(rules, artifact, path) for path in below[folder]):
                has_later = True
            elif has_later:
                found.add(folder)
    return found


def _may_leave(rules: Rules, artifact: Artifact, path: str) -> bool:
    return rules.declaring(path) is artifact and not rules.must_upload(path)


def _of_one_series(
    artifact: Artifact, keep_last: KeepLast, here: list[_Checkpoint], deleted: list[_Checkpoint]
) -> Iterator[Departure]:
    older = _surely_older(here, keep_last.count)
    folders = frozenset(each.folder for each in older)
    kept = [each for each in here if each.is_whole and each.folder not in folders]
    if not kept:
        return
    names, after = frozenset(each.folder for each in kept), [path for each in kept for path in each.counting]
    if older:
        paths = [path for each in older for path in (*each.here, *(entry.path for entry in each.absent))]
        yield Departure(_NEWER_FOLDERS, paths, after, artifact, folders, names, must_be_absent=False)
    # The newest that the job has deleted make up the count.
    wanting = max(keep_last.count - len(kept), 0)
    standing_in = [each for each in reversed(deleted) if each.is_whole][:wanting]
    after = after + [path for each in standing_in for path in each.counting]
    latest = natural_order(kept[-1].folder)
    leaving = []
    for each in deleted:
        is_older = natural_order(each.folder) < latest
        if each not in standing_in:
            leaving += [entry.path for entry in each.absent if is_older or entry.origin.is_provisional]
    if leaving:
        yield Departure(_NEWER_FOLDERS, leaving, after, artifact, kept=names)


def _surely_older(checkpoints: list[_Checkpoint], count: int) -> list[_Checkpoint]:
    """Those that have `count` whole ones with higher numbers, which were not written earlier."""
    whole = sum(each.is_whole for each in checkpoints)
    latest_times: list[int] = []
    older = []
    for each in reversed(checkpoints):
        # Half a folder is of less use than any whole one, so it goes even if there are fewer of those.
        needed = count if each.is_whole else min(count, whole)
        if 0 < needed <= sum(time >= each.written_at for time in latest_times):
            older.append(each)
        elif each.is_whole:
            latest_times = heapq.nlargest(count, [*latest_times, each.written_at])
    return older
