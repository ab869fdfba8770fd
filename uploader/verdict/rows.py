"""Turns the fates of a pass into the rows of the resolved manifest, keeping those it did not look at."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from uploader.disk.walk import DiskFile
from uploader.formats.blobs import Repo
from uploader.formats.ledger import Ledger
from uploader.formats.record import Reroute
from uploader.formats.resolved import (
    DISCARDED,
    FAILED,
    IN_GIT,
    PENDING,
    UNDECLARED,
    UPLOADED,
    FileRow,
    Resolved,
)
from uploader.manifest.model import Discard, Ignore, InGit
from uploader.manifest.rules import Rules
from uploader.manifest.scope import Scope
from uploader.verdict.fates import Fate, Fates, State
from uploader.verdict.state import RoundState, Standing
from uploader.verdict.tree import is_in_scope

_MOST_IGNORED_NAMES = 1000


@dataclass
class PassLog:
    """What a pass did and learnt, besides the fates of its files.

    `standing` is None where the pass did not get to read the records after its last commit.
    In the `rewritten` repos, the commits that earlier passes noted are gone.
    """

    commits: list[str] = field(default_factory=list)
    created: list[Repo] = field(default_factory=list)
    reroutes: set[Reroute] = field(default_factory=set)
    recorded_discards: dict[str, int] = field(default_factory=dict)
    rewritten: set[Repo] = field(default_factory=set)
    removed: list[str] = field(default_factory=list)
    slots_freed: int = 0
    standing: Standing | None = None


def resolved_after(
    previous: Resolved | None,
    rules: Rules,
    scope: Scope,
    fates: Fates,
    log: PassLog,
    endpoint: str,
    *,
    has_passed: bool,
) -> Resolved:
    disk, before = fates.disk, previous.files if previous else {}

    def outlives_pass(row: FileRow) -> bool:
        if row.path_in_repo and log.standing and log.standing.ledger.has_removed(row.path):
            return False
        if disk.is_unseen or not is_in_scope(rules, scope, row.path):
            return True
        return (scope.settled or not fates.is_concluded) and (
            bool(row.path_in_repo) or row.status in (DISCARDED, IN_GIT)
        )

    files = {path: row for path, row in before.items() if outlives_pass(row)}
    # Where two rows have one path, the later wins.
    for rows in (
        recorded_discard_rows(rules, log.recorded_discards),
        recorded_git_rows(rules, log.standing.ledger if log.standing and not scope.is_narrow else None),
        (discard_row(file.path, file.size, rule) for file, rule in disk.discarded),
        (FileRow(file.path, UNDECLARED, size=file.size) for file in disk.undeclared),
        (FileRow(oddity.path, FAILED, error=oddity.message) for oddity in disk.oddities),
        (
            _row(path, fate, before.get(path), path in fates.sent, log)
            for path, fate in fates.items()
            if fate.file or fate.entry
        ),
        (_git_row(file, fates) for file, _ in disk.in_git),
    ):
        files.update((row.path, row) for row in rows)
    reroutes = sorted({*log.reroutes, *(previous.reroutes if previous else ())})
    ignored = previous.ignored if previous and (scope.is_narrow or disk.is_unseen) else _ignored(disk.ignored)
    manifest, state = rules.manifest, previous.state if previous else None
    if log.standing:
        # Release 0.1.0 wrote no state, and its file stays as it is for as long as its round does.
        state = None if log.standing.state is RoundState.UNKNOWN else log.standing.state.value
    is_complete = has_passed and log.standing is not None and log.standing.passes
    resolved = Resolved(
        manifest.round,
        endpoint,
        manifest.sha256,
        is_complete,
        reroutes,
        ignored,
        files,
        state,
        dict(manifest.params),
    )
    # A pass over a part of the round leaves it complete only by changing nothing.
    return resolved if scope.name == "round" or resolved == previous else replace(resolved, complete=False)


def _row(path: str, fate: Fate, earlier: FileRow | None, was_sent: bool, log: PassLog) -> FileRow:
    error = fate.problem and fate.problem.message
    if fate.file and not fate.is_safe:
        artifact, size = fate.file.artifact.name, fate.file.file.size
        if error:
            return FileRow(path, FAILED, artifact, size, fate.sha256, error=error)
        is_same = (
            earlier
            and earlier.size == size
            and fate.sha256 in (None, earlier.sha256)
            and fate.state is not State.WAITING
        )
        if earlier and earlier.status == UPLOADED and is_same and not fate.hub_lacked_it:
            return earlier
        return FileRow(path, PENDING, artifact, size, fate.sha256)
    assert fate.entry
    row = FileRow.uploaded(fate.entry)
    # A file that has not moved keeps its commit, so that its row does not change with every head.
    is_settled = not was_sent and fate.entry.repo not in log.rewritten
    if earlier and is_settled and row._replace(revision=earlier.revision) == earlier:
        row = earlier
    return row._replace(status=FAILED, error=error) if error else row


def _git_row(file: DiskFile, fates: Fates) -> FileRow:
    fate, sha256 = fates.get(file.path), fates.sha256_of(file.path)
    if fate and fate.problem:
        return FileRow(file.path, FAILED, size=file.size, error=fate.problem.message)
    if file.path not in fates.git_revisions:
        return FileRow(file.path, PENDING, size=file.size)
    return FileRow(file.path, IN_GIT, size=file.size, sha256=sha256, revision=fates.git_revisions[file.path])


def recorded_git_rows(rules: Rules, ledger: Ledger | None) -> Iterator[FileRow]:
    for file in ledger.in_git.values() if ledger else ():
        if isinstance(rules.rule_on(file.path, lambda path: False).rule, InGit):
            yield FileRow(file.path, IN_GIT, size=file.size, sha256=file.sha256, revision=file.revision)


def discard_row(path: str, size: int, rule: Discard) -> FileRow:
    return FileRow(path, DISCARDED, size=size, reason=rule.reason, regen_recipe=rule.regen_recipe)


def recorded_discard_rows(rules: Rules, discards: dict[str, int]) -> Iterator[FileRow]:
    """Records hold no reasons, which may name local folders; the manifest has them."""
    for path, size in discards.items():
        if isinstance(rule := rules.rule_on(path, lambda path: True).rule, Discard):
            yield discard_row(path, size, rule)


def _ignored(files: list[tuple[DiskFile, Ignore]]) -> list[dict[str, Any]]:
    by_rule: dict[Ignore, list[DiskFile]] = defaultdict(list)
    for file, rule in files:
        by_rule[rule].append(file)
    return [
        {
            "reason": rule.reason,
            "files": len(members),
            "size": sum(file.size for file in members),
            "largest": [
                file.path for file in heapq.nlargest(_MOST_IGNORED_NAMES, members, key=lambda f: f.size)
            ],
        }
        for rule, members in by_rule.items()
    ]
