import pytest

from tests.values import OTHER, entry
from uploader.formats.ledger import Ledger
from uploader.formats.record import ASIDE, Record

A1, B1, B2 = entry("x", 1, "a"), entry("x", 1, "b"), entry("x", 2, "b")


def ledger(*entries):
    return Ledger([Record([each]) for each in entries], lambda repo: "one family")


@pytest.mark.parametrize(
    ("entries", "current", "is_tied", "next_version"),
    [
        ([], None, False, 1),
        ([A1], A1, False, 2),
        ([A1, B2], B2, False, 3),
        ([B2, A1], B2, False, 3),
        ([A1, A1._replace(repo=OTHER)], A1, False, 2),
        ([A1, B1], A1, True, 2),
        ([A1, B1, B2], B2, False, 3),
        ([entry("x", ASIDE, "b"), A1], A1, False, 2),
    ],
)
def test_the_merge(entries, current, is_tied, next_version):
    merged = ledger(*entries)
    found = merged.current.get("x")
    assert (found and found.sha256, "x" in merged.ties) == (current and current.sha256, is_tied)
    assert merged.next_version("x", "one family", "r/x") == next_version
