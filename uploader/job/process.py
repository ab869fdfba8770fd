"""Starts the user's command as the shell would have, and finds and signals all that it starts in turn.

The command inherits every descriptor, so its input and output never pass through uploader, and it outlives
an uploader that is killed. A note of it lets the next one find it, and not start it a second time.
"""

import logging
import os
import subprocess
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from uploader.errors import usage_error
from uploader.processes import Process, process, processes

logger = logging.getLogger(__name__)

# Children inherit this variable, so they can be found even after they have left their parent and its session.
_MARK = "UPLOADER_JOB"
_WITNESS_SECONDS = 0.1
# A witness that died longer ago than this died of another signal.
_SAME_SIGNAL_SECONDS = 2.0
# Only a parent learns how a process has ended, so the end of an orphan counts as a failure.
_STATUS_OF_AN_ORPHAN = 1


class JobProcess:
    """The running command, and all that it has started.

    With no terminal, the command gets a session and a process group of its own.
    On a terminal it stays in ours, so that it can read, and Ctrl-C and Ctrl-Z reach it as they always do.
    """

    def __init__(self, pid: int, mark: str, note: Path, child: "subprocess.Popen[bytes] | None") -> None:
        self.pid, self.mark, self.is_orphan = pid, mark, child is None
        self._note, self._child, self._at_first = note, child, process(pid)
        self._has_own_group = child is None or not _has_terminal()
        self._witness, self._witness_seen_at = self._start_witness(), time.monotonic()

    @classmethod
    def start(cls, argv: Sequence[str], notes: Path, earlier: "JobProcess | None") -> "JobProcess":
        """`notes` is a folder for this command alone. It takes over the children of an `earlier` start."""
        mark = earlier.mark if earlier else uuid.uuid4().hex
        try:
            child = subprocess.Popen(
                argv, env=os.environ | {_MARK: mark}, close_fds=False, start_new_session=not _has_terminal()
            )
        except (OSError, ValueError) as error:
            raise usage_error(
                f"the command cannot be started: {error}. Check its name, and its first line."
            ) from error
        member = process(child.pid)
        note = notes / f"{child.pid}.{member.started if member else 0}.{os.getpid()}.{mark}"
        try:
            notes.mkdir(parents=True, exist_ok=True, mode=0o700)
            note.touch()
        except OSError as error:
            logger.warning("if uploader is killed, the next one will not find this command: %s", error)
        return cls(child.pid, mark, note, child)

    @classmethod
    def orphan(cls, notes: Path) -> "JobProcess | None":
        """The command, if it is still running although the uploader that started it is gone."""
        for note in notes.glob("[0-9]*.*.[0-9]*.*"):
            pid, started, starter, mark = note.name.split(".", 3)
            member = process(int(pid))
            if not member or member.started != started:
                _remove(note)
            elif member.parent != int(starter):
                return cls(member.pid, mark, note, None)
        return None

    def status(self) -> int | None:
        """None while it runs; then its exit status, or minus the signal that ended it."""
        if self._witness and self._witness.poll() is None:
            self._witness_seen_at = time.monotonic()
        if self._child:
            return self._child.poll()
        now = process(self.pid)
        is_running = now and self._at_first and now.started == self._at_first.started
        return None if is_running else _STATUS_OF_AN_ORPHAN

    def members(self) -> list[Process]:
        """The command and all that descend from it, as far as they are still running."""
        is_running = self.status() is None
        others = {member.pid: member for member in processes()}
        found = [m for m in others.values() if (m.pid == self.pid and is_running) or self._is_ours(m)]
        for member in found:
            del others[member.pid]
        for member in found:
            found += [others.pop(child.pid) for child in list(others.values()) if child.parent == member.pid]
        if is_running and not found:
            return [Process(self.pid, "the command", os.getpid(), self.pid, "")]
        return found

    def has_had(self, number: int) -> bool:
        """Whether a signal that uploader got went to the command too, as from a terminal or from Slurm."""
        if not self._witness:
            return False
        try:
            status = self._witness.wait(_WITNESS_SECONDS)
        except subprocess.TimeoutExpired:
            return False
        self._witness.communicate()
        is_recent = time.monotonic() - self._witness_seen_at < _SAME_SIGNAL_SECONDS
        self._witness = self._start_witness()
        return status == -number and is_recent

    def signal(self, number: int) -> None:
        """Signal the command and all that descend from it."""
        members = self.members()
        # What is gone, or belongs to another user now, cannot be signalled and is reported as still running.
        for member in members:
            with suppress(ProcessLookupError, PermissionError):
                if os.getpgid(member.pid) != self.pid:
                    os.kill(member.pid, number)
        if members:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    def signal_only_the_command(self, number: int) -> None:
        if self.status() is None:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(self.pid, number)

    def close(self) -> None:
        if self._witness:
            self._witness.kill()
            self._witness.communicate()
        if self.status() is not None:
            _remove(self._note)

    def _start_witness(self) -> "subprocess.Popen[bytes] | None":
        """A process that stands where the command does, and dies of any signal that goes to all there."""
        try:
            return subprocess.Popen(
                ["cat"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=self._has_own_group,
            )
        except OSError as error:
            logger.warning("the command may get a signal twice, since `cat` cannot be run: %s", error)
            return None

    def _is_ours(self, member: Process) -> bool:
        if member.session == self.pid:
            return True
        try:
            return f"{_MARK}={self.mark}".encode() in Path(f"/proc/{member.pid}/environ").read_bytes()
        except OSError:
            return False  # It has ended, or is another user's.


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


def _remove(note: Path) -> None:
    with suppress(OSError):  # A note of a process that has ended misleads nobody.
        note.unlink()
