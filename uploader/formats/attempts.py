"""Attempts, as a round's records describe them. An attempt is the work done in one root.

Each pass that commits leaves a note, which describes its attempt in full. The note with the highest number
counts, so no clock is involved.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from uploader.formats.fields import count, filled, string, strings_by_name, without
from uploader.formats.provenance import Provenance


class Stage(str, Enum):
    ONLY = "only"  # It has made nothing but `--only` passes.
    OPEN = "open"
    FINISHED = "finished"
    WITHDRAWN = "withdrawn"  # It gave way to another before it had recorded a file.
    UNKNOWN = "unknown"  # Its records are of a release that did not say how a round ended.


class Extent(str, Enum):
    """The widest pass that has ever finished an attempt, or one that it continues."""

    NONE = ""
    PARTIAL = "partial"
    WHOLE = "whole"


class ScratchUse(str, Enum):
    """What a note in a repo tells a reader who cannot see scratch."""

    OPEN = ""  # A later pass may have used it, since that takes no commit.
    USED = "used"
    UNUSED = "unused"  # It could not be read, or all files have left it.


class RunStage(str, Enum):
    STARTED = "started"  # It may be alive, or have been killed.
    ENDED = "ended"
    DONE = "done"  # Its command succeeded, and then its attempt finished.


@dataclass(frozen=True)
class Run:
    """One `uploader run`. `command` and the values of `code` are digests.

    `failure` says how the command failed: in this run, or in an earlier one that this has not made good yet.
    `number` is that of the first note that says all this.
    """

    id: str
    command: str = ""
    code: Mapping[str, str] = field(default_factory=dict)
    job: str = ""
    stage: RunStage = RunStage.STARTED
    failure: str = ""
    number: int = 0
    unknown: Mapping[str, Any] = field(default_factory=dict)

    def has_command_of(self, other: "Run") -> bool:
        """What was not recorded is not compared."""
        return not self.command or self.command == other.command

    def has_code_of(self, other: "Run") -> bool:
        return all(other.code.get(part, digest) == digest for part, digest in self.code.items())

    def to_json(self) -> dict[str, Any]:
        return {**self.unknown, **filled(without(vars(self), ["unknown"]))}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Run":
        return cls(
            id=string(fields["id"]),
            command=string(fields.get("command", "")),
            code=strings_by_name(fields.get("code", {})),
            job=string(fields.get("job", "")),
            stage=RunStage(fields["stage"]),
            failure=string(fields.get("failure", "")),
            number=count(fields.get("number", 0)),
            unknown=without(fields, cls.__dataclass_fields__),
        )


@dataclass(frozen=True)
class Attempt:
    """A note: an attempt as it was at its pass `number`. `token` tells that pass from one in a copied root.

    `job` names its share of the round, and is empty if it set out to make all of it. A note may say
    `FINISHED` ahead of time: that counts only once `files` files of its pass are recorded. `failure` says
    why a pass left files behind. `saw_all` marks a share at whose end the round lacked nothing.

    `continues` has all attempts whose files it took over, and `finishes` those that need not finish by
    themselves, each with the last of its passes that was seen then.
    """

    id: str
    number: int = 0
    token: str = ""
    job: str = ""
    stage: Stage = Stage.OPEN
    files: int = 0
    extent: Extent = Extent.NONE
    failure: str = ""
    params: Mapping[str, str] = field(default_factory=dict)
    continues: Mapping[str, int] = field(default_factory=dict)
    replaces: tuple[str, ...] = ()
    finishes: Mapping[str, int] = field(default_factory=dict)
    runs: tuple[Run, ...] = ()
    scratch: ScratchUse = ScratchUse.OPEN
    saw_all: bool = False
    provenance: Provenance = field(default_factory=Provenance)
    unknown: Mapping[str, Any] = field(default_factory=dict)

    @property
    def lineage(self) -> frozenset[str]:
        """The attempts whose files are this one's own."""
        return frozenset({self.id, *self.continues})

    def to_json(self) -> dict[str, Any]:
        fields = without(vars(self), ["unknown"]) | {"runs": [run.to_json() for run in self.runs]}
        fields["provenance"] = self.provenance.to_json()
        return {**self.unknown, **filled(fields)}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Attempt":
        return cls(
            id=string(fields["id"]),
            number=count(fields.get("number", 0)),
            token=string(fields.get("token", "")),
            job=string(fields.get("job", "")),
            stage=Stage(fields["stage"]),
            files=count(fields.get("files", 0)),
            extent=Extent(fields.get("extent", "")),
            saw_all=fields.get("saw_all") is True,
            failure=string(fields.get("failure", "")),
            params=strings_by_name(fields.get("params", {})),
            continues=_numbers(fields.get("continues", {})),
            replaces=tuple(map(string, fields.get("replaces", ()))),
            finishes=_numbers(fields.get("finishes", {})),
            runs=tuple(map(Run.from_json, fields.get("runs", ()))),
            scratch=ScratchUse(fields.get("scratch", "")),
            provenance=Provenance.from_json(fields.get("provenance", {})),
            unknown=without(fields, cls.__dataclass_fields__),
        )


