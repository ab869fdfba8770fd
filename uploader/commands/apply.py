"""`apply`: upload a round, prove that it is on the Hub, and write the resolved manifest."""

import socket
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from uploader.commands.common import (
    Verdict,
    collecting,
    resolved_file_of,
    root_of,
    take_literally,
)
from uploader.commands.defaults import RETRY_BUDGET, STALL_TIMEOUT
from uploader.disk.cache import state_folder
from uploader.disk.lock import RoundLock
from uploader.disk.outputs import Outputs
from uploader.disk.resolved_file import ResolvedFile
from uploader.disk.suggestion import suggested_rule
from uploader.errors import UploaderError, passed, usage_error
from uploader.formats.blobs import Repo
from uploader.formats.record import Reroute
from uploader.formats.resolved import FileRow, NewerResolved, Resolved
from uploader.idle.alerts import notify
from uploader.idle.monitor import IdleMonitor
from uploader.idle.spell import IdleSettings
from uploader.manifest.load import ManifestSource, load_manifest, source_name
from uploader.manifest.params import Params
from uploader.manifest.scope import Names, Scope
from uploader.manifest.variables import RootOverride
from uploader.paths import StrPath
from uploader.problems import ExitCode
from uploader.progress import Progress, Say
from uploader.remote.session import HubOptions, Session, open_session
from uploader.text import counted
from uploader.upload.run import ApplyOptions, run_pass
from uploader.verdict.fates import Fates, State
from uploader.verdict.rows import PassLog, resolved_after
from uploader.verdict.tree import recorded_files


@dataclass(kw_only=True)
class ApplyResult(Verdict):
    """`files` are the rows of the resolved manifest, by path. The other fields tell what this run did."""

    resolved: Path | None = None
    complete: bool = False
    files: dict[str, FileRow] = field(default_factory=dict, repr=False)
    sent_files: int = 0
    sent_bytes: int = 0
    commits: int = 0
    created: list[Repo] = field(default_factory=list)
    reroutes: list[Reroute] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list, repr=False)
    removed: list[str] = field(default_factory=list, repr=False)
    slots_freed: int = 0

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {
            "resolved": self.resolved and str(self.resolved),
            "complete": self.complete,
            "sent_files": self.sent_files,
            "sent_bytes": self.sent_bytes,
            "commits": self.commits,
            "created": [repo._asdict() for repo in self.created],
            "reroutes": [reroute.to_json() for reroute in self.reroutes],
            "deleted": self.deleted,
            "removed": self.removed,
            "slots_freed": self.slots_freed,
        }


def apply(
    manifest: ManifestSource,
    *,
    params: Params | None = None,
    root: RootOverride = None,
    resolved: StrPath | None = None,
    only: Names = (),
    artifact: Names = (),
    partial: bool = False,
    require: Names = (),
    keep_going: bool = False,
    overwrite: bool = False,
    delete: bool = False,
    sandbox: StrPath | None = None,
    retry_budget: float = RETRY_BUDGET,
    stall_timeout: float = STALL_TIMEOUT,
    interval: float = IdleSettings.interval,
    idle_after: float = IdleSettings.idle_after,
    min_gpus: int = IdleSettings.min_gpus,
    gpu_price: float | None = None,
    notify_cmd: str | None = None,
    say: Say | None = None,
) -> ApplyResult:
    """Upload a round and prove that it is on the Hub. If this returns, every file in scope is safe."""
    result = ApplyResult(manifest=source_name(manifest), rehearsal=sandbox is not None)
    with collecting(result), Progress(say) as progress:
        idle = IdleSettings(interval, idle_after, min_gpus, gpu_price, notify_cmd)
        with collecting(result), ExitStack() as stack:
            options = HubOptions(sandbox, retry_budget, stall_timeout)
            if delete and sandbox is not None:
                raise usage_error("a rehearsal deletes nothing. Drop --delete, or drop --sandbox.")
            loaded = load_manifest(manifest, params)
            scope = Scope.of(loaded, only, artifact, partial, require)
            result.round, result.scope = loaded.round, scope.name
            resolved_file = resolved_file_of(loaded, resolved, options, options.endpoint)
            outputs = Outputs(
                loaded,
                root_of(loaded, root),
                scope,
                resolved_file.path,
                options.sandbox_folder,
                stall_timeout,
            )
            take_literally(outputs, lambda: recorded_files(outputs.rules, None, resolved_file.load()))
            stack.enter_context(
                IdleMonitor(idle, phase=lambda: "upload", remaining=progress.left_to_upload, say=progress.say)
            )
            session = stack.enter_context(
                open_session(options, progress, result, loaded, state_folder(outputs.roots))
            )
            make_pass(result, session, outputs, resolved_file, ApplyOptions(keep_going, overwrite, delete))
        if result.problems and result.exit_code is not ExitCode.USAGE:
            notify(_failure_message(result), notify_cmd, say=progress.say)
    return passed(result)


def make_pass(
    result: ApplyResult,
    session: Session,
    outputs: Outputs,
    resolved_file: ResolvedFile,
    options: ApplyOptions,
) -> None:
    """Run one pass, and put its outcome into `result` and the resolved manifest, however it ends."""
    resolved_file.load()
    if isinstance(resolved_file.damage, NewerResolved):
        raise UploaderError.of(resolved_file.damage_problem())
    fates, log, progress = Fates(), PassLog(), session.progress
    try:
        with collecting(result):
            run_pass(session, outputs, resolved_file, options, fates, log)
    except BaseException:
        # Transfers must not go on, nor fates change, while they are written down.
        session.hub.connection.close()
        raise
    finally:
        result.add(*fates.problems(was_cut_short=bool(result.problems)))
        progress.stage("writing the resolved manifest")
        with RoundLock(state_folder(outputs.roots), str(resolved_file.path), 0, progress.say).held():
            _write_down(result, outputs, resolved_file, fates, log, session.hub.endpoint)


def _write_down(
    result: ApplyResult,
    outputs: Outputs,
    resolved_file: ResolvedFile,
    fates: Fates,
    log: PassLog,
    endpoint: str,
) -> None:
    def change(previous: Resolved | None) -> Resolved:
        resolved = resolved_after(
            previous, outputs.rules, outputs.scope, fates, log, endpoint, has_passed=not result.problems
        )
        result.files, result.complete, result.reroutes = resolved.files, resolved.complete, resolved.reroutes
        return resolved

    result.add(*resolved_file.update(change))
    result.resolved, result.complete = resolved_file.path, result.complete and not result.problems
    result.state = log.standing.state.value if log.standing else None
    result.removed, result.slots_freed = sorted(log.removed), log.slots_freed
    result.disk, result.matched = fates.counts()
    result.sent_files, result.sent_bytes = len(fates.sent), sum(list(fates.sent.values()))
    result.commits, result.created = len(log.commits), log.created
    result.deleted = [item.path for item in fates.files_in(State.DELETED)]
    result.suggested_rule = suggested_rule(outputs.rules.manifest, fates.disk)


def _failure_message(result: ApplyResult) -> str:
    rehearsal = "rehearsal of " if result.rehearsal else ""
    return (
        f"{rehearsal}uploader apply failed on {socket.gethostname()} for {result.round or result.manifest}: "
        f"exit {result.exit_code:d}, {counted(len(result.problems), 'problem')}. Do not delete the pod. "
        f"{next(p for p in result.problems if p.exit_code is result.exit_code)}"
    )
