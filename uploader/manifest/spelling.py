"""Words for messages: quoted values and the nearest spelling."""

import difflib
from collections.abc import Collection
from itertools import islice

from uploader.text import one_line

_LONGEST_QUOTE = 120
_MOST_LISTED = 20
_MOST_COMPARED = 100


def quoted(text: str) -> str:
    return f"`{one_line(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + '...')}`"


def nearest(word: str, known: Collection[str]) -> str | None:
    by_lower_case = {name.lower(): name for name in islice(known, _MOST_COMPARED)}
    close = difflib.get_close_matches(word[:_LONGEST_QUOTE].lower(), by_lower_case, n=1, cutoff=0.7)
    return by_lower_case[close[0]] if close else None


def choose_from(word: str, known: Collection[str]) -> str:
    """The fix for a word that is none of the known ones."""
    if guess := nearest(word, known):
        return f"did you mean {quoted(guess)}?"
    return f"use one of {quoted_list(known)}"


def quoted_list(names: Collection[str]) -> str:
    return ", ".join(map(quoted, list(names)[:_MOST_LISTED])) + (", ..." if len(names) > _MOST_LISTED else "")
