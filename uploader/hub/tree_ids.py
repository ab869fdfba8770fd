"""Finds out whether a Hub's folder ids are git tree ids, which change whenever anything below them does.

Only under such an id may a remembered listing or count stand in for a look. Some Hubs leave the id empty,
or give the checksum of the folder's first file.
"""

import hashlib
import re
from collections.abc import Iterable, Sequence

from uploader.formats.blobs import Blob, git_hash
from uploader.hub.destination import View
from uploader.hub.messages import Folder
from uploader.paths import name_of

# A listing does not tell which files are executable, so one folder may fail although its id is real.
_FOLDERS_TO_TRY = 2


def are_real(view: View, smallest_first: Sequence[Folder]) -> bool:
    """Recompute one folder's id from its listing. The destination keeps the answer."""
    destination = view.destination
    if destination.has_tree_ids is None:
        destination.has_tree_ids = any(
            is_well_formed(folder.tree_id)
            and folder.tree_id == git_tree_id(view.list(folder.path), len(folder.tree_id))
            for folder in smallest_first[:_FOLDERS_TO_TRY]
        )
    return destination.has_tree_ids


def is_well_formed(object_id: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", object_id))


def git_tree_id(entries: Iterable[Blob | Folder], digits: int = 40) -> str | None:
    """What git calls a folder with these entries. None if an entry has no id of git's."""
    lines = {}
    for entry in entries:
        name = name_of(entry.path).encode(errors="surrogatepass")
        if isinstance(entry, Folder):
            mode, order, object_id = b"40000", name + b"/", entry.tree_id
        else:
            mode, order, object_id = b"100644", name, entry.native or git_hash(_lfs_pointer(entry), digits)
        if not is_well_formed(object_id):
            return None
        lines[order] = b"%s %s\0%s" % (mode, name, bytes.fromhex(object_id))
    tree = b"".join(lines[order] for order in sorted(lines))
    algorithm = "sha256" if digits == 64 else "sha1"
    return hashlib.new(algorithm, b"tree %d\0%s" % (len(tree), tree), usedforsecurity=False).hexdigest()


def _lfs_pointer(blob: Blob) -> bytes:
    return (
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{blob.sha256}\nsize {blob.size}\n".encode()
    )
