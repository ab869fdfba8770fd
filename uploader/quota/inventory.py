"""All that one repo stores, and which of it the head of a branch, a tag or a pull request points to."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from uploader.errors import UploaderError
from uploader.formats.blobs import Blob
from uploader.formats.condemned import is_a_list
from uploader.formats.pins import DamagedPin, decode_pin, is_a_pin
from uploader.hub.client import Hub
from uploader.hub.destination import View
from uploader.hub.whole_listing import files_below, new_files
from uploader.index.cache import Cache
from uploader.paths import folder_of
from uploader.problems import ExitCode, Problem
from uploader.quota.needs import hashes_of, needed_entries
from uploader.remote.other_rounds import read_round
from uploader.remote.records import round_of_record
from uploader.threads import spawn


class Inventory:
    """The repo as it was at `head`. Any failure to list it is raised.

    `sizes` has every object. `loose` has those that no head points to, each with one of its former paths.
    `records` are by their folder, and `rounds` are the names of all that have any.
    """

    def __init__(self, hub: Hub, cache: Cache, head: View) -> None:
        self.repo, self.head = head.repo, head
        self.destination = hub.repo(head.repo)
        self.sizes: dict[str, int] = {}
        self.loose: dict[str, str] = {}
        self.records: dict[str, list[Blob]] = defaultdict(list)
        self.rounds: set[str] = set()
        self.has_condemned_lists = False
        self.pins: list[Blob] = []
        self._hub, self._cache = hub, cache
        self._looked_at, self._other_heads = head, set[View]()
        # What has come into use since, each with the path or the round that uses it.
        self.used_since: dict[str, str] = {}
        listing = spawn(self._list_objects)
        at_heads = self._list_files()
        listing.result()
        if self.loose.keys() - at_heads:
            at_heads.update(blob.sha256 for blob in self._new_at_other_heads())
        self.loose = {sha256: path for sha256, path in self.loose.items() if sha256 not in at_heads}

    def size_of(self, hashes: set[str]) -> int:
        """Of those that the repo stores."""
        return sum(self.sizes.get(sha256, 0) for sha256 in hashes)

    def in_use_at(self, head: View) -> set[str]:
        """What heads or rounds have come to use since the inventory was taken."""
        changed_rounds = set()
        for blob in new_files(self.destination, self._looked_at, head):
            self._note_use(blob)
            changed_rounds.add(round_of_record(blob))
            if is_a_pin(blob.path):
                self.used_since |= dict.fromkeys(self.pinned_by(blob, head), blob.path)
        self._looked_at = head
        for blob in self._new_at_other_heads():
            self._note_use(blob)
        for name in filter(None, changed_rounds):
            ledger, unread = read_round(self._hub, name, [head], self._cache)
            if unread:
                raise UploaderError.of(*as_errors(unread))
            for sha256 in self.loose.keys() & hashes_of(needed_entries(ledger.merged)):
                self.used_since.setdefault(sha256, f"{name}/")
        return set(self.used_since)

    def pinned_by(self, pin: Blob, at: View) -> set[str]:
        """Of the content that no head points to."""
        try:
            return self.loose.keys() & hashes_of(decode_pin(at.read_checked(pin)).entries)
        except DamagedPin as error:
            message = f"this pin in {self.repo.id} is damaged ({error}). Restore it from the history."
            raise UploaderError.of(
                Problem("damaged-pin", message, ExitCode.HUB_MISMATCH, pin.path)
            ) from error

    def _note_use(self, blob: Blob) -> None:
        if blob.sha256 in self.loose:
            self.used_since[blob.sha256] = blob.path

    def _list_objects(self) -> None:
        for stored in self.destination.storage.objects():
            self.sizes[stored.sha256] = stored.size
            self.loose[stored.sha256] = stored.path

    def _list_files(self) -> set[str]:
        """Returns the hashes of the LFS files."""
        hashes = set()
        for blob in files_below(self.destination, self.head):
            hashes.add(blob.sha256)
            if name := round_of_record(blob):
                self.rounds.add(name)
                self.records[folder_of(blob.path)].append(blob)
            elif is_a_list(blob.path):
                self.has_condemned_lists = True
            elif is_a_pin(blob.path):
                self.pins.append(blob)
        return hashes

    def _new_at_other_heads(self) -> Iterator[Blob]:
        for head in self.destination.other_heads() - self._other_heads:
            yield from new_files(self.destination, self._looked_at, head)
            self._other_heads.add(head)


def as_errors(unread: list[Problem]) -> list[Problem]:
    """For others a record that cannot be read is a warning. Here it might name any content."""
    return [replace(each, exit_code=each.exit_code or ExitCode.HUB_MISMATCH) for each in unread]
