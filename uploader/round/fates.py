"""The fate of each file in a pass. Rows, counts, the exit code and deletions all follow from it.

    DECLARED -> HASHED -> TO_SEND or TO_RECORD -> COMMITTED -> VERIFIED -> DELETED
                HASHED -> VERIFIED              its bytes and its record were on the Hub already
               CLAIMED -> VERIFIED              it is recorded, and not on this disk
              VERIFIED -> COMMITTED             it moves to another repo with its folder
  TO_SEND or COMMITTED -> HASHED                scratch has failed, so it is planned anew for its repo
               FOR_GIT -> IN_GIT                its home is git, whose remote holds it
  any before COMMITTED -> WAITING               in mid-run: a later pass takes it
       any but DELETED -> FAILED -> STORED_ASIDE, or CLAIMED

Only this module changes a state, and it refuses any other step. `Fates.problems` alone grants exit 0, and
`Fates.delete` alone a deletion.
"""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from enum import Enum
from typing import Literal, NamedTuple, TypeVar

from uploader.disk.classify import ClassifiedTree, LocalFile
from uploader.formats.record import ASIDE, Entry
from uploader.index.files import Files
from uploader.index.table import MOST_ROWS_IN_A_PAGE, Table
from uploader.lists import chunks
from uploader.problems import ExitCode, Problem
from uploader.text import one_line
from uploader.threads import Abandoned

logger = logging.getLogger(__name__)

T = TypeVar("T")


class State(str, Enum):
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


