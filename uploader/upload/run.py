"""One pass of `apply`, stage by stage, in the order that makes exit 0 safe."""

import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

from uploader.disk.cache import state_folder
from uploader.disk.classify import BLOCKING_KINDS, LocalFile
from uploader.disk.hasher import Hasher
from uploader.disk.machine import machine_id
from uploader.disk.outputs import Outputs
from uploader.disk.resolved_file import ResolvedFile
from uploader.disk.roots import Roots
from uploader.disk.watchdog import Watchdog
from uploader.formats.ledger import Ledger
from uploader.problems import Problem
from uploader.remote.session import Session
from uploader.round.audit import check_again, check_git
from uploader.round.fates import Fates, State
from uploader.round.rows import PassLog
from uploader.round.spread import divided_artifacts
from uploader.round.state import standing_of
from uploader.round.tree import RoundTree
from uploader.upload import head_start
from uploader.upload.deleting import deletable, delete, let_depart
from uploader.upload.diff import Writer, diff, store_aside
from uploader.upload.final_checks import (
    find_races,
    gone_warnings,
    in_conflict,
    judge_round,
    unsent_checkpoints,
    walk_again,
)
from uploader.upload.hashing import Hashing
from uploader.upload.head_start import ReposOf
from uploader.upload.model_folders import hold_back_broken_folders, reunite
from uploader.upload.outcome import Job, Outcome
from uploader.upload.repos import ChainRepos
from uploader.upload.sending import Sending
from uploader.upload.settling import (
    Death,
    bind_units,
    hold_back_mixtures,
    take_snapshots,
    unsettled,
    withholding,
    withholding_torn,
)
from uploader.upload.waves import Waves

# A pass that made no commit has raced with nobody, so what it read this recently stands.
_RECORDS_FRESH_SECONDS = 2.0
# Two pods may move one folder at the same time, each to the other's repo.
_TRIES_TO_REUNITE = 3


@dataclass(frozen=True)
class ApplyOptions:
    """`settle` counts only in a settled scope, and `ends_at` is a deadline on the monotonic clock.

    `job` and `death` tell of the command of `run`, for the passes that follow it.
    """

    keep_going: bool = False
    overwrite: bool = False
    delete: bool = False
    settle: float = 0.0
    ends_at: float | None = None
    job: Job | None = None
    death: Death | None = None


