"""Reads and writes the resolved manifest: the local file that says where each file of a round went."""

import itertools
import os
from collections.abc import Callable
from pathlib import Path

from uploader.disk.atomic import temporary_prefix, write_atomically
from uploader.disk.walk import stamp_of
from uploader.disk.watchdog import DEFAULT_STALL_TIMEOUT, Watchdog
from uploader.errors import UploaderError
from uploader.formats.resolved import DamagedResolved, NewerResolved, Resolved, parse, render
from uploader.problems import ExitCode, Position, Problem

_SET_ASIDE = ".set-aside-"


def own_prefixes(name: str) -> tuple[str, str]:
    """How the names of a resolved manifest's temporary and set-aside copies start."""
    return temporary_prefix(name), name + _SET_ASIDE


def original_name(name: str) -> str:
    """The file that a temporary or set-aside copy stands for. Any other name is its own."""
    original = name.removeprefix(".").rpartition(".")[0]
    return original if name.startswith(own_prefixes(original)) else name


class ResolvedFile:
    """`endpoint` is the Hub whose rows count as claims; None takes those of any.

    With no `path` there is no such file: nothing is read, and nothing is written.
    """

    def __init__(
        self,
        path: Path | None,
        round_name: str,
        endpoint: str | None,
        stall_timeout: float = DEFAULT_STALL_TIMEOUT,
    ) -> None:
        self.path = path
        self.damage: DamagedResolved | None = None
        self._round = round_name
        self._endpoint = endpoint
        self._watchdog = Watchdog(stall_timeout)
        self._stamp: tuple[bytes, int] | None = None
        self._loaded: Resolved | None = None

    @property
    def identity(self) -> tuple[Path | None, str]:
        return self.path, self._round

    def load(self) -> Resolved | None:
        """None where it is absent, damaged, or about another round or Hub. Read anew only if it changed."""
        if not (path := self.path):
            return None
        try:
            content = self._watchdog.run(
                "the resolved manifest was read", lambda: self._read_if_changed(path)
            )
            if content is not None:
                self._loaded = self.damage = None
                self._loaded = parse(content)
        except (FileNotFoundError, NotADirectoryError):
            self._stamp = self._loaded = self.damage = None
        except OSError as error:
            self._stamp = self._loaded = None
            self.damage = DamagedResolved(f"it cannot be read: {error.strerror}")
        except DamagedResolved as error:
            self.damage = error
        loaded = self._loaded
        is_ours = loaded and loaded.round == self._round and self._endpoint in (None, loaded.endpoint)
        return loaded if is_ours else None

    def _read_if_changed(self, path: Path) -> bytes | None:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            stamp = (stamp_of(status), status.st_ino)
            if stamp == self._stamp:
                return None
            content = file.read()
        self._watchdog.step()
        self._stamp = stamp
        return content

    def damage_problem(self, exit_code: ExitCode = ExitCode.INVALID) -> Problem:
        is_newer = isinstance(self.damage, NewerResolved)
        fix = (
            "Upgrade uploader."
            if is_newer
            else "`uploader apply` sets it aside and rebuilds it from the Hub."
        )
        message = f"the resolved manifest is not valid: {self.damage}. {fix}"
        return Problem("resolved", message, exit_code, position=Position(str(self.path)))

    def update(self, change: Callable[[Resolved | None], Resolved]) -> list[Problem]:
        """Write what `change` makes of the present content, unless that is the same."""
        try:
            previous = self.load()
        except UploaderError as stall:
            change(None)  # The caller takes its result from this.
            return stall.problems
        resolved = change(previous)
        if not (path := self.path) or resolved == previous:
            return []
        notes = []

        def write() -> None:
            if previous is None and path.is_file():
                notes.append(self._set_aside(path))
            write_atomically(path, render(resolved), self._watchdog.step)

        try:
            self._watchdog.run("the resolved manifest was written", write)
        except UploaderError as stall:
            notes += stall.problems
        except OSError as error:
            message = (
                f"cannot write the resolved manifest ({error.strerror}); "
                "the records on the Hub are not affected. "
                "Make room, or pass --resolved FILE, and run the same command again."
            )
            notes.append(Problem("local-write", message, ExitCode.DISK, str(self.path)))
        return notes

    def _set_aside(self, path: Path) -> Problem:
        names = (path.with_name(f"{path.name}{_SET_ASIDE}{number}") for number in itertools.count(1))
        aside = next(name for name in names if not os.path.lexists(name))
        path.rename(aside)
        cause = f"was damaged ({self.damage})" if self.damage else "described another round or another Hub"
        return Problem("resolved", f"{cause}. It is kept as {aside.name}.", ExitCode.OK, str(path))
