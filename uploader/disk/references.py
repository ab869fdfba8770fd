"""Reads what one file of a trainer says of others: the parts of an index, and the checkpoint of a pointer."""

import json
import pickletools
import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from uploader.disk.digest import read_range
from uploader.disk.torn import LONGEST_PICKLE_BYTES
from uploader.disk.trainer_names import (
    DCP_METADATA,
    TRAINER_STATE,
    holds_tensors,
    is_text,
    says_best_or_last,
)
from uploader.disk.walk import DiskFile, Tree
from uploader.formats.fields import MALFORMED
from uploader.lists import grouped
from uploader.paths import folder_of, join, name_of

_LONGEST_POINTER_BYTES = 4096
_WORD = re.compile(r"""[^\s"',:{}\[\]]+""")
_STEP_FIELD = re.compile(
    r"""\b(?:best_|global_)?(?:step|epoch|iteration|checkpoint)["']?\s*[:=]\s*([0-9]{1,18})\b"""
)
_NUMBER = re.compile(r"[0-9]{1,18}")


def may_refer(file: DiskFile) -> bool:
    return is_an_index(file.path) or file.path.endswith(TRAINER_STATE) or may_be_a_pointer(file)


def may_be_a_pointer(file: DiskFile) -> bool:
    name = name_of(file.path)
    # TensorFlow's pointer is called just that.
    is_pointer = name == "checkpoint" or says_best_or_last(name)
    return is_pointer and file.size <= _LONGEST_POINTER_BYTES and (is_text(name) or "." not in name)


def is_an_index(path: str) -> bool:
    return path.endswith((".index.json", DCP_METADATA))


def words_of(local: str, size: int) -> list[str]:
    """The names of an index's parts, or whatever in a pointer may name a checkpoint."""
    content = read_range(local, 0, min(size, LONGEST_PICKLE_BYTES))
    try:
        if local.endswith(DCP_METADATA):
            arguments = (argument for _, argument, _ in pickletools.genops(content))
            return sorted({each for each in arguments if isinstance(each, str) and each.endswith(".distcp")})
        if local.endswith(".index.json"):
            return sorted(set(map(str, json.loads(content)["weight_map"].values())))
        if local.endswith(TRAINER_STATE):
            best = json.loads(content)["best_model_checkpoint"]
            return [best] if isinstance(best, str) else []
    except MALFORMED:
        return []  # It is not what its name says, or is cut short, which torn.py tells.
    text = content.decode("utf-8-sig", "replace").strip()
    if _NUMBER.fullmatch(text):
        return [text]
    words = [word for word in (*text.splitlines(), *_WORD.findall(text)) if not word.isdigit()]
    return [*words, *_STEP_FIELD.findall(text)]


class Targets:
    """The folders and files of tensors that a pointer may name: those with a number in their name."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        paths = (*self._tree.folders, *(file.path for file in self._tree.files if holds_tensors(file.path)))
        return grouped((path for path in paths if _NUMBER.search(name_of(path))), name_of)

    @cached_property
    def _by_number(self) -> dict[int, list[str]]:
        paths = (path for some in self._by_name.values() for path in some)
        return grouped(paths, lambda path: int(_NUMBER.findall(name_of(path))[-1]))

    def named_by(self, pointer: str, words: Iterable[str]) -> tuple[str, ...]:
        """A word is a path on the job's machine, so only its end can be matched."""
        home = folder_of(pointer)
        # A checkpoint's own state names one beside it.
        homes = (home, folder_of(home)) if name_of(pointer) == TRAINER_STATE else (home,)
        found: set[str] = set()
        for word in words:
            if found and word.isdigit():
                break  # A name says more than a number beside it.
            for candidates in self._candidates(word):
                if nearest := _nearest(homes, word, candidates):
                    found.update(nearest)
                    break
        return tuple(sorted(found))

    def _candidates(self, word: str) -> Iterator[list[str]]:
        if _NUMBER.fullmatch(word):
            yield self._by_number.get(int(word), [])
        for name in reversed(word.split("/")):
            yield self._by_name.get(name, [])


def _nearest(homes: tuple[str, ...], word: str, candidates: list[str]) -> list[str]:
    """Those that the word spells from a home on; or else those in a home, or one folder further down."""
    spelt, near = [], []
    for home in homes:
        start = join(home, "")
        for path in candidates:
            if not path.startswith(start):
                continue
            below = path.removeprefix(start)
            if f"/{below}/" in f"/{word}/":
                spelt.append(path)
            elif "/" not in word and below.count("/") <= 1:
                near.append(path)
    return [max(spelt, key=len)] if spelt else near
