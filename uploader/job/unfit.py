"""Finds what a resumed job must not be given: half a save, and a pointer without its checkpoint."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from uploader.disk.outputs import Outputs
from uploader.disk.trainer_names import TRAINER_STATE
from uploader.formats.record import Entry
from uploader.paths import folder_of, name_of, to_os, with_ancestors
from uploader.round.checkpoints import Units, checkpoints_of, in_series, results_of, units_of
from uploader.round.retention import remnants
from uploader.round.wholeness import Wholeness, has_all_of
from uploader.text import one_line


class Unfit(NamedTuple):
    """With no `cause`, it is nothing to warn of. Half a save leaves the round, and any other stays."""

    place: str
    cause: str
    paths: list[str]
    is_half_a_save: bool


def unfit(
    outputs: Outputs,
    entries: Mapping[str, Entry],
    wanted: set[str],
    staying: set[str],
    tied: Collection[str],
    hashes_of: Callable[[list[str]], dict[str, str]],
) -> Iterator[Unfit]:
    """The caller takes each out of `wanted`. The `staying` files are here, and are not brought up to date."""
    rules, is_result = outputs.rules, results_of(outputs.rules.manifest)
    artifacts = {path: artifact for path in entries if (artifact := rules.declaring(path))}
    wholeness = Wholeness(rules, entries)
    for folder in sorted(remnants(rules, entries)):
        if not _is_here(outputs, folder):
            yield Unfit(folder + "/", "", wholeness.below(folder), is_half_a_save=False)
    units, checkpoints = units_of(rules.manifest, artifacts), checkpoints_of(rules.manifest, artifacts)
    flaws = _flaws(wholeness, units, checkpoints, entries)
    for unit, paths in units.items():
        if wanted.isdisjoint(paths):
            continue
        cause = flaws.get(unit, "")
        if not cause and any(path in tied for path in paths):
            cause = "a file of it is in conflict"
        # By their bytes, since two saves of one model have the same size.
        hashes = {} if cause else hashes_of(sorted(staying.intersection(paths)))
        if any(entries[path].sha256 != sha256 for path, sha256 in hashes.items()):
            cause = "this disk has another version of it"
        if cause:
            yield Unfit(unit + "/", cause, paths, is_half_a_save=True)
            # Alone in its folder, a result would pass for the checkpoint.
            results = list(filter(is_result, wholeness.below(unit))) if unit in checkpoints else []
            yield Unfit(unit + "/", "", results, is_half_a_save=False)
    yield from _dangling(outputs, entries, wanted, checkpoints)


def _flaws(
    wholeness: Wholeness, units: Units, checkpoints: Units, entries: Mapping[str, Entry]
) -> dict[str, str]:
    flaws = {}
    for unit, paths in units.items():
        is_unfinished = wholeness.is_unfinished(unit) and _is_provisional(paths, entries)
        is_half = unit in checkpoints and (is_unfinished or wholeness.absent_part(unit))
        if is_half or wholeness.lacks_what_is_named(unit):
            flaws[unit] = wholeness.flaw(unit)
    predecessors = wholeness.predecessors(checkpoints)
    for *_, last in in_series(checkpoints):
        earlier = predecessors.get(last)
        if not earlier or wholeness.is_described(last) or not _is_provisional(checkpoints[last], entries):
            continue
        if not has_all_of(wholeness.makeup(last), wholeness.makeup(earlier)):
            flaws.setdefault(
                last, f"it has less than {one_line(earlier)}, and no `each.has` says that this is all"
            )
    return flaws


def _is_provisional(paths: list[str], entries: Mapping[str, Entry]) -> bool:
    return any(entries[path].origin.is_provisional for path in paths)


def _dangling(
    outputs: Outputs, entries: Mapping[str, Entry], wanted: set[str], checkpoints: Units
) -> Iterator[Unfit]:
    """A link needs no target, since the round has a copy of that under the link's name."""
    pointers = [entries[path] for path in sorted(wanted) if entries[path].traits.names]
    coming = wanted | with_ancestors(set(map(folder_of, wanted))) if pointers else set()
    for pointer in pointers:
        is_state = name_of(pointer.path) == TRAINER_STATE and folder_of(pointer.path) in checkpoints
        if pointer.traits.link or is_state:
            continue
        for target in pointer.traits.names:
            if target not in coming and not _is_here(outputs, target):
                cause = f"it names {one_line(target)}, which is not restored"
                yield Unfit(pointer.path, cause, [pointer.path], is_half_a_save=False)
                break


def _is_here(outputs: Outputs, path: str) -> bool:
    return os.path.exists(to_os(outputs.local_path(path)))
