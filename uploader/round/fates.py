"""The fate of each file in a pass. Rows, counts, the exit code and deletions all follow from it.

    DECLARED -> HASHED -> TO_SEND or TO_RECORD -> COMMITTED -> VERIFIED -> DELETED
                HASHED -> VERIFIED              its bytes and its record were on the Hub already
               CLAIMED -> VERIFIED              it is recorded, and not on this disk
              VERIFIED -> COMMITTED             it moves to another repo with its folder
               FOR_GIT -> IN_GIT                its home is git, whose remote holds it
  any before COMMITTED -> WAITING               in mid-run: a later pass takes it
       any but DELETED -> FAILED -> STORED_ASIDE, or CLAIMED

Only this module changes a state, and it refuses any other step. `Fates.problems` alone grants exit 0, and
`Fates.delete` alone a deletion.
"""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from operator import attrgetter

from uploader.disk.classify import ClassifiedTree, LocalFile
from uploader.disk.walk import DiskFile
from uploader.disk.watchdog import Abandoned
from uploader.formats.record import ASIDE, Entry
from uploader.formats.resolved import UPLOADED, FileRow
from uploader.problems import ExitCode, Problem
from uploader.text import one_line

logger = logging.getLogger(__name__)


class State(Enum):
    DECLARED = "an artifact takes it"
    HASHED = "it was read, and may leave the machine"
    TO_SEND = "the Hub lacks it"
    TO_RECORD = "the Hub has its bytes, and no record says so"
    COMMITTED = "the Hub accepted its commit, which proves nothing yet"
    CLAIMED = "it is recorded as uploaded, and not on this disk"
    VERIFIED = "its bytes and its record were found on the Hub"
    DELETED = "it was verified, and then removed from this disk"
    FOR_GIT = "an `in_git` rule takes it"
    IN_GIT = "git's remote was found to hold its bytes"
    WAITING = "its writer is not done with it, so a pass in mid-run passes over it"
    FAILED = "a problem holds it back"
    STORED_ASIDE = "it failed, and its bytes are in the round's folder of conflicts"

    # An enum's own hash is computed in Python, which a million files feel.
    __hash__ = object.__hash__


_UNCOMMITTED = {State.DECLARED, State.HASHED, State.TO_SEND, State.TO_RECORD, State.FOR_GIT}
_REACHED_FROM = {
    State.HASHED: {State.DECLARED},
    State.TO_SEND: {State.HASHED},
    State.TO_RECORD: {State.HASHED},
    State.COMMITTED: {State.TO_SEND, State.TO_RECORD, State.COMMITTED, State.VERIFIED},
    State.VERIFIED: {State.HASHED, State.COMMITTED, State.CLAIMED, State.VERIFIED},
    State.DELETED: {State.VERIFIED},
    State.IN_GIT: {State.FOR_GIT},
    State.WAITING: _UNCOMMITTED,
    State.FAILED: set(State) - {State.DELETED},
    State.STORED_ASIDE: {State.FAILED, State.STORED_ASIDE},
    State.CLAIMED: {State.FAILED},
}
_SAFE = (State.VERIFIED, State.DELETED, State.IN_GIT)


# In mid-run these are no errors, since the pass does not say that the machine may go.
_WARNINGS_IN_MID_RUN = ("undeclared", "secret", "removed")


class IllegalStep(Exception):
    """A bug in uploader, caught before it could call a file safe."""


@dataclass(slots=True)
class Fate:
    """`file` is set for an artifact's file on this disk. `entry` is its last known place on the Hub.

    `row` is its row in the earlier resolved manifest, for as long as each step bears that out.
    """

    state: State
    file: LocalFile | None = None
    sha256: str | None = None
    entry: Entry | None = None
    problem: Problem | None = None
    hub_lacked_it: bool = False
    row: FileRow | None = None

    @property
    def is_safe(self) -> bool:
        return self.state in _SAFE

    def bears_out(self, row: FileRow) -> bool:
        if self.state is State.HASHED:
            return self.sha256 == row.sha256
        return self.state in _SAFE and self.entry is not None and row.places(self.entry)


