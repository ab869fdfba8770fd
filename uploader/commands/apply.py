"""`apply`: resolve, commit, verify, record."""

import shutil
import socket
import uuid
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from uploader.commands.common import Verdict, collecting, resolved_path, root_of
from uploader.commands.defaults import RETRY_BUDGET, STALL_TIMEOUT
from uploader.disk.cache import Cache, state_folder
from uploader.disk.hasher import Hasher
from uploader.disk.lock import RoundLock
from uploader.disk.outputs import Outputs
from uploader.disk.resolved_file import ResolvedFile
from uploader.disk.suggestion import suggested_rule
from uploader.disk.watchdog import Watchdog
from uploader.errors import UploaderError, passed, usage_error
from uploader.formats.blobs import Repo
from uploader.formats.record import Reroute
from uploader.formats.resolved import FileRow, NewerResolved, Resolved
from uploader.idle.alerts import notify
from uploader.idle.monitor import IdleMonitor
from uploader.idle.spell import IdleSettings
from uploader.manifest.load import load_manifest
from uploader.manifest.scope import Names, Scope
from uploader.paths import StrPath
from uploader.problems import ExitCode
from uploader.progress import Progress, Say
from uploader.remote.round import RemoteRound
from uploader.remote.session import HubOptions, open_hub
from uploader.text import counted
from uploader.upload.run import Run
from uploader.upload.tools import ApplyOptions, Tools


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
        }


def apply(
    manifest: StrPath,
    *,
    root: StrPath | None = None,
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
    result = ApplyResult(manifest=str(manifest), rehearsal=sandbox is not None)
    with collecting(result), Progress(say) as progress:
        idle = IdleSettings(interval, idle_after, min_gpus, gpu_price, notify_cmd)
        with collecting(result), ExitStack() as stack:
            options = HubOptions(sandbox, retry_budget, stall_timeout)
            if delete and sandbox is not None:
                raise usage_error("a rehearsal deletes nothing. Drop --delete, or drop --sandbox.")
            loaded = load_manifest(manifest)
            scope = Scope.of(loaded, only, artifact, partial, require)
            result.round, result.scope = loaded.round, scope.name
            path = resolved_path(loaded, resolved, options.sandbox_folder)
            outputs = Outputs(loaded, root_of(loaded, root), scope, path, options.sandbox_folder)
            resolved_file = ResolvedFile(path, loaded.round, options.endpoint)
            stack.enter_context(
                IdleMonitor(idle, phase=lambda: "upload", remaining=progress.left_to_upload, say=progress.say)
            )
            _upload(
                result, outputs, resolved_file, options, progress, ApplyOptions(keep_going, overwrite, delete)
            )
        if result.problems and result.exit_code is not ExitCode.USAGE:
            notify(_failure_message(result), notify_cmd, say=progress.say)
    return passed(result)


def _upload(
    result: ApplyResult,
    outputs: Outputs,
    resolved_file: ResolvedFile,
    options: HubOptions,
    progress: Progress,
    switches: ApplyOptions,
) -> None:
    manifest, state = outputs.rules.manifest, state_folder(outputs.root)
    cache, watchdog = Cache(state, progress.say), Watchdog(options.stall_timeout)
    turn = RoundLock(
        state,
        f"{options.sandbox_folder or options.endpoint}/{manifest.round}",
        options.retry_budget,
        progress.say,
    )
    scratch = state / "scratch" / uuid.uuid4().hex
    run = None
    try:
        with collecting(result), open_hub(options, progress, manifest) as hub:
            resolved_file.load()
            if isinstance(resolved_file.damage, NewerResolved):
                raise UploaderError.of(resolved_file.damage_problem())
            remote, hasher = (
                RemoteRound(hub, manifest, cache),
                Hasher(outputs.root, cache, watchdog, scan=True),
            )
            run = Run(
                Tools(remote, hasher, watchdog, turn, progress, scratch, switches), outputs, resolved_file
            )
            run.carry_out()
    finally:
        watchdog.abandon()
        cache.close()
        shutil.rmtree(scratch, ignore_errors=True)
        if run:
            progress.stage("writing the resolved manifest")
            with RoundLock(state, str(resolved_file.path), 0, progress.say).held():
                _record(result, run, options.endpoint)


def _record(result: ApplyResult, run: Run, endpoint: str) -> None:
    findings, delivery = run.findings, run.delivery
    result.add(*run.problems)

    def change(previous: Resolved | None) -> Resolved:
        resolved = findings.resolved(previous, endpoint, has_passed=run.is_finished and not result.problems)
        result.files, result.complete, result.reroutes = resolved.files, resolved.complete, resolved.reroutes
        return resolved

    result.add(*run.resolved_file.update(change))
    result.resolved, result.complete = run.resolved_file.path, result.complete and not result.problems
    held, failed = (findings.claims.held, findings.claims.failed) if findings.claims else ({}, {})
    result.disk = findings.disk.file_count + len(held) + len(failed)
    result.matched = len((delivery.verified.keys() | held.keys()) - delivery.failed.keys()) + len(
        findings.disk.discarded
    )
    result.sent_files, result.sent_bytes = len(delivery.sent), sum(list(delivery.sent.values()))
    result.commits, result.created, result.deleted = len(delivery.commits), delivery.created, run.deleted
    result.suggested_rule = suggested_rule(findings.rules.manifest, findings.disk)


def _failure_message(result: ApplyResult) -> str:
    rehearsal = "rehearsal of " if result.rehearsal else ""
    return (
        f"{rehearsal}uploader apply failed on {socket.gethostname()} for {result.round or result.manifest}: "
        f"exit {result.exit_code:d}, {counted(len(result.problems), 'problem')}. Do not delete the pod. "
        f"{next(p for p in result.problems if p.exit_code is result.exit_code)}"
    )
