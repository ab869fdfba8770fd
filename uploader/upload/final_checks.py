"""The checks that end a pass: races with other writers, a second walk, and the round as a whole."""

import os
from collections import defaultdict

from uploader.disk.classify import LocalFile
from uploader.disk.hasher import Hasher
from uploader.disk.outputs import Outputs
from uploader.disk.watchdog import Watchdog
from uploader.formats.blobs import Repo
from uploader.formats.ledger import Ledger
from uploader.formats.resolved import FAILED, PENDING, Resolved
from uploader.manifest.rules import Rules
from uploader.manifest.scope import Scope
from uploader.problems import ExitCode, Problem
from uploader.remote.round import RemoteRound
from uploader.verdict.audit import check_claims
from uploader.verdict.conflicts import conflict, race
from uploader.verdict.fates import Fates, State
from uploader.verdict.rows import PassLog
from uploader.verdict.tree import RoundTree


def find_races(ledger: Ledger, fates: Fates) -> None:
    for path, fate in fates.items():
        if not fate.is_safe:
            continue
        current = ledger.current.get(path)
        if path in ledger.ties:
            fates.fail(path, race(ledger.ties[path]))
        elif not ledger.knows(path):
            message = "its record was removed from the Hub during the run. Run the same command again."
            fates.fail(path, Problem("not-on-hub", message, ExitCode.HUB_MISMATCH))
        elif not current or current.sha256 != fate.sha256:
            fates.fail(path, conflict("another run has put other bytes in its place meanwhile"))


def in_conflict(fates: Fates) -> list[LocalFile]:
    """The files that nothing holds back but other bytes in their place."""
    errors = (problem for problem in fates.problems() if not problem.is_warning)
    barred = {problem.path for problem in errors if problem.kind not in ("conflict", "collision")}
    return [item for item in fates.files_in(State.FAILED) if item.path not in barred]


def walk_again(outputs: Outputs, hasher: Hasher, watchdog: Watchdog, ledger: Ledger, fates: Fates) -> None:
    """Fail each file that has changed, appeared or vanished since the first walk."""
    disk = fates.disk
    for problem in outputs.changes_since(disk, hasher, watchdog):
        fate = fates.get(problem.path or "")
        if not (fate and fate.problem):
            fates.report([problem])

    def was_cleared_by_another(item: LocalFile) -> bool:
        """An `apply --delete` beside this one has uploaded the file and removed it."""
        fate, recorded = fates.get(item.path), ledger.current.get(item.path)
        if not (fate and fate.problem and fate.problem.kind == "changed" and recorded) or fate.hub_lacked_it:
            return False
        is_same = recorded.size == item.file.size and fate.sha256 in (None, recorded.sha256)
        return is_same and not os.path.lexists(hasher.local_path(item.path))

    if cleared := set(filter(was_cleared_by_another, fates.files_in(State.FAILED))):
        disk.declared = [item for item in disk.declared if item not in cleared]


def judge_round(
    remote: RemoteRound, rules: Rules, scope: Scope, previous: Resolved | None, fates: Fates, log: PassLog
) -> None:
    """After the last commit, and the last read of the records."""
    tree = RoundTree(rules, scope, fates.disk, remote.ledger, previous)
    check_claims(remote, rules, tree.elsewhere.values(), fates)
    # What a damaged record held is unknown, so the round cannot be called whole.
    fates.report(remote.records.damage(ExitCode.HUB_MISMATCH if scope.name == "round" else ExitCode.OK))
    fates.report([*tree.unmatched(), *tree.missing()])
    log.recorded_discards = {} if scope.is_narrow else remote.ledger.discards
    log.reroutes.update(remote.ledger.reroutes)
    if previous:
        log.rewritten = remote.rewritten(_noted_commits(previous, fates))
        fates.report(_vanished(previous, tree))


def _noted_commits(previous: Resolved, fates: Fates) -> dict[Repo, dict[str, str]]:
    noted: dict[Repo, dict[str, str]] = defaultdict(dict)
    for row in previous.claims():
        fate = fates.get(row.path)
        if fate and fate.entry and row.revision and fate.entry.repo.id == row.repo:
            noted[fate.entry.repo].setdefault(row.revision, row.path_in_repo or "")
    return noted


def _vanished(previous: Resolved, tree: RoundTree) -> list[Problem]:
    unfinished = {
        row.path
        for row in previous.files.values()
        if row.status in (PENDING, FAILED) and row.artifact and tree.scope.has(row.path, row.artifact)
    }
    if unfinished:
        unfinished -= {
            *tree.elsewhere,
            *tree.disk.judged_paths(),
            *(file.path for file, _ in tree.disk.ignored),
        }
    message = "was not uploaded by the last run, and is no longer on disk."
    return [Problem("vanished", message, ExitCode.OK, path) for path in sorted(unfinished)]
