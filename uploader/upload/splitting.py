"""Cuts a large text file into parts, names them, and clears away the parts of earlier versions."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from uploader import limits
from uploader.disk.classify import ClassifiedTree, LocalFile
from uploader.disk.digest import FileChanged, read_range
from uploader.disk.hasher import Hasher, unreadable
from uploader.disk.sources import Slice, Upload
from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import Entry
from uploader.formats.split import LIST_SUFFIX, Cut, decode_list, encode_list, part_blobs, part_length, stems
from uploader.manifest.model import Chain
from uploader.problems import ExitCode, Problem
from uploader.remote.round import RemoteRound
from uploader.remote.snapshot import RepoSnapshot, files_at, paths_of
from uploader.round.conflicts import other_bytes
from uploader.upload.changes import Change, ChangeGroup, Grouping


def plan_cuts(local: str, size: int, sha256: str, on_part: Callable[[], None]) -> list[Cut]:
    cuts: list[Cut] = []
    whole, offset = hashlib.sha256(), 0
    while offset < size:
        on_part()
        window = read_range(local, offset, min(limits.PART_BYTES, size - offset))
        if not window:
            break
        is_last = offset + len(window) == size
        part = window if is_last else window[: part_length(window)]
        whole.update(part)
        cuts.append(Cut(Blob.of("", part), offset, part.count(b"\n") + (is_last and part[-1:] != b"\n")))
        offset += len(part)
    if whole.hexdigest() != sha256:
        raise FileChanged(local)
    return cuts


Stale = list[tuple[Repo, str]]


class Splitter:
    def __init__(self, remote: RemoteRound, chain: Chain, hasher: Hasher, disk: ClassifiedTree) -> None:
        self._remote, self._hasher, self._watchdog, self._disk = remote, hasher, hasher.watchdog, disk
        self._family, self._snapshots = self._remote.families.of_chain(chain), self._remote.snapshots(chain)
        split = self._remote.ledger.merged.split.values()
        ours = (entry for entry in split if self._remote.families.of_repo(entry.repo) == self._family)
        self._owners = {blob.path: entry.target for entry in ours for blob in entry.blobs}

    def owner_of(self, path: str) -> str | None:
        """The split file that has a part, or its list, at this path."""
        return self._owners.get(path)

    def paths_to_look_at(self, items: list[LocalFile]) -> Iterator[str]:
        """The recorded parts of these files, or else where another round would have put their lists."""
        for item in items:
            if recorded := self._remote.ledger.at_target(self._family, item.target):
                yield from paths_of(recorded)
            elif item.artifact.split:
                yield from (stem + LIST_SUFFIX for stem in stems(item.target))

    def group(self, whole: Change, previous: Entry | None, holder: Repo | None) -> ChangeGroup | Problem:
        """`whole` is the change that would send the file in one piece."""
        entry, watchdog = whole.entries[0], self._watchdog
        local = self._hasher.local_path(entry.path)
        try:
            cuts = watchdog.run(
                "a file was split", lambda: plan_cuts(local, entry.size, entry.sha256, watchdog.step)
            )
        except (OSError, FileChanged) as error:
            return unreadable(entry.path, error)
        kept = previous.path_in_repo.removesuffix(LIST_SUFFIX) if previous and previous.parts else None
        for stem in [kept] if kept else stems(entry.target):
            uploads = _uploads(entry, local, stem, cuts)
            if any(self._is_taken(upload.blob.path, entry.target) for upload in uploads):
                continue
            for snapshot in self._snapshots:
                snapshot.look([upload.blob.path for upload in uploads])
            older = self._listed(entry.target, [stem])
            is_free = not any(
                _differs(snapshot, upload) for snapshot in self._snapshots for upload in uploads
            )
            if is_free or (whole.may_replace and (kept or older)):
                plain = [(repo, entry.target) for repo in whole.overwrites_in]
                stale = [*_parts_of(previous), *older, *plain] if whole.may_replace else []
                return self._assemble(whole, uploads, stale, holder)
            if kept or older:
                return other_bytes(older[0][0] if older else holder or entry.repo, uploads[-1].blob.path)
        message = (
            "the names of its parts are taken by other files. Rename it, "
            "or give the artifact another `prefix`."
        )
        return Problem("conflict", message, ExitCode.HUB_REFUSES)

    def replace_with_plain(self, item: LocalFile, change: Change, previous: Entry | None) -> Problem | None:
        """A file that is no longer split takes its old parts with it, if it may."""
        if not item.artifact.split and not (previous and previous.parts):
            return None
        foreign = [] if previous else self._listed(item.target, stems(item.target))
        if change.may_replace:
            change.stale = (*_parts_of(previous), *foreign)
        return other_bytes(*foreign[0]) if foreign and not change.may_replace else None

    def leftovers(self, confirmed: Iterable[Entry]) -> Iterator[ChangeGroup]:
        """What a replaced version still has on the Hub, because a run ended before it could delete it."""
        ledger = self._remote.ledger
        done = {entry.path: entry for entry in confirmed}
        for old in itertools.chain.from_iterable(map(ledger.entries_of, done)):
            now = done[old.path]
            if (
                not (old.parts or now.parts)
                or old.span
                or old.target != now.target
                or not 0 < old.version < now.version
            ):
                continue
            in_use = paths_of(now) if old.repo == now.repo else []
            blobs = [
                b
                for b in old.blobs
                if b.path not in in_use and (b.path == now.target or not self._is_taken(b.path, now.target))
            ]
            if blobs and (snapshot := self._remote.snapshot(old.repo)):
                snapshot.look([blob.path for blob in blobs])
                if stale := tuple((old.repo, blob.path) for blob in blobs if snapshot.has(blob)):
                    yield ChangeGroup([Change([], stale=stale)], Grouping.PINNED, old.repo, insists=True)

    @cached_property
    def _targets(self) -> set[str]:
        of_chain = self._remote.families.of_chain
        return {item.target for item in self._disk.declared if of_chain(item.artifact.chain) == self._family}

    def _is_taken(self, path: str, target: str) -> bool:
        is_a_file = path in self._targets or self._remote.ledger.at_target(self._family, path)
        return bool(is_a_file) or self._owners.get(path, target) != target

    def _listed(self, target: str, candidates: list[str]) -> Stale:
        """The list and parts of each version of the file that the chain holds under these stems."""
        found: Stale = []
        for snapshot, stem in itertools.product(self._snapshots, candidates):
            blob = snapshot.lookup.file(stem + LIST_SUFFIX)
            if blob and blob.size <= limits.REGULAR_FILE_BYTES:
                listed = decode_list(blob.path, snapshot.view.read_checked(blob))
                if listed and listed.source == target:
                    found += [(snapshot.repo, path) for path in (blob.path, *listed.parts)]
        return found

    def _assemble(
        self, whole: Change, uploads: list[Upload], stale: Stale, holder: Repo | None
    ) -> ChangeGroup:
        entry = whole.entries[0]
        started = (
            snapshot
            for snapshot in self._snapshots
            if any(snapshot.lookup.file(upload.blob.path) for upload in uploads)
        )
        home = holder or next((snapshot.repo for snapshot in started), None)
        group = ChangeGroup([], Grouping.SPLIT, home, insists=home is not None)
        at_home = next((snapshot for snapshot in self._snapshots if snapshot.repo == home), None)
        for upload in uploads:
            self._owners[upload.blob.path] = entry.target
            present = tuple(
                snapshot.repo for snapshot in self._snapshots if snapshot.lookup.file(upload.blob.path)
            )
            change = Change([], upload, is_forced=whole.is_forced, overwrites_in=present)
            if whole.may_replace:
                change.replaced = files_at(self._snapshots, upload.blob.path)
            is_listed = at_home and upload is not uploads[-1] and at_home.has(upload.blob, upload.source)
            if at_home and is_listed and not at_home.is_lost(entry._replace(blobs=(upload.blob,))):
                change.landed_in = home
            (group.settled if change.landed_in else group.waiting).append(change)
        last = group.waiting[-1]
        last.entries = [entry._replace(blobs=(uploads[-1].blob, *(upload.blob for upload in uploads[:-1])))]
        last.stale = tuple(dict.fromkeys(stale))
        return group


def _parts_of(entry: Entry | None) -> Stale:
    if not entry or not entry.parts:
        return []
    return [(entry.repo, blob.path) for blob in entry.blobs]


def _uploads(entry: Entry, local: str, stem: str, cuts: list[Cut]) -> list[Upload]:
    """The parts, and last their list, so that a reader who finds the list finds them all."""
    parts = part_blobs(entry.target, stem, cuts)
    listing = encode_list(entry.target, entry.sha256, parts, cuts)
    uploads = [Upload(part, Slice(local, cut.offset)) for part, cut in zip(parts, cuts, strict=True)]
    return [*uploads, Upload(Blob.of(stem + LIST_SUFFIX, listing), listing)]


def _differs(snapshot: RepoSnapshot, upload: Upload) -> bool:
    return upload.blob.path in snapshot.lookup.found and not snapshot.has(upload.blob, upload.source)
