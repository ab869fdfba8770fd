"""`fetch`: get a round's files back, all of them or one."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from uploader.commands.catalog import local_resolved, read_catalog
from uploader.commands.common import HubResult, RoundResult, collecting, folder_argument
from uploader.commands.defaults import RETRY_BUDGET, STALL_TIMEOUT
from uploader.disk.cache import state_folder
from uploader.disk.destination import Destination
from uploader.errors import passed, usage_error
from uploader.formats.record import Entry
from uploader.manifest.globs import escape
from uploader.manifest.load import ManifestSource, load_manifest, source_name
from uploader.manifest.model import Manifest
from uploader.manifest.params import Params
from uploader.manifest.scope import Names, Scope
from uploader.paths import StrPath, to_os
from uploader.problems import ExitCode, Problem
from uploader.progress import Progress, Say
from uploader.remote.restore import Restored, Restorer
from uploader.remote.session import HubOptions, open_session
from uploader.text import one_line
from uploader.verdict.state import standing_of

Get = Callable[[Restorer, list[Entry]], None]


@dataclass(kw_only=True)
class RestoreResult(HubResult):
    """`written` files were downloaded, and `present` ones were there with the right bytes already."""

    to: Path | None = None
    written: list[str] = field(default_factory=list, repr=False)
    present: list[str] = field(default_factory=list, repr=False)
    written_bytes: int = 0

    def note(self, restored: Restored) -> None:
        self.written = sorted(entry.path for entry in restored.written)
        self.present = sorted(entry.path for entry in restored.present)
        self.written_bytes = sum(entry.size for entry in restored.written)
        self.add(*restored.problems, *restored.unavailable.values())

    def to_json(self) -> dict[str, Any]:
        files = {"written": self.written, "present": self.present, "written_bytes": self.written_bytes}
        return super().to_json() | {"to": self.to and str(self.to)} | files


@dataclass(kw_only=True)
class FetchResult(RestoreResult, RoundResult):
    pass


def destination_at(to: StrPath, overwrite: bool) -> Destination:
    return Destination(folder_argument("--to", to), overwrite=overwrite)


def fetch(
    manifest: ManifestSource,
    to: StrPath,
    *,
    params: Params | None = None,
    only: Names = (),
    artifact: Names = (),
    overwrite: bool = False,
    resolved: StrPath | None = None,
    sandbox: StrPath | None = None,
    retry_budget: float = RETRY_BUDGET,
    stall_timeout: float = STALL_TIMEOUT,
    say: Say | None = None,
) -> FetchResult:
    """Restore a round's layout under `to`, from the commits that its records name."""
    result = FetchResult(manifest=source_name(manifest), rehearsal=sandbox is not None)
    with collecting(result):
        destination = destination_at(to, overwrite)
        result.to = destination.folder
        options = HubOptions(sandbox, retry_budget, stall_timeout)
        loaded = load_manifest(manifest, params)
        scope = Scope.of(loaded, only, artifact)
        _download(
            result, loaded, scope, resolved, options, say, lambda r, entries: r.restore(entries, destination)
        )
    return passed(result)


def fetch_file(
    manifest: ManifestSource,
    path: StrPath,
    *,
    params: Params | None = None,
    to: StrPath | None = None,
    sandbox: StrPath | None = None,
    retry_budget: float = RETRY_BUDGET,
    stall_timeout: float = STALL_TIMEOUT,
    say: Say | None = None,
) -> Path:
    """The local path of one file of a round, checked by hash. Without `to`, it is kept in the cache."""
    result = FetchResult(manifest=source_name(manifest), rehearsal=sandbox is not None)

    def restore(restorer: Restorer, entries: list[Entry]) -> None:
        for entry in entries:
            # Each version has a folder of its own, so a path handed out earlier keeps its bytes.
            cached = Destination(
                state_folder() / "files" / hashlib.sha256(entry.sha256.encode()).hexdigest(), overwrite=True
            )
            destination = cached if to is None else destination_at(to, overwrite=False)
            result.to = destination.folder
            restorer.restore([entry], destination)

    with collecting(result):
        options = HubOptions(sandbox, retry_budget, stall_timeout)
        _download_one(result, load_manifest(manifest, params), path, options, say, restore)
    return Path(passed(result).to or "") / to_os(os.fspath(path))


