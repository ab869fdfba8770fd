"""Tells which records are old enough. They hold no time, so the Hub's date of their commit counts."""

import threading
import time

from uploader.formats.blobs import Blob
from uploader.hub.messages import LastCommit
from uploader.paths import folder_of
from uploader.quota.inventory import Inventory

_DAY_SECONDS = 86_400


class Ages:
    """For one repo. A record with no date is young."""

    def __init__(self, inventory: Inventory, days: float) -> None:
        self._inventory, self._days = inventory, days
        self._cutoff = time.time() - days * _DAY_SECONDS
        self._old_folders: set[str] | None = None
        self._lock = threading.Lock()

    def is_old(self, commit: LastCommit | None) -> bool:
        if not self._days:
            return True
        return commit is not None and commit.made_at is not None and commit.made_at <= self._cutoff

    def old_among(self, records: list[Blob]) -> set[Blob]:
        """Of those at the head. Most rounds have ended long ago, and their folders answer in few requests."""
        if not self._days or not records:
            return set(records)
        old_folders, inventory = self._folders_that_are_old(), self._inventory
        unknown = [blob.path for blob in records if folder_of(blob.path) not in old_folders]
        commits = inventory.destination.last_commits(inventory.head, unknown)
        return {
            blob
            for blob in records
            if folder_of(blob.path) in old_folders or self.is_old(commits.get(blob.path))
        }

    def _folders_that_are_old(self) -> set[str]:
        with self._lock:
            if self._old_folders is None:
                inventory = self._inventory
                commits = inventory.destination.last_commits(inventory.head, list(inventory.records))
                self._old_folders = {folder for folder, commit in commits.items() if self.is_old(commit)}
            return self._old_folders
