"""The one reader: it brings recorded files back, out of packs and parts too, and checks every hash.

`fetch`, `unpack`, `--resume` and `verify --deep` use it directly, and all other reading through cached.py.

A file is unavailable only if the Hub says so to a caller who could have seen it. Any other failure to look
is reported as what it is.
"""

import hashlib
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from uploader.disk.lock import FrozenHolder
from uploader.errors import UploaderError
from uploader.formats.blobs import Repo
from uploader.formats.pack import DamagedPack, unpack_line
from uploader.formats.record import Entry, Span
from uploader.hub.client import Hub
from uploader.hub.failures import NOT_FOUND, HubFailure, Kind
from uploader.problems import ExitCode, Problem
from uploader.progress import Progress
from uploader.reading.download import CONNECTIONS, SMALL_FILE_BYTES, download, is_as_listed
from uploader.reading.target import Refusal, TargetBatch, TargetFolder
from uploader.threads import in_parallel

R = TypeVar("R")

# Lines this close together cost less in one request than in two.
_GAP_BYTES = 2**18
# More would only wait for the interpreter and the folder, and then all ask for their next shards at once.
_UNPACKERS = 2
_BATCH_FILES = 500
_BATCH_BYTES = 2**24
_OTHER_CONTENT = "its content does not match its hash"


# Gives the present place of each of these files that the head still has.
FindAtHead = Callable[[list[Entry]], list[Entry]]


class Unavailable(Exception):
    """The Hub does not give the recorded bytes."""


@dataclass
class Restored:
    written: list[Entry] = field(default_factory=list)
    present: list[Entry] = field(default_factory=list)
    unavailable: dict[str, Problem] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    def require_all(self) -> None:
        found = [*self.problems, *self.unavailable.values()]
        if errors := [problem for problem in found if not problem.is_warning]:
            raise UploaderError.of(*errors)


class _Stretch(NamedTuple):
    """Neighbours in a shard, which one request for `span` brings."""

    span: Span
    members: list[tuple[Entry, Span]]


