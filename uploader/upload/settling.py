"""Tells which files a job has finished writing, for the passes that run beside it or after its death."""

import errno
import os
import shutil
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from uploader.disk.classify import ClassifiedTree, LocalFile
from uploader.disk.digest import FileChanged, read_range
from uploader.disk.hasher import Hasher
from uploader.disk.open_files import OpenFiles
from uploader.disk.outputs import Outputs
from uploader.disk.torn import is_cut_short, tells_its_length
from uploader.disk.walk import changed_at_ns, stamp_of
from uploader.disk.watchdog import Watchdog
from uploader.filetypes import SAMPLE_BYTES, is_binary, wide_encoding
from uploader.formats.ledger import Ledger
from uploader.lists import grouped
from uploader.manifest.model import Artifact
from uploader.paths import ancestors, folder_of, from_os, to_os, with_ancestors
from uploader.problems import ExitCode, Problem
from uploader.round.fates import Fates, State
from uploader.round.retention import outermost, retired
from uploader.round.units import Units, broken_units, has_less_than_the_last, kept_folders, units_of
from uploader.text import one_line

_SECOND_NS = 10**9
# A writer that is killed has touched its file within this time.
_LAST_MOMENTS_NS = _SECOND_NS
_LONGEST_PAUSE_IN_A_SAVE_NS = 60 * _SECOND_NS
_BLOCK_BYTES = 2**20
_TORN = (
    "lies in a folder that was not written to its end, so it is kept out of the round. "
    "Delete the folder; or, if it is whole after all, run `uploader apply`."
)
_CUT_SHORT = (
    "lies in a checkpoint whose {} is cut short, so that is kept out of the round and replaces no older one. "
    "Delete the folder, or move it out of the root."
)


class Death(NamedTuple):
    """How a job ended that failed or was signalled.

    `open_files` are those of the moment of the signal. `is_clean` says that the job then exited with 0.
    """

    open_files: OpenFiles | None = None
    signalled_at_ns: int = 0
    killed_at_ns: int | None = None
    is_clean: bool = False


def unsettled(
    outputs: Outputs, disk: ClassifiedTree, hasher: Hasher, settle: float, death: Death | None
) -> set[str]:
    """The declared files that a pass in mid-run passes over. After a `death`, it leaves only torn ones."""
    manifest, artifacts = outputs.rules.manifest, _artifacts(disk)
    others = [*(file for file, _ in disk.discarded), *disk.undeclared]
    files = [*(item.file for item in disk.declared if not item.artifact.live), *others]
    since = time.time_ns() - int(settle * _SECOND_NS)
    busy = hasher.open_among(files) | {f.path for f in files if settle and changed_at_ns(f.stamp) > since}
    units = units_of(manifest, artifacts)
    busy.update(_torn(outputs, disk, units, hasher, death or Death()))
    # The optimizer's state is part of a checkpoint while it is written, even if a rule discards it.
    busy_folders = {folder_of(path) for path in busy}
    above_others = with_ancestors({folder_of(path) for path in busy if path not in artifacts})
    broken = broken_units(manifest, artifacts, units)
    checkpoints = units_of(manifest, artifacts, with_each=False) if death else broken
    for unit, paths in units.items():
        is_busy = unit in busy_folders or unit in above_others or not busy.isdisjoint(paths)
        # The job will not finish a cell now, so what it has is worth saving. Half a checkpoint is not.
        if is_busy or (unit in broken and unit in checkpoints):
            busy.update(paths)
    return busy.intersection(artifacts)


def withholding_torn(
    outputs: Outputs, disk: ClassifiedTree, hasher: Hasher, death: Death | None, *, follows_a_job: bool
) -> ClassifiedTree:
    """Keep torn units out of the round, but for those that `keep_last` gives up anyway.

    A pass that follows no job takes a unit as it finds it, unless older ones would be given up for it.
    """
    rules, kept = outputs.rules, kept_folders(outputs.rules.manifest)
    if not follows_a_job and not any(artifact.keep_last for artifact in rules.manifest.artifacts):
        return disk
    causes = _torn(outputs, disk, units_of(rules.manifest, _artifacts(disk)), hasher, death)
    if not (paths := {path for path in causes if follows_a_job or outermost(kept, path)}):
        return disk
    sound = [item for item in disk.declared if item.path not in paths]
    departures = (each for a in rules.manifest.artifacts for each in retired(rules, a, sound, disk.folders))
    older = {folder for each in departures for folder in each.folders}
    disk = withholding(disk, {path for path in paths if older.isdisjoint(ancestors(path))})
    for item in disk.withheld:
        is_certain = causes[item.path] and outermost(kept, item.path)
        message = _CUT_SHORT.format(one_line(causes[item.path])) if is_certain else _TORN
        disk.problems.append(Problem("torn", message, ExitCode.DISK, item.path))
    return disk


