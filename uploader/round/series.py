"""Finds the parts that a folder lacks of weights which lie in several files."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import count

from uploader.disk.trainer_names import DCP_METADATA, Part, part_of
from uploader.filetypes import has_binary_name
from uploader.manifest.model import Artifact
from uploader.manifest.rules import Rules
from uploader.paths import folder_of, join


def absent_parts(rules: Rules, paths: Iterable[str], indexes: Mapping[str, list[str]]) -> dict[str, str]:
    """For each folder that has only some of such files, one that it lacks and that an artifact would take.

    `indexes` has the parts that each index names.
    """
    absent: dict[str, str] = {}
    for path in _absent(paths, indexes):
        if isinstance(rules.rule_on(path, has_binary_name).rule, Artifact):
            absent.setdefault(folder_of(path), path)
    return absent


def _absent(paths: Iterable[str], indexes: Mapping[str, list[str]]) -> Iterator[str]:
    numbers: dict[Part, set[int]] = defaultdict(set)
    distributed, finished = set(), set()
    named, present = set(indexes).union(*indexes.values()), set()
    for path in paths:
        if path in named:
            present.add(path)
        if part := part_of(path):
            numbers[part._replace(number="0" * len(part.number))].add(int(part.number))
        elif path.endswith(".distcp"):
            distributed.add(folder_of(path))
        elif path.endswith(DCP_METADATA):
            finished.add(folder_of(path))
    for part, found in numbers.items():
        if len(found) < part.total:
            # Some libraries count from 0, and some from 1.
            number = next(number for number in count(0 if 0 in found else 1) if number not in found)
            yield f"{part.start}{number:0{len(part.number)}d}{part.end}"
    yield from (join(folder, DCP_METADATA) for folder in sorted(distributed - finished))
    for index, parts in indexes.items():
        # An index with none of its parts is left from an earlier save, or its weights are not kept.
        if index in present and not present.isdisjoint(parts):
            yield from (part for part in parts if part not in present)
