"""Credentials are built at run time, so that none is committed."""

import base64
import json
import random
import string
import textwrap
import tracemalloc
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from uploader.credentials import scanner as secrets
from uploader.credentials.scanner import MAX_SECRETS, SecretScanner

ALNUM = string.ascii_letters + string.digits
URL_SAFE = ALNUM + "_-"
BASE32 = string.ascii_uppercase + "234567"
HEX = "0123456789abcdef"

# A pair stands for that many random characters of an alphabet.
RECIPES = [
    ("Hugging Face token", ["hf_", (34, string.ascii_letters)]),
    ("Hugging Face token", ["api_org_", (34, string.ascii_letters)]),
    ("Hugging Face token", ["hf_oauth_", (300, URL_SAFE)]),
    ("OpenAI key", ["sk-", (20, ALNUM), "T3BlbkFJ", (20, ALNUM)]),
    ("OpenAI key", ["sk-proj-", (74, URL_SAFE), "T3BlbkFJ", (74, URL_SAFE)]),
    ("Anthropic key", ["sk-ant-api03-", (93, URL_SAFE), "AA"]),
    ("GitHub token", ["ghp_", (36, ALNUM)]),
    (
        "GitHub token",
        ["ghs_", (7, string.digits), "_eyJ", (33, URL_SAFE), ".", (390, URL_SAFE), ".", (86, URL_SAFE)],
    ),
    ("GitHub token", ["github_pat_", (22, ALNUM), "_", (59, ALNUM)]),
    ("AWS access key", ["AKIA", (16, BASE32)]),
    ("AWS access key", ["ASIA", "5", (15, BASE32)]),
    ("AWS secret key", ["AWS_SECRET_ACCESS_KEY=", (40, ALNUM + "+/")]),
    ("AWS secret key", ['"SecretAccessKey": "', (40, ALNUM + "+/")]),
    ("Slack token", ["xoxb-", (12, string.digits), "-", (13, string.digits), "-", (24, ALNUM)]),
    ("Slack token", ["xapp-1-A", (10, BASE32), "-", (13, string.digits), "-", (64, HEX)]),
    ("Slack webhook", ["hooks.slack.com/services/T", (10, BASE32), "/B", (10, BASE32), "/", (24, ALNUM)]),
    ("Telegram bot token", [(10, string.digits), ":AA", (33, URL_SAFE)]),
    ("Slack webhook", ["hooks.slack.com/triggers/E", (10, BASE32), "/", (13, string.digits), "/", (32, HEX)]),
    ("OpenRouter key", ["sk-or-v1-", (64, HEX)]),
    ("Groq key", ["gsk_", (20, ALNUM), "WGdyb3FY", (24, ALNUM)]),
    ("xAI key", ["xai-", (80, ALNUM)]),
    ("Perplexity key", ["pplx-", (48, ALNUM)]),
    ("NVIDIA key", ["nvapi-", (64, URL_SAFE)]),
    ("Google key", ["AIzaSy", (33, URL_SAFE)]),
    ("Google client secret", ["GOCSPX-", (28, URL_SAFE)]),
    ("Stripe key", ["sk_live_", (99, ALNUM)]),
    ("Stripe key", ["rk_test_", (24, ALNUM)]),
    ("W&B key", ["wandb_v1_", (27, ALNUM), "_", (49, ALNUM)]),
    ("W&B key", ['"WANDB_API_KEY": "', (40, HEX)]),
    ("W&B key", ["--wandb_key=", (40, HEX)]),
    ("Bedrock key", ["ABSKQmVkcm9ja0FQSUtleS", (108, ALNUM + "+/"), "=="]),
    ("Bedrock key", ["bedrock-api-key-", "YmVkcm9jay5hbWF6b25hd3MuY29t", (1500, ALNUM + "+/")]),
    ("GitLab token", ["glpat-", (20, URL_SAFE)]),
    ("RunPod key", ["rpa_", (40, BASE32), (6, ALNUM)]),
]


def build(recipe, seed=0):
    rng = random.Random(seed)
    return "".join(p if isinstance(p, str) else "".join(rng.choices(p[1], k=p[0])) for p in recipe)


def pem(body, label="PRIVATE KEY"):
    return f"-----BEGIN {label}-----\n{body}\n-----END {label}-----\n"


def key_lines(size, start=b""):
    return "\n".join(
        textwrap.wrap(base64.b64encode(start + random.Random(size).randbytes(size)).decode(), 64)
    )


def scan(*chunks):
    scanner = SecretScanner()
    for chunk in chunks:
        scanner.feed(chunk.encode() if isinstance(chunk, str) else chunk)
    return scanner.finish()


def kinds(text):
    return [secret.kind for secret in scan(text)]


