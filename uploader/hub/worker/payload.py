"""Encodes the regular files of a commit while they are sent.

By itself the client builds the whole request first, which takes seconds in which the link stands idle, and
four times the content in memory. So it is given a short stand-in for each file, and writes the rest as ever.
"""

import re
import secrets
from collections.abc import Iterator
from typing import ClassVar

from pybase64 import b64encode

from uploader.hub.failures import HubFailure, Kind

# A multiple of three, so that the slices' base64 joins up with no padding between.
_SLICE_BYTES = 3 * 2**16


class Body:
    """A request's body, as text and content in turn. A redirect may go through it a second time."""

    def __init__(self, texts: list[bytes], contents: list[bytes]) -> None:
        self._texts, self._contents = texts, contents

    def __len__(self) -> int:
        return sum(map(len, self._texts)) + sum((len(content) + 2) // 3 * 4 for content in self._contents)

    def __iter__(self) -> Iterator[bytes]:
        waiting = bytearray()
        for text, content in zip(self._texts, [*self._contents, b""], strict=True):
            waiting += text
            for start in range(0, len(content), _SLICE_BYTES):
                waiting += b64encode(memoryview(content)[start : start + _SLICE_BYTES])
                if len(waiting) >= _SLICE_BYTES:
                    yield bytes(waiting)
                    waiting.clear()
        yield bytes(waiting)


class Payload:
    """The contents of one commit."""

    # False once this client has turned out to hide the stand-ins, as one that compresses its requests would.
    _are_found: ClassVar[bool] = True

    def __init__(self) -> None:
        self._mark = secrets.token_hex(16).encode()
        self._contents: list[bytes] = []
        self._is_open = Payload._are_found

    def encoded(self, content: bytes) -> bytes:
        """What the client is to take for the content's base64."""
        if not self._is_open:
            return b64encode(content)
        self._contents.append(content)
        return b"<%s:%d>" % (self._mark, len(self._contents) - 1)

    def body_for(self, written: bytes) -> Body | None:
        """What to send instead of the body that the client has written; None if that has no stand-ins."""
        contents, self._contents, self._is_open = self._contents, [], False
        if not contents:
            return None
        pieces = re.split(rb"<%s:(\d+)>" % self._mark, written)
        numbers = list(map(int, pieces[1::2]))
        if sorted(numbers) != list(range(len(contents))):
            Payload._are_found = False
            raise HubFailure(Kind.TRANSIENT, "this client's commits have to be encoded before they are sent")
        return Body(pieces[::2], [contents[number] for number in numbers])
