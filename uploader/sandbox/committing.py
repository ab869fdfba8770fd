"""Turns a list of additions and deletions into a commit, or refuses it as the Hub would.

Only the changed files and the folders above them are looked at, so a commit costs the same in a repo of any
size.
"""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from posixpath import basename, dirname
from typing import NamedTuple

from uploader.sandbox import refusals
from uploader.sandbox.messages import Refused
from uploader.sandbox.patterns import ATTRIBUTES_PATH, LARGEST_REGULAR, default_attributes, with_tracked
from uploader.sandbox.settings import Settings
from uploader.sandbox.store import Commit, Entry, Pack, Repo, Store


class Delete(NamedTuple):
    path: str
    is_folder: bool = False


Operation = Entry | Delete
# Each path's new entry, or None for a deletion.
_Files = dict[str, Entry | None]


class _TreeDiff(NamedTuple):
    removed: list[Entry]
    added: list[Entry]
    # Folders that get an entry under a new name.
    widened: set[str]


def create_repo(store: Store, repo_type: str, repo_id: str, private: bool) -> tuple[Repo, bool]:
    """The repo, and whether it is new. One that exists keeps its visibility."""
    with store.transaction():
        if existing := store.find_repo(repo_type, repo_id):
            return existing, False
        repo = store.add_repo(repo_type, repo_id, private)
        if repo_type == "bucket":
            return repo, True
        with store.new_pack() as pack:
            attributes = pack.add(ATTRIBUTES_PATH, default_attributes(repo_type))
            apply_commit(store, repo, pack, "initial commit", [attributes], caps=None)
        return repo, True


def apply_commit(
    store: Store, repo: Repo, pack: Pack, message: str, operations: Iterable[Operation], caps: Settings | None
) -> Commit:
    """Call it in a transaction, with a `repo` that was read there, so that a refusal leaves no trace."""
    pack.flush()
    sent = _net_effect(store, repo, operations)
    files = {**sent, **_track_new_lfs_files(store, repo, pack, sent)}
    diff = _diff_tree(store, repo, files)
    file_count = store.commit(repo, repo.head).file_count if repo.head else 0
    file_count += _count_files(diff.added) - _count_files(diff.removed)
    if caps:
        _enforce(caps, repo, diff, file_count + repo.padding, files.get(ATTRIBUTES_PATH))
    store.replace_entries(repo, diff.removed, reversed(diff.added))
    return store.add_commit(repo, message, file_count, sent)


def _net_effect(store: Store, repo: Repo, operations: Iterable[Operation]) -> _Files:
    files: _Files = {}
    for operation in operations:
        if isinstance(operation, Entry):
            files[operation.path] = operation
        else:
            files.update(dict.fromkeys(_deleted_paths(store, repo, operation, files)))
    return files


def _deleted_paths(store: Store, repo: Repo, delete: Delete, earlier: _Files) -> list[str]:
    if delete.is_folder:
        paths = [entry.path for entry in store.below(repo, repo.head, delete.path) if not entry.is_folder]
        paths += [path for path in earlier if path.startswith(f"{delete.path}/")]
    else:
        exists = delete.path in earlier or store.file(repo, repo.head, delete.path)
        paths = [delete.path] if exists else []
    if not paths:
        kind = "folder" if delete.is_folder else "file"
        raise Refused(refusals.entry_not_found(f"A {kind} with this name doesn't exist"))
    return paths


def _track_new_lfs_files(store: Store, repo: Repo, pack: Pack, files: _Files) -> _Files:
    """The Hub's own edit: a line in `.gitattributes` for each LFS file that no pattern covers."""
    large = [path for path, entry in files.items() if entry and entry.lfs]
    if not large:
        return {}
    attributes = files.get(ATTRIBUTES_PATH, store.attributes(repo))
    tracked = store.tracked(repo, attributes)
    uncovered = [path for path in large if not tracked.matches(path)]
    if not uncovered:
        return {}
    text = store.read(repo, attributes) if attributes else b""
    edited = pack.add(ATTRIBUTES_PATH, with_tracked(text, uncovered))
    pack.flush()
    return {ATTRIBUTES_PATH: edited}


def _enforce(caps: Settings, repo: Repo, diff: _TreeDiff, file_count: int, attributes: Entry | None) -> None:
    most_files, widest = caps.max_files(repo.type, repo.id), caps.max_directory_entries
    if file_count > most_files:
        raise Refused(refusals.file_cap(file_count, most_files))
    if too_wide := [new.path for new in diff.added if new.children > widest and new.path in diff.widened]:
        raise Refused(refusals.directory_cap(*sorted(too_wide), limit=widest))
    if attributes and attributes.size > LARGEST_REGULAR:
        raise Refused(refusals.too_big_regular(ATTRIBUTES_PATH))


def _diff_tree(store: Store, repo: Repo, files: _Files) -> _TreeDiff:
    """A folder's `oid` is the XOR of its entries' hashes, which follows its content without a listing."""
    paths = _deepest_first(files)
    before = store.entries(repo, repo.head, paths)
    diff = _TreeDiff(removed=[], added=[], widened=set())
    growth: Counter[str] = Counter()
    flipped_bits: defaultdict[str, int] = defaultdict(int)
    for path in paths:
        old = before.get(path)
        file, folder = (None, old) if old and old.is_folder else (old, None)
        file = files.get(path, file)
        if path in growth:
            folder = _changed_folder(folder or Entry(path, oid="0"), growth[path], flipped_bits[path])
        if file and folder:
            raise Refused(refusals.file_against_folder())
        new = file or folder
        if (old and old.oid) == (new and new.oid):
            continue
        parent = dirname(path)
        if old:
            diff.removed.append(old)
        elif path:
            diff.widened.add(parent)
        if new:
            diff.added.append(new)
        growth[parent] += (new is not None) - (old is not None)
        flipped_bits[parent] ^= _entry_bits(old) ^ _entry_bits(new)
    return diff


def _changed_folder(folder: Entry, growth: int, flipped_bits: int) -> Entry | None:
    children, bits = folder.children + growth, int(folder.oid, 16) ^ flipped_bits
    return Entry(folder.path, f"{bits:040x}", children=children) if children else None


def _deepest_first(files: Iterable[str]) -> list[str]:
    paths = set(files)
    level = paths
    while level := {dirname(path) for path in level} - paths:
        paths |= level
    # A folder's path is a prefix of its entries' paths, so it sorts before them all.
    return sorted(paths, reverse=True)


def _entry_bits(entry: Entry | None) -> int:
    if entry is None:
        return 0
    return int.from_bytes(hashlib.sha1(f"{entry.oid}{basename(entry.path)}".encode()).digest(), "big")


def _count_files(entries: Iterable[Entry]) -> int:
    return sum(not entry.is_folder for entry in entries)
