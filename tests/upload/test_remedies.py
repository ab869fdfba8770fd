"""The answer to each refusal of a commit."""

import pytest

from tests.values import entry
from uploader.disk.roots import Roots
from uploader.disk.sources import Members, Upload
from uploader.hub.failures import HubFailure, Kind
from uploader.upload.changes import Change
from uploader.upload.remedies import (
    Adjust,
    Blame,
    DirectoryCap,
    FileCap,
    GiveUp,
    Halve,
    LeaveOut,
    RecordApart,
    RefusedCommit,
    WaitOut,
    remedy_for,
)


def change(path, members=0, is_lfs=False):
    file = entry(path, 1, path)
    source = Members(Roots({}), "r", [file] * members) if members else b""
    return Change([file], Upload(file.blobs[0], source, is_lfs))


A, B, LARGE = change("d/a"), change("e/b"), change("d/w", is_lfs=True)
SHARD, LAST_MEMBER = change("packed/0", members=2), change("packed/1", members=1)
APART = {"may_leave_its_record": True}

CASES = {
    # name: kind, the Hub's words, the commit, what else is known of it, the remedy
    "a full repo": (
        Kind.FILE_CAP,
        "would contain 1,002 files, over the limit of 1,000",
        [A],
        {},
        FileCap(1002, 1000),
    ),
    "a full repo that gives no numbers": (Kind.FILE_CAP, "too many files", [A], {}, FileCap(None, None)),
    "a wide folder": (
        Kind.DIRECTORY_CAP,
        "up to 500 files. Offending directories: /r/e/",
        [A, B],
        {},
        DirectoryCap(["r/e"], 500, has_named=True),
    ),
    "some wide folder": (Kind.DIRECTORY_CAP, "", [A, B], {}, DirectoryCap(["r/d", "r/e"], 10_000, False)),
    "no public storage": (
        Kind.PUBLIC_STORAGE,
        "",
        [A, LARGE],
        {"is_private": False},
        Adjust.LARGE_FILES_TO_PRIVATE_REPOS,
    ),
    "a changed file": (Kind.LOCAL_FILES, "", [A], {}, LeaveOut({})),
    "too many at once": (Kind.TOO_LARGE, "", [A, B], {"merged_records": 9}, Adjust.SMALLER_COMMITS),
    "too large a merge": (Kind.TOO_LARGE, "", [SHARD], {"merged_records": 2}, Adjust.MERGE_FEWER_RECORDS),
    "too large a shard": (Kind.TOO_LARGE, "", [SHARD], APART, Halve(SHARD)),
    "too large with its record": (Kind.TOO_LARGE, "", [LAST_MEMBER], APART, RecordApart(LAST_MEMBER)),
    "too large by itself": (Kind.TOO_LARGE, "", [A], {}, GiveUp(A)),
    "too large to transfer": (Kind.TOO_LARGE, "", [A], APART | {"was_sent": False}, GiveUp(A)),
    "a file that is named": (Kind.BAD_FILE, "Offending files: r/e/b", [A, B], {}, Blame([B], are_named=True)),
    "a longer name": (Kind.BAD_FILE, "Offending files: r/e/b2", [A, B], {}, Adjust.SMALLER_COMMITS),
    "one file, unexplained": (Kind.REFUSED, "no", [A], {}, Blame([A], are_named=False)),
}


def refused(kind, text, changes, **facts):
    return RefusedCommit(
        HubFailure(kind, text), changes, [each.upload.blob.path for each in changes], **facts
    )


@pytest.mark.parametrize(("kind", "text", "changes", "facts", "remedy"), CASES.values(), ids=CASES)
def test_the_remedy(kind, text, changes, facts, remedy):
    found = remedy_for(refused(kind, text, changes, **facts))
    assert (type(found), found) == (type(remedy), remedy)


@pytest.mark.parametrize(
    ("kind", "changes", "facts", "waited_for"),
    [
        (Kind.RATE_LIMITED, [A], {}, Kind.RATE_LIMITED),
        (Kind.TOKEN, [A], {}, Kind.TOKEN),
        (Kind.PUBLIC_STORAGE, [LARGE], {}, Kind.PUBLIC_STORAGE),
        (Kind.PUBLIC_STORAGE, [A], {"is_private": False}, Kind.PUBLIC_STORAGE),
        (Kind.NO_ENTRY, [A], {}, Kind.NO_ENTRY),
        (Kind.NO_ENTRY, [A], {"deletes": ["r/old"]}, Kind.CONTENDED),
    ],
)
def test_what_no_other_commit_would_mend_goes_to_the_retry_budget(kind, changes, facts, waited_for):
    remedy = remedy_for(refused(kind, "", changes, **facts))
    assert (type(remedy), remedy.failure.kind) == (WaitOut, waited_for)
