"""What went wrong, as data, and the exit code that follows from it."""

import signal
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from uploader.text import one_line


class ExitCode(IntEnum):
    """How a command ended. A signal gives 128 plus its number, as in a shell."""

    OK = 0
    BUG = 1
    USAGE = 2
    INVALID = 3
    DISK = 4
    HUB_FAILING = 5
    HUB_REFUSES = 6
    HUB_MISMATCH = 7
    COMMAND_FAILED = 8
    SIGHUP = 129
    SIGINT = 130
    SIGQUIT = 131
    SIGUSR1 = 128 + signal.SIGUSR1
    SIGUSR2 = 128 + signal.SIGUSR2
    SIGTERM = 143


_MOST_URGENT_FIRST = (
    ExitCode.SIGTERM,
    ExitCode.SIGINT,
    ExitCode.SIGHUP,
    ExitCode.SIGQUIT,
    ExitCode.SIGUSR1,
    ExitCode.SIGUSR2,
    ExitCode.BUG,
    ExitCode.USAGE,
    ExitCode.INVALID,
    ExitCode.HUB_FAILING,
    ExitCode.HUB_MISMATCH,
    ExitCode.HUB_REFUSES,
    ExitCode.DISK,
    ExitCode.COMMAND_FAILED,
)


def worst(codes: Iterable[ExitCode]) -> ExitCode:
    """The code to exit with where several hold."""
    held = set(codes)
    return next((code for code in _MOST_URGENT_FIRST if code in held), ExitCode.OK)


@dataclass(frozen=True)
class Position:
    """A place in a file; line and column count from 1."""

    file: str
    line: int = 1
    column: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


@dataclass(frozen=True)
class Problem:
    """One finding. `message` gives the cause, then the fix; with `ExitCode.OK` it is a warning."""

    kind: str
    message: str
    exit_code: ExitCode
    path: str | None = None
    position: Position | None = None
    source_line: str | None = None

    @property
    def is_warning(self) -> bool:
        return self.exit_code is ExitCode.OK

    @property
    def severity(self) -> str:
        return "warning" if self.is_warning else "error"

    def __str__(self) -> str:
        places = [one_line(str(place)) for place in (self.position, self.path) if place]
        return ": ".join([*places, self.message])

    def to_json(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"kind": self.kind, "path": self.path, "message": self.message}
        if self.position:
            fields |= {"file": self.position.file, "line": self.position.line, "column": self.position.column}
        return fields | {"severity": self.severity}
