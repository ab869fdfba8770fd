"""The processes of this machine, as /proc shows them."""

import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# In /proc/PID/stat, counted from the field after the session.
_START_TIME_FIELD = 15


class Process(NamedTuple):
    """A running process. `started` tells a process from a later one with the same id."""

    pid: int
    name: str
    parent: int
    session: int
    started: str


def processes() -> Iterator[Process]:
    """Nothing where there is no /proc."""
    return filter(None, (process(int(folder.name)) for folder in Path("/proc").glob("[0-9]*")))


def process(pid: int) -> Process | None:
    """None if it has ended."""
    try:
        head, _, tail = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(") ")
    except OSError:
        return None
    _, _, name = head.partition(" (")
    state, parent, _, session, *later = tail.split()
    return None if state in "ZX" else Process(pid, name, int(parent), int(session), later[_START_TIME_FIELD])


def process_table() -> str:
    """Equal for two processes only if an id means the same to both. Empty where that cannot be told."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return ""
