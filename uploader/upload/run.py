"""One pass of `apply`, stage by stage, in the order that makes exit 0 safe."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from uploader.disk.cache import state_folder
from uploader.disk.classify import BLOCKING_KINDS
from uploader.disk.hasher import Hasher
from uploader.disk.machine import machine_id
from uploader.disk.outputs import Outputs
from uploader.disk.resolved_file import ResolvedFile
from uploader.disk.roots import Roots
from uploader.disk.watchdog import Watchdog
from uploader.formats.ledger import Ledger
from uploader.problems import Problem
from uploader.remote.session import Session
from uploader.upload.deleting import deletable, delete, let_depart
from uploader.upload.diff import diff, store_aside
from uploader.upload.final_checks import find_races, gone_warnings, in_conflict, judge_round, walk_again
from uploader.upload.hashing import Hashing, waves
from uploader.upload.model_folders import hold_back_broken_folders, reunite
from uploader.upload.outcome import Outcome
from uploader.upload.sending import Sending
from uploader.verdict.audit import check_again, check_git
from uploader.verdict.fates import Fates, State
from uploader.verdict.rows import PassLog
from uploader.verdict.state import standing_of
from uploader.verdict.tree import RoundTree

# A pass that made no commit has raced with nobody, so what it read this recently stands.
_RECORDS_FRESH_SECONDS = 2.0
# Two pods may move one folder at the same time, each to the other's repo.
_TRIES_TO_REUNITE = 3


@dataclass(frozen=True)
class ApplyOptions:
    keep_going: bool = False
    overwrite: bool = False
    delete: bool = False


def run_pass(
    session: Session,
    outputs: Outputs,
    resolved_file: ResolvedFile,
    options: ApplyOptions,
    fates: Fates,
    log: PassLog,
) -> None:
    """The outcome is in `fates` and `log`, also where an exception ends the pass."""
    rules, scope, progress, say = outputs.rules, outputs.scope, session.progress, session.progress.say
    remote, lock = session.round(rules.manifest), session.lock(rules.manifest.round, outputs.roots)

    def round_tree(ledger: Ledger | None) -> RoundTree:
        return RoundTree(rules, scope, fates.disk, ledger, resolved_file.load())

    def stops_for(problems: list[Problem]) -> bool:
        """Such a pass is refused: it sends nothing, and makes no commit."""
        is_refused = not options.keep_going and any(not problem.is_warning for problem in problems)
        fates.report(problems if is_refused else ())
        return is_refused

    with ExitStack() as stack:
        # 1. Walk the root. An undeclared file stops the pass before the Hub is asked anything.
        if absent := outputs.absent_root():
            fates.report([absent])
            return
        progress.stage("listing the root")
        watchdog = stack.enter_context(closing_watchdog(session.options.stall_timeout))
        fates.declare(outputs.of_disk(watchdog))
        if not options.keep_going and any(problem.kind in BLOCKING_KINDS for problem in fates.disk.problems):
            fates.report(round_tree(None).missing())
            return

        # 2. Read the records, while the files are hashed. Together with the disk they are the round's tree.
        progress.stage("reading the round's records")
        hasher = Hasher(outputs.roots, session.cache, watchdog, scan=True)
        hashing = Hashing(hasher, session, remote, lock, fates)
        machine = machine_id(remote.name, outputs.roots, say)
        stack.enter_context(lock.held())
        remote.read_also(resolved_file.load())
        remote.refresh()
        log.standing, tree = standing_of(remote, rules), round_tree(remote.ledger)
        if tree.disk is not fates.disk:
            fates.declare(tree.disk)
        if stops_for(tree.missing(is_closed=log.standing.closing is not None)):
            return
        first, *later = waves(fates.files_in(State.DECLARED), hasher)
        hashing.clear(first, later)
        if stops_for(collisions := tree.collisions(fates.sha256_of)):
            return
        fates.report(collisions)
        check_git(hasher, fates, session.options.stall_timeout)

        # 3. Compare each file with the Hub, and commit and verify what it lacks.
        outcome, log.standing = Outcome(remote, outputs, machine, fates, log, say), None
        stack.enter_context(outcome.recording_errors())
        scratch = stack.enter_context(_scratch_folder(outputs.roots))
        sending = Sending(remote, rules, fates, log, lock, watchdog, progress, scratch)
        sending.refuse_exposed_chains(keep_going=options.keep_going)
        for wave in (first, *later):
            if wave is not first:
                hashing.clear(wave)
            hold_back_broken_folders(fates, remote.ledger)
            progress.stage("comparing with the Hub")
            items = sending.admitted(fates.files_in(State.HASHED))
            work = diff(remote, rules, items, hasher, fates, machine, overwrite=options.overwrite)
            if wave is first:
                sending.add_bookkeeping(work, tree, machine)
            if not later or wave is not first:
                outcome.foresee(tree, work.values())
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
        if options.keep_going and (rivals := in_conflict(fates)):
            items = sending.admitted(hashing.clear(rivals))
            sending.send(store_aside(remote, items, hasher, fates), outcome.notes)

        # 5. Walk the root again, verify the recorded files that are not on it, and judge the whole tree.
        progress.stage("walking the root once more")
        walk_again(outputs, tree, hasher, remote.ledger, fates)
        tree = round_tree(remote.ledger)
        judge_round(remote, tree, resolved_file.load(), fates, log)
        fates.report(gone_warnings(tree, session.cache, machine))

        # 6. Let files leave the round whose replacements are verified, and record how the pass has ended.
        let_depart(remote, outputs, tree, outcome.notes, fates, log, say)
        to_delete = deletable(outputs, watchdog, fates, say) if options.delete else []
        check_again(remote, to_delete, fates)
        outcome.record(keep_going=options.keep_going)
        fates.conclude()

        # 7. Only now may a file leave the disk.
        if to_delete:
            progress.stage("deleting verified files")
            delete(to_delete, outputs, hasher, session.cache, machine, fates)


@contextmanager
def closing_watchdog(stall_timeout: float) -> Iterator[Watchdog]:
    watchdog = Watchdog(stall_timeout)
    try:
        yield watchdog
    finally:
        watchdog.abandon()


@contextmanager
def _scratch_folder(root: Roots) -> Iterator[Path]:
    """For files that have to be downloaded in order to move. It is created on first need."""
    folder = state_folder(root) / "scratch" / uuid.uuid4().hex
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
