"""`run`: hold a job from its start to its machine's release, and keep its outputs safe meanwhile."""

import hashlib
import logging
import os
import shlex
import shutil
import signal
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

from uploader import streams
from uploader.commands.common import collecting
from uploader.commands.defaults import EVERY, GRACE, RETRY_BUDGET, SETTLE, STALL_TIMEOUT
from uploader.commands.passes import ApplyResult, notify_failure, require_seconds
from uploader.commands.preflight import preflight
from uploader.commands.supervisor import Passes, Schedule, Supervisor
from uploader.disk.open_files import OpenFiles
from uploader.errors import Interrupted, Result, passed, usage_error
from uploader.idle.alerts import notify
from uploader.idle.monitor import IdleMonitor
from uploader.idle.spell import IdleSettings
from uploader.job.resume import restore_lacking
from uploader.manifest.load import ManifestSource, load_manifest, source_name
from uploader.manifest.params import Params
from uploader.manifest.scope import Names, Scope, listed
from uploader.manifest.variables import RootOverride
from uploader.paths import StrPath
from uploader.problems import ExitCode, Problem
from uploader.programs import BoundedProgram, ProgramFailed
from uploader.progress import Progress, Say, never_failing
from uploader.remote.session import HubOptions
from uploader.text import counted, one_line, printable, redact
from uploader.upload.outcome import Job

logger = logging.getLogger(__name__)

_RELEASE_SECONDS = 120.0


@dataclass(kw_only=True)
class RunResult(ApplyResult):
    """The result of the last pass, with what all passes sent and removed added up.

    `command_exit` is None where the command did not start, and 128 plus the signal where one ended it.
    """

    command_exit: int | None = None
    passes: int = 0
    resumed: list[str] = field(default_factory=list, repr=False)
    released: bool = False

    def note(self, made: ApplyResult) -> None:
        for name in (
            "round",
            "state",
            "scope",
            "disk",
            "matched",
            "suggested_rule",
            "resolved",
            "files",
            "reroutes",
            "left_files",
            "left_bytes",
        ):
            setattr(self, name, getattr(made, name))
        for name in ("sent_files", "sent_bytes", "commits", "created", "removed", "slots_freed"):
            setattr(self, name, getattr(self, name) + getattr(made, name))
        self.passes += 1

    def to_json(self) -> dict[str, Any]:
        names = ("command_exit", "passes", "resumed", "released")
        return super().to_json() | {name: getattr(self, name) for name in names}


def run(
    manifest: ManifestSource,
    command: Sequence[StrPath],
    *,
    params: Params | None = None,
    root: RootOverride = None,
    resolved: StrPath | None = None,
    partial: bool = False,
    require: Names = (),
    resume: bool = False,
    resume_only: Names = (),
    every: float = EVERY,
    settle: float = SETTLE,
    grace: float = GRACE,
    release: str | None = None,
    release_on_failure: bool = False,
    sandbox: StrPath | None = None,
    retry_budget: float = RETRY_BUDGET,
    stall_timeout: float = STALL_TIMEOUT,
    interval: float = IdleSettings.interval,
    idle_after: float = IdleSettings.idle_after,
    min_gpus: int = IdleSettings.min_gpus,
    gpu_price: float | None = None,
    notify_cmd: str | None = None,
    say: Say | None = None,
) -> RunResult:
    """Run a command, given as its words. If this returns, it has succeeded, and all its outputs are safe.

    In the main thread it handles SIGTERM, SIGINT and SIGHUP for as long as the command is its to look after.
    """
    result = RunResult(manifest=source_name(manifest), rehearsal=sandbox is not None)
    tell, is_quiet = never_failing(say), threading.Event()

    def speak(line: str) -> None:
        tell(printable(line if line.startswith(("uploader: ", "[gpu-idle")) else f"uploader: {line}"))

    def show_progress(line: str) -> None:
        """While the command runs, the log is its own: each pass has one line there."""
        if is_quiet.is_set():
            logger.debug("%s", line)
        else:
            tell(line)

    with collecting(result), Progress(show_progress) as progress, ExitStack() as stack:
        # Before: whatever can be found wrong is found while it costs nothing.
        argv, release_argv = _words_of(command), _release_words(release, release_on_failure, sandbox)
        for flag, seconds in (("--every", every), ("--grace", grace), ("--settle", settle)):
            require_seconds(flag, seconds, above_zero=flag != "--settle")
        idle = IdleSettings(interval, idle_after, min_gpus, gpu_price, notify_cmd)
        options, loaded = HubOptions(sandbox, retry_budget, stall_timeout), load_manifest(manifest, params)
        result.round = loaded.round
        passes = stack.enter_context(
            closing(Passes(loaded, manifest, params, root, resolved, options, progress, result))
        )
        outputs, _ = passes.outputs(Scope.of(loaded, partial=partial, require=require))
        result.add(
            *preflight(
                manifest,
                params=params,
                sandbox=sandbox,
                retry_budget=retry_budget,
                stall_timeout=stall_timeout,
                say=tell,
            ).warnings
        )
        if is_resumed := resume or bool(listed(resume_only)):
            result.resumed, problems = restore_lacking(passes.session(outputs), outputs, resume_only)
            passed(Result(problems=[problem for problem in problems if not problem.is_warning]))
            result.add(*problems)
            speak(
                f"resumed {counted(len(result.resumed), 'file')}" if result.resumed else "nothing to resume"
            )
        for warning in result.warnings:
            speak(f"warning[{warning.kind}]: {warning}")
        if blind_spot := OpenFiles.look().blind_spot:
            speak(f"{blind_spot}, so what they write is judged by --settle and by a check after reading")

        # During, and after.
        job = Job(hashlib.sha256(b"\0".join(map(os.fsencode, argv))).hexdigest()[:16], is_resumed=is_resumed)
        schedule = Schedule(
            every,
            settle,
            grace,
            lambda now: Scope.of(now, partial=partial, require=require),
            job,
            notify_cmd,
            bool(release_argv),
        )
        supervisor = Supervisor(passes, schedule, speak, result.note)
        stack.enter_context(
            IdleMonitor(
                idle,
                phase=lambda: "job" if is_quiet.is_set() else "upload",
                remaining=progress.left_to_upload,
                say=speak,
            )
        )
        streams.drain_stderr()
        with supervisor.holding(argv):
            is_quiet.set()
            supervisor.while_it_runs()
            if not supervisor.signal:
                is_quiet.clear()
            last = supervisor.after_its_end()
            supervisor.poll()
            interruption = supervisor.signal
            if last and not interruption:
                _conclude(result, last, supervisor)
                if result.problems:
                    notify_failure(result, "run", notify_cmd, speak)
                if release_argv and _may_release(result, release_on_failure):
                    _release(result, release_argv, notify_cmd, speak)
            else:
                supervisor.under_notice()
        result.command_exit = supervisor.status
        if not last or interruption:
            code = ExitCode(128 + (interruption or signal.SIGTERM))
            message = "interrupted. The same command with --resume goes on from what was saved."
            result.add(Problem("interrupted", message, code))
            notify_failure(result, "run", notify_cmd, speak, supervisor.ends_at)
            raise Interrupted(code)
    return passed(result)


