"""What a repo's `.gitattributes` and `.gitignore` mean for a file: kept in git, kept in LFS, or dropped."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from posixpath import basename
from typing import NamedTuple

ATTRIBUTES_PATH = ".gitattributes"
SAMPLE_SIZE = 512
LFS_FROM = 10_000_000
LARGEST_REGULAR = 10 * 2**20

_TRACKED = "filter=lfs diff=lfs merge=lfs -text"
_MODEL_PATTERNS = """
    *.7z *.arrow *.bin *.bz2 *.ckpt *.ftz *.gz *.h5 *.joblib *.lfs.* *.mlmodel *.model *.msgpack *.npy *.npz
    *.onnx *.ot *.parquet *.pb *.pickle *.pkl *.pt *.pth *.rar *.safetensors saved_model/**/* *.tar.* *.tar
    *.tflite *.tgz *.wasm *.xz *.zip *.zst *tfevents*
"""
_MEDIA_PATTERNS = """
    *.lz4 *.mds *.pcm *.sam *.raw *.aac *.flac *.mp3 *.ogg *.wav *.bmp *.gif *.png *.tiff *.jpg *.jpeg *.webp
    *.mp4 *.webm
"""
_NOT_TEXT = re.compile("[\x01-\x06\x0e-\x1a\x1c-\x1f\ufffd]")

_SPACE = "[[:space:]]"
_TOKEN = re.compile(r"\\.|\[\[:space:\]\]|(?<![^/])\*\*(?:/|$)|\*+|\[[^\]]+\]|.", re.S)
_ESCAPED = re.compile(r"\\(.)")
_WILDCARD = re.compile(r"[*?\[]")
_TRANSLATIONS = {"**/": "(?:.*/)?", "?": "[^/]", _SPACE: r"\s"}


class _Rule(NamedTuple):
    """A line of either file. Rules sort by their place in it, since the last that matches decides."""

    place: int
    pattern: str
    verdict: bool


_NO_MATCH = _Rule(-1, "", verdict=False)


class Patterns:
    """Git's path patterns, each with its verdict. One without a slash applies to a name in any folder."""

    def __init__(self, verdicts: Iterable[tuple[str, bool]]) -> None:
        rules = [_Rule(place, pattern, verdict) for place, (pattern, verdict) in enumerate(verdicts)]
        self._by_path = _Matcher(rule for rule in rules if "/" in rule.pattern)
        self._by_name = _Matcher(rule for rule in rules if "/" not in rule.pattern)

    def matches(self, path: str) -> bool:
        return max(self._by_path.last(path), self._by_name.last(basename(path))).verdict


class Gitignore:
    def __init__(self, text: str) -> None:
        lines = [line.rstrip() for line in text.splitlines() if line.strip() and not line.startswith("#")]
        rules = [(line.removeprefix("!"), not line.startswith("!")) for line in lines]
        self._is_empty = not rules
        self._files = Patterns((pattern, verdict) for pattern, verdict in rules if not pattern.endswith("/"))
        self._folders = Patterns((pattern.rstrip("/"), verdict) for pattern, verdict in rules)

    def ignores(self, path: str) -> bool:
        if self._is_empty:
            return False
        folders = (path[: slash.start()] for slash in re.finditer("/", path))
        return self._files.matches(path) or any(map(self._folders.matches, folders))


def default_attributes(repo_type: str) -> bytes:
    patterns = _MODEL_PATTERNS + (_MEDIA_PATTERNS if repo_type == "dataset" else "")
    return _lines(patterns.split())


def tracked_patterns(attributes: bytes) -> Patterns:
    return Patterns(_filter_rules(attributes.decode(errors="replace")))


def with_tracked(attributes: bytes, paths: Iterable[str]) -> bytes:
    separator = b"\n" if attributes and not attributes.endswith(b"\n") else b""
    return attributes + separator + _lines(map(escape, paths))


def goes_to_lfs(path: str, size: int, sample: bytes, tracked: Patterns) -> bool:
    return size > 0 and (size >= LFS_FROM or tracked.matches(path) or _looks_binary(sample))


def _looks_binary(sample: bytes) -> bool:
    return b"\0" in sample or len(_NOT_TEXT.findall(sample.decode(errors="replace"))) > len(sample) / 10


def _lines(patterns: Iterable[str]) -> bytes:
    return "".join(f"{pattern} {_TRACKED}\n" for pattern in patterns).encode()


def _filter_rules(attributes: str) -> Iterator[tuple[str, bool]]:
    for line in attributes.split("\n"):
        pattern, _, settings = line.strip(" \t\r").replace("\t", " ").partition(" ")
        if "filter" in settings and not pattern.startswith("#"):
            yield pattern, "filter=lfs" in settings


def escape(path: str) -> str:
    """The pattern that names just this path."""
    return re.sub(r"\s", _SPACE, re.sub(r'[*?\[\\]|^[#!"]', r"\\\g<0>", path), flags=re.ASCII)


class _Matcher:
    """Finds the last rule that matches. Literal ones go in a table, as the Hub may write 100,000."""

    def __init__(self, rules: Iterable[_Rule]) -> None:
        self._literals: dict[str, _Rule] = {}
        self._globs: list[_Rule] = []
        for rule in rules:
            if (literal := _literal(rule.pattern.removeprefix("/"))) is not None:
                self._literals[literal] = rule
            else:
                self._globs.append(rule)
        self._globs.reverse()
        regexes = (_translate(rule.pattern.removeprefix("/")) for rule in self._globs)
        self._regex = re.compile("|".join(f"({regex})" for regex in regexes), re.S)

    def last(self, text: str) -> _Rule:
        match = self._regex.fullmatch(text)
        by_glob = self._globs[match.lastindex - 1] if match and match.lastindex else _NO_MATCH
        return max(by_glob, self._literals.get(text, _NO_MATCH))


def _literal(pattern: str) -> str | None:
    spaced = pattern.replace(_SPACE, " ")
    if "\\" not in spaced:
        return None if _WILDCARD.search(spaced) else spaced
    return None if _WILDCARD.search(_ESCAPED.sub("", spaced)) else _ESCAPED.sub(r"\1", spaced)


def _translate(pattern: str) -> str:
    return "".join(_translate_token(token) for token in _TOKEN.finditer(pattern))


def _translate_token(match: re.Match[str]) -> str:
    token = match[0]
    if token in _TRANSLATIONS:
        return _TRANSLATIONS[token]
    if token.startswith("*"):
        takes_everything_below = match.string[: match.end()].endswith("/**") and match.end() == match.endpos
        return ".+" if takes_everything_below else "[^/]*"
    if token.startswith("[") and len(token) > 1:
        return _translate_class(token[1:-1])
    return re.escape(token[-1])


def _translate_class(members: str) -> str:
    negated = members[0] in "!^"
    spans = re.findall(r"(.)(?:-(.))?", members[1:] if negated else members, re.S)
    inside = "".join(f"{re.escape(low)}-{re.escape(max(low, high))}" for low, high in spans)
    return f"[^/{inside}]" if negated else f"[{inside}]"
