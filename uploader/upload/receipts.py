"""What sending has to tell, and what that means for each file's fate.

A receipt is handed over at once and not at the end, since a pass may be cut short at any moment.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, Protocol

from uploader.formats.record import Entry
from uploader.problems import Problem
from uploader.remote.round import RemoteRound
from uploader.round.fates import Fates
from uploader.upload.model_folders import hold_back_broken_folders


class Committed(NamedTuple):
    """The Hub has accepted their commit, which proves nothing yet."""

    entries: list[Entry]


class Arrived(NamedTuple):
    """Their bytes were sent, and then found at their commit."""

    entries: list[Entry]


class Verified(NamedTuple):
    """Their record was found at its commit, and their bytes there or earlier in this pass."""

    entries: list[Entry]


class Problems(NamedTuple):
    problems: list[Problem]

    @classmethod
    def of(cls, entries: Iterable[Entry], problem: Problem) -> "Problems":
        return cls([replace(problem, path=entry.path) for entry in entries])


Receipt = Committed | Arrived | Verified | Problems


class Receiver(Protocol):
    """Several threads call it."""

    def take(self, receipt: Receipt) -> None: ...

    def is_held_back(self, path: str) -> bool:
        """Whether a file of the plan may no longer be sent."""


class FatesReceiver:
    def __init__(self, fates: Fates, remote: RemoteRound) -> None:
        self._fates, self._remote = fates, remote

    def take(self, receipt: Receipt) -> None:
        match receipt:
            case Committed(entries):
                self._fates.committed(entries)
            case Arrived(entries):
                self._fates.note_sent(entries)
            case Verified(entries):
                self._fates.verified(entries)
            case Problems(problems):
                self._fates.report(problems)
                if any(problem.kind == "changed" for problem in problems):
                    hold_back_broken_folders(self._fates, self._remote.ledger)

    def is_held_back(self, path: str) -> bool:
        return self._fates.is_held_back_unsent(path)
