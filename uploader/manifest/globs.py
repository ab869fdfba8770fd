"""Globs, as a manifest and `--only` write them: relative to the root, with / between folders.

A glob has its braces expanded, and each expansion is parsed into a pattern: a segment for each name, a token
for each character or wildcard. A `GlobSet` compiles its patterns to one regex, and can also tell whether a
folder is worth entering.
"""

import itertools
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import TypeVar

import bracex

MAX_GLOB_LENGTH = 10_000
MAX_NAME_LENGTH = 500
MAX_BRACE_GROUPS = 64
MAX_EXPANSIONS = 100_000
MAX_EXPANDED_LENGTH = 10_000_000

# A token is one literal character, or the (longer) regex of a wildcard.
Segment = tuple[str, ...]
Pattern = tuple[Segment, ...]

STAR = "[^/]*"
ANY_CHARACTER = "[^/]"
ANY_NAME: Segment = (STAR,)
GLOBSTAR: Segment = ()
_EVERYTHING_BELOW = (GLOBSTAR, ANY_NAME)

_TOKEN = re.compile(r"\\.|\*+|\[(?:[!^]|(?![!^]))(?:\\.|[^\\])(?:\\.|[^\\\]])*\]|.", re.DOTALL)
_CLASS_ITEM = re.compile(r"(\\.|.)(?:-(\\.|.))?", re.DOTALL)
_NAMED_CLASS = re.compile(r"\[:[a-z]+:\]")
_ESCAPE = re.compile(r"\\(.?)", re.DOTALL)
_ESCAPE_OR_DOLLAR = re.compile(r"\\.|\$(?=\{)", re.DOTALL)
_SPECIAL = re.compile(r"[\\*?\[\]{}]|^!")
_NOT_A_PLAIN_PATH = re.compile(r"[\\*?\[]|(?:^|/)\.{0,2}(?:/|\Z)")

HAS_ATOMIC_GROUPS = sys.version_info >= (3, 11)
_MAX_SHARED_PIECES = 24
# Stand for the two ends of an atomic group until it is spelled; an escaped literal cannot contain them.
_OPEN, _CLOSE = "(?<<", "(?>>"

T = TypeVar("T")


class GlobSet:
    """Matches what any of its globs matches. A bad glob raises `GlobError` here; it compiles on use."""

    def __init__(self, patterns: Iterable[str] = ()) -> None:
        self.patterns = (patterns,) if isinstance(patterns, str) else tuple(patterns)
        paths, wildcards = set(), []
        for glob in self.patterns:
            for expansion in expand_braces(glob):
                if (path := literal(expansion)) is None:
                    wildcards.append(parse(expansion))
                else:
                    paths.add(path)
        self.paths: frozenset[str] = frozenset(paths)
        self.wildcards: tuple[Pattern, ...] = tuple(wildcards)

    def __bool__(self) -> bool:
        return bool(self.patterns)

    def __iter__(self) -> Iterator[str]:
        return iter(self.patterns)

    def __repr__(self) -> str:
        return f"GlobSet({list(self.patterns)!r})"

    def matches(self, path: str) -> bool:
        return path in self.paths or self._files.match(path) is not None

    def covers(self, folder: str) -> bool:
        """True only if every path below the folder matches. The root is ""."""
        return self._whole_folders.match(f"{folder}/x" if folder else "x") is not None

    def may_match_below(self, folder: str) -> bool:
        """False only if no path below the folder can match. The root is ""."""
        if not folder:
            return bool(self)
        return folder in self._folders_of_paths or self._folders_of_wildcards.match(folder) is not None

    @cached_property
    def _files(self) -> re.Pattern[str]:
        return _compile(self.wildcards)

    @cached_property
    def _whole_folders(self) -> re.Pattern[str]:
        return _compile(pattern for pattern in self.wildcards if pattern[-2:] == _EVERYTHING_BELOW)

    @cached_property
    def _folders_of_paths(self) -> frozenset[str]:
        return frozenset(path[: slash.start()] for path in self.paths for slash in re.finditer("/", path))

    @cached_property
    def _folders_of_wildcards(self) -> re.Pattern[str]:
        folders: dict[Pattern, None] = {}
        for pattern in self.wildcards:
            for depth, segment in enumerate(pattern):
                if depth:
                    folders[pattern[:depth]] = None
                if segment == GLOBSTAR:
                    folders[pattern[:depth] + _EVERYTHING_BELOW] = None
                    break
        return _compile(folders)


