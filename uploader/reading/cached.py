"""Serves a round's files: from the cache where it has them, and else from the Hub, into the cache.

`read_file`, `fetch_file`, `fetch_dir` and the filesystem all read through a `CachedReader`. It asks the Hub
which records the round has, and merges them only if they are not those of the cached index.
"""

import hashlib
import os
import shutil
import threading
import uuid
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

from uploader.disk.resolved_file import ResolvedFile
from uploader.errors import RoundWarning, UploaderError
from uploader.formats.blobs import Blob, Repo
from uploader.formats.pack import DamagedPack, unpack_line
from uploader.formats.record import Entry
from uploader.hub.compare import Comparer
from uploader.hub.destination import View
from uploader.hub.failures import NOT_FOUND, HubFailure, Kind
from uploader.manifest.model import Manifest
from uploader.manifest.rules import Rules
from uploader.paths import ancestors, to_os
from uploader.problems import ExitCode, Problem
from uploader.reading.index import Index, build_index, is_sha256
from uploader.reading.reader import Reader
from uploader.reading.store import Store
from uploader.reading.target import Refusal, TargetFolder
from uploader.remote.chains import discover
from uploader.remote.locating import located
from uploader.remote.records import list_records, record_folders
from uploader.remote.round import RemoteRound
from uploader.remote.scratch import Scratch
from uploader.remote.session import Session
from uploader.round.judge import RoundState
from uploader.round.tree import NO_RECORDS
from uploader.text import one_line, shell_word
from uploader.threads import in_parallel, spawn

# These serve where the cache is off or cannot be written.
_SHARDS_IN_MEMORY = 4
_HEAD_FRESH_SECONDS = 10.0
_warned: dict[tuple[object, ...], object] = {}


@dataclass(frozen=True)
class OpenRound:
    """A round as it was at one moment. With `is_offline`, that is when this machine last read it.

    `name` is how the paths of `uploader://` spell it.
    """

    manifest: Manifest
    index: Index
    is_offline: bool
    name: str = ""

    def file(self, path: str, *, warns: bool = True) -> Entry:
        if path not in self.index.files or path in self.index.refused:
            raise self.absence(path)
        if warns and (findings := self.index.findings):
            self.warn_once(" ".join(finding.message for finding in findings), about=self.index.state)
        return self.index.files[path]

    def require_whole(self) -> None:
        """For whoever takes what a folder has, and so would not notice what it lacks."""
        way = "To read it as it is, pass `unfinished=True`."
        if self.index.findings:
            raise UploaderError.of(
                *(
                    Problem(
                        finding.kind, f"{finding.message} {way}", ExitCode.HUB_MISMATCH, self.manifest.round
                    )
                    for finding in self.index.findings
                )
            )

    def folder(self, folder: str) -> list[Entry]:
        """All of its files, or an error."""
        start = folder and folder + "/"
        if refused := [problem for path, problem in self.index.refused.items() if path.startswith(start)]:
            raise UploaderError.of(*refused)
        if not (entries := [self.index.files[path] for path in self.index.files.below(folder)]):
            raise self.absence(folder)
        for path in (path for path in self.index.in_git if path.startswith(start)):
            self.warn_once(f"{one_line(path)} {self.index.absent[path]}")
        return entries

    def absence(self, path: str) -> UploaderError:
        """Why a file cannot be served."""
        if problem := self.index.refused.get(path):
            return UploaderError.of(problem)
        name = self.manifest.round
        why = self.index.absent.get(path) or (
            f"matches no recorded file of the round {name}. Paths are relative to the root, and "
            f"`uploader locate {shell_word(name)}` lists them."
        )
        return UploaderError.of(Problem("no-match", why, ExitCode.DISK, path))

    def warn_once(self, message: str, about: object = None) -> None:
        name, mine = self.manifest.round, object()
        key = name, os.environ.get("HF_ENDPOINT"), about or message
        if _warned.setdefault(key, mine) is mine:
            try:
                warnings.warn(f"{name}: {message}", RoundWarning, stacklevel=2)
            except RoundWarning:
                del _warned[key]  # Whoever makes it an error means to be stopped every time.
                raise


