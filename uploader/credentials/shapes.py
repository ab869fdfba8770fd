"""What each kind of credential looks like, and how to tell a real one from a placeholder.

Prefixes, lengths and alphabets are those that gitleaks and TruffleHog list.
"""

import re
import zlib
from collections.abc import Callable
from typing import NamedTuple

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


def is_random(body: bytes) -> bool:
    folded = body.lower()
    return not (any(word in folded for word in _TELLTALES) or _is_patterned(body) or _is_words(body))


def _is_in_blob(before: bytes, after: bytes) -> bool:
    """Whether the text around it is itself base64, in which any prefix turns up by chance."""
    around = before[len(before.rstrip(_ENCODED)) :] + after[: len(after) - len(after.lstrip(_ENCODED))]
    return len(around) >= 40 and 0.2 < _share(around, _ENCODED[:26]) < 0.65


def _one_case_token(before: bytes, body: bytes, after: bytes) -> bool:
    separated = re.search(_SEPARATED, before[-16:]) is not None
    return separated and not _is_in_blob(before[-64:], after[:64]) and is_random(body)


def _token(before: bytes, body: bytes, after: bytes) -> bool:
    return body.lower() != body != body.upper() and _one_case_token(before, body, after)


def _aws_key_id(before: bytes, body: bytes, after: bytes) -> bool:
    # A presigned URL is made to be handed out, and every download log is full of them.
    presigned = before.endswith((b"Credential=", b"Credential%3D", b"AWSAccessKeyId="))
    return not presigned and _one_case_token(before, body, after)


def _wherever_it_stands(before: bytes, body: bytes, after: bytes) -> bool:
    return _token(b"", body, b"")


def _random_value(before: bytes, body: bytes, after: bytes) -> bool:
    return is_random(body)


def _stripe_key(before: bytes, body: bytes, after: bytes) -> bool:
    """With `p` in front, it is made to be published."""
    return before.endswith((b"s", b"r")) and _token(before[:-1], body, after)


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
_HEX = rb"([0-9a-f]{%d})(?![A-Za-z0-9])"
_IS = rb"""[\\"' ]{0,4}[=:][\\"' ]{0,4}"""
_AWS_VALUE = _IS + rb"([A-Za-z0-9+/]{40})(?![A-Za-z0-9+/=])"

SHAPES = (
    Shape("Hugging Face token", (b"hf_", b"api_org_"), _ALNUM % (34, 40)),
    Shape("Hugging Face token", (b"hf_oauth_", b"hf_jwt_"), rb"([\w.-]{34,200})", _wherever_it_stands),
    Shape("OpenAI key", (b"sk-",), _ALNUM % (48, 48)),
    Shape("OpenAI key", (b"sk-",), rb"(?:proj|svcacct|admin|None)-" + _URL_SAFE % (40, 250)),
    Shape("OpenRouter key", (b"sk-",), rb"or-v1-" + _HEX % 64, _one_case_token),
    Shape("Groq key", (b"gsk_",), _ALNUM % (52, 52)),
    Shape("xAI key", (b"xai-",), rb"(\w{80})(?!\w)"),
    Shape("Perplexity key", (b"pplx-",), _ALNUM % (48, 48)),
    Shape("NVIDIA key", (b"nvapi-",), _URL_SAFE % (64, 64)),
    # The search costs time for each last byte that a prefix has, so these two share the A of others.
    Shape("Google key", (b"A",), rb"Iza" + _URL_SAFE % (35, 35)),
    Shape("Bedrock key", (b"A",), rb"BSK([A-Za-z0-9+/]{109,269})(?![A-Za-z0-9+/])", _long_token),
    Shape("Google client secret", (b"GOCSPX-",), _URL_SAFE % (28, 28)),
    Shape("Stripe key", (b"k_live_", b"k_test_", b"k_prod_"), _ALNUM % (24, 99), _stripe_key),
    Shape("W&B key", (b"wandb_",), rb"v1_(\w{77})(?!\w)"),
    Shape("W&B key", (b"wandb_", b"WANDB_"), rb"(?i:(?:api_)?key|token)" + _IS + _HEX % 40, _random_value),
    Shape(
        "Bedrock key",
        (b"bedrock-",),
        rb"api-key-YmVkcm9jay5hbWF6b25hd3MuY29t([A-Za-z0-9+/]{100,400})",
        _long_token,
    ),
    Shape("GitLab token", (b"glpat-",), rb"([\w-]{20,300})", _long_token),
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
        (b"hooks.slack.com/",),
        rb"(?:services|workflows|triggers)/(?:[A-Z0-9]{8,20}/){2,3}" + _ALNUM % (23, 32),
        _one_case_token,
    ),
    Shape("Telegram bot token", (b":A",), _URL_SAFE % (34, 34), _telegram_token),
    Shape("RunPod key", (b"rpa_", b"rps_"), _ALNUM % (32, 64), _one_case_token),
    Shape("private key", (b"PRIVATE KEY-", b"PRIVATE KEY BLOCK-"), rb"(----)", _private_key),
)


# Remembered scans count only under the same version. Raise the number when a judgement changes.
SCAN_VERSION = f"3.{zlib.crc32(b' '.join(b' '.join((*s.prefixes, s.rest)) for s in SHAPES)):x}"
