"""Lets a copy stand in for a `live` file, since that will not hold still while it is sent."""

import errno
import os
import shutil
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from uploader.disk.classify import LocalFile
from uploader.disk.digest import FileChanged, read_range
from uploader.disk.hasher import Hasher
from uploader.disk.stamps import modified_at_ns, stamp_of
from uploader.filetypes import SAMPLE_BYTES, is_binary, wide_encoding
from uploader.index.ledger import Ledger
from uploader.paths import from_os, to_os
from uploader.problems import ExitCode, Problem
from uploader.round.fates import Fates, State
from uploader.watchdog import Watchdog

_BLOCK_BYTES = 2**20


def snapshot_live_files(
    hasher: Hasher, ledger: Ledger, temporary: Path, fates: Fates, *, has_ended: bool
) -> None:
    """In mid-run. Once the job `has_ended`, no more of a last line will come."""
    live = (item for item in fates.files_in(State.DECLARED) if item.artifact.live)
    # A copy of a pointer might name a later checkpoint than the walk has seen.
    for item in [item for item in live if item.path not in fates.disk.contents.pointers]:
        recorded, digest = ledger.current.get(item.path), hasher.digests.get(item.path)
        if recorded and digest and recorded.sha256 == digest.sha256:
            continue
        keeps_tail = has_ended or (recorded is not None and recorded.size == item.file.size)
        try:
            size = _stand_in(item, hasher, temporary, fates, keeps_tail)
        except (FileNotFoundError, FileChanged):
            fates.pass_over(item.path)
        except OSError as error:
            message = f"cannot be copied to {temporary} ({error.strerror}), so it waits for the last pass."
            fates.report([Problem("local-write", message, ExitCode.OK, item.path)])
            fates.pass_over(item.path)
        else:
            if not size:
                fates.pass_over(item.path)


def snapshot_own_logs(paths: Iterable[str], hasher: Hasher, temporary: Path, fates: Fates) -> None:
    """In a last pass, whose own lines go on to those files."""
    for item in fates.files_in(State.DECLARED).among(paths):
        try:
            _stand_in(item, hasher, temporary, fates, keeps_tail=True)
        except (OSError, FileChanged) as error:
            message = f"cannot be copied to {temporary} ({error}), so it has to hold still."
            fates.report([Problem("local-write", message, ExitCode.OK, item.path)])


def _stand_in(item: LocalFile, hasher: Hasher, temporary: Path, fates: Fates, keeps_tail: bool) -> int:
    """Returns the size of the copy."""
    local, copy = hasher.local_path(item.path), temporary / f"live-{len(hasher.snapshots)}"
    copying = partial(_copy, local, copy, hasher.watchdog, keeps_tail, modified_at_ns(item.file.stamp))
    status = hasher.watchdog.run("a live file was copied", copying)
    file = item.file._replace(size=status.st_size, stamp=stamp_of(status), inode=status.st_ino)
    hasher.snapshots[item.path] = from_os(str(copy))
    hasher.digests.discard(item.path)
    fates.stand_in(item._replace(file=file))
    return status.st_size


def _copy(local: str, copy: Path, watchdog: Watchdog, keeps_tail: bool, time_ns: int) -> os.stat_result:
    """Text is cut after its last line end, unless it `keeps_tail`."""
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
    os.utime(copy, ns=(time_ns, time_ns))
    return copy.stat()
