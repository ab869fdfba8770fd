"""Tells whether a repo's storage has the content of LFS files.

A repo lists an LFS file by its pointer, which stays when someone deletes the content to free storage.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence

from uploader.formats.blobs import Blob, Repo
from uploader.hub.condemned import CondemnedLists
from uploader.hub.connection import Connection
from uploader.hub.destination import View
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.messages import StoredObject
from uploader.lists import chunks
from uploader.threads import in_parallel, spawn

# With the one that cannot exist, as many as the client puts in a request.
OBJECTS_PER_REQUEST = 255
_NEVER_STORED = Blob("", 1, hashlib.sha256(b"no content of one byte has this hash").hexdigest(), "")
_WILL_NOT_SAY = (Kind.REFUSED, Kind.NO_ROUTE, Kind.NO_ENTRY, Kind.TOKEN, Kind.TOO_LARGE, Kind.ACCOUNT)


class Storage:
    """Keeps each answer until `forget`. Blobs are as the Hub lists them, so only LFS files have a SHA-256."""

    def __init__(self, connection: Connection, repo: Repo) -> None:
        self._connection, self._repo = connection, repo
        self._has: dict[str, bool] = {}
        self._once_lost: set[str] = set()
        self._condemned = CondemnedLists()

    def forget(self) -> None:
        self._has = {}

    def was_lost(self, blob: Blob) -> bool:
        return blob.sha256 in self._once_lost

    def lost(self, at: View, blobs: Iterable[Blob], *, anew: bool = False) -> set[Blob]:
        """Those of the blobs whose content is gone."""
        has, by_lfs = self._has, [blob for blob in blobs if blob.sha256]
        unknown = {blob.sha256: blob for blob in by_lfs if anew or blob.sha256 not in has}
        if unknown:
            for sha256, is_there in self._ask_beside_gc(at, list(unknown.values())).items():
                has[sha256] = is_there
                if not is_there:
                    self._once_lost.add(sha256)
        return {blob for blob in by_lfs if not has[blob.sha256]}

    def offers(self, blobs: Sequence[Blob]) -> dict[str, bool]:
        """By hash, whether the LFS server offers a download. Answers not to be trusted are left out."""
        offered: dict[str, bool] = {}
        for answer in in_parallel(self._offers, list(chunks(blobs, OBJECTS_PER_REQUEST))):
            offered |= answer
        return offered

    def _offers(self, blobs: Sequence[Blob]) -> dict[str, bool]:
        try:
            offered: dict[str, bool] = self._connection.call(
                f"asking the storage of {self._repo.id}",
                "offered_objects",
                self._repo,
                [*blobs, _NEVER_STORED],
            )
        except HubFailure as failure:
            if failure.kind not in _WILL_NOT_SAY:
                raise
            return {}
        # A server may sign an address for whatever it is asked.
        return offered if offered.pop(_NEVER_STORED.sha256, True) is False else {}

    def objects(self) -> Iterator[StoredObject]:
        """All that the repo stores, over its whole history."""
        doing, cursor = f"listing the storage of {self._repo.id}", None
        while True:
            objects, cursor = self._connection.call(doing, "stored_objects", self._repo, cursor)
            yield from objects
            if not cursor:
                return

    def refusal(self) -> HubFailure | None:
        """What the Hub would say to one more LFS file, if that is for lack of storage."""
        try:
            doing = f"asking for room in {self._repo.id}"
            self._connection.call(doing, "ask_to_store", self._repo, _NEVER_STORED)
        except HubFailure as failure:
            if failure.kind not in (Kind.PUBLIC_STORAGE, Kind.ACCOUNT):
                raise
            return failure
        return None

    def _ask_beside_gc(self, at: View, blobs: list[Blob]) -> dict[str, bool]:
        """That content is there proves nothing while `gc` may be about to delete it: see freeing.py."""
        reading = spawn(self._condemned.hashes_at, at)
        has = self._ask(at.revision, blobs)
        if doomed := [blob for blob in blobs if blob.sha256 in reading.result()]:
            self._connection.say(
                f"waiting for `uploader gc`, which may be deleting the content of {doomed[0].path}"
            )
            self._condemned.outwait(at.destination, {blob.sha256 for blob in doomed})
            has |= self._ask(at.revision, doomed)
        return has

    def _ask(self, revision: str, blobs: list[Blob]) -> dict[str, bool]:
        """Content counts as lost, and as stored again, only by a read of its first byte."""
        offered = self.offers(blobs)

        def is_there(blob: Blob) -> bool:
            return self._can_read(revision, blob, is_denied=offered.get(blob.sha256) is False)

        doubtful = [blob for blob in blobs if not offered.get(blob.sha256) or self.was_lost(blob)]
        has = dict.fromkeys((blob.sha256 for blob in blobs), True)
        has.update(zip((blob.sha256 for blob in doubtful), in_parallel(is_there, doubtful), strict=True))
        return has

    def _can_read(self, revision: str, blob: Blob, *, is_denied: bool) -> bool:
        """A refused read is tried again, unless the LFS server has denied the content too."""
        doing, unless = (
            f"looking for the content of {blob.path} in {self._repo.id}",
            Kind.WITHHELD if is_denied else None,
        )
        try:
            first_byte = self._connection.call(
                doing, "read", self._repo, revision, blob.path, (0, 1), unless=unless
            )
        except HubFailure as failure:
            if failure.kind not in (Kind.WITHHELD, Kind.CONTENT_GONE):
                raise
            return False
        return bool(first_byte) or not blob.size