class Reader:
    """It reads a file where its entry says, and else asks `at_head`: history may have been squashed."""

    def __init__(self, hub: Hub, progress: Progress, at_head: FindAtHead = lambda entries: []) -> None:
        self.restored = Restored()
        self._at_head = at_head
        self._hub, self._progress = hub, progress
        self._connections = threading.Semaphore(CONNECTIONS)
        self._unpackers = threading.Semaphore(_UNPACKERS)

    def restore(self, entries: list[Entry], destination: TargetFolder) -> None:
        destination.is_as_listed = self.is_as_listed
        self._progress.stage("downloading", len(entries), sum(entry.size for entry in entries))
        lacking = in_parallel(partial(self._lacking, destination), list(_batches(entries)))
        written_before = len(self.restored.written)
        try:
            wanted = [entry for batch in lacking for entry in batch]
            self._bring(wanted, destination, keep=True)
            self._bring(self._moved(wanted), destination, keep=True)
        finally:
            destination.tidy()
        if len(self.restored.written) > written_before:
            destination.date_folders((*self.restored.written, *self.restored.present))
        if destination.unset:
            self._progress.say(
                f"cannot set the times or executable bits of restored files ({destination.unset})"
            )

    def is_as_listed(self, entry: Entry, local: Path) -> bool:
        return is_as_listed(self._hub.destination(entry.repo), entry, local)

    def check(self, entries: list[Entry]) -> list[Problem]:
        """Download and hash, keeping nothing."""
        self._progress.stage("downloading", len(entries), sum(entry.size for entry in entries))
        # After a failure other downloads may still be writing, which must not hide its cause.
        with tempfile.TemporaryDirectory(prefix="uploader-", ignore_cleanup_errors=True) as scratch:
            self._bring(entries, TargetFolder(Path(scratch), overwrite=False), keep=False)
        return [*self.restored.problems, *self.restored.unavailable.values()]

    def read(self, entry: Entry) -> bytes | None:
        """None if it cannot be had; `restored` then says why."""
        content = self._read(entry)
        for moved in self._moved([entry]):
            content = self._read(moved)
        return content

    def _moved(self, entries: list[Entry]) -> list[Entry]:
        """Those that were unavailable and get a second try, in their new places."""
        unavailable = [entry for entry in entries if entry.path in self.restored.unavailable]
        moved = self._at_head(unavailable) if unavailable else []
        for entry in moved:
            del self.restored.unavailable[entry.path]
        return moved

    def _read(self, entry: Entry) -> bytes | None:
        read = self._hub.as_recorded(entry).read

        def content() -> bytes:
            if entry.span:
                return _member(entry, read(entry.path_in_repo, entry.span))
            whole = b"".join(in_parallel(read, [blob.path for blob in entry.parts or entry.blobs]))
            if hashlib.sha256(whole).hexdigest() != entry.sha256:
                raise Unavailable(_OTHER_CONTENT)
            return whole

        return self._guarded(entry, content)

    def _lacking(self, destination: TargetFolder, entries: list[Entry]) -> list[Entry]:
        lacking = []
        with destination.batch() as batch:
            for entry in entries:
                if lacks := self._guarded(entry, partial(batch.lacks, entry)):
                    lacking.append(entry)
                elif lacks is False:
                    self.restored.present.append(entry)
                    self._progress.advance(entry.size, 1)
        return lacking

    def _bring(self, entries: list[Entry], destination: TargetFolder, *, keep: bool) -> None:
        """Each thread takes a file or a stretch of a shard, so some arrive while others are written.

        Large files have threads of their own, which keep the link busy while small ones wait for replies.
        """
        is_over = threading.Event()

        def bring(wanted: Entry | _Stretch) -> None:
            if is_over.is_set():
                return
            if isinstance(wanted, _Stretch):
                self._unpack(wanted, destination, keep)
            else:
                self._guarded(wanted, partial(self._download, wanted, destination, keep))
                self._progress.advance(wanted.size, 1)

        unpacked = [entry for entry in entries if not entry.span]
        large: list[Entry | _Stretch] = [entry for entry in unpacked if entry.size > SMALL_FILE_BYTES]
        small: list[Entry | _Stretch] = [entry for entry in unpacked if entry.size <= SMALL_FILE_BYTES]
        large.extend(_stretches(entries))
        try:
            in_parallel(partial(in_parallel, bring), [lane for lane in (large, small) if lane])
        finally:
            is_over.set()

    def _unpack(self, stretch: _Stretch, destination: TargetFolder, keep: bool) -> None:
        first, *others = (entry for entry, _ in stretch.members)
        read = partial(self._hub.as_recorded(first).read, first.path_in_repo, stretch.span)
        if (lines := self._guarded(first, read, also=others)) is None:
            return

        def unpack(batch: TargetBatch, entry: Entry, span: Span) -> None:
            start = span.offset - stretch.span.offset
            content = _member(entry, lines[start : start + span.length])
            if keep:
                batch.write(entry, content)
                self.restored.written.append(entry)

        with self._unpackers, destination.batch() as batch:
            for entry, span in stretch.members:
                self._guarded(entry, partial(unpack, batch, entry, span))
                self._progress.advance(entry.size, 1)

    def _download(self, entry: Entry, destination: TargetFolder, keep: bool) -> None:
        waits: list[str] = []

        def on_wait() -> None:
            waits.append(entry.path)
            self._progress.say(f"waiting for another download of {entry.path}")

        with destination.batch() as batch, batch.resume(entry, on_wait) as file:
            if waits and keep and not destination.lacks(entry):
                file.remove()
                self.restored.present.append(entry)
            elif not download(self._hub.as_recorded(entry), entry, file, self._connections):
                raise Unavailable(_OTHER_CONTENT)
            elif keep:
                file.finish()
                batch.publish(entry, file.path.name)
                self.restored.written.append(entry)
            else:
                file.remove()

    def _guarded(self, entry: Entry, work: Callable[[], R], also: Sequence[Entry] = ()) -> R | None:
        """One file's failure is noted, and does not stop the others. It may `also` be that of some more."""
        try:
            if not _is_valid(entry):
                raise Unavailable("its record is not valid")
            return work()
        except (Refusal, FrozenHolder, OSError, Unavailable, DamagedPack, HubFailure) as error:
            problem = self._problem(entry, error)
        for path in (failed.path for failed in (entry, *also)):
            if problem.kind == "not-on-hub":
                self.restored.unavailable[path] = replace(problem, path=path)
            else:
                self.restored.problems.append(replace(problem, path=path))
        return None

    def _problem(self, entry: Entry, error: Exception) -> Problem:
        """Raises what would stop every other file too."""
        if isinstance(error, Refusal):
            return error.problem
        if isinstance(error, FrozenHolder):
            return error.problem("its download")
        if isinstance(error, OSError):
            message = f"cannot be written ({error}). Mend that, and run the same command again."
            return Problem("local-write", message, ExitCode.DISK)
        if not isinstance(error, HubFailure):
            return _not_on_hub(entry, str(error))
        if error.kind is Kind.NO_REPO:
            self._hub.require_sight(entry.repo)
        if error.kind in NOT_FOUND:
            return _not_on_hub(entry, error.text)
        if error.kind in (Kind.CONTENT_GONE, Kind.REFUSED, Kind.NO_ROUTE):
            return error.problem()
        raise error


def _not_on_hub(entry: Entry, why: str) -> Problem:
    at = f" at {entry.revision}" if entry.revision else ""
    message = (
        f"{entry.repo.id} does not give {entry.path_in_repo}{at} as recorded: {why}. "
        "Run `uploader apply` where the file is on disk."
    )
    return Problem("not-on-hub", message, ExitCode.HUB_MISMATCH)


def _is_valid(entry: Entry) -> bool:
    return entry.size >= 0 and not any(".." in blob.path.split("/") for blob in entry.blobs)


def _member(entry: Entry, line: bytes) -> bytes:
    _, content, sha256 = unpack_line(line)
    if sha256 != entry.sha256:
        raise Unavailable("its line holds another file")
    return content


def _batches(entries: list[Entry]) -> Iterator[list[Entry]]:
    """Neighbours to look for together: few enough that files which are there get hashed in parallel."""
    batch: list[Entry] = []
    size = 0
    for entry in entries:
        batch.append(entry)
        size += entry.size
        if len(batch) == _BATCH_FILES or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _stretches(entries: list[Entry]) -> Iterator[_Stretch]:
    shards: dict[tuple[Repo, str, str], list[tuple[Entry, Span]]] = defaultdict(list)
    for entry in entries:
        if entry.span:
            shards[entry.repo, entry.revision, entry.path_in_repo].append((entry, entry.span))
    for in_shard in shards.values():
        members: list[tuple[Entry, Span]] = []
        start = end = 0
        for entry, span in sorted(in_shard, key=_offset):
            if members and (span.offset - end > _GAP_BYTES or end - start >= _BATCH_BYTES):
                yield _Stretch(Span(start, end - start), members)
                members = []
            if not members:
                start = end = span.offset
            members.append((entry, span))
            end = max(end, span.offset + span.length)
        yield _Stretch(Span(start, end - start), members)


def _offset(member: tuple[Entry, Span]) -> int:
    _, span = member
    return span.offset
