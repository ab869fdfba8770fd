"""Gives the text inside pickles, archives, compressed files and tensor files, for the secret scan.

Nothing is ever unpickled. What is damaged gives as much as can be read of it.
"""

import bz2
import gzip
import io
import lzma
import pickletools
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any

from uploader import limits
from uploader.credentials.scanner import may_hold_a_shape
from uploader.filetypes import is_for_credentials

SMALL_CONTAINER_BYTES = limits.REGULAR_FILE_BYTES
# Of one pickle or header, and of all that is unpacked from one file.
MOST_BYTES_INSIDE = 64_000_000
_MOST_LEVELS = 5
_CHUNK_BYTES = 2**21

_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_ZLIB = re.compile(rb"\x78[\x01\x5e\x9c\xda]")
_TAR_MAGIC = slice(257, 262)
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


class Inside:
    """What one file holds. Once `texts` has run, `credential_files` names the members that are for those."""

    def __init__(self) -> None:
        self.credential_files: list[str] = []
        self._left = MOST_BYTES_INSIDE

    def texts(self, file: IO[bytes], name: str, size: int, level: int = 1) -> Iterator[bytes]:
        """Nothing for a file that is no container. An error of the disk is raised."""
        file.seek(0)
        start = file.read(_TAR_MAGIC.stop)
        file.seek(0)
        unpack = next((opener for magic, opener in _COMPRESSED.items() if start.startswith(magic)), None)
        is_small = size <= SMALL_CONTAINER_BYTES or level > 1
        if _PICKLE.match(start) or (
            name.endswith((".pkl", ".pickle")) and start[:1] in (b"(", b"c", b"}", b"]")
        ):
            yield from _in_pickles(file.read(MOST_BYTES_INSIDE))
        elif start.startswith(b"PK\x03\x04"):
            yield from self._in_zip(file, level, is_small=is_small)
        elif name.endswith(".safetensors") and start[8:9] == b"{":
            yield file.read(min(8 + int.from_bytes(start[:8], "little"), MOST_BYTES_INSIDE))
        elif not is_small or self._left <= 0:
            return
        elif start[_TAR_MAGIC] == b"ustar":
            yield from self._in_tar(file.read(), level)
        elif unpack:
            content = self._unpacked(unpack(io.BytesIO(file.read())))
            yield from self._in_member(name.rpartition(".")[0], content, level)
        elif _ZLIB.match(start):
            with suppress(zlib.error):
                content = zlib.decompressobj().decompress(file.read(), self._left)
                self._left -= len(content)
                yield from self._in_member(name, content, level)

    def _in_zip(self, file: IO[bytes], level: int, *, is_small: bool) -> Iterator[bytes]:
        """Of a large one only the pickles, which is where torch keeps all that is no tensor."""
        try:
            archive = zipfile.ZipFile(file)
        except _DAMAGE:
            # torch puts its pickle first, and does not compress it.
            file.seek(0)
            yield file.read(MOST_BYTES_INSIDE)
            return
        for member in archive.infolist():
            name = member.filename
            is_wanted = name.endswith(".pkl") or (is_small and not _TORCH_STORAGE.search(name))
            if is_wanted and self._left > 0 and member.header_offset >= 0:
                with suppress(*_DAMAGE):  # Such as one that is encrypted.
                    yield from self._in_member(name, self._unpacked(archive.open(member)), level)

    def _in_tar(self, content: bytes, level: int) -> Iterator[bytes]:
        if level == 1:
            yield content  # At a lower level, that has been given already.
        with (
            suppress(tarfile.TarError, *_DAMAGE),
            tarfile.open(fileobj=io.BytesIO(content), mode="r:") as archive,
        ):
            for member in filter(tarfile.TarInfo.isfile, archive):
                stored = content[member.offset_data : member.offset_data + member.size]
                yield from self._below(member.name, stored, level)

    def _unpacked(self, stream: Any) -> bytes:
        content = bytearray()
        try:
            while len(content) < self._left and (chunk := stream.read1(_CHUNK_BYTES)):
                content += chunk
        except (*_DAMAGE, OSError) as error:
            # bz2 reports damage as an OSError with no number.
            if isinstance(error, OSError) and error.errno:
                raise
        self._left -= len(content)
        return bytes(content)

    def _in_member(self, name: str, content: bytes, level: int) -> Iterator[bytes]:
        yield content
        yield from self._below(name, content, level)

    def _below(self, name: str, content: bytes, level: int) -> Iterator[bytes]:
        if content and is_for_credentials(name):
            self.credential_files.append(name)
        if level < _MOST_LEVELS:
            yield from self.texts(io.BytesIO(content), name, len(content), level + 1)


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
