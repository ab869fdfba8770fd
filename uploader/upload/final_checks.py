"""The checks that end a pass: races with other writers, a second walk, and the round as a whole."""

from collections.abc import Iterator
from dataclasses import replace

from uploader.disk.classify import LocalFile
from uploader.disk.hasher import Hasher
from uploader.disk.outputs import Outputs
from uploader.formats.attempts import Extent
from uploader.formats.blobs import Repo, repo_type
from uploader.formats.identity import Why
from uploader.formats.resolved import FAILED, PENDING
from uploader.hub.history import Witnesses
from uploader.index.files import Files
from uploader.index.ledger import Ledger
from uploader.index.rows import Resolved
from uploader.problems import ExitCode, Problem
from uploader.remote.round import RemoteRound
from uploader.round.audit import check_claims
from uploader.round.conflicts import conflict, race
from uploader.round.fates import Fates, State
from uploader.round.judge import judge
from uploader.round.lacking import RootContents
from uploader.round.model import Round, round_of
from uploader.round.own_attempt import OwnAttempt
from uploader.round.rows import PassLog
from uploader.round.tree import RoundTree
from uploader.text import counted, one_line, shell_word


def find_races(ledger: Ledger, fates: Fates) -> None:
    tied = set(ledger.ties)
    for fate, (path, current) in zip(
        fates.by_path.values(), ledger.current.beside(fates.by_path), strict=True
    ):
        if fate.state is not State.VERIFIED:
            continue
        if path in tied:
            fates.fail(path, race(path, ledger.ties[path]))
        elif not current and (not ledger.knows(path) or ledger.has_removed(path)):
            message = "its record was removed from the Hub during the run. Run the same command again."
            fates.fail(path, Problem("not-on-hub", message, ExitCode.HUB_MISMATCH))
        elif not current or current.sha256 != fate.sha256:
            fates.fail(path, conflict("another run has put other bytes in its place meanwhile"))


def in_conflict(fates: Fates) -> Files[LocalFile]:
    """The files that nothing holds back but other bytes in their place."""
    errors = (problem for problem in fates.problems() if not problem.is_warning)
    barred = {problem.path for problem in errors if problem.kind not in ("conflict", "collision", "torn")}
    return fates.files_in(State.FAILED).where(lambda item: item.path not in barred)


def walk_again(outputs: Outputs, tree: RoundTree, hasher: Hasher, ledger: Ledger, fates: Fates) -> None:
    """Fail each file that has changed, appeared or vanished since the first walk."""
    disk = fates.disk
    for problem in outputs.changes_since(disk, hasher, hasher.watchdog):
        fate = fates.get(problem.path or "")
        if not (fate and fate.problem) and not tree.is_retired(problem.path or ""):
            fates.report([problem])
    hasher.forget(path for path, problem in fates.failures().items() if problem.kind == "changed")

    def was_cleared_by_another(item: LocalFile) -> bool:
        """An `apply --delete` beside this one has uploaded the file and removed it."""
        fate, recorded = fates.get(item.path), ledger.current.get(item.path)
        if not (fate and fate.problem and fate.problem.kind == "changed" and recorded) or fate.hub_lacked_it:
            return False
        is_same = recorded.size == item.file.size and fate.sha256 in (None, recorded.sha256)
        return is_same and outputs.is_absent(item.path)

    if cleared := fates.files_in(State.FAILED).where(was_cleared_by_another):
        fates.disk = replace(disk, declared=disk.declared.without(cleared.by_path))


def judge_round(
    remote: RemoteRound, tree: RoundTree, previous: Resolved | None, fates: Fates, log: PassLog
) -> None:
    """After the last commit of files, and a read of the records that follows it."""
    check_claims(remote, tree, fates)
    # What a damaged record held is unknown, so the round cannot be called whole.
    fates.report(remote.damage(ExitCode.HUB_MISMATCH if tree.scope.name == "round" else ExitCode.OK))
    faults = judge(round_of(remote, tree.rules)).faults_with(tree, fates.sha256_of)
    fates.report(fault for fault in faults if fault.kind != "divided")
    if not fates.has_errors():
        # Otherwise that is why a folder could not be brought together.
        fates.report(fault for fault in faults if fault.kind == "divided")
    message = "was not sent, for a newer folder that has since left the disk. Run the same command again."
    unsent = (path for path in tree.given_up() if not tree.is_retired(path))
    fates.report(Problem("changed", message, ExitCode.DISK, path) for path in sorted(unsent))
    log.recorded_discards = {} if tree.scope.is_narrow else remote.ledger.discards
    log.reroutes.update(remote.ledger.reroutes)
    if previous:
        log.rewritten = _rewritten(remote, previous, fates)
        fates.report(_vanished(previous, tree))


def account_for_deleted(attempt: OwnAttempt, round: Round, outputs: Outputs, fates: Fates) -> None:
    """After a job: the confirmed files that it has deleted stay in the round.

    That is meant where a phase clears away what an earlier one left. After a finished round or job, it is
    what a rerun does, whose files must not be mixed with the old ones.
    """
    unaccounted = RootContents(outputs).unaccounted(attempt.ownership(round))
    if not (deleted := [entry for entry in unaccounted if not entry.origin.is_provisional]):
        return
    extent = attempt.note(round).extent
    if extent is Extent.NONE or (extent is Extent.PARTIAL and not attempt.request.job):
        attempt.mark(Why.LEFT_OUT, deleted)
        return
    job = f" --job {shell_word(attempt.request.job)}" if attempt.request.job else ""
    message = (
        f"the command has deleted {counted(len(deleted), 'file')} that an earlier pass had confirmed, such "
        f"as {one_line(deleted[0].path)}, and the round still has them. Choose a way on: `uploader "
        f"apply{job} --fresh` makes the round just what this root holds; `uploader apply{job} --take-over` "
        "keeps them."
    )
    fates.report([Problem("other-attempt", message, ExitCode.HUB_REFUSES)])


def _rewritten(remote: RemoteRound, previous: Resolved, fates: Fates) -> set[Repo]:
    """The repos that have lost the commits which earlier passes noted for this one's files."""
    witnesses = Witnesses()
    for _, row in previous.files.table.beside(fates.by_path):
        if row and row.repo and row.path_in_repo:
            witnesses.note(Repo(row.repo, repo_type(row.repo_type)), row)
    # Where the head is among them, there was no rewrite.
    views = (view for view in map(remote.heads.get, witnesses.repos()) if view and not witnesses.name(view))
    return {view.repo for view in views if witnesses.are_gone_from(view)}


def _vanished(previous: Resolved, tree: RoundTree) -> Iterator[Problem]:
    message = "was not uploaded by the last run, and is no longer on disk."
    ignored = {file.path for file, _ in tree.disk.ignored}
    for row in previous.files.with_status(PENDING, FAILED):
        is_known = row.path in tree.disk.judged_paths or row.path in ignored or row.path in tree.recorded
        if not is_known and row.artifact and tree.scope.has(row.path, row.artifact):
            yield Problem("vanished", message, ExitCode.OK, row.path)
