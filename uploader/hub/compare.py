"""Tells whether a listed file has the expected bytes.

A repo gives a SHA-256 for an LFS file and a git hash for any other, and a bucket a Xet hash. Where that is
not the kind that we have, the file is hashed anew or downloaded: "could not compare" is never an answer.
"""

import hashlib
from collections.abc import Mapping
from contextlib import suppress

from uploader.disk.sources import HubFile, Source, SourceChanged, Upload
from uploader.formats.blobs import Blob
from uploader.hub.destination import Listed, View

_READ_AT_ONCE_BYTES = 2**25


class Comparer:
    def __init__(self, view: View) -> None:
        self._view = view
        self._sha256: dict[Blob, str] = {}

    def same(self, found: Listed | None, wanted: Blob, source: Source | None = None) -> bool:
        """With no kind of hash in common, hash the source in the Hub's way, or else download the file."""
        if not isinstance(found, Blob):
            return False
        verdict = found.same_bytes(wanted, self._view.destination.traits.hashes)
        if verdict is not None:
            return verdict
        if not wanted.sha256:
            return False
        content_id = found._replace(path="")
        if content_id not in self._sha256:
            if source is not None and not isinstance(source, HubFile):
                # If it has changed, the download settles it, and the last walk reports the change.
                with suppress(SourceChanged):
                    return self._view.destination.describes(found, Upload(wanted, source))
            self._sha256[content_id] = self._downloaded(found)
        return self._sha256[content_id] == wanted.sha256

    def finds(self, found: Mapping[str, Listed], upload: Upload) -> bool:
        return self.same(found.get(upload.blob.path), upload.blob, upload.source)

    def _downloaded(self, found: Blob) -> str:
        if found.size <= _READ_AT_ONCE_BYTES:
            return hashlib.sha256(self._view.read_checked(found)).hexdigest()
        hasher = hashlib.sha256()
        for offset in range(0, found.size, _READ_AT_ONCE_BYTES):
            hasher.update(self._view.read(found.path, (offset, _READ_AT_ONCE_BYTES)))
        return hasher.hexdigest()
