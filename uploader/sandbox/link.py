"""A model of the network between a pod and the Hub."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

# Socket buffers keep a real link busy while either end works on the last block.
_BUFFERED_SECONDS = 0.05


@dataclass(frozen=True)
class Link:
    """How slow requests, bodies and commits are. With any link, a repo takes one commit at a time."""

    latency: float = 0.0
    bytes_per_second: float | None = None
    commit_seconds: float = 0.0
    commit_seconds_per_operation: float = 0.0
    # Holds each connection to this rate, within the `bytes_per_second` that all share.
    bytes_per_second_per_connection: float | None = None

    def commit_duration(self, operations: int) -> float:
        return self.commit_seconds + operations * self.commit_seconds_per_operation


class Pipe:
    """One budget of bytes a second, shared by all bodies in both directions."""

    def __init__(self, current_link: Callable[[], Link]) -> None:
        self._current_link = current_link
        self._lock = threading.Lock()
        self._free_at = 0.0

    def delay(self) -> None:
        if latency := self._current_link().latency:
            time.sleep(latency)

    def carry(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        """One body. A connection carries one at a time, so its rate is this body's."""
        link = self._current_link()
        began = connection_free_at = time.monotonic()
        for block in blocks:
            if link.bytes_per_second_per_connection:
                connection_free_at = max(connection_free_at, time.monotonic() - _BUFFERED_SECONDS)
                connection_free_at += len(block) / link.bytes_per_second_per_connection
            if link.bytes_per_second:
                sleep_until(self._reserve(len(block) / link.bytes_per_second, began))
            if link.bytes_per_second_per_connection:
                sleep_until(connection_free_at)
            yield block

    def _reserve(self, seconds: float, earliest: float) -> float:
        with self._lock:
            self._free_at = max(self._free_at, earliest, time.monotonic() - _BUFFERED_SECONDS) + seconds
            return self._free_at


def sleep_until(deadline: float) -> None:
    time.sleep(max(0.0, deadline - time.monotonic()))
