"""A stamp: a file's size and times, which stand in for its hash while nothing has it open for writing."""

import os
import struct

_STAMP = struct.Struct("<qqq")


def stamp_of(status: os.stat_result) -> bytes:
    # Times wrap, so that a file dated centuries ahead still fits.
    return _STAMP.pack(status.st_size, status.st_mtime_ns % 2**63, status.st_ctime_ns % 2**63)


def modified_at_ns(stamp: bytes) -> int:
    """0 for a file of a listing."""
    if not stamp:
        return 0
    _size, modified, _changed = _STAMP.unpack(stamp)
    return int(modified)


def changed_at_ns(stamp: bytes) -> int:
    _size, _modified, changed = _STAMP.unpack(stamp)
    return int(changed)