class GlobError(ValueError):
    """A glob that cannot be used. The message gives the cause and the fix."""


class GlobLimitError(GlobError):
    """A glob that is too large to expand."""


def escape(path: str) -> str:
    """A glob that matches exactly this path."""
    return _SPECIAL.sub(r"\\\g<0>", path)


def expand_braces(glob: str) -> list[str]:
    """Each glob that the braces spell, in order and with its escapes kept."""
    if len(glob) > MAX_GLOB_LENGTH:
        raise GlobLimitError(f"a glob may have {MAX_GLOB_LENGTH:,} characters; write it as several")
    return list(_expansions(glob)) if "{" in glob else [glob]


@lru_cache(maxsize=256)
def _expansions(glob: str) -> tuple[str, ...]:
    if _ESCAPE.sub("", glob).count("{") > MAX_BRACE_GROUPS:
        raise GlobLimitError(f"a glob may have {MAX_BRACE_GROUPS} pairs of braces; write it as several")
    # bracex leaves `${a,b}` to a shell, but here a dollar is part of a name.
    quoted = _ESCAPE_OR_DOLLAR.sub(lambda match: "\\" + match[0][-1], glob)
    found = []
    length = 0
    try:
        for expansion in bracex.iexpand(quoted, keep_escapes=True, limit=MAX_EXPANSIONS):
            found.append(expansion)
            length += len(expansion)
            if length > MAX_EXPANDED_LENGTH:
                raise GlobLimitError(f"its braces spell over {MAX_EXPANDED_LENGTH:,} characters; use *")
    except bracex.ExpansionLimitException:
        raise GlobLimitError(f"its braces spell over {MAX_EXPANSIONS:,} globs; use *") from None
    return tuple(found) or ("",)


@lru_cache(maxsize=4096)
def literal(glob: str) -> str | None:
    """The one path that a glob without braces and wildcards names."""
    glob, *others = expand_braces(glob)
    if others:
        return None
    if not _NOT_A_PLAIN_PATH.search(glob):
        return glob
    pattern = parse(glob)
    if any(segment == GLOBSTAR or max(map(len, segment)) > 1 for segment in pattern):
        return None
    return "/".join("".join(segment) for segment in pattern)


@lru_cache(maxsize=4096)
def parse(glob: str) -> Pattern:
    """One brace expansion. A pattern never ends on GLOBSTAR: everything below is `**/*`."""
    _refuse_what_cannot_match(glob)
    segments: list[Segment] = []
    if glob.endswith("/"):
        glob += "**"
    for text in glob.split("/"):
        if text == "**" and segments[-1:] != [GLOBSTAR]:
            segments.append(GLOBSTAR)
        elif text not in ("", ".", "**"):
            segments.append(_segment(text))
    if not segments:
        raise GlobError('it names no file; write "**" for everything under the root')
    return (*segments, ANY_NAME) if segments[-1] == GLOBSTAR else tuple(segments)


def _refuse_what_cannot_match(glob: str) -> None:
    if glob.startswith("/"):
        raise GlobError("it starts with /, but globs are relative to the root; leave the root's path out")
    if ".." in glob.split("/"):
        raise GlobError("`..` climbs out of the root; set `root` to a folder that holds all the outputs")
    if any(c in ("", "/") or (c.isascii() and c.isalnum()) for c in _ESCAPE.findall(glob)):
        raise GlobError(r"a \ only escapes punctuation; put / between folders, or \\ for a \ in a name")


@lru_cache(maxsize=4096)
def _segment(text: str) -> Segment:
    if len(_ESCAPE.sub("x", text)) > MAX_NAME_LENGTH:
        raise GlobLimitError(f"a name in a glob may have {MAX_NAME_LENGTH} characters; shorten it")
    return tuple(map(_token, _TOKEN.findall(text)))


