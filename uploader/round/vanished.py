"""Lets the provisional files leave the round that their job has deleted or renamed.

All of them go when the attempt finishes. Before that, a checkpoint stays until another is verified, since a
preempted job would otherwise have nothing to go on from.
"""

from collections.abc import Iterator, Mapping
from functools import cache

from uploader.disk.classify import ClassifiedTree, artifacts_of
from uploader.disk.trainer_names import TRAINER_STATE, is_temporary
from uploader.filetypes import names_weights_or_archive
from uploader.formats.record import Entry
from uploader.lists import grouped
from uploader.manifest.model import Artifact
from uploader.manifest.rules import Rules
from uploader.paths import folder_of, name_of
from uploader.round.checkpoints import (
    Units,
    is_a_step,
    kept_folders,
    natural_order,
    results_in,
    series_of,
    units_of,
)
from uploader.round.retention import Departure
from uploader.round.wholeness import Wholeness, has_all_of

REASON = "provisional: its job did not keep it"


def vanished(
    rules: Rules, disk: ClassifiedTree, entries: Mapping[str, Entry], staying: list[str]
) -> Iterator[Departure]:
    """`entries` are an attempt's provisional files that no artifact takes on this disk, by their paths.

    The `staying` files are the round's others that are not on this disk, such as another pod's share.
    """
    paths = list(entries)
    given_up = {file.path for file, _ in (*disk.discarded, *disk.ignored, *disk.in_git)}
    if by_a_rule := [path for path in paths if path in given_up]:
        yield Departure(REASON, by_a_rule, [], must_be_absent=False, at_the_finish=True)
    absent = [path for path in paths if path not in given_up]
    here = dict(artifacts_of(disk.of_artifacts()).items())
    recorded = {path: artifact for path in absent if (artifact := rules.declaring(path))}
    # A database's journal is of use until the database itself is verified, which `mirror` waits for.
    in_use = {(artifact, folder_of(path)) for path, artifact in here.items() if artifact.mirror}
    if mirrored := {path for path, artifact in recorded.items() if (artifact, folder_of(path)) in in_use}:
        yield Departure(REASON, sorted(mirrored), [], at_the_finish=True)
        absent = [path for path in absent if path not in mirrored]
    # A job moves a link by deleting it and making it anew.
    pointing = set(map(series_of, disk.contents.pointers))
    pointers = (entries[path] for path in absent if _is_a_pointer(entries[path]))
    if moving := {e.path for e in pointers if series_of((e.traits.link or e).path) not in pointing}:
        yield Departure(REASON, sorted(moving), [], at_the_finish=True)
        absent = [path for path in absent if path not in moving]
    if not absent:
        return
    holder_of = _holders(rules, recorded | here)
    on_disk = grouped((path for path in here if path in holder_of), holder_of.__getitem__)
    deleted = {holder_of[path] for path in absent if path in holder_of}.difference(on_disk)
    holder_of = results_in(rules.manifest, deleted, absent) | holder_of
    now, before = Wholeness(rules, (*here, *staying), disk.contents), Wholeness(rules, (*absent, *staying))
    successors = _Successors(rules, on_disk, now, before)
    for holder, gone in grouped(absent, holder_of.get).items():
        # An empty root may be a mount that was lost.
        after = successors.of(holder, gone) if here else None
        yield Departure(REASON, gone, after or [], at_the_finish=after is None)


def _is_a_pointer(entry: Entry) -> bool:
    return bool(entry.traits.names) and (
        entry.traits.link is not None or name_of(entry.path) != TRAINER_STATE
    )


def _holders(rules: Rules, files: dict[str, Artifact]) -> dict[str, str]:
    """For each file that is of use only with others, or holds weights: its unit, or itself."""
    holders = {path: path for path in files if names_weights_or_archive(path)}
    return holders | {path: unit for unit, paths in units_of(rules.manifest, files).items() for path in paths}


class _Successors:
    """`now` judges what is on the disk, and `before` what has gone from it."""

    def __init__(self, rules: Rules, on_disk: Units, now: Wholeness, before: Wholeness) -> None:
        self._manifest, self._kept = rules.manifest, kept_folders(rules.manifest)
        self._on_disk, self._now, self._before = on_disk, now, before
        self._order = cache(natural_order)
        newest_first = sorted(on_disk, key=self._order, reverse=True)
        self._in_series, self._in_folder = grouped(newest_first, series_of), grouped(newest_first, folder_of)

    def of(self, holder: str | None, gone: list[str]) -> list[str] | None:
        """The files that have to be verified first. None if there are none that would do."""
        if holder is None:
            return []
        has_weights = any(map(names_weights_or_archive, gone))

        def is_sound(other: str) -> bool:
            has_as_much = not has_weights or any(map(names_weights_or_archive, self._on_disk[other]))
            return has_as_much and not self._now.flaw(other)

        same_series = self._in_series.get(series_of(holder), [])
        later = [other for other in same_series if self._order(other) > self._order(holder)]
        is_step = is_a_step(self._manifest, holder)
        if holder in self._on_disk:
            if not is_sound(holder):
                return None
            if not (is_step and later):
                return self._on_disk[holder]
            # The job may be halfway through deleting it.
            successor = next(filter(is_sound, later), None)
            return [*self._on_disk[holder], *self._on_disk[successor]] if successor else None
        if self._kept.matches(holder) and same_series:
            return None  # `keep_last` counts these.
        if not has_weights and not self._kept.matches(holder):
            return []
        needed = self._before.makeup(holder)
        # What had a temporary name has been given its real one.
        renamed = self._in_folder.get(folder_of(holder), []) if is_temporary(holder) else []
        # An earlier step that the job keeps, such as its best, is nothing to go on from.
        for other in (later if is_step else same_series) or renamed:
            has_all = self._now.is_described(other) or has_all_of(self._now.makeup(other), needed)
            if has_all and is_sound(other):
                return self._on_disk[other]
        return None
