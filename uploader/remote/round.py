"""A round as the Hub has it: its repos, their records, and what they really hold."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import compress
from operator import attrgetter

from uploader.formats.attempts import Attempt, last_notes
from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import Entry, Record
from uploader.hub.client import Hub
from uploader.hub.destination import Destination, View
from uploader.hub.history import Witnesses
from uploader.index.cache import Cache
from uploader.index.ledger import Ledger
from uploader.index.rows import Resolved
from uploader.index.table import BATCH_FILES
from uploader.lists import chunks, grouped
from uploader.manifest.families import Families, spec_of
from uploader.manifest.model import Chain, Manifest
from uploader.problems import ExitCode, Problem
from uploader.remote.chains import ChainRepo, discover
from uploader.remote.frozen import held_as_recorded, record_of
from uploader.remote.records import RecordStore
from uploader.remote.scratch import Scratch
from uploader.remote.snapshot import RepoSnapshot
from uploader.text import one_line
from uploader.threads import in_parallel


class RemoteRound:
    """`members` lists the repos of each chain, and `ledger` is the merge of their records.

    `former` repos are read too: the manifest no longer names them, but this machine knows that it once did.
    `heads` has those, and the `scratch` buckets. A resolved manifest that it is `frozen_by` stands in for
    the records.
    """

    def __init__(self, hub: Hub, manifest: Manifest, cache: Cache) -> None:
        self.hub, self.name, self.chains = hub, manifest.round, manifest.chains
        self.families = Families(manifest)
        self.records = RecordStore(hub, manifest.round, cache, self.families)
        self.scratch = Scratch(hub, manifest.round, manifest.chains)
        self.records.homes = self.scratch.homes
        self.members: dict[str, list[ChainRepo]] = {}
        self.heads: dict[Repo, View | None] = {}
        self.ledger = Ledger.empty(self.families.of_repo)
        self.former: set[Repo] = set()
        self.frozen_by = manifest.frozen_by
        self.cache = self._listings = cache
        self._snapshots: dict[Repo, RepoSnapshot] = {}
        self._refreshed_at = 0.0
        self._read_at: dict[Repo, View] = {}
        self._assumed: list[Record] = []
        # Paths outside the round's own folder that no other round was found to record.
        self.unshared: set[str] = set()

    @property
    def age(self) -> float:
        """Seconds since the last refresh began."""
        return time.monotonic() - self._refreshed_at

    def refresh(self, *, pinned: bool = False) -> None:
        """Move to the present head of every repo, and read the records that are new. It may `pin` them."""
        chains, self._refreshed_at = self.chains, time.monotonic()
        # Files move from scratch to the repos, so in this order none is missed in both.
        in_scratch = self.scratch.read(self.records, self.cache)
        found = in_parallel(lambda chain: discover(self.hub, chain), chains)
        self.members = {chain.key: members for chain, members in zip(chains, found, strict=True)}
        self.heads = {member.repo: member.head for members in found for member in members}
        self.heads |= {repo: self.hub.look(repo) for repo in sorted(self.former)}
        changed = [head for repo, head in self.heads.items() if head and self._read_at.get(repo) != head]
        self.heads |= in_scratch
        views = {repo: head for repo, head in self.heads.items() if head}
        for gone in self.records.files.keys() & self.heads.keys() - views.keys():
            self.records.forget(gone)
        if self.frozen_by:
            self._read_at = views
            self.ledger = self.records.standing_in(record_of(self.frozen_by))
            return
        in_parallel(self.records.read, changed)
        if views != self._read_at:
            self._read_at = views
            self._snapshots = {
                repo: snapshot
                for repo, snapshot in self._snapshots.items()
                if views.get(repo) == snapshot.view
            }
            if not pinned:
                self._merge()
            pinned = pinned or bool(self.ledger.ties)
        if pinned:
            self.pin()

    def recorded(self) -> list[Record]:
        """The outline of each record."""
        return [file.outline for repo in self._read_at for file in self.records.files[repo].values()]

    @contextmanager
    def assuming(self, note: Attempt) -> Iterator[None]:
        """Within the block, what the attempt continues or replaces counts as that, recorded or not."""
        known = self.last_note(note.id) or Attempt(note.id)
        if _takes_the_same(known, note):
            yield
            return
        assumed = replace(
            known, job=note.job, params=note.params, continues=note.continues, replaces=note.replaces
        )
        self._assumed = [Record(attempts=[assumed])]
        self._merge()
        try:
            yield
        finally:
            is_recorded = _takes_the_same(self.last_note(note.id) or known, note)
            self._assumed = []
            if not is_recorded:
                self._merge()

    def last_note(self, attempt: str) -> Attempt | None:
        """As the Hub has it, whatever is assumed."""
        records = (
            record for record in self.ledger.records if not any(record is each for each in self._assumed)
        )
        return last_notes(note for record in records for note in record.attempts).get(attempt)

    def read_also(self, resolved: Resolved | None) -> None:
        """From the next refresh on, read the repos in which the resolved manifest places files."""
        self.former = set()
        if resolved:
            self.former = {
                repo for repo in resolved.repos() if not self.names(repo)
            } - self.scratch.homes.keys()

    def destination(self, repo: Repo) -> Destination:
        return self.scratch.destination(repo) if repo in self.scratch else self.hub.destination(repo)

    def names(self, repo: Repo) -> bool:
        return any(spec_of(chain, repo) for chain in self.chains)

    def is_private(self, repo: Repo) -> bool:
        """A repo that cannot be seen may be private."""
        head = self.heads.get(repo)
        return not head or head.private

    def stranded(self) -> Record:
        """What only the records of former repos say, which a machine with just the manifest cannot read."""
        if not self.former:
            return Record()
        named = self.records.ledger([repo for repo in self._read_at if repo not in self.former])

        def is_known(entry: Entry) -> bool:
            known = named.current.get(entry.path)
            return bool(known and known.version >= entry.version and known.sha256 == entry.sha256)

        entries = [entry for entry in self.ledger.current.values() if not is_known(entry)]
        # A tombstone counts only beside the version that it names.
        removed = [
            self.ledger.removed[path]._replace(version=entry.version, sha256=entry.sha256, attempt="")
            for path, current in named.current.items()
            if path in self.ledger.removed and self.ledger.has_removed(path)
            for entry in named.ties.get(path) or [current]
        ]
        attempts = self.ledger.attempts
        notes = filter(None, map(self.last_note, attempts.latest))
        return Record(
            entries=entries,
            attempts=[note for note in notes if named.attempts.latest.get(note.id) != note],
            removed=removed,
            closings=[closing for closing in self.ledger.closings if closing not in named.closings],
            ended=sorted(attempts.ended - named.attempts.ended),
        )

    @contextmanager
    def looking_anew(self) -> Iterator[None]:
        """Ask the Hub itself about every path: before a deletion, no remembered answer may stand in."""
        self._snapshots, self._listings = {}, Cache.forgetful()
        self.hub.forget_contents()
        try:
            yield
        finally:
            self._listings = self.cache

    def damage(self, exit_code: ExitCode = ExitCode.HUB_MISMATCH) -> list[Problem]:
        problems = self.records.damage(exit_code)
        forged = {tombstone for some in self.ledger.merged.forged.values() for tombstone in some}
        if not forged:
            return problems
        for repo in self._read_at:
            for path, file in self.records.files[repo].items():
                for tombstone in forged.intersection(file.outline.removed):
                    message = (
                        f"this record in {repo.id} has a tombstone for {one_line(tombstone.path)} that fits "
                        "no recorded version of it, so that file stays in the round. Look into who wrote it; "
                        "then restore the record from the repo's history, or delete it."
                    )
                    problems.append(Problem("damaged-record", message, exit_code, path))
        return problems

    def pin(self) -> None:
        """Give every entry of the ledger its commit, which takes a slow call that uploads can spare."""
        if self.frozen_by:
            return
        in_parallel(
            lambda repo: self.records.pin(repo, self.records.files[repo].values()), list(self._read_at)
        )
        self._merge()

    def snapshot(self, repo: Repo) -> RepoSnapshot | None:
        if repo not in self.heads:
            self.heads[repo] = self.hub.look(repo)
        if (head := self.heads[repo]) and repo not in self._snapshots:
            self._snapshots[repo] = RepoSnapshot(head, self.cache, self.ledger, self._listings)
        return self._snapshots.get(repo)

    def snapshots(self, chain: Chain) -> list[RepoSnapshot]:
        return [snapshot for member in self.members[chain.key] if (snapshot := self.snapshot(member.repo))]

    def check(self, claims: Iterable[Entry]) -> Iterator[tuple[Entry, Entry | None]]:
        """Each claim, and where its bytes are if they are there: at the head, unless it is frozen."""
        for batch in chunks(claims, BATCH_FILES):
            for repo, entries in grouped(batch, attrgetter("repo")).items():
                if snapshot := self.snapshot(repo):
                    held = held_as_recorded(self.hub, entries) if self.frozen_by else set()
                    yield from ((entry, entry) for entry in entries if entry in held)
                    others = [entry for entry in entries if entry not in held] if held else entries
                    yield from zip(others, snapshot.find(others), strict=True)
                else:
                    self.hub.require_sight(repo)
                    yield from ((entry, None) for entry in entries)

    def find_at_head(self, entries: list[Entry]) -> list[Entry]:
        """Also where a file has gone on from scratch to its repo."""

        def moved_on(entry: Entry) -> Entry:
            current = self.ledger.current.get(entry.path) if entry.repo in self.scratch else None
            return current if current and current.sha256 == entry.sha256 else entry

        return [held for _, held in self.check(map(moved_on, entries)) if held]

    def outside_scratch(self) -> Ledger:
        return self.records.ledger([repo for repo in self._read_at if repo not in self.scratch])

    def with_hashes(self, held: Entry) -> Entry:
        """Fill the gaps in what is known of a file that was found, from the Hub's own account of it."""
        if not (snapshot := self.snapshot(held.repo)):
            return held
        if held.span:
            member = snapshot.packs.member(held.target) or held
            return held._replace(size=member.size, sha256=member.sha256)
        pairs = ((blob, snapshot.lookup.file(blob.path) or blob) for blob in held.blobs)
        blobs = tuple(
            Blob(b.path, found.size, b.sha256 or found.sha256, b.native or found.native) for b, found in pairs
        )
        return held._replace(size=sum(blob.size for blob in blobs[1:] or blobs), blobs=blobs)

    def rewritten(self, witnesses: Witnesses) -> set[Repo]:
        """The repos that have lost commits which these files name."""
        views = [snapshot.view for snapshot in map(self.snapshot, witnesses.repos()) if snapshot]
        return {view.repo for view in compress(views, in_parallel(witnesses.are_gone_from, views))}

    def _merge(self) -> None:
        self.ledger = self.records.ledger(self._read_at, self._assumed)


def _takes_the_same(one: Attempt, other: Attempt) -> bool:
    return (one.continues, one.replaces) == (other.continues, other.replaces)
