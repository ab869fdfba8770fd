import hashlib
import itertools
import json

import pytest

from tests.values import HOME, OTHER, entry, ledger_of
from uploader.formats.attempts import Attempt, Closing, Extent, Origin, Run, RunStage, Stage
from uploader.formats.merge import VERSIONS_KEPT, merged
from uploader.formats.record import (
    ASIDE,
    Record,
    Tombstone,
    decode_record,
    encode_record,
)

A1, B1, B2 = entry("x", 1, "a"), entry("x", 1, "b"), entry("x", 2, "b")


def ledger(*entries):
    return ledger_of([Record([each]) for each in entries], lambda repo: "one family")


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
    assert merged.version_of("x") + 1 == next_version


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
            found = ledger_of(some, lambda repo: "one family")
            assert (found.current.get("x"), bool(found.merged.forged)) == (current, is_forged)
            assert (found.ties, list(found.aside())) == ({}, [])
            assert found.version_of("x") + 1 == next_version


def by(attempt, each, number=1):
    return each._replace(origin=Origin(attempt, number))


OWN_TOMBSTONE = Tombstone("x", 2, A1.sha256, "gone", attempt="b")
A2 = entry("x", 2, "a")
OF_ATTEMPTS = {
    "a replaced attempt's file does not count": ([by("a", A1)], [Attempt("b", replaces=("a",))], [], None),
    "nor does its late one hide the successor's": (
        [by("a", A2), by("b", B2)],
        [Attempt("b", replaces=("a",))],
        [],
        "b",
    ),
    "a continued attempt's file counts": ([by("a", A1)], [Attempt("b", continues={"a": 1})], [], "a"),
    "a pass that it makes afterwards does not": (
        [by("a", A1), by("a", B2, 2)._replace(repo=OTHER)],
        [Attempt("b", continues={"a": 1})],
        [],
        "a",
    ),
    "unless that has finished it": (
        [by("a", B2, 2)],
        [Attempt("a", 2, stage=Stage.FINISHED), Attempt("b", continues={"a": 1})],
        [],
        "a",
    ),
    "a withdrawn attempt continues nothing": (
        [by("a", A1)],
        [Attempt("b", stage=Stage.WITHDRAWN, continues={"a": 0})],
        [],
        "a",
    ),
    "one of two owners lets a file go": ([by("a", A1), by("b", A2)], [], [OWN_TOMBSTONE], "a"),
    "what was overwritten does not return": ([by("a", B1), by("b", A2)], [], [OWN_TOMBSTONE], None),
}


@pytest.mark.parametrize(("entries", "notes", "tombstones", "owner"), OF_ATTEMPTS.values(), ids=OF_ATTEMPTS)
def test_which_attempts_file_counts(entries, notes, tombstones, owner):
    records = [*(Record([each]) for each in entries), Record(attempts=notes, removed=tombstones)]
    for ordered in itertools.permutations(records):
        for some in (ordered, [merged(ordered)]):
            found = ledger_of(some, lambda repo: "one family")
            assert [claim.origin.attempt for claim in found.claims("x")] == ([owner] if owner else [])
            assert (found.merged.forged, found.version_of("x")) == ({}, max(each.version for each in entries))


def test_the_merge_of_a_late_pass_keeps_the_version_that_still_counts():
    versions = [by("a", A1._replace(version=n, sha256=f"{n:064}"), n) for n in range(1, 41)]
    notes = [Attempt("a", 40), Attempt("b", 1, continues={"a": 38})]
    record = merged([Record(versions, attempts=notes[:1])])
    assert record.entries == versions[-VERSIONS_KEPT:]
    assert ledger_of([record, Record(attempts=notes)], lambda repo: "one family").current["x"] == versions[37]


def test_notes_read_back_and_a_merge_keeps_the_last_of_each_attempt():
    run = Run("r", "c", {"git": "d"}, "job", RunStage.ENDED, "it failed", 3)
    last = Attempt(
        "a",
        10,
        "t",
        "job",
        Stage.FINISHED,
        2,
        Extent.WHOLE,
        "",
        {"s": "1"},
        {"z": 4},
        ("y",),
        {"x": 0},
        (run,),
    )
    removed = [Tombstone("x", 1, A1.sha256, "why", bars=("a", "b"))]
    record = Record(attempts=[last], removed=removed, closings=[Closing("why", {"a": 10}, 2)], ended=["w"])
    path, content = encode_record("r", record, HOME)
    assert path.startswith("r/__uploader/v3-")
    assert (
        decode_record(path, content, HOME) == record == merged([record, Record(attempts=[Attempt("a", 9)])])
    )


def test_a_merge_carries_the_fields_that_it_does_not_know():
    def of_a_later_release(each, name):
        document = json.loads(encode_record("r", Record([each], [Attempt(name, runs=(Run("r"),))]), HOME)[1])
        document |= {"pins": [name], "places": {name: 1}}
        document["attempts"][0]["inputs"] = [name]
        document["attempts"][0]["runs"][0]["gpus"] = 8
        document["groups"][0]["bucket"] = name
        document["groups"][0]["files"][0].extend([0, None, [], {"owner": 7}])
        content = json.dumps(document).encode()
        return decode_record(f"v3-{hashlib.sha256(content).hexdigest()[:20]}.json", content, HOME)

    records = [of_a_later_release(A1, "a"), of_a_later_release(entry("y", 1, "b"), "b")]
    document = json.loads(encode_record("r", merged(records), HOME)[1])
    assert (document["pins"], document["places"]) == (["a", "b"], {"a": 1, "b": 1})
    assert [(note["inputs"], note["runs"][0]["gpus"]) for note in document["attempts"]] == [
        (["a"], 8),
        (["b"], 8),
    ]
    assert [(group["bucket"], group["files"][0][9]) for group in document["groups"]] == [
        ("a", {"owner": 7}),
        ("b", {"owner": 7}),
    ]
