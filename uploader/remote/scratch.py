"""The scratch buckets of a round: where they are, what they record, and whether a pass may use them.

A round has a *home* in a bucket for each of its chains: `<type>s/<id of the first repo>/<round>`.
Its records lie there as they do in a repo, and each file at `<home>/<attempt>/<pass>/<path>`. So no key is
ever written twice, and no two writers share one.
"""

import hashlib
import json
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import Entry, records_folder
from uploader.hub.bucket import BucketDestination
from uploader.hub.client import Hub
from uploader.hub.destination import View, latest
from uploader.hub.failures import HubFailure, Kind
from uploader.index.cache import Cache
from uploader.manifest.model import Chain
from uploader.problems import ExitCode, Problem
from uploader.progress import Say
from uploader.remote.records import RecordStore, records_among
from uploader.threads import in_parallel

# The repo is there to take its place, so it gets little time.
PATIENCE_SECONDS = 8.0
PAUSE_SECONDS = 600.0


class Key(NamedTuple):
    """The pass that wrote a file. Its `token` tells it from one in a copy of the same root."""

    attempt: str
    number: int
    token: str

    @classmethod
    def of(cls, home: str, path: str) -> "Key | None":
        """None for what is no file of a pass."""
        found = re.match(r"([^/]+)/([0-9]{1,18})-([0-9a-f]+)/.", path.removeprefix(home + "/"))
        return cls(found[1], int(found[2]), found[3]) if found else None


