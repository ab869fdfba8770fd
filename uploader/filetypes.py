"""Tells text from binary. In doubt a file is text, which no `discard` may give up."""

import codecs
import json
import re

SAMPLE_BYTES = 8192

_BINARY_SUFFIXES = tuple(
    "." + suffix
    for suffix in """7z arrow bin bz2 ckpt db distcp feather flac gguf gif gz h5 hdf5 jpeg jpg joblib mp3 mp4
    msgpack npy npz onnx parquet pb pdf pickle pkl png pt pth pyc safetensors so sqlite tar tgz wav webp xz
    zip zst""".split()  # noqa: SIM905
)
_WEIGHTS_OR_ARCHIVE = re.compile(
    r"(\.(ckpt|distcp|gguf|h5|hdf5|msgpack|onnx|pt|pth|safetensors|7z|bz2|gz|npz|tar|tgz|xz|zip|zst)"
    r"|(model|optimizer|weights)[^/]*\.bin)\Z",
    re.IGNORECASE,
)
_FOR_CREDENTIALS = re.compile(
    r"\.env(rc|\.(?!.*(example|sample|template|dist)).+)?|[._]netrc|\.(git-credentials|pgpass|pypirc)"
)
_NEVER_IN_TEXT = re.compile(rb"[\x01-\x07\x0e-\x1a\x1c-\x1f\xff]")


def has_binary_name(path: str) -> bool:
    return path.lower().endswith(_BINARY_SUFFIXES)


def is_for_credentials(path: str) -> bool:
    name = path.rpartition("/")[2]
    return name.startswith((".", "_")) and _FOR_CREDENTIALS.fullmatch(name) is not None


def names_weights_or_archive(path: str) -> bool:
    return _WEIGHTS_OR_ARCHIVE.search(path) is not None


def _decodes(sample: bytes, encoding: str) -> bool:
    try:
        codecs.getincrementaldecoder(encoding)().decode(sample)
    except UnicodeError:
        return False
    return True


def wide_encoding(sample: bytes) -> str | None:
    """UTF-16 or UTF-32, where a byte order mark says so and the sample bears it out."""
    encoding = json.detect_encoding(sample)
    if encoding in ("utf-16", "utf-32") and _decodes(sample, encoding):
        return encoding
    return None


def is_binary(sample: bytes) -> bool:
    """Judge a file by its first `SAMPLE_BYTES`."""
    if wide_encoding(sample):
        return False
    if b"\0" in sample:
        return True
    return not (sample.isascii() or _decodes(sample, "utf-8")) and bool(_NEVER_IN_TEXT.search(sample))
