"""Puts an input's files into its folder: from the cache where it has them, and else from the Hub."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import compress
from operator import attrgetter
from pathlib import Path

from uploader.disk.digest import FileChanged, digest_file
from uploader.disk.outputs import PARTIAL_DOWNLOADS
from uploader.errors import UploaderError
from uploader.formats.pins import Pin, decode_pin, digest_of, encode_pin
from uploader.formats.record import Entry
from uploader.hub.failures import HubFailure
from uploader.inputs.claims import FolderClaim
from uploader.inputs.resolving import Resolution, naming
from uploader.lists import grouped
from uploader.paths import ancestors, from_os, to_os
from uploader.problems import ExitCode, Problem
from uploader.reading.eviction import disk_of
from uploader.reading.index import is_sha256
from uploader.reading.reader import Reader, Restored
from uploader.reading.store import Store
from uploader.reading.target import Refusal, TargetBatch, TargetFolder, has_bytes
from uploader.remote.session import Session
from uploader.remote.snapshot import RepoSnapshot
from uploader.text import counted, human_size, one_line
from uploader.threads import in_parallel

_BLOCK_BYTES = 2**20


class Staging:
    """Of one input. The cache remembers what was put into each folder, so that it can be taken out."""

    def __init__(self, session: Session, files: Resolution, folder: Path) -> None:
        self._session, self._files = session, files
        self._store, self._target = Store(session.progress.say), TargetFolder(folder, overwrite=False)
        self._reader = Reader(session.hub, session.progress, self._at_head)
        self._target.is_as_listed = self._reader.is_as_listed
        self._key = f"staged:{self._target.folder}"

    def run(self, held: ExitStack, *, may_replace: bool = True) -> Restored:
        """It resumes after a crash. No other staging takes its files away while `held` lasts."""
        restored = self._reader.restored
        with naming(self._files.used.name), _writing(self._target.folder):
            entries = list(map(self._with_sha256, self._files.entries))
            claim = FolderClaim(self._target.folder, held)
            own = self._take_out_earlier(entries, claim)
            with self._target.batch() as batch:
                lacking = [entry for entry in entries if self._lacks(batch, entry, claim, may_replace)]
            own.update(entry.path for entry in lacking)
            self._session.cache.put({self._key: encode_pin(Pin("", [e for e in entries if e.path in own]))})
            self._require_room(lacking)
            restored.present += set(entries).difference(lacking)
            with self._store.leased(entry.sha256 for entry in lacking):
                cached = in_parallel(self._from_the_cache, lacking, threads=2)
            restored.written += compress(lacking, cached)
            self._reader.restore(
                [entry for entry, is_cached in zip(lacking, cached, strict=True) if not is_cached],
                self._target,
            )
            restored.require_all()
        return restored

    def strangers(self) -> list[Problem]:
        """They may be the user's own, or from a staging that this machine does not remember."""
        folder, wanted = self._target.folder, {self._local(entry.path) for entry in self._files.entries}
        files = (Path(top, name) for top, _, names in os.walk(folder) for name in names)
        if not (others := sorted(file for file in files if file not in wanted)):
            return []
        message = (
            f"{folder} holds {counted(len(others), 'file')} beside the input {self._files.used.name}, "
            f"such as {others[0].relative_to(folder)}. Delete what the job should not load."
        )
        return [Problem("not-of-the-input", one_line(message), ExitCode.OK)]

    def fill_the_cache(self) -> None:
        """From the folder, so a job need not wait for it. What that has changed meanwhile is left out."""
        if not self._store.has_room_for(self._files.used.size):
            return
        learnt = {}
        try:
            for entry in map(self._with_sha256, self._files.entries):
                local = self._local(entry.path)
                if not (sha256 := entry.sha256) and has_bytes(local, entry, self._reader.is_as_listed):
                    sha256 = digest_file(from_os(str(local)), scan=False).sha256
                    learnt[_by_native(entry)] = sha256.encode()
                if sha256 and not self._store.may_have(sha256):
                    with open(local, "rb") as file:
                        self._store.put(sha256, iter(partial(file.read, _BLOCK_BYTES), b""))
        except (OSError, FileChanged, HubFailure) as error:
            self._session.progress.say(
                f"the input {self._files.used.name} is not kept in the cache ({error})"
            )
        self._session.cache.put(learnt)

    def _with_sha256(self, entry: Entry) -> Entry:
        known = b"" if entry.sha256 else self._session.cache.get(_by_native(entry))
        return entry._replace(sha256=known.decode()) if known else entry

    def _take_out_earlier(self, entries: list[Entry], claim: FolderClaim) -> set[str]:
        """What an earlier staging wrote goes, since a job would load it too. Returns the paths that stay."""
        wanted, staying = {entry.path: entry for entry in entries}, set()
        earlier = decode_pin(stored).entries if (stored := self._session.cache.get(self._key)) else []
        for entry in earlier:
            new = wanted.get(entry.path)
            if new and (digest_of([self._with_sha256(entry)]) == digest_of([new]) or self._has(new)):
                staying.add(entry.path)
            elif self._has(entry):
                with claim.alone():
                    self._local(entry.path).unlink()
                    for folder in map(self._local, ancestors(entry.path)):
                        if not any(folder.iterdir()):
                            folder.rmdir()
        return staying

    def _lacks(self, batch: TargetBatch, entry: Entry, claim: FolderClaim, may_replace: bool) -> bool:
        """Another file in its place may be someone's only copy."""
        try:
            return batch.lacks(entry)
        except Refusal as refusal:
            if not may_replace or refusal.problem.kind != "exists" or not self._local(entry.path).is_file():
                raise
        with claim.alone():
            self._store.set_aside(self._local(entry.path), "is no file of the input")
        return True

    def _has(self, entry: Entry) -> bool:
        local = self._local(entry.path)
        is_inside = Path(os.path.realpath(local)) == local
        return is_inside and local.is_file() and has_bytes(local, entry, self._reader.is_as_listed)

    def _require_room(self, lacking: list[Entry]) -> None:
        folder = self._target.folder
        partials = folder / PARTIAL_DOWNLOADS
        begun = sum(512 * file.stat().st_blocks for file in partials.iterdir()) if partials.is_dir() else 0
        if problem := lack_of_room(folder, sum(entry.size for entry in lacking) - begun):
            raise UploaderError.of(problem)

    def _from_the_cache(self, entry: Entry) -> bool:
        if not is_sha256(entry.sha256) or not (file := self._store.open(entry.sha256)):
            return False
        with file, self._target.batch() as batch:
            name, descriptor = batch.create(entry)
            with open(descriptor, "wb") as copy:
                shutil.copyfileobj(file, copy, _BLOCK_BYTES)
            batch.publish(entry, name)
        return True

    def _at_head(self, entries: list[Entry]) -> list[Entry]:
        """History may have been squashed, or a shard in a bucket written anew."""
        held: list[Entry] = []
        for repo, some in grouped(entries, attrgetter("repo")).items():
            if head := self._session.hub.look(repo):
                held += filter(None, RepoSnapshot(head, self._session.cache).find(some))
        return held

    def _local(self, path: str) -> Path:
        return self._target.folder / to_os(path)


def lack_of_room(folder: Path, size: int) -> Problem | None:
    free = disk_of(folder).free
    if size <= free:
        return None
    message = (
        f"it needs {human_size(size)} more in {folder}, which has {human_size(free)} free. Make room, "
        "narrow `only`, or change `to`."
    )
    return Problem("no-space", message, ExitCode.DISK)


def _by_native(entry: Entry) -> str:
    return f"sha256-of:{entry.blobs[0].native}"


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise UploaderError.of(refusal.problem) from None
    except OSError as error:
        message = f"cannot write to {folder} ({error}). Mend that, or change `to`."
        raise UploaderError.of(Problem("local-write", message, ExitCode.DISK)) from error
