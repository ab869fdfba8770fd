"""The order in which a pass sends its files. Each wave is hashed, committed and verified before the next."""

import math
import time
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from itertools import chain
from operator import attrgetter

from uploader import limits
from uploader.disk.classify import LocalFile, artifacts_of
from uploader.disk.hasher import Hasher
from uploader.filetypes import has_binary_name
from uploader.index.files import Files
from uploader.index.ledger import Ledger
from uploader.lists import chunks, grouped
from uploader.manifest.model import Manifest
from uploader.paths import folder_of, with_ancestors
from uploader.round.checkpoints import checkpoints_of, units_of

_SLOW_TO_HASH_BYTES = 10_000_000_000
# Each takes a commit.
_MOST_WAVES_FROM_SCRATCH = 4
_FIRST_WAVE_BYTES = 16_000_000
# A wave is sized to take this share of the time that is left, at the pace so far.
_SHARE_OF_TIME_LEFT = 0.3


def by_hashing_time(items: Files[LocalFile], hasher: Hasher) -> list[Files[LocalFile]]:
    """The files in one wave; or in two, small ones first, where the large ones take long to hash."""

    def is_large(item: LocalFile) -> bool:
        return item.file.size >= limits.LFS_FROM_BYTES or item.artifact.chain.type == "model"

    if sum(item.file.size for item in hasher.unhashed(items) if is_large(item)) <= _SLOW_TO_HASH_BYTES:
        return [items]
    return [items.where(lambda item: not is_large(item)), items.where(is_large)]


def _later_checkpoints(manifest: Manifest, items: Files[LocalFile], ledger: Ledger) -> list[list[str]]:
    """The paths of each further wave. Checkpoints leave scratch in turn, so that few are stored twice."""
    scratch = {chain.scratch for chain in manifest.chains}
    if not any(ledger.counts.by_repo[bucket] for bucket in scratch if bucket):
        return []

    def is_in_scratch(paths: list[str]) -> bool:
        return any(entry.repo in scratch for entry in filter(None, map(ledger.current.get, paths)))

    checkpoints = grouped(checkpoints_of(manifest, artifacts_of(items)).values(), is_in_scratch)
    if not (moving := checkpoints.get(True)):
        return []
    waves = list(chunks(moving, math.ceil(len(moving) / _MOST_WAVES_FROM_SCRATCH)))[1:]
    unsent = [
        paths for paths in checkpoints.get(False, []) if not all(path in ledger.current for path in paths)
    ]
    return [list(chain(*wave)) for wave in (*waves, unsent) if wave]


class SendOrder:
    """Hands out the files of a pass. `ends_at` is its deadline on the monotonic clock, if it has one.

    With a deadline, small text goes first, and then whole folders from the smallest up, as many at a time as
    will surely finish. So nothing waits behind a transfer that may not. A checkpoint's text goes with the
    rest of it; and in mid-run, so does that of any unit.

    Each of the `followers` comes in a wave after the checkpoints that it names.
    """

    def __init__(
        self,
        manifest: Manifest,
        items: Files[LocalFile],
        hasher: Hasher,
        ledger: Ledger,
        ends_at: float | None,
        followers: Mapping[str, tuple[str, ...]],
        *,
        is_mid_run: bool = False,
    ) -> None:
        self._is_mid_run = is_mid_run
        self._ends_at, self._hasher, self._ledger = ends_at, hasher, ledger
        self._began_at, self._sent_bytes = time.monotonic(), 0
        self._text_left = 0
        self._targets, self._followers = followers, items.among(followers)
        items = items.without(followers)
        self._waiting: deque[Collection[LocalFile]] = deque()
        if ends_at is not None:
            self._waiting += self._by_urgency(manifest, items)
            return
        later = [] if is_mid_run else _later_checkpoints(manifest, items, ledger)
        self._waiting += by_hashing_time(items.without(path for paths in later for path in paths), hasher)
        self._waiting += map(items.among, later)

    def __iter__(self) -> "SendOrder":
        return self

    def has_more(self) -> bool:
        return bool(self._waiting or self._followers)

    def later(self) -> Files[LocalFile]:
        return Files(sorted(chain(*self._waiting, self._followers), key=attrgetter("path")))

    def __next__(self) -> Files[LocalFile]:
        if due := self._due_followers():
            return Files(due)
        if not self._waiting:
            raise StopIteration
        if self._ends_at is None:
            return _as_files(self._waiting.popleft())
        now = time.monotonic()
        pace = self._sent_bytes / max(now - self._began_at, 0.1)
        room = max(_FIRST_WAVE_BYTES, pace * (self._ends_at - now) * _SHARE_OF_TIME_LEFT)
        # Text shares its commits with nothing larger.
        most = self._text_left or len(self._waiting)
        wave: list[LocalFile] = []
        size = taken = 0
        while taken < most and (not wave or size + self._unsent_bytes(self._waiting[0]) <= room):
            size += self._unsent_bytes(self._waiting[0])
            wave += self._waiting.popleft()
            taken += 1
        self._sent_bytes, self._text_left = self._sent_bytes + size, max(self._text_left - taken, 0)
        return _as_files(wave)

    def _due_followers(self) -> list[LocalFile]:
        if not self._followers:
            return []
        unsent = {item.path for items in self._waiting for item in items}
        unsent |= with_ancestors(set(map(folder_of, unsent)))
        parted = grouped(self._followers, lambda item: unsent.isdisjoint(self._targets[item.path]))
        self._followers = parted.get(False, [])
        return parted.get(True, [])

    def _by_urgency(self, manifest: Manifest, items: Files[LocalFile]) -> list[list[LocalFile]]:
        artifacts = artifacts_of(items)
        units = (units_of if self._is_mid_run else checkpoints_of)(manifest, artifacts)
        unit_of = {path: unit for unit, paths in units.items() for path in paths}

        def is_small_text(item: LocalFile) -> bool:
            digest = self._hasher.digests.get(item.file.path)
            is_binary = digest.is_binary if digest else has_binary_name(item.path)
            return item.file.size < limits.LFS_FROM_BYTES and not is_binary and item.file.path not in unit_of

        parted = grouped(items, is_small_text)
        text = [[item] for item in sorted(parted.get(True, []), key=lambda item: item.file.size)]
        folders = grouped(parted.get(False, []), lambda item: unit_of.get(item.path, folder_of(item.path)))
        self._text_left = len(text)
        return [*text, *sorted(folders.values(), key=self._unsent_bytes)]

    def _unsent_bytes(self, items: Iterable[LocalFile]) -> int:
        def is_recorded(path: str) -> bool:
            entry, digest = self._ledger.current.get(path), self._hasher.digests.get(path)
            return bool(entry and digest and entry.sha256 == digest.sha256)

        return sum(item.file.size for item in items if not is_recorded(item.file.path))


def _as_files(items: Collection[LocalFile]) -> Files[LocalFile]:
    return items if isinstance(items, Files) else Files(sorted(items, key=attrgetter("path")))
