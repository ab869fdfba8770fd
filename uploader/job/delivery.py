"""Passes a signal on to a job: to its command, once, and further only where nobody else does that."""

import os
import re
import signal
from contextlib import suppress
from pathlib import Path

import psutil

from uploader.processes import Process, stream_of

_SHELLS = ("sh", "ash", "bash", "busybox", "dash", "ksh", "zsh")
_MASK = re.compile(r"^Sig(?P<kind>Cgt|Ign|Blk):\s*(?P<bits>[0-9a-f]+)", re.MULTILINE)

_Identity = tuple[int, str]


class Delivery:
    """Of one signal. A process that handles it answers for all that it has started."""

    def __init__(self, number: int, command: int) -> None:
        self._number, self._command = number, command
        self._told: set[_Identity] = set()
        self._spared: set[_Identity] = set()
        self._in_the_care_of: dict[Process, set[_Identity]] = {}
        self._only_cleaning_up: set[Process] = set()

    def begin(self, members: list[Process]) -> None:
        for member in members:
            if member.pid == self._command:
                self._tell(member, members)

    def go_on(self, members: list[Process], status: int) -> None:
        """Once the command has ended: tell those that it has left behind, which nobody has looked after."""
        living = {member.identity for member in members}
        for carer in list(self._in_the_care_of):
            # A shell with a trap on EXIT handles the signal only in order to die of it.
            is_careless = (
                status == -self._number if carer.pid == self._command else carer in self._only_cleaning_up
            )
            if is_careless and carer.identity not in living:
                del self._in_the_care_of[carer]
        if not living.isdisjoint(self._told):
            return  # These may still need the others in order to save.
        passed_over = self._spared.union(*self._in_the_care_of.values())
        pids = {member.pid for member in members}
        left = [m for m in members if m.parent not in pids and m.identity not in passed_over]
        self._tell_all(left, members)

    def _tell(self, member: Process, members: list[Process]) -> None:
        handled, is_shell = _handled_by(member), _is_a_shell(member)
        children = [child for child in members if child.parent == member.pid]
        if self._number in handled:
            self._in_the_care_of[member] = {each.identity for each in _descendants(member, members)}
            if is_shell and signal.SIGSEGV in handled:
                self._only_cleaning_up.add(member)
            # A shell runs no trap until its foreground has ended, so it cannot pass the signal on to that.
            children = [child for child in children if is_shell and _is_in_the_foreground(child)]
        self._told.add(member.identity)
        send(member.pid, self._number)
        self._tell_all(children, members)

    def _tell_all(self, chosen: list[Process], members: list[Process]) -> None:
        pipes = {stream_of(member.pid, descriptor) for member in members for descriptor in (1, 2)}
        for member in chosen:
            source = stream_of(member.pid, 0)
            # As `tee` does, it ends with its input; and if it died first, its writer would die of that.
            if source.startswith("pipe:") and source in pipes and self._number not in _handled_by(member):
                self._spared.add(member.identity)
            else:
                self._tell(member, members)


def send(pid: int, number: int) -> None:
    # What is gone, or belongs to another user now, cannot be signalled and is reported as still running.
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def _is_a_shell(member: Process) -> bool:
    """By its program, since a script's process bears the name of the script."""
    try:
        return os.path.basename(psutil.Process(member.pid).exe()) in _SHELLS
    except psutil.Error:
        return False  # It has ended, or is another user's.


def _is_in_the_foreground(child: Process) -> bool:
    """A shell has what it starts with `&` ignore SIGQUIT, or else gives it a process group of its own."""
    try:
        has_own_group = os.getpgid(child.pid) != os.getpgid(child.parent)
    except ProcessLookupError:
        return False
    return not has_own_group and signal.SIGQUIT not in _signals_of(child, "Ign")


def _handled_by(member: Process) -> set[int]:
    """The signals that it catches, ignores or waits for."""
    # A shell passes on no signal that it ignores, and blocks them only for moments.
    return _signals_of(member, "Cgt") if _is_a_shell(member) else _signals_of(member, "Cgt", "Ign", "Blk")


def _signals_of(member: Process, *kinds: str) -> set[int]:
    """psutil does not tell them."""
    try:
        status = Path(f"/proc/{member.pid}/status").read_text(errors="replace")
    except OSError:
        return set()  # It has ended.
    mask = 0
    for found in _MASK.finditer(status):
        if found["kind"] in kinds:
            mask |= int(found["bits"], 16)
    return {number for number in range(1, signal.NSIG) if mask >> (number - 1) & 1}


def _descendants(member: Process, members: list[Process]) -> list[Process]:
    found = [member]
    for parent in found:
        found += [child for child in members if child.parent == parent.pid]
    return found[1:]
