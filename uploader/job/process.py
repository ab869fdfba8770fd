"""Starts the user's command as the shell would have, and finds and signals all that it starts in turn.

The command inherits every descriptor, so its input and output never pass through uploader.
"""

import os
import subprocess
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from uploader.errors import usage_error

# Children inherit this variable, so they can be found even after they have left their parent and its session.
_MARK = "UPLOADER_JOB"
_WITNESS_SECONDS = 0.1


class Member(NamedTuple):
    pid: int
    name: str
    parent: int
    session: int


class JobProcess:
    """With no terminal, the command gets a process group of its own.

    On a terminal it stays in ours, so that it can read, and Ctrl-C and Ctrl-Z reach it as they always do.
    """

    def __init__(self, argv: Sequence[str]) -> None:
        self._mark, self._shares_group = uuid.uuid4().hex, _has_terminal()
        # It dies of a signal to the whole group, which the command has then had too.
        self._witness = _start_witness() if self._shares_group else None
        try:
            self._process = subprocess.Popen(
                argv,
                env=os.environ | {_MARK: self._mark},
                close_fds=False,
                start_new_session=not self._shares_group,
            )
        except (OSError, ValueError) as error:
            self.close()
            raise usage_error(
                f"the command cannot be started: {error}. Check its name, and its first line."
            ) from error

    def status(self) -> int | None:
        """None while it runs; then its exit status, or minus the signal that ended it."""
        return self._process.poll()

    def members(self) -> list[Member]:
        """The command and all that descend from it, as far as they are still running."""
        pid, is_running = self._process.pid, self.status() is None
        others = {member.pid: member for member in _processes()}
        found = [m for m in others.values() if (m.pid == pid and is_running) or self._is_ours(m)]
        for member in found:
            others.pop(member.pid, None)
        for member in found:
            found += [others.pop(child.pid) for child in list(others.values()) if child.parent == member.pid]
        return found or [Member(pid, "the command", os.getpid(), pid)] * is_running

    def forward(self, number: int) -> None:
        """Pass on a signal that uploader has got, unless the terminal has sent it to the command too."""
        if self._witness:
            with suppress(subprocess.TimeoutExpired):
                self._witness.wait(_WITNESS_SECONDS)
            if self._witness.returncode is not None:
                self.close()
                self._witness = _start_witness()
                return
        self.signal(number)

    def signal(self, number: int) -> None:
        members = self.members()
        # What is gone, or belongs to another user now, cannot be signalled and is reported as still running.
        for member in members:
            with suppress(ProcessLookupError, PermissionError):
                if self._shares_group or os.getpgid(member.pid) != self._process.pid:
                    os.kill(member.pid, number)
        if members and not self._shares_group:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, number)

    def close(self) -> None:
        if self._witness:
            self._witness.communicate()

    def _is_ours(self, member: Member) -> bool:
        if not self._shares_group and member.session == self._process.pid:
            return True
        try:
            return f"{_MARK}={self._mark}".encode() in Path(f"/proc/{member.pid}/environ").read_bytes()
        except OSError:
            return False  # It has ended, or is another user's.


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


def _start_witness() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)


def _processes() -> Iterator[Member]:
    """Nothing where there is no /proc."""
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            head, _, tail = stat.read_text(errors="replace").rpartition(") ")
        except OSError:
            continue  # It has ended.
        pid, _, name = head.partition(" (")
        state, parent, _, session, *_ = tail.split()
        if state not in "ZX":
            yield Member(int(pid), name, int(parent), int(session))
