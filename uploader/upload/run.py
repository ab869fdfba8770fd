"""One pass of `apply`, stage by stage, in the order that makes exit 0 safe."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import chain

from uploader import streams
from uploader.credentials.known import Credential
from uploader.disk.classify import BLOCKING_KINDS, ClassifiedTree, LocalFile
from uploader.disk.hasher import Hasher
from uploader.disk.outputs import Outputs
from uploader.disk.resolved_file import ResolvedFile
from uploader.disk.scratch import scratch_folder
from uploader.disk.writers import Writers, lagging_logs, writers_of
from uploader.formats.attempts import Attempt, Origin
from uploader.formats.identity import Why
from uploader.formats.record import Record
from uploader.index.files import Files
from uploader.index.rows import Resolved
from uploader.problems import Problem
from uploader.remote.session import Session
from uploader.round.audit import check_again, check_git
from uploader.round.fates import Fates, State
from uploader.round.judge import judge
from uploader.round.model import Round, round_of
from uploader.round.own_attempt import OwnAttempt
from uploader.round.ownership import Ownership
from uploader.round.pointers import followers, hold_back_early
from uploader.round.rows import PassLog
from uploader.round.set_apart import set_apart
from uploader.round.spread import divided_artifacts, left_in_former_repos
from uploader.round.tree import RoundTree
from uploader.upload.admission import Admission, Role, admit, begin_attempt
from uploader.upload.aside import keep_aside, store_aside, unrecorded
from uploader.upload.changes import Work
from uploader.upload.deleting import deletable, delete
from uploader.upload.departing import Departing
from uploader.upload.diff import Writer, diff
from uploader.upload.final_checks import (
    account_for_deleted,
    find_races,
    in_conflict,
    judge_round,
    walk_again,
)
from uploader.upload.hashing import Hashing
from uploader.upload.job_end import JobEnd
from uploader.upload.model_folders import hold_back_broken_folders, reunite
from uploader.upload.outcome import Outcome, briefly
from uploader.upload.sending import Sending
from uploader.upload.settling import bind_units, unsettled, withholding
from uploader.upload.snapshots import snapshot_live_files, snapshot_own_logs
from uploader.upload.torn_saves import TornSaves
from uploader.upload.waves import Waves
from uploader.watchdog import Watchdog

# A pass that made no commit has raced with nobody, so what it read this recently stands.
_RECORDS_FRESH_SECONDS = 2.0
# Two pods may move one folder at the same time, each to the other's repo.
_TRIES_TO_REUNITE = 3
_REFUSAL_BUDGET_SECONDS = 3.0


@dataclass(frozen=True)
class ApplyOptions:
    """`settle` counts only in a settled scope, and `ends_at` is a deadline on the monotonic clock.

    `job_end` tells of a command of `run` that did not end well, and `failure` of another cause for which its
    last pass cannot hold. `idle_processes` have outlived the command, and write nothing. With `aside`, the
    pass only stores those files where they replace nothing.
    """

    keep_going: bool = False
    overwrite: bool = False
    delete: bool = False
    settle: float = 0.0
    ends_at: float | None = None
    job_end: JobEnd | None = None
    failure: str = ""
    idle_processes: frozenset[int] = frozenset()
    aside: frozenset[str] = frozenset()
    job_credentials: frozenset[Credential] = frozenset()


class Pass:
    """Its outcome is in `fates` and `log`, also where an exception ends it.

    A pass of a settled scope runs beside its job: it sends what is finished, and judges nothing as a whole.
    """

    def __init__(
        self,
        session: Session,
        outputs: Outputs,
        resolved_file: ResolvedFile,
        attempt: OwnAttempt,
        options: ApplyOptions,
        watchdog: Watchdog,
        fates: Fates,
        log: PassLog,
    ) -> None:
        self._session, self._outputs, self._resolved_file = session, outputs, resolved_file
        self._attempt, self._options, self._watchdog = attempt, options, watchdog
        self._fates, self._log, self._progress = fates, log, session.progress
        self._rules, self._scope = outputs.rules, outputs.scope
        self._remote = session.round(outputs.rules.manifest)
        self._lock = session.lock(outputs.rules.manifest.round, outputs.roots)
        self._keeps_going = options.keep_going or outputs.scope.settled
        self._has_deadline = options.ends_at is not None
        self._departing = Departing(self._remote, outputs, fates, log, session.progress.say)
        self._role, self._writers = Role.GUEST, Writers(set(), {})
        self._followers: dict[str, tuple[str, ...]] = {}

    def run(self) -> None:
        if not self._walk():
            if not self._scope.is_narrow and not self._scope.settled:
                briefly(self._record_early_refusal, self._fates)
            return
        self._progress.stage("reading the round's records")
        hashing = Hashing(
            self._hasher,
            self._session,
            self._remote,
            self._lock,
            self._fates,
            has_deadline=self._has_deadline,
            is_narrow=self._scope.is_narrow,
        )
        scratch = scratch_folder(self._outputs.roots, self._session.options.stall_timeout)
        with self._lock.held(), scratch as self._scratch, ExitStack() as stack:
            if not self._scope.settled:
                self._session.hub.storage.forget()
            self._read_records()
            with ExitStack() as assumptions:
                admission, tree = self._admit(hashing, assumptions)
                if admission.problem or self._options.aside:
                    assumptions.close()
                    self._give_way(admission, hashing)
                else:
                    self._work(tree, hashing, stack)
            self._log.judgement = judge(self._round())

    def _walk(self) -> bool:
        """Declare the root's files. False if they refuse the pass."""
        outputs, fates, options = self._outputs, self._fates, self._options
        if absent := outputs.absent_root():
            fates.report([absent])
            return False
        self._progress.stage("listing the root")
        cache = self._session.cache
        self._hasher = Hasher(
            outputs.roots,
            cache,
            self._watchdog,
            scan=True,
            is_beside_a_job=self._scope.settled,
            job_credentials=options.job_credentials,
        )
        disk = outputs.of_disk(self._watchdog, cache)
        if self._scope.settled:
            disk = withholding(disk, unsettled(self._rules.manifest, disk, self._hasher, options.settle))
        else:
            self._writers = self._look_for_writers(disk)
        fates.declare(disk)
        if not self._keeps_going and any(problem.kind in BLOCKING_KINDS for problem in disk.problems):
            fates.report(RoundTree(self._rules, self._scope, disk, None, self._claims()).missing())
            return False
        return True

    def _look_for_writers(self, disk: ClassifiedTree) -> Writers:
        seen, idle = self._hasher.look_at_processes(), self._options.idle_processes
        return self._watchdog.run(
            "open files were listed", lambda: writers_of(disk, self._outputs.roots, seen, idle)
        )

    def _read_records(self) -> None:
        self._remote.read_also(self._resolved_file.load())
        self._remote.refresh()
        self._log.judgement = judge(self._round())

    def _admit(self, hashing: Hashing, assumptions: ExitStack) -> tuple[Admission, RoundTree]:
        """Settle whose the root is. Its files and the records together are the round's tree."""
        attempt, outputs, fates, round = self._attempt, self._outputs, self._fates, self._round()
        refusal = None
        if not attempt.has_begun:
            refusal = begin_attempt(attempt, round, outputs, fates.disk, hashing.hashes_of)
        if attempt.has_begun:
            attempt.read_marks()
            assumptions.enter_context(self._remote.assuming(attempt.attempt))
        ownership = self._ownership()
        disk = set_apart(outputs, fates.disk, ownership, hashing.hashes_of, overwrite=self._options.overwrite)
        torn_saves = TornSaves(
            outputs=outputs,
            disk=disk,
            ownership=ownership,
            hashes_of=hashing.hashes_of,
            end=self._options.job_end,
            is_a_share=attempt.request.is_partial,
            open_now=set(self._writers.problems),
        )
        tree = self._tree(torn_saves.withheld())
        if tree.disk is not fates.disk:
            fates.declare(tree.disk)
        admission = admit(attempt, round, tree, refusal, hashing.hashes_of)
        self._role = admission.role
        if admission.role is Role.GUEST and attempt.has_begun:
            assumptions.close()
            if attempt.attempt.continues:
                attempt.save()  # The root has every path now, and may not have later.
            tree = self._tree(tree.disk, Ownership(self._remote.ledger, Attempt("")))
        return admission, tree

    def _work(self, tree: RoundTree, hashing: Hashing, stack: ExitStack) -> None:
        remote, fates, options = self._remote, self._fates, self._options
        not_moved = left_in_former_repos(remote, tree)
        if self._refuses([*tree.missing(is_closed=self._round().closing is not None), *not_moved]):
            return
        fates.report(not_moved)
        self._take_snapshots()
        if self._scope.settled or self._has_deadline:
            self._followers = followers(self._rules.manifest, fates.disk)
        items = fates.files_in(State.DECLARED)
        waves = Waves(
            self._rules.manifest,
            items,
            self._hasher,
            remote.ledger,
            options.ends_at,
            self._followers,
            is_mid_run=self._scope.settled,
        )
        first = hashing.clear(next(waves, Files()), [] if self._has_deadline else waves.later())
        collisions = tree.collisions(fates.sha256_of)
        if self._refuses(collisions):
            return
        fates.report(collisions)

        outcome, self._log.judgement = self._outcome(), None
        writer = self._writer(outcome, tree)
        stack.enter_context(outcome.recording_errors())
        sending = self._sending()
        if writer.attempt:
            self._departing.clear_the_way(self._ownership(), tree, items, outcome.notes)
        for wave in chain([first], map(hashing.clear, waves)):
            work = self._work_for(wave, sending, writer)
            if not self._scope.settled and not waves.has_more():
                check_git(self._hasher, fates, self._session.options.stall_timeout)
                sending.add_bookkeeping(work, tree, writer, self._hasher.known)
            elif not self._scope.settled and self._has_deadline and wave is first and not _has_any(work):
                self._announce(outcome, waves.later())
            outcome.foresee(tree, work.values(), is_all=not waves.has_more())
            sending.send(work, outcome.notes)

        self._progress.stage("checking the round")
        if self._log.commits or options.delete or tree.departures or remote.age > _RECORDS_FRESH_SECONDS:
            remote.refresh()
        if problem := self._obstacle():
            self._give_way(Admission(Role.OUSTED, problem), hashing)
            return
        self._check_for_races(hashing, sending, outcome)
        if self._scope.settled:
            self._end_in_mid_run(outcome)
        else:
            self._end(tree, outcome)

    def _take_snapshots(self) -> None:
        if self._scope.settled:
            has_ended = self._options.job_end is not None
            snapshot_live_files(
                self._hasher, self._remote.ledger, self._scratch, self._fates, has_ended=has_ended
            )
        elif self._writers.own_logs:
            streams.drain_stderr()
            waiting = partial(lagging_logs, self._writers.own_logs, self._outputs.roots)
            lagging = self._watchdog.run("our own log was written", waiting)
            self._writers.problems.update((problem.path or "", problem) for problem in lagging)
            snapshot_own_logs(self._writers.own_logs, self._hasher, self._scratch, self._fates)

    def _writer(self, outcome: Outcome, tree: RoundTree) -> Writer:
        attempt, options = self._attempt, self._options
        if self._role is Role.GUEST:
            return Writer(None, Origin(), options.overwrite)
        origin = outcome.begin(is_provisional=self._scope.settled or options.job_end is not None)
        unmarked = (entry for entry in tree.vanished.values() if entry.path not in attempt.identity.marks)
        attempt.mark(Why.SEEN_TO_GO, unmarked)
        if attempt.request.run and not self._scope.settled:
            account_for_deleted(attempt, self._round(), self._outputs, self._fates)
        return Writer(attempt.attempt, origin, options.overwrite, frozenset(self._writers.problems))

    def _work_for(self, wave: Files[LocalFile], sending: Sending, writer: Writer) -> dict[str, Work]:
        """Compare each hashed file with the Hub."""
        if self._scope.settled:
            bind_units(self._rules.manifest, self._hasher, wave, self._fates)
        hold_back_early(self._rules, self._remote.ledger, wave, self._followers, self._fates)
        hold_back_broken_folders(self._fates, self._remote.ledger)
        self._progress.stage("comparing with the Hub")
        items = sending.admitted(self._fates.files_in(State.HASHED))
        return diff(self._remote, self._rules, items, self._hasher, self._fates, writer)

    def _announce(self, outcome: Outcome, later: Files[LocalFile]) -> None:
        current = self._remote.ledger.current
        if any(item.path not in current or current[item.path].size != item.file.size for item in later):
            outcome.announce()

    def _check_for_races(self, hashing: Hashing, sending: Sending, outcome: Outcome) -> None:
        """Others may have raced for a path, or divided a folder."""
        remote, fates, log = self._remote, self._fates, self._log
        for _ in range(_TRIES_TO_REUNITE):
            commits = len(log.commits)
            sending.send(reunite(remote, self._rules, self._scope, self._hasher), outcome.notes)
            if len(log.commits) == commits:
                break
            remote.refresh()
        find_races(remote.ledger, fates)
        fates.report(divided_artifacts(self._rules, remote.ledger, fates.sent))
        if self._options.keep_going and not self._scope.settled and (rivals := in_conflict(fates)):
            items = sending.admitted(hashing.clear(rivals))
            sending.send(store_aside(remote, items, self._hasher, fates), Record())

    def _end_in_mid_run(self, outcome: Outcome) -> None:
        if self._role is Role.OWNER:
            tree = self._tree(self._fates.disk)
            self._departing.let_depart(self._ownership(), tree, outcome.notes, is_finishing=False)
            self._departing.drop_replaced_lines()
            outcome.record()
        self._log.reroutes.update(self._remote.ledger.reroutes)
        self._fates.conclude()

    def _end(self, first_tree: RoundTree, outcome: Outcome) -> None:
        """Walk the root again, judge the whole tree, let files leave, and record how the pass has ended."""
        remote, outputs, fates, attempt = self._remote, self._outputs, self._fates, self._attempt
        is_owner = self._role is Role.OWNER
        self._progress.stage("walking the root once more")
        walk_again(outputs, first_tree, self._hasher, remote.ledger, fates)
        still_open = self._writers.problems | self._look_for_writers(fates.disk).problems
        fates.report(problem for path, problem in still_open.items() if fates.is_safe(path))
        ownership = self._ownership() if is_owner else Ownership(remote.ledger, Attempt(""))
        tree = self._tree(fates.disk, ownership)
        judge_round(remote, tree, self._claims(), fates, self._log)
        self._departing.let_depart(ownership, tree, outcome.notes, is_finishing=outcome.is_finishing)
        self._departing.drop_replaced_lines()
        if attempt.has_begun and self._scope.is_narrow and (is_owner or attempt.attempt.continues):
            on_disk = fates.files_in(State.VERIFIED).by_path
            attempt.mark(
                Why.HANDED_OVER, (entry for entry in fates.verified_entries() if entry.path in on_disk)
            )

        to_delete = (
            deletable(outputs, self._watchdog, fates, self._progress.say)
            if self._options.delete
            else Files[LocalFile]()
        )
        check_again(remote, to_delete, fates)
        commits = len(self._log.commits)
        if self._options.keep_going or self._log.commits or remote.ledger.records or not fates.has_errors():
            outcome.record(self._claims())
        if len(self._log.commits) > commits or remote.age > _RECORDS_FRESH_SECONDS:
            # That commit may have waited for long.
            check_again(remote, to_delete.where(lambda item: fates.is_safe(item.path)), fates)
        if problem := self._obstacle():
            fates.report([problem])
            outcome.give_way()
            to_delete = Files()
        fates.conclude()

        # Only now may a file leave the disk.
        if to_delete:
            self._progress.stage("deleting verified files")
            delete(to_delete, outputs, self._hasher, attempt, fates)

    def _obstacle(self) -> Problem | None:
        if self._role is not Role.OWNER:
            return None
        return self._attempt.obstacle(self._round(), self._remote.last_note(self._attempt.attempt.id))

    def _give_way(self, admission: Admission, hashing: Hashing) -> None:
        """For a pass that may not change the round. What a job has written is still kept from being lost."""
        fates, options = self._fates, self._options
        fates.report(filter(None, [admission.problem]))
        if admission.role is Role.OUSTED and self._attempt.has_begun:
            self._outcome().give_way()
        if options.aside:
            items = fates.disk.of_artifacts().among(options.aside)
        elif admission.role is Role.OUSTED and (options.keep_going or self._has_deadline):
            attempt = self._attempt.attempt if self._attempt.has_begun else self._attempt.former_attempt
            items = unrecorded(Ownership(self._remote.ledger, attempt), fates, hashing.hashes_of)
        else:
            return
        keep_aside(self._remote, items, hashing, self._hasher, self._sending(), fates)

    def _refuses(self, problems: list[Problem]) -> bool:
        """Such a pass sends none of its files."""
        if self._keeps_going or all(problem.is_warning for problem in problems):
            return False
        self._fates.report(problems)
        if self._role is Role.OWNER and not self._scope.is_narrow:
            briefly(self._record_refusal, self._fates)
        return True

    def _record_early_refusal(self) -> None:
        """The pass has not read the records yet."""
        attempt, connection = self._attempt, self._session.hub.connection
        if self._fates.disk.is_unseen and not attempt.has_begun:
            return  # With no root, there is no attempt to speak of.
        connection.retry_budget = min(connection.retry_budget, _REFUSAL_BUDGET_SECONDS)
        with self._lock.held():
            self._read_records()
            round = self._round()
            if not attempt.has_begun:
                attempt.look(round, self._outputs)
                start = attempt.decide(round, self._outputs)
                if isinstance(start, Problem):
                    return
                attempt.begin(round, start)
            if not attempt.obstacle(round, self._remote.last_note(attempt.attempt.id)):
                self._record_refusal()
                self._log.judgement = judge(self._round())

    def _record_refusal(self) -> None:
        """--fresh and --take-over take no attempt away for a pass that is refused."""
        request = self._attempt.request
        if self._remote.recorded() and (request.run or not (request.fresh or request.take_over)):
            self._outcome().record_failure()

    def _round(self) -> Round:
        return round_of(self._remote, self._rules)

    def _ownership(self) -> Ownership:
        self._attempt.read_marks()
        return self._attempt.ownership(self._round())

    def _claims(self) -> Resolved | None:
        """The resolved manifest, which says nothing of an attempt that replaces the earlier ones."""
        return None if self._attempt.request.fresh else self._resolved_file.load()

    def _tree(self, disk: ClassifiedTree, ownership: Ownership | None = None) -> RoundTree:
        ledger = self._remote.ledger
        return RoundTree(
            self._rules, self._scope, disk, ledger, self._claims(), ownership or self._ownership()
        )

    def _outcome(self) -> Outcome:
        return Outcome(
            self._remote,
            self._rules,
            self._scope,
            self._attempt,
            self._fates,
            self._log,
            self._progress.say,
            self._options.failure,
        )

    def _sending(self) -> Sending:
        sending = Sending(
            self._remote,
            self._rules,
            self._fates,
            self._log,
            self._lock,
            self._watchdog,
            self._progress,
            self._scratch,
        )
        sending.refuse_exposed_chains(keep_going=self._options.keep_going)
        return sending


def _has_any(work: dict[str, Work]) -> bool:
    return any(each.has_any for each in work.values())
