"""HTTP/1.1 on loopback: sockets, threads and the framing of bodies."""

from __future__ import annotations

import re
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler
from typing import Any

from uploader.sandbox.link import Pipe
from uploader.sandbox.messages import Reply

_HOST = "127.0.0.1"
_BLOCK_SIZE = 2**20
_LONGEST_CHUNK_LINE = 1024

# Gets the method, the target, the headers and the body, which it must read to the end.
Application = Callable[[str, str, Message, Iterator[bytes]], Reply | None]


class BrokenBody(ConnectionError):
    """The client stopped before the end of its body, or framed it wrongly."""


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    block_on_close = False
    request_queue_size = 1024

    def __init__(self, application: Application, pipe: Pipe, port: int = 0) -> None:
        super().__init__((_HOST, port), _Connection)
        self.application = application
        self.pipe = pipe
        _, self._port = self.socket.getsockname()
        self.endpoint = f"http://{_HOST}:{self._port}"
        self._clients: set[socket.socket] = set()
        self._stopping = False
        self._acceptor = threading.Thread(target=self._accept_all, name="sandbox", daemon=True)

    def start(self) -> None:
        self._acceptor.start()

    def stop(self) -> None:
        self._stopping = True
        # One last caller wakes the acceptor at once, where `shutdown` would wait for its next poll.
        with socket.create_connection((_HOST, self._port)):
            self._acceptor.join()
        self.server_close()
        for client in self._clients.copy():
            with suppress(OSError):  # it may have just closed
                client.shutdown(socket.SHUT_RDWR)

    def process_request(self, request: Any, client_address: Any) -> None:
        self._clients.add(request)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        self._clients.discard(request)
        super().close_request(request)

    def _accept_all(self) -> None:
        while not self._stopping:
            self.handle_request()


class _Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def handle(self) -> None:
        with suppress(ConnectionError):  # clients vanish: tests kill them on purpose
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """Silent: `Sandbox.requests` is the log."""

    def _exchange(self) -> None:
        pipe = self.server.pipe
        pipe.delay()
        reply = self.server.application(self.command, self.path, self.headers, pipe.carry(self._body()))
        if reply is None:
            self.close_connection = True
        else:
            self._send(reply)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _exchange

    def _send(self, reply: Reply) -> None:
        self.send_response_only(reply.status)
        for name, value in {**reply.headers, "Content-Length": str(reply.size)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return
        sent = sum(map(self.wfile.write, self.server.pipe.carry(reply.stream or _blocks(reply.body))))
        if sent != reply.size:
            self.close_connection = True

    def _body(self) -> Iterator[bytes]:
        if "chunked" in self.headers.get("Transfer-Encoding", "").lower():
            return self._chunks()
        length = self.headers.get("Content-Length", "0")
        if not length.isdecimal():
            raise BrokenBody
        return self._exactly(int(length))

    def _chunks(self) -> Iterator[bytes]:
        while size := self._chunk_size():
            yield from self._exactly(size)
            self._line()
        while self._line():
            continue  # trailers

    def _chunk_size(self) -> int:
        digits = re.match(rb"[0-9A-Fa-f]+", self._line())
        if digits is None:
            raise BrokenBody
        return int(digits[0], 16)

    def _line(self) -> bytes:
        line = self.rfile.readline(_LONGEST_CHUNK_LINE)
        if not line.endswith(b"\n"):
            raise BrokenBody
        return line.strip()

    def _exactly(self, size: int) -> Iterator[bytes]:
        while size:
            block = self.rfile.read(min(size, _BLOCK_SIZE))
            if not block:
                raise BrokenBody
            size -= len(block)
            yield block


def _blocks(body: bytes) -> Iterator[bytes]:
    return (body[start : start + _BLOCK_SIZE] for start in range(0, len(body), _BLOCK_SIZE))
