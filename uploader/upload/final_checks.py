"""The checks that end a pass: races with other writers, a second walk, and the round as a whole."""

from collections import defaultdict
from collections.abc import Iterator

from uploader.disk.cache import Cache
from uploader.disk.classify import LocalFile
from uploader.disk.hasher import Hasher
from uploader.disk.machine import deleted_in
from uploader.disk.outputs import Outputs
from uploader.formats.blobs import Repo
from uploader.formats.ledger import Ledger
from uploader.formats.resolved import FAILED, PENDING, Resolved
from uploader.lists import grouped
from uploader.paths import folder_of, name_of
from uploader.problems import ExitCode, Problem
from uploader.remote.round import RemoteRound
from uploader.round.audit import check_claims
from uploader.round.conflicts import conflict, race
from uploader.round.fates import Fates, State
from uploader.round.rows import PassLog
from uploader.round.state import standing_of
from uploader.round.tree import RoundTree
from uploader.text import one_line


def find_races(ledger: Ledger, fates: Fates) -> None:
    for path, fate in fates.items():
        if fate.state is not State.VERIFIED:
            continue
        current = ledger.current.get(path)
        if path in ledger.ties:
            fates.fail(path, race(path, ledger.ties[path]))
        elif not ledger.knows(path) or ledger.has_removed(path):
            message = "its record was removed from the Hub during the run. Run the same command again."
            fates.fail(path, Problem("not-on-hub", message, ExitCode.HUB_MISMATCH))
        elif not current or current.sha256 != fate.sha256:
            fates.fail(path, conflict("another run has put other bytes in its place meanwhile"))


def in_conflict(fates: Fates) -> list[LocalFile]:
    """The files that nothing holds back but other bytes in their place."""
    errors = (problem for problem in fates.problems() if not problem.is_warning)
    barred = {problem.path for problem in errors if problem.kind not in ("conflict", "collision", "torn")}
    return [item for item in fates.files_in(State.FAILED) if item.path not in barred]


def walk_again(outputs: Outputs, tree: RoundTree, hasher: Hasher, ledger: Ledger, fates: Fates) -> None:
    """Fail each file that has changed, appeared or vanished since the first walk."""
    disk = fates.disk
    for problem in outputs.changes_since(disk, hasher, hasher.watchdog):
        fate = fates.get(problem.path or "")
        if not (fate and fate.problem) and not tree.is_retired(problem.path or ""):
            fates.report([problem])
    hasher.forget(path for path, fate in fates.items() if fate.problem and fate.problem.kind == "changed")

    def was_cleared_by_another(item: LocalFile) -> bool:
        """An `apply --delete` beside this one has uploaded the file and removed it."""
        fate, recorded = fates.get(item.path), ledger.current.get(item.path)
        if not (fate and fate.problem and fate.problem.kind == "changed" and recorded) or fate.hub_lacked_it:
            return False
        is_same = recorded.size == item.file.size and fate.sha256 in (None, recorded.sha256)
        return is_same and outputs.is_absent(item.path)

    if cleared := set(filter(was_cleared_by_another, fates.files_in(State.FAILED))):
        disk.declared = [item for item in disk.declared if item not in cleared]


def judge_round(
    remote: RemoteRound, tree: RoundTree, previous: Resolved | None, fates: Fates, log: PassLog
) -> None:
    """After the last commit of files, and a read of the records that follows it."""
    scope, is_closed = tree.scope, standing_of(remote, tree.rules).closing is not None
    check_claims(remote, tree, fates)
    # What a damaged record held is unknown, so the round cannot be called whole.
    fates.report(remote.damage(ExitCode.HUB_MISMATCH if scope.name == "round" else ExitCode.OK))
    fates.report([*tree.collisions(fates.sha256_of), *tree.missing(is_closed=is_closed)])
    if not fates.has_errors():
        fates.report(tree.divided())
    log.recorded_discards = {} if scope.is_narrow else remote.ledger.discards
    log.reroutes.update(remote.ledger.reroutes)
    if previous:
        log.rewritten = remote.rewritten(_noted_commits(previous, fates))
        fates.report(_vanished(previous, tree))


def gone_warnings(tree: RoundTree, cache: Cache, machine: str) -> Iterator[Problem]:
    """Files that this machine uploaded, and that have left their folder, but not by `--delete`."""
    ours = [p for p, entry in tree.elsewhere.items() if entry.by == machine and p not in tree.undeclared]
    in_use = {folder_of(item.file.path) for item in tree.disk.declared} if ours else set()
    message = (
        "is no longer on disk, but is still part of the round, so `fetch` would bring it back. "
        "To let it leave, set `mirror: true` or `keep_last` on its artifact, or run "
        "`uploader remove --only PATH`."
    )
    for folder, paths in grouped(ours, folder_of).items():
        if folder in in_use:
            deleted = deleted_in(cache, machine, folder)
            yield from (Problem("gone", message, ExitCode.OK, p) for p in paths if name_of(p) not in deleted)


def unsent_checkpoints(tree: RoundTree, machine: str, *, follows_a_job: bool) -> Iterator[Problem]:
    """Folders that `keep_last` has kept from being sent, where what replaces them is gone or a stranger's.

    The second is an error after a job, whose newest work they are, and whose pod may be released unread.
    """
    given_up = set(tree.given_up())
    message = "was not sent, for a newer folder that has since left the round. Run the same command again."
    yield from (
        Problem("changed", message, ExitCode.DISK, path)
        for path in sorted(given_up)
        if not tree.is_retired(path)
    )
    if not (ledger := tree.ledger):
        return
    exit_code = ExitCode.HUB_REFUSES if follows_a_job else ExitCode.OK
    way_out = " To give this folder up instead, run `uploader apply`." if follows_a_job else ""
    here = tree.disk.judged_paths() if given_up else set()
    for each in tree.departures:
        unsent = [path for path in each.paths if path in given_up and not ledger.knows(path)]
        newer = [ledger.current[path] for path in each.after if path in ledger.current]
        if unsent and here.isdisjoint(each.after) and all(entry.by != machine for entry in newer):
            message = (
                f"is not sent, since `keep_last` prefers {one_line(max(each.kept))}, which another machine "
                "recorded. If that is of an earlier try, take it off with `uploader remove`, and apply again."
            )
            yield Problem("outnumbered", message + way_out, exit_code, min(unsent))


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
            *tree.recorded,
            *tree.disk.judged_paths(),
            *(file.path for file, _ in tree.disk.ignored),
        }
    message = "was not uploaded by the last run, and is no longer on disk."
    return [Problem("vanished", message, ExitCode.OK, path) for path in sorted(unfinished)]
