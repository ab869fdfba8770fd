"""`check`: lints manifests, with no network, token or outputs."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from uploader.authoring.clashes import find_clashes
from uploader.authoring.input_lints import input_problems
from uploader.authoring.lint import lint
from uploader.authoring.resolved_check import check_resolved
from uploader.errors import Result, UploaderError, passed, usage_error
from uploader.manifest.globs import GlobError, GlobSet
from uploader.manifest.load import Loader, ManifestSource, source_name
from uploader.manifest.model import Manifest
from uploader.manifest.params import Params, as_text, unknown_parameter
from uploader.manifest.search import find_manifests
from uploader.problems import ExitCode, Problem


@dataclass(kw_only=True)
class CheckResult(Result):
    """The manifests that were checked.

    `defaults` are the files that were named, have no round, and are only meant to be extended.
    """

    manifests: list[str] = field(default_factory=list)
    defaults: list[str] = field(default_factory=list)

    def _is_a_proof(self) -> bool:
        return True

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"manifests": self.manifests, "defaults": self.defaults}


def check(
    paths: ManifestSource | Iterable[ManifestSource] = (".",),
    *,
    strict: bool = False,
    require_manifest: bool = False,
    plan_glob: str = "plan.md",
    params: Params | None = None,
) -> CheckResult:
    """Check each manifest named, and each artifacts.yaml below a folder. With `strict`, warnings fail too.

    No parameter needs a value. Those in `params` are set in the manifests that declare them.
    """
    sources = [paths] if isinstance(paths, str | os.PathLike | Mapping) else list(paths)
    if not sources:
        raise usage_error("no path to check; name a manifest or a folder")
    names = [os.fspath(source) for source in sources if not isinstance(source, Mapping)]
    found = find_manifests(names, _plans(plan_glob) if require_manifest else None)
    mappings = [source for source in sources if isinstance(source, Mapping)]
    given, findings = as_text(params), found.problems
    result, loader, loaded = CheckResult(), Loader(), []
    for source in (*found.manifests, *mappings):
        try:
            manifest = loader.load_one_of_many(source, given, allow_defaults=True)
        except UploaderError as error:
            result.manifests.append(source_name(source))
            findings += error.problems
            continue
        loaded.append(manifest)
        findings += [*lint(manifest), *_resolved_findings(manifest)]
        (result.manifests if manifest.round else result.defaults).append(source_name(source))
    if len(loaded) == len(found.manifests) + len(mappings):
        declared = sorted({parameter.name for manifest in loaded for parameter in manifest.parameters})
        findings += [unknown_parameter(name, declared) for name in given if name not in declared]
    findings += find_clashes([manifest for manifest in loaded if manifest.round])
    findings += input_problems([manifest for manifest in loaded if manifest.round])
    # What is wrong in a file that many manifests extend is said once.
    for finding in dict.fromkeys(findings):
        result.add(replace(finding, exit_code=ExitCode.INVALID) if strict and finding.is_warning else finding)
    return passed(result)


def _resolved_findings(manifest: Manifest) -> list[Problem]:
    """A manifest with unset parameters has a resolved manifest for each of its rounds."""
    if manifest.path is None or not manifest.round:
        return []
    if not manifest.unset:
        return check_resolved(manifest)
    rounds = (manifest.round_of_resolved(file.name) for file in sorted(manifest.folder.glob("*.json")))
    fitting = (name for name in rounds if name and manifest.values_that_fit(name))
    return [finding for name in fitting for finding in check_resolved(replace(manifest, round=name))]


def _plans(glob: str) -> GlobSet:
    try:
        return GlobSet([glob if "/" in glob else f"**/{glob}"])
    except GlobError as error:
        raise usage_error(f"--plan-glob: {error}") from None
