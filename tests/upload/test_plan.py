import pytest

from tests.values import HOME, OTHER, entry
from uploader.remote.snapshot import Copy
from uploader.upload.plan import Need, decide

OURS, THEIRS, THEIRS_LATER = entry("x", 1, "ours"), entry("x", 1, "theirs"), entry("x", 2, "theirs", OTHER)
SAME, SAME_ELSEWHERE = Copy(HOME, OURS), Copy(OTHER, OURS._replace(repo=OTHER))
DIFFERENT, DIFFERENT_ELSEWHERE = Copy(HOME, None), Copy(OTHER, None)
RECORD, SEND, CONFLICT = Need.RECORD, Need.SEND, Need.CONFLICT

CASES = {
    # name: recorded, copies, tied, need, need where it may replace
    "new": (None, [], False, SEND, SEND),
    "recorded by another attempt": (OURS, [SAME], False, RECORD, RECORD),
    "sent by another tool": (None, [SAME], False, RECORD, RECORD),
    "recorded, and lost": (OURS, [], False, SEND, SEND),
    "recorded, and now in another repo": (OURS, [SAME_ELSEWHERE], False, RECORD, RECORD),
    "in two repos": (OURS, [SAME_ELSEWHERE, SAME], False, RECORD, RECORD),
    "a stranger's bytes": (None, [DIFFERENT], False, CONFLICT, SEND),
    "changed since it was recorded": (THEIRS, [DIFFERENT], False, CONFLICT, SEND),
    "overwritten on the Hub": (OURS, [DIFFERENT], False, CONFLICT, SEND),
    "a stale copy of a replaced version": (
        THEIRS_LATER,
        [SAME, DIFFERENT_ELSEWHERE],
        False,
        CONFLICT,
        RECORD,
    ),
    "won a race": (OURS, [SAME], True, CONFLICT, RECORD),
    "lost a race": (THEIRS, [DIFFERENT], True, CONFLICT, SEND),
    "raced, and both are gone": (OURS, [], True, CONFLICT, SEND),
}


@pytest.mark.parametrize(("recorded", "copies", "is_tied", "unasked", "asked"), CASES.values(), ids=CASES)
def test_what_a_file_needs(recorded, copies, is_tied, unasked, asked):
    needs = [
        decide(OURS.sha256, recorded, recorded, copies, is_tied=is_tied, may_replace=may_replace)[0]
        for may_replace in (False, True)
    ]
    assert needs == [unasked, asked]
