"""Reads the record files of a round from its repos, and chooses those that a commit merges into its own."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from uploader.errors import UploaderError
from uploader.formats.blobs import Blob, Repo
from uploader.formats.merge import merged
from uploader.formats.older_records import OlderRecord, decode_older_record, older_records_folder
from uploader.formats.record import (
    RECORD_NAME,
    VERSION,
    DamagedRecord,
    Entry,
    Record,
    decode_record,
    encode_record,
    records_folder,
)
from uploader.hub.client import Hub
from uploader.hub.destination import Listed, View
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.publishing import Landed
from uploader.index.cache import Cache
from uploader.index.ledger import Ledger
from uploader.index.records import RecordIndex
from uploader.index.versions import IndexedRecord, Versions
from uploader.manifest.families import Families
from uploader.paths import folder_of, name_of
from uploader.problems import ExitCode, Problem
from uploader.threads import in_parallel

# Merging keeps a round of many small commits quick to read, and each of those commits small.
_SMALL_RECORD_BYTES = 64_000
_MERGE_FROM_RECORDS = 24
_MERGED_BYTES = 400_000
_SPARE_RECORD_BYTES = 1_400_000


@dataclass(eq=False)
class RecordFile:
    """It `is_pinned` once the Hub has told this process which commit added it."""

    blob: Blob
    indexed: IndexedRecord
    is_pinned: bool = False

    def was_added_by(self, commit: str) -> None:
        self.indexed, self.is_pinned = self.indexed._replace(commit=commit), True

    @property
    def outline(self) -> Record:
        return self.indexed.outline

    @property
    def lacks_commits(self) -> bool:
        return not all(entry.revision or entry.repo.is_bucket for entry in self.outline.entries)


class NewRecord(NamedTuple):
    blob: Blob
    content: bytes
    record: Record


def record_folders(round_name: str, repo: Repo | None = None) -> list[str]:
    """Readers look where older releases wrote, too. Those knew no buckets."""
    if repo and repo.is_bucket:
        return [records_folder(round_name)]
    return [records_folder(round_name), older_records_folder(round_name)]


def list_records(hub: Hub, view: View, folders: Sequence[str]) -> list[Blob]:
    return records_among(view.repo, in_parallel(partial(hub.list_folder, view), folders))


def records_among(repo: Repo, listings: Iterable[list[Listed]]) -> list[Blob]:
    blobs = [blob for listing in listings for blob in listing if isinstance(blob, Blob) and _version(blob)]
    for blob in blobs:
        if _version(blob) > VERSION:
            message = f"this record in {repo.id} was written by a newer uploader. Upgrade uploader."
            raise UploaderError.of(Problem("newer-record", message, ExitCode.INVALID, blob.path))
    return blobs


def round_of_record(blob: Blob) -> str | None:
    """None for a file that is no record."""
    name = folder_of(folder_of(blob.path))
    is_in_place = name and "/" not in name and folder_of(blob.path) in record_folders(name)
    return name if is_in_place and _version(blob) else None


def read_record(view: View, blob: Blob) -> Record:
    """By itself, outside the index. Raises `DamagedRecord`."""
    return _decode(blob, view.read_checked(blob), view.repo)


class RecordStore:
    """`tight` has the repos that have refused a commit for lack of room.

    `may_merge_many` goes false once the Hub has refused a merged record as too large. Where a repo has
    `homes`, those folders stand in for the round's own, and a writer names its `home` among them.
    """

    def __init__(self, hub: Hub, round_name: str, cache: Cache, families: Families | None = None) -> None:
        self.files: dict[Repo, dict[str, RecordFile]] = defaultdict(dict)
        self.damaged: dict[tuple[Repo, str], DamagedRecord] = {}
        self._hub, self._round, self._cache = hub, round_name, cache
        self.tight: set[Repo] = set()
        self.homes: Mapping[Repo, Sequence[str]] = {}
        self.may_merge_many = True
        self._read_at: dict[Repo, View] = {}
        self._index = RecordIndex(cache, hub.endpoint, round_name, families)

    def ledger(self, repos: Iterable[Repo], assumed: Sequence[Record] = ()) -> Ledger:
        """The merge of what was read in these repos, and of `assumed` notes that none has."""
        files = {
            (repo, file.blob): file.indexed for repo in repos for file in list(self.files[repo].values())
        }
        return self._index.ledger(files, assumed)

    def standing_in(self, record: Record) -> Ledger:
        """The ledger of one record that no repo has."""
        versions = Versions()
        return Ledger.empty(str).with_records([versions.add(1, record)], versions)

    def forget(self, repo: Repo) -> None:
        self._keep(repo, {})
        del self.files[repo]

    def read(self, view: View) -> None:
        self.read_by(view, partial(list_records, self._hub, view, self._folders(view.repo)))

    def read_by(self, view: View, listing: Callable[[], list[Blob]]) -> None:
        """With no history, a record may be merged into another between the listing and its download."""
        budget = view.destination.new_budget()
        while True:
            try:
                self._load_all(view, listing())
                return
            except HubFailure as failure:
                if view.commit or failure.kind is not Kind.NO_ENTRY:
                    raise
                budget.wait_out(replace(failure, kind=Kind.CONTENDED))

    def recall(self, view: View, blobs: list[Blob]) -> None:
        """Take these for the repo's records, if the cache has them all."""
        if all(self._cache.get(_key(blob)) for blob in blobs):
            self._load_all(view, blobs)

    def _load_all(self, view: View, blobs: list[Blob]) -> None:
        repo = view.repo
        view.lost(blobs)  # One request for all that a repo keeps in LFS.
        files = in_parallel(partial(self._load, view), blobs)
        self._keep(repo, {file.blob.path: file for file in files if file})
        self._read_at[repo] = view
        present = {blob.path for blob in blobs} - self.files[repo].keys()
        for damaged_in, path in list(self.damaged):
            if damaged_in == repo and path not in present:
                del self.damaged[repo, path]

    def listed(self, repo: Repo) -> dict[str, frozenset[str]]:
        """By folder, the paths of the records that were read."""
        return dict.fromkeys(self._folders(repo), frozenset(self.files[repo]))

    def entries_since(self, repo: Repo, earlier: Ledger) -> list[Entry]:
        """The versions in this repo that have been read since that ledger was made."""
        known = {record.number for record in earlier.indexed}
        files = [file for file in self.files[repo].values() if file.indexed.number not in known]
        news = []
        for record in self.whole(repo, [file for file in files if file.outline.entries]):
            for entry in record.entries:
                versions = {
                    (each.version, each.sha256, each.origin) for each in earlier.entries_of(entry.path)
                }
                if entry.repo == repo and (entry.version, entry.sha256, entry.origin) not in versions:
                    news.append(entry)
        return news

    def has_spare(self, repo: Repo) -> bool:
        """Whether a new record could replace an old one, and so need no free slot."""
        return any(file.blob.size <= _SPARE_RECORD_BYTES for file in self.files[repo].values())

    def older(self, repo: Repo) -> list[RecordFile]:
        return [file for file in self.files[repo].values() if isinstance(file.outline, OlderRecord)]

    def to_merge(
        self, repo: Repo, *, is_tight: bool, at_most: int = 2 * _MERGE_FROM_RECORDS, home: str = ""
    ) -> list[RecordFile]:
        """The files that the next record replaces: many, once they pile up; or else one, in a tight repo."""
        files = [file for file in self.files[repo].values() if not isinstance(file.outline, OlderRecord)]
        files = [file for file in files if not home or folder_of(file.blob.path) == records_folder(home)]
        files.sort(key=lambda file: file.blob.size)
        small = [file for file in files if file.blob.size <= _SMALL_RECORD_BYTES]
        if len(small) >= _MERGE_FROM_RECORDS and at_most > 1 and self.may_merge_many:
            sizes = itertools.accumulate(file.blob.size for file in small)
            many = [file for file, size in zip(small, sizes, strict=True) if size <= _MERGED_BYTES]
            return many[: min(at_most, 2 * _MERGE_FROM_RECORDS)]
        if is_tight:
            return [file for file in files[:1] if file.blob.size <= _SPARE_RECORD_BYTES]
        return []

    def compose(self, repo: Repo, record: Record, replaced: list[RecordFile], home: str = "") -> NewRecord:
        """The file that holds a new record together with those that it replaces."""
        if replaced:
            record = merged([*self.whole(repo, replaced), record])
        path, content = encode_record(home or self._round, record, repo)
        return NewRecord(Blob.of(path, content), content, record)

    def note_commit(self, landed: Landed, added: NewRecord, replaced: list[RecordFile]) -> None:
        repo = landed.view.repo
        self._read_at[repo] = landed.view
        self._cache.put({_key(added.blob): added.content})
        file = self.files[repo].get(added.blob.path)
        if not file:
            file = RecordFile(added.blob, self._index.add(lambda: added.record))
            if landed.is_own:
                file.was_added_by(landed.view.commit)
        staying = {path: each for path, each in self.files[repo].items() if each not in replaced}
        self._keep(repo, staying | {added.blob.path: file})

    def pin(self, repo: Repo, files: Iterable[RecordFile]) -> None:
        """Ask for the commit that added each file, which a record cannot name itself.

        Where the Hub does not tell it, the one stands in at which the record was found.
        """
        view, unknown = self._read_at[repo], [f for f in files if not f.is_pinned and f.lacks_commits]
        commits = view.destination.added_by(view, [file.blob.path for file in unknown])
        for file in unknown:
            if file.blob.path in commits:
                file.was_added_by(commits[file.blob.path])
            else:
                file.indexed = file.indexed._replace(commit=view.commit)

    def whole(self, repo: Repo, files: list[RecordFile]) -> list[Record]:
        """The records with all their entries, and each entry's commit spelt out."""
        self.pin(repo, files)
        records = []
        for file in files:
            record = _decode(file.blob, self._content(self._read_at[repo], file.blob), repo)
            entries = [
                entry if entry.repo.is_bucket else entry.at(entry.repo, entry.revision or file.indexed.commit)
                for entry in record.entries
            ]
            records.append(replace(record, entries=entries))
        return records

    def damage(self, exit_code: ExitCode) -> list[Problem]:
        fix = (
            "Restore it from the repo's history; or run `uploader apply` where the files are on disk, "
            "which records them anew, and then delete it."
        )
        return [
            Problem("damaged-record", f"this record in {repo.id} is damaged: {error}. {fix}", exit_code, path)
            for (repo, path), error in self.damaged.items()
        ]

    def _folders(self, repo: Repo) -> list[str]:
        return [
            folder for name in self.homes.get(repo, [self._round]) for folder in record_folders(name, repo)
        ]

    def _load(self, view: View, blob: Blob) -> RecordFile | None:
        repo = view.repo
        if view.lost([blob]):
            self.damaged[repo, blob.path] = DamagedRecord("its content was deleted from the Hub's storage")
            return None
        known = self.files[repo].get(blob.path)
        if known and blob.same_bytes(known.blob):
            return known
        if indexed := self._index.recall(repo, blob):
            return RecordFile(blob, indexed)
        content = self._content(view, blob)
        try:
            return RecordFile(blob, self._index.add(lambda: _decode(blob, content, repo)))
        except DamagedRecord as error:
            self.damaged[repo, blob.path] = error
            return None

    def _content(self, view: View, blob: Blob) -> bytes:
        content = self._cache.get(_key(blob))
        if content is None or not view.describes(blob, content):
            content = view.read_checked(blob)
            self._cache.put({_key(blob): content})
        return content

    def _keep(self, repo: Repo, files: dict[str, RecordFile]) -> None:
        earlier, self.files[repo] = self.files[repo], files
        self._index.remove(file.indexed for path, file in earlier.items() if files.get(path) is not file)


def _decode(blob: Blob, content: bytes, repo: Repo) -> Record:
    decode = decode_record if _version(blob) == VERSION else decode_older_record
    return decode(blob.path, content, repo)


def _key(blob: Blob) -> str:
    return f"record:{blob.path}"


def _version(blob: Blob) -> int:
    """0 for a file that is no record."""
    name = RECORD_NAME.fullmatch(name_of(blob.path))
    return int(name["version"]) if name else 0
