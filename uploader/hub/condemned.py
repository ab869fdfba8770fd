"""Reads the lists of what `gc` is about to delete. freeing.py has the protocol, and writes them."""

import time

from uploader.formats.blobs import Blob
from uploader.formats.condemned import CONDEMNED_FOLDER, decode_condemned, is_a_list
from uploader.hub.destination import Destination, View

# A deletion starts this long after a look at the repo at the latest, and is given so long to answer.
LOOK_HOLDS_SECONDS = 120.0
DELETION_SECONDS = 60.0
# So this long after a look, with a margin, nothing is deleted on its word any more.
ALL_CLEAR_SECONDS = 240.0
POLL_SECONDS = 3.0


class CondemnedLists:
    """Those of one repo."""

    def __init__(self) -> None:
        self._at: dict[View, dict[Blob, set[str]]] = {}

    def at(self, view: View) -> dict[Blob, set[str]]:
        """Each list with its hashes."""
        known = self._at
        if view in known:
            return known[view]
        lists: dict[Blob, set[str]] = {}
        if view.stat([CONDEMNED_FOLDER]):
            read_before = {blob: hashes for earlier in known.values() for blob, hashes in earlier.items()}
            for blob in view.list(CONDEMNED_FOLDER):
                if isinstance(blob, Blob) and is_a_list(blob.path):
                    lists[blob] = read_before.get(blob) or decode_condemned(view.read_checked(blob))
        self._at = {view: lists}
        return lists

    def hashes_at(self, view: View) -> set[str]:
        return set().union(*self.at(view).values())

    def outwait(self, destination: Destination, hashes: set[str]) -> None:
        """For hashes that a commit names already. Afterwards each is deleted, or will not be."""
        all_clear_at, budget = time.monotonic() + ALL_CLEAR_SECONDS, destination.new_budget()
        while time.monotonic() < all_clear_at:
            head = destination.look()
            if not head or hashes.isdisjoint(self.hashes_at(head)):
                return
            budget.sleep(POLL_SECONDS)
