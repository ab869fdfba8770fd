"""One pass of `apply`, stage by stage, in the order that makes exit 0 safe."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from uploader.disk.cache import state_folder
from uploader.disk.classify import BLOCKING_KINDS
from uploader.disk.delete import delete_if_unchanged
from uploader.disk.hasher import Hasher
from uploader.disk.outputs import Outputs
from uploader.disk.resolved_file import ResolvedFile
from uploader.disk.walk import Via
from uploader.disk.watchdog import Watchdog
from uploader.progress import Say
from uploader.remote.session import Session
from uploader.text import one_line
from uploader.upload.diff import diff, store_aside
from uploader.upload.final_checks import find_races, in_conflict, judge_round, walk_again
from uploader.upload.hashing import finish_hashing, start_hashing, waves
from uploader.upload.sending import Sending
from uploader.verdict.fates import Fates, State
from uploader.verdict.rows import PassLog
from uploader.verdict.tree import RoundTree

# A pass that made no commit has raced with nobody, so what it read this recently stands.
_RECORDS_FRESH_SECONDS = 2.0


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
    rules, scope, progress = outputs.rules, outputs.scope, session.progress
    remote, lock = session.round(rules.manifest), session.lock(rules.manifest.round, outputs.root)

    with closing_watchdog(session.options.stall_timeout) as watchdog:
        # 1. Walk the root. An undeclared file stops the pass before the Hub is asked anything.
        if absent := outputs.absent_root():
            fates.report([absent])
            return
        progress.stage("listing the root")
        disk = outputs.of_disk(watchdog)
        fates.declare(disk)
        if not options.keep_going and any(problem.kind in BLOCKING_KINDS for problem in disk.problems):
            fates.report(RoundTree(rules, scope, disk, None, resolved_file.load()).missing())
            return

        # 2. Hash in the background, while the records are read. A missing file stops the pass.
        hasher = Hasher(outputs.root, session.cache, watchdog, scan=True)
        progress.stage("reading the round's records")
        first, *later = waves(fates.files_in(State.DECLARED), hasher)
        hashing = start_hashing(first, hasher, session)
        with lock.held(), scratch_folder(outputs.root) as scratch:
            remote.refresh()
            tree = RoundTree(rules, scope, disk, remote.ledger, resolved_file.load())
            if not options.keep_going and (missing := tree.missing()):
                fates.report(missing)
                return

            # 3. Compare each file with the Hub, and commit and verify what it lacks.
            sending = Sending(remote, rules, fates, log, lock, watchdog, progress, scratch)
            sending.refuse_exposed_chains(keep_going=options.keep_going)
            for wave in (first, *later):
                if wave is not first:
                    hashing = start_hashing(wave, hasher, session)
                items = sending.admitted(finish_hashing(wave, hashing, hasher, remote, lock, fates))
                progress.stage("comparing with the Hub")
                work = diff(remote, items, hasher, watchdog, fates, overwrite=options.overwrite)
                if wave is first:
                    sending.add_bookkeeping(work, tree)
                sending.send(work)

            # 4. Read what others recorded meanwhile: one of them may have raced for a path.
            progress.stage("checking the round")
            if log.commits or options.delete or remote.age > _RECORDS_FRESH_SECONDS:
                remote.refresh()
            find_races(remote.ledger, fates)
            if options.keep_going and (rivals := in_conflict(fates)):
                hashing = start_hashing(rivals, hasher, session)
                items = finish_hashing(rivals, hashing, hasher, remote, lock, fates)
                sending.send(store_aside(remote, sending.admitted(items), hasher, fates))

            # 5. Walk the root again, verify the recorded files that are not on it, and judge the whole.
            progress.stage("walking the root once more")
            walk_again(outputs, hasher, watchdog, remote.ledger, fates)
            judge_round(remote, rules, scope, resolved_file.load(), fates, log)
            fates.conclude()

            # 6. Only now may a file leave the disk.
            if options.delete:
                progress.stage("deleting verified files")
                _delete_verified(outputs, hasher, watchdog, fates, progress.say)


def _delete_verified(outputs: Outputs, hasher: Hasher, watchdog: Watchdog, fates: Fates, say: Say) -> None:
    linked = outputs.link_targets(watchdog)
    for item in fates.files_in(State.VERIFIED):
        if item.artifact.mutable or item.artifact.keep_local:
            continue
        if item.file.via is not Via.DIRECT or item.path in linked:
            say(f"keeping {one_line(item.path)}: it is a link, or a link leads to it")
        else:
            fates.delete(item.path, partial(delete_if_unchanged, outputs.root, item.path, hasher))


@contextmanager
def closing_watchdog(stall_timeout: float) -> Iterator[Watchdog]:
    watchdog = Watchdog(stall_timeout)
    try:
        yield watchdog
    finally:
        watchdog.abandon()


@contextmanager
def scratch_folder(root: Path) -> Iterator[Path]:
    """For files that have to be downloaded in order to move. It is created on first need."""
    folder = state_folder(root) / "scratch" / uuid.uuid4().hex
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
