"""The steps of `apply`, in the order that makes exit 0 safe."""

from collections import defaultdict
from dataclasses import replace

from uploader.disk.classify import BLOCKING_KINDS, ClassifiedTree
from uploader.disk.delete import delete_if_unchanged
from uploader.disk.outputs import Outputs
from uploader.disk.resolved_file import ResolvedFile
from uploader.disk.walk import Via
from uploader.problems import Problem
from uploader.text import one_line
from uploader.upload.courier import Courier
from uploader.upload.final_checks import Judge
from uploader.upload.intake import Intake, waves
from uploader.upload.tools import Tools
from uploader.verdict.rows import Findings

# A run that made no commit has raced with nobody, so what it read this recently stands.
_RECORDS_FRESH_SECONDS = 2.0


class Run:
    """`findings` is kept true at every moment, so that a run cut short can still record its progress."""

    def __init__(self, tools: Tools, outputs: Outputs, resolved_file: ResolvedFile) -> None:
        self.resolved_file, self.delivery = resolved_file, tools.delivery
        self.findings = Findings(
            outputs.rules, outputs.scope, ClassifiedTree(is_unseen=True), tools.hasher.digests, tools.delivery
        )
        self.deleted: list[str] = []
        self.is_finished = False
        self._tools, self._outputs, self._switches = tools, outputs, tools.switches
        self._judge = Judge(tools, outputs, resolved_file, self.findings)

    @property
    def problems(self) -> list[Problem]:
        claims = self.findings.claims.problems if self.findings.claims else []
        return [*self.delivery.findings, *self._judge.missing, *list(self.delivery.failed.values()), *claims]

    def carry_out(self) -> None:
        tools, remote = self._tools, self._tools.remote
        if not self._outputs_disk():
            return
        first, *later = waves(
            tools, [i for i in self.findings.disk.declared if i.file.path not in self.delivery.failed]
        )
        intake = Intake(tools, first)
        with tools.turn.held():
            remote.refresh()
            self._judge.find_missing(remote.ledger)
            if self._judge.missing and not self._switches.keep_going:
                return
            courier = Courier(tools, self.findings.disk.declared)
            for wave in later:
                courier.deliver(intake.cleared())
                intake = Intake(tools, wave)
            discards = (
                [] if self._outputs.scope.is_narrow else [file for file, _ in self.findings.disk.discarded]
            )
            courier.deliver(intake.cleared(), discards, self._judge.unrecorded_claims())
            tools.progress.stage("checking the round")
            if self.delivery.commits or self._switches.delete or remote.age > _RECORDS_FRESH_SECONDS:
                remote.refresh()
            self._judge.find_races()
            if self._switches.keep_going:
                self._store_conflicts_aside(courier)
            self._judge.close()
            if self._switches.delete:
                self._delete_verified()
        self.is_finished = True

    def _outputs_disk(self) -> bool:
        """False if nothing may be sent."""
        if absent := self._outputs.absent_root():
            self.delivery.findings.append(absent)
            return False
        self._tools.progress.stage("listing the root")
        disk = self.findings.disk = self._outputs.of_disk(self._tools.watchdog)
        declared = {item.file.path for item in disk.declared} if disk.problems else set()
        for problem in disk.problems:
            if problem.path and problem.path in declared and not problem.is_warning:
                self.delivery.fail(problem.path, problem)
            else:
                self.delivery.findings.append(problem)
        self._tools.hasher.recall([item.file for item in disk.declared])
        if self._switches.keep_going or not any(problem.kind in BLOCKING_KINDS for problem in disk.problems):
            self._tools.progress.stage("reading the round's records")
            return True
        self._judge.find_missing(None)
        return False

    def _store_conflicts_aside(self, courier: Courier) -> None:
        kinds: dict[str | None, set[str]] = defaultdict(set)
        for problem in self.problems:
            if not problem.is_warning:
                kinds[problem.path].add(problem.kind)
        in_conflict = {path for path, found in kinds.items() if found <= {"conflict", "collision"}}
        if items := [item for item in self.findings.disk.declared if item.file.path in in_conflict]:
            courier.store_aside(Intake(self._tools, items).cleared())
        for path, entry in self.delivery.stored_aside.items():
            problem = self.delivery.failed[path]
            note = f" This version is safe at {entry.path_in_repo} in {entry.repo.id}."
            self.delivery.failed[path] = replace(problem, message=problem.message + note)

    def _delete_verified(self) -> None:
        self._tools.progress.stage("deleting verified files")
        linked = self._outputs.link_targets(self._tools.watchdog)
        for item in self.findings.disk.declared:
            path = item.file.path
            if item.artifact.mutable or item.artifact.keep_local or path in self.delivery.failed:
                continue
            if item.file.via is not Via.DIRECT or path in linked:
                self._tools.progress.say(f"keeping {one_line(path)}: it is a link, or a link leads to it")
            elif path in self.delivery.verified:
                if problem := delete_if_unchanged(self._outputs.root, path, self._tools.hasher):
                    self.delivery.findings.append(problem)
                else:
                    self.deleted.append(path)
