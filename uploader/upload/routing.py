"""Chooses the repo of a chain that takes a group of changes.

The Hub has no count of a repo's files, so all that is known of its room is learnt from refusals.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from uploader.formats.blobs import Repo
from uploader.formats.record import Reroute
from uploader.manifest.model import RepoSpec
from uploader.upload.changes import Change, ChangeGroup, Grouping

FILE_CAP, DIRECTORY_CAP, STORAGE_QUOTA = "file-cap", "directory-cap", "storage-quota"


@dataclass
class WideDirectory:
    names: set[str]
    limit: int


@dataclass(eq=False)
class RepoState:
    """One repo of a chain. `number` is what `{n}` stands for, and `barred` why the repo cannot be used.

    In a scratch bucket, the records go to a `home`.
    """

    repo: Repo
    spec: RepoSpec
    number: int | None
    exists: bool
    private: bool
    was_full: bool = False
    is_empty: bool = False
    has_spare_record: bool = False
    barred: str | None = None
    room: int | None = None
    cap_refusals: int = 0
    wide: dict[str, WideDirectory] = field(default_factory=dict)
    home: str = ""

    @property
    def is_tight(self) -> bool:
        return self.room is not None or bool(self.wide)

    def shortage(self, added: list[str], freed: int = 0) -> str | None:
        """The cap that a commit would break, if it adds these new paths and deletes `freed` files."""
        # A new repo starts with a .gitattributes.
        room = self.room if self.exists else self.spec.max_files - 1
        is_closed = self.cap_refusals >= (2 if added else 3)
        if is_closed or (room is not None and added and len(added) - freed > room):
            return FILE_CAP
        for folder, directory in self.wide.items():
            new = _names_in(folder, added) - directory.names
            if new and len(directory.names) + len(new) > directory.limit:
                return DIRECTORY_CAP
        return None

    def note_file_cap(self, would_hold: int | None, limit: int | None, net_added: int) -> None:
        self.cap_refusals += 1
        room = limit - (would_hold - net_added) if would_hold and limit else 0
        self.room = min(room, net_added - 1)

    def note_directory_cap(self, folder: str, names: set[str], limit: int) -> None:
        """After a second refusal the Hub counts otherwise than we do, so the directory is closed."""
        self.wide[folder] = WideDirectory(names, 0 if folder in self.wide else limit)

    def note_landed(self, added: list[str], freed: int) -> None:
        self.is_empty = False
        if self.room is not None:
            self.room -= len(added) - freed
        for folder, directory in self.wide.items():
            directory.names |= _names_in(folder, added)


def _names_in(folder: str, paths: list[str]) -> set[str]:
    prefix = folder and folder + "/"
    return {path[len(prefix) :].partition("/")[0] for path in paths if path.startswith(prefix)}


class Placement(NamedTuple):
    state: RepoState
    changes: list[Change]
    with_record: bool = True


class Router:
    """`record_path` stands for any new record file. `states` grows as repos along `{n}` are created."""

    def __init__(self, states: list[RepoState], record_path: str) -> None:
        self.states = states
        # The Hub's own words, once it has refused LFS files in public repos.
        self.storage_refusal = ""
        self._record_path = record_path

    def place(self, group: ChangeGroup, beside: Placement | None = None) -> Placement | None:
        """Where the group, or as much of a loose one as fits, goes. `beside` is the batch being filled."""
        candidates = []
        for state in self._candidates(group):
            changes, aboard = group.needed_in(state.repo), _aboard(state, beside)
            if not self.shortage(state, changes, aboard, with_record=not group.without_record):
                return Placement(state, changes, not group.without_record)
            only_replaces = all(state.repo in change.overwrites_in or not change.upload for change in changes)
            if (
                group.insists
                and only_replaces
                and not self.shortage(state, changes, aboard, with_record=False)
            ):
                return Placement(state, changes, with_record=False)
            # A repo that was just created takes what it can, so that it is not left empty.
            if state.is_empty and not aboard and (some := self._some_of(group, state, aboard)):
                return some
            candidates.append(state)
        return next(filter(None, (self._some_of(group, s, _aboard(s, beside)) for s in candidates)), None)

    def shortage(
        self,
        state: RepoState,
        changes: Sequence[Change],
        aboard: Sequence[Change] = (),
        *,
        with_record: bool = True,
    ) -> str | None:
        if state.exists and not state.is_tight:
            return None
        if not state.exists and len(changes) + len(aboard) + 2 <= state.spec.max_files:
            return None
        every = (*aboard, *changes)
        added = [
            change.upload.blob.path
            for change in every
            if change.upload and state.repo not in change.overwrites_in
        ]
        if (
            with_record
            and not state.has_spare_record
            and any(change.entries or change.remarks for change in every)
        ):
            added.append(self._record_path)
        return state.shortage(added, sum(len(change.stale_in(state.repo)) for change in every))

    def reroutes(self, group: ChangeGroup, destination: RepoState) -> Iterator[Reroute]:
        """Why each repo before the destination was passed over."""
        for state in self.states[: self.states.index(destination)]:
            changes = group.needed_in(state.repo)
            if self._lacks_storage(state, changes):
                reason: str | None = STORAGE_QUOTA
            else:
                reason = self.shortage(state, changes) or (FILE_CAP if state.was_full else None)
            if reason and not state.barred:
                yield Reroute(state.repo.id, destination.repo.id, state.repo.type, reason)

    def _candidates(self, group: ChangeGroup) -> Iterator[RepoState]:
        def rank(state: RepoState) -> tuple[bool, bool]:
            is_home = state.repo == group.home
            is_passed_over = state.was_full and not (group.insists and is_home)
            return is_passed_over, is_passed_over or not is_home

        may_create = not group.is_optional
        for state in sorted(self.states, key=rank):
            is_usable = (
                not state.barred
                and (state.exists or may_create)
                and (state.private or not group.private_only)
                and (group.grouping is not Grouping.PINNED or state.repo == group.home)
                and not self._lacks_storage(state, group.needed_in(state.repo))
            )
            if is_usable:
                yield state
            # What an empty repo cannot take, its numbered successor cannot either.
            may_create = may_create and not (state.is_empty and state.number)

    def _lacks_storage(self, state: RepoState, changes: list[Change]) -> bool:
        return bool(self.storage_refusal) and not state.private and any(change.is_lfs for change in changes)

    def _some_of(self, group: ChangeGroup, state: RepoState, aboard: Sequence[Change]) -> Placement | None:
        if group.stays_whole:
            return None
        fitting = bisect_left(
            range(1, len(group.waiting) + 1),
            True,
            key=lambda count: bool(self.shortage(state, group.waiting[:count], aboard)),
        )
        return Placement(state, group.waiting[:fitting]) if fitting else None


def _aboard(state: RepoState, batch: Placement | None) -> Sequence[Change]:
    return batch.changes if batch and batch.state is state else ()
