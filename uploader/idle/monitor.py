"""Notices GPUs that are paid for and idle: samples them in the background, and tells a person."""

import logging
import socket
import threading
import time
from collections.abc import Callable

from uploader.idle.alerts import notify, say_safely
from uploader.idle.gpus import GpuSampler, has_nvidia_smi
from uploader.idle.spell import Escalation, IdleSettings, IdleSpell
from uploader.programs import ProgramFailed
from uploader.progress import Say

logger = logging.getLogger(__name__)

_GRACE_SECONDS = 0.3


class IdleMonitor:
    """Watches for as long as its `with` block lasts. On a machine without nvidia-smi it does nothing.

    `phase` gives the current phase's name, or None while the GPUs are not judged. It, `remaining`
    and `say` are called from another thread.
    """

    def __init__(
        self,
        settings: IdleSettings,
        *,
        phase: Callable[[], str | None],
        remaining: Callable[[], str | None] = lambda: None,
        say: Say,
    ) -> None:
        self.escalations: list[Escalation] = []
        self._settings = settings
        self._phase = phase
        self._remaining = remaining
        self._say = say
        self._stop_sampling = threading.Event()
        self._stop_notifying = threading.Event()
        self._sampler = GpuSampler(self._stop_sampling)
        self._spell = IdleSpell(settings)
        self._last_failure: str | None = None
        self._thread = threading.Thread(target=self._run, name="uploader-idle-monitor", daemon=True)

    def __enter__(self) -> "IdleMonitor":
        self._thread.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop(_GRACE_SECONDS)

    def stop(self, grace: float) -> None:
        """End the watch, giving a notification that is on its way `grace` seconds to arrive."""
        self._stop_sampling.set()
        try:
            self._thread.join(grace)
        finally:
            self._stop_notifying.set()
            self._thread.join(_GRACE_SECONDS)

    def _run(self) -> None:
        if not has_nvidia_smi():
            return
        while not self._stop_sampling.is_set():
            self._check()
            self._stop_sampling.wait(self._settings.interval)

    def _check(self) -> None:
        utilization = self._sample() if self._phase() is not None else None
        # Sampling can take seconds, in which the phase may have moved on.
        phase = self._phase()
        logger.debug("GPU utilization in phase %s: %s", phase, utilization)
        if phase is None:
            self._spell.end()
        elif utilization is None:
            self._spell.miss(time.monotonic())
        elif (idle := self._spell.observe(time.monotonic(), utilization)) is not None:
            self._escalate(phase, len(utilization), idle)

    def _sample(self) -> list[float] | None:
        try:
            return self._sampler.sample()
        except ProgramFailed as failure:
            if str(failure) != self._last_failure and not self._stop_sampling.is_set():
                say_safely(self._say, f"uploader: cannot tell whether the GPUs idle: nvidia-smi {failure}")
            self._last_failure = str(failure)
            return None

    def _escalate(self, phase: str, gpus: int, idle: float) -> None:
        price = self._settings.gpu_price
        escalation = Escalation(socket.gethostname(), phase, gpus, idle, price, self._remaining())
        self.escalations.append(escalation)
        say_safely(self._say, str(escalation))
        notify(str(escalation), self._settings.notify_cmd, say=self._say, cancel=self._stop_notifying)
