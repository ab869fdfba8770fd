"""What this machine remembers of its own part in a round: who it is, and which files it deleted."""

import hashlib
import json
import os
import socket
import uuid
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from uploader.disk.cache import Cache, state_folder
from uploader.disk.roots import Roots
from uploader.paths import folder_of, name_of
from uploader.progress import Say


def machine_id(round_name: str, root: Roots | None, say: Say) -> str:
    """Stands for this root on this machine in a round's records, and gives neither away.

    Pods often share their host name and their paths, so it also holds a random number that is made once.
    """
    holder = state_folder(root) / "machine"
    try:
        if not holder.is_symlink():
            holder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            # A link appears with its content, so that processes which start together agree on it.
            with suppress(FileExistsError):
                holder.symlink_to(uuid.uuid4().hex)
        number = os.readlink(holder)
    except OSError as error:
        say(f"cannot keep this machine's identity in {holder} ({error}); later runs will count as another's")
        number = uuid.uuid4().hex
    return hashlib.sha256(
        repr((number, socket.gethostname(), root and sorted(root.folders.items()), round_name)).encode()
    ).hexdigest()[:16]


def remember_deleted(cache: Cache, machine: str, paths: Iterable[str]) -> None:
    names: dict[str, set[str]] = defaultdict(set)
    for path in paths:
        names[folder_of(path)].add(name_of(path))
    for folder, new in names.items():
        known = deleted_in(cache, machine, folder)
        cache.put({f"deleted:{machine}:{folder}": json.dumps(sorted(known | new)).encode()})


def deleted_in(cache: Cache, machine: str, folder: str) -> set[str]:
    """The names of the files that `--delete` has taken from this folder."""
    return set(json.loads(cache.get(f"deleted:{machine}:{folder}") or b"[]"))
