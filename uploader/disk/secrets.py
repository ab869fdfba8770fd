"""Finds credentials in a stream of bytes, so that no file which holds one is published.

`SHAPES` says what each kind looks like and how to tell a real one from a placeholder. `SecretScanner` looks
for all of them while a file is read for its hash.
"""

import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

MAX_SECRETS = 20
# Anything shorter turns up by chance.
_SHORTEST_CREDENTIAL = 12

# Small enough to stay in the processor's cache from one pass to the next.
_WINDOW = 128 * 1024


# No judgement looks further than this from a prefix, so none depends on where a chunk ends.
REACH = 1024

_ENCODED = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/_-"
_TELLTALES = (
    b"example",
    b"placeholder",
    b"redacted",
    b"changeme",
    b"xxxxxx",
    b"abcdef",
    b"123456",
    b"000000",
)
_ESCAPE = rb"(?:\\[nrtbf]|\\u[0-9a-fA-F]{4}|\\x[0-9a-fA-F]{2}|%[0-9a-fA-F]{2}|\[[0-9;]{0,12}m)"
_SEPARATED = rb"(?:[^A-Za-z0-9]|\A|" + _ESCAPE + rb")\Z"
_PEM_GAP = rb"""(?:[\s"',]|\\{1,8}[nrt])"""
_PEM_BODY = (
    rb"(?:%(gap)s*(?:Proc-Type|DEK-Info|Version|Comment): (?:(?!\\)[^\r\n]){1,100})*"
    rb"(?P<lines>(?:%(gap)s*[A-Za-z0-9+/=]{40,})*)"
    rb"(?P<end>(?:%(gap)s+[A-Za-z0-9+/=]{1,39})?%(gap)s*-----END)?"
) % {b"gap": _PEM_GAP}


def _share(text: bytes, alphabet: bytes) -> float:
    return 1 - len(text.translate(None, alphabet)) / len(text)


def _is_patterned(body: bytes) -> bool:
    """Whether it counts up (`abc123`, `a1b2c3`) or repeats itself."""
    folded = body.lower()
    for stride in (1, 2):
        steps = sum(0 <= b - a <= 1 for a, b in zip(folded, folded[stride:], strict=False))
        if steps > 0.55 * len(body):
            return True
    return len({body[at : at + 4] for at in range(len(body) - 3)}) < 0.5 * len(body)


def _is_words(body: bytes) -> bool:
    letters = body.translate(None, b"_-")
    return _share(letters, _ENCODED[26:52]) > 0.78 and _share(letters.lower(), b"aeiou") > 0.28


def _is_random(body: bytes) -> bool:
    folded = body.lower()
    return not (any(word in folded for word in _TELLTALES) or _is_patterned(body) or _is_words(body))


def _is_in_blob(before: bytes, after: bytes) -> bool:
    """Whether the text around it is itself base64, in which any prefix turns up by chance."""
    around = before[len(before.rstrip(_ENCODED)) :] + after[: len(after) - len(after.lstrip(_ENCODED))]
    return len(around) >= 40 and 0.2 < _share(around, _ENCODED[:26]) < 0.65


def _one_case_token(before: bytes, body: bytes, after: bytes) -> bool:
    separated = re.search(_SEPARATED, before[-16:]) is not None
    return separated and not _is_in_blob(before[-64:], after[:64]) and _is_random(body)


def _token(before: bytes, body: bytes, after: bytes) -> bool:
    return body.lower() != body != body.upper() and _one_case_token(before, body, after)


def _aws_key_id(before: bytes, body: bytes, after: bytes) -> bool:
    # A presigned URL is made to be handed out, and every download log is full of them.
    presigned = before.endswith((b"Credential=", b"Credential%3D", b"AWSAccessKeyId="))
    return not presigned and _one_case_token(before, body, after)


def _wherever_it_stands(before: bytes, body: bytes, after: bytes) -> bool:
    return _token(b"", body, b"")


def _long_token(before: bytes, body: bytes, after: bytes) -> bool:
    """`body` is only its start, so what follows is no sign of a blob."""
    return _token(before, body, b"")


def _telegram_token(before: bytes, body: bytes, after: bytes) -> bool:
    lead = before.rstrip(b"0123456789")
    return 6 <= len(before) - len(lead) <= 16 and _token(b"", body, after)


def _private_key(before: bytes, body: bytes, after: bytes) -> bool:
    """A header alone, or one with a line of key and an ellipsis, is documentation."""
    found = re.match(_PEM_BODY, after.replace(b"\\/", b"/"))
    if not found or not re.search(rb"-----BEGIN [A-Z0-9 ]{0,20}\Z", before[-32:]):
        return False
    key = re.sub(_PEM_GAP, b"", found["lines"])
    long_enough = len(key) >= (64 if found["end"] else 256)
    return long_enough and not _is_patterned(key) and not _is_words(key)


class Shape(NamedTuple):
    """`rest` is the pattern of what follows a prefix, with the random part as its only group."""

    kind: str
    prefixes: tuple[bytes, ...]
    rest: bytes
    is_real: Callable[[bytes, bytes, bytes], bool] = _token


