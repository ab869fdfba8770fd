"""Finds credentials in a stream of bytes: those of a known shape, and those whose text is known."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from uploader.credentials.known import SHORTEST_CREDENTIAL, Credential
from uploader.credentials.shapes import SHAPES, Shape

MAX_SECRETS = 20
# Small enough to stay in the processor's cache from one pass to the next.
_WINDOW = 128 * 1024
# No judgement looks further than this from a prefix, so none depends on where a chunk ends.
REACH = 1024
_ANY_TEXT = rb"""([\w\s./"':=+-]{16})"""


class Secret(NamedTuple):
    """A credential in a file. `masked` shows how the credential begins, and none of its random part.

    `line` is 0 for one that lies inside a container.
    """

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
    gate = b"|".join(sorted({re.escape(prefix[-shortest:]) for prefix in prefixes}))
    choices = b"|".join(b"(?<=%s)(?=%s)" % (re.escape(prefix), shape.rest) for prefix, shape in branches)
    anchor = min(prefixes) if len(prefixes) == 1 else min(prefixes)[-1:]
    return _Pass(anchor, re.compile(b"%s(?<=%s)(?:%s)" % (re.escape(anchor), gate, choices)), branches)


@cache
def _passes(*, is_loose: bool = False) -> list[_Pass]:
    by_last_byte: dict[int, list[tuple[bytes, Shape]]] = {}
    for shape in SHAPES:
        for prefix in shape.prefixes:
            by_last_byte.setdefault(prefix[-1], []).append(
                (prefix, shape._replace(rest=_ANY_TEXT) if is_loose else shape)
            )
    return [_pass_for(branches) for branches in by_last_byte.values()]


def may_hold_a_shape(content: bytes) -> bool:
    """Whether a prefix stands before text, whatever surrounds the two."""
    return any(search.pattern.search(content) for search in _passes(is_loose=True))


def masked(text: str) -> str:
    """The text without the random part of any credential of a known shape."""
    content = text.encode(errors="surrogatepass")
    if not (found := _secrets_in(content, 0, len(content))):
        return text
    for _, credential in found:
        if len(credential.text) >= SHORTEST_CREDENTIAL:
            content = re.sub(re.escape(credential.text) + _rest_of(credential), b"***", content)
    return content.decode(errors="surrogatepass")


def _rest_of(credential: Credential) -> bytes:
    """Of a long token, a shape takes only the start."""
    return rb"[\w.+/=-]*" if len(credential.text) >= 200 else b""


def credentials_in(text: str, known: frozenset[Credential]) -> list[Secret]:
    scanner = SecretScanner(known)
    scanner.feed(text.encode(errors="surrogatepass"))
    return scanner.finish()


def _real_matches(
    search: _Pass, text: bytes, first: int, start: int, stop: int
) -> Iterator[tuple[int, Credential]]:
    for found in search.pattern.finditer(text, first):
        if not start < found.end() <= stop:
            continue
        group = found.lastindex or 0
        prefix, shape = search.branches[group - 1]
        begin, end = found.end() - len(prefix), found.end(group)
        before, after = text[max(begin - 64, 0) : begin], text[end : found.end() + REACH]
        if shape.is_real(before, found[group], after):
            yield found.end(), Credential(shape.kind, f"{prefix.decode()}***", found[group])


def _secrets_in(text: bytes, start: int, stop: int) -> list[tuple[int, Credential]]:
    """The credentials whose prefix ends after `start` and by `stop`, with that place."""
    found: list[tuple[int, Credential]] = []
    for search in _passes():
        first = text.find(search.anchor)
        if first >= 0 and search.pattern.search(text, first):
            found += _real_matches(search, text, first, start, stop)
    return found


def _copies_in(
    text: bytes, start: int, stop: int, known: Iterable[Credential]
) -> Iterator[tuple[int, Credential]]:
    """The first copy of each known credential that begins from `start` and before `stop`."""
    for credential in known:
        if start <= (place := text.find(credential.text[:REACH], start)) < stop:
            yield place, credential


class SecretScanner:
    """Scans one file for the `known` credentials and, with `by_shape`, for any other.

    Where the chunks are cut makes no difference to the result. `credentials` gathers what it has found.
    """

    __slots__ = ("_by_shape", "_found", "_judged", "_known", "_line", "_text", "credentials")

    def __init__(self, known: frozenset[Credential] = frozenset(), *, by_shape: bool = True) -> None:
        self.credentials: set[Credential] = set()
        self._known, self._by_shape = known, by_shape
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
        # `count` looks at each byte in turn, where `replace` skips from one line's end to the next.
        self._line += len(text) - len(text.replace(b"\n", b"")) - text.count(b"\n", dropped)
        del self._text[:dropped]
        self._judged = REACH

    def _judge(self, text: bytes, stop: int) -> None:
        found = _secrets_in(text, self._judged, stop) if self._by_shape else []
        for place, credential in sorted(found)[:MAX_SECRETS]:
            self._note(text, place, credential)
        for place, credential in sorted(_copies_in(text, self._judged, stop, self._known)):
            # A token of a known shape has been named already.
            if not any(seen.text in credential.text for seen in self.credentials):
                self._note(text, place, credential)
        self._judged = stop

    def _note(self, text: bytes, place: int, credential: Credential) -> None:
        line = self._line + text.count(b"\n", 0, place)
        self._found.append(Secret(credential.kind, line, credential.masked))
        if len(credential.text) >= SHORTEST_CREDENTIAL:
            self.credentials.add(credential)
