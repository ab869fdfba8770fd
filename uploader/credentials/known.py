"""The credentials whose text this machine knows: from the environment, stored logins and `.env` files."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from uploader.credentials.shapes import is_random

# Anything shorter turns up by chance.
SHORTEST_CREDENTIAL = 12
_SHORTEST_PASSWORD = 8
# A setting such as "Llama3Instruct8B" looks random too, but is shorter.
_SHORTEST_RANDOM_VALUE = 20

_HUB_TOKEN = re.compile(r"HF_TOKEN|HUGGING_?FACE_HUB_TOKEN")
_PASSWORD = re.compile(r"(.*_)?(DB|MYSQL|REDIS|SMTP|USER)_(PASS|PWD)|.*PASS(WORD|WD|PHRASE)")
_KEY = re.compile(r".*(API|ACCESS|AUTH|BOT|PRIVATE|SECRET)_?(KEY|TOKEN)|(.*_)?(SECRET|WEBHOOK(_URL)?)")
# These also name settings, as in PAD_TOKEN and SORT_KEY.
_MAYBE_A_KEY = re.compile(r"(.*_)?(KEY|TOKEN|PASS|PAT|AUTH|CREDENTIALS?|SECRET)(_\w+)?")
_NOT_SECRET = re.compile(
    r"(.*_)?(PUBLIC|GPG|CACHE|RUN|EXPERIMENT|HASH|S3|OBJECT)_KEY|.*_(ID|NAME|FILE|PATH|DIR|URL|ARN|SOCK)"
)
_PLACEHOLDER = re.compile(
    rb"(\.{0,2}|~)/[a-z0-9_./-]*|\$\{.*\}|\$[A-Z_]+|<.*>|\[.*\]|(?i:.*(your|dummy|placeholder|changeme|xxxxxx).*)"
)
_WORDS = re.compile(rb"[a-z]+([-_. ][a-z]+)+")
_UUID = re.compile(rb"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_LOGIN_IN_URL = re.compile(rb"://([^\s/:@]*:[^\s/@]{%d,})@" % _SHORTEST_PASSWORD)
_IN_CONNECTION_STRING = re.compile(rb";(?:\w*Key|Password|Pwd)=([^;]{%d,})" % _SHORTEST_PASSWORD)
_ASSIGNMENT = re.compile(
    r"""(?:^|\s)(?:--([A-Za-z][\w-]{0,99})[= ]|([A-Za-z]\w{0,99})[ \t]*=[ \t]*)["']?(?!--)([^\s"']+)"""
)


class Credential(NamedTuple):
    """A credential whose text is known, so that it can be found wherever it stands. It is never stored."""

    kind: str
    masked: str
    text: bytes

    def __repr__(self) -> str:
        return f"Credential({self.kind}, {self.masked})"


def own_credentials() -> frozenset[Credential]:
    """Those that a job which is started from here can get at in the usual ways."""
    environment = os.environ
    home = environment.get("HF_HOME") or f"{environment.get('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    login = os.path.expandvars(environment.get("HF_TOKEN_PATH") or f"{home}/token")
    stored = _read(os.path.join(os.path.dirname(login), "stored_tokens"))
    found = in_variables(environment)
    for token in (_read(login), *re.findall(r"^\w*token\s*=(.*)", stored, re.MULTILINE)):
        found |= in_variables({"HF_TOKEN": token})
    for password in re.findall(r"(?<!\S)password\s+(\S+)", _read(environment.get("NETRC") or "~/.netrc")):
        if _is_a_password(os.fsencode(password)):
            found.add(Credential("a password of .netrc", "***", os.fsencode(password)))
    return frozenset(found | in_assignments([_read(".env"), _read(".env.local")]))


def in_assignments(texts: Iterable[str]) -> set[Credential]:
    """From `NAME=value` or `--name value`, as a command line or a `.env` file has it."""
    found: set[Credential] = set()
    for text in texts:
        for option, variable, value in _ASSIGNMENT.findall(text):
            found.update(_in_variable(variable or option.replace("-", "_"), value))
    return found


def in_variables(variables: Mapping[str, str]) -> set[Credential]:
    return {found for name, value in variables.items() for found in _in_variable(name, value)}


def _in_variable(name: str, value: str) -> Iterator[Credential]:
    text = os.fsencode(value.strip())
    if _HUB_TOKEN.fullmatch(name):
        if len(text) >= SHORTEST_CREDENTIAL:
            yield Credential("this machine's Hugging Face token", "***", text)
    elif _is_a_credential(name.upper(), text):
        in_json = (json.dumps(value.strip(), ensure_ascii=escapes)[1:-1] for escapes in (True, False))
        for spelling in {text, *map(os.fsencode, in_json)}:
            yield Credential(f"the value of {name}", "***", spelling)
    for login in (*_LOGIN_IN_URL.findall(text), *_IN_CONNECTION_STRING.findall(text)):
        yield Credential(f"the password in {name}", "***", login)


def _is_a_credential(name: str, text: bytes) -> bool:
    if _PASSWORD.fullmatch(name):
        return _is_a_password(text)
    if len(text) < SHORTEST_CREDENTIAL or _PLACEHOLDER.fullmatch(text):
        return False
    if _KEY.fullmatch(name):
        is_long = len(text) >= _SHORTEST_RANDOM_VALUE and not _WORDS.fullmatch(text)
        return is_long or _has_random_part(text)
    if not _MAYBE_A_KEY.fullmatch(name) or _NOT_SECRET.fullmatch(name):
        return False
    return bool(_UUID.fullmatch(text)) or _has_random_part(text, _SHORTEST_RANDOM_VALUE)


def _is_a_password(text: bytes) -> bool:
    """One word, or a number, would be found in innocent text."""
    is_plain = text.isdigit() or (text.isalpha() and not _has_random_part(text))
    return len(text) >= _SHORTEST_PASSWORD and not is_plain and not _PLACEHOLDER.fullmatch(text)


def _has_random_part(text: bytes, length: int = SHORTEST_CREDENTIAL) -> bool:
    parts = re.findall(rb"[A-Za-z0-9]{%d,}" % length, text)
    return b" " not in text and any(not part.isdigit() and is_random(part) for part in parts)


def _read(path: str) -> str:
    file = Path(os.path.expanduser(path))
    try:
        return file.read_text("utf-8-sig", "surrogateescape") if file.is_file() else ""
    except OSError:
        return ""  # There is none that this user's programs could have copied.