_ALNUM = rb"([A-Za-z0-9]{%d,%d})(?![A-Za-z0-9])"
_URL_SAFE = rb"([\w-]{%d,%d})(?![\w-])"
_AWS_VALUE = rb"""[\\"' ]{0,4}[=:][\\"' ]{0,4}([A-Za-z0-9+/]{40})(?![A-Za-z0-9+/=])"""

SHAPES = (
    Shape("Hugging Face token", (b"hf_", b"api_org_"), _ALNUM % (34, 40)),
    Shape("Hugging Face token", (b"hf_oauth_", b"hf_jwt_"), rb"([\w.-]{34,200})", _wherever_it_stands),
    Shape("OpenAI key", (b"sk-",), _ALNUM % (48, 48)),
    Shape("OpenAI key", (b"sk-",), rb"(?:proj|svcacct|admin|None)-" + _URL_SAFE % (40, 250)),
    Shape("Anthropic key", (b"sk-",), rb"ant-[a-z]{3,8}\d\d-" + _URL_SAFE % (80, 250)),
    Shape("GitHub token", (b"ghp_", b"gho_", b"ghu_", b"ghs_", b"ghr_"), _ALNUM % (36, 76)),
    Shape("GitHub token", (b"ghs_",), rb"\d{1,16}_([\w.-]{35,399}[\w-])", _long_token),
    Shape("GitHub token", (b"github_pat_",), rb"(\w{82})(?!\w)"),
    Shape("AWS access key", (b"AKIA",), rb"([A-Z0-9]{16})(?![A-Za-z0-9])", _aws_key_id),
    # ASIA begins words and peptides too, so there a digit is required.
    Shape("AWS access key", (b"ASIA",), rb"(?![A-Z]{16})([A-Z2-7]{16})(?![A-Za-z0-9])", _aws_key_id),
    Shape("AWS secret key", (b"secret_",), rb"access_key" + _AWS_VALUE, _wherever_it_stands),
    Shape("AWS secret key", (b"SECRET_",), rb"ACCESS_KEY" + _AWS_VALUE, _wherever_it_stands),
    Shape("AWS secret key", (b"SecretA", b"secretA"), rb"ccessKey" + _AWS_VALUE, _wherever_it_stands),
    Shape(
        "Slack token",
        (b"xoxb-", b"xoxp-", b"xoxa-", b"xoxr-", b"xoxs-", b"xoxe-", b"xapp-"),
        rb"\d{1,14}-(?:[A-Z0-9]{8,14}-){0,3}" + _ALNUM % (24, 200),
        _one_case_token,
    ),
    Shape(
        "Slack webhook",
        (b"hooks.slack.com/services/T",),
        rb"[A-Z0-9]{8,12}/B[A-Z0-9]{8,12}/" + _ALNUM % (24, 24),
    ),
    Shape("Telegram bot token", (b":A",), _URL_SAFE % (34, 34), _telegram_token),
    Shape("RunPod key", (b"rpa_", b"rps_"), _ALNUM % (32, 64), _one_case_token),
    Shape("private key", (b"PRIVATE KEY-", b"PRIVATE KEY BLOCK-"), rb"(----)", _private_key),
)


# Remembered scans count only under the same version. Raise the number when a judgement changes.
SCAN_VERSION = f"2.{zlib.crc32(b' '.join(b' '.join((*s.prefixes, s.rest)) for s in SHAPES)):x}"


class Credential(NamedTuple):
    """A credential whose text is known, so that it can be found wherever it stands. It is never stored."""

    kind: str
    masked: str
    text: bytes

    def __repr__(self) -> str:
        return f"Credential({self.kind}, {self.masked})"


def own_credentials() -> frozenset[Credential]:
    """The Hub tokens of this run and of the stored logins, from where the Hub's client takes them."""
    environment = os.environ
    home = environment.get("HF_HOME") or f"{environment.get('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    login = os.path.expandvars(os.path.expanduser(environment.get("HF_TOKEN_PATH") or f"{home}/token"))
    stored = _read_login(os.path.join(os.path.dirname(login), "stored_tokens"))
    tokens = [
        *(os.fsencode(environment.get(name, "")) for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")),
        _read_login(login),
        *re.findall(rb"^\w*token\s*=(.*)", stored, re.MULTILINE),
    ]
    return frozenset(
        Credential("this machine's Hugging Face token", "***", token)
        for token in map(bytes.strip, tokens)
        if len(token) >= _SHORTEST_CREDENTIAL
    )


def _read_login(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""  # There is none that this user's programs could have copied.


class Secret(NamedTuple):
    """A credential in a file. `masked` shows how the credential begins, and none of its random part."""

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
    anchor = min(prefixes) if len(prefixes) == 1 else min(prefixes)[-1:]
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
        if len(credential.text) >= _SHORTEST_CREDENTIAL:
            self.credentials.add(credential)
