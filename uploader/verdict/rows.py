"""Makes the resolved manifest from what a run found, keeping what it did not look at."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from uploader.disk.classify import ClassifiedTree, LocalFile
from uploader.disk.digest import Digest
from uploader.disk.walk import DiskFile
from uploader.formats.blobs import Repo
from uploader.formats.record import Entry
from uploader.formats.resolved import DISCARDED, FAILED, PENDING, UNDECLARED, UPLOADED, FileRow, Resolved
from uploader.manifest.model import Discard, Ignore
from uploader.manifest.rules import Rules
from uploader.manifest.scope import Scope
from uploader.verdict.claims import CheckedClaims
from uploader.verdict.fates import Delivery

_MOST_IGNORED_NAMES = 1000


@dataclass
class Findings:
    """`claims` is None where the run ended before it could check them.

    In the `rewritten` repos, the commits that earlier runs noted are gone.
    """

    rules: Rules
    scope: Scope
    disk: ClassifiedTree
    digests: dict[str, Digest]
    delivery: Delivery
    claims: CheckedClaims | None = None
    recorded_discards: dict[str, int] = field(default_factory=dict)
    rewritten: set[Repo] = field(default_factory=set)

    def resolved(self, previous: Resolved | None, endpoint: str, *, has_passed: bool) -> Resolved:
        manifest = self.rules.manifest
        before = previous.files if previous else {}
        files = {path: row for path, row in before.items() if self._outlives_run(row)}
        files.update((row.path, row) for row in self._rows(before))
        reroutes = sorted({*self.delivery.reroutes, *(previous.reroutes if previous else ())})
        keeps_ignored = previous is not None and (self.scope.is_narrow or self.disk.is_unseen)
        ignored = previous.ignored if previous and keeps_ignored else _ignored(self.disk.ignored)
        resolved = Resolved(manifest.round, endpoint, manifest.sha256, has_passed, reroutes, ignored, files)
        # A pass over a part of the round leaves it complete only by changing nothing.
        return (
            resolved
            if self.scope.name == "round" or resolved == previous
            else replace(resolved, complete=False)
        )

    def _outlives_run(self, row: FileRow) -> bool:
        if self.disk.is_unseen or not self.scope.has(row.path, row.artifact):
            return True
        return self.claims is None and (bool(row.path_in_repo) or row.status == DISCARDED)

    def _rows(self, before: dict[str, FileRow]) -> Iterator[FileRow]:
        """Where two rows have one path, the later wins."""
        yield from recorded_discard_rows(self.rules, self.recorded_discards)
        if self.claims:
            yield from (self._uploaded(entry, before.get(path)) for path, entry in self.claims.held.items())
            for path, (claim, problem) in self.claims.failed.items():
                row = self._uploaded(claim, before.get(path))
                yield row._replace(status=FAILED, error=problem.message)
        yield from (discard_row(file.path, file.size, rule) for file, rule in self.disk.discarded)
        yield from (FileRow(file.path, UNDECLARED, size=file.size) for file in self.disk.undeclared)
        yield from (FileRow(oddity.path, FAILED, error=oddity.message) for oddity in self.disk.oddities)
        yield from (self._declared(item, before.get(item.file.path)) for item in self.disk.declared)

    def _declared(self, item: LocalFile, earlier: FileRow | None) -> FileRow:
        path = item.file.path
        problem, entry = self.delivery.failed.get(path), self.delivery.verified.get(path)
        if entry and not problem:
            return self._uploaded(entry, earlier)
        sha256 = self.digests[path].sha256 if path in self.digests else None
        if problem:
            return FileRow(path, FAILED, item.artifact.name, item.file.size, sha256, error=problem.message)
        is_same = earlier and earlier.size == item.file.size and sha256 in (None, earlier.sha256)
        if earlier and earlier.status == UPLOADED and is_same and path not in self.delivery.unsent:
            return earlier
        return FileRow(path, PENDING, item.artifact.name, item.file.size, sha256)

    def _uploaded(self, entry: Entry, earlier: FileRow | None) -> FileRow:
        """A file that has not moved keeps its commit, so that the row does not change with every head."""
        row = FileRow.uploaded(entry)
        has_stayed = earlier and row[:7] == earlier[:7] and row[8:] == earlier[8:]
        is_settled = entry.path not in self.delivery.sent and entry.repo not in self.rewritten
        return earlier if earlier and has_stayed and is_settled else row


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
