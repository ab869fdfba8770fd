"""A bucket on the Hub, as a `Destination`. bucket_writing.py has the order in which a commit reaches it."""

import threading
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import compress, islice

from uploader import limits
from uploader.disk.sources import SourceChanged, Upload, checked_content
from uploader.formats.blobs import Blob, Repo
from uploader.hub.bucket_writing import BucketWriter, StagedWrite, intents_of
from uploader.hub.connection import Connection
from uploader.hub.destination import Listed, Staged, StorageTraits, View
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.hosted import Hosted
from uploader.hub.messages import CommitRequest, Folder, Page
from uploader.lists import chunks
from uploader.paths import common_path, folder_of, join, with_ancestors
from uploader.threads import in_parallel

_PATHS_PER_REQUEST = 1000
# More folders than these may be found sooner in a listing than by a request for each.
_FOLDERS_TO_PROBE = 16
_HASHES_REMEMBERED = 8 * limits.COMMIT_OPERATIONS


class BucketDestination(Hosted):
    traits = StorageTraits(hashes=("native",), has_history=False, has_folders=False)

    def __init__(
        self, connection: Connection, endpoint: str, repo: Repo, patience: float | None = None
    ) -> None:
        super().__init__(connection, endpoint, repo, patience)
        self.has_tree_ids: bool | None = False
        self._writer = BucketWriter(self, connection)
        # By SHA-256, the Xet hash of what has lately been transferred.
        self._transferred: dict[str, str] = {}
        self._lock = threading.Lock()

    def look(self) -> View | None:
        try:
            return super().look()
        except HubFailure as failure:
            if failure.kind is not Kind.NO_ROUTE:
                raise
            raise HubFailure(
                Kind.NO_BUCKETS, f"this Hub has no buckets ({failure.text}). Check HF_ENDPOINT"
            ) from failure

    def require_xet(self) -> None:
        """Content reaches a bucket in no other way."""
        if not self._connection.is_xet_allowed:
            raise HubFailure(Kind.NO_BUCKETS, "buckets need Xet, and HF_HUB_DISABLE_XET is set. Unset it")
        self._call("loading Xet", "require_xet")

    def stat(self, at: View, paths: Sequence[str]) -> dict[str, Listed]:
        def ask(some: Sequence[str]) -> Sequence[Listed]:
            return [*self._call(f"reading {self.repo.id}", "bucket_files", self.repo, [*some])]

        answers = in_parallel(ask, [*chunks(paths, _PATHS_PER_REQUEST)], threads=12)
        return {found.path: found for answer in answers for found in answer}

    def folders_among(self, at: View, paths: Collection[str]) -> set[str]:
        """Only a listing shows a folder. One of all gets no more requests than a probe of each would."""
        found, unknown = set(), sorted(paths)
        if len(unknown) > _FOLDERS_TO_PROBE:
            for page in islice(self._pages(common_path(map(folder_of, unknown))), len(unknown)):
                found |= with_ancestors({folder_of(entry.path) for entry in page.entries})
                if not page.cursor:
                    return found.intersection(paths)
            unknown = [path for path in unknown if path not in found]

        def has_a_file(folder: str) -> bool:
            return any(page.entries for page in self._pages(folder, limit=1))

        found.update(compress(unknown, in_parallel(has_a_file, unknown, threads=12)))
        return found.intersection(paths)

    def list(self, at: View, folder: str, *, recursive: bool = False) -> Iterator[Listed]:
        """Only the top level is left to the Hub to sort into folders, since all below it may be millions."""
        folders = set()
        for page in self._pages(folder, recursive=recursive or bool(folder)):
            for entry in page.entries:
                name, slash, _ = entry.path.removeprefix(folder and folder + "/").partition("/")
                if recursive or not slash:
                    yield entry
                elif name not in folders:
                    folders.add(name)
                    yield Folder(join(folder, name), "")

    def dated(self, folder: str) -> dict[Blob, float | None]:
        """All files below it, each with the time at which it was written."""
        return {
            entry: page.written_at.get(entry.path)
            for page in self._pages(folder)
            for entry in page.entries
            if isinstance(entry, Blob)
        }

    def stored_bytes(self) -> int:
        """The Hub's own count, which may lag."""
        return int(self._call(f"looking at {self.repo.id}", "bucket_size", self.repo))

    def describes(self, listed: Blob, upload: Upload) -> bool:
        if listed.sha256:
            return listed.describes(checked_content(upload))
        if known := self._transferred.get(upload.blob.sha256):
            return known == listed.native
        try:
            return bool(self._call(f"hashing {listed.path}", "xet_hash", upload) == listed.native)
        except HubFailure as failure:
            if failure.kind is not Kind.LOCAL_FILES:
                raise
            raise SourceChanged(failure.local_errors) from failure

    def added_by(self, at: View, paths: Sequence[str]) -> dict[str, str]:
        return dict.fromkeys(paths, "")

    def lost(self, at: View, blobs: Iterable[Blob], *, anew: bool = False) -> set[Blob]:
        """Content goes only with its file."""
        return set()

    def was_lost(self, blob: Blob) -> bool:
        return False

    def forget_contents(self) -> None:
        """No answers are kept."""

    def with_hashes(self, uploads: Sequence[Upload]) -> Sequence[Upload]:
        with self._lock:
            known = {each.blob.sha256: self._transferred.get(each.blob.sha256, "") for each in uploads}
        if new := {each.blob.sha256: each for each in uploads if not known[each.blob.sha256]}:
            self.require_xet()
            doing, worker = f"uploading to {self.repo.id}", self._connection.worker()
            known |= self._connection.once(
                doing, "transfer_to_bucket", self.repo, [*new.values()], worker=worker
            )
            with self._lock:
                self._transferred |= known
                for oldest in [*self._transferred][:-_HASHES_REMEMBERED]:
                    del self._transferred[oldest]
        return [each._replace(blob=each.blob._replace(native=known[each.blob.sha256])) for each in uploads]

    def stage(self, request: CommitRequest) -> StagedWrite:
        intents = intents_of(request)
        hashed = self.with_hashes([*intents, *request.uploads])
        intent = hashed[0] if intents else None
        large = frozenset(upload.blob.path for upload in request.uploads if upload.is_lfs)
        return StagedWrite(request._replace(uploads=[*hashed[len(intents) :]]), intent, large)

    def publish(self, staged: Staged) -> View:
        assert isinstance(staged, StagedWrite)
        try:
            self._writer.write(staged)
        except HubFailure as failure:
            if failure.kind is not Kind.CONTENDED:
                # The Hub may have dropped content that no file named.
                with self._lock:
                    self._transferred.clear()
            raise
        return View(self, self.repo, uuid.uuid4().hex)

    def copy(self, blobs: Sequence[Blob]) -> None:
        """Give new paths to content that the bucket has, with no transfer."""
        budget = self.new_budget()
        for some in chunks(blobs, limits.COMMIT_OPERATIONS):
            request = CommitRequest(self.repo, "copy", [Upload(blob, b"") for blob in some], [])
            while True:
                try:
                    self._writer.write(StagedWrite(request, None, frozenset()))
                    break
                except HubFailure as failure:
                    budget.wait_out(failure)

    def _pages(
        self, folder: str, *, recursive: bool = True, limit: int = _PATHS_PER_REQUEST
    ) -> Iterator[Page]:
        doing, prefix, cursor = f"listing {self.repo.id}/{folder}", folder and folder + "/", None
        while True:
            try:
                page: Page = self._call(doing, "bucket_page", self.repo, prefix, recursive, limit, cursor)
            except HubFailure as failure:
                if failure.kind is not Kind.NO_ENTRY or cursor:
                    raise
                return
            yield page
            if not (cursor := page.cursor):
                return
