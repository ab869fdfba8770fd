"""The answer to each way in which the Hub refuses a commit. backlog.py carries it out.

`remedy_for` is the place for a new kind of refusal.
"""

import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from uploader import limits
from uploader.disk.digest import FileChanged
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.publishing import as_contention
from uploader.paths import folder_of, with_ancestors
from uploader.upload.changes import Change


class RefusedCommit(NamedTuple):
    """`paths` are all that the commit was to add, with its record, which was to replace `merged_records`.

    Without `was_sent`, it failed while it was staged.
    """

    failure: HubFailure
    changes: list[Change]
    paths: Sequence[str] = ()
    deletes: Sequence[str] = ()
    merged_records: int = 0
    is_private: bool = True
    was_sent: bool = True
    may_leave_its_record: bool = False


class WaitOut(NamedTuple):
    """No change to the commit or its route would help. That ends the pass, unless another try may."""

    failure: HubFailure


class FileCap(NamedTuple):
    would_hold: int | None
    limit: int | None


class DirectoryCap(NamedTuple):
    """Unless the Hub `has_named` them, these are all of the commit's folders."""

    folders: list[str]
    limit: int
    has_named: bool


class LeaveOut(NamedTuple):
    """These local files have changed, or cannot be read."""

    errors: dict[str, OSError | FileChanged]


class Halve(NamedTuple):
    shard: Change


class RecordApart(NamedTuple):
    """The data matters more than that it lands in the same commit as its record."""

    change: Change


class GiveUp(NamedTuple):
    change: Change


class Blame(NamedTuple):
    """Each is halved if it is a shard, and else given up. If not `are_named`, it was alone in its commit."""

    changes: list[Change]
    are_named: bool


class Adjust(Enum):
    SMALLER_COMMITS = auto()
    MERGE_FEWER_RECORDS = auto()
    LARGE_FILES_TO_PRIVATE_REPOS = auto()


Remedy = WaitOut | FileCap | DirectoryCap | LeaveOut | Halve | RecordApart | GiveUp | Blame | Adjust


def remedy_for(refusal: RefusedCommit) -> Remedy:
    failure = refusal.failure
    match failure.kind:
        case Kind.FILE_CAP:
            return FileCap(*failure.file_counts())
        case Kind.DIRECTORY_CAP:
            folders = set(map(folder_of, refusal.paths))
            named = offending_folders(folders, failure.text)
            limit = failure.directory_limit() or limits.DIRECTORY_ENTRIES
            return DirectoryCap(named or sorted(folders), limit, has_named=bool(named))
        case Kind.PUBLIC_STORAGE if not refusal.is_private and any(each.is_lfs for each in refusal.changes):
            return Adjust.LARGE_FILES_TO_PRIVATE_REPOS
        case Kind.LOCAL_FILES:
            return LeaveOut(failure.local_errors)
        case Kind.TOO_LARGE:
            return _for_too_large(refusal)
        case Kind.BAD_FILE | Kind.REFUSED:
            return _for_a_bad_file(refusal)
        case _:
            return WaitOut(as_contention(failure, refusal.deletes))


def _for_too_large(refusal: RefusedCommit) -> Remedy:
    change, *others = refusal.changes
    if others:
        return Adjust.SMALLER_COMMITS
    if refusal.merged_records > 1:
        return Adjust.MERGE_FEWER_RECORDS
    if change.can_be_halved:
        return Halve(change)
    if refusal.was_sent and refusal.may_leave_its_record and change.upload and change.entries:
        return RecordApart(change)
    return GiveUp(change)


def _for_a_bad_file(refusal: RefusedCommit) -> Remedy:
    if named := offending_changes(refusal.changes, refusal.failure.text):
        return Blame(named, are_named=True)
    if len(refusal.changes) > 1:
        return Adjust.SMALLER_COMMITS
    return Blame(refusal.changes, are_named=False)


def offending_folders(folders: set[str], text: str) -> list[str]:
    listed = text.rpartition("ffending directories:")[2]
    return [f for f in ("", *with_ancestors(folders)) if _names(listed, f"/{f}/" if f else "/")]


def offending_changes(changes: list[Change], text: str) -> list[Change]:
    """The changes that a refusal names. A name that is only the start of a longer one is not meant."""
    blobs = {change: change.upload.blob for change in changes if change.upload}
    named = {
        change: blob.path
        for change, blob in blobs.items()
        if _names(text, blob.path) or _names(text, "/" + blob.path) or blob.sha256 in text
    }
    return [
        change
        for change, path in named.items()
        if not any(other.startswith(path + " ") for other in named.values())
    ]


def _names(text: str, path: str) -> bool:
    return path in text and bool(
        re.search(rf"(^|[\s'\"`:(\[,]){re.escape(path)}($|[\s'\"`,;:)\]]|\.(\s|$))", text)
    )
