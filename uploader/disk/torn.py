"""Tells a checkpoint file that was cut short, for the formats that say how long they should be."""

import json
import os
import zipfile

from uploader.disk.digest import FileChanged, read_range
from uploader.formats.fields import MALFORMED
from uploader.paths import to_os

_ZIP_START = b"PK\x03\x04"
_ZIP_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".npz")
_LONGEST_HEADER_BYTES = 100_000_000


def tells_its_length(path: str) -> bool:
    return path.endswith((".safetensors", *_ZIP_SUFFIXES))


def is_cut_short(local: str) -> bool:
    """False for any file whose format does not tell. One that cannot be read is named when it is hashed."""
    if not tells_its_length(local):
        return False
    try:
        start, size = read_range(local, 0, 9), os.path.getsize(to_os(local))
        if not local.endswith(".safetensors"):
            return start.startswith(_ZIP_START) and not zipfile.is_zipfile(to_os(local))
        header_bytes = int.from_bytes(start[:8], "little")
        if not start.endswith(b"{") or header_bytes > _LONGEST_HEADER_BYTES:
            return size == 0
        if size < 8 + header_bytes:
            return True
        return size < 8 + header_bytes + _tensor_bytes(read_range(local, 8, header_bytes))
    except (OSError, FileChanged):
        return False


def _tensor_bytes(header: bytes) -> int:
    try:
        offsets = [
            tensor["data_offsets"] for name, tensor in json.loads(header).items() if name != "__metadata__"
        ]
        return max((int(end) for _, end in offsets), default=0)
    except MALFORMED:
        return 0  # It is not what its name says, so its length tells nothing.
