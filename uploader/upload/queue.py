"""The queue of changes for one chain, and how it fills each commit within the Hub's limits."""

import operator
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from uploader import limits
from uploader.formats.record import Reroute
from uploader.upload.changes import MOST_DELETES, Change, ChangeGroup, Grouping
from uploader.upload.routing import Placement, RepoState, Router

# A packed round holds a long list of files in memory as well, so its commits are kept smaller.
_SHARD_WEIGHT = 3
SHARDS_PER_BATCH = limits.BATCH_REGULAR_BYTES // (_SHARD_WEIGHT * limits.SHARD_BYTES)
NO_ROOM_FOR_A_SHARD = limits.BATCH_REGULAR_BYTES - _SHARD_WEIGHT * limits.SHARD_BYTES


class CommitSize(NamedTuple):
    """How much a commit carries, or may."""

    operations: int = 0
    regular_bytes: int = 0
    lfs_bytes: int = 0
    record_bytes: int = 0
    changes: int = 0

    @classmethod
    def of(cls, change: Change) -> "CommitSize":
        size = change.upload.blob.size if change.upload else 0
        if change.members:
            size *= _SHARD_WEIGHT
        regular, lfs = (0, size) if change.is_lfs else (size, 0)
        return cls(
            bool(change.upload) + min(len(change.stale), MOST_DELETES), regular, lfs, change.record_bytes, 1
        )

    def plus(self, other: "CommitSize") -> "CommitSize":
        return CommitSize(*map(operator.add, self, other))

    def fits(self, limit: "CommitSize") -> bool:
        return all(map(operator.le, self, limit))

    def halved(self) -> "CommitSize":
        """A limit that admits half of this size. What the size has none of stays unbounded."""
        return CommitSize(
            *((part + 1) // 2 if part else full for part, full in zip(self, FULL_SIZE, strict=True))
        )

    def doubled(self) -> "CommitSize":
        return CommitSize(*(min(2 * part, full) for part, full in zip(self, FULL_SIZE, strict=True)))


# One operation is the record's.
FULL_SIZE = CommitSize(
    limits.COMMIT_OPERATIONS - 1,
    limits.BATCH_REGULAR_BYTES,
    limits.BATCH_LFS_BYTES,
    limits.RECORD_BYTES,
    10**6,
)


class SizeLimit:
    """It grows back after a cut, and more warily each time, so that one bad minute does not cost an hour."""

    def __init__(self) -> None:
        self.size = self._cut_to = FULL_SIZE
        self._successes, self._successes_to_grow = 0, 2

    def cut_below(self, refused: CommitSize) -> None:
        has_grown = self._cut_to not in (FULL_SIZE, self.size)
        self._successes_to_grow *= 2 if has_grown else 1
        self.size = self._cut_to = refused.halved()
        self._successes = 0

    def note_success(self) -> None:
        self._successes += 1
        if self._successes >= self._successes_to_grow and self.size != FULL_SIZE:
            self.size, self._successes = self.size.doubled(), 0

    def lift(self) -> None:
        self.size = self._cut_to = FULL_SIZE


def fitting(changes: list[Change], size: CommitSize, limit: CommitSize) -> tuple[int, CommitSize]:
    """How many of the changes fit on top of a size. An empty commit takes one of any size."""
    for count, change in enumerate(changes):
        more = size.plus(CommitSize.of(change))
        if size.changes and not more.fits(limit):
            return count, size
        size = more
    return len(changes), size


_GROUPS_TO_LOOK_PAST = 200
_LARGE_ROUND_CHANGES = 5_000
_SPARE_OPERATIONS_WORTH_FILLING = 20
_OPERATIONS_WORTH_A_COMMIT = 250
_LONG_TRANSFER_BYTES = 50_000_000


@dataclass(eq=False)
class Batch:
    """The changes of one commit. `shares` says which group each came from."""

    state: RepoState
    with_record: bool
    shares: list[tuple[ChangeGroup, list[Change]]] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    reroutes: list[Reroute] = field(default_factory=list)
    size: CommitSize = field(default_factory=CommitSize)
    precedes_transfer: bool = False

    @property
    def placement(self) -> Placement:
        return Placement(self.state, self.changes, self.with_record)

    @property
    def has_lfs(self) -> bool:
        return any(change.is_lfs for change in self.changes)

    @property
    def is_optional(self) -> bool:
        return all(change.remarks for change in self.changes)

    def note_lfs(self, paths: frozenset[str]) -> None:
        for change in self.changes:
            if change.upload and change.upload.blob.path in paths:
                change.upload = change.upload._replace(is_lfs=True)


class CommitQueue:
    def __init__(self, router: Router) -> None:
        self.limit = SizeLimit()
        self._router = router
        self._groups: deque[ChangeGroup] = deque()
        self._is_large = False
        self._first_shards = 0

    def add(self, groups: Iterable[ChangeGroup]) -> None:
        """Folders of text go before those with a large transfer, and remarks go last."""
        every = dict.fromkeys([*self._groups, *groups])
        self._is_large = sum(len(group.waiting) for group in every) >= _LARGE_ROUND_CHANGES
        self._groups = deque(
            sorted(
                every, key=lambda group: (group.is_optional, any(change.is_lfs for change in group.waiting))
            )
        )

    def expect_shards(self, number: int) -> None:
        """The commit that is not full goes first, so that the others are built while it is under way."""
        self._first_shards = number % SHARDS_PER_BATCH if number > SHARDS_PER_BATCH else 0

    def top_up(self, shards: Iterator[ChangeGroup]) -> bool:
        """Take enough shards for the next commit. False once there are no more."""
        waiting = [CommitSize.of(change).regular_bytes for change in self._shards_waiting()]
        while len(waiting) < self._first_shards if self._first_shards else sum(waiting) < NO_ROOM_FOR_A_SHARD:
            if (shard := next(shards, None)) is None:
                return False
            self.add([shard])
            waiting.append(CommitSize.of(shard.waiting[0]).regular_bytes)
        return True

    def note_begun(self) -> None:
        self._first_shards = 0

    def has_shards(self) -> bool:
        return bool(self._shards_waiting())

    def _shards_waiting(self) -> list[Change]:
        firsts = (group.waiting[0] for group in self._groups if group.waiting)
        return [change for change in firsts if change.members]

    def drain(self) -> list[ChangeGroup]:
        groups, self._groups = list(self._groups), deque()
        return groups

    def has_text(self) -> bool:
        return any(group.text_of(group.waiting) for group in self._groups)

    def put_back(self, batch: Batch) -> None:
        queued = set(self._groups)
        for group, changes in reversed(batch.shares):
            group.waiting[:0] = changes
            if group not in queued:
                self._groups.appendleft(group)

    def note_landed(self, batch: Batch) -> None:
        """Stale files that the commit could not delete get commits of their own."""
        repo = batch.state.repo
        for group, changes in batch.shares:
            for change in changes:
                change.landed_in = repo
                deleted = {(repo, path) for path in change.stale_in(repo)}
                left = (
                    [stale for stale in change.stale_after(repo) if stale not in deleted]
                    if change.stale
                    else []
                )
                for holder in {holder for holder, _ in left}:
                    cleanup = Change([], stale=tuple((repo, path) for repo, path in left if repo == holder))
                    self._groups.append(ChangeGroup([cleanup], Grouping.PINNED, holder, insists=True))
            if group.stays_whole or group.is_cut:
                group.settled += changes

    def next_batch(
        self,
        unplaceable: Callable[[ChangeGroup], None],
        *,
        text_only: bool = False,
        only_for: RepoState | None = None,
    ) -> Batch | None:
        """`unplaceable` is told of each group that no repo has room for, which leaves the queue."""
        batch: Batch | None = None
        passed: list[ChangeGroup] = []
        misses = 0
        while self._groups and misses < _GROUPS_TO_LOOK_PAST:
            group = self._groups.popleft()
            if not group.waiting and len({change.landed_in for change in group.settled}) < 2:
                continue
            if text_only and not group.text_of(group.waiting):
                passed.append(group)
                continue
            placement = self._place(group, batch)
            if placement is None and not (batch or only_for):
                unplaceable(group)
                continue
            was_taken = False
            if placement and only_for in (None, placement.state):
                growing = batch or Batch(placement.state, placement.with_record)
                if was_taken := self._take(growing, group, placement, text_only):
                    batch = growing
            misses += bool(batch or only_for) and not was_taken
            if group.waiting or not was_taken:
                passed.append(group)
        self._groups.extendleft(reversed(passed))
        return batch

    def _place(self, group: ChangeGroup, batch: Batch | None) -> Placement | None:
        if batch and group.is_optional and (batch.state.private or not group.private_only):
            fits = not self._router.shortage(batch.state, group.waiting, batch.changes)
            return Placement(batch.state, group.waiting) if fits else None
        return self._router.place(group, batch.placement if batch else None)

    def _take(self, batch: Batch, group: ChangeGroup, placement: Placement, text_only: bool) -> bool:
        if placement.state is not batch.state or placement.with_record != batch.with_record:
            return False
        if not text_only and _holds_up(batch, group):
            batch.precedes_transfer = True
            return False
        wanted = group.text_of(placement.changes) if text_only else placement.changes
        # In a tight repo, one more operation deletes the record that the new one replaces.
        most = self.limit.size
        limit = most._replace(operations=min(most.operations, FULL_SIZE.operations - batch.state.is_tight))
        if group.is_unit and not batch.changes:
            # Half a checkpoint may pass for a whole one, which is worse than a transfer that is repeated.
            limit = limit._replace(lfs_bytes=sys.maxsize)
        count, size = fitting(wanted, batch.size, limit)
        if not count or (
            batch.changes and count < len(wanted) and not self._may_cut(batch, group, wanted, limit)
        ):
            return False
        if not group.is_optional:
            batch.reroutes += self._router.reroutes(group, batch.state)
        _unsettle_strays(group, placement)
        taken = wanted[:count]
        chosen = set(taken)
        group.waiting = [change for change in group.waiting if change not in chosen]
        if group.home != batch.state.repo:
            group.home, group.insists = batch.state.repo, group.stays_whole
        batch.shares.append((group, taken))
        batch.changes += taken
        batch.size = size
        return True

    def _may_cut(self, batch: Batch, group: ChangeGroup, wanted: list[Change], limit: CommitSize) -> bool:
        """A folder that one commit can hold waits for one, so that a cap never falls inside it.

        That can double the commits of a large round, so there a folder of new text is cut all the same.
        """
        if group.is_unit:
            return False
        if fitting(wanted, CommitSize(), limit)[0] < len(wanted):
            return True
        is_worth_it = (
            self._is_large and limit.operations - batch.size.operations >= _SPARE_OPERATIONS_WORTH_FILLING
        )
        can_move = group.grouping is Grouping.LOOSE and all(
            change.upload and not (change.is_lfs or change.overwrites_in) for change in wanted
        )
        group.is_cut = group.is_cut or (is_worth_it and can_move and not batch.state.is_tight)
        return group.is_cut


def _holds_up(batch: Batch, group: ChangeGroup) -> bool:
    """Many folders of text are better committed while a long transfer runs than after it."""
    if batch.size.operations < _OPERATIONS_WORTH_A_COMMIT or batch.size.lfs_bytes:
        return False
    return any(change.upload.blob.size >= _LONG_TRANSFER_BYTES for change in group.waiting if change.upload)


def _unsettle_strays(group: ChangeGroup, placement: Placement) -> None:
    """What lies in another repo is sent again, as a new version. A cut folder leaves nothing behind."""
    strays = [(change, change.landed_in) for change in placement.changes if change.landed_in]
    for change, holder in strays:
        change.entries = [entry._replace(version=entry.version + 1) for entry in change.entries]
        change.landed_in = None
        if group.is_cut and change.upload:
            change.stale = ((holder, change.upload.blob.path),)
    group.waiting = [change for change, _ in strays] + group.waiting
    group.settled = [change for change in group.settled if change.landed_in == placement.state.repo]
