import logging

import pytest

from tests.round.rounds import rules_of
from tests.values import entry
from uploader.disk.classify import ClassifiedTree, LocalFile
from uploader.disk.walk import DiskFile
from uploader.formats.record import ASIDE
from uploader.index.files import Files
from uploader.problems import ExitCode, Problem, worst
from uploader.round.fates import Fates, IllegalStep, State

X = entry("x", 1, "bytes")
STEPS = {
    "hash": lambda fates: fates.hashed([("x", X.sha256)]),
    "send": lambda fates: fates.planned([("x", State.TO_SEND)]),
    "record": lambda fates: fates.planned([("x", State.TO_RECORD)]),
    "commit": lambda fates: fates.committed([X]),
    "move": lambda fates: fates.committed([X._replace(version=2)]),
    "verify": lambda fates: fates.verified([X]),
    "verify-moved": lambda fates: fates.verified([X._replace(version=2)]),
    "verify-other-bytes": lambda fates: fates.verified([entry("x", 1, "other")]),
    "aside": lambda fates: fates.verified([X._replace(version=ASIDE)]),
    "claim": lambda fates: fates.claim([X]),
    "fail": lambda fates: fates.fail("x", Problem("conflict", "no.", ExitCode.HUB_REFUSES)),
    "conclude": lambda fates: fates.conclude(),
    "delete": lambda fates: fates.delete("x", lambda: None),
}


def after(steps):
    fates = Fates()
    fates.declare(
        ClassifiedTree(declared=Files([LocalFile(DiskFile("x", 1), rules_of().manifest.artifacts[0], "r/x")]))
    )
    for step in steps.split():
        STEPS[step](fates)
    return fates


@pytest.mark.parametrize(
    ("steps", "state", "exit_code"),
    [
        ("hash verify conclude", State.VERIFIED, 0),
        ("hash send commit verify conclude", State.VERIFIED, 0),
        ("hash record commit verify conclude delete", State.DELETED, 0),
        ("hash verify move verify-moved conclude", State.VERIFIED, 0),
        ("fail claim verify conclude", State.VERIFIED, 0),
        ("hash verify", State.VERIFIED, 1),
        ("conclude", State.DECLARED, 1),
        ("hash send conclude", State.TO_SEND, 1),
        ("hash send commit conclude", State.COMMITTED, 1),
        ("hash send commit move verify conclude", State.COMMITTED, 1),
        ("hash verify fail conclude", State.FAILED, 6),
        ("hash send fail commit verify conclude", State.FAILED, 6),
        ("hash fail aside conclude", State.STORED_ASIDE, 6),
    ],
)
def test_exit_0_needs_a_verified_file_and_a_concluded_pass(steps, state, exit_code):
    fates = after(steps)
    assert (fates.get("x").state, worst(p.exit_code for p in fates.problems())) == (state, exit_code)
    assert fates.counts() == (1, int(state in (State.VERIFIED, State.DELETED)))


@pytest.mark.parametrize(
    ("steps", "illegal"),
    [
        ("", "verify"),
        ("", "send"),
        ("hash", "commit"),
        ("hash", "aside"),
        ("hash", "claim"),
        ("hash", "verify-other-bytes"),
        ("hash send", "verify"),
        ("hash record", "verify"),
        ("hash verify", "delete"),
        ("hash send commit conclude", "delete"),
        ("hash verify fail conclude", "delete"),
        ("hash fail aside conclude", "delete"),
        ("hash verify conclude delete", "fail"),
    ],
)
def test_any_other_step_is_refused(steps, illegal):
    fates = after(steps)
    with pytest.raises(IllegalStep):
        STEPS[illegal](fates)


def test_a_deletion_that_fails_is_an_error_and_the_file_stays_verified():
    fates = after("hash verify conclude")
    fates.delete("x", lambda: Problem("local-write", "no.", ExitCode.DISK, "x"))
    assert (fates.get("x").state, [p.kind for p in fates.problems()]) == (State.VERIFIED, ["local-write"])


def test_each_change_of_state_is_logged(caplog):
    caplog.set_level(logging.DEBUG, "uploader")
    after("hash verify")
    assert caplog.messages == ["x: DECLARED -> HASHED", "x: HASHED -> VERIFIED"]


def test_two_steps_of_one_file_in_a_batch_follow_each_other():
    fates = after("hash send commit move")
    fates.verified([X._replace(version=2), X])
    assert (fates.get("x").entry.version, fates.counts()) == (2, (1, 1))