class CachedReader:
    """Opens rounds, and serves their files.

    Threads may share one. Unless it `keeps`, it adds no file's content to the cache.
    Its methods raise `UploaderError` or `HubFailure`.
    """

    def __init__(self, session: Session, *, keeps: bool = True) -> None:
        self.store = Store(session.progress.say)
        self._session, self._hub = session, session.hub
        self._keeps, self._can_write = keeps, True
        self._lines_read: Counter[str] = Counter()
        self._shard_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._shard = lru_cache(_SHARDS_IN_MEMORY)(self._download_shard)
        self._head_lock = threading.Lock()
        self._at_head: dict[Entry, Entry] = {}

    def open(self, manifest: Manifest, resolved: Path | None, known: OpenRound | None = None) -> OpenRound:
        """The round as the Hub has it now. `resolved` is where its resolved manifest may lie."""
        options = self._session.options
        repos = [(chain.type, spec.id) for chain in manifest.chains for spec in chain.repos]
        key = _digest(options.hub_name, manifest.round, repos, manifest.frozen_by)
        last = known.index if known else self._cached_index(key)
        try:
            manifest = located(self._session, manifest)
            opened = OpenRound(manifest, self._index(manifest, resolved, key, last), is_offline=False)
        except HubFailure as failure:
            if failure.kind is not Kind.OFFLINE:
                raise
            if not last:
                raise not_cached(f"the round {manifest.round}") from failure
            opened = OpenRound(manifest, last, is_offline=True)
        if errors := [finding for finding in opened.index.findings if not finding.is_warning]:
            raise UploaderError.of(*errors)
        for warning in self._hub.warnings:
            if any(repo_id in warning.message for _, repo_id in repos):
                opened.warn_once(warning.message)
        return opened

    def content(self, round: OpenRound, entry: Entry) -> bytes:
        """A whole file, checked by hash."""
        if (content := self._cached(entry)) is not None:
            return content
        may_get_shard = entry.span and not round.is_offline
        if may_get_shard and (content := self._from_whole_shard(round, entry)) is not None:
            return content
        with self._reader(round, [entry]) as reader:
            whole = reader.read(entry) or b""
        self.keep(lambda: self.store.put(entry.sha256, [whole]))
        return whole

    def piece(self, round: OpenRound, entry: Entry, start: int, end: int) -> bytes:
        """Part of a plain or split file, which no hash can check."""
        try:
            return self._piece(round, self._at_head.get(entry, entry), start, end)
        except HubFailure as failure:
            if failure.kind is Kind.NO_REPO:
                self._hub.require_sight(entry.repo)
            if failure.kind not in NOT_FOUND or not (held := self._find_at_head(round, [entry])):
                raise
        [moved] = held
        self._at_head[entry] = moved
        return self._piece(round, moved, start, end)

    def lay_out(self, round: OpenRound, entries: list[Entry]) -> Path:
        """A folder in the cache that holds just these files, under their paths in the round."""
        hashes = {entry.path: entry.sha256 for entry in entries}
        for path in hashes:
            if folder := next(filter(hashes.__contains__, ancestors(path)), None):
                message = (
                    f"would have to be both a file and the folder of {one_line(path)}. Remove one of them."
                )
                raise UploaderError.of(Problem("collision", message, ExitCode.HUB_MISMATCH, folder))
        key = _digest(sorted(hashes.items()))
        with (
            _writing_to(self.store.folder, "Make room, or set XDG_CACHE_HOME"),
            self.store.lock(key) as is_alone,
            self.store.leased([key, *hashes.values()]),
        ):
            distinct = list({entry.sha256: entry for entry in entries}.values())
            present = in_parallel(self._is_kept, distinct, threads=4)
            if lacking := [entry for entry, has in zip(distinct, present, strict=True) if not has]:
                self._download(
                    round, lacking, self.store.make("downloads", key if is_alone else uuid.uuid4().hex)
                )
            return self.store.lay_out(key, hashes)

    def copy_to(self, round: OpenRound, entry: Entry, destination: TargetFolder) -> None:
        """What has to be downloaded goes straight there: the cache may lie on a smaller disk."""
        try:
            with _writing_to(destination.folder, "Make room, or name another place"):
                if not destination.lacks(entry):
                    return
                if file := self.store.open(entry.sha256):
                    with file, open(partial := destination.partial(entry), "wb") as copy:
                        shutil.copyfileobj(file, copy)
                    destination.publish(entry, partial)
                elif entry.span:
                    destination.write(entry, self.content(round, entry))
                else:
                    with self._reader(round, [entry]) as reader:
                        reader.restore([entry], destination)
                destination.tidy()
        except Refusal as refusal:
            raise UploaderError.of(refusal.problem) from None

    def keep(self, write: Callable[[], None]) -> None:
        """Add to the cache, for a caller who has the bytes and so can do without it."""
        if self._keeps:
            self._try_to(write)

    def _try_to(self, write: Callable[[], None]) -> None:
        try:
            write()
        except OSError as error:
            if self._can_write:
                self._session.progress.say(f"cannot write to the cache ({error}); going on without it")
            self._can_write = False

    def _index(self, manifest: Manifest, resolved: Path | None, key: str, last: Index | None) -> Index:
        self._session.progress.stage("reading the round's records")
        texts = [tree.source.text for tree in manifest.trees]
        local = (manifest.sha256, texts, dict(manifest.params), _stamp(resolved))
        if last and not manifest.frozen_by:
            basis = _digest(local, self._listed_records(manifest))
            # Another process may have merged them already.
            if (index := last if last.basis == basis else self._cached_index(key)) and index.basis == basis:
                return index
        merged = self._merged(manifest, resolved, local)
        merged.save(self._session.cache, key)
        return merged

    def _listed_records(self, manifest: Manifest) -> list[tuple[Repo, Blob]]:
        hub = self._hub
        in_scratch = spawn(Scratch(hub, manifest.round, manifest.chains).list_records)
        chains = in_parallel(lambda chain: discover(hub, chain), manifest.chains)
        views = list(
            {member.repo: member.head for chain in chains for member in chain if member.head}.values()
        )
        folders = partial(record_folders, manifest.round)
        listings = in_parallel(lambda view: list_records(hub, view, folders(view.repo)), views)
        by_repo = dict(zip((view.repo for view in views), listings, strict=True)) | in_scratch.result()
        return sorted((repo, blob) for repo, blobs in by_repo.items() for blob in blobs)

    def _merged(self, manifest: Manifest, resolved: Path | None, local: object) -> Index:
        """An index with a damaged record or a former repo gets no basis, so it is made anew each time."""
        hub, session = self._hub, self._session
        claims = ResolvedFile(resolved, manifest.round, hub.endpoint, session.options.stall_timeout).load()
        remote = RemoteRound(hub, manifest, session.cache)
        remote.read_also(claims)
        remote.refresh(pinned=True)
        records = sorted(
            (repo, f.blob) for repo, files in remote.records.files.items() for f in files.values()
        )
        basis = "" if remote.records.damaged or remote.former else _digest(local, records)
        index = build_index(remote, Rules(manifest), claims, basis)
        if not index.files and not index.refused and not index.absent and index.state != RoundState.FAILED:
            if not any(remote.heads.values()):
                in_parallel(hub.require_sight, [chain.first for chain in manifest.chains])
            raise UploaderError.of(replace(NO_RECORDS, path=manifest.round), *index.findings)
        return index

    def _cached_index(self, key: str) -> Index | None:
        return Index.load(self._session.cache, key)

    def _cached(self, entry: Entry) -> bytes | None:
        if file := self.store.open(entry.sha256):
            with file:
                return file.read()
        return self._in_kept_shard(entry)

    def _is_kept(self, entry: Entry) -> bool:
        if self.store.has(entry.sha256):
            return True
        if (content := self._in_kept_shard(entry)) is not None:
            self.store.put(entry.sha256, [content])
        return content is not None

    def _in_kept_shard(self, entry: Entry) -> bytes | None:
        shard = entry.blobs[0].sha256
        if not entry.span or not is_sha256(shard):
            return None
        return _member(entry, self.store.peek(shard, *entry.span))

    def _from_whole_shard(self, round: OpenRound, entry: Entry) -> bytes | None:
        """A shard's first member comes alone. Whoever wants a second mostly wants all, and gets them."""
        assert entry.span
        shard = entry.blobs[0]
        self._lines_read[shard.sha256] += 1
        if self._lines_read[shard.sha256] < 2 or not is_sha256(shard.sha256):
            return None
        with self._shard_locks[shard.sha256], self.store.lock(shard.sha256):
            if (content := self._in_kept_shard(entry)) is not None:
                return content
            try:
                lines = self._shard(self._hub.as_recorded(entry), shard)
            except HubFailure as failure:
                if failure.kind not in NOT_FOUND:
                    raise
                held = [each for each in self._find_at_head(round, [entry]) if each.blobs == entry.blobs]
                if not held:
                    return None  # Asking for the member alone finds where it has gone, or says why not.
                lines = self._shard(self._hub.as_recorded(held[0]), shard)
        return _member(entry, lines[entry.span.offset :][: entry.span.length])

    def _download_shard(self, view: View, shard: Blob) -> memoryview:
        lines = view.read(shard.path)
        self.keep(lambda: self.store.put(shard.sha256, [lines]))
        return memoryview(lines)

    def _piece(self, round: OpenRound, entry: Entry, start: int, end: int) -> bytes:
        if entry.span:
            return self.content(round, entry)[start:end]
        wanted, offset = [], 0
        for blob in entry.parts or entry.blobs:
            first, last = max(start, offset), min(end, offset + blob.size)
            if first < last:
                wanted.append((blob.path, (first - offset, last - first)))
            offset += blob.size
        holder = self._hub.as_recorded(entry)
        content = b"".join(in_parallel(lambda each: holder.read(*each), wanted))
        if not holder.commit and not Comparer(holder).same(
            holder.stat([entry.target]).get(entry.target), entry.blobs[0]
        ):
            raise mismatch(entry, "it has been replaced in its bucket")
        if len(content) != end - start:
            raise mismatch(entry, "it is shorter")
        return content

    def _download(self, round: OpenRound, entries: list[Entry], folder: Path) -> None:
        with self._reader(round, entries) as reader:
            try:
                reader.restore(entries, TargetFolder(folder, overwrite=True))
            finally:
                for entry in (*reader.restored.written, *reader.restored.present):
                    self.store.adopt(entry.sha256, folder / to_os(entry.path))
        shutil.rmtree(folder)

    @contextmanager
    def _reader(self, round: OpenRound, wanted: list[Entry]) -> Iterator[Reader]:
        """The block fails unless it has got all the files."""
        if round.is_offline:
            raise not_cached("this file", [entry.path for entry in wanted])
        reader = Reader(self._hub, self._session.progress, lambda entries: self._find_at_head(round, entries))
        yield reader
        reader.restored.require_all()

    def _find_at_head(self, round: OpenRound, entries: list[Entry]) -> list[Entry]:
        with self._head_lock:
            remote = self._session.round(round.manifest)
            if remote.age > _HEAD_FRESH_SECONDS:
                remote.refresh()
            return remote.find_at_head(entries)


