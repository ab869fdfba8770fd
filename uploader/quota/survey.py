"""Works out what may be freed: content that a chosen round gave up long ago, and that nothing else holds.

Content goes by its hash alone, whichever repo a record says that it is in: a repo may have been renamed.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain

from uploader.errors import UploaderError
from uploader.formats.blobs import Blob, Repo
from uploader.formats.merge import merge_of
from uploader.formats.pins import pin_name
from uploader.formats.record import Entry, Record
from uploader.hub.destination import View
from uploader.index.ledger import Ledger
from uploader.manifest.model import Manifest
from uploader.manifest.readable import address_of
from uploader.paths import name_of
from uploader.problems import ExitCode, Problem
from uploader.quota.ages import Ages
from uploader.quota.buckets import BucketShare, shares_of
from uploader.quota.forgotten import former_records
from uploader.quota.inventory import Inventory, as_errors
from uploader.quota.needs import hashes_of, needed_entries
from uploader.remote.division import unseen_repos
from uploader.remote.listing_cache import ListingCache
from uploader.remote.other_rounds import read_round
from uploader.remote.round import RemoteRound
from uploader.remote.session import Session
from uploader.round.fleet import Fleet
from uploader.round.judge import describe_unseen
from uploader.round.results import HubResult
from uploader.text import one_line
from uploader.threads import in_parallel


@dataclass
class Holding:
    """The stored content that one round's records name, in its `repos`. Only a chosen round has a `manifest`.

    `dead` content is needed no more, and `given_up` is the part of that which has been dead for long enough.
    """

    round: str
    repos: set[Repo]
    live_size: int
    dead: set[str]
    # Of the content that the round needs, that which no head points to.
    loose: set[str]
    given_up: set[str] = field(default_factory=set)
    manifest: str | None = None
    in_buckets: list[BucketShare] = field(default_factory=list)
    loaded: Manifest | None = None


class Survey:
    """Reads the repos of a fleet's manifests, and every round in them. Problems are added to `result`."""

    def __init__(self, session: Session, fleet: Fleet, days: float, result: HubResult) -> None:
        self._session, self._result, self._days = session, result, days
        self._unreadable: set[str | None] = set()
        self._listings = ListingCache(session.hub, session.cache)
        session.progress.stage("listing the repos and their storage")
        heads: dict[Repo, View] = {}
        for _, manifest in fleet.manifests:
            for each in manifest.chains:
                if each.type != "bucket":
                    heads |= self._listings.views(each)
        self.inventories = {repo: Inventory(session.hub, session.cache, head) for repo, head in heads.items()}
        self._ages = {repo: Ages(inventory, days) for repo, inventory in self.inventories.items()}
        self._loose = set().union(*(inventory.loose for inventory in self.inventories.values()))
        self._loose_by_path: dict[str, list[str]] = defaultdict(list)
        for inventory in self.inventories.values():
            for sha256, path in inventory.loose.items():
                self._loose_by_path[path].append(sha256)
            self._listings.note_all_records(inventory.head, inventory.records)
        self._lapsed_pins: set[str] = set()
        self.holdings = self._of_chosen_rounds(fleet)
        self.holdings += self._of_other_rounds()
        self._pinned = self._read_pins()

    def needed(self) -> set[str]:
        """The content that some round needs or has pinned, although no head points to it."""
        return self._pinned.union(*(holding.loose for holding in self.holdings))

    def freeable(self) -> dict[Repo, set[str]]:
        """Nothing at all, if anything could not be read: that might name any content."""
        freeable: dict[Repo, set[str]] = {repo: set() for repo in self.inventories}
        if self._result.problems:
            return freeable
        kept = self.needed().union(*(holding.dead - holding.given_up for holding in self.holdings))
        for holding in self.holdings:
            for repo in holding.repos:
                freeable[repo] |= (holding.given_up - kept) & self.inventories[repo].loose.keys()
        return freeable

    def _of_chosen_rounds(self, fleet: Fleet) -> list[Holding]:
        holdings = []
        for visit in fleet.visit(self._session, self._result, self._of_chosen, listings=self._listings):
            self._result.add(*visit.labelled(visit.problems))
            if visit.problems:
                self._unreadable.add(visit.round)
            if visit.value:
                holdings.append(replace(visit.value, manifest=visit.manifest))
        return holdings

    def _of_chosen(self, session: Session, manifest: Manifest, remote: RemoteRound) -> Holding:
        if damage := remote.damage():
            raise UploaderError.of(*damage)
        repos = {repo for repo, head in remote.heads.items() if head and not repo.is_bucket}
        holding = self._holding(remote.name, repos, remote.ledger)
        holding.in_buckets, holding.loaded = shares_of(self._session, manifest, remote, self._days), manifest
        if unseen := unseen_repos(remote):
            message = f"nothing of round {one_line(remote.name)} is freed, since {describe_unseen(unseen)}"
            self._result.add(Problem("unfinished", message, ExitCode.OK))
        else:
            self._find_given_up(holding, remote)
            self._lapsed_pins.update(_lapsed_pins(manifest, remote.ledger))
        return holding

    def _read_pins(self) -> set[str]:
        pins = [
            (inventory, pin)
            for inventory in self.inventories.values()
            for pin in inventory.pins
            if inventory.loose and name_of(pin.path) not in self._lapsed_pins
        ]

        def read(inventory: Inventory, pin: Blob) -> set[str]:
            try:
                return inventory.pinned_by(pin, inventory.head)
            except UploaderError as error:
                self._result.add(*error.problems)
                return set()

        return set().union(*in_parallel(lambda each: read(*each), pins))

    def _of_other_rounds(self) -> list[Holding]:
        """They keep all that they name. With no manifest, nothing shows that all their records were read."""
        chosen = {(holding.round, repo) for holding in self.holdings for repo in holding.repos}
        others: dict[str, set[Repo]] = defaultdict(set)
        for repo, inventory in self.inventories.items():
            for name in inventory.rounds:
                if (name, repo) not in chosen:
                    others[name].add(repo)

        def read(name: str) -> Holding:
            heads = [self.inventories[repo].head for repo in others[name]]
            ledger, unread = read_round(self._listings, name, heads, self._session.cache)
            if name not in self._unreadable:
                self._result.add(*as_errors(unread))
            return self._holding(name, others[name], ledger)

        return in_parallel(read, sorted(others), threads=16)

    def _holding(self, name: str, repos: set[Repo], ledger: Ledger) -> Holding:
        sizes = [self.inventories[repo].sizes for repo in repos]
        needed = {
            sha256
            for sha256 in hashes_of(needed_entries(ledger.merged))
            if sha256 in self._loose or any(sha256 in each for each in sizes)
        }
        live_size = sum(each.get(sha256, 0) for each in sizes for sha256 in needed)
        named = self._loose.intersection(hashes_of(ledger.entries()))
        return Holding(name, repos, live_size, dead=named - needed, loose=needed & self._loose)

    def _find_given_up(self, holding: Holding, remote: RemoteRound) -> None:
        """By the old records alone it has left the round, and no younger one names it."""
        named, paths, forgetful = holding.dead | holding.loose, set(), set()
        for entry in remote.ledger.entries():
            if not holding.dead.isdisjoint(hashes_of([entry])):
                paths.add(entry.path)
            # An object's path only hints at where a merge of records may have dropped versions.
            if not named.issuperset(self._loose_by_path.get(entry.target, ())):
                forgetful.add(entry.path)
        if not paths and not forgetful:
            return
        by_record = _entries_by_record(remote.ledger, paths | forgetful)
        old: list[Record] = []
        young: list[Record] = []
        for repo in holding.repos:
            files, ages = remote.records.files[repo].values(), self._ages[repo]
            old_blobs = ages.old_among([file.blob for file in files])
            for file in files:
                entries = [*file.outline.entries, *by_record[file.indexed.number]]
                (old if file.blob in old_blobs else young).append(replace(file.outline, entries=entries))
            present: dict[Blob, list[Entry]] = {
                file.blob: [entry for entry in by_record[file.indexed.number] if entry.path in forgetful]
                for file in files
            }
            head = self.inventories[repo].head
            for record, commit in former_records(self._session.hub, head, remote.name, present, forgetful):
                (old if ages.is_old(commit) else young).append(record)
        in_old = self._loose.intersection(hashes_of(chain.from_iterable(record.entries for record in old)))
        in_young = self._loose.intersection(hashes_of(chain.from_iterable(r.entries for r in young)))
        needed_then = set(hashes_of(needed_entries(merge_of(old, remote.families.of_repo))))
        holding.dead = (holding.dead | in_old | in_young) - holding.loose
        holding.given_up = in_old - holding.loose - needed_then - in_young


def _lapsed_pins(manifest: Manifest, ledger: Ledger) -> Iterator[str]:
    """The names of those that only attempts which were replaced, or removed, have used."""
    digests: dict[bool, set[str]] = {True: set(), False: set()}
    for note in ledger.attempts.latest.values():
        digests[note.id in ledger.attempts.replaced].update(each.digest for each in note.provenance.inputs)
    return (pin_name(str(address_of(manifest)), digest) for digest in digests[True] - digests[False])


def _entries_by_record(ledger: Ledger, paths: set[str]) -> dict[int, list[Entry]]:
    entries: dict[int, list[Entry]] = defaultdict(list)
    for path in sorted(paths):
        for number, entry in ledger.versions.by_path[path]:
            entries[number].append(entry)
    return entries