_UNCOMMITTED = {State.DECLARED, State.HASHED, State.TO_SEND, State.TO_RECORD, State.FOR_GIT}
_REACHED_FROM = {
    State.HASHED: {State.DECLARED, State.TO_SEND, State.COMMITTED},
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
_NOT_FOR_THIS_PASS = (State.FOR_GIT, State.IN_GIT, State.WAITING)
_SAFE = (State.VERIFIED, State.DELETED, State.IN_GIT)


# In mid-run these are no errors, since the pass does not say that the machine may go.
_WARNINGS_IN_MID_RUN = ("undeclared", "secret", "removed")


class IllegalStep(Exception):
    """A bug in uploader, caught before it could call a file safe."""


class Fate(NamedTuple):
    """`artifact` and `size` are set for an artifact's file on this disk.

    `entry` is the file's last known place on the Hub.
    """

    state: State
    artifact: str = ""
    size: int = 0
    sha256: str | None = None
    entry: Entry | None = None
    problem: Problem | None = None
    hub_lacked_it: bool = False

    @property
    def is_here(self) -> bool:
        return bool(self.artifact)

    @property
    def is_safe(self) -> bool:
        return self.state in _SAFE


class Amount(NamedTuple):
    files: int
    size: int


class _Totals:
    """By state: all files, those on this disk, and the bytes of those."""

    def __init__(self) -> None:
        self.files = dict.fromkeys(State, 0)
        self.here = dict.fromkeys(State, 0)
        self.size = dict.fromkeys(State, 0)

    def add(self, fates: Iterable[Fate], sign: int) -> None:
        for fate in fates:
            self.files[fate.state] += sign
            if fate.artifact:
                self.here[fate.state] += sign
                self.size[fate.state] += sign * fate.size


class Fates:
    """True at every moment, so that a pass which is cut short can still tell how far it got.

    Several threads report here, and `on_step` hears of each batch of changes. `sent` has the size of each
    file whose bytes this pass brought to the Hub.
    """

    def __init__(
        self, *, is_mid_run: bool = False, on_step: Callable[[dict[str, Fate]], None] = lambda fates: None
    ) -> None:
        self.disk = ClassifiedTree(is_unseen=True)
        self.by_path: Table[Fate] = Table()
        self.sent: Table[int] = Table()
        self.sent_bytes = 0
        self.git_revisions: dict[str, str] = {}
        self.is_concluded = False
        self._is_mid_run, self._is_frozen, self._on_step = is_mid_run, False, on_step
        self._files: Files[LocalFile] = Files()
        self._totals = _Totals()
        self._bound: dict[str, list[str]] = {}
        self._failures: dict[str, Problem] = {}
        self._findings: list[Problem] = []
        self._lock = threading.RLock()
        self._is_logging = logger.isEnabledFor(logging.DEBUG)

    def get(self, path: str) -> Fate | None:
        return self.by_path.get(path)

    def files_in(self, *states: State) -> Files[LocalFile]:
        number = sum(self._totals.here[state] for state in states)
        if number == len(self._files):
            return self._files
        if not number:
            return Files()
        return self._files.only(
            path for path, fate in self.by_path.items() if fate.is_here and fate.state in states
        )

    def failures(self) -> dict[str, Problem]:
        """The first problem of each file that has one."""
        with self._lock:
            return dict(sorted(self._failures.items()))

    def verified_entries(self) -> Iterator[Entry]:
        return (fate.entry for fate in self.by_path.values() if fate.entry and fate.state in _SAFE)

    def counts(self) -> tuple[int, int]:
        """The files that are not ignored, and those of them that are verified or discarded."""
        disk = self.disk
        without_a_fate = len(disk.discarded) + len(disk.undeclared) + len(disk.oddities)
        safe = sum(self._totals.files[state] for state in _SAFE)
        return len(self.by_path) + without_a_fate, safe + len(disk.discarded)

    def declare(self, disk: ClassifiedTree) -> None:
        """Start from a classified disk. A pass starts over if the records show that some of it is retired."""
        files, fates, totals = disk.of_artifacts(), Table[Fate](), _Totals()
        for batch in chunks(files, MOST_ROWS_IN_A_PAGE):
            new = {item.path: Fate(State.DECLARED, item.artifact.name, item.file.size) for item in batch}
            fates.put_all(new.items())
            with self._lock:
                self._require_running()
                totals.add(new.values(), 1)
                self._on_step(new)
        for file, _ in disk.in_git:
            fates[file.path] = Fate(State.FOR_GIT)
            totals.add([fates[file.path]], 1)
        with self._lock:
            self._require_running()
            self.disk, self._files, self.by_path, self._totals = disk, files, fates, totals
            self._findings, self._failures = [], {}
        self.report(disk.problems)
        if self._is_mid_run:
            for path in (*(item.path for item in disk.withheld), *(file.path for file, _ in disk.in_git)):
                self.pass_over(path)

    def bind(self, paths: list[str]) -> None:
        """These files are of use only together: if one is held back, so are those not yet committed."""
        self._bound.update(dict.fromkeys(paths, paths))
        if held_back := next(filter(self.is_held_back, paths), None):
            self._hold_back_with(held_back)

    def pass_over(self, path: str) -> None:
        with self._lock:
            if self.by_path[path].state in _UNCOMMITTED:
                self._step(path, State.WAITING)
                self._hold_back_with(path)

    def stand_in(self, item: LocalFile) -> None:
        """A snapshot takes the place of a growing file, before that is hashed."""
        with self._lock:
            self._require_running()
            self._files = self._files.plus([item])
            self._put({item.path: self.by_path[item.path]._replace(size=item.file.size)})

    def freeze(self) -> None:
        """The pass is over. A thread of it that is still running changes nothing, and deletes nothing."""
        with self._lock:
            self._is_frozen = True

    def is_held_back(self, path: str) -> bool:
        return path in self.by_path and self.by_path[path].state in (State.WAITING, State.FAILED)

    def is_held_back_unsent(self, path: str) -> bool:
        """Not so a failed file whose recorded version moves with its folder."""
        return self.is_held_back(path) and self.by_path[path].hub_lacked_it

    def left(self) -> Amount:
        """What would be lost with this disk: its files that are neither safe nor given up."""
        unsafe = [state for state in State if state not in _SAFE]
        others = [file for file, _ in self.disk.in_git if not self.is_safe(file.path)] + self.disk.undeclared
        return Amount(
            files=sum(self._totals.here[state] for state in unsafe) + len(others),
            size=sum(self._totals.size[state] for state in unsafe) + sum(file.size for file in others),
        )

    def is_safe(self, path: str) -> bool:
        return path in self.by_path and self.by_path[path].is_safe

    def sha256_of(self, path: str) -> str | None:
        fate = self.by_path.get(path)
        return fate.sha256 if fate else None

    def has_errors(self) -> bool:
        return any(not problem.is_warning for problem in self._found())

    def hashed(self, hashes: Iterable[tuple[str, str]]) -> None:
        """Paths with their hashes. The hash is empty where a listing gives only the name."""
        self._advance(hashes, lambda path, fate, sha256: self._after(path, fate, State.HASHED, sha256=sha256))

    def planned(self, states: Iterable[tuple[str, Literal[State.TO_SEND, State.TO_RECORD]]]) -> None:
        self._advance(states, self._after)

    def committed(self, entries: Iterable[Entry]) -> None:
        def once_committed(path: str, fate: Fate, entry: Entry) -> Fate:
            if not fate.is_here or entry.version == ASIDE:
                return fate
            return self._after(path, fate, State.COMMITTED, entry=entry)

        self._advance(((entry.path, entry) for entry in entries), once_committed)

    def note_sent(self, entries: Iterable[Entry]) -> None:
        sizes = {entry.path: entry.size for entry in entries}
        with self._lock:
            self._require_running()
            self.sent_bytes += sum(sizes.values()) - sum(filter(None, self.sent.get_all(sizes)))
            self.sent.put_all(sizes.items())

    def verified(self, entries: Iterable[Entry]) -> None:
        """Each entry's bytes and its record were both found on the Hub, by path, size and hash."""
        self._advance(((entry.path, entry) for entry in entries), self._once_verified)

    def _once_verified(self, path: str, fate: Fate, entry: Entry) -> Fate:
        if fate.state in _NOT_FOR_THIS_PASS:
            return fate
        # A file that moves with its folder may have moved on already.
        has_moved_on = fate.entry is not None and fate.entry.version > entry.version
        if has_moved_on and fate.state is State.COMMITTED:
            return fate
        if entry.version == ASIDE:
            return self._after(path, fate, State.STORED_ASIDE, problem=_with_place_aside(fate.problem, entry))
        if fate.sha256 and fate.sha256 != entry.sha256 and not fate.problem:
            raise IllegalStep(f"{path} cannot be verified by other bytes than its own")
        if has_moved_on and fate.state is State.VERIFIED:
            return fate
        return self._after(path, fate, State.VERIFIED, entry=entry)

    def in_git(self, path: str, sha256: str, revision: str) -> None:
        self.git_revisions[path] = revision
        self._step(path, State.IN_GIT, sha256=sha256)

    def claim(self, entries: Iterable[Entry]) -> None:
        """Take in recorded files that are not on this disk, or no longer."""
        for batch in chunks(entries, MOST_ROWS_IN_A_PAGE):
            claims = {entry.path: Fate(State.CLAIMED, entry=entry) for entry in batch}
            with self._lock:
                for path, fate in zip(claims, self.by_path.get_all(claims), strict=True):
                    if fate:
                        self._require_step(path, fate, State.CLAIMED)
                self._put(claims)

    def fail(self, path: str, problem: Problem) -> None:
        """A file's first problem is its row's. Any other is reported all the same."""
        located = replace(problem, path=path)
        with self._lock:
            fate = self.by_path.get(path)
            if self._is_mid_run and problem.kind in ("changed", *_WARNINGS_IN_MID_RUN):
                if problem.kind != "changed":
                    self._findings.append(replace(located, exit_code=ExitCode.OK))
                if fate:
                    self.pass_over(path)
            elif fate and fate.state is State.WAITING:
                return  # The pass that takes it will meet the problem again.
            elif fate and not fate.problem:
                self._step(path, State.FAILED, problem=located)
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
        settled = (*_SAFE, State.WAITING)
        if sum(self._totals.files[state] for state in settled) == len(self.by_path):
            return found
        unsettled = (path for path, fate in self.by_path.items() if fate.state not in settled)
        message = f"was neither verified nor refused. {bug}"
        return found + [Problem("bug", message, ExitCode.BUG, path) for path in unsettled]

    def delete(self, path: str, remove: Callable[[], Problem | None]) -> None:
        """Call `remove`, which takes the file off the disk, only if the file is safe on the Hub."""
        self._require_running()
        if not self.is_concluded or self.by_path[path].state is not State.VERIFIED:
            raise IllegalStep(f"{path} cannot be deleted: {self.by_path[path].state.value}")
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
            if self.by_path[other].state in _UNCOMMITTED:
                self.fail(other, Problem("changed", message, ExitCode.DISK))

    def _found(self) -> list[Problem]:
        return [*dict.fromkeys(self._findings), *self.failures().values()]

    def _step(
        self, path: str, state: State, *, sha256: str | None = None, problem: Problem | None = None
    ) -> None:
        with self._lock:
            self._put({path: self._after(path, self.by_path[path], state, sha256=sha256, problem=problem)})

    def _advance(self, news: Iterable[tuple[str, T]], next_fate: Callable[[str, Fate, T], Fate]) -> None:
        """A file that moves with its folder may lie outside this pass, and then has no fate to change."""
        for batch in chunks(news, MOST_ROWS_IN_A_PAGE):
            with self._lock:
                changed: dict[str, Fate] = {}
                fates = self.by_path.get_all([path for path, _ in batch])
                for (path, fact), fate in zip(batch, fates, strict=True):
                    if fate:
                        changed[path] = next_fate(path, changed.get(path, fate), fact)
                self._put(changed)

    def _after(
        self,
        path: str,
        fate: Fate,
        state: State,
        *,
        sha256: str | None = None,
        entry: Entry | None = None,
        problem: Problem | None = None,
    ) -> Fate:
        """The fate after a step. What is not given stays as it was."""
        hub_lacked_it = fate.hub_lacked_it or state is State.TO_SEND
        is_held_back = fate.state is State.WAITING or (fate.problem and state is not State.STORED_ASIDE)
        if is_held_back:
            # Work that was under way when the file was held back cannot save it.
            state, entry, problem = fate.state, None, None
        else:
            self._require_step(path, fate, state)
        if sha256 is None:
            sha256 = fate.sha256
        return Fate(
            state,
            fate.artifact,
            fate.size,
            sha256,
            entry or fate.entry,
            problem or fate.problem,
            hub_lacked_it,
        )

    def _require_step(self, path: str, fate: Fate, state: State) -> None:
        if fate.state not in _REACHED_FROM[state]:
            raise IllegalStep(f"{path} cannot go from {fate.state.name} to {state.name}")
        if self._is_logging:
            logger.debug("%s: %s -> %s", one_line(path), fate.state.name, state.name)

    def _put(self, changed: dict[str, Fate]) -> None:
        self._require_running()
        self._totals.add(filter(None, self.by_path.get_all(changed)), -1)
        self._totals.add(changed.values(), 1)
        self.by_path.put_all(changed.items())
        for path, fate in changed.items():
            if fate.problem:
                self._failures[path] = fate.problem
            elif path in self._failures:
                del self._failures[path]
        self._on_step(changed)


def _with_place_aside(problem: Problem | None, entry: Entry) -> Problem | None:
    if not problem:
        return None
    note = f" This version is safe at {entry.path_in_repo} in {entry.repo.id}."
    return replace(problem, message=problem.message + note)
