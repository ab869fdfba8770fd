"""How many cores this process may really use. A pod often sees all of its host's, and is held to a few."""

import math
import os
from collections.abc import Iterator

_MEMBERSHIPS = "/proc/self/cgroup"
_CGROUPS = "/sys/fs/cgroup"


def usable_cores() -> int:
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([visible, *_quotas()])


def _quotas() -> Iterator[int]:
    """That of each cgroup above this process which has one. In a container, the topmost is its own."""
    for line in _text(_MEMBERSHIPS).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        levels = group.split("/")
        for depth in range(len(levels)):
            folder = os.path.join(_CGROUPS, controllers, *levels[: depth + 1])
            words = " ".join(_text(os.path.join(folder, name)) for name in names).split()
            if len(words) == 2 and all(word.isdigit() for word in words):
                quota, period = map(int, words)
                yield math.ceil(quota / period)


def _text(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""  # No such limit is known, which can only cost time.
