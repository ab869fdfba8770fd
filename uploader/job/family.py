"""Finds all that a command has started, also where it has left its parent, its session or its environment."""

from collections.abc import Iterable

import psutil

from uploader.lists import grouped
from uploader.processes import Process, process

# Children inherit this variable.
MARK = "UPLOADER_JOB"
# An idle helper, such as a logger's, stays far below this share of a core.
_COMPUTING_SHARE = 0.05
# Processor time is counted in hundredths of a second.
_LEAST_CPU_SECONDS = 0.025


class Family:
    """Remembers each descendant that it has once seen, so it has to look now and then."""

    def __init__(self, command: int, started: str, mark: str) -> None:
        self._command, self._mark = command, mark
        self._known = {(command, started)}
        self._looked_at: set[int] = set()

    def look_at_newcomers(self) -> None:
        pids = set(psutil.pids())
        if new := pids - self._looked_at:
            self._take_in(new | {pid for pid, _ in self._known})
        self._looked_at = pids

    def members(self) -> list[Process]:
        return self._take_in(psutil.pids())

    def _take_in(self, pids: Iterable[int]) -> list[Process]:
        parted = grouped(filter(None, map(process, pids)), self._is_ours)
        found, children = parted.get(True, []), grouped(parted.get(False, []), lambda each: each.parent)
        for member in found:
            found += children.pop(member.pid, [])
        self._known = {member.identity for member in found}
        return found

    def _is_ours(self, candidate: Process) -> bool:
        if candidate.identity in self._known or candidate.session == self._command:
            return True
        try:
            return psutil.Process(candidate.pid).environ().get(MARK) == self._mark
        except (psutil.Error, OSError):
            return False  # It has ended, or is another user's.


def computing(before: list[Process], now: list[Process], seconds: float) -> bool:
    """Whether processes have worked between two looks at them."""
    used = {each.identity: each.cpu_seconds for each in before}
    since = sum(each.cpu_seconds - used.get(each.identity, 0) for each in now)
    return since > max(_COMPUTING_SHARE * seconds, _LEAST_CPU_SECONDS)
