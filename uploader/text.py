"""Makes names and quoted messages safe to print, and numbers easy to read."""

import json
import os
import re
from urllib.parse import quote

_CREDENTIALS = re.compile(r"\b(?:hf_|api_org_)(?:oauth_|jwt_)?[A-Za-z0-9]{20,}[\w.-]*")
_SIGNED_QUERY = re.compile(r"(https?://[^\s?'\"]+)\?[^\s'\"]+")
_URL_LOGIN = re.compile(r"(?<=://)[^\s/?#]+@")
_BEARER = re.compile(r"(?<=\bBearer )[\w.~+/=-]{8,}")
_TOKEN_VARIABLES = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "TELEGRAM_BOT_TOKEN")
# Masking anything shorter would garble ordinary words.
_SHORTEST_TOKEN = 8
_CI_COMMAND = re.compile(r"^(\s*):(?=:)|#(?=#\[)", re.MULTILINE)


def _escaped(text: str, keep: str) -> str:
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def redact(text: str) -> str:
    """Remove what looks like a token, and the logins and signatures of URLs, from text from elsewhere."""
    text = _BEARER.sub("***", _CREDENTIALS.sub("hf_***", text))
    return _URL_LOGIN.sub("***@", _SIGNED_QUERY.sub(r"\1", text))


def mask_tokens(text: str) -> str:
    """Hide the tokens that this process was given in its environment, whatever they look like."""
    for name in _TOKEN_VARIABLES:
        token = os.environ.get(name, "").strip()
        # A bot's token is its public number, a colon, and the secret.
        for spelling in (token, quote(os.fsencode(token), safe=":"), token.rpartition(":")[2]):
            if len(spelling) >= _SHORTEST_TOKEN:
                text = text.replace(spelling, "***")
    return text


def without_secrets(text: str) -> str:
    """Text from elsewhere, such as a traceback or a program's output, made fit for a log."""
    return redact(mask_tokens(text))


def one_line(text: str) -> str:
    """A name with its line breaks and control characters spelled out."""
    return _escaped(text, keep="")


def printable(text: str) -> str:
    """Text that cannot drive a terminal or a CI runner, pass for a phase marker, or show a token."""
    text = _CREDENTIALS.sub("hf_***", _escaped(text, keep="\n"))
    text = _CI_COMMAND.sub(lambda found: found[0] + " ", text)
    return text.replace("[phase=", "[phase\\x3d")


def json_line(value: object) -> str:
    """JSON on one line that never spells a phase marker or a token."""
    return _CREDENTIALS.sub("hf_***", json.dumps(value)).replace("[phase=", "[phase\\u003d")


def yaml_string(text: str) -> str:
    """A double-quoted YAML scalar that reads back as `text`, also after `printable`."""
    escaped = _escaped(text.replace("\\", "\\\\").replace('"', '\\"'), keep="")
    return '"' + escaped.replace("[phase=", "[phase\\x3d").replace("##[", "#\\x23[") + '"'


def human_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.95:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def human_duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f} s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")
