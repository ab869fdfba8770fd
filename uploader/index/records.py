"""Takes a round's records into the index, and keeps that for the next run, which takes in only new ones."""

import threading
from collections.abc import Callable, Iterable, Sequence

from uploader.formats.blobs import Blob, Repo
from uploader.formats.fields import without
from uploader.formats.older_records import OlderRecord
from uploader.formats.record import Record
from uploader.index import saved
from uploader.index.cache import Cache
from uploader.index.ledger import FamilyOf, Ledger, Merged
from uploader.index.saved import Saved
from uploader.index.versions import IndexedRecord, Versions, without_entries
from uploader.manifest.families import Families

# A record file as a repo lists it.
RecordInRepo = tuple[Repo, Blob]


class RecordIndex:
    """It never says which records there are: the caller lists those on the Hub.

    Without `families`, each repo is a family by itself.
    """

    def __init__(self, cache: Cache, endpoint: str, round_name: str, families: Families | None) -> None:
        self._cache = cache
        self._name = f"ledger:{endpoint}/{round_name}:{families and families.signature}"
        self._family_of: FamilyOf = families.of_repo if families else str
        self._lock = threading.RLock()
        self._has_loaded = False
        self._ledger = Ledger.empty(self._family_of)
        self._versions = Versions()
        self._last_number = 0
        self._saved: dict[RecordInRepo, IndexedRecord] = {}
        self._not_recalled: dict[RecordInRepo, IndexedRecord] = {}

    def recall(self, repo: Repo, blob: Blob) -> IndexedRecord | None:
        """The record, if an earlier run has taken in just these bytes."""
        with self._lock:
            self._load()
            for (holder, known), record in self._not_recalled.items():
                if holder == repo and known.path == blob.path and known.same_bytes(blob):
                    del self._not_recalled[holder, known]
                    return record
            return None

    def add(self, decode: Callable[[], Record]) -> IndexedRecord:
        """One at a time, since a record takes ten times its size in memory."""
        with self._lock:
            self._load()
            self._last_number += 1
            return self._versions.add(self._last_number, decode())

    def remove(self, records: Iterable[IndexedRecord]) -> None:
        with self._lock:
            for record in records:
                self._versions.remove(record.number)

    def ledger(self, files: dict[RecordInRepo, IndexedRecord], assumed: Sequence[Record] = ()) -> Ledger:
        with self._lock:
            self._load()
            self.remove(self._not_recalled.values())
            self._not_recalled = {}
            records = [*files.values(), *map(without_entries, assumed)]
            self._ledger = self._ledger.with_records(records, self._versions)
            if not assumed and _numbers(files) != _numbers(self._saved):
                self._save(files)
            return self._ledger

    def _save(self, files: dict[RecordInRepo, IndexedRecord]) -> None:
        ledger, self._saved = self._ledger, files
        if any(isinstance(record, OlderRecord) for record in ledger.records):
            return  # These are in memory whole, and the first pass that writes replaces them.
        tables = vars(ledger.versions) | vars(ledger.merged)
        saved.save(self._cache, self._name, Saved(tables, (files, ledger.counts, self._last_number)))

    def _load(self) -> None:
        if self._has_loaded:
            return
        self._has_loaded = True
        if not (remembered := saved.load(self._cache, self._name)):
            return
        self._saved, counts, self._last_number = remembered.facts
        self._not_recalled = dict(self._saved)
        versions = Versions(**{name: remembered.tables[name] for name in vars(self._versions)})
        merged = Merged(**without(remembered.tables, vars(versions)))
        self._versions = versions.copy()
        self._ledger = Ledger(list(self._saved.values()), versions, merged, counts, self._family_of)


def _numbers(files: dict[RecordInRepo, IndexedRecord]) -> set[tuple[int, str]]:
    return {(record.number, record.commit) for record in files.values()}
