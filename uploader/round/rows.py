"""Turns the fates of a pass into the rows of the resolved manifest, keeping those it did not look at."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from uploader.disk.classify import LocalFile
from uploader.disk.walk import DiskFile
from uploader.formats.blobs import Repo
from uploader.formats.ledger import Ledger
from uploader.formats.record import Entry, Reroute
from uploader.formats.resolved import (
    DISCARDED,
    FAILED,
    IN_GIT,
    PENDING,
    UNDECLARED,
    UPLOADED,
    FileRow,
    Resolved,
    Rows,
)
from uploader.manifest.model import Discard, Ignore, InGit
from uploader.manifest.rules import Rules
from uploader.manifest.scope import Scope
from uploader.round.fates import Fate, Fates, State
from uploader.round.judge import Judgement, RoundState
from uploader.round.tree import is_in_scope

_MOST_IGNORED_NAMES = 1000


@dataclass
class PassLog:
    """What a pass did and learnt, besides the fates of its files.

    `judgement` is None where the pass did not get to read the records after its last commit.
    In the `rewritten` repos, the commits that earlier passes noted are gone.
    """

    commits: list[str] = field(default_factory=list)
    created: list[Repo] = field(default_factory=list)
    reroutes: set[Reroute] = field(default_factory=set)
    recorded_discards: dict[str, int] = field(default_factory=dict)
    rewritten: set[Repo] = field(default_factory=set)
    removed: list[str] = field(default_factory=list)
    slots_freed: int = 0
    judgement: Judgement | None = None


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
    disk, files = fates.disk, _rows(previous.files if previous else {}, rules, scope, fates, log)
    reroutes = sorted({*log.reroutes, *(previous.reroutes if previous else ())})
    ignored = previous.ignored if previous and (scope.is_narrow or disk.is_unseen) else _ignored(disk.ignored)
    manifest, state = rules.manifest, previous.state if previous else None
    if log.judgement:
        state = None if log.judgement.state is RoundState.UNKNOWN else log.judgement.state.value
    is_complete = has_passed and log.judgement is not None and log.judgement.passes
    resolved = Resolved(
        manifest.round,
        endpoint,
        manifest.sha256,
        is_complete,
        reroutes,
        ignored,
        Rows(files),
        state,
        dict(manifest.params),
    )
    # A pass over a part of the round leaves it complete only by changing nothing.
    return resolved if scope.name == "round" or resolved == previous else replace(resolved, complete=False)


def _rows(
    before: Mapping[str, FileRow], rules: Rules, scope: Scope, fates: Fates, log: PassLog
) -> dict[str, FileRow | Entry]:
    disk, were_compared = fates.disk, fates.earlier_rows is before and not log.rewritten

    def has_own_row(path: str) -> bool:
        return bool((fate := fates.get(path)) and (fate.file or fate.entry))

    def outlives_pass(row: FileRow) -> bool:
        if row.path_in_repo and log.judgement and log.judgement.round.ledger.has_removed(row.path):
            return False
        if disk.is_unseen or not is_in_scope(rules, scope, row.path):
            return True
        return (scope.settled or not fates.is_concluded) and (
            bool(row.path_in_repo) or row.status in (DISCARDED, IN_GIT)
        )

    files: dict[str, FileRow | Entry] = dict(before)
    unaccounted = len(before)
    for path, fate in fates.items():
        if fate.row and were_compared:
            unaccounted -= 1
            continue
        earlier = before.get(path)
        if fate.file and not fate.is_safe:
            files[path] = _unsafe_row(fate, fate.file, earlier)
        elif fate.entry and (earlier or fate.problem):
            files[path] = _placed_row(fate, fate.entry, None if path in fates.sent else earlier, log)
        elif fate.entry:
            files[path] = fate.entry
        else:
            continue
        unaccounted -= earlier is not None
    for path, row in before.items() if unaccounted else ():
        if not has_own_row(path) and not outlives_pass(row):
            del files[path]
    # Where two rows have one path, the later wins.
    for rows in (
        recorded_discard_rows(rules, log.recorded_discards),
        recorded_git_rows(
            rules, log.judgement.round.ledger if log.judgement and not scope.is_narrow else None
        ),
        (discard_row(file.path, file.size, rule) for file, rule in disk.discarded),
        (FileRow(file.path, UNDECLARED, size=file.size) for file in disk.undeclared),
        (FileRow(oddity.path, FAILED, error=oddity.message) for oddity in disk.oddities),
    ):
        files.update((row.path, row) for row in rows if not has_own_row(row.path))
    files.update((file.path, _git_row(file, fates)) for file, _ in disk.in_git)
    return files


def _unsafe_row(fate: Fate, item: LocalFile, earlier: FileRow | None) -> FileRow:
    path, artifact, size = item.file.path, item.artifact.name, item.file.size
    if fate.problem:
        return FileRow(path, FAILED, artifact, size, fate.sha256, error=fate.problem.message)
    if earlier and earlier.status == UPLOADED and not fate.hub_lacked_it:
        is_same = earlier.size == size and fate.sha256 in (None, earlier.sha256)
        if is_same and fate.state is not State.WAITING:
            return earlier
    return FileRow(path, PENDING, artifact, size, fate.sha256)


def _placed_row(fate: Fate, entry: Entry, earlier: FileRow | None, log: PassLog) -> FileRow | Entry:
    """A file that has not moved keeps its `earlier` commit, so that no new head changes its row."""
    kept = earlier if earlier and entry.repo not in log.rewritten and earlier.places(entry) else None
    if fate.problem:
        return (kept or FileRow.uploaded(entry))._replace(status=FAILED, error=fate.problem.message)
    return kept or entry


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