def _torn(
    outputs: Outputs, disk: ClassifiedTree, units: Units, hasher: Hasher, death: Death | None
) -> dict[str, str]:
    """The files of each unit that is not whole for all its looks, each with one that is cut short, or "".

    With no `death`, the job ended well.
    """
    if not units:
        return {}
    manifest, artifacts = outputs.rules.manifest, _artifacts(disk)
    files = {item.file.path: item.file for item in disk.declared}
    checkpoints = units_of(manifest, artifacts, with_each=False)

    def last_change(paths: Iterable[str]) -> int:
        return max((changed_at_ns(files[path].stamp) for path in paths), default=0)

    def was_cut_off(unit: str, paths: list[str], death: Death) -> bool:
        seen = death.open_files
        were_open = {path for path in paths if seen and seen.has(outputs.local_path(path), files[path].inode)}
        if death.is_clean:
            # A handler may have let the save finish, or have left it with `exit(0)`.
            has_gone_on = last_change(set(paths) - were_open) > death.signalled_at_ns
            return bool(were_open) and unit in checkpoints and not has_gone_on
        if were_open or unit not in checkpoints:
            return bool(were_open)
        if death.killed_at_ns and last_change(paths) > death.killed_at_ns - _LAST_MOMENTS_NS:
            return True
        is_recent = last_change(paths) > time.time_ns() - _LONGEST_PAUSE_IN_A_SAVE_NS
        return is_recent and has_less_than_the_last(manifest, unit, checkpoints)

    def look_at_all() -> dict[str, str]:
        causes: dict[str, str] = {}
        for unit, paths in units.items():
            hasher.watchdog.step()
            telling = filter(tells_its_length, paths)
            short = next((path for path in telling if is_cut_short(outputs.local_path(path))), "")
            if short or (death and was_cut_off(unit, paths, death)):
                causes |= dict.fromkeys(paths, short)
        return causes

    return hasher.watchdog.run("checkpoints were looked at", look_at_all)


def hold_back_mixtures(outputs: Outputs, ledger: Ledger, fates: Fates) -> None:
    """Half a unit, written anew by a job that then failed, would look whole beside its recorded half."""
    manifest, artifacts = outputs.rules.manifest, _artifacts(fates.disk)
    broken = broken_units(manifest, artifacts, units_of(manifest, artifacts))
    recorded = ledger.current.items() if broken else ()
    absent = (path for path, entry in recorded if entry.origin.is_provisional and not fates.get(path))
    for unit in with_ancestors(set(map(folder_of, absent))).intersection(broken):
        fates.report(Problem("torn", _TORN, ExitCode.DISK, path) for path in broken[unit])


def withholding(disk: ClassifiedTree, paths: set[str]) -> ClassifiedTree:
    parted = grouped(disk.declared, lambda item: item.file.path in paths)
    return replace(disk, declared=parted.get(False, []), withheld=parted.get(True, []))


def take_snapshots(hasher: Hasher, ledger: Ledger, scratch: Path, fates: Fates) -> None:
    """Let a copy stand in for each `live` file that has changed, since it will not hold still."""
    live = [item for item in fates.files_in(State.DECLARED) if item.artifact.live]
    for number, item in enumerate(live):
        recorded, digest = ledger.current.get(item.path), hasher.digests.get(item.path)
        if recorded and digest and recorded.sha256 == digest.sha256:
            continue
        local, copy = hasher.local_path(item.path), scratch / f"live-{number}"
        keeps_tail = recorded is not None and recorded.size == item.file.size
        try:
            status = hasher.watchdog.run(
                "a live file was copied", partial(_copy, local, copy, hasher.watchdog, keeps_tail)
            )
        except (FileNotFoundError, FileChanged):
            fates.pass_over(item.path)
        except OSError as error:
            message = f"cannot be copied to {scratch} ({error.strerror}), so it waits for the last pass."
            fates.report([Problem("local-write", message, ExitCode.OK, item.path)])
            fates.pass_over(item.path)
        else:
            if not status.st_size:
                fates.pass_over(item.path)
                continue
            file = item.file._replace(size=status.st_size, stamp=stamp_of(status), inode=status.st_ino)
            hasher.snapshots[item.path] = from_os(str(copy))
            hasher.digests.pop(item.path, None)
            fates.stand_in(item._replace(file=file))


def _copy(local: str, copy: Path, watchdog: Watchdog, keeps_tail: bool) -> os.stat_result:
    """Text is cut after its last line end, unless it has the length of its recorded version."""
    size, sample = os.path.getsize(to_os(local)), read_range(local, 0, SAMPLE_BYTES)
    keeps_tail = keeps_tail or is_binary(sample) or wide_encoding(sample) is not None
    copy.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    # The job may write to the same disk, and must not find it full because of us.
    if shutil.disk_usage(copy.parent).free < 2 * size:
        raise OSError(errno.ENOSPC, "it would take more than half of the free space")
    with open(copy, "wb") as file:
        end = 0
        while block := read_range(local, file.tell(), min(_BLOCK_BYTES, size - file.tell())):
            watchdog.step()
            if kept := len(block) if keeps_tail else block.rfind(b"\n") + 1:
                end = file.tell() + kept
            file.write(block)
        file.truncate(end)
    return copy.stat()


def bind_units(outputs: Outputs, hasher: Hasher, items: list[LocalFile], fates: Fates) -> None:
    """After hashing: a unit in which a file has changed since the walk may be a mix of two saves."""
    for paths in units_of(outputs.rules.manifest, _artifacts(fates.disk)).values():
        fates.bind(paths)
    for item in items:
        if (digest := hasher.digests.get(item.file.path)) and digest.stamp != item.file.stamp:
            fates.pass_over(item.path)


def _artifacts(disk: ClassifiedTree) -> dict[str, Artifact]:
    return {item.file.path: item.artifact for item in disk.declared}
