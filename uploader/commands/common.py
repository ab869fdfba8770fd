"""What the commands on one round share: their result, their paths, and how a failure ends them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uploader.errors import Interrupted, Result, UploaderError, usage_error
from uploader.hub.failures import HubFailure
from uploader.manifest.model import Manifest
from uploader.manifest.variables import resolve_root
from uploader.paths import StrPath
from uploader.problems import ExitCode, Problem


@dataclass(kw_only=True)
class HubResult(Result):
    """With `rehearsal`, the command ran against a sandbox and says nothing about the real Hub."""

    rehearsal: bool = False

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"rehearsal": self.rehearsal}


@dataclass(kw_only=True)
class RoundResult(HubResult):
    manifest: str
    round: str | None = None

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"manifest": self.manifest, "round": self.round}


@dataclass(kw_only=True)
class Verdict(RoundResult):
    """`disk` counts the files in scope that are not ignored, and `matched` those that are accounted for.

    `suggested_rule` is YAML that declares the undeclared files.
    """

    scope: str = "round"
    disk: int = 0
    matched: int = 0
    suggested_rule: str | None = None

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


def root_of(manifest: Manifest, override: StrPath | None) -> Path:
    if override is None:
        return resolve_root(manifest)
    if not os.fspath(override):
        raise usage_error("--root is empty. Give it the folder that holds the outputs.")
    return Path(os.path.abspath(os.path.expanduser(override)))


def root_if_known(manifest: Manifest, override: StrPath | None) -> tuple[Path | None, str]:
    """For a machine that may have only the manifest: the root, or why there is none."""
    try:
        return root_of(manifest, override), ""
    except UploaderError as error:
        if override is not None:
            raise
        return None, error.problems[0].message


def root_spellings(root: Path | None, override: StrPath | None) -> list[str]:
    """The ways in which a listing may name the root."""
    if root is None:
        return []
    given = [] if override is None else [os.fspath(override)]
    return list(dict.fromkeys([str(root), os.path.realpath(root), *given, os.path.relpath(root)]))


def resolved_path(manifest: Manifest, override: StrPath | None, sandbox: Path | None = None) -> Path:
    if override is None:
        return sandbox / f"{manifest.round}.resolved.json" if sandbox else manifest.resolved_path
    path = Path(os.path.abspath(os.path.expanduser(override)))
    if sandbox and not path.resolve().is_relative_to(sandbox.resolve()):
        raise usage_error(
            "a rehearsal keeps its resolved manifest in the sandbox. Drop --resolved, or point it there."
        )
    if (path.exists() and not path.is_file()) or path.resolve() in map(Path.resolve, manifest.sources):
        raise usage_error(
            f"--resolved {path} is a manifest, a folder or a device. Give it a file of its own."
        )
    return path
