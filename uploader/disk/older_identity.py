"""What release 0.2.0 remembered on a machine of its part in a round, as an identity."""

import json
import os
import socket

from uploader.disk.cache import Cache, state_folder
from uploader.disk.roots import Roots
from uploader.formats.identity import Identity, Mark, Why
from uploader.formats.ledger import Ledger
from uploader.formats.older_records import machine_id
from uploader.lists import grouped
from uploader.paths import folder_of, name_of


def older_identity(ledger: Ledger, round_name: str, roots: Roots, cache: Cache) -> Identity | None:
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
    for folder, paths in grouped(ledger.current, folder_of).items():
        deleted = set(json.loads(cache.get(f"deleted:{machine}:{folder}") or b"[]"))
        for path in paths:
            if name_of(path) in deleted:
                identity.marks[path] = Mark.of(Why.DELETED, ledger.current[path].sha256)
    return identity
