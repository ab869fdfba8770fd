import itertools

import pytest

from tests.values import HOME, OTHER, entry
from uploader.formats.ledger import Ledger, merged
from uploader.formats.record import (
    ASIDE,
    Failure,
    FileSet,
    LeftFile,
    Record,
    Seal,
    Tombstone,
    decode_record,
    encode_record,
)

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


def tombstone(each, **changes):
    return Tombstone(each.path, each.version, each.sha256, "why")._replace(**changes)


KEPT_ASIDE = entry("x", ASIDE, "c")


@pytest.mark.parametrize(
    ("entries", "tombstones", "current", "is_forged", "next_version"),
    [
        ([A1], [tombstone(A1)], None, False, 2),
        ([A1, B2], [tombstone(B2)], None, False, 3),
        ([A1, B2], [tombstone(A1)], B2, False, 3),
        ([A1, A1._replace(version=2)], [tombstone(A1)], A1._replace(version=2), False, 3),
        ([A1, B1], [tombstone(A1)], B1, False, 2),
        ([A1, B1], [tombstone(A1), tombstone(B1)], None, False, 2),
        ([A1, KEPT_ASIDE], [tombstone(KEPT_ASIDE)], A1, False, 2),
        ([A1], [tombstone(B1)], A1, True, 2),
        ([A1], [tombstone(A1, version=99)], A1, True, 2),
        ([], [tombstone(B2)], None, False, 3),
    ],
)
def test_a_tombstone_removes_the_version_that_it_names_and_the_earlier_ones(
    entries, tombstones, current, is_forged, next_version
):
    records = [*(Record([each]) for each in entries), Record(removed=tombstones)]
    for ordered in itertools.permutations(records):
        for some in (ordered, [merged(ordered)], [merged(ordered[:2]), *ordered[2:]]):
            found = Ledger(some, lambda repo: "one family")
            assert (found.current.get("x"), bool(found.forged)) == (current, is_forged)
            assert (found.ties, found.aside) == ({}, [])
            assert found.next_version("x", "one family", "r/x") == next_version


def test_a_merge_keeps_the_last_seal_of_each_machine_and_the_failures_that_stand():
    first, second, other = Seal("one", 1, ()), Seal("one", 10, ()), Seal("two", 2, ())
    standing, lifted = (Failure(name, "one", "exit 4", (), True) for name in ("f1", "f2"))
    records = Record(seals=[second], failures=[standing, lifted]), Record(seals=[first, other], lifted=["f2"])
    assert merged(records) == Record(seals=[second, other], failures=[standing], lifted=["f2"])


@pytest.mark.parametrize(
    ("record", "name"),
    [
        (Record([A1], seals=[Seal("one", 1, (FileSet("one", 1, "ab"),), "why")], lifted=["f"]), "v1-"),
        (
            Record(failures=[Failure("f", "one", "exit 4", (LeftFile("x", False, 0, 0, "ab"),), True)]),
            "failed-v1-",
        ),
        (Record(removed=[tombstone(A1)]), "v2-"),
    ],
)
def test_notes_survive_their_file_whose_name_tells_the_first_release_what_to_do(record, name):
    path, content = encode_record("r", record, HOME)
    assert path.startswith(f"r/_uploader/{name}")
    assert decode_record(path, content, HOME) == record
