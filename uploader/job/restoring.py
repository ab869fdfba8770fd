"""Carries out on the disk what resume.py has planned."""

import fcntl
import os
import shutil
import stat
import tempfile
import time
from pathlib import Path

from uploader.disk.delete import delete_if_unchanged, remove_emptied_folder
from uploader.disk.destination import Destination
from uploader.disk.hasher import Hasher
from uploader.disk.outputs import Outputs
from uploader.errors import UploaderError
from uploader.formats.record import Entry
from uploader.paths import ancestors, to_os
from uploader.problems import ExitCode, Problem
from uploader.remote.restore import Restorer
from uploader.remote.round import RemoteRound
from uploader.remote.session import Session

_OWN_STREAMS = (1, 2)


def is_own_stream(outputs: Outputs, path: str) -> bool:
    """Whether this process writes its output to a file of the round, as after `>> out/train.log`."""
    return bool(_streams_to(to_os(outputs.local_path(path))))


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
    """Returns the paths that were written. They get their recorded times, by which `keep_last` goes too."""
    restored = []
    placed = _placed(session.round(outputs.rules.manifest), entries)
    for name, folder in outputs.roots.folders.items():
        start = name and name + "/"
        below = [e._replace(path=e.path.removeprefix(start)) for e in placed if e.path.startswith(start)]
        restored += [start + path for path in _restore_to(session, Path(to_os(folder)), below, overwrite)]
    # Files of older records have none, and must not seem to have been written in the order of their download.
    oldest = min((entry.modified_at_ns for entry in entries if entry.modified_at_ns), default=time.time_ns())
    times = {entry.path: entry.modified_at_ns or oldest for entry in entries}
    for path in restored:
        try:
            os.utime(to_os(outputs.local_path(path)), ns=(times[path], times[path]))
        except OSError as error:
            session.progress.say(f"cannot set the times of restored files ({error.strerror})")
            break
    return sorted(restored)


def make_roots(outputs: Outputs) -> None:
    """In place of a command that is not started."""
    for folder in outputs.roots.folders.values():
        try:
            os.makedirs(to_os(folder), exist_ok=True)
        except OSError as error:
            message = f"cannot be created ({error.strerror}). Mend that, and run the same command again."
            raise UploaderError.of(Problem("local-write", message, ExitCode.DISK, folder)) from error


def prepend(session: Session, outputs: Outputs, entry: Entry) -> None:
    """Put the recorded log in front of what our own output has written to that file so far."""
    local = to_os(outputs.local_path(entry.path))
    [placed] = _placed(session.round(outputs.rules.manifest), [entry])
    try:
        with tempfile.TemporaryDirectory(prefix="uploader-") as scratch:
            _restore_to(session, Path(scratch), [placed._replace(path="log")], overwrite=False)
            with open(Path(scratch, "log"), "a+b") as whole, open(local, "r+b") as log:
                shutil.copyfileobj(log, whole)
                whole.seek(0)
                log.seek(0)
                shutil.copyfileobj(whole, log)
        for descriptor in _streams_to(local):
            if not fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND:
                os.lseek(descriptor, 0, os.SEEK_END)
    except OSError as error:
        message = f"cannot be restored ({error}). Mend that, and run the same command again."
        raise UploaderError.of(Problem("local-write", message, ExitCode.DISK, entry.path)) from error


def _placed(remote: RemoteRound, entries: list[Entry]) -> list[Entry]:
    """At the head where that has the bytes, and else at the commit that recorded them."""
    at_head = {entry.path: held for entry, held in remote.check(entries) if held}
    if len(at_head) < len(entries):
        remote.pin()
    return [at_head.get(entry.path) or remote.ledger.current[entry.path] for entry in entries]


def _restore_to(session: Session, folder: Path, entries: list[Entry], overwrite: bool) -> list[str]:
    if not entries:
        return []
    restorer = Restorer(session.hub, session.progress)
    restorer.restore(entries, Destination(folder, overwrite=overwrite))
    _raise_errors([*restorer.restored.problems, *restorer.restored.unavailable.values()])
    return [entry.path for entry in restorer.restored.written]


def _streams_to(local: str) -> list[int]:
    descriptors = []
    for descriptor in _OWN_STREAMS:
        try:
            status = os.fstat(descriptor)
            if stat.S_ISREG(status.st_mode) and os.path.samestat(status, os.stat(local)):
                descriptors.append(descriptor)
        except OSError:
            continue  # The stream is closed, or the file is not there.
    return descriptors


def _raise_errors(problems: list[Problem]) -> None:
    if errors := [problem for problem in problems if not problem.is_warning]:
        raise UploaderError.of(*errors)
