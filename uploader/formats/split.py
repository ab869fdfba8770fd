"""The split format: large text as parts that stay below the LFS threshold, beside a list of them."""

import json
import posixpath
import re
from typing import NamedTuple

from uploader.formats.blobs import Blob
from uploader.formats.fields import MALFORMED, string
from uploader.paths import folder_of, join, name_of

LIST_SUFFIX = ".manifest.json"
PART_NAME = re.compile(r"(.+)\.shard\d{2,}(\.[^.]*)?")


class Cut(NamedTuple):
    """One part. `blob` has no path yet; `lines` counts the lines that end in it."""

    blob: Blob
    offset: int
    lines: int


class PartsList(NamedTuple):
    source: str
    sha256: str
    parts: dict[str, str]


def part_length(window: bytes) -> int:
    """Where to cut a full window: after its last line end, or else between two characters."""
    if end := window.rfind(b"\n") + 1:
        return end
    if window[-1] < 0x80:
        return len(window)
    starts = (at for at in range(len(window) - 1, max(len(window) - 5, 0), -1) if window[at] & 0xC0 != 0x80)
    return next((at for at in starts if window[at] >= 0xC0), len(window))


def stems(target: str) -> list[str]:
    """The stems to try, in order, as paths."""
    return list(dict.fromkeys([posixpath.splitext(target)[0], target]))


def part_blobs(target: str, stem: str, cuts: list[Cut]) -> list[Blob]:
    digits, suffix = max(2, len(str(len(cuts) - 1))), posixpath.splitext(target)[1]
    return [cut.blob._replace(path=f"{stem}.shard{n:0{digits}d}{suffix}") for n, cut in enumerate(cuts)]


def encode_list(target: str, sha256: str, parts: list[Blob], cuts: list[Cut]) -> bytes:
    document = {
        "source": name_of(target),
        "parts": [name_of(part.path) for part in parts],
        "line_counts": [cut.lines for cut in cuts],
        "sha256": {name_of(part.path): part.sha256 for part in parts},
        "source_sha256": sha256,
        "source_lines": sum(cut.lines for cut in cuts),
    }
    return json.dumps(document, ensure_ascii=False, indent=1).encode() + b"\n"


def decode_list(path: str, content: bytes) -> PartsList | None:
    """With paths in the repo for names. None for a file that is only named like a parts list."""
    try:
        document = json.loads(content)
        names = [string(name) for name in (document["source"], *document["parts"])]
        hashes = [string(document["sha256"][name]) for name in names[1:]]
        sha256 = string(document["source_sha256"])
    except MALFORMED:
        return None
    if any("/" in name for name in names) or not hashes or not all(map(PART_NAME.fullmatch, names[1:])):
        return None
    source, *parts = (join(folder_of(path), name) for name in names)
    return PartsList(source, sha256, dict(zip(parts, hashes, strict=True)))
