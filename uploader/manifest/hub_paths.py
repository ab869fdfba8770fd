"""Where files go in a repo: `round`, `prefix`, `strip`, and the folder names that `strip` captures."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from uploader.manifest.params import PLACEHOLDER, fill, names_in
from uploader.manifest.spelling import nearest, quoted
from uploader.manifest.templates import Template, TooManyWays

MAX_LENGTH = 500

_REFUSED_BY_THE_HUB = (".git", ".cache")
_RESERVED_IN_A_ROUND = ("__uploader", "_uploader", "_conflicts")
_RESERVED_FOLDERS = tuple(f"{name}/" for name in _RESERVED_IN_A_ROUND)
_RENAME = "Rename the folder, or change its artifact's `prefix`."


class HubPathError(ValueError):
    """The message completes a sentence about the key, with the cause and the fix."""


def parse_round(text: str, values: Mapping[str, str]) -> str:
    segments = _segments_on_hub(text, values, "declare it under `params`")
    if len(segments) != 1:
        raise HubPathError(
            "must be one path segment; use a name such as `sweep_12`, and `prefix` for folders"
        )
    return segments[0]


def parse_prefix(text: str, values: Mapping[str, str], round_name: str) -> str:
    segments = _segments_on_hub(text, values, "declare it under `params`, or capture it in `strip`")
    # A value might name any other round.
    if _is_reserved(segments) and (segments[0] == round_name or names_in(text)):
        raise HubPathError(
            f"lies in {quoted('/'.join(segments[:2]))}, which is uploader's; use another folder"
        )
    return "/".join(segments)


def parse_strip(text: str, values: Mapping[str, str]) -> str:
    if "*" in text or "${" in text:
        raise HubPathError(
            "is a plain folder, not a glob or a variable; write the folder's name, or `{name}` to capture it"
        )
    return "/".join(_segments(fill(text, values)))


class Place(NamedTuple):
    """Where the files below one folder go. `stripped` is the start of their paths that is left out."""

    prefix: str
    stripped: str
    misfit: str | None = None


class Captures:
    """A `strip` with `{name}` for folder names, and the `prefix` that may use them.

    A capture is never empty. Where a name can be cut in several ways, the earlier capture takes the most.
    """

    def __init__(self, strip: str, prefix: str, params: Mapping[str, str]) -> None:
        strip = "/".join(_segments(strip))
        self.names = tuple(dict.fromkeys(name for name in names_in(strip) if name not in params))
        self._params = params
        self._prefix = "/".join(_segments(prefix))
        self._shown_strip = fill(strip, params)
        self._depth = strip.count("/") + 1
        self._template = Template(
            PLACEHOLDER.split(strip + "/"), {name: [value] for name, value in params.items()}
        )
        self._places: dict[str, Place] = {}
        self._last = Place("", "")

    def place(self, path: str) -> Place:
        last = self._last  # Files come sorted, so most lie below the same folders as the one before.
        if last.stripped and path.startswith(last.stripped):
            return last
        *_, below = path.split("/", self._depth)
        folders = path[: -len(below)]
        if (place := self._places.get(folders)) is None:
            place = self._places[folders] = self._place_below(folders)
        self._last = place
        return place

    def misfit(self, path: str) -> str | None:
        prefix, stripped, misfit = self.place(path)
        if stripped and "/" not in prefix and path.startswith(_RESERVED_FOLDERS, len(stripped)):
            return f"would lie in a folder of {quoted(prefix)} that is uploader's. {_RENAME}"
        return misfit

    def _place_below(self, folders: str) -> Place:
        try:
            values = next(self._template.ways(folders), None)
        except TooManyWays:
            cause = "its folder's name can be cut in too many ways for `strip`. Repeat fewer captures there."
            return Place(fill(self._prefix, self._params), "", cause)
        if values is not None:
            prefix = fill(self._prefix, {**self._params, **values})
            segments = prefix.split("/")
            if not _is_reserved(segments) and {".", "..", *_REFUSED_BY_THE_HUB}.isdisjoint(segments):
                return Place(prefix, folders)
            misfit = f"its folder's name gives the prefix {quoted(prefix)}, where no file may go. {_RENAME}"
        elif set(self.names).isdisjoint(names_in(self._prefix)):
            misfit = None
        else:
            misfit = (
                f"does not lie below {quoted(self._shown_strip)}, its artifact's `strip`, so `prefix` "
                "lacks a capture. Correct `strip`, or leave the file to another artifact with `except`."
            )
        return Place(fill(self._prefix, self._params), "", misfit)


def _is_reserved(segments: list[str]) -> bool:
    return len(segments) > 1 and segments[1] in _RESERVED_IN_A_ROUND


def _segments_on_hub(text: str, values: Mapping[str, str], how_to_declare: str) -> list[str]:
    if "${" in text:
        raise HubPathError("holds a variable, but nothing expands here save `params`; write one as `{name}`")
    if unknown := next((name for name in names_in(text) if name not in values), None):
        guess = nearest(unknown, values)
        fix = f"did you mean `{{{guess}}}`?" if guess else how_to_declare
        raise HubPathError(f"holds an unknown {quoted(f'{{{unknown}}}')}, and braces are reserved; {fix}")
    if re.search("[{}]", PLACEHOLDER.sub("", text)):
        raise HubPathError("holds braces, which are reserved; write it out, or write a parameter as `{name}`")
    segments = _segments(fill(text, values))
    if refused := next((name for name in segments if name in _REFUSED_BY_THE_HUB), None):
        raise HubPathError(f"holds a folder `{refused}`, which the Hub refuses; use another name")
    return segments


def _segments(text: str) -> list[str]:
    text = text.strip()
    if len(text) > MAX_LENGTH:
        raise HubPathError(f"has over {MAX_LENGTH} characters; shorten it")
    if not text.isprintable():
        raise HubPathError(f"holds an invisible character ({quoted(text)}); remove it")
    if "\\" in text:
        raise HubPathError("holds a backslash; put / between folders")
    if "://" in text:
        raise HubPathError("is a URL; write just the folder")
    segments = [name for name in text.split("/") if name not in ("", ".")]
    if ".." in segments:
        raise HubPathError("climbs out with `..`; write a path without it")
    if text.startswith("/"):
        raise HubPathError(f"must be relative; write {quoted('/'.join(segments) or '.')}")
    return segments
