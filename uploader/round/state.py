"""A round's state, which follows from its records and the manifest, with no clock.

Each entry says which machine recorded it. A pass over a whole disk that holds leaves a seal, which names
the sets of files that it vouches for. One that fails leaves a failure, which names what it left behind.
"""

import hashlib
from collections.abc import Iterable, Iterator
from enum import Enum
from functools import cached_property

from uploader.disk.classify import ClassifiedTree
from uploader.formats.ledger import Ledger
from uploader.formats.record import Entry, Failure, FileSet, LeftFile, Seal
from uploader.manifest.model import Discard, Ignore, InGit
from uploader.manifest.rules import Rules
from uploader.manifest.scope import Scope
from uploader.problems import ExitCode, Problem
from uploader.remote.round import RemoteRound
from uploader.round.tree import RoundTree
from uploader.text import counted, one_line


class RoundState(str, Enum):
    COMPLETE = "complete"
    OPEN = "open"
    FAILED = "failed"
    CLOSED = "closed"
    UNKNOWN = "unknown"
    EMPTY = "empty"


_FILES_TO_NAME = 5
_CLOSE = "accept the round as it is with `uploader close`"
_MEANINGS = {
    RoundState.COMPLETE: "nothing is missing, and passes over whole disks have seen every file",
    RoundState.OPEN: "files are recorded, but the round is not known to be whole",
    RoundState.FAILED: "a pass left files behind, or the round's command failed",
    RoundState.CLOSED: "a person has accepted the round as it is",
    RoundState.UNKNOWN: "only uploader 0.1.0 wrote to it, which does not record whether a round ended",
    RoundState.EMPTY: "no file is recorded",
}


def in_words(state: str) -> str:
    return f"{state} ({_MEANINGS[RoundState(state)]})"


def hashed_name(path: str) -> str:
    return hashlib.sha256(path.encode(errors="surrogatepass")).hexdigest()[:24]


