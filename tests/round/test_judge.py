from dataclasses import replace

import pytest

from tests.round.rounds import by, round_of
from tests.support import everything
from uploader.formats.attempts import Attempt, Closing, Run, RunStage, Stage
from uploader.formats.record import Record, Tombstone
from uploader.problems import ExitCode, Problem
from uploader.round.judge import judge

A, B, C = by("one", "a"), by("two", "b"), by("one", "c")
ONE, TWO = Attempt("one", 1, job="1"), Attempt("two", 1, job="2")
EXPECTING = {"artifacts": everything(expect=["b"])}
FAILED_RUN = Run("r", stage=RunStage.ENDED, failure="its command ended with exit status 3", number=1)


def finished(attempt, files=0):
    return replace(attempt, stage=Stage.FINISHED, files=files)


def closed(*attempts, files=1):
    return [Closing("enough", {attempt.id: attempt.number for attempt in attempts}, files)]


STATES = {
    "no records": (Record(), {}, "empty"),
    "a run with no file yet": (Record(attempts=[replace(ONE, runs=(Run("r"),))]), {}, "empty"),
    "all removed": (Record([A], [finished(ONE)], removed=[Tombstone("a", 1, A.sha256, "why")]), {}, "empty"),
    "all replaced": (Record([A], [finished(ONE), replace(TWO, replaces=("one",))]), {}, "empty"),
    "unfinished": (Record([A], [ONE]), {}, "open"),
    "its note is out of sight": (Record([A]), {}, "open"),
    "finished": (Record([A], [finished(ONE, 1)]), {}, "complete"),
    "finished, and not all has landed": (Record([A], [finished(ONE, 2)]), {}, "open"),
    "finished, with a provisional file": (
        Record([by("one", "a", provisional=True)], [finished(ONE)]),
        {},
        "open",
    ),
    "a later pass": (Record([A], [finished(ONE), replace(ONE, number=2)]), {}, "open"),
    "another pod is due": (Record([A, B], [finished(ONE), TWO]), {}, "open"),
    "another pod has sent nothing yet": (Record([A], [finished(ONE), TWO]), {}, "open"),
    "it has withdrawn": (Record([A], [finished(ONE), replace(TWO, stage=Stage.WITHDRAWN)]), {}, "complete"),
    "each pod has finished": (Record([A, B], [finished(ONE), finished(TWO)]), {}, "complete"),
    "two did the same share": (Record([A, B], [finished(ONE), replace(finished(TWO), job="1")]), {}, "open"),
    "continued": (Record([A], [ONE, replace(finished(TWO), continues={"one": 1})]), {}, "complete"),
    "each took the other over": (
        Record([A, B], [replace(ONE, continues={"two": 1}), replace(TWO, continues={"one": 1})]),
        {},
        "open",
    ),
    "finished by another": (Record([A], [ONE, replace(finished(TWO), finishes={"one": 1})]), {}, "complete"),
    "and it has gone on": (Record([A], [ONE, replace(finished(TWO), finishes={"one": 0})]), {}, "open"),
    "something is missing": (Record([A], [finished(ONE)]), EXPECTING, "open"),
    "a conflict": (Record([A, by("two", "a", "other")], [finished(ONE), finished(TWO)]), {}, "open"),
    "a pass has failed": (Record([B], [replace(ONE, failure="exit 4"), finished(TWO)]), {}, "failed"),
    "a command has failed": (Record([A], [replace(ONE, runs=(FAILED_RUN,))]), {}, "failed"),
    "closed though missing": (Record([A], [ONE], closings=closed(ONE)), EXPECTING, "closed"),
    "closed though failed": (
        Record([A], [replace(ONE, runs=(FAILED_RUN,))], closings=closed(ONE)),
        {},
        "closed",
    ),
    "a file after closing": (Record([A, C], [ONE], closings=closed(ONE)), EXPECTING, "open"),
    "an attempt after closing": (Record([A], [ONE, TWO], closings=closed(ONE)), {}, "open"),
    "a failure after closing": (
        Record([A], [replace(ONE, number=2, failure="exit 4")], closings=closed(ONE)),
        {},
        "failed",
    ),
}


@pytest.mark.parametrize(("record", "keys", "state"), STATES.values(), ids=STATES)
def test_state(record, keys, state):
    judgement = judge(round_of(record, **keys))
    errors = list(judgement.findings(failed=ExitCode.HUB_MISMATCH, open=ExitCode.HUB_MISMATCH))
    assert (judgement.state, bool(errors)) == (state, state in ("open", "failed"))


def test_a_damaged_record_keeps_a_closed_round_open():
    round = round_of(Record([A], [ONE], closings=closed(ONE)))
    assert (
        judge(replace(round, damage=(Problem("damaged-record", "", ExitCode.HUB_MISMATCH),))).state == "open"
    )


def test_advice_quotes_the_name_of_a_job():
    attempt = replace(ONE, job="a; b", runs=(FAILED_RUN,))
    assert "`uploader run --job 'a; b' --resume`" in judge(round_of(Record([A], [attempt]))).describe(attempt)
