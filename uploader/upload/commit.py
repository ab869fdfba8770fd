"""One try at one commit: its record, the look before it, and the proof after it.

`CommitAttempt.prove` is where a file that was sent becomes verified.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

from uploader.disk.sources import HubFile, Source, Upload, WholeFile
from uploader.formats.blobs import Blob
from uploader.formats.merge import merged
from uploader.formats.record import Entry, Record
from uploader.hub.client import Prepared
from uploader.hub.compare import Comparer
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.lookup import Lookup
from uploader.hub.messages import CommitRequest
from uploader.paths import from_os
from uploader.problems import ExitCode, Problem
from uploader.remote.records import NewRecord, RecordFile
from uploader.remote.round import RemoteRound
from uploader.round.fates import Fates
from uploader.text import counted
from uploader.threads import spawn
from uploader.upload.changes import Change
from uploader.upload.queue import Batch


class CommitAttempt:
    """Starts to transfer its batch at once. `absorbed` records are merged into the new one."""

    def __init__(
        self,
        remote: RemoteRound,
        batch: Batch,
        notes: Record,
        absorbed: list[RecordFile],
        scratch: Path,
    ) -> None:
        self.batch, self.repo, self.absorbed = batch, batch.state.repo, absorbed
        self.was_sent = False
        self.has_looked = threading.Event()
        self.uploads = [change.upload for change in batch.changes if change.upload]
        self.deletes = [path for change in batch.changes for path in change.stale_in(self.repo)]
        self.added: list[str] = []
        self._remote, self._hub, self._scratch = remote, remote.hub, scratch
        self._comparer = Comparer(remote.hub)
        self._downloaded: dict[Blob, WholeFile] = {}
        self._record: NewRecord | None = None
        self.prepared: Future[Prepared] = spawn(self._prepare, notes)

    @property
    def net_added(self) -> int:
        return len(self.added) - len(self.deletes)

    def entries_of(self, change: Change, revision: str = "") -> list[Entry]:
        """Its entries, placed in this repo."""
        if not change.upload:
            return change.entries
        return [entry.at(self.repo, revision) for entry in change.entries]

    def source_of(self, change: Change) -> Source | None:
        """Where the change's bytes were read from in this attempt."""
        return change.upload and self._downloaded.get(change.upload.blob, change.upload.source)

    def may_have_landed(self, failure: HubFailure) -> bool:
        return self.was_sent and failure.kind in (Kind.TRANSIENT, Kind.SLOW)

    def transferred(self) -> set[str]:
        """The files that have reached LFS storage. Waits for the transfer, and raises its failure."""
        lfs_paths = self.prepared.result().lfs_paths
        return {
            change.upload.blob.path
            for change in self.batch.changes
            if change.upload and change.upload.blob.path in lfs_paths
        }

    def abandon(self) -> None:
        def drop() -> None:
            if not self.prepared.exception():
                self._hub.drop(self.prepared.result())

        spawn(drop)

    def look_before(self) -> tuple[list[Change], list[str]]:
        """What others did meanwhile: changes whose path now has other bytes, and deletes that are moot."""
        found = self._hub.paths(
            self.repo, "main", [*(upload.blob.path for upload in self.uploads), *self.deletes]
        )
        self.has_looked.set()
        self.added = [upload.blob.path for upload in self.uploads if upload.blob.path not in found]
        guarded = (
            (change, change.upload)
            for change in self.batch.changes
            if change.upload
            and not change.is_forced
            and found.get(change.upload.blob.path) not in change.replaced
        )
        taken = [
            change
            for change, upload in guarded
            if upload.blob.path in found and not self._comparer.finds(self.repo, "main", found, upload)
        ]
        return taken, [path for path in self.deletes if not isinstance(found.get(path), Blob)]

    def send(self) -> str:
        self.was_sent = True
        return self._hub.send(self.prepared.result())

    def find_landed(self) -> str | None:
        """The pointers of content that is sent again were there all along, so they show nothing."""
        if any(self._hub.storage.was_lost(self.repo, upload.blob) for upload in self.uploads):
            return None
        return self._comparer.find_landed(self.repo, self.uploads, self.deletes)

    def await_landing(self, wait: Callable[[], None]) -> str | None:
        return self._comparer.await_landing(self.repo, self.uploads, self.deletes, wait)

    def note_record(self, commit: str, *, is_own: bool) -> None:
        if self._record:
            self._remote.records.note_commit(self.repo, commit, self._record, self.absorbed, is_own=is_own)

    def prove(self, commit: str, fates: Fates) -> list[list[Entry]]:
        """Find each file of the batch at the commit, and return the entries of the changes that are there.

        A file is verified only if its record was found too.
        """
        unproven, proven = self._unproven(commit), []
        for change in self.batch.changes:
            if change in unproven:
                message = (
                    f"commit {commit} of {self.repo.id} was accepted, but does not hold {unproven[change]} "
                    "as it was sent. Run the same command again."
                )
                for entry in change.entries:
                    fates.fail(entry.path, Problem("not-on-hub", message, ExitCode.HUB_MISMATCH))
            elif entries := self.entries_of(change, commit):
                proven.append(entries)
                if change.upload:
                    fates.note_sent(entries)
                if self._record:
                    for entry in entries:
                        fates.verified(entry)
        return proven

    def _unproven(self, commit: str) -> dict[Change, str]:
        """The changes that the commit does not hold, each with the path that is not as it should be."""
        # A split file is proven with its list, also the parts that earlier commits brought.
        parts = {
            change: change.entries[0].parts
            for change in self.batch.changes
            if change.upload and change.entries
        }
        wanted = {
            part.path: Upload(part, HubFile(self.repo, commit)) for some in parts.values() for part in some
        }
        wanted |= {upload.blob.path: upload for upload in self.uploads}
        lookup = Lookup(self._hub, self.repo, commit, self._remote.cache)
        # With the earlier share of a folder that was cut, the answers for all of it are remembered.
        earlier = (
            change.upload for group, _ in self.batch.shares if group.is_cut for change in group.settled
        )
        lookup.look_at_new_commit(sorted({*wanted, *(upload.blob.path for upload in earlier if upload)}))
        absent = {
            path
            for path, upload in wanted.items()
            if not self._comparer.finds(self.repo, commit, lookup.found, upload)
        }
        listed = filter(None, map(lookup.file, wanted))
        absent.update(blob.path for blob in self._hub.storage.lost(self.repo, commit, listed, anew=True))
        record = [self._record.blob] if self._record else []
        unproven = {}
        for change in self.batch.changes if absent else ():
            needed = (*([change.upload.blob] if change.upload else []), *parts.get(change, ()), *record)
            if path := next((blob.path for blob in needed if blob.path in absent), None):
                unproven[change] = path
        return unproven

    def _prepare(self, notes: Record) -> Prepared:
        entries = [entry for change in self.batch.changes for entry in self.entries_of(change)]
        remarks = [change.remarks for change in self.batch.changes if change.remarks]
        self.uploads = [self._on_disk(upload) for upload in self.uploads]
        if self.batch.with_record and (entries or remarks):
            self._add_record(replace(merged([notes, *remarks]), entries=entries))
        files = counted(len(entries), "file") if entries else "bookkeeping"
        return self._hub.prepare(
            CommitRequest(self.repo, f"{self._remote.name}: {files}", self.uploads, self.deletes)
        )

    def _add_record(self, record: Record) -> None:
        self._record = self._remote.records.compose(self.repo, record, self.absorbed)
        blob = self._record.blob
        self.uploads.append(Upload(blob, self._record.content))
        self.deletes += [file.blob.path for file in self.absorbed if file.blob.path != blob.path]

    def _on_disk(self, upload: Upload) -> Upload:
        if not isinstance(upload.source, HubFile):
            return upload
        local = self._scratch / upload.blob.sha256
        try:
            os.makedirs(self._scratch, exist_ok=True)
        except OSError as error:
            raise HubFailure(Kind.LOCAL_WRITE, f"cannot create {self._scratch} ({error.strerror})") from error
        self._hub.download(upload.source.repo, upload.source.revision, upload.blob, str(local))
        self._downloaded[upload.blob] = WholeFile(from_os(str(local)))
        return upload._replace(source=self._downloaded[upload.blob])