def read_file(
    manifest: ManifestSource,
    path: StrPath,
    *,
    params: Params | None = None,
    sandbox: StrPath | None = None,
    retry_budget: float = RETRY_BUDGET,
    stall_timeout: float = STALL_TIMEOUT,
    say: Say | None = None,
) -> bytes:
    """The bytes of one file of a round, checked by hash."""
    result = FetchResult(manifest=source_name(manifest), rehearsal=sandbox is not None)
    contents: list[bytes | None] = []
    with collecting(result):
        options = HubOptions(sandbox, retry_budget, stall_timeout)
        loaded = load_manifest(manifest, params)
        _download_one(
            result, loaded, path, options, say, lambda r, entries: contents.extend(map(r.read, entries))
        )
    passed(result)
    return next(content for content in contents if content is not None)


def _download_one(
    result: FetchResult, manifest: Manifest, path: StrPath, options: HubOptions, say: Say | None, get: Get
) -> None:
    name = os.fspath(path).removeprefix("./")

    def get_the_file(restorer: Restorer, entries: list[Entry]) -> None:
        if any(entry.path != name for entry in entries):
            raise usage_error(
                f"{one_line(name)} is a folder. Name one of its files, or restore it with `fetch`."
            )
        get(restorer, entries)

    _download(
        result, manifest, Scope.of(manifest, escape(name)), None, options, say, get_the_file, is_strict=True
    )


def _download(
    result: FetchResult,
    manifest: Manifest,
    scope: Scope,
    resolved: StrPath | None,
    options: HubOptions,
    say: Say | None,
    get: Get,
    *,
    is_strict: bool = False,
) -> None:
    """Unless `is_strict`, the problems of a file that no artifact declares any more are warnings."""
    result.round = manifest.round
    with (
        Progress(say) as progress,
        open_session(options, progress, result, manifest, state_folder()) as session,
    ):
        catalog = read_catalog(result, session, manifest, local_resolved(result, manifest, resolved, options))
        remote, tree = session.round(manifest), catalog.tree(scope)
        standing = standing_of(remote, catalog.rules)
        if is_strict:
            tree.undeclared.clear()
        result.add(*catalog.damage, *tree.aside_warnings(), *tree.unmatched(), *tree.races())
        result.add(*tree.undeclared_warnings(), *standing.findings(failed=ExitCode.OK, open=ExitCode.OK))
        incomplete = [*tree.missing(is_closed=standing.closing is not None), *tree.collisions()]
        result.add(*(replace(problem, exit_code=ExitCode.OK) for problem in incomplete))
        chosen = {path: entry for path, entry in sorted(tree.recorded.items()) if path not in catalog.ties}
        restorer = Restorer(session.hub, progress)
        try:
            # Declared files go first, since one of the others may be in their way.
            get(restorer, [entry for path, entry in chosen.items() if path not in tree.undeclared])
            if undeclared := [entry for path, entry in chosen.items() if path in tree.undeclared]:
                get(restorer, undeclared)
            # Where history was squashed, the head may still have the bytes.
            unavailable, at_head = (
                restorer.restored.unavailable,
                {e.path: held for e, held in remote.check(chosen.values())},
            )
            if second_try := [held for path in list(unavailable) if (held := at_head[path])]:
                for entry in second_try:
                    del unavailable[entry.path]
                get(restorer, second_try)
            result.add(
                *(_not_at_head(chosen[p]) for p, held in at_head.items() if not held and p not in unavailable)
            )
        finally:
            result.note(restorer.restored)
            problems, result.problems = tree.excused(result.problems), []
            result.add(*problems)


def _not_at_head(entry: Entry) -> Problem:
    message = (
        f"is restored as it was recorded, but {entry.repo.id} now has other bytes at {entry.target}, "
        "or none. "
        "Run `uploader apply --overwrite` on the restored files to put it back."
    )
    return Problem("differs", message, ExitCode.OK, entry.path)
