"""Sends a message to a person who is not watching the pod: by Telegram, and through their own command."""

import http.client
import json
import os
import shlex
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable
from queue import Empty, SimpleQueue

from uploader.programs import POLL_SECONDS, BoundedProgram, ProgramFailed
from uploader.progress import Say, never_failing
from uploader.text import mask_tokens, one_line, printable

DEADLINE_SECONDS = 20.0
_TELEGRAM_API = "https://api.telegram.org"
# Telegram takes 4,096 UTF-16 units, and a character may need two.
_MESSAGE_LIMIT = 2000


def notify(
    message: str,
    notify_cmd: str | None,
    *,
    say: Say,
    deadline: float = DEADLINE_SECONDS,
    cancel: threading.Event | None = None,
) -> None:
    """Send on every channel that is set up, side by side, for at most `deadline` seconds.

    A channel that fails is named in a line to `say`; nothing is raised.
    """
    limit = time.monotonic() + deadline
    text = _shortened(message, _MESSAGE_LIMIT)

    def give_up() -> bool:
        return time.monotonic() > limit or (cancel is not None and cancel.is_set())

    telegram_failure = _start_push(text, deadline)
    command_failure = _run_command(notify_cmd, text, give_up) if notify_cmd else None
    for failure in (command_failure, _await_push(telegram_failure, give_up)):
        if failure:
            say_safely(say, _shortened(f"uploader: could not notify: {failure}", 300))


def say_safely(say: Say, line: str) -> None:
    """Print one line. A log that fails is when the other channels matter most, so nothing is raised."""
    never_failing(say)(printable(mask_tokens(one_line(line))))


def _shortened(text: str, limit: int) -> str:
    # Masked first, since half a token would not be recognized.
    text = printable(mask_tokens(text))
    return text if len(text) <= limit else text[: limit - 3] + "..."


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip()


def _run_command(notify_cmd: str, text: str, give_up: Callable[[], bool]) -> str | None:
    try:
        BoundedProgram([*shlex.split(notify_cmd), text]).run(give_up)
    except (ProgramFailed, ValueError) as failure:
        return f"--notify-cmd {failure}"
    return None


def _start_push(text: str, timeout: float) -> "SimpleQueue[str | None]":
    """Push from a thread, since no socket timeout bounds a name lookup or a reply that trickles."""
    outcome: SimpleQueue[str | None] = SimpleQueue()
    token, chat = _setting("TELEGRAM_BOT_TOKEN"), _setting("TELEGRAM_CHAT_ID")
    if token and chat:
        api = (_setting("TELEGRAM_API_URL") or _TELEGRAM_API).rstrip("/")
        url = f"{api}/bot{urllib.parse.quote(os.fsencode(token), safe=':')}/sendMessage"
        fields = {"chat_id": chat, "text": text}
        threading.Thread(target=lambda: outcome.put(_push(url, fields, timeout)), daemon=True).start()
    else:
        outcome.put("Telegram needs both TELEGRAM_BOT_TOKEN and TELEGRAM_CHAT_ID" if token or chat else None)
    return outcome


def _await_push(outcome: "SimpleQueue[str | None]", give_up: Callable[[], bool]) -> str | None:
    while True:
        try:
            return outcome.get(timeout=POLL_SECONDS)
        except Empty:
            if give_up():
                return "Telegram did not answer in time"


def _push(url: str, fields: dict[str, str], timeout: float) -> str | None:
    if not url.startswith(("https://", "http://")):
        return "TELEGRAM_API_URL must begin with https:// or http://"
    try:
        status, body = _post(url, fields, timeout)
    except (OSError, ValueError, http.client.HTTPException) as error:
        return f"Telegram could not be reached: {error}"
    try:
        reply = json.loads(body)
        return None if reply["ok"] else f"Telegram answered {status}: {reply.get('description', 'refused')}"
    except (ValueError, KeyError, TypeError):
        return f"Telegram answered {status}, and not as a Bot API server does"


def _post(url: str, fields: dict[str, str], timeout: float) -> tuple[int, bytes]:
    request = urllib.request.Request(url, json.dumps(fields).encode(), {"Content-Type": "application/json"})
    try:
        # An opener of its own, because the host program may have installed another as the default.
        response = urllib.request.build_opener().open(request, timeout=timeout)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        return response.status, response.read(64 * 1024)
