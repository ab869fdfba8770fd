"""What is certain about two sets of globs, without any files to try them on."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from uploader.manifest.globs import ANY_CHARACTER, ANY_NAME, GLOBSTAR, STAR, GlobSet, Pattern, Segment, escape

MAX_STEPS = 1_000_000

_PATHS_WORTH_A_REGEX = 16
_RANGE_WITH_A_STAR = re.compile(r"\{(?:\*\.\.[\w*]+|\w+\.\.\*)\}")

T = TypeVar("T")


class GlobLogic:
    """Tells whether one set of globs includes another, or shares no path with it.

    Each answer is true only where it is proved. After `MAX_STEPS` in all, nothing more is proved.
    An answer holds for any values of the `unset` parameters, which the globs spell as the text `{name}`.
    """

    def __init__(self, unset: Sequence[str] = ()) -> None:
        self._steps_left = MAX_STEPS
        self.unset = unset

    def includes(self, outer: GlobSet, inner: GlobSet) -> bool:
        """Every path that `inner` matches, `outer` matches too."""
        if not outer:
            return not inner
        return all(self._match_each(outer, inner.paths)) and all(
            any(self._pattern_includes(wide, narrow) for wide in outer.wildcards)
            for narrow in inner.wildcards
        )

    def disjoint(self, first: GlobSet, second: GlobSet) -> bool:
        """No path matches both."""
        if not first or not second:
            return True
        if self.unset:
            first = GlobSet(with_stars(glob, self.unset) for glob in first)
            second = GlobSet(with_stars(glob, self.unset) for glob in second)
        return not (
            any(self._match_each(second, first.paths))
            or any(self._match_each(first, second.paths))
            or any(self._patterns_meet(a, b) for a in first.wildcards for b in second.wildcards)
            or self.exhausted
        )

    @property
    def exhausted(self) -> bool:
        return self._steps_left < 0

    def _spend(self, steps: int) -> bool:
        self._steps_left -= steps
        return not self.exhausted

    def _match_each(self, globs: GlobSet, paths: frozenset[str]) -> Iterator[bool]:
        if len(paths) > _PATHS_WORTH_A_REGEX:
            yield from map(globs.matches, paths) if self._spend(len(paths)) else [False]
            return
        for path in paths:
            spelled = tuple(map(tuple, path.split("/")))
            yield path in globs.paths or any(
                self._pattern_includes(wide, spelled) for wide in globs.wildcards
            )

    def _segment_includes(self, wide: Segment, narrow: Segment) -> bool:
        if wide in (narrow, ANY_NAME) or wide == (STAR, *narrow[1 - len(wide) :]):
            return True
        if _ends_differ(wide, narrow) or len(wide) - wide.count(STAR) > len(narrow):
            return False
        return self._absorbs(wide, narrow, STAR, _token_includes)

    def _segments_meet(self, first: Segment, second: Segment) -> bool:
        if first == second or ANY_NAME in (first, second):
            return True
        return not _ends_differ(first, second) and self._may_meet(first, second, STAR, _tokens_meet)

    def _pattern_includes(self, wide: Pattern, narrow: Pattern) -> bool:
        # The last segments must face each other, and comparing them first settles most pairs.
        return (
            self._spend(1)
            and self._segment_includes(wide[-1], narrow[-1])
            and self._absorbs(wide[:-1], narrow[:-1], GLOBSTAR, self._segment_includes)
        )

    def _patterns_meet(self, first: Pattern, second: Pattern) -> bool:
        return self._may_meet(first, second, GLOBSTAR, self._segments_meet)

    def _absorbs(self, wide: Sequence[T], narrow: Sequence[T], star: T, fits: Callable[[T, T], bool]) -> bool:
        """Match `wide` against `narrow` as if that were text, in which only a star can match a star."""
        consumed = {0}
        for item in wide:
            if item == star:
                consumed = set(range(min(consumed), len(narrow) + 1))
            else:
                ahead = (i for i in consumed if i < len(narrow) and narrow[i] != star)
                consumed = {i + 1 for i in ahead if fits(item, narrow[i])}
            if not self._spend(len(consumed) + 1) or not consumed:
                return False
        return len(narrow) in consumed

    def _may_meet(self, a: Sequence[T], b: Sequence[T], star: T, fits: Callable[[T, T], bool]) -> bool:
        """Walk both at once; they have a match in common if both can reach their ends."""
        seen, pending = set(), [(0, 0)]
        while pending:
            i, j = state = pending.pop()
            if state in seen or i > len(a) or j > len(b):
                continue
            if state == (len(a), len(b)) or not self._spend(1):
                return True
            seen.add(state)
            if star in (*a[i : i + 1], *b[j : j + 1]):
                pending += [(i + 1, j), (i, j + 1)]
            elif i < len(a) and j < len(b) and fits(a[i], b[j]):
                pending.append((i + 1, j + 1))
        return False


def with_stars(glob: str, names: Sequence[str]) -> str:
    """A glob that matches whatever stands in the place of each `{name}`."""
    for name in names:
        glob = glob.replace(escape(f"{{{name}}}"), "*")
    return _RANGE_WITH_A_STAR.sub("*", glob)


def _ends_differ(first: Segment, second: Segment) -> bool:
    """Whether the two start or end with different literal characters."""
    a, b, y, z = first[0], second[0], first[-1], second[-1]
    return (a != b and len(a) == len(b) == 1) or (y != z and len(y) == len(z) == 1)


def has_suffix(globs: GlobSet, suffixes: tuple[str, ...]) -> bool:
    """Every path that the globs match ends in one of the suffixes."""
    return all(name.endswith(suffixes) for name in (*globs.paths, *("".join(p[-1]) for p in globs.wildcards)))


def _token_includes(wide: str, narrow: str) -> bool:
    if wide in (narrow, ANY_CHARACTER):
        return True
    return len(wide) > 1 and len(narrow) == 1 and re.fullmatch(wide, narrow) is not None


def _tokens_meet(first: str, second: str) -> bool:
    both_are_classes = len(first) > 1 and len(second) > 1
    return both_are_classes or _token_includes(first, second) or _token_includes(second, first)
