"""What release 0.2.0 remembered on a machine of its part in a round, as an identity."""

import json
import os
import socket
from contextlib import closing

from uploader.disk.roots import Roots
from uploader.disk.state import state_folder
from uploader.formats.identity import Identity, Mark, Why
from uploader.formats.older_records import machine_id
from uploader.index.cache import Cache
from uploader.index.ledger import Ledger
from uploader.lists import grouped
from uploader.paths import folder_of, name_of
from uploader.progress import Say

# It says which files --delete took, which nothing else does. So no later release writes to it or empties it.
_CACHE_OF_THAT_RELEASE = "cache-v1.sqlite"


def older_identity(ledger: Ledger, round_name: str, roots: Roots, say: Say) -> Identity | None:
    """None unless the records have an attempt of this machine that no later release has worked on."""
    try:
        number = os.readlink(state_folder(roots) / "machine")
    except OSError:
        return None  # That release has not run here.
    machine = machine_id(number, socket.gethostname(), roots.folders.items(), round_name)
    attempt = ledger.attempts.latest.get(machine)
    if not attempt or attempt.number:
        return None
    identity = Identity(attempt)
    by_folder = grouped(ledger.current, folder_of)
    with closing(Cache(state_folder(roots), say, file_name=_CACHE_OF_THAT_RELEASE)) as cache:
        lists = cache.get_many([f"deleted:{machine}:{folder}" for folder in by_folder])
    for paths, listed in zip(by_folder.values(), lists, strict=True):
        deleted = set(json.loads(listed or b"[]"))
        for path in paths:
            if name_of(path) in deleted:
                identity.marks[path] = Mark.of(Why.DELETED, ledger.current[path].sha256)
    return identity
