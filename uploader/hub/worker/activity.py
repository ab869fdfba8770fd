"""Tells a slow transfer from a frozen one by the kernel's counters, which see native code as well."""

import os
import socket
import struct
import time
from collections import deque
from collections.abc import Callable

_TICK_SECONDS = 0.2
_TICKS_OF_A_LOAD = 5
_REAL_READING_BYTES = 2**16
# Encoding a commit moves no byte, but neither does a transfer that spins.
_LONGEST_COMPUTATION_SECONDS = 30.0
# tcpi_bytes_acked and tcpi_bytes_received of Linux's struct tcp_info.
_TCP_COUNTERS = struct.Struct("=120xQQ")


def report_activity(report: Callable[[int], None]) -> None:
    """Report each tick in which the process moved data, with the bytes that crossed the network."""
    parent = os.getppid()
    sockets, read = _socket_bytes(), _bytes_read()
    # Some kernels count processor time in ticks of 10 ms, so a load shows only over many of ours.
    cpu = deque([_cpu_of_others()], maxlen=_TICKS_OF_A_LOAD + 1)
    moved_at, counters_work = time.monotonic(), False
    while os.getppid() == parent:
        time.sleep(_TICK_SECONDS)
        before, read_before = sockets, read
        sockets, read = _socket_bytes(), _bytes_read()
        cpu.append(_cpu_of_others())
        counters_work = counters_work or any(sockets.values())
        network = sum(max(0, count - before.get(name, 0)) for name, count in sockets.items())
        load = (cpu[-1] - cpu[0]) / (_TICKS_OF_A_LOAD * _TICK_SECONDS)
        if network or read - read_before >= _REAL_READING_BYTES or (not counters_work and load > 0.03):
            moved_at = time.monotonic()
            report(network)
        elif load > 0.2 and time.monotonic() - moved_at < _LONGEST_COMPUTATION_SECONDS:
            report(0)
    os._exit(0)


def _cpu_of_others() -> float:
    """This thread's own work is no progress."""
    return time.process_time() - time.thread_time()


def _socket_bytes() -> dict[str, int]:
    """Empty where /proc cannot be read; processor time then has to serve."""
    try:
        descriptors = os.listdir("/proc/self/fd")
    except OSError:
        return {}
    return dict(filter(None, map(_socket_counter, descriptors)))


def _socket_counter(descriptor: str) -> tuple[str, int] | None:
    try:
        name = os.readlink(f"/proc/self/fd/{descriptor}")
        if not name.startswith("socket:"):
            return None
        with socket.fromfd(int(descriptor), socket.AF_INET, socket.SOCK_STREAM) as twin:
            info = twin.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_COUNTERS.size)
    except OSError:
        return None  # It was closed meanwhile, or is not TCP.
    return (name, sum(_TCP_COUNTERS.unpack(info))) if len(info) == _TCP_COUNTERS.size else None


def _bytes_read() -> int:
    try:
        with open("/proc/self/io", "rb") as counters:
            return int(counters.readline().split()[1])
    except OSError:
        return 0  # No such counter on this system.