def run_pass(
    session: Session,
    outputs: Outputs,
    resolved_file: ResolvedFile,
    options: ApplyOptions,
    watchdog: Watchdog,
    fates: Fates,
    log: PassLog,
) -> None:
    """The outcome is in `fates` and `log`, also where an exception ends the pass.

    A pass of a settled scope runs beside its job: it sends what is finished, and judges nothing as a whole.
    """
    rules, scope, progress, say = outputs.rules, outputs.scope, session.progress, session.progress.say
    remote, lock = session.round(rules.manifest), session.lock(rules.manifest.round, outputs.roots)

    keeps_going, has_deadline = options.keep_going or scope.settled, options.ends_at is not None

    def round_tree(ledger: Ledger | None) -> RoundTree:
        return RoundTree(rules, scope, fates.disk, ledger, resolved_file.load())

    def stops_for(problems: list[Problem]) -> bool:
        """Such a pass is refused: it sends nothing, and makes no commit."""
        is_refused = not keeps_going and any(not problem.is_warning for problem in problems)
        fates.report(problems if is_refused else ())
        return is_refused

    with ExitStack() as stack:
        # 1. Walk the root. An undeclared file stops the pass before the Hub is asked anything.
        if absent := outputs.absent_root():
            fates.report([absent])
            return
        progress.stage("listing the root")
        hasher = Hasher(outputs.roots, session.cache, watchdog, scan=True)
        disk = outputs.of_disk(watchdog)
        if scope.settled:
            disk = withholding(disk, unsettled(outputs, disk, hasher, options.settle, options.death))
        else:
            follows_a_job = options.job is not None or has_deadline
            disk = withholding_torn(outputs, disk, hasher, options.death, follows_a_job=follows_a_job)
        fates.declare(disk)
        if not keeps_going and any(problem.kind in BLOCKING_KINDS for problem in disk.problems):
            fates.report(round_tree(None).missing())
            return

        # 2. Read the records, while the files are hashed. Together with the disk they are the round's tree.
        progress.stage("reading the round's records")
        hashing = Hashing(hasher, session, remote, lock, fates, has_deadline=has_deadline)
        machine = machine_id(remote.name, outputs.roots, say)
        stack.enter_context(lock.held())
        remote.read_also(resolved_file.load())
        remote.refresh()
        log.standing, tree = standing_of(remote, rules), round_tree(remote.ledger)
        if tree.disk is not fates.disk:
            fates.declare(tree.disk)
        if stops_for(tree.missing(is_closed=log.standing.closing is not None)):
            return
        if options.death:
            hold_back_mixtures(outputs, remote.ledger, fates)
        scratch = stack.enter_context(_scratch_folder(outputs.roots))
        if scope.settled:
            take_snapshots(hasher, remote.ledger, scratch, fates)
        waves = Waves(
            rules.manifest,
            fates.files_in(State.DECLARED),
            hasher,
            remote.ledger,
            options.ends_at,
            is_mid_run=scope.settled,
        )

        def cleared(
            wave: list[LocalFile], repos_of: ReposOf, later: Sequence[LocalFile] = ()
        ) -> list[LocalFile]:
            # Before a deadline, the link is only for what will surely finish.
            begun = [] if has_deadline else head_start.begin(remote, tree, hasher, wave, repos_of)
            return hashing.clear(wave, later, begun)

        stack.callback(session.hub.end_transfers)
        untried = partial(ChainRepos, remote, log=log, say=say)
        first = cleared(next(waves, []), untried, [] if has_deadline else waves.later())
        if stops_for(collisions := tree.collisions(fates.sha256_of)):
            return
        fates.report(collisions)

        # 3. Wave by wave: compare each file with the Hub, and commit and verify what it lacks.
        outcome, log.standing = Outcome(remote, outputs, machine, fates, log, say, options.job), None
        if not scope.settled:
            stack.enter_context(outcome.recording_errors())
        writer = Writer(machine, options.overwrite, provisional=scope.settled or options.death is not None)
        sending = Sending(remote, rules, fates, log, lock, watchdog, progress, scratch)
        sending.refuse_exposed_chains(keep_going=options.keep_going)
        for wave in chain([first], (cleared(later, sending.repos_of) for later in waves)):
            if scope.settled:
                bind_units(outputs, hasher, wave, fates)
            hold_back_broken_folders(fates, remote.ledger)
            progress.stage("comparing with the Hub")
            work = diff(remote, rules, sending.admitted(fates.files_in(State.HASHED)), hasher, fates, writer)
            if not scope.settled and not waves.has_more():
                check_git(hasher, fates, session.options.stall_timeout)
                sending.add_bookkeeping(work, tree, machine)
                outcome.foresee(tree, work.values())
            elif not scope.settled and has_deadline and wave is first:
                outcome.announce(waves.later(), has_commits=any(each.has_any for each in work.values()))
            sending.send(work, outcome.notes)

        # 4. Read what others have recorded meanwhile: they may have raced for a path, or divided a folder.
        progress.stage("checking the round")
        if log.commits or options.delete or tree.departures or remote.age > _RECORDS_FRESH_SECONDS:
            remote.refresh()
        for _ in range(_TRIES_TO_REUNITE):
            commits = len(log.commits)
            sending.send(reunite(remote, rules, scope, hasher), outcome.notes)
            if len(log.commits) == commits:
                break
            remote.refresh()
        find_races(remote.ledger, fates)
        fates.report(divided_artifacts(rules, remote.ledger, fates.sent))
        if options.keep_going and not scope.settled and (rivals := in_conflict(fates)):
            items = sending.admitted(hashing.clear(rivals))
            sending.send(store_aside(remote, items, hasher, fates), outcome.notes)

        if scope.settled:
            let_depart(remote, outputs, round_tree(remote.ledger), outcome.notes, fates, log, say)
            log.standing = standing_of(remote, rules)
            log.reroutes.update(remote.ledger.reroutes)
            fates.conclude()
            return

        # 5. Walk the root again, verify the recorded files that are not on it, and judge the whole tree.
        progress.stage("walking the root once more")
        walk_again(outputs, tree, hasher, remote.ledger, fates)
        tree = round_tree(remote.ledger)
        judge_round(remote, tree, resolved_file.load(), fates, log)
        fates.report(gone_warnings(tree, session.cache, machine))
        fates.report(unsent_checkpoints(tree, machine, follows_a_job=options.job is not None))

        # 6. Let files leave the round whose replacements are verified, and record how the pass has ended.
        let_depart(remote, outputs, tree, outcome.notes, fates, log, say)
        to_delete = deletable(outputs, watchdog, fates, say) if options.delete else []
        check_again(remote, to_delete, fates)
        commits = len(log.commits)
        outcome.record(keep_going=options.keep_going)
        if len(log.commits) > commits or remote.age > _RECORDS_FRESH_SECONDS:
            # That commit may have waited for long.
            check_again(remote, [item for item in to_delete if fates.is_safe(item.path)], fates)
        fates.conclude()

        # 7. Only now may a file leave the disk.
        if to_delete:
            progress.stage("deleting verified files")
            delete(to_delete, outputs, hasher, session.cache, machine, fates)


@contextmanager
def _scratch_folder(root: Roots) -> Iterator[Path]:
    """For snapshots, and files that have to be downloaded in order to move. It is made on first need."""
    folder = state_folder(root) / "scratch" / uuid.uuid4().hex
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
