"""Tells the Hub how a pass has ended, by notes of its attempt.

The note that finishes an attempt rides in the commits that carry its files, so it normally costs no commit of
its own. It counts once all those files are recorded.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import replace

from uploader.errors import UploaderError
from uploader.formats.attempts import Attempt, Extent, Origin, RunStage, ScratchUse, Stage
from uploader.formats.record import Record
from uploader.hub.failures import HubFailure
from uploader.index.rows import Resolved
from uploader.manifest.rules import Rules
from uploader.manifest.scope import Scope
from uploader.problems import ExitCode, Problem, worst
from uploader.progress import Say
from uploader.remote.bookkeeping import commit_note, tell_of_division
from uploader.remote.division import holders, unseen_repos
from uploader.remote.round import RemoteRound
from uploader.round.fates import Fates
from uploader.round.judge import describe_unseen, judge
from uploader.round.model import round_of
from uploader.round.own_attempt import OwnAttempt
from uploader.round.rows import PassLog
from uploader.round.starting import rival_of
from uploader.round.tree import RoundTree
from uploader.text import counted
from uploader.threads import spawn
from uploader.upload.plan import Plan

# The files are safe, or the run fails anyway: either way the GPUs should not wait long for a note.
_NOTE_BUDGET_SECONDS = 60.0
_BRIEF_TRY_SECONDS = 20.0


class Outcome:
    """`notes` go into each record of the pass. `failure` is an outside cause for which it cannot hold."""

    def __init__(
        self,
        remote: RemoteRound,
        rules: Rules,
        scope: Scope,
        attempt: OwnAttempt,
        fates: Fates,
        log: PassLog,
        say: Say,
        failure: str = "",
    ) -> None:
        self._remote, self._rules, self._scope, self._attempt = remote, rules, scope, attempt
        self._fates, self._log, self._say, self._failure = fates, log, say, failure
        # Later notes start from this too, since an early `FINISHED` may turn out wrong.
        self._before = round_of(remote, rules)
        self._recorded_before = remote.last_note(attempt.attempt.id)
        self._covers_the_disk = not (scope.is_narrow or scope.settled)
        if self._covers_the_disk and self._before.scratch is ScratchUse.USED:
            self._before = replace(self._before, scratch=ScratchUse.UNUSED)
        self._files = 0
        self.notes = Record()
        self.is_finishing = self._sees_all = False

    def begin(self, *, is_provisional: bool) -> Origin:
        """Number the pass."""
        note = self._in_progress(self._attempt.next_note(self._before))
        self.notes = Record(attempts=[note])
        if self._covers_the_disk:
            self.is_finishing = not is_provisional and self._attempt.can_finish(self._before)
            is_provisional = not self.is_finishing
        return Origin(note.id, note.number, is_provisional)

    def foresee(self, tree: RoundTree, plan: Plan, *, is_all: bool) -> None:
        """Count a wave's files. If the pass has no more and all is well, let them finish the attempt."""
        if not self.is_finishing:
            return
        [note] = self.notes.attempts
        self._sees_all = is_all and self._scope.partial and not tree.missing(scope=Scope())
        origins = (entry.origin for entry in plan.entries())
        self._files += sum(origin == Origin(note.id, note.number) for origin in origins)
        leaving = (tree.removable(path) for each in tree.departures for path in each.paths)
        # A provisional file keeps the note from counting until it has left. A confirmed one would not.
        has_departures = any(entry and not entry.origin.is_provisional for entry in leaving)
        if is_all and not has_departures and not self._fates.has_errors() and not tree.missing():
            self.notes = Record(attempts=[replace(self._finished(note), files=self._files)])

    def announce(self) -> None:
        """A pass with a deadline may get no commit through, and the round must not go on passing then."""
        if self.notes.attempts and judge(self._before).passes:
            self._commit("a pass with a deadline has begun", self.notes)

    def record(self, earlier: Resolved | None = None) -> None:
        """After the last check. It commits only if the records do not tell the outcome yet.

        `earlier` is the resolved manifest, whose files a pass with no error has all verified.
        """
        stranded = replace(self._remote.stranded(), entries=[])
        if stranded != Record():
            self._commit("carry records over from a former repo", stranded)
        if self.notes.attempts:
            self._attempt.read_marks()
            if not self._covers_the_disk:
                self._record_runs()
            elif self._failure or self._fates.has_errors():
                self.record_failure()
            elif self.is_finishing and self._attempt.can_finish(self._before):
                self._record_finish()
            else:
                self._record_if_new("nothing is left in one root", lambda note: replace(note, failure=""))
        self._tell_of_division(earlier)
        if not self._scope.settled:
            self._warn_of_unfinished()

    def record_failure(self, ending: Problem | None = None) -> None:
        """`ending` is the error that has cut the pass short, if one has."""
        errors = [p for p in (*self._fates.problems(was_cut_short=True), ending) if p and not p.is_warning]
        failure = self._failure
        if left := self._left():
            kinds = ", ".join(sorted({problem.kind for problem in errors}))
            ended = (
                f"a pass ended with exit {worst(p.exit_code for p in errors):d} ({kinds})"
                if errors
                else failure
            )
            failure = f"{ended}, and left {counted(left, 'file')} behind"
        elif not failure and not self._log.commits and not self._attempt.request.run:
            before = self._recorded_before
            if not before or not before.failure:
                return  # What is wrong shows without a note, as a missing file does.
        # Until it is recorded, the round passes elsewhere: that is worth the whole retry budget.
        is_urgent = not ending and judge(round_of(self._remote, self._rules)).passes
        self._record_if_new(
            "a pass has failed", lambda note: replace(note, failure=failure), is_urgent=is_urgent
        )

    def give_way(self) -> None:
        """For an attempt that may change the round no more, so that the round's state does not suffer."""
        round, own = round_of(self._remote, self._rules), self._attempt.attempt
        attempts, recorded = round.ledger.attempts, self._remote.last_note(own.id)
        if not recorded:
            return
        if own.id in attempts.live and own.id not in attempts.authors and rival_of(round, own):
            stage = Stage.WITHDRAWN
        elif recorded.stage is Stage.FINISHED and recorded.token == own.token and self._log.commits:
            stage = Stage.OPEN  # The pass has found out in time that it did not finish anything.
        else:
            return
        note = replace(self._attempt.next_note(self._before), stage=stage)
        self._commit("give way to another attempt", Record(attempts=[note]))

    @contextmanager
    def recording_errors(self) -> Iterator[None]:
        """An error that ends the pass is a failure too. The Hub may be its cause, so the try is brief."""
        try:
            yield
        except (HubFailure, UploaderError) as error:
            problem = error.problem() if isinstance(error, HubFailure) else error.problems[0]
            is_owner = bool(self.notes.attempts)
            if (
                is_owner
                and self._covers_the_disk
                and not self._fates.is_concluded
                and problem.kind != "token"
            ):
                briefly(lambda: self._record_error(problem), self._fates)
            raise

    def _record_error(self, problem: Problem) -> None:
        # While the Hub is failing, a round that shows as unfinished is not worth another request.
        is_passing_trouble = problem.exit_code is ExitCode.HUB_FAILING
        has_records = self._log.commits or self._before.ledger.current
        if judge(self._before).passes or (has_records and not is_passing_trouble):
            self._remote.refresh()
            self.record_failure(problem)
            self._log.judgement = judge(round_of(self._remote, self._rules))

    def _in_progress(self, note: Attempt) -> Attempt:
        before = self._recorded_before
        has_only_narrow_passes = not before or before.stage is Stage.ONLY
        is_narrow = self._scope.is_narrow and not self._scope.settled
        if is_narrow and has_only_narrow_passes and not (note.runs or note.continues or note.replaces):
            return replace(note, stage=Stage.ONLY)
        return note

    def _finished(self, note: Attempt) -> Attempt:
        is_whole = not self._scope.partial
        finishes = dict(note.finishes)
        for other in self._before.attempts:
            # One that set out to do the same share, and has recorded no file, died early or will give way.
            is_empty_twin = other.job == note.job and other.id not in self._before.ledger.attempts.authors
            is_due = is_empty_twin or (is_whole and other.stage is Stage.ONLY)
            if is_due and other.id != note.id and not self._before.is_finished(other):
                finishes[other.id] = other.number
                if not self._before.has_files(other):
                    finishes |= other.continues  # They count again if it gives way.
        runs = []
        for run in note.runs:
            if run.stage is RunStage.ENDED:
                runs.append(replace(run, stage=RunStage.DONE, number=note.number))
            elif run.stage is RunStage.DONE:
                runs.append(run)
        extent = Extent.WHOLE if is_whole or note.extent is Extent.WHOLE else Extent.PARTIAL
        return replace(
            note,
            stage=Stage.FINISHED,
            extent=extent,
            saw_all=self._sees_all,
            failure="",
            finishes=finishes,
            runs=tuple(runs),
        )

    def _record_finish(self) -> None:
        round, note = round_of(self._remote, self._rules), self._attempt.note(self._before)
        recorded = self._remote.last_note(note.id)
        if recorded and round.is_finished(recorded):
            has_new_runs = any(run.number > recorded.number for run in note.runs)
            is_left_as_accepted = (
                round.is_accepted(recorded) and not has_new_runs and _takes(note) == _takes(recorded)
            )
            wanted = self._finished(note)
            if any(each.extent is Extent.WHOLE and round.is_finished(each) for each in round.attempts):
                wanted = replace(wanted, extent=recorded.extent)
            if not judge(round).may_lack_shares:
                wanted = replace(wanted, saw_all=recorded.saw_all)
            if is_left_as_accepted or _gist(recorded) == _gist(wanted):
                return
        finished = self._finished(self._attempt.next_note(self._before))
        self._commit("finish an attempt", Record(attempts=[finished]))

    def _record_runs(self) -> None:
        """A pass over a part that has sent nothing leaves no note, unless the Hub has missed a run."""
        note = self._attempt.note(self._before)
        recorded = self._remote.last_note(note.id) or Attempt(note.id)
        if _takes(note) != _takes(recorded) or any(run.number > recorded.number for run in note.runs):
            self._record_if_new("an attempt is under way", self._in_progress)

    def _record_if_new(
        self, summary: str, shape: Callable[[Attempt], Attempt], *, is_urgent: bool = False
    ) -> None:
        recorded = self._remote.last_note(self._attempt.attempt.id)
        is_accepted = recorded is not None and round_of(self._remote, self._rules).is_accepted(recorded)
        if not recorded or is_accepted or _gist(recorded) != _gist(shape(self._attempt.note(self._before))):
            note = shape(self._attempt.next_note(self._before))
            self._commit(summary, Record(attempts=[note]), is_urgent=is_urgent)

    def _tell_of_division(self, earlier: Resolved | None) -> None:
        """A repo that is gone is given up only if its files have been replaced, or sent again."""
        remote = self._remote
        is_whole = self.is_finishing and not self._scope.partial and not self._fates.has_errors()
        vacated = set(earlier.repos() if earlier and is_whole else ()).difference(holders(remote))
        gives_up = is_whole and (self._attempt.request.fresh or len(vacated) >= unseen_repos(remote))
        try:
            self._log.commits += tell_of_division(remote, gives_up_unseen=gives_up)
        except HubFailure as failure:
            # Until it is said, a reader may take a part for the whole.
            problem = failure.problem()
            self._fates.report(
                [problem if problem.exit_code is ExitCode.HUB_FAILING else _not_recorded(str(failure))]
            )

    def _left(self) -> int:
        """The number of files that would be lost with this root."""
        fates, ledger = self._fates, self._remote.ledger
        left = {file.path for file in fates.disk.undeclared} | {oddity.path for oddity in fates.disk.oddities}
        left.update(file.path for file, _ in fates.disk.in_git if fates.is_held_back(file.path))
        for path, fate in fates.by_path.items():
            if not fate.is_here or fate.is_safe:
                continue
            # It may have lost a race, which the records show; or the pass has ended before it was verified.
            recorded = ledger.ties.get(path) or ([] if fate.problem else ledger.claims(path))
            if not any(e.size == fate.size and fate.sha256 in (None, e.sha256) for e in recorded):
                left.add(path)
        for problem in fates.problems(was_cut_short=True):
            if problem.kind == "changed" and problem.path and not problem.is_warning:
                left.add(problem.path)
        return len(left)

    def _warn_of_unfinished(self) -> None:
        """Of the failures that this pass has not caused, and of what keeps its own attempt from finishing."""
        round = round_of(self._remote, self._rules)
        has_failed = bool(self._failure) or self._fates.has_errors()
        if round.unseen_repos:
            self._fates.report([Problem("unfinished", describe_unseen(round.unseen_repos), ExitCode.OK)])
        for attempt in round.attempts:
            is_own = attempt.id == self._attempt.attempt.id and self._covers_the_disk
            if is_own and (has_failed or self._attempt.has_failed_run):
                continue
            if round.failures(attempt) or (is_own and round.pending_runs(attempt)):
                self._fates.report([Problem("unfinished", judge(round).describe(attempt), ExitCode.OK)])

    def _commit(self, summary: str, record: Record, *, is_urgent: bool = False) -> None:
        budget = self._remote.hub.new_budget(at_most=None if is_urgent else _NOTE_BUDGET_SECONDS)
        try:
            self._log.commits.append(
                commit_note(self._remote, self._rules.manifest, record, summary, self._say, budget)
            )
            self._remote.refresh()
        except (HubFailure, UploaderError) as error:
            self._fates.report([_not_recorded(str(error))])


def briefly(record: Callable[[], None], fates: Fates) -> None:
    """For the note of a pass that has failed already. What goes wrong with that is a warning."""
    trying = spawn(record)
    if not wait([trying], _BRIEF_TRY_SECONDS).done:
        fates.report([_not_recorded("the Hub did not answer in time")])
        return
    try:
        trying.result()
    except (HubFailure, UploaderError) as error:
        fates.report([_not_recorded(str(error))])


def _not_recorded(cause: str) -> Problem:
    message = (
        "the outcome of this pass could not be recorded on the Hub, so the round's state does not show it: "
        f"{cause.rstrip('.')}. Run the same command again."
    )
    return Problem("state-not-recorded", message, ExitCode.OK)


def _takes(note: Attempt) -> tuple[object, ...]:
    return dict(note.continues), note.replaces


def _gist(note: Attempt) -> tuple[object, ...]:
    """What a note says, apart from which pass says it."""
    runs = sorted((run.id, run.stage.value, run.failure) for run in note.runs)
    return (
        note.scratch is ScratchUse.USED,
        note.job,
        note.stage,
        note.extent,
        note.saw_all,
        note.failure,
        dict(note.finishes),
        _takes(note),
        runs,
    )
