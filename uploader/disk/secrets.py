"""Finds credentials in a stream of bytes."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from uploader.disk.secret_shapes import REACH, SHAPES, Shape

MAX_SECRETS = 20

# Small enough to stay in the processor's cache from one pass to the next.
_WINDOW = 128 * 1024


class Secret(NamedTuple):
    """`masked` shows how the credential begins, and none of its random part."""

    kind: str
    line: int
    masked: str


class _Pass(NamedTuple):
    """One search for all the prefixes that end in `anchor`; group n belongs to `branches[n - 1]`."""

    anchor: bytes
    pattern: re.Pattern[bytes]
    branches: list[tuple[bytes, Shape]]


def _pass_for(branches: list[tuple[bytes, Shape]]) -> _Pass:
    # `re` skips quickly to a literal, but crawls through an alternation. So search for the prefixes'
    # shared last byte, and look behind: first cheaply for all of them at once, then for each.
    prefixes = {prefix for prefix, _ in branches}
    shortest = min(map(len, prefixes))
    columns = [re.escape(bytes(sorted({prefix[at] for prefix in prefixes}))) for at in range(-shortest, 0)]
    gate = b"".join(b"[%s]" % column for column in columns)
    choices = b"|".join(b"(?<=%s)(?=%s)" % (re.escape(prefix), shape.rest) for prefix, shape in branches)
    anchor = prefixes.pop() if len(prefixes) == 1 else branches[0][0][-1:]
    return _Pass(anchor, re.compile(b"%s(?<=%s)(?:%s)" % (re.escape(anchor), gate, choices)), branches)


@cache
def _passes() -> list[_Pass]:
    by_last_byte: dict[int, list[tuple[bytes, Shape]]] = {}
    for shape in SHAPES:
        for prefix in shape.prefixes:
            by_last_byte.setdefault(prefix[-1], []).append((prefix, shape))
    return [_pass_for(branches) for branches in by_last_byte.values()]


def _real_matches(
    search: _Pass, text: bytes, first: int, start: int, stop: int
) -> Iterator[tuple[int, Secret]]:
    for found in search.pattern.finditer(text, first):
        if not start < found.end() <= stop:
            continue
        group = found.lastindex or 0
        prefix, shape = search.branches[group - 1]
        begin, end = found.end() - len(prefix), found.end(group)
        before, after = text[max(begin - 64, 0) : begin], text[end : found.end() + REACH]
        if shape.is_real(before, found[group], after):
            yield found.end(), Secret(shape.kind, 0, f"{prefix.decode()}***")


def _secrets_in(text: bytes, start: int, stop: int) -> list[tuple[int, Secret]]:
    """The credentials whose prefix ends after `start` and by `stop`, with that place, in order."""
    found: list[tuple[int, Secret]] = []
    for search in _passes():
        first = text.find(search.anchor)
        if first >= 0 and search.pattern.search(text, first):
            found += _real_matches(search, text, first, start, stop)
    return sorted(found)


class SecretScanner:
    """Scans one file. Where the chunks are cut makes no difference to the result."""

    __slots__ = ("_found", "_judged", "_line", "_text")

    def __init__(self) -> None:
        self._found: list[Secret] = []
        self._text = bytearray()
        self._judged = 0  # this much of `_text` is kept only to look behind
        self._line = 1  # the line on which `_text` begins

    def feed(self, chunk: bytes) -> None:
        for at in range(0, len(chunk), _WINDOW):
            if len(self._found) >= MAX_SECRETS:
                return
            # Scanning lags by a chunk, so that a file read in one piece never has its lines counted.
            if len(self._text) >= _WINDOW // 2:
                self._advance()
            self._text += memoryview(chunk)[at : at + _WINDOW]

    def finish(self) -> list[Secret]:
        """The first `MAX_SECRETS` credentials, in the order of the file."""
        self._judge(bytes(self._text), len(self._text))
        return self._found[:MAX_SECRETS]

    def _advance(self) -> None:
        text = bytes(self._text)
        self._judge(text, len(text) - REACH)
        dropped = len(text) - 2 * REACH
        self._line += text.count(b"\n", 0, dropped)
        del self._text[:dropped]
        self._judged = REACH

    def _judge(self, text: bytes, stop: int) -> None:
        for place, secret in _secrets_in(text, self._judged, stop)[:MAX_SECRETS]:
            self._found.append(secret._replace(line=self._line + text.count(b"\n", 0, place)))
        self._judged = stop
