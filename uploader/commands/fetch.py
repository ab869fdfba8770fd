"""`fetch`: get a round's files back, all of them or one."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from uploader.commands.catalog import local_resolved, read_catalog
from uploader.commands.common import HubResult, RoundResult, collecting
from uploader.commands.defaults import RETRY_BUDGET, STALL_TIMEOUT
from uploader.disk.cache import state_folder
from uploader.disk.destination import Destination
from uploader.errors import passed, usage_error
from uploader.formats.record import Entry
from uploader.manifest.globs import escape
from uploader.manifest.load import load_manifest
from uploader.manifest.scope import Names, Scope
from uploader.paths import StrPath
from uploader.problems import ExitCode
from uploader.progress import Progress, Say
from uploader.remote.restore import Restored, Restorer
from uploader.remote.session import HubOptions, open_session
from uploader.verdict.conflicts import race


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
    folder = Path(to).expanduser()
    if not os.fspath(to) or (folder.exists() and not folder.is_dir()):
        raise usage_error("--to has to be a folder, which need not exist yet.")
    return Destination(folder, overwrite=overwrite)


def fetch(
    manifest: StrPath,
    to: StrPath,
    *,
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
    result = FetchResult(manifest=str(manifest), rehearsal=sandbox is not None)
    with collecting(result):
        destination = destination_at(to, overwrite)
        result.to = destination.folder
        options = HubOptions(sandbox, retry_budget, stall_timeout)
        _download(
            result, only, artifact, resolved, options, say, lambda r, entries: r.restore(entries, destination)
        )
    return passed(result)


def fetch_file(
    manifest: StrPath,
    path: StrPath,
    *,
    to: StrPath | None = None,
    sandbox: StrPath | None = None,
    retry_budget: float = RETRY_BUDGET,
    stall_timeout: float = STALL_TIMEOUT,
    say: Say | None = None,
) -> Path:
    """The local path of one file of a round, checked by hash. Without `to`, it is kept in the cache."""
    result = FetchResult(manifest=str(manifest), rehearsal=sandbox is not None)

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
        _download(
            result,
            escape(os.fspath(path)),
            (),
            None,
            HubOptions(sandbox, retry_budget, stall_timeout),
            say,
            restore,
        )
    return Path(passed(result).to or "") / path


def read_file(
    manifest: StrPath,
    path: StrPath,
    *,
    sandbox: StrPath | None = None,
    retry_budget: float = RETRY_BUDGET,
    stall_timeout: float = STALL_TIMEOUT,
    say: Say | None = None,
) -> bytes:
    """The bytes of one file of a round, checked by hash."""
    result = FetchResult(manifest=str(manifest), rehearsal=sandbox is not None)
    contents: list[bytes | None] = []
    with collecting(result):
        options = HubOptions(sandbox, retry_budget, stall_timeout)
        _download(
            result,
            escape(os.fspath(path)),
            (),
            None,
            options,
            say,
            lambda r, entries: contents.extend(map(r.read, entries)),
        )
    passed(result)
    return next(content for content in contents if content is not None)


def _download(
    result: FetchResult,
    only: Names,
    artifact: Names,
    resolved: StrPath | None,
    options: HubOptions,
    say: Say | None,
    get: Callable[[Restorer, list[Entry]], None],
) -> None:
    manifest = load_manifest(result.manifest)
    result.round, scope = manifest.round, Scope.of(manifest, only, artifact)
    with Progress(say) as progress, open_session(options, progress, manifest, state_folder()) as session:
        catalog, remote = read_catalog(session, manifest, local_resolved(result, manifest, resolved, options))
        tree = catalog.tree(scope)
        chosen = dict(tree.recorded)
        result.add(*catalog.damage, *tree.aside_warnings(), *tree.unmatched())
        result.add(
            *(replace(race(tied), path=path) for path, tied in catalog.ties.items() if chosen.pop(path, None))
        )
        if not scope.is_narrow:
            result.add(*(replace(problem, exit_code=ExitCode.OK) for problem in tree.missing()))
        restorer = Restorer(session.hub, progress)
        try:
            get(restorer, sorted(chosen.values(), key=lambda entry: entry.path))
            # Where history was squashed, the head may still have the bytes.
            unavailable = restorer.restored.unavailable
            if at_head := [held for _, held in remote.check(chosen[path] for path in unavailable) if held]:
                for entry in at_head:
                    del unavailable[entry.path]
                get(restorer, at_head)
        finally:
            result.note(restorer.restored)
