"""The one check of whether a checkpoint is whole, for passes, retention and `--resume` alike."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import pairwise

from uploader.disk import trainer_names as names
from uploader.disk.contents import Contents
from uploader.index.table import table_of_paths
from uploader.lists import grouped
from uploader.manifest.globs import GlobSet
from uploader.manifest.rules import Rules
from uploader.paths import ancestors
from uploader.round.checkpoints import (
    in_series,
    is_a_step,
    results_of,
    step_of,
    without_numbers,
)
from uploader.round.missing import lacking
from uploader.round.series import absent_parts
from uploader.text import one_line

_RANDOM_NAME = re.compile(r"[0-9a-f]{16,}")

# How many files of each name a checkpoint's state has, with the numbers in the names left out.
Makeup = frozenset[tuple[str, int]]


class Wholeness:
    """Judges the checkpoints that these paths make up. `contents` tells of those on this disk."""

    def __init__(self, rules: Rules, paths: Iterable[str], contents: Contents | None = None) -> None:
        self._rules, self._contents, self._paths = rules, contents or Contents(), table_of_paths(paths)
        self._checking = [artifact for artifact in rules.manifest.artifacts if artifact.each]
        self._described = GlobSet(each.dir for a in self._checking for each in a.each if each.has)

    def below(self, checkpoint: str) -> list[str]:
        """Its `live` files, its results and the checkpoints inside it too. A single file is its own."""
        if checkpoint in self._paths:
            return [checkpoint]
        if checkpoint in self._steps_in_folders:
            return self._steps_in_folders[checkpoint]
        return list(self._paths.starting_with(checkpoint + "/"))

    def flaw(self, checkpoint: str) -> str:
        """Why it is not whole, or ""."""
        if cut_short := self.cut_short(checkpoint):
            return f"{one_line(cut_short)} is cut short"
        if absent := self.absent_part(checkpoint):
            return f"it lacks {one_line(absent)}"
        if self.lacks_what_is_named(checkpoint):
            return "it lacks something that `each.has` names"
        if self.is_unfinished(checkpoint):
            return "its trainer has marked it as unfinished"
        return ""

    def cut_short(self, checkpoint: str) -> str | None:
        return self._cut_short.get(checkpoint)

    def absent_part(self, checkpoint: str) -> str | None:
        return self._absent_parts.get(checkpoint)

    def lacks_what_is_named(self, unit: str) -> bool:
        return bool(lacking(self._checking, unit, self.below(unit)))

    def is_unfinished(self, checkpoint: str) -> bool:
        mark = checkpoint.removesuffix(".ckpt") + names.UNFINISHED_MARK
        return names.is_temporary(checkpoint) or mark in self._paths

    def is_described(self, checkpoint: str) -> bool:
        """Whether `each.has` says what it has to hold."""
        return self._described.matches(checkpoint)

    def makeup(self, checkpoint: str) -> Makeup:
        """Empty where `each.has` says what it has to hold. Otherwise, the checkpoint before it says so."""
        if self.is_described(checkpoint):
            return frozenset()
        is_result, counts = results_of(self._rules.manifest), Counter[str]()
        for path in self.below(checkpoint):
            if is_result(path) or names.is_media_or_table(path) or names.is_temporary(path):
                continue
            name, random_names = _RANDOM_NAME.subn("0", path.removeprefix(checkpoint))
            shape = without_numbers(name)
            counts[shape] = 1 if random_names else counts[shape] + 1
        return frozenset(counts.items())

    def predecessors(self, checkpoints: Iterable[str]) -> dict[str, str]:
        """For each of a training run's steps, the last one before it that has no flaw."""
        found = {}
        steps = (each for each in checkpoints if is_a_step(self._rules.manifest, each))
        for series in in_series(steps):
            for earlier, later in pairwise(series):
                if not self.flaw(earlier):
                    found[later] = earlier
                elif earlier in found:
                    found[later] = found[earlier]
        return found

    @cached_property
    def _steps_in_folders(self) -> dict[str | None, list[str]]:
        return grouped(filter(step_of, self._paths), step_of)

    @cached_property
    def _cut_short(self) -> dict[str, str]:
        paths = sorted(filter(self._paths.__contains__, self._contents.cut_short))
        return _at_and_above({path: path for path in paths}) | {step_of(path) or path: path for path in paths}

    @cached_property
    def _absent_parts(self) -> dict[str, str]:
        return _at_and_above(absent_parts(self._rules, self._paths, self._contents.parts))


def has_all_of(one: Makeup, other: Makeup) -> bool:
    counts = dict(one)
    return all(counts.get(shape, 0) >= number for shape, number in other)


def _at_and_above(flaws: Mapping[str, str]) -> dict[str, str]:
    found = dict(flaws)
    for place, flaw in flaws.items():
        for folder in ancestors(place):
            found.setdefault(folder, flaw)
    return found
