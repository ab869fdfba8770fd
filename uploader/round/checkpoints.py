"""Finds the checkpoints among a round's files: folders whose files are of use only together.

A *unit* is a checkpoint, or any other folder that `each` names. In mid-run it is sent only once all of it is
written, and in one commit; and `run --resume` restores it only if it is whole.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cache, lru_cache

from uploader.disk import trainer_names as names
from uploader.lists import grouped
from uploader.manifest.globs import GlobSet
from uploader.manifest.model import Artifact, Manifest
from uploader.paths import ancestors, folder_of, name_of
from uploader.remote.consolidate import folders_with_a_model

# The paths in each unit, by its folder.
Units = dict[str, list[str]]

_DIGITS = re.compile(r"([0-9]+)")


def checkpoints_of(manifest: Manifest, files: Mapping[str, Artifact]) -> Units:
    return _units(manifest, files, GlobSet())


def units_of(manifest: Manifest, files: Mapping[str, Artifact]) -> Units:
    return _units(manifest, files, described_folders(manifest))


def _units(manifest: Manifest, files: Mapping[str, Artifact], cells: GlobSet) -> Units:
    """A `live` file grows until its job ends, and so belongs to none. A result is no part of a checkpoint."""
    kept, is_result = kept_folders(manifest), results_of(manifest)
    steps, models = _by_their_files(files)

    @cache
    def unit_of(folder: str, is_in_model_repo: bool) -> tuple[str | None, str | None]:
        """That of the folder's state, and that of its results."""
        cell = outermost(cells, f"{folder}/")
        # A checkpoint must not wait for the end of the cell that it lies in.
        step = outermost(kept, f"{folder}/") or next((f for f in ancestors(f"{folder}/") if f in steps), None)
        if step:
            return step, None if cell == step else cell
        return cell or (folder if is_in_model_repo or folder in models else None), cell

    units: Units = defaultdict(list)
    for path, artifact in files.items():
        of_state, of_results = unit_of(folder_of(path), artifact.chain.type == "model")
        if of_state is None or artifact.live:
            continue
        unit = of_results if of_state != of_results and is_result(path) else of_state
        if unit is not None:
            units[unit].append(path)
    return dict(units)


def _by_their_files(files: Mapping[str, Artifact]) -> tuple[set[str], set[str]]:
    """The folders of one training step, with all below them; and others whose own files are a model."""
    steps = {folder_of(path) for path in files if path.endswith(names.ORBAX_METADATA)} - {""}
    models = folders_with_a_model(files)
    for folder, paths in grouped(filter(names.may_hold_tensors, files), folder_of).items():
        # DeepSpeed and FSDP put their tensors one folder further down.
        is_inner = not names.names_a_step(folder) or name_of(folder).startswith("global_step")
        if is_inner and names.names_a_step(folder_of(folder)):
            steps.add(folder_of(folder))
        elif names.names_a_step(folder):
            steps.add(folder)
        elif any(names.is_a_share(path) or names.is_optimizer_state(name_of(path)) for path in paths):
            models.add(folder)
    return steps, models


@lru_cache(maxsize=4)
def results_of(manifest: Manifest) -> Callable[[str], bool]:
    """Tells the text in a checkpoint that is no part of the trainer's state, such as its scores."""
    each = (each for artifact in manifest.artifacts for each in artifact.each)
    needed = GlobSet(f"{one.dir}/{name}" for one in each for name in one.has if "*" not in name)

    def is_result(path: str) -> bool:
        if not names.is_text(path):
            return False
        return names.looks_like_a_result(path) or not (names.is_state_as_text(path) or needed.matches(path))

    return is_result


@lru_cache(maxsize=4)
def kept_folders(manifest: Manifest) -> GlobSet:
    """Those that a `keep_last` names."""
    return GlobSet(artifact.keep_last.dir for artifact in manifest.artifacts if artifact.keep_last)


@lru_cache(maxsize=4)
def described_folders(manifest: Manifest) -> GlobSet:
    """Those that an `each` names."""
    return GlobSet(each.dir for artifact in manifest.artifacts for each in artifact.each)


def outermost(globs: GlobSet, path: str) -> str | None:
    """The highest folder above a path that the globs match."""
    return next(filter(globs.matches, reversed(list(ancestors(path)))), None) if globs else None


def natural_order(name: str) -> tuple[list[str | int], str]:
    """checkpoint-9 comes before checkpoint-10."""
    return [int(part) if index % 2 else part for index, part in enumerate(_DIGITS.split(name))], name


def without_numbers(text: str) -> str:
    return _DIGITS.sub("0", text)


def series_of(path: str) -> tuple[str, str]:
    """Equal for checkpoints in one folder whose names differ only by their numbers."""
    return folder_of(path), without_numbers(name_of(path))


def in_series(checkpoints: Iterable[str]) -> list[list[str]]:
    """Each series from its lowest numbers up."""
    return list(grouped(sorted(checkpoints, key=natural_order), series_of).values())
