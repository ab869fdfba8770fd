"""The processes of this machine."""

import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Process(NamedTuple):
    """A running process. `started` tells it from a later one with the same id, whatever the clock does.

    `cpu_seconds` include those of the children that it has waited for.
    """

    pid: int
    name: str
    parent: int
    session: int
    started: str
    cpu_seconds: float = 0.0

    @property
    def identity(self) -> tuple[int, str]:
        return self.pid, self.started


def process(pid: int) -> Process | None:
    """None if it has ended, or is hidden from us."""
    try:
        booted_at, found = psutil.boot_time(), psutil.Process(pid)
        with found.oneshot():
            # A process whose first thread has left looks dead while the others work on.
            if found.status() in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD) and found.num_threads() <= 1:
                return None
            times = found.cpu_times()
            return Process(
                pid=pid,
                name=found.name(),
                parent=found.ppid(),
                session=os.getsid(pid),
                started=str(round(100 * (found.create_time() - booted_at))),
                cpu_seconds=times.user + times.system + times.children_user + times.children_system,
            )
    except (psutil.Error, ProcessLookupError, PermissionError):
        return None


def stream_of(pid: int, descriptor: int) -> str:
    """What a descriptor leads to: a path, or such as "pipe:[7]". Empty if it is closed or cannot be seen."""
    try:
        return os.readlink(f"/proc/{pid}/fd/{descriptor}")
    except OSError:
        return ""


def process_table() -> str:
    """Equal for two processes only if an id means the same to both. Empty where that cannot be told."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return ""


def environments_of_descendants() -> list[dict[str, str]]:
    """Of those that can be seen."""
    environments = []
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error, OSError):
            environments.append(child.environ())
    return environments
