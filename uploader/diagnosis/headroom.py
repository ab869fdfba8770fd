"""What a token may do along a chain, and how many files the chain can still take."""

from collections import Counter
from typing import NamedTuple

from uploader import limits
from uploader.formats.blobs import Repo
from uploader.formats.census import Tally
from uploader.hub.client import Hub
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.messages import Identity
from uploader.manifest.globs import expand_braces
from uploader.manifest.model import Artifact, Chain
from uploader.problems import ExitCode, Problem
from uploader.remote.chains import ChainRepo, discover, exposure
from uploader.text import counted
from uploader.threads import in_parallel

# A bucket's write token is also refused for a full quota.
_REFUSALS = (Kind.TOKEN, Kind.NO_REPO, Kind.NO_BUCKETS, Kind.ACCOUNT, Kind.PUBLIC_STORAGE)


class RepoRoom(NamedTuple):
    """`files` is a lower bound unless `exact`, and None if not counted. Only a full count gives `room`.

    A bucket has no `max_files`.
    """

    id: str
    type: str
    files: int | None
    exact: bool
    max_files: int | None
    room: int | None
    exists: bool
    chain: str


class Headroom:
    """With no `identity`, any repo may be created, as in a sandbox."""

    def __init__(self, hub: Hub, chain: Chain, identity: Identity | None) -> None:
        self.key, self.members = chain.key, discover(hub, chain)
        self._hub, self._identity = hub, identity
        findings = in_parallel(self._finding, self.members)
        self.findings = [finding for finding in findings if finding]
        self.usable = [member for member, finding in zip(self.members, findings, strict=True) if not finding]

    def can_grow_by(self, files: int) -> bool:
        if self.members[0].repo.is_bucket:
            return True
        new = [member for member in self.usable if not member.head]
        return any(member.number and member.spec.max_files > 2 for member in new) or (
            bool(new) and sum(member.spec.max_files - 1 for member in new) >= files
        )

    def rooms(self, tallies: dict[Repo, Tally]) -> list[RepoRoom]:
        return [self._room(member, tallies.get(member.repo)) for member in self.members]

    def _room(self, member: ChainRepo, tally: Tally | None) -> RepoRoom:
        repo, cap = member.repo, member.spec.max_files
        uncounted = RepoRoom(repo.id, repo.type, None, False, cap, None, bool(member.head), self.key)
        if repo.is_bucket:
            return uncounted._replace(max_files=None)
        if not member.head:
            # A new repo starts with a .gitattributes.
            return uncounted._replace(files=0, exact=True, room=cap - 1 if member in self.usable else 0)
        if not tally:
            return uncounted
        room = max(cap - tally.total, 0) if tally.is_exact else None
        return uncounted._replace(files=tally.total, exact=tally.is_exact, room=room)

    def lack_of_room(self, files: int, tallies: dict[Repo, Tally]) -> list[Problem]:
        rooms = self.rooms(tallies)
        known = sum(repo.room or 0 for repo in rooms)
        if known >= files or self.can_grow_by(files):
            return []
        at_most = known + sum(
            max((repo.max_files or 0) - (repo.files or 0), 0) for repo in rooms if repo.room is None
        )
        need = f"`{self.key}` has to take {counted(files, 'file')}, records included"
        grow = f'add `overflow: ["{rooms[0].id}-{{n}}"]`'
        if at_most >= files:
            message = (
                f"{need}, and the count did not finish. Run again to go on with it, raise --time-limit, "
                f"or {grow}."
            )
            return [Problem("count-unfinished", message, ExitCode.HUB_FAILING)]
        message = (
            f"{need}, and has room for {at_most:,} at the most. Set `pack: true`, "
            f"run `uploader consolidate`, or {grow}."
        )
        return [Problem("no-room", message, ExitCode.HUB_REFUSES)]

    def _finding(self, member: ChainRepo) -> Problem | None:
        if reason := exposure(member, self.members[0]):
            return Problem("visibility", reason, ExitCode.HUB_REFUSES)
        if self._identity and (reason := self._identity.restriction(member.repo.id)):
            is_needed = member.head or member is self.members[0]
            return Problem("token", reason, ExitCode.HUB_REFUSES if is_needed else ExitCode.OK)
        try:
            if member.repo.is_bucket:
                self._hub.bucket(member.repo).require_xet()
            if member.head:
                self._hub.check_write_access(member.repo)
        except HubFailure as failure:
            if failure.kind not in _REFUSALS:
                raise
            return failure.problem()
        if not member.head and self._identity and not self._identity.may_create(member.repo.id):
            message = (
                f"{member.repo.id} is missing or hidden, and "
                f"{self._identity.name}'s token may not create it. "
                "Create it by hand, or use a token that may."
            )
            return Problem(
                "token", message, ExitCode.HUB_REFUSES if member is self.members[0] else ExitCode.OK
            )
        return None


# A guess: sizes are not known yet.
_MEMBERS_PER_SHARD = 250


def promised_files(artifact: Artifact) -> int:
    """The least that it must hold, as files on the Hub."""
    expected = {glob for entry in artifact.expect for glob in expand_braces(entry.glob)}
    in_folders = (
        e.count.min * sum(len(expand_braces(name)) for name in e.has) for e in artifact.each if e.count
    )
    files = max(artifact.count.min, len(expected), *in_folders, 0)
    if not artifact.pack:
        return files
    # Where captures lead to several prefixes, each has shards of its own.
    by_prefix = Counter(artifact.prefix_of(glob) for glob in expected if not artifact.misfit(glob))
    shards = sum(_groups(members, _MEMBERS_PER_SHARD) for members in by_prefix.values())
    return max(shards, _groups(files, _MEMBERS_PER_SHARD))


def with_records(files: int) -> int:
    return files + _groups(files, limits.COMMIT_OPERATIONS - 1)


def _groups(things: int, size: int) -> int:
    """In whole numbers, which no count overflows."""
    return (things + size - 1) // size
