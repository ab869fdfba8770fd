import itertools

import pytest

from tests.round.rounds import ledger_of, rules_of
from tests.support import everything
from tests.values import entry
from uploader.formats.ledger import file_sets, merged
from uploader.formats.record import Failure, GitFile, LeftFile, Record, Seal, Tombstone
from uploader.problems import ExitCode
from uploader.round.state import Standing, hashed_name

A, B, C = (entry(name, 1, name)._replace(by=by) for name, by in (("a", "one"), ("b", "two"), ("c", "one")))
OLD = entry("old", 1, "old")
X = entry("x.bin", 1, "x")._replace(by="two")
LEFT = LeftFile(X.path, False, 0, X.size, X.sha256, is_binary=True)
HASHED = LEFT._replace(name=hashed_name(X.path), is_hashed=True)
IGNORING = {"ignore": [{"files": "x.*", "reason": "scratch"}]}
DISCARDING = {"discard": [{"files": "x.*", "reason": "large", "regen_recipe": "train again"}]}
IN_GIT = {"in_git": [{"files": "x.*"}]}
EXPECTING = {"artifacts": everything(expect=["never"])}


def sealed(*entries, by="one", reason=""):
    saw = file_sets(entries)
    return Record(seals=[Seal(by, 1, tuple(sorted(saw)), reason)])


def failed(*left, names_all=True):
    return Record(failures=[Failure("f1", "one", "exit 4 (undeclared)", left, names_all)])


def removed(each):
    return Record(removed=[Tombstone(each.path, each.version, each.sha256, "why")])


def standing(records, keys=(), **options):
    rules = rules_of(**dict(keys))
    return Standing(rules, ledger_of(rules, *records), **options)


STATES = {
    "no records": ([], {}, "empty"),
    "all removed": ([Record([A]), sealed(A), removed(A)], {}, "empty"),
    "only the old release wrote": ([Record([OLD])], {}, "unknown"),
    "a new file beside an old one": ([Record([OLD, A]), sealed(A)], {}, "open"),
    "both were seen": ([Record([OLD, A]), sealed(OLD, A)], {}, "complete"),
    "no seal": ([Record([A])], {}, "open"),
    "sealed": ([Record([A]), sealed(A)], {}, "complete"),
    "sealed, and not all has landed": ([Record([A]), sealed(A, C)], {}, "open"),
    "a later file": ([Record([A, C]), sealed(A)], {}, "open"),
    "a later version": ([Record([A, A._replace(version=2, sha256=B.sha256)]), sealed(A)], {}, "open"),
    "another pod is due": ([Record([A, B]), sealed(A)], {}, "open"),
    "each pod has passed": ([Record([A, B]), sealed(A), sealed(B, by="two")], {}, "complete"),
    "something is missing": ([Record([A]), sealed(A)], EXPECTING, "open"),
    "closed though missing": ([Record([A]), sealed(A, reason="enough")], EXPECTING, "closed"),
    "a file after closing": ([Record([A, B]), sealed(A, reason="enough")], {}, "open"),
    "a failure after closing": ([Record([A]), sealed(A, reason="enough"), failed(LEFT)], {}, "failed"),
    "another pod passes": ([Record([B]), sealed(B, by="two"), failed(LEFT)], {}, "failed"),
    "a failure before any file": ([failed(LEFT)], {}, "failed"),
    "a failure beside old files": ([Record([OLD]), failed(LEFT)], {}, "failed"),
    "a lifted failure": ([Record([A], lifted=["f1"]), sealed(A), failed(LEFT)], {}, "complete"),
}


@pytest.mark.parametrize("case", STATES)
def test_the_state_follows_from_the_records_in_any_order_and_after_a_merge(case):
    records, keys, state = STATES[case]
    rules = rules_of(**keys)
    for ordered in itertools.permutations(records):
        for some in (ordered, [merged(ordered)], [merged(ordered[:2]), *ordered[2:]]):
            assert Standing(rules, ledger_of(rules, *some)).state == state


def test_a_conflict_or_a_damaged_record_keeps_a_sealed_round_open():
    rival = A._replace(sha256="f" * 64, by="two")
    assert standing([Record([A, rival]), sealed(A), sealed(rival, by="two")]).state == "open"
    assert standing([Record([A]), sealed(A, reason="enough")], is_damaged=True).state == "open"


def pushed(sha256):
    return Record(in_git=[GitFile(X.path, 1, X.size, sha256, "ab")])


LIFTING = {
    "the file arrives": (LEFT, [Record([X])], {}, True),
    "it arrives, named by a hash": (HASHED, [Record([X])], {}, True),
    "it arrives, and is removed": (LEFT, [Record([X]), removed(X)], {}, True),
    "other bytes arrive": (LEFT, [Record([X._replace(sha256=A.sha256)])], {}, False),
    "another size arrives": (LEFT._replace(sha256=""), [Record([X._replace(size=2)])], {}, False),
    "the version was there before": (LeftFile(X.path, False, 1), [Record([X])], {}, False),
    "a later version of a mutable file": (
        LeftFile(X.path, False, 1),
        [Record([X._replace(version=2)])],
        {},
        True,
    ),
    "it arrives in conflict": (LEFT, [Record([X, X._replace(sha256="0" * 64)])], {}, False),
    "it is ignored": (LEFT, [], IGNORING, True),
    "it is discarded": (LEFT, [], DISCARDING, True),
    "text is never discarded": (LEFT._replace(is_binary=False), [], DISCARDING, False),
    "git has it": (LEFT, [pushed(X.sha256)], IN_GIT, True),
    "git has it, named by a hash": (HASHED, [pushed(X.sha256)], IN_GIT, True),
    "git has other bytes": (LEFT, [pushed(A.sha256)], IN_GIT, False),
}


@pytest.mark.parametrize("case", LIFTING)
def test_a_failure_lapses_only_when_its_very_files_are_accounted_for(case):
    left, records, keys, lapses = LIFTING[case]
    assert standing([failed(left), *records], keys).lapsed() == (["f1"] if lapses else [])
    assert standing([failed(left, LeftFile("other", False, 0)), *records], keys).state == "failed"
    assert standing([failed(left, names_all=False), *records], keys).state == "failed"


def test_a_failure_names_what_is_still_left_and_where_to_mend_it():
    def message(failure):
        (found,) = standing([failure, Record([X])]).findings(failed=ExitCode.HUB_MISMATCH, open=ExitCode.OK)
        assert (found.kind, found.exit_code) == ("unfinished", 7)
        return found.message

    left = LEFT, LeftFile("other", False, 0)
    assert "left 1 file behind: other. " in message(failed(*left))
    assert "on a copy" in message(failed(*left))
    assert "on a copy" not in message(failed(*left, names_all=False))