@dataclass(frozen=True)
class Closing:
    """A person has accepted the round with so many `files`, and with its attempts at these passes."""

    reason: str
    attempts: Mapping[str, int]
    files: int
    has_scratch: bool = False
    unknown: Mapping[str, Any] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return {
            **self.unknown,
            **without(vars(self), ["unknown", "has_scratch"]),
            **filled({"has_scratch": self.has_scratch}),
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Closing":
        return cls(
            reason=string(fields["reason"]),
            attempts=_numbers(fields["attempts"]),
            files=count(fields["files"]),
            has_scratch=fields.get("has_scratch") is True,
            unknown=without(fields, cls.__dataclass_fields__),
        )


class Origin(NamedTuple):
    """The attempt and the pass that recorded a file. A provisional file was sent while its job ran.

    One that is stored aside has no attempt, and is provisional if it was torn.
    """

    attempt: str = ""
    number: int = 0
    is_provisional: bool = False


class Attempts:
    """The merge of a round's notes. `authors` are the attempts that have recorded a file.

    `latest` has each attempt's last note, and `live` those that nobody has continued, replaced or `ended`.
    """

    def __init__(
        self, notes: Iterable[Attempt], authors: set[str], ended: Iterable[str], closings: Iterable[Closing]
    ) -> None:
        # The note of an author may lie in a repo that is out of sight.
        self.latest = {author: Attempt(author, job=author) for author in authors} | last_notes(notes)
        self.authors, self.ended = authors, frozenset(ended)
        self.replaced = set(self.ended)
        self.continued: dict[str, int] = {}
        self._accepted: dict[str, int] = {}
        standing = [
            note for note in self.latest.values() if note.stage is not Stage.WITHDRAWN or note.id in authors
        ]
        for note in self.latest.values():
            self.replaced.update(note.replaces)
        for note in standing:
            _raise_to(self._accepted, note.finishes)
            for other, number in note.continues.items():
                # Of two that took each other over at the same moment, neither has won.
                if other not in self.latest or note.id not in self.latest[other].continues:
                    _raise_to(self.continued, {other: number})
        for closing in closings:
            _raise_to(self._accepted, closing.attempts)
        self.live: dict[str, Attempt] = {}
        for note in sorted(standing, key=lambda note: note.id):
            if note.id not in self.replaced and note.id not in self.continued:
                self.live[note.id] = note

    def is_late(self, origin: Origin) -> bool:
        """Whether a pod that was thought dead made this pass after it had been continued.

        Such a pass counts only if it finished the attempt unaware of that, and so has released its pod.
        """
        last_seen = self.continued.get(origin.attempt)
        if last_seen is None or origin.number <= last_seen:
            return False
        return self.latest[origin.attempt].stage is not Stage.FINISHED

    def counts(self, origin: Origin) -> bool:
        return origin.attempt not in self.replaced and not self.is_late(origin)

    def is_accepted(self, attempt: str, number: int) -> bool:
        """Whether `close`, or another attempt's whole pass, has finished the attempt up to that pass."""
        return self._accepted.get(attempt, -1) >= number


def last_notes(notes: Iterable[Attempt]) -> dict[str, Attempt]:
    """A pass that sends in several waves may say `FINISHED` only with the last. A private note tells more."""

    def order(note: Attempt) -> tuple[int, str, bool, bool]:
        return note.number, note.token, note.stage is Stage.FINISHED, bool(note.provenance.host)

    in_order = sorted(notes, key=order)
    return {note.id: note for note in in_order}


def _raise_to(numbers: dict[str, int], others: Mapping[str, int]) -> None:
    for name, number in others.items():
        numbers[name] = max(number, numbers.get(name, number))


def _numbers(fields: dict[str, Any]) -> dict[str, int]:
    return {name: count(number) for name, number in fields.items()}
