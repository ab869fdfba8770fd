"""Looks into the checkpoint files of a walk, and remembers what each showed while it stays unchanged."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from uploader.disk.digest import FileChanged
from uploader.disk.references import Targets, is_an_index, may_refer, words_of
from uploader.disk.roots import Roots
from uploader.disk.torn import Ending, ending_of, may_tell
from uploader.disk.trainer_names import names_a_step, says_best_or_last
from uploader.disk.walk import DiskFile, Tree
from uploader.index.cache import Cache
from uploader.lists import chunks, grouped
from uploader.paths import folder_of, join, name_of
from uploader.watchdog import Watchdog

_FOLDERS_AT_ONCE = 50


@dataclass
class Contents:
    """`proven` files are whole by their own format. `parts` has the files that each index needs.

    `pointers` has, for each link or file that calls a checkpoint best or last, the paths that it names. One
    that is `dangling` has the name of a checkpoint that is not here.
    """

    cut_short: set[str] = field(default_factory=set)
    proven: set[str] = field(default_factory=set)
    parts: dict[str, list[str]] = field(default_factory=dict)
    pointers: dict[str, tuple[str, ...]] = field(default_factory=dict)
    dangling: set[str] = field(default_factory=set)


class _Finding(NamedTuple):
    stamp: str
    ending: str
    words: list[str]


def look_into(
    tree: Tree, declared: Iterable[str], roots: Roots, cache: Cache, watchdog: Watchdog
) -> Contents:
    """A pointer counts whichever rule takes it."""
    files = {path: tree.files.by_path[path] for path in declared if may_tell(path)}
    files.update((file.path, file) for file in tree.files if may_refer(file))
    contents, targets = Contents(), Targets(tree)
    for file, finding in _findings(list(files.values()), roots, cache, watchdog):
        if finding.ending == Ending.CUT_SHORT.value:
            contents.cut_short.add(file.path)
        elif finding.ending == Ending.WHOLE.value:
            contents.proven.add(file.path)
        if finding.words and is_an_index(file.path):
            contents.parts[file.path] = [join(folder_of(file.path), word) for word in finding.words]
        elif named := targets.named_by(file.path, finding.words):
            contents.pointers[file.path] = named
        elif any(map(names_a_step, finding.words)):
            contents.dangling.add(file.path)
    contents.pointers.update(
        (link.path, (link.target,)) for link in tree.links if says_best_or_last(link.path)
    )
    return contents


def _findings(
    files: list[DiskFile], roots: Roots, cache: Cache, watchdog: Watchdog
) -> Iterator[tuple[DiskFile, _Finding]]:
    by_folder = grouped(files, lambda file: f"contents-1:{roots.local_path(folder_of(file.path))}")
    for keys in chunks(list(by_folder), _FOLDERS_AT_ONCE):
        changed = {}
        for key, stored in zip(keys, cache.get_many(keys), strict=True):
            known = {name: _Finding(*fields) for name, fields in json.loads(stored or b"{}").items()}
            found = {}
            for file in by_folder[key]:
                watchdog.step()
                finding = known.get(name_of(file.path))
                if not finding or finding.stamp != file.stamp.hex():
                    finding = _look(file, roots.local_path(file.path))
                if finding:
                    found[name_of(file.path)] = finding
                    yield file, finding
            if found != known:
                changed[key] = json.dumps(found).encode()
        cache.put(changed)


def _look(file: DiskFile, local: str) -> _Finding | None:
    try:
        ending = ending_of(local) if may_tell(file.path) else Ending.UNTOLD
        words = words_of(local, file.size) if may_refer(file) else []
    except (OSError, FileChanged):
        return None  # Hashing it fails too, and names the cause.
    return _Finding(file.stamp.hex(), ending.value, words)
