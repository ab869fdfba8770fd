"""`locate`: the repo, commit and URL of each file."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from uploader.commands.catalog import Catalog, with_catalog
from uploader.commands.common import RoundResult, collecting
from uploader.commands.defaults import RETRY_BUDGET, STALL_TIMEOUT
from uploader.errors import passed
from uploader.formats.resolved import UPLOADED, FileRow
from uploader.manifest.load import ManifestSource, load_manifest, source_name
from uploader.manifest.params import Params
from uploader.manifest.scope import Scope
from uploader.paths import StrPath
from uploader.problems import ExitCode, Problem
from uploader.progress import Progress, Say
from uploader.remote.session import HubOptions

CONFLICTING = "conflict"


class Location(NamedTuple):
    """`url` is that of the file, its shard or its parts list, and None for one not on the Hub."""

    file: FileRow
    url: str | None


@dataclass(kw_only=True)
class LocateResult(RoundResult):
    files: list[Location] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"files": [file.to_json() | {"url": url} for file, url in self.files]}


def locate(
    manifest: ManifestSource,
    glob: str = "**",
    *,
    params: Params | None = None,
    resolved: StrPath | None = None,
    sandbox: StrPath | None = None,
    retry_budget: float = RETRY_BUDGET,
    stall_timeout: float = STALL_TIMEOUT,
    say: Say | None = None,
) -> LocateResult:
    """Say where the records place the files that match a glob. A file in conflict shows every version."""
    result = LocateResult(manifest=source_name(manifest), rehearsal=sandbox is not None)
    with collecting(result), Progress(say) as progress:
        loaded = load_manifest(manifest, params)
        result.round, scope = loaded.round, Scope.of(loaded, only=glob)
        options = HubOptions(sandbox, retry_budget, stall_timeout)
        with_catalog(
            result, loaded, resolved, options, progress, lambda catalog: _find(result, catalog, scope)
        )
        if not result.files:
            message = f"no recorded file matches {glob}. Globs are relative to the root, as in `**/*.json`."
            result.add(Problem("no-match", message, ExitCode.DISK))
    return passed(result)


def _find(result: LocateResult, catalog: Catalog, scope: Scope) -> None:
    tree = catalog.tree(scope)
    scope, ties = tree.scope, {path: tied for path, tied in catalog.ties.items() if path in tree.recorded}
    current = [entry for path, entry in tree.recorded.items() if path not in ties]
    rivals = [entry for path, tied in ties.items() for entry in tied if entry.path == path]
    rivals += catalog.ledger.rivals_aside() if catalog.ledger else []
    for entries, status in ((current, UPLOADED), (rivals, CONFLICTING)):
        for entry in (entry for entry in entries if scope.has_path(entry.path)):
            url = catalog.url(entry.repo, "resolve", entry.revision, entry.path_in_repo)
            result.files.append(Location(FileRow.uploaded(entry)._replace(status=status), url))
    result.files += [
        Location(row, None) for row in (*catalog.discards(), *catalog.in_git()) if scope.has_path(row.path)
    ]
    result.files.sort(key=lambda location: location.file.path)
    result.add(*catalog.damage, *tree.races())