class Fates:
    """True at every moment, so that a pass which is cut short can still tell how far it got.

    `sent` has the size of each file whose bytes this pass brought to the Hub. Several threads report here.
    The `earlier_rows` are compared step by step, since after a signal there is no time for a million.
    """

    def __init__(
        self, *, is_mid_run: bool = False, earlier_rows: Mapping[str, FileRow] | None = None
    ) -> None:
        self.earlier_rows = earlier_rows
        self._is_mid_run, self._is_frozen = is_mid_run, False
        self._bound: dict[str, list[str]] = {}
        self.disk = ClassifiedTree(is_unseen=True)
        self.sent: dict[str, int] = {}
        self.git_revisions: dict[str, str] = {}
        self.is_concluded = False
        self._fates: dict[str, Fate] = {}
        self._findings: list[Problem] = []
        self._lock = threading.RLock()
        self._is_logging = logger.isEnabledFor(logging.DEBUG)

    def get(self, path: str) -> Fate | None:
        return self._fates.get(path)

    def items(self) -> Iterator[tuple[str, Fate]]:
        return iter(self._fates.items())

    def files_in(self, *states: State) -> list[LocalFile]:
        return [fate.file for fate in self._fates.values() if fate.file and fate.state in states]

    def verified_entries(self) -> Iterator[Entry]:
        return (fate.entry for fate in self._fates.values() if fate.entry and fate.state in _SAFE)

    def counts(self) -> tuple[int, int]:
        """The files that are not ignored, and those of them that are verified or discarded."""
        not_declared = (
            self.disk.file_count - len(self.disk.declared) - len(self.disk.in_git) - len(self.disk.withheld)
        )
        states = Counter(map(attrgetter("state"), self._fates.values()))
        safe = sum(states[state] for state in _SAFE)
        return len(self._fates) + not_declared, safe + len(self.disk.discarded)

    def declare(self, disk: ClassifiedTree) -> None:
        """Start from a classified disk. A pass starts over if the records show that some of it is retired."""
        self.disk, self._findings = disk, []
        self._fates = {item.file.path: Fate(State.DECLARED, item) for item in disk.declared}
        if rows := self.earlier_rows:
            for path, fate in self._fates.items():
                if (row := rows.get(path)) and row.status == UPLOADED and fate.file:
                    fate.row = row if row.size == fate.file.file.size else None
        self._fates.update((file.path, Fate(State.FOR_GIT)) for file, _ in disk.in_git)
        self._fates.update((item.file.path, Fate(State.DECLARED, item)) for item in disk.withheld)
        self.report(disk.problems)
        for path in (*(item.path for item in disk.withheld), *(file.path for file, _ in disk.in_git)):
            if self._is_mid_run:
                self.pass_over(path)

    def bind(self, paths: list[str]) -> None:
        """These files are of use only together: if one is held back, so are those not yet committed."""
        self._bound.update(dict.fromkeys(paths, paths))
        if held_back := next(filter(self.is_held_back, paths), None):
            self._hold_back_with(held_back)

    def pass_over(self, path: str) -> None:
        with self._lock:
            if self._fates[path].state in _UNCOMMITTED:
                self._step(path, State.WAITING)
                self._hold_back_with(path)

    def stand_in(self, item: LocalFile) -> None:
        """A snapshot takes the place of a growing file, before that is hashed."""
        fate = self._fates[item.path]
        fate.file, fate.row = item, None

    def freeze(self) -> None:
        """The pass is over. A thread of it that is still running changes nothing, and deletes nothing."""
        with self._lock:
            self._is_frozen = True

    def is_held_back(self, path: str) -> bool:
        return path in self._fates and self._fates[path].state in (State.WAITING, State.FAILED)

    def is_held_back_unsent(self, path: str) -> bool:
        """Not so a failed file whose recorded version moves with its folder."""
        return self.is_held_back(path) and self._fates[path].hub_lacked_it

    def left(self) -> list[DiskFile]:
        """What would be lost with this disk: its files that are neither safe nor given up."""
        unsafe = [fate.file.file for fate in self._fates.values() if fate.state not in _SAFE and fate.file]
        unpushed = [file for file, _ in self.disk.in_git if not self.is_safe(file.path)]
        return [*unsafe, *unpushed, *self.disk.undeclared]

    def is_safe(self, path: str) -> bool:
        return path in self._fates and self._fates[path].is_safe

    def sha256_of(self, path: str) -> str | None:
        fate = self._fates.get(path)
        return fate.sha256 if fate else None

    def has_errors(self) -> bool:
        return any(not problem.is_warning for problem in self._found())

    def hashed(self, path: str, sha256: str) -> None:
        """The hash is empty where a listing gives only the name."""
        self._fates[path].sha256 = sha256
        self._step(path, State.HASHED)

    def to_send(self, path: str) -> None:
        self._fates[path].hub_lacked_it = True
        self._step(path, State.TO_SEND)

    def to_record(self, path: str) -> None:
        self._step(path, State.TO_RECORD)

    def committed(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if entry.version != ASIDE and (fate := self._fates.get(entry.path)) and fate.file:
                self._step(entry.path, State.COMMITTED, entry)

    def verified(self, entry: Entry) -> None:
        """The entry's bytes and its record were both found on the Hub, by path, size and hash."""
        with self._lock:
            # A file that moves with its folder may lie outside this pass, or have moved on already.
            fate = self._fates.get(entry.path)
            if (
                not fate
                or fate.state in (State.FOR_GIT, State.IN_GIT, State.WAITING)
                or (fate.state is State.COMMITTED and fate.entry and fate.entry.version > entry.version)
            ):
                return
            if entry.version == ASIDE:
                self._store_aside(fate, entry)
            elif fate.problem or not fate.sha256 or fate.sha256 == entry.sha256:
                if fate.state is not State.VERIFIED or not fate.entry or fate.entry.version <= entry.version:
                    self._step(entry.path, State.VERIFIED, entry)
            else:
                raise IllegalStep(f"{entry.path} cannot be verified by other bytes than its own")

    def in_git(self, path: str, sha256: str, revision: str) -> None:
        self._fates[path].sha256, self.git_revisions[path] = sha256, revision
        self._step(path, State.IN_GIT)

    def claim(self, entry: Entry) -> None:
        """Take in a recorded file that is not on this disk, or no longer."""
        with self._lock:
            self._require_running()
            if fate := self._fates.get(entry.path):
                fate.file = fate.problem = fate.sha256 = None
                self._step(entry.path, State.CLAIMED, entry)
            else:
                self._fates[entry.path] = Fate(State.CLAIMED, entry=entry)

    def fail(self, path: str, problem: Problem) -> None:
        """A file's first problem is its row's. Any other is reported all the same."""
        located = replace(problem, path=path)
        with self._lock:
            fate = self._fates.get(path)
            if self._is_mid_run and problem.kind in ("changed", *_WARNINGS_IN_MID_RUN):
                if problem.kind != "changed":
                    self._findings.append(replace(located, exit_code=ExitCode.OK))
                if fate:
                    self.pass_over(path)
            elif fate and fate.state is State.WAITING:
                return  # The pass that takes it will meet the problem again.
            elif fate and not fate.problem:
                self._step(path, State.FAILED)
                fate.problem = located
                self._hold_back_with(path)
            elif not fate or not fate.problem or fate.problem.kind != located.kind:
                self._findings.append(located)

    def report(self, problems: Iterable[Problem]) -> None:
        """An error about one of the files fails that file."""
        for problem in problems:
            if problem.path and not problem.is_warning:
                self.fail(problem.path, problem)
            else:
                self._findings.append(problem)

    def conclude(self) -> None:
        """Every check has run. Before this, nothing passes and nothing is deleted."""
        self._require_running()
        self.is_concluded = True

    def problems(self, *, was_cut_short: bool = False) -> list[Problem]:
        """All errors and warnings. Exit 0 is granted only where there is no error among them.

        `was_cut_short` says that an error which the caller reports has ended the pass.
        """
        found = self._found()
        if was_cut_short or any(not problem.is_warning for problem in found):
            return found
        bug = "This is a bug in uploader; run the same command again."
        if not self.is_concluded:
            return [*found, Problem("bug", f"the pass ended early. {bug}", ExitCode.BUG)]
        unsettled = (
            path for path, fate in self._fates.items() if not fate.is_safe and fate.state is not State.WAITING
        )
        message = f"was neither verified nor refused. {bug}"
        return found + [Problem("bug", message, ExitCode.BUG, path) for path in unsettled]

    def delete(self, path: str, remove: Callable[[], Problem | None]) -> None:
        """Call `remove`, which takes the file off the disk, only if the file is safe on the Hub."""
        self._require_running()
        if not self.is_concluded or self._fates[path].state is not State.VERIFIED:
            raise IllegalStep(f"{path} cannot be deleted: {self._fates[path].state.value}")
        if problem := remove():
            self._findings.append(problem)
        else:
            self._step(path, State.DELETED)

    def _require_running(self) -> None:
        if self._is_frozen:
            raise Abandoned

    def _hold_back_with(self, path: str) -> None:
        others = self._bound.get(path, [])
        for other in others:
            del self._bound[other]
        message = f"was not sent, since it is of no use without {one_line(path)}. Run the same command again."
        for other in others:
            if self._fates[other].state in _UNCOMMITTED:
                self.fail(other, Problem("changed", message, ExitCode.DISK))

    def _found(self) -> list[Problem]:
        return [
            *dict.fromkeys(self._findings),
            *(fate.problem for fate in self._fates.values() if fate.problem),
        ]

    def _store_aside(self, fate: Fate, entry: Entry) -> None:
        self._step(entry.path, State.STORED_ASIDE)
        if fate.problem:
            note = f" This version is safe at {entry.path_in_repo} in {entry.repo.id}."
            fate.problem = replace(fate.problem, message=fate.problem.message + note)

    def _step(self, path: str, state: State, entry: Entry | None = None) -> None:
        with self._lock:
            self._require_running()
            fate = self._fates[path]
            if (fate.problem and state is not State.STORED_ASIDE) or fate.state is State.WAITING:
                return  # Work that was under way when the file was held back cannot save it.
            if fate.state not in _REACHED_FROM[state]:
                raise IllegalStep(f"{path} cannot go from {fate.state.name} to {state.name}")
            if self._is_logging:
                logger.debug("%s: %s -> %s", one_line(path), fate.state.name, state.name)
            fate.state, fate.entry = state, entry or fate.entry
            if fate.row and not fate.bears_out(fate.row):
                fate.row = None
