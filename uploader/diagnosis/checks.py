"""One row of a diagnosis."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from uploader.problems import ExitCode, Problem
from uploader.text import without_secrets


@dataclass(frozen=True)
class Check:
    """One row of `doctor`.

    `status` is ok, warning, failed or skipped. `findings` give the cause and the fix.
    """

    name: str
    status: str
    detail: str
    findings: tuple[Problem, ...] = ()

    def to_json(self) -> dict[str, Any]:
        findings = [finding.to_json() for finding in self.findings]
        return {"name": self.name, "status": self.status, "detail": self.detail, "findings": findings}


def checked(name: str, detail: str, *findings: Problem) -> Check:
    """The row that follows from the findings. It is meant for bug reports, so it holds no secret."""
    status = "warning" if findings else "ok"
    if any(not finding.is_warning for finding in findings):
        status = "failed"
    safe = tuple(replace(finding, message=without_secrets(finding.message)) for finding in findings)
    return Check(name, status, without_secrets(detail), safe)


def skipped(name: str, why: str) -> Check:
    return Check(name, "skipped", without_secrets(why))


def warning(kind: str, message: str) -> Problem:
    return Problem(kind, message, ExitCode.OK)


def findings_of(checks: Iterable[Check]) -> list[Problem]:
    """Each once, although one cause may fail several checks."""
    return list(dict.fromkeys(finding for check in checks for finding in check.findings))
