"""Tells whether a listed file has the expected bytes.

A repo gives a SHA-256 for an LFS file and a git hash for any other. Where that is not the kind of hash
that we have, the file is hashed anew or downloaded: "could not compare" is never an answer.
"""

import hashlib
from collections.abc import Mapping

from uploader.disk.sources import HubFile, Source, SourceChanged, Upload, content_of
from uploader.formats.blobs import Blob
from uploader.hub.destination import Listed, View


class Comparer:
    def __init__(self, view: View) -> None:
        self._view = view
        self._downloaded: dict[Blob, str] = {}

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
        if content_id not in self._downloaded:
            content = _local_content(wanted, source)
            if content is not None and wanted.describes(content):
                return found.describes(content)
            self._downloaded[content_id] = hashlib.sha256(self._view.read_checked(found)).hexdigest()
        return self._downloaded[content_id] == wanted.sha256

    def finds(self, found: Mapping[str, Listed], upload: Upload) -> bool:
        return self.same(found.get(upload.blob.path), upload.blob, upload.source)


def _local_content(wanted: Blob, source: Source | None) -> bytes | None:
    if source is None or isinstance(source, HubFile):
        return None
    try:
        return content_of(Upload(wanted, source))
    except SourceChanged:
        return None  # The download settles it; the last walk reports the change.
