"""The table for starting: whether a root goes on with an attempt, begins one, or is refused."""

from dataclasses import dataclass, replace

from uploader.errors import usage_error
from uploader.formats.attempts import Attempt, Extent, Run, RunStage, Stage
from uploader.formats.older_records import NO_MACHINE
from uploader.manifest.scope import Scope
from uploader.problems import ExitCode, Problem
from uploader.round.judge import named
from uploader.round.model import Round
from uploader.text import shell_word, without_secrets

NOT_ITS_ROOT = "this is not its root"
_LONGEST_JOB_NAME = 200


@dataclass(frozen=True)
class Request:
    """What `apply` or `run` was asked to do about attempts. `run` is None for `apply`."""

    job: str = ""
    is_partial: bool = False
    is_narrow: bool = False
    is_mid_run: bool = False
    resume: bool = False
    take_over: bool = False
    fresh: bool = False
    run: Run | None = None

    @classmethod
    def of(
        cls,
        scope: Scope,
        *,
        job: str | None,
        is_partial: bool,
        take_over: bool,
        fresh: bool,
        resume: bool = False,
        run: Run | None = None,
    ) -> "Request":
        if job is not None and not _is_a_name(job):
            raise usage_error(
                f"--job takes a name of 1 to {_LONGEST_JOB_NAME} printable characters, with no space at "
                "either end."
            )
        if fresh and (resume or take_over):
            other = "--take-over" if take_over else "--resume"
            raise usage_error(
                f"--fresh replaces earlier work, and {other} goes on with it. Drop one of them."
            )
        if is_partial and job is None and (resume or take_over or fresh):
            raise usage_error(
                "with --partial or --require, --resume, --take-over and --fresh have to know which share is "
                "meant. Give each pod a name of its own with --job NAME."
            )
        return cls(
            job=job or "",
            is_partial=is_partial or job is not None,
            is_narrow=scope.is_narrow,
            is_mid_run=scope.settled,
            resume=resume,
            take_over=take_over,
            fresh=fresh,
            run=run,
        )

    @property
    def restores(self) -> bool:
        return self.resume or (self.take_over and self.run is not None)

    @property
    def is_whole(self) -> bool:
        return not (self.is_partial or self.is_narrow or self.is_mid_run)


@dataclass(frozen=True)
class Start:
    """With `goes_on`, the root keeps its attempt. `done_in` has finished this command and code already."""

    goes_on: bool = False
    continues: tuple[Attempt, ...] = ()
    replaces: tuple[str, ...] = ()
    done_in: Attempt | None = None


@dataclass(frozen=True)
class Root:
    """`own` is the attempt of a current root, and `former` the id of the one in any other root.

    A root that `has_every_path` is current without an attempt. One that `is_in_use` has a living run.
    """

    own: Attempt | None = None
    former: str = ""
    has_every_path: bool = False
    is_in_use: bool = False


def decide(round: Round, request: Request, root: Root) -> Start | Problem:
    own = root.own
    others = [attempt for attempt in concerned(round, request) if not own or attempt.id != own.id]
    if request.fresh:
        return _replacing(round, request)
    if problem := round.other_values():
        return problem
    if request.resume and (done_in := _done_in(round, request, own)):
        return Start(goes_on=own is not None, done_in=done_in)
    if request.take_over:
        return Start(goes_on=own is not None, continues=tuple(others))
    if own:
        is_renamed = request.is_partial and not (own.job or root.is_in_use)
        return _going_on(round, request, own, others, is_renamed=is_renamed)
    if root.has_every_path:
        return Start(continues=tuple(others))
    return _by_the_table(round, request, others, root.former)


def concerned(round: Round, request: Request) -> list[Attempt]:
    """The attempts that the table goes by."""
    if request.job:
        return [attempt for attempt in round.attempts if request.job in round.jobs(attempt)]
    return [] if request.is_partial else round.attempts


def obstacle_to(round: Round, attempt: Attempt, *, is_running: bool) -> Problem | None:
    """The table once more, for an attempt that has begun and is not recorded yet."""
    request = Request(job=attempt.job, is_partial=bool(attempt.job))
    others = []
    for other in concerned(round, request):
        last_seen = attempt.continues.get(other.id)
        # What it sends after a running job has taken over does not count, unless it finishes.
        is_taken = last_seen is not None and (
            other.number == last_seen or (is_running and not round.is_finished(other))
        )
        if not is_taken and other.id != attempt.id and other.id not in attempt.replaces:
            others.append(other)
    if not round.ledger.attempts.replaced.isdisjoint(attempt.continues):
        return refusal("the attempt that this root continues has been replaced or removed", request)
    outcome = _by_the_table(round, request, others)
    if isinstance(outcome, Problem):
        return outcome
    return None if attempt.replaces else round.other_values()


def rival_of(round: Round, attempt: Attempt) -> Problem | None:
    """Of two attempts at one share that began unaware of each other, the first to record a file goes on."""
    authors = round.ledger.attempts.authors
    for other in round.attempts:
        if other.id == attempt.id or other.job != attempt.job or other.id in attempt.lineage:
            continue
        is_ahead = other.id in authors or (attempt.id not in authors and not round.is_accepted(other))
        if is_ahead and round.has_files(other) and other.id not in attempt.replaces:
            request = Request(job=attempt.job, is_partial=bool(attempt.job))
            return refusal(f"{named(other)} began unaware of this one, and has files", request)
    return None


def succeeds(run: Run, earlier: Run) -> bool:
    """Whether a run takes the place of an earlier one, and so may make its failure good."""
    if run.job and earlier.job:
        return run.job == earlier.job
    return earlier.has_command_of(run)


