"""Folders that are of use only whole, such as a checkpoint: here called units.

A unit is a folder that `keep_last` or `each` names, or a model folder. In mid-run it is sent only once all of
it is written, and in one commit; and `run --resume` restores it only if it is whole.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping
from functools import cache

from uploader.manifest.globs import GlobSet
from uploader.manifest.model import Artifact, Manifest
from uploader.paths import folder_of
from uploader.remote.consolidate import folders_with_a_model
from uploader.round.missing import lacking
from uploader.round.retention import natural_order, outermost

# The paths in each unit, by its folder.
Units = dict[str, list[str]]


def units_of(manifest: Manifest, files: Mapping[str, Artifact], *, with_each: bool = True) -> Units:
    """A `live` file grows until its job ends, and so belongs to none."""
    kept = kept_folders(manifest)
    checked = GlobSet(each.dir for artifact in manifest.artifacts for each in artifact.each if with_each)
    models = folders_with_a_model(files) if with_each else set()

    @cache
    def unit_of(folder: str, is_in_model_repo: bool) -> str | None:
        # A checkpoint must not wait for the end of the cell that it lies in.
        named = outermost(kept, f"{folder}/") or outermost(checked, f"{folder}/")
        return named or (folder if is_in_model_repo or folder in models else None)

    units: dict[str, list[str]] = defaultdict(list)
    for path, artifact in files.items():
        if (
            not artifact.live
            and (unit := unit_of(folder_of(path), artifact.chain.type == "model")) is not None
        ):
            units[unit].append(path)
    return units


def broken_units(manifest: Manifest, files: Mapping[str, Artifact], units: Units) -> Units:
    """The units that lack something which `each.has` names."""
    checking = [artifact for artifact in manifest.artifacts if artifact.each]
    ordered = sorted(files) if checking and units else []

    def is_whole(unit: str) -> bool:
        # "0" follows "/". Live files and inner units count toward `has` too.
        below = ordered[bisect_left(ordered, f"{unit}/") : bisect_left(ordered, f"{unit}0")]
        return not any(lacking(artifact, unit, below) for artifact in checking)

    return {unit: paths for unit, paths in units.items() if not is_whole(unit)}


def has_less_than_the_last(manifest: Manifest, unit: str, checkpoints: Units) -> bool:
    """Where no `each.has` says what a checkpoint holds, the one before it does."""
    described = GlobSet(each.dir for artifact in manifest.artifacts for each in artifact.each if each.has)
    if described.matches(unit) or not kept_folders(manifest).matches(unit):
        return False
    siblings = sorted(
        (other for other in checkpoints if folder_of(other) == folder_of(unit)), key=natural_order
    )

    def names(folder: str) -> set[str]:
        return {path.removeprefix(folder) for path in checkpoints[folder]}

    place = siblings.index(unit)
    return place > 0 and names(unit) < names(siblings[place - 1])


def kept_folders(manifest: Manifest) -> GlobSet:
    """Those that a `keep_last` names."""
    return GlobSet(artifact.keep_last.dir for artifact in manifest.artifacts if artifact.keep_last)
