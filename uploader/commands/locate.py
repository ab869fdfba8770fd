"""`locate`: the repo, commit and URL of each file, in one round or in a folder of manifests."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from uploader.commands.defaults import RETRY_BUDGET, STALL_TIMEOUT
from uploader.disk.state import state_folder
from uploader.errors import passed
from uploader.formats.record import Entry
from uploader.formats.resolved import UPLOADED, FileRow
from uploader.manifest.load import ManifestSource, source_name
from uploader.manifest.model import Manifest
from uploader.manifest.params import Params
from uploader.manifest.readable import load_readable
from uploader.manifest.rules import Rules
from uploader.manifest.scope import Scope
from uploader.paths import StrPath
from uploader.problems import ExitCode, Problem
from uploader.progress import Progress, Say
from uploader.reading.catalog import Catalog, with_catalog
from uploader.remote.round import RemoteRound
from uploader.remote.session import HubOptions, Session, open_session
from uploader.round.fleet import Fleet, manifests_below, refuse_for
from uploader.round.results import RoundResult, collecting
from uploader.round.tree import is_among
from uploader.text import one_line

CONFLICTING = "conflict"

_SHA256 = re.compile(r"[0-9a-fA-F]{64}")


@dataclass(frozen=True)
class Location:
    """`url` is that of the file, its shard or its parts list, and None for a file that is not on the Hub."""

    round: str
    file: FileRow
    url: str | None


@dataclass(kw_only=True)
class LocateResult(RoundResult):
    """For a folder of manifests, `round` and `state` are None, and each file names its round."""

    files: list[Location] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        files = [each.file.to_json() | {"url": each.url, "round": each.round} for each in self.files]
        return super().to_json() | {"files": files}


class _Found(NamedTuple):
    files: list[Location]
    problems: list[Problem]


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
    """Say where the records place the files that match a glob. A file in conflict shows every version.

    The glob is matched with each file's path under the root and in its repo. It may also be a SHA-256.
    """
    result = LocateResult(manifest=source_name(manifest), rehearsal=sandbox is not None)
    with collecting(result), Progress(say) as progress:
        options = HubOptions(sandbox, retry_budget, stall_timeout)
        if found := manifests_below(manifest):
            refuse_for("a folder of manifests", resolved=resolved)
            with open_session(options, progress, result, None, state_folder()) as session:
                _locate_in_each(result, session, Fleet(found, params), glob)
        else:
            _locate_in_one(result, load_readable(manifest, params), glob, resolved, options, progress)
        if not result.files and not any(each.kind == "no-match" for each in result.problems):
            message = (
                f"no recorded file matches {glob}. A glob is relative to the root or to the repo, "
                "as in `**/*.json`; a SHA-256 has all 64 digits."
            )
            result.add(Problem("no-match", message, ExitCode.DISK))
    return passed(result)


def _locate_in_one(
    result: LocateResult,
    manifest: Manifest,
    glob: str,
    resolved: StrPath | None,
    options: HubOptions,
    progress: Progress,
) -> None:
    result.round, scope = manifest.round, Scope.of(manifest, only=glob)

    def use(catalog: Catalog) -> None:
        result.files, problems = _find(catalog, glob)
        result.add(*problems)
        if not result.files and catalog.remote:
            removed = catalog.remote.ledger.removed
            for path in filter(_matcher(manifest, glob, lambda path: is_among(path, removed)), removed):
                message = f"was removed from the round ({one_line(removed[path].reason)})."
                result.add(Problem("no-match", message, ExitCode.DISK, path))

    with_catalog(result, manifest, resolved, options, progress, use)
    if not result.files:
        scope.taking_literally(lambda path: False)  # It is no path, so it has to be a valid glob.


def _locate_in_each(result: LocateResult, session: Session, fleet: Fleet, glob: str) -> None:
    def search(own: Session, manifest: Manifest, remote: RemoteRound) -> _Found:
        rules = Rules(manifest)
        found = _find(Catalog(rules, own.hub.endpoint, None, remote), glob)
        if not any(location.url for location in found.files):
            return found
        # Asking for commits is slow, so only the rounds that have a match do.
        remote.pin()
        return _find(Catalog(rules, own.hub.endpoint, None, remote), glob)

    visits = fleet.visit(session, result, search)
    result.files = [location for visit in visits if visit.value for location in visit.value.files]
    for visit in visits:
        found = visit.value or _Found([], [])
        findings = [*visit.problems, *found.problems]
        # What could not be read fails the search only where that leaves it with no answer.
        if result.files and not found.files:
            findings = [replace(finding, exit_code=ExitCode.OK) for finding in findings]
        result.add(*visit.labelled(findings))


def _find(catalog: Catalog, glob: str) -> _Found:
    versions, rows = list(_versions(catalog)), [*catalog.discards(), *catalog.in_git()]

    def exists(path: str) -> bool:
        names = (name for entry, _ in versions for name in _names(entry))
        return is_among(path, names) or is_among(path, (row.path for row in rows))

    is_named = _matcher(catalog.rules.manifest, glob, exists)
    sha256 = glob.lower() if _SHA256.fullmatch(glob) else None
    name = catalog.rules.manifest.round
    files = [
        Location(name, row, None) for row in rows if is_named(row.path) or (sha256 and row.sha256 == sha256)
    ]
    matches = []
    for entry, status in versions:
        has_hash = sha256 and sha256 in (entry.sha256, *(blob.sha256 for blob in entry.blobs))
        if has_hash or any(map(is_named, _names(entry))):
            matches.append((entry, status))
    living = catalog.at_living_commits([entry for entry, _ in matches])
    for entry, (_, status) in zip(living, matches, strict=True):
        url = catalog.url(entry.repo, "resolve", entry.revision, entry.path_in_repo)
        files.append(Location(name, FileRow.uploaded(entry)._replace(status=status), url))
    files.sort(key=lambda location: location.file.path)
    tied = {location.file.path for location in files}.intersection(catalog.ties)
    problems = list(catalog.damage)
    if tied:
        problems += [race for race in catalog.tree().races() if race.path in tied]
    return _Found(files, problems)


def _matcher(manifest: Manifest, glob: str, exists: Callable[[str], bool]) -> Callable[[str], bool]:
    """A text that spells a path stands for just that. One that is no glob is a path already."""
    scope = Scope.of(manifest, only=glob)
    return (scope if scope.as_typed else scope.taking_literally(exists)).has_path


def _names(entry: Entry) -> Iterator[str]:
    """Its path under the root, the one that it has or would have in a repo, and its shard's or parts'."""
    yield entry.path
    yield entry.target
    if entry.span or entry.parts:
        yield from (blob.path for blob in entry.blobs)


def _versions(catalog: Catalog) -> Iterator[tuple[Entry, str]]:
    """Each version on the Hub that counts, with its status."""
    yield from ((entry, UPLOADED) for path, entry in catalog.entries.items() if path not in catalog.ties)
    for path, tied in catalog.ties.items():
        yield from ((entry, CONFLICTING) for entry in tied if entry.path == path)
    yield from ((entry, CONFLICTING) for entry in catalog.rivals_aside())
