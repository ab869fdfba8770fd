"""Reads records of versions 1 and 2, and turns them into today's.

They knew no attempts. Each entry named a machine, a *seal* vouched for each machine's files by a digest, and
a *failure* named the files that a pass had left. Here each machine becomes an attempt.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from uploader.formats.attempts import Attempt, Closing, Extent, Origin, Run, RunStage, Stage
from uploader.formats.blobs import Repo
from uploader.formats.fields import count, string, strings_by_name, without
from uploader.formats.merge import Merge, merge_of
from uploader.formats.record import (
    ASIDE,
    Discarded,
    Entry,
    GitFile,
    Record,
    Reroute,
    checked_record,
    entries_of,
    git_file,
    tombstones_of,
)

# The attempt of all that release 0.1.0 recorded, which named no machine.
NO_MACHINE = "0.1.0"
_FAILED_COMMAND = "its command's exit status "


def older_records_folder(round_name: str) -> str:
    return f"{round_name}/_uploader"


def older_conflicts_folder(round_name: str) -> str:
    """Its files stay where they are."""
    return f"{round_name}/_conflicts"


def machine_id(number: str, host: str, folders: Iterable[tuple[str, str]], round_name: str) -> str:
    """What stood for one root on one machine. `number` was drawn once for each state folder."""
    return hashlib.sha256(repr((number, host, sorted(folders), round_name)).encode()).hexdigest()[:16]


class _FileSet(NamedTuple):
    machine: str
    files: int
    digest: str


class _Seal(NamedTuple):
    """With a `reason`, a person had closed the round."""

    number: int
    saw: frozenset[_FileSet]
    reason: str


class _LeftFile(NamedTuple):
    """`name` is its path, or a hash of that. `version` is the one that the round had then."""

    name: str
    version: int
    size: int | None
    sha256: str


class _Failure(NamedTuple):
    """If it `names_all` that was left, the arrival of those files made up for it."""

    id: str
    machine: str
    cause: str
    left: tuple[_LeftFile, ...]
    names_all: bool


@dataclass
class OlderRecord(Record):
    """Its files are in today's form. The rest means something only with the round's other records."""

    seals: list[_Seal] = field(default_factory=list)
    failures: list[_Failure] = field(default_factory=list)
    lifted: list[str] = field(default_factory=list)
    params: dict[str, str] = field(default_factory=dict)


def decode_older_record(path: str, content: bytes, holder: Repo) -> Record:
    return checked_record(path, content, lambda document: _record(document, holder))


def notes_for_older(records: Sequence[Record], family_of: Callable[[Repo], str]) -> Record:
    """A note for each machine of the older records that has none yet, and their closing if it still holds."""
    older = [record for record in records if isinstance(record, OlderRecord)]
    merge = merge_of(older, family_of)
    in_git = {file.path: file for file in sorted(file for record in older for file in record.in_git)}
    seals = sorted((seal for record in older for seal in record.seals), key=lambda seal: seal.number)
    file_sets = _file_sets(merge.current.values())
    vouched = {each.machine for seal in seals for each in seal.saw & file_sets}
    unfinished = {each.machine for each in file_sets} - vouched
    lifted = {failure for record in older for failure in record.lifted}
    failures = [failure for record in older for failure in record.failures]
    causes = {
        f.machine: f.cause for f in failures if f.id not in lifted and not _is_made_up_for(f, merge, in_git)
    }
    is_silent = unfinished <= {NO_MACHINE} and not (seals or failures or lifted or merge.removed)

    params: dict[str, dict[str, str]] = defaultdict(dict)
    for record in older:
        machines = {entry.origin.attempt for entry in record.entries if entry.version != ASIDE}
        for machine in machines.union(failure.machine for failure in record.failures):
            params[machine] |= record.params
    known = {note.id for record in records for note in record.attempts}

    notes = Record()
    for machine in sorted(params.keys() - known):
        note = Attempt(machine, job=machine, params=params[machine])
        if machine in causes:
            notes.attempts.append(_failed(note, causes[machine]))
        elif machine not in unfinished:
            # A seal did not say whether its pass was partial. "Whole" lets no other attempt in unasked.
            notes.attempts.append(replace(note, extent=Extent.WHOLE, finishes={machine: 0}))
        else:
            notes.attempts.append(replace(note, stage=Stage.UNKNOWN if is_silent else Stage.OPEN))
    closings = [seal for seal in seals if seal.reason and seal.saw == file_sets]
    if closings and not causes and not known:
        notes.closings.append(Closing(closings[-1].reason, dict.fromkeys(params, 0), len(merge.current)))
    return notes


def _failed(note: Attempt, cause: str) -> Attempt:
    if not cause.startswith(_FAILED_COMMAND):
        return replace(note, failure=f"a pass ended with {cause}")
    failure = f"its command ended with exit status {cause.removeprefix(_FAILED_COMMAND)}"
    return replace(note, runs=(Run(note.id, stage=RunStage.ENDED, failure=failure),))


def _file_sets(entries: Iterable[Entry]) -> set[_FileSet]:
    lines: dict[str, list[str]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.path):
        lines[entry.origin.attempt].append(f"{entry.path}\0{entry.sha256}\0")
    return {_FileSet(machine, len(some), _digest("".join(some))) for machine, some in lines.items()}


def _is_made_up_for(failure: _Failure, merge: Merge, in_git: dict[str, GitFile]) -> bool:
    if not failure.names_all:
        return False
    paths = {*merge.current, *merge.removed, *in_git}
    by_hash = {_digest(path): path for path in paths}
    return all(_has_arrived(by_hash.get(file.name, file.name), file, merge, in_git) for file in failure.left)


def _has_arrived(path: str, file: _LeftFile, merge: Merge, in_git: dict[str, GitFile]) -> bool:
    if path in in_git and in_git[path].sha256 == file.sha256:
        return True
    last = merge.current.get(path) or merge.removed.get(path)
    if path in merge.ties or not last or last.version <= file.version:
        return False
    is_other_size = isinstance(last, Entry) and file.size not in (None, last.size)
    return file.sha256 in ("", last.sha256) and not is_other_size


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:24]


def _record(document: dict[str, Any], holder: Repo) -> OlderRecord:
    record = OlderRecord(
        reroutes=[Reroute.from_json(fields) for fields in document.get("reroutes", ())],
        seals=[_seal(fields) for fields in document.get("seals", ())],
        failures=[_failure(fields) for fields in document.get("failures", ())],
        lifted=[string(each) for each in document.get("lifted", ())],
        params=strings_by_name(document.get("params", {})),
        in_git=[git_file([*row, NO_MACHINE]) for row in document.get("in_git", ())],
    )
    for path, size in document.get("discards", {}).items():
        record.discards.append(Discarded(path, count(size), NO_MACHINE))
    for *row, reason in document.get("removed", ()):
        record.removed += tombstones_of({"reason": reason, "files": [row]})
    for group in document.get("groups", ()):
        todays = {"attempt": group.get("by") or NO_MACHINE, "files": [[*row, 0] for row in group["files"]]}
        for entry in entries_of(without(group, ["by"]) | todays, holder):
            record.entries.append(entry._replace(origin=Origin()) if entry.version == ASIDE else entry)
    return record


def _seal(fields: dict[str, Any]) -> _Seal:
    saw = frozenset(
        _FileSet(string(machine) or NO_MACHINE, count(files), string(digest))
        for machine, files, digest in fields.get("saw", ())
    )
    return _Seal(count(fields["number"]), saw, string(fields.get("reason", "")))


def _failure(fields: dict[str, Any]) -> _Failure:
    left = tuple(
        _LeftFile(
            string(file["name"]), count(file["version"]), file.get("size"), string(file.get("sha256", ""))
        )
        for file in fields["left"]
    )
    return _Failure(
        id=string(fields["id"]),
        machine=string(fields["by"]),
        cause=string(fields["cause"]),
        left=left,
        names_all=fields["names_all"] is True,
    )
