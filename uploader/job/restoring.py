"""Carries out on the disk what resume.py has planned."""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from uploader import streams
from uploader.disk.delete import delete_if_unchanged, remove_emptied_folder
from uploader.disk.hasher import Hasher
from uploader.disk.outputs import Outputs
from uploader.disk.own_output import Feed, OwnOutput
from uploader.errors import UploaderError
from uploader.formats.record import Entry
from uploader.formats.traits import Link
from uploader.paths import ancestors, to_os
from uploader.problems import ExitCode, Problem
from uploader.reading.reader import Reader
from uploader.reading.target import TargetFolder
from uploader.remote.round import RemoteRound
from uploader.remote.session import Session

_BLOCK_BYTES = 2**20


def own_logs(outputs: Outputs) -> dict[str, list[Feed]]:
    """The files of the round that our own output goes to, as after `>> out/train.log` or `| tee`."""
    feeds = OwnOutput.look().feeds
    return {path: some for local, some in feeds.items() if (path := outputs.roots.path_of(local))}


def delete_withdrawn(outputs: Outputs, paths: list[str], hasher: Hasher) -> None:
    problems = [problem for path in paths if (problem := delete_if_unchanged(outputs.roots, path, hasher))]
    _raise_errors(problems)
    for folder in sorted({folder for path in paths for folder in ancestors(path)}, reverse=True):
        _raise_errors(list(filter(None, [remove_emptied_folder(outputs, folder)])))


def remove_empty_folders(outputs: Outputs, entries: list[Entry]) -> list[Entry]:
    """Those that stand where a file belongs. Returns the entries whose place is still taken."""
    _raise_errors([problem for entry in entries if (problem := remove_emptied_folder(outputs, entry.path))])
    return [entry for entry in entries if not outputs.is_absent(entry.path)]


def restore(session: Session, outputs: Outputs, entries: list[Entry], *, overwrite: bool) -> list[str]:
    """Returns the paths that were written."""
    # Files of older records have no time, and must not seem to have been written in the order of download.
    oldest = min((entry.modified_at_ns for entry in entries if entry.modified_at_ns), default=time.time_ns())
    placed = _with_commits(session.round(outputs.rules.manifest), entries)
    dated = [entry._replace(modified_at_ns=entry.modified_at_ns or oldest) for entry in placed]
    restored = []
    for name, folder in outputs.roots.folders.items():
        start = name and name + "/"
        below = [e._replace(path=e.path.removeprefix(start)) for e in dated if e.path.startswith(start)]
        restored += [
            start + path for path in _restore_to(session, outputs, Path(to_os(folder)), below, overwrite)
        ]
    return sorted(restored)


def remove_links(outputs: Outputs, links: Iterable[str]) -> None:
    """What is restored below one of them would otherwise be written into the checkpoint that it leads to."""
    for path in links:
        with _writing(path):
            os.unlink(to_os(outputs.local_path(path)))


def make_links(outputs: Outputs, links: Mapping[Link, list[Entry]]) -> list[str]:
    """Each with the files that it stands for. Returns the paths of those."""
    for link, entries in links.items():
        local, target = (to_os(outputs.local_path(path)) for path in link)
        time_ns = max(entry.modified_at_ns for entry in entries)
        with _writing(link.path):
            os.makedirs(os.path.dirname(local), exist_ok=True)
            os.symlink(os.path.relpath(target, os.path.realpath(os.path.dirname(local))), local)
            os.utime(local, ns=(time_ns, time_ns), follow_symlinks=False)
    return [entry.path for entries in links.values() for entry in entries]


def make_roots(outputs: Outputs) -> None:
    """In place of a command that is not started."""
    for folder in outputs.roots.folders.values():
        try:
            os.makedirs(to_os(folder), exist_ok=True)
        except OSError as error:
            message = f"cannot be created ({error.strerror}). Mend that, and run the same command again."
            raise UploaderError.of(Problem("local-write", message, ExitCode.DISK, folder)) from error


def restore_log(session: Session, outputs: Outputs, entry: Entry, feeds: list[Feed]) -> bool:
    """Put the recorded log before what our output writes to its file. False if the file has it already."""
    local = to_os(outputs.local_path(entry.path))
    streams.drain_stderr()
    OwnOutput.look().drain()
    with _writing(entry.path):
        if _begins_with(local, entry):
            return False
        [placed] = _with_commits(session.round(outputs.rules.manifest), [entry])
        with tempfile.TemporaryDirectory(prefix="uploader-") as scratch:
            _restore_to(session, outputs, Path(scratch), [placed._replace(path="log")], overwrite=False)
            streams.drain_stderr()
            OwnOutput.look().drain()
            with open(Path(scratch, "log"), "a+b") as recorded:
                _put_in_front(recorded, local, feeds)
    return True


def _begins_with(local: str, entry: Entry) -> bool:
    sha256, left = hashlib.sha256(), entry.size
    with open(local, "rb") as log:
        while block := log.read(min(left, _BLOCK_BYTES)):
            sha256.update(block)
            left -= len(block)
    return sha256.hexdigest() == entry.sha256


def _put_in_front(recorded: BinaryIO, local: str, feeds: list[Feed]) -> None:
    if relayed := [feed for feed in feeds if not feed.is_direct and not feed.appends]:
        # `tee` without -a writes at a position of its own, so the recorded lines have to pass through it.
        recorded.seek(0)
        with open(relayed[-1].descriptor, "wb", closefd=False) as output:
            shutil.copyfileobj(recorded, output)
        return
    with open(local, "r+b") as log:
        shutil.copyfileobj(log, recorded)
        recorded.seek(0)
        log.seek(0)
        shutil.copyfileobj(recorded, log)
    for feed in feeds:
        if not feed.appends:
            os.lseek(feed.descriptor, 0, os.SEEK_END)


@contextmanager
def _writing(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"cannot be restored ({error}). Mend that, and run the same command again."
        raise UploaderError.of(Problem("local-write", message, ExitCode.DISK, path)) from error


def _with_commits(remote: RemoteRound, entries: list[Entry]) -> list[Entry]:
    if entries:
        remote.pin()
    return [remote.ledger.current[entry.path] for entry in entries]


def _restore_to(
    session: Session, outputs: Outputs, folder: Path, entries: list[Entry], overwrite: bool
) -> list[str]:
    if not entries:
        return []
    reader = Reader(session.hub, session.progress, session.round(outputs.rules.manifest).find_at_head)
    reader.restore(entries, TargetFolder(folder, overwrite=overwrite))
    reader.restored.require_all()
    return [entry.path for entry in reader.restored.written]


def _raise_errors(problems: list[Problem]) -> None:
    if errors := [problem for problem in problems if not problem.is_warning]:
        raise UploaderError.of(*errors)
