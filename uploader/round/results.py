"""What the results of commands on a round share, and how a failure ends one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from uploader.errors import Interrupted, Result, UploaderError
from uploader.hub.failures import HubFailure
from uploader.problems import ExitCode, Problem


@dataclass(kw_only=True)
class HubResult(Result):
    """The result of a command that may ask the Hub.

    With `rehearsal`, the command ran against a sandbox and says nothing about the real Hub.
    """

    rehearsal: bool = False

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"rehearsal": self.rehearsal}


@dataclass(kw_only=True)
class RoundResult(HubResult):
    """The result of a command on one round.

    `state` is the round's on the Hub, and None where the command did not get to read it.
    """

    manifest: str
    round: str | None = None
    state: str | None = None

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"manifest": self.manifest, "round": self.round, "state": self.state}


@dataclass(kw_only=True)
class Verdict(RoundResult):
    """The result of a command that judges a round's files: `plan`, `apply`, `run` or `verify`.

    `disk` counts the files in scope that are not ignored, and `matched` those that are accounted for.
    `suggested_rule` is YAML that declares the undeclared files.
    """

    scope: str = "round"
    disk: int = 0
    matched: int = 0
    suggested_rule: str | None = None

    def _is_a_proof(self) -> bool:
        return True

    def to_json(self) -> dict[str, Any]:
        counts = {"verdict": self.verdict, "disk": self.disk, "matched": self.matched, "scope": self.scope}
        return counts | super().to_json() | {"suggested_rule": self.suggested_rule}


@contextmanager
def collecting(result: Result) -> Iterator[None]:
    """Turn whatever ends a command early into problems of its result."""
    try:
        yield
    except UploaderError as error:
        result.add(*error.result.problems, *error.result.warnings)
    except HubFailure as failure:
        result.add(failure.problem())
    except KeyboardInterrupt as interrupt:
        code = interrupt.exit_code if isinstance(interrupt, Interrupted) else ExitCode.SIGINT
        if result.exit_code != code:
            result.add(Problem("interrupted", "interrupted. Run the same command again to finish.", code))
        raise Interrupted(code, result) from None
