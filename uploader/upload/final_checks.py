"""The checks of `apply` that concern the round as a whole."""

import os
from collections import defaultdict

from uploader.disk.classify import LocalFile
from uploader.disk.outputs import Outputs
from uploader.disk.resolved_file import ResolvedFile
from uploader.formats.blobs import Repo
from uploader.formats.ledger import Ledger
from uploader.formats.record import Entry
from uploader.formats.resolved import FAILED, PENDING
from uploader.problems import ExitCode, Problem
from uploader.upload.tools import Tools
from uploader.verdict.claims import check_claims, claims_in, off_disk
from uploader.verdict.fates import conflict, race
from uploader.verdict.missing import missing_problems
from uploader.verdict.rows import Findings


class Judge:
    def __init__(
        self, tools: Tools, outputs: Outputs, resolved_file: ResolvedFile, findings: Findings
    ) -> None:
        self.missing: list[Problem] = []
        self._tools, self._outputs, self._resolved_file, self._findings = (
            tools,
            outputs,
            resolved_file,
            findings,
        )
        self._remote, self._delivery, self._scope = tools.remote, tools.delivery, outputs.scope
        self._elsewhere: dict[str, Entry] = {}

    def find_missing(self, ledger: Ledger | None) -> None:
        rules, disk = self._outputs.rules, self._findings.disk
        self._elsewhere = off_disk(claims_in(rules, self._scope, ledger, self._resolved_file.load()), disk)
        self.missing = missing_problems(rules, self._scope, disk, self._elsewhere)

    def unrecorded_claims(self) -> list[Entry]:
        """Files that the Hub holds and only the resolved manifest knows of, which dies with the pod."""
        claims = [claim for path, claim in self._elsewhere.items() if not self._remote.ledger.knows(path)]
        return [self._remote.with_hashes(held) for _, held in self._remote.check(claims) if held]

    def find_races(self) -> None:
        ledger = self._remote.ledger
        for path, entry in self._delivery.verified.items():
            current = ledger.current.get(path)
            if path in ledger.ties:
                self._delivery.fail(path, race(ledger.ties[path]))
            elif not ledger.knows(path):
                message = "its record was removed from the Hub during the run. Run the same command again."
                self._delivery.fail(path, Problem("not-on-hub", message, ExitCode.HUB_MISMATCH))
            elif not current or current.sha256 != entry.sha256:
                self._delivery.fail(path, conflict("another run has put other bytes in its place meanwhile"))

    def close(self) -> None:
        """After the last commit, and the last read of the records."""
        findings, ledger = self._findings, self._remote.ledger
        self._check_claims()
        findings.recorded_discards = {} if self._scope.is_narrow else ledger.discards
        self._delivery.reroutes.update(ledger.reroutes)
        # What a damaged record held is unknown, so the round cannot be called whole.
        damage = self._remote.records.damage(
            ExitCode.HUB_MISMATCH if self._scope.name == "round" else ExitCode.OK
        )
        unmatched = self._scope.unmatched(lambda: [*findings.disk.judged_paths(), *self._elsewhere])
        self._delivery.findings += damage + unmatched
        self._check_earlier_rows()
        self._walk_once_more()
        self._require_an_outcome_for_each()

    def _check_claims(self) -> None:
        self.find_missing(self._remote.ledger)
        self._findings.claims = check_claims(self._remote, self._outputs.rules, self._elsewhere)

    def _walk_once_more(self) -> None:
        disk, delivery = self._findings.disk, self._delivery
        self._tools.progress.stage("walking the root once more")
        for problem in self._outputs.changes_since(disk, self._tools.hasher, self._tools.watchdog):
            if problem.path not in delivery.failed:
                delivery.fail(problem.path or "", problem)
        if cleared := set(filter(self._was_cleared_by_another, disk.declared)):
            disk.declared = [item for item in disk.declared if item not in cleared]
            for item in cleared:
                del delivery.failed[item.path]
                delivery.verified.pop(item.path, None)
            self._check_claims()

    def _was_cleared_by_another(self, item: LocalFile) -> bool:
        """An `apply --delete` beside this one has uploaded the file and removed it."""
        problem = self._delivery.failed.get(item.file.path)
        if not problem or problem.kind != "changed" or item.path in self._delivery.unsent:
            return False
        recorded, digest = (
            self._remote.ledger.current.get(item.path),
            self._tools.hasher.digests.get(item.path),
        )
        is_same = (
            recorded and recorded.size == item.file.size and (not digest or digest.sha256 == recorded.sha256)
        )
        return bool(is_same) and not os.path.lexists(self._tools.hasher.local_path(item.path))

    def _require_an_outcome_for_each(self) -> None:
        """The net under all other checks: no file leaves a run without a proof or a reason."""
        delivery = self._delivery
        message = "was neither verified nor refused. This is a bug in uploader; run the same command again."
        for item in self._findings.disk.declared:
            has_outcome = item.file.path in delivery.verified or item.file.path in delivery.failed
            if not has_outcome and item.artifact.chain.key not in delivery.refused_chains:
                delivery.fail(item.path, Problem("bug", message, ExitCode.BUG))

    def _check_earlier_rows(self) -> None:
        previous, disk = self._resolved_file.load(), self._findings.disk
        noted: dict[Repo, dict[str, str]] = defaultdict(dict)
        unfinished = set()
        for row in previous.files.values() if previous else ():
            if entry := self._delivery.verified.get(row.path) or self._elsewhere.get(row.path):
                if row.revision and entry.repo.id == row.repo:
                    noted[entry.repo].setdefault(row.revision, row.path_in_repo or "")
            elif row.status in (PENDING, FAILED) and row.artifact and self._scope.has(row.path, row.artifact):
                unfinished.add(row.path)
        self._findings.rewritten = self._remote.rewritten(noted)
        if unfinished:
            unfinished -= disk.judged_paths() | {file.path for file, _ in disk.ignored}
        message = "was not uploaded by the last run, and is no longer on disk."
        self._delivery.findings += [
            Problem("vanished", message, ExitCode.OK, path) for path in sorted(unfinished)
        ]
