"""The base of every command's result, and the one error that commands raise."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

from uploader.problems import ExitCode, Problem, worst
from uploader.text import printable


@dataclass(kw_only=True)
class Result:
    """What a command found and did. `problems` fail the command; `warnings` do not."""

    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    @property
    def exit_code(self) -> ExitCode:
        return worst(problem.exit_code for problem in self.problems)

    @property
    def verdict(self) -> str:
        if self.exit_code >= 128:
            return "INTERRUPTED"
        if self.problems:
            return "FAIL"
        return "PASS" if self._is_a_proof() else "OK"

    def _is_a_proof(self) -> bool:
        """Whether a result with no problem has proved what its command is for."""
        return False

    def add(self, *findings: Problem) -> None:
        for finding in findings:
            (self.warnings if finding.is_warning else self.problems).append(finding)

    def to_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "exit_code": int(self.exit_code),
            "problems": [problem.to_json() for problem in self.problems],
            "warnings": [warning.to_json() for warning in self.warnings],
        }


class UploaderError(Exception):
    """A command would exit non-zero. `result` holds all that it found and did."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    @classmethod
    def of(cls, *problems: Problem) -> "UploaderError":
        result = Result()
        result.add(*problems)
        return cls(result)

    @property
    def exit_code(self) -> ExitCode:
        return self.result.exit_code

    @property
    def problems(self) -> list[Problem]:
        return self.result.problems

    def __str__(self) -> str:
        lines = [str(problem) for problem in self.problems[:10]]
        if len(self.problems) > len(lines):
            lines.append(f"... and {len(self.problems) - len(lines):,} more in this error's `problems`")
        return printable("\n".join(lines))


class Interrupted(KeyboardInterrupt):
    """SIGHUP, SIGINT or SIGTERM ended a command. `result` holds what it had done by then."""

    def __init__(self, exit_code: ExitCode, result: Result | None = None) -> None:
        super().__init__()
        self.exit_code = exit_code
        self.result = result


class RoundWarning(UserWarning):
    """What is read is of a round that is not whole, or lacks the files whose home is git."""


def usage_error(message: str) -> UploaderError:
    return UploaderError.of(Problem("usage", message, ExitCode.USAGE))


R = TypeVar("R", bound=Result)


def passed(result: R) -> R:
    """Return a result that holds; raise one that does not, so that no caller can overlook it."""
    if result.problems:
        raise UploaderError(result)
    return result
