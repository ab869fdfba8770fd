"""`locate`: the repo, commit and URL of each file."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from uploader.commands.catalog import catalog_even_offline
from uploader.commands.common import RoundResult, collecting
from uploader.commands.defaults import RETRY_BUDGET, STALL_TIMEOUT
from uploader.errors import passed
from uploader.formats.resolved import UPLOADED, FileRow
from uploader.manifest.load import load_manifest
from uploader.manifest.scope import Scope
from uploader.paths import StrPath
from uploader.problems import ExitCode, Problem
from uploader.progress import Progress, Say
from uploader.remote.session import HubOptions
from uploader.verdict.conflicts import race

CONFLICTING = "conflict"


class Location(NamedTuple):
    """`url` is that of the file, its shard or its parts list, and None for a discarded file."""

    file: FileRow
    url: str | None


@dataclass(kw_only=True)
class LocateResult(RoundResult):
    files: list[Location] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"files": [file.to_json() | {"url": url} for file, url in self.files]}


def locate(
    manifest: StrPath,
    glob: str = "**",
    *,
    resolved: StrPath | None = None,
    sandbox: StrPath | None = None,
    retry_budget: float = RETRY_BUDGET,
    stall_timeout: float = STALL_TIMEOUT,
    say: Say | None = None,
) -> LocateResult:
    """Say where the records place the files that match a glob. A file in conflict shows every version."""
    result = LocateResult(manifest=str(manifest), rehearsal=sandbox is not None)
    with collecting(result), Progress(say) as progress:
        loaded = load_manifest(manifest)
        result.round, scope = loaded.round, Scope.of(loaded, only=glob)
        options = HubOptions(sandbox, retry_budget, stall_timeout)
        catalog = catalog_even_offline(result, loaded, resolved, options, progress)
        current = [entry for path, entry in catalog.entries.items() if path not in catalog.ties]
        rivals = [entry for path, tied in catalog.ties.items() for entry in tied if entry.path == path]
        rivals += catalog.ledger.rivals_aside() if catalog.ledger else []
        for entries, status in ((current, UPLOADED), (rivals, CONFLICTING)):
            for entry in (entry for entry in entries if scope.has_path(entry.path)):
                url = catalog.url(entry.repo, "resolve", entry.revision, entry.path_in_repo)
                result.files.append(Location(FileRow.uploaded(entry)._replace(status=status), url))
        result.files += [Location(row, None) for row in catalog.discards() if scope.has_path(row.path)]
        result.files.sort(key=lambda location: location.file.path)
        result.add(
            *catalog.damage, *(replace(race(t), path=p) for p, t in catalog.ties.items() if scope.has_path(p))
        )
        if not result.files:
            message = f"no recorded file matches {glob}. Globs are relative to the root, as in `**/*.json`."
            result.add(Problem("no-match", message, ExitCode.DISK))
    return passed(result)
