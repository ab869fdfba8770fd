"""Gives the text inside pickles, archives, compressed files and tensor files, for the secret scan.

Nothing is ever unpickled. What is damaged gives as much as can be read of it.
"""

import bz2
import gzip
import io
import lzma
import pickletools
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any

from uploader import limits
from uploader.credentials.scanner import may_hold_a_shape
from uploader.filetypes import has_binary_name

SMALL_CONTAINER_BYTES = limits.REGULAR_FILE_BYTES
# Of one pickle, header or compressed stream; and of all the members of an archive together.
MOST_BYTES_INSIDE = 64_000_000
_MOST_LEVELS = 3
_CHUNK_BYTES = 2**21

_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_TORCH_STORAGE = re.compile(r"(^|/)data/\d+$")
_COMPRESSED: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_DAMAGE = (
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,
    ValueError,
)


def texts_inside(file: IO[bytes], name: str, size: int, level: int = 1) -> Iterator[bytes]:
    """Nothing for a file that is no container. An error of the disk is raised."""
    file.seek(0)
    start = file.read(9)
    file.seek(0)
    unpack = next((opener for magic, opener in _COMPRESSED.items() if start.startswith(magic)), None)
    if _PICKLE.match(start) or (name.endswith((".pkl", ".pickle")) and start[:1] in (b"(", b"c", b"}", b"]")):
        yield from _in_pickles(file.read(MOST_BYTES_INSIDE))
    elif start.startswith(b"PK\x03\x04"):
        yield from _in_archive(file, size, level)
    elif unpack and size <= SMALL_CONTAINER_BYTES:
        content = _unpacked(unpack(io.BytesIO(file.read())), MOST_BYTES_INSIDE)
        yield from _in_member(name.rpartition(".")[0], content, level)
    elif name.endswith(".safetensors") and start[8:] == b"{":
        yield file.read(min(8 + int.from_bytes(start[:8], "little"), MOST_BYTES_INSIDE))


def _in_archive(file: IO[bytes], size: int, level: int) -> Iterator[bytes]:
    """Of a large one only the pickles, which is where torch keeps all that is no tensor."""
    left = MOST_BYTES_INSIDE
    try:
        archive = zipfile.ZipFile(file)
    except _DAMAGE:
        # torch puts its pickle first, and does not compress it.
        file.seek(0)
        yield file.read(MOST_BYTES_INSIDE)
        return
    for member in archive.infolist():
        name = member.filename
        is_wanted = name.endswith(".pkl") or (
            size <= SMALL_CONTAINER_BYTES and not _TORCH_STORAGE.search(name)
        )
        if is_wanted and left > 0 and member.header_offset >= 0:
            with suppress(*_DAMAGE):  # Such as one that is encrypted.
                content = _unpacked(archive.open(member), left)
                left -= len(content)
                yield from _in_member(name, content, level)


def _unpacked(stream: Any, at_most: int) -> bytes:
    content = bytearray()
    try:
        while len(content) < at_most and (chunk := stream.read1(_CHUNK_BYTES)):
            content += chunk
    except (*_DAMAGE, OSError) as error:
        # bz2 reports damage as an OSError with no number.
        if isinstance(error, OSError) and error.errno:
            raise
    return bytes(content)


def _in_member(name: str, content: bytes, level: int) -> Iterator[bytes]:
    yield content
    if level < _MOST_LEVELS and (has_binary_name(name) or _PICKLE.match(content)):
        yield from texts_inside(io.BytesIO(content), name, len(content), level + 1)


def _in_pickles(content: bytes) -> Iterator[bytes]:
    """In a pickle, a text runs on into the letters of the codes around it, and so loses its shape."""
    yield content
    if not may_hold_a_shape(content):
        return
    stream = io.BytesIO(content)
    # Raw data may follow the last pickle, as in torch's older format.
    with suppress(ValueError):
        while True:
            for _, argument, _ in pickletools.genops(stream):
                if isinstance(argument, str):
                    yield argument.encode(errors="surrogatepass")
                elif isinstance(argument, bytes) and len(argument) <= _CHUNK_BYTES:
                    yield argument
