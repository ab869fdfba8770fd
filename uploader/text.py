"""Makes names and quoted messages safe to print, and numbers easy to read."""

import json
import os
import re
import shlex
import unicodedata
from urllib.parse import quote

from uploader.credentials.known import in_variables
from uploader.credentials.scanner import masked

_SIGNED_QUERY = re.compile(r"(https?://[^\s?'\"]{1,4000})\?[^\s'\"]+")
_URL_LOGIN = re.compile(r"(?<=://)[^\s/?#]+@")
_BEARER = re.compile(r"(?<=\bBearer )[\w.~+/=-]{8,}")
_TOKEN_VARIABLES = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "TELEGRAM_BOT_TOKEN")
# Masking anything shorter would garble ordinary words.
_SHORTEST_TOKEN = 8
_CI_COMMAND = re.compile(r"^([^\S\n]*):(?=:)|#(?=#\[)", re.MULTILINE)


def _is_harmless(character: str) -> bool:
    """Python calls some spaces and joiners unprintable that names really have."""
    return character.isprintable() or character in "\u200c\u200d" or unicodedata.category(character) == "Zs"


def _escaped(text: str, keep: str) -> str:
    if text.isprintable():
        return text
    return "".join(c if _is_harmless(c) or c in keep else ascii(c)[1:-1] for c in text)


def redact(text: str) -> str:
    """Remove credentials, and the logins and signatures of URLs, from text from elsewhere."""
    text = _BEARER.sub("***", masked(text))
    return _URL_LOGIN.sub("***@", _SIGNED_QUERY.sub(r"\1", text))


def mask_tokens(text: str) -> str:
    """Hide the credentials that this process was given in its environment, whatever they look like."""
    tokens = [os.fsdecode(credential.text) for credential in in_variables(os.environ)]
    tokens += [os.environ.get(name, "").strip() for name in _TOKEN_VARIABLES]
    for token in sorted(tokens, key=len, reverse=True):
        # A bot's token is its public number, a colon, and the secret.
        for spelling in (token, quote(os.fsencode(token), safe=":"), token.rpartition(":")[2]):
            if len(spelling) >= _SHORTEST_TOKEN:
                text = text.replace(spelling, "***")
    return text


def without_secrets(text: str) -> str:
    """Text from elsewhere, such as a traceback or a program's output, made fit for a log or a record."""
    return redact(mask_tokens(text))


def one_line(text: str) -> str:
    """A name with its line breaks and control characters spelled out."""
    return _escaped(text, keep="")


def printable(text: str) -> str:
    """Text that cannot drive a terminal or a CI runner, pass for a phase marker, or show a token."""
    text = masked(_escaped(text, keep="\n"))
    text = _CI_COMMAND.sub(lambda found: found[0] + " ", text)
    return text.replace("[phase=", "[phase\\x3d")


def json_line(value: object) -> str:
    """JSON on one line that never spells a phase marker, a CI runner's command or a token."""
    return masked(json.dumps(value)).replace("[phase=", "[phase\\u003d").replace("##[", "#\\u0023[")


def yaml_string(text: str) -> str:
    """A double-quoted YAML scalar that reads back as `text`, also after `printable`."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + _inert("".join(c if c.isprintable() else ascii(c)[1:-1] for c in escaped)) + '"'


def python_string(text: str) -> str:
    """A literal on one line that reads back as `text`, also after `printable`."""
    written = _inert(repr(text))
    return f'"{written[1:-1]}"' if '"' not in text else written


def shell_word(text: str) -> str:
    """One word of a command that we advise. It reads back as `text`, also after `printable`."""
    if text.isprintable() and _inert(text) == text:
        return shlex.quote(text)
    # `$'...'` is not in every shell. A substitution would lose the line ends that its text ends in.
    body = text.rstrip("\n")
    plain = (bytes([byte]) for byte in body.encode(errors="surrogateescape"))
    spelt = "".join(
        each.decode() if each.isalnum() or each in b"./_ " else f"\\{each[0]:03o}" for each in plain
    )
    return f"\"$(printf '{spelt}'){text[len(body) :]}\""


def _inert(literal: str) -> str:
    return literal.replace("[phase=", "[phase\\x3d").replace("##[", "#\\x23[")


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
