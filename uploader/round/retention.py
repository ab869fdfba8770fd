"""Which files leave a round by themselves, and what has to be verified first.

Three things let a file go: `mirror`, `keep_last`, and the job, by deleting a file that is still provisional.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import islice
from typing import NamedTuple

from uploader.disk.classify import LocalFile
from uploader.disk.contents import Contents
from uploader.disk.stamps import modified_at_ns
from uploader.disk.trainer_names import TRAINER_STATE
from uploader.formats.record import Entry
from uploader.lists import grouped
from uploader.manifest.globs import GlobSet
from uploader.manifest.model import Artifact
from uploader.manifest.rules import Rules
from uploader.paths import ancestors, folder_of, name_of, with_ancestors
from uploader.round.checkpoints import (
    in_series,
    kept_folders,
    natural_order,
    outermost,
    results_of,
    series_of,
)
from uploader.round.wholeness import Makeup, Wholeness, has_all_of

MIRRORED = "mirror: no longer on disk"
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


def mirrored(on_disk: list[str], absent: list[str]) -> Iterator[Departure]:
    here, gone = grouped(on_disk, folder_of), grouped(absent, folder_of)
    for folder in sorted(here.keys() & gone.keys()):
        yield Departure(MIRRORED, gone[folder], here[folder])


@dataclass(frozen=True, kw_only=True)
class Holdings:
    """What `keep_last` ranks: the `folders` on this disk, and those that the job has deleted.

    The `torn` paths are among the files `on_disk`. Of the recorded files that are not on this disk, the
    `staying` ones count toward a whole folder, and the `removable` ones may leave. Those that `--delete` has
    `taken` rank as if they were still here.
    """

    on_disk: list[LocalFile]
    torn: set[str]
    contents: Contents
    folders: list[str]
    staying: list[str]
    removable: list[Entry]
    taken: list[Entry]


@dataclass(eq=False)
class _Checkpoint:
    """A folder that `keep_last` names. `here` and `absent` are the files that would leave with it."""

    folder: str
    here: list[str]
    absent: list[Entry]
    counting: list[str]
    is_whole: bool
    makeup: Makeup
    written_at: int


class _Place(NamedTuple):
    """The folder that a file leaves with, and the artifact whose `keep_last` says so."""

    artifact: Artifact
    folder: str


@lru_cache(maxsize=1)
def place_finder(rules: Rules) -> Callable[[str], _Place | None]:
    """It gives None for a file that `keep_last` never takes."""
    kept, is_result = kept_folders(rules.manifest), results_of(rules.manifest)
    globs = cache(lambda artifact: GlobSet([artifact.keep_last.dir]))
    holder = cache(lambda among, folder: outermost(among, f"{folder}/"))
    declaring = cache(rules.declaring)

    def place_of(path: str) -> _Place | None:
        if not holder(kept, folder_of(path)) or is_result(path) or rules.must_upload(path):
            return None
        artifact = declaring(path)
        if not artifact or not artifact.keep_last:
            return None
        folder = holder(globs(artifact), folder_of(path))
        return _Place(artifact, folder) if folder else None

    return place_of


def retired(rules: Rules, holdings: Holdings) -> Iterator[Departure]:
    """What `keep_last` gives up."""
    place_of = place_finder(rules)
    items = grouped(holdings.on_disk, lambda item: place_of(item.path))
    absent = grouped(holdings.removable, lambda entry: place_of(entry.path))
    cleared = grouped(holdings.taken, lambda entry: place_of(entry.path))
    on_disk = [item.path for item in holdings.on_disk]
    present = with_ancestors({*holdings.folders, *(folder_of(entry.path) for entry in holdings.taken)})
    present |= with_ancestors(set(map(folder_of, on_disk)))
    deleted = (
        e.path for place, some in absent.items() if place and place.folder not in present for e in some
    )
    # What makes a folder whole may belong to another artifact, or to another pod.
    wholeness = Wholeness(rules, (*on_disk, *holdings.staying, *deleted), holdings.contents)
    torn = with_ancestors(set(map(folder_of, holdings.torn)))

    def checkpoint(place: _Place) -> _Checkpoint:
        own, gone = items.get(place, []), absent.get(place, [])
        times = [modified_at_ns(item.file.stamp) for item in own]
        times += [entry.modified_at_ns for entry in cleared.get(place, ())]
        has_files = bool(times) if place.folder in present else bool(gone)
        return _Checkpoint(
            folder=place.folder,
            here=[item.path for item in own],
            absent=gone,
            counting=wholeness.below(place.folder),
            is_whole=has_files and place.folder not in torn and not wholeness.flaw(place.folder),
            makeup=wholeness.makeup(place.folder),
            written_at=max(times, default=0),
        )

    beside = grouped(filter(kept_folders(rules.manifest).matches, present), series_of)
    pointers = _Pointers(holdings.contents)
    places = filter(None, {*items, *absent, *cleared})
    for artifact, some in grouped(sorted(places, key=_order), lambda place: place.artifact).items():
        assert artifact.keep_last
        wanted = GlobSet([artifact.keep_last.dir])
        for series in in_series(place.folder for place in some):
            # With the empty ones, which an `each` would miss things in.
            folders = {*series, *filter(wanted.matches, beside.get(series_of(series[0]), ()))}
            ranked = [checkpoint(_Place(artifact, folder)) for folder in sorted(folders, key=natural_order)]
            here = [each for each in ranked if each.folder in present]
            older = _surely_older(here, artifact.keep_last.count)
            yield from _of_one_series(
                artifact,
                here,
                [each for each in older if not pointers.protect(each, here)],
                [each for each in ranked if each.folder not in present],
            )


def remnants(rules: Rules, paths: Iterable[str]) -> set[str]:
    """The earlier folders of which the round has just what `keep_last` never takes, such as scores."""
    if not (kept := kept_folders(rules.manifest)):
        return set()
    place_of, holder = place_finder(rules), cache(lambda folder: outermost(kept, f"{folder}/"))
    below = grouped((path for path in paths if holder(folder_of(path))), lambda path: holder(folder_of(path)))
    found = set()
    for series in in_series(filter(None, below)):
        has_later = False
        for folder in reversed(series):
            if any(map(place_of, below[folder])):
                has_later = True
            elif has_later:
                found.add(folder)
    return found


def _order(place: _Place) -> tuple[str, str]:
    return place.artifact.name, place.folder


class _Pointers:
    """Knows which checkpoints a link, a pointer or a trainer's state calls best or last."""

    def __init__(self, contents: Contents) -> None:
        self._naming: dict[str, list[str]] = defaultdict(list)
        for pointer, targets in contents.pointers.items():
            for place in {place for target in targets for place in (target, *ancestors(target))}:
                self._naming[place].append(pointer)

    def protect(self, checkpoint: _Checkpoint, series: list[_Checkpoint]) -> bool:
        """Each checkpoint's state names the best one of its time, so only the latest of those counts."""
        if not (naming := self._naming.get(checkpoint.folder)):
            return False
        latest = next(each.folder for each in reversed(series) if each.is_whole)
        for pointer in naming:
            home = folder_of(pointer)
            is_in_a_sibling = name_of(pointer) == TRAINER_STATE and series_of(home) == series_of(latest)
            is_outdated = is_in_a_sibling and natural_order(home) < natural_order(latest)
            if not is_outdated and checkpoint.folder not in ancestors(pointer):
                return True
        return False


