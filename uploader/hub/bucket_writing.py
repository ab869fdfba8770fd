"""Makes a commit in a bucket, which has no commits: a batch may fail in part, and the last writer wins.

Order stands in for atomicity. The files and their record share a batch, which a crash cannot divide, and
deletions follow once all of that is listed. Intents stand in for a parent:

1. The writer adds a file that says what it will do to which paths, and lists the others' intents.
2. If one of those wants something else of a path, it takes its own away, and tries again later.
3. It looks whether its premise holds, writes, and takes its intent away.

Of two writers, at least one sees the other's intent or its files. An intent lapses, in case its writer died.
"""

import time
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from uploader.disk.sources import Upload
from uploader.formats.blobs import Blob
from uploader.formats.intent import DELETED, INTENTS_FOLDER, KEPT, clash, encode_intent, new_intent_path
from uploader.formats.record import RECORD_NAME
from uploader.hub.connection import Connection
from uploader.hub.destination import latest
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.messages import CommitRequest
from uploader.paths import name_of
from uploader.text import counted
from uploader.threads import in_parallel

if TYPE_CHECKING:
    from uploader.hub.bucket import BucketDestination

# A batch starts this long after its intent at the latest, and is given so long to answer.
INTENT_HOLDS_SECONDS = 45.0
BATCH_SECONDS = 45.0
LAPSES_AFTER_SECONDS = 120.0
# A path that has failed so often is given up, so that the others can land.
_MOST_FAILURES = 4


@dataclass
class StagedWrite:
    """The uploads of the request, and its `intent`, are transferred and have their Xet hashes."""

    request: CommitRequest
    intent: Upload | None
    lfs_paths: frozenset[str]

    def drop(self) -> None:
        """The Hub discards content that no file names."""


def intents_of(request: CommitRequest) -> list[Upload]:
    """None where no other writer can want its paths."""
    if not request.premise.files:
        return []
    content = encode_intent(_fates(request))
    return [Upload(Blob.of(new_intent_path(), content), content)]


def _fates(request: CommitRequest) -> dict[str, str]:
    changed = dict.fromkeys(request.deletes, DELETED)
    changed |= {upload.blob.path: upload.blob.sha256 for upload in request.uploads}
    return {path: changed.get(path, KEPT) for path in request.premise.files}