TOKEN = build(RECIPES[0][1])
OPENSSH_START = b"openssh-key-v1\0\0\0\0\4none\0\0\0\4none\0\0\0\0\0\0\0\1\0\0\0\x33"
KEYS = [
    pem(key_lines(48)),
    pem(key_lines(121), "EC PRIVATE KEY"),
    pem(key_lines(2400), "RSA PRIVATE KEY"),
    pem(key_lines(200, OPENSSH_START), "OPENSSH PRIVATE KEY"),
    pem("Proc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,9F3A\n\n" + key_lines(1200), "RSA PRIVATE KEY"),
    pem("Version: GnuPG v2\n\n" + key_lines(900), "PGP PRIVATE KEY BLOCK"),
]
HARMLESS = [
    "",
    "from huggingface_hub import hf_hub_download  # a task-specific, risk-free ASIA-wide import",
    "hf_" + "x" * 34,
    "hf_" + "AutoModelForSequenceClassification",
    "hf_" + string.ascii_letters[:34],
    "hf_" + "aBcD" * 9,
    "hf_" + build([(40, HEX)]),
    "ghp_" + "A1b2C3d4E5f6G7h8I9j0K1l2M3n4O5p6Q7r8",
    "ghp_" + "Abc123Def456Ghi789Jkl012Mno345Pqr678",
    "sk-your-key-here",
    build(["pk_live_", (99, ALNUM)]),
    build(['"wandb_commit": "', (40, HEX)]),
    "sk-proj-" + "put-your-own-OpenAI-project-key-here-before-you-run",
    "sk-proj-" + "-" * 60,
    "sk-ant-api03-" + "X" * 95,
    "AKIA" + "IOSFODNN7EXAMPLE",
    "aws_secret_access_key = " + "wJalrXUtnFEMI/K7MDENG/bPxRfiCY" + "EXAMPLEKEY",
    "ASIA" + "PACIFICOPERATION",
    "https://bucket.test/f?X-Amz-Credential=" + build(["AKIA", (16, BASE32)]) + "%2F20250101",
    "xoxb-" + "1234567890-1234567890-" + string.ascii_lowercase[:24],
    "123456789:" + "AABBCCDDEEFFGGHHIIJJKKLLMMNNOOPPQQR",
    "mask" + build(["sk-", (48, ALNUM)]),
    build([(80, ALNUM), "-", TOKEN, "_", (80, ALNUM)]),
    "A key begins with -----BEGIN PRIVATE KEY----- and goes on " + "for many lines of base64 " * 20,
    pem("..."),
    pem(key_lines(48) + "\n..."),
    pem("\n".join(["X" * 64] * 10)),
    pem(key_lines(900), "PUBLIC KEY"),
]


@pytest.mark.parametrize(("kind", "recipe"), RECIPES)
def test_random_credentials_are_found_and_masked(kind, recipe):
    for seed in range(100):
        credential = build(recipe, seed)
        [secret] = scan(f"one\ntwo\nkey: {credential}\n")
        assert (secret.kind, secret.line) == (kind, 3)
        assert credential[-6:] not in secret.masked


@pytest.mark.parametrize(
    "context",
    [
        "%s",
        '"a\\n%s\\n"',
        "\\u201c%s",
        "${HF_TOKEN:-%s}",
        "https://me:%s@hub.test",
        "t%%3D%s",
        "\x1b[1m%s",
        "é%s",
    ],
)
def test_a_token_is_found_in_context(context):
    assert kinds(context % TOKEN) == ["Hugging Face token"]


def test_a_bot_token_is_found_in_its_url():
    assert kinds(build(["/bot", (10, string.digits), ":AA", (33, URL_SAFE), "/getMe"])) == [
        "Telegram bot token"
    ]


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_private_keys_are_found_however_they_are_quoted(key):
    quoted = json.dumps(key)
    indented = textwrap.indent(key, "    ").replace("\n", "\r\n")
    for text in (key, quoted, json.dumps(quoted), quoted.replace("/", "\\/"), indented):
        assert kinds(text) == ["private key"]


@pytest.mark.parametrize("text", HARMLESS, ids=range(len(HARMLESS)))
def test_prose_and_placeholders_pass(text):
    assert scan(text) == []


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode, base64.b32encode, bytes.hex])
def test_blobs_pass(encode):
    assert scan(encode(random.Random(1).randbytes(1_000_000))) == []


def test_only_the_first_secrets_are_reported():
    assert [secret.line for secret in scan(f"{TOKEN}\n" * 10_000)] == list(range(1, MAX_SECRETS + 1))


def test_lines_are_counted_across_windows():
    assert [secret.line for secret in scan("a line\n" * 100_000, TOKEN, "\n" * 300_000, TOKEN)] == [
        100_001,
        400_001,
    ]


def test_a_long_line_takes_bounded_memory():
    chunk = b"no end of line " * 100_000
    tracemalloc.start()
    try:
        assert scan(*[chunk] * 10) == []
        assert tracemalloc.get_traced_memory()[1] < len(chunk)
    finally:
        tracemalloc.stop()


PIECES = [build(recipe) for _, recipe in RECIPES] + KEYS + HARMLESS + ["\n", " ", "\\n", "word\n" * 500]


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    st.lists(st.sampled_from(PIECES), min_size=10, max_size=40), st.sampled_from(["", " ", "\n"]), st.data()
)
def test_any_chunking_gives_the_same_result(pieces, separator, data):
    text = separator.join(pieces).encode()
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=30)))
    whole = scan(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(secrets, "_WINDOW", 4200)
        assert scan(*(text[start:end] for start, end in pairwise([0, *cuts, len(text)]))) == whole


def test_a_secret_is_found_once_at_every_offset_from_a_window_edge(monkeypatch):
    monkeypatch.setattr(secrets, "_WINDOW", 4200)
    for padding in [*range(3100, 3200), *range(4100, 4210)]:
        for text in (TOKEN, KEYS[0]):
            assert [secret.line for secret in scan("\n" * padding + text + " " * 9000)] == [padding + 1]
