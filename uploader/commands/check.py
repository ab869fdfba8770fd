"""`check`: lints manifests, with no network, token or outputs."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from uploader.authoring.clashes import find_clashes
from uploader.authoring.lint import lint
from uploader.authoring.resolved_check import check_resolved
from uploader.errors import Result, UploaderError, passed, usage_error
from uploader.manifest.globs import GlobError, GlobSet
from uploader.manifest.load import Loader
from uploader.manifest.search import search
from uploader.paths import StrPath
from uploader.problems import ExitCode, Problem


@dataclass(kw_only=True)
class CheckResult(Result):
    """`defaults` are the files that were named, have no round, and are only meant to be extended."""

    manifests: list[str] = field(default_factory=list)
    defaults: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"manifests": self.manifests, "defaults": self.defaults}


def check(
    paths: StrPath | Iterable[StrPath] = (".",),
    *,
    strict: bool = False,
    require_manifest: bool = False,
    plan_glob: str = "plan.md",
) -> CheckResult:
    """Check each file named, and each artifacts.yaml below a folder. With `strict`, warnings fail too."""
    names = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if not names:
        raise usage_error("no path to check; name a manifest or a folder")
    files, findings = _find(names, _plans(plan_glob) if require_manifest else GlobSet())
    result, loader, rounds = CheckResult(), Loader(), []
    for file in files:
        try:
            manifest = loader.load(file, allow_defaults=True)
        except UploaderError as error:
            result.manifests.append(file)
            findings += error.problems
            continue
        findings += lint(manifest)
        (result.manifests if manifest.round else result.defaults).append(file)
        if manifest.round:
            rounds.append(manifest)
            findings += check_resolved(manifest)
    # What is wrong in a file that many manifests extend is said once.
    for finding in dict.fromkeys(findings + find_clashes(rounds)):
        result.add(replace(finding, exit_code=ExitCode.INVALID) if strict else finding)
    return passed(result)


def _plans(glob: str) -> GlobSet:
    try:
        return GlobSet([glob if "/" in glob else f"**/{glob}"])
    except GlobError as error:
        raise usage_error(f"--plan-glob: {error}") from None


def _find(names: list[str], plans: GlobSet) -> tuple[list[str], list[Problem]]:
    files: dict[tuple[str, str], str] = {}
    problems: list[Problem] = []
    for name in names:
        found = search(name, plans) if os.path.isdir(name) else None
        problems += found.problems if found else []
        for file in found.manifests if found else [name]:
            folder, base = os.path.split(file)
            # A manifest that two paths lead to must not clash with itself.
            files.setdefault((os.path.realpath(folder), base), file)
    return list(files.values()), problems
