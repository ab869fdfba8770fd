"""Finds the files that this process's output goes to: directly, or through programs such as `tee`."""

import fcntl
import os
import stat
import struct
import termios
import time
import uuid
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import psutil

from uploader.paths import from_os, to_os
from uploader.processes import stream_of

_OWN_STREAMS = (1, 2)
_LONGEST_DELAY_SECONDS, _PAUSE_SECONDS = 3.0, 0.05
_NEVER_BUFFER = ("tee", "cat")
_END_BYTES = 2**16


class Feed(NamedTuple):
    """One of our descriptors that leads to a file. `appends` is true if its last writer does."""

    descriptor: int
    is_direct: bool
    appends: bool
    is_filtered: bool = False


@dataclass
class OwnOutput:
    """`feeds` go by absolute paths without links. `relays` are the processes between us and those files."""

    feeds: dict[str, list[Feed]] = field(default_factory=dict)
    relays: set[int] = field(default_factory=set)

    @classmethod
    def look(cls) -> "OwnOutput":
        found = cls()
        for descriptor in _OWN_STREAMS:
            end = stream_of(os.getpid(), descriptor)
            if end.startswith("pipe:"):
                found._follow(descriptor, end, set(), is_filtered=False)
            elif end.startswith("/") and stat.S_ISREG(os.fstat(descriptor).st_mode):
                appends = bool(fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND)
                found.feeds.setdefault(from_os(end), []).append(Feed(descriptor, True, appends))
        return found

    def drain(self) -> None:
        """Let the relays write out what they have been given."""
        relayed = {path: feed for path, feeds in self.feeds.items() for feed in feeds if not feed.is_direct}
        until, sizes = time.monotonic() + _LONGEST_DELAY_SECONDS, None
        while relayed and time.monotonic() < until:
            before, sizes = sizes, [os.path.getsize(path) for path in relayed if os.path.isfile(path)]
            if before == sizes and not any(_unread(feed.descriptor) for feed in relayed.values()):
                return
            time.sleep(_PAUSE_SECONDS)

    def held_back(self, paths: Collection[str]) -> set[str]:
        """Those of the files that lie behind a filter which keeps lines to itself, as `grep` does.

        Such a filter is tried with a line of ours.
        """
        filtered = {
            path: feeds[-1] for path, feeds in self.feeds.items() if path in paths and feeds[-1].is_filtered
        }
        word = uuid.uuid4().hex[:12].encode()
        for descriptor in {feed.descriptor for feed in filtered.values()}:
            os.write(descriptor, b"uploader: seeing whether lines reach the log at once (%s)\n" % word)
        waiting, until = set(filtered), time.monotonic() + _LONGEST_DELAY_SECONDS
        while waiting and time.monotonic() < until:
            time.sleep(_PAUSE_SECONDS)
            waiting = {path for path in waiting if word not in _end_of(path)}
        return waiting

    def processes(self) -> set[int]:
        """All that hold our log for our sake: the relays, and our own ancestors and descendants."""
        own = psutil.Process()
        return {
            own.pid,
            *self.relays,
            *(each.pid for each in (*own.parents(), *own.children(recursive=True))),
        }

    def _follow(self, descriptor: int, pipe: str, followed: set[str], is_filtered: bool) -> None:
        followed.add(pipe)
        for pid in psutil.pids():
            if pid == os.getpid() or stream_of(pid, 0) != pipe:
                continue
            try:
                relay = psutil.Process(pid)
                files, filters = relay.open_files(), is_filtered or relay.name() not in _NEVER_BUFFER
            except psutil.Error:
                continue  # It has ended, or is another user's. Its file then counts as any open one.
            self.relays.add(pid)
            for file in files:
                if file.mode != "r":
                    feed = Feed(
                        descriptor, is_direct=False, appends=file.mode.startswith("a"), is_filtered=filters
                    )
                    self.feeds.setdefault(from_os(file.path), []).append(feed)
            if (onward := stream_of(pid, 1)).startswith("pipe:") and onward not in followed:
                self._follow(descriptor, onward, followed, filters)


def _end_of(path: str) -> bytes:
    try:
        with open(to_os(path), "rb") as file:
            file.seek(max(os.fstat(file.fileno()).st_size - _END_BYTES, 0))
            return file.read()
    except OSError:
        return b""  # So nothing shows that lines reach it.


def _unread(pipe: int) -> int:
    [waiting] = struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))
    return int(waiting)