def _token(text: str) -> str:
    if text[0] == "*":
        return STAR
    if text == "?":
        return ANY_CHARACTER
    return _character_class(text) if text[0] == "[" and len(text) > 1 else text[-1]


def _character_class(text: str) -> str:
    if _NAMED_CLASS.search(text, 1):
        raise GlobError("named classes such as [[:digit:]] are not supported; write a range such as [0-9]")
    negated = text[1] in "!^"
    items = []
    for low, high in _CLASS_ITEM.findall(text[1 + negated : -1]):
        if high and high[-1] < low[-1]:
            raise GlobError(f"the range {low}-{high} runs backwards; write {high}-{low}, or escape the [")
        items.append(re.escape(low[-1]) + (f"-{re.escape(high[-1])}" if high else ""))
    return f"[^/{''.join(items)}]" if negated else f"(?!/)[{''.join(items)}]"


def _compile(patterns: Iterable[Pattern]) -> re.Pattern[str]:
    """A regex whose `match` accepts a whole path that any of the patterns matches.

    It cannot backtrack catastrophically. Between two stars, the earliest match leaves the most room for the
    rest, so it is the only one worth trying: each such stretch is an atomic group. The same holds for the
    segments between two globstars.
    """
    alternatives = list(dict.fromkeys(tuple(filter(None, _pieces(pattern))) for pattern in patterns))
    source = _shared(alternatives, 0) if alternatives else "(?!)"
    return re.compile(_spell_atomic_groups(source), re.DOTALL)


def _split_at(items: Sequence[T], separator: T) -> list[list[T]]:
    runs: list[list[T]] = [[]]
    for item in items:
        if item == separator:
            runs.append([])
        else:
            runs[-1].append(item)
    return runs


def _pieces(pattern: Pattern) -> Iterator[str]:
    first, *after_globstars = _split_at(pattern, GLOBSTAR)
    yield from _run(first)
    if after_globstars:
        *middle, last = after_globstars
        yield "/" if first else ""
        for run in middle:
            yield f"{_OPEN}(?:[^/]*/)*?{''.join(_run(run))}/{_CLOSE}"
        if last == [ANY_NAME]:
            yield "."
            return
        yield "(?:.*/)?"
        yield from _run(last)
    yield r"\Z"


def _run(segments: list[Segment]) -> Iterator[str]:
    for index, segment in enumerate(segments):
        first, *after_stars = map(_fixed_width, _split_at(segment, STAR))
        yield "/" + first if index else first
        for middle in after_stars[:-1]:
            yield f"{_OPEN}[^/]*?{middle}{_CLOSE}"
        if after_stars:
            yield STAR
            yield after_stars[-1]


def _fixed_width(tokens: list[str]) -> str:
    return "".join(re.escape(token) if len(token) == 1 else token for token in tokens)


def _shared(alternatives: list[tuple[str, ...]], depth: int) -> str:
    """Alternatives that start alike share that start, so that a path is scanned once for all of them."""
    if len(alternatives) == 1 or depth == _MAX_SHARED_PIECES:
        branches = ["".join(pieces[depth:]) for pieces in alternatives]
    else:
        by_piece: dict[str, list[tuple[str, ...]]] = {}
        for pieces in alternatives:
            by_piece.setdefault(pieces[depth] if depth < len(pieces) else "", []).append(pieces)
        branches = [piece + _shared(alike, depth + 1) for piece, alike in by_piece.items()]
    return branches[0] if len(branches) == 1 else f"(?:{'|'.join(branches)})"


def _spell_atomic_groups(source: str) -> str:
    """Python 3.10 has none, but never backtracks into a lookahead, whose capture is then consumed."""
    numbers = itertools.count()
    unclosed: list[int] = []

    def spell(found: re.Match[str]) -> str:
        if found[0] == _OPEN:
            unclosed.append(next(numbers))
            return "(?>" if HAS_ATOMIC_GROUPS else f"(?=(?P<g{unclosed[-1]}>"
        number = unclosed.pop()
        return ")" if HAS_ATOMIC_GROUPS else f"))(?P=g{number})"

    return re.sub(f"{re.escape(_OPEN)}|{re.escape(_CLOSE)}", spell, source)
