"""Starts the user's command as the shell would have, and tells whether it and its children have ended.

The command inherits every descriptor, so its input and output never pass through uploader, and it outlives
an uploader that is killed. A note of it lets the next one find it, and not start it a second time.
"""

import logging
import math
import os
import subprocess
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from uploader.errors import usage_error
from uploader.job.delivery import Delivery, send
from uploader.job.family import MARK, Family
from uploader.processes import Process, process

logger = logging.getLogger(__name__)

_LOOK_EVERY_SECONDS = 0.1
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
        self._family = Family(pid, self._at_first.started if self._at_first else "", mark)
        self._deliveries: list[Delivery] = []
        self._looked_at = -math.inf
        self._has_own_group = child is None or not _has_terminal()
        self._witness, self._witness_seen_at = self._start_witness(), time.monotonic()

    @classmethod
    def start(cls, argv: Sequence[str], notes: Path, earlier: "JobProcess | None") -> "JobProcess":
        """`notes` is a folder for this command alone. It takes over the children of an `earlier` start."""
        mark = earlier.mark if earlier else uuid.uuid4().hex
        try:
            child = subprocess.Popen(
                argv, env=os.environ | {MARK: mark}, close_fds=False, start_new_session=not _has_terminal()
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
        found = self._family.members()
        if is_running and not found:
            return [Process(self.pid, "the command", os.getpid(), self.pid, "")]
        return found

    def look_after(self) -> None:
        """To be called often: it notes new descendants, and signals those that the command has left."""
        if time.monotonic() - self._looked_at < _LOOK_EVERY_SECONDS:
            return
        self._family.look_at_newcomers()
        if self._deliveries and (status := self.status()) is not None:
            for delivery in self._deliveries:
                delivery.go_on(self.members(), status)
        self._looked_at = time.monotonic()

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

    def pass_on(self, number: int, *, is_ending: bool) -> None:
        """One that `is_ending` also reaches what the command leaves behind."""
        delivery = Delivery(number, self.pid)
        if self.status() is None:
            delivery.begin(self.members())
        if is_ending:
            self._deliveries.append(delivery)

    def signal_all(self, number: int) -> None:
        for member in self.members():
            send(member.pid, number)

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


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


def _remove(note: Path) -> None:
    with suppress(OSError):  # A note of a process that has ended misleads nobody.
        note.unlink()