class Standing:
    """How a round stands by its records. `failures` are those that nothing has lifted."""

    def __init__(self, rules: Rules, ledger: Ledger, *, is_damaged: bool = False) -> None:
        self._rules, self.ledger, self._is_damaged = rules, ledger, is_damaged
        self.failures = [
            failure for failure in ledger.failures if not failure.names_all or self.still_left(failure)
        ]

    @cached_property
    def state(self) -> RoundState:
        ledger = self.ledger
        if self.failures:
            return RoundState.FAILED
        if self._is_damaged:
            return RoundState.OPEN
        if self.closing:
            return RoundState.CLOSED
        if not ledger.current:
            return RoundState.EMPTY
        has_notes = ledger.seals or ledger.lifted or ledger.failures or ledger.removed
        if not has_notes and not any(entry.by for entry in ledger.current.values()):
            return RoundState.UNKNOWN
        return RoundState.OPEN if self._why_open else RoundState.COMPLETE

    @property
    def passes(self) -> bool:
        """Whether `verify` would pass the round on its records alone, if the Hub has the bytes."""
        return self.state in (RoundState.COMPLETE, RoundState.CLOSED, RoundState.UNKNOWN)

    @cached_property
    def closing(self) -> Seal | None:
        """The seal of `uploader close`, if the round is still as it was then."""
        closings = (seal for seal in sorted(self.ledger.seals, key=lambda seal: -seal.number) if seal.reason)
        return next((seal for seal in closings if set(seal.saw) == self.ledger.file_sets), None)

    @cached_property
    def vouched(self) -> set[str]:
        """The machines whose files are just those that some seal names."""
        seen = {each for seal in self.ledger.seals for each in seal.saw}
        return {each.by for each in self.ledger.file_sets & seen} if seen else set()

    @cached_property
    def cut_short(self) -> set[str]:
        """The machines whose last seal, which rode in their first commits, foresaw more files than landed."""
        last = {seal.by: seal for seal in sorted(self.ledger.seals)}
        foreseen = {each.by: each.files for seal in last.values() for each in seal.saw if each.by == seal.by}
        short = {each.by for each in self.ledger.file_sets if each.files < foreseen.get(each.by, 0)}
        return short - self.vouched

    def seal(self, machine: str, saw: Iterable[FileSet], reason: str = "") -> Seal:
        number = 1 + max((seal.number for seal in self.ledger.seals), default=0)
        return Seal(machine, number, tuple(sorted(saw)), reason)

    def lapsed(self) -> list[str]:
        """The ids of the failures that files or rules have made up for, and that no record lifts yet."""
        return [failure.id for failure in self.ledger.failures if failure not in self.failures]

    def still_left(self, failure: Failure) -> list[LeftFile]:
        """The files of a failure that have not arrived since, and that no rule accounts for."""
        return [file for file in failure.left if not self._is_made_up_for(file)]

    def findings(self, *, failed: ExitCode, open: ExitCode) -> Iterator[Problem]:
        """What a reader has to know of the state. The codes say how grave each is; OK makes it a warning."""
        yield from (Problem("unfinished", self.describe(failure), failed) for failure in self.failures)
        if self.state is RoundState.OPEN:
            message = (
                f"the round is open: {self._why_open}. Run `uploader apply`, without --only or --artifact, "
                f"on each machine that has its files; or {_CLOSE}."
            )
            yield Problem("unfinished", message, open)
        elif self.state is RoundState.UNKNOWN:
            message = f"the round's state is {in_words(self.state.value)}. `uploader close` settles it."
            yield Problem("unknown-state", message, ExitCode.OK)

    def describe(self, failure: Failure) -> str:
        left = self.still_left(failure)
        names = [one_line(path) for file in left[:_FILES_TO_NAME] if (path := self._path_of(file))]
        files = f", and left {counted(len(left), 'file')} behind" if left else ""
        if names:
            files += f": {', '.join(names)}{', ...' * (len(left) > len(names))}"
        where = "on that machine or on a copy of its outputs" if failure.names_all else "on that machine"
        return (
            f"the round has failed: a pass ended with {one_line(failure.cause)}{files}. Mend that, and run "
            f"`uploader apply` {where}; or {_CLOSE}."
        )

    @cached_property
    def _tree(self) -> RoundTree:
        return self._new_tree()

    def _new_tree(self) -> RoundTree:
        return RoundTree(self._rules, Scope(), ClassifiedTree(), self.ledger, None)

    @cached_property
    def _paths_by_hash(self) -> dict[str, str]:
        return {
            hashed_name(path): path
            for path in (*self.ledger.current, *self.ledger.removed, *self.ledger.in_git)
        }

    def _path_of(self, file: LeftFile) -> str | None:
        return self._paths_by_hash.get(file.name) if file.is_hashed else file.name

    def _is_made_up_for(self, file: LeftFile) -> bool:
        if (path := self._path_of(file)) is None:
            return False
        rule = self._rules.rule_on(path, lambda path: file.is_binary).rule
        if isinstance(rule, Discard | Ignore) or self._tree.is_retired(path):
            return True
        if isinstance(rule, InGit):
            pushed = self.ledger.in_git.get(path)
            return pushed is not None and pushed.sha256 == file.sha256
        if path in self.ledger.ties:
            return False
        # It has arrived also if it was taken out of the round since.
        last = self.ledger.current.get(path) or self.ledger.removed.get(path)
        if not last or last.version <= file.version:
            return False
        is_other_size = isinstance(last, Entry) and file.size not in (-1, last.size)
        return file.sha256 in ("", last.sha256) and not is_other_size

    @cached_property
    def _why_open(self) -> str | None:
        if self._is_damaged:
            return "a record is damaged"
        if unseen := sum(each.files for each in self.ledger.file_sets if each.by not in self.vouched):
            return (
                f"no pass over a whole disk has succeeded since {counted(unseen, 'file')} of it last changed"
            )
        tree = self._new_tree()  # Not the one that is kept, since that of a large round takes much memory.
        if not tree.undeclared.issuperset(self.ledger.ties):
            return "files of it are in conflict"
        return "files that the manifest promises are missing" if tree.missing() else None


def standing_of(remote: RemoteRound, rules: Rules) -> Standing:
    return Standing(rules, remote.ledger, is_damaged=bool(remote.damage()))