def refusal(cause: str, request: Request, *, may_resume: bool = False) -> Problem:
    """It names the ways on."""
    ways = []
    if may_resume:
        job = f" --job {shell_word(request.job)}" if request.job else ""
        ways.append(f"`uploader run{job} --resume` goes on with the same command")
    ways.append(f"--fresh{' in place of --resume' if request.resume else ''} replaces the earlier files")
    ways.append("--take-over keeps them, as this attempt's own")
    if request.job:
        ways.append("another name for --job starts beside them")
    else:
        ways.append("--partial or --job NAME starts beside them, as one pod of several")
    return Problem("other-attempt", f"{cause}. Choose a way on: {'; '.join(ways)}.", ExitCode.HUB_REFUSES)


def _by_the_table(round: Round, request: Request, others: list[Attempt], former: str = "") -> Start | Problem:
    # A superseded root must not get ahead of its successor, just because that has sent no file yet.
    successors = [each for each in others if former in (*each.replaces, *each.continues)]
    if not any(map(round.has_files, others)) and all(map(round.is_finished, successors)):
        return Start()
    for attempt in others:
        if _is_final(round, request, attempt):
            return refusal(f"{named(attempt)} has finished this round, and {NOT_ITS_ROOT}", request)
    if request.is_narrow and not successors:
        return Start()
    earlier = [attempt for attempt in others if attempt.stage is not Stage.ONLY]
    for attempt in earlier:
        if round.is_finished(attempt):
            continue
        cause = f"the round has the unfinished {named(attempt)}"
        if not request.resume:
            return refusal(f"{cause}, and {NOT_ITS_ROOT}", request, may_resume=True)
        if difference := _difference(round, attempt, request):
            return refusal(f"{cause}, which ran {difference}", request)
    return Start(continues=tuple(earlier) if request.resume else ())


def _is_final(round: Round, request: Request, attempt: Attempt) -> bool:
    """Whether it has finished all that is being asked for: the whole round, or this job's share."""
    if not round.is_finished(attempt):
        return False
    is_of_this_share = bool(request.job) or not attempt.job
    return attempt.extent is Extent.WHOLE or (is_of_this_share and round.has_files(attempt))


def _difference(round: Round, attempt: Attempt, request: Request) -> str | None:
    run = request.run
    earlier = round.pending_runs(attempt) or attempt.runs
    if not run or not earlier:
        return None
    same_command = [each for each in (*earlier, *attempt.runs) if each.has_command_of(run)]
    if not same_command:
        return "another command"
    return None if any(each.has_code_of(run) for each in same_command) else "other code"


def _going_on(
    round: Round, request: Request, own: Attempt, others: list[Attempt], *, is_renamed: bool
) -> Start | Problem:
    failed = [run for run in round.pending_runs(own) if run.failure]
    run = request.run
    if run and failed and not request.is_partial and not any(succeeds(run, each) for each in failed):
        message = (
            f"another command has failed in this root: {failed[0].failure}. Choose a way on: run that "
            "command again; --take-over makes this one its successor; --partial runs this one and lets the "
            "failure stand; --fresh, in an emptied root, replaces the earlier files."
        )
        return Problem("other-attempt", message, ExitCode.HUB_REFUSES)
    if not is_renamed and (rival := rival_of(round, own)):
        return rival
    if request.job:
        outcome = _by_the_table(round, request, others)
        return outcome if isinstance(outcome, Problem) else replace(outcome, goes_on=True)
    phases = [
        each
        for each in others
        if each.extent is Extent.PARTIAL and round.is_finished(each) and request.resume
    ]
    return Start(goes_on=True, continues=tuple(phases))


def _done_in(round: Round, request: Request, own: Attempt | None) -> Attempt | None:
    if not (run := request.run):
        return None
    for attempt in concerned(round, request):
        if own and attempt.id == own.id and any(succeeds(run, each) for each in round.pending_runs(own)):
            continue  # It has been started again since, which the Hub does not know yet.
        for done in round.done_runs(attempt):
            is_same_share = done.job == request.job or (not request.job and attempt.extent is Extent.WHOLE)
            if is_same_share and done.command == run.command and done.has_code_of(run):
                return attempt
    return None


def _replacing(round: Round, request: Request) -> Start | Problem:
    replaced = [each for each in concerned(round, request) if not _may_share_the_root(round, request, each)]
    staying = [attempt for attempt in round.attempts if attempt not in replaced]
    if problem := round.other_values(staying):
        return problem
    ids = {each for attempt in replaced for each in (*attempt.lineage, *attempt.replaces)}
    if not request.job:
        return Start(replaces=tuple(sorted({*ids, NO_MACHINE})) if ids else ())
    for attempt in replaced:
        if round.jobs(attempt) != {request.job}:
            message = (
                f"{named(attempt)} holds the files of this job together with those of others. Take this "
                "job's out with `uploader remove --only`, and pass --take-over; or replace all with "
                "--fresh and no --job."
            )
            return Problem("other-attempt", message, ExitCode.HUB_REFUSES)
    return Start(replaces=tuple(sorted(ids)))


def _may_share_the_root(round: Round, request: Request, attempt: Attempt) -> bool:
    """Whether it may be of a run that starts together with this one, in a root with no identity yet."""
    if not request.run or attempt.job != request.job or attempt.continues:
        return False
    is_starting = any(run.stage is RunStage.STARTED for run in attempt.runs) and not round.failures(attempt)
    return is_starting and attempt.id not in round.ledger.attempts.authors


def _is_a_name(job: str) -> bool:
    return (
        0 < len(job) <= _LONGEST_JOB_NAME and job.isprintable() and job == job.strip() == without_secrets(job)
    )
