"""Requests and replies, as handlers and fault-injecting tests see them."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from email.message import Message
from functools import cached_property
from http import HTTPStatus
from pathlib import Path

# Clients drop a connection whose headers are huge; the JSON body keeps the whole text.
_LONGEST_ERROR_HEADER = 4000


@dataclass(frozen=True)
class Upload:
    """A body that went straight to disk. The file is gone once the request is answered."""

    file: Path
    sha256: str | None

    @classmethod
    def write(cls, file: Path, blocks: Iterable[bytes], *, hashed: bool = True) -> Upload:
        digest = hashlib.sha256()
        with file.open("wb") as stream:
            for block in blocks:
                stream.write(block)
                if hashed:
                    digest.update(block)
        return cls(file, digest.hexdigest() if hashed else None)


@dataclass
class Request:
    """What a client sent. `kind` names the call, such as `commit` or `lfs-put`."""

    method: str
    path: str
    query: dict[str, list[str]]
    headers: Message
    kind: str
    repo: str | None
    body_size: int = 0
    upload: Upload | None = None
    # Filled in on the log's copy. None: not answered yet, or dropped.
    status: int | None = None
    reply_size: int = 0
    # Whether it came to the CDN's port, which must never see a token.
    at_cdn: bool = False

    @cached_property
    def body(self) -> bytes:
        """Assigned by the server, except that an upload is read back only if somebody asks."""
        return self.upload.file.read_bytes() if self.upload else b""

    @property
    def token(self) -> str | None:
        return self.headers.get("Authorization", "").removeprefix("Bearer ") or None


@dataclass
class Reply:
    """An answer. A `Content-Length` that promises more than the body holds makes a download break off."""

    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    # Stands in for `body` in a large download.
    stream: Iterable[bytes] | None = None

    @classmethod
    def json(cls, value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Reply:
        return cls(
            status, json.dumps(value).encode(), {"Content-Type": "application/json", **(headers or {})}
        )

    @classmethod
    def error(cls, status: int, text: str, headers: Mapping[str, str] | None = None) -> Reply:
        return cls.json({"error": text}, status, {"X-Error-Message": _header_text(text), **(headers or {})})

    @classmethod
    def gateway(cls, status: int) -> Reply:
        title = f"{status} {HTTPStatus(status).phrase}"
        page = f"<html><head><title>{title}</title></head><body><h1>{title}</h1></body></html>\n"
        return cls(status, page.encode(), {"Content-Type": "text/html"})

    def under_detail(self) -> Reply:
        """The same error as a FastAPI server gives it: the text is under `detail`, and in no header."""
        if "X-Error-Message" not in self.headers:
            return self
        fields = json.loads(self.body)
        fields["detail"] = fields.pop("error")
        headers = {name: value for name, value in self.headers.items() if name != "X-Error-Message"}
        return Reply.json(fields, self.status, headers)

    @property
    def size(self) -> int:
        return int(self.headers.get("Content-Length", len(self.body)))


class Refused(Exception):
    """Ends a request with this reply, and undoes its transaction."""

    def __init__(self, reply: Reply) -> None:
        super().__init__(f"{reply.status} {reply.headers.get('X-Error-Message', '')}")
        self.reply = reply


def _header_text(text: str) -> str:
    line = " ".join(text.split())
    if not (line.isascii() and line.isprintable()):
        line = line.encode("unicode_escape").decode()
    if len(line) > _LONGEST_ERROR_HEADER:
        line, *_ = line[:_LONGEST_ERROR_HEADER].rsplit(" ", 1)
    return line
