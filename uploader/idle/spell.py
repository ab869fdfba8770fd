"""Decides when GPUs have idled long enough to tell a person (an escalation), and words the message.

A spell is an unbroken stretch of idle samples. Nothing here reads a clock: the caller brings the time.
"""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from uploader.errors import usage_error
from uploader.text import counted, human_duration

IDLE_PERCENT = 5
_DAY = 86_400


@dataclass(frozen=True)
class IdleSettings:
    """When idle GPUs are reported, and how.

    Times are in seconds; `gpu_price` is in US dollars an hour for the whole pod.
    """

    interval: float = 30.0
    idle_after: float = 600.0
    min_gpus: int = 2
    gpu_price: float | None = None
    notify_cmd: str | None = None

    def __post_init__(self) -> None:
        if not 0 < self.interval <= _DAY:
            raise usage_error(f"--interval must be above 0 and at most {_DAY} seconds, not {self.interval}")
        if not 0 <= self.idle_after < math.inf:
            raise usage_error(f"--idle-after must be 0 or more seconds, not {self.idle_after}")
        if not self.min_gpus >= 1:
            raise usage_error(f"--min-gpus must be 1 or more, not {self.min_gpus}")
        if self.gpu_price is not None and not 0 <= self.gpu_price < math.inf:
            raise usage_error(f"--gpu-price must be 0 or more dollars an hour, not {self.gpu_price}")
        if self.notify_cmd:
            _check_command(self.notify_cmd)


def _check_command(command: str) -> None:
    # The command is not quoted back: it often holds a webhook's address.
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise usage_error(f"--notify-cmd cannot be split into words ({error}); check its quotes") from error
    if not words:
        raise usage_error("--notify-cmd names no program")


class IdleSpell:
    """Follows the samples. A spell escalates at `idle_after`, and again each time it has doubled."""

    def __init__(self, settings: IdleSettings) -> None:
        self._settings = settings
        self._began: float | None = None
        self._last_seen = 0.0
        self._due = settings.idle_after

    def end(self) -> None:
        self._began = None
        self._due = self._settings.idle_after

    def miss(self, now: float) -> None:
        """A sample failed. One does not end a spell, or a flaky driver would silence every alert."""
        if now - self._last_seen > self._settings.idle_after:
            self.end()

    def observe(self, now: float, utilization: Sequence[float]) -> float | None:
        """The length of the spell, if it is time to escalate."""
        if len(utilization) < self._settings.min_gpus or max(utilization) > IDLE_PERCENT:
            self.end()
            return None
        self._last_seen = now
        if self._began is None:
            self._began = now
        idle = now - self._began
        if idle < self._due:
            return None
        self._due = 2 * max(idle, self._settings.interval)
        return idle


@dataclass(frozen=True)
class Escalation:
    """One alert about idle GPUs. As text, it is the message."""

    host: str
    phase: str
    gpus: int
    idle_seconds: float
    gpu_price: float | None
    remaining: str | None

    def __str__(self) -> str:
        sentences = [
            f"[gpu-idle-escalation] {self.host}: {counted(self.gpus, 'GPU')} idle for "
            f"{human_duration(self.idle_seconds)} in phase {self.phase}."
        ]
        if self.gpu_price is not None:
            burnt = self.gpu_price * self.idle_seconds / 3600
            sentences.append(f"${burnt:,.2f} burnt so far at ${self.gpu_price:,.2f} an hour.")
        if self.remaining:
            sentences.append(f"Left to upload: {self.remaining}.")
        sentences.append(
            "Release the GPUs (keep the disk), or copy the tree off the pod "
            "and run `uploader apply MANIFEST --root COPY` there."
        )
        return " ".join(sentences)
