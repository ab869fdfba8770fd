"""Finds paths that the Hub cannot hold: unsafe names, collisions and directories that are too wide."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from operator import attrgetter

from uploader import limits
from uploader.disk.classify import LocalFile, way_to_ignore
from uploader.formats.condemned import CONDEMNED_FOLDER
from uploader.formats.intent import INTENTS_FOLDER
from uploader.formats.older_records import older_conflicts_folder, older_records_folder
from uploader.formats.pins import PINS_FOLDER
from uploader.formats.record import records_folder
from uploader.index.files import Files
from uploader.index.table import MOST_ROWS_IN_A_PAGE, Table
from uploader.lists import chunks, grouped
from uploader.manifest.families import Families
from uploader.manifest.model import Manifest
from uploader.manifest.rules import Rules
from uploader.paths import folder_of, is_utf8, with_ancestors
from uploader.problems import ExitCode, Problem
from uploader.text import one_line

_UNSAFE_CHARACTER = re.compile(r"[\\\x00-\x1f\x7f\ud800-\udfff]")
_REFUSED_FOLDER = re.compile(r"/(\.git|\.cache)/")


def layout_problems(
    manifest: Manifest, items: Files[LocalFile], rules: Rules | None = None
) -> Iterator[Problem]:
    rules = rules or Rules(manifest)
    folders = (records_folder, older_records_folder, older_conflicts_folder)
    reserved = (
        *(folder(manifest.round) + "/" for folder in folders),
        INTENTS_FOLDER + "/",
        PINS_FOLDER + "/",
        CONDEMNED_FOLDER + "/",
    )
    families = Families(manifest)
    layouts: dict[str, _Layout] = defaultdict(_Layout)
    layout_of = {artifact: layouts[families.of_chain(artifact.chain)] for artifact in manifest.artifacts}
    for batch in chunks(items, MOST_ROWS_IN_A_PAGE):
        for artifact, some in grouped(batch, attrgetter("artifact")).items():
            layout_of[artifact].add(some)
        for item in batch:
            if cause := _unsafe(item, reserved):
                message = f"{cause}. Rename it, or {way_to_ignore(rules, item.path)}."
                yield Problem("unsafe-name", message, ExitCode.DISK, item.path)
            elif item.target.partition("/")[0] == ".gitattributes" and not item.may_pack:
                message = (
                    "would take the place of the repo's own .gitattributes, which the Hub edits. "
                    f"Give artifact `{item.artifact.name}` a `prefix`, or {way_to_ignore(rules, item.path)}."
                )
                yield Problem("unsafe-name", message, ExitCode.DISK, item.path)
    for layout in layouts.values():
        yield from layout.problems(items)


class _Layout:
    """The paths of one family's repos, as far as it takes to find the few files that may be at fault."""

    def __init__(self) -> None:
        self._by_spelling: Table[tuple[str, ...]] = Table()
        self._shared_spellings: set[str] = set()
        self._widths: Counter[str] = Counter()
        self._samples: dict[str, LocalFile] = {}

    def add(self, items: list[LocalFile]) -> None:
        paths: dict[str, tuple[str, ...]] = {}
        for item in items:
            spelling, folder = _folded(item.target), folder_of(item.target)
            others = paths.get(spelling) or self._by_spelling.get(spelling) or ()
            paths[spelling] = (*others, item.file.path)
            if others:
                self._shared_spellings.add(spelling)
            self._samples.setdefault(folder, item)
            if not item.may_pack and item.artifact.chain.type != "bucket":
                self._widths[folder] += 1
        self._by_spelling.put_all(paths.items())

    def problems(self, items: Files[LocalFile]) -> Iterator[Problem]:
        folders = with_ancestors(set(self._samples))
        spellings = sorted(self._shared_spellings.union(map(_folded, folders)))
        suspects = items.among(path for each in spellings for path in self._by_spelling.get(each) or ())
        yield from _collisions(suspects, folders)
        yield from _too_wide(self._widths, list(self._samples.values()))
        yield from _lookalikes(suspects, folders)


def _folded(path: str) -> str:
    return path.lower() if path.isascii() else unicodedata.normalize("NFC", path).casefold()


def _unsafe(item: LocalFile, reserved: tuple[str, ...]) -> str | None:
    if found := _UNSAFE_CHARACTER.search(item.file.path):
        if not is_utf8(found[0]):
            return "its name is not valid UTF-8"
        return "its name holds a backslash or a control character, which the Hub may change"
    fenced = f"/{item.target}/"
    if "/." in fenced and (found := _REFUSED_FOLDER.search(fenced)):
        return f"the Hub takes no path with a `{found[1]}` segment"
    if len(item.target) > limits.PATH_CHARACTERS:
        return f"its path in the repo is longer than the Hub's {limits.PATH_CHARACTERS:,} characters"
    if fenced.startswith(reserved, 1):
        return f"its path in the repo, {one_line(item.target)}, is reserved for uploader's own files"
    return None


def _collisions(items: list[LocalFile], folders: set[str]) -> Iterator[Problem]:
    first: dict[str, LocalFile] = {}
    clashes: dict[str, str] = {}
    for item in items:
        rival = first.setdefault(item.target, item)
        if rival is not item:
            clashes[item.path] = f"{item.target}, and so does {rival.path}"
            clashes.setdefault(rival.path, f"{item.target}, and so does {item.path}")
        elif item.target in folders:
            clashes[item.path] = f"{item.target}, which other files need as a folder"
    for path, clash in clashes.items():
        message = f"maps to {one_line(clash)}. Give one of the artifacts another `prefix` or `strip`."
        yield Problem("collision", message, ExitCode.DISK, path)


def _too_wide(files_in: Counter[str], items: list[LocalFile]) -> Iterator[Problem]:
    """`items` has a file of each folder."""
    widths = files_in + Counter(folder_of(folder) for folder in with_ancestors(set(files_in)))
    for folder, width in widths.items():
        if width > limits.DIRECTORY_ENTRIES:
            artifact = next(
                item.artifact for item in items if not folder or item.target.startswith(folder + "/")
            )
            can_pack = artifact.chain.type == "dataset" and not artifact.pack
            packing = f"Set `pack: true` on artifact `{artifact.name}`, or spread" if can_pack else "Spread"
            message = (
                f"this directory would hold {width:,} entries on the Hub, which allows "
                f"{limits.DIRECTORY_ENTRIES:,}. {packing} the files over subfolders."
            )
            yield Problem("too-wide", message, ExitCode.DISK, folder + "/")


def _lookalikes(items: list[LocalFile], folders: set[str]) -> Iterator[Problem]:
    first: dict[str, str] = {}
    for path in (*sorted(folders), *(item.target for item in items)):
        twin = first.setdefault(_folded(path), path)
        if twin != path and folder_of(twin) == folder_of(path):
            message = (
                f"differs from {one_line(twin)} only in case or Unicode form. Both keep their exact "
                "names on the Hub, but macOS and Windows cannot restore them side by side."
            )
            yield Problem("lookalike", message, ExitCode.OK, path)
