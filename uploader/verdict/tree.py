"""A round as one tree: the files on this disk together with those that its records name."""

from collections.abc import Iterator

from uploader.disk.classify import ClassifiedTree
from uploader.formats.ledger import Ledger
from uploader.formats.resolved import Resolved
from uploader.manifest.rules import Rules
from uploader.manifest.scope import Scope
from uploader.problems import ExitCode, Problem
from uploader.verdict.missing import missing_problems

NO_RECORDS = Problem(
    "no-records",
    "the Hub has no records of this round. Check its name, its repos and the token, or run `uploader apply`.",
    ExitCode.HUB_MISMATCH,
)


class RoundTree:
    """`recorded` has the files in scope that are recorded as uploaded, and `elsewhere` those not on disk.

    The Hub's records come first; the resolved manifest speaks only of what they do not know.
    """

    def __init__(
        self,
        rules: Rules,
        scope: Scope,
        disk: ClassifiedTree,
        ledger: Ledger | None,
        resolved: Resolved | None,
    ) -> None:
        self.rules, self.scope, self.disk, self.ledger = rules, scope, disk, ledger
        recorded = dict(ledger.current) if ledger else {}
        artifacts = {artifact.name: artifact for artifact in rules.manifest.artifacts}
        for row in resolved.claims() if resolved else ():
            if not (ledger and ledger.knows(row.path)):
                artifact = artifacts.get(row.artifact or "") or rules.declaring(row.path)
                recorded[row.path] = row.as_claim(artifact.path_in_repo(row.path) if artifact else row.path)
        if scope.is_narrow:
            recorded = {path: entry for path, entry in recorded.items() if scope.has(path, entry.artifact)}
        on_disk = disk.judged_paths() if recorded else set()
        self.recorded = recorded
        self.elsewhere = {path: entry for path, entry in recorded.items() if path not in on_disk}

    def missing(self) -> list[Problem]:
        return missing_problems(self.rules, self.scope, self.disk, self.elsewhere)

    def unmatched(self) -> list[Problem]:
        return self.scope.unmatched(lambda: [*self.disk.judged_paths(), *self.elsewhere])

    def aside_warnings(self) -> Iterator[Problem]:
        for entry in self.ledger.rivals_aside() if self.ledger else ():
            if self.scope.has(entry.path, entry.artifact):
                message = (
                    f"a run had other bytes for it, which are kept at {entry.path_in_repo} in "
                    f"{entry.repo.id}."
                )
                yield Problem("stored-aside", message, ExitCode.OK, entry.path)
