"""Tells whether a file on the Hub has the expected bytes, and so whether a commit has landed.

The Hub gives a SHA-256 for an LFS file and a git hash for any other. Where that is not the kind of hash
that we have, the file is hashed anew or downloaded: "could not compare" is never an answer.
"""

import hashlib
from collections.abc import Callable, Mapping

from uploader.disk.sources import HubFile, Source, SourceChanged, Upload, content_of
from uploader.formats.blobs import Blob, Repo
from uploader.hub.client import Hub
from uploader.hub.messages import Folder


class Comparer:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._sha256_of_git: dict[str, str] = {}

    def same(
        self, repo: Repo, revision: str, found: Blob, wanted: Blob, source: Source | None = None
    ) -> bool:
        """With no kind of hash in common, hash the source in the Hub's way, or else download the file."""
        if (verdict := found.same_bytes(wanted)) is not None:
            return verdict
        if not wanted.sha256:
            return False
        if found.git not in self._sha256_of_git:
            content = _local_content(wanted, source)
            if content is not None and wanted.describes(content):
                return found.describes(content)
            downloaded = self._hub.read_checked(repo, revision, found)
            self._sha256_of_git[found.git] = hashlib.sha256(downloaded).hexdigest()
        return self._sha256_of_git[found.git] == wanted.sha256

    def finds(self, repo: Repo, revision: str, found: Mapping[str, Blob | Folder], upload: Upload) -> bool:
        blob = found.get(upload.blob.path)
        return isinstance(blob, Blob) and self.same(repo, revision, blob, upload.blob, upload.source)

    def find_landed(self, repo: Repo, uploads: list[Upload], deletes: list[str]) -> str | None:
        """After an unknown outcome: the head, if it shows all that a commit was to do."""
        if (head := self._hub.head(repo)) is None:
            return None
        found = self._hub.paths(repo, head.commit, [*(upload.blob.path for upload in uploads), *deletes])
        is_done = all(self.finds(repo, head.commit, found, upload) for upload in uploads)
        return head.commit if is_done and found.keys().isdisjoint(deletes) else None

    def await_landing(
        self, repo: Repo, uploads: list[Upload], deletes: list[str], wait: Callable[[], None]
    ) -> str | None:
        """Read before writing again: at once, and once more after the wait, for a commit that was slow."""
        if commit := self.find_landed(repo, uploads, deletes):
            return commit
        wait()
        return self.find_landed(repo, uploads, deletes)


def _local_content(wanted: Blob, source: Source | None) -> bytes | None:
    if source is None or isinstance(source, HubFile):
        return None
    try:
        return content_of(Upload(wanted, source))
    except SourceChanged:
        return None  # The download settles it; the last walk reports the change.