class Scratch:
    """`homes` are by bucket. As of the last `read`, those that are `present`
    exist, and the `unread` ones have failed.
    """

    def __init__(self, hub: Hub, round_name: str, chains: Sequence[Chain]) -> None:
        self._hub, self._round, self._chains = hub, round_name, chains
        homes: dict[Repo, set[str]] = defaultdict(set)
        for chain in chains:
            if chain.scratch:
                homes[chain.scratch].add(self.home_of(chain))
        self.homes = {bucket: sorted(some) for bucket, some in homes.items()}
        self.present: set[Repo] = set()
        self.unread: dict[Repo, HubFailure] = {}
        self._destinations: dict[Repo, BucketDestination] = {}
        self._paused_until: dict[Repo, float] = {}

    def __contains__(self, repo: Repo) -> bool:
        return repo in self.homes

    def destination(self, bucket: Repo) -> BucketDestination:
        if bucket not in self._destinations:
            self._destinations[bucket] = self._hub.bucket(bucket, PATIENCE_SECONDS)
        return self._destinations[bucket]

    def home_of(self, chain: Chain) -> str:
        return f"{chain.type}s/{chain.first.id.lower()}/{self._round}"

    def path_for(self, chain: Chain, key: Key, path: str) -> str:
        return f"{self.home_of(chain)}/{key.attempt}/{key.number}-{key.token}/{path}"

    def chain_of(self, entry: Entry) -> Chain:
        """For a file in scratch, the one that it is bound for."""
        chains = [chain for chain in self._chains if chain.scratch == entry.repo]
        return next((each for each in chains if entry.target.startswith(self.home_of(each) + "/")), chains[0])

    def list_records(self) -> dict[Repo, list[Blob]]:
        """Of the buckets that answer."""
        listed = {}
        for bucket in self.homes:
            try:
                listed[bucket] = self._list_records(bucket)
            except HubFailure as failure:
                self._note_unread(bucket, failure)
        return listed

    def read(self, records: RecordStore, cache: Cache) -> dict[Repo, View | None]:
        """Gives a view of each bucket with records, which stays the same while they do.

        Where a bucket fails, its records count as this machine last saw them. They prove nothing, but a new
        version has to outnumber theirs.
        """
        views: dict[Repo, View | None] = {}
        for bucket, homes in self.homes.items():
            now = latest(self.destination(bucket))
            key = f"scratch-records:{now.destination.address}/{' '.join(homes)}"
            try:
                records.read_by(now, partial(self._list_records, bucket))
            except HubFailure as failure:
                self._note_unread(bucket, failure)
                if not records.files[bucket]:
                    records.recall(now, [Blob(*fields) for fields in json.loads(cache.get(key) or "[]")])
            blobs = json.dumps(sorted(file.blob for file in records.files[bucket].values())).encode()
            if bucket not in self.unread and blobs != (cache.get(key) or b"[]"):
                cache.put({key: blobs})
            views[bucket] = (
                replace(now, revision=hashlib.sha256(blobs).hexdigest()) if records.files[bucket] else None
            )
        return views

    def failures(self, exit_code: ExitCode | None = None) -> list[Problem]:
        """One for each unread bucket, with the failure's own exit code unless another is given."""
        problems = []
        for bucket, failure in self.unread.items():
            message = (
                f"{bucket.id} may hold later files of this round, and cannot be read ({failure.text}). "
                "Run the same command again; or, to do without them, set `scratch: false` in the manifest."
            )
            code = failure.problem().exit_code if exit_code is None else exit_code
            problems.append(Problem("scratch-unread", message, code))
        return problems

    def is_working(self, bucket: Repo) -> bool:
        return bucket not in self.unread and time.monotonic() >= self._paused_until.get(bucket, 0)

    def open(self, bucket: Repo, say: Say) -> View | None:
        """For writing. It is created on first need. None if the repo has to take its files."""
        if bucket in self.unread:
            self.pause(bucket, str(self.unread[bucket]), say)
        if not self.is_working(bucket):
            return None
        destination = self.destination(bucket)
        with self.pausing(bucket, say):
            destination.require_xet()
            view, is_new = destination.create(private=True)
            if not view.private:
                raise HubFailure(Kind.REFUSED, "it is public. Make it private")
            if is_new:
                say(f"created the private bucket {bucket.id}, for checkpoints that will be replaced")
            return view
        return None

    @contextmanager
    def pausing(self, bucket: Repo, say: Say) -> Iterator[None]:
        """A failure of the Hub ends the block, and leaves the files to their repo for a while."""
        try:
            yield
        except HubFailure as failure:
            if failure.kind in (Kind.STOPPED, Kind.BUG):
                raise
            self.pause(bucket, str(failure), say)

    def pause(self, bucket: Repo, why: str, say: Say) -> None:
        if bucket not in self._paused_until:
            say(
                f"the scratch bucket {bucket.id} cannot be used: {why.rstrip('.')}. "
                "Checkpoints go to the repo, whose history keeps each until `uploader gc` frees it"
            )
        if time.monotonic() >= self._paused_until.get(bucket, 0):
            self._paused_until[bucket] = time.monotonic() + PAUSE_SECONDS

    def _list_records(self, bucket: Repo) -> list[Blob]:
        """A first failure may be of the whole Hub, which a look at a repo waits out."""
        try:
            return self._list_by(self._hub.bucket(bucket, patience=0))
        except HubFailure as failure:
            if failure.kind is not Kind.GAVE_UP or bucket in self.unread:
                raise
        self._hub.look(self._chains[0].first)
        return self._list_by(self.destination(bucket))

    def _list_by(self, bucket: BucketDestination) -> list[Blob]:
        folders = map(records_folder, self.homes[bucket.repo])
        try:
            listings = in_parallel(partial(self._hub.list_scratch, bucket), list(folders))
            self.present.add(bucket.repo)
        except HubFailure as failure:
            if failure.kind not in (Kind.NO_REPO, Kind.NO_ROUTE) and not failure.had_no_token:
                raise
            listings = []
            self.present.discard(bucket.repo)
        self.unread.pop(bucket.repo, None)
        return records_among(bucket.repo, listings)

    def _note_unread(self, bucket: Repo, failure: HubFailure) -> None:
        if failure.kind in (Kind.STOPPED, Kind.BUG):
            raise failure
        self.unread[bucket] = failure
