"""Brings recorded files back from the Hub, out of packs and parts too, and checks every hash.

A file is unavailable only if the Hub says so to a caller who could have seen it. Any other failure to look
is reported as what it is.
"""

import hashlib
import os
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

from uploader.disk.destination import Destination, Refusal, has_bytes
from uploader.formats.blobs import Repo
from uploader.formats.pack import DamagedPack, unpack_line
from uploader.formats.record import Entry
from uploader.hub.client import Hub
from uploader.hub.failures import NOT_FOUND, HubFailure, Kind
from uploader.problems import ExitCode, Problem
from uploader.progress import Progress
from uploader.threads import in_parallel

R = TypeVar("R")

# Lines this close together cost less in one request than in two.
_GAP_BYTES = 2**18
_APPLY = "Run `uploader apply` where the file is on disk."


class Unavailable(Exception):
    """The Hub does not give the recorded bytes."""


@dataclass
class Restored:
    written: list[Entry] = field(default_factory=list)
    present: list[Entry] = field(default_factory=list)
    unavailable: dict[str, Problem] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)


class Restorer:
    def __init__(self, hub: Hub, progress: Progress) -> None:
        self.restored = Restored()
        self._hub, self._progress = hub, progress

    def restore(self, entries: list[Entry], destination: Destination) -> None:
        self._progress.stage("downloading", len(entries), sum(entry.size for entry in entries))
        lacking = in_parallel(lambda entry: self._guarded(entry, lambda: destination.lacks(entry)), entries)
        for entry in (entry for entry, lacks in zip(entries, lacking, strict=True) if lacks is False):
            self.restored.present.append(entry)
            self._progress.advance(entry.size, 1)

        def save(entry: Entry, content: bytes | None) -> None:
            if content is None:
                destination.publish(entry, self._download(entry, destination.partial(entry)))
            else:
                destination.write(entry, content)
            self.restored.written.append(entry)

        self._each([entry for entry, lacks in zip(entries, lacking, strict=True) if lacks], save)
        destination.tidy()

    def check(self, entries: list[Entry]) -> list[Problem]:
        """Download and hash, keeping nothing."""
        self._progress.stage("downloading", len(entries), sum(entry.size for entry in entries))
        with tempfile.TemporaryDirectory(prefix="uploader-") as scratch:

            def hash_it(entry: Entry, content: bytes | None) -> None:
                if content is None:
                    self._download(entry, Path(scratch, str(threading.get_ident()))).unlink()

            self._each(entries, hash_it)
        return [*self.restored.problems, *self.restored.unavailable.values()]

    def read(self, entry: Entry) -> bytes | None:
        """None if it cannot be had; `restored` then says why."""

        def content() -> bytes:
            if entry.span:
                return _member(
                    entry, self._hub.read(entry.repo, entry.revision, entry.path_in_repo, entry.span)
                )
            whole = b"".join(
                self._hub.read(entry.repo, entry.revision, blob.path) for blob in entry.parts or entry.blobs
            )
            if hashlib.sha256(whole).hexdigest() != entry.sha256:
                raise Unavailable("its content does not match its hash")
            return whole

        return self._guarded(entry, content)

    def _each(self, entries: list[Entry], use: Callable[[Entry, bytes | None], None]) -> None:
        """Call `use` with a packed file's checked content, or with None for a file to download."""

        def serve(run: list[Entry]) -> None:
            first, last = run[0], run[-1]
            start = first.span[0] if first.span else 0
            span = (start, sum(last.span) - start) if last.span else None
            lines = cache(lambda: self._hub.read(first.repo, first.revision, first.path_in_repo, span))

            def serve_one(entry: Entry) -> None:
                line = lines()[entry.span[0] - start : sum(entry.span) - start] if entry.span else None
                use(entry, None if line is None else _member(entry, line))

            for entry in run:
                self._guarded(entry, partial(serve_one, entry))
                if not lines.cache_info().currsize and entry.path in self.restored.unavailable:
                    problem = self.restored.unavailable[entry.path]
                    self.restored.unavailable.update((e.path, replace(problem, path=e.path)) for e in run)
                    return
                self._progress.advance(entry.size, 1)

        in_parallel(serve, list(_runs(entries)))

    def _download(self, entry: Entry, local: Path) -> Path:
        # What an earlier run left may be the damaged part, so a mismatch gets one more try from the start.
        for _ in range(2):
            start = 0
            for blob in entry.parts or entry.blobs:
                try:
                    self._hub.download(entry.repo, entry.revision, blob, str(local), start)
                except HubFailure:
                    if local.exists() and not local.stat().st_size:
                        local.unlink()  # It holds nothing to resume from.
                    raise
                start += blob.size
                if os.path.getsize(local) < start:
                    break
            if has_bytes(local, entry):
                return local
            local.unlink()
        raise Unavailable("its content does not match its hash")

    def _guarded(self, entry: Entry, work: Callable[[], R]) -> R | None:
        """One file's failure is noted, and does not stop the others."""
        try:
            if any(".." in blob.path.split("/") for blob in entry.blobs) or entry.size < 0:
                raise Unavailable("its record is not valid")
            return work()
        except Refusal as refusal:
            self.restored.problems.append(refusal.problem)
        except OSError as error:
            message = f"cannot be written ({error}). Mend that, and run the same command again."
            self.restored.problems.append(Problem("local-write", message, ExitCode.DISK, entry.path))
        except (Unavailable, DamagedPack) as error:
            self._note_unavailable(entry, f"{error}. {_APPLY}")
        except HubFailure as failure:
            if failure.kind is Kind.NO_REPO:
                self._hub.require_sight(entry.repo)
            if failure.kind in NOT_FOUND:
                self._note_unavailable(entry, f"{failure.text}. {_APPLY}")
            elif failure.kind is Kind.CONTENT_GONE:
                self.restored.unavailable[entry.path] = failure.problem(entry.path)
            elif failure.kind in (Kind.REFUSED, Kind.NO_ROUTE):
                self.restored.problems.append(failure.problem(entry.path))
            else:
                raise
        return None

    def _note_unavailable(self, entry: Entry, why: str) -> None:
        message = f"{entry.repo.id} does not give {entry.path_in_repo} at {entry.revision} as recorded: {why}"
        self.restored.unavailable[entry.path] = Problem(
            "not-on-hub", message, ExitCode.HUB_MISMATCH, entry.path
        )


def _member(entry: Entry, line: bytes) -> bytes:
    _, content, sha256 = unpack_line(line)
    if sha256 != entry.sha256:
        raise Unavailable("its line holds another file")
    return content


def _runs(entries: list[Entry]) -> Iterator[list[Entry]]:
    """Files that one request serves: neighbours in a shard, or else a single one."""
    shards: dict[tuple[Repo, str, str], list[tuple[tuple[int, int], Entry]]] = defaultdict(list)
    for entry in entries:
        if entry.span:
            shards[entry.repo, entry.revision, entry.path_in_repo].append((entry.span, entry))
        else:
            yield [entry]
    for members in shards.values():
        run: list[Entry] = []
        end = 0
        for (offset, length), entry in sorted(members, key=lambda member: member[0]):
            if run and offset - end > _GAP_BYTES:
                yield run
                run = []
            run.append(entry)
            end = offset + length
        yield run
