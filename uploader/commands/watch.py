"""`watch`: follow a run's log, and escalate when its GPUs idle in a CPU-only phase."""

import os
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from uploader.errors import Result, usage_error
from uploader.idle.alerts import DEADLINE_SECONDS, say_safely
from uploader.idle.gpus import has_nvidia_smi
from uploader.idle.monitor import IdleMonitor
from uploader.idle.phase_log import PhaseLog
from uploader.idle.spell import Escalation, IdleSettings
from uploader.problems import ExitCode, Problem
from uploader.progress import Say, never_failing
from uploader.streams import drain_stderr

DEFAULT_CPU_PHASES = ("*upload*",)
_LAST_PHASE = "done"
_LONGEST_POLL_SECONDS = 1.0
_NO_GPU = Problem("no-gpu", "nvidia-smi is not on PATH, so idle GPUs cannot be noticed", ExitCode.OK)


@dataclass(kw_only=True)
class WatchResult(Result):
    escalations: list[Escalation] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"escalations": [asdict(escalation) for escalation in self.escalations]}


def watch(
    log: str | os.PathLike[str],
    *,
    cpu_phase: str | Sequence[str] = DEFAULT_CPU_PHASES,
    interval: float = IdleSettings.interval,
    idle_after: float = IdleSettings.idle_after,
    min_gpus: int = IdleSettings.min_gpus,
    gpu_price: float | None = None,
    notify_cmd: str | None = None,
    say: Say | None = None,
) -> WatchResult:
    """Follow `log` until its phase is `done`. Lines go to `say`, by default to stderr."""
    settings = IdleSettings(interval, idle_after, min_gpus, gpu_price, notify_cmd)
    globs = _phase_globs(cpu_phase)
    path = _log_path(log)
    say = never_failing(say)
    result = WatchResult()
    if not has_nvidia_smi():
        result.add(_NO_GPU)
        say_safely(say, f"uploader: {_NO_GPU}")
    with (
        closing(PhaseLog(path)) as phases,
        IdleMonitor(
            settings,
            phase=lambda: _cpu_only(phases.phase, globs),
            remaining=lambda: phases.remaining,
            say=say,
        ) as monitor,
    ):
        _follow(phases, min(interval, _LONGEST_POLL_SECONDS), globs, say)
        monitor.stop(grace=DEADLINE_SECONDS)
    drain_stderr()
    result.escalations = monitor.escalations
    return result


def _follow(phases: PhaseLog, pause: float, globs: Sequence[str], say: Say) -> None:
    last_said: list[str] = []
    while True:
        lines = _poll(phases)
        if phases.phase is not None:
            judged = " (CPU-only: watching for idle GPUs)" if _cpu_only(phases.phase, globs) else ""
            lines.append(f"uploader: the phase is {phases.phase}{judged}")
        for line in lines:
            if line not in last_said:
                say_safely(say, line)
        if phases.phase == _LAST_PHASE:
            return
        last_said = lines
        time.sleep(pause)


def _poll(phases: PhaseLog) -> list[str]:
    try:
        phases.poll()
    except OSError as error:
        return [f"uploader: waiting for the log: {error}"]
    return []


def _cpu_only(phase: str | None, globs: Sequence[str]) -> str | None:
    if phase is None or phase == _LAST_PHASE:
        return None
    return phase if any(fnmatchcase(phase, glob) for glob in globs) else None


def _phase_globs(cpu_phase: str | Sequence[str]) -> list[str]:
    entries = [cpu_phase] if isinstance(cpu_phase, str) else cpu_phase
    globs = [glob for entry in entries for glob in entry.replace(",", " ").split()]
    if not globs:
        raise usage_error("--cpu-phase names no phase; give a glob such as '*upload*'")
    return globs


def _log_path(log: str | os.PathLike[str]) -> Path:
    if os.fspath(log) == "-" or (os.path.exists(log) and not os.path.isfile(log)):
        raise usage_error(f"{log} is not a regular file; give the file that the run writes its output to")
    if os.path.exists(log) and not os.access(log, os.R_OK):
        raise usage_error(f"{log} cannot be read; check its permissions")
    return Path(log)