class BucketWriter:
    def __init__(self, bucket: "BucketDestination", connection: Connection) -> None:
        self._bucket, self._connection, self._now = bucket, connection, latest(bucket)
        self._failures: Counter[str] = Counter()
        # Own intents that outlived their try, since one of its batches may still have been under way.
        self._left: set[str] = set()
        self._is_in_doubt = False

    def write(self, staged: StagedWrite) -> None:
        if not staged.intent:
            self._write(staged.request, set(), None)
            return
        own, latest_start = staged.intent.blob, time.time() + INTENT_HOLDS_SECONDS
        self._left.add(own.path)
        self._is_in_doubt = False
        try:
            if failed := self._batch([own], [], latest_start):
                raise self._failure_of(failed, may_give_up=False)
            lapsed = self._require_no_rival(own, _fates(staged.request))
            self._write(staged.request, self._require_premise(staged.request), latest_start)
        except HubFailure as failure:
            if not self._is_in_doubt and failure.kind not in (Kind.STOPPED, Kind.GAVE_UP):
                self._withdraw([own.path])
            raise
        self._withdraw([*self._left, *lapsed])

    def _require_no_rival(self, own: Blob, fates: dict[str, str]) -> list[str]:
        """Returns the intents that have lapsed."""
        written_at = {blob.path: at for blob, at in self._bucket.dated(INTENTS_FOLDER).items()}
        if not (now := written_at.get(own.path)):
            raise HubFailure(
                Kind.CONTENDED, f"{self._bucket.repo.id} does not list yet what it has just taken"
            )
        others = written_at.keys() - self._left
        lapsed = [path for path in others if now - (written_at[path] or now) > LAPSES_AFTER_SECONDS]
        for content in filter(None, in_parallel(self._read_intent, sorted(others.difference(lapsed)))):
            if path := clash(fates, content):
                raise HubFailure(
                    Kind.CONTENDED, f"another writer is at work on {path} in {self._bucket.repo.id}"
                )
        return lapsed

    def _read_intent(self, path: str) -> bytes | None:
        """None if its writer is done."""
        try:
            return self._now.read(path)
        except HubFailure as failure:
            if failure.kind not in (Kind.NO_ENTRY, Kind.CONTENT_GONE):
                raise
            return None

    def _require_premise(self, request: CommitRequest) -> set[str]:
        """Returns the paths at which other bytes are to be replaced."""
        brought = {upload.blob.path: upload.blob for upload in request.uploads}
        found, replaced = self._now.stat([*request.premise.files]), set()
        for path, fate in _fates(request).items():
            present = found.get(path)
            if isinstance(present, Blob):
                if path in brought and present.same_bytes(brought[path]):
                    continue
                holds = any(map(present.same_bytes, request.premise.files[path]))
                replaced.add(path)
            else:
                holds = fate != KEPT
            if not holds:
                raise HubFailure(
                    Kind.CONTENDED, f"another writer has changed {path} in {self._bucket.repo.id}"
                )
        for folder, known in request.premise.folders.items():
            news = {each.path for each in self._now.list(folder)}.difference(known, brought)
            if any(RECORD_NAME.fullmatch(name_of(path)) for path in news):
                raise HubFailure(
                    Kind.CONTENDED, f"another writer has added to {folder}/ in {self._bucket.repo.id}"
                )
        return replaced

    def _write(self, request: CommitRequest, replaced: set[str], latest_start: float | None) -> None:
        blobs = [upload.blob for upload in request.uploads]
        if failed := self._batch(blobs, [], latest_start):
            # The record would claim what is not there. It has to stay if a file that it replaces is gone.
            if (
                blobs[-1].path not in failed
                and RECORD_NAME.fullmatch(name_of(blobs[-1].path))
                and replaced <= failed.keys()
            ):
                self._batch([], [blobs[-1].path], None)
            raise self._failure_of(failed)
        if not request.deletes:
            return
        found = self._now.stat([blob.path for blob in blobs])
        for blob in blobs:
            if not isinstance(listed := found.get(blob.path), Blob) or not listed.same_bytes(blob):
                raise HubFailure(
                    Kind.TRANSIENT, f"{self._bucket.repo.id} took {blob.path}, but does not list it"
                )
        if failed := self._batch([], request.deletes, latest_start):
            raise self._failure_of(failed, may_give_up=False)

    def _withdraw(self, paths: list[str]) -> None:
        """An intent that stays only makes a rival wait until it lapses."""
        try:
            self._left -= set(paths) - self._batch([], paths, None).keys()
        except HubFailure as failure:
            if failure.kind is Kind.STOPPED:
                raise
            self._connection.say(f"{failure}; a note to other writers stays in {INTENTS_FOLDER}/")

    def _batch(self, adds: list[Blob], deletes: list[str], latest_start: float | None) -> dict[str, str]:
        """Returns the error of each path that has failed."""
        if not adds and not deletes:
            return {}
        bucket, timeout = self._bucket.repo, BATCH_SECONDS if latest_start else None
        try:
            return dict(
                self._connection.once(
                    f"writing to {bucket.id}", "bucket_batch", bucket, adds, deletes, latest_start, timeout
                )
            )
        except HubFailure as failure:
            self._is_in_doubt |= failure.kind in (Kind.TRANSIENT, Kind.SLOW)
            raise

    def _failure_of(self, failed: dict[str, str], *, may_give_up: bool = True) -> HubFailure:
        self._failures.update(failed.keys())
        doing, first = f"writing to {self._bucket.repo.id}", min(failed)
        if hopeless := [path for path in failed if may_give_up and self._failures[path] >= _MOST_FAILURES]:
            return HubFailure(
                Kind.BAD_FILE, "; ".join(f"{path}: {failed[path]}" for path in hopeless), doing=doing
            )
        text = f"{counted(len(failed), 'operation')} of the batch failed, such as {first}: {failed[first]}"
        return HubFailure(Kind.TRANSIENT, text, doing=doing)
