"""Lets the provisional files leave the round that their job has deleted or renamed.

All of them go when the attempt finishes. Before that, a checkpoint stays until another is verified, since a
preempted job would otherwise have nothing to go on from.
"""

from collections.abc import Iterator

from uploader.disk.classify import ClassifiedTree
from uploader.filetypes import names_weights_or_archive
from uploader.lists import grouped
from uploader.manifest.model import Artifact
from uploader.manifest.rules import Rules
from uploader.paths import folder_of, name_of
from uploader.round.retention import Departure, natural_order, series_of
from uploader.round.units import Units, broken_units, kept_folders, units_of

REASON = "provisional: its job did not keep it"


def vanished(rules: Rules, disk: ClassifiedTree, paths: list[str]) -> Iterator[Departure]:
    """`paths` are an attempt's provisional files that no artifact takes on this disk."""
    if not paths:
        return
    given_up = {file.path for file, _ in (*disk.discarded, *disk.ignored, *disk.in_git)}
    if by_a_rule := [path for path in paths if path in given_up]:
        yield Departure(REASON, by_a_rule, [], must_be_absent=False, at_the_finish=True)
    absent = [path for path in paths if path not in given_up]
    here = {item.path: item.artifact for item in (*disk.declared, *disk.withheld)}
    recorded = {path: artifact for path in absent if (artifact := rules.declaring(path))}
    # A database's journal is of use until the database itself is verified, which `mirror` waits for.
    in_use = {(artifact, folder_of(path)) for path, artifact in here.items() if artifact.mirror}
    if mirrored := {path for path, artifact in recorded.items() if (artifact, folder_of(path)) in in_use}:
        yield Departure(REASON, sorted(mirrored), [], at_the_finish=True)
        absent = [path for path in absent if path not in mirrored]
    holder_of = _holders(rules, here, recorded)
    on_disk = grouped((path for path in here if path in holder_of), holder_of.__getitem__)
    broken = broken_units(rules.manifest, here, on_disk)
    sound = {holder: some for holder, some in on_disk.items() if holder not in broken}
    for holder, gone in grouped(absent, holder_of.get).items():
        # An empty root may be a mount that was lost.
        after = _successors(rules, holder, gone, on_disk, sound) if here else None
        yield Departure(REASON, gone, after or [], at_the_finish=after is None)


def _holders(rules: Rules, here: dict[str, Artifact], absent: dict[str, Artifact]) -> dict[str, str]:
    """For each file that is of use only with others, or holds weights: its unit, its folder, or itself."""
    files = absent | here
    holders = {path: unit for unit, paths in units_of(rules.manifest, files).items() for path in paths}
    with_weights = {folder_of(path) for path in files if names_weights_or_archive(path)}
    numbered = {folder for folder in with_weights if any(map(str.isdigit, name_of(folder)))}
    for path in files.keys() - holders.keys():
        folder = folder_of(path)
        if folder in numbered:
            holders[path] = folder
        elif names_weights_or_archive(path):
            holders[path] = path
    return holders


def _successors(
    rules: Rules, holder: str | None, gone: list[str], on_disk: Units, sound: Units
) -> list[str] | None:
    """The files that have to be verified first. None if there are none that would do."""
    if holder is None:
        return []
    has_weights = any(map(names_weights_or_archive, gone))

    def may_replace(other: str) -> bool:
        return other in sound and (not has_weights or any(map(names_weights_or_archive, sound[other])))

    if holder in on_disk:
        return sound[holder] if may_replace(holder) else None
    is_kept = kept_folders(rules.manifest).matches(holder)
    if not has_weights and not is_kept:
        return []
    siblings = [other for other in on_disk if folder_of(other) == folder_of(holder)]
    same_series = [other for other in siblings if series_of(other) == series_of(holder)]
    if is_kept and same_series:
        return None  # `keep_last` counts these.
    successors = list(filter(may_replace, same_series or siblings))
    return sound[max(successors, key=natural_order)] if successors else None
