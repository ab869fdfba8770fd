"""Xet's upload formats: a xorb is a run of chunks, and a shard says which chunks make up each file."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

import lz4.frame

EMPTY_FILE = "0" * 64
_RECORD = struct.Struct("<32sIIII")
_END_OF_FILES = b"\xff" * 32
_HAS_VERIFICATION = 1 << 31
_HAS_SHA256 = 1 << 30
_CHUNK_HEADER = struct.Struct("<x3sB3s")
_RAW, _LZ4, _GROUPED_LZ4 = range(3)


class Term(NamedTuple):
    xorb: str
    size: int
    first_chunk: int
    end_chunk: int


class XetFile(NamedTuple):
    """Both hashes are the client's claim, which nothing here checks. A bucket's file has no SHA-256."""

    xet_hash: str
    sha256: str | None
    terms: list[Term]


class _Chunk(NamedTuple):
    start: int
    stored_size: int
    scheme: int
    size: int


_Piece = TypeVar("_Piece", Term, _Chunk)


def files_in_shard(shard: bytes) -> list[XetFile]:
    files: list[XetFile] = []
    position = _RECORD.size
    while True:
        file_hash, flags, count, _, _ = _RECORD.unpack_from(shard, position)
        if file_hash == _END_OF_FILES:
            return files
        position += _RECORD.size
        terms = [_term(shard, position + index * _RECORD.size) for index in range(count)]
        position += count * _RECORD.size * (2 if flags & _HAS_VERIFICATION else 1)
        sha256 = None
        if flags & _HAS_SHA256:
            digest, *_ = _RECORD.unpack_from(shard, position)
            sha256 = _hex(digest)
            position += _RECORD.size
        files.append(XetFile(_hex(file_hash), sha256, terms))


def terms_between(terms: Iterable[Term], start: int, stop: int) -> tuple[int, list[Term]]:
    """The terms that hold bytes `start` to `stop` of a file, and how far into the first those begin."""
    touched = list(_overlapping(terms, start, stop))
    _, offset, _ = touched[0]
    return offset, [term for term, _, _ in touched]


def stored_range(xorbs: Path, term: Term) -> range:
    """Where a term's chunks lie in their xorb, with their headers."""
    with (xorbs / term.xorb).open("rb") as xorb:
        chunks = list(_chunks(xorb))[term.first_chunk : term.end_chunk]
    return range(chunks[0].start - _CHUNK_HEADER.size, chunks[-1].start + chunks[-1].stored_size)


def read_terms(xorbs: Path, terms: Iterable[Term], start: int, stop: int) -> Iterator[bytes]:
    """Bytes `start` to `stop` of a file, decoding only the chunks that they lie in."""
    tables: dict[str, list[_Chunk]] = {}
    for term, term_start, term_stop in _overlapping(terms, start, stop):
        with (xorbs / term.xorb).open("rb") as xorb:
            if term.xorb not in tables:
                tables[term.xorb] = list(_chunks(xorb))
            chunks = tables[term.xorb][term.first_chunk : term.end_chunk]
            for chunk, chunk_start, chunk_stop in _overlapping(chunks, term_start, term_stop):
                yield _decode(xorb, chunk)[chunk_start:chunk_stop]


def _overlapping(pieces: Iterable[_Piece], start: int, stop: int) -> Iterator[tuple[_Piece, int, int]]:
    """Each piece that the range touches, with the range as seen from that piece."""
    for piece in pieces:
        if stop <= 0:
            return
        if start < piece.size:
            yield piece, max(start, 0), stop
        start -= piece.size
        stop -= piece.size


def _term(shard: bytes, position: int) -> Term:
    xorb, _, size, first_chunk, end_chunk = _RECORD.unpack_from(shard, position)
    return Term(_hex(xorb), size, first_chunk, end_chunk)


def _hex(digest: bytes) -> str:
    return "".join(f"{word:016x}" for word in struct.unpack("<4Q", digest))


def _chunks(xorb: BinaryIO) -> Iterator[_Chunk]:
    # A footer, where there is one, starts with a letter in place of version 0.
    while (header := xorb.read(_CHUNK_HEADER.size)).startswith(b"\0"):
        stored_size, scheme, size = _CHUNK_HEADER.unpack(header)
        chunk = _Chunk(
            xorb.tell(), int.from_bytes(stored_size, "little"), scheme, int.from_bytes(size, "little")
        )
        yield chunk
        xorb.seek(chunk.stored_size, 1)


def _decode(xorb: BinaryIO, chunk: _Chunk) -> bytes:
    xorb.seek(chunk.start)
    stored = xorb.read(chunk.stored_size)
    if chunk.scheme == _RAW:
        return stored
    if chunk.scheme not in (_LZ4, _GROUPED_LZ4):
        raise ValueError(f"unknown Xet compression scheme {chunk.scheme}")
    content: bytes = lz4.frame.decompress(stored)
    return _ungroup(content) if chunk.scheme == _GROUPED_LZ4 else content


def _ungroup(grouped: bytes) -> bytes:
    content = bytearray(len(grouped))
    start = 0
    for lane in range(4):
        length = len(range(lane, len(grouped), 4))
        content[lane::4] = grouped[start : start + length]
        start += length
    return bytes(content)