def _conclude(result: RunResult, last: ApplyResult, supervisor: Supervisor) -> None:
    result.add(*supervisor.findings, *last.problems, *last.warnings)
    if supervisor.status:
        safety = "" if result.problems else " All that it wrote is safe."
        message = (
            f"the command failed with exit status {supervisor.status}.{safety} Mend it, "
            "and run again with --resume."
        )
        result.add(Problem("command-failed", message, ExitCode.COMMAND_FAILED))
    result.complete = last.complete and not result.problems


def _may_release(result: RunResult, on_failure: bool) -> bool:
    """By the very exit code that the run ends with. 8 is the mildest, so it hides no other problem."""
    return result.exit_code is ExitCode.OK or (on_failure and result.exit_code is ExitCode.COMMAND_FAILED)


def _release(result: RunResult, argv: list[str], notify_cmd: str | None, say: Say) -> None:
    """It may take this process with it, so all that has to be said is said first."""
    say(f"all {counted(result.matched, 'file')} are safe; releasing the machine")
    streams.drain_stderr()
    until = time.monotonic() + _RELEASE_SECONDS
    try:
        output = BoundedProgram(argv).run(lambda: time.monotonic() > until)
    except ProgramFailed as failure:
        message = (
            f"--release {redact(str(failure))}. The outputs are safe: release {socket.gethostname()} by hand."
        )
        result.add(Problem("release", message, ExitCode.OK))
        notify(message, notify_cmd, say=say)
    else:
        result.released = True
        for line in output.splitlines():
            say(redact(line))


def _words_of(command: Sequence[StrPath]) -> list[str]:
    if isinstance(command, str) or not command:
        raise usage_error(
            'give the command as its words: after `--`, or from Python as ["python", "train.py"].'
        )
    return _runnable("the command", [os.fspath(word) for word in command])


def _release_words(release: str | None, on_failure: bool, sandbox: StrPath | None) -> list[str]:
    if release is None:
        if on_failure:
            raise usage_error("--release-on-failure needs --release.")
        return []
    if sandbox is not None:
        raise usage_error("a rehearsal releases nothing. Drop --release, or drop --sandbox.")
    try:
        return _runnable("--release", shlex.split(release))
    except ValueError as error:
        raise usage_error(f"--release cannot be split into words ({error}); check its quotes.") from error


def _runnable(what: str, argv: list[str]) -> list[str]:
    if not argv or not shutil.which(argv[0]):
        name = f"`{one_line(argv[0])}`" if argv else "nothing"
        raise usage_error(
            f"{what} names {name}, which is no program here. It is run with no shell; check PATH."
        )
    return argv