def not_cached(what: str, paths: Sequence[str | None] = (None,)) -> UploaderError:
    message = f"{what} is not in the cache, and offline mode is on. Read it once without HF_HUB_OFFLINE."
    return UploaderError.of(*(Problem("offline", message, ExitCode.HUB_REFUSES, path) for path in paths))


def mismatch(entry: Entry, how: str) -> UploaderError:
    message = (
        f"{entry.repo.id} does not give {one_line(entry.path_in_repo)} as recorded: {how}. "
        "Read it again; if that fails too, run `uploader apply` where the file is on disk."
    )
    return UploaderError.of(Problem("not-on-hub", message, ExitCode.HUB_MISMATCH, entry.path))


def _member(entry: Entry, line: bytes | memoryview | None) -> bytes | None:
    if line is None:
        return None
    try:
        _, content, sha256 = unpack_line(bytes(line))
    except DamagedPack:
        return None  # It is then asked of the Hub, and reported if that fails too.
    return content if sha256 == entry.sha256 else None


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]


def _stamp(path: Path | None) -> tuple[int, int] | None:
    try:
        status = path.stat() if path else None
    except OSError:
        return None  # It has nothing to add to the records, then.
    return status and (status.st_size, status.st_mtime_ns)


@contextmanager
def _writing_to(folder: Path, fix: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"cannot write below {folder} ({error}). {fix}."
        raise UploaderError.of(Problem("local-write", message, ExitCode.DISK)) from error