def _of_one_series(
    artifact: Artifact, here: list[_Checkpoint], older: list[_Checkpoint], deleted: list[_Checkpoint]
) -> Iterator[Departure]:
    assert artifact.keep_last
    folders = frozenset(each.folder for each in older)
    kept = [each for each in here if each.is_whole and each.folder not in folders]
    if not kept:
        return
    names, after = frozenset(each.folder for each in kept), [path for each in kept for path in each.counting]
    if older:
        paths = [path for each in older for path in (*each.here, *(entry.path for entry in each.absent))]
        yield Departure(_NEWER_FOLDERS, paths, after, artifact, folders, names, must_be_absent=False)
    # The newest that the job has deleted make up the count.
    standing_in: list[_Checkpoint] = []
    latest, leaving = natural_order(kept[-1].folder), []
    for each in reversed(deleted):
        order = natural_order(each.folder)
        # An earlier one that the job keeps, such as its best, is nothing to go on from.
        later = (other for other in (*kept, *standing_in) if natural_order(other.folder) > order)
        rivals = (other for other in later if has_all_of(other.makeup, each.makeup))
        if each.is_whole and len(list(islice(rivals, artifact.keep_last.count))) < artifact.keep_last.count:
            standing_in.append(each)
            continue
        is_older = order < latest
        leaving += [entry.path for entry in each.absent if is_older or entry.origin.is_provisional]
    if leaving:
        after = after + [path for each in standing_in for path in each.counting]
        yield Departure(_NEWER_FOLDERS, leaving, after, artifact, kept=names)


def _surely_older(checkpoints: list[_Checkpoint], count: int) -> list[_Checkpoint]:
    """Those with `count` whole ones that have higher numbers and all their files, and are no earlier."""
    whole = sum(each.is_whole for each in checkpoints)
    latest_times: dict[Makeup, list[int]] = defaultdict(list)
    older = []
    for each in reversed(checkpoints):
        # Half a folder is of less use than any whole one, so it goes even if there are fewer of those.
        needed = count if each.is_whole else min(count, whole)
        later = 0
        for makeup, times in latest_times.items():
            if not each.is_whole or has_all_of(makeup, each.makeup):
                later += sum(time >= each.written_at for time in times)
        if 0 < needed <= later:
            older.append(each)
        elif each.is_whole:
            latest_times[each.makeup] = heapq.nlargest(count, [*latest_times[each.makeup], each.written_at])
    return older
