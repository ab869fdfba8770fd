"""Follows a run's log, to learn what the run is doing and what `apply` has left to upload.

A run announces each phase by printing a marker, such as `[phase=upload]`.
"""

import os
import re
import stat
from pathlib import Path
from typing import NamedTuple

_MARKER = re.compile(rb"\[phase=([^\s\[\]]{1,200})[ \t\]]")
_PROGRESS = re.compile(
    rb"uploader: [\d,/]{3,40} files? verified; left to upload: ([\d,]{1,20} files? \([\w. ]{1,20}\))"
)
# What stands before a marker on a line that shows a command, and not its output.
_SHOWN_COMMAND = re.compile(
    rb"""
      ^ \++ (\S*[:>])? \ +\S                                    # the trace of `set -x`
    | \+ \ (trap|echo|printf) \b                                # the same behind a time stamp or a bar
    | \b (trap|echo|printf) \ + (-\S*\ +)* (\$?['"] | \\?$)     # under any prompt, or as a script's source
    | \b print \( f?['"]                                        # a line of a Python traceback
    """,
    re.VERBOSE,
)
_LONGEST_MATCH = 256
_LONGEST_COMMAND = 4096
_BLOCK = 1 << 20


class _Found(NamedTuple):
    offset: int
    text: str


def _last_match(pattern: re.Pattern[bytes], fd: int, start: int, end: int) -> _Found | None:
    """The last that was really printed. Searching from the end spares reading most of a huge log."""
    for block_end in range(end, start, -_BLOCK):
        block_start = max(start, block_end - _BLOCK)
        block = os.pread(fd, min(end, block_end + _LONGEST_MATCH) - block_start, block_start)
        for match in reversed(list(pattern.finditer(block))):
            offset = block_start + match.start()
            if not _SHOWN_COMMAND.search(_line_before(fd, offset)):
                return _Found(offset, match[1].decode(errors="replace"))
    return None


def _line_before(fd: int, offset: int) -> bytes:
    length = min(offset, _LONGEST_COMMAND)
    return re.split(rb"[\r\n]", os.pread(fd, length, offset - length))[-1]


class _OpenLog:
    def __init__(self, path: Path) -> None:
        # Opening a FIFO would otherwise wait for a writer.
        self.fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self.identity = os.fstat(self.fd)
        if not stat.S_ISREG(self.identity.st_mode):
            os.close(self.fd)
            raise OSError("it is not a regular file")
        self._offset = 0
        self._tail = b""

    def unread(self) -> tuple[int, int]:
        """The range that is new since the last call, widened for a marker that was half written."""
        # Comparing bytes, not sizes, notices a log that was truncated and has already regrown.
        rewritten = self._bytes_before(self._offset) != self._tail
        start, end = 0 if rewritten else self._offset, os.fstat(self.fd).st_size
        self._offset, self._tail = end, self._bytes_before(end)
        return (max(0, start - _LONGEST_MATCH) if end > start else end), end

    def _bytes_before(self, offset: int) -> bytes:
        length = min(offset, 4096)
        return os.pread(self.fd, length, offset - length)


class PhaseLog:
    """What a log has said last. `phase` and `remaining` outlast a rotation or a truncation."""

    def __init__(self, path: Path) -> None:
        self.phase: str | None = None
        self.remaining: str | None = None
        self._path = path
        self._logs: list[_OpenLog] = []

    def poll(self) -> None:
        """Take in what is new. Raises OSError while no readable file is at the path."""
        # A writer may go on with the file that was rotated away, so that one stays open too.
        for log in self._logs:
            self._read(log)
        if not self._logs or not os.path.samestat(self._path.stat(), self._logs[-1].identity):
            self._logs.append(_OpenLog(self._path))
            if len(self._logs) > 2:
                os.close(self._logs.pop(0).fd)
            self._read(self._logs[-1])

    def close(self) -> None:
        while self._logs:
            os.close(self._logs.pop().fd)

    def _read(self, log: _OpenLog) -> None:
        start, end = log.unread()
        if marker := _last_match(_MARKER, log.fd, start, end):
            start = marker.offset
            if marker.text != self.phase:
                self.phase, self.remaining = marker.text, None
        if progress := _last_match(_PROGRESS, log.fd, start, end):
            self.remaining = progress.text
