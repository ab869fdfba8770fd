"""Tells a checkpoint file that was cut short, for the formats that show it. Nothing is ever unpickled."""

import json
import pickletools
import zipfile
import zlib
from collections import deque
from collections.abc import Iterator
from enum import Enum
from typing import BinaryIO

from uploader.disk.digest import open_regular
from uploader.disk.trainer_names import TRAINER_STATE, holds_tensors, may_hold_tensors, names_one_save
from uploader.formats.fields import MALFORMED
from uploader.paths import folder_of, join

_ZIP_START, _ZIP_END, _ZIP_END_BYTES = b"PK\x03\x04", b"PK\x05\x06", 22
# The limit of safetensors itself.
_LONGEST_HEADER_BYTES = 100_000_000
# The list of a state's tensors is far shorter. A longer pickle is data, which takes minutes to step through.
LONGEST_PICKLE_BYTES = 64_000_000
# All that torch writes on closing a file, also after an error.
_TORCH_TRAILER = {"version", ".data/version", ".data/serialization_id", "byteorder"}
_LEGACY_TORCH_START = b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19."
_LEGACY_TORCH_PICKLES = 5


class Ending(Enum):
    WHOLE = "whole"
    CUT_SHORT = "cut short"
    UNTOLD = "untold"


def may_tell(path: str) -> bool:
    return may_hold_tensors(path) or path.endswith((TRAINER_STATE, ".index.json"))


def ending_of(local: str) -> Ending:
    """A file that only has the name of such a format tells nothing. Raises if it cannot be read."""
    descriptor, status = open_regular(local)
    with open(descriptor, "rb") as file:
        start = file.read(len(_LEGACY_TORCH_START))
        file.seek(0)
        if local.endswith(".json"):
            return _of_json(file)
        if not start:
            return Ending.CUT_SHORT if _cannot_be_empty(local) else Ending.UNTOLD
        if start.startswith(_ZIP_START):
            return _of_joined_zips(file, status.st_size) if local.endswith(".distcp") else _of_zip(file)
        if start == _LEGACY_TORCH_START:
            return _of_legacy_torch(file, status.st_size)
        if local.endswith(".safetensors") and start[8:9] == b"{":
            return _of_safetensors(file, status.st_size)
        return Ending.UNTOLD


def _cannot_be_empty(local: str) -> bool:
    if local.endswith((".pkl", ".zip")):
        return names_one_save(folder_of(local))
    # A rank that has nothing to write leaves an empty file of its own.
    return local.endswith(".npz") or (holds_tensors(local) and not local.endswith(".distcp"))


def _of_json(file: BinaryIO) -> Ending:
    content = file.read().strip()
    if content and not content.startswith(b"{"):
        return Ending.UNTOLD
    try:
        json.loads(content)
    except MALFORMED:
        return Ending.CUT_SHORT
    return Ending.WHOLE


def _of_safetensors(file: BinaryIO, size: int) -> Ending:
    header_bytes = int.from_bytes(file.read(8), "little")
    if header_bytes > _LONGEST_HEADER_BYTES:
        return Ending.UNTOLD
    if size < 8 + header_bytes:
        return Ending.CUT_SHORT
    try:
        header = json.loads(file.read(header_bytes))
        header.pop("__metadata__", None)
        tensor_bytes = max((int(tensor["data_offsets"][1]) for tensor in header.values()), default=0)
    except MALFORMED:
        return Ending.UNTOLD
    return Ending.CUT_SHORT if size < 8 + header_bytes + tensor_bytes else Ending.WHOLE


def _of_joined_zips(file: BinaryIO, size: int) -> Ending:
    """torch.distributed.checkpoint puts one archive after another."""
    file.seek(max(size - _ZIP_END_BYTES, 0))
    return Ending.UNTOLD if file.read().startswith(_ZIP_END) else Ending.CUT_SHORT


def _of_zip(file: BinaryIO) -> Ending:
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile:
        return Ending.CUT_SHORT
    except (NotImplementedError, ValueError):
        return Ending.UNTOLD  # A kind of zip that Python cannot read is neither whole nor torn by that.
    names = set(archive.namelist())
    top = min(names, default="").partition("/")[0]
    below = {name.removeprefix(top + "/") for name in names}
    if join(top, "data.pkl") in names:
        return _of_torch_archive(archive, join(top, "data.pkl"))
    # Any other archive is closed properly too if its writer raises, and does not say what it lacks.
    return Ending.CUT_SHORT if below and below <= _TORCH_TRAILER else Ending.UNTOLD


def _of_torch_archive(archive: zipfile.ZipFile, pickle_name: str) -> Ending:
    """torch.save writes the pickle first, and then a member for each storage that the pickle names."""
    if archive.getinfo(pickle_name).file_size > LONGEST_PICKLE_BYTES:
        return Ending.UNTOLD
    try:
        needed = {join(folder_of(pickle_name), f"data/{key}") for key in _keys(archive.read(pickle_name))}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError):
        return Ending.UNTOLD
    return Ending.WHOLE if needed.issubset(archive.namelist()) else Ending.CUT_SHORT


def _keys(pickled: bytes) -> Iterator[str]:
    """A storage is pickled as the persistent id ("storage", its type, its key, its device, its length)."""
    if b"storage" not in pickled:
        return
    memo: dict[object, object] = {}
    pushed: deque[object] = deque([None] * 4, maxlen=4)
    for opcode, argument, _ in pickletools.genops(pickled):
        if opcode.name == "BINPERSID":
            key, device, length, _ = pushed
            if isinstance(key, str) and isinstance(device, str) and isinstance(length, int):
                yield key
            pushed.append(None)
        elif opcode.name in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
            memo[len(memo) if argument is None else argument] = pushed[-1]
        elif opcode.name in ("BINGET", "LONG_BINGET"):
            pushed.append(memo.get(argument))
        elif opcode.name != "FRAME":
            pushed.append(argument)


def _of_legacy_torch(file: BinaryIO, size: int) -> Ending:
    """Five pickles, and then the tensors. Only a cut within the pickles, or right after them, shows."""
    try:
        for _ in range(_LEGACY_TORCH_PICKLES):
            has_keys = False
            for _, argument, _ in pickletools.genops(file):
                has_keys |= isinstance(argument, str)
                if file.tell() > LONGEST_PICKLE_BYTES:
                    return Ending.UNTOLD
    except ValueError:
        return Ending.CUT_SHORT if file.tell() >= size else Ending.UNTOLD
    return Ending.CUT_SHORT if has_keys and file.tell() == size else Ending.UNTOLD
